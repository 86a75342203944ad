"""Reading and writing `x[key]`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ndfuse._backends.cpu.llvm import Variable
from ndfuse._core.dtypes import BOOL, UINT64
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops import gathers, kernels
from ndfuse._transforms.loops.bounds import Access
from ndfuse._transforms.loops.code import Code, Int, is_number, name_of
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.numbers import element, index, is_number_of
from ndfuse._transforms.loops.python_calls import NOTHING, call_python
from ndfuse._transforms.loops.storing import assignment, box_of, same_extent, stored
from ndfuse._transforms.loops.values import (
    NONE,
    Elements,
    Fixed,
    Items,
    Mapped,
    Number,
    Selected,
    View,
    broadcast_to,
    identity,
    is_object,
    rearranged,
)
from ndfuse._transforms.loops.writer import Writer

_MAX_STEP = 1 << 31


class Run(NamedTuple):
    """A slice, as the positions that it stands for."""

    start: Int
    length: Int
    step: Int = 1


def wrapped(code: Code, position: Int, extent: Int) -> Int:
    """An index that counts from the start, and is in bounds."""
    if code.nest and code.nest.proves(position, 0, extent):
        return position
    if isinstance(position, int):
        code.check(code.is_less(max(position, -position - 1), extent))
        return position if position >= 0 else code.add(extent, position)
    limit = code.bitcast(code.word(extent), UINT64)
    if code.nest and code.nest.is_invariant(position):  # without a branch, it can be done before the nest
        position = code.word(code.pick(code.is_less(position, 0), code.own(position) + code.word(extent), position))
        code.check(code.bitcast(position, UINT64) < limit)
        return position

    def counted_from_start() -> Value:
        result = Variable(code, code.own(position))
        with code.when(code.bitcast(result.get(), UINT64) >= limit, rare=True):
            result.set(result.get() + code.word(extent))
            code.check(code.bitcast(result.get(), UINT64) < limit)
        return code.variables.pop(result)

    return code.once(f"{position.code} within {name_of(extent)}", counted_from_start)


def _bound(code: Code, x: Int, extent: Int, lowest: int) -> Int:
    """A slice's start or stop. It is `lowest` before the first element, which for a backward slice is -1."""
    if isinstance(x, int):
        return code.lesser(x, code.add(extent, lowest)) if x >= 0 else code.greater(code.add(extent, x), lowest)
    from_end = code.greater(code.own(x) + code.word(extent), lowest)
    return code.pick(code.is_less(x, 0), from_end, code.lesser(x, code.add(extent, lowest)))


def _run(w: Writer, key: Items, extent: Int) -> Run:
    code = w.code
    start, stop, step = (None if is_object(x, None) else index(w, x) for x in key.parts)
    if isinstance(step, int) and step < 0:
        start = code.add(extent, -1) if start is None else _bound(code, start, extent, -1)
        stop = -1 if stop is None else _bound(code, stop, extent, -1)
        return Run(start, code.turns(code.subtract(start, stop), -step), step)
    step = 1 if step is None else step
    code.check(code.is_within(step, 1, _MAX_STEP))
    if start is not None and stop is not None and code.distance(stop, start) == 1 and not is_number(start, -1):
        code.check(code.negation(code.is_equal(start, -1)))
        return Run(wrapped(code, start, extent), 1)  # which can then broadcast. If it is empty, Python takes over
    start = 0 if start is None else start
    if (
        isinstance(start, int)
        and start >= 0
        and (stop is None or (isinstance(stop, int) and stop < 0))
        and is_number(step, 1)
    ):
        # The slices of a stencil have one length, and this way are known to.
        trimmed = start - (stop or 0)
        code.check(trimmed == 0 or code.is_less(trimmed - 1, extent))
        return Run(start, code.add(extent, -trimmed))
    start = start if is_number(start, 0) else _bound(code, start, extent, 0)
    stop = extent if stop is None else _bound(code, stop, extent, 0)
    return Run(start, code.turns(code.subtract(stop, start), step), step)


