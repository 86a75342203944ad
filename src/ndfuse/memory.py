"""Freeing arrays at a known point, seeing and steering how they get memory, and adopting memory by its address.

An array is freed anyway when its last reference goes. A `Scope` also frees those that something still refers to.
"""

from __future__ import annotations

from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_shared
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes, shapes
from ndfuse._core.devices import ACCELERATORS, CPU, Device, find_device
from ndfuse._core.errors import ArgumentError, ClosedError, DeviceError, DTypeError, translated
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._ir.bind import report_unrepeatable
from ndfuse._numpy.arrays.device_exchange import from_cuda
from ndfuse._numpy.arrays.evaluation import arrays_in
from ndfuse._numpy.creation.windows import as_strides
from ndfuse._runtime.backends import pool_of
from ndfuse._runtime.ledger import LEDGER, MAX_ORPHANED_BYTES
from ndfuse._runtime.pools import ManagedPool

__all__ = ["Allocator", "Pool", "Scope", "Stats", "empty_cache", "from_pointer", "set_allocator", "set_limit", "stats"]

T = TypeVar("T")

_OWNERS: WeakSet[Scope] = WeakSet()


class Scope:
    """Closes, when its `with` block ends, the arrays that this thread made inside it. Scopes nest.

    Scalars, such as `x.sum()` and `x[0]`, are numbers and stay open. With a `device`, that is the default inside.
    """

    def __init__(self, device: Device | str | None = None) -> None:
        self.parent: Scope | None = None
        self.closed = False
        self._device = None if device is None else find_device(device)
        self._arrays: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self._children: list[Scope] = []
        self._entered = ExitStack()
        _OWNERS.add(self)

    def __enter__(self) -> Self:
        self._check_open()
        mode = current_mode()
        self.parent = mode.scope
        if self.parent is not None:
            self.parent._children.append(self)
        self._entered.enter_context(changed_mode(scope=self, device=self._device or mode.device))
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.close()
        self.close()
        if self.parent is not None:
            self.parent._children.remove(self)

    @property
    def arrays(self) -> list[Array]:
        """The open arrays of this scope and of those inside it."""
        own = [x for x in self._arrays.values() if not x.closed]
        return own + [x for child in self._children for x in child.arrays]

    def attach(self, *arrays: Any) -> None:
        """Take over arrays, from whichever scope had them. Trees and modules are searched."""
        self._check_open()
        for x in arrays_in(arrays):
            _detach(x)
            self.enrol(x)

    def keep(self, value: T, *more: Any) -> T:
        """Hand arrays to the enclosing scope, or to none, so that they outlive this one. Gives its first argument."""
        for x in arrays_in((value, *more)):
            if self._arrays.pop(id(x), None) is not None and self.parent is not None:
                self.parent.enrol(x)
        return value

    def enrol(self, x: Array) -> None:
        """Take an array that no scope has."""
        if not self.closed and not isinstance(x, Scalar):
            self._arrays[id(x)] = x

    def close(self) -> None:
        """Close the arrays of this scope and of those inside it. Closing again does nothing."""
        for child in self._children:
            child.close()
        self.closed = True
        for x in list(self._arrays.values()):
            x.close()
        self._arrays.clear()

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("this Scope is closed; make a new one")


def _detach(x: Array) -> None:
    for scope in list(_OWNERS):
        scope._arrays.pop(id(x), None)


class Stats(NamedTuple):
    """A device's memory. On the CPU, buffers under 64 KiB and most results of library calls are not counted."""

    bytes_in_use: int
    bytes_cached: int


class Allocator:
    """Where a device's arrays get their memory, once it is given to `set_allocator`. Subclass it.

    This one takes each block straight from the system or the driver. A block is a writable buffer on the CPU, such
    as a NumPy array of bytes; a `pyopencl.Buffer` on OpenCL; and a `cupy.cuda.MemoryPointer` on CUDA.
    """

    def alloc(self, nbytes: int, device: Device) -> Any:
        """A block of at least this size, or `MemoryError`."""
        return pool_of(find_device(device)).reserve(nbytes)

    def free(self, block: Any, device: Device) -> None:
        """No array has the block any longer. This may be called on any thread.

        Launches that use the block may still be queued, so it is ready only for later work in the same queue.
        """

    def empty_cache(self, device: Device) -> None:
        """Let go of spare memory. After `alloc` fails, this is called before one more try."""

    def cached_bytes(self, device: Device) -> int:
        """The spare memory, for `stats`."""
        return 0


