"""The detection heads, and the boxes that their outputs stand for."""

from __future__ import annotations

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse.darknet._layer import Layer, channels_first, channels_last
from ndfuse.nn import functional

Anchors = tuple[tuple[float, float], ...]


class Head(Layer):
    """For each anchor, its channels are x, y, width, height, any further `coords`, objectness and class scores.

    `distance_power` is that of the distance between centres, which suppression takes from IoU, or None for plain IoU.
    """

    def __init__(self, anchors: Anchors, classes: int, coords: int = 4, distance_power: float | None = None) -> None:
        super().__init__()
        self.anchors, self.classes, self.coords, self.distance_power = anchors, classes, coords, distance_power

    def decode(self, output: Array, input_size: tuple[int, ...]) -> tuple[Array, Array]:
        """From a batch of one: boxes as (x, y, width, height) in fractions of the input, and their confidences."""
        cells = self._by_anchor(output)[0]
        rows, columns = cells.shape[:2]
        corners = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)[:, :, None]
        grid = np.array([columns, rows])
        centres = (cells[..., :2] + ops.asarray(corners, cells.dtype)) / ops.asarray(grid, cells.dtype)
        anchors = np.divide(self.anchors, self._anchor_units((rows, columns), input_size)[::-1])
        sizes = self._stretch(cells[..., 2:4]) * ops.asarray(anchors, cells.dtype)
        confidences = cells[..., self.coords, None] * cells[..., self.coords + 1 :]
        return ops.concat([centres, sizes], axis=-1).reshape(-1, 4), confidences.reshape(-1, self.classes)

    def _anchor_units(self, grid: tuple[int, ...], input_size: tuple[int, ...]) -> tuple[int, ...]:
        """The height and width of the whole input, measured as the anchors are."""
        return input_size

    def _stretch(self, size: Array) -> Array:
        """What multiplies an anchor."""
        return ops.exp(size)

    def _by_anchor(self, x: Array) -> Array:
        x = channels_last(x)
        return x.reshape(*x.shape[:3], len(self.anchors), self.coords + 1 + self.classes)

    def _channels(self, start: int, stop: int) -> Array:
        """A mask of the channels that are at these places within their anchor."""
        places = np.tile(np.arange(self.coords + 1 + self.classes), len(self.anchors))
        return ops.asarray((start <= places) & (places < stop))

    def _squashed(self, x: Array) -> Array:
        """The logistic function of all but the sizes, with the channels last."""
        x = channels_last(x)
        return ops.where(self._channels(2, self.coords), x, functional.sigmoid(x))


class Yolo(Head):
    def __init__(
        self, anchors: Anchors, classes: int, scale: float, new_coords: bool, distance_power: float | None
    ) -> None:
        super().__init__(anchors, classes, distance_power=distance_power)
        self.scale, self.new_coords = scale, new_coords

    def forward(self, x: Array) -> Array:
        x = channels_last(x) if self.new_coords else self._squashed(x)
        if self.scale != 1:
            x = ops.where(self._channels(0, 2), self.scale * x - 0.5 * (self.scale - 1), x)
        return channels_first(x)

    def _stretch(self, size: Array) -> Array:
        return ops.square(2 * size) if self.new_coords else super()._stretch(size)


class Region(Head):
    def __init__(self, anchors: Anchors, classes: int, coords: int, softmax: bool) -> None:
        super().__init__(anchors, classes, coords)
        self.softmax = softmax

    def forward(self, x: Array) -> Array:
        squashed = channels_first(self._squashed(x))
        if not self.softmax:
            return squashed
        first = self.coords + 1
        parts = self._by_anchor(squashed)[..., :first], functional.softmax(self._by_anchor(x)[..., first:], dim=-1)
        return channels_first(ops.concat(parts, axis=-1).reshape(channels_last(x).shape))

    def _anchor_units(self, grid: tuple[int, ...], input_size: tuple[int, ...]) -> tuple[int, ...]:
        return grid
