"""Reading around keypoints in images of many sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from numpy.typing import NDArray

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.dtypes import INT64
from ndfuse._numpy.indexing.advanced_indexing import take_found


class Pyramid:
    """Stacks of grey images, numbered through and laid end to end, so that one gather reads from them all."""

    def __init__(self, stacks: Sequence[Sequence[Array]]) -> None:
        levels = [level for stack in stacks for level in stack]
        starts = list(accumulate((level.size for level in levels), initial=0))
        self._table = ops.asarray([(start, *level.shape) for level, start in zip(levels, starts, strict=False)])
        ops.eval(pixels := ops.concatenate([level.ravel() for level in levels]))
        self._pixels = pixels
        ends = pairwise(starts[first] for first in accumulate(map(len, stacks), initial=0))
        self.stacks = [pixels[a:b].reshape(-1, *stack[0].shape) for stack, (a, b) in zip(stacks, ends, strict=True)]

    def layout(self, level: Array) -> tuple[Array, ...]:
        """Where each level starts, its height and its width."""
        return ops.unstack(take_found(self._table, level), axis=-1)

    def read(self, level: Array, row: Array, column: Array, steps: NDArray[Any]) -> Array:
        """For each place, the pixels that are (3, count) steps from it, which must be inside its stack."""
        start, height, width = self.layout(level[:, None])
        up, down, across = ops.asarray(steps)
        return take_found(self._pixels, start + (up * height + row[:, None] + down) * width + column[:, None] + across)

    def sample(self, level: Array, y: Array, x: Array) -> Array:
        """Values between pixels, and NaN beyond a border."""
        start, height, width = self.layout(level)
        bottom, right = (height - 1).astype(y.dtype), (width - 1).astype(x.dtype)
        is_inside = (y >= 0) & (y <= bottom) & (x >= 0) & (x <= right)
        return ops.where(is_inside, interpolated(self._pixels, start, height, width, y, x), math.nan)


def interpolated(pixels: Array, start: Any, height: Any, width: Any, y: Array, x: Array) -> Array:
    """Bilinear samples of the image that begins at `start` in a vector. Beyond a border, the nearest pixel counts."""
    (row, down), (column, across) = _split(y, height), _split(x, width)
    corner = start + row * width + column
    upper, lower = (
        _blend(take_found(pixels, left), take_found(pixels[1:], left), across) for left in (corner, corner + width)
    )
    return _blend(upper, lower, down)


def _split(place: Array, length: Any) -> tuple[Array, Array]:
    """The pixel before a place, which is never the last, and how far the place is past it."""
    last = ops.asarray(length - 1, place.dtype)
    place = ops.fmin(ops.fmax(place, 0), last)
    before = ops.minimum(ops.floor(place), last - 1)
    return before.astype(INT64), place - before


def _blend(a: Array, b: Array, share: Array) -> Array:
    blended: Array = a + (b - a) * share
    return blended
