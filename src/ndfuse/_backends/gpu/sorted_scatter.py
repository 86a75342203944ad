"""The schedule of a large scatter that combines: sort the turns by the element that they aim at, and fold each run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ndfuse._backends.gpu.c import Variable
from ndfuse._backends.gpu.emit import Body, Emitter, Scope
from ndfuse._backends.gpu.scatter import target_of, turn_of
from ndfuse._backends.storage import from_memory, to_memory
from ndfuse._core.dtypes import INT32
from ndfuse._ir.builder import Value

DIGIT_BITS = 4
DIGITS = 1 << DIGIT_BITS
CHUNK = 1024  # turns of a long run that one thread folds


@dataclass(frozen=True)
class SortedFold:
    """The sort is stable, so a run is in the order of its turns, and results repeat bit for bit.

    `aim` lists the turns, and `count` and `move` make one round of a radix sort. If the combiner `is_associative`,
    `chunks` folds each whole chunk that lies within one run. So a float sum of `CHUNK` terms or more may round
    differently from NumPy's. `fold` folds each run, with one step for such a chunk.

    The setting is the number of rounds. The scratch memory has the targets and the turns, both with two halves that
    the rounds alternate between; each block's count of each digit; two copies of the round's number; and the chunks.
    """

    is_associative: bool
    entries = ("aim", "count", "move", "chunks", "fold")

    def write(self, entry: str, emitter: Emitter) -> None:
        writer = _Writer(emitter)
        if entry == "aim":
            writer.aim()
        elif entry in ("count", "move"):
            writer.sort_round(is_moving=entry == "move")
        elif entry == "fold":
            writer.fold(self.is_associative)
        elif self.is_associative:
            writer.fold_chunks()


class _Writer:
    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.f, (self.store,) = emitter, emitter.f, emitter.kernel.stores
        self.targets, self.turns, self.counts, self.round, self.chunks = map(self.f.scratch, range(5))
        self.count, self.dtype = emitter.turns(emitter.kernel.loops, Scope()), emitter.ops[self.store.value].dtype
        self.sorted_from = (emitter.settings[0] & 1) * self.count
        self.thread, self.threads = self.f.place_in_grid()

    def aim(self) -> None:
        f, emitter = self.f, self.emitter

        def note(scope: Scope) -> None:
            turn = turn_of(emitter, scope)
            self.targets[turn], self.turns[turn] = f.cast(target_of(emitter, scope), self.targets.dtype), turn

        emitter.over_grid(emitter.kernel.loops, Body([], note))
        with f.when(self.thread == 0):
            self.round[f.integer(0)] = f.constant(0, INT32)

    def sort_round(self, *, is_moving: bool) -> None:
        """Each thread has a stretch of the list. Its turns of a digit go after those of all earlier stretches."""
        f, width = self.f, self.f.unit.target.threads
        member, block, blocks = f.builtin("THREAD"), f.builtin("BLOCK"), f.builtin("BLOCKS")
        zero, pitch = f.constant(0, INT32), width + 1  # the spare column puts a column's digits in different banks
        # Each pass reads one copy of the round's number and writes the other, which no block of it reads.
        number = self.round[f.integer(int(is_moving))]
        with f.when(self.thread == 0):
            self.round[f.integer(int(not is_moving))] = number + int(is_moving)
        source = f.cast(number & 1, self.count.dtype) * self.count
        length = f.divmod(self.count - 1, self.threads)[0] + 1
        places = f.shared(INT32, DIGITS * pitch)

        @contextmanager
        def own_stretch() -> Iterator[tuple[Value, Value]]:
            """Gives a position in the list, and this thread's slot for the digit there."""
            with f.count(self.thread * length, f.min((self.thread + 1) * length, self.count)) as k:
                digit = self.targets[source + k] >> f.cast(number * DIGIT_BITS, self.targets.dtype) & (DIGITS - 1)
                yield source + k, f.cast(digit, member.dtype) * pitch + member

        with f.count(0, DIGITS) as digit:
            places[digit * pitch + member] = zero
        with own_stretch() as (_, slot):
            places[slot] = places[slot] + 1
        f.barrier()
        with f.count(member, DIGITS, width) as digit:
            before, everywhere = Variable(f, zero), Variable(f, zero)
            with f.count(0, blocks if is_moving else 0) as other:
                found = self.counts[other * DIGITS + digit]
                before.set(before.get() + f.select(other < block, found, 0))
                everywhere.set(everywhere.get() + found)
            with f.count(digit * pitch, digit * pitch + width) as slot:
                found, places[slot] = places[slot], before.get()
                before.set(before.get() + found)
            if is_moving:
                places[digit * pitch + width] = everywhere.get()
            else:
                self.counts[block * DIGITS + digit] = before.get()
        if not is_moving:
            return
        f.barrier()
        lower = Variable(f, zero)
        with f.count(0, DIGITS) as digit:
            places[digit * pitch + member] = places[digit * pitch + member] + lower.get()
            lower.set(lower.get() + places[digit * pitch + width])
        with own_stretch() as (position, slot):
            place = f.cast(places[slot], source.dtype) + (self.count - source)
            places[slot] = places[slot] + 1
            self.targets[place], self.turns[place] = self.targets[position], self.turns[position]

    def _target(self, position: Value) -> Value:
        """At a position in the sorted list, or -1 beyond its ends."""
        inside = self.f.min(self.f.max(position, 0), self.count - 1)
        return self.f.select(inside == position, self.targets[self.sorted_from + inside], -1)

    def _value(self, position: Value) -> Value:
        turn = self.f.cast(self.turns[self.sorted_from + position], self.count.dtype)
        scope = self.emitter.at_turn(self.emitter.kernel.loops, turn, Scope())
        self.emitter.compute([self.store.value], scope)
        return scope.values[self.store.value]

    def _add(self, total: Variable, x: Value) -> None:
        total.set(self.emitter.combined(self.store.combiner, self.dtype, total.get(), x))

    def fold_chunks(self) -> None:
        f = self.f
        with f.count(self.thread, f.divmod(self.count, CHUNK)[0], self.threads) as chunk:
            first = chunk * CHUNK
            with f.when(self._target(first) == self._target(first + (CHUNK - 1))):
                total = Variable(f, self._value(first))
                with f.count(first + 1, first + CHUNK) as position:
                    self._add(total, self._value(position))
                self.chunks[chunk] = to_memory(f, total.get(), self.dtype)

    def fold(self, has_chunks: bool) -> None:
        f, result = self.f, self.f.buffer(self.store.buffer)
        with f.count(self.thread, self.count, self.threads) as first:
            target = self._target(first)
            with f.when(self._target(first - 1) != target):
                position, total = Variable(f, first), Variable(f, from_memory(f, result[target], self.dtype))
                with f.repeat(lambda: self._target(position.get()) == target):
                    here = position.get()
                    if has_chunks:
                        chunk, place = f.divmod(here, CHUNK)
                        with f.when(place == 0), f.when(self._target(here + (CHUNK - 1)) == target):
                            self._add(total, from_memory(f, self.chunks[chunk], self.dtype))
                            position.set(here + CHUNK)
                    with f.when(position.get() == here):
                        self._add(total, self._value(here))
                        position.set(here + 1)
                result[target] = to_memory(f, total.get(), self.dtype)
