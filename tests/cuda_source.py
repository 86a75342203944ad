"""Compiling the CUDA form of GPU kernels with NVRTC, which needs no driver."""

from contextlib import contextmanager
from functools import cache

import pytest
from cuda.bindings import nvrtc

from ndfuse._backends.gpu.backend import GpuLaunch
from ndfuse._backends.gpu.target import CUDA, Target

ARCHITECTURES = "sm_80", "sm_90"


@cache
def ptx(code, architecture):
    """NVRTC goes on to machine code for a real architecture, so this checks the assembler's limits too."""
    _, program = nvrtc.nvrtcCreateProgram((CUDA.prelude + code.text(Target())).encode(), b"kernel.cu", 0, [], [])
    options = [option.encode() for option in (*CUDA.options, f"--gpu-architecture={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    text = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, text)
    nvrtc.nvrtcDestroyProgram(program)
    return text.decode()


@contextmanager
def also_compiled_as_cuda():
    """Gives a list of what the block launches. Afterwards, all of it must compile as CUDA."""
    seen, bind = [], GpuLaunch.bind

    def recorded(launch, *arguments):
        seen.append(launch)
        return bind(launch, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GpuLaunch, "bind", recorded)
        yield seen
    for code in {launch.work.code for launch in seen}:
        for architecture in ARCHITECTURES:
            assert all(f".entry {entry}(" in ptx(code, architecture) for entry in code.entries)
