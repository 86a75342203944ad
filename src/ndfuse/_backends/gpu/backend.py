"""All of a GPU `Backend` but the calls to its driver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from ndfuse._backends.base import LibraryOperand, Source
from ndfuse._backends.gpu.crowding import Crowd, gathered
from ndfuse._backends.gpu.lowering import lowered
from ndfuse._backends.gpu.matmul import is_thin
from ndfuse._backends.gpu.memory import DeviceBuffer, DevicePool
from ndfuse._backends.gpu.target import CUDA, Dialect, Target
from ndfuse._backends.gpu.tuning import Tuning
from ndfuse._backends.gpu.work import Code, Pass, Work
from ndfuse._backends.queueing import Call, for_last_objects, queue
from ndfuse._compiler.ir import Kernel
from ndfuse._compiler.loops import outermost_reductions, split_reduction, turns
from ndfuse._compiler.plan import ProductForm
from ndfuse._compiler.products import as_reduction
from ndfuse._compiler.tasks import Task
from ndfuse._core.dtypes import UINT8, DType, HostArray
from ndfuse._core.layout import contiguous
from ndfuse._core.shapes import Shape
from ndfuse._ir.index import Axis
from ndfuse._ir.primitive import Library, Spec
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.program import Program


@dataclass(frozen=True)
class GpuSource:
    backend: GpuBackend
    code: Code

    @property
    def compiles_on_any_thread(self) -> bool:
        """NVRTC needs no device. An OpenCL driver's warnings are silenced in a way that threads cannot share."""
        return self.backend.dialect is CUDA

    def text(self) -> str:
        return self.backend.dialect.prelude + self.code.text(self.backend.target)

    def binary(self, text: str) -> bytes:
        return self.backend.compile(text)

    def load(self, binary: bytes) -> Any:
        return self.backend.load(binary, self.code.entries)


class GpuLaunch:
    parts, is_loop = (), False

    def __init__(self, backend: GpuBackend, work: Work) -> None:
        self.backend, self.work, signature = backend, work, work.code.signature
        self.source = GpuSource(backend, work.code)
        self.buffers, self.scalars = work.buffers, work.scalars
        self.scratch = [Spec((n,), dtype) for n, dtype in zip(work.scratch, signature.scratch, strict=True)]
        self._structure = for_last_objects(signature.packer(work.numbers))
        self._is_spilled = signature.is_spilled(backend.target)
        self.can_be_captured = backend.can_capture and not self._is_spilled

    def bind(self, code: Any, buffers: Sequence[DeviceBuffer], scalars: Sequence[Any]) -> list[Call]:
        backend, handles = self.backend, [buffer.handle for buffer in buffers]
        structure = self._structure(scalars)
        if not self._is_spilled:
            return backend.calls(code, self.work.passes, handles, structure)
        spilled = backend.adopt(structure.view(UINT8))
        keeping_it_from_the_pool = partial(id, spilled)
        return [*backend.calls(code, self.work.passes, [*handles, spilled.handle], None), keeping_it_from_the_pool]


class CrowdedLaunch(GpuLaunch):
    """A launch that first copies some of what it reads into arenas, which end its scratch memory."""

    def __init__(self, backend: GpuBackend, work: Work, crowd: Crowd) -> None:
        super().__init__(backend, work)
        self._crowd, self.can_be_captured = crowd, False
        self.buffers = (*(k for k in work.buffers if k not in crowd.arenas), *(piece.buffer for piece in crowd.pieces))
        self.scratch += [Spec((n,), dtype) for n, dtype in crowd.arenas.values()]

    def bind(self, code: Any, buffers: Sequence[DeviceBuffer], scalars: Sequence[Any]) -> list[Call]:
        count, arenas = len(self.buffers), self._crowd.arenas
        named = dict(zip((*self.buffers, *arenas), (*buffers[:count], *buffers[-len(arenas) :]), strict=True))
        calls = []
        for piece in self._crowd.pieces:
            if copy := piece.copying(prod(named[piece.buffer].shape), named[piece.arena].dtype):
                calls += self.backend.bound(copy, named)
        return calls + super().bind(
            code, [*map(named.__getitem__, self.work.buffers), *buffers[count : -len(arenas)]], scalars
        )


