"""Where a sparse array's entries are. A pattern never changes, and to the transforms it is a constant, like a shape.

Patterns are combined on the host. Values only follow the positions found there, on their own device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host
from ndfuse._array.placement import call_on
from ndfuse._core import shapes
from ndfuse._core.devices import Device
from ndfuse._core.dtypes import INT32, INT64, HostArray
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape

TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


T = TypeVar("T")


def _remembered(method: Callable[[Pattern], T]) -> Callable[[Pattern], T]:
    """The results are kept outside the patterns, since `compile` traces again when an attribute appears."""
    results: WeakKeyDictionary[Pattern, T] = WeakKeyDictionary()

    def recall(pattern: Pattern) -> T:
        found = results.get(pattern)
        return results.setdefault(pattern, method(pattern)) if found is None else found

    return recall


class Indices:
    """One vector of indices, on the host and on a device. Nobody writes to either."""

    def __init__(self, values: HostArray, limit: int, device: Device | None, *, adopt: bool = False) -> None:
        """To `adopt` the values is to take over their memory. On the CPU, the host and the device share one copy."""
        self.host = np.array(values, INT32 if limit < 2**31 else INT64, copy=None if adopt else True)
        self.array: Array = call_on(device or current_mode().device, from_host, self.host.view())
        for memory in (self.host, self.host.base):
            if isinstance(memory, np.ndarray):
                memory.flags.writeable = False

    def public(self) -> Array:
        """A read-only copy. A product trusts the indices, so a program must not reach the array itself."""
        copy = self.array.copy()
        copy.flags.writeable = False
        return copy


class Pattern:
    """Every format has the row and column of each entry. CSR and CSC also have where each row or column starts."""

    def __init__(self, format: str, shape: Shape, rows: Indices, columns: Indices, pointers: Indices | None) -> None:
        self.format, self.shape, self.rows, self.columns, self.pointers = format, shape, rows, columns, pointers

    def __len__(self) -> int:
        return len(self.rows.host)

    def __hash__(self) -> int:
        return hash((self.format, self.shape, len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pattern) or (self.format, self.shape) != (other.format, other.shape):
            return False
        pairs = (self.rows, other.rows), (self.columns, other.columns)
        return all(a is b or np.array_equal(a.host, b.host) for a, b in pairs)

    def __repr__(self) -> str:
        return f"{self.format} {self.shape} with {len(self)} entries"

    def __reduce__(self) -> Any:
        return from_coordinates, (self.format, self.shape, *self.coordinates)

    @property
    def coordinates(self) -> tuple[HostArray, HostArray]:
        return self.rows.host, self.columns.host

    @property
    @_remembered
    def is_canonical(self) -> bool:
        """Whether the entries are in order, with no two at one place."""
        return is_increasing(keys(self.format, self.shape, *self.coordinates))

    @property
    @_remembered
    def numbered(self) -> Any:
        """SciPy's CSR or CSC array of the entries' numbers, from 1."""
        matrix = self.to_scipy(np.arange(1, len(self) + 1, dtype=self.rows.host.dtype))
        return matrix.tocsr() if self.format == "coo" else matrix

    def to_scipy(self, values: HostArray, ndim: int = 2) -> Any:
        """SciPy's array of the same format, which shares the read-only indices. One row may be given as a vector."""
        import scipy.sparse

        shape = self.shape[-ndim:]
        if self.pointers is None:
            return scipy.sparse.coo_array((values, self.coordinates[-ndim:]), shape)
        indices = self.columns if self.format == "csr" else self.rows
        return getattr(scipy.sparse, f"{self.format}_array")((values, indices.host, self.pointers.host), shape)

    def transposed(self) -> Pattern:
        return Pattern(TRANSPOSED[self.format], self.shape[::-1], self.columns, self.rows, self.pointers)


def checked_format(format: Any, call: str) -> str:
    if format not in TRANSPOSED:
        raise ArgumentError(f"{call}: the format must be 'csr', 'csc' or 'coo', not {format!r}")
    return str(format)


def checked_shape(shape: Any, call: str, format: str = "coo") -> Shape:
    extents = shapes.as_shape(shape, call)
    if len(extents) != 2 and (len(extents) != 1 or format == "csc"):
        kind = "a CSC array has two dimensions" if format == "csc" else "a sparse array has one or two dimensions"
        raise ShapeError(f"{call}: {kind}, but the shape is {extents}")
    return extents


