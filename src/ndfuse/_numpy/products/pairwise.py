"""The contraction of two arrays over labelled axes, which every product comes down to."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TypeAlias

from ndfuse._array.array import Array
from ndfuse._array.bridge import become, from_node, layout_of, pending_node, to_node, with_layout
from ndfuse._array.gate import MAX_FUSED_INNER
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BOOL, DType
from ndfuse._core.layout import Layout, contiguous, memory_order
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, is_conditional
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.arithmetic import ADD, MULTIPLY
from ndfuse._ir.primitives.bitwise import BITWISE_AND, BITWISE_OR
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.steps import is_elementwise_work
from ndfuse._numpy.creation.conversion import astype

Labels: TypeAlias = Sequence[int]

MAX_FUSED_RESULTS = 9
MAX_FUSED_WORK = 8**3
MAX_FUSED_WORK_IN_BODY = 128**2  # of a loop or branch, which one call of BLAS would keep from being native code


def aligned(x: Array, labels: Labels, wanted: Labels) -> Layout:
    """A view with an axis for each wanted label: of length 1 if `x` lacks it, and a diagonal if `x` repeats it."""
    shape, strides, offset = layout_of(x)
    extents, steps = dict.fromkeys(wanted, 1), dict.fromkeys(wanted, 0)
    for label, n, stride in zip(labels, shape, strides, strict=True):
        extents[label] = n
        steps[label] += stride
    return Layout(tuple(extents.values()), tuple(steps.values()), offset)


def _is_fused(x: Array, y: Array, rows: int, inner: int, columns: int) -> bool:
    """Whether a multiply and sum beats BLAS, which has no integers, and needs large blocks to repay each call.

    BLAS is quicker for a stored matrix times a vector, but a kernel need not store a matrix that is still pending.
    """
    if not dtypes.is_inexact(x.dtype) or inner <= MAX_FUSED_INNER:
        return True
    most_work = MAX_FUSED_WORK_IN_BODY if is_conditional() else MAX_FUSED_WORK
    if rows * columns <= MAX_FUSED_RESULTS or rows * inner * columns <= most_work:
        return True
    matrix = pending_node(x if columns == 1 else y) if 1 in (rows, columns) else None
    if matrix is None:
        return False
    return any(recorder.stands_for_work(matrix) for recorder in current_mode().recorders) or is_elementwise_work(matrix)


def contract(x: Array, x_labels: Labels, y: Array, y_labels: Labels, kept: Labels, dtype: DType, call: str) -> Array:
    """The products of elements whose labels agree, summed over the labels that are not kept. Length 1 broadcasts.

    BLAS gets the largest blocks when the labels of `x` alone, and then those of `y` alone, come last in `kept`.
    """
    x, y = (z if z.dtype == dtype else astype(z, dtype) for z in (x, y))
    labels = list(dict.fromkeys([*kept, *x_labels, *y_labels]))
    left, right = aligned(x, x_labels, labels), aligned(y, y_labels, labels)
    whole = shapes.broadcast([left.shape, right.shape], call)
    first_column = _start_of_ones(left.shape, len(kept))
    first_row = _start_of_ones(right.shape, first_column)
    axes = range(len(labels))
    batch, rows, columns, inner = (
        axes[:first_row],
        axes[first_row:first_column],
        axes[first_column : len(kept)],
        axes[len(kept) :],
    )
    m, k, n = (prod(whole[axis] for axis in group) for group in (rows, inner, columns))
    left, right = left.broadcast(whole), right.broadcast(whole)
    if 0 in whole or _is_fused(x, y, m, k, n):
        return from_node(_multiply_and_sum(x, left, y, right, len(kept), dtype))
    matrices = (
        _merged(x, left.permuted([*batch, *rows, *inner]), (*whole[:first_row], m, k)),
        _merged(y, right.permuted([*batch, *inner, *columns]), (*whole[:first_row], k, n)),
    )
    product, shape = from_node(bind(MATMUL, matrices)), whole[: len(kept)]
    return product if product.shape == shape else become(product, with_layout(product, contiguous(shape)))


def _start_of_ones(shape: Shape, stop: int) -> int:
    """Where the run of ones that ends before `stop` begins."""
    while stop and shape[stop - 1] == 1:
        stop -= 1
    return stop


def _merged(x: Array, layout: Layout, shape: Shape) -> Node:
    strided = layout.reshaped(shape)
    return nodes.reshape(to_node(x, layout), shape) if strided is None else to_node(x, strided)


def _multiply_and_sum(x: Array, left: Layout, y: Array, right: Layout, kept: int, dtype: DType) -> Node:
    """The summed axes go where they lie in memory, which is how the scheduler tells rows from columns."""
    ndim = len(left.shape)
    place = next((k for k, axis in enumerate(memory_order([left, right])) if axis >= kept), kept)
    order = [*range(place), *range(kept, ndim), *range(place, kept)]
    multiply, add = (BITWISE_AND, BITWISE_OR) if dtype == BOOL else (MULTIPLY, ADD)
    wide = dtypes.compute_dtype(dtype)
    terms = bind(multiply, tuple(nodes.cast(to_node(z, at.permuted(order)), wide) for z, at in ((x, left), (y, right))))
    return nodes.cast(nodes.reduce(terms, add, range(place, place + ndim - kept)) if ndim > kept else terms, dtype)
