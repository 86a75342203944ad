"""The memory of one native run: the outside arrays that it was given, and the blocks that it asks for."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from itertools import count
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_shared, layout_of, with_layout
from ndfuse._array.writing import borrowed
from ndfuse._core.dtypes import INT64, UINT8, DType, HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._runtime.backends import HOST
from ndfuse._transforms.compile.memory import host_array
from ndfuse._transforms.loops.values import Origin

if TYPE_CHECKING:
    from ndfuse._transforms.loops.forms import ArrayForm, NumberForm

# A block's header has the number of its holders, the list that it joins when that is 0, the bytes in use, and the next
# in that list.
HOLDERS, LIST, SIZE, NEXT = range(4)
HEADER_BYTES = 64
# List k has blocks of 2**k bytes. Larger blocks, and those of other libraries, go to list 0, and from there to Python.
LISTS = 21
_serials = count(1 << 32)  # of the views that Python makes
_HEADER = ctypes.c_int64 * 3
DATA_OFFSET = object.__basicsize__  # in NumPy's `PyArrayObject`, whose layout is part of its C API


def address_of(host: HostArray) -> int:
    """A tenth of the time that `host.ctypes.data` takes."""
    return ctypes.c_size_t.from_address(id(host) + DATA_OFFSET).value


def _window(base: HostArray, dtype: DType, pointer: int, shape: Shape, strides: Sequence[int]) -> HostArray:
    """A view into memory that `base` keeps alive."""
    steps = tuple([stride * dtype.itemsize for stride in strides])
    if base.flags.c_contiguous and 0 not in shape:
        return np.ndarray(shape, dtype, base, pointer - address_of(base), steps)
    data = pointer or address_of(base), not base.flags.writeable
    interface = {"data": data, "shape": shape, "strides": steps, "typestr": dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(base=base, __array_interface__=interface))


class Words(NamedTuple):
    """An array as native code has it. `serial` is as in `View`."""

    dtype: DType
    pointer: int
    shape: Shape
    strides: tuple[int, ...]
    origin: Origin
    owner: int
    serial: int


class Memory:
    """While the run lasts, Python only borrows its arrays. Once it `has_ended`, they are Python's to keep."""

    has_ended = False
    is_paused = False  # whether it was ended for the sake of other threads, and not by its own statements
    is_losing = False  # or because Python alone would be quicker
    price_of_calls = 0
    tape = 0  # its address, if the run has one
    given: Sequence[tuple[Any, HostArray]] = ()  # each outside array with its memory

    def __init__(self, found: Sequence[Any]) -> None:
        """`found` has the object at each place."""
        self.found = found
        self.lent: list[tuple[Words, Any, HostArray]] = []  # the arguments of the call in progress
        self.blocks: dict[int, tuple[Any, HostArray]] = {}  # by the address of the header: the header and the data
        self._made: dict[Any, Any] = {}
        self._holders: dict[bool, list[tuple[int, int, tuple[Any, HostArray]]]] = {}  # with their bounds, best first
        self._bases: dict[int, tuple[Array, int]] = {}

    def borrowed(self, x: Array, is_written: bool) -> HostArray:
        return borrowed(x, is_written)

    def words_of(self, form: NumberForm, x: Any) -> Sequence[Any]:
        return form.words_of(x)

    def number(self, x: Any, dtype: DType, origin: Origin) -> Any:
        if origin is Origin.PYTHON:
            return x
        return dtype.type(x) if origin is Origin.NUMPY else from_host(dtype.type(x))

    def used(self, words: Words) -> HostArray:
        """The elements of the block that an array is in."""
        return self.blocks[words.owner][1][: _HEADER.from_address(words.owner)[SIZE]].view(words.dtype)

    def allocate(self, nbytes: int, number: int) -> int:
        """The header of a new block for a list, with one holder. Its data follow it."""
        block = HOST.allocate((nbytes + HEADER_BYTES,), UINT8).host
        return self._kept(block, block[HEADER_BYTES:], number)

    def _kept(self, header: HostArray, data: HostArray, number: int) -> int:
        address = address_of(header)
        _HEADER.from_address(address)[:] = [1, number, data.nbytes]
        self.blocks[address] = header, data
        return address

    def drop(self, address: int) -> None:
        """Let go of each block in a list."""
        while address:
            following = ctypes.c_size_t.from_address(address + 8 * NEXT).value
            del self.blocks[address]
            address = following

    def entered(self, x: Any, form: ArrayForm) -> Sequence[int] | None:
        """The words of the result of a call, which is a view of an argument only where its form allows for that."""
        host = host_array(x)
        if (shared := next((lent for lent in self.lent if np.may_share_memory(host, lent[2])), None)) is None:
            if not x.flags.writeable:
                return None
            if type(x) is Array or form.layout(host) is None:
                host = np.array(host.transpose(form.order), order="C").transpose(np.argsort(form.order))
            numbers = form.layout(host)
            return numbers and (self._kept(np.empty(4, INT64), host, 0), address_of(host), 0, *numbers)
        is_writeable = x.flags.writeable and not Layout(host.shape, host.strides).may_overlap
        if len(form.roots) == 1 or not is_writeable or (numbers := form.layout(host)) is None:
            return None
        owner, serial = shared[0].owner, next((words.serial for words, y, _ in self.lent if y is x), next(_serials))
        if owner:
            ctypes.c_int64.from_address(owner).value += 1
        return owner, address_of(host), serial, *numbers

    def array(self, words: Words) -> Any:
        """The array that some words stand for. The same words give one object, and an outside array is itself."""
        if not self.has_ended:
            is_given = words.serial < 0
            host = self.given[-1 - words.serial][1] if is_given else _window(self._holder(words)[1], *words[:4])
            self.lent.append((words, from_shared(host) if words.origin is Origin.OURS else host, host))
            return self.lent[-1][1]
        if words.serial < 0:
            return self.given[-1 - words.serial][0]
        key = (*words[:3], *words[4:], *[words.strides[k] for k, n in enumerate(words.shape) if n > 1])
        if key not in self._made:
            self._made[key] = self._kept_array(words)
        return self._made[key]

    def _holder(self, words: Words) -> tuple[Any, HostArray]:
        """An empty view may point anywhere, and needs nothing to keep it alive."""
        if words.owner:
            return None, self.blocks[words.owner][1]
        if (is_ours := words.origin is Origin.OURS) not in self._holders:
            ranked = sorted(self.given, key=lambda x: ((type(x[0]) is Array) != is_ours, not x[1].flags.writeable))
            self._holders[is_ours] = [(*byte_bounds(x[1]), x) for x in ranked]
        low, high = (words.pointer + words.dtype.itemsize * x for x in Layout(words.shape, words.strides).span)
        for start, stop, holder in self._holders[is_ours]:
            if start <= low and high < stop:
                return holder
        return None, np.empty(0, words.dtype)

    def _kept_array(self, words: Words) -> Any:
        dtype, pointer, shape, strides, origin, owner, _ = words
        if 0 in shape:
            return from_host(np.empty(shape, dtype)) if origin is Origin.OURS else np.empty(shape, dtype)
        x, host = self._holder(words)
        window = _window(host, dtype, pointer, shape, strides)
        if origin is not Origin.OURS:
            return window
        if x is None:
            if owner not in self._bases:
                if window.flags.forc and window.nbytes == _HEADER.from_address(owner)[SIZE]:
                    self._bases[owner] = from_host(window), pointer
                    return self._bases[owner][0]
                low, high = byte_bounds(host)
                flat = _window(host, dtype, low, ((high - low) // dtype.itemsize,), (1,))
                self._bases[owner] = from_host(flat), low
            x, start = self._bases[owner]
        else:
            start = address_of(host) - layout_of(x).offset * host.itemsize
        return with_layout(x, Layout(shape, strides, (pointer - start) // dtype.itemsize), dtype=dtype)
