"""The shortest paths: operators and indexing on small evaluated arrays go straight to NumPy and build no node.

They bring no rules of their own. Whatever they cannot do, errors included, they leave to the general path.
An array's `_host` is its current value for as long as its `_stamp` is its cell's `host`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Number
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.cell import ALONE
from ndfuse._core.foreign_arrays import INERT, has_own_rules, packages_of
from ndfuse._core.mode import current_mode

if TYPE_CHECKING:
    from ndfuse._array.array import Array

Operator = Callable[[Any, Any], Any]

# Filled in as our classes are defined.
CLASS_FOR: dict[type, type[Array]] = {}  # the class that wraps each of NumPy's array and scalar types
OUR_CLASSES: set[type] = set()
SCALARS: set[type] = set()
FOR_SCALARS: dict[Any, Any] = {}  # the quicker form of each binary operator, for an array that is known to be a scalar
BASIC_INDEXES: set[type] = {int, slice, NoneType, EllipsisType, np.int64, np.int32}

NUMBERS = frozenset({bool, int, float, complex, np.float64, np.float32, np.int64, np.int32, np.bool, np.complex128})
NDARRAY = np.ndarray  # a module with `__getattr__` is slow to look into
_new = object.__new__
_ALONE_STAMP = ALONE.host


def is_plain(foreign: Any) -> bool:
    """Whether a NumPy array holds real numbers of a dtype that we have too."""
    dtype = foreign.dtype
    return dtype.type in CLASS_FOR and dtype.kind != "c"


def wrap(value: Any) -> Array:
    """An array that is alone with a NumPy result, which is dense and not bfloat16."""
    result = _new(CLASS_FOR[type(value)])
    result._host, result._cell = value, ALONE  # in pairs here and elsewhere, since four at once would build a tuple
    result._stamp, result._view = _ALONE_STAMP, None
    scope = current_mode().scope
    if scope is not None:
        scope.enrol(result)
    return result


def unary(name: str, operator: Callable[[Any], Any]) -> Callable[[Any], Array]:
    def method(self: Any) -> Array:
        mode = current_mode()
        if self._stamp is self._cell.host and self._host.size < mode.eager_below:
            try:
                return wrap(mode.run_fast(operator, self._host))
            except Exception:
                pass
        if mode.reported:
            return ops.floating_errors.reporting(partial(method, self), operator, name, self)
        result: Array = getattr(ops, name)(self)
        return result

    return method


def _defers(other: Any) -> bool:
    """Whether Python should offer the operation to the other operand."""
    if isinstance(other, list | tuple | range | Number | np.generic | str | None):
        return False
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    if hasattr(other, "__array__"):
        return False
    # The operators of SciPy's sparse arrays and of pandas' times know only NumPy's arrays. Others' may know ours.
    return not has_own_rules(type(other)) or packages_of(type(other)).isdisjoint(("pandas", "scipy"))


def _is_numpys(kind: type) -> bool:
    """Whether NumPy must apply the operator, as for a masked array, or for None, text and fractions."""
    if issubclass(kind, int | float | complex | np.generic) and not issubclass(kind, str):
        return False
    return issubclass(kind, NoneType | str | Number) or has_own_rules(kind)


def _repeats(x: Any, other: Any) -> bool:
    """Whether a product is left to a sequence: `[0] * n` repeats the list, also if `n` is one of NumPy's integers."""
    return type(x) in SCALARS and x.dtype.kind in "iu" and isinstance(other, list | tuple)


def binary(
    name: str, numpys: Operator, *, reflected: bool = False, own: Operator | None = None
) -> Callable[[Any, Any], Array]:
    """`numpys` is the operator on NumPy's arrays. Small arrays of ours use `own`, if their rule is another."""
    operator = own or numpys

    def method(self: Any, other: Any) -> Any:
        kind = type(other)
        if self._stamp is self._cell.host:
            mode, a = current_mode(), self._host
            if kind in NUMBERS:
                b, small = other, a.size < mode.eager_below
            elif other._stamp is other._cell.host if kind in OUR_CLASSES else kind is NDARRAY and is_plain(other):
                b = other if kind is NDARRAY else other._host
                small = a.size * b.size < mode.eager_below > 0 or (a.size < mode.eager_below and a.shape == b.shape)
            else:
                small = False
            if small and mode.scope is None:
                try:
                    value = mode.run_fast(operator, b, a) if reflected else mode.run_fast(operator, a, b)
                    result = _new(CLASS_FOR[type(value)])  # `wrap`, without the cost of a call
                    result._host, result._cell = value, ALONE
                    result._stamp, result._view = _ALONE_STAMP, None
                    return result
                except Exception:
                    pass
        if kind not in NUMBERS and kind not in OUR_CLASSES:
            if name == "multiply" and _repeats(self, other):
                return other * int(self)
            if _defers(other):
                return NotImplemented
            if _is_numpys(other.__class__):
                return ops.host.call_on_host(numpys, name, (other, self) if reflected else (self, other), {}, ())
        return getattr(ops, name)(other, self) if reflected else getattr(ops, name)(self, other)

    def between_numbers(self: Any, other: Any) -> Any:
        kind, mode = type(other), current_mode()
        if self._cell is ALONE and mode.eager_below > 1:
            if kind in SCALARS and other._cell is ALONE:
                b = other._host
            elif kind in NUMBERS:
                b = other
            else:
                return method(self, other)
            try:
                value = mode.run_fast(operator, b, self._host) if reflected else mode.run_fast(operator, self._host, b)
                result = _new(CLASS_FOR[type(value)])
                result._host, result._cell = value, ALONE
                result._stamp, result._view = _ALONE_STAMP, None
                return result
            except Exception:
                pass
        if mode.reported:  # NumPy's operators on scalars report an integer overflow, and its ufuncs do not
            operands = (other, self) if reflected else (self, other)
            return ops.floating_errors.reporting(partial(method, self, other), operator, name, *operands)
        return method(self, other)

    FOR_SCALARS[method] = between_numbers
    return method


def in_place(name: str, numpys: Operator, *, own: Operator | None = None) -> Callable[[Any, Any], Array]:
    operator = own or numpys

    def method(self: Any, other: Any) -> Any:
        cell, mode, kind = self._cell, current_mode(), type(other)
        if self._stamp is cell.host and cell.node is None and self._host.size < mode.eager_below and not mode.reported:
            ours = kind in OUR_CLASSES and other._stamp is other._cell.host
            if ours or kind in NUMBERS:
                host = self._host
                try:
                    mode.run_fast(operator, host, other._host if ours else other)
                except Exception:
                    pass
                else:
                    if cell.node is not None or self._stamp is not cell.host:  # another thread may have moved it
                        self[...] = host.copy()
                    return self
        if kind not in INERT and has_own_rules(kind):
            return ops.host.call_on_host(numpys, name, (self, other), {}, (self,))
        return getattr(ops, name)(self, other, out=self)

    return method
