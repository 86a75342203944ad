"""The commonest small calls, made straight from their arguments by `host_loops`.

NumPy's own way to a reduction, a product or a join takes several times as long as a small one's arithmetic.
"""

from __future__ import annotations

from math import sqrt
from typing import Any

import numpy as np

from ndfuse._array import typecheck
from ndfuse._array.state import NDARRAY, ArrayState
from ndfuse._core import host_loops

_ADD, _MATMUL, _MULTIPLY, _zeros = np.add, np.matmul, np.multiply, np.zeros
_BACKWARDS = slice(None, None, -1)
_MAX_NESTING = 4


def _host(value: Any) -> Any:
    """The value of one of our arrays, or None if that is not at hand. Anything else stands for itself."""
    x = typecheck.as_array(value, ArrayState)
    if x is None:
        return value
    return x._value if x._stamp is x._cell.host else None


def _axis(args: tuple[Any, ...], kwargs: dict[str, Any], default: Any, others: int) -> Any:
    """The argument after the first. It is `NotImplemented` if there are more than that and so many `others`."""
    is_named = "axis" in kwargs
    if not args or len(args) + is_named > 2 or len(kwargs) != is_named + others:
        return NotImplemented
    return kwargs["axis"] if is_named else args[1] if len(args) == 2 else default


class Direct:
    """`value` gives what NumPy's function would, with a Python float for a float64, or None to decline."""

    __slots__ = ()

    def value(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Fold(Direct):
    """A reduction by a ufunc. `chars` are the dtypes for which it needs no cast."""

    __slots__ = ("chars", "is_mean", "ufunc")

    def __init__(self, ufunc: np.ufunc, chars: str, is_mean: bool = False) -> None:
        self.ufunc, self.chars, self.is_mean = ufunc, chars.encode(), is_mean

    def value(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        axis = _axis(args, kwargs, None, "keepdims" in kwargs)
        keepdims = kwargs.get("keepdims", False)
        if axis is NotImplemented or type(keepdims) is not bool:
            return None
        return host_loops.fold(self.ufunc, self.chars, _host(args[0]), axis, keepdims, self.is_mean)


class Product(Direct):
    """`dot` or `matmul`, which agree for vectors and matrices."""

    __slots__ = ()

    def value(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) != 2 or kwargs:
            return None
        a, b = _host(args[0]), _host(args[1])
        product = host_loops.product(_MATMUL, a, b)
        if (
            product is not None
            or type(a) is not NDARRAY
            or type(b) is not NDARRAY
            or not a.shape[1:] == (1,) == b.shape[:-1]
        ):
            return product
        # A column times a row. It is a sum of one term, and so is never a negative zero.
        terms = host_loops.run_ufunc(_MULTIPLY, a, b, None, False)
        return None if terms is None else host_loops.run_ufunc(_ADD, terms, 0, terms, False)


class Length(Direct):
    """`norm` of a vector, with no options."""

    __slots__ = ()

    def value(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        host = _host(args[0]) if len(args) == 1 and not kwargs else None
        if type(host) is not NDARRAY or host.ndim != 1:
            return None
        square = host_loops.product(_MATMUL, host, host)
        return sqrt(square) if type(square) is float else None


class Join(Direct):
    """Parts side by side. With a `least_rank`, they are given that many axes and `axis` is fixed, as in `vstack`."""

    __slots__ = ("axis", "is_new_axis", "least_rank")

    def __init__(self, axis: int = 0, least_rank: int = 0, is_new_axis: bool = False) -> None:
        self.axis, self.least_rank, self.is_new_axis = axis, least_rank, is_new_axis

    def value(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        axis = _axis(args, kwargs, self.axis, 0)
        if type(axis) is not int or (self.least_rank and len(args) + len(kwargs) > 1):
            return None
        if type(args[0]) is not list and type(args[0]) is not tuple:
            return None
        return host_loops.join([_host(x) for x in args[0]], axis, self.least_rank, self.is_new_axis, None)


class Nested(Direct):
    """`array` of an array in C order, or of lists that are nested to one depth, with one length at each."""

    __slots__ = ()

    def value(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) != 1 or kwargs:
            return None
        if type(args[0]) is not list and type(args[0]) is not tuple:
            return host_loops.join([_host(args[0])], 0, 0, False, None)
        shape: list[int] = []
        first = args[0]
        while (type(first) is list or type(first) is tuple) and first and len(shape) < _MAX_NESTING:
            shape.append(len(first))
            first = first[0]
        leaves: list[Any] = []
        return host_loops.join(leaves, 0, 0, True, shape) if shape and _add_leaves(args[0], shape, 0, leaves) else None


def _add_leaves(items: Any, shape: list[int], depth: int, leaves: list[Any]) -> bool:
    if (type(items) is not list and type(items) is not tuple) or len(items) != shape[depth]:
        return False
    for item in items:
        if depth + 1 == len(shape):
            leaves.append(_host(item))
        elif not _add_leaves(item, shape, depth + 1, leaves):
            return False
    return True


class Zeros(Direct):
    """Of float64, for a shape that the gate has checked."""

    __slots__ = ()

    def value(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _zeros(args[0]) if len(args) == 1 and not kwargs else None


_ORDERED = "?bBhHiIlLqQfd"
SUM, PROD, MEAN = Fold(np.add, "fdFD" + np.dtype(int).char), Fold(np.multiply, "fd"), Fold(np.add, "fd", True)
MAX, MIN = Fold(np.maximum, _ORDERED), Fold(np.minimum, _ORDERED)
ANY, ALL = Fold(np.logical_or, "?"), Fold(np.logical_and, "?")
ARRAY, PRODUCT = Nested(), Product()


# Viewers, which the gate gives the value of an array and the call's other arguments.


def flipped(host: Any) -> Any:
    return host_loops.subscript(host, (_BACKWARDS,) * host.ndim)


def itself(host: Any, dtype: Any = None) -> Any:
    return host if dtype is None or host.dtype == dtype else None


def raveled(host: Any) -> Any:
    return host.ravel() if host.flags.c_contiguous else None


def reshaped(host: Any, shape: Any) -> Any:
    if shape is None:
        return None
    return host.reshape(shape) if host.flags.c_contiguous else host.reshape(shape, copy=False)  # a keyword is slow
