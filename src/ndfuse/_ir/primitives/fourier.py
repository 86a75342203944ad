"""Discrete Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse._core.dtypes import DType, HostArray, complex_dtype, real_dtype
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library, Typed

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


def _transpose(
    cotangent: Node, inputs: Sequence[Node], k: int, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None
) -> Node:
    """A Fourier matrix is symmetric. In a half spectrum, each frequency that has a mirror image stands for two."""
    if kind in ("fft", "ifft"):
        return bind(FFT, (cotangent,), kind, axes, lengths, norm)
    same_scale = "ortho" if norm == "ortho" else "backward" if norm == "forward" else "forward"
    frequencies = nodes.iota((lengths[-1] // 2 + 1,) + (1,) * (len(cotangent.shape) - 1 - axes[-1]))
    mirrored = (frequencies > 0) & (frequencies * 2 < lengths[-1])
    counts = nodes.cast(mirrored, complex_dtype(cotangent.dtype)) + 1
    if kind == "rfft":
        return bind(FFT, (nodes.conjugate(cotangent) / counts,), "irfft", axes, lengths, same_scale)
    return nodes.conjugate(bind(FFT, (cotangent,), "rfft", axes, lengths, same_scale)) * counts


def _batch(inputs: Sequence[Node], batched: Any, size: int, kind: str, axes: tuple[int, ...], *rest: Any) -> Node:
    return bind(FFT, (inputs[0],), kind, tuple(axis + 1 for axis in axes), *rest)


# The kind is fft, ifft, rfft or irfft, and only rfft has a real operand. The axes are distinct. The operand already
# has the signal's lengths along them, except that a half spectrum has `n // 2 + 1` elements along the last.
FFT = Library("fft", _transform, _spec, transpose=_transpose, batch=_batch)
