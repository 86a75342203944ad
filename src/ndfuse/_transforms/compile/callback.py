"""`nf.callback`: Python that runs on every call of a compiled function."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

from ndfuse._array.array import Array
from ndfuse._core.errors import DTypeError, TraceError
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._transforms import trees
from ndfuse._transforms.compile.numbers import Number
from ndfuse._transforms.compile.outcome import to_numpy
from ndfuse._transforms.compile.tracing import Trace
from ndfuse._transforms.trees import flatten_until

__all__ = ["callback"]


def callback(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Call `function` with copies of these arrays. Inside `compile` that happens on every call, and cuts no trace.

    Callbacks run in order, and see state as it was at their line. Their results are dropped.
    """
    if not callable(function):
        raise DTypeError(f"callback: the first argument must be a function, not {type(function).__name__}")
    recorders = current_mode().recorders
    if any(x.abstract or x.conditional for x in recorders):
        raise TraceError(
            "callback: inside vmap, trace, cond, while_loop or scan there are no values to call it with; "
            "return them, and call it outside"
        )
    trace = next((x for x in recorders if isinstance(x, Trace)), None)
    leaves, structure = flatten_until((args, kwargs), _holds_no_array)
    leaves = [copy(x) if isinstance(x, Array) else x for x in leaves]
    if trace is not None:
        trace.called_back(function, trees.unflatten(structure, leaves))
    with changed_mode(recorders=()):
        leaves = [x.value if type(x) is Number else to_numpy(x) if trace and trace.wants_numpy else x for x in leaves]
        args, kwargs = trees.unflatten(structure, leaves)
        function(*args, **kwargs)


def _holds_no_array(tree: Any) -> bool:
    return not any(isinstance(x, Array) or type(x) is Number for x in trees.flatten_leaves(tree)[0])
