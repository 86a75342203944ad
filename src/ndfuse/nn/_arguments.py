"""Checks and conversions of the arguments that many layers share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ndfuse._core.shapes import as_integer

# One number for every spatial axis, or one for each.
Sizes: TypeAlias = int | Sequence[int]


def per_axis(call: str, name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    """An integer of at least `least` for each of `rank` axes."""
    given = value if isinstance(value, Sequence) else [value]
    sizes = tuple(as_integer(size, call, name) for size in given) * (rank if len(given) == 1 else 1)
    if len(sizes) != rank or min(sizes, default=least) < least:
        raise ArgumentError(f"{call}: {name} must be an integer of at least {least}, or {rank} of them, not {value!r}")
    return sizes


def check_choice(call: str, name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ArgumentError(f"{call}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def floating(call: str, x: Any, name: str = "input") -> Array:
    """An array of real floating point numbers."""
    array = ops.asarray(x)
    if not dtypes.is_floating(array.dtype):
        raise DTypeError(f"{call}: the {name} must be floating point, not {array.dtype}")
    return array


def shaped(call: str, name: str, x: Any, shape: tuple[int, ...]) -> Array:
    """An array of exactly this shape."""
    array = ops.asarray(x)
    if array.shape != shape:
        raise ShapeError(f"{call}: the {name} must have the shape {shape}, not {array.shape}")
    return array
