"""Which of other libraries' objects have rules of their own, such as masks and labels, that our arrays would drop."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from types import EllipsisType, FunctionType, NoneType
from typing import Any

import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.errors import MaskError
from ndfuse._core.shapes import MAX_DIMS

# The commonest types of argument that are no foreign array and hold none. Our own classes are added later.
INERT: set[type] = {bool, int, float, complex, str, slice, range, type, NoneType, EllipsisType, FunctionType}
INERT.update(kind for dtype in dtypes.ALL for kind in (dtype.type, type(dtype)))

SEQUENCES = (list, tuple, deque)
_HOOKS = ("__array_ufunc__", "__array_function__")
_HINTS = ("__array_priority__", "__array_wrap__")


def packages_of(kind: type) -> set[str]:
    """The packages that define a class and its bases."""
    return {str(base.__module__).partition(".")[0] for base in kind.__mro__}


def _has_own_rules(kind: type) -> bool:
    """Whether NumPy's functions treat instances otherwise than as the plain array of their elements."""
    if kind in (np.ndarray, np.memmap) or issubclass(kind, np.generic):
        return False
    if "ndfuse" in packages_of(kind):
        return False
    if issubclass(kind, np.poly1d) or any(hasattr(kind, name) for name in _HOOKS):
        return True
    # A tensor of PyTorch or JAX has a priority too, but is plain data, on which `np.sum` and its kin may even fail.
    return any(hasattr(kind, name) for name in _HINTS) and not hasattr(kind, "__dlpack__")


has_own_rules: Callable[[type], bool] = lru_cache(maxsize=256)(_has_own_rules)


def other_objects(values: Iterable[Any]) -> list[Any]:
    """The values that are not `INERT`, with those inside sequences, at any depth, in place of the sequences."""
    found = []
    for _ in range(MAX_DIMS):  # a list may hold itself
        nested = {}
        for value in values:
            if type(value) in INERT:
                continue
            if not isinstance(value, SEQUENCES):
                found.append(value)
            elif not INERT.issuperset(map(type, value)):
                nested[id(value)] = value
        if not nested:
            break
        values = chain.from_iterable(nested.values())
    return found


def can_share(a: dtypes.HostArray) -> bool:
    """Whether one of our arrays can lie over this memory."""
    return a.dtype in dtypes.CANONICAL and not any(stride % a.itemsize for stride in a.strides)


def _is_masked_array(value: Any) -> bool:
    # The first test spares most programs the import of `numpy.ma`.
    return has_own_rules(type(value)) and isinstance(value, np.ma.MaskedArray)


def without_mask(value: Any) -> Any:
    """The value, or the data of a masked array, for the places where NumPy too looks under the mask."""
    return np.asarray(value) if _is_masked_array(value) else value


def as_element(value: Any) -> Any:
    """`without_mask` for one element or an item of a list, where NumPy takes a masked real number for NaN."""
    is_hidden = _is_masked_array(value) and not value.ndim and value.dtype.kind == "f" and np.ma.is_masked(value)
    return value.dtype.type(float(value)) if is_hidden else without_mask(value)


def refuse_mask(value: Any, call: str) -> None:
    """Raise if the value is a masked array that hides an element, which the call would treat as data."""
    if _is_masked_array(value) and np.ma.is_masked(value):
        raise MaskError(
            f"{call}: it cannot honour a mask, and this masked array hides {value.size - value.count()} of its "
            f"{value.size} elements. Pass a.filled(value), or nf.asarray(a) to use the data under the mask."
        )
