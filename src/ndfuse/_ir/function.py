"""Static graphs: a function of nodes, recorded once, that can be applied again or transformed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from ndfuse._core.dtypes import DType
from ndfuse._core.mode import current_mode
from ndfuse._ir.bind import bind, bind_several, keeper, placeholder
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Primitive, Spec, Typed
from ndfuse._ir.recorder import Check, Equation, Recorder

NodeFunction = Callable[..., Sequence[Node]]


class Step(NamedTuple):
    """An equation over numbered variables."""

    primitive: Primitive
    inputs: tuple[int, ...]
    params: tuple[Any, ...]
    outputs: tuple[int, ...]
    several: bool

    def apply(self, operands: Sequence[Node]) -> tuple[Node, ...]:
        if self.several:
            return bind_several(self.primitive, tuple(operands), *self.params)
        return (bind(self.primitive, tuple(operands), *self.params),)


class Condition(NamedTuple):
    """A `Check` of a numbered variable."""

    variable: int
    error: type[Exception]
    message: str


@dataclass(frozen=True)
class Function:
    """The first `arity` variables are the arguments. It holds no data, so equal functions can share their plans."""

    arity: int
    specs: tuple[Spec, ...]  # of each variable
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    conditions: tuple[Condition, ...] = ()

    enforce: ClassVar[Callable[[Check], None]]  # testing a condition evaluates it, so the runtime supplies this

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.specs, self.steps, self.outputs, self.conditions))

    @property
    def output_specs(self) -> tuple[Spec, ...]:
        return tuple(self.specs[k] for k in self.outputs)

    def dependents(self, arguments: Iterable[int], passes: Callable[[DType], bool] = lambda dtype: True) -> set[int]:
        """The variables that depend on these arguments through values whose dtype `passes`, themselves included."""
        found = set(arguments)
        for step in self.steps:
            if not found.isdisjoint(step.inputs):
                found.update(k for k in step.outputs if passes(self.specs[k].dtype))
        return found

    def values(self, arguments: Sequence[Node]) -> dict[int, Node]:
        """Every variable, from applying the steps. The conditions are left to the caller."""
        values = dict(enumerate(arguments))
        for step in self.steps:
            values.update(zip(step.outputs, step.apply([values[k] for k in step.inputs]), strict=True))
        return values

    def __call__(self, *arguments: Node) -> list[Node]:
        return self.results(self.values(arguments))

    def results(self, values: dict[int, Node]) -> list[Node]:
        """The outputs among the variables, once the conditions have been enforced."""
        kept = keeper([values[k] for k in (*self.outputs, *(condition.variable for condition in self.conditions))])
        for variable, error, message in self.conditions:
            Function.enforce(Check(values[variable], error, message))
        return list(kept.inputs[: len(self.outputs)])


class Tracer(Recorder):
    """Records what depends on some arguments, or with `everything`, all that is bound."""

    def __init__(self, arguments: Sequence[Node], *, everything: bool = False) -> None:
        super().__init__()
        self.arguments, self.everything = tuple(arguments), everything
        self.abstract = any(x.is_abstract and not x.inputs for x in arguments)
        self.known = set(arguments)
        self.equations: list[Equation] = []
        self.checks: list[Check] = []
        self.keep(arguments)

    def record(self, equation: Equation) -> None:
        if self.everything or not self.known.isdisjoint(equation.inputs):
            self.known.update(equation.outputs)
            self.equations.append(equation)
            self.keep(equation.inputs + equation.outputs)

    def check(self, check: Check) -> None:
        if check.condition in self.known and not self.is_left_to_inner(check):
            self.checks.append(check)

    def inner_recorders(self) -> tuple[Recorder, ...]:
        recorders = current_mode().recorders
        return recorders[recorders.index(self) + 1 :]

    def is_left_to_inner(self, check: Check) -> bool:
        """Whether a function that is being traced inside this one has the check, and will repeat it when applied."""
        return any(isinstance(x, Tracer) and x.abstract and check.condition in x.known for x in self.inner_recorders())

    def set_arguments(self, arguments: Sequence[Node]) -> None:
        """Reorder the arguments, or add some that no equation made."""
        self.arguments = tuple(arguments)
        self.known.update(arguments)

    def function(self, outputs: Sequence[Node]) -> tuple[Function, list[Node]]:
        """The function, without its dead steps, and the other nodes that it reads. Those are its last arguments."""
        needed = [*outputs, *(check.condition for check in self.checks)]
        live = set(needed)
        equations = []
        for equation in reversed(self.equations):
            if not live.isdisjoint(equation.outputs):
                live.update(equation.inputs)
                equations.append(equation)
        equations.reverse()
        read = (x for nodes in (*(equation.inputs for equation in equations), needed) for x in nodes)
        captured = list(dict.fromkeys(x for x in read if x not in self.known))
        variables = [*self.arguments, *captured, *(x for equation in equations for x in equation.outputs)]
        number = {node: k for k, node in enumerate(variables)}.__getitem__
        function = Function(
            len(self.arguments) + len(captured),
            tuple(Spec(x.shape, x.dtype) for x in variables),
            tuple(
                Step(e.primitive, (*map(number, e.inputs),), e.params, (*map(number, e.outputs),), e.several)
                for e in equations
            ),
            tuple(map(number, outputs)),
            tuple(Condition(number(condition), error, message) for condition, error, message in self.checks),
        )
        return function, captured


def trace_nodes(body: NodeFunction, specs: Sequence[Typed], *, everything: bool = False) -> tuple[Function, Node]:
    """Run `body` on placeholders. The second result's inputs are the captured nodes, which it keeps readable."""
    tracer = Tracer([placeholder(spec.shape, spec.dtype) for spec in specs], everything=everything)
    with tracer.recording():
        outputs = body(*tracer.arguments)
    function, captured = tracer.function(outputs)
    return function, keeper(captured)
