"""The short path for views: NumPy's view of an evaluated array stands for ours, with no layout worked out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from ndfuse._array.cell import ALONE, Cell
from ndfuse._core.dtypes import HostArray
from ndfuse._core.layout import Layout, memory_order
from ndfuse._core.mode import current_mode

if TYPE_CHECKING:
    from ndfuse._array.array import Array

_new = object.__new__


def host_order(host: HostArray) -> tuple[int, ...]:
    """The axes from outermost to innermost."""
    return memory_order([Layout(host.shape, host.strides)])


def in_memory_order(host: HostArray) -> HostArray:
    """The transpose whose strides descend."""
    flags = host.flags
    if flags.c_contiguous or flags.f_contiguous:
        return host if flags.c_contiguous else host.T
    return host.transpose(host_order(host))


def own_cell(x: Any) -> Cell:
    """Give a cell to an array that was alone with its memory, so that it can have views."""
    cell = Cell(in_memory_order(x._host))
    cell.owner, cell.born = ref(x), -1
    if x._cell is ALONE:  # another thread may have got there first, and two cells must not own one memory
        x._cell, x._stamp = cell, cell.host
    owned: Cell = x._cell
    return owned


def host_view(x: Any, viewer: Callable[..., Any], *args: Any) -> Array | None:
    """The view that `viewer` takes of the array's memory. It must give a view, or raise.

    None leaves the call to the general path, as it does every error.
    """
    cell, mode = x._cell, current_mode()
    if x._stamp is not cell.host or type(x._host) is not np.ndarray or not mode.eager_below or mode.scope is not None:
        return None
    try:
        part = viewer(host := x._host, *args)
    except Exception:
        return None
    result: Array = _new(type(x))
    result._cell = own_cell(x) if cell is ALONE else cell
    result._host, result._stamp, result._view = part, x._stamp, None
    return result if x._host is host else None  # another thread may have moved the array
