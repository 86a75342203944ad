"""The detection heads, and the boxes that their outputs stand for."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse.darknet._detection import Floats, Integers
from ndfuse.darknet._layer import Layer, as_flat, channels_first, channels_last
from ndfuse.darknet._tree import ClassTree
from ndfuse.darknet._weights import Dialect
from ndfuse.nn import functional

Anchors = tuple[tuple[float, float], ...]


def _centres(offsets: Array) -> Array:
    """From (x, y) within each cell, of shape (rows, columns, boxes, 2), to fractions of the whole grid."""
    rows, columns = offsets.shape[:2]
    corners = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)[:, :, None]
    return (offsets + ops.asarray(corners, offsets.dtype)) / ops.asarray([columns, rows], offsets.dtype)


class Head(Layer):
    """A layer whose output stands for boxes.

    `distance_power` is that of the distance between centres, which suppression takes from IoU, or None for plain IoU.
    """

    def __init__(self, classes: int, distance_power: float | None = None) -> None:
        super().__init__()
        self.classes, self.distance_power = classes, distance_power

    def decode(self, output: Array, input_size: tuple[int, ...]) -> tuple[Array, Array]:
        """From a batch of one: boxes as (x, y, width, height) in fractions of the input, and a row of scores each."""
        raise NotImplementedError

    def pick(self, scores: Floats, threshold: float) -> tuple[Integers, Integers, Floats]:
        """The row, class and confidence of each candidate."""
        rows, classes = np.divmod(np.flatnonzero(scores > threshold), scores.shape[1])
        return rows, classes, scores[rows, classes]


class FirstYolo(Head):
    """`detection`. Its flat output has the class scores of every cell, then each box's objectness, then the boxes."""

    def __init__(self, side: int, boxes: int, classes: int, softmax: bool, sqrt: bool) -> None:
        super().__init__(classes)
        self.side, self.boxes, self.softmax, self.sqrt = side, boxes, softmax, sqrt

    def forward(self, x: Array) -> Array:
        x, end = as_flat(x), self.side**2 * self.classes
        if not self.softmax:
            return x
        shares = functional.softmax(x[:, :end].reshape(len(x), self.side**2, self.classes), dim=-1)
        return ops.concat([as_flat(shares), x[:, end:]], axis=1)

    def decode(self, output: Array, input_size: tuple[int, ...]) -> tuple[Array, Array]:
        cells = self.side**2
        scores, objectness, boxes = ops.split(output[0], [cells * self.classes, cells * (self.classes + self.boxes)])
        boxes = boxes.reshape(self.side, self.side, self.boxes, 4)
        sizes = ops.square(boxes[..., 2:]) if self.sqrt else boxes[..., 2:]
        confidences = objectness.reshape(cells, self.boxes, 1) * scores.reshape(cells, 1, self.classes)
        boxes = ops.concat([_centres(boxes[..., :2]), sizes], axis=-1)
        return boxes.reshape(-1, 4), confidences.reshape(-1, self.classes)


class AnchorHead(Head):
    """For each anchor, its channels are x, y, width, height, any further `coords`, objectness and class scores."""

    def __init__(self, anchors: Anchors, classes: int, coords: int = 4, distance_power: float | None = None) -> None:
        super().__init__(classes, distance_power)
        self.anchors, self.coords = anchors, coords

    def decode(self, output: Array, input_size: tuple[int, ...]) -> tuple[Array, Array]:
        cells = self._by_anchor(output)[0]
        anchors = np.divide(self.anchors, self._anchor_units(cells.shape[:2], input_size)[::-1])
        boxes, scores = self._boxes(cells, ops.asarray(anchors, cells.dtype)), self._scores(cells)
        return ops.concat(boxes, axis=-1).reshape(-1, 4), scores.reshape(-1, scores.shape[-1])

    def _boxes(self, cells: Array, anchors: Array) -> tuple[Array, Array]:
        """The centres and the sizes."""
        return _centres(cells[..., :2]), self._stretch(cells[..., 2:4]) * anchors

    def _scores(self, cells: Array) -> Array:
        return cells[..., self.coords, None] * cells[..., self.coords + 1 :]

    def _anchor_units(self, grid: tuple[int, ...], input_size: tuple[int, ...]) -> tuple[int, ...]:
        """The height and width of the whole input, measured as the anchors are."""
        return input_size

    def _stretch(self, size: Array) -> Array:
        """What multiplies an anchor."""
        return ops.exp(size)

    def _by_anchor(self, x: Array) -> Array:
        x = channels_last(x)
        return x.reshape(*x.shape[:3], len(self.anchors), self.coords + 1 + self.classes)

    def _channels(self, places: Iterable[int]) -> Array:
        """A mask of the channels that are at these places within their anchor."""
        within_anchor = np.tile(np.arange(self.coords + 1 + self.classes), len(self.anchors))
        return ops.asarray(np.isin(within_anchor, list(places)))

    def _squashed(self, x: Array, sizes: Iterable[int]) -> Array:
        """The logistic function of all but the sizes, with the channels last."""
        x = channels_last(x)
        return ops.where(self._channels(sizes), x, functional.sigmoid(x))

    def _widened(self, x: Array, offsets: Iterable[int], scale: float) -> Array:
        """`scale_x_y` lets a centre reach past the edges of its cell."""
        return x if scale == 1 else ops.where(self._channels(offsets), scale * x - 0.5 * (scale - 1), x)


