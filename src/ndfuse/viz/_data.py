"""Checking what is to be drawn, and bringing it to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.errors import DTypeError, ShapeError
from ndfuse._numpy.creation.conversion import operand

Floats: TypeAlias = NDArray[np.float64]


def real(data: Any, call: str) -> Array:
    x = operand(data)
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"{call}: cannot draw {x.dtype}; take its abs, real or imag")
    return x


def floats(data: Any, call: str) -> Floats:
    """A copy on the host, with NaN for infinities, so that they too leave a gap."""
    values = np.array(real(data, call), np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def points(coordinates: Sequence[Any], call: str) -> Floats:
    """Rows of two or three numbers: from such rows, from a vector for each axis, or from heights alone."""
    ops.eval(coordinates)
    columns = [floats(column, call) for column in coordinates]
    match [column.shape for column in columns]:
        case [(_, 2 | 3)]:
            return columns[0]
        case [(count,)]:
            return np.column_stack([np.arange(count), columns[0]])
        case [(_,), *_] as found if len(found) <= 3 and len(set(found)) == 1:
            return np.column_stack(columns)
        case found:
            raise ShapeError(
                f"{call}: give one to three vectors of one length, or one array of shape (n, 2) or (n, 3), "
                f"not the shapes {found}"
            )


def vectors(arrays: Sequence[Any], call: str) -> tuple[Floats, Floats]:
    """Rows of origins and rows of directions: from two packed arrays, or from an array for each coordinate."""
    parts = [floats(part, call) for part in arrays]
    found = [part.shape for part in parts]
    if len(parts) == 2 and found[0] == found[1] and found[0][-1:] in ((2,), (3,)):
        origins, directions = (part.reshape(-1, part.shape[-1]) for part in parts)
    elif len(parts) in (4, 6) and len(set(found)) == 1:
        origins, directions = np.hsplit(np.column_stack([part.ravel() for part in parts]), 2)
    else:
        raise ShapeError(
            f"{call}: give points and directions of one shape, (..., 2) or (..., 3), or else x, y, u, v or "
            f"x, y, z, u, v, w of one shape, not the shapes {found}"
        )
    return origins, directions


def mesh(arrays: Sequence[Any], call: str) -> Floats:
    """A (rows, columns, 3) grid of points: from heights alone, or from x, y and heights."""
    parts = [floats(part, call) for part in arrays]
    found = [part.shape for part in parts]
    if len(parts) in (1, 3) and len(shape := found[-1]) == 2 and min(shape) >= 2:
        x, y = parts[:-1] or (np.arange(shape[1]), np.arange(shape[0]))
        if x.shape in (shape, shape[1:]) and y.shape in (shape, shape[:1]):
            return np.stack(np.broadcast_arrays(x, y.reshape(shape[0], -1), parts[-1]), axis=-1)
    raise ShapeError(
        f"{call}: give z, or x, y, z, where z has at least 2 rows and 2 columns, and x and y have its shape or a "
        f"value for each column and each row, not the shapes {found}"
    )


def bounds(rows: Floats) -> Floats:
    """The least and the greatest of each coordinate, as (axes, 2), passing over NaN. They always differ."""
    low = np.fmin.reduce(rows, initial=np.inf)
    high = np.fmax.reduce(rows, initial=-np.inf)
    low, high = np.where(low <= high, [low, high], 0)
    room = np.where(high - low > 1e-12 * abs(high), 0, np.maximum(0.5, abs(high) / 20))
    return np.column_stack([low - room, high + room])