def part_of(code: Code, view: View, picks: Sequence[Int | Run]) -> View:
    """The view that has a position or a run on each of the first axes. They are known to be in bounds."""
    picks = [*picks, *(Run(0, n) for n in view.shape[len(picks) :])]
    kept = [axis for axis, pick in enumerate(picks) if isinstance(pick, Run)]
    pointer, box = view.pointer, box_of(view)
    for pick, stride in zip(picks, view.strides, strict=True):
        pointer = code.offset(
            pointer, view.dtype.itemsize, code.multiply(pick.start if isinstance(pick, Run) else pick, stride)
        )
    ranges, axes = list(box.ranges), list[int | None]()
    for k, axis in enumerate(box.axes):
        own = None if axis is None else picks[axis]
        run = Run(own, 1) if isinstance(own, int | Value) else own
        if run is not None and is_number(run.step, 1):
            low = code.add(ranges[k][0], run.start)
            ranges[k] = low, code.add(low, run.length)
        axes.append(kept.index(axis) if axis in kept and run is not None and is_number(run.step, 1) else None)
    runs = [pick for pick in picks if isinstance(pick, Run)]
    return replace(
        view,
        shape=tuple(run.length for run in runs),
        order=tuple(kept.index(axis) for axis in view.order if axis in kept),
        pointer=pointer,
        strides=tuple(code.multiply(view.strides[axis], run.step) for axis, run in zip(kept, runs, strict=True)),
        box=box._replace(ranges=tuple(ranges), axes=tuple(axes)),
        serial=code.serial(),
    )


def _entries(w: Writer, key: Any) -> list[Any]:
    key = w.inputs.opened(key)
    return [w.inputs.opened(x) for x in key.parts] if isinstance(key, Items) and key.kind is tuple else [key]


def _is_basic(entry: Any) -> bool:
    return (
        is_number_of(entry, "iu")
        or is_object(entry, None)
        or is_object(entry, ...)
        or (isinstance(entry, Items) and entry.kind is slice)
    )


def is_basic(w: Writer, key: Any) -> bool:
    return all(map(_is_basic, _entries(w, key)))


def _basic(w: Writer, view: View, entries: Sequence[Any]) -> View:
    """A view, which has no axes if it is one element."""
    count = sum(not isinstance(x, Fixed) for x in entries)
    ellipses = sum(is_object(x, ...) for x in entries)
    if (
        count > view.ndim
        or ellipses > 1
        or (ellipses and count == view.ndim and all(is_number_of(x) or is_object(x, ...) for x in entries))
    ):
        raise Unreadable("has too many indexes")
    picks: list[Int | Run] = []
    axes: list[int | None] = []
    for entry in entries if ellipses else [*entries, Fixed(...)]:
        kept = len(axes) - axes.count(None)
        if is_object(entry, None):
            axes.append(None)
        elif is_object(entry, ...):
            axes += range(kept, kept + view.ndim - count)
            picks += (Run(0, n) for n in view.shape[len(picks) :][: view.ndim - count])
        elif isinstance(entry, Items):
            axes.append(kept)
            picks.append(_run(w, entry, view.shape[len(picks)]))
        else:
            picks.append(wrapped(w.code, index(w, entry), view.shape[len(picks)]))
    numbers = [x for entry in entries for x in getattr(entry, "parts", [entry]) if isinstance(x, Number)]
    part = part_of(w.code, view, picks)
    w.has_moving_views |= part.ndim > 0 and any(w.code.depths.get(x.value.code, 0) > 0 for x in numbers)
    return rearranged(part, axes) if None in axes else part


def value_of(w: Writer, part: View) -> Any:
    """The view, or its one element if it has no axes."""
    if part.ndim:
        return part
    w.read_roots |= part.roots
    if w.code.nest:
        w.code.nest.accesses.append(Access(part.roots, box_of(part), is_write=False))
    return Number(kernels.read(w.code, part, part.pointer), part.origin)


