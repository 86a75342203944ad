"""Sharing the independent turns of a loop between threads, with the result of the serial loop.

If a turn may fail, the arrays that the loop writes are copied first. After a failure they are put back, and the loop
runs again in order, so that no later turn's write outlives an earlier turn's error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from ndfuse._core.dtypes import INT64
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.code import Code, Int
from ndfuse._transforms.loops.kernels import size_of
from ndfuse._transforms.loops.services import (
    HEAR_SIGNALS,
    MAY_UNDO,
    SHARED_FROM,
    TILES,
    WORK_BETWEEN_SIGNALS,
    cell,
    change_holders,
    spread,
)
from ndfuse._transforms.loops.storing import copy_of, kernel, stored
from ndfuse._transforms.loops.values import View
from ndfuse._transforms.loops.writer import Writer

WORK_PER_COPIED_ELEMENT = 64  # below which the copy would cost more than a second thread gains


def share_turns(
    w: Writer, length: Int, work: Value, turns: Callable[[Int, Int], Sequence[View]], done: Callable[[], None]
) -> bool:
    """`turns(start, stop)` writes a range of them, and gives the arrays that they write. `work` is that of one.

    `done` writes the way on. If this gives True, the serial loop must be written next.
    """
    code, checks, passes = w.code, w.code.checks, w.passes
    setup, start, end, undo, serial = (code.label() for _ in range(5))
    failed, written = code.stack("i64"), list[View]()

    def tile(inner: Code, low: Value, high: Value, _: Value) -> None:
        w.code, inner.failure, finish = inner, inner.label(), inner.label()
        written.extend(turns(inner.add(low, first), inner.add(high, first)))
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
        batch = code.word(code.greater(code.integer(TILES * WORK_BETWEEN_SIGNALS) / work, TILES))
        with code.count(0, length, batch) as first:
            count = code.lesser(batch, code.subtract(length, first))
            spread(code, count, 1, code.is_less(SHARED_FROM, code.multiply(count, work)), tile)
            code.unless(code.read(failed, INT64) == 0, undo)
            w.fuel.spend(code, code.multiply(count, work))
            w.fuel.poll(code, HEAR_SIGNALS)
    code.jump(end)

    code.begin(setup)
    may_fail, held = code.checks > checks, len(w.held)
    with code.branch():
        if may_fail:
            size = reduce(code.add, (size_of(code, view.shape) for view in written), SHARED_FROM // 8)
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
    return may_fail
