"""Changes of spatial size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse.nn._arguments import Sizes, check_choice, floating, narrowed, per_axis, widened
from ndfuse.nn._axes import in_memory_order, tabled_windows, taken
from ndfuse.nn.functional._pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # of the modes that blend neighbours


def _repeated(x: Array, axis: int, times: int) -> Array:
    """A broadcast, whose gradient is a sum and no scatter."""

    def repeat(dense: Array, order: Sequence[int]) -> Array:
        after = order.index(axis) + 1
        outer, inner = dense.shape[:after], dense.shape[after:]
        copies = ops.broadcast_to(ops.expand_dims(dense, after), (*outer, times, *inner))
        return ops.reshape(ops.copy(copies, "C"), (*outer[:-1], outer[-1] * times, *inner))

    return in_memory_order(x, repeat)


def _nearest(x: Array, axis: int, count: int, step: float, exact: bool) -> Array:
    length = x.shape[axis]
    # Single precision, because PyTorch's rounding decides which element is the nearest.
    places = (np.arange(count, dtype=np.float32) + np.float32(0.5 * exact)) * np.float32(step)
    positions = np.minimum(places.astype(np.int64), length - 1)
    if count % length == 0 and np.array_equal(positions, np.arange(count) // (count // length)):
        return _repeated(x, axis, count // length)
    return taken(x, positions, axis)


def _filter(distance: HostArray, cubic: bool, antialias: bool) -> HostArray:
    """The tent, or Keys' cubic with the slope that PyTorch takes."""
    d, slope = np.abs(distance), -0.5 if antialias else -0.75
    if not cubic:
        return np.where(d < 1, 1 - d, 0)
    near, far = ((slope + 2) * d - (slope + 3)) * d * d + 1, slope * (d - 1) * (d - 2) ** 2
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _blended(x: Array, axis: int, count: int, step: float, cubic: bool, align_corners: bool, antialias: bool) -> Array:
    length = x.shape[axis]
    if align_corners:
        step = (length - 1) / (count - 1) if count > 1 else 0
    centres = np.arange(count) * step if align_corners and not antialias else (np.arange(count) + 0.5) * step - 0.5
    width = max(step, 1) if antialias else 1
    reach = math.ceil(width * (1 + cubic))
    table = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    weights = _filter((table - centres[:, None]) / width, cubic, antialias)
    if antialias:
        weights = weights * ((table >= 0) & (table < length))
        weights = weights / weights.sum(1, keepdims=True)
    weights = weights.astype(x.dtype).reshape(count, *[1] * (x.ndim - axis - 1), -1)
    return ops.sum(tabled_windows(x, np.clip(table, 0, length - 1), axis) * weights, -1)


def _new_size(old: Sequence[int], size: Any, factor: Any, recompute: bool | None) -> list[tuple[int, float]]:
    """For each axis the new length, and the distance between new elements in old ones."""
    if (size is None) == (factor is None) or (recompute and size is not None):
        raise ArgumentError("interpolate: give either size, or scale_factor and perhaps recompute_scale_factor")
    if factor is not None:
        factors = list(factor) if isinstance(factor, Sequence) else [factor] * len(old)
        if len(factors) != len(old):
            raise ArgumentError(f"interpolate: scale_factor {factor} is not for {len(old)} spatial axes")
        size = [math.floor(n * scale) for n, scale in zip(old, factors, strict=True)]
    counts = per_axis("interpolate", "the new size", size, len(old), 1)
    if factor is None or recompute:
        return [(count, n / count) for n, count in zip(old, counts, strict=True)]
    return [(count, 1 / scale) for count, scale in zip(counts, factors, strict=True)]


def interpolate(
    input: Any,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resize the spatial axes of `(batch, channels, ...)`.

    The modes are nearest, nearest-exact, area, linear, bilinear, bicubic and trilinear. With `align_corners`, the
    centres of the corner elements stay in place; without, their outer corners do.
    """
    call, x = "interpolate", ops.asarray(input)
    check_choice(call, "mode", mode, ("nearest", "nearest-exact", "area", *_RANKS))
    ranks = [_RANKS[mode]] if mode in _RANKS else [1, 2, 3]
    if x.ndim - 2 not in ranks or 0 in x.shape[2:]:
        wanted = " or ".join(map(str, ranks))
        raise ShapeError(f"{call}: mode {mode!r} needs (batch, channels) and {wanted} spatial axes, not {x.shape}")
    if mode not in _RANKS and (align_corners is not None or antialias):
        raise ArgumentError(f"{call}: mode {mode!r} takes neither align_corners nor antialias")
    axes = _new_size(x.shape[2:], size, scale_factor, recompute_scale_factor)
    if mode == "area":
        pool = (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[len(axes) - 1]
        return pool(x, [count for count, _ in axes])
    result = widened(floating(call, x)) if mode in _RANKS else x
    for axis, (count, step) in enumerate(axes, 2):
        if mode not in _RANKS:
            result = _nearest(result, axis, count, step, mode == "nearest-exact")
        elif count != x.shape[axis] or (mode == "bicubic" and not antialias):
            result = _blended(result, axis, count, step, mode == "bicubic", bool(align_corners), antialias)
    return ops.copy(x) if result is x else narrowed(result, x)


def pixel_shuffle(input: Any, upscale_factor: int) -> Array:
    """From `(..., channels * r * r, height, width)` to `(..., channels, height * r, width * r)`."""
    x, r = ops.asarray(input), upscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-3] % (r * r):
        raise ShapeError(f"pixel_shuffle: the input {x.shape} needs a multiple of {r} * {r} channels before two axes")
    *batch, channels, height, width = x.shape
    blocks = ops.moveaxis(ops.reshape(x, (*batch, channels // (r * r), r, r, height, width)), (-4, -3), (-3, -1))
    return ops.reshape(blocks, (*batch, channels // (r * r), height * r, width * r))


def pixel_unshuffle(input: Any, downscale_factor: int) -> Array:
    """The inverse of `pixel_shuffle`."""
    x, r = ops.asarray(input), downscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-2] % r or x.shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle: the input {x.shape} needs channels, and then two multiples of {r}")
    *batch, channels, height, width = x.shape
    blocks = ops.moveaxis(ops.reshape(x, (*batch, channels, height // r, r, width // r, r)), (-3, -1), (-4, -3))
    return ops.reshape(blocks, (*batch, channels * r * r, height // r, width // r))
