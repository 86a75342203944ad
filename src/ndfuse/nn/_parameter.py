"""`Parameter`, the mark that makes a module train an array."""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import layout_of, with_layout
from ndfuse._core import dtypes
from ndfuse._core.errors import DTypeError
from ndfuse._core.layout import Layout
from ndfuse._transforms.parameters import PARAMETERS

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


class StoredView(NamedTuple):
    """A view of a parameter, such as `weight.T`, in a form that is still a view after `pickle` or `deepcopy`."""

    parameter: Array
    layout: tuple[Any, ...]

    @classmethod
    def of(cls, value: Any) -> Any:
        base = value.base if isinstance(value, Array) else None
        is_view = isinstance(base, Parameter) and base.flags.forc and base.dtype == value.dtype
        return cls(base, tuple(layout_of(value))) if base is not None and is_view else value

    def rebuilt(self) -> Array:
        return with_layout(self.parameter, Layout(*self.layout))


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
