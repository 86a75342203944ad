"""Ways to share a kernel's turns among threads. Each writes the entry points of a generic kernel."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ndfuse._backends.gpu.c import Variable
from ndfuse._backends.gpu.emit import Body, Emitter, Scope
from ndfuse._backends.gpu.team import Team, WarpTeam
from ndfuse._backends.storage import from_memory, literal, to_memory
from ndfuse._compiler.ir import Loop
from ndfuse._ir.builder import Value

TILE = 32


class Schedule(Protocol):
    """Loops are named by their place among the kernel's parallel loops."""

    def __hash__(self) -> int: ...

    @property
    def entries(self) -> tuple[str, ...]: ...

    def write(self, entry: str, emitter: Emitter) -> None: ...


def _parted(emitter: Emitter, chosen: tuple[int, ...]) -> tuple[list[Loop], list[Loop]]:
    loops = emitter.kernel.loops
    return [loops[k] for k in chosen], [loop for k, loop in enumerate(loops) if k not in chosen]


@dataclass(frozen=True)
class Threads:
    """A thread for each turn of the `rows` loops. It runs the other loops, and all reductions, in order."""

    rows: tuple[int, ...]
    entries = ("threads",)

    def write(self, entry: str, emitter: Emitter) -> None:
        rows, inner = _parted(emitter, self.rows)
        storing = emitter.storing
        emitter.over_grid(rows, Body(storing.roots, partial(emitter.serially, inner, storing)) if inner else storing)


@dataclass(frozen=True)
class Teams:
    """A team for each turn of the `rows` loops. It shares the row's reductions, and then the other loops.

    The settings are a `TeamShape`, whose spacing is 1 if it `has_neighbours` as members.
    """

    rows: tuple[int, ...]
    has_neighbours: bool
    entries = ("teams",)

    def write(self, entry: str, emitter: Emitter) -> None:
        f, (rows, inner) = emitter.f, _parted(emitter, self.rows)
        in_warps, count = self.has_neighbours and f.unit.target.has_shuffles, emitter.turns(rows, Scope())
        team = WarpTeam(f, emitter.settings[0]) if in_warps else Team(f, *emitter.settings)
        # A team beyond the last row repeats that row, since it must meet the block's barriers.
        scope = emitter.at_turn(rows, f.min(team.number, count - 1), Scope())
        scope.team = team
        emitter.compute(emitter.storing.roots, scope)
        with f.when(team.number < count):
            emitter.spread(inner, emitter.storing, scope.inner(), team.member, team.size)


@dataclass(frozen=True)
class Tiles:
    """A block for each square of the `across` loop and the last one.

    The loads that are `staged` are read along `across` into shared memory, so that all traffic is coalesced.
    """

    across: int
    staged: tuple[int, ...]
    entries = ("tiles",)

    def write(self, entry: str, emitter: Emitter) -> None:
        f, ops, threads = emitter.f, emitter.ops, emitter.f.unit.target.threads
        square, others = _parted(emitter, (self.across, len(emitter.kernel.loops) - 1))
        stops = [emitter.stop(loop, Scope()) for loop in square]
        rest = f.builtin("BLOCK")
        corner: list[Value] = []
        for stop in reversed(stops):
            rest, tile = f.divmod(rest, f.divmod(stop + (TILE - 1), TILE)[0])
            corner.insert(0, tile * TILE)
        outside = emitter.at_turn(others, rest, Scope())
        emitter.compute(emitter.storing.roots, outside)
        # The spare column puts the elements of a column in different banks.
        tiles = {k: f.shared(f.buffer(ops[k].detail).dtype, TILE * (TILE + 1)) for k in self.staged}
        for is_staging in (True, False):
            with f.unrolled(TILE * TILE // threads) as step:
                slow, fast = f.divmod(step * threads + f.builtin("THREAD"), TILE)
                row, column = (fast, slow) if is_staging else (slow, fast)
                turns, slot = (corner[0] + row, corner[1] + column), row * (TILE + 1) + column
                with f.when((turns[0] < stops[0]) & (turns[1] < stops[1])):
                    scope = outside.inner()
                    scope.atoms.update(zip([loop.axis for loop in square], turns, strict=True))
                    for k, elements in tiles.items():
                        if is_staging:
                            elements[slot] = to_memory(f, emitter.load(ops[k], scope), ops[k].dtype)
                        else:
                            scope.values[k] = from_memory(f, elements[slot], ops[k].dtype)
                    if not is_staging:
                        emitter.serially((), emitter.storing, scope)
            if is_staging:
                f.barrier()


@dataclass(frozen=True)
class TeamScan:
    """A team for each chunk of each row of a scan. The combiner must be associative, but need not commute.

    `totals` folds the chunks into the scratch memory, and `scan` starts each chunk from the totals before it.
    The settings are a `TeamShape` and the turns in a chunk, which are whole steps of the team.
    Float sums and products round differently from a scan in order, though alike in every run.
    """

    entries = ("totals", "scan")

    def write(self, entry: str, emitter: Emitter) -> None:
        f, (*rows, last), (store,) = emitter.f, emitter.kernel.loops, emitter.kernel.stores
        op, lanes, totals = emitter.ops[store.value], emitter.lanes[last.axis].turns, f.scratch(0)
        size, spacing, length = emitter.settings
        team, count, stop = Team(f, size, spacing), emitter.turns(rows, Scope()), emitter.stop(last, Scope())
        chunk, row = f.divmod(team.number, count)
        start, scope = chunk * length, emitter.at_turn(rows, row, Scope())
        is_busy = chunk <= f.divmod(stop - 1, length)[0]
        scope.team = team
        emitter.compute(list(op.args), scope)
        scope = scope.inner()
        zero = literal(f, 0, op.dtype)
        carry = Variable(f, zero)

        def combine(x: Value, y: Value) -> Value:
            return emitter.combined(op.primitive, op.dtype, x, y)

        if entry == "scan":
            with f.count(0, f.select(is_busy, chunk, 0)) as earlier:
                total = from_memory(f, totals[earlier * count + row], op.dtype)
                carry.set(emitter.continued(op, earlier > 0, carry.get(), total))
        with f.count_in_step(length, size * lanes) as offset:
            first = f.select(is_busy, start + offset + team.member * lanes, stop)
            running, own = f.private(zero.dtype, lanes, zero), Variable(f, zero)
            with emitter.packed(last, first, list(op.args), (), scope) as (each, lane):
                own.set(emitter.continued(op, lane > 0, own.get(), each.values[op.args[0]]))
                running[lane] = own.get()
            before, total = team.scanned(own.get(), combine)
            has_carry = (offset > 0) | (chunk > 0) if entry == "scan" else offset > 0
            if entry == "scan":
                before = f.choose(team.member > 0, emitter.continued(op, has_carry, carry.get(), before), carry.get())
                with emitter.packed(last, first, [], [store], scope) as (each, lane):
                    each.values[store.value] = emitter.continued(op, first > 0, before, running[lane])
                    emitter.storing.run(each)
            carry.set(emitter.continued(op, has_carry, carry.get(), total))
        if entry == "totals":
            with f.when(is_busy & (team.member == 0)):
                totals[team.number] = to_memory(f, carry.get(), op.dtype)
