"""A tree as one generated function, which runs in place of the user's. Nothing changes until the last check has passed.

This is the general form, which takes a `Call` that has been keyed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ndfuse._array.demands import evaluate_arrays
from ndfuse._core.errors import TraceError
from ndfuse._transforms.compile import outcome
from ndfuse._transforms.compile.arguments import Inputs
from ndfuse._transforms.compile.callback import callback
from ndfuse._transforms.compile.decisions import Observation, Test
from ndfuse._transforms.compile.guards import value_key
from ndfuse._transforms.compile.memory import Memory, Snapshot
from ndfuse._transforms.compile.recording import give_back
from ndfuse._transforms.compile.source import Source, listed
from ndfuse._transforms.compile.tree import Stage, stages_of


class Miss(NamedTuple):
    """Why a replay stopped, having changed nothing. With no reason, it met an error that the function should raise."""

    reason: str | None


def general_replay(root: Stage, inputs: Inputs) -> Callable[[Inputs], Any]:
    """The function that gives a call's result, or a `Miss`."""
    return Writer(inputs).general(root)


def _write_all(writes: list[tuple[Memory, Any]]) -> None:
    """They are not in the function's order, so after an interrupt either all are done or none is."""
    for memory, _ in writes:
        memory.before_write()
    all_or_none([(memory.write, value) for memory, value in writes])


def all_or_none(writes: list[tuple[Callable[[Any], None], Any]]) -> None:
    """Give each function its value. An interrupt may make one get it twice."""
    try:
        _take_each(writes)
    finally:
        _take_each(writes)


def _take_each(left: list[tuple[Callable[[Any], None], Any]]) -> None:
    while left:
        write, value = left[-1]
        write(value)
        left.pop()


def _call_back_midway(effect: outcome.Effect, arguments: Any, inputs: Inputs) -> None:
    """The rest of the function has been computed already, so it is an error if the callback changes what that used."""
    assert effect.callback is not None
    snapshots = [Snapshot(x.array) for k in effect.later_inputs for x in inputs[k].members]
    snapshots += map(Snapshot, effect.later_operands)
    callback(effect.callback, *arguments[0], **arguments[1])
    if not inputs.state.holds():
        what = f"`{inputs.state.changed_place()}`"
    elif changed := [x.array for x in snapshots if x.has_changed()]:
        what = f"an array of shape {changed[0].shape}"
    else:
        return
    raise TraceError(
        f"compile(strict=True): a callback changed {what}, which the function goes on to use; "
        "leave out `strict`, or change it outside"
    )


