"""Reshapes, transposes and broadcasts, as exporters write them."""

import numpy as np
import pytest

from tests.support.float_network import checked
from tests.support.models import ModelBuilder

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


@pytest.fixture
def b():
    return ModelBuilder()


def test_channels_last_input_is_found_through_its_normalisation(b):
    x = b.node("Mul", b.node("Sub", b.input(1, 4, 5, 6), b.random(6)), 0.5)
    y = b.node("Transpose", b.conv(b.node("Transpose", x, perm=TO_NCHW), 3, 3), perm=TO_NHWC)
    network = checked(b, y)
    ((view, tensor),) = network.inputs
    assert (view.axes, tensor.channels, len(network.layers)) == ((0, 1, 2, 3), 6, 2)


def test_flat_input_takes_the_shape_it_is_given(b):
    network = checked(b, b.conv(b.node("Reshape", b.input(2, 60), [2, 3, 4, 5]), 2, 3))
    assert len(network.layers) == 1


@pytest.mark.parametrize("axis", [2, 3])
def test_1d_convolution_written_as_2d(b, axis):
    x = b.node("Unsqueeze", b.conv(b.input(1, 3, 20), 4, 3), [axis])
    y = b.node("Squeeze", b.conv(x, 5, [1, 3] if axis == 2 else [3, 1]), [axis])
    assert len(checked(b, y).layers) == 2


def test_swapping_rows_and_columns_is_free(b):
    x = b.node("Transpose", b.conv(b.input(1, 3, 7, 9), 4), perm=[0, 1, 3, 2])
    y = b.conv(x, 2, [2, 3], strides=[2, 1], pads=[1, 0, 0, 2])
    assert len(checked(b, y).layers) == 2


def test_channel_shuffle_folds_into_a_dense_convolution(b):
    x = b.node("Reshape", b.conv(b.input(1, 3, 4, 5), 12), [1, 3, 4, 4, 5])
    x = b.node("Reshape", b.node("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, 12, 4, 5])
    assert len(checked(b, b.conv(x, 5, 3)).layers) == 2


def test_pixel_shuffle_by_reshapes(b):
    x = b.node("Reshape", b.conv(b.input(2, 3, 4, 5), 12), [2, 2, 3, 2, 4, 5])
    x = b.node("Reshape", b.node("Transpose", x, perm=[0, 1, 4, 2, 5, 3]), [2, 2, 12, 10])
    checked(b, b.conv(x, 5, 3))


def test_features_reshaped_to_a_map(b):
    x = b.node("Reshape", b.gemm(b.input(2, 5), 36), [2, 3, 4, 3])
    checked(b, b.conv(x, 2, 4, operator="ConvTranspose", strides=[2, 2], pads=[1] * 4))


def test_flattened_maps_are_joined_and_normalised(b):
    x = b.input(2, 3, 9)
    branches = [b.node("Flatten", b.conv(x, 4, size)) for size in (3, 5)]
    checked(b, b.gemm(b.node("Concat", b.batch_norm(branches[0]), branches[1], axis=1), 3))


def test_constant_on_the_left_of_a_product(b):
    x = b.node("Reshape", b.conv(b.input(2, 3, 4, 5), 6), [2, 6, 20])
    checked(b, b.node("MatMul", b.random(7, 6), x))


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul"])
@pytest.mark.parametrize("axes", [[1], [2], [3], [2, 3], [1, 2, 3]])
@pytest.mark.parametrize("reduction", ["ReduceMean", "ReduceMax", "ReduceSum"])
def test_reduction_broadcast_back_over_its_map(b, operator, axes, reduction):
    x = b.conv(b.input(2, 3, 4, 5), 6)
    checked(b, b.conv(b.node(operator, b.node(reduction, x, axes), x), 2))


@pytest.mark.parametrize("axis", [2, 3])
def test_concat_along_a_side(b, axis):
    x = b.input(2, 3, 4, 5)
    checked(b, b.conv(b.node("Concat", b.conv(x, 3), x, x, axis=axis), 2, 3))


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_wide_padding_with_copies(b, mode):
    padded = b.node("Pad", b.input(1, 3, 6, 9), [0, 1, 4, 0, 0, 2, 1, 5], mode=mode)
    checked(b, b.conv(padded, 2))


@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric"])
def test_whole_factor_resize_needs_one_phase_for_each_step(b, transform):
    x = b.input(1, 3, 20, 30)
    y = b.node(
        "Resize", x, "", [1, 1, 2.0, 3], mode="linear", coordinate_transformation_mode=transform
    )
    assert np.prod([layer.upscale for layer in checked(b, y).layers], axis=0).tolist() == [2, 3]


@pytest.mark.parametrize("operator", ["Tile", "Expand"])
def test_upsampling_as_keras_writes_it_is_a_layer_for_each_axis(b, operator):
    x = b.node("Transpose", b.conv(b.input(2, 3, 4, 5), 6), perm=TO_NHWC)
    for axis, times, shape in ((2, 2, [2, 8, 5, 6]), (3, 3, [2, 8, 15, 6])):
        repeats = [times if i == axis else 1 for i in range(5)]
        x = b.node("Reshape", b.node(operator, b.node("Unsqueeze", x, [axis]), repeats), shape)
    network = checked(b, b.conv(b.node("Transpose", x, perm=TO_NCHW), 2, 3))
    assert [layer.upscale for layer in network.layers] == [(1, 1), (2, 1), (1, 3), (1, 1)]


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1), (1, 3, 1, 5)])
@pytest.mark.parametrize("repeats", [[1, 3, 1, 1], [1, 1, 2, 1], [1, 1, 1, 2], [1, 2, 3, 2]])
def test_tiled_map(b, shape, repeats):
    x = b.node("Tile", b.conv(b.input(*shape), shape[1]), repeats)
    checked(b, b.conv(x, 2))


def test_several_outputs_of_one_tensor_and_an_input_as_an_output(b):
    x = b.input(1, 3, 4, 4)
    y = b.conv(x, 2)
    network = checked(b, y, b.node("Flatten", y), x)
    assert [tensor.name for _, tensor in network.results[:2]] == [y, y]


def test_unused_input_keeps_its_place(b):
    b.input(1, 2)
    y = b.conv(b.node("Pow", b.input(1, 3, 4, 4), 2.0), 2)
    assert [view.name for view, _ in checked(b, y).inputs] == ["x0", "x1"]


def test_image_bytes_are_cast(b):
    x = b.input(values=b.rng.integers(0, 256, (1, 4, 5, 3), np.uint8))
    x = b.node("Cast", b.node("Transpose", x, perm=TO_NCHW), to=1)
    assert checked(b, b.conv(b.node("Div", x, 255.0), 2)).inputs[0][0].dtype == "uint8"
