"""A graph as named inputs, operations and outputs, for people to inspect."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from ndfuse._core.dtypes import DType
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._export import views
from ndfuse._export.definition import Definition, type_text
from ndfuse._export.operations import named_parameters
from ndfuse._export.structure import distinct, leaf_names, printable
from ndfuse._ir.function import Function, Step
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Typed
from ndfuse._ir.primitives.indirect import GATHER, SCATTER
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT


class Value(NamedTuple):
    """An input, a constant or the result of an operation. A `literal` is a number, and its name is its text."""

    name: str
    shape: Shape
    dtype: DType
    literal: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {type_text(self)}"


class Operation(NamedTuple):
    """One primitive applied. `parameters` are in words, and `bodies` are the sub-graphs of control flow."""

    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    parameters: tuple[str, ...]
    bodies: Mapping[str, Outline]


class Output(NamedTuple):
    name: str
    value: Value


class Requirement(NamedTuple):
    """A boolean that must be true, and the error if it is not."""

    value: Value
    error: type[Exception]
    message: str


class Outline(NamedTuple):
    name: str
    inputs: tuple[Value, ...]
    constants: tuple[Value, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[Output, ...]
    requirements: tuple[Requirement, ...]


def output_names(graph: Definition) -> tuple[str, ...]:
    """Names that differ from each other and from those of the inputs."""
    return distinct([*graph.input_names, *leaf_names("output", graph.results)])[len(graph.input_names) :]


def outline(graph: Definition) -> Outline:
    inputs = [Value(name, *spec) for name, spec in zip(graph.input_names, graph.function.specs, strict=False)]
    stored = count()
    constants = [_constant(node, stored) for node in graph.constants]
    numbers = count()
    draws = [
        Operation("draw", (), _fresh(x.start, numbers), (f"words={x.words}",), {}) for x in graph.draws.shares.values()
    ]
    draws += [Operation("draw", (), _fresh([x], numbers), ("by NumPy",), {}) for x in graph.draws.host_values]
    return _outline(graph.name, graph.function, inputs, constants, output_names(graph), numbers, draws)


def _constant(node: Node, stored: Iterator[int]) -> Value:
    if node.primitive is CONSTANT:
        return Value(str(node.params[0]), (), node.dtype, literal=True)
    return Value(f"${next(stored)}", node.shape, node.dtype)


def _fresh(specs: Sequence[Typed], numbers: Iterator[int]) -> tuple[Value, ...]:
    return tuple(Value(f"%{next(numbers)}", x.shape, x.dtype) for x in specs)


def _outline(
    name: str,
    function: Function,
    inputs: Sequence[Value],
    constants: Sequence[Value],
    names: Sequence[str],
    numbers: Iterator[int],
    draws: Sequence[Operation] = (),
) -> Outline:
    values = dict(enumerate([*inputs, *(x for draw in draws for x in draw.outputs), *constants]))
    operations = list(draws)
    for step in function.steps:
        operands = tuple(values[k] for k in step.inputs)
        if step.primitive is ALIAS:
            results = operands
        else:
            results = _fresh([function.specs[k] for k in step.outputs], numbers)
            operations.append(_operation(step, operands, results, numbers))
        values.update(zip(step.outputs, results, strict=True))
    return Outline(
        name,
        tuple(inputs),
        tuple(value for value in constants if not value.literal),
        tuple(operations),
        tuple(Output(name, values[k]) for name, k in zip(names, function.outputs, strict=True)),
        tuple(Requirement(values[k], error, message) for k, error, message in function.conditions),
    )


def _operation(
    step: Step, operands: tuple[Value, ...], results: tuple[Value, ...], numbers: Iterator[int]
) -> Operation:
    words, bodies = [], {}
    for key, value in named_parameters(step).items():
        if isinstance(value, Function):
            names = [f"output.{k}" for k in range(len(value.outputs))]
            bodies[key] = _outline(key, value, _fresh(value.specs[: value.arity], numbers), (), names, numbers)
        elif isinstance(value, Layout):
            has_offsets = step.primitive in (GATHER, SCATTER)
            words.append(views.strides_text(value) if has_offsets else views.describe(value, operands[0].shape))
        elif value is not None:
            words.append(f"{key}={_parameter_text(value)}")
    return Operation(step.primitive.name, operands, results, tuple(words), bodies)


def _parameter_text(value: Any) -> str:
    return printable(getattr(value, "__name__", None) or str(value))
