"""Keeping a row in scratch memory, where a kernel would compute it for a reduction and then again for its result."""

from __future__ import annotations

from ndfuse._compiler.ir import Kernel, Op, free_axes, needed, operands, pruned, renumbered
from ndfuse._graph.index import Axis, of

MIN_COST = 12  # of the work that is saved, per element


def with_rows_kept(kernel: Kernel, max_bytes: int) -> Kernel:
    """As in softmax, which needs each exponential for the sum and for the quotient. One value is kept at most."""
    if not kernel.loops or kernel.carried_axis():
        return kernel
    ops, column = kernel.ops, kernel.loops[-1].axis
    reductions = [k for k, op in enumerate(ops) if op.loops]
    rows = [k for k in reductions if [loop.axis.extent for loop in ops[k].loops] == [column.extent]]
    free = free_axes(ops) if rows else []
    outer = {loop.axis for loop in kernel.loops[:-1]}
    options = []
    for reduction in (k for k in rows if free[k] == outer and outer):
        axis = ops[reduction].loops[0].axis
        body = [k for k in needed(ops, ops[reduction].args, reductions) if axis in free[k]]
        for position, twin in _twins(ops, body, axis, column).items():
            saved = [ops[k].primitive for k in needed(ops, [position], reductions) if k in body]
            cost = sum(primitive.cost for primitive in saved if primitive)
            if cost >= MIN_COST and column.extent * ops[position].dtype.itemsize <= max_bytes:
                options.append((cost, reduction, position, twin))
    if not options:
        return kernel
    _, reduction, position, twin = max(options)
    changed = list(ops)
    changed[reduction] = ops[reduction]._replace(args=(ops[reduction].args[0], position))
    changed[twin] = Op("recall", ops[twin].dtype, (reduction,), at=of(column))
    return pruned(_in_dependency_order(kernel._replace(ops=tuple(changed))))


def _twins(ops: tuple[Op, ...], body: list[int], axis: Axis, column: Axis) -> dict[int, int]:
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
    """Only the recall can stand before what it reads, and what that needs is in order already."""
    order: dict[int, int] = {}
    for position in range(len(kernel.ops)):
        for k in (*needed(kernel.ops, operands(kernel.ops[position]), order), position):
            order.setdefault(k, len(order))
    return renumbered(kernel, order)
