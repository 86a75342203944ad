"""Questions about arrays and about this namespace. None of them needs an array's values."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy import iterable, ndindex

from ndfuse._array.array import Array
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes, shapes
from ndfuse._core.devices import Device, devices, find_device
from ndfuse._core.dtypes import COMPLEX128, FLOAT64, INT64, DType
from ndfuse._core.mode import current_mode
from ndfuse._numpy.creation.conversion import holds_arrays, memory_of, operand
from ndfuse._numpy.creation.data_types import isdtype

__all__ = [
    "__array_api_version__",
    "__array_namespace_info__",
    "iscomplexobj",
    "isfortran",
    "isrealobj",
    "isscalar",
    "iterable",
    "ndenumerate",
    "ndim",
    "ndindex",
    "shape",
    "size",
]

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
__array_api_version__ = API_VERSIONS[-1]


def _described(a: Any) -> Any:
    """Something with the shape and dtype of `a`, which may hold what our arrays cannot, such as strings."""
    return operand(a) if isinstance(a, Array) or holds_arrays(a) else memory_of(a)


def shape(a: Any) -> shapes.Shape:
    """The shape of an array, or of anything that can become one."""
    extents: shapes.Shape = _described(a).shape
    return extents


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Any = None) -> int:
    """The number of elements, in all or along some axes."""
    extents = shape(a)
    if axis is None:
        return prod(extents)
    return prod(extents[k] for k in shapes.normalize_axes(axis, len(extents), "size"))


def isscalar(element: Any) -> bool:
    """Whether this is a number, a string or a scalar such as `x[0]`. A 0-d array is not."""
    return isinstance(element, Scalar) or np.isscalar(element)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex, whatever the values are."""
    element = getattr(getattr(x, "dtype", None), "type", None)
    return issubclass(element if isinstance(element, type) else _described(x).dtype.type, np.complexfloating)


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex, whatever the values are."""
    return not iscomplexobj(x)


def isfortran(a: Any) -> bool:
    """Whether an array is contiguous in Fortran order and not in C order."""
    return bool(a.flags.fnc)


def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
    """The coordinates and the value of each element, in C order."""
    x = operand(arr)
    return ((position, x[position]) for position in ndindex(x.shape))


def _named_or_default(device: Any) -> Device:
    return current_mode().device if device is None else find_device(device)


class __array_namespace_info__:
    """The Array API's account of what this namespace offers."""

    def capabilities(self) -> dict[str, Any]:
        """The optional parts of the standard that are supported."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": shapes.MAX_DIMS}

    def default_device(self) -> Device:
        """Where new arrays live."""
        return current_mode().device

    def devices(self) -> tuple[Device, ...]:
        """The devices that this process can use."""
        return tuple(devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtype of each kind that functions give when none is asked for."""
        _named_or_default(device)
        return {"real floating": FLOAT64, "complex floating": COMPLEX128, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes by name: all, or those of a kind that `isdtype` knows."""
        _named_or_default(device)
        standard = (dtype for dtype in dtypes.ALL if dtype not in dtypes.HALF)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
