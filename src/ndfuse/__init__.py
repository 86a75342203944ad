"""NumPy's arrays and rules, fused into a few fast kernels by a JIT compiler."""

import typing as _typing

import numpy as _np

from ndfuse import _compiled as _compiled  # first, since it decides which form of the core the other imports find

# isort: split
from ndfuse import _numpy
from ndfuse._core.devices import Device as Device
from ndfuse._core.devices import devices as devices
from ndfuse._core.error_state import follow_numpy as _follow_numpy
from ndfuse._core.errors import Error as Error
from ndfuse._core.loading import imported as _imported
from ndfuse._core.ranks import end_job_with_this_rank as _end_job_with_this_rank
from ndfuse._core.settings import config as config
from ndfuse._core.version import __version__ as __version__
from ndfuse._numpy.calls import fallback as _fallback
from ndfuse._numpy.homes import PUBLIC as _FAMILIES

# Everything else is imported on first use, so that a script pays only for what it calls.
# `from ndfuse import *` leaves out the first kind, which would hide other libraries' `sparse`, `nn` and the like.
_BY_NAME_ONLY = ("darknet", "distributed", "image", "nn", "optim", "signal", "sparse", "vision", "viz")
_STARRED = ("blas", "cuda", "fft", "io", "lib", "linalg", "memory", "opencl", "random", "special", "stats")
_TOOLBOXES = _BY_NAME_ONLY + _STARRED
_TRANSFORMS = {
    name: f"ndfuse.{module}"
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
_HOMES = {
    **_FAMILIES,
    **_TRANSFORMS,  # their `explain` and `trace` also take functions
    "Array": "ndfuse._array.array",
    "Profile": "ndfuse._runtime.profile",
    "profile": "ndfuse._runtime.profile",
    "ufunc": "ndfuse._numpy.elementwise.ufunc",
}
_numpy_name = _fallback.module_fallback(_np)


def _load(name: str) -> _typing.Any:
    if name in _TOOLBOXES:
        return _imported(f"ndfuse.{name}")
    if name == "__all__":
        return _fallback.star_names(set(__dir__()).difference(_BY_NAME_ONLY))
    if name not in _HOMES:
        return _numpy_name(name)
    if name in _TRANSFORMS:
        _imported("ndfuse.random")  # its global generator must be older than any trace, to be live state there
    elif name in ("array", "asarray"):
        return _imported("ndfuse._numpy.calls.entry").door(getattr(_numpy, name))
    elif name == "astype":
        return _imported("ndfuse._numpy.calls.entry").astype_door(_numpy.astype)
    elif name in _FAMILIES:
        return getattr(_numpy, name)
    return getattr(_imported(_HOMES[name]), name)


def __getattr__(name: str) -> _typing.Any:
    if name in ("load_ipython_extension", "unload_ipython_extension"):  # for `%load_ext`, and so kept out of `dir`
        return getattr(_imported("ndfuse._runner.notebook"), name)
    return globals().setdefault(name, _load(name))


def __dir__() -> list[str]:
    return _fallback.public_names([*globals(), *_TOOLBOXES, *_HOMES])


_end_job_with_this_rank()
_follow_numpy()
config.read_variable("device")  # a GPU's back end imports `config`, so `config` cannot look for one while it is made

if _typing.TYPE_CHECKING:
    from ndfuse import blas as blas
    from ndfuse import cuda as cuda
    from ndfuse import darknet as darknet
    from ndfuse import distributed as distributed
    from ndfuse import fft as fft
    from ndfuse import image as image
    from ndfuse import io as io
    from ndfuse import lib as lib
    from ndfuse import linalg as linalg
    from ndfuse import memory as memory
    from ndfuse import nn as nn
    from ndfuse import opencl as opencl
    from ndfuse import optim as optim
    from ndfuse import random as random
    from ndfuse import signal as signal
    from ndfuse import sparse as sparse
    from ndfuse import special as special
    from ndfuse import stats as stats
    from ndfuse import vision as vision
    from ndfuse import viz as viz
    from ndfuse._names import *  # noqa: F403
