"""BLAS routines over flattened arrays. They are views and assignment, so they fuse with the work around them.

A vector is `n` elements of an array in C order, `inc` apart. With a negative increment it runs backwards and ends at
the first element. Sources are read before anything is written, so they may overlap the destination. A routine that
writes returns its destination, and does nothing if `n` is not positive.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import layout_of, same_memory, with_layout
from ndfuse._array.writing import write
from ndfuse._core.errors import ArgumentError, IndexingError, ShapeError
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import as_integer
from ndfuse._numpy.calls.entry import install
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import deliver, destination
from ndfuse._numpy.products.products import conjugated

__all__ = ["axpy", "copy", "dot", "gemm", "scal"]

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C", "n": "N", "t": "T", "c": "C"}
_STRIDED_GEMM_ARGUMENTS = 13


class _Window(NamedTuple):
    """Some elements of `whole`, as a view of `flat`, which is a copy if the strides of `whole` allow no flat view."""

    whole: Array
    flat: Array
    elements: Array

    def store(self, value: Array, call: str, casting: str = "same_kind") -> None:
        deliver(value, self.elements, call, casting)
        if not same_memory(self.flat, self.whole):
            write(self.whole, ops.reshape(self.flat, self.whole.shape))


def _window(x: Array, positions: Layout, name: str, call: str) -> _Window:
    if positions.size and positions.span[1] >= x.size:
        raise IndexingError(
            f"{call}: {' by '.join(map(str, positions.shape))} elements of {name} with a step of "
            f"{positions.strides[0]} reach position {positions.span[1]}, but {name} has only {x.size} elements"
        )
    flat = ops.reshape(x, x.size)
    _, (stride,), offset = layout_of(flat)
    strides = tuple(step * stride if n > 1 else 0 for n, step in zip(*positions[:2], strict=True))
    return _Window(x, flat, with_layout(flat, Layout(positions.shape, strides, offset + positions.offset * stride)))


def _vector(n: Any, x: Array, increment: Any, name: str, call: str) -> _Window:
    n, step = max(as_integer(n, call, "n"), 0), as_integer(increment, call, f"inc{name}")
    return _window(x, Layout((n,), (step,), max(n - 1, 0) * max(-step, 0)), name, call)


def _is_zero(number: Any) -> bool:
    """An array's value is not asked for, since that would evaluate it."""
    return not isinstance(number, Array) and bool(number == 0)


def copy(n: int, x: Any, incx: int, y: Any, incy: int) -> Any:
    """Set `y[i * incy] = x[i * incx]` for each `i` below `n`. With `incy = 0`, the last element stays."""
    source = _vector(n, operand(x), incx, "x", "blas.copy").elements
    if incy == 0:
        source = source[-1:]
    _vector(len(source), destination(y, "blas.copy"), incy, "y", "blas.copy").store(source, "blas.copy", "unsafe")
    return y


def axpy(n: int, alpha: Any, x: Any, incx: int, y: Any, incy: int) -> Any:
    """Add `alpha * x[i * incx]` to `y[i * incy]`. With `incy = 0`, every term is added to the first element."""
    terms = alpha * _vector(n, operand(x), incx, "x", "blas.axpy").elements
    if incy == 0 and len(terms):
        terms = ops.sum(terms, keepdims=True, dtype=terms.dtype)
    target = _vector(len(terms), destination(y, "blas.axpy"), incy, "y", "blas.axpy")
    if not _is_zero(alpha):
        terms = target.elements + terms
        target.store(terms, "blas.axpy")
    return y


def scal(n: int, alpha: Any, x: Any, incx: int) -> Any:
    """Multiply `x[i * incx]` by `alpha`. As in BLAS, nothing happens unless the increment is positive."""
    count = n if as_integer(incx, "blas.scal", "incx") > 0 else 0
    target = _vector(count, destination(x, "blas.scal"), incx, "x", "blas.scal")
    target.store(target.elements * alpha, "blas.scal")
    return x


