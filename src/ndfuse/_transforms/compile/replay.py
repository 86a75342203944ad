"""Running a tree in place of its function. Nothing changes until the last decision and check have passed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ndfuse._array.array import Array
from ndfuse._array.bridge import view_of
from ndfuse._array.demands import evaluate_arrays
from ndfuse._transforms.compile.arguments import Call
from ndfuse._transforms.compile.decisions import Values
from ndfuse._transforms.compile.memory import Member, Memory
from ndfuse._transforms.compile.reach import Reach
from ndfuse._transforms.compile.recording import Taken, give_back
from ndfuse._transforms.compile.segment import Segment
from ndfuse._transforms.compile.tree import Stage


class Miss(NamedTuple):
    """Why a replay stopped, having changed nothing. With no reason, it met an error that the function should raise."""

    reason: str | None


class Inputs(dict[int, Memory]):
    """The memory of each input variable. The arguments' come first, then the changing numbers, then captured arrays."""

    def __init__(self, call: Call, changing: Sequence[int], reach: Reach) -> None:
        super().__init__(enumerate(call.memories))
        self.numbers = dict(enumerate(changing, len(self)))  # the position of each among the leaves
        self.first_captured = len(self) + len(changing)
        self._captured, self._whole_cell = reach.captured, call.whole_cell

    def __missing__(self, variable: int) -> Memory:
        x = self.captured(variable)
        memory = self[variable] = self._whole_cell([Member(x, view_of(x))])
        return memory

    def read_captured(self, variable: int) -> Any:
        host = self.captured(variable)._cell.host
        return self[variable].read() if host is None else host

    def captured(self, variable: int) -> Array:
        return self._captured[variable - self.first_captured]


def replay(root: Stage, call: Call, inputs: Inputs) -> Any:
    """The function's result, or a `Miss`."""
    values: Values = {k: call.leaves[position] for k, position in inputs.numbers.items()}
    taken: list[Taken] = []
    try:
        captured = {k: inputs.captured(k) for k in root.live if k >= inputs.first_captured}
        evaluate_arrays(list(captured.values()))
        values.update((k, inputs.read_captured(k)) for k in captured)
        values.update((k, memory.read()) for k, memory in enumerate(call.memories))
        last = _descend(root, values, inputs, taken)
    except MemoryError:
        raise
    except Exception:
        last = Miss(None)
    if not isinstance(last, Miss) and last.segment is not None and last.segment.overwrites:
        last = _write_in_place(last, last.segment, values, inputs)
    if isinstance(last, Miss):
        give_back(taken)
        return last
    for writes, callback, template in last.effects:
        if not (last.segment and last.segment.overwrites):
            _write_all(writes, values, inputs)
        result = template.build(values, call.wants_numpy, call.leaves, inputs)
        if callback is not None:
            callback(*result[0], **result[1])
    return result


def _write_all(writes: Sequence[tuple[int, int]], values: Values, inputs: Inputs) -> None:
    """They are not in the function's order, so after an interrupt either all are done or none is."""
    left = [(old, new) for old, new in writes if values[new] is not values.get(old)]
    for old, _ in left:
        inputs[old].before_write()
    try:
        _take_each(left, values, inputs)
    finally:
        _take_each(left, values, inputs)


def _take_each(left: list[tuple[int, int]], values: Values, inputs: Inputs) -> None:
    while left:
        old, new = left[-1]
        inputs[old].write(values[new])
        left.pop()


def _write_in_place(stage: Stage, segment: Segment, values: Values, inputs: Inputs) -> Stage | Miss:
    """Run a last stage's segment. Once that has ended some writes are done, and so the others must follow."""
    ((writes, _, _),) = stage.effects
    for old, _ in writes:
        inputs[old].before_write()
    for k in segment.overwrites:
        values[stage.reads[k]] = inputs[stage.reads[k]].writable()
    buffers: dict[int, Any] = {}
    finished: list[None] = []

    def write_the_rest() -> None:
        values.update(zip(stage.stores, segment.outputs(buffers), strict=True))
        _write_all(writes, values, inputs)

    try:
        segment.start([values[k] for k in stage.reads], buffers, finished)
        write_the_rest()
    except BaseException as error:
        if finished == segment.all_finished:
            write_the_rest()
        elif isinstance(error, Exception) and not isinstance(error, MemoryError):
            return Miss(None)
        raise
    return stage


def _descend(stage: Stage, values: Values, inputs: Inputs, taken: list[Taken]) -> Stage | Miss:
    while True:
        leg = stage.leg
        values.update(stage.constants)
        for stream_in_use, words, key, counter in leg.draws:
            if (stream := stream_in_use()) is None:
                return Miss("a generator now draws NumPy's numbers")
            values[key], values[counter] = stream.take(words)
            taken.append((stream, values[counter], words))
        for function, operands, output in leg.arithmetic:
            values[output] = function(*[values[k] for k in operands])
        if stage.segment is not None and not stage.segment.overwrites:
            values.update(zip(stage.stores, stage.segment.run(*[values[k] for k in stage.reads]), strict=True))
        if stage.effects:
            return stage
        child = stage.children.get(leg.decision and leg.decision.answer(values))
        if child is None:
            assert leg.decision is not None
            return Miss(f"{leg.decision.line} got a new answer")
        for k in values.keys() - child.live:
            del values[k]
        stage = child
