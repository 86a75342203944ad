"""Resampling at arbitrary positions: affine and perspective maps, and arrays of coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from math import pi
from typing import Any

from ndfuse import _numpy as ops
from ndfuse import linalg
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.arguments import real_number
from ndfuse._core.dtypes import FLOAT64
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.creation.conversion import asarray, operand
from ndfuse.image._axes import ChannelAxis, as_image, channels, count_of, per_axis, refuse_ambiguous, spatial_axes
from ndfuse.image._interpolation import Sampler, as_size, clipped, grid_sampler, sampler
from ndfuse.image._pixels import as_float, cast, delivered, output_dtype, rounded

_MATRIX_SHAPES = (2, 3), (3, 3)


def _matrices(matrix: Any, call: str) -> Array:
    """Matrices of 3×3, or 2×3 if they are affine. scikit-image's transforms keep theirs in `params`."""
    found = as_float(operand(getattr(matrix, "params", matrix)))
    if found.shape[-2:] not in _MATRIX_SHAPES:
        raise ShapeError(f"{call}: the matrix must be 3×3 or 2×3, but its shape is {found.shape}")
    return found


def _inverted(matrix: Array) -> Array:
    if matrix.shape[-2] == 3:
        return linalg.inv(matrix)
    linear = linalg.inv(matrix[..., :2])
    return ops.concatenate([linear, -linear @ matrix[..., 2:]], -1)


