"""The arguments that SciPy's constructors take, checked and turned into entries."""

from __future__ import annotations

import sys
from numbers import Integral
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.dtypes import INT64, HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.shapes import Shape
from ndfuse.sparse._entries import Entries, from_dense, gathered
from ndfuse.sparse._pattern import check_inside, checked_shape, expanded, from_coordinates, index_vector, matrix_shape


def is_scipys(x: Any) -> bool:
    """None of SciPy's sparse arrays exists until its module has been imported."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(x))


def _values(data: Any, dtype: Any, call: str, *indices: HostArray) -> Array:
    values: Array = ops.asarray(data, dtype)
    if any(values.shape != x.shape for x in indices):
        described = " and ".join(str(x.shape) for x in indices)
        raise ShapeError(f"{call}: data of shape {values.shape} does not match indices of shape {described}")
    return values


def _extent(indices: HostArray, call: str) -> int:
    if not indices.size:
        raise ArgumentError(f"{call}: there are no entries to infer the shape from; give shape=")
    return max(int(indices.max()) + 1, 0)


def _from_coordinates(
    format: str, data: Any, coordinates: Any, shape: Shape | None, dtype: Any, call: str
) -> tuple[Entries, int]:
    ndim = len(coordinates) if hasattr(coordinates, "__len__") else 0
    if ndim not in ((len(shape),) if shape else (1, 2)):
        raise ArgumentError(f"{call}: expected (data, (row, col)) or (data, (col,)), with indices for each axis")
    indices = [index_vector(x, name, call) for x, name in zip(coordinates, ("row", "col")[-ndim:], strict=True)]
    values = _values(data, dtype, call, *indices)
    shape = matrix_shape(shape or checked_shape([_extent(x, call) for x in indices], call, format))
    rows, columns = indices if ndim == 2 else (np.zeros_like(indices[0]), indices[0])
    check_inside(rows, columns, shape, call)
    return gathered(format, shape, rows, columns, values), ndim


def _from_compressed(
    format: str, parts: tuple[Any, ...], shape: Shape | None, dtype: Any, call: str
) -> tuple[Entries, int]:
    minor, pointers = index_vector(parts[1], "indices", call), index_vector(parts[2], "indptr", call)
    values, step = _values(parts[0], dtype, call, minor), 1 if format == "csr" else -1
    rows, columns = (expanded(pointers, len(minor), call), minor)[::step]
    shape = shape or checked_shape((len(pointers) - 1, _extent(minor, call))[::step], call)
    if len(pointers) != (wanted := matrix_shape(shape)[::step][0] + 1):
        raise ShapeError(f"{call}: indptr has {len(pointers)} elements, but the shape {shape} needs {wanted}")
    check_inside(rows, columns, matrix_shape(shape), call)
    return Entries(from_coordinates(format, matrix_shape(shape), rows, columns), values), len(shape)


def entries_from(format: str, source: Any, shape: Shape | None, dtype: Any, call: str) -> tuple[Entries, int]:
    """The entries and the rank: of a shape, a tuple of parts, one of SciPy's sparse arrays, or anything dense."""
    if is_scipys(source):
        shape = checked_shape(source.shape, call, format)
        if source.format == format != "coo":
            return _from_compressed(format, (source.data, source.indices, source.indptr), shape, dtype, call)
        listed = source.tocoo()
        return _from_coordinates(format, listed.data, listed.coords, shape, dtype, call)
    if not isinstance(source, tuple):
        dense = ops.asarray(source, dtype)
        shape = checked_shape(dense.shape, call, format)
        return from_dense(format, ops.reshape(dense, matrix_shape(shape))), len(shape)
    if all(isinstance(n, Integral) for n in source):
        shape, none = checked_shape(source, call, format), np.empty(0, INT64)
        return gathered(format, matrix_shape(shape), none, none, ops.zeros(0, dtype)), len(shape)
    if len(source) == 2:
        return _from_coordinates(format, source[0], source[1], shape, dtype, call)
    if len(source) == 3 and format != "coo":
        return _from_compressed(format, source, shape, dtype, call)
    raise ArgumentError(
        f"{call}: a tuple must be a shape, (data, (row, col)), or for CSR and CSC (data, indices, indptr)"
    )
