"""Applying a static function to a batch of arguments, as one graph with one more axis."""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._core.dtypes import UINT64
from ndfuse._core.errors import TraceError
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, keeper, placeholder
from ndfuse._ir.function import Function, NodeFunction, Step
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.bitwise import BITWISE_AND
from ndfuse._transforms.draws import DrawingTracer, reserve


def map_nodes(
    body: NodeFunction, arguments: Sequence[Node], size: int, batched: Sequence[bool] | None = None
) -> tuple[list[Node], list[bool]]:
    """`apply_batched`, for a Python function. By default all its arguments are batched. Each example draws anew."""
    given, flags = keeper(arguments), [True] * len(arguments) if batched is None else list(batched)
    examples = [
        placeholder(x.shape[1:] if flag else x.shape, x.dtype) for x, flag in zip(arguments, flags, strict=True)
    ]
    tracer = DrawingTracer(examples, call="vmap")
    with tracer.recording():
        outputs = body(*examples)
    tracer.set_arguments([*examples, *tracer.draws.arguments])
    function, captured = tracer.function(outputs)
    kept, drawn = keeper(captured), []
    for stream, share in tracer.draws.shares.items():
        key, first = reserve(stream, share.stream_in_use, size * share.words)
        drawn += [key, first + nodes.cast(nodes.iota((size,)), UINT64) * share.words]
    drawn += tracer.draws.host_stacks(size)
    flags += [bool(x.shape) for x in drawn] + [False] * len(captured)
    return apply_batched(function, [*given.inputs, *drawn, *kept.inputs], flags, size)


def apply_batched(
    function: Function, arguments: Sequence[Node], batched: Sequence[bool], size: int
) -> tuple[list[Node], list[bool]]:
    """The results, and which of them differ across the batch. What is batched has that axis first."""
    values = dict(enumerate(arguments))
    varying = {k for k, flag in enumerate(batched) if flag}
    for step in function.steps:
        operands = [values[k] for k in step.inputs]
        if varying.isdisjoint(step.inputs):
            results = step.apply(operands)
        else:
            results = _batched_step(function, step, operands, [k in varying for k in step.inputs], size)
            varying.update(step.outputs)
        values.update(zip(step.outputs, results, strict=True))
    for variable in varying.intersection(condition.variable for condition in function.conditions):
        values[variable] = nodes.reduce(values[variable], BITWISE_AND, (0,))
    return function.results(values), [k in varying for k in function.outputs]


def _batched_step(
    function: Function, step: Step, operands: list[Node], batched: list[bool], size: int
) -> tuple[Node, ...]:
    primitive = step.primitive
    if not size:
        return tuple(nodes.full((0, *function.specs[k].shape), 0, function.specs[k].dtype) for k in step.outputs)
    if primitive.batch is not None:
        results = primitive.batch(tuple(operands), tuple(batched), size, *step.params)
        return tuple(results) if step.several else (results,)
    if not isinstance(primitive, Elementwise):
        raise TraceError(f"{primitive} has no batched form, so it cannot run inside vmap")
    shape = (size, *function.specs[step.outputs[0]].shape)

    def spread(x: Node, is_batched: bool) -> Node:
        if is_batched and x.shape != shape:  # it was 0-d
            x = nodes.reshape(x, (size,) + (1,) * (len(shape) - 1))
        return nodes.broadcast(x, shape) if x.shape else x

    return (bind(primitive, tuple(map(spread, operands, batched)), *step.params),)
