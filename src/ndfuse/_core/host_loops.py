"""Short cuts to NumPy's inner loops, which only compiled code can take. They are in host_loops.h.

Each gives what NumPy's own call would with its warnings off, except that a float64 scalar is a Python float. Each may
also decline, and then the caller makes that call. Here they always do. This file itself is never compiled.
"""

from __future__ import annotations

import operator
from typing import Any

subscript: Any = operator.getitem  # for a key of integers, slices, None and an ellipsis
gather: Any = operator.getitem  # for any other


def assign(host: Any, key: Any, value: Any) -> bool:
    """Try `host[key] = value`, for such a key."""
    return False


def scatter(host: Any, key: Any, value: Any) -> bool:
    """Try it for any other key."""
    return False


def run_ufunc(ufunc: Any, a: Any, b: Any, out: Any, is_double: bool) -> Any:
    """Try a ufunc of one result, which goes to `a` if that is given as `out`. One of one operand ignores `b`.

    A Python float is weakly typed, unless it `is_double`.
    """
    return None


def product(matmul: Any, a: Any, b: Any) -> Any:
    """Try NumPy's `matmul` of vectors or matrices."""
    return None


def fold(ufunc: Any, chars: bytes, host: Any, axis: Any, keepdims: bool, is_mean: bool) -> Any:
    """Try `ufunc.reduce` over one axis or all, for the dtypes in `chars`. Booleans can also be summed over all."""
    return None


def join(parts: list[Any], axis: Any, least_rank: int, is_new_axis: bool, nesting: list[int] | None) -> Any:
    """Try `concatenate`, or `stack` if it `is_new_axis`, and then give the first axis the shape of the `nesting`.

    Parts first get axes in front until they have `least_rank`. If that is 1, vectors are joined along their only axis.
    """
    return None


def scale(a: Any, b: Any) -> Any:
    """Try a product that is zero wherever either operand is."""
    return None


def view(host: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    """Try a view that lies within an array in C order. The strides and the offset are in bytes."""
    return None
