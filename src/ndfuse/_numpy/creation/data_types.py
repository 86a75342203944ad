"""Dtypes and constants, which are NumPy's own objects, and questions about dtypes."""

from __future__ import annotations

import builtins
from typing import Any

import ml_dtypes
import numpy as np
from ml_dtypes import bfloat16
from numpy import (
    False_,
    True_,
    bool,
    bool_,
    byte,
    cdouble,
    complex64,
    complex128,
    csingle,
    double,
    dtype,
    e,
    euler_gamma,
    float16,
    float32,
    float64,
    half,
    inf,
    int8,
    int16,
    int32,
    int64,
    int_,
    intc,
    intp,
    long,
    longlong,
    nan,
    newaxis,
    pi,
    short,
    single,
    ubyte,
    uint,
    uint8,
    uint16,
    uint32,
    uint64,
    uintc,
    uintp,
    ulong,
    ulonglong,
    ushort,
)

from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BFLOAT16, FLOAT16, DType
from ndfuse._core.errors import ArgumentError, DTypeError, ForeignDTypeError, translated
from ndfuse._numpy.elementwise import broadcasting

__all__ = [
    "False_",
    "True_",
    "bfloat16",
    "bool",
    "bool_",
    "byte",
    "can_cast",
    "cdouble",
    "complex64",
    "complex128",
    "csingle",
    "double",
    "dtype",
    "e",
    "euler_gamma",
    "finfo",
    "float16",
    "float32",
    "float64",
    "half",
    "iinfo",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_",
    "intc",
    "intp",
    "isdtype",
    "issubdtype",
    "long",
    "longlong",
    "nan",
    "newaxis",
    "pi",
    "promote_types",
    "result_type",
    "short",
    "single",
    "ubyte",
    "uint",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uintc",
    "uintp",
    "ulong",
    "ulonglong",
    "ushort",
]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(value: Any) -> DType:
    """The dtype of an array or NumPy scalar, or the one that anything else names."""
    return dtypes.as_dtype(value.dtype if isinstance(value, Array | np.ndarray | np.generic) else value)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arrays, dtypes and Python numbers promote to."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type: at least one array or dtype is required")
    numbers = (builtins.bool, *broadcasting.WEAK)
    return broadcasting.promote([x if type(x) in numbers else _dtype_of(x) for x in arrays_and_dtypes])


def promote_types(type1: Any, type2: Any, /) -> DType:
    """The smallest dtype that two dtypes can both be cast to safely."""
    both = dtypes.as_dtype(type1), dtypes.as_dtype(type2)
    return broadcasting.promote(both) if BFLOAT16 in both else np.promote_types(type1, type2)


def can_cast(from_: Any, to: Any, casting: str = "safe") -> builtins.bool:
    """Whether a casting rule allows the cast from a dtype, or an array's, to another."""
    if from_ is None or to is None:
        raise DTypeError("can_cast: None is not a dtype here")
    try:
        return broadcasting.can_cast(_dtype_of(from_), dtypes.as_dtype(to), casting)
    except ValueError as error:
        raise translated(error, "can_cast") from None


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether a dtype is another, or of a kind such as "integral" or "real floating", or any of a tuple of those."""
    if isinstance(kind, tuple):
        return any([isdtype(dtype, each) for each in kind])  # noqa: C419 (every kind is checked for mistakes)
    if not isinstance(kind, str):
        return dtypes.as_dtype(dtype) == dtypes.as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"isdtype: {kind!r} is not a kind; the kinds are {', '.join(map(repr, _KINDS))}")
    return dtypes.kind(dtypes.as_dtype(dtype)) in _KINDS[kind]


def issubdtype(arg1: Any, arg2: Any) -> builtins.bool:
    """Whether the first type is the second or lies below it in NumPy's hierarchy, where bfloat16 is `floating`."""
    try:
        if np.issubdtype(arg1, bfloat16) and not np.issubdtype(arg2, float16):
            return np.issubdtype(FLOAT16, arg2) or np.issubdtype(BFLOAT16, arg2)
        return np.issubdtype(arg1, arg2)
    except TypeError as error:
        raise translated(error, "issubdtype") from None


class finfo:
    """The limits of a floating dtype, or of an array's: `eps`, `max`, `min`, `smallest_normal` and NumPy's others.

    They are Python floats, as the Array API asks. A complex dtype gives those of its parts.
    """

    def __init__(self, dtype: Any) -> None:
        try:
            found = dtypes.as_dtype(type(dtype)) if isinstance(dtype, float | complex) else _dtype_of(dtype)
        except ForeignDTypeError:
            found = np.result_type(dtype)
        if not dtypes.is_inexact(found):
            raise ArgumentError(f"finfo: {found} is not a floating dtype; iinfo has the limits of integers")
        self._limits = ml_dtypes.finfo(found) if found == BFLOAT16 else np.finfo(found)  # type: ignore[no-untyped-call]

    def __getattr__(self, name: str) -> Any:
        value = getattr(super().__getattribute__("_limits"), name)
        return float(value) if isinstance(value, float16 | bfloat16 | float32) else value

    def __repr__(self) -> str:
        return repr(self._limits)

    def __str__(self) -> str:
        return str(self._limits)


def iinfo(int_type: Any) -> np.iinfo[Any]:
    """The limits of an integer dtype, or of an array's: `bits`, `min` and `max`."""
    found = dtypes.INT64 if type(int_type) is int else _dtype_of(int_type)
    if not dtypes.is_integer(found):
        raise ArgumentError(f"iinfo: {found} is not an integer dtype; finfo has the limits of floats")
    return np.iinfo(found)
