"""`vmap`: a function of one example, applied to a whole batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from functools import partial, wraps
from typing import Any, TypeVar

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._array.placement import placed
from ndfuse._core.dtypes import CANONICAL
from ndfuse._core.errors import ArgumentError, AxisError, LoopTraceError, ShapeError, TraceError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import as_integer
from ndfuse._ir import nodes
from ndfuse._ir.bind import keeper
from ndfuse._ir.node import Node
from ndfuse._ir.recorder import Equation, Recorder
from ndfuse._transforms import trees
from ndfuse._transforms.compile.purity import is_ours
from ndfuse._transforms.draws import call_once_for_all
from ndfuse._transforms.vmap.batching import map_nodes

__all__ = ["vmap"]

Result = TypeVar("Result")

MOST_UNROLLED = 2000  # primitives, which take about as long as compiling the loop would
# The elements that native code gets through while a primitive is traced, batched and planned, and while it is called.
PRIMITIVE_WORK, CALL_WORK = 200_000, 100_000

_NOT_SHARED = "vmap: out_axes is None for a result that depends on the mapped arguments"


def vmap(
    fun: Callable[..., Result], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Result]:
    """`fun`, mapped over an axis of its arguments. It runs once, and builds one graph for the whole batch.

    `in_axes` is an axis, None for what every example shares, or a tree of those that matches the top of the
    positional arguments. Keyword arguments are mapped over their first axis. `out_axes` says likewise where the
    results get the batch axis. `axis_size` is needed only if no argument is mapped.

    A mapped value cannot be read inside `fun`, so use `where` or `cond` in place of `if`. Only a compiled function
    with loops and no side effects may, and it is then called for each example. Writes to a mapped argument do not
    reach the caller's array. Each example draws its own numbers from `nf.random`: those that it would get in a loop.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @wraps(fun, updated=())
    @placed
    @trees.placed
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten_leaves((args, kwargs))
        axes = trees.broadcast_prefix(in_axes, args, "vmap: in_axes")
        axes += [0] * (len(leaves) - len(axes))
        arrays = {k: trees.as_array(leaves[k], "vmap") for k, axis in enumerate(axes) if axis is not None}
        leaves = [leaf if k in arrays else _shared(leaf) for k, leaf in enumerate(leaves)]
        batches = [nodes.move_axis(to_node(x), _axis(axes[k], x.ndim, "in_axes"), 0) for k, x in arrays.items()]
        size, result = _batch_size(batches, axis_size), None

        def call(function: Callable[..., Any], examples: Sequence[Node]) -> Any:
            for k, example in zip(arrays, examples, strict=True):
                leaves[k] = from_node(example)
            positional, named = structure.unflatten(leaves)
            return function(*positional, **named)

        def body(*examples: Node) -> list[Node]:
            nonlocal result
            is_outermost = size > 0 and len(current_mode().recorders) == 1
            with _Patience(fun, size).recording() if is_outermost else nullcontext():
                result = call(partial(call_once_for_all, fun), examples)
            return trees.flatten_nodes(result, "vmap")[0]

        kept = keeper(batches)
        try:
            outputs, varying = map_nodes(body, batches, size)
        except LoopTraceError as error:
            if not size or not _only_calls(fun, error.function):
                error.add_note("vmap can call a compiled loop for each example, if it is given that function itself.")
                raise
            return _one_by_one(partial(call, fun), kept.inputs, size, out_axes)
        places = trees.broadcast_prefix(out_axes, result, "vmap: out_axes")
        results = [_with_batch_axis(*output, size) for output in zip(outputs, varying, places, strict=True)]
        return trees.unflatten_nodes(trees.flatten_leaves(result)[1], results)

    return mapped


