"""A native run under `grad`. It works on copies, so if it stops, nothing has changed and Python runs it all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import inf
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node, from_host, from_node, is_shared, meet, to_node
from ndfuse._core.devices import Device
from ndfuse._core.dtypes import FLOAT64, INT64, DType, HostArray
from ndfuse._core.mode import current_mode
from ndfuse._core.system import usable_memory
from ndfuse._ir.bind import bind
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._runtime.backends import HOST
from ndfuse._transforms.compile.memory import host_array
from ndfuse._transforms.loops.copies import CopiedMemory
from ndfuse._transforms.loops.definition import Definition, Root, Unreadable
from ndfuse._transforms.loops.entry import Found
from ndfuse._transforms.loops.forms import NumberForm
from ndfuse._transforms.loops.memory import Words, address_of
from ndfuse._transforms.loops.region import Stop, Version
from ndfuse._transforms.loops.scope import Frame
from ndfuse._transforms.loops.sweeps import SWEEP
from ndfuse._transforms.loops.taping import (
    BOX,
    CAPACITY,
    COUNT,
    ENTRIES_PER_OPERATION,
    HEAD_START,
    OPERATIONS,
    PYTHON_OPERATIONS,
    VALUE,
    TapingCode,
)
from ndfuse._transforms.loops.turns import TURN_WORK
from ndfuse._transforms.loops.values import Origin
from ndfuse._transforms.loops.writer import Writer

if TYPE_CHECKING:
    from ndfuse._transforms.loops.running import Loops

FIRST_ROOM = 1 << 18  # entries, which are 8 MiB
GROWTH = 8
ENTRY_BYTES = 64  # with the derivatives that a backward pass keeps for it
SHARE_OF_MEMORY = 4  # that one tape may take
TAPED_START_WORK = 10 * TURN_WORK  # less than for other runs, since Python's turns are slow under a derivative
MAX_TIME_LOOP_SIZE = 4 * ENTRIES_PER_OPERATION  # elements, from which a loop over whole arrays is not even tried


def _most_entries() -> int:
    return min(usable_memory() // (SHARE_OF_MEMORY * ENTRY_BYTES), 1 << 31)


def _entries(host: HostArray, count: int) -> HostArray:
    """The number of each box's entry, and 0 for a plain float."""
    numbers = host.view(np.uint64) ^ np.uint64(BOX)
    return np.where(numbers < count, numbers, 0).astype(INT64)


def _looks_boxed(host: HostArray) -> bool:
    return host.dtype == FLOAT64 and bool((host.view(np.uint64) >> 32 == BOX >> 32).any())


def _is_followed(x: Any) -> bool:
    """Shared memory has no derivative, and `base_node` would copy it."""
    return isinstance(x, Array) and not is_shared(x) and current_mode().recorders[0].follows(base_node(x))


class _TapedMemory(CopiedMemory):
    """The copy of an array with a derivative has boxes for its elements. One that is only read needs no copy."""

    def __init__(self, found: Sequence[Any]) -> None:
        super().__init__(found)
        self.count = 1
        self._arguments: list[Array] = []  # flat, in the order of their entries

    def _boxes(self, x: Array) -> HostArray:
        self._arguments.append(ops.reshape(x, -1))
        first, self.count = self.count, self.count + x.size
        return np.arange(BOX + first, BOX + self.count).view(FLOAT64)

    def copy_of(self, base: Array) -> HostArray:
        return self._boxes(base) if _is_followed(base) else super().copy_of(base)

    def array_of(self, host: HostArray) -> Array:
        return super().array_of(host) if (unboxed := self._unboxed(host)) is None else unboxed

    def borrowed(self, x: Array, is_written: bool) -> HostArray:
        """Written arrays come first, so those that only read one of their bases find its copy."""
        is_copied = is_written or _is_followed(x) or x._cell in self.copies
        return super().borrowed(x, is_written) if is_copied else host_array(x)

    def words_of(self, form: NumberForm, x: Any) -> Sequence[Any]:
        return self._boxes(x).tolist() if _is_followed(x) else form.words_of(x)

    def make_tape(self, room: int) -> None:
        self.entries = HOST.allocate((self.count + room, 4), INT64).host
        self.entries[: self.count], self.tape = 0, address_of(self.entries)
        self.entries[0, [COUNT, CAPACITY, OPERATIONS]] = self.count, len(self.entries), self.count
        self._values = self.entries[:, VALUE].view(FLOAT64)
        if self._arguments:
            self._values[1 : self.count] = np.concatenate(list(map(host_array, self._arguments)))

    @property
    def is_full(self) -> bool:
        return bool(self.entries[0, COUNT] == self.entries[0, CAPACITY])

    def is_heavy(self, allowance: int = 4 * ENTRIES_PER_OPERATION) -> bool:
        """Whether the operations are on so many elements that the graph takes their derivatives sooner."""
        operations, python_operations = self.entries[0, [OPERATIONS, PYTHON_OPERATIONS]].tolist()
        return bool(operations > ENTRIES_PER_OPERATION * python_operations + allowance)

    @cached_property
    def _swept(self) -> Array:
        """An array with the derivative of every entry. Its own value is never computed."""
        tape = self.entries[: self.entries[0, COUNT]]
        numbers = ops.concatenate([ops.zeros(1), *self._arguments, ops.zeros(len(tape) - self.count)])
        kept = from_host(tape if 2 * len(tape) > len(self.entries) else tape.copy())
        return from_node(bind(SWEEP, (to_node(numbers), to_node(kept)), False))

    def _unboxed(self, host: HostArray) -> Array | None:
        """Our array with the values and derivatives of some elements, or None if they are all plain."""
        entries = _entries(host, int(self.entries[0, COUNT])) if host.dtype == FLOAT64 else None
        if entries is None or not entries.any():
            return None
        value = from_host(np.where(entries, self._values[entries], host))
        return with_derivative_of(
            value, lambda: take_found(self._swept, from_host(entries) if host.ndim else int(entries))
        )

    def number(self, x: Any, dtype: DType, origin: Origin) -> Any:
        unboxed = self._unboxed(np.array(x)) if dtype == FLOAT64 else None
        return super().number(x, dtype, origin) if unboxed is None else unboxed

    def _kept_array(self, words: Words) -> Any:
        """Only our arrays can have derivatives."""
        is_ours = words.owner and words.dtype == FLOAT64 and _looks_boxed(self.used(words))
        return super()._kept_array(words._replace(origin=Origin.OURS) if is_ours else words)

    def write_back(self) -> None:
        super().write_back()
        for x, _ in self._bases.values():  # those that the run has made
            if (unboxed := self._unboxed(host_array(x))) is not None:
                x[...] = unboxed


