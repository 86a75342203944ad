"""Windows over an image: their shapes, and the shifted copies that they are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import to_node
from ndfuse._core import shapes
from ndfuse._core.arguments import at_least
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.layout import contiguous
from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._numpy.indexing.keys import along
from ndfuse.image._axes import Axes, ChannelAxis, count_of, per_axis, window_axes

Combine: TypeAlias = Callable[[Array, Array], Array]

_FAN_IN = 6  # short runs in a longer one; each level is a pass over memory, which costs more than a few terms do


class Span(NamedTuple):
    """A window along one axis: its length, and how many of its pixels come before the one that it is for."""

    axis: int
    size: int
    before: int

    @property
    def margins(self) -> tuple[int, int]:
        return self.before, self.size - 1 - self.before

    def mirrored(self) -> Span:
        return self._replace(before=self.margins[1])


def centered(axes: Axes, sizes: Sequence[int], origin: Any, call: str) -> list[Span]:
    if list(axes) != sorted(axes):  # SciPy's filters differ in which side of the window they then take for which
        raise ArgumentError(f"{call}: the axes must be in ascending order, not {axes}")
    origins = [shapes.as_integer(k, call, "origin") for k in per_axis(origin, len(axes), call, "origin")]
    sizes = [at_least(1, n, call, "the window's size") for n in per_axis(sizes, len(axes), call, "the window")]
    spans = [Span(axis, size, size // 2 + shift) for axis, size, shift in zip(axes, sizes, origins, strict=True)]
    if not all(0 <= span.before < span.size for span in spans):
        raise ArgumentError(f"{call}: the origin {origin} is outside a window of size {tuple(sizes)}")
    return spans


def flat_window(
    x: Array, size: Any, footprint: Any, origin: Any, axes: Any, channel_axis: ChannelAxis, call: str
) -> tuple[list[Span], HostArray | None]:
    """The spans of a window, and its mask unless it is a full box. A mask may also be given as the size."""
    if footprint is None and np.ndim(size) > 1:
        size, footprint = None, size
    if (size is None) == (footprint is None):
        raise ArgumentError(f"{call}: give either a size or a footprint")
    if footprint is None:
        return centered(window_axes(x, count_of(size), axes, channel_axis, call), size, origin, call), None
    mask = np.asarray(footprint, bool)
    if not mask.ndim or not mask.any():
        raise ShapeError(f"{call}: the footprint, of shape {mask.shape}, covers no pixel")
    spans = centered(window_axes(x, mask.ndim, axes, channel_axis, call), mask.shape, origin, call)
    return spans, None if mask.all() else mask


def shifted(x: Array, spans: Sequence[Span], place: Iterable[Any]) -> Array:
    """The pixel at one place in each window of a padded image."""
    key = [slice(None)] * x.ndim
    for span, k in zip(spans, place, strict=True):
        key[span.axis] = slice(int(k), x.shape[span.axis] - span.size + 1 + int(k))
    return x[tuple(key)]


def node_reader(x: Array, spans: Sequence[Span]) -> Callable[[Iterable[Any]], Node]:
    """`shifted` for each place, as a node. It must not be used after an evaluation."""
    node, layout = to_node(x), contiguous(x.shape)
    steps = [layout.strides[span.axis] for span in spans]
    for span in spans:
        layout = layout.sliced(span.axis, slice(x.shape[span.axis] - span.size + 1))
    return lambda place: nodes.view(node, layout._replace(offset=int(sum(map(mul, place, steps)))))


def windows(x: Array, spans: Sequence[Span]) -> tuple[Array, Axes]:
    """Each window of a padded image, along new last axes, and the numbers of those."""
    view = ops.sliding_window_view(x, tuple(span.size for span in spans), tuple(span.axis for span in spans))
    return view, tuple(range(x.ndim, view.ndim))


def combined(terms: Sequence[Array], combine: Combine) -> Array:
    """Terms joined in pairs, since a long chain of operations would be cut in two."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combine(combined(terms[:half], combine), combined(terms[half:], combine))


def along_runs(x: Array, axis: int, size: int, combine: Combine, *, may_overlap: bool) -> Array:
    """Each run of `size` pixels along an axis, combined. Long runs are made of shorter ones, for log(size) work."""
    count, leftovers = x.shape[axis] - size + 1, []

    def piece(start: int, length: int) -> Array:
        return along(x, axis, start, start + length)

    covered = 1  # each element of x stands for a run of this length
    while size > 2 * _FAN_IN * covered:
        if not may_overlap:
            whole = size - size % (_FAN_IN * covered)
            leftovers += [piece(start, count) for start in range(whole, size, covered)]
            size = whole
        length = x.shape[axis] - (_FAN_IN - 1) * covered
        x = combined([piece(k * covered, length) for k in range(_FAN_IN)], combine)
        covered *= _FAN_IN
    return combined([piece(min(k, size - covered), count) for k in range(0, size, covered)] + leftovers, combine)
