"""`np.asarray(x)`: its writes reach `x` and nothing computed before, and writes to `x` leave it alone.

Nothing tells us when NumPy writes. So a cell that has exports asks its `Exports` before each read and write, and
forgets it at the first of those after they have all gone. An export is one of two kinds:

- A view of `memory`, which is then the cell's true value. No graph may read that, so graphs get a copy, which serves
  for as long as it compares equal.
- A view of a `Mirror`, where the memory cannot be given away: it is on a GPU, or shared, or so much larger than the
  export that a loop which kept one from each step would fill the machine.

A write to the array parts it from the exports that it touches. They turn read-only, so that no write is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations, starmap
from math import inf
from typing import Any, cast
from weakref import finalize, ref

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import export, snapshot, view_of
from ndfuse._array.cell import Cell, leaf, on_device
from ndfuse._array.leases import Lease, leased
from ndfuse._array.mirrors import Mirror, byte_span, overlap, packed_copy, same_bits
from ndfuse._array.state import SCALARS, View
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import CANONICAL, HostArray
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.sources import CONSTANT
from ndfuse._ir.unreached import UNREACHED
from ndfuse._runtime.backends import backend_for, host_copy

MAX_MIRRORS = 32  # of one cell, since each read looks at them all
MAX_KEPT = 16  # exports that stay linked across a write to other elements, which leaves room for the next step's
MAX_IDLE_BYTES = 1 << 28  # compared in vain for a mirror of a GPU's array, which takes far longer than the kernels

_PURPOSE = "conversion to a NumPy array"
EXPORTING = fork_safe_lock()  # threads that only read an array may export it, or end its exports, at once


def _is_small_part(view: View, base: Node | HostArray) -> bool:
    return 16 * view.layout.size * view.dtype.itemsize + 4096 < base.nbytes


def _host(node: Node) -> HostArray:
    assert node.data is not None
    return node.data.host


class Exports:
    """The NumPy arrays whose writes must reach one cell. Unless that is shared, it has a node for as long as this."""

    __slots__ = ("__weakref__", "leases", "memory", "mirrors", "node")

    def __init__(self) -> None:
        self.memory: HostArray | None = None
        self.leases: set[Lease] = set()  # the views of `memory`, each with its `View`
        self.node: Node | None = None  # the copy of `memory` that graphs read; None while it is the cell's node's own
        self.mirrors: list[Mirror] = []  # the oldest first

    # What the cell asks. A `view` is the part that is about to be read or written, and None is all.

    def before_host_read(self, cell: Cell, view: View | None) -> HostArray | None:
        """The cell's value, if that is in `memory`."""
        with EXPORTING:
            self._collect(cell, view)
            return self.memory

    def before_graph_read(self, cell: Cell, view: View | None) -> bool:
        """Make the cell's node right for these elements, or return False if copying just those costs less."""
        with EXPORTING:
            self._collect(cell, view)
            if self.memory is None or self._node_agrees(view):
                return True
            if view is not None and _is_small_part(view, self.memory) and not current_mode().recorders:
                return False
            self._renew_node(cell, host_copy(self.memory, self.memory.dtype))
            return True

    def before_write(self, cell: Cell, view: View | None) -> None:
        """Take the cell's value out of exported memory, and part with the exports that the write touches."""
        with EXPORTING:
            if self.memory is None and view is not None and view.layout.size and self._all_spared_by(view):
                return  # a loop over other elements must not compare each mirror at each step
            self.before_graph_read(cell, None)
            kept = [mirror for mirror in self.mirrors[-MAX_KEPT:] if _is_spared(mirror.view, view)]
            if self.memory is not None:
                kept += _left_behind(self.memory, tuple(self.leases), view)
            for mirror in self.mirrors:
                if mirror not in kept:
                    mirror.forbid_writes()
            self.memory, self.node, self.mirrors = None, None, kept
            self.leases.clear()
            self._end_if_unused(cell)

    # Making exports

    def view_of_memory(self, cell: Cell, view: View, base: HostArray) -> HostArray:
        if self.memory is None:
            node = cell.node
            assert node is not None
            # A constant and an unreached gradient say more of their value than their memory does.
            if node.has_user_besides(cell) or node.primitive is CONSTANT or node in UNREACHED:
                self._hold(node)
                self.memory, cell.host = host_copy(base, base.dtype), None
            else:
                self.memory = base
        node = cell.node if self.node is None else None
        host = view.layout.over(self.memory, view.dtype)
        return leased(host, self.leases, writeable=view.writeable, node=node, detail=view)

    def view_of_mirror(self, cell: Cell, view: View, copy: HostArray) -> HostArray:
        mirror = next((x for x in self.mirrors if x.view == view and x.host.strides == copy.strides), None)
        if mirror is None:
            mirror = Mirror(view, copy)
            if len(self.mirrors) >= MAX_MIRRORS:
                if self.mirrors[0].is_written():
                    self._write_back(cell, self.mirrors[0], ...)
                self._drop(self.mirrors[0])
            self.mirrors.append(mirror)
        array = leased(mirror.host, mirror.leases, writeable=True)
        if cell.shared:
            self.follow_sharing(cell)
        else:
            cell.host = None  # so that nothing runs at once on it
        return array

    def follow_sharing(self, cell: Cell) -> None:
        """The memory's other users never ask us, so a mirror of a shared cell also writes back when its export goes."""
        cell.host = cell.host.view()  # so that nothing runs at once on it
        for mirror in self.mirrors:
            for lease in tuple(mirror.leases):
                if lease.detail is not cell.shared and (array := lease()) is not None:
                    lease.detail = cell.shared
                    finalize(array, self._write_back_at_the_end, mirror, cell.host)
        if isinstance(cell.shared, set):  # the cell must not move while that can happen
            cell.shared.add(self)

    # Keeping in step

    def _collect(self, cell: Cell, view: View | None) -> None:
        """Bring the mirrors' writes into the cell, and let go of what has no export left."""
        if self.mirrors:
            span = None if view is None else byte_span(view)
            start, stop = (0, inf) if span is None else (span.start, span.stop)
            for mirror in [x for x in self.mirrors if not x.leases or (x.span.start < stop and start < x.span.stop)]:
                self._collect_mirror(cell, mirror, span if mirror.leases else None)
        if self.memory is not None and not self.leases:
            if self.node is not None and not self._node_agrees(None):
                self._renew_node(cell, self.memory)
            self.memory = self.node = None
        self._end_if_unused(cell)

    def _collect_mirror(self, cell: Cell, mirror: Mirror, span: range | None) -> None:
        is_alive, rows = bool(mirror.leases), mirror.rows_in(span)
        if mirror.is_written(rows):
            self._write_back(cell, mirror, rows)
        elif cell.node is not None and cell.node.device is not CPU:
            mirror.idle_bytes += mirror.host[rows].nbytes
        is_outdated = cell.shared and mirror.is_outdated(cell.host, rows)
        if not is_alive or is_outdated or mirror.idle_bytes > MAX_IDLE_BYTES:
            if rows is not ... and mirror.is_written():
                self._write_back(cell, mirror, ...)
            self._drop(mirror)
        elif self.memory is not None:
            mirror.refresh(self.memory, rows)

    def _write_back(self, cell: Cell, mirror: Mirror, rows: Any) -> None:
        node = cell.node
        if self.memory is not None or node is None:
            base = cell.host if self.memory is None else self.memory
        else:
            _report_write(node)
            base = cell.private_host() if node.device is CPU else cell.evaluated_host()
            if node.device is CPU:
                cell.hold(leaf(base))
        try:
            self._spread(mirror, base, rows, is_shared=bool(cell.shared))
        finally:
            if node is not None and node.device is not None and node.device is not CPU:
                cell.hold(on_device(backend_for(node.device).adopt(base), node.device))

    def _write_back_at_the_end(self, mirror: Mirror, base: HostArray) -> None:
        with EXPORTING:
            if mirror in self.mirrors and mirror.is_written():
                self._spread(mirror, base, ..., is_shared=True)

    def _spread(self, mirror: Mirror, base: HostArray, rows: Any, *, is_shared: bool) -> None:
        """Into the base, and into the other mirrors, unless they would also take in what the memory's owner wrote."""
        others = [x for x in self.mirrors if x is not mirror and overlap(x.view, mirror.view)]
        others = [x for x in others if not (is_shared and x.is_outdated(base))]
        mirror.write_back(base, rows)
        for other in others:
            other.refresh(base)

    def _all_spared_by(self, written: View) -> bool:
        return 0 < len(self.mirrors) <= MAX_KEPT and all(x.leases and _is_spared(x.view, written) for x in self.mirrors)

    def _node_agrees(self, view: View | None) -> bool:
        if self.node is None or self.memory is None:
            return False
        a, b = self.memory, _host(self.node)
        if view is not None and _is_small_part(view, a):
            a, b = view.layout.over(a, view.dtype), view.layout.over(b, view.dtype)
        return same_bits(a, b)

    def _renew_node(self, cell: Cell, value: HostArray) -> None:
        if self.node is not None and cell.node is not None:
            _report_write(cell.node)
        node = leaf(value)
        cell.hold(node)
        self._hold(node)

    def _hold(self, node: Node) -> None:
        node.add_user(ref(self))
        self.node = node

    def _drop(self, mirror: Mirror) -> None:
        mirror.forbid_writes()
        self.mirrors.remove(mirror)

    def _end_if_unused(self, cell: Cell) -> None:
        if self.memory is None and not self.mirrors and cell.exports is self:
            cell.exports = None
            if isinstance(cell.shared, set):
                cell.shared.discard(self)