class Pool(Allocator):
    """An allocator that rounds sizes up to a multiple of `step`, and keeps freed blocks for the next of their size."""

    def __init__(self, step: int = 1024) -> None:
        self.step = shapes.as_integer(step, "Pool", "step")
        if self.step < 1:
            raise ArgumentError(f"Pool: step must be 1 or more, not {step}")
        self._sizes: dict[int, int] = {}  # of the blocks in use, by identity
        self._spare: dict[Device, dict[int, list[Any]]] = {}

    def alloc(self, nbytes: int, device: Device) -> Any:
        size = -(-nbytes // self.step) * self.step
        try:
            block = self._spare[device][size].pop()
        except LookupError:
            block = super().alloc(size, device)
        self._sizes[id(block)] = size
        return block

    def free(self, block: Any, device: Device) -> None:
        self._spare.setdefault(device, {}).setdefault(self._sizes.pop(id(block)), []).append(block)

    def empty_cache(self, device: Device) -> None:
        self._spare.pop(device, None)

    def cached_bytes(self, device: Device) -> int:
        return sum(size * len(blocks) for size, blocks in list(self._spare.get(device, {}).items()))


def _pool(device: Device | str | None) -> ManagedPool:
    return pool_of(current_mode().device if device is None else find_device(device))


def stats(device: Device | str | None = None) -> Stats:
    """The bytes that arrays take on a device, the default one if none is given, and those kept for the next arrays."""
    pool = _pool(device)
    return Stats(pool.in_use, pool.spare + (0 if pool.allocator is None else pool.allocator.cached_bytes(pool.device)))


def empty_cache(device: Device | str | None = None) -> None:
    """Return the spare memory of a device, or of every device, to the system."""
    for pool in map(_pool, [CPU, *ACCELERATORS] if device is None else [device]):
        pool.trim()
        if pool.allocator is not None:
            pool.allocator.empty_cache(pool.device)


def set_limit(nbytes: int | None, device: Device | str | None = None) -> int | None:
    """Make an allocation that would take a device's arrays past this size raise `MemoryError`. None lifts the limit.

    Pending work is then also evaluated sooner, before it keeps a quarter of that alive. Gives the earlier limit.
    """
    limit = None if nbytes is None else shapes.as_integer(nbytes, "set_limit", "nbytes")
    if limit is not None and limit < 0:
        raise ArgumentError(f"set_limit: nbytes must be None or 0 or more, not {nbytes}")
    pool = _pool(device)
    earlier, pool.limit = pool.limit, limit
    pool.trim(max(pool.capacity - pool.in_use, 0))
    limits = [x for each in (CPU, *ACCELERATORS) if (x := pool_of(each).limit) is not None]
    LEDGER.allowance = min([MAX_ORPHANED_BYTES, *(x // 4 for x in limits)])
    return earlier


def set_allocator(allocator: Allocator | None, device: Device | str | None = None) -> Allocator | None:
    """Take a device's new blocks from an allocator, or with None from the built-in pool. Gives the earlier allocator.

    A block always goes back to the allocator that it came from.
    """
    if allocator is not None and not isinstance(allocator, Allocator):
        raise DTypeError(f"set_allocator: expected an instance of memory.Allocator or None, not {allocator!r}")
    pool = _pool(device)
    earlier: Allocator | None = pool.allocator
    pool.allocator = allocator
    pool.trim()
    return earlier


def from_pointer(
    pointer: int,
    shape: Any,
    dtype: Any,
    *,
    strides: Any = None,
    device: Device | str | None = None,
    owner: object = None,
    writeable: bool = True,
) -> Array:
    """An array over the memory at an address, such as `x.data_ptr()`, so that each side sees the other's writes.

    `strides` are in bytes, and default to C order. The array and its views keep `owner` alive. Nothing can check that
    the memory exists: the caller answers for that, as long as they live.
    """
    call = "from_pointer"
    report_unrepeatable("reads the memory at an address")
    place = current_mode().device if device is None else find_device(device)
    if place.backend == "opencl":
        raise DeviceError(f"{call}: memory on {place} has no address; nf.opencl.from_buffer takes a buffer")
    address, shape = shapes.as_integer(pointer, call, "the pointer"), shapes.as_shape(shape, call)
    dtype = dtypes.as_dtype(dtype)
    if not 0 < address <= np.iinfo(np.uintp).max or address % dtype.alignment:
        raise ArgumentError(f"{call}: {address:#x} is not an address of {dtype}, which is aligned to {dtype.alignment}")
    strides = None if strides is None else as_strides(strides, shape, dtype.itemsize, call)
    # The interface has no code for bfloat16, so the elements cross as plain bytes.
    interface = {"version": 3, "data": (address, not writeable), "typestr": f"|V{dtype.itemsize}"}
    memory = SimpleNamespace(__array_interface__=interface | {"shape": shape, "strides": strides}, owner=owner)
    try:
        if place is not CPU:
            interface = memory.__array_interface__ | {"typestr": dtype.str}
            return from_cuda(SimpleNamespace(__cuda_array_interface__=interface, owner=owner))
        return from_shared(np.asarray(memory).view(dtype))
    except (OverflowError, ValueError) as error:
        raise translated(error, call) from None
