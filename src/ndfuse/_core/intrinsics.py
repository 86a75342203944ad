"""What the hot core asks of Python and NumPy for every operation. Compiled, it reads the objects' fields instead.

Those forms are in intrinsics.h, and each saves more than half of the call. This file itself is never compiled.
"""

from __future__ import annotations

import gc
import math
import operator
import weakref
from contextvars import ContextVar
from threading import get_ident
from typing import Any

allocate: Any = object.__new__
allocate_scalar: Any = object.__new__  # compiled, it takes one that has been dropped if it can
array_dtype: Any = operator.attrgetter("dtype")
array_size: Any = operator.attrgetter("size")
as_whole = int
context_value: Any = ContextVar.get
is_only_thread = bool  # so always false: only compiled code can ask this for less than a lock costs
is_tracked = gc.is_tracked
referent: Any = operator.call
thread_id = get_ident
weak: Any = weakref.ref


def untracked(container: Any) -> Any:
    """A container that can be in no cycle. Compiled, the garbage collector is told to pass it over."""
    return container


def as_double(number: Any) -> float:
    """An integer beyond 64 bits gives infinity."""
    return math.inf if type(number) is int and number.bit_length() > 63 else float(number)


def new_int64(cls: Any, number: float) -> Any:
    return cls(int(number))


def address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def low_bits(integer: int) -> int:
    return integer & 0x3FFFFFFF


def is_own_and_dense(array: Any) -> bool:
    return array.base is None and bool(array.flags.carray)


def has_layout(array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return bool(array.shape == shape and array.strides == strides)


def have_one_shape(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape)


def inherit_operators(cls: type) -> None:
    """Python would look a compiled class's operators up by name for each use in its subclass. Here it needs nothing."""
