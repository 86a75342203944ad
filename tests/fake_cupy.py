"""The part of CuPy that the CUDA back end calls, with host memory for the device and OpenCL to run its kernels.

A stream runs nothing until something waits for it, so a missing wait gives a wrong answer. There are two devices. Each
has a default stream, which is in order with its blocking streams and with no others. As in CUDA 12, nearly any call
makes a context on the thread's device. What this cannot show is that CuPy and a GPU behave the same.
"""

import ctypes
import operator
import re
import threading
import weakref
import zlib
from contextlib import contextmanager
from functools import cache, wraps
from types import ModuleType, SimpleNamespace

import ml_dtypes
import numpy as np
import pyopencl as cl
import scipy.linalg

from ndfuse._backends.gpu.opencl import find_devices, target_of
from ndfuse._backends.gpu.target import CUDA, OPENCL
from ndfuse._core.mode import silently

state = SimpleNamespace(free_bytes=1 << 30, streams=[], allocator=None, linalg="ignore", calls=[], programs={})
state.device, state.has_context, state.contexts = 0, False, set()
_blocks, _pinned, _streams = weakref.WeakValueDictionary(), weakref.WeakValueDictionary(), {}

_BUILDING = threading.Lock()

# Enough to read a simple CUDA kernel of a user's as OpenCL C.
_USER_PRELUDE = "#define blockIdx_x get_group_id(0)\n#define blockDim_x get_local_size(0)\n"
_USER_PRELUDE += "#define threadIdx_x get_local_id(0)\n"


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


class CUDADriverError(RuntimeError):
    pass


class NVRTCError(RuntimeError):
    pass


def _bytes_at(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8) if size else np.empty(0, np.uint8)


def _context():
    """The thread's device, which now has a context."""
    state.has_context = True
    state.contexts.add(state.device)
    return state.device


def _set_device(index):
    state.device = index
    _context()


@contextmanager
def Device(index):
    before = state.device
    _set_device(index)
    try:
        yield
    finally:
        _set_device(before)


def _block_at(address):
    inside = (block for block in _blocks.values() if 0 <= address - block.ptr < max(block.size, 1))
    return _blocks.get(address) or next(inside, None)


def _device_at(address):
    return getattr(_block_at(address), "device_id", -2)


def _synchronize_device(index):
    for stream in list(_streams.values()):
        if stream.device_id == index:
            assert stream.captured is None, "a device cannot be synchronized during a capture"
            stream.drain()


class Memory:
    def __init__(self, size):
        self.device_id = _context()
        if size > state.free_bytes:
            raise CUDARuntimeError(2)
        state.free_bytes -= size
        self.bytes = np.full(size + 512, 0xA5, np.uint8)
        self.ptr, self.size = self.bytes.ctypes.data + -self.bytes.ctypes.data % 512, size
        _blocks[self.ptr] = self

    def __del__(self):
        if hasattr(self, "size"):
            for stream in list(_streams.values()):  # as cudaFree does
                stream.drain()
            state.free_bytes += self.size


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self.owner = ptr, size, owner
        self.device_id = device_id if device_id >= 0 else _device_at(ptr) if ptr else state.device


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class Event:
    def __init__(self, stream):
        self.stream, self.done = stream, False

    def reach(self):
        while not self.done:
            self.stream.step()

    def synchronize(self):
        _context()
        self.reach()


