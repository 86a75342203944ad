"""`Parameter`, the mark that makes a module train an array."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.errors import DTypeError
from ndfuse._numpy.arrays.ties import PARAMETERS

_BORN_FROZEN: WeakValueDictionary[int, Array] = WeakValueDictionary()


class _IsMarked(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return id(value) in PARAMETERS


class Parameter(Array, metaclass=_IsMarked):
    """`Parameter(data)` is a copy of `data`. Assigned to an attribute of a `Module`, it is one of its parameters.

    Without `requires_grad`, that module starts with it frozen.
    """

    def __new__(cls, data: Any, requires_grad: bool = True) -> Any:
        parameter = marked(ops.array(data))
        if not requires_grad:
            _BORN_FROZEN[id(parameter)] = parameter
        return parameter


def starts_frozen(x: Any) -> bool:
    return id(x) in _BORN_FROZEN


def marked(x: Array) -> Array:
    """The array itself, which is a `Parameter` from now on."""
    if not dtypes.is_inexact(x.dtype):
        raise DTypeError(f"Parameter: only floating and complex arrays have gradients, not {x.dtype}; use a buffer")
    PARAMETERS[id(x)] = x
    return x


def filled(shape: tuple[int, ...], value: float, device: Any, dtype: Any) -> Array:
    """An array for a layer's state. It is float32 unless `dtype` is given."""
    return ops.full(shape, value, dtypes.FLOAT32 if dtype is None else dtype, device=device)


def new_parameter(shape: tuple[int, ...], device: Any = None, dtype: Any = None) -> Array:
    """A parameter of zeros for a layer to initialise. It is float32 unless `dtype` is given."""
    return marked(filled(shape, 0, device, dtype))
