"""Checks and conversions of the arguments that many layers share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import host_of, is_abstract
from ndfuse._array.demands import require
from ndfuse._array.tape import may_recall
from ndfuse._core import dtypes
from ndfuse._core.devices import CPU
from ndfuse._core.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ndfuse._core.mode import current_mode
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


def widened(x: Array) -> Array:
    """The array in at least float32, for a formula of several steps."""
    return ops.astype(x, dtypes.FLOAT32) if x.dtype in dtypes.HALF else x


def narrowed(result: Array, like: Array) -> Array:
    """The result of a formula of `widened(like)`, in half precision again if that was."""
    return ops.astype(result, like.dtype) if like.dtype in dtypes.HALF else result


def delivered(result: Array, input: Any, inplace: bool) -> Array:
    """The result, or the input with the result written to it."""
    if not inplace or not isinstance(input, Array):
        return result
    input[...] = result
    return input


def batch_axes(call: str, x: Array, rank: int) -> int:
    """1 if an array of channels over `rank` spatial axes is a batch, and 0 if it is one example."""
    if x.ndim - rank not in (1, 2):
        raise ShapeError(
            f"{call}: expected (batch, channels) or (channels,) and then {rank} spatial axes, not the shape {x.shape}"
        )
    return x.ndim - rank - 1


def indices_below(call: str, name: str, x: Any, count: int, exempt: int | None = None) -> Array:
    """Integers from 0 to `count - 1`, or `exempt`. A traced function checks them each time that it runs."""
    indices = ops.asarray(x)
    if not dtypes.is_integer(indices.dtype):
        raise DTypeError(f"{call}: the {name} must hold integers, not {indices.dtype}")
    if may_recall(current_mode()) and indices.size and indices.device is CPU and not is_abstract(indices):
        host = host_of(indices)  # no graph is being kept, so the check need be no part of one
        if host.item(host.argmin()) >= 0 and host.item(host.argmax()) < count:
            return indices
    fits = (indices >= 0) & (indices < count)
    fits = fits if exempt is None else fits | (indices == exempt)
    problem = f"out of range; it must be from 0 to {count - 1}"
    require(
        ops.all(fits),
        IndexingError,
        f"{call}: a value of the {name} is {problem}",
        lambda: f"{call}: the value {int(indices[~fits][0])} of the {name} is {problem}",
    )
    return indices


def check_probability(call: str, name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ArgumentError(f"{call}: {name} must be between 0 and 1, not {value}")


def padding_row(call: str, padding_idx: int | None, rows: int) -> int | None:
    """The row of an embedding that stands for padding, counted from the start."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ArgumentError(f"{call}: padding_idx {padding_idx} is not among the {rows} rows")
    return None if padding_idx is None else padding_idx % rows