class Stream:
    def __init__(self, non_blocking=False, default_of=None):
        self.ptr, self.queued, self.captured, self.clock = len(_streams) + 1, [], None, 0
        self.non_blocking, self.is_default = non_blocking, default_of is not None
        self.device_id = default_of if self.is_default else _context()
        _streams[self.ptr] = self

    def __enter__(self):
        assert self.device_id == state.device, "the stream is another device's"
        state.streams.append(self)
        return self

    def __exit__(self, *exception):
        state.streams.pop()

    def queue(self, work):
        _context()
        if self.captured is not None:
            self.captured.append(work)
            return
        for other in list(_streams.values()):
            is_ordered = self.is_default != other.is_default and not (self.non_blocking or other.non_blocking)
            if is_ordered and other.device_id == self.device_id and other.queued:
                self.queued.append(other._mark().reach)
        self.queued.append(work)

    def step(self):
        self.clock += 1
        self.queued.pop(0)()

    def drain(self):
        while self.queued:
            self.step()

    def synchronize(self):
        self.record().reach()

    def _mark(self):
        event = Event(self)
        self.queued.append(lambda: vars(event).update(done=True, time=self.clock))
        return event

    def record(self):
        self.queue(lambda: None)
        return self._mark()

    def wait_event(self, event):
        self.queue(event.reach)

    def begin_capture(self):
        self.captured, self.captured_products = [], []

    def is_capturing(self):
        return self.captured is not None

    def end_capture(self):
        works, products, self.captured = self.captured, self.captured_products, None

        def launch(stream):
            state.calls.extend(["graph", *products])
            for work in works:
                stream.queue(work)

        return SimpleNamespace(launch=launch)


DEFAULT_STREAMS = [Stream(default_of=index) for index in range(2)]


def get_current_stream():
    own = [stream for stream in state.streams if stream.device_id == state.device]
    return own[-1] if own else DEFAULT_STREAMS[state.device]


def _memcpy(target, source, size, kind, stream):
    _streams[stream].queue(lambda: ctypes.memmove(target, source, size))


def _alloc_pinned(size):
    _context()
    memory = np.zeros(size, np.uint8)
    _pinned[memory.ctypes.data] = memory
    return memory


@contextmanager
def _setting(name, value):
    before = getattr(state, name)
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, before)


@cache
def _queue():
    return cl.CommandQueue(cl.Context(find_devices()[:1]))


def _built(text):
    rounding = ["-cl-fp32-correctly-rounded-divide-sqrt"] * target_of(_queue().device).rounds_division
    return cl.Program(_queue().context, text).build([*OPENCL.options, *rounding])


def _compile(program, options):
    text = program.text.replace(CUDA.prelude, OPENCL.prelude)
    if text == program.text:
        text = text.replace('extern "C" __global__', "__kernel").replace(".x", "_x")
        text = _USER_PRELUDE + re.sub(r"((const )?\w+\s*\*\s*\w+[,)])", r"__global \1", text)
    try:
        with _BUILDING:  # threads that came first together would each make a context
            state.programs[text] = _built(text)
    except cl.Error as error:
        program.log = str(error)
        raise NVRTCError from None
    program.binary = text.encode()


class Module:
    def load(self, binary):
        self.program = state.programs.get(binary.decode()) or _built(binary.decode())

    def get_function(self, name):
        try:
            return Function(cl.Kernel(self.program, name))
        except cl.Error:
            raise CUDADriverError("CUDA_ERROR_NOT_FOUND") from None


class Function:
    def __init__(self, kernel):
        self.kernel = kernel

    def __call__(self, grid, block, arguments, shared_bytes, stream):
        assert all(isinstance(x, MemoryPointer) or (type(x) is np.ndarray and x.size == 1) for x in arguments)
        assert not any(type(x) is np.ndarray and x.dtype.names for x in arguments), "CuPy runs Python for a record"
        if np.prod(block) > 1024:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE")
        devices = {x.device_id for x in arguments if isinstance(x, MemoryPointer)}
        assert {stream.device_id, *devices} == {state.device}, "a kernel runs on the thread's device"
        state.calls.append("launch")
        values = [x.ptr if isinstance(x, MemoryPointer) else x.tobytes() for x in arguments]
        stream.queue(lambda: self._run(tuple(np.multiply(grid, block)), block, values))

    def _run(self, threads, block, values):
        # Arguments may lie in one block, so only the bytes that the kernel changes are copied back.
        blocks = {x: _block_at(x) for x in values if isinstance(x, int)}
        before = {x: _bytes_at(x, block.ptr + block.size - x).copy() for x, block in blocks.items()}
        buffers = {x: cl.Buffer(_queue().context, cl.mem_flags.COPY_HOST_PTR, hostbuf=before[x]) for x in before}
        for k, x in enumerate(values):
            self.kernel.set_arg(k, buffers.get(x, x))
        cl.enqueue_nd_range_kernel(_queue(), self.kernel, threads, block)
        for x, buffer in buffers.items():
            cl.enqueue_copy(_queue(), after := np.empty_like(before[x]), buffer)
            np.copyto(_bytes_at(x, after.size), after, where=after != before[x])


