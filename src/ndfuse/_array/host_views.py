"""The short path for views: NumPy's view of an evaluated array stands for ours, with no layout worked out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ndfuse._array.cell import ALONE
from ndfuse._core.mode import current_mode

if TYPE_CHECKING:
    from ndfuse._array.array import Array

_new = object.__new__


def host_view(x: Any, viewer: Callable[..., Any], *args: Any) -> Array | None:
    """The view that `viewer` takes of the array's memory. It must give a view, or raise.

    None leaves the call to the general path, as it does every error.
    """
    cell, mode = x._cell, current_mode()
    if x._stamp is not cell.host or cell is ALONE or not mode.eager_below or mode.scope is not None:
        return None
    try:
        part = viewer(x._host, *args)
    except Exception:
        return None
    result: Array = _new(type(x))
    result._host, result._cell, result._stamp, result._view = part, cell, x._stamp, None
    return result
