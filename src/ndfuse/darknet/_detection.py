"""From a photo to a network's input, and from its candidate boxes to detections in the photo."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse.darknet._photos import resized

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


class Detection(NamedTuple):
    """An object in a photo. `box` is (x_min, y_min, x_max, y_max) in its pixels, and may reach past its edges."""

    label: str
    confidence: float
    box: tuple[float, float, float, float]


class Frame:
    """Where a photo lies in a network's input: over all of it, or centred with its aspect ratio kept."""

    def __init__(self, photo: tuple[int, ...], network: tuple[int, ...], letterbox: bool) -> None:
        self._photo, self._network = np.array(photo), np.array(network)
        self._size = self._network
        if letterbox:
            tight = np.argmin(self._network / self._photo)
            self._size = np.maximum(self._photo * self._network[tight] // self._photo[tight], 1)

    def fill(self, pixels: Array, channels: int) -> Array:
        """The network's input, a batch of one."""
        height, width = self._size.tolist()
        pixels = resized(pixels, height, width, channels)
        margins = [(spare // 2, spare - spare // 2) for spare in (self._network - self._size).tolist()]
        return ops.pad(pixels, [*margins, (0, 0)], constant_values=0.5).transpose(2, 0, 1)[None]

    def corners(self, boxes: Floats) -> Floats:
        """Rows of (x, y, width, height) in fractions of the input, as rows of corners in fractions of the photo."""
        zoom = (self._network / self._size)[::-1]
        centres, halves = (boxes[:, :2] - 0.5) * zoom + 0.5, boxes[:, 2:] * zoom / 2
        return np.hstack([centres - halves, centres + halves])

    def in_pixels(self, corners: Floats) -> tuple[float, float, float, float]:
        left, top, right, bottom = (corners * np.tile(self._photo[::-1], 2)).tolist()
        return left, top, right, bottom


def _overlaps(box: Floats, others: Floats, distance_power: float | None) -> Floats:
    low, high, lows, highs = box[:2], box[2:], others[:, :2], others[:, 2:]
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(axis=1)
    overlaps: Floats = shared / ((high - low).prod() + (highs - lows).prod(axis=1) - shared)
    if distance_power is not None:
        distances = np.square((low + high - lows - highs) / 2).sum(axis=1)
        diagonals = np.square(np.maximum(high, highs) - np.minimum(low, lows)).sum(axis=1)
        overlaps -= (distances / diagonals) ** distance_power
    return overlaps


def _survivors(corners: Floats, confidences: Floats, limit: float, distance_power: float | None) -> list[int]:
    """The boxes that remain when each, from the most confident, removes those that overlap it by more than `limit`."""
    kept, waiting = [], np.argsort(-confidences, kind="stable")
    with np.errstate(all="ignore"):  # two boxes without area overlap by NaN, and both stay
        while waiting.size:
            best, rest = waiting[0], waiting[1:]
            kept.append(int(best))
            waiting = rest[~(_overlaps(corners[best], corners[rest], distance_power) > limit)]
    return kept


def detections(
    picks: Iterable[tuple[Floats, Integers, Integers, Floats]],
    frame: Frame,
    names: Sequence[str],
    nms_threshold: float,
    distance_power: float | None,
) -> list[Detection]:
    """The best first. `picks` has each head's boxes, and the row, class and confidence of each candidate in them."""
    parts = []
    for boxes, rows, classes, scores in picks:
        # A size can overflow, and such a box is nowhere in the photo.
        finite = np.isfinite(boxes[rows]).all(axis=1)
        parts.append((frame.corners(boxes[rows[finite]]), scores[finite], classes[finite]))
    corners, confidences, labels = map(np.concatenate, zip(*parts, strict=True))
    found = []
    for label in np.unique(labels):
        rivals = np.flatnonzero(labels == label)
        for k in rivals[_survivors(corners[rivals], confidences[rivals], nms_threshold, distance_power)]:
            found.append(Detection(names[label], float(confidences[k]), frame.in_pixels(corners[k])))
    return sorted(found, key=lambda detection: -detection.confidence)
