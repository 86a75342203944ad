"""The CPU as a `Backend`."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

import llvmlite

from ndfuse._backends.base import LibraryOperand, Source
from ndfuse._backends.cpu.emit import KernelSource
from ndfuse._backends.cpu.memory import HostBuffer, Pool
from ndfuse._backends.cpu.product import is_generated
from ndfuse._backends.cpu.replay import Caller, CallerSource
from ndfuse._backends.cpu.target import Target, host_target
from ndfuse._backends.cpu.threads import PoolSource, ThreadPool
from ndfuse._backends.cpu.tuning import Tuning, tuned
from ndfuse._compiler.generic import generalized
from ndfuse._compiler.ir import Kernel
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.settings import config
from ndfuse._core.system import usable_memory
from ndfuse._graph.index import Axis
from ndfuse._graph.primitive import Library

_SCALAR_FORMATS = {"b": "?7x", "i": "q", "u": "Q", "f": "d"}


class CpuLaunch:
    def __init__(self, backend: CpuBackend, kernel: Kernel, in_place: bool) -> None:
        tuning = tuned(kernel, backend.target)
        generic = generalized(tuning.compensated(), tuning.short_strides())
        vectors = tuple(sorted((generic.axes[axis], tuning.stages(axis)) for axis in tuning.vector_axes))
        # A result that is written in place is in cache already, and its memory may not be aligned.
        streaming = not in_place and tuning.streams()
        self.source = KernelSource(
            backend.target, generic.kernel, len(generic.numbers), vectors, streaming, tuning.prefetched()
        )
        self.buffers, self.scalars = generic.buffers, generic.scalars
        self._backend = backend
        sizes = [(loop.axis.extent, tile) for loop, tile in zip(kernel.loops, tuning.tiles(), strict=True)]
        self._tiles = prod(-(-extent // tile) for extent, tile in sizes)
        grid = [self._tiles, len(sizes), *(number for pair in sizes for number in pair), *generic.numbers]
        self.grid = struct.pack(f"={len(grid)}q", *grid)
        formats = "".join(_SCALAR_FORMATS[dtypes.kind(op.dtype)] for op in generic.kernel.ops if op.kind == "scalar")
        self._pack = struct.Struct(f"={len(self.buffers)}Q{formats}").pack
        self.pack_scalars = struct.Struct(f"={formats}").pack
        self.is_serial = self._tiles == 1

    def bind(self, code: Any, buffers: Sequence[HostBuffer], scalars: Sequence[Any]) -> Callable[[], None]:
        pool, threads = self._backend.threads, min(self._tiles, config.num_threads)
        pool.reserve(threads)
        arguments = self._pack(*[buffer.address for buffer in buffers], *scalars)
        return partial(pool.launch, pool.state, code["kernel"], self.grid, arguments, threads)

    def builtin(self, code: Any) -> Callable[..., None]:
        """The launch on one thread, as a function of NumPy arrays and then the result of `pack_scalars`."""
        return self._backend.caller.builtin(self._backend.threads.launch, code, self.grid)


class CpuBackend:
    """`load` compiles the thread pool, through the runtime's caches."""

    def __init__(self, load: Callable[[str, Source], Any]) -> None:
        self._load = load
        self.pool = Pool()
        self.allocate = self.pool.allocate

    @cached_property
    def target(self) -> Target:
        return host_target()

    @cached_property
    def threads(self) -> ThreadPool:
        pool: ThreadPool = self._load(self.identity, PoolSource(host_target()))
        return pool

    @cached_property
    def caller(self) -> Caller:
        caller: Caller = self._load(self.identity, CallerSource(host_target()))
        return caller

    @property
    def identity(self) -> str:
        return f"llvmlite {llvmlite.__version__} {self.target}"

    @property
    def total_memory(self) -> int:
        return usable_memory()

    def describe(self) -> str:
        target = self.target
        return (
            f"{target.cpu}, {target.instruction_set}, {config.num_threads} threads, {usable_memory() / 2**30:.1f} GiB"
        )

    def adopt(self, array: HostArray) -> HostBuffer:
        return HostBuffer(array)

    def block_size(self, kernel: Kernel, reduction: int) -> int | None:
        return Tuning(kernel, self.target).block_size(reduction)

    def loads_to_repack(self, kernel: Kernel) -> list[tuple[int, Axis]]:
        if kernel.product() or sum(map(len, kernel.nests())) < 2:
            return []
        return Tuning(kernel, self.target).loads_to_repack()

    def generates_product(self, dtype: DType, rows: int, depth: int, columns: int) -> bool:
        return is_generated(self.target, dtype, rows, columns)

    def prepare(self, kernel: Kernel, *, in_place: bool) -> CpuLaunch:
        return CpuLaunch(self, kernel, in_place)

    def call_library(self, primitive: Library, operands: Sequence[LibraryOperand], params: tuple[Any, ...]) -> None:
        """The references are the CPU's libraries. They have threads of their own, which ours must not spin against."""
        if "threads" in vars(self):
            self.threads.rest()

    def synchronize(self) -> None:
        """Launches on the CPU have finished when they return."""
