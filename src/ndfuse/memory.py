"""Freeing arrays at a known point, and seeing how much memory they take.

An array is freed anyway when its last reference goes. A `Scope` also frees those that something still refers to.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakSet, WeakValueDictionary

from ndfuse._array.array import Array
from ndfuse._array.scalar import Scalar
from ndfuse._core.devices import Device, find_device
from ndfuse._core.errors import ClosedError
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._ops.evaluation import arrays_in
from ndfuse._runtime.backends import HOST

__all__ = ["Scope", "Stats", "empty_cache", "stats"]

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
