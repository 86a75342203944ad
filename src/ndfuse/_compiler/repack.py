"""Copying a small operand into another order before a kernel that reads it many times over."""

from __future__ import annotations

from math import prod

from ndfuse._compiler.ir import Kernel, Op, Store, loop_over
from ndfuse._core.layout import contiguous
from ndfuse._graph.index import Axis, of, ravel

MAX_ELEMENTS = 1 << 16
MIN_READS = 1 << 20  # fewer would not pay for another launch
MIN_REUSE = 32


def may_repack(load: Op, reads: int) -> bool:
    """Whether a load that runs `reads` times is small and plain enough."""
    if load.kind != "load" or load.guards or reads < MIN_READS:
        return False
    extents = [atom.extent for atom, _ in load.at.terms if isinstance(atom, Axis)]
    return len(extents) == len(load.at.terms) and prod(extents) <= min(MAX_ELEMENTS, reads // MIN_REUSE)


def repacked(kernel: Kernel, position: int, dense: Axis, buffer: int) -> tuple[Kernel, Kernel]:
    """The kernel that copies a load's elements to `buffer` with one axis innermost, and the one that reads them."""
    load = kernel.ops[position]
    axes = sorted((atom for atom, _ in load.at.terms if isinstance(atom, Axis)), key=lambda axis: axis == dense)
    place = ravel(tuple(map(of, axes)), contiguous(tuple(axis.extent for axis in axes)).strides)
    copy = Kernel(tuple(map(loop_over, axes)), (load,), (Store(buffer, place, 0),))
    ops = (*kernel.ops[:position], load._replace(detail=buffer, at=place), *kernel.ops[position + 1 :])
    return copy, kernel._replace(ops=ops)
