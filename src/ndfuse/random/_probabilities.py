"""Probabilities that must sum to 1, as nearly as their dtype lets them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._array.gate import small_host
from ndfuse._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.mode import current_mode, silently

# NumPy's `choice` allows the square root of the dtype's epsilon, which for bfloat16 would be 9%. Five epsilons
# cover the exponentials of rounded log-probabilities, of up to 8 million outcomes.
_TOLERANCE = {FLOAT64: 2.0**-26, FLOAT32: 2.0**-11.5, FLOAT16: 2.0**-5, BFLOAT16: 5 * 2.0**-7}


def _are_valid(p: HostArray) -> bool:
    """`argmin` finds a NaN too, and is several times as quick as `min` on a few elements."""
    return bool(p.size and p[p.argmin()] >= 0 and abs(silently(np.add.reduce, p) - 1) <= _TOLERANCE[FLOAT64])


def for_choice(chances: Any, count: int) -> Any:
    """The chances of `count` items in float64, checked. Those of a narrower dtype are made to sum to 1.

    Outside transforms a few come back as a NumPy array, which must not be written to or kept.
    """
    given = ops.asarray(chances)
    if given.shape != (count,):
        raise ShapeError(f"choice: p must have one entry for each of the {count} items, but has shape {given.shape}")
    host = small_host(given) if given.dtype is FLOAT64 and not current_mode().recorders else None
    if host is not None and _are_valid(host):
        return host
    p = ops.astype(given, FLOAT64, copy=False)
    total, tolerance = p.sum(), _TOLERANCE.get(given.dtype, _TOLERANCE[FLOAT64])
    require((p >= 0).all(), ArgumentError, "choice: probabilities must not be negative or NaN")
    rule = "choice: probabilities must sum to 1"
    require(abs(total - 1) <= tolerance, ArgumentError, rule, lambda: f"{rule}, but sum to {total}")
    return p if given.dtype == FLOAT64 else p / total


def for_multinomial(chances: Any, *, keep_float32: bool) -> Array:
    """The chances in float64. The sampler gives the last outcome what the others leave, and so their rounding errors.

    Rows of a narrow dtype that sum to 1 but for rounding are therefore rescaled. With `keep_float32`, float32 rows
    that NumPy would accept stay as they are, to give its exact numbers.
    """
    given = ops.asarray(chances)
    if not given.ndim or not given.shape[-1]:
        raise ShapeError(f"multinomial: pvals needs a last axis with entries, but has shape {given.shape}")
    p = ops.astype(given, FLOAT64, copy=False)
    if given.dtype == FLOAT64 or given.dtype not in _TOLERANCE:
        return p
    total = p.sum(-1, keepdims=True)
    is_rounded = abs(total - 1) <= _TOLERANCE[given.dtype]
    if keep_float32 and given.dtype == FLOAT32:
        is_rounded &= total - p[..., -1:] > 1
    return p / ops.where(is_rounded, total, 1.0)
