"""The recorder under which a compiled function runs. It keeps numbered variables, and no node or data of the run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from ndfuse._core.errors import TraceError
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import constant, keeper
from ndfuse._ir.function import Condition, Step
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library, Spec
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, PART
from ndfuse._ir.recorder import Check, Equation, Recorder
from ndfuse._runtime.evaluate import evaluate
from ndfuse._transforms.compile.decisions import Decision, Observation, Search, Test, Values
from ndfuse._transforms.compile.guards import value_key
from ndfuse._transforms.compile.libraries import is_library

MAX_VARIABLES = 200_000
MAX_DECISIONS = 2_000


class Arithmetic(NamedTuple):
    """A step on changing numbers, which Python repeats."""

    function: Callable[..., Any]
    inputs: tuple[int, ...]
    output: int


Taken: TypeAlias = tuple[Any, int, int]  # a stream, the counter of the first word, and the number of words


def give_back(taken: Sequence[Taken]) -> None:
    for stream, first, words in reversed(taken):
        stream.give_back(first, words)


class Draw(NamedTuple):
    """Words taken from a random stream. `key` and `counter` are the variables that say which."""

    stream_in_use: Callable[[], Any]
    words: int
    key: int
    counter: int


@dataclass
class Leg:
    """The part of a trace from one decision to the next. The last has none."""

    draws: list[Draw] = field(default_factory=list)
    arithmetic: list[Arithmetic] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    attempts: list[int] = field(default_factory=list)  # results of library calls, which run even if unused, to fail
    history: list[Any] = field(default_factory=list)  # equal in two traces that did the same
    decision: Decision | None = None
    answer: Hashable = None


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame of the user's own code, and its level as the caller's `warnings.warn` counts."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and is_library(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    return frame, level


def _user_line() -> str:
    frame, _ = user_frame()
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


class Recording(Recorder):
    """`refusal` says why the function cannot be replayed, and `has_failed` that an operation raised on its data."""

    def __init__(self, captured: Collection[Node], *, strict: bool) -> None:
        super().__init__()
        self.specs: list[Spec | None] = []  # None for a Python number
        self.producers: dict[int, Step] = {}
        self.constants: Values = {}
        self.settled: set[int] = set()  # the constants, and all that depends on them alone
        self.launched: set[int] = set()  # the variables that are launch arguments
        self.legs = [Leg()]
        self.taken: list[Taken] = []
        self.cells: set[object] = set()  # those from before the call that it may write
        self.refusal: str | None = None
        self.has_failed = self.has_printed = False
        self.is_running = True  # the mode cannot say, since NumPy is called in a context of its own
        self._sources: dict[Any, Any] = {}  # the generator that draws from each stream
        self._strict, self._captured = strict, captured
        self._variables: WeakKeyDictionary[Node, int] = WeakKeyDictionary()
        self._observed: set[int] = set()
        self._device = current_mode().device

    def new_variable(self, node: Node | None = None) -> int:
        variable = len(self.specs)
        self.specs.append(None if node is None else Spec(node.shape, node.dtype))
        if node is not None:
            self._variables[node] = variable
        return variable

    def variable(self, node: Node) -> int:
        if node.device is not self._device and node.device is not None:
            self.refuse(f"it uses arrays on both {self._device} and {node.device}")
        if (variable := self._variables.get(node)) is not None:
            return variable
        if node.primitive is CONSTANT:
            return self.fixed(node.params[0], node)
        if node not in self._captured:
            self.refuse(f"it uses an array that could not be found among its arguments and state, at {_user_line()}")
            return self.new_variable(node)
        evaluate(keeper((node,)).inputs)
        self.created(node)
        return self._variables[node]

    def fixed(self, value: Any, node: Node | None = None) -> int:
        """The variable of a new constant."""
        variable = self.new_variable(node)
        self.constants[variable] = value
        self.settled.add(variable)
        if isinstance(value, np.generic):
            self.launched.add(variable)
        self.legs[-1].history.append(value_key(value))
        return variable

    def copy(self, variable: int) -> int:
        """A variable with the same value, in memory of its own."""
        copy = self.new_variable()
        self.specs[copy], self.producers[copy] = self.specs[variable], Step(ALIAS, (variable,), (), (copy,), False)
        return copy

    def refuse(self, reason: str) -> None:
        if self._strict:
            raise TraceError(f"compile(strict=True): the function cannot be one static graph, since {reason}")
        self.refusal = self.refusal or reason

    def decide(self, decision: Decision, answer: Hashable) -> None:
        leg = self.legs[-1]
        leg.decision, leg.answer = decision, answer
        leg.history.append((type(decision), decision.needs))
        self.legs.append(Leg())
        if len(self.legs) > MAX_DECISIONS:
            self.refuse(f"it reads more than {MAX_DECISIONS} values in one call, at {decision.line}")

    def _cut(self, what: str) -> str:
        line = _user_line()
        if self._strict:
            raise TraceError(
                f"compile(strict=True): {line} needs {what}, which would cut the trace. "
                "Use nf.where, nf.cond or nf.while_loop, or nf.callback to look at a value."
            )
        return line

    # Changing numbers

    def compute(self, function: Callable[..., Any], inputs: Sequence[int]) -> int:
        output = self.new_variable()
        self.legs[-1].arithmetic.append(Arithmetic(function, tuple(inputs), output))
        return output

    def test(self, variable: int, value: Any) -> None:
        if not self.refusal:
            self.decide(Test((variable,), _user_line()), value_key(value))

    def launch_argument(self, variable: int, value: np.generic) -> Node:
        """A node for a variable that holds a NumPy scalar. It is no constant, so no rewrite looks at its value."""
        with changed_mode(recorders=()):
            node = nodes.alias(constant(value))
        self._variables[node], self.specs[variable] = variable, Spec((), node.dtype)
        self.launched.add(variable)
        return node

    # What a recorder is told

    def record(self, equation: Equation) -> None:
        if self.refusal or any(x.is_abstract for x in equation.inputs):
            return
        inputs = tuple(map(self.variable, equation.inputs))
        if equation.primitive is ALIAS:
            self._variables[equation.outputs[0]] = inputs[0]
            return
        outputs = tuple(map(self.new_variable, equation.outputs))
        step = Step(equation.primitive, inputs, equation.params, outputs, equation.several)
        self.producers.update(dict.fromkeys(outputs, step))
        self.legs[-1].history.append((step.primitive, inputs, outputs, self.specs[-1]))
        if self.settled.issuperset(inputs):
            self.settled.update(outputs)
        if len(self.specs) > MAX_VARIABLES:
            self.refuse(f"it has more than {MAX_VARIABLES:,} operations; nf.scan keeps a long loop short")

    def check(self, check: Check) -> None:
        if not self.refusal and not check.condition.is_abstract:
            variable = self.variable(check.condition)
            if variable not in self.settled:
                self.legs[-1].conditions.append(Condition(variable, check.error, check.message))

    def created(self, node: Node) -> None:
        if not self.refusal and node.data is not None:
            self.fixed(node.data.host.copy(), node)

    def observed(self, node: Node, value: Any) -> None:
        if self.refusal or (variable := self.variable(node)) in self.settled:
            return
        if variable not in self._observed:
            self._observed.add(variable)
            self.decide(Observation((variable,), self._cut("the value of an array")), value.tobytes())

    def searched(self, search: Callable[..., Any], operands: Sequence[Node], results: Sequence[Node]) -> None:
        if not self.refusal and not self.settled.issuperset(needs := tuple(map(self.variable, operands))):
            line = self._cut("a shape that depends on values")
            decision = Search(needs, line, search, tuple(map(self.new_variable, results)))
            self.decide(decision, tuple((x.shape, x.dtype) for x in results))

    def exported(self, node: Node, purpose: str) -> None:
        self.refuse(f"an array leaves the graph for {purpose}, at {_user_line()}")

    def forced(self, nodes: Sequence[Node]) -> None:
        if not self.refusal:
            calls = (x for x in nodes if isinstance(x.primitive, Library) or x.primitive is PART)
            self.legs[-1].attempts += [k for k in map(self.variable, calls) if k not in self.settled]

    def failed(self) -> None:
        self.has_failed = True

    def wrote(self, cell: Any) -> None:
        if cell.born < self.start and cell not in self.cells:
            self.refuse(f"it writes an array that could not be found among its arguments and state, at {_user_line()}")

    def printed(self) -> None:
        self.has_printed = True

    def sampled(self, stream_in_use: Callable[[], Any]) -> None:
        self._sources[stream_in_use()] = stream_in_use

    def drew(self, stream: Any, count: int, operands: tuple[Node, Node] | None) -> None:
        if operands is None or stream not in self._sources:
            self.unrepeatable("draws random numbers on the host")
            return
        self.taken.append((stream, int(operands[1].params[0]), count))
        draw = Draw(self._sources[stream], count, *map(self.new_variable, operands))
        self.launched.update((draw.key, draw.counter))
        self.legs[-1].draws.append(draw)

    def unrepeatable(self, what: str) -> None:
        self.refuse(f"it {what}, at {_user_line()}")