def _projected(matrix: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Where points go. The matrix's leading axes broadcast against the points'."""
    u, v, *scale = (row[..., 0] * x + (row[..., 1] * y + row[..., 2]) for row in ops.unstack(matrix, axis=-2))
    return (u / scale[0], v / scale[0]) if scale else (u, v)


def _affine(rows: Sequence[Sequence[Any]]) -> Array:
    """2×3 matrices, from entries that broadcast."""
    entries = ops.broadcast_arrays(*(asarray(entry, FLOAT64) for row in rows for entry in row))
    return ops.reshape(ops.stack(entries, -1), (*entries[0].shape, 2, 3))


def _at_coordinates(x: Array, coordinates: Any, how: Sampler, prefilter: bool, call: str) -> Array:
    positions, axes = as_float(operand(coordinates)), tuple(range(x.ndim))
    if positions.shape[:1] != (x.ndim,):
        raise ShapeError(f"{call}: an image of {x.ndim} axes needs {x.ndim} rows of coordinates, not {positions.shape}")
    x, margin = how.coefficients(x, axes) if prefilter else (x, 0)
    rows = dict(enumerate(positions + margin if margin else positions))
    return ops.reshape(how.at(x, rows), positions.shape[1:])


def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int | str = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Array:
    """The values at positions between pixels. `coordinates` has an array for each axis, in the result's shape."""
    call = "image.map_coordinates"
    x = as_image(input, call, 1)
    how, dtype = sampler(x, order, mode, cval, call), output_dtype(output, x.dtype, call)
    result = _at_coordinates(as_float(x) if how.blends else x, coordinates, how, prefilter, call)
    return delivered(rounded(result, dtype), output, call)


def _warped(
    call: str,
    image: Array,
    source: Any,
    output_shape: Any,
    order: Any,
    mode: str,
    cval: float,
    clip: bool,
    preserve_range: bool,
    channel_axis: ChannelAxis,
) -> Array:
    """`source` gives each result's place in the image. It is matrices, or a function of rows of (x, y)."""
    is_matrix = isinstance(source, Array)
    if not (is_matrix and source.ndim > 2 and len(image) in (1, source.shape[-3])):  # those pair up as a batch
        refuse_ambiguous(image, channel_axis, call)
    x, how = grid_sampler(image, "bicubic" if is_matrix and order == 3 else order, mode, cval, preserve_range, call)
    plane, colours = spatial_axes(x, channel_axis, call), channels(x, channel_axis, call)
    size = [x.shape[axis] for axis in plane] if output_shape is None else as_size(output_shape, call)
    if len(size) < 2 or tuple(size[2:]) not in ((), tuple(x.shape[axis] for axis in colours)):
        raise ShapeError(f"{call}: output_shape must be (height, width), not {output_shape}")
    if colours:  # vectors run along rows, which must not be broken up by channels
        x = ops.moveaxis(x, colours[0], -3)
    plane, whole = (x.ndim - 2, x.ndim - 1), tuple(range(x.ndim - 2 - len(colours), x.ndim))
    # Picking is all or nothing, so it needs every bit of the position.
    dtype = x.dtype if how.blends else FLOAT64
    rows, columns = ops.arange(size[0], dtype=dtype)[:, None], ops.arange(size[1], dtype=dtype)
    if is_matrix:
        shapes.broadcast([x.shape[: whole[0]], source.shape[:-2]], f"{call}: the batches of images and matrices")
        columns, rows = _projected(
            cast(source, dtype)[(..., *[None] * len(whole), slice(None), slice(None))], columns, rows
        )
    else:
        points = ops.stack(ops.broadcast_arrays(columns, rows), -1)
        moved = operand(source(ops.reshape(points, (-1, 2))))
        if moved.shape != (points.size // 2, 2):
            raise ShapeError(f"{call}: the function must return one (x, y) for each, but gave shape {moved.shape}")
        columns, rows = ops.unstack(ops.reshape(as_float(moved), points.shape), axis=-1)
    pixels, margin = how.coefficients(x, plane)
    result = how.at(
        pixels, {axis: at + margin if margin else at for axis, at in zip(plane, (rows, columns), strict=True)}
    )
    result = clipped(result, x, whole, how) if clip else result
    return ops.copy(ops.moveaxis(result, -3, colours[0] - x.ndim), "C") if colours else result


def warp(
    image: Any,
    inverse_map: Any,
    map_args: Mapping[str, Any] | None = None,
    output_shape: Any = None,
    order: int | str | None = None,
    mode: str = "constant",
    cval: float = 0.0,
    clip: bool = True,
    preserve_range: bool = False,
    *,
    inverse: bool = True,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The image under a map from each (x, y) of the result to its place in the image.

    The map is a 3×3 or 2×3 matrix, a stack of them, a function of rows of (x, y), or `map_coordinates`' array.
    With `inverse=False`, a matrix maps the image to the result.
    """
    call = "image.warp"
    x = as_image(image, call)
    source = getattr(inverse_map, "params", inverse_map)
    source = partial(source, **map_args or {}) if callable(source) else operand(source)
    if isinstance(source, Array) and (source.ndim < 3 or source.shape[-2:] in _MATRIX_SHAPES):
        if inverse and source.ndim - 1 == x.ndim == len(source):
            raise ShapeError(
                f"{call}: a map of shape {source.shape} could be matrices or coordinates for an image of shape "
                f"{x.shape}; for matrices give the image a leading axis, and for coordinates call map_coordinates"
            )
        source = _matrices(source, call) if inverse else _inverted(_matrices(source, call))
    elif not inverse:
        raise ArgumentError(f"{call}: only a matrix can be inverted, so inverse must be True")
    elif isinstance(source, Array):
        x, how = grid_sampler(x, order, mode, cval, preserve_range, call)
        result = _at_coordinates(x, source, how, True, call)
        return ops.reshape(clipped(ops.ravel(result), ops.ravel(x), (0,), how), result.shape) if clip else result
    return _warped(call, x, source, output_shape, order, mode, cval, clip, preserve_range, channel_axis)


def rotate(
    image: Any,
    angle: Any,
    resize: bool = False,
    center: Any = None,
    order: int | str | None = None,
    mode: str = "constant",
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    *,
    radians: bool = False,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The image turned counter-clockwise by degrees, or `radians`, about its middle or an (x, y) `center`.

    With `resize`, the result is large enough for all of it. An array of angles broadcasts against the batch axes.
    """
    call = "image.rotate"
    x = as_image(image, call)
    height, width = (x.shape[axis] for axis in spatial_axes(x, channel_axis, call))
    angle = real_number(angle, call, "angle") if count_of(angle) is None else angle
    turn = asarray(angle, FLOAT64) * (1 if radians else pi / 180)
    cos, sin = ops.cos(turn), ops.sin(turn)
    pivot = ((width - 1) / 2, (height - 1) / 2) if center is None or resize else per_axis(center, 2, call, "center")
    target: Sequence[Any] = pivot
    size = None
    if resize:
        if turn.ndim or not ops.isfinite(turn):
            raise ArgumentError(f"{call}: with resize there must be one finite angle, not {angle}")
        target = abs(cos) * pivot[0] + abs(sin) * pivot[1], abs(sin) * pivot[0] + abs(cos) * pivot[1]
        size = [round(2 * float(half) + 1) for half in reversed(target)]
    matrix = _affine(
        [
            [cos, -sin, sin * target[1] - cos * target[0] + pivot[0]],
            [sin, cos, -sin * target[0] - cos * target[1] + pivot[1]],
        ]
    )
    return _warped(call, x, matrix, size, order, mode, cval, clip, preserve_range, channel_axis)


def skew(
    image: Any,
    angles: Any,
    output_shape: Any = None,
    order: int | str | None = None,
    mode: str = "constant",
    cval: float = 0.0,
    clip: bool = True,
    preserve_range: bool = False,
    *,
    inverse: bool = True,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """`warp` by `[[1, tan(a), 0], [tan(b), 1, 0]]`, for `angles` (a, b) in radians."""
    call = "image.skew"
    a, b = (ops.tan(asarray(angle, FLOAT64)) for angle in per_axis(angles, 2, call, "angles"))
    matrix = _affine([[1, a, 0], [b, 1, 0]])
    settings = output_shape, order, mode, cval, clip, preserve_range, channel_axis
    return _warped(call, as_image(image, call), matrix if inverse else _inverted(matrix), *settings)


def transform_coordinates(points: Any, matrix: Any) -> Array:
    """Where a 3×3 or 2×3 matrix takes points, which have (x, y) on their last axis.

    A stack of matrices broadcasts against the axes before the rows of points. See `corners` for those of an image.
    """
    call = "image.transform_coordinates"
    places, matrices = as_float(operand(points)), _matrices(matrix, call)
    if places.shape[-1:] != (2,):
        raise ShapeError(f"{call}: the points must have (x, y) on their last axis, but their shape is {places.shape}")
    matrices = matrices[..., None, :, :] if matrices.ndim > 2 else matrices
    return cast(ops.stack(_projected(matrices, places[..., 0], places[..., 1]), -1), places.dtype)


def corners(shape: Any) -> Array:
    """The (x, y) of the corner pixels of an image of (height, width), clockwise from the top left."""
    bottom, right = (n - 1.0 for n in per_axis(as_size(shape, "image.corners"), 2, "image.corners", "the shape"))
    return asarray([[0, 0], [right, 0], [right, bottom], [0, bottom]])