class Writer(Source):
    """Variable `k` is `v{k}`, or `c{-k}` if it is captured. To `break` is to miss."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self._inputs, self._call, self._state = inputs, inputs.call, inputs.state

    def general(self, root: Stage) -> Callable[..., Any]:
        captured = {k: self._state.captured[k] for k in sorted(root.live) if k < 0}
        self.add(f"taken, miss = [], {self.name(Miss(None))}")
        with self.block("while True"):
            self._may_fail(
                [
                    f"{self.name(evaluate_arrays)}({self.name(list(captured.values()))})",
                    *(f"{named(k)} = inputs[{k}].read()" for k in (*captured, *range(len(self._call.memories)))),
                    *(f"{named(k)} = inputs.call.leaves[{position}]" for k, position in self._inputs.numbers.items()),
                ]
            )
            self._stages(root)
        self.add(f"{self.name(give_back)}(taken)", "return miss")
        return self.function("inputs")

    def _stages(self, root: Stage) -> None:
        """They come one after another, and not nested, since Python limits the depth of its blocks."""
        numbers = {stage: k for k, stage in enumerate(stages_of(root))}
        self._stage(root, numbers)
        for parent in numbers:
            for child in parent.children.values():
                with self.block(f"if at == {numbers[child]}"):
                    dead = {*parent.stores, *parent.live}.difference(child.live, range(len(self._call.memories)))
                    self.add(*(f"{named(k)} = None" for k in sorted(dead)))
                    self._stage(child, numbers)

    def _stage(self, stage: Stage, numbers: dict[Stage, int]) -> None:
        leg, name = stage.leg, self.name
        for stream_in_use, words, key, counter in leg.draws:
            self._miss_if(f"(stream := {name(stream_in_use)}()) is None", "a generator now draws NumPy's numbers")
            self.add(f"v{key}, v{counter} = stream.take({words})", f"taken.append((stream, v{counter}, {words}))")
        self._may_fail([f"v{k} = {name(f)}({listed(self._values(stage, x))})" for f, x, k in leg.arithmetic])
        if stage.segment and stage.segment.overwrites:
            self._write_in_place(stage)
        elif stage.segment:
            lines = [*self._execution(stage, "[]"), *self._outputs(stage)]
            self._may_fail(lines) if stage.segment.can_fail else self.add(*lines)
        for effect in stage.effects:
            if not (stage.segment and stage.segment.overwrites):
                self.add(*self._before_writes(effect), *self._writes(effect))
            self._deliver(stage, effect)
        if stage.children:
            children = {answer: numbers[child] for answer, child in stage.children.items()}
            self._answer(stage)
            self.add(f"at = {name(children)}.get(answer)")
            self._miss_if("at is None", f"{leg.decision and leg.decision.line} got a new answer")

    def _miss_if(self, condition: str, reason: str) -> None:
        self.add(f"if {condition}: miss = {self.name(Miss(reason))}; break")

    def _answer(self, stage: Stage) -> None:
        match decision := stage.leg.decision:
            case None:  # the stage only makes the checks that must come before writes in place
                self.add("answer = None")
            case Observation((variable,)):
                self.add(f"answer = {named(variable)}.tobytes()")
            case Test((variable,)):
                self.add(f"answer = {self.name(value_key)}({named(variable)})")
            case _:
                results = (f"v{k} = found[{k}]" for k in getattr(decision, "results", ()))
                self.add(f"found = {self._table(stage, decision.needs)}")
                self._may_fail([f"answer = {self.name(decision.answer)}(found)", *results])

    def _values(self, stage: Stage, variables: Sequence[int]) -> list[str]:
        return [self.name(stage.constants[k]) if k in stage.constants else named(k) for k in variables]

    def _table(self, stage: Stage, variables: Sequence[int]) -> str:
        return f"{{{listed(f'{k}: {x}' for k, x in zip(variables, self._values(stage, variables), strict=True))}}}"

    def _may_fail(self, lines: Sequence[str]) -> None:
        """An error is left to the function itself, which raises it at the user's line."""
        if lines:
            with self.block("try"):
                self.add(*lines)
            self.add("except MemoryError: raise", f"except Exception: miss = {self.name(Miss(None))}; break")

    def _write_in_place(self, stage: Stage) -> None:
        """Once the segment has ended some writes are done, and so the others must follow, whatever is raised."""
        (effect,), segment = stage.effects, stage.segment
        assert segment is not None
        self.add(*self._before_writes(effect), *self._writable([stage.reads[k] for k in segment.overwrites]))
        writes = [*self._outputs(stage), *self._writes(effect)]
        self.add("finished = []")
        with self.block("try"):
            self.add(*self._execution(stage, "finished"), *writes)
        with self.block("except BaseException as error"):
            with self.block(f"if finished == {self.name(segment.all_finished)}"):
                self.add(*writes, "raise")
            self.add("if isinstance(error, MemoryError) or not isinstance(error, Exception): raise")
            self.add(f"miss = {self.name(Miss(None))}; break")

    # How memory is reached

    def _execution(self, stage: Stage, finished: str) -> list[str]:
        arguments = listed(self._values(stage, stage.reads))
        return ["buffers = {}", f"{self.name(stage.segment)}.start([{arguments}], buffers, {finished})"]

    def _outputs(self, stage: Stage) -> list[str]:
        return [f"[{listed(map(named, stage.stores))}] = {self.name(stage.segment)}.outputs(buffers)"]

    def _writable(self, variables: Sequence[int]) -> Iterator[str]:
        return (f"{named(k)} = inputs[{k}].writable()" for k in variables)

    def _before_writes(self, effect: outcome.Effect) -> Iterator[str]:
        return (f"inputs[{old}].before_write()" for old, _ in effect.writes)

    def _writes(self, effect: outcome.Effect) -> Iterator[str]:
        if effect.writes:
            yield f"{self.name(_write_all)}([{listed(f'(inputs[{old}], v{new})' for old, new in effect.writes)}])"

    def _deliver(self, stage: Stage, effect: outcome.Effect) -> None:
        values, name = self._table(stage, effect.template.variables), self.name
        self.add(
            f"result = {name(effect.template.build)}({values}, {self._call.wants_numpy}, inputs.call.given, inputs)"
        )
        if effect.callback is None:
            self.add("return result")
        elif effect.is_followed:
            self.add(f"{name(_call_back_midway)}({name(effect)}, result, inputs)")
        else:
            self.add(f"{name(callback)}({name(effect.callback)}, *result[0], **result[1])")


def named(variable: int) -> str:
    return f"v{variable}" if variable >= 0 else f"c{-variable}"
