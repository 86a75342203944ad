"""Tracing code that runs never, once or many times, into a function that has no effects and raises nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from ndfuse._core.dtypes import BOOL, HostArray
from ndfuse._core.errors import TraceError
from ndfuse._core.mode import changed_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import keeper, placeholder
from ndfuse._ir.function import Function, Tracer
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Typed
from ndfuse._ir.primitives.sources import CONSTANT
from ndfuse._ir.recorder import Check, Equation
from ndfuse._runtime.checks import enforce
from ndfuse._runtime.executable import MAX_PLANS
from ndfuse._transforms.compile.segment import segment_for
from ndfuse._transforms.draws import DrawingTracer, Position


def _is_integer(x: Node) -> bool:
    """Unsigned constants do not count: a random stream's key and counter change when a compiled function replays."""
    return x.primitive is CONSTANT and x.dtype.kind in "bi"


class BodyTracer(Tracer):
    """Records all that a body does, so that none of it happens unless the body runs."""

    conditional = True

    def __init__(self, examples: Sequence[Typed]) -> None:
        super().__init__([placeholder(x.shape, x.dtype) for x in examples], everything=True)
        self.abstract = True
        self._integers: dict[Any, Node] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        with changed_mode(lazy=True), super().recording():
            yield

    def record(self, equation: Equation) -> None:
        super().record(equation._replace(inputs=tuple(map(self._shared, equation.inputs))))
        for node in equation.outputs:
            if not node.is_abstract:
                node.depth = 0  # or a long chain from captured arrays would be cut, and so computed

    def _shared(self, x: Node) -> Node:
        """One node for equal integers. Each is an operand of the construct, and indexing brings them by the dozen."""
        return self._integers.setdefault((x.dtype, *x.params), x) if _is_integer(x) else x

    def check(self, check: Check) -> None:
        for recorder in self.inner_recorders():
            recorder.check(check)
        if not self.is_left_to_inner(check):
            self.checks.append(check)

    def take_checks(self) -> list[Check]:
        """The checks so far, one for each message, which the caller must turn into results."""
        checks, self.checks = self.checks, []
        conditions = defaultdict(list)
        for condition, error, message in checks:
            conditions[error, message].append(condition)
        with self.recording():
            return [Check(reduce(and_, alike), *failure) for failure, alike in conditions.items()]


def enforced(results: Sequence[Node], checks: Sequence[Check], conditions: Sequence[Node]) -> list[Node]:
    """The results of a construct, once its results for the body's checks have been enforced."""
    kept = keeper([*results, *conditions])
    for check, condition in zip(checks, conditions, strict=True):
        enforce(check._replace(condition=condition))
    return list(kept.inputs[: len(results)])


class Loop(NamedTuple):
    """A loop's body, which maps (*initial, *items, *fixed) to the next of `initial` and then any other results.

    `initial` has the carries that change, a counter for each random stream, and a flag for each check.
    """

    body: Function
    initial: list[Node]
    fixed: list[Node]
    carry: list[Node | None]  # the caller's, with None for those that change
    checks: list[Check]

    def finish(self, results: Sequence[Node]) -> list[Node]:
        """The caller's last carry and the other results, from those of the primitive."""
        count, changed = len(self.initial), iter(results)
        carry = [next(changed) if x is None else x for x in self.carry]
        return enforced([*carry, *results[count:]], self.checks, results[count - len(self.checks) : count])


class LoopTracer(BodyTracer, DrawingTracer):
    """Its arguments stand for a carry and for one item of each sequence."""

    def __init__(self, call: str, carry: Sequence[Node], items: Sequence[Typed] = ()) -> None:
        super().__init__([*carry, *items])
        self.call, self.carry = call, list(carry)
        self.keep(carry)

    def drew(self, stream: Any, count: int, operands: tuple[Node, Node] | None) -> None:
        if stream.born > self.start:
            raise TraceError(
                f"{self.call}: the body seeds a random generator, so every turn would get the same numbers; "
                "do that before the loop"
            )

    def loop(self, outputs: Sequence[Node], starts: Sequence[Position]) -> Loop:
        """The loop that gives the next carry and other outputs, and draws from `starts` on, one for each stream.

        The draws from NumPy's generators are the items of some last sequences.
        """
        count, checks, shares = len(self.carry), self.take_checks(), self.draws.shares.values()
        changing = [k for k in range(count) if outputs[k] is not self.arguments[k]]
        read = {*outputs[count:], *(outputs[k] for k in changing), *(x for e in self.equations for x in e.inputs)}
        steady = [k for k in range(count) if k not in changing and self.arguments[k] in read]
        flags = [placeholder((), BOOL) for _ in checks]
        with self.recording():
            results = [outputs[k] for k in changing]
            results += [share.start.counter + share.words for share in shares]
            results += [flag & check.condition for flag, check in zip(flags, checks, strict=True)]
        carried, items = self.arguments[:count], [*self.arguments[count:], *self.draws.host_values]
        keys, counters = [share.start.key for share in shares], [share.start.counter for share in shares]
        self.set_arguments(
            [*(carried[k] for k in changing), *counters, *flags, *items, *(carried[k] for k in steady), *keys]
        )
        body, captured = self.function([*results, *outputs[count:]])
        initial = [*(self.carry[k] for k in changing), *(start.counter for start in starts)]
        initial += [nodes.number(True, BOOL) for _ in checks]
        fixed = [*(self.carry[k] for k in steady), *(start.key for start in starts), *captured]
        return Loop(body, initial, fixed, [None if k in changing else x for k, x in enumerate(self.carry)], checks)


def settled_carries(body: Function, carries: int, start: set[int], **options: Any) -> set[int]:
    """`body.dependents` after any number of turns, each of which hands its first outputs to the next."""
    found = body.dependents(start, **options)
    while more := {k for k in range(carries) if body.outputs[k] in found} - found:
        found = body.dependents(found | more, **options)
    return found


@lru_cache(maxsize=MAX_PLANS)
def without_repeats(body: Function) -> Function:
    """Equal steps become one. A plan shares them too, but then never writes over what they read."""
    first: dict[tuple[Any, ...], int] = {}
    twins: dict[int, int] = {}
    steps = []
    for step in body.steps:
        steps.append(step._replace(inputs=tuple(twins.get(k, k) for k in step.inputs)))
        if not step.several:
            twins[step.outputs[0]] = first.setdefault((step.primitive, steps[-1].inputs, step.params), step.outputs[0])
    return replace(body, steps=tuple(steps))


def turn_for(body: Function, carries: int) -> Callable[..., list[HostArray]]:
    """One turn, on C-contiguous arrays. It may write the next carry over the one that it is given."""
    return segment_for(without_repeats(body), frozenset(), tuple((k, k) for k in range(carries))).run


def own_copies(arrays: Sequence[HostArray]) -> list[HostArray]:
    return [np.array(x, order="C") for x in arrays]


def dense(arrays: Sequence[HostArray]) -> list[HostArray]:
    return [np.asarray(x, order="C") for x in arrays]
