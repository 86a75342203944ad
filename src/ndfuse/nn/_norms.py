"""Magnitudes whose derivative at zero is zero, as PyTorch's are."""

from __future__ import annotations

import math
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array


def magnitude(x: Array) -> Array:
    return x * ops.sign(x)


def vector_norm(x: Array, p: float, dim: Any, keepdims: bool = False) -> Array:
    axes = tuple(dim) if isinstance(dim, list) else dim
    if abs(p) == math.inf:
        return (ops.max if p > 0 else ops.min)(magnitude(x), axes, keepdims=keepdims)
    if p == 0:
        return ops.sum(x != 0, axes, x.dtype, keepdims=keepdims)
    total = ops.sum(x * x if p == 2 else magnitude(x) ** p, axes, keepdims=keepdims)
    return ops.where(total == 0, 0, ops.where(total == 0, 1, total) ** (1 / p))
