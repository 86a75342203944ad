"""Freeing arrays at a known point, seeing how much memory they take, and adopting memory by its address.

An array is freed anyway when its last reference goes. A `Scope` also frees those that something still refers to.
"""

from __future__ import annotations

from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_shared
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes, shapes
from ndfuse._core.devices import Device, find_device
from ndfuse._core.errors import ArgumentError, ClosedError, translated
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._ops.conversion import check_device
from ndfuse._ops.evaluation import arrays_in
from ndfuse._ops.windows import as_strides
from ndfuse._runtime.backends import HOST

__all__ = ["Scope", "Stats", "empty_cache", "from_pointer", "stats"]

T = TypeVar("T")

_OWNERS: WeakSet[Scope] = WeakSet()


class Scope:
    """Closes, when its `with` block ends, the arrays that this thread made inside it. Scopes nest.

    Scalars, such as `x.sum()` and `x[0]`, are numbers and stay open. With a `device`, that is the default inside.
    """

    def __init__(self, device: Device | str | None = None) -> None:
        self.parent: Scope | None = None
        self.closed = False
        self._device = None if device is None else find_device(device)
        self._arrays: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self._children: list[Scope] = []
        self._entered = ExitStack()
        _OWNERS.add(self)

    def __enter__(self) -> Self:
        self._check_open()
        mode = current_mode()
        self.parent = mode.scope
        if self.parent is not None:
            self.parent._children.append(self)
        self._entered.enter_context(changed_mode(scope=self, device=self._device or mode.device))
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.close()
        self.close()
        if self.parent is not None:
            self.parent._children.remove(self)

    @property
    def arrays(self) -> list[Array]:
        """The open arrays of this scope and of those inside it."""
        own = [x for x in self._arrays.values() if not x.closed]
        return own + [x for child in self._children for x in child.arrays]

    def attach(self, *arrays: Any) -> None:
        """Take over arrays, from whichever scope had them. Lists, tuples and dicts are searched."""
        self._check_open()
        for x in arrays_in(arrays):
            _detach(x)
            self.enrol(x)

    def keep(self, value: T, *more: Any) -> T:
        """Hand arrays to the enclosing scope, or to none, so that they outlive this one. Gives its first argument."""
        for x in arrays_in((value, *more)):
            if self._arrays.pop(id(x), None) is not None and self.parent is not None:
                self.parent.enrol(x)
        return value

    def enrol(self, x: Array) -> None:
        """Take an array that no scope has."""
        if not self.closed and not isinstance(x, Scalar):
            self._arrays[id(x)] = x

    def close(self) -> None:
        """Close the arrays of this scope and of those inside it. Closing again does nothing."""
        for child in self._children:
            child.close()
        self.closed = True
        for x in list(self._arrays.values()):
            x.close()
        self._arrays.clear()

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("this Scope is closed; make a new one")


def _detach(x: Array) -> None:
    for scope in list(_OWNERS):
        scope._arrays.pop(id(x), None)


class Stats(NamedTuple):
    """The pool's memory. Buffers under 64 KiB, and results of library calls, come from NumPy and are not counted."""

    bytes_in_use: int
    bytes_cached: int


def stats() -> Stats:
    return Stats(HOST.pool.in_use, HOST.pool.spare)


def empty_cache() -> None:
    """Return the pool's spare memory to the system."""
    HOST.pool.trim()


def from_pointer(
    pointer: int,
    shape: Any,
    dtype: Any,
    *,
    strides: Any = None,
    device: Device | str | None = None,
    owner: object = None,
    writeable: bool = True,
) -> Array:
    """An array over the memory at an address, such as `x.data_ptr()`, so that each side sees the other's writes.

    `strides` are in bytes, and default to C order. The array and its views keep `owner` alive. Nothing can check that
    the memory exists: the caller answers for that, as long as they live.
    """
    call = "from_pointer"
    check_device(device)
    address, shape = shapes.as_integer(pointer, call, "the pointer"), shapes.as_shape(shape, call)
    dtype = dtypes.as_dtype(dtype)
    if not 0 < address <= np.iinfo(np.uintp).max or address % dtype.alignment:
        raise ArgumentError(f"{call}: {address:#x} is not an address of {dtype}, which is aligned to {dtype.alignment}")
    strides = None if strides is None else as_strides(strides, shape, dtype.itemsize, call)
    # The interface has no code for bfloat16, so the elements cross as plain bytes.
    interface = {"version": 3, "data": (address, not writeable), "typestr": f"|V{dtype.itemsize}"}
    memory = SimpleNamespace(__array_interface__=interface | {"shape": shape, "strides": strides}, owner=owner)
    try:
        return from_shared(np.asarray(memory).view(dtype))
    except (OverflowError, ValueError) as error:
        raise translated(error, call) from None
