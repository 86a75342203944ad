"""Asking for arrays to be computed or moved, or for a condition to hold, in ways that transforms can follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import (
    from_node,
    host_of,
    is_abstract,
    layout_of,
    pending_node,
    to_node,
)
from ndfuse._array.gate import is_small, small_host
from ndfuse._array.scalar import Scalar
from ndfuse._core.devices import CPU, Device
from ndfuse._core.layout import memory_order
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._ir.bind import bind, is_conditional
from ndfuse._ir.primitives.sources import SpentError
from ndfuse._ir.primitives.transfer import TRANSFER
from ndfuse._ir.recorder import Check
from ndfuse._runtime.checks import enforce
from ndfuse._runtime.evaluate import evaluate

_MANY = 32


def evaluate_arrays(arrays: Sequence[Array]) -> None:
    """Arrays that have no value yet, inside a transform, are left to be evaluated with the function's results."""
    pending = [node for x in arrays if (node := pending_node(x)) is not None and not node.is_abstract]
    for recorder in current_mode().recorders:
        recorder.forced(pending)
    if not is_conditional():
        try:
            _reporting_failure(evaluate, pending)
        except SpentError:
            if all(any(node is x._cell.node for x in arrays) for node in pending):
                raise
            evaluate_arrays(arrays)


def evaluate_early(arrays: Sequence[Array]) -> None:
    """`evaluate_arrays`, where nothing depends on its being done now."""
    if not any(recorder.is_rehearsal for recorder in current_mode().recorders):
        evaluate_arrays(arrays)


def evaluate_collected(arrays: Sequence[Array]) -> None:
    """Many small results, such as a loop's losses, are evaluated one by one, so that each finds the same plan."""
    if len(arrays) >= _MANY:
        pending = [x for x in arrays if is_small(x.size) and pending_node(x) is not None]
        for x in pending if len(pending) >= _MANY else ():
            evaluate_early([x])


def small_now(x: Array) -> Any:
    """`small_host`, also for an array that follows from large work. It is for a reader that nothing fuses with."""
    host = small_host(x)
    if host is None and x.ndim and is_small(x.size) and x.device is CPU and not is_abstract(x):
        evaluate_arrays([x])
        return small_host(x)
    return host


def _reporting_failure(function: Callable[..., None], *args: Any) -> None:
    try:
        function(*args)
    except Exception:
        for recorder in current_mode().recorders:
            recorder.failed()
        raise


def moved(x: Array, device: Device) -> Array:
    """A copy on another device, made now, with the same memory order. Derivatives pass through it."""
    layout = layout_of(x)
    order = memory_order([layout])
    with changed_mode(device=x.device):
        node = bind(TRANSFER, (to_node(x, layout.permuted(order)),), x.device, device)
    result = from_node(node, order, scalar=isinstance(x, Scalar))
    evaluate_arrays([result])
    return result


def require(condition: Array, error: type[Exception], message: str, details: Callable[[], str] | None = None) -> None:
    """Raise unless a 0-d boolean is true. Unlike `if`, this works inside every transform, and cuts no trace.

    `details` may read values for a better message. It is called only if the condition is known to be false.
    """
    if current_mode().recorders:
        _reporting_failure(enforce, Check(to_node(condition), error, message), details)
    elif not host_of(condition):
        raise error(details() if details else message)
