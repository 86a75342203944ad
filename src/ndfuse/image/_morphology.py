"""The least and the greatest pixel under a window, and what is built from those."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ShapeError
from ndfuse.image._axes import ChannelAxis, as_image
from ndfuse.image._borders import padded
from ndfuse.image._pixels import as_float, delivered, output_dtype, truncated
from ndfuse.image._windows import Combine, Span, along_runs, combined, flat_window, shifted


class _Element(NamedTuple):
    """A structuring element. A box has no mask, and a flat element no heights."""

    spans: list[Span]
    mask: HostArray | None
    heights: HostArray | None = None

    def mirrored(self) -> _Element:
        mask, heights = (None if values is None else np.flip(values) for values in (self.mask, self.heights))
        return _Element([span.mirrored() for span in self.spans], mask, heights)


def _over_mask(x: Array, spans: Sequence[Span], mask: HostArray, combine: Combine) -> Array:
    """A mask is runs along its last axis. Those of one length are computed once, each from two shorter runs."""
    *outer, last = spans

    @cache
    def runs(length: int) -> Array:
        if length == 1:
            return x
        half = (length + 1) // 2
        shorter = max([n for n in lengths if half <= n < length], default=half)
        pair = [Span(last.axis, length - shorter + 1, 0)]
        return combine(*(shifted(runs(shorter), pair, [k]) for k in (0, length - shorter)))

    changes = np.diff(mask.astype(np.int8), axis=-1, prepend=0, append=0)
    starts = np.argwhere(changes == 1)
    lengths = (np.argwhere(changes == -1) - starts)[:, -1].tolist()
    terms = [
        shifted(runs(length), [*outer, last._replace(size=last.size - length + 1)], start)
        for start, length in zip(starts, lengths, strict=True)
    ]
    runs.cache_clear()  # arrays that are still held get stored, and this cache is in a cycle of references
    return combined(terms, combine)


def _extreme(x: Array, element: _Element, combine: Combine, mode: Any, cval: Any, call: str) -> Array:
    spans, mask, heights = element
    x = padded(x, spans, mode, cval, call)
    if heights is not None:
        places = np.argwhere(np.ones_like(heights) if mask is None else mask)
        sign, values = 1 if combine is ops.maximum else -1, as_float(x)
        terms = [shifted(values, spans, place) + sign * float(heights[tuple(place)]) for place in places]
        return truncated(combined(terms, combine), x.dtype)
    if mask is not None:
        return _over_mask(x, spans, mask, combine)
    for span in spans:
        x = along_runs(x, span.axis, span.size, combine, may_overlap=True)
    return x


def _filtered(
    call: str,
    combine: Combine,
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
    element = _Element(*flat_window(x, size, footprint, origin, axes, channel_axis, call))
    x = _extreme(x, element, combine, mode, cval, call)
    return delivered(truncated(x, output_dtype(output, x.dtype, call)), output, call)


def _morphed(
    call: str,
    steps: Sequence[Combine],
    image: Any,
    size: Any,
    footprint: Any,
    structure: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    channel_axis: ChannelAxis,
) -> Array:
    x = as_image(image, call, 1)
    heights = None if structure is None else np.asarray(structure, np.float64)
    if heights is not None and footprint is None:
        size, footprint = None, np.ones_like(heights)
    elif size is None and footprint is None:
        size = (3, 3) if axes is None and x.ndim > 1 else 3
    element = _Element(*flat_window(x, size, footprint, origin, axes, channel_axis, call), heights)
    if heights is not None and heights.shape != np.shape(footprint):
        raise ShapeError(f"{call}: the structure has shape {heights.shape}, and the footprint {np.shape(footprint)}")
    for combine in steps:
        x = _extreme(x, element.mirrored() if combine is ops.maximum else element, combine, mode, cval, call)
    return delivered(truncated(x, output_dtype(output, x.dtype, call)), output, call)


def minimum_filter(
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
    """The least pixel in a box of some `size`, or under a `footprint`."""
    settings = size, footprint, output, mode, cval, origin, axes, channel_axis
    return _filtered("image.minimum_filter", ops.minimum, input, *settings)


def maximum_filter(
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
    """The greatest pixel in a box of some `size`, or under a `footprint`."""
    settings = size, footprint, output, mode, cval, origin, axes, channel_axis
    return _filtered("image.maximum_filter", ops.maximum, input, *settings)


def erode(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The least pixel under a footprint, by default 3×3, after the heights in `structure` are subtracted."""
    settings = size, footprint, structure, output, mode, cval, origin, axes, channel_axis
    return _morphed("image.erode", [ops.minimum], input, *settings)


def dilate(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The greatest pixel under the mirrored footprint, by default 3×3, after the heights in `structure` are added."""
    settings = size, footprint, structure, output, mode, cval, origin, axes, channel_axis
    return _morphed("image.dilate", [ops.maximum], input, *settings)


def opening(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """`erode` and then `dilate`, which removes bright details that the footprint does not fit into."""
    settings = size, footprint, structure, output, mode, cval, origin, axes, channel_axis
    return _morphed("image.opening", [ops.minimum, ops.maximum], input, *settings)


def closing(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """`dilate` and then `erode`, which fills dark details that the footprint does not fit into."""
    settings = size, footprint, structure, output, mode, cval, origin, axes, channel_axis
    return _morphed("image.closing", [ops.maximum, ops.minimum], input, *settings)
