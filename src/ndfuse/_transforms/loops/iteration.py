"""Reading `for` and `while`. A loop over single elements also gets a version without checks, perhaps on threads."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from ndfuse._core.dtypes import BOOL, INT64
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.bounds import Nest
from ndfuse._transforms.loops.code import Int
from ndfuse._transforms.loops.definition import Loop, Names, Unreadable, assigned_in, loops_in
from ndfuse._transforms.loops.expressions import Expressions
from ndfuse._transforms.loops.forms import ArrayForm
from ndfuse._transforms.loops.scope import Findings, Join, Scope
from ndfuse._transforms.loops.sequences import item_at, length_of, sequence
from ndfuse._transforms.loops.sharing import Written, share_turns
from ndfuse._transforms.loops.storing import same_extent
from ndfuse._transforms.loops.turns import OPERATION_WORK, turn_work
from ndfuse._transforms.loops.values import Items, View, has_list, identity

UNKNOWN_TURNS = 32  # a guess
MOST_WORK = 1 << 30  # estimates stop here, so that their products cannot overflow
LONGEST_UNPOLLED = 1 << 27  # turns of an innermost loop, which would not be vectorised if it looked for signals


class Body(Protocol):
    """The reader of the function that a loop is in."""

    scope: Scope
    expressions: Expressions
    jumps: list[tuple[Join, Join]]  # where `break` and `continue` lead, for each loop that is open

    def block(self, statements: Sequence[ast.stmt]) -> bool: ...

    def unpack(self, target: ast.expr, value: Any, following: Sequence[ast.stmt], live: Names) -> None: ...


@dataclass
class Nesting:
    """The loops that are open, in all functions. `inner_work` has, for each, the work of the loops in one turn."""

    findings: Findings
    inner_work: list[list[Int]] = field(default_factory=lambda: [[]])
    is_parallel: bool = False
    is_fallback: bool = False
    skips: int = 0  # of statements that are left to Python


@contextmanager
def _cycle(body: Body, node: Loop, findings: Findings) -> Iterator[Join]:
    """The head of a loop. Its variables have the forms of earlier passes, and a new form calls for another pass."""
    scope = body.scope
    forms = findings.heads.setdefault((*scope.path, node), {})
    head = Join(scope, assigned_in(node), scope.definition.between_turns[node], forms)
    head.arrive()
    head.enter()
    before = dict(forms)
    with scope.w.code.branch():
        yield head
    findings.has_new_forms |= forms != before


def _otherwise(body: Body, node: Loop, label: str, values: dict[str, Any], after: Join) -> None:
    """The way out of a loop that no `break` has ended."""
    scope = body.scope
    scope.w.code.begin(label)
    scope.values = values
    scope.abandon()
    if body.block(node.orelse):
        after.arrive()


def read_while(body: Body, node: ast.While, nesting: Nesting) -> bool:
    scope, w = body.scope, body.scope.w
    code, definition = w.code, scope.definition
    scope.commit(definition.before[node])
    after, done = Join(scope, assigned_in(node), definition.after[node]), code.label()
    nesting.inner_work[-1].append(UNKNOWN_TURNS * turn_work(node))
    passes = w.passes
    code.depth += 1
    with w.attributes.during(code, (*scope.path, node)), w.uncertain(), _cycle(body, node, nesting.findings) as head:
        scope.enter(node)
        code.count_turn(turn_work(node) // OPERATION_WORK)
        w.fuel.spend(code, turn_work(node))
        w.fuel.poll(code, is_innermost=not any(loops_in(node)))
        holds = body.expressions.condition(node.test)
        scope.commit(definition.between_turns[node])
        values = dict(scope.values)
        if holds is not True:
            code.unless(holds, done)
        body.jumps.append((after, head))
        with code.branch():
            if body.block(node.body):
                head.arrive()
        body.jumps.pop()
        if holds is not True:
            _otherwise(body, node, done, values, after)
    code.depth -= 1
    w.has_scalar_while |= w.passes == passes
    return after.enter()


class ForLoop:
    def __init__(self, body: Body, node: ast.For, nesting: Nesting, source: Any = None) -> None:
        """`source` is given if Python has evaluated the header."""
        self._body, self._node, self._nesting = body, node, nesting
        scope = self._scope = body.scope
        w = self._w = scope.w
        self._key = (*scope.path, node)
        scope.commit(scope.definition.before[node])
        scope.enter(node)
        self._source: View | Items = sequence(w, source or body.expressions.source(node.iter))
        if nesting.findings.skipped and has_list(self._source):  # those statements could change it
            raise Unreadable("goes through a list")
        self._check_unpacking(node.target, self._source)
        self._length = length_of(w, self._source)
        w.held += w.slots.store(w.code, self._key, self._source, is_visible=scope.is_visible)
        scope.commit(scope.definition.before[node])
        self._after = Join(scope, assigned_in(node), scope.definition.after[node])
        self._is_innermost = not any(loops_in(node))

    def _check_unpacking(self, target: ast.expr, source: Any) -> None:
        """The length of an array's rows is checked now, since a turn may not fail before its first statement."""
        parts: Sequence[ast.expr] = getattr(target, "elts", ())
        kind = getattr(source, "kind", None)
        if isinstance(source, View) and parts and source.ndim > 1:
            same_extent(self._w.code, source.shape[1], len(parts))
        elif kind is reversed:
            self._check_unpacking(target, source.parts[0])
        elif kind is enumerate or kind is zip:
            for pair in zip(parts[kind is enumerate :], source.parts, strict=False):
                self._check_unpacking(*pair)

    def read(self) -> bool:
        w, nesting, findings = self._w, self._nesting, self._nesting.findings
        passes, is_scalar = w.passes, findings.scalar.get(self._key)
        # Nothing can be proved beforehand of arrays that change places from turn to turn.
        carried = (form for forms in findings.heads.get(self._key, {}).values() for form in forms)
        is_steady = not any(isinstance(form, ArrayForm) for form in carried) and not w.attributes.has_arrays(self._key)
        with w.attributes.during(w.code, self._key):
            if is_scalar and is_steady and w.code.nest is None and (self._is_innermost or not nesting.is_fallback):
                self._both_versions()
            else:
                self._one_version(is_outermost=False)
        if (was_scalar := w.passes == passes and not self._node.orelse) != is_scalar and is_scalar is not False:
            findings.scalar[self._key] = was_scalar
            findings.has_new_plans |= bool(was_scalar or is_scalar)
        return self._after.enter()

    def _both_versions(self) -> None:
        code, scope, nesting = self._w.code, self._scope, self._nesting
        mark, checked, values, exit = code.mark(), code.label(), dict(scope.values), code.exit
        is_proved = mark.promise(BOOL)
        code.unless(is_proved, checked)
        nest = code.nest = Nest(mark)
        with code.branch():
            self._one_version(is_outermost=not nesting.is_fallback)
        with mark.revisited():
            mark.keep(is_proved, code.truth(code.both(*nest.conditions)))
        code.nest = None
        code.begin(checked)
        scope.values, code.exit = values, exit
        was_fallback, nesting.is_fallback = nesting.is_fallback, True
        with code.branch():
            self._one_version(is_outermost=False)
        nesting.is_fallback = was_fallback

    def _one_version(self, *, is_outermost: bool) -> None:
        w, nesting, findings = self._w, self._nesting, self._nesting.findings
        code, nest = w.code, w.code.nest
        if nest is None:
            self._turns(0, self._length, self._after, [])
            return
        accesses, size, counters = len(nest.accesses), len(code.types), list[Int]()
        work, is_parallel = nest.mark.promise(INT64), findings.parallel.get(self._key) and not nesting.is_parallel
        is_parallel = is_parallel and not code.is_taping
        nesting.inner_work.append([])
        draws = w.draws
        needs_serial = not is_parallel or self._on_threads(work, counters)
        size, departures = len(code.types) - size, self._after.arrivals + nesting.skips
        inner = nesting.inner_work.pop()
        if needs_serial:
            first, accesses, counters = len(code.types), len(nest.accesses), []
            nesting.inner_work.append([])
            was_parallel, nesting.is_parallel = nesting.is_parallel, bool(nesting.is_parallel or is_parallel)
            self._turns(0, self._length, self._after, counters)
            size, inner, nesting.is_parallel = len(code.types) - first, nesting.inner_work.pop(), was_parallel
            departures += 1
        self._estimate(nest, work, size, inner)
        is_independent = (
            (is_outermost or bool(inner))
            and self._after.arrivals + nesting.skips == departures
            and w.draws == draws
            and not w.attributes.by_loop[self._key]
            and not any(isinstance(x, ast.Return) for x in ast.walk(self._node))
            and not assigned_in(self._node) & self._scope.definition.between_turns[self._node]
            and any(x.is_write for x in nest.accesses[accesses:])
            and nest.rivals(nest.accesses[accesses:], counters, code.depth) is not None
        )
        if (is_parallel and not is_independent) or (is_independent and self._key not in findings.parallel):
            findings.parallel[self._key], findings.has_new_plans = is_independent, True

    def _estimate(self, nest: Nest, work: Value, size: int, inner: Sequence[Int]) -> None:
        """Give `work` its value, that of one turn, and tell the loop around this one the work of all."""
        turns = nest.reach(self._length)
        with nest.mark.revisited() as code:
            each = code.lesser(code.total([size + 1, *inner]), MOST_WORK)
            nest.mark.keep(work, code.word(each))
            count = UNKNOWN_TURNS if turns is None else code.greater(turns[1], 0)
            self._nesting.inner_work[-1].append(code.lesser(code.multiply(count, each), MOST_WORK))

    def _on_threads(self, work: Value, counters: list[Int]) -> bool:
        w, scope, nesting = self._w, self._scope, self._nesting
        values, was_visible, nest = dict(scope.values), scope.is_visible, w.code.nest
        assert nest is not None

        depth = w.code.depth

        def turns(start: Int, stop: Int) -> Written:
            scope.is_visible, nesting.is_parallel, first = False, True, len(nest.accesses)
            end = Join(scope, frozenset(), frozenset())
            self._turns(start, stop, end, counters)
            end.enter()
            scope.is_visible, nesting.is_parallel, scope.values = was_visible, False, dict(values)
            accesses = nest.accesses[first:]
            views = {identity(x.box.parent): x.box.parent for x in accesses if x.is_write}
            return Written(list(views.values()), nest.rivals(accesses, counters, depth) or [])

        scope.enter(self._node)
        needs_serial = share_turns(w, self._length, work, turns, self._after.arrive)
        scope.values = values
        return needs_serial

    def _turns(self, start: Int, stop: Int, after: Join, counters: list[Int]) -> None:
        w, scope, node, body = self._w, self._scope, self._node, self._body
        code, live = w.code, scope.definition.before[node.body[0]]
        nest, done = code.nest, code.label()
        code.depth += 1
        turns = nest and nest.reach(self._length)
        is_polled = not (turns and self._is_innermost)
        if nest and turns and not is_polled:
            with nest.mark.revisited() as first:
                nest.conditions.append(first.is_less(turns[1], LONGEST_UNPOLLED))
            w.fuel.spend(code, code.multiply(self._length, turn_work(node)))

        def store(position: Int) -> None:
            w.slots.store_counter(code, self._key, code.word(position), is_visible=scope.is_visible)

        store(code.add(start, -1))
        with _cycle(body, node, self._nesting.findings) as head:
            position, values = code.word(code.add(w.slots.load_counter(code, self._key), 1)), dict(scope.values)
            code.unless(code.is_less(position, stop), done)
            with code.branch():
                store(position)
                code.count_turn(turn_work(node) // OPERATION_WORK)
                counters.append(position)
                if nest:
                    nest.count(position, 0, code.add(self._length, -1))
                scope.forbid_exits()
                body.unpack(node.target, item_at(w, self._source, position, counters), (), live)
                scope.commit(live)
                scope.enter(node.body[0])
                if is_polled:
                    w.fuel.spend(code, turn_work(node))
                    w.fuel.poll(code, is_bounded=bool(turns), is_innermost=self._is_innermost)
                body.jumps.append((after, head))
                if body.block(node.body):
                    head.arrive()
                body.jumps.pop()
            _otherwise(body, node, done, values, after)
        code.depth -= 1
