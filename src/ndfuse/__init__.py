"""NumPy's arrays and rules, fused into a few fast kernels by a JIT compiler."""

from ndfuse import _numpy

# isort: split
from ndfuse import blas as blas
from ndfuse import fft as fft
from ndfuse import lib as lib
from ndfuse import linalg as linalg
from ndfuse import special as special
from ndfuse import stats as stats
from ndfuse._array.array import Array as Array
from ndfuse._core.devices import Device as Device
from ndfuse._core.devices import devices as devices
from ndfuse._core.errors import Error as Error
from ndfuse._core.settings import config as config
from ndfuse._core.version import __version__ as __version__
from ndfuse._numpy.elementwise.ufunc import ufunc as ufunc
from ndfuse._runtime.profile import Profile as Profile
from ndfuse._runtime.profile import profile as profile

# isort: split
import typing as _typing
from importlib import import_module as _import_module

import numpy as _np

from ndfuse._core.ranks import end_job_with_this_rank as _end_job_with_this_rank
from ndfuse._numpy.calls import dispatch as _dispatch
from ndfuse._numpy.calls import entry as _entry
from ndfuse._numpy.calls import fallback as _fallback

_end_job_with_this_rank()

for _toolbox, _theirs in {linalg: [_np.linalg], fft: [_np.fft], blas: [], stats: []}.items():
    _entry.install(_toolbox, _toolbox.__name__, *_theirs)
_entry.install(special, special.__name__, special._SCIPY_UFUNCS)

_dispatch.register(_np, _numpy)
_dispatch.register(_np.lib.stride_tricks, _numpy)
_dispatch.register(_np.linalg, linalg)
_dispatch.register(_np.fft, fft)

# These are imported on first use, to keep `import ndfuse` quick.
# `from ndfuse import *` leaves out the first kind, which would hide other libraries' `sparse`, `nn` and the like.
_BY_NAME_ONLY = ("darknet", "distributed", "image", "nn", "optim", "signal", "sparse", "vision", "viz")
_LATER_MODULES = (*_BY_NAME_ONLY, "cuda", "io", "memory", "opencl", "random")
_LATER_NAMES = {
    name: module
    for module, names in {
        "_transforms.checkpoint": "checkpoint remat",
        "_transforms.control.conditional": "cond",
        "_transforms.control.scan": "scan",
        "_transforms.control.while_loop": "while_loop",
        "_transforms.autodiff.custom_rules": "custom_jvp custom_vjp",
        "_transforms.autodiff.gradients": "grad hessian jacfwd jacrev jvp stop_gradient value_and_grad vjp",
        "_export": "Graph trace",
        "_transforms.compile.callback": "callback",
        "_transforms.compile.compiled": "compile",
        "_transforms.compile.explain": "explain",
        "_transforms.vmap.vectorize": "vmap",
    }.items()
    for name in names.split()
}
_numpy_name = _fallback.module_fallback(_np)


def __getattr__(name: str) -> _typing.Any:
    if name in _LATER_MODULES:
        return _import_module(f"ndfuse.{name}")
    if name in _LATER_NAMES:
        _import_module("ndfuse.random")  # its global generator must be older than any trace, to be live state there
        return globals().setdefault(name, getattr(_import_module(f"ndfuse.{_LATER_NAMES[name]}"), name))
    return _numpy_name(name)


def __dir__() -> list[str]:
    return _fallback.public_names([*globals(), *_LATER_MODULES, *_LATER_NAMES])


if _typing.TYPE_CHECKING:
    from ndfuse import cuda as cuda
    from ndfuse import darknet as darknet
    from ndfuse import distributed as distributed
    from ndfuse import image as image
    from ndfuse import io as io
    from ndfuse import memory as memory
    from ndfuse import nn as nn
    from ndfuse import opencl as opencl
    from ndfuse import optim as optim
    from ndfuse import random as random
    from ndfuse import signal as signal
    from ndfuse import sparse as sparse
    from ndfuse import vision as vision
    from ndfuse import viz as viz
    from ndfuse._names import *  # noqa: F403
else:
    # The transforms' `explain` and `trace` also take functions.
    globals().update({name: getattr(_numpy, name) for name in _numpy.__all__ if name not in _LATER_NAMES})
    array, asarray = _entry.door(_numpy.array), _entry.door(_numpy.asarray)
    __all__ = _fallback.star_names(set(__dir__()).difference(_BY_NAME_ONLY))
