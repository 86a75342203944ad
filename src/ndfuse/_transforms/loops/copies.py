"""Runs on copies of our arrays: those on a GPU, and those whose elements must be boxed for a derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node, from_host, from_node, layout_of, peek
from ndfuse._array.mirrors import differences
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import HostArray
from ndfuse._core.mode import changed_mode
from ndfuse._runtime import profile
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.entry import Found
from ndfuse._transforms.loops.memory import Memory, Words
from ndfuse._transforms.loops.region import LARGE, Ending, Stop, Version
from ndfuse._transforms.loops.scope import Frame
from ndfuse._transforms.loops.values import Origin
from ndfuse._transforms.loops.writer import Writer

if TYPE_CHECKING:
    from ndfuse._transforms.loops.running import Loops

ELEMENTS_PER_WORK = 200  # that are copied in the time of one unit of Python's work, when that goes through the graph


class CopiedMemory(Memory):
    """Each base is copied once, so its views stay aliases."""

    def __init__(self, found: Sequence[Any]) -> None:
        super().__init__(found)
        self.copies: dict[Any, HostArray] = {}  # by the cell
        self._written: list[tuple[Array, HostArray, HostArray]] = []  # each with its elements now, and at the start

    @property
    def price_of_copies(self) -> int:
        return sum(x.size for x in self.copies.values()) // ELEMENTS_PER_WORK

    def copy_of(self, base: Array) -> HostArray:
        return np.array(peek(base), order="C")

    def array_of(self, host: HostArray) -> Array:
        """The array that some elements of a copy stand for."""
        return from_host(host.copy("K"))

    def borrowed(self, x: Array, is_written: bool) -> HostArray:
        node = base_node(x)  # first, since that may give the array its cell
        if x._cell not in self.copies:
            self.copies[x._cell] = self.copy_of(from_node(node, scalar=False))
        host = layout_of(x).over(self.copies[x._cell], x.dtype)
        host.flags.writeable = x.flags.writeable
        if is_written:
            self._written.append((x, host, host.copy("K")))
        return host

    def _kept_array(self, words: Words) -> Any:
        """A NumPy view of a copy would lose later writes."""
        is_of_copy = type(self._holder(words)[0]) is Array
        return super()._kept_array(words._replace(origin=Origin.OURS) if is_of_copy else words)

    def write_back(self) -> None:
        """Only the elements that changed, since other threads may have written the rest."""
        for x, host, before in self._written:
            if (changed := differences(host, before)).all():
                x[...] = self.array_of(host)
            elif changed.any():
                ops.copyto(x, self.array_of(host), where=from_host(changed))


class HostedVersion(Version):
    """For a GPU, where each element that Python reads or writes would cost a launch or a transfer."""

    memory_type = CopiedMemory

    def _check(self, w: Writer) -> None:
        if any(family.is_ours for family, _ in w.inputs.methods.values()):
            raise Unreadable("draws on a GPU")

    def _objection(self, found: Found, may_unroll: bool) -> str | Literal[False] | None:
        """Work on whole arrays is better off on the GPU, unless it is little beside the work on elements."""
        ours = [found[place] for place in self._arrays if type(found[place]) is Array]
        if self._is_time_loop or (self._has_passes and any(found[place].size >= LARGE for place in self._arrays)):
            return None
        if any(x._cell.is_seen_elsewhere() for x in ours):  # a NumPy array may be an alias, which a copy would hide
            return None
        return super()._objection(found, may_unroll)

    def _run(self, memory: Any, words: bytes, report: Loops) -> Ending:
        profile.record_host_call("a Python loop")
        stops, work, price = super()._run(memory, words, report)
        return stops, work, price + memory.price_of_copies

    def _serve(self, context: Any, memory: Memory, streams: Any) -> None:
        with changed_mode(device=CPU):
            super()._serve(context, memory, streams)

    def _ended(self, site: Sequence[Frame], words: Any, memory: Any, report: Loops) -> Sequence[Stop]:
        memory.write_back()
        return super()._ended(site, words, memory, report)
