"""Derivatives and batches of a traced function, for the rules of the primitives that hold one."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ndfuse._core.mode import changed_mode
from ndfuse._ir import nodes
from ndfuse._ir.function import Function, trace_nodes
from ndfuse._ir.node import Node
from ndfuse._transforms.autodiff.differentiate import Tangent, Tape, record
from ndfuse._transforms.vmap.batching import apply_batched


def positions(marks: Sequence[object]) -> list[int]:
    """Where a sequence of flags or tangents has True or a node."""
    return [k for k, mark in enumerate(marks) if mark]


def _taped(function: Function, arguments: Sequence[Node], chosen: Collection[int]) -> tuple[Tape, Sequence[Node]]:
    def of_chosen(*varied: Node) -> list[Node]:
        given = dict(zip(chosen, varied, strict=True))
        return function(*(given.get(k, x) for k, x in enumerate(arguments)))

    return record(of_chosen, [arguments[k] for k in chosen])


def push_forward(
    function: Function, arguments: Sequence[Node], tangents: dict[int, Node]
) -> tuple[Sequence[Node], list[Tangent]]:
    """The results and their tangents, from the tangents of some arguments."""
    tape, outputs = _taped(function, arguments, tangents)
    return outputs, tape.forward(list(tangents.values()), outputs)


def pull_back(
    function: Function, arguments: Sequence[Node], cotangents: Sequence[Tangent], wanted: Sequence[int]
) -> dict[int, Node]:
    """The cotangents of those wanted arguments that have one. The function is computed again."""
    tape, outputs = _taped(function, arguments, wanted)
    return present(tape.backward(outputs, cotangents), wanted)


def present(tangents: Sequence[Tangent], keys: Sequence[int] | None = None) -> dict[int, Node]:
    """The tangents that are not zero, by key or else by position."""
    pairs = zip(range(len(tangents)) if keys is None else keys, tangents, strict=True)
    return {k: tangent for k, tangent in pairs if tangent is not None}


def listed(tangents: dict[int, Node], count: int) -> list[Tangent]:
    """The inverse of `present`."""
    return [tangents.get(k) for k in range(count)]


def with_batch_axis(x: Node, is_batched: bool, size: int) -> Node:
    return nodes.stacked([x], [is_batched], size)[0]


def all_batched(function: Function, arguments: Sequence[Node], batched: Sequence[bool], size: int) -> list[Node]:
    """The results for a batch, each with its axis."""
    return list(nodes.stacked(*apply_batched(function, arguments, batched, size), size))


def batched_function(
    function: Function, arguments: Sequence[Node], batched: Sequence[bool], size: int
) -> tuple[Function, tuple[Node, ...]]:
    """`all_batched` as a function, and the constants that it takes after the arguments."""
    with changed_mode(recorders=()):
        mapped, captured = trace_nodes(lambda *x: all_batched(function, x, batched, size), arguments, everything=True)
    return mapped, captured.inputs