class _Patience(Recorder):
    """Ends a trace that unrolls so many turns of a compiled function that native calls for each example are sooner."""

    def __init__(self, fun: Any, size: int) -> None:
        super().__init__()
        self._fun, self._size, self._primitives, self._work = fun, size, 0, 0.0
        self._can_start_again: Callable[[], bool] | None = None

    def looping(self, function: object, can_start_again: Callable[[], bool] | None) -> None:
        # Under a derivative, the loop might run as Python for each example.
        if _only_calls(self._fun, function) and not any(x.is_dynamic for x in current_mode().recorders):
            self._can_start_again = can_start_again

    def record(self, equation: Equation) -> None:
        if (can_start_again := self._can_start_again) is None:
            return
        self._primitives += 1
        self._work += equation.outputs[0].find_operation().extent
        if (
            self._primitives > MOST_UNROLLED
            and self._size * (CALL_WORK + self._work) < PRIMITIVE_WORK * self._primitives
        ):
            self._can_start_again = None
            if can_start_again():
                raise TraceError("vmap: the loop is too long to unroll")


def _only_calls(fun: Any, function: object) -> bool:
    """Whether `fun` is a function, or our transforms of it, with no Python of the user's that might have effects."""
    while fun is not function and (type(fun) is partial or (is_ours(fun) and hasattr(fun, "__wrapped__"))):
        fun = fun.func if type(fun) is partial else fun.__wrapped__
    return fun is function


def _one_by_one(call: Callable[[Sequence[Node]], Any], batches: Sequence[Node], size: int, out_axes: Any) -> Any:
    """The results of real examples, for loops whose course depends on their values."""
    rows, examples = [from_node(batch) for batch in batches], list[list[Array]]()
    for k in range(size):
        result = call([to_node(x[k]) for x in rows])
        arrays, structure = trees.flatten(result, "vmap")
        if not k:
            first, places = structure, trees.broadcast_prefix(out_axes, result, "vmap: out_axes")
        elif structure != first or [x.shape for x in arrays] != [x.shape for x in examples[0]]:
            raise ShapeError(f"vmap: the results of examples 0 and {k} differ in their structure or their shapes")
        examples.append([copy(x) for x in arrays])  # the next call may write to them
    return first.unflatten(map(_joined, zip(*examples, strict=True), places))


def _joined(parts: Sequence[Array], axis: Any) -> Array:
    if axis is not None:
        return ops.stack(parts, _axis(axis, parts[0].ndim + 1, "out_axes"))
    if not all(ops.array_equal(x, parts[0], equal_nan=True) for x in parts):
        raise ArgumentError(_NOT_SHARED)
    return parts[0]


def _shared(leaf: Any) -> Any:
    """A NumPy array becomes ours, so that a mapped value can index it."""
    return trees.as_array(leaf, "vmap") if type(leaf) is np.ndarray and leaf.dtype in CANONICAL else leaf


def _axis(axis: Any, ndim: int, name: str) -> int:
    number = as_integer(axis, "vmap", f"each of {name}")
    if not -ndim <= number < ndim:
        raise AxisError(f"vmap: {name} has the axis {number} for an array of {ndim} dimensions")
    return number % ndim


def _batch_size(batches: Sequence[Node], axis_size: int | None) -> int:
    sizes = [x.shape[0] for x in batches]
    if axis_size is not None:
        sizes.append(as_integer(axis_size, "vmap", "axis_size"))
    if not sizes or min(sizes) < 0:
        raise ArgumentError("vmap: needs an argument to map over, or an axis_size that is not negative")
    if len(set(sizes)) > 1:
        stated = "" if axis_size is None else f", and axis_size is {axis_size}"
        raise ShapeError(f"vmap: the mapped axes must have one length, but they have {sizes[: len(batches)]}{stated}")
    return sizes[0]


def _with_batch_axis(output: Node, varies: bool, axis: Any, size: int) -> Node:
    if axis is None:
        if varies:
            raise ArgumentError(_NOT_SHARED)
        return output
    (output,) = nodes.stacked([output], [varies], size)
    return nodes.move_axis(output, 0, _axis(axis, len(output.shape), "out_axes"))