class Yolo(AnchorHead):
    def __init__(
        self, anchors: Anchors, classes: int, scale: float, new_coords: bool, distance_power: float | None
    ) -> None:
        super().__init__(anchors, classes, distance_power=distance_power)
        self.scale, self.new_coords = scale, new_coords

    def forward(self, x: Array) -> Array:
        x = channels_last(x) if self.new_coords else self._squashed(x, (2, 3))
        return channels_first(self._widened(x, (0, 1), self.scale))

    def _stretch(self, size: Array) -> Array:
        return ops.square(2 * size) if self.new_coords else super()._stretch(size)


class GaussianYolo(AnchorHead):
    """Each of x, y, width and height is followed by its uncertainty, whose mean lowers the confidence.

    `to_centre` is how many widths and heights lie from the point that it predicts to the box's centre.
    """

    def __init__(
        self, anchors: Anchors, classes: int, scale: float, to_centre: float, distance_power: float | None
    ) -> None:
        super().__init__(anchors, classes, 8, distance_power)
        self.scale, self.to_centre = scale, to_centre

    def forward(self, x: Array) -> Array:
        return channels_first(self._widened(self._squashed(x, (4, 6)), (0, 2), self.scale))

    def _boxes(self, cells: Array, anchors: Array) -> tuple[Array, Array]:
        points, sizes = super()._boxes(cells[..., :8:2], anchors)
        return points + self.to_centre * sizes, sizes

    def _scores(self, cells: Array) -> Array:
        return super()._scores(cells) * (1 - cells[..., 1:8:2].mean(axis=-1, keepdims=True))


class Region(AnchorHead):
    def __init__(self, anchors: Anchors, classes: int, coords: int, softmax: bool) -> None:
        super().__init__(anchors, classes, coords)
        self.softmax = softmax

    def forward(self, x: Array) -> Array:
        squashed = channels_first(self._squashed(x, range(2, self.coords)))
        if not self.softmax:
            return squashed
        first = self.coords + 1
        parts = self._by_anchor(squashed)[..., :first], self._shares(self._by_anchor(x)[..., first:])
        return channels_first(ops.concat(parts, axis=-1).reshape(channels_last(x).shape))

    def _anchor_units(self, grid: tuple[int, ...], input_size: tuple[int, ...]) -> tuple[int, ...]:
        return grid

    def _shares(self, scores: Array) -> Array:
        return functional.softmax(scores, dim=-1)


class TreeRegion(Region):
    """A `region` whose classes form a tree. A box gets one class, the most specific of which it is sure."""

    def __init__(self, anchors: Anchors, classes: int, coords: int, tree: ClassTree, dialect: Dialect) -> None:
        super().__init__(anchors, classes, coords, softmax=True)
        self.tree, self.dialect = tree, dialect

    def _shares(self, scores: Array) -> Array:
        return self.tree.softmax(scores)

    def _scores(self, cells: Array) -> Array:
        """Objectness, and then the probability of each class given its parent."""
        return cells[..., self.coords :]

    def pick(self, scores: Floats, threshold: float) -> tuple[Integers, Integers, Floats]:
        objects, found = np.flatnonzero(scores[:, 0] > threshold), []
        for row, absolute in zip(objects, self.tree.absolute(scores[objects, 1:]), strict=True):
            if self.dialect == "pjreddie":
                found.append((row, self.tree.descend(absolute), scores[row, 0]))
            elif (label := self.tree.last_sure(absolute)) is not None and absolute[label] > threshold:
                found.append((row, label, absolute[label]))
        rows, classes, confidences = np.array(found, np.float64).reshape(-1, 3).T
        return rows.astype(int), classes.astype(int), confidences