def matrix_shape(shape: Shape) -> Shape:
    """The shape of an array's pattern. That of a vector has one row."""
    return (1, *shape)[-2:]


def on_host(x: Any) -> HostArray:
    """One of our arrays is read as `tolist` would read it, so that `compile` guards the values."""
    return np.asarray(ops.host_of(x) if isinstance(x, Array) else x)


def index_vector(given: Any, name: str, call: str) -> HostArray:
    vector = on_host(given)
    if vector.ndim != 1:
        raise ShapeError(f"{call}: {name} must be a vector, but its shape is {vector.shape}")
    if vector.size and vector.dtype.kind not in "iu":
        raise DTypeError(f"{call}: {name} must be integers, not {vector.dtype}")
    return vector if vector.size else vector.astype(INT64)


def _lines(pointers: HostArray) -> HostArray:
    return np.repeat(np.arange(len(pointers) - 1, dtype=pointers.dtype), np.diff(pointers))


def expanded(pointers: HostArray, count: int, call: str) -> HostArray:
    """The row of each of CSR's `count` entries, or the column of each of CSC's."""
    if not pointers.size or pointers[0] != 0 or pointers[-1] != count or (pointers[1:] < pointers[:-1]).any():
        raise ArgumentError(f"{call}: indptr must run from 0 to the number of indices, {count}, and never decrease")
    return _lines(pointers.astype(INT64))


def check_inside(rows: HostArray, columns: HostArray, shape: Shape, call: str) -> None:
    for name, indices, extent in zip(("row", "column"), (rows, columns), shape, strict=True):
        for index in (indices.min(), indices.max()) if indices.size else ():
            if not 0 <= index < extent:
                raise ArgumentError(f"{call}: the {name} index {index} is out of range for the shape {shape}")


def from_coordinates(
    format: str, shape: Shape, rows: HostArray, columns: HostArray, device: Device | None = None
) -> Pattern:
    """Of entries that are inside the shape. CSR needs their rows in order, and CSC their columns."""
    limit, pointers = max(*shape, len(rows) + 1), None
    if format != "coo":
        lines, count = (rows, shape[0]) if format == "csr" else (columns, shape[1])
        pointers = Indices(
            np.searchsorted(lines, np.arange(count + 1, dtype=np.result_type(lines, INT32))), limit, device
        )
    return Pattern(format, shape, Indices(rows, limit, device), Indices(columns, limit, device), pointers)


def from_scipy(matrix: Any) -> Pattern:
    """Of a CSR, CSC or COO array that SciPy has just made. It takes over the indices, and trusts them."""
    limit, pointers = max(*matrix.shape, matrix.nnz + 1), None
    if matrix.format == "coo":
        coordinates: tuple[Any, ...] = matrix.row, matrix.col
    else:
        pointers = Indices(matrix.indptr, limit, None, adopt=True)
        coordinates = (_lines(pointers.host), matrix.indices)[:: 1 if matrix.format == "csr" else -1]
    rows, columns = (Indices(x, limit, None, adopt=True) for x in coordinates)
    return Pattern(matrix.format, matrix_shape(matrix.shape), rows, columns, pointers)


def keys(format: str, shape: Shape, rows: HostArray, columns: HostArray) -> HostArray:
    """The position of each entry in a dense array: of F order for CSC, and otherwise of C order."""
    major, minor, length = (columns, rows, shape[0]) if format == "csc" else (rows, columns, shape[1])
    result: HostArray = major.astype(INT64) * length + minor.astype(INT64)
    return result


def is_increasing(vector: HostArray) -> bool:
    return bool((vector[1:] > vector[:-1]).all())


def from_keys(format: str, shape: Shape, positions: HostArray) -> Pattern:
    """Of entries whose `keys` are in order."""
    length = max(shape[0] if format == "csc" else shape[1], 1)
    major = positions // length
    minor = positions - major * length  # NumPy's remainder, unlike its quotient, is not vectorised
    return from_coordinates(format, shape, *((minor, major) if format == "csc" else (major, minor)))
