"""Opening a GPU for the tests of one module, and leaving the process as it was."""

import sys
from contextlib import contextmanager
from functools import partial
from importlib import import_module

import pytest

import ndfuse as nf
from ndfuse._backends.gpu.target import Target
from ndfuse._core import devices
from ndfuse._runtime.backends import backend_for, kernel_code
from ndfuse._runtime.executable import executable_for

_CUDA_MODULES = ("_runtime.accelerators.cuda", *(f"_backends.gpu.cuda{part}" for part in ("", "_gemm", "_libraries")))


def has_backend(backend):
    return any(device.backend == backend for device in nf.devices())


@contextmanager
def opened(backend):
    """A back end's first device, with the CPU as the default. Where there is no CUDA, a fake of CuPy stands in."""
    before = set(devices.ACCELERATORS)
    with pytest.MonkeyPatch.context() as patch:
        is_fake = backend == "cuda" and not has_backend("cuda")
        if not has_backend("opencl" if is_fake else backend):
            pytest.skip("there is no OpenCL device")
        patch.setattr(devices, "_FOUND", {name: list(found) for name, found in devices._FOUND.items()})
        if is_fake:
            import fake_cupy

            for name, module in fake_cupy.MODULES.items():
                patch.setitem(sys.modules, name, module)
            # The fake runs its kernels on OpenCL.
            patch.setattr(import_module("ndfuse._backends.gpu.cuda"), "Target", partial(Target, has_shuffles=False))
            patch.setattr(import_module("ndfuse._backends.gpu.cuda_gemm"), "cublas", lambda: fake_cupy.CUBLAS)
        try:
            with nf.config.override(device="cpu"):
                yield devices.find_device(backend)
        finally:
            devices.ACCELERATORS.intersection_update(before)
            for name in _CUDA_MODULES if is_fake else ():
                sys.modules.pop(f"ndfuse.{name}", None)


@contextmanager
def weaker_device(name="opencl", **limits):
    """A device with other limits in its `Target`."""

    def forget():
        kernel_code.cache_clear()
        executable_for.cache_clear()

    device = devices.find_device(name)
    accelerator = backend_for(device)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accelerator, "target", accelerator.target._replace(**limits))
        if not accelerator.target.has_float64:
            patch.setitem(vars(device), "lacks", frozenset({nf.float64, nf.complex128}))
        forget()
        try:
            yield device
        finally:
            forget()
