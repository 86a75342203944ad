"""All of a GPU `Backend` but the calls to its driver."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ndfuse._backends.base import LibraryOperand, Source
from ndfuse._backends.gpu.crowding import Crowd, gathered
from ndfuse._backends.gpu.lowering import lowered
from ndfuse._backends.gpu.matmul import is_thin
from ndfuse._backends.gpu.memory import DeviceBuffer, DevicePool
from ndfuse._backends.gpu.target import Dialect, Target
from ndfuse._backends.gpu.tuning import Tuning
from ndfuse._backends.gpu.work import Code, Pass, Work
from ndfuse._compiler.ir import Kernel
from ndfuse._compiler.loops import outermost_reductions, split_reduction, turns
from ndfuse._compiler.plan import ProductForm
from ndfuse._compiler.products import as_reduction
from ndfuse._core.dtypes import UINT8, DType, HostArray
from ndfuse._core.layout import contiguous
from ndfuse._core.shapes import Shape
from ndfuse._ir.index import Axis
from ndfuse._ir.primitive import Library
from ndfuse._ir.primitives.contraction import MATMUL

Call = Callable[[], object]


@dataclass(frozen=True)
class GpuSource:
    backend: GpuBackend
    code: Code

    def text(self) -> str:
        return self.backend.dialect.prelude + self.code.text(self.backend.target)

    def binary(self, text: str) -> bytes:
        return self.backend.compile(text)

    def load(self, binary: bytes) -> Any:
        return self.backend.load(binary, self.code.entries)


class GpuLaunch:
    parts = ()

    def __init__(self, backend: GpuBackend, work: Work) -> None:
        self.backend, self.work = backend, work
        self.source = GpuSource(backend, work.code)
        self.buffers, self.scalars = work.buffers, work.scalars
        self._numbers = work.code.signature.packed_numbers(work.numbers)
        self._is_spilled = work.code.signature.is_spilled(backend.target)

    def bind(self, code: Any, buffers: Sequence[DeviceBuffer], scalars: Sequence[Any]) -> Callable[[], None]:
        """The result can be called once. It must be kept until then, since it holds the scratch memory."""
        backend, work, signature = self.backend, self.work, self.work.code.signature
        held = [backend.allocate((n,), dtype) for n, dtype in zip(work.scratch, signature.scratch, strict=True)]
        structure = signature.packed_scalars(scalars) + self._numbers
        if self._is_spilled:
            held.append(backend.adopt(np.frombuffer(structure, UINT8)))
        handles = [buffer.handle for buffer in (*buffers, *held)]
        calls = [
            call
            for step in work.passes
            for call in backend.calls(code[step.entry], step, handles, None if self._is_spilled else structure)
        ]
        return _in_turn(calls, (held, code))


class CrowdedLaunch(GpuLaunch):
    """A launch that first copies some of what it reads into arenas."""

    def __init__(self, backend: GpuBackend, work: Work, crowd: Crowd) -> None:
        super().__init__(backend, work)
        self._crowd = crowd
        self.buffers = (*(k for k in work.buffers if k not in crowd.arenas), *(piece.buffer for piece in crowd.pieces))

    def bind(self, code: Any, buffers: Sequence[DeviceBuffer], scalars: Sequence[Any]) -> Callable[[], None]:
        arenas = {k: self.backend.allocate((n,), dtype) for k, (n, dtype) in self._crowd.arenas.items()}
        named = dict(zip(self.buffers, buffers, strict=True)) | arenas
        calls = [
            self.backend.bound(lowered(copy, self.backend.target, in_place=False), named)
            for piece in self._crowd.pieces
            if (copy := piece.copying(prod(named[piece.buffer].shape), named[piece.arena].dtype))
        ]
        calls.append(super().bind(code, [named[k] for k in self.work.buffers], scalars))
        return _in_turn(calls, (arenas, [vars(call)["held"] for call in calls]))


def _in_turn(calls: Sequence[Call], held: object) -> Callable[[], None]:
    """One call that makes them all without running any Python.

    It drops them as it goes, and keeps what is `held`. That must be all that a CUDA graph of them needs besides their
    operands. An operand that it kept would never come back to the pool.
    """
    bound = partial(deque[object](maxlen=0).extend, map(operator.call, calls))
    vars(bound)["held"] = held
    return bound


class GpuBackend(ABC):
    """`code_for` gets the running code of a source, through the runtime's caches."""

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
    def calls(self, function: Any, step: Pass, handles: Sequence[Any], structure: bytes | None) -> list[Call]:
        """Native calls that queue one pass. Its arguments are the handles, then any structure, by value."""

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
                self.bound(lowered(blocks, self.target, in_place=False), buffers)()
        self.bound(lowered(kernel, self.target, in_place=False), buffers)()

    def bound(self, work: Work, buffers: Sequence[DeviceBuffer] | Mapping[int, DeviceBuffer]) -> Callable[[], None]:
        """The call that launches some work without scalars."""
        launch = GpuLaunch(self, work)
        return launch.bind(self._code_for(self, launch.source), [buffers[k] for k in work.buffers], ())