class TapedVersion(Version):
    code_type, memory_type = TapingCode, _TapedMemory

    def __init__(
        self, definition: Definition, root: Root, variables: Mapping[str, Any], function: FunctionType, device: Device
    ) -> None:
        super().__init__(definition, root, variables, function, device)
        self._is_whole = root is definition.tree
        self._room, self._refusal, self._refused_from = FIRST_ROOM, "", inf
        self._try, self.start = self.start, self._start

    def _check(self, w: Writer) -> None:
        if w.calls or w.routines:
            name = getattr(w.calls[0].function, "__name__", "a method") if w.calls else "a solver or a transform"
            raise Unreadable(f"calls {name}, whose derivative native code does not take")
        if w.inputs.methods or w.attributes.forms:
            raise Unreadable("draws or assigns to an attribute, under a derivative")
        self._leaves_ndfuse = w.leaves_ndfuse

    def _size(self, found: Sequence[Any]) -> int:
        """The elements of the arrays, or of their bases if those are boxed."""
        arrays = [found[place] for place in self._arrays]
        return sum(base_node(x).size if _is_followed(x) else x.size for x in arrays)

    def _objection(self, found: Found, may_unroll: bool) -> str | Literal[False] | None:
        """The graph is better for the work around the loops, unless its derivatives would be lost there."""
        if self._is_whole and not self._leaves_ndfuse:
            return None
        given = [found[place] for place in self._passed]
        ours, written = [x for x in given if isinstance(x, Array)], [found[place] for place in self.written]
        if meet(*ours):
            return None
        if self._is_time_loop and any(found[place].size >= MAX_TIME_LOOP_SIZE for place in self._arrays):
            return None
        if any(type(x) is not Array or x._cell.is_seen_elsewhere() for x in written):
            return f"at {self._line} it writes to NumPy's memory, under a derivative"
        followed = [x for x in ours if _is_followed(x) or (x._cell.node is not None and x._cell.node.dtype != x.dtype)]
        if any(x.dtype != FLOAT64 or (x._cell.node and x._cell.node.dtype != FLOAT64) for x in followed):
            return f"at {self._line} it needs derivatives of another dtype than float64"
        if self._size(found) >= self._refused_from:
            return self._refusal
        return None if any(_looks_boxed(host_array(x)) for x in given if not _is_followed(x)) else False

    def _start(self, *arguments: Any) -> Any:
        while (ending := self._try(*arguments)) is _FULL:
            self._room = min(GROWTH * self._room, _most_entries())
        return ending

    def _run(self, memory: Any, words: bytes, report: Loops) -> Any:
        room = self._room
        memory.make_tape(room)
        _, work, _ = super()._run(memory, words, report)
        if memory.has_ended:
            memory.write_back()
            # A loop that has no derivative in Python must never be handed back to it.
            return (), work, 0 if self._leaves_ndfuse else TAPED_START_WORK + memory.price_of_copies
        if memory.is_full and not memory.is_heavy(HEAD_START):
            if room < _most_entries():
                return _FULL
            why = "needs more memory for its derivative than it may take"
        elif memory.is_heavy():
            why = "has operations on so many elements that the graph takes their derivatives sooner"
        else:
            report.note(f"at {self._line} it met a statement that Python must run, under a derivative")
            return None
        # Arrays of about this size would fail too, unless they are so small that other arguments must be the cause.
        size, self._room, self._refusal = self._size(memory.found), FIRST_ROOM, f"at {self._line} it {why}"
        self._refused_from = size * 3 // 4 if size > ENTRIES_PER_OPERATION else self._refused_from
        return self._refusal

    def _ended(self, site: Sequence[Frame], words: Any, memory: Any, report: Loops) -> Sequence[Stop]:
        is_done = site[-1].statement is None and not memory.is_full and not memory.is_heavy()
        return super()._ended(site, words, memory, report) if is_done else ()


_FULL = object()
