"""A sparse matrix times a dense one: SciPy's loops on the CPU, and a gather and a scatter on other devices."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._core import dtypes
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import INT64, DType, HostArray
from ndfuse._core.errors import DeviceError
from ndfuse._core.library_threads import map_on_threads
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library, Typed
from ndfuse._ir.rules import chain
from ndfuse._numpy.elementwise.broadcasting import common_dtype
from ndfuse.sparse._moves import rows_at, rows_summed
from ndfuse.sparse._pattern import TRANSPOSED, Pattern

MIN_WORK_PER_THREAD = 1 << 19  # multiplications


def _by_scipy(format: str, length: int, dense: HostArray, **parts: Any) -> HostArray:
    """SciPy's constructors would check or copy the parts, which can take as long as the product."""
    import scipy.sparse

    matrix = getattr(scipy.sparse, f"{format}_array")((length, len(dense)))
    vars(matrix).update(parts)
    return np.reshape(matrix @ dense, (length, dense.shape[1]))


def _by_rows(values: HostArray, dense: HostArray, columns: HostArray, pointers: HostArray) -> HostArray:
    """Threads take whole rows, with equal numbers of entries, so their number changes no result."""

    def block(bounds: tuple[int, int]) -> HostArray:
        first, stop = bounds
        return _by_scipy("csr", stop - first, dense, data=values, indices=columns, indptr=pointers[first : stop + 1])

    length, threads = len(pointers) - 1, min(config.num_threads, values.size * dense.shape[1] // MIN_WORK_PER_THREAD)
    if threads < 2:
        return block((0, length))
    cuts = np.searchsorted(pointers, np.arange(threads, dtype=pointers.dtype) * (values.size // threads))
    return np.concatenate(map_on_threads(block, list(pairwise([*cuts.tolist(), length]))))


def _reference(*arguments: Any) -> HostArray:
    *operands, format, length = arguments
    values, dense, rows, columns, *pointers = map(np.ascontiguousarray, operands)
    if format == "csr":
        return _by_rows(values, dense, columns, *pointers)
    parts = {"coords": (rows, columns)} if format == "coo" else {"indices": rows, "indptr": pointers[0]}
    return _by_scipy(format, length, dense, data=values, **parts)


def _spec(values: Typed, dense: Typed, *rest: Any) -> tuple[Shape, DType]:
    return (rest[-1], dense.shape[1]), values.dtype


def _jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node | None], *params: Any) -> Node | None:
    (values, dense, *pattern), (of_values, of_dense) = inputs, tangents[:2]
    return chain.total(
        of_values and bind(SPARSE_PRODUCT, (of_values, dense, *pattern), *params),
        of_dense and bind(SPARSE_PRODUCT, (values, of_dense, *pattern), *params),
    )


def _transpose(cotangent: Node, inputs: Sequence[Node], k: int, format: str, length: int) -> Node:
    values, dense, rows, columns, *pointers = inputs
    if k == 0:
        return nodes.sum(rows_at(cotangent, rows) * rows_at(dense, columns), (1,))
    return bind(SPARSE_PRODUCT, (values, cotangent, columns, rows, *pointers), TRANSPOSED[format], dense.shape[0])


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, format: str, length: int) -> Node:
    """Dense examples become more columns. Sparse ones become the blocks of a block-diagonal matrix."""
    inner, width = inputs[1].shape[-2:]
    if not any((batched[0], *batched[2:])):
        wide = nodes.reshape(nodes.move_axis(inputs[1], 0, 1), (inner, size * width))
        result = bind(SPARSE_PRODUCT, (inputs[0], wide, *inputs[2:]), format, length)
        return nodes.move_axis(nodes.reshape(result, (length, size, width)), 1, 0)
    values, dense, rows, columns = nodes.stacked(inputs[:4], batched[:4], size)
    rows, columns = (nodes.cast(x, INT64) + nodes.iota((size, 1)) * n for x, n in ((rows, length), (columns, inner)))
    values, rows, columns = (nodes.reshape(x, (x.size,)) for x in (values, rows, columns))
    tall = nodes.reshape(dense, (size * inner, width))
    result = bind(SPARSE_PRODUCT, (values, tall, rows, columns), "coo", size * length)
    return nodes.reshape(result, (size, length, width))


# The operands are the values, a dense matrix of their dtype, the rows, the columns, and for CSR and CSC the pointers.
# The parameters are the format and the number of rows. SciPy checks no index, so only a pattern may supply them.
SPARSE_PRODUCT = Library(
    "sparse_product", _reference, _spec, jvp=_jvp, transpose=_transpose, linear=lambda k: k < 2, batch=_batch
)


def times_dense(pattern: Pattern, values: Array, dense: Array) -> Array:
    """The product with a matrix whose shape fits."""
    if dense.device is not values.device:
        raise DeviceError(f"matmul: the sparse array is on {values.device}, but the dense one is on {dense.device}")
    dtype, length = common_dtype([values, dense]), pattern.shape[0]
    a, x = (to_node(ops.astype(y, dtypes.compute_dtype(dtype), copy=False)) for y in (values, dense))
    indices = [to_node(y.array) for y in (pattern.rows, pattern.columns, pattern.pointers) if y is not None]
    if values.device is CPU and values.size and dense.size:
        result = bind(SPARSE_PRODUCT, (a, x, *indices), pattern.format, length)
    else:
        result = rows_summed(nodes.reshape(a, (a.size, 1)) * rows_at(x, indices[1]), indices[0], length)
    return from_node(nodes.cast(result, dtype))
