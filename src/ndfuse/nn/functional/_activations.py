"""Activations of single elements. At a kink, each has the derivative that PyTorch gives it."""

from __future__ import annotations

import math
from typing import Any

from ndfuse import _numpy as ops
from ndfuse import special
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse.nn._arguments import check_choice, delivered, floating, narrowed, widened

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def relu(input: Any, inplace: bool = False) -> Array:
    """`max(x, 0)`."""
    x = ops.asarray(input)
    result = ops.maximum(x, 0)
    # The mask comes from the result, so the backward pass has no need for the input to be stored as well.
    return delivered(with_derivative_of(result, lambda: ops.where(result <= 0, 0, x)), input, inplace)


def threshold(input: Any, threshold: float, value: float, inplace: bool = False) -> Array:
    """`x` where it is over `threshold`, and elsewhere `value`."""
    x = ops.asarray(input)
    return delivered(ops.where(x <= threshold, value, x), input, inplace)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Array:
    """`x`, clipped."""
    if min_val > max_val:
        raise ArgumentError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    x = ops.asarray(input)
    return delivered(ops.where(x <= min_val, min_val, ops.where(x >= max_val, max_val, x)), input, inplace)


def relu6(input: Any, inplace: bool = False) -> Array:
    """`x`, clipped to between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


def leaky_relu(input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Array:
    """`x` where it is positive, and elsewhere `negative_slope * x`."""
    x = floating("leaky_relu", input)
    return delivered(ops.where(x > 0, x, x * negative_slope), input, inplace)


def prelu(input: Any, weight: Any) -> Array:
    """`leaky_relu`, with an array of one slope, or of one for each channel."""
    x, slopes = floating("prelu", input), ops.asarray(weight)
    if slopes.size != 1 and (x.ndim < 2 or slopes.shape != x.shape[1:2]):
        raise ShapeError(f"prelu: the weight {slopes.shape} needs one slope, or one per channel of the input {x.shape}")
    return leaky_relu(x, ops.reshape(slopes, () if slopes.size == 1 else (-1, *[1] * (x.ndim - 2))))


def _exponential(x: Array, height: float, rate: float) -> Array:
    """The positive part is kept out of the exponential, where an overflow would spoil its gradient."""
    return ops.where(x > 0, x, height * ops.expm1(ops.where(x > 0, 0, x) * rate))


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Array:
    """`x` where it is positive, and elsewhere `alpha * (exp(x) - 1)`."""
    return delivered(_exponential(floating("elu", input), alpha, 1), input, inplace)


def celu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Array:
    """`x` where it is positive, and elsewhere `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise ArgumentError("celu: alpha cannot be 0")
    return delivered(_exponential(floating("celu", input), alpha, 1 / alpha), input, inplace)


def selu(input: Any, inplace: bool = False) -> Array:
    """`elu`, with the constants that keep a standard normal input's mean and variance."""
    return delivered(_SELU_SCALE * _exponential(floating("selu", input), _SELU_ALPHA, 1), input, inplace)


def sigmoid(input: Any) -> Array:
    """`1 / (1 + exp(-x))`."""
    x = floating("sigmoid", input)
    return narrowed(special.expit(widened(x)), x)


def tanh(input: Any) -> Array:
    """The hyperbolic tangent."""
    result: Array = ops.tanh(input)
    return result


def gelu(input: Any, approximate: str = "none") -> Array:
    """`x` times the normal distribution function of `x`, or with "tanh" the usual approximation to that."""
    check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    x = floating("gelu", input)
    wide = widened(x)
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper
        return narrowed(wide * sigmoid(math.sqrt(8 / math.pi) * wide * (1 + 0.044715 * wide * wide)), x)
    return narrowed(wide * (0.5 + 0.5 * special.erf(wide * math.sqrt(0.5))), x)


def silu(input: Any, inplace: bool = False) -> Array:
    """`x * sigmoid(x)`."""
    x = floating("silu", input)
    return delivered(x * sigmoid(x), input, inplace)


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is over `threshold`."""
    x = floating("softplus", input)
    scaled = widened(x) * beta
    return narrowed(ops.where(scaled > threshold, x, ops.logaddexp(scaled, 0) / beta), x)


def logsigmoid(input: Any) -> Array:
    """The logarithm of `sigmoid`, without its underflow."""
    result: Array = -ops.logaddexp(-floating("logsigmoid", input), 0)
    return result


def mish(input: Any, inplace: bool = False) -> Array:
    """`x * tanh(softplus(x))`."""
    x = floating("mish", input)
    wide = widened(x)
    power = ops.exp(ops.where(wide > 20, 20, wide))  # beyond that, the factor rounds to 1
    rise = power * (power + 2)
    return delivered(narrowed(wide * (rise / (rise + 2)), x), input, inplace)


def hardsigmoid(input: Any, inplace: bool = False) -> Array:
    """`relu6(x + 3) / 6`."""
    return delivered((hardtanh(floating("hardsigmoid", input), -3, 3) + 3) / 6, input, inplace)


def hardswish(input: Any, inplace: bool = False) -> Array:
    """`x * hardsigmoid(x)`."""
    x = floating("hardswish", input)
    return delivered(x * hardsigmoid(x), input, inplace)


def softsign(input: Any) -> Array:
    """`x / (1 + abs(x))`."""
    x = floating("softsign", input)
    return x / (1 + abs(x))


def tanhshrink(input: Any) -> Array:
    """`x - tanh(x)`."""
    x = floating("tanhshrink", input)
    return x - tanh(x)


def hardshrink(input: Any, lambd: float = 0.5) -> Array:
    """0 where `x` is within `lambd` of it, and elsewhere `x`."""
    x = floating("hardshrink", input)
    return ops.where(abs(x) <= lambd, 0, x)


def softshrink(input: Any, lambd: float = 0.5) -> Array:
    """`x`, moved towards 0 by up to `lambd`."""
    if lambd < 0:
        raise ArgumentError(f"softshrink: lambd cannot be negative, but it is {lambd}")
    x = floating("softshrink", input)
    return ops.where(abs(x) <= lambd, 0, x - lambd * ops.sign(x))


def glu(input: Any, dim: int = -1) -> Array:
    """The first half along an axis, times the sigmoid of the second."""
    x = floating("glu", input)
    if ops.size(x, dim) % 2:
        raise ShapeError(f"glu: axis {dim} of the input {x.shape} must have an even length")
    values, gates = ops.split(x, 2, dim)
    return values * sigmoid(gates)
