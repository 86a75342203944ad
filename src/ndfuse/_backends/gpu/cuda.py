"""A CUDA device as a `Backend`, through CuPy. Importing this module needs CuPy."""

from __future__ import annotations

import operator
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, nvrtc, runtime

from ndfuse._backends.base import LibraryOperand, Source
from ndfuse._backends.gpu.backend import GpuBackend
from ndfuse._backends.gpu.cuda_gemm import DATA_TYPES, ProductLaunch, extents_of, fits_cublas, new_handle
from ndfuse._backends.gpu.cuda_libraries import library_results
from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._backends.gpu.target import CUDA, Target
from ndfuse._backends.gpu.work import Pass
from ndfuse._backends.queueing import Call, queue
from ndfuse._compiler.plan import ProductForm
from ndfuse._compiler.tasks import Task
from ndfuse._core.dtypes import BFLOAT16, FLOAT16, UINT8, DType, HostArray
from ndfuse._core.errors import ArgumentError, DeviceError
from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.system import RLock
from ndfuse._ir.primitive import Library, Spec
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.program import Program

STAGE_BYTES = 1 << 24  # of page-locked memory, through which an upload goes piece by piece
MAX_BYTES_IN_FLIGHT = 4 * STAGE_BYTES
# A stored window element moves 4 bytes, in which time a generated kernel does about this many multiplications with it.
WIDE_ENOUGH_TO_STORE_WINDOWS = 32
_TENSOR_CORES_SINCE = {FLOAT16: 70, BFLOAT16: 80}  # compute capabilities
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation, which CuPy keeps from Python
_AS_IT_IS = nullcontext()


def device_count() -> int:
    """If there is no device, a `DeviceError` says why."""
    try:
        count: int = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise DeviceError(f"CUDA finds no GPU ({error}); install a driver from NVIDIA that suits your CuPy") from None
    return count


class _Binding(threading.local):
    """Whether the launches that a thread binds are for a graph."""

    is_for_graph = False