class GpuBackend(ABC):
    """`code_for` gets the running code of a source, through the runtime's caches."""

    can_capture = False  # whether it has `capture`, which makes one launch of several, `part_of` and `copying`

    def __init__(self, dialect: Dialect, target: Target, code_for: Callable[[Any, Source], Any]) -> None:
        self.dialect, self.target, self._code_for = dialect, target, code_for
        self.pool = DevicePool(self)

    # The driver

    @property
    @abstractmethod
    def identity(self) -> str: ...

    @property
    def raises_flags(self) -> bool:
        return False

    @property
    def tile_bytes(self) -> int:
        return 0

    @property
    @abstractmethod
    def total_memory(self) -> int: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def compile(self, text: str) -> bytes:
        """The binary of a text, compiled with the dialect's options."""

    @abstractmethod
    def load(self, binary: bytes, entries: Sequence[str]) -> dict[str, Any]:
        """The driver's function for each entry point."""

    @abstractmethod
    def calls(
        self, code: Mapping[str, Any], passes: Sequence[Pass], handles: Sequence[Any], structure: HostArray | None
    ) -> list[Call]:
        """Those that queue some passes. The arguments of each are the handles, then any structure, by value."""

    def on_device(self, calls: list[Call]) -> list[Call]:
        """With what it takes for the calling thread to make them."""
        return calls

    @abstractmethod
    def reserve(self, nbytes: int) -> Any:
        """The handle of a new block, or `MemoryError`."""

    @abstractmethod
    def upload(self, handle: Any, array: HostArray) -> None:
        """Queue a copy from a C-contiguous array that is not empty, and that nobody will write to."""

    @abstractmethod
    def download(self, handle: Any, array: HostArray) -> None:
        """Wait for earlier launches, and fill a C-contiguous array that is not empty."""

    @abstractmethod
    def synchronize(self) -> None: ...

    # The rest of the Backend protocol

    def allocate(self, shape: Shape, dtype: DType) -> DeviceBuffer:
        return self.pool.allocate(shape, dtype)

    def adopt(self, array: HostArray) -> DeviceBuffer:
        buffer = self.allocate(array.shape, array.dtype)
        if array.size:
            self.upload(buffer.handle, array)
        return buffer

    def finish_upload(self, array: HostArray) -> None:
        """Wait until an array that was just adopted may be written again."""
        self.synchronize()

    def loads_to_repack(self, kernel: Kernel) -> list[tuple[int, Axis]]:
        return []

    def gain_of_joined_rows(self, kernel: Kernel) -> float:
        return 0

    def competes_with_libraries(self, kernel: Kernel) -> bool:
        return False

    def sums_product(self, form: ProductForm) -> bool:
        return False

    def generates_product(self, form: ProductForm) -> bool:
        return not is_thin(form)

    def widens_product(self, form: ProductForm, half: DType) -> bool:
        return False

    def block_size(self, kernel: Kernel, reduction: int) -> int | None:
        return Tuning(kernel, self.target).block_size(reduction)

    def prepare(self, kernel: Kernel, *, in_place: bool) -> GpuLaunch:
        crowd = gathered(kernel, self.target)
        work = lowered(crowd.kernel, self.target, in_place=in_place)
        return CrowdedLaunch(self, work, crowd) if crowd.pieces else GpuLaunch(self, work)

    def library_launch(self, program: Program, task: Task, specs: Sequence[Spec]) -> Any:
        """A task's library call as a launch, or None if it is left to `call_library`."""
        return None

    def call_library(
        self, primitive: Library, operands: Sequence[LibraryOperand], params: tuple[Any, ...]
    ) -> Sequence[DeviceBuffer] | None:
        if primitive is not MATMUL:
            return None
        (a, first), (b, second) = ((x, contiguous(x.shape) if view is None else view) for x, view in operands)
        buffers = [a, b, self.allocate((*first.shape[:-1], second.shape[-1]), a.dtype)]
        if buffers[2].nbytes:
            self._reduce(as_reduction(first, second, a.dtype, range(3)), buffers)
        return buffers[2:3]

    def _reduce(self, kernel: Kernel, buffers: list[DeviceBuffer]) -> None:
        """Run a kernel that has one reduction, in two passes if that is long."""
        for position in outermost_reductions(kernel):
            if block := self.block_size(kernel, position):
                blocks, kernel = split_reduction(kernel, position, block, len(buffers))
                buffers.append(self.allocate((turns(blocks.loops),), blocks.ops[blocks.stores[0].value].dtype))
                queue(self.on_device(self.bound(blocks, buffers)))
        queue(self.on_device(self.bound(kernel, buffers)))

    def compiled(self, kernel: Kernel) -> tuple[GpuLaunch, Any]:
        """The launch and code of a kernel that is no task of a plan."""
        launch = GpuLaunch(self, lowered(kernel, self.target, in_place=False))
        return launch, self._code_for(self, launch.source)

    def bound(self, kernel: Kernel, buffers: Sequence[DeviceBuffer] | Mapping[int, DeviceBuffer]) -> list[Call]:
        """The calls that launch such a kernel, which has no scalars or scratch memory. They keep its code loaded."""
        launch, code = self.compiled(kernel)
        return [*launch.bind(code, [buffers[k] for k in launch.buffers], ()), partial(id, code)]
