"""The scalar that stands for a Python float whose value a traced function cannot have, such as a random draw."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._array.scalar import RealScalar
from ndfuse._array.state import OUR_CLASSES, SCALARS
from ndfuse._core.dtypes import FLOAT64


class WeakScalar(RealScalar):
    """It promotes as a Python float does, so it does not widen float32. So does its arithmetic with Python numbers."""

    __slots__ = ()

    def __new__(cls, value: Any = 0) -> Any:
        return float(value)


def weakened(x: Array) -> Array:
    """A 0-d array as a scalar, which is weak if it is a float64."""
    result = from_node(to_node(x))
    if result.dtype == FLOAT64:
        object.__setattr__(result, "__class__", WeakScalar)
        result._form = None
    return result


def _staying_weak(general: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: WeakScalar, *others: Any) -> Any:
        result = general(self, *others)
        return weakened(result) if all(x.__class__ in (bool, int, float, WeakScalar) for x in others) else result

    return method


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
for _name in ("neg", "pos", "abs", *(side + name for name in _BINARY for side in ("", "r", "i"))):
    setattr(WeakScalar, f"__{_name}__", _staying_weak(getattr(RealScalar, f"__{_name}__")))

OUR_CLASSES.add(WeakScalar)
SCALARS.add(WeakScalar)
