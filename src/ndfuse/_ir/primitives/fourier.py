"""Discrete Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from ndfuse._core.dtypes import FLOAT64, DType, HostArray, complex_dtype, real_dtype
from ndfuse._core.library_threads import map_on_threads
from ndfuse._core.mode import silently
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library, Typed

MIN_SIZE_PER_THREAD = 1 << 15
# NumPy works out its twiddle factors in every call. From this length on, that adds half to the time of a lone line.
LONG_LINE = 1 << 14
LINES_AT_ONCE = 8  # the most that the library puts in one vector

OPPOSITE_NORMS = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(
    x: HostArray, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None, out: HostArray | None = None
) -> Any:
    """Threads share out whole lines, so their number changes no result.

    SciPy takes a third of a second to import, so it does only what NumPy does slowly: single precision and long lines.
    """
    threads = max(min(config.num_threads, x.size // MIN_SIZE_PER_THREAD), 1)
    if real_dtype(x.dtype) != FLOAT64 or max(lengths) >= LONG_LINE:
        import scipy.fft

        return getattr(scipy.fft, f"{kind}n")(x, lengths, axes, norm, workers=threads)
    if kind == "irfft" and len(axes) > 1:
        x, axes, lengths = _transform(x, "ifft", axes[:-1], lengths[:-1], norm), axes[-1:], lengths[-1:]
    out = np.empty(*_spec(x, kind, axes, lengths, norm)) if out is None else out
    if x.dtype.kind != "c" and kind != "rfft":
        half = out[(slice(None),) * axes[-1] + (slice(lengths[-1] // 2 + 1),)]
        _transform(x, "rfft", axes, lengths, norm if kind == "fft" else OPPOSITE_NORMS[norm], half)
        mirror(out, axes)
        return out if kind == "fft" else np.conjugate(out, out)
    for axis, n in zip(reversed(axes), reversed(lengths), strict=True):
        _transform_lines(getattr(np.fft, kind), x, n, axis, norm, out, threads)
        x, kind = out, kind.removeprefix("r")
    return out


def mirror(spectrum: HostArray, axes: tuple[int, ...]) -> None:
    """Fill in a real signal's spectrum from its first half: opposite frequencies have conjugate values."""
    n = spectrum.shape[axes[-1]]
    choices = [[(slice(None), slice(None))]] * spectrum.ndim  # of a block and its mirror image, along each axis
    for axis in axes[:-1]:
        choices[axis] = [(slice(1), slice(1)), (slice(1, None), slice(None, 0, -1))]
    choices[axes[-1]] = [(slice(n // 2 + 1, None), slice((n - 1) // 2, 0, -1))]
    for pairs in product(*choices):
        block, image = zip(*pairs, strict=True)
        np.conjugate(spectrum[image], spectrum[block])


def _transform_lines(
    function: Callable[..., Any], x: HostArray, n: int, axis: int, norm: str | None, out: HostArray, threads: int
) -> None:
    count, across = max(((extent, k) for k, extent in enumerate(x.shape) if k != axis), default=(1, 0))
    share = -(-count // (threads * LINES_AT_ONCE)) * LINES_AT_ONCE
    outer = (slice(None),) * across
    parts = [(*outer, slice(start, start + share)) for start in range(0, count, share)] if share < count else [outer]
    map_on_threads(lambda part: silently(function, x[part], n, axis, norm, out[part]), parts)


def _spec(x: Typed, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None) -> tuple[Shape, DType]:
    shape = list(x.shape)
    shape[axes[-1]] = lengths[-1] // 2 + 1 if kind == "rfft" else lengths[-1]
    return tuple(shape), real_dtype(x.dtype) if kind == "irfft" else complex_dtype(x.dtype)


def _transpose(
    cotangent: Node, inputs: Sequence[Node], k: int, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None
) -> Node:
    """A Fourier matrix is symmetric. In a half spectrum, each frequency that has a mirror image stands for two."""
    if kind in ("fft", "ifft"):
        return nodes.cast(bind(FFT, (cotangent,), kind, axes, lengths, norm), inputs[0].dtype)
    same_scale = OPPOSITE_NORMS[norm]
    frequencies = nodes.iota((lengths[-1] // 2 + 1,) + (1,) * (len(cotangent.shape) - 1 - axes[-1]))
    mirrored = nodes.less(0, frequencies) & nodes.less(frequencies * 2, lengths[-1])
    counts = nodes.cast(mirrored, complex_dtype(cotangent.dtype)) + 1
    if kind == "rfft":
        return bind(FFT, (nodes.conjugate(cotangent) / counts,), "irfft", axes, lengths, same_scale)
    return nodes.conjugate(bind(FFT, (cotangent,), "rfft", axes, lengths, same_scale)) * counts


def _batch(inputs: Sequence[Node], batched: Any, size: int, kind: str, axes: tuple[int, ...], *rest: Any) -> Node:
    return bind(FFT, (inputs[0],), kind, tuple(axis + 1 for axis in axes), *rest)


# The kind is fft, ifft, rfft or irfft. The operand of rfft is real, and that of irfft complex. The axes are distinct.
# The operand already has the signal's lengths along them, but a half spectrum has `n // 2 + 1` along the last.
FFT = Library("fft", _transform, _spec, transpose=_transpose, batch=_batch, takes_out=True)