def dot(n: int, x: Any, incx: int, y: Any, incy: int) -> Array:
    """The sum of `x[i * incx] * y[i * incy]`, with no conjugate."""
    left, right = _vector(n, operand(x), incx, "x", "blas.dot"), _vector(n, operand(y), incy, "y", "blas.dot")
    return ops.dot(left.elements, right.elements)


def gemm(*args: Any, **kwargs: Any) -> Any:
    """`alpha * op(a) @ op(b) + beta * c`, where `op` is 0 or "N" for nothing, 1 or "T" to transpose, 2 or "C" for both
    that and the conjugate. If `beta` is 0, `c` is not read. There are two forms:

    `gemm(trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)` writes to `c`. The matrices lie row by row
    in the flattened arrays, with rows `lda`, `ldb` and `ldc` apart; `op(a)` is `m` by `k`, and `op(b)` is `k` by `n`.

    `gemm(alpha, a, b, beta=0, c=None, trans_a=0, trans_b=0, overwrite_c=False)` is SciPy's, on 2-D arrays.
    """
    is_strided = len(args) + len(kwargs) == _STRIDED_GEMM_ARGUMENTS
    return _strided_gemm(*args, **kwargs) if is_strided else _matrix_gemm(*args, **kwargs)


def _transposition(trans: Any) -> str:
    if trans not in _TRANSPOSITIONS:
        raise ArgumentError(f"blas.gemm: a transposition must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return _TRANSPOSITIONS[trans]


def _applied(x: Array, trans: Any) -> Array:
    kind = _transposition(trans)
    return x if kind == "N" else ops.transpose(conjugated(x) if kind == "C" else x)


def _matrix_gemm(
    alpha: Any,
    a: Any,
    b: Any,
    beta: Any = 0,
    c: Any = None,
    trans_a: Any = 0,
    trans_b: Any = 0,
    overwrite_c: bool = False,
) -> Array:
    x, y = _applied(operand(a), trans_a), _applied(operand(b), trans_b)
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[0]:
        raise ShapeError(f"blas.gemm: op(a) {x.shape} and op(b) {y.shape} are not matrices that can be multiplied")
    if _is_zero(alpha):  # BLAS then reads neither, so their NaNs do not spread
        x, y = x[:, :0], y[:0]
    result: Array = ops.matmul(x, y) * alpha
    if c is None:
        return result
    existing = operand(c)
    if existing.shape != result.shape:
        raise ShapeError(f"blas.gemm: the product has shape {result.shape}, but c has shape {existing.shape}")
    if not _is_zero(beta):
        result = result + existing * beta
    return deliver(result, c if overwrite_c else None, "blas.gemm")


def _matrix(x: Array, rows: int, columns: int, leading: Any, trans: Any, name: str) -> _Window:
    shape = (rows, columns) if _transposition(trans) == "N" else (columns, rows)
    step = as_integer(leading, "blas.gemm", f"ld{name}")
    if step < shape[1]:
        raise ArgumentError(f"blas.gemm: ld{name} is {step}, but each row of {name} has {shape[1]} elements")
    return _window(x, Layout(shape, (step, 1)), name, "blas.gemm")


def _strided_gemm(
    trans_a: Any,
    trans_b: Any,
    m: int,
    n: int,
    k: int,
    alpha: Any,
    a: Any,
    lda: int,
    b: Any,
    ldb: int,
    beta: Any,
    c: Any,
    ldc: int,
) -> Any:
    m, n, k = (as_integer(extent, "blas.gemm", "each of m, n and k") for extent in (m, n, k))
    if min(m, n, k) < 0:
        raise ArgumentError(f"blas.gemm: m, n and k cannot be negative, but they are {m}, {n} and {k}")
    x, y = _matrix(operand(a), m, k, lda, trans_a, "a"), _matrix(operand(b), k, n, ldb, trans_b, "b")
    target = _matrix(destination(c, "blas.gemm"), m, n, ldc, "N", "c")
    target.store(_matrix_gemm(alpha, x.elements, y.elements, beta, target.elements, trans_a, trans_b), "blas.gemm")
    return c


install(sys.modules[__name__], __name__)
