"""Whether a loop falls into equal parts that never meet, as the examples of a recurrent network do.

Each thread then runs all the turns of its own part. It waits for no other between kernels, and its values stay in its
cache. Part `p` of `n` has that share of every array that the loop writes, and of one parallel loop of every kernel.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd

from ndfuse._backends.cpu.launch import CpuLaunch
from ndfuse._compiler.ir import Kernel, axes_of
from ndfuse._ir.index import ZERO, Axis, Index, Step, combine, of
from ndfuse._ir.primitive import Spec

MIN_ROWS = 4  # of a part; with fewer, a product does little but read its weights
MAX_SHARED_BYTES = 1 << 20  # of the arrays that every part reads in every turn, which must then stay in its cache
MIN_WORK = 1 << 20  # of all the turns, in simple instructions
MAX_TURN_WORK = 1 << 22  # of one part. Past that, waiting costs little, and threads that share tiles end together


class InseparableError(Exception):
    """The loop cannot run in parts, or would not gain."""


def count_parts(carries: Sequence[Spec], fixed: Sequence[Spec], threads: int) -> int:
    """The most that the rows of a loop's carries can be divided into."""
    if sum(x.nbytes for x in fixed) > MAX_SHARED_BYTES:
        return 1
    rows = gcd(*[x.shape[0] for x in carries if x.shape])
    return max([n for n in range(1, min(threads, rows // MIN_ROWS) + 1) if not rows % n], default=1)


def check_gain(launches: Sequence[CpuLaunch], length: int, parts: int, threads: int) -> None:
    work, busy = sum(x.work for x in launches), min(max([x.tiles for x in launches], default=1), threads)
    if work * length < MIN_WORK or work > MAX_TURN_WORK * parts or 2 * parts < busy:
        raise InseparableError


def loop_to_cut(kernel: Kernel, launch: CpuLaunch, sizes: Mapping[int, int], parts: int) -> int:
    """The number of the parallel loop along which a kernel goes through the buffers that have these `sizes`."""
    loads = [op for op in kernel.ops if op.kind == "load" and op.detail in sizes]
    accesses = [(op.detail, op.at, op.guards) for op in loads] + [(x.buffer, x.at, ()) for x in kernel.stores]
    if all(op.period == ZERO for op in loads):
        for number, ((axis, _), grain) in enumerate(zip(kernel.loops, launch.grains, strict=False)):
            is_even = not axis.extent % (parts * grain)
            if is_even and all(_stays_in_row(axis, sizes[k], at, guards) for k, at, guards in accesses):
                return number
    raise InseparableError


def _stays_in_row(axis: Axis, size: int, at: Index, guards: Sequence[Index]) -> bool:
    width, rest = divmod(size, axis.extent)
    place = combine([(at, 1), (of(axis), -width)])
    if rest or axis in axes_of([place]):
        return False
    low, high = _within_guards(place, guards).bounds()
    return low >= 0 and high < width


def _within_guards(index: Index, guards: Sequence[Index]) -> Index:
    """An index with the same values where the guards hold, over counters that they have narrowed."""
    ranges: dict[Axis, tuple[int, int]] = {}
    for guard in guards:
        match guard:
            case Index(constant, ((Step(Index(offset, ((Axis() as axis, 1),))), sign),)):
                start, stop = ranges.get(axis, (0, axis.extent))
                if (constant, sign) == (0, 1):
                    ranges[axis] = max(start, -offset), stop
                elif (constant, sign) == (1, -1):
                    ranges[axis] = start, min(stop, -offset)
    narrowed = {x: of(Axis(x.number, stop - start)).plus(start) for x, (start, stop) in ranges.items() if start < stop}
    return index.substitute(narrowed)  # type: ignore[arg-type]
