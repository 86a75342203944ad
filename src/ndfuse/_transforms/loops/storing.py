"""New arrays, and assignment to arrays that the value may overlap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ndfuse._core.dtypes import INT64, DType
from ndfuse._ir.builder import Value
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.conversion import CAST
from ndfuse._transforms.loops.code import Code, Int, Truth, is_number
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.kernels import Kernel
from ndfuse._transforms.loops.memory import HEADER_BYTES
from ndfuse._transforms.loops.services import allocate, change_holders
from ndfuse._transforms.loops.values import (
    Box,
    Elements,
    Items,
    Mapped,
    Origin,
    Positions,
    Selected,
    View,
    broadcast_to,
    identity,
    parts_of,
)
from ndfuse._transforms.loops.writer import Writer

MAX_BYTES = 1 << 48


def kernel(w: Writer, *arrays: Elements | Value | None) -> Kernel:
    w.passes += 1
    return Kernel(w.code, w.fuel, arrays, nested=w.code.depth > 1)


def converted(code: Code, x: Value, dtype: DType) -> Value:
    return code.own(x) if x.dtype == dtype else CAST.rule(x.dtype)(code, code.own(x), dtype)


def cast(x: Any, dtype: DType) -> Any:
    """A lazy array of another dtype, or the very same array."""
    if x.dtype == dtype:
        return x
    if isinstance(x, Selected):
        return Selected(cast(x.source, dtype), x.mask)
    return Mapped(dtype, x.shape, x.order, x.origin, dtype, lambda code, xs: converted(code, xs[0], dtype), (x,))


def copy_of(x: Elements) -> Mapped:
    return (
        x
        if isinstance(x, Mapped)
        else Mapped(x.dtype, x.shape, x.order, x.origin, "copy", lambda _, xs: xs[0], (x,), 0)
    )


def filled(x: Value, shape: Sequence[Int], origin: Origin, order: Sequence[int] | None = None) -> Mapped:
    order = tuple(range(len(shape)) if order is None else order)
    return Mapped(x.dtype, tuple(shape), order, origin, "copy", lambda _, xs: xs[0], (x,), 1)


def positions(shape: Sequence[Int], strides: Sequence[Int], origin: Origin) -> Mapped:
    return copy_of(
        Positions(INT64, tuple(shape), tuple(range(len(shape))), origin, "null", tuple(strides), "null", frozenset())
    )


def dense_strides(code: Code, shape: Sequence[Int], order: Sequence[int]) -> tuple[Int, ...]:
    strides: dict[int, Int] = {}
    size: Int = 1
    for axis in reversed(order):
        strides[axis], size = size, code.multiply(size, shape[axis])
    return tuple(strides[axis] for axis in range(len(shape)))


def is_dense(code: Code, view: View) -> Truth:
    """Whether the elements follow each other in C order."""
    steps = zip(view.shape, view.strides, dense_strides(code, view.shape, range(view.ndim)), strict=True)
    return code.both(*(code.either(code.is_equal(x, y), code.is_equal(n, 1)) for n, x, y in steps))


def densely_shaped(code: Code, view: View, shape: Sequence[Int]) -> View:
    """Another shape for a view that `is_dense`."""
    order = tuple(range(len(shape)))
    strides = dense_strides(code, shape, order)
    return replace(view, shape=tuple(shape), order=order, strides=strides, box=None, serial=code.serial())


def checked_size(code: Code, factors: Sequence[Int]) -> Int:
    size: Int = 1
    for n in factors:
        size = code.multiply(size, n) if is_number(size, 1) or is_number(n, 1) else code.checked("mul", size, n)
    code.check(code.is_within(size, 0, MAX_BYTES))
    return size


def empty(w: Writer, dtype: DType, shape: Sequence[Int], origin: Origin, order: Sequence[int] | None = None) -> View:
    order = tuple(range(len(shape)) if order is None else order)
    block, data = allocate(w.code, nbytes := checked_size(w.code, [*shape, dtype.itemsize]))
    w.code.clear_for_tape(data, nbytes)
    w.leaves_ndfuse |= origin is Origin.NUMPY and dtype.kind == "f"
    w.held.append(block)
    w.passes += 1
    return View(
        dtype, tuple(shape), order, origin, data, dense_strides(w.code, shape, order), block, frozenset({w.root})
    )


def count_of(w: Writer, mask: Elements) -> Value:
    ones = cast(mask, INT64)
    return kernel(w, ones).fold_all(ones, ADD)


def stored(w: Writer, x: Any) -> Any:
    """A value with nothing lazy in it."""
    if isinstance(x, Items):
        return Items(x.kind, tuple(stored(w, part) for part in x.parts))
    if isinstance(x, Selected):
        count = count_of(w, x.mask)
        target = empty(w, x.dtype, [w.code.add(count, 1)], x.origin)
        kernel(w, x.source, x.mask).compress(target, x.source, x.mask, count)
        return replace(target, shape=(count,))
    if not isinstance(x, Mapped):
        return x
    target = empty(w, x.dtype, x.shape, x.origin, x.order)
    kernel(w, target, x).store(target, x)
    return target


def same_extent(code: Code, x: Int, y: Int) -> Int:
    """Python is left with two that differ, whether they are an error or one of them is 1."""
    if (is_equal := code.is_equal(x, y)) is False:
        raise Unreadable("has arrays whose shapes do not match")
    code.check(is_equal)
    return y if isinstance(y, int) else x


def stretched(w: Writer, x: Any, shape: Sequence[Int]) -> Any:
    """An operand, broadcast to a shape that it is known to fit. What would be computed again and again is stored."""
    if isinstance(x, Mapped) and x.cost:
        own = (1,) * (len(shape) - x.ndim) + x.shape
        if any(is_number(n, 1) and not is_number(m, 1) for n, m in zip(own, shape, strict=True)):
            x = stored(w, x)
    return broadcast_to(x, shape)


def box_of(view: View) -> Box:
    return view.box or Box(view, tuple((0, n) for n in view.shape), tuple(range(view.ndim)))


def _span(code: Code, view: View) -> tuple[Int, Int]:
    low = high = code.address(view.pointer)
    for n, stride in zip(view.shape, view.strides, strict=True):
        reach = code.word(code.add(n, -1)) * code.word(stride) * view.dtype.itemsize
        low, high = low + code.min(reach, 0), high + code.max(reach, 0)
    return low, high + view.dtype.itemsize


def are_apart(code: Code, x: View, y: View) -> Truth:
    if not x.roots & y.roots:
        return True
    first, second = box_of(x), box_of(y)
    pairs = (
        [(_span(code, x), _span(code, y))]
        if identity(first.parent) != identity(second.parent)
        else zip(first.ranges, second.ranges, strict=True)
    )
    return code.negation(code.both(*(code.both(code.is_less(a, d), code.is_less(c, b)) for (a, b), (c, d) in pairs)))


def _is_safe(code: Code, target: View, *sources: Elements | Value | None) -> Truth:
    """Whether one pass can store a value, since it reads no element of the target but the one that it writes."""
    conditions: list[Truth] = []
    for part in {identity(x): x for x in parts_of(*sources)}.values():
        conditions += (are_apart(code, target, table) for table in getattr(part, "tables", ()))
        if isinstance(part, View) and part.roots & target.roots and identity(part) != identity(target):
            strides = zip(target.shape, target.strides, part.strides, strict=True)
            is_same = code.both(
                part.dtype == target.dtype,
                *(is_number(n, 1) or code.is_equal(x, y) for n, x, y in strides),
                code.address(part.pointer) == code.address(target.pointer),
            )
            conditions.append(code.either(are_apart(code, target, part), is_same))
    return code.both(*conditions)


def fitted(w: Writer, source: Elements, shape: Sequence[Int], dtype: DType) -> Elements:
    """A value that is assigned to an array of this shape and dtype."""
    if source.dtype.kind == "c" and dtype.kind not in "cb":
        raise Unreadable("drops imaginary parts")
    if source.ndim > len(shape):
        raise Unreadable("assigns an array to one with fewer axes")
    for own, n in zip(source.shape[::-1], shape[::-1], strict=False):
        if not is_number(own, 1):
            same_extent(w.code, own, n)
    return cast(stretched(w, source, shape), dtype)  # type: ignore[no-any-return]


def assignment(w: Writer, target: View, source: Elements | Value, mask: Elements | None = None) -> Callable[[], None]:
    """Do all of `target[mask] = source` that can fail, and give the function that does the rest."""
    code = w.code
    if isinstance(source, Elements):
        source = fitted(w, source, target.shape, target.dtype)
    mask = broadcast_to(mask, target.shape)
    w.before_write(target)
    is_safe = _is_safe(code, target, source, mask)
    if is_safe is True:
        return lambda: kernel(w, target, source, mask).store(target, source, mask)
    if mask is not None:
        source, mask = stored(w, copy_of(source)) if isinstance(source, Elements) else source, stored(w, copy_of(mask))
        return lambda: kernel(w, target, source, mask).store(target, source, mask)
    # One kernel stores either to the target or to a buffer, whose strides are as well known as the target's.
    units = [
        axis
        for axis, stride in enumerate(target.strides)
        if is_number(stride, 1) and not is_number(target.shape[axis], 1)
    ]
    order = [axis for axis in target.order if axis not in units[-1:]] + units[-1:]
    slot = code.stack("ptr")
    code.line(f"store ptr null, ptr {slot}")
    with code.when(code.negation(is_safe)):
        block, _ = allocate(code, checked_size(code, [*target.shape, target.dtype.itemsize]))
        code.line(f"store ptr {block}, ptr {slot}")
    block = code.read_pointer(slot)
    dense = dense_strides(code, target.shape, order)
    buffer = replace(
        target, pointer=code.offset(block, 1, HEADER_BYTES), strides=dense, roots=frozenset({w.root}), box=None
    )
    either = replace(
        target,
        pointer=code.named("ptr", f"select i1 {code.truth(is_safe).code}, ptr {target.pointer}, ptr {buffer.pointer}"),
        strides=tuple(code.pick(is_safe, x, y) for x, y in zip(target.strides, dense, strict=True)),
        roots=target.roots | buffer.roots,
    )

    def finish() -> None:
        kernel(w, either, source).store(either, source)
        with code.when(code.negation(is_safe)):
            Kernel(code, w.fuel, (target, buffer), nested=False).store(target, buffer)
            change_holders(code, "release", block)

    return finish
