"""`pad`. Margins that copy elements are index arithmetic, so they can fuse with whatever reads them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._array.gate import is_small, small_result
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.mode import recording_all
from ndfuse._ir.bind import bind
from ndfuse._ir.primitives.periodic import WRAP
from ndfuse._numpy.creation.conversion import asarray, astype, axis_order, copy, operand
from ndfuse._numpy.creation.creation import full
from ndfuse._numpy.indexing.keys import along
from ndfuse._numpy.shapes.borders import Border, framed
from ndfuse._numpy.shapes.joining import concatenate
from ndfuse._numpy.shapes.repetition import cycled
from ndfuse._numpy.shapes.views import broadcast_to, flip, moveaxis

__all__ = ["pad"]

SMALLEST_FRAMED = 1 << 18  # below this many elements, a copy costs less than a launch for each margin

# Takes an array, an axis, the margin's width and the mode's setting, and gives the margin before the first element.
Margin: TypeAlias = Callable[[Array, int, int, Any], Array]


def _margin_shape(x: Array, axis: int, width: int) -> shapes.Shape:
    return (*x.shape[:axis], width, *x.shape[axis + 1 :])


def _constant(x: Array, axis: int, width: int, value: Any) -> Array:
    return full(_margin_shape(x, axis, width), value, x.dtype)


def _edge(x: Array, axis: int, width: int, setting: None) -> Array:
    return broadcast_to(along(x, axis, 0, 1), _margin_shape(x, axis, width))


def _ramp(x: Array, axis: int, width: int, end: Any) -> Array:
    ramp: Array = ops.linspace(end, moveaxis(x, axis, 0)[0], width, endpoint=False, dtype=x.dtype, axis=axis)
    return ramp


def _statistic(name: str, x: Array, axis: int, width: int, length: Any) -> Array:
    value = getattr(ops, name)(along(x, axis, 0, None if length is None else round(length)), axis=axis, keepdims=True)
    if dtypes.is_integer(x.dtype) and dtypes.is_floating(value.dtype):
        value = ops.rint(value)
    return broadcast_to(astype(value, x.dtype), _margin_shape(x, axis, width))


def _mirror(skipped: int, x: Array, axis: int, width: int, setting: None) -> Array:
    """`skipped` is 1 if the edge itself is not repeated."""
    length = x.shape[axis]
    if width + skipped > length:
        x = cycled(concatenate([x, flip(along(x, axis, skipped, length - skipped), axis)], axis), axis, width + skipped)
    return flip(along(x, axis, skipped, skipped + width), axis)


def _wrapped(x: Array, axis: int, before: int, after: int) -> Array:
    length = x.shape[axis]
    if max(before, after) <= length:
        return from_node(bind(WRAP, (to_node(x),), axis, before, after))
    start = -before % length
    return copy(along(cycled(x, axis, start + before + length + after), axis, start, None), "C")


def _mirrored_oddly(x: Array, axis: int, before: int, after: int, skipped: int) -> Array:
    """Reflections through the edge's value. Each round reflects as many whole periods as there are so far."""
    period = x.shape[axis] - skipped
    while before or after:
        reach = (x.shape[axis] - skipped) // period * period
        widths = min(before, reach), min(after, reach)
        left, right = (
            2 * along(side, axis, 0, 1) - _mirror(skipped, side, axis, width, None)
            for side, width in zip((x, flip(x, axis)), widths, strict=True)
        )
        x = concatenate([left, x, flip(right, axis)], axis, dtype=x.dtype, casting="unsafe")
        before, after = before - widths[0], after - widths[1]
    return x


_MARGINS: dict[str, Margin] = {
    "constant": _constant,
    "empty": _constant,
    "edge": _edge,
    "linear_ramp": _ramp,
    "maximum": partial(_statistic, "max"),
    "minimum": partial(_statistic, "min"),
    "mean": partial(_statistic, "mean"),
    "median": partial(_statistic, "median"),
    "reflect": partial(_mirror, 1),
    "symmetric": partial(_mirror, 0),
}
_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    **dict.fromkeys(("maximum", "minimum", "mean", "median"), "stat_length"),
}
_COPYING_MODES = ("constant", "edge", "wrap", "reflect", "symmetric")


