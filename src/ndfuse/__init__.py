"""NumPy's arrays and rules, fused into a few fast kernels by a JIT compiler."""

from ndfuse._ops import *  # noqa: F403

# isort: split
from ndfuse import blas as blas
from ndfuse import fft as fft
from ndfuse import io as io
from ndfuse import linalg as linalg
from ndfuse import memory as memory
from ndfuse import random as random
from ndfuse import special as special
from ndfuse import stats as stats
from ndfuse._array.array import Array as Array
from ndfuse._core.devices import Device as Device
from ndfuse._core.devices import devices as devices
from ndfuse._core.errors import Error as Error
from ndfuse._core.settings import config as config
from ndfuse._runtime.profile import Profile as Profile
from ndfuse._runtime.profile import profile as profile

__version__ = "0.1.0"
