"""Views of the pieces of an array, and a function applied to each line of it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, cast

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.subclasses import Subclassed, as_class
from ndfuse._core import shapes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.foreign_arrays import has_own_rules
from ndfuse._numpy.creation.conversion import asarray, operand
from ndfuse._numpy.indexing.keys import along
from ndfuse._numpy.shapes.joining import stack
from ndfuse._numpy.shapes.views import moveaxis, reshape, with_axes

__all__ = ["apply_along_axis", "array_split", "dsplit", "hsplit", "split", "unstack", "vsplit"]


def _pieces(x: Array, sections: Any, axis: Any, call: str, *, equal: bool = True) -> list[Array]:
    axis = shapes.normalize_axis(axis, x.ndim, call)
    cuts: list[int | None]
    if np.iterable(sections):
        listed = sections.tolist() if isinstance(sections, Array) else sections
        cuts = [0, *shapes.as_integers(listed, call, "a position to split at"), None]
    else:
        count = int(sections)
        if count <= 0:
            raise ArgumentError(f"{call}: the number of sections must be larger than 0, not {sections}")
        length, longer = divmod(x.shape[axis], count)
        if equal and longer:
            raise ShapeError(
                f"{call}: {count} sections of an axis of length {x.shape[axis]} are not an equal division; "
                "array_split allows that"
            )
        cuts = [k * length + min(k, longer) for k in range(count + 1)]
    return [along(x, axis, start, stop) for start, stop in pairwise(cuts)]


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Views between the given positions, or a number of views whose lengths differ by one at most."""
    return _pieces(operand(ary), indices_or_sections, axis, "array_split", equal=False)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Views between the given positions, or a number of views of one length."""
    return _pieces(operand(ary), indices_or_sections, axis, "split")


def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """`split` along the first axis."""
    return _pieces(with_axes(ary, 2, "vsplit"), indices_or_sections, 0, "vsplit")


def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """`split` along the second axis, or the only one."""
    x = with_axes(ary, 1, "hsplit")
    return _pieces(x, indices_or_sections, min(x.ndim - 1, 1), "hsplit")


def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """`split` along the third axis."""
    return _pieces(with_axes(ary, 3, "dsplit"), indices_or_sections, 2, "dsplit")


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The array at each position of an axis."""
    return tuple(moveaxis(with_axes(x, 1, "unstack"), axis, 0))


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Array:
    """The results of a function for each line along an axis. Their axes take that axis's place."""
    x = operand(arr)
    axis = shapes.normalize_axis(axis, x.ndim, "apply_along_axis")
    lines = ops.moveaxis(x, axis, -1)  # which keeps a subclass
    outer = lines.shape[:-1]
    if 0 in outer:
        raise ShapeError(f"apply_along_axis: an array of shape {x.shape} has no lines along axis {axis}")
    given = [func1d(lines[position], *args, **kwargs) for position in np.ndindex(outer)]
    if has_own_rules(type(given[0])):  # such as masked arrays, which only NumPy can put together
        remaining = iter(given)
        return cast(Array, np.apply_along_axis(lambda _: next(remaining), axis, np.broadcast_to(0, x.shape)))
    results = [asarray(result) for result in given]
    inner = results[0].shape
    table = reshape(stack(results, dtype=results[0].dtype, casting="unsafe"), (*outer, *inner))
    table = moveaxis(table, range(len(outer), table.ndim), range(axis, axis + len(inner)))
    return as_class(type(given[0]), table, given[0]) if isinstance(given[0], Subclassed) else table
