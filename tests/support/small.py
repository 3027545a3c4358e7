"""One small configuration, so that tests share a native build, and one-layer models for it."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from convchain.hdl.config import Config

SMALL = Config(units=2, lanes=2, buffer_kib=4, kernel_depth=256)
SMALL_OPTIONS = ["--units", "2", "--lanes", "2", "--buffer-kib", "4", "--kernel-depth", "256"]
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (5, 3)).astype(np.float32)


def pointwise_model(shape=("n", 3, 4, 6), *, layer="mix", output="y"):
    """From 3 channels to 5. Small whole numbers go through it without rounding."""
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], [output], name=layer)],
        "pointwise",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, (shape[0], 5, *shape[2:]))],
        [numpy_helper.from_array(WEIGHTS[:, :, None, None], "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def pointwise(x):
    return np.einsum("oc,nchw->nohw", WEIGHTS, x)


def whole_numbers(*shape):
    return np.random.default_rng(1).integers(-9, 10, shape).astype(np.float32)