def _is_spared(exported: View, written: View | None) -> bool:
    """Under a transform none is: the new value may have a derivative, which writing a mirror back would lose."""
    if written is None or current_mode().recorders or exported.layout.may_overlap:
        return False
    return not overlap(exported, written)


def _left_behind(memory: HostArray, leases: Sequence[Lease], written: View | None) -> list[Mirror]:
    """The mirrors that the views of a cell's former memory become, if the write spares them all."""
    groups: dict[View, list[Lease]] = {}
    for lease in leases:
        groups.setdefault(lease.detail._replace(writeable=True), []).append(lease)
    if len(groups) > MAX_KEPT or any(starmap(overlap, combinations(groups, 2))):  # no two mirrors may share memory
        groups = {View(contiguous(memory.shape), CANONICAL[memory.dtype]): list(leases)}
    if not all(_is_spared(view, written) for view in groups):
        for lease in leases:
            lease.forbid_writes()
        return []
    mirrors = [Mirror(view, view.layout.over(memory, view.dtype)) for view in groups]
    for mirror, group in zip(mirrors, groups.values(), strict=True):
        for lease in group:
            lease.copy_into(mirror.leases)
    return mirrors


def _report_write(node: Node) -> None:
    for recorder in current_mode().recorders:
        recorder.exported(node, "a write through np.asarray")


