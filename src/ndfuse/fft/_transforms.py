"""The transforms. `n` and `s` cut the signal or pad it with zeros, and `norm` says which direction is scaled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, DTypeError, warn
from ndfuse._ir.primitives.fourier import FFT, OPPOSITE_NORMS
from ndfuse._numpy.calls import library
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import deliver
from ndfuse._numpy.indexing.keys import along
from ndfuse._numpy.products.products import conjugated


def _opposite(norm: str | None, call: str) -> str:
    if norm not in OPPOSITE_NORMS:
        raise ArgumentError(f"{call}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return OPPOSITE_NORMS[norm]


def _resized(x: Array, axis: int, length: int) -> Array:
    missing = length - x.shape[axis]
    if missing > 0:
        return ops.concatenate([x, ops.zeros((*x.shape[:axis], missing, *x.shape[axis + 1 :]), x.dtype)], axis)
    return along(x, axis, None, length) if missing else x


@gated(FFT.reference)
def _apply(x: Array, kind: str, axes: tuple[int, ...], lengths: tuple[int, ...], norm: str | None) -> Array:
    return library.call(FFT, [x], kind, axes, lengths, norm)


def _transform(x: Array, kind: str, axes: Sequence[int], lengths: Sequence[int], norm: str | None) -> Array:
    if len(set(axes)) < len(axes):  # NumPy transforms a repeated axis again, in this order
        if kind == "irfft":
            for k in range(len(axes) - 1):
                x = _transform(x, "ifft", [axes[k]], [lengths[k]], norm)
            return _transform(x, kind, axes[-1:], lengths[-1:], norm)
        x = _transform(x, kind, axes[-1:], lengths[-1:], norm)
        return _transform(x, kind.removeprefix("r"), axes[:-1], lengths[:-1], norm)
    needed = [*lengths[:-1], lengths[-1] // 2 + 1 if kind == "irfft" else lengths[-1]]
    for axis, length in zip(axes, needed, strict=True):
        x = _resized(x, axis, length)
    precision = dtypes.compute_dtype(dtypes.inexact_dtype(x.dtype))
    dtype = dtypes.complex_dtype(precision) if kind == "irfft" else precision
    if x.dtype != dtype:
        x = ops.astype(x, dtype)
    return _apply(x, kind, tuple(axes), tuple(lengths), norm)


def _checked(call: str, kind: str, a: Any, sizes: Sequence[Any], axes: Sequence[Any], norm: str | None) -> Array:
    x = operand(a)
    _opposite(norm, call)
    if kind == "rfft" and dtypes.is_complex(x.dtype):
        raise DTypeError(f"{call}: the input must be real, not {x.dtype}")
    axes = [shapes.normalize_axis(axis, x.ndim, call) for axis in axes]
    if not axes:
        if kind.endswith("rfft"):
            raise ArgumentError(f"{call}: it needs at least one axis to transform")
        return x
    lengths = [
        x.shape[k] if n is None else shapes.as_integer(n, call, "a length") for k, n in zip(axes, sizes, strict=True)
    ]
    if kind == "irfft" and sizes[-1] is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths) < 1:
        raise ArgumentError(f"{call}: invalid number of data points ({min(lengths)}) for an array of shape {x.shape}")
    result = _transform(x, kind, axes, lengths, norm)
    return ops.astype(result, x.dtype) if kind == "irfft" and len(axes) == 1 and x.dtype in dtypes.HALF else result


def _over_axes(call: str, kind: str, a: Any, s: Any, axes: Any, norm: str | None, out: Any) -> Array:
    x = operand(a)
    if s is not None and axes is None:
        warn(f"{call}: giving s without axes is deprecated, as it is in NumPy; name the axes", DeprecationWarning)
    if s is not None and any(n is None for n in s):
        warn(f"{call}: None in s is deprecated, as it is in NumPy; give each length", DeprecationWarning)
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else shapes.as_integers(axes, call, "an axis")
    sizes = [None] * len(axes) if s is None else list(s)
    if len(sizes) != len(axes):
        raise ArgumentError(f"{call}: s {tuple(sizes)} and axes {tuple(axes)} have different lengths")
    sizes = [
        x.shape[shapes.normalize_axis(k, x.ndim, call)] if n == -1 else n for k, n in zip(axes, sizes, strict=True)
    ]
    return deliver(_checked(call, kind, x, sizes, axes, norm), out, call)


@gated(np.fft.fft)
def fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Array:
    """The discrete Fourier transform along an axis."""
    return deliver(_checked("fft", "fft", a, [n], [axis], norm), out, "fft")


@gated(np.fft.ifft)
def ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Array:
    """The inverse of `fft`."""
    return deliver(_checked("ifft", "ifft", a, [n], [axis], norm), out, "ifft")


@gated(np.fft.rfft)
def rfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Array:
    """The `n // 2 + 1` frequencies of a real signal that are not negative."""
    return deliver(_checked("rfft", "rfft", a, [n], [axis], norm), out, "rfft")


@gated(np.fft.irfft)
def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Array:
    """The inverse of `rfft`. The signal's length is even unless `n` says otherwise."""
    return deliver(_checked("irfft", "irfft", a, [n], [axis], norm), out, "irfft")


@gated(np.fft.hfft)
def hfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Array:
    """The real spectrum of a signal with Hermitian symmetry, from the signal's first half."""
    return deliver(_checked("hfft", "irfft", conjugated(operand(a)), [n], [axis], _opposite(norm, "hfft")), out, "hfft")


@gated(np.fft.ihfft)
def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Array:
    """The inverse of `hfft`."""
    return deliver(conjugated(_checked("ihfft", "rfft", a, [n], [axis], _opposite(norm, "ihfft"))), out, "ihfft")


def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None) -> Array:
    """The discrete Fourier transform over some axes, or all."""
    return _over_axes("fftn", "fft", a, s, axes, norm, out)


def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None) -> Array:
    """The inverse of `fftn`."""
    return _over_axes("ifftn", "ifft", a, s, axes, norm, out)


def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None) -> Array:
    """`fftn` of a real signal, with only half of the last of the axes."""
    return _over_axes("rfftn", "rfft", a, s, axes, norm, out)


def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None) -> Array:
    """The inverse of `rfftn`."""
    return _over_axes("irfftn", "irfft", a, s, axes, norm, out)


def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None) -> Array:
    """`fftn` over the last two axes."""
    return _over_axes("fft2", "fft", a, s, axes, norm, out)


def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None) -> Array:
    """The inverse of `fft2`."""
    return _over_axes("ifft2", "ifft", a, s, axes, norm, out)


def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None) -> Array:
    """`rfftn` over the last two axes."""
    return _over_axes("rfft2", "rfft", a, s, axes, norm, out)


def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None) -> Array:
    """The inverse of `rfft2`."""
    return _over_axes("irfft2", "irfft", a, s, axes, norm, out)
