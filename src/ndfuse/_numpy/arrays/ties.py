"""Which arrays are a module's parameters, and copies of their views that stay tied to the copies of the parameters."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from operator import getitem
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import base_of, layout_of, view_of

# By identity. A parameter is an `Array` like any other, so that calls on it cost no more.
PARAMETERS: WeakValueDictionary[int, Array] = WeakValueDictionary()


def tied_base(x: Array) -> Array | None:
    """The array that `x` is a view of, if one of the two is a parameter and a copy of it would have its layout."""
    base = base_of(x) if PARAMETERS and x.size else None
    if base is None or base.dtype != x.dtype or not (id(base) in PARAMETERS or id(x) in PARAMETERS):
        return None
    return base if base.flags.forc else None


@dataclass
class _Element:
    """It is unpickled as a view of one element of an array."""

    base: Array
    offset: int

    def __reduce__(self) -> tuple[Any, ...]:
        place = np.unravel_index(self.offset, self.base.shape, "C" if self.base.flags.c_contiguous else "F")
        return getitem, (self.base, (*map(int, place), ...))


def tied_form(x: Array, base: Array) -> tuple[Any, ...]:
    """What `Array.__reduce_ex__` gives for such a view."""
    return ops.as_strided, (_Element(base, layout_of(x).offset), x.shape, x.strides, False, view_of(x).writeable)


def tied_copy(x: Array, base: Array, memo: dict[int, Any]) -> Array:
    make, arguments = tied_form(x, base)
    view: Array = make(*copy.deepcopy(arguments, memo))
    return view
