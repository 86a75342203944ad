"""ONNX's operators as functions of arrays, a module for each family."""

from ndfuse._export.imported.operators import (
    control,
    elementwise,
    indexing,
    layers,
    quantization,
    recurrent,
    reductions,
    resampling,
    shapes,
    windows,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "layers",
    "quantization",
    "recurrent",
    "reductions",
    "resampling",
    "shapes",
    "windows",
]
