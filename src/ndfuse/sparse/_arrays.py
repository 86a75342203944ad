"""The sparse array classes. To the transforms each is a tree, whose one leaf is `data`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, ClassVar, cast

import numpy as np
import optree

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.placement import call_on, device_among
from ndfuse._core import dtypes, shapes
from ndfuse._core.devices import Device, find_device
from ndfuse._core.dtypes import INT64, DType
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError, translated
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import deliver, weak_or_array
from ndfuse._transforms.trees import NAMESPACE, placed
from ndfuse.sparse import _entries
from ndfuse.sparse._construction import entries_from, is_scipys
from ndfuse.sparse._entries import Entries
from ndfuse.sparse._pattern import (
    Indices,
    Pattern,
    checked_format,
    checked_shape,
    from_coordinates,
    matrix_shape,
    on_host,
)
from ndfuse.sparse._product import times_dense
from ndfuse.sparse._selection import selected


class sparray:
    """A matrix or vector that stores some of its elements, and is zero elsewhere.

    `data` may be written; the indices may not.
    """

    __slots__ = ("_data", "_ndim", "_pattern")  # a vector has the pattern of one row
    __array_ufunc__ = None  # so that a dense array leaves its operators to us
    format: ClassVar[str]

    def __init__(
        self, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, *, device: Any = None
    ) -> None:
        """From a shape, an array, `(data, coords)` or, except for COO, `(data, indices, indptr)`."""
        call = f"sparse.{type(self).__name__}"
        shape = None if shape is None else checked_shape(shape, call, self.format)
        if isinstance(arg1, sparray):
            made = arg1.asformat(self.format).astype(arg1.dtype if dtype is None else dtype, copy=False)
        else:
            home = device_among([arg1]) or (current_mode().device if device is None else find_device(device))
            (pattern, values), ndim = call_on(home, entries_from, self.format, arg1, shape, dtype, call)
            made = _made(pattern, values, ndim)
        if shape not in (None, made.shape):
            raise ShapeError(f"{call}: the array has the shape {made.shape}, not {shape}")
        made = made if device is None else made.to_device(device)
        self._pattern: Pattern = made._pattern
        self._ndim: int = made.ndim
        self._data: Array = made.data.copy() if copy else made.data

    @property
    def data(self) -> Array:
        """The stored values."""
        return self._data

    @data.setter
    def data(self, values: Any) -> None:
        self._data = self.with_data(values).data

    @property
    def shape(self) -> Shape:
        return self._pattern.shape[-self._ndim :]

    @property
    def ndim(self) -> int:
        return self._ndim

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def device(self) -> Device:
        return self._pattern.rows.array.device

    @property
    def nnz(self) -> int:
        """The number of stored values, zeros and duplicates included."""
        return len(self._pattern)

    size = nnz

    @property
    def _entries(self) -> Entries:
        return Entries(self._pattern, self._data)

    def _with(self, values: Array) -> sparray:
        return _made(self._pattern, values, self._ndim)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of shape {self.shape} with {self.nnz} stored {self.dtype} values on {self.device}>"
        )

    def __reduce__(self) -> Any:
        pattern = self._pattern
        if pattern.pointers is None:
            return type(self), ((self._data, pattern.coordinates[-self._ndim :]), self.shape)
        indices = pattern.columns if self.format == "csr" else pattern.rows
        return type(self), ((self._data, indices.host, pattern.pointers.host), self.shape)

    def __bool__(self) -> bool:
        raise ArgumentError("the truth value of a sparse array is ambiguous; use nnz or count_nonzero()")

    # Conversion

    def with_data(self, values: Any) -> sparray:
        """The same entries with other values. No index is checked or copied."""
        data = ops.asarray(values, device=self.device)
        if data.shape != (self.nnz,):
            raise ShapeError(f"sparse: data must have the shape {(self.nnz,)}, not {data.shape}")
        return self._with(data)

    def copy(self) -> sparray:
        return self._with(self._data.copy())

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> sparray:
        return self._with(self._data.astype(dtype, casting=casting, copy=copy))

    def to_device(self, device: Any) -> sparray:
        target = find_device(device)
        if target is self.device:
            return self
        pattern = from_coordinates(self.format, self._pattern.shape, *self._pattern.coordinates, target)
        return _made(pattern, self._data.to_device(target), self._ndim)

    @placed
    def asformat(self, format: str | None, copy: bool = False) -> sparray:
        """As "csr", "csc" or "coo". A conversion to the first two sums duplicates."""
        if format in (None, self.format):
            return self.copy() if copy else self
        format, pattern = checked_format(format, "sparse.asformat"), self._pattern
        checked_shape(self.shape, "sparse.asformat", format)
        if format == "coo":
            listed = Pattern(format, pattern.shape, pattern.rows, pattern.columns, None)
            return _made(listed, self._data.copy(), self._ndim)
        return _made(*_entries.gathered(format, pattern.shape, *pattern.coordinates, self._data), self._ndim)

    def tocsr(self, copy: bool = False) -> csr_array:
        return cast(csr_array, self.asformat("csr", copy))

    def tocsc(self, copy: bool = False) -> csc_array:
        return cast(csc_array, self.asformat("csc", copy))

    def tocoo(self, copy: bool = False) -> coo_array:
        return cast(coo_array, self.asformat("coo", copy))

    @placed
    def toarray(self, order: str | None = None, out: Any = None) -> Array:
        """The dense array."""
        dense = ops.reshape(_entries.to_dense(self._entries), self.shape)
        return deliver(ops.asarray(dense, order=order), out, "sparse.toarray")

    todense = toarray

    def to_scipy(self) -> Any:
        """A copy as SciPy's array of the same format."""
        return self._pattern.to_scipy(np.asarray(self._data), self._ndim).copy()

    def transpose(self, axes: Any = None, copy: bool = False) -> sparray:
        """The transpose, which shares `data` unless `copy`. That of a CSR matrix is CSC, and the reverse."""
        reverse = tuple(range(self._ndim))[::-1]
        if axes is not None and tuple(axes) != reverse:
            raise ArgumentError(f"sparse.transpose: axes must be None or {reverse}, not {axes}")
        pattern = self._pattern.transposed() if self._ndim == 2 else self._pattern
        return _made(pattern, self._data.copy() if copy else self._data, self._ndim)

    T = property(transpose)

    @property
    def mT(self) -> sparray:
        return self._as_matrix("sparse.mT").transpose()

    def _as_matrix(self, call: str) -> sparray:
        if self._ndim != 2:
            raise ShapeError(f"{call}: it needs two dimensions, but the shape is {self.shape}")
        return self

    @placed
    def reshape(self, *shape: Any, order: str = "C", copy: bool = False) -> sparray:
        """The elements in another shape, as COO. One length may be -1."""
        if order not in ("C", "F"):
            raise ArgumentError(f"sparse.reshape: order must be 'C' or 'F', not {order!r}")
        # A dense stand-in, which holds no memory, resolves the -1 and checks the size.
        stand_in = np.broadcast_to(False, self.shape)
        try:
            extents = checked_shape(stand_in.reshape(*shape).shape, "sparse.reshape")
        except (TypeError, ValueError) as error:
            raise translated(error, "sparse.reshape") from None
        if extents == self.shape:
            return self.copy() if copy else self
        return _made(*_entries.reshaped(self._entries, matrix_shape(extents), order), len(extents))

    @placed
    def sum_duplicates(self) -> None:
        """Sort the entries and merge those at one place, in place."""
        self._pattern, self._data = _entries.canonical(self._entries)

    @placed
    def eliminate_zeros(self) -> None:
        """Drop the entries that are zero, in place."""
        self._pattern, self._data = _entries.without_zeros(self._entries)

    # Selection

    @placed
    def __getitem__(self, key: Any) -> Any:
        """Integers, slices, index arrays and masks pick a sparse part, or dense elements if they name each axis."""
        found = selected(self._entries, self._ndim, key.to_scipy() if isinstance(key, sparray) else key)
        return found if isinstance(found, Array) else _made(*found[0], found[1])

    def __iter__(self) -> Iterator[Any]:
        """The elements of a vector, or the rows of a matrix."""
        if self._ndim == 1:
            return iter(self.toarray())
        rows = self.tocsr()
        return (rows[k].asformat("coo" if self.format == "coo" else "csr") for k in range(self.shape[0]))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise DTypeError("a sparse array takes no assignment by index; write to its data, or add another sparse array")

    @placed
    def nonzero(self) -> tuple[Array, ...]:
        """The indices along each axis of the entries that are not zero."""
        pattern = _entries.without_zeros(self._entries).pattern
        return tuple(x.array.copy() for x in (pattern.rows, pattern.columns)[-self._ndim :])

    # Comparisons

    @placed
    def _compared(self, other: Any, test: Callable[[Any, Any], Any]) -> Any:
        """Dense for a dense operand. Otherwise the result is sparse, and stores just the true elements."""
        call = f"sparse.{test.__name__}"
        if issparse(other):
            entries = self._like(other, call)
            if test(0, 0):
                return type(self)(test(self.toarray(), _ours(other).toarray()))
            pattern, left, right = _entries.aligned(self._entries, entries)
            return _made(*_entries.without_zeros(Entries(pattern, test(left, right))), self._ndim)
        if other is None or isinstance(other, str):
            return NotImplemented
        value = weak_or_array(other)
        if operand(value).ndim:
            return test(self.toarray(), value)
        if test(ops.zeros((), self.dtype), value):
            return type(self)(test(self.toarray(), value))
        return _made(*_entries.without_zeros(self._mapped(lambda values: test(values, value))._entries), self._ndim)

    def __eq__(self, other: Any) -> Any:
        return self._compared(other, operator.eq)

    def __ne__(self, other: Any) -> Any:
        return self._compared(other, operator.ne)

    def __lt__(self, other: Any) -> Any:
        return self._compared(other, operator.lt)

    def __le__(self, other: Any) -> Any:
        return self._compared(other, operator.le)

    def __gt__(self, other: Any) -> Any:
        return self._compared(other, operator.gt)

    def __ge__(self, other: Any) -> Any:
        return self._compared(other, operator.ge)

    # Elementwise

    @placed
    def _mapped(self, function: Callable[[Array], Array]) -> sparray:
        """A function that is not linear, and so must see sums of duplicates."""
        pattern, values = _entries.canonical(self._entries)
        return _made(pattern, function(values), self._ndim)

    def __neg__(self) -> sparray:
        return self._with(-self._data)

    def __abs__(self) -> sparray:
        return self._mapped(abs)

    def conj(self) -> sparray:
        return self._with(ops.conjugate(self._data) if dtypes.is_complex(self.dtype) else self._data.copy())

    conjugate = conj

    @property
    def real(self) -> sparray:
        return self._with(self._data.real)

    @property
    def imag(self) -> sparray:
        return self._with(self._data.imag)

    def power(self, n: Any) -> sparray:
        """Each stored element to a power."""
        if operand(n).ndim or n == 0:
            raise ArgumentError(f"sparse.power: the exponent must be one number other than 0, not {n}")
        return self._mapped(lambda values: values**n)

    __pow__ = power

    def _like(self, other: Any, call: str) -> Entries:
        matrix = _ours(other)
        if matrix.shape != self.shape:
            raise ShapeError(f"{call}: the sparse arrays have the shapes {self.shape} and {matrix.shape}")
        return matrix._entries

    def _with_dense(self, dense: Any, combine: Callable[[Any, Any], Array], call: str) -> Any:
        """Combine the stored values with a number, or with the elements of a dense array that they meet."""
        x = weak_or_array(dense)
        if not isinstance(x, Array) or not x.ndim:
            return self._with(combine(self._data, x))
        shape = shapes.broadcast([self.shape, x.shape], call)
        if len(shape) > 2:
            return combine(self.toarray(), x)
        (pattern, values), x = _entries.stretched(self._entries, matrix_shape(shape)), ops.atleast_2d(x)
        indices = zip(x.shape, (pattern.rows.array, pattern.columns.array), strict=True)
        return _made(pattern, combine(values, x[tuple(0 if n == 1 else index for n, index in indices)]), len(shape))

    @placed
    def __add__(self, other: Any) -> Any:
        """Sparse for a sparse operand, and dense for a dense one."""
        if issparse(other):
            pattern, left, right = _entries.aligned(self._entries, self._like(other, "sparse.add"))
            return _made(pattern, left + right, self._ndim)
        dense = operand(other)
        if not dense.ndim and dense != 0:
            raise ArgumentError("sparse.add: adding a number other than 0 would fill the array; use toarray()")
        return self.toarray() + dense if dense.ndim else self.copy()

    __radd__ = __add__

    @placed
    def __sub__(self, other: Any) -> Any:
        """The difference, which is sparse where the sum is."""
        other = _sparse_or_dense(other)
        return self + -other.astype(ops.result_type(self.dtype, other.dtype), copy=False)

    @placed
    def __rsub__(self, other: Any) -> Any:
        other = _sparse_or_dense(other)
        return other + -self.astype(ops.result_type(self.dtype, other.dtype), copy=False)

    @placed
    def multiply(self, other: Any) -> Any:
        """The elementwise product with a number or an array, which broadcast. It is dense only beyond two axes."""
        if not issparse(other):
            return self._with_dense(other, operator.mul, "sparse.multiply")
        other = _ours(other)
        shape = shapes.broadcast([self.shape, other.shape], "sparse.multiply")
        mine, theirs, full = self._pattern.shape, other._pattern.shape, matrix_shape(shape)
        if mine == theirs:
            return _made(*_entries.multiplied(self._entries, other._entries), len(shape))
        if full not in (mine, theirs):  # a column and a row
            left, right = (self, other) if mine[1] == 1 else (other, self)
            return _made(*_entries.matrix_product(left._entries, right._entries, full), 2)
        return self.multiply(other.toarray()) if mine == full else other.multiply(self.toarray())

    __mul__ = __rmul__ = multiply

    @placed
    def __truediv__(self, other: Any) -> Any:
        """The stored values over a number or a dense array. Over a sparse array, the result is dense."""
        if issparse(other):
            self._like(other, "sparse.divide")
            return self.toarray() / _ours(other).toarray()
        return self._with_dense(other, operator.truediv, "sparse.divide")

    # Products and reductions

    @placed
    def __matmul__(self, other: Any) -> Any:
        """Sparse for a sparse operand. A dense one is a vector, a matrix or a stack of matrices."""
        other = _sparse_or_dense(other)
        _check_product(self.shape, other.shape)
        if not isinstance(other, sparray):
            return self._along(other, max(other.ndim - 2, 0))
        right = other._entries if other.ndim == 2 else Entries(other._pattern.transposed(), other.data)
        shape = checked_shape((self._pattern.shape[0], right.pattern.shape[1]), "matmul")
        product = _made(*_entries.matrix_product(self._entries, right, shape), 2)
        if self._ndim == other.ndim:
            return product if self._ndim == 2 else product.toarray()[0, 0]
        return product.reshape(prod(shape))

    @placed
    def __rmatmul__(self, other: Any) -> Any:
        if issparse(other):
            return _ours(other) @ self
        dense = operand(other)
        _check_product(dense.shape, self.shape)
        return self.transpose()._along(dense, dense.ndim - 1)

    def _along(self, dense: Array, axis: int) -> Array:
        """The product with each of the dense array's lines along an axis, which a vector takes away."""
        lines = ops.moveaxis(dense, axis, 0)
        found = times_dense(self._pattern, self._data, ops.reshape(lines, (len(lines), prod(lines.shape[1:]))))
        found = ops.reshape(found, (len(found), *lines.shape[1:]))
        return ops.moveaxis(found, 0, axis) if self._ndim == 2 else found[0]

    def dot(self, other: Any) -> Any:
        """`@`, or `*` for a number."""
        return self @ other if issparse(other) or operand(other).ndim else self * other

    def _axes(self, axis: Any, call: str) -> tuple[int, ...]:
        """The axes of the pattern that a reduction folds."""
        axes = shapes.normalize_axes(axis, self._ndim, call)
        return (0, 1) if len(axes) == self._ndim else axes

    @placed
    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
        """The sum of all elements, or a dense vector of those along an axis."""
        axes, total = self._axes(axis, "sparse.sum"), ops.sum(self._data, dtype=dtype)
        if len(axes) == 1:
            ones = ops.ones(self.shape[axes[0]], total.dtype)
            total = (self if axes[0] else self.transpose()).astype(total.dtype, copy=False) @ ones
        return deliver(total if axes else self.toarray(), out, "sparse.sum")

    @placed
    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
        count = prod(self._pattern.shape[k] for k in self._axes(axis, "sparse.mean"))
        means = self.sum(axis) / count
        return deliver(means if dtype is None else means.astype(dtype), out, "sparse.mean")

    @placed
    def max(self, axis: Any = None) -> Array:
        """The greatest element, or a dense vector of those along an axis. Elements that are not stored count as 0."""
        return _entries.extremes(self._entries, ops.maximum, self._axes(axis, "sparse.max"), "sparse.max")

    @placed
    def min(self, axis: Any = None) -> Array:
        """The least element, as in `max`."""
        return _entries.extremes(self._entries, ops.minimum, self._axes(axis, "sparse.min"), "sparse.min")

    @placed
    def _position(self, name: str, axis: Any) -> Array:
        pattern, values = _entries.canonical(self._entries)
        try:
            found = getattr(pattern.to_scipy(on_host(values), self._ndim).copy(), name)(axis)
        except (TypeError, ValueError) as error:
            raise translated(error, f"sparse.{name}") from None
        return ops.asarray(found, INT64)[()]

    def argmax(self, axis: int | None = None) -> Array:
        """The flat position of the first greatest element, or a dense vector of those along an axis."""
        return self._position("argmax", axis)

    def argmin(self, axis: int | None = None) -> Array:
        """The position of the first least element, as in `argmax`."""
        return self._position("argmin", axis)

    @placed
    def diagonal(self, k: int = 0) -> Array:
        """The dense vector of the elements `[i, i + k]`."""
        call = "sparse.diagonal"
        return _entries.diagonal(self._as_matrix(call)._entries, shapes.as_integer(k, call, "k"))

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    def count_nonzero(self, axis: Any = None) -> Any:
        """How many elements are not zero, or a dense vector of the counts along an axis."""
        counts = self._mapped(lambda values: values != 0).sum(axis)
        return counts if counts.ndim else int(counts)


