"""Matrix products that are too thin for tiles, as reductions over strided operands."""

from __future__ import annotations

from ndfuse._compiler.ir import Kernel, Op, Store, loop_over
from ndfuse._compiler.loops import simplified
from ndfuse._compiler.plan import ProductForm
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._core.layout import Layout, contiguous
from ndfuse._graph.index import ZERO, Atom, Axis, Index, of, ravel
from ndfuse._graph.primitives.arithmetic import ADD, MULTIPLY
from ndfuse._graph.primitives.conversion import CAST

THIN = 8  # rows or columns, below which a tile would be mostly empty
DEEP = 64  # terms for each result, above which there are too few tiles


def is_thin(form: ProductForm) -> bool:
    """Whether the product runs better as a reduction than in tiles. Empty tiles cost less than storing windows."""
    narrowest = min(form.rows, form.columns)
    if form.has_windows:
        return narrowest == 1
    return narrowest < THIN or form.depth > DEEP * form.matrices * form.rows * form.columns


def as_reduction(a: Layout, b: Layout, dtype: DType) -> Kernel:
    """The operands are the buffers 0 and 1, and the result is 2."""
    shape, wide = (*a.shape[:-1], b.shape[-1]), dtypes.compute_dtype(dtype)
    *axes, depth = (Axis(k, n) for k, n in enumerate((*shape, a.shape[-1])))
    *batch, row, column = (of(axis) for axis in axes)
    ops = (
        Op("load", dtype, detail=0, at=ravel((*batch, row, of(depth)), a.strides, a.offset)),
        Op("load", dtype, detail=1, at=ravel((*batch, of(depth), column), b.strides, b.offset)),
        Op("apply", wide, (0, 1), MULTIPLY, ()),
        Op("reduce", wide, (2,), ADD, False, loops=(loop_over(depth),)),
        Op("apply", dtype, (3,), CAST, (dtype,)),
    )
    kept = ops if depth.extent else (Op("literal", dtype, detail=0),)
    store = Store(2, ravel((*batch, row, column), contiguous(shape).strides), len(kept) - 1)
    kernel = Kernel(tuple(loop_over(axis) for axis in axes if axis.extent > 1), kept, (store,))
    single: dict[Atom, Index] = {axis: ZERO for axis in axes if axis.extent == 1}
    return simplified(kernel.mapped(lambda index: index.substitute(single), lambda loops: loops))
