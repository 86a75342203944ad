"""The stretches of memory that a compiled function reads and writes: its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING, peek, set_view, view_of, with_layout
from ndfuse._array.cell import Cell, keep_for_good, leaf
from ndfuse._array.state import View
from ndfuse._core.dtypes import CANONICAL, DType, HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Spec


def base_spec(cell: Cell) -> Spec:
    whole = cell.host if cell.node is None else cell.node
    return Spec(whole.shape, CANONICAL[whole.dtype])


def shifted(view: View, elements: int) -> View:
    layout = view.layout
    return View(Layout(layout.shape, layout.strides, layout.offset + elements), view.dtype, view.writeable)


class Member(NamedTuple):
    """An array that lies in a stretch. Its view counts from the stretch's start."""

    array: Any
    view: View


class Memory:
    """Some elements that follow each other, with the arrays that lie in them."""

    cell: Cell | None = None  # set if the stretch is all that a cell holds

    def __init__(self, members: Sequence[Member], shape: Shape, dtype: DType) -> None:
        self.members, self.shape, self.dtype = members, shape, dtype
        self._before: HostArray | None = None

    def elements(self) -> HostArray:
        raise NotImplementedError

    def read(self) -> HostArray:
        return self.elements() if self._before is None else self._before

    def keep_out_writers(self) -> None:
        """Prepare to change only some elements, while other threads change others. Hold `WRITING` until the write.

        NumPy's writes take no lock. So the replay reads a copy, and writes back only what differs from that.
        """
        self._before = self.elements().copy()

    def as_node(self) -> Node:
        """The elements, for a trace. Its writes must not reach them."""
        return leaf(self.read().copy())

    def writable(self) -> HostArray:
        """The elements, in memory that may be changed."""
        return self.read() if self._before is None else self._before.copy()

    def before_write(self) -> None:
        """Do the part of `write` that may fail."""

    def write(self, value: HostArray) -> None:
        """Take a new value, whose memory nothing else uses. Doing so twice does no harm."""
        bits = f"u{min(self.dtype.itemsize, 8)}"
        differ = None if self._before is None else value.reshape(-1).view(bits) != self._before.reshape(-1).view(bits)
        if differ is not None and self.dtype.itemsize > 8:
            differ = differ[::2] | differ[1::2]
        with WRITING:
            self.before_write()
            for _, view in self.members:
                if view.writeable:
                    over = view.layout.over
                    np.copyto(over(self.elements()), over(value), where=True if differ is None else over(differ))

    def view(self, view: View) -> Any:
        """A new array over these elements."""
        raise NotImplementedError

    def _view_through(self, view: View, start: int) -> Array:
        x = max(self.members, key=lambda member: member.view.writeable).array
        return with_layout(x, shifted(view, start).layout, dtype=view.dtype, writeable=view.writeable)


class WholeCell(Memory):
    cell: Cell

    def __init__(self, members: Sequence[Member]) -> None:
        self.cell = members[0].array._cell
        super().__init__(members, *base_spec(self.cell))

    def elements(self) -> HostArray:
        return self.cell.readable()

    def keep_out_writers(self) -> None:
        self.cell.current()  # whoever writes to a cell that has a node takes the lock

    def writable(self) -> HostArray:
        return self.cell.writable()

    def before_write(self) -> None:
        self.cell.before_write()

    def write(self, value: HostArray) -> None:
        self.cell.node, self.cell.host = None, value
        for x, _ in self.members:
            set_view(x, view_of(x))  # which lets go of the old memory

    def view(self, view: View) -> Array:
        return self._view_through(view, 0)


class PartOfCell(Memory):
    def __init__(self, members: Sequence[Member], shape: Shape, dtype: DType, part: slice) -> None:
        super().__init__(members, shape, dtype)
        self._cell: Cell = members[0].array._cell
        self._part = part

    def elements(self) -> HostArray:
        return self._cell.readable().reshape(-1)[self._part].reshape(self.shape)

    def writable(self) -> HostArray:
        self.before_write()
        return super().writable()

    def before_write(self) -> None:
        self._cell.writable()

    def view(self, view: View) -> Array:
        return self._view_through(view, self._part.start)


class Foreign(Memory):
    """NumPy's memory, memory that we share with another library, or a scalar's."""

    def __init__(self, members: Sequence[Member], host: HostArray) -> None:
        super().__init__(members, host.shape, CANONICAL[host.dtype])
        self._host = host

    def elements(self) -> HostArray:
        return self._host

    def as_node(self) -> Node:
        """Most large arguments are only read, so the copy waits for a write."""
        keep_for_good(node := leaf(self.read()))
        return node

    def view(self, view: View) -> Any:
        x, own = max(self.members, key=lambda member: member.view.writeable)
        if isinstance(x, Array):
            return self._view_through(view, view_of(x).layout.offset - own.layout.offset)
        return numpy_view(self._host, view)


class Snapshot:
    """An array's present elements. Ours are not copied unless they are written."""

    def __init__(self, array: Any) -> None:
        self.array, self._cell, self._elements = array, Cell(), b""
        if isinstance(array, Array) and array._view is not None and not array._cell.shared:
            self._cell.hold(array._cell.current())
        else:
            self._elements = host_array(array).tobytes()

    def has_changed(self) -> bool:
        if self._cell.node is None:
            return host_array(self.array).tobytes() != self._elements
        cell = self.array._cell
        return cell.current() is not self._cell.node and cell.readable().tobytes() != self._cell.readable().tobytes()


def numpy_view(base: HostArray, view: View) -> HostArray:
    array = view.layout.over(base, view.dtype)
    if not view.writeable:
        array.flags.writeable = False
    return array


def host_array(x: Any) -> HostArray:
    """An array or scalar, ours or NumPy's, as a NumPy array over the same memory."""
    return np.asarray(peek(x) if isinstance(x, Array) else x)
