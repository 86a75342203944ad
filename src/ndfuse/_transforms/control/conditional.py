"""`cond`: one of two functions, chosen by a value in the graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import host_of, to_node
from ndfuse._array.placement import placed
from ndfuse._backends.cpu.driver import Place
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, HostArray
from ndfuse._core.mode import current_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind_several
from ndfuse._ir.function import Function
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library
from ndfuse._numpy.creation.conversion import operand
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.differentiate import Tangent, Tape, or_zeros
from ndfuse._transforms.compile.segment import segment_for
from ndfuse._transforms.control.bodies import BodyTracer, enforced
from ndfuse._transforms.control.masks import any_member, is_harmless, safe_arguments, select
from ndfuse._transforms.control.native import NATIVE_FORMS, Writer
from ndfuse._transforms.control.values import Values, as_predicate
from ndfuse._transforms.nested import all_batched, listed, positions, present, pull_back, push_forward

__all__ = ["cond"]


@placed
@trees.placed
def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, as one operation that cuts no trace.

    Both functions are traced, and must return trees of the same structure, shapes and dtypes. A Python number takes
    the dtype of the other branch's array. Only the branch that is taken is computed. Under `vmap`, where `pred`
    differs across the batch, both are, and each member gets its own branch's results, errors and gradients.
    """
    predicate = as_predicate(pred, "cond: pred")
    leaves, structure = trees.flatten_leaves(operands)
    arrays = {k: to_node(operand(x)) for k, x in enumerate(leaves) if isinstance(x, Array | np.ndarray)}
    arguments = list(arrays.values())
    tracers, results = [], []
    for function in (true_fun, false_fun):
        tracers.append(tracer := BodyTracer(arguments))
        tracer.keep(arguments)
        with tracer.recording():
            given = dict(zip(arrays, trees.arrays_from(tracer.arguments), strict=True))
            result = function(*trees.unflatten(structure, [given.get(k, x) for k, x in enumerate(leaves)]))
            results.append(Values.of(result, "cond"))
    first, second = results[0].typed_like(results[1]), results[1].typed_like(results[0])
    first.check_same(second, "the result of true_fun", "that of false_fun")
    on_true, on_false = _Branch(tracers[0], first.nodes), _Branch(tracers[1], second.nodes)
    if all(isinstance(recorder, Tape) for recorder in current_mode().recorders):
        # Nothing will be replayed, so the branch joins the graph around it, and fuses with it.
        tracer, outputs = on_true if host_of(predicate) else on_false
        taken, captured = tracer.function(outputs)
        return first.rebuilt(taken(*arguments, *captured))
    return first.rebuilt(_join(to_node(predicate), on_true, on_false, arguments))


class _Branch(NamedTuple):
    tracer: BodyTracer
    outputs: Sequence[Node]


def _join(predicate: Node, on_true: _Branch, on_false: _Branch, arguments: Sequence[Node] = ()) -> list[Node]:
    """Bind the primitive. Each branch takes all that either captures, and gives a flag for every check of either."""
    checks = [(tracer, check) for tracer, _ in (on_true, on_false) for check in tracer.take_checks()]
    holds = nodes.number(True, BOOL)
    branches = [
        _Branch(tracer, [*outputs, *(check.condition if owner is tracer else holds for owner, check in checks)])
        for tracer, outputs in (on_true, on_false)
    ]
    captured = list(dict.fromkeys(x for tracer, outputs in branches for x in tracer.function(outputs)[1]))
    for tracer, _ in branches:
        tracer.set_arguments([*tracer.arguments, *captured])
    functions = [tracer.function(outputs)[0] for tracer, outputs in branches]
    results, count = bind_several(COND, (predicate, *arguments, *captured), *functions), len(on_true.outputs)
    return enforced(results[:count], [check for _, check in checks], results[count:])


def cond_nodes(predicate: Node, *branches: Callable[[], Sequence[Node]]) -> list[Node]:
    """`cond` for two closures that give nodes."""
    traced = []
    for branch in branches:
        tracer = BodyTracer(())
        with tracer.recording():
            traced.append(_Branch(tracer, branch()))
    return _join(predicate, traced[0], traced[1])


def _reference(predicate: HostArray, *rest: Any) -> tuple[HostArray, ...]:
    *operands, on_true, on_false = rest
    return tuple(segment_for(on_true if predicate else on_false)(*operands))


def _native(writer: Writer, operands: Sequence[Place], spare: Collection[int], *branches: Function) -> list[Place]:
    predicate, *arguments = operands
    given = [k - 1 for k in spare if k]
    return writer.either(predicate, *(partial(writer.apply, branch, arguments, given) for branch in branches))


def _spec(*arguments: Any) -> Any:
    return arguments[-1].output_specs


def _jvp(out: Sequence[Node], inputs: Sequence[Node], tangents: Sequence[Tangent], *branches: Function) -> Any:
    given = present(tangents[1:])
    reached = [(branch, branch.dependents(given, dtypes.is_inexact)) for branch in branches]
    varied = [k for k in range(len(out)) if any(branch.outputs[k] in found for branch, found in reached)]

    def pushed(branch: Function) -> list[Node]:
        found = push_forward(branch, inputs[1:], given)[1]
        return [or_zeros(found[k], out[k]) for k in varied]

    results = cond_nodes(inputs[0], *(partial(pushed, branch) for branch in branches))
    return listed(present(results, varied), len(out))


def _vjp(out: Any, inputs: Sequence[Node], cotangents: Any, wanted: Sequence[bool], *branches: Function) -> Any:
    predicate, *operands = inputs
    chosen = positions(wanted[1:])

    def pulled(branch: Function) -> list[Node]:
        found = pull_back(branch, operands, cotangents, chosen)
        return [or_zeros(found.get(k), operands[k]) for k in chosen]

    results = cond_nodes(predicate, *(partial(pulled, branch) for branch in branches))
    return [None, *listed(present(results, chosen), len(operands))]


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, *branches: Function) -> list[Node]:
    (predicate, *operands), (differs, *flags) = inputs, batched
    if not differs:
        return cond_nodes(predicate, *(partial(all_batched, branch, operands, flags, size) for branch in branches))

    def where_taken(branch: Function, mask: Node) -> list[Node]:
        def run() -> list[Node]:
            return all_batched(branch, safe_arguments(branch, operands, flags, mask), flags, size)

        def skip() -> list[Node]:
            return [nodes.full((size, *shape), 0, dtype) for shape, dtype in branch.output_specs]

        return run() if is_harmless(branch) else cond_nodes(any_member(mask), run, skip)

    sides = map(where_taken, branches, (predicate, nodes.equal(predicate, False)))
    return [select(predicate, *pair) for pair in zip(*sides, strict=True)]


# The operands are a 0-d boolean and the branches' arguments. The parameters are the true and the false branch.
COND = Library("cond", _reference, _spec, jvp=_jvp, vjp=_vjp, batch=_batch)
NATIVE_FORMS[COND] = _native
