"""Schedules for turns that may write the same element. Each gives exactly what running them in order would."""

from __future__ import annotations

from dataclasses import dataclass

from ndfuse._backends.gpu.c import Variable
from ndfuse._backends.gpu.emit import Body, Emitter, Scope
from ndfuse._backends.storage import from_memory, to_memory
from ndfuse._compiler.ir import looked_up
from ndfuse._core import dtypes
from ndfuse._core.dtypes import INT32
from ndfuse._ir.builder import Value

END = 2**31 - 1  # of a list; it sorts after every turn
COLLECTED = 32  # copies that one thread adds up
LONGEST_LIST = 16  # that is searched for each turn in order


def target_of(emitter: Emitter, scope: Scope) -> Value:
    (store,) = emitter.kernel.stores
    emitter.compute(looked_up(store.at), scope)
    return emitter.index(store.at, scope)


def turn_of(emitter: Emitter, scope: Scope) -> Value:
    turn = emitter.f.integer(0)
    for loop in emitter.kernel.loops:
        turn = turn * emitter.stop(loop, scope) + scope.atoms[loop.axis]
    return emitter.f.cast(turn, INT32)


@dataclass(frozen=True)
class AtomicSum:
    """Integers wrap, so their sum is the same in any order.

    Many turns that aim at few elements would queue for them. If it `has_copies`, each thread adds to one of several
    copies in the scratch memory, which `collect` then adds up. The settings are the copies and the elements of each.
    """

    has_copies: bool

    @property
    def entries(self) -> tuple[str, ...]:
        return ("zero", "add", "collect") if self.has_copies else ("add",)

    def write(self, entry: str, emitter: Emitter) -> None:
        f, (store,) = emitter.f, emitter.kernel.stores
        bits = dtypes.unsigned_dtype(emitter.ops[store.value].dtype)
        thread, threads = f.place_in_grid()

        def add_at(address: str, x: Value) -> None:
            f.line(f"ATOMIC_ADD_{f.type(bits)}((GLOBAL {f.type(bits)}*){address}, {f.cast(x, bits).code});")

        def add(scope: Scope) -> None:
            target, memory = target_of(emitter, scope), f.scratch(0) if self.has_copies else f.buffer(store.buffer)
            if self.has_copies:
                target += f.cast(f.divmod(thread, emitter.settings[0])[1] * emitter.settings[1], target.dtype)
            add_at(memory.address(target), scope.values[store.value])

        if entry == "add":
            emitter.over_grid(emitter.kernel.loops, Body(emitter.storing.roots, add))
            return
        (copies, elements), scratch = emitter.settings, f.scratch(0)
        if entry == "zero":
            with f.count(thread, copies * elements, threads) as k:
                scratch[k] = f.constant(0, scratch.dtype)
            return
        with f.count(thread, f.divmod(copies, COLLECTED)[0] * elements, threads) as k:
            (group, element), total = f.divmod(k, elements), Variable(f, f.constant(0, scratch.dtype))
            with f.count(group * COLLECTED, (group + 1) * COLLECTED) as copy:
                total.set(total.get() + scratch[copy * elements + element])
            with f.when(total.get() != 0):  # the bound on the elements may lie beyond the buffer
                add_at(f.buffer(store.buffer).address(element), total.get())


@dataclass(frozen=True)
class LastWriter:
    """The latest turn that aims at an element claims it, in scratch memory that has a place for each element."""

    entries = ("clear", "claim", "assign")

    def write(self, entry: str, emitter: Emitter) -> None:
        f, claims = emitter.f, emitter.f.scratch(0)

        def run(scope: Scope) -> None:
            target, turn = target_of(emitter, scope), turn_of(emitter, scope)
            if entry == "clear":
                claims[target] = f.constant(0, INT32)
            elif entry == "claim":
                f.line(f"ATOMIC_MAX({claims.address(target)}, {turn.code});")
            else:
                with f.when(claims[target] == turn):
                    emitter.serially((), emitter.storing, scope.inner())

        emitter.over_grid(emitter.kernel.loops, Body([], run))


@dataclass(frozen=True)
class OrderedFold:
    """For small scatters. The turns that aim at an element link themselves into a list, and one of them folds it.

    The scratch memory has a head for each element and a link for each turn. A list is in no order, so each step
    searches it for the next turn. If it is long, it is quicker to look through all the turns.
    """

    entries = ("clear", "chain", "fold")

    def write(self, entry: str, emitter: Emitter) -> None:
        f, heads, links = emitter.f, emitter.f.scratch(0), emitter.f.scratch(1)

        def run(scope: Scope) -> None:
            target, turn = target_of(emitter, scope), turn_of(emitter, scope)
            if entry == "clear":
                heads[target] = f.constant(END, INT32)
            elif entry == "chain":
                links[turn] = f.value(INT32, f"ATOMIC_EXCHANGE({heads.address(target)}, {turn.code})")
            else:
                with f.when(heads[target] == turn):
                    self._fold(emitter, target, turn)

        emitter.over_grid(emitter.kernel.loops, Body([], run))

    @staticmethod
    def _fold(emitter: Emitter, target: Value, head: Value) -> None:
        f, loops, (store,) = emitter.f, emitter.kernel.loops, emitter.kernel.stores
        links, result, dtype = f.scratch(1), f.buffer(store.buffer), emitter.ops[store.value].dtype
        count, end = emitter.turns(loops, Scope()), f.constant(END, INT32)
        link, length = Variable(f, head), Variable(f, f.integer(0))
        with f.repeat(lambda: (link.get() != END) & (length.get() <= LONGEST_LIST)):
            link.set(links[link.get()])
            length.set(length.get() + 1)
        turn, total = Variable(f, f.constant(-1, INT32)), Variable(f, from_memory(f, result[target], dtype))

        def advance() -> Value:
            last = turn.get()
            turn.set(last + 1)
            with f.when(length.get() <= LONGEST_LIST):
                link.set(head)
                turn.set(end)
                with f.repeat(lambda: link.get() != END):
                    turn.set(f.select(link.get() > last, f.min(link.get(), turn.get()), turn.get()))
                    link.set(links[link.get()])
            return f.cast(turn.get(), count.dtype) < count

        with f.repeat(advance):
            scope = emitter.at_turn(loops, f.cast(turn.get(), count.dtype), Scope())
            with f.when(target_of(emitter, scope) == target):
                emitter.compute([store.value], scope)
                total.set(emitter.combined(store.combiner, dtype, total.get(), scope.values[store.value]))
        result[target] = to_memory(f, total.get(), dtype)
