"""The parts that every schedule makes a generic kernel's C from: loops, operations, reductions and stores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import reduce
from operator import and_, mul
from typing import Any, Literal, NamedTuple

from ndfuse._backends.accumulate import BLOCK, Accumulator, accumulator
from ndfuse._backends.gpu.c import Elements, Function, Variable
from ndfuse._backends.gpu.team import Team
from ndfuse._backends.placement import batches
from ndfuse._backends.storage import from_memory, literal, rounded, to_memory
from ndfuse._compiler.ir import Kernel, Loop, Op, Store, axes_of, free_axes, looked_up, needed, store_operands
from ndfuse._core.dtypes import BOOL, INT64, DType
from ndfuse._ir.builder import Value
from ndfuse._ir.index import Atom, Axis, Index, Lookup, Quotient, Scaled, Step, unscaled
from ndfuse._ir.primitive import Elementwise


@dataclass
class Scope:
    """What is known at one point of the code. It has a team only where all threads of the block are sure to be."""

    atoms: dict[Atom, Value] = field(default_factory=dict)
    values: dict[int, Value] = field(default_factory=dict)
    team: Team | None = None
    outputs: dict[Store, tuple[Elements, Value]] = field(default_factory=dict)  # lanes of packs that are stored later

    def inner(self) -> Scope:
        return Scope(dict(self.atoms), dict(self.values), None, self.outputs)


class Body(NamedTuple):
    """Work for the inside of some loops."""

    roots: list[int]
    run: Callable[[Scope], None]
    stores: tuple[Store, ...] = ()  # that it makes
    end_block: Callable[[], None] | None = None  # runs after every few turns


class Lanes(NamedTuple):
    """The turns of one loop that a thread takes at once, so that more of its loads are under way together.

    A "pack" is neighbouring turns of the last loop, whose dense accesses are one wide access each. A "whole pack"
    is known to be full and aligned. The other kinds access single elements, in any loop: "near" turns are neighbours,
    and "far" ones are spread evenly over the loop, so that neighbouring threads still take neighbouring turns.
    """

    turns: int
    kind: Literal["pack", "whole pack", "near", "far"] = "pack"


def is_dense(index: Index, axis: Axis, free: Sequence[frozenset[Axis]]) -> bool:
    """Whether neighbouring turns of the axis touch neighbouring elements."""
    rest = Index(0, tuple(term for term in index.terms if term != (axis, 1)))
    return rest.terms != index.terms and axis not in axes_of([rest]).union(*(free[k] for k in looked_up(index)))


class Emitter:
    """`extents` are those that the code may take for constants. `settings` are the schedule's numbers."""

    def __init__(
        self,
        f: Function,
        kernel: Kernel,
        lanes: Mapping[Axis, Lanes],
        extents: Mapping[Axis, int],
        settings: Sequence[Value],
    ) -> None:
        self.f, self.kernel, self.ops, self.lanes, self.settings = f, kernel, kernel.ops, lanes, settings
        self._extents = extents
        self.free = free_axes(self.ops)
        self.storing = Body(store_operands(kernel.stores), self._stores, kernel.stores)
        self._carries = {k: Variable(f, literal(f, 0, op.dtype)) for k, op in enumerate(self.ops) if op.kind == "scan"}

    # Indexes

    def index(self, index: Index, scope: Scope) -> Value:
        """No sum here overflows: the index dtype is chosen to hold them all, and lookups are added as int64."""
        terms = [str(index.constant)] if index.constant else []
        for term, factor in sorted(index.terms, key=lambda term: isinstance(unscaled(term[0]), Lookup)):
            atom = unscaled(term)
            factors = [] if atom is None else [self._atom(atom, scope).code]
            factors += [self.f.number(term.argument).code] if isinstance(term, Scaled) else []
            terms.append(" * ".join(factors if factor == 1 else [str(factor), *factors]))
        return self.f.value(INT64 if looked_up(index) else self.f.unit.signature.index_dtype, " + ".join(terms) or "0")

    def _atom(self, atom: Atom, scope: Scope) -> Value:
        f = self.f
        if isinstance(atom, Lookup):
            return scope.values[atom.position]
        if atom not in scope.atoms:
            if isinstance(atom, Step):
                scope.atoms[atom] = f.cast(self.index(atom.operand, scope) >= 0, f.unit.signature.index_dtype)
            elif isinstance(atom, Quotient):
                operand = self.index(atom.operand, scope)
                sign = operand >> (8 * operand.dtype.itemsize - 1)  # floor(x / d) is ~(~x / d) for a negative x
                scope.atoms[atom] = f.divmod(operand ^ sign, self.index(atom.divisor, scope))[0] ^ sign
        return scope.atoms[atom]

    def _test(self, guards: Sequence[Index], scope: Scope) -> Value:
        return reduce(and_, [self.index(guard, scope) != 0 for guard in guards], self.f.constant(True, BOOL))

    # Loops

    def stop(self, loop: Loop, scope: Scope) -> Value:
        if loop.axis in self._extents:
            return self.f.integer(self._extents[loop.axis])
        return reduce(self.f.min, [self.index(stop, scope) for stop in loop.stops])

    def turns(self, loops: Sequence[Loop], scope: Scope) -> Value:
        return reduce(mul, [self.stop(loop, scope) for loop in loops], self.f.integer(1))

    def at_turn(self, loops: Sequence[Loop], turn: Value, scope: Scope) -> Scope:
        """The scope inside some loops, at a turn that counts in C order."""
        return self._inside(loops, [turn, *(self.stop(loop, scope) for loop in loops[1:])], turn, scope)

    def _inside(self, loops: Sequence[Loop], stops: Sequence[Value], turn: Value, scope: Scope) -> Scope:
        """The first loop's stop is not used."""
        inner = scope.inner()
        for k in reversed(range(1, len(loops))):
            turn, inner.atoms[loops[k].axis] = self.f.divmod(turn, stops[k])
        if loops:
            inner.atoms[loops[0].axis] = turn
        return inner

    def serially(self, loops: Sequence[Loop], body: Body, scope: Scope) -> None:
        """One thread takes every turn, in order."""
        f = self.f
        self.compute(body.roots, scope)
        if not loops:
            body.run(scope)
        elif len(loops) == 1:
            self.spread(loops, body, scope, f.integer(0), f.integer(1))
        else:
            with f.count(0, self.stop(loops[0], scope)) as turn:
                self.serially(loops[1:], body, self.at_turn(loops[:1], turn, scope))

    def over_grid(self, loops: Sequence[Loop], body: Body) -> None:
        """Neighbouring threads take neighbouring turns, and then move on by the size of the grid."""
        self.spread(loops, body, Scope(), *self.f.place_in_grid())

    def spread(self, loops: Sequence[Loop], body: Body, scope: Scope, start: Value, step: Value) -> None:
        """This thread takes every `step`th turn, or pack of turns, from `start`."""
        f = self.f
        self.compute(body.roots, scope)
        laned = next((loop for loop in loops if loop.axis in self.lanes), None)
        if laned is None:
            with self._blocked(start, self.turns(loops, scope), step, BLOCK, body) as turn:
                self.serially((), body, self.at_turn(loops, turn, scope))
            return
        lanes, kind = self.lanes[laned.axis]
        groups = f.divmod(self.stop(laned, scope) + (lanes - 1), lanes)[0]
        stops = [groups if loop is laned else self.stop(loop, scope) for loop in loops]
        with self._blocked(start, reduce(mul, stops), step, BLOCK // lanes, body) as turn:
            inner = self._inside(loops, stops, turn, scope)
            group = inner.atoms.pop(laned.axis)
            if kind == "far":
                self._side_by_side(laned, [group + groups * lane for lane in range(lanes)], body, inner)
            elif kind == "near":
                self._side_by_side(laned, [group * lanes + lane for lane in range(lanes)], body, inner)
            else:
                with self.packed(laned, group * lanes, body.roots, body.stores, inner) as (each, _):
                    body.run(each)

    def _side_by_side(self, loop: Loop, turns: list[Value], body: Body, scope: Scope) -> None:
        """All their loads come first. A turn beyond the end repeats the first, so that no branch parts the loads."""
        f, stop = self.f, self.stop(loop, scope)
        self.compute(body.roots, scope)
        scopes = [self.at_turn([loop], f.choose(x < stop, x, turns[0]) if k else x, scope) for k, x in enumerate(turns)]
        loads = [k for k in needed(self.ops, body.roots, scope.values) if self.ops[k].kind == "load"]
        for roots in (loads, body.roots):
            for each in scopes:
                self.compute(roots, each)
        body.run(scopes[0])
        for turn, each in zip(turns[1:], scopes[1:], strict=True):
            with f.when(turn < stop):
                body.run(each)

    @contextmanager
    def _blocked(self, start: Value, stop: Value, step: Value, length: int, body: Body) -> Iterator[Value]:
        f = self.f
        if body.end_block is None:
            with f.count(start, stop, step) as turn:
                yield turn
            return
        with f.count(start, stop, step * length) as first:
            with f.count(first, f.min(first + step * length, stop), step) as turn:
                yield turn
            body.end_block()

    @contextmanager
    def packed(
        self, loop: Loop, first: Value, roots: list[int], stores: Sequence[Store], scope: Scope
    ) -> Iterator[tuple[Scope, Value]]:
        """Run the block for each lane that is in range, with the roots computed. Dense accesses move whole packs."""
        f, axis, (lanes, kind) = self.f, loop.axis, self.lanes[loop.axis]
        self.compute(roots, scope)
        left = None if kind == "whole pack" else self.stop(loop, scope) - first
        start = self.at_turn([loop], first, scope)
        loaded = {
            k: f.buffer(op.detail).read_pack(self.index(op.at, start), lanes, left)
            for k in needed(self.ops, roots, scope.values)
            if (op := self.ops[k]).kind == "load" and not op.guards
            if is_dense(op.at, axis, self.free) and self.free[k].issubset(start.atoms)
        }
        stored = {store: f.buffer(store.buffer).pack(lanes) for store in stores if is_dense(store.at, axis, self.free)}
        with f.unrolled(lanes) as lane, nullcontext() if left is None else f.when(lane < left):
            each = self.at_turn([loop], first + lane, scope)
            each.values.update((k, from_memory(f, pack[lane], self.ops[k].dtype)) for k, pack in loaded.items())
            each.outputs = {store: (pack, lane) for store, pack in stored.items()}
            self.compute(roots, each)
            yield each, lane
        for store, pack in stored.items():
            f.buffer(store.buffer).write_pack(self.index(store.at, start), lanes, left, pack)

    # Operations

    def compute(self, roots: list[int], scope: Scope) -> None:
        """Emit all that the roots need and that the enclosing loops determine."""
        for batch in batches(self.ops, self.free, roots, scope.atoms, scope.values):
            if self.ops[batch[0]].kind == "reduce":
                self._reduce(batch, scope)
            else:
                scope.values[batch[0]] = self._operation(batch[0], scope)

    def _operation(self, position: int, scope: Scope) -> Value:
        f, op = self.f, self.ops[position]
        match op.kind:
            case "scalar":
                return from_memory(f, f.scalar(op.detail), op.dtype)
            case "literal":
                return literal(f, op.detail, op.dtype)
            case "position":
                return f.cast(self.index(op.at, scope), INT64)
            case "test":
                return self._test(op.guards, scope)
            case "load":
                return self.load(op, scope)
            case "scan":
                carry, x = self._carries[position], scope.values[op.args[0]]
                carry.set(self.continued(op, self.index(op.at, scope) != 0, carry.get(), x))
                return carry.get()
            case _:
                args = [scope.values[k] for k in op.args]
                return rounded(f, self._rule(op.primitive, self.ops[op.args[0]].dtype, *args, *op.detail), op.dtype)

    def load(self, op: Op, scope: Scope) -> Value:
        f, buffer, index = self.f, self.f.buffer(op.detail), self.index(op.at, scope)
        if not op.guards:
            return from_memory(f, buffer[index], op.dtype)
        result = Variable(f, literal(f, 0, op.dtype))
        with f.when(self._test(op.guards, scope)):
            result.set(from_memory(f, buffer[index], op.dtype))
        return result.get()

    def _rule(self, primitive: Elementwise | None, dtype: DType, *args: Any) -> Value:
        assert primitive is not None
        return primitive.rule(dtype)(self.f, *args)

    def combined(self, combiner: Elementwise | None, dtype: DType, x: Value, y: Value) -> Value:
        return rounded(self.f, self._rule(combiner, dtype, x, y), dtype)

    def continued(self, scan: Op, has_started: Value, before: Value, x: Value) -> Value:
        """A scan starts from its first element, since an identity would lose -0.0 or spread a NaN."""
        return self.f.choose(has_started, self.combined(scan.primitive, scan.dtype, before, x), x)

    def _accumulator(self, op: Op) -> Accumulator:
        return accumulator(
            self.f, op, lambda x, y: self._rule(op.primitive, op.dtype, x, y), lambda x: Variable(self.f, x)
        )

    def _reduce(self, positions: list[int], scope: Scope) -> None:
        ops, team = [self.ops[k] for k in positions], scope.team
        totals = [self._accumulator(op) for op in ops]

        def add(inner: Scope) -> None:
            for op, total in zip(ops, totals, strict=True):
                total.add(inner.values[op.args[0]])

        def end_block() -> None:
            for total in totals:
                total.end_block()

        body = Body([op.args[0] for op in ops], add, end_block=end_block if any(op.detail for op in ops) else None)
        if team is None:
            self.serially(ops[0].loops, body, scope)
        else:
            self.spread(ops[0].loops, body, scope, team.member, team.size)
        for position, total in zip(positions, totals, strict=True):
            scope.values[position] = total.finish(team.folded(total.state(), total.merge) if team else total.state())

    def _stores(self, scope: Scope) -> None:
        f = self.f
        for store in self.kernel.stores:
            value, dtype = scope.values[store.value], self.ops[store.value].dtype
            elements, index = scope.outputs.get(store) or (f.buffer(store.buffer), self.index(store.at, scope))
            if store.combiner is not None:
                value = self.combined(store.combiner, dtype, from_memory(f, elements[index], dtype), value)
            elements[index] = to_memory(f, value, dtype)