class CudaBackend(GpuBackend):
    """All work goes to one stream of our own. A handle is one of CuPy's `MemoryPointer`s."""

    can_capture = True

    def __init__(self, index: int, code_for: Callable[[Any, Source], Any]) -> None:
        self.index, self.properties = index, runtime.getDeviceProperties(index)
        self.capability: int = 10 * self.properties["major"] + self.properties["minor"]
        super().__init__(CUDA, Target(), code_for)
        self._uploads: deque[tuple[Any, HostArray]] = deque()  # the memory that each reads, until its event has passed
        self._upload_lock = RLock()
        self._binding = _Binding()
        self._capture_lock = RLock()

    @cached_property
    def stream(self) -> Any:
        """A blocking stream: CUDA keeps it in order with the default one, which PyTorch and CuPy work on."""
        with self.selected():
            return cupy.cuda.Stream(non_blocking=False)

    @cached_property
    def _capturing_stream(self) -> Any:
        """Nothing runs on it. Other threads may be copying on ours while a graph is captured."""
        with self.selected():
            return cupy.cuda.Stream(non_blocking=True)

    @property
    def _bound_stream(self) -> Any:
        return self._capturing_stream if self._binding.is_for_graph else self.stream

    def _device_to_return_to(self) -> int | None:
        """The thread's device, if it is not ours. A thread that has no context yet is moved to ours for good.

        Going back would make a context on device 0, which takes hundreds of megabytes there.
        """
        before: int = runtime.getDevice()
        if before == self.index:
            return None
        if driver.ctxGetCurrent():
            return before
        runtime.setDevice(self.index)
        return None

    def selected(self) -> AbstractContextManager[Any]:
        """Have CUDA use this device. Any call needs that, since it makes a context on the thread's device."""
        return _AS_IT_IS if self._device_to_return_to() is None else cupy.cuda.Device(self.index)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Have CuPy use this device, our stream and our pool."""
        with self.selected(), self.stream, cupy.cuda.using_allocator(self._lend):
            yield

    def _lend(self, nbytes: int) -> Any:
        return self.pointer_to(self.allocate((nbytes,), UINT8))

    def pointer_to(self, buffer: DeviceBuffer) -> Any:
        """A pointer that keeps the buffer out of the pool."""
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(buffer.handle.ptr, buffer.nbytes, buffer, self.index), 0)

    def as_cupy(self, buffer: DeviceBuffer, layout: Layout, dtype: DType) -> Any:
        """CuPy's view of a buffer."""
        strides = tuple(stride * dtype.itemsize for stride in layout.strides)
        start = layout.offset * dtype.itemsize if layout.size else 0
        return cupy.ndarray(layout.shape, dtype, self.pointer_to(buffer) + start, strides)

    @cached_property
    def architecture(self) -> str:
        """A GPU that is newer than NVRTC gets PTX, which its driver compiles."""
        known = [number for number in nvrtc.getSupportedArchs() if number <= self.capability]
        if not known:
            raise DeviceError(f"cuda:{self.index} is too old for this NVRTC; install CuPy for an earlier CUDA")
        return f"sm_{self.capability}" if self.capability in known else f"compute_{max(known)}"

    @property
    def identity(self) -> str:
        return f"NVRTC {nvrtc.getVersion()} {self.architecture} {CUDA.options}"

    @property
    def total_memory(self) -> int:
        return int(self.properties["totalGlobalMem"])

    def describe(self) -> str:
        return (
            f"{self.properties['name'].decode()}, compute capability {self.capability / 10}, "
            f"{self.total_memory / 2**30:.1f} GiB, CuPy {cupy.__version__}"
        )

    def compile(self, text: str) -> bytes:
        program = nvrtc.createProgram(text, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, [*CUDA.options, f"--gpu-architecture={self.architecture}"])
            return bytes((nvrtc.getCUBIN if self.architecture.startswith("sm_") else nvrtc.getPTX)(program))
        except nvrtc.NVRTCError:
            raise ArgumentError(f"NVRTC cannot compile this kernel: {nvrtc.getProgramLog(program)}") from None
        finally:
            nvrtc.destroyProgram(program)

    def load(self, binary: bytes, entries: Sequence[str]) -> dict[str, Any]:
        with self.selected():
            module = cupy.cuda.Module()
            module.load(binary)
            return {entry: module.get_function(entry) for entry in entries}

    def calls(
        self, code: Mapping[str, Any], passes: Sequence[Pass], handles: Sequence[Any], structure: HostArray | None
    ) -> list[Call]:
        # CuPy passes a NumPy array of one element by value.
        arguments, block = handles if structure is None else [*handles, structure], (self.target.threads,)
        stream = self._bound_stream
        return [partial(code[entry], (blocks,), block, arguments, 0, stream) for entry, blocks in passes]

    def on_device(self, calls: list[Call]) -> list[Call]:
        before = self._device_to_return_to()
        if before is None:
            return calls
        return [partial(runtime.setDevice, self.index), *calls, partial(runtime.setDevice, before)]

    def capture(self, bind: Callable[[], Sequence[Call]]) -> Call:
        """A call that queues, as one CUDA graph, the launches that `bind` gives. It can be made again and again."""
        try:
            self._binding.is_for_graph = True
            launches = bind()
        finally:
            self._binding.is_for_graph = False
        stream, graphs = self._capturing_stream, list[Any]()
        # In one `queue`, so that no interrupt leaves the stream capturing.
        end = partial(graphs.extend, map(operator.call, [stream.end_capture]))
        with self.selected(), self._capture_lock:
            try:
                queue([stream.begin_capture, *launches, end])
            finally:
                if stream.is_capturing():  # a launch has failed
                    stream.end_capture()
        return partial(graphs[0].launch, self.stream)

    def part_of(self, block: DeviceBuffer, start: int, spec: Spec) -> DeviceBuffer:
        """It does not keep the block from the pool."""
        return DeviceBuffer(self, block.handle + start, *spec)

    def copying(self, target: int, source: int, nbytes: int) -> Call:
        """From one address on the device to another."""
        return partial(
            runtime.memcpyAsync, target, source, nbytes, runtime.memcpyDeviceToDevice, self._bound_stream.ptr
        )

    def reserve(self, nbytes: int) -> Any:
        with self.selected():
            try:
                return cupy.cuda.MemoryPointer(cupy.cuda.Memory(nbytes), 0)
            except runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                cupy.get_default_memory_pool().free_all_blocks()  # before our pool tries again
                raise MemoryError from error

    def pinned_bytes(self, nbytes: int) -> HostArray:
        """Page-locked host memory, from CuPy's pool."""
        with self.selected():
            return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(nbytes, 1)), UINT8, nbytes)

    def _is_pinned(self, array: HostArray) -> bool:
        with self.selected():
            return bool(cupy.cuda.pinned_memory.is_memory_pinned(array.ctypes.data))

    def upload(self, handle: Any, array: HostArray) -> None:
        data = array.reshape(-1).view(UINT8)
        with self.selected():
            if self._is_pinned(data):
                self._queue_upload(handle.ptr, data)
                return
            for start in range(0, data.size, STAGE_BYTES):
                piece = data[start : start + STAGE_BYTES]
                stage = self.pinned_bytes(piece.size)
                stage[:] = piece
                self._queue_upload(handle.ptr + start, stage)

    def finish_upload(self, array: HostArray) -> None:
        """Pageable memory was copied into stages before `upload` returned."""
        if self._is_pinned(array):
            self.synchronize()

    def _queue_upload(self, address: int, data: HostArray) -> None:
        runtime.memcpyAsync(address, data.ctypes.data, data.size, runtime.memcpyHostToDevice, self.stream.ptr)
        with self._upload_lock:
            uploads = self._uploads
            while uploads and (uploads[0][0].done or sum(x.size for _, x in uploads) > MAX_BYTES_IN_FLIGHT):
                uploads[0][0].synchronize()
                uploads.popleft()
            uploads.append((self.stream.record(), data))

    def download(self, handle: Any, array: HostArray) -> None:
        with self.selected():
            runtime.memcpyAsync(
                array.ctypes.data, handle.ptr, array.nbytes, runtime.memcpyDeviceToHost, self.stream.ptr
            )
        self.synchronize()

    def synchronize(self) -> None:
        with self.selected():
            self.stream.synchronize()

    def synchronize_all_streams(self) -> None:
        """Wait for other libraries' work too. CUDA forbids that while a graph is being captured."""
        with self.selected(), self._capture_lock:
            runtime.deviceSynchronize()

    def generates_product(self, form: ProductForm) -> bool:
        if self._has_tensor_cores(form.dtype):
            is_cublas = not form.has_windows or min(form.rows, form.columns) >= WIDE_ENOUGH_TO_STORE_WINDOWS
        else:
            is_cublas = not form.has_windows and self._has_gemm(form.dtype)
        return not is_cublas and super().generates_product(form)

    def widens_product(self, form: ProductForm, half: DType) -> bool:
        extents = form.matrices, form.rows, form.depth, form.columns
        return self._has_tensor_cores(half) and not form.has_windows and fits_cublas(*extents)

    def _has_tensor_cores(self, dtype: DType) -> bool:
        return dtype in _TENSOR_CORES_SINCE and self.capability >= _TENSOR_CORES_SINCE[dtype]

    def _has_gemm(self, dtype: DType) -> bool:
        return dtype in DATA_TYPES and (dtype != BFLOAT16 or self._has_tensor_cores(dtype))

    @cached_property
    def _cublas_handles(self) -> tuple[Any, Any, Any]:
        """For our stream and for graphs, and their workspace. They can share it, since graphs run on our stream."""
        nbytes = (32 if self.capability >= 90 else 4) << 20  # as NVIDIA advises
        workspace = self.reserve(nbytes)
        with self.selected():
            direct, captured = (new_handle(x.ptr, workspace.ptr, nbytes) for x in (self.stream, self._capturing_stream))
        return direct, captured, workspace

    @property
    def cublas_handle(self) -> Any:
        return self._cublas_handles[self._binding.is_for_graph]

    def library_launch(self, program: Program, task: Task, specs: Sequence[Spec]) -> Any:
        if task.call is None or program[task.call].primitive is not MATMUL:
            return None
        (a, _), (b, _), (result,) = *task.operands, task.writes
        first, second = (contiguous(specs[k].shape) if view is None else view for k, view in task.operands)
        if not (self._has_gemm(specs[a].dtype) and fits_cublas(*extents_of(first, second))):
            return None
        return ProductLaunch(self, (a, b, result), (first, second), specs[a].dtype, specs[result].dtype)

    def call_library(
        self, primitive: Library, operands: Sequence[LibraryOperand], params: tuple[Any, ...]
    ) -> Sequence[DeviceBuffer] | None:
        with self.current():
            arrays = [self.as_cupy(x, contiguous(x.shape) if view is None else view, x.dtype) for x, view in operands]
            results = library_results(primitive, arrays, params)
        if results is None:
            return super().call_library(primitive, operands, params)
        return [DeviceBuffer(self, x.data, x.shape, x.dtype) for x in results]
