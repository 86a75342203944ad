"""NumPy arrays over our memory, made so that we can tell when they, and all views of them, have gone."""

from __future__ import annotations

from typing import Any
from weakref import ref

import numpy as np

from ndfuse._core.dtypes import HostArray
from ndfuse._ir.node import Node


class _Owner:
    """The base of a leased array. It holds the node whose memory that is, so that no evaluation writes there."""

    __slots__ = ("__array_struct__", "__weakref__", "node")

    def __init__(self, host: HostArray, node: Node | None) -> None:
        self.__array_struct__, self.node = host.__array_struct__, node
        if node is not None:
            node.add_user(ref(self))


class Lease(ref[Any]):
    """A weak reference to a leased array. It stays in its set until nothing can reach the memory through that array."""

    __slots__ = ("detail", "typed")
    __hash__ = object.__hash__
    detail: Any
    typed: ref[Any]  # what the caller got, which for bfloat16 is a view

    def copy_into(self, leases: set[Lease]) -> None:
        if (array := self()) is not None:
            lease = Lease(array, leases.discard)
            lease.detail, lease.typed = None, self.typed
            leases.add(lease)

    def forbid_writes(self) -> None:
        for array in (self(), self.typed()):
            if array is not None:
                array.flags.writeable = False


def leased(
    host: HostArray, leases: set[Lease], *, writeable: bool, node: Node | None = None, detail: Any = None
) -> HostArray:
    """A view of `host`, which has an entry in `leases` for as long as it or any view of it lives."""
    # NumPy makes views refer to the last array before a foreign object, so every view keeps `root` alive.
    root = np.asarray(_Owner(host, node))
    if not writeable:
        root.flags.writeable = False
    typed = root if root.dtype is host.dtype else root.view(host.dtype)
    lease = Lease(root, leases.discard)  # a callback in Python could swallow Ctrl-C
    lease.detail, lease.typed = detail, ref(typed)
    leases.add(lease)
    return typed
