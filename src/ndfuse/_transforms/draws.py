"""Random draws in a function that is traced once and then runs many times: for each example, turn or call.

While it is traced, a generator from outside it does not move. The function gets the position in that generator's
stream as two more arguments, and whatever runs it reserves the words of all the runs and tells each where its own
start. NumPy's generators have no such position, so each of their draws is itself an argument, made later for each run.
Either way the numbers are those that a Python loop over the function would draw.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.bridge import from_host, to_node
from ndfuse._core.dtypes import UINT64, HostArray
from ndfuse._core.errors import TraceError
from ndfuse._core.mode import current_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import placeholder
from ndfuse._ir.function import Tracer
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.random import WORD_MASK
from ndfuse._transforms.foreign_generators import generators_within_reach, is_numpys_global, state_of, within_reach

# `ndfuse.random`, a layer above this one, puts here the function that gives the global stream. Graph files need it.
GLOBAL_STREAM: list[Callable[[], Any]] = []


class Position(NamedTuple):
    """The key of a stream and the counter of a word in it, as 0-d nodes."""

    key: Node
    counter: Node

    def after(self, words: int) -> Position:
        return Position(self.key, self.counter + (words & WORD_MASK)) if words else self


class HostCalls(NamedTuple):
    """Calls of NumPy's generators, which give arrays of `specs`. `streams` are ours that go with those generators."""

    run: Callable[[], list[HostArray]]
    specs: tuple[Spec, ...]
    streams: tuple[Any, ...]


def _unknown_position() -> Position:
    key, counter = placeholder((), UINT64), placeholder((), UINT64)
    key.device = counter.device = None  # they go with any device, as the numbers that they stand for do
    return Position(key, counter)


@dataclass
class Share:
    """The words that one run takes from a stream. `stream_in_use` follows the generator when it is seeded again."""

    stream_in_use: Callable[[], Any]
    words: int = 0
    start: Position = field(default_factory=_unknown_position)


@dataclass
class Draws:
    """What one run of a function draws, and the placeholders that stand for it."""

    shares: dict[Any, Share] = field(default_factory=dict)  # by stream
    on_host: list[HostCalls] = field(default_factory=list)
    host_values: list[Node] = field(default_factory=list)

    @property
    def arguments(self) -> list[Node]:
        return [*(x for share in self.shares.values() for x in share.start), *self.host_values]

    def host_stacks(self, runs: int) -> list[Node]:
        """For each of `host_values`, its value in each run, along a new first axis."""
        parts = tuple(self.on_host)
        specs = tuple(Spec((runs, *x.shape), x.dtype) for x in self.host_values)

        def run() -> list[HostArray]:
            stacks = [np.empty(*spec) for spec in specs]
            for index in range(runs):
                for stack, value in zip(stacks, [x for part in parts for x in part.run()], strict=True):
                    stack[index] = value
            return stacks

        return draw_on_host(HostCalls(run, specs, tuple(x for part in parts for x in part.streams))) if parts else []


class DrawingTracer(Tracer):
    """Traces a function that will run many times. `call` names the transform, for errors."""

    def __init__(self, arguments: Sequence[Node], *, everything: bool = False, call: str = "") -> None:
        super().__init__(arguments, everything=everything)
        self.abstract, self.call, self.draws = True, call, Draws()
        self.may_have_seeded = False
        self.seeded_generators: list[Any] = []  # those of ours that the function has made

    def unrepeatable(self, what: str) -> None:
        self.may_have_seeded = True

    def next_position(self, stream: Any, stream_in_use: Callable[[], Any], count: int) -> Position:
        if stream not in self.draws.shares:
            self.draws.shares[stream] = Share(stream_in_use)
            self.known.update(self.draws.shares[stream].start)
        share = self.draws.shares[stream]
        share.words += count
        return share.start.after(share.words - count)

    def defer(self, draw: HostCalls) -> list[Node]:
        values = [placeholder(*spec) for spec in draw.specs]
        self.known.update(values)
        self.draws.on_host.append(draw)
        self.draws.host_values += values
        return values


def innermost_tracer() -> DrawingTracer | None:
    return next((x for x in reversed(current_mode().recorders) if isinstance(x, DrawingTracer)), None)


def call_once_for_all(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function under its `DrawingTracer`, and refuse it if a second call would draw other numbers."""
    if (tracer := innermost_tracer()) is None:
        return function(*args, **kwargs)
    watched = [(x, state_of(x)) for x in generators_within_reach(function, args, kwargs)]
    result = function(*args, **kwargs)
    for generator, state in watched:
        # `nf.random.seed` seeds NumPy's global generator too.
        if state_of(generator) != state and not (tracer.may_have_seeded and is_numpys_global(generator)):
            library = type(generator).__module__.partition(".")[0]
            raise TraceError(
                f"{tracer.call}: the function used a random generator of `{library}`, and it is traced only once, so "
                "those numbers would be repeated. Use nf.random, or draw outside the function."
            )
    made = set(map(id, tracer.seeded_generators))
    if made and not made.isdisjoint(map(id, within_reach(function, args, kwargs))):
        raise TraceError(
            f"{tracer.call}: the function makes a seeded generator and keeps it, so one trace cannot show whether "
            "the next example, turn or call goes on from it or starts again; make it outside the function"
        )
    return result


def repeating_tracer(stream: Any) -> DrawingTracer | None:
    """The innermost tracer of a function that will run many times, unless that function itself seeded the stream."""
    tracer = innermost_tracer()
    return tracer if tracer and stream.born < tracer.start else None


def reserve(stream: Any, stream_in_use: Callable[[], Any], count: int) -> Position:
    """Where the next `count` words of a stream start. No later draw gets them."""
    recorders = current_mode().recorders
    tracer = repeating_tracer(stream) if recorders else None
    if tracer:  # the recorders around it are told when the words of all the runs are reserved
        recorders = tracer.inner_recorders()
    for recorder in recorders:  # before the stream moves, since one may end the call
        recorder.sampled(stream_in_use)
    if tracer:
        position = tracer.next_position(stream, stream_in_use, count)
    else:
        key, first = stream.take(count)
        position = Position(nodes.number(key, UINT64), nodes.number(first, UINT64))
    for recorder in recorders:
        recorder.drew(stream, count, position)
    return position


def report_host_draw(stream: Any) -> None:
    for recorder in current_mode().recorders:
        recorder.drew(stream, 0, None)


def draw_on_host(draw: HostCalls) -> list[Node]:
    """The draw's values, or the arguments that stand for them."""
    for stream in draw.streams:
        report_host_draw(stream)
    tracers = set(map(repeating_tracer, draw.streams))
    if len(tracers) > 1:
        raise TraceError(
            "a nested transform draws NumPy's random numbers both from a generator that the transform around it "
            "seeds and from one that it does not; seed both outside"
        )
    if tracer := tracers.pop():
        return tracer.defer(draw)
    return [to_node(from_host(x)) for x in draw.run()]