def _can_link(x: Array, view: View) -> bool:
    """Whether writes could reach the array. A body that a transform repeats cannot write outside itself."""
    cell = x._cell
    for recorder in current_mode().recorders:
        if cell.born < recorder.start and (recorder.conditional or recorder.abstract):
            return False
    if cell.shared or x.device is not CPU:
        return view.writeable and not view.layout.may_overlap and not (cell.shared and x.device is not CPU)
    return type(cell) is Cell and (view.writeable or not view.layout.may_overlap)


def as_numpy(x: Array) -> HostArray:
    """What `np.asarray(x)` gives. It is read-only if `x` is, or if its writes could not reach `x`."""
    if type(x) in SCALARS:
        return np.array(export(x, _PURPOSE))
    view = view_of(x)
    if not _can_link(x, view):
        return snapshot(x)
    value, cell = export(x, _PURPOSE), x._cell
    if not value.size:
        return np.empty(value.shape, value.dtype)
    with EXPORTING:
        if cell.shared or x.device is not CPU:
            return _exports_of(cell).view_of_mirror(cell, view, packed_copy(value) if cell.shared else value)
        exports = cell.exports
        memory = None if exports is None else exports.memory
        base = cell.evaluated_host() if memory is None else memory
        if memory is None and _is_small_part(view, base) and not view.layout.may_overlap:
            if not view.writeable:
                return snapshot(x)
            if exports is None or len(exports.mirrors) < MAX_MIRRORS:
                return _exports_of(cell).view_of_mirror(cell, view, packed_copy(view.layout.over(base, view.dtype)))
        return _exports_of(cell).view_of_memory(cell, view, base)


def forward_mirror(x: Array) -> HostArray:
    """A copy of an array on the CPU with no negative stride, whose writes reach it as those of `as_numpy` do."""
    view, copy = view_of(x), export(x, _PURPOSE).copy("K")
    if not view.writeable or view.layout.may_overlap or not _can_link(x, view):
        copy.flags.writeable = False
        return cast(HostArray, copy)
    with EXPORTING:
        return _exports_of(x._cell).view_of_mirror(x._cell, view, copy)


def _exports_of(cell: Cell) -> Exports:
    if cell.exports is None:
        if not cell.shared:
            cell.current()
        cell.exports = Exports()
    return cell.exports


def is_exported_as(x: Array, array: HostArray, test: Callable[[HostArray, HostArray], bool]) -> bool:
    """Whether `test` finds a NumPy array to overlap memory through which `x` can be written."""
    exports, view = x._cell.exports, view_of(x)
    if exports is None:
        return False
    hosts = [mirror.host for mirror in tuple(exports.mirrors) if overlap(mirror.view, view)]
    hosts += [] if exports.memory is None else [view.layout.over(exports.memory, view.dtype)]
    return any(test(array, host) for host in hosts)