class ndarray:
    def __init__(self, shape, dtype, memptr=None, strides=None):
        like = np.empty(shape, dtype)
        self.shape, self.dtype, self.size, self.itemsize = like.shape, like.dtype, like.size, like.itemsize
        self.strides = like.strides if strides is None else strides
        self.data = memptr or (state.allocator or (lambda size: MemoryPointer(Memory(size), 0)))(like.nbytes)
        self.device = SimpleNamespace(id=self.data.device_id)

    def view(self):
        """NumPy's view of the memory, after the work on the current stream."""
        get_current_stream().synchronize()
        first = _bytes_at(self.data.ptr, self.itemsize).view(self.dtype)
        return np.lib.stride_tricks.as_strided(first, self.shape, self.strides)

    def astype(self, dtype, order, copy):
        is_fit = dtype == self.dtype and self.view().flags.c_contiguous
        return self if is_fit and not copy else array(self.view().astype(dtype, order))

    def reshape(self, shape):
        return ndarray(shape, self.dtype, self.data)

    @property
    def __cuda_array_interface__(self):
        described = {"shape": self.shape, "typestr": self.dtype.str, "strides": self.strides}
        return described | {"data": (self.data.ptr, False), "stream": get_current_stream().ptr, "version": 3}

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        consumer = DEFAULT_STREAMS[state.device] if stream in (None, 1) else _streams[stream]
        consumer.wait_event(get_current_stream().record())
        return self


def array(value):
    """Like CuPy's linear algebra, it keeps Fortran order."""
    value = np.array(value, order="K")
    result = ndarray(value.shape, value.dtype, strides=value.strides)
    result.view()[...] = value
    return result


def asarray(foreign):
    """An array on another device than the thread's is copied."""
    described = foreign.__cuda_array_interface__
    if described.get("stream"):
        _streams[described["stream"]].synchronize()
    pointer = MemoryPointer(UnownedMemory(described["data"][0], 0, foreign), 0)
    shared = ndarray(described["shape"], np.dtype(described["typestr"]), pointer, described["strides"])
    return shared if shared.device.id == _context() else array(shared.view())


def from_dlpack(foreign):
    """CuPy's is compiled, so no Python frame makes the call."""
    return operator.methodcaller("__dlpack__", stream=get_current_stream().ptr, max_version=(1, 0), copy=None)(foreign)


