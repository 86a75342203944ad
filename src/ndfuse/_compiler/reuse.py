"""Keeping a row in scratch memory, where a kernel would compute it for a reduction and then again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from ndfuse._compiler.ir import Kernel, Op, free_axes, needed, operands, pruned, renumbered
from ndfuse._core.varying import typical
from ndfuse._ir.index import Axis, of

MIN_COST = 12  # of the work that is saved, per element


class KeptRow(NamedTuple):
    """A reduction keeps `value` in each turn, and `readers` recall that along `axis`, in place of `replaced`."""

    cost: int
    reduction: int
    value: int
    replaced: int
    axis: Axis
    readers: frozenset[int]

    def applied_to(self, kernel: Kernel) -> Kernel:
        ops, recall = list(kernel.ops), len(kernel.ops)
        for k in self.readers:
            ops[k] = ops[k]._replace(args=tuple(recall if x == self.replaced else x for x in ops[k].args))
        ops[self.reduction] = ops[self.reduction]._replace(args=(ops[self.reduction].args[0], self.value))
        ops.append(Op("recall", ops[self.value].dtype, (self.reduction,), at=of(self.axis)))
        stores = tuple(x._replace(value=recall) if x.value == self.replaced else x for x in kernel.stores)
        return pruned(_in_dependency_order(kernel._replace(ops=tuple(ops), stores=stores)))


def row_to_keep(kernel: Kernel) -> KeptRow | None:
    """The one that saves most work."""
    ops, parallel = kernel.ops, [loop.axis for loop in kernel.loops]
    rows = [k for k, op in enumerate(ops) if op.kind == "reduce" and len(op.loops) == 1]
    if not rows or not parallel or kernel.carried_axis():
        return None
    free = free_axes(ops)
    options: list[KeptRow] = []
    for k in rows:
        if free[k] == set(parallel):
            options += _for_later_reductions(ops, free, k)
        elif free[k] and free[k] == set(parallel[:-1]) and ops[k].loops[0].axis.extent == parallel[-1].extent:
            options += _for_the_result(ops, free, k, parallel[-1])
    return max((option for option in options if option.cost >= MIN_COST), default=None)


def _for_later_reductions(ops: Sequence[Op], free: Sequence[frozenset[Axis]], first: int) -> Iterator[KeptRow]:
    """As in the argmin of distances, which needs each for the least and then to find that."""
    later = [k for k, op in enumerate(ops) if k > first and op.loops == ops[first].loops and first in needed(ops, [k])]
    if not later:
        return
    axis, earlier = ops[first].loops[0].axis, set(needed(ops, [first]))
    readers = frozenset([*later, *_along(ops, free, [ops[k].args[0] for k in later], axis)]) - earlier
    body = _along(ops, free, ops[first].args, axis)
    for value in {k for reader in readers for k in ops[reader].args}.intersection(body):
        if free[value] == free[first] | {axis}:
            yield KeptRow(_cost(ops, free, value, axis), first, value, value, axis, readers)


def _for_the_result(ops: Sequence[Op], free: Sequence[frozenset[Axis]], first: int, column: Axis) -> Iterator[KeptRow]:
    """As in softmax, which needs each exponential for the sum and for the quotient."""
    axis, readers = ops[first].loops[0].axis, frozenset(k for k, op in enumerate(ops) if op.args)
    for value, twin in _twins(ops, _along(ops, free, ops[first].args, axis), axis, column).items():
        yield KeptRow(_cost(ops, free, value, axis), first, value, twin, column, readers)


def _along(ops: Sequence[Op], free: Sequence[frozenset[Axis]], roots: Sequence[int], axis: Axis) -> list[int]:
    """What the roots need in each turn of an axis."""
    return needed(ops, roots, (k for k, axes in enumerate(free) if axis not in axes))


def _cost(ops: Sequence[Op], free: Sequence[frozenset[Axis]], value: int, axis: Axis) -> int:
    return sum(
        primitive.cost * prod(typical(inner.extent) for inner in free[k] - free[value])
        for k in _along(ops, free, [value], axis)
        if (primitive := ops[k].primitive)
    )


def _twins(ops: Sequence[Op], body: list[int], axis: Axis, column: Axis) -> dict[int, int]:
    """For operations along a reduction's axis, those that do the same along the result's."""
    places = {op: k for k, op in enumerate(ops)}
    twins: dict[int, int] = {}
    for position in body:
        op = ops[position]
        direct = op.kind == "apply" or (op.kind == "load" and not op.guards and not operands(op))
        if direct and all(k in twins or k not in body for k in operands(op)):
            moved = op._replace(args=tuple(twins.get(k, k) for k in op.args), at=op.at.substitute({axis: of(column)}))
            if places.get(moved, position) != position:
                twins[position] = places[moved]
    return twins


def _in_dependency_order(kernel: Kernel) -> Kernel:
    """Each operation after those that it reads."""
    order: dict[int, int] = {}
    stack = list(reversed(range(len(kernel.ops))))
    while stack:
        if waiting := [k for k in operands(kernel.ops[stack[-1]]) if k not in order]:
            stack += waiting
        else:
            order.setdefault(stack.pop(), len(order))
    return renumbered(kernel, order)
