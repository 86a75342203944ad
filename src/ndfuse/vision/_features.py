"""`Features`, which every detector gives."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.placement import placed
from ndfuse._core.dtypes import FLOAT32
from ndfuse._core.errors import ShapeError
from ndfuse.vision._inputs import real_array


class Features:
    """Keypoints, as five float32 vectors of one length.

    `x` is the column and `y` the row, with 0 at the centre of the first pixel. `score` is the detector's response,
    `orientation` is in radians from the x axis towards the y axis, and `size` is a diameter in pixels.
    """

    __slots__ = ("orientation", "score", "size", "x", "y")

    @placed
    def __init__(self, x: Any = (), y: Any = (), score: Any = 0, orientation: Any = 0, size: Any = 1) -> None:
        call = "vision.Features"
        columns = [real_array(column, call) for column in (x, y, score, orientation, size)]
        found = [column.shape for column in columns]
        if len(found[0]) != 1 or found[1] != found[0] or not set(found) <= {found[0], ()}:
            raise ShapeError(f"{call}: x and y must be vectors of one length, and the rest that or numbers: {found}")
        self.x, self.y, self.score, self.orientation, self.size = (
            ops.broadcast_to(column, found[0]).astype(FLOAT32) for column in columns
        )

    @property
    def points(self) -> Array:
        """A row of x and y for each keypoint."""
        return ops.stack([self.x, self.y], axis=1)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, key: Any) -> Features:
        """The keypoints that an index, a slice, a mask or an array of indices picks."""
        return Features(*(column[key].ravel() for column in (self.x, self.y, self.score, self.orientation, self.size)))

    def __repr__(self) -> str:
        return f"<Features: {len(self)} on {self.x.device}>"
