"""Sharing the independent turns of a loop between threads, with the result of the serial loop.

If a turn may fail, the arrays that the loop writes are copied first. After a failure they are put back, and the loop
runs again in order, so that no later turn's write outlives an earlier turn's error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ndfuse._core.dtypes import INT64
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.code import Code, Int
from ndfuse._transforms.loops.services import (
    ALIGNED,
    HEAR_SIGNALS,
    MAY_UNDO,
    SHARED_FROM,
    TILES,
    WORK_BETWEEN_SIGNALS,
    cell,
    change_holders,
    spread,
)
from ndfuse._transforms.loops.storing import are_apart, copy_of, kernel, stored
from ndfuse._transforms.loops.values import View
from ndfuse._transforms.loops.writer import Writer

WORK_PER_COPIED_ELEMENT = 64  # below which the copy would cost more than a second thread gains
MANY_TURNS = 16 * ALIGNED  # in a tile, from which rounding them up leaves the threads' shares about even


class Written(NamedTuple):
    """The arrays that some turns write, and the pairs of arrays that must be apart for those to be independent."""

    views: Sequence[View]
    rivals: Sequence[tuple[View, View]]


def share_turns(
    w: Writer, length: Int, work: Value, turns: Callable[[Int, Int], Written], done: Callable[[], None]
) -> bool:
    """`turns(start, stop)` writes the code for a range of them. `work` is that of one.

    `done` writes the way on. If this gives True, the serial loop must be written next.
    """
    code, checks, passes = w.code, w.code.checks, w.passes
    setup, start, end, undo, serial = (code.label() for _ in range(5))
    failed, found = code.stack("i64"), list[Written]()

    def tile(inner: Code, low: Value, high: Value, _: Value) -> None:
        w.code, inner.failure, finish = inner, inner.label(), inner.label()
        found.append(turns(inner.add(low, first), inner.add(high, first)))
        inner.jump(finish)
        inner.begin(inner.failure)
        inner.line(f"store atomic i64 1, ptr {failed} monotonic, align 8")
        inner.begin(finish)
        w.code = code

    code.write(failed, code.integer(0))
    code.jump(setup)
    code.begin(start)
    code.depth += 1  # or what is computed here would pass for known before the nest
    with code.branch():
        # Signals are heard between batches.
        batch = code.word(code.greater(code.integer(TILES * WORK_BETWEEN_SIGNALS) / work & -ALIGNED, TILES))
        with code.count(0, length, batch) as first:
            count = code.lesser(batch, code.subtract(length, first))
            grain = code.pick(code.is_less(count, TILES * MANY_TURNS), 1, ALIGNED)
            spread(code, count, grain, code.is_less(SHARED_FROM, code.multiply(count, work)), tile)
            code.unless(code.read(failed, INT64) == 0, undo)
            w.fuel.spend(code, code.multiply(count, work))
            w.fuel.poll(code, HEAR_SIGNALS)
    code.jump(end)

    code.begin(setup)
    may_fail, held = code.checks > checks, len(w.held)
    written, rivals = found[0]
    with code.branch():
        for pair in rivals:
            code.unless(are_apart(code, *pair), serial)
        if may_fail:
            size = code.total([SHARED_FROM // 8, *(code.size(view.shape) for view in written)])
            pays = code.is_less(code.word(size) / work * WORK_PER_COPIED_ELEMENT, length)
            code.unless(code.both(pays, code.read(cell(code, MAY_UNDO), INT64) != 0), serial)
        copies = [(view, stored(w, copy_of(view))) for view in written if may_fail]
    blocks, w.held[held:] = w.held[held:], []
    code.jump(start)

    code.begin(end)
    with code.branch():
        for block in blocks:
            change_holders(code, "release", block)
        done()
    code.begin(undo)
    with code.branch():
        for view, copy in copies:
            kernel(w, view, copy).store(view, copy)
            change_holders(code, "release", copy.owner)
    if not may_fail:
        code.line(f"unreachable\n{code.label()}:")
    code.begin(serial)
    w.passes, code.depth = passes, code.depth - 1
    return may_fail or bool(rivals)
