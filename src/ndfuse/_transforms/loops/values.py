"""What an expression is while its loop is being compiled."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from ndfuse._core.dtypes import DType
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.code import Code, Int, is_number, name_of


class Origin(IntEnum):
    """Whose class a number or array has. Of two operands, the later in this list decides the result's."""

    PYTHON = 0
    NUMPY = 1
    OURS = 2


@dataclass(frozen=True, eq=False)
class Number:
    """Python's numbers are held as bool, int64, float64 and complex128. `place` is set if it comes from outside."""

    value: Value
    origin: Origin
    constant: Any = None
    place: int | None = None

    @property
    def dtype(self) -> DType:
        return self.value.dtype


@dataclass(frozen=True, eq=False)
class Fixed:
    """A module, a library's function, a dtype, a text or None: the very same in every run."""

    object: Any


@dataclass(frozen=True, eq=False)
class Outside:
    """Any other object, by the number of the place where a run finds it. Its class is the same in every run."""

    place: int


@dataclass(frozen=True, eq=False)
class Items:
    """A tuple, named tuple, list, slice or range, or the operands of `enumerate`, `zip` or `reversed`."""

    kind: Any
    parts: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Either:
    """A value whose type depends on the way taken, as a sum is an int before its first term. One condition holds."""

    cases: tuple[tuple[Value, Any], ...]


NONE = Fixed(None)
UNBOUND = Fixed(object())


@dataclass(frozen=True, eq=False)
class Elements:
    """An array. `order` has its axes from the longest stride to the shortest. Only an extent of `1` broadcasts."""

    dtype: DType
    shape: tuple[Int, ...]
    order: tuple[int, ...]
    origin: Origin

    @property
    def ndim(self) -> int:
        return len(self.shape)


# Where an array's memory may be from: an outside array's number, or the calls and the statement that allocated it.
Root: TypeAlias = int | tuple[Any, ...]


class Box(NamedTuple):
    """The ranges of another view's indexes that a view lies in, and the view's own axis for each that it has whole."""

    parent: View
    ranges: tuple[tuple[Int, Int], ...]
    axes: tuple[int | None, ...]


@dataclass(frozen=True, eq=False)
class View(Elements):
    """An array in memory. Strides count elements. `owner` points to the header of its block, or is "null"."""

    pointer: str
    strides: tuple[Int, ...]
    owner: str
    roots: frozenset[Root]
    box: Box | None = None
    # What tells views of the same elements apart: -1 less an outside array's number, or where it was taken.
    serial: Int = 0


class Positions(View):
    """An array of int64 in no memory, whose elements are their own offsets. It is always the operand of a `Mapped`."""


@dataclass(frozen=True, eq=False)
class Mapped(Elements):
    """An array that is not computed until something stores or folds it. Its array operands all have its shape.

    Equal names stand for equal rules. `tables` are the arrays that the rule reads for itself.
    """

    name: Hashable
    rule: Callable[[Code, Sequence[Value]], Value]
    operands: tuple[Elements | Value, ...]
    cost: int = 1
    tables: tuple[View, ...] = ()


@dataclass(frozen=True, eq=False)
class Selected:
    """`source[mask]`, not yet gathered. The two have one shape."""

    source: Elements
    mask: Elements

    @property
    def dtype(self) -> DType:
        return self.source.dtype

    @property
    def origin(self) -> Origin:
        return self.source.origin


def is_object(x: Any, wanted: Any) -> bool:
    return isinstance(x, Fixed) and x.object is wanted


def is_lazy(x: Any) -> bool:
    return isinstance(x, Mapped | Selected) or (isinstance(x, Items) and any(map(is_lazy, x.parts)))


def has_list(x: Any) -> bool:
    return isinstance(x, Items) and (x.kind is list or any(map(has_list, x.parts)))


def identity(x: Elements | Value) -> Hashable:
    """Arrays with one identity have the same elements."""
    if isinstance(x, View):
        return x.pointer, x.dtype, *map(name_of, x.shape + x.strides)
    if isinstance(x, Mapped):
        return x.name, x.dtype, *map(identity, x.operands)
    return x.dtype, x.code  # type: ignore[union-attr]


def parts_of(*arrays: Elements | Value | None) -> Iterator[View | Mapped]:
    """Each array that these are computed from, themselves included."""
    for x in arrays:
        if isinstance(x, View | Mapped):
            yield x
        if isinstance(x, Mapped):
            yield from parts_of(*x.operands)


def rearranged(x: Any, axes: Sequence[int | None], shape: Sequence[Int] | None = None) -> Any:
    """The array whose axes are these of `x`, or new where they are None, broadcast to a shape if that is given."""
    if not isinstance(x, Elements):
        return x
    own = [1 if axis is None else x.shape[axis] for axis in axes]
    shape = tuple(own if shape is None else shape)
    new = [k for k, axis in enumerate(axes) if axis is None]
    order = [axes.index(axis) for axis in x.order if axis in axes]
    for k in new:
        order.insert(k, k)
    if isinstance(x, Mapped):
        operands = tuple(rearranged(operand, axes, shape) for operand in x.operands)
        return replace(x, shape=shape, order=tuple(order), operands=operands)
    assert isinstance(x, View)
    strides = tuple(
        0 if axis is None or is_number(n, 1) else x.strides[axis] for axis, n in zip(axes, own, strict=True)
    )
    box = x.box and x.box._replace(
        axes=tuple(axes.index(k) if k is not None and k in axes else None for k in x.box.axes)
    )
    return replace(x, shape=shape, order=tuple(order), strides=strides, box=box, serial=0)


def broadcast_to(x: Any, shape: Sequence[Int]) -> Any:
    return rearranged(x, [*[None] * (len(shape) - x.ndim), *range(x.ndim)], shape) if isinstance(x, Elements) else x
