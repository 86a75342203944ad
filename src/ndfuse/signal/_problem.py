"""A convolution with its arguments checked: two operands of one rank, and the part of the full result to keep."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.elementwise.broadcasting import common_dtype
from ndfuse._numpy.indexing.keys import along


class Span(NamedTuple):
    """An axis that is convolved, the operands' lengths along it, and the range of the full result that is kept."""

    axis: int
    samples: int
    taps: int
    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def margins(self) -> tuple[int, int]:
        """How far the windows reach beyond each end of the signal."""
        return self.taps - 1 - self.start, self.stop - self.samples


class Problem(NamedTuple):
    """The operands broadcast along the axes that have no span."""

    signal: Array
    kernel: Array
    spans: tuple[Span, ...]
    is_exchanged: bool = False

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(span.axis for span in self.spans)

    @property
    def dtype(self) -> DType:
        return common_dtype([self.signal, self.kernel])

    @property
    def batch_size(self) -> int:
        """The number of convolutions in the batch."""
        pairs = enumerate(zip(self.signal.shape, self.kernel.shape, strict=True))
        return prod(max(pair) for axis, pair in pairs if axis not in self.axes)

    def exchanged(self) -> Problem:
        """The same convolution, with the signal sliding over the kernel."""
        spans = tuple(span._replace(samples=span.taps, taps=span.samples) for span in self.spans)
        return Problem(self.kernel, self.signal, spans, not self.is_exchanged)


def aligned(signal: Array, kernel: Array, axes: Any, call: str) -> tuple[Array, tuple[int, ...]]:
    """The kernel with the signal's rank, and the axes to convolve. By default those are the kernel's own."""
    extra = signal.ndim - kernel.ndim
    if extra < 0 or (extra and not kernel.ndim):
        raise ShapeError(
            f"{call}: in1 {signal.shape} and in2 {kernel.shape} should have the same dimensionality, "
            "apart from leading batch axes of in1"
        )
    if not (signal.size and kernel.size):
        raise ShapeError(f"{call}: the operands cannot be empty, but their shapes are {signal.shape}, {kernel.shape}")
    chosen = range(extra, signal.ndim) if axes is None else shapes.normalize_axes(axes, signal.ndim, call)
    if axes is not None and not chosen:
        raise ArgumentError(f"{call}: axes cannot be empty")
    return kernel[(None,) * extra] if extra else kernel, tuple(sorted(chosen))


def posed(signal: Array, kernel: Array, mode: Any, axes: tuple[int, ...], call: str, *, late: bool = False) -> Problem:
    """The problem for operands that are `aligned`. If `late`, "same" starts a sample later for an even kernel."""
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f"{call}: the mode must be 'full', 'same' or 'valid', not {mode!r}")
    described, spans = f"in1 {signal.shape} and in2 {kernel.shape}", []
    for axis, (n, m) in enumerate(zip(signal.shape, kernel.shape, strict=True)):
        if axis in axes:
            centre = (m - 1 + late) // 2
            kept = {"full": (0, n + m - 1), "same": (centre, centre + n), "valid": (min(n, m) - 1, max(n, m))}[mode]
            spans.append(Span(axis, n, m, *kept))
        elif n != m and 1 not in (n, m):
            raise ShapeError(f"{call}: {described} do not broadcast along axis {axis}, which is not convolved")
        elif n < m and mode == "same":  # the result has the shape of in1 along every axis
            kernel = along(kernel, axis, (m - 1) // 2, (m + 1) // 2)
    problem = Problem(signal, kernel, tuple(spans))
    if mode == "valid" and any(span.samples < span.taps for span in spans):
        if any(span.samples > span.taps for span in spans):
            raise ShapeError(f"{call}: in 'valid' mode, one of {described} must be at least as large on every axis")
        return problem.exchanged()
    return problem


def reversed_conjugate(kernel: Array, axes: tuple[int, ...]) -> Array:
    """The kernel whose convolution is a correlation with this one."""
    flipped: Array = ops.flip(ops.conjugate(kernel) if kernel.dtype.kind == "c" else kernel, axes)
    return flipped
