"""`nf.callback`: Python that a replay runs."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

from ndfuse._array.array import Array
from ndfuse._core.errors import DTypeError, TraceError
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._transforms import trees
from ndfuse._transforms.compile.recording import Recording

__all__ = ["callback"]


def callback(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Call `function` with copies of these arrays. A compiled function that ends with this needs no proof of it.

    Callbacks run in order, and see arrays as they were at their line. Their results are dropped.
    """
    if not callable(function):
        raise DTypeError(f"callback: the first argument must be a function, not {type(function).__name__}")
    recorders = current_mode().recorders
    if any(x.abstract or x.conditional for x in recorders):
        raise TraceError(
            "callback: inside vmap, trace, cond, while_loop or scan there are no values to call it with; "
            "return them, and call it outside"
        )
    leaves, structure = trees.flatten_until((args, kwargs), _holds_no_array)
    trace = next((x for x in recorders if isinstance(x, Recording)), None)
    # NumPy's arrays are given as they are, and so are their stand-ins.
    copies = [copy(x) if isinstance(x, Array) and not (trace and x._cell in trace.numpy_cells) else x for x in leaves]
    lists = _lists_with_arrays((args, kwargs))
    args, kwargs = trees.unflatten(structure, copies)
    if trace:
        trace.called_back(function, (args, kwargs), lists)
        return
    with changed_mode(recorders=()):
        keeping_appends(function, lists, *args, **kwargs)


def keeping_appends(function: Callable[..., Any], lists: list[list[Any] | None], /, *args: Any, **kwargs: Any) -> None:
    """Call a function with copies of some lists, and add what it appends to those to the lists themselves."""
    copies = [(x, len(x)) for x in _lists_with_arrays((args, kwargs))]
    try:
        function(*args, **kwargs)
    finally:
        for original, (given, length) in zip(lists, copies, strict=True):
            if original is not None:
                original += given[length:]


def _lists_with_arrays(tree: Any) -> list[Any]:
    found = trees.flatten_until(tree, lambda x: type(x) is list or _holds_no_array(x))[0]
    return [x for x in found if type(x) is list and not _holds_no_array(x)]


def _holds_no_array(tree: Any) -> bool:
    return not any(isinstance(x, Array) for x in trees.flatten_leaves(tree)[0])
