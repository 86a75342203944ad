"""The CPU as a `Backend`. The code generator is imported when a kernel is first planned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import llvmlite

from ndfuse._backends.cpu.memory import TILE_BYTES, HostBuffer, Pool
from ndfuse._backends.cpu.target import Target, host_target
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.loading import LazyModule
from ndfuse._core.settings import config
from ndfuse._core.system import usable_memory
from ndfuse._core.varying import typical
from ndfuse._ir.index import Axis
from ndfuse._ir.primitive import Library

if TYPE_CHECKING:
    from ndfuse._backends.base import LibraryOperand, Source
    from ndfuse._backends.cpu import chain, fourier, launch, product, sequence, threads, traffic
    from ndfuse._backends.cpu.chain import ChainLaunch
    from ndfuse._backends.cpu.launch import CpuLaunch
    from ndfuse._backends.cpu.sequence import Sequencer
    from ndfuse._backends.cpu.threads import ThreadPool
    from ndfuse._backends.cpu.tuning import Tuning
    from ndfuse._compiler import generic
    from ndfuse._compiler.chains import Chain
    from ndfuse._compiler.ir import Kernel
    from ndfuse._compiler.plan import ProductForm
else:
    chain, fourier, launch, product, sequence, threads, traffic = (
        LazyModule(f"ndfuse._backends.cpu.{name}")
        for name in ("chain", "fourier", "launch", "product", "sequence", "threads", "traffic")
    )
    generic = LazyModule("ndfuse._compiler.generic")

MAX_TUNED = 256  # kernels


class CpuBackend:
    """`load` compiles the routines that kernels share, through the runtime's caches."""

    tile_bytes, raises_flags = TILE_BYTES, True

    def __init__(self, load: Callable[[str, Source], Any]) -> None:
        self.routine = cache(lambda source: load(self.identity, source))
        self.pool = Pool()
        self.allocate = self.pool.allocate
        self.forget_choices()

    @cached_property
    def target(self) -> Target:
        return host_target()

    @cached_property
    def threads(self) -> ThreadPool:
        pool: ThreadPool = self.routine(threads.PoolSource(host_target()))
        return pool

    @cached_property
    def sequencer(self) -> Sequencer:
        sequencer: Sequencer = self.routine(sequence.SequenceSource(host_target()))
        return sequencer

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

    def forget_choices(self) -> None:
        """Kernels that differ only in the names of their operands are tuned once."""
        self._choices = lru_cache(MAX_TUNED)(lambda kernel: traffic.Traffic(kernel, self.target))
        self._launch = lru_cache(MAX_TUNED)(lambda *settings: launch.CpuLaunch(self, *settings))

    def _tuning(self, kernel: Kernel) -> Tuning:
        return self._choices(generic.anonymous(kernel)[0])

    def block_size(self, kernel: Kernel, reduction: int) -> int | None:
        return self._tuning(kernel).block_size(reduction)

    def loads_to_repack(self, kernel: Kernel) -> list[tuple[int, Axis]]:
        if kernel.product() or sum(map(len, kernel.nests())) < 2:
            return []
        return self._tuning(kernel).loads_to_repack()

    def gain_of_joined_rows(self, kernel: Kernel) -> float:
        return self._tuning(kernel).gain_of_joined_rows()

    def competes_with_libraries(self, kernel: Kernel) -> bool:
        return typical(self._tuning(kernel).work) >= 2 * traffic.TILE_WORK

    def sums_product(self, form: ProductForm) -> bool:
        return (form.has_cold_rows and form.dtype.kind == "f") or product.is_summed(
            form.dtype, form.rows * form.columns, form.depth
        )

    def generates_product(self, form: ProductForm) -> bool:
        return product.is_generated(self.target, form)

    def widens_product(self, form: ProductForm, half: DType) -> bool:
        return False

    def prepare(self, kernel: Kernel, *, in_place: bool, is_cold: bool = False) -> CpuLaunch:
        kernel, buffers, scalars = generic.anonymous(kernel)
        return self._launch(self._choices(kernel), in_place, is_cold).renamed(buffers, scalars)

    def prepare_chain(self, tiled: Chain) -> ChainLaunch:
        launches = [self.prepare(stage.kernel, in_place=True) for stage in tiled.in_order()]
        return chain.ChainLaunch(self.target, tiled, launches)

    def call_library(
        self, primitive: Library, operands: Sequence[LibraryOperand], params: tuple[Any, ...]
    ) -> list[HostBuffer] | None:
        """Most references are the CPU's libraries. They have threads of their own, which ours must not spin against."""
        if primitive.name == "fft" and (result := fourier.transform(self, operands[0], *params)):
            return [result]
        if "threads" in vars(self):
            self.threads.rest()
        return None

    def synchronize(self) -> None:
        """Launches on the CPU have finished when they return."""
