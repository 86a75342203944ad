"""Discrete Fourier transforms."""

from __future__ import annotations

from typing import Any

from ndfuse._core.dtypes import DType, HostArray, complex_dtype, real_dtype
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._graph.primitive import Library, Typed

MIN_THREADED_SIZE = 1 << 15


def _transform(x: HostArray, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None) -> Any:
    import scipy.fft

    # Threads share out whole lines, so their number changes no result.
    workers = config.num_threads if x.size >= MIN_THREADED_SIZE else 1
    if len(axes) == 1:
        return getattr(scipy.fft, kind)(x, lengths[0], axes[0], norm, workers=workers)
    return getattr(scipy.fft, f"{kind}n")(x, lengths, axes, norm, workers=workers)


def _spec(x: Typed, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None) -> tuple[Shape, DType]:
    shape = list(x.shape)
    shape[axes[-1]] = lengths[-1] // 2 + 1 if kind == "rfft" else lengths[-1]
    return tuple(shape), real_dtype(x.dtype) if kind == "irfft" else complex_dtype(x.dtype)


# The kind is fft, ifft, rfft or irfft, and only rfft has a real operand. The axes are distinct. The operand already
# has the signal's lengths along them, except that a half spectrum has `n // 2 + 1` elements along the last.
FFT = Library("fft", _transform, _spec)
