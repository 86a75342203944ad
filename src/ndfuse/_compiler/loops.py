"""Changes to a kernel's loops that keep its meaning: reordering, merging, and splitting a reduction in two."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from math import prod

from ndfuse._compiler.ir import Kernel, Loop, Op, Store, free_axes, loop_over, needed, pruned, renumbered
from ndfuse._core.layout import contiguous
from ndfuse._core.varying import is_multiple, typical
from ndfuse._ir.index import ZERO, Atom, Axis, Index, Quotient, combine, of, ravel

SHORT_LOOP = 4


def turns(loops: tuple[Loop, ...]) -> int:
    return prod(loop.axis.extent for loop in loops)


def simplified(kernel: Kernel) -> Kernel:
    """Split loops to be rid of divisions, put short strides innermost, and merge loops that walk memory as one."""
    if kernel.product():
        return kernel
    while cut := _division_of_an_axis(kernel):
        kernel = _factored(kernel, *cut)
    if all(len(nest) < 2 for nest in kernel.nests()):
        return kernel
    kernel = _reordered(kernel)
    parts = [dict(part.terms) for index in kernel.indexes() for part in index.parts() if part.terms]
    mapping: dict[Atom, Index] = {}
    merged: dict[tuple[Loop, ...], tuple[Loop, ...]] = {}
    for nest in kernel.nests():
        runs = [[loop.axis] for loop in nest[:1]]
        for (outer, _), (inner, _) in pairwise(nest):
            if all(part.get(outer, 0) == part.get(inner, 0) * inner.extent for part in parts):
                runs[-1].append(inner)
            else:
                runs.append([inner])
        axes = [Axis(run[-1].number, prod(axis.extent for axis in run)) for run in runs]
        for run, axis in zip(runs, axes, strict=True):
            if len(run) > 1:
                mapping.update((old, of(axis) if old == run[-1] else ZERO) for old in run)
        merged[nest] = tuple(map(loop_over, axes))
    return kernel.mapped(lambda index: index.substitute(mapping), merged.__getitem__) if mapping else kernel


def _division_of_an_axis(kernel: Kernel) -> tuple[Axis, int] | None:
    """An axis that a reshape has made of several, and the extent of the inner part."""
    for atom in (atom for index in kernel.indexes() if index.terms for atom in index.atoms()):
        if isinstance(atom, Quotient):
            for axis, factor in atom.operand.terms:
                if not isinstance(axis, Axis) or axis == kernel.carried_axis():
                    continue
                if is_multiple(atom.divisor.constant, factor):
                    inner = atom.divisor.constant // abs(factor)
                    if is_multiple(axis.extent, inner) and 1 < inner < axis.extent:
                        return axis, inner
    return None


def _factored(kernel: Kernel, axis: Axis, extent: int) -> Kernel:
    outer, inner = Axis(axis.number, axis.extent // extent), Axis(unused_number(kernel), extent)
    counter: dict[Atom, Index] = {axis: combine([(of(outer), extent), (of(inner), 1)])}

    def factored(nest: tuple[Loop, ...]) -> tuple[Loop, ...]:
        return tuple(loop_over(new) for old, _ in nest for new in ((outer, inner) if old == axis else (old,)))

    return kernel.mapped(lambda index: index.substitute(counter), factored)


def unused_number(kernel: Kernel) -> int:
    return 1 + max(loop.axis.number for nest in kernel.nests() for loop in nest)


def _reordered(kernel: Kernel) -> Kernel:
    strides: Counter[Atom] = Counter()
    for op in kernel.ops:
        for atom, factor in op.at.terms if op.kind == "load" else ():
            strides[atom] += abs(typical(factor))
    written = kernel.stores[0].at

    def order(nest: tuple[Loop, ...]) -> tuple[Loop, ...]:
        if nest != kernel.loops:
            return _long_loop_inside(sorted(nest, key=lambda loop: -strides[loop.axis]), strides)
        if kernel.ordered or kernel.carried_axis():
            return nest
        return tuple(sorted(nest, key=lambda loop: -abs(typical(written.coefficient(loop.axis)))))

    orders = {nest: order(nest) for nest in kernel.nests()}
    is_in_order = all(old == new for old, new in orders.items())
    return kernel if is_in_order else kernel.mapped(lambda index: index, orders.__getitem__)


def _long_loop_inside(nest: list[Loop], strides: Counter[Atom]) -> tuple[Loop, ...]:
    """A few turns would not repay entering a loop. Those that walk memory as one with the next are merged later."""
    if len(nest) > 1:
        (outer, _), (inner, _) = nest[-2:]
        few, many = typical(inner.extent), typical(outer.extent)
        if few <= SHORT_LOOP < many and strides[outer] != strides[inner] * few:
            return *nest[:-2], nest[-1], nest[-2]
    return tuple(nest)


def outermost_reductions(kernel: Kernel) -> list[int]:
    """The reductions that run once for each turn of the parallel loops, and wait for none over the same loops."""
    ops, parallel = kernel.ops, {loop.axis for loop in kernel.loops}
    reductions = [k for k, op in enumerate(ops) if op.kind == "reduce"]
    free = free_axes(ops) if reductions else []
    return [
        k
        for k in reductions
        if free[k] == parallel and all(ops[j].loops != ops[k].loops for j in needed(ops, ops[k].args))
    ]


def split_reduction(kernel: Kernel, first: int, block: int, buffer: int) -> tuple[Kernel, Kernel]:
    """A kernel that folds blocks of a reduction's outer loop into buffers, and the kernel that finishes from those.

    Reductions over the same loops go along. The buffers are numbered from `buffer`.
    """
    ops = kernel.ops
    chosen = [k for k in outermost_reductions(kernel) if ops[k].loops == ops[first].loops]
    (outer, _), *inner = ops[first].loops
    number = unused_number(kernel)
    blocks, within = Axis(number, -(-outer.extent // block)), Axis(number + 1, block)
    parallel = (loop_over(blocks), *kernel.loops)
    cell = ravel(tuple(of(loop.axis) for loop in parallel), contiguous(tuple(x.axis.extent for x in parallel)).strides)

    last = Loop(within, (Index(block), combine([(of(blocks), -block)], outer.extent)))
    nest = tuple(inner) if block == 1 else (last, *inner)
    counter: dict[Atom, Index] = {outer: combine([(of(blocks), block), (ZERO if block == 1 else of(within), 1)])}
    stores = tuple(Store(buffer + n, cell, k) for n, k in enumerate(chosen))
    partial = pruned(Kernel(parallel, ops, stores))
    partial = partial.mapped(
        lambda i: i.substitute(counter), lambda loops: nest if loops == ops[first].loops else loops
    )

    # The loads go first, which moves every other operation along.
    finishing = shifted(kernel, [Op("load", ops[k].dtype, detail=buffer + n, at=cell) for n, k in enumerate(chosen)])
    finishing_ops = list(finishing.ops)
    for n, k in enumerate(chosen):
        finishing_ops[len(chosen) + k] = ops[k]._replace(args=(n,), loops=(loop_over(blocks),))
    return partial, pruned(finishing._replace(ops=tuple(finishing_ops)))


def shifted(kernel: Kernel, front: list[Op]) -> Kernel:
    """The kernel with some operations before its own."""
    moved = renumbered(kernel, {k: k + len(front) for k in range(len(kernel.ops))})
    return moved._replace(ops=(*front, *moved.ops))
