"""Other processors' vector widths, and memory that faults beyond its ends."""

import ctypes
import mmap
import sys
from contextlib import contextmanager

import numpy as np

from ndfuse._backends.cpu.target import Target, host_target
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.executable import executable_for

X86 = host_target().triple if host_target().is_x86 else "x86_64-unknown-linux-gnu"
ARM = "aarch64-unknown-linux-gnu" if host_target().is_x86 else host_target().triple
TARGETS = {
    "AVX-512": Target(X86, "x86-64-v4", "+avx2,+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "AVX2": Target(X86, "x86-64-v3", "+avx2,+fma,+f16c"),
    "SSE": Target(X86, "x86-64-v2", "+sse4.2,+f16c"),
    "NEON": Target(ARM, "generic", "+neon"),
}
REGISTERS = {"AVX-512": "zmm", "AVX2": "ymm", "SSE": "xmm", "NEON": ".4s"}


def runs_here(target):
    host = host_target()
    return target.triple == host.triple and all(
        host.has(feature[1:]) for feature in target.features.split(",") if host.is_x86
    )


class Lookalike(Target):
    """The vector shapes and masks of another processor, compiled for this one. LLVM splits what is too wide."""

    def __init__(self, model):
        super().__init__(host_target().triple, host_target().cpu, host_target().features)
        object.__setattr__(self, "model", model)

    @property
    def vector_bytes(self):
        return self.model.vector_bytes

    def __eq__(self, other):
        return isinstance(other, Lookalike) and self.model == other.model

    def __hash__(self):
        return hash(self.model)


def _forbid_page(address):
    if sys.platform == "win32":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(address, mmap.PAGESIZE, no_access, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0


def beside_unreadable_page(values, at_end):
    """A copy whose first or last byte touches a page that faults."""
    pages = -(-values.nbytes // mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    for page in (0, pages - 1):
        _forbid_page(ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE))
    start = (pages - 1) * mmap.PAGESIZE - values.nbytes if at_end else mmap.PAGESIZE
    copy = np.ndarray(values.shape, values.dtype, memory, start)
    copy[...] = values
    return copy


@contextmanager
def running_as(name):
    """Generate code for a processor if this one can run it, and otherwise in its shapes."""
    host = HOST.target
    HOST.target = TARGETS[name] if runs_here(TARGETS[name]) else Lookalike(TARGETS[name])
    executable_for.cache_clear()
    try:
        yield
    finally:
        HOST.target = host
        executable_for.cache_clear()