class _Compressed(sparray):
    __slots__ = ()

    @property
    def indices(self) -> Array:
        """The column of each entry of CSR, or the row of each of CSC."""
        return (self._pattern.columns if self.format == "csr" else self._pattern.rows).public()

    @property
    def indptr(self) -> Array:
        """Where each row of CSR, or column of CSC, starts among the entries, and where the last ends."""
        return cast(Indices, self._pattern.pointers).public()


class csr_array(_Compressed):
    """Compressed sparse rows."""

    __slots__ = ()
    format = "csr"


class csc_array(_Compressed):
    """Compressed sparse columns."""

    __slots__ = ()
    format = "csc"


class coo_array(sparray):
    """A list of entries in any order. Those at one place add up."""

    __slots__ = ()
    format = "coo"

    @property
    def row(self) -> Array:
        return self._pattern.rows.public()

    @property
    def col(self) -> Array:
        return self._pattern.columns.public()

    @property
    def coords(self) -> tuple[Array, ...]:
        return (self.row, self.col)[-self._ndim :]


CLASSES: dict[str, type[sparray]] = {cls.format: cls for cls in (csr_array, csc_array, coo_array)}


def issparse(x: Any) -> bool:
    """Whether this is a sparse array, ours or SciPy's."""
    return isinstance(x, sparray) or is_scipys(x)