def _pairs(setting: Any, ndim: int, name: str) -> list[Any]:
    """A (before, after) pair for each axis, from one value, one pair, or a pair for each axis."""
    if setting is None or type(setting) in (int, float):
        return [(np.asarray(setting)[()],) * 2] * ndim
    table = asarray(setting)
    if not shapes.fits(table.shape, (ndim, 2)):
        raise ShapeError(f"pad: {name} of shape {table.shape} does not give a pair for each of {ndim} axes")
    return [tuple(pair) for pair in broadcast_to(table, (ndim, 2))]


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        chosen = {shapes.normalize_axis(axis, ndim, "pad"): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(chosen.get(axis, 0), 2) for axis in range(ndim)]
    try:
        table = np.asarray(pad_width)
        widths: list[list[int]] = (table + np.zeros((ndim, 2), table.dtype)).reshape(ndim, 2).tolist()
    except ValueError:
        raise ShapeError(f"pad: pad_width {pad_width} does not give a pair for each of {ndim} axes") from None
    if table.dtype.kind not in "iu":
        raise DTypeError(f"pad: pad_width must hold integers, not {pad_width!r}")
    if any(min(pair) < 0 for pair in widths):
        raise ArgumentError(f"pad: pad_width cannot be negative, but it is {pad_width}")
    return widths


def _padded_axis(x: Array, axis: int, widths: list[int], mode: str, settings: Any, odd: bool) -> Array:
    before, after = widths
    if not x.shape[axis] and mode not in ("constant", "empty"):
        raise ShapeError(f"pad: mode {mode!r} cannot extend the empty axis {axis}; only 'constant' and 'empty' can")
    if mode == "wrap":
        return _wrapped(x, axis, before, after)
    if mode in ("reflect", "symmetric") and x.shape[axis] == 1:
        mode = "edge"
    elif odd:
        return _mirrored_oddly(x, axis, before, after, int(mode == "reflect"))
    left = [_MARGINS[mode](x, axis, before, settings[0])] if before else []
    right = [flip(_MARGINS[mode](flip(x, axis), axis, after, settings[1]), axis)] if after else []
    return concatenate([*left, x, *right], axis)


def _suits_a_frame(x: Array, widths: list[list[int]], mode: str) -> bool:
    """Along one axis the margins fuse with their reader, but each further axis would store a copy of the array."""
    narrow = all(max(pair) < n for pair, n in zip(widths, x.shape, strict=True))
    return (
        mode in ("edge", "reflect", "symmetric") and narrow and sum(map(any, widths)) > 1 and x.size >= SMALLEST_FRAMED
    )


def _framed(x: Array, widths: list[list[int]], mode: str) -> Array:
    return framed(
        x, [Border(axis, before, after, mode) for axis, (before, after) in enumerate(widths) if before or after]
    )


def _padded_by_function(x: Array, widths: list[list[int]], function: Callable[..., Any], options: Any) -> Array:
    result = pad(x, widths)
    for axis, pair in enumerate(widths):
        lines = moveaxis(result, axis, -1)
        for position in np.ndindex(lines.shape[:-1]):
            function(lines[position], tuple(pair), axis, options)
    return result


def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    """The array with margins around it, filled in one of NumPy's modes or by a function that edits each line."""
    x = operand(array)
    widths = _widths(pad_width, x.ndim)
    shape = shapes.checked_size(tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)), "pad")
    if callable(mode):
        return _padded_by_function(x, widths, mode, kwargs)
    if mode != "wrap" and mode not in _MARGINS:
        raise ArgumentError(f"pad: mode {mode!r} is not supported; the modes are {', '.join(_MARGINS)} and wrap")
    keyword = _KEYWORDS.get(mode, "")
    if unknown := kwargs.keys() - {keyword}:
        raise ArgumentError(f"pad: mode {mode!r} does not take {', '.join(sorted(unknown))}")
    setting = kwargs.get(keyword, 0 if mode in ("constant", "empty", "linear_ramp") else None)
    plain = mode in _COPYING_MODES and (setting is None or type(setting) in (int, float, str))
    if plain and (small := small_result(prod(shape), np.pad, x, widths, mode, **kwargs)) is not None:
        return small
    odd = keyword == "reflect_type" and setting == "odd"
    settings = _pairs(None if keyword == "reflect_type" else setting, x.ndim, keyword)
    if keyword == "stat_length" and setting is not None and x.size:
        shortest = min((round(length) for pair in settings for length in pair), default=1)
        if shortest < (mode in ("maximum", "minimum")):
            raise ArgumentError(f"pad: a stat_length of {shortest} leaves no elements to take the {mode} of")
    order = "F" if axis_order([layout_of(x)], "A", "pad") else "C"
    if not odd and _suits_a_frame(x, widths, mode):
        return copy(_framed(x.T, widths[::-1], mode).T if order == "F" else _framed(x, widths, mode), order)
    # Running at once would evaluate a large pending array for the sake of its small margins.
    with nullcontext() if is_small(x.size) else recording_all():
        for axis, pair in enumerate(widths):
            if any(pair):
                x = _padded_axis(x, axis, pair, mode, settings[axis], odd)
    return copy(x, order)
