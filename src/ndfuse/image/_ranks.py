"""The median, or any other rank, of the pixels under a window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BOOL, INT32, INT64, HostArray
from ndfuse._core.errors import ArgumentError
from ndfuse._numpy.creation.conversion import asarray
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._numpy.indexing.indexing import scatter_at
from ndfuse.image._axes import ChannelAxis, as_image
from ndfuse.image._borders import padded
from ndfuse.image._networks import selection
from ndfuse.image._pixels import cast, delivered, output_dtype, truncated
from ndfuse.image._windows import Span, flat_window, shifted, windows

_MAX_NETWORK = 49  # pixels in a window; the network for more would not fit in one kernel
_MAX_UNSHARED = 25  # up to here, sorting a column again is as quick as storing it


def _by_network(x: Array, spans: Sequence[Span], mask: HostArray | None, rank: int) -> Array:
    sizes = [span.size for span in spans]
    if mask is not None or len(spans) == 1 or prod(sizes) <= _MAX_UNSHARED:
        places = np.ndindex(*sizes) if mask is None else np.argwhere(mask)
        pixels = [shifted(x, spans, place) for place in places]
        return selection((1,) * len(pixels), rank, rank)(pixels)[0]
    # A sorted column of a box serves each window that it is part of.
    column, *others = spans
    planes = selection((1,) * column.size, 0, column.size - 1)([shifted(x, [column], [k]) for k in range(column.size)])
    pixels = [shifted(plane, others, place) for place in np.ndindex(*sizes[1:]) for plane in planes]
    return selection((column.size,) * prod(sizes[1:]), rank, rank)(pixels)[0]


def _by_bisection(keys: Array, bits: int, spans: Sequence[Span], mask: HostArray | None, rank: int) -> Array:
    """Find each result bit by bit, by counting the keys below a guess. No window is ever stored."""
    view, axes = windows(keys, spans)
    counter = np.promote_types(np.min_scalar_type(prod(span.size for span in spans)), f"u{min(keys.itemsize, 4)}")
    found = ops.zeros(view.shape[: keys.ndim], keys.dtype)
    for bit in reversed(range(bits)):
        guess = found | 1 << bit
        below = view < ops.expand_dims(guess, axes)
        found = ops.where(ops.sum(below if mask is None else below & asarray(mask), axes, counter) > rank, found, guess)
    return found


def _of_rank(x: Array, spans: Sequence[Span], mask: HostArray | None, count: int, rank: int) -> Array:
    if count <= _MAX_NETWORK:
        return _by_network(x, spans, mask, rank)
    if x.dtype == BOOL:
        return cast(_by_bisection(cast(x, dtypes.UINT8), 1, spans, mask, rank), BOOL)
    if dtypes.is_integer(x.dtype) and x.itemsize <= 2:
        lowest = np.iinfo(x.dtype).min  # flipping the sign bit puts signed integers in the order of unsigned ones
        keys = cast(x ^ lowest, dtypes.unsigned_dtype(x.dtype))
        return cast(_by_bisection(keys, 8 * x.itemsize, spans, mask, rank), x.dtype) ^ lowest
    # A value's place among all the pixels has fewer bits than the value has.
    values = ops.reshape(x, -1)
    order = ops.argsort(values)
    keys = ops.zeros(x.size, INT32 if x.size < 2**31 else INT64)
    scatter_at(keys, order, ops.arange(x.size, dtype=keys.dtype), None, trusted=True)
    found = _by_bisection(ops.reshape(keys, x.shape), (x.size - 1).bit_length(), spans, mask, rank)
    result = take_found(values, take_found(order, found))
    if not dtypes.is_floating(x.dtype):
        return result
    # Sorting puts NaN last, where it would pass for a large value. It spreads instead, as it does in a network.
    is_nan, axes = windows(ops.isnan(x), spans)
    return ops.where(ops.any(is_nan if mask is None else is_nan & asarray(mask), axes), np.nan, result)


def _filtered(
    call: str,
    rank_among: Callable[[int], int],
    image: Any,
    size: Any,
    footprint: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    channel_axis: ChannelAxis,
) -> Array:
    x = as_image(image, call, 1)
    spans, mask = flat_window(x, size, footprint, origin, axes, channel_axis, call)
    count = prod(span.size for span in spans) if mask is None else int(mask.sum())
    rank = rank_among(count)
    if not -count <= rank < count:
        raise ArgumentError(f"{call}: there is no rank {rank} among the window's {count} pixels")
    x = padded(x, spans, mode, cval, call)
    if spans:
        x = _of_rank(x, spans, mask, count, rank % count)
    return delivered(truncated(x, output_dtype(output, x.dtype, call)), output, call)


def median_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The median in a box of some `size`, or under a `footprint`. Of an even number, it is the upper middle one."""
    settings = size, footprint, output, mode, cval, origin, axes, channel_axis
    return _filtered("image.median_filter", lambda count: count // 2, input, *settings)


def rank_filter(
    input: Any,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The pixel of some rank in each window: 0 is the least, and -1 the greatest."""
    call, settings = "image.rank_filter", (size, footprint, output, mode, cval, origin, axes, channel_axis)
    return _filtered(call, lambda count: shapes.as_integer(rank, call, "rank"), input, *settings)
