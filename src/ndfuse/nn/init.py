"""Initial values for parameters, as in `torch.nn.init`. A name that ends in `_` fills its array and returns it.

Draws come from `generator`, or else from the global one that `ndfuse.random.seed` starts.
"""

from __future__ import annotations

import math
import sys
from typing import Any

from ndfuse import _numpy as ops
from ndfuse import linalg, random, special
from ndfuse._array.array import Array
from ndfuse._core.dtypes import FLOAT32, FLOAT64, DType
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.calls.entry import install

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ("linear", "sigmoid", *(f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that makes up for an activation. `param` is the slope of a leaky ReLU."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(f"calculate_gain: {nonlinearity!r} is not one of leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def _drawn_as(tensor: Array) -> DType:
    return FLOAT64 if tensor.dtype == FLOAT64 else FLOAT32


def _fans(call: str, tensor: Array) -> dict[str, int]:
    """How many inputs reach an output, and how many outputs an input reaches. An empty weight counts one."""
    if tensor.ndim < 2:
        raise ShapeError(f"{call}: a weight needs at least 2 axes, but this has the shape {tensor.shape}")
    outputs, inputs, *window = tensor.shape
    return {"fan_in": max(inputs * math.prod(window), 1), "fan_out": max(outputs * math.prod(window), 1)}


def constant_(tensor: Array, val: Any) -> Array:
    """One value everywhere."""
    tensor[...] = val
    return tensor


def zeros_(tensor: Array) -> Array:
    """Zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Array) -> Array:
    """Ones."""
    return constant_(tensor, 1)


def eye_(tensor: Array) -> Array:
    """Ones on the diagonal of a matrix, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: expected a matrix, but got the shape {tensor.shape}")
    return constant_(tensor, ops.eye(tensor.shape[0], tensor.shape[1], dtype=tensor.dtype))


def uniform_(tensor: Array, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Array:
    """Uniform draws between `a` and `b`."""
    return constant_(tensor, (generator or random).uniform(a, b, tensor.shape, dtype=_drawn_as(tensor)))


def normal_(tensor: Array, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Array:
    """Normal draws."""
    return constant_(tensor, (generator or random).normal(mean, std, tensor.shape, dtype=_drawn_as(tensor)))


def trunc_normal_(
    tensor: Array, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Any = None
) -> Array:
    """Normal draws that lie between the values `a` and `b`."""
    spread = std * math.sqrt(2)
    low, high = math.erf((a - mean) / spread), math.erf((b - mean) / spread)
    levels = uniform_(ops.empty(tensor.shape, _drawn_as(tensor)), low, high, generator)
    return constant_(tensor, ops.clip(special.erfinv(levels) * spread + mean, a, b))


def xavier_uniform_(tensor: Array, gain: float = 1.0, generator: Any = None) -> Array:
    """Uniform draws with the variance `2 * gain**2 / (fan_in + fan_out)`."""
    bound = gain * math.sqrt(6 / sum(_fans("xavier_uniform_", tensor).values()))
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Array, gain: float = 1.0, generator: Any = None) -> Array:
    """Normal draws with the variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_fans("xavier_normal_", tensor).values())), generator)


def _kaiming_deviation(call: str, tensor: Array, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(call, tensor)
    if mode not in fans:
        raise ArgumentError(f"{call}: mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def kaiming_uniform_(
    tensor: Array, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Array:
    """Uniform draws with the variance `gain**2 / fan`. `a` is the slope of a leaky ReLU."""
    bound = math.sqrt(3) * _kaiming_deviation("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Array, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Array:
    """Normal draws with the variance `gain**2 / fan`. `a` is the slope of a leaky ReLU."""
    return normal_(tensor, 0.0, _kaiming_deviation("kaiming_normal_", tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Array, gain: float = 1.0, generator: Any = None) -> Array:
    """A random matrix whose rows or columns, whichever are fewer, are orthonormal. The later axes count as one."""
    rows, columns = len(tensor), _fans("orthogonal_", tensor)["fan_in"]
    tall = normal_(ops.empty((max(rows, columns), min(rows, columns)), _drawn_as(tensor)), generator=generator)
    q, r = linalg.qr(tall)
    q = q * ops.copysign(gain, gain * ops.diagonal(r))  # without these signs, some matrices would never come up
    return constant_(tensor, ops.reshape(q.T if rows < columns else q, tensor.shape))


install(sys.modules[__name__], __name__)
