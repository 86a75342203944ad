"""Where the elements of a view lie in its base. Every view, at every layer, is one `Layout`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.shapes import Shape
from ndfuse._core.varying import varies

# For each axis of the base: the coordinate of the view's first element, and (view axis, step) pairs.
AxisMap: TypeAlias = tuple[tuple[int, tuple[tuple[int, int], ...]], ...]


class Layout(NamedTuple):
    """Element `i` of the view is element `offset + dot(i, strides)` of the flattened base."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow each other in C order."""
        dense = contiguous(self.shape).strides
        return 0 in self.shape or all(n == 1 or s == d for n, s, d in zip(self.shape, self.strides, dense, strict=True))

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and highest position of a view that is not empty."""
        reaches = [stride * (n - 1) for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(r for r in reaches if r < 0), self.offset + sum(r for r in reaches if r > 0)

    @property
    def may_overlap(self) -> bool:
        """Whether two elements might share a position. False is certain."""
        reach = 0
        for stride, n in sorted((abs(s), n) for n, s in zip(self.shape, self.strides, strict=True) if n > 1):
            if stride <= reach:
                return True
            reach += stride * (n - 1)
        return False

    def permuted(self, axes: Sequence[int]) -> Layout:
        """Keep these axes, in this order."""
        return Layout(tuple([self.shape[a] for a in axes]), tuple([self.strides[a] for a in axes]), self.offset)

    def broadcast(self, shape: Shape) -> Layout:
        """Stretch to a shape that this one is known to broadcast to."""
        if shape == self.shape:
            return self
        strides = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return Layout(shape, (0,) * (len(shape) - len(strides)) + tuple(strides), self.offset)

    def sliced(self, axis: int, part: slice) -> Layout:
        shape, strides = list(self.shape), list(self.strides)
        if part.step is None and (varies(shape[axis]) or varies(part.stop)):  # `indices` would pin the length
            start, stop = part.start or 0, shape[axis] if part.stop is None else part.stop
            if 0 <= start < stop <= shape[axis]:
                shape[axis] = stop - start
                return Layout(tuple(shape), self.strides, self.offset + start * strides[axis])
        picks = range(*part.indices(self.shape[axis]))
        shape[axis] = len(picks)
        strides[axis] *= picks.step if len(picks) > 1 else 1
        return Layout(tuple(shape), tuple(strides), self.offset + (picks.start * self.strides[axis] if picks else 0))

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same elements in C order under another shape, or None where NumPy would have to copy."""
        if self.is_contiguous:
            return Layout(shape, contiguous(shape).strides, self.offset)
        runs: list[tuple[int, int]] = []  # (elements, stride) of each evenly spaced run of axes
        for n, stride in zip(self.shape, self.strides, strict=True):
            if n != 1:
                joins = bool(runs) and runs[-1][1] == stride * n
                runs.append((n * (runs.pop()[0] if joins else 1), stride))
        strides = []
        left, stride = runs.pop()
        for n in reversed(shape):
            if left == 1 and runs and n != 1:
                left, stride = runs.pop()
            if left % n:
                return None
            strides.append(stride)
            left, stride = left // n, stride * n
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def over(self, base: HostArray, dtype: DType | None = None) -> HostArray:
        """This view of a C-contiguous NumPy array, counted in elements of `dtype`."""
        dtype = base.dtype if dtype is None else dtype
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        width = dtype.itemsize
        return np.ndarray(self.shape, dtype, base, self.offset * width, [s * width for s in self.strides])


@lru_cache(maxsize=4096)
def contiguous(shape: Shape) -> Layout:
    strides, stride = [], 1
    for n in reversed(shape):
        strides.append(stride)
        stride *= n or 1
    return Layout(shape, tuple(reversed(strides)))


def memory_order(layouts: Sequence[Layout]) -> tuple[int, ...]:
    """The axes of a result from outermost to innermost, as NumPy's order "K" picks them for these operands.

    An axis moves inwards past another only if every operand that steps along both takes shorter steps along it.
    """
    if len(layouts) == 1 and layouts[0].strides == contiguous(layouts[0].shape).strides:
        return tuple(range(len(layouts[0].shape)))
    inner_first: list[int] = []
    for axis in reversed(range(len(layouts[0].shape))):
        place = len(inner_first)
        for earlier in reversed(range(place)):
            other = inner_first[earlier]
            votes = [
                abs(x.strides[other]) > abs(x.strides[axis])
                for x in layouts
                if x.strides[axis] and x.strides[other] and x.shape[axis] != 1 and x.shape[other] != 1
            ]
            if not all(votes):
                break
            if votes:
                place = earlier
        inner_first.insert(place, axis)
    return tuple(reversed(inner_first))


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@lru_cache(maxsize=4096)
def axis_map(layout: Layout, base: Shape) -> AxisMap | None:
    """A non-empty view as a linear map of coordinates, or None if one of its axes runs across rows of the base."""
    dense = contiguous(base).strides

    def coordinates(position: int) -> list[int]:
        return [position // stride % n for stride, n in zip(dense, base, strict=True)]

    first = coordinates(layout.offset)
    seconds = {a: coordinates(layout.offset + s) for a, s in enumerate(layout.strides) if layout.shape[a] > 1}
    rows = []
    for axis, start in enumerate(first):
        steps = tuple((a, second[axis] - start) for a, second in seconds.items() if second[axis] != start)
        low, high = Layout(tuple(layout.shape[a] for a, _ in steps), tuple(s for _, s in steps), start).span
        if low < 0 or high >= base[axis]:
            return None
        rows.append((start, steps))
    return tuple(rows)
