"""Convolution as a product of spectra: of the whole signal, or of its blocks if the kernel is much shorter."""

from __future__ import annotations

from math import log, prod

from ndfuse import _numpy as ops
from ndfuse import fft
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse.signal._direct import zero_padded
from ndfuse.signal._problem import Problem, Span

BLOCK_PER_TAP = 6  # a block is at least this much longer than the kernel, so that little of it is overlap
MIN_BLOCK = 256


def _circular(x: Array, kernel: Array, lengths: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    forward, inverse = (fft.fftn, fft.ifftn) if dtypes.is_complex(x.dtype) else (fft.rfftn, fft.irfftn)
    return inverse(forward(x, lengths, axes) * forward(kernel, lengths, axes), lengths, axes)


def _least_length(span: Span) -> int:
    """The length from which nothing wraps around into the kept range."""
    return max(span.stop, span.samples + span.taps - 1 - span.start, span.taps)


def _block_length(problem: Problem) -> int | None:
    if len(problem.spans) != 1:
        return None
    block = 1 << (max(BLOCK_PER_TAP * problem.spans[0].taps, MIN_BLOCK) - 1).bit_length()
    return block if problem.spans[0].length > 4 * block else None


def _by_blocks(x: Array, kernel: Array, span: Span, block: int) -> Array:
    """Overlap-save: each block repeats the end of the one before, and what wraps around is dropped."""
    step, (before, after) = block - span.taps + 1, span.margins
    x, kernel = (ops.moveaxis(y, span.axis, -1) for y in (x, kernel))
    x = zero_padded(x, {x.ndim - 1: (before, after + -span.length % step)})
    blocks = _circular(ops.sliding_window_view(x, block, -1)[..., ::step, :], kernel[..., None, :], (block,), (-1,))
    joined = ops.reshape(blocks[..., span.taps - 1 :], (*blocks.shape[:-2], -1))
    result: Array = ops.moveaxis(joined[..., : span.length], -1, span.axis)
    return result


def convolved(problem: Problem, dtype: DType) -> Array:
    """The result in an inexact dtype that Fourier transforms have."""
    from scipy.fft import next_fast_len

    x, kernel = (ops.astype(y, dtype, copy=False) for y in (problem.signal, problem.kernel))
    if not problem.spans:
        return x * kernel
    if block := _block_length(problem):
        return _by_blocks(x, kernel, problem.spans[0], block)
    kept = {span.axis: slice(span.start, span.stop) for span in problem.spans}
    lengths = tuple(next_fast_len(_least_length(span), real=True) for span in problem.spans)
    whole = _circular(x, kernel, lengths, problem.axes)
    result: Array = whole[tuple(kept.get(axis, slice(None)) for axis in range(x.ndim))]
    return result


def work(problem: Problem) -> float:
    """The sum of `n log n` over the transforms of one convolution."""
    if block := _block_length(problem):
        (span,) = problem.spans
        return 2 * span.length / (block - span.taps) * block * log(block)
    size = prod(map(_least_length, problem.spans))
    return 3 * size * log(size)
