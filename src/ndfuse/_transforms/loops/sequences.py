"""What can be counted through: ranges, arrays, short tuples, `ndindex`, `enumerate`, `zip` and `reversed`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from ndfuse._transforms.loops.choices import first_of
from ndfuse._transforms.loops.code import Int, is_number
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.numbers import describe, index, integer
from ndfuse._transforms.loops.storing import densely_shaped, is_dense, stored
from ndfuse._transforms.loops.subscripts import part_of, value_of
from ndfuse._transforms.loops.turns import Unravelled
from ndfuse._transforms.loops.values import Items, View
from ndfuse._transforms.loops.writer import Writer

_FARTHEST = 1 << 61  # of a range's numbers, so that no arithmetic on them overflows


def is_listed(x: Any) -> bool:
    return isinstance(x, Items) and issubclass(x.kind, tuple | list)


def sequence(w: Writer, x: Any) -> View | Items:
    x = stored(w, w.inputs.opened(x))
    if isinstance(x, View) or is_listed(x):
        return x  # type: ignore[no-any-return]
    if not isinstance(x, Items) or x.kind is slice:
        raise Unreadable(f"goes through {describe(w, x)}")
    sources = 0 if x.kind is range else 1 if x.kind is enumerate else len(x.parts)
    numbers = [index(w, part) for part in x.parts[sources:]]
    for number in numbers:
        w.code.check_within(number, -_FARTHEST, _FARTHEST)
    return Items(x.kind, (*(sequence(w, part) for part in x.parts[:sources]), *(integer(w.code, n) for n in numbers)))


def flat(w: Writer, x: Any) -> View:
    """The elements of `x.flat`. Python takes over unless they follow each other in memory."""
    if not isinstance(x := stored(w, x), View):
        raise Unreadable(f"goes through the elements of {describe(w, x)}")
    w.code.check(is_dense(w.code, x))
    return densely_shaped(w.code, x, [w.code.size(x.shape)])


def indexes(w: Writer, arguments: Sequence[Any]) -> Items:
    """`np.ndindex(*arguments)`."""
    code, first = w.code, w.inputs.opened(arguments[0]) if len(arguments) == 1 else None
    shape = [index(w, n) for n in (first.parts if isinstance(first, Items) and first.kind is tuple else arguments)]
    if not shape:
        raise Unreadable("goes through the indexes of no axes")
    for n in shape:
        code.check_within(n, 0, _FARTHEST)
    positions = Items(range, tuple(integer(code, n) for n in (0, reduce(partial(code.checked, "mul"), shape), 1)))
    return Items(Unravelled, (positions, Items(tuple, tuple(integer(code, n) for n in shape))))


def _index_at(w: Writer, position: Int, shape: Items) -> Items:
    code, extents, found = w.code, [index(w, n) for n in shape.parts], list[Int]()
    for n in extents[:0:-1]:
        found.insert(0, code.word(position) % code.word(n))
        position = code.word(position) / code.word(n)
    found.insert(0, position)
    if code.nest and len(found) > 1:
        for x, n in zip(found, extents, strict=True):
            code.nest.count(x, 0, code.add(n, -1))
    return Items(tuple, tuple(integer(code, x) for x in found))


def length_of(w: Writer, x: View | Items) -> Int:
    code = w.code
    if isinstance(x, View):
        return x.shape[0]
    if x.kind is range:
        start, stop, step = (index(w, part) for part in x.parts)
        is_falling = code.is_less(step, 0)
        distance = code.pick(is_falling, code.subtract(start, stop), code.subtract(stop, start))
        return code.turns(distance, code.pick(is_falling, code.subtract(0, step), step))
    if is_listed(x):
        return len(x.parts)
    return reduce(code.lesser, [length_of(w, part) for part in (x.parts if x.kind is zip else x.parts[:1])])


def item_at(w: Writer, x: View | Items, position: Int, counters: list[Int]) -> Any:
    """The item at a position that is in bounds. `counters` gets the integers that no other position would give."""
    code = w.code
    if isinstance(x, View):
        w.has_moving_views |= x.ndim > 1
        return value_of(w, part_of(code, x, [position]))
    if x.kind is range:
        start, stop, step = (index(w, part) for part in x.parts)
        counters.append(counter := code.add(start, code.multiply(position, step)))
        if code.nest and isinstance(step, int) and not (is_number(start, 0) and step == 1):
            code.nest.count(counter, *((start, code.add(stop, -1)) if step > 0 else (code.add(stop, 1), start)))
        return integer(code, counter)
    if x.kind is enumerate:
        number = integer(code, code.add(position, index(w, x.parts[1])))
        return Items(tuple, (number, item_at(w, x.parts[0], position, counters)))
    if x.kind is zip:
        return Items(tuple, tuple(item_at(w, part, position, counters) for part in x.parts))
    if x.kind is Unravelled:
        return _index_at(w, index(w, item_at(w, x.parts[0], position, counters)), x.parts[1])
    if x.kind is reversed:
        return item_at(w, x.parts[0], code.subtract(code.add(length_of(w, x.parts[0]), -1), position), counters)
    if not x.parts:
        raise Unreadable("goes through an empty tuple")
    return first_of(w, [(code.is_equal(position, k), partial(_part, w, x, k)) for k in range(len(x.parts))])


def _part(w: Writer, x: Items, number: int) -> Any:
    """Tuples are opened, so that those of one form are one type."""
    opened = w.inputs.opened(x.parts[number])
    return opened if isinstance(opened, Items) and opened.kind is tuple else x.parts[number]