def _mask(w: Writer, x: Elements, entries: Sequence[Any]) -> Elements | None:
    """The key, if it is a mask of the whole array."""
    if len(entries) != 1 or not isinstance(mask := entries[0], Elements) or mask.dtype != BOOL or mask.ndim != x.ndim:
        return None
    for own, n in zip(mask.shape, x.shape, strict=True):
        same_extent(w.code, own, n)
    return mask


def _picked(w: Writer, view: View, entries: Sequence[Any]) -> tuple[View, Mapped] | None:
    """A view without the key's slices and numbers, and the offsets in it of what its arrays of integers pick."""
    arrays = [k for k, x in enumerate(entries) if isinstance(x, Elements | Selected)]
    indexes = [k for k, x in enumerate(entries) if k in arrays or is_number_of(x, "iu")]
    are_integers = all(entries[k].dtype.kind in "iu" and entries[k].dtype != UINT64 for k in arrays)
    are_slices = all(k in indexes or (isinstance(x, Items) and x.kind is slice) for k, x in enumerate(entries))
    if not arrays or not are_integers or not are_slices or indexes[-1] - indexes[0] >= len(indexes):
        return None
    part = _basic(w, view, [Items(slice, (NONE,) * 3) if k in arrays else x for k, x in enumerate(entries)])
    return part, gathers.offsets_of(w, part, indexes[0], [entries[k] for k in arrays])


def item(w: Writer, x: Any, key: Any) -> Any:
    entries = _entries(w, key)
    if isinstance(x, Elements) and (mask := _mask(w, x, entries)) is not None:
        return Selected(broadcast_to(x, mask.shape), mask)
    view = stored(w, x)
    if all(map(_is_basic, entries)):
        return value_of(w, _basic(w, view, entries))
    picked = _picked(w, view, entries)
    return gathers.gathered(w, *picked) if picked else call_python(w, operator.getitem, [view, key])


def _source(w: Writer, value: Any, view: View) -> Elements | Value:
    if isinstance(value, Elements | Selected):
        return stored(w, value) if isinstance(value, Selected) else value
    return element(w, value, view.dtype)


def write_to(w: Writer, part: View, value: Any) -> Callable[[], None]:
    """As `assignment`, for a view or a single element."""
    if not part.ndim:
        x = element(w, value, part.dtype)
        w.before_write(part)
        if w.code.nest:
            w.code.nest.accesses.append(Access(part.roots, box_of(part), is_write=True))
        return lambda: kernels.write(w.code, part, part.pointer, x)
    value = w.inputs.opened(value)
    if (
        not isinstance(value, Items)
        or part.ndim != 1
        or not issubclass(value.kind, tuple | list)
        or len(value.parts) < 2
    ):
        return assignment(w, part, _source(w, value, part))
    same_extent(w.code, part.shape[0], len(value.parts))
    writes = [write_to(w, part_of(w.code, part, [k]), x) for k, x in enumerate(value.parts)]

    def finish() -> None:
        for write in writes:
            write()

    return finish


def item_assignment(w: Writer, view: View, key: Any, value: Any, *, is_alone: bool) -> Callable[[], None]:
    """`is_alone` if the statement writes nothing else, so that this may still fail at its end."""
    entries = _entries(w, key)
    if all(map(_is_basic, entries)):
        return write_to(w, _basic(w, view, entries), value)
    if not is_alone:
        raise Unreadable("makes several writes at once, one of them through an array")
    if (mask := _mask(w, view, entries)) is not None:
        if is_number_of(value):
            return assignment(w, view, element(w, value, view.dtype), mask)
        if isinstance(value, Selected) and identity(value.mask) == identity(mask):
            return assignment(w, view, value.source, mask)
    if (is_number_of(value) or isinstance(value, Elements | Selected)) and (picked := _picked(w, view, entries)):
        return gathers.scattering(w, *picked, _source(w, value, view))
    w.before_write(view)
    return lambda: call_python(w, operator.setitem, [view, key, value], result=NOTHING)
