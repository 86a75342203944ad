"""Interpolation: `Resize` along each axis in turn, and `GridSample` at computed points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from math import ceil, floor, prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._core import dtypes
from ndfuse._core.dtypes import HostArray
from ndfuse._export.imported.operators.table import (
    Ints,
    Tensor,
    along,
    cast,
    choice,
    in_memory_order,
    operator,
    widened,
)

_ROUNDINGS: dict[str, Callable[[HostArray], HostArray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}


def _weights(distances: Tensor, radius: int, a: float) -> Tensor:
    """The tent, or Keys's cubic."""
    d = abs(distances)
    if radius == 1:
        return np.maximum(1 - d, 0)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


def _sources(mode: str, length: int, count: int, scale: float, region: tuple[float, float]) -> HostArray:
    """Where in the input each of `count` results lies."""
    at, (start, end), exact = np.arange(count), region, length * scale
    centred = (at + 0.5) / scale - 0.5
    steps = (length - 1) / (count - 1) if count > 1 else 0.0
    forms = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + length / 2 * (1 - count / exact),
        "pytorch_half_pixel": centred * (count > 1),
        "align_corners": at * steps,
        "asymmetric": at / scale,
        "tf_half_pixel_for_nn": centred + 0.5,
        "tf_crop_and_resize": (start if count > 1 else (start + end) / 2) * (length - 1) + at * (end - start) * steps,
    }
    # A place that is a whole or half number must not be tipped over by the rounding of a quotient.
    places: HostArray = choice("coordinate_transformation_mode", mode, forms)
    return places.round(9)


def _taken(x: Tensor, places: HostArray, axis: int) -> Tensor:
    table = ops.asarray(np.clip(places, 0, x.shape[axis] - 1).astype(np.int32))
    return in_memory_order(x, lambda dense, order: ops.take(dense, table, order.index(axis), mode="clip"))


def _filtered(x: Tensor, at: HostArray, axis: int, radius: int, zoom: float, a: float, only_inside: int) -> Tensor:
    reach = ceil(radius / zoom)
    places = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    weights = _weights((places - at) * zoom, radius, a)
    if only_inside:
        weights = weights * ((places >= 0) & (places < x.shape[axis]))
    factors = ops.asarray(weights / weights.sum(0), x.dtype)
    first, *others = (_taken(x, row, axis) * along(factors[k], axis, x.ndim) for k, row in enumerate(places))
    return sum(others, first)


def _scales_and_sizes(old: Ints, scales: Any, sizes: Any, policy: str) -> tuple[Sequence[float], Ints]:
    if bool(scales) == bool(sizes) or min(scales or sizes) <= 0:
        raise ValueError(f"it needs positive scales or sizes, and has the scales {scales} and the sizes {sizes}")
    if not sizes:
        return scales, [int(np.float32(scale) * np.float32(n)) for scale, n in zip(scales, old, strict=True)]
    scales = [new / n for new, n in zip(sizes, old, strict=True)]
    pick = choice("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    return (
        (scales, sizes) if pick is None else ([pick(scales)] * len(old), [floor(pick(scales) * n + 0.5) for n in old])
    )


@operator("Resize", read="roi scales sizes")
def resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    version: int,
) -> Tensor:
    transformation = coordinate_transformation_mode
    if version < 11:
        scales, transformation = roi, "asymmetric"
    axes, radius = [range(x.ndim)[axis] for axis in axes or range(x.ndim)], choice("mode", mode, _RADII)
    scales, sizes = _scales_and_sizes([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    crops = transformation == "tf_crop_and_resize"
    result, outside = widened(cast(x, dtypes.inexact_dtype(x.dtype))) if radius else x, []
    for k, (axis, scale, count) in enumerate(zip(axes, scales, sizes, strict=True)):
        length = x.shape[axis]
        at = _sources(transformation, length, count, scale, (roi[k], roi[k + len(axes)]) if crops else (0, 1))
        if scale == 1 and (not crops or np.array_equal(at, np.arange(length))):
            continue
        if radius:
            zoom = min(scale, 1) if antialias else 1
            result = _filtered(result, at, axis, radius, zoom, cubic_coeff_a, exclude_outside)
        else:
            rounding = nearest_mode if version >= 11 else "floor" if scale > 1 else "ceil"
            result = _taken(result, choice("nearest_mode", rounding, _ROUNDINGS)(at), axis)
        if crops:
            outside.append(along(ops.asarray((at < 0) | (at > length - 1)), axis, x.ndim))
    for mask in outside:
        result = ops.where(mask, extrapolation_value, result)
    if radius and dtypes.is_integer(x.dtype):
        result = ops.clip(ops.rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return cast(result, x.dtype)


@operator("Upsample", read="scales")
def upsample(x: Tensor, scales: Any, mode: str = "nearest") -> Tensor:
    return resize(x, scales, mode=mode, version=10)


def _reflected(at: Tensor, low: float, high: float) -> Tensor:
    return high - abs((at - low) % (2 * (high - low)) - (high - low)) if high > low else at * 0 + low


def _taps(at: Tensor, length: int, radius: int, padding: str, align_corners: int) -> list[tuple[Tensor, Tensor]]:
    """The places along one axis that points in [-1, 1] read, and their weights."""
    edges = (0, length - 1) if align_corners else (-0.5, length - 0.5)
    at = (at + 1) * ((edges[1] - edges[0]) / 2) + edges[0]
    if radius < 2 and padding != "zeros":
        at = ops.clip(_reflected(at, *edges) if padding == "reflection" else at, 0, length - 1)
    taps = []
    for place in [ops.floor(at) + k for k in range(1 - radius, radius + 1)] or [ops.rint(at)]:
        weight = _weights(place - at, radius, -0.75) if radius else ops.ones_like(at)
        if padding == "zeros":
            weight = ops.where((place >= 0) & (place < length), weight, 0)
        elif padding == "reflection":
            place = ops.rint(_reflected(place, *edges))
        taps.append((ops.clip(ops.nan_to_num(place), 0, length - 1).astype(np.int64), weight))
    return taps


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    radius = choice("mode", mode.removeprefix("bi"), _RADII)
    choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    points = zip(ops.unstack(widened(grid), axis=-1)[::-1], x.shape[2:], strict=True)
    pixels, examples = ops.moveaxis(x, 1, -1), along(ops.arange(len(x)), 0, grid.ndim - 1)
    total: Tensor = 0
    for corner in product(*(_taps(at, n, radius, padding_mode, align_corners) for at, n in points)):
        places, weights = zip(*corner, strict=True)
        total = total + pixels[examples, *places] * ops.expand_dims(prod(weights), -1)
    return cast(ops.moveaxis(total, -1, 1), x.dtype)
