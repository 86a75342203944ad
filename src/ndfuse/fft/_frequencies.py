"""The frequencies of a transform's elements, and the shifts that put them in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand


def _length(n: Any, call: str) -> int:
    if not isinstance(n, int | np.integer | Array) or int(n) != n or n < 1:
        raise ArgumentError(f"{call}: n must be a positive integer, not {n!r}")
    return int(n)


def _frequencies(cycles: Array, n: int, d: Any, dtype: Any, call: str) -> Array:
    result: Array = cycles * (1.0 / (n * d))
    if dtype is None:
        return result
    if not dtypes.is_floating(dtypes.as_dtype(dtype)):
        raise DTypeError(f"{call}: dtype must be real floating point, not {dtypes.as_dtype(dtype)}")
    return ops.astype(result, dtype, copy=False)


def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    """The frequency of each element of `fft` for `n` samples a step `d` apart: zero, positive, then negative."""
    n = _length(n, "fftfreq")
    k = ops.arange(n, device=device)
    return _frequencies(ops.where(k < (n + 1) // 2, k, k - n), n, d, dtype, "fftfreq")


def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    """The frequency of each element of `rfft` for `n` samples a step `d` apart."""
    n = _length(n, "rfftfreq")
    return _frequencies(ops.arange(n // 2 + 1, device=device), n, d, dtype, "rfftfreq")


def _shifted(x: Array, axes: Any, direction: int, call: str) -> Array:
    listed = range(x.ndim) if axes is None else shapes.as_integers(axes, call, "an axis")
    shifts = [direction * (x.shape[shapes.normalize_axis(k, x.ndim, call)] // 2) for k in listed]
    return ops.roll(x, shifts, listed) if listed else ops.copy(x)


@gated(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Array:
    """A spectrum with its zero frequency moved to the middle of some axes, or all."""
    return _shifted(operand(x), axes, 1, "fftshift")


@gated(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Array:
    """The inverse of `fftshift`, which differs from it for odd lengths."""
    return _shifted(operand(x), axes, -1, "ifftshift")
