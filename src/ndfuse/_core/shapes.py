"""Shapes and axis numbers, checked with errors that name the call."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from math import prod
from typing import Any, TypeAlias

from ndfuse._core.errors import ArgumentError, AxisError, DTypeError, ShapeError
from ndfuse._core.varying import varies

Shape: TypeAlias = tuple[int, ...]

MAX_DIMS = 64
MAX_SIZE = 2**59  # so that a size in bytes fits an int64 for every dtype

_INT = frozenset({int})


def as_integer(value: Any, call: str, what: str) -> int:
    try:
        return value if varies(value) else operator.index(value)
    except TypeError:
        raise DTypeError(f"{call}: {what} must be an integer, not {value!r}") from None


def as_integers(values: Any, call: str, what: str) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    if type(values) is int:
        return (values,)
    if type(values) is tuple and _INT.issuperset(map(type, values)):
        return values
    if isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0:
        return tuple(as_integer(value, call, what) for value in values)
    return (as_integer(values, call, what),)


def checked_size(shape: Shape, call: str) -> Shape:
    if len(shape) > MAX_DIMS:
        raise ShapeError(f"{call}: an array has at most {MAX_DIMS} dimensions, not {len(shape)}")
    if prod(filter(None, shape)) > MAX_SIZE:
        raise ShapeError(f"{call}: an array of shape {shape} is too big to address")
    return shape


def as_shape(shape: Any, call: str) -> Shape:
    extents = as_integers(shape, call, "a dimension")
    if extents and min(extents) < 0:
        raise ShapeError(f"{call}: negative dimensions are not allowed, but the shape is {extents}")
    return checked_size(extents, call)


def resolve_shape(shape: Any, current: Shape, call: str) -> Shape:
    """The target of a reshape, with its -1 worked out."""
    if bool in map(type, shape if isinstance(shape, tuple | list) else (shape,)):
        raise DTypeError(f"{call}: a dimension must be an integer, not a bool, but the shape is {shape}")
    wanted = as_integers(shape, call, "a dimension")
    size, known = prod(current), prod(n for n in wanted if n >= 0)
    unknown = sum(n < 0 for n in wanted)
    if unknown > 1:
        raise ShapeError(f"{call}: only one dimension can be unknown, but the shape is {wanted}")
    if (known == 0 or size % known) if unknown else known != size:
        raise ShapeError(f"{call}: cannot reshape an array of shape {current} ({size} elements) into {wanted}")
    return checked_size(tuple(size // known if n < 0 else n for n in wanted), call)


def broadcast(shapes: Iterable[Shape], call: str) -> Shape:
    """The shape that all of these broadcast to."""
    shapes = list(shapes)
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, n in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = n
            elif n not in (1, result[axis]):
                listed = " and ".join(map(str, shapes))
                raise ShapeError(f"{call}: operands could not be broadcast together with shapes {listed}")
    return checked_size(tuple(result), call)


def normalize_axis(axis: Any, ndim: int, call: str) -> int:
    number = as_integer(axis, call, "an axis")
    if not -ndim <= number < ndim:
        raise AxisError(number, ndim, call)
    return int(number % ndim)  # a plain integer, since axes are looked up in sets and dicts


def normalize_axes(axes: Any, ndim: int, call: str) -> tuple[int, ...]:
    """Distinct axis numbers, in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    numbers = tuple(normalize_axis(axis, ndim, call) for axis in as_integers(axes, call, "an axis"))
    if len(set(numbers)) < len(numbers):
        raise ArgumentError(f"{call}: repeated axis in {axes}")
    return numbers


def fits(shape: Shape, target: Shape) -> bool:
    """Whether a shape broadcasts to the target."""
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False))
