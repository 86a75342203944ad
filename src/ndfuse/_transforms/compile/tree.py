"""The tree of static segments joined by decisions. It is immutable: growing it gives a new root.

A stage computes only what its own decision, checks or results need, so work that only a dead branch wants never runs.
What it computes on the way, and a later stage needs, it stores.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import prod

from ndfuse._backends.cpu.memory import POOLED_FROM
from ndfuse._compiler.costs import ROUND_TRIP
from ndfuse._core.devices import CPU
from ndfuse._core.mode import current_mode
from ndfuse._ir.function import Condition, Function, Step
from ndfuse._ir.primitive import Elementwise, Movement, Spec
from ndfuse._ir.primitives.comparison import WHERE
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import ALIAS, IOTA
from ndfuse._transforms.compile.decisions import Search, Test, Values
from ndfuse._transforms.compile.outcome import Effect
from ndfuse._transforms.compile.recording import Leg, Recording
from ndfuse._transforms.compile.segment import Segment, segment_for

MAX_FOLDED_BYTES = 1 << 25


@dataclass(frozen=True, eq=False)
class Stage:
    """One leg of a trace, planned. The segment takes the variables in `reads`, and gives those in `stores`."""

    leg: Leg
    constants: Values
    segment: Segment | None
    reads: tuple[int, ...]
    stores: tuple[int, ...]
    live: frozenset[int] = frozenset()  # what this stage and those after it need from before
    children: dict[Hashable, Stage] = field(default_factory=dict)  # by answer
    effects: Sequence[Effect] = ()  # of a last stage
    partly_written: frozenset[int] = frozenset()  # the inputs that a trace may have written only some elements of


def stages_of(root: Stage) -> list[Stage]:
    """Each comes after its parent."""
    stages = [root]
    for stage in stages:
        stages += stage.children.values()
    return stages


def _replaces_all(recording: Recording, variable: int) -> bool:
    """Whether an array's new value surely comes from a write to all of its elements."""
    step = recording.producers.get(variable)
    while step is not None and step.primitive in (VIEW, ALIAS):
        step = recording.producers.get(step.inputs[0])
    return step is None or (isinstance(step.primitive, Elementwise) and step.primitive is not WHERE)


def _size(spec: Spec | None) -> int:
    return 0 if spec is None else prod(spec.shape) * spec.dtype.itemsize


