"""Copying an operand into another order before a kernel that reads it many times over."""

from __future__ import annotations

from math import inf, prod

from ndfuse._compiler.ir import Kernel, Op, Store, loop_over
from ndfuse._core.dtypes import DType
from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.varying import typical
from ndfuse._ir.index import Axis, of, ravel

FEW_ELEMENTS = 1 << 20
MIN_READS = 1 << 20  # fewer would not pay for another launch
MIN_REUSE = 4
AMPLE_REUSE = 32
SHORT_ROW = 64
LINE = 64  # bytes


def may_repack(load: Op, reads: int) -> bool:
    """Whether a load that runs `reads` times is plain, and repeats itself enough for a copy to pay."""
    return reads >= MIN_READS and MIN_REUSE * _elements(load) <= reads


def is_free_to_repack(load: Op, reads: int) -> bool:
    """Whether the copy would cost next to nothing beside the kernel."""
    return reads >= MIN_READS and _elements(load) <= min(FEW_ELEMENTS, reads // AMPLE_REUSE)


def _elements(load: Op) -> float:
    extents = [typical(atom.extent) for atom, _ in load.at.terms if isinstance(atom, Axis)]
    return prod(extents) if load.kind == "load" and not load.guards and len(extents) == len(load.at.terms) else inf


def repacked(kernel: Kernel, position: int, dense: Axis, buffer: int) -> tuple[Kernel, Kernel]:
    """The kernel that copies a load's elements to `buffer` with one axis innermost, and the one that reads them."""
    load = kernel.ops[position]
    axes = sorted((atom for atom, _ in load.at.terms if isinstance(atom, Axis)), key=lambda axis: axis == dense)
    shape = (*(axis.extent for axis in axes[:-1]), _pitch(dense.extent, load.dtype.itemsize))
    place = ravel(tuple(map(of, axes)), contiguous(shape).strides)
    if (
        typical(prod(shape[:-1])) <= SHORT_ROW
    ):  # the copy can then take many rows at once, and transpose them in registers
        axes.insert(0, axes.pop())
    copy = Kernel(tuple(map(loop_over, axes)), (load,), (Store(buffer, place, 0),))
    ops = (*kernel.ops[:position], load._replace(detail=buffer, at=place), *kernel.ops[position + 1 :])
    return copy, kernel._replace(ops=ops)


def _pitch(row: int, itemsize: int) -> int:
    """Long rows are an odd number of cache lines apart, so that those of a column do not compete for a few sets."""
    lines = -(-row * itemsize // LINE)
    return (lines | 1) * LINE // itemsize if lines > 2 else row


def dense_copy(layout: Layout, dtype: DType) -> Kernel:
    """The kernel that stores a view of buffer 0 in buffer 1."""
    axes = {Axis(k, n): step for k, (n, step) in enumerate(zip(layout.shape, layout.strides, strict=True)) if n > 1}
    counters, dense = tuple(map(of, axes)), contiguous(tuple(axis.extent for axis in axes))
    load = Op("load", dtype, detail=0, at=ravel(counters, tuple(axes.values()), layout.offset))
    return Kernel(tuple(map(loop_over, axes)), (load,), (Store(1, ravel(counters, dense.strides), 0),))
