"""A model as steps over named values, and how those are applied to arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError, Error, translated
from ndfuse._core.mode import current_mode
from ndfuse._export.imported.operators.table import Operator, Tensor, as_array, on_host, settled
from ndfuse._numpy.creation.conversion import astype


class Port(NamedTuple):
    """An input or an output. A length is a number, a name, or None for any; and so may the whole shape be."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType | None

    @property
    def known_shape(self) -> tuple[int, ...]:
        """With 0 for each length that varies."""
        return tuple(n if isinstance(n, int) else 0 for n in self.shape or ())


class Step(NamedTuple):
    """A node. The name of an absent input or output is empty."""

    label: str
    operator: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    bodies: dict[str, Program]
    last_reads: tuple[str, ...] = ()  # the values that no later step needs

    @property
    def reads(self) -> list[str]:
        return [*filter(None, self.inputs), *(name for body in self.bodies.values() for name in body.captured)]


class Program(NamedTuple):
    """A graph, a sub-graph or a function. `captured` are the names that it reads from the graphs around it."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: dict[str, Tensor]
    steps: tuple[Step, ...]
    captured: tuple[str, ...]


class Closure(NamedTuple):
    """A sub-graph as a function of its inputs."""

    program: Program
    scope: Mapping[str, Tensor]

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.program.outputs

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        names = [port.name for port in self.program.inputs]
        if len(arguments) != len(names):
            raise ValueError(f"its sub-graph takes {len(names)} inputs, and gets {len(arguments)}")
        return run(self.program, {**self.scope, **dict(zip(names, arguments, strict=True))})


def function_operator(program_for: Callable[[Sequence[Tensor]], Program]) -> Operator:
    """An operator that is defined by other operators, in a way that may depend on its inputs' types."""

    def call(*arguments: Tensor) -> tuple[Tensor, ...]:
        program = program_for(arguments)
        given = [*arguments, *[None] * len(program.inputs)]
        return tuple(run(program, {port.name: x for port, x in zip(program.inputs, given, strict=False)}))

    return Operator(call, "mixed", frozenset(), frozenset(), frozenset())


def here(x: Tensor) -> Tensor:
    """A stored tensor on the device of this call."""
    device = current_mode().device
    return settled(x) if on_host(x) or x.device is device else astype(x, x.dtype, device=device)


def run(program: Program, given: dict[str, Tensor]) -> list[Tensor]:
    """The outputs. Each value is dropped after its last use, since one that an array holds would be stored."""
    values = {name: here(x) for name, x in program.constants.items() if name not in given} | given
    for step in program.steps:
        try:
            values.update(zip(step.outputs, _applied(step, values), strict=False))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise _located(error, step.label) from error
        for name in step.last_reads:
            del values[name]
    return [values[port.name] if port.name else None for port in program.outputs]


def _located(error: Exception, label: str) -> Exception:
    if isinstance(error, Error):
        return type(error)(f"{label}: {error}")
    ours = translated(error, label)
    return ArgumentError(f"{label}: {error!r}") if ours is error else ours


def _applied(step: Step, values: dict[str, Tensor]) -> list[Tensor]:
    operator = step.operator
    operands: list[Tensor] = [values[name] if name else None for name in step.inputs]
    for k in operator.read:
        if k < len(operands) and operands[k] is not None:
            operands[k] = operands[k].tolist()
    if operator.operands == "arrays" or (
        operator.operands == "alike"
        and not all(x is None or k in operator.read or on_host(x) for k, x in enumerate(operands))
    ):
        operands = list(map(as_array, operands))
    bodies = {key: Closure(body, {name: values[name] for name in body.captured}) for key, body in step.bodies.items()}
    results = operator.function(*operands, **step.attributes, **bodies)
    results = results if type(results) is tuple else (results,)
    if len(results) < len(step.outputs):
        raise ValueError(f"it has {len(results)} results, and the model names {len(step.outputs)}")
    return list(map(settled, results))