class _Planner:
    """Shares one trace's steps out among its legs."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.constants = dict(recording.constants)
        self.owners: dict[int, int] = {}  # the stage that computes each variable
        self.stores: list[dict[int, None]] = []
        self.steps: list[list[Step]] = []
        self._costs: dict[int, int] = {}
        for variable, step in recording.producers.items():
            if variable in recording.settled:
                light = isinstance(step.primitive, Elementwise | Movement) or step.primitive is IOTA
                own = 0 if step.primitive is VIEW else step.primitive.cost if light else 2 * ROUND_TRIP
                self._costs[variable] = min(own + sum(self._costs.get(k, 0) for k in step.inputs), 1 << 20)

    def add_stage(self, stored: Iterable[int], tested: Iterable[int]) -> None:
        producers, settled, stage = self.recording.producers, self.recording.settled, len(self.steps)
        stored = [k for k in stored if k in producers]
        steps: dict[int, Step] = {}
        pending = [*stored, *tested]
        self.stores.append({})
        while pending:
            variable = pending.pop()
            step = producers.get(variable)
            if step is None or variable in self.constants or step.outputs[0] in steps or self._folds(variable):
                continue
            if variable in self.owners:
                self.stores[self.owners[variable]][variable] = None
                continue
            if step.primitive is not VIEW and variable not in settled:  # those are free to compute again
                self.owners.update(dict.fromkeys(step.outputs, stage))
            steps[step.outputs[0]] = step
            pending += step.inputs
        self.stores[stage].update((k, None) for k in stored if producers[k].outputs[0] in steps)
        self.steps.append([steps[k] for k in sorted(steps)])

    def _folds(self, variable: int) -> bool:
        """Compute now what depends only on constants, if reading it back costs less."""
        producers = self.recording.producers
        worth = self._costs.get(variable, 0) > ROUND_TRIP and producers[variable].primitive is not VIEW
        if not worth or _size(self.recording.specs[variable]) > MAX_FOLDED_BYTES:
            return False
        steps: dict[int, Step] = {}
        pending = [variable]
        while pending:
            if (k := pending.pop()) not in self.constants and producers[k].outputs[0] not in steps:
                steps[producers[k].outputs[0]] = producers[k]
                pending += producers[k].inputs
        segment, reads = self.segment([steps[k] for k in sorted(steps)], [variable], [], [])
        (self.constants[variable],) = segment.run(*[self.constants[k] for k in reads])
        return True

    def segment(
        self,
        steps: Sequence[Step],
        stores: Sequence[int],
        conditions: Sequence[Condition],
        writes: Sequence[tuple[int, int]],
    ) -> tuple[Segment, tuple[int, ...]]:
        """The steps as a function of the variables that they read. `writes` may happen in place."""
        made = dict.fromkeys(k for step in steps for k in step.outputs)
        used = (*(k for step in steps for k in step.inputs), *(x.variable for x in conditions))
        reads = tuple(dict.fromkeys(k for k in used if k not in made))
        local = {variable: k for k, variable in enumerate((*reads, *made))}
        number = local.__getitem__
        function = Function(
            len(reads),
            tuple(spec for k in local if (spec := self.recording.specs[k]) is not None),
            tuple(x._replace(inputs=(*map(number, x.inputs),), outputs=(*map(number, x.outputs),)) for x in steps),
            tuple(map(number, stores)),
            tuple(x._replace(variable=local[x.variable]) for x in conditions),
        )
        numbers = frozenset(local[k] for k in reads if k in self.recording.launched)
        overwrites = tuple((local[old], stores.index(new)) for old, new in writes if old in local and new in stores)
        return segment_for(function, numbers, overwrites), reads


def _arranged(recording: Recording, in_place: bool) -> list[Leg]:
    """The legs, with checks moved to where they break up no kernel and come before any write in place."""
    legs = [replace(leg) for leg in recording.legs]
    for leg, following in pairwise(legs):
        if isinstance(leg.decision, Test):
            following.conditions = leg.conditions + following.conditions
            following.attempts = leg.attempts + following.attempts
            leg.conditions, leg.attempts = [], []
    return [*legs, Leg()] if in_place and legs[-1].conditions else legs


def _shared_prefix(root: Stage | None, legs: Sequence[Leg]) -> list[Stage] | None:
    """The stages that a new trace passed through, or None if it did other things there."""
    prefix, stage = [], root
    for leg in legs:
        if stage is None:
            break
        if stage.leg.history != leg.history or leg.decision is None:
            return None
        prefix.append(stage)
        stage = stage.children.get(leg.answer)
    return prefix


def grown(root: Stage | None, recording: Recording, effects: Sequence[Effect]) -> Stage:
    """A tree with one more trace. If that contradicts the tree, it is all that is left."""
    # A callback may raise, and must then find the state as it was at that point.
    writes = [] if len(effects) > 1 else [x for x in effects[0].writes if _size(recording.specs[x[0]]) >= POOLED_FROM]
    legs, planner = _arranged(recording, bool(writes)), _Planner(recording)
    prefix = _shared_prefix(root, legs) or []
    results = [k for effect in effects for k in (*effect.template.variables, *(new for _, new in effect.writes))]
    needs = [leg.decision.needs if leg.decision else results if leg is legs[-1] else () for leg in legs]
    for leg, needed in zip(legs, needs, strict=True):
        planner.add_stage([*needed, *leg.attempts], [x.variable for x in leg.conditions])

    child: Stage | None = None
    for k, leg in reversed(list(enumerate(legs))):
        old = prefix[k] if k < len(prefix) else None
        stores = tuple(sorted({*planner.stores[k], *(old.stores if old else ())}))
        segment, reads = None, tuple[int, ...]()
        if stores or leg.conditions:
            segment, reads = planner.segment(planner.steps[k], stores, leg.conditions, () if child else writes)
            if current_mode().device is CPU:
                segment.executable.prepare()
        children = {**(old.children if old else {}), **({leg.answer: child} if child else {})}
        used = {*reads, *needs[k], *(x for step in leg.arithmetic for x in step.inputs)}
        constants = {x: planner.constants[x] for x in used if x in planner.constants}
        made = {*stores, *constants, *(x.output for x in leg.arithmetic)}
        made.update(x for draw in leg.draws for x in (draw.key, draw.counter))
        made.update(leg.decision.results if isinstance(leg.decision, Search) else ())
        live = used.union(*(x.live for x in children.values())) - made
        child = Stage(leg, constants, segment, reads, stores, frozenset(live), children, () if child else effects)
    assert child is not None
    partly = {old for effect in effects for old, new in effect.writes if not _replaces_all(recording, new)}
    return replace(child, partly_written=frozenset(partly.union(root.partly_written if root and prefix else ())))
