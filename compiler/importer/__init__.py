"""Turns an ONNX model into a `Network`.

`graph` infers shapes and folds constants. `lowering` turns each node into plain float64 layers
with the rules in `operators`, `fusion` merges neighbours, and `rounding` makes them FP16.
"""

from .loading import data_files, load_model
from .lowering import import_model
from .operators import operator_table

__all__ = ["data_files", "import_model", "load_model", "operator_table"]
