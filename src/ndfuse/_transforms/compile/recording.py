"""The recorder under which a compiled function runs. It keeps numbered variables, and no node or data of the run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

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
from ndfuse._transforms.compile.refusal import Refusal, user_line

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


class Recording(Recorder):
    """Whatever a replay could not repeat raises a `Refusal`, which `refusal` keeps in case some code hides it."""

    is_rehearsal = True

    def __init__(self, *, strict: bool, wants_numpy: bool) -> None:
        super().__init__()
        self.is_strict, self.wants_numpy, self.device = strict, wants_numpy, current_mode().device
        self.specs: dict[int, Spec | None] = {}  # None for a Python number
        self.producers: dict[int, Step] = {}
        self.constants: Values = {}
        self.settled: set[int] = set()  # the constants, and all that depends on them alone
        self.launched: set[int] = set()  # the variables that are launch arguments
        self.legs = [Leg()]
        self.taken: list[Taken] = []
        self.captured_nodes: Collection[Node] = ()
        self.numpy_cells: set[Any] = set()  # of the stand-ins for NumPy's arrays
        self.refusal: Refusal | None = None
        self.has_called_back = False
        self.live_operand: Any = None  # a captured NumPy array that replays may read where it lies, until it is used
        self.is_running = True  # the mode cannot say, since NumPy is called in a context of its own
        self._sources: dict[Any, Any] = {}  # the generator that draws from each stream
        self._variables: WeakKeyDictionary[Node, int] = WeakKeyDictionary()
        self._observed: set[int] = set()
        self._count = 0

    def new_variable(self, node: Node | None = None, variable: int | None = None) -> int:
        """Captured arrays have numbers of their own, which are the same in every trace."""
        if variable is None:
            variable, self._count = self._count, self._count + 1
        self.specs[variable] = None if node is None else Spec(node.shape, node.dtype)
        if node is not None:
            self._variables[node] = variable
        return variable

    def variable(self, node: Node) -> int:
        if node.device is not self.device and node.device is not None:
            self.refuse(f"uses arrays on both {self.device} and {node.device}", "move them to one device outside")
        if (variable := self._variables.get(node)) is not None:
            return variable
        if node.primitive is CONSTANT:
            return self.fixed(node.params[0], node)
        if node not in self.captured_nodes:
            self.refuse("uses an array that cannot be guarded", "pass it")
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

    def refuse(self, *words: str) -> NoReturn:
        self.refusal = self.refusal or Refusal(*words)
        raise self.refusal

    def went_on(self) -> None:
        """Something was read or computed. A replay does all that before its callbacks, which might have changed it."""
        if self.has_called_back and self.refusal is None:
            self.refusal = Refusal("goes on after a callback, which may change what it reads", "make that come last")

    def called_back(self, function: Callable[..., Any], arguments: Any) -> None:
        """Note a callback, whose arguments are `(args, kwargs)`."""
        raise NotImplementedError

    def decide(self, decision: Decision, answer: Hashable) -> None:
        leg = self.legs[-1]
        leg.decision, leg.answer = decision, answer
        leg.history.append((type(decision), decision.needs))
        self.legs.append(Leg())
        if len(self.legs) > MAX_DECISIONS:
            self.refuse(f"reads more than {MAX_DECISIONS} values in one call", "use nf.while_loop or nf.cond")

    def _cut(self, what: str) -> str:
        if self.is_strict:
            self.refuse(f"needs {what}", "use nf.where, nf.cond or nf.while_loop, or nf.callback to look at a value")
        return user_line()

    # Changing numbers

    def compute(self, function: Callable[..., Any], inputs: Sequence[int]) -> int:
        output = self.new_variable()
        self.legs[-1].arithmetic.append(Arithmetic(function, tuple(inputs), output))
        return output

    def test(self, variable: int, value: Any) -> None:
        self.decide(Test((variable,), user_line()), value_key(value))

    def launch_argument(self, variable: int, value: np.generic) -> Node:
        """A node for a variable that holds a NumPy scalar. It is no constant, so no rewrite looks at its value."""
        with changed_mode(recorders=()):
            node = nodes.alias(constant(value))
        self._variables[node], self.specs[variable] = variable, Spec((), node.dtype)
        self.launched.add(variable)
        return node

    # What a recorder is told

    def record(self, equation: Equation) -> None:
        self.went_on()
        if any(x.is_abstract for x in equation.inputs):
            return
        inputs = tuple(map(self.variable, equation.inputs))
        if equation.primitive is ALIAS:
            self._variables[equation.outputs[0]] = inputs[0]
            return
        outputs = tuple(map(self.new_variable, equation.outputs))
        step = Step(equation.primitive, inputs, equation.params, outputs, equation.several)
        self.producers.update(dict.fromkeys(outputs, step))
        self.legs[-1].history.append((step.primitive, inputs, outputs, self.specs[outputs[-1]]))
        if self.settled.issuperset(inputs):
            self.settled.update(outputs)
        if self._count > MAX_VARIABLES:
            self.refuse(f"has more than {MAX_VARIABLES:,} operations", "nf.scan keeps a long loop short")

    def check(self, check: Check) -> None:
        if not check.condition.is_abstract:
            variable = self.variable(check.condition)
            if variable not in self.settled:
                self.legs[-1].conditions.append(Condition(variable, check.error, check.message))

    def created(self, node: Node) -> None:
        if node.data is None:
            return
        host, operand = node.data.host, self.live_operand
        if operand is not None and (host.shape, host.dtype, host.tobytes()) == (
            operand.shape,
            operand.dtype,
            operand.tobytes(),
        ):
            self.constants[self.new_variable(node)], self.live_operand = operand, None  # not settled, so never folded
            self.legs[-1].history.append(id(operand))
        else:
            self.fixed(node.data.host.copy(), node)

    def observed(self, node: Node, value: Any) -> None:
        if (variable := self.variable(node)) in self.settled:
            return
        if variable not in self._observed:
            self._observed.add(variable)
            self.decide(Observation((variable,), self._cut("the value of an array")), value.tobytes())

    def searched(self, search: Callable[..., Any], operands: Sequence[Node], results: Sequence[Node]) -> None:
        if not self.settled.issuperset(needs := tuple(map(self.variable, operands))):
            line = self._cut("a shape that depends on values")
            decision = Search(needs, line, search, tuple(map(self.new_variable, results)))
            self.decide(decision, tuple((x.shape, x.dtype) for x in results))

    def exported(self, node: Node, purpose: str) -> None:
        self.refuse(f"takes an array out of the graph for {purpose}", "call NumPy's functions on the array itself")

    def forced(self, nodes: Sequence[Node]) -> None:
        calls = (x for x in nodes if isinstance(x.primitive, Library) or x.primitive is PART)
        self.legs[-1].attempts += [k for k in map(self.variable, calls) if k not in self.settled]

    def failed(self) -> None:
        self.refuse()

    def printed(self) -> None:
        self.refuse("makes a text of an array", "return the array, or give it to nf.callback")

    def warned(self) -> None:
        self.refuse("gives a warning", "remove its cause")

    def sampled(self, stream_in_use: Callable[[], Any]) -> None:
        self._sources[stream_in_use()] = stream_in_use

    def drew(self, stream: Any, count: int, operands: tuple[Node, Node] | None) -> None:
        if operands is None or stream not in self._sources:
            self.refuse("draws random numbers on the host", "draw an array, as with size=()")
        self.taken.append((stream, int(operands[1].params[0]), count))
        draw = Draw(self._sources[stream], count, *map(self.new_variable, operands))
        self.launched.update((draw.key, draw.counter))
        self.legs[-1].draws.append(draw)

    def unrepeatable(self, what: str) -> None:
        self.refuse(what)
