"""Changing an array's elements: with a new node, directly on the host, or through memory that others share."""

from __future__ import annotations

from _thread import _count as count_other_threads
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import (
    STALE,
    WRITING,
    base_node,
    export,
    from_node,
    meet,
    peek,
    same_memory,
    to_node,
    view_of,
)
from ndfuse._array.cell import ALONE, Cell, keep_for_good
from ndfuse._array.exports import EXPORTING
from ndfuse._array.gate import is_small
from ndfuse._array.leases import Lease, leased
from ndfuse._array.state import SCALARS, View, is_writeable
from ndfuse._core.devices import ACCELERATORS, CPU, mixed_devices
from ndfuse._core.dtypes import CANONICAL, HostArray, warn_of_cast
from ndfuse._core.errors import ArgumentError, TraceError
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode, silently
from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.threads import JOINABLE

_SHARED_WRITE = "a write to shared memory"


def check_writeable(x: Array, call: str) -> None:
    if not is_writeable(x):
        what = "a scalar" if type(x) in SCALARS else "a read-only view, such as a broadcast or a sliding window"
        raise ArgumentError(f"{call}: the destination is read-only: it is {what}")


def writable_host(x: Array) -> HostArray:
    """A NumPy view through which a writeable array may be changed, until the next operation on its base."""
    if JOINABLE:
        meet(x)
    if current_mode().recorders:
        export(x, "a write on the host")
        _check_reach(x._cell, abstract=False)
    if x._cell is not ALONE:
        x._cell.writable(None if x._cell.exports is None else view_of(x))
    host: HostArray = peek(x)
    return host


def share(x: Array, *, for_good: bool = False) -> HostArray:
    """A NumPy view that stays in step with the array for as long as it lives, or `for_good`, as a bare address needs.

    Pending readers keep the value that they saw.
    """
    value = export(x, "sharing its memory")
    if type(x) in SCALARS:
        return np.array(value)
    view, cell = view_of(x), x._cell
    with WRITING, EXPORTING:
        if cell.exports is not None:
            cell.before_write(View(contiguous((0,)), view.dtype))  # of no element, so exports stay linked as mirrors
        leases = cell.shared if isinstance(cell.shared, set) else set()
        node = cell.node or (None if cell.shared else cell.current())  # the one that other threads may be taking
        base = cell.private_host()
        part = value if x._stamp is base and x._value is value else view.layout.over(base, view.dtype)
        host = leased(part, leases, writeable=view.writeable)
        if node is not None:
            keep_for_good(node)
        cell.node, cell.host, cell.shared = None, base, for_good or cell.shared is True or leases
        if cell.exports is not None:
            cell.exports.follow_sharing(cell)
    return host


def borrowed(x: Array, is_written: bool) -> HostArray:
    """The memory of an array, for native code. If anything may write to it, it stays in place while the result lives.

    That is for the sake of other threads and of signals' handlers, which may use the array in the middle of a run.
    """
    if count_other_threads():
        return share(x)
    if not is_written:
        return peek(x)  # type: ignore[no-any-return]
    view, cell = view_of(x), x._cell
    if cell.is_seen_elsewhere() or not view.writeable:
        return share(x)
    # With no other user, this needs none of the locks and nodes that make `share` half of a short run's time.
    host = writable_host(x).view()
    leases: set[Lease] = set()
    leases.add(Lease(host, leases.discard))
    cell.shared = leases
    return host


def share_on_device(x: Array, purpose: str) -> Any:
    """`share`, for an array on a GPU: the buffer of its whole base."""
    for recorder in current_mode().recorders:
        recorder.exported(base_node(x), purpose)
    return x._cell.expose()


def _check_reach(cell: Cell, abstract: bool) -> None:
    """Refuse a write that a transform around it could not repeat as the function means it."""
    for recorder in current_mode().recorders:
        if cell.born < recorder.start and (recorder.conditional or (abstract and recorder.abstract)):
            raise TraceError(
                "a function inside vmap, trace, cond, while_loop or scan cannot make this write to an array "
                "from outside it; return the value instead"
            )


def replace_base(x: Array, node: Node) -> None:
    """Give a writeable array's base a new value, made from `base_node(x)`."""
    cell = x._cell
    _check_reach(cell, node.is_abstract)
    for recorder in current_mode().recorders:
        recorder.wrote(cell)
    if cell.exports is not None:
        cell.before_write(view_of(x))
    whole = cell.host if cell.node is None else cell.node
    node = nodes.reshape(nodes.reinterpret(node, CANONICAL[whole.dtype]), whole.shape)
    if ACCELERATORS and node.device is not None and node.device is not x.device:
        raise mixed_devices("assignment", x.device, node.device)
    if cell.shared and x.device is not CPU:
        cell.overwrite(node)
    elif cell.shared:
        np.copyto(cell.host, export(from_node(node, scalar=False), _SHARED_WRITE))
    else:
        x._host, x._stamp = None, STALE
        del whole
        for recorder in current_mode().recorders:
            node = recorder.replacing(cell, node)
        cell.assign(node)


def write(target: Array, value: Array) -> None:
    """Set a writeable array's elements, with any cast. The value's shape broadcasts to the target's."""
    if JOINABLE:
        meet(target, value)
    layout, dtype, _ = view_of(target)
    if same_memory(target, value) and view_of(value)[:2] == (layout, dtype):  # the second half of `x[key] += y`
        return
    warn_of_cast(value.dtype, dtype)
    is_on_host = (target._cell.shared or is_small(layout.size)) and target.device is CPU
    if is_on_host:  # evaluated before the lock is taken, so that no other thread waits for that
        export(value, _SHARED_WRITE)
        peek(target)
    with WRITING:
        if is_on_host or (target._cell.shared and target.device is CPU):
            source = export(value, _SHARED_WRITE)
            source = source.real if dtype.kind not in "cb" else source
            silently(np.copyto, writable_host(target), source, "unsafe")
        else:
            target._cell.before_write(view_of(target))  # first, so that the reads below need not ask the exports
            replace_base(target, nodes.update(base_node(target), nodes.cast(to_node(value), dtype), layout))
