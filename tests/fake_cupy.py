"""The part of CuPy that the CUDA back end calls, with host memory for the device and OpenCL to run its kernels.

A stream runs nothing until something waits for it, so a missing wait gives a wrong answer. What this cannot show is
that CuPy and a GPU behave the same.
"""

import ctypes
import operator
import re
import weakref
from contextlib import contextmanager
from functools import cache, wraps
from types import ModuleType, SimpleNamespace

import numpy as np
import pyopencl as cl
import scipy.linalg

from ndfuse._backends.gpu.opencl import find_devices, target_of
from ndfuse._backends.gpu.target import CUDA, OPENCL

state = SimpleNamespace(free_bytes=1 << 30, streams=[], allocator=None, linalg="ignore", calls=[], programs={})
_blocks, _pinned, _streams = weakref.WeakValueDictionary(), weakref.WeakValueDictionary(), {}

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


class Memory:
    device_id = 0

    def __init__(self, size):
        if size > state.free_bytes:
            raise CUDARuntimeError(2)
        state.free_bytes -= size
        self.bytes = np.full(size + 512, 0xA5, np.uint8)
        self.ptr, self.size = self.bytes.ctypes.data + -self.bytes.ctypes.data % 512, size
        _blocks[self.ptr] = self

    def __del__(self):
        if hasattr(self, "size"):
            for stream in _streams.values():  # as cudaFree does
                stream.synchronize()
            state.free_bytes += self.size


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self.owner, self.device_id = ptr, size, owner, 0


class MemoryPointer:
    device_id = 0

    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class Event:
    def __init__(self, stream):
        self.stream, self.done = stream, False

    def synchronize(self):
        if not self.done:
            self.stream.synchronize()


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.queued, self.captured, self.clock = len(_streams) + 1, [], None, 0
        _streams[self.ptr] = self

    def __enter__(self):
        state.streams.append(self)

    def __exit__(self, *exception):
        state.streams.pop()

    def queue(self, work):
        (self.queued if self.captured is None else self.captured).append(work)

    def synchronize(self):
        while self.queued:
            self.clock += 1
            self.queued.pop(0)()

    def record(self):
        event = Event(self)
        self.queue(lambda: vars(event).update(done=True, time=self.clock))
        return event

    def wait_event(self, event):
        self.queue(event.synchronize)

    def begin_capture(self):
        self.captured = []

    def end_capture(self):
        works, self.captured = self.captured, None

        def launch(stream):
            state.calls.append("graph")
            stream.queued += works

        return SimpleNamespace(launch=launch)


LEGACY = Stream()


def get_current_stream():
    return state.streams[-1] if state.streams else LEGACY


def _memcpy(target, source, size, kind, stream):
    _streams[stream].queue(lambda: ctypes.memmove(target, source, size))


def _alloc_pinned(size):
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
        if np.prod(block) > 1024:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE")
        state.calls.append("launch")
        values = [x.ptr if isinstance(x, MemoryPointer) else x.tobytes() for x in arguments]
        stream.queue(lambda: self._run(tuple(np.multiply(grid, block)), block, values))

    def _run(self, threads, block, values):
        hosts = {x: _bytes_at(x, _blocks[x].size) for x in values if isinstance(x, int)}
        buffers = {x: cl.Buffer(_queue().context, cl.mem_flags.COPY_HOST_PTR, hostbuf=hosts[x]) for x in hosts}
        for k, x in enumerate(values):
            self.kernel.set_arg(k, buffers.get(x, x))
        cl.enqueue_nd_range_kernel(_queue(), self.kernel, threads, block)
        for x, buffer in buffers.items():
            cl.enqueue_copy(_queue(), hosts[x], buffer)


class ndarray:
    device = SimpleNamespace(id=0)

    def __init__(self, shape, dtype, memptr=None, strides=None):
        like = np.empty(shape, dtype)
        self.shape, self.dtype, self.size, self.itemsize = like.shape, like.dtype, like.size, like.itemsize
        self.strides = like.strides if strides is None else strides
        self.data = memptr or (state.allocator or (lambda size: MemoryPointer(Memory(size), 0)))(like.nbytes)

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
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        _streams[stream or 1].wait_event(get_current_stream().record())
        return self


def array(value):
    """Like CuPy's linear algebra, it keeps Fortran order."""
    value = np.array(value, order="K")
    result = ndarray(value.shape, value.dtype, strides=value.strides)
    result.view()[...] = value
    return result


def asarray(foreign):
    described = foreign.__cuda_array_interface__
    if described.get("stream"):
        _streams[described["stream"]].synchronize()
    pointer = MemoryPointer(UnownedMemory(described["data"][0], 0, foreign), 0)
    return ndarray(described["shape"], np.dtype(described["typestr"]), pointer, described["strides"])


def from_dlpack(foreign):
    """CuPy's is compiled, so no Python frame makes the call."""
    return operator.methodcaller("__dlpack__", stream=get_current_stream().ptr, max_version=(1, 0), copy=None)(foreign)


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
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        getDeviceProperties=lambda index: _PROPERTIES,
        memcpyAsync=_memcpy,
        memcpyHostToDevice=1,
        memcpyDeviceToHost=2,
        memcpyDeviceToDevice=3,
    ),
    driver=SimpleNamespace(CUDADriverError=CUDADriverError),
    nvrtc=SimpleNamespace(
        NVRTCError=NVRTCError,
        getVersion=lambda: "fake",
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
    Device=lambda index: _setting("device", index),
    **{x.__name__: x for x in (Memory, UnownedMemory, MemoryPointer, Stream, Module)},
)
state.device = 0
cupy = _module(
    "cupy",
    __version__="fake",
    cuda=cuda,
    get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
    fft=SimpleNamespace(**_routines(np.fft, "fft ifft rfft irfft fftn ifftn rfftn irfftn")),
    linalg=SimpleNamespace(**_routines(np.linalg, "solve cholesky svd eigh eigvalsh qr slogdet")),
    argsort=_routine(wraps(np.argsort)(lambda x: np.argsort(x, stable=True))),
    sort=_routine(wraps(np.sort)(lambda x: np.sort(x, stable=True))),
    **_routines(np, "matmul searchsorted flatnonzero ones"),
    **{x.__name__: x for x in (ndarray, array, asarray, from_dlpack)},
)
MODULES = {
    "cupy": cupy,
    "cupy.cuda": cuda,
    "cupyx": _module("cupyx", errstate=lambda linalg: _setting("linalg", linalg)),
    "cupyx.scipy": _module("cupyx.scipy"),
    "cupyx.scipy.linalg": _module("cupyx.scipy.linalg", **_routines(scipy.linalg, "solve_triangular")),
}