def _made(pattern: Pattern, values: Any, ndim: int) -> sparray:
    """Nothing is checked, since a transform may put anything in place of a leaf."""
    matrix = object.__new__(CLASSES[pattern.format])
    matrix._pattern, matrix._data, matrix._ndim = pattern, values, ndim
    return matrix


def _ours(matrix: Any) -> sparray:
    return matrix if isinstance(matrix, sparray) else CLASSES.get(matrix.format, csr_array)(matrix)


def _sparse_or_dense(x: Any) -> sparray | Array:
    return _ours(x) if issparse(x) else operand(x)


def _check_product(left: Shape, right: Shape) -> None:
    if not (left and right):
        raise ShapeError("matmul: a sparse array needs a vector or a matrix. Use * to multiply by a number.")
    if left[-1] != (rows := right[max(len(right) - 2, 0)]):
        raise ShapeError(f"matmul: x1 {left} has {left[-1]} columns but x2 {right} has {rows} rows.")


def _flatten(matrix: Any) -> Any:
    return (matrix.data,), (matrix._pattern, matrix.ndim)


def _unflatten(structure: Any, leaves: Any) -> Any:
    (pattern, ndim), (values,) = structure, leaves
    return _made(pattern, values, ndim)


for _class in CLASSES.values():
    optree.register_pytree_node(cast(Any, _class), _flatten, _unflatten, namespace=NAMESPACE)