def _gemm(handle, turn_a, turn_b, m, n, k, alpha, *rest):
    """cublasGemmStridedBatchedEx, whose matrices lie column by column."""
    a, b, beta, c, (batch, compute_type, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    stream, dtypes = (
        _cublas_streams[handle.value],
        {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16},
    )
    wide = np.dtype(dtypes[a[1] if a[1] in (1, 4, 5) else 0])
    assert stream.device_id == state.device and compute_type in ((70,) if a[1] in (1, 5) else (68, 77))
    assert a[1] == b[1] and c[1] in (a[1], 0), "cuBLAS has no GEMM of these types"
    assert [_bytes_at(scalar, wide.itemsize).view(wide)[0] for scalar in (alpha, beta)] == [1, 0]

    def matrices(address, kind, leading, stride, rows, columns, is_turned):
        dtype = np.dtype(dtypes[kind])
        rows, columns = (columns, rows) if is_turned else (rows, columns)
        assert leading >= rows and stride >= 0
        size = ((batch - 1) * stride + (columns - 1) * leading + rows) * dtype.itemsize
        strides = [dtype.itemsize * step for step in (stride, 1, leading)]
        found = np.ndarray((batch, rows, columns), dtype, _bytes_at(address, size), strides=strides)
        return found.mT if is_turned else found

    x, y, result = matrices(*a, m, k, turn_a), matrices(*b, k, n, turn_b), matrices(*c, m, n, False)
    name = "gemm in TF32" if compute_type == 77 else "gemm" if c[1] == a[1] else "gemm into float32"
    (stream.captured_products if stream.is_capturing() else state.calls).append(name)
    stream.queue(lambda: silently(lambda: np.copyto(result, x.astype(wide) @ y.astype(wide), "unsafe")))
    return 0


def _create_handle(pointer):
    _context()
    pointer.contents.value = len(_cublas_streams) + 1
    return 0


_cublas_streams = {}
CUBLAS = SimpleNamespace(
    cublasCreate_v2=_create_handle,
    cublasSetStream_v2=lambda handle, stream: _cublas_streams.update({handle.value: _streams[stream]}) or 0,
    cublasSetWorkspace_v2=lambda handle, address, size: 0,
    cublasSetMathMode=lambda handle, mode: 0,
    cublasGemmStridedBatchedEx=_gemm,
)


def _routine(function):
    @wraps(function)
    def routine(*arguments, **options):
        state.calls.append(function.__name__)
        try:
            result = function(*(x.view() if isinstance(x, ndarray) else x for x in arguments), **options)
        except np.linalg.LinAlgError:
            assert state.linalg == "raise", "CuPy would give wrong numbers, and no error"
            raise
        return tuple(map(array, result)) if isinstance(result, tuple) else array(result)

    return routine


def _routines(module, names):
    return {name: _routine(getattr(module, name)) for name in names.split()}


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


_PROPERTIES = {"name": b"a fake GPU", "major": 8, "minor": 0, "totalGlobalMem": 1 << 30}
cuda = _module(
    "cupy.cuda",
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=lambda: len(DEFAULT_STREAMS),
        getDevice=lambda: state.device,
        setDevice=_set_device,
        deviceSynchronize=lambda: _synchronize_device(_context()),
        pointerGetAttributes=lambda address: SimpleNamespace(device=_device_at(address)),
        getDeviceProperties=lambda index: _PROPERTIES,
        memcpyAsync=_memcpy,
        memcpyHostToDevice=1,
        memcpyDeviceToHost=2,
        memcpyDeviceToDevice=3,
    ),
    driver=SimpleNamespace(CUDADriverError=CUDADriverError, ctxGetCurrent=lambda: state.has_context),
    nvrtc=SimpleNamespace(
        NVRTCError=NVRTCError,
        getVersion=lambda: ("fake", zlib.crc32(OPENCL.prelude.encode())),  # which is part of each cached binary
        getSupportedArchs=lambda: (75, 80, 90),
        createProgram=lambda text, name, headers, names: SimpleNamespace(text=text),
        compileProgram=_compile,
        getCUBIN=lambda program: program.binary,
        getProgramLog=lambda program: program.log,
        destroyProgram=lambda program: None,
    ),
    pinned_memory=SimpleNamespace(is_memory_pinned=lambda address: address in _pinned),
    get_current_stream=get_current_stream,
    alloc_pinned_memory=_alloc_pinned,
    using_allocator=lambda allocator: _setting("allocator", allocator),
    get_elapsed_time=lambda first, second: second.time - first.time,
    **{x.__name__: x for x in (Device, Memory, UnownedMemory, MemoryPointer, Stream, Module)},
)
cupy = _module(
    "cupy",
    __version__="fake",
    cuda=cuda,
    get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
    fft=SimpleNamespace(**_routines(np.fft, "fft ifft rfft irfft fftn ifftn rfftn irfftn")),
    linalg=SimpleNamespace(**_routines(np.linalg, "solve cholesky svd eigh eigvalsh qr det slogdet")),
    argsort=_routine(wraps(np.argsort)(lambda x: np.argsort(x, stable=True))),
    sort=_routine(wraps(np.sort)(lambda x: np.sort(x, stable=True))),
    **_routines(np, "searchsorted flatnonzero ones isin take_along_axis"),
    **{x.__name__: x for x in (ndarray, array, asarray, from_dlpack)},
)
MODULES = {
    "cupy": cupy,
    "cupy.cuda": cuda,
    "cupyx": _module("cupyx", errstate=lambda linalg: _setting("linalg", linalg)),
    "cupyx.scipy": _module("cupyx.scipy"),
    "cupyx.scipy.linalg": _module("cupyx.scipy.linalg", **_routines(scipy.linalg, "solve_triangular")),
}
