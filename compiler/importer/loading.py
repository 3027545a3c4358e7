"""Reads an ONNX file."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from convchain.compiler.files import read_file
from convchain.hdl.errors import InputError, one_line


def load_model(path: Path) -> onnx.ModelProto:
    """Read a model with its external data, which must lie in the model's own folder."""
    try:
        model = onnx.load_model_from_string(read_file(path))
    except DecodeError as error:
        raise InputError(f"{path} is truncated, damaged or not an ONNX model") from error
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path} is truncated, empty or not an ONNX model")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read the external data of {path}: {one_line(error)}") from error
    return model
