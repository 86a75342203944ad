"""Real functions that ONNX lacks, or that runtimes have only for float32, in terms of those that they do have."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps

from ndfuse._core.dtypes import FLOAT32, FLOAT64
from ndfuse._export.onnx.tensors import Tensor, where

Unary = Callable[[Tensor], Tensor]

_ERF_SERIES_BELOW, _ERF_TERMS = 2.0, 50
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STIRLING_SHIFT = 12


def _native(operator: str) -> Unary:
    return lambda x: x.map(operator)


exp, log, sqrt, sin, cos, tanh, floor, ceil = map(
    _native, ("Exp", "Log", "Sqrt", "Sin", "Cos", "Tanh", "Floor", "Ceil")
)


def _unless_single(operator: str) -> Callable[[Unary], Unary]:
    """The formula is for float64, and float32 takes the operator."""
    return lambda formula: lambda x: x.map(operator) if x.dtype == FLOAT32 else formula(x)


def _in_double(formula: Unary) -> Unary:
    return wraps(formula)(lambda x: formula(x.cast(FLOAT64)).cast(x.dtype))


def signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


def copysign(x: Tensor, y: Tensor) -> Tensor:
    """A product, since a runtime's `Where` may drop the sign of a zero."""
    return abs(x) * where(signbit(y), x.like(-1), 1)


def trunc(x: Tensor) -> Tensor:
    return copysign(floor(abs(x)), x)


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """Three factors, each of which is a normal number, span every float64."""
    whole = exponent.cast(FLOAT64).map("Max", -3000).map("Min", 3000)
    third, two = floor(whole / 3), whole.like(2)
    factor = two.map("Pow", third)
    return (x.cast(FLOAT64) * factor * factor * two.map("Pow", whole - 2 * third)).cast(x.dtype)


def _truncated_remainder(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """C's remainder, and whether Python's differs."""
    rest = x.map("Mod", y, fmod=1)
    return rest, ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


def remainder(x: Tensor, y: Tensor) -> Tensor:
    rest, opposed = _truncated_remainder(x, y)
    return copysign(where(opposed, rest + y, rest), y)


def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    rest, opposed = _truncated_remainder(x, y)
    quotient, ratio = (x - rest) / y - opposed.cast(x.dtype), x / y
    below = floor(quotient)
    return copysign(
        where(y.equals(0) | x.isinf | y.isinf, ratio, below + (quotient - below > 0.5).cast(x.dtype)), ratio
    )


def maximum(x: Tensor, y: Tensor) -> Tensor:
    """Runtimes fuse `Relu` with a convolution before it."""
    return x.map("Relu") if y.scalar == 0 and x.dtype == FLOAT32 else where(x.isnan | (x > y), x, y)


def choose(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`where`. Runtimes fuse `where(x > 0, x, x * slope)` with a convolution before it, if it is `LeakyRelu`."""
    match condition.operands_of("Greater"), y.operands_of("Mul"):
        case [tested, zero], [scaled, slope] if tested is x is scaled and zero.scalar == 0 and x.dtype == FLOAT32:
            if slope.scalar is not None:
                return x.map("LeakyRelu", alpha=slope.scalar)
    return where(condition, x, y)


def log1p(x: Tensor) -> Tensor:
    """The last factor makes up for the rounding of 1 + x."""
    total = 1 + x
    return where(total.equals(1) | x.equals(math.inf), x, log(total) * (x / (total - 1)))


def expm1(x: Tensor) -> Tensor:
    power = exp(x)
    return where(power.equals(1), x, where(abs(x) < 1, (power - 1) * (x / log(power)), power - 1))


def logaddexp(x: Tensor, y: Tensor, base: float = math.e) -> Tensor:
    distance = where(x.equals(y), 0, abs(x - y))  # equal infinities would give NaN
    return where(x > y, x, y) + log1p(exp(distance * -math.log(base))) / math.log(base)


def hypot(x: Tensor, y: Tensor) -> Tensor:
    x, y = abs(x), abs(y)
    large = where(x < y, y, x)
    ratio = where(x.equals(y), 1, where(x < y, x, y) / large)
    return where(x.isinf | y.isinf, math.inf, large * sqrt(1 + ratio * ratio))


def cbrt(x: Tensor) -> Tensor:
    root = abs(x).map("Pow", 1 / 3)
    refined = root + (abs(x) / (root * root) - root) / 3
    return copysign(where(x.equals(0) | x.isinf, x, refined), x)


def arctan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle in the first octant from float32's `Atan`, and the tangent of what that misses."""
    across, up = abs(x), abs(y)
    steep = up > across
    ratio = where(across.equals(up), (up > 0).cast(x.dtype), where(steep, across / up, up / across))
    angle = ratio.cast(FLOAT32).map("Atan").cast(x.dtype)
    if x.dtype == FLOAT64:
        sine, cosine = sin(angle), cos(angle)
        angle = angle + (ratio * cosine - sine) / (cosine + ratio * sine)
    angle = where(steep, math.pi / 2 - angle, angle)
    return copysign(where(signbit(x), math.pi - angle, angle), y)


def _leg(x: Tensor) -> Tensor:
    return sqrt((1 - x) * (1 + x))


def cosh(x: Tensor) -> Tensor:
    """From the root of the exponential, which overflows only when the result does."""
    root = exp(abs(x) / 2)
    return root * (root / 2) + 0.5 / root / root


def sinh(x: Tensor) -> Tensor:
    return tanh(x) * cosh(x)


@_unless_single("Asinh")
def arcsinh(x: Tensor) -> Tensor:
    size = abs(x)
    usual = log1p(size + size * size / (1 + sqrt(1 + size * size)))
    return copysign(where(size > 1e9, log(size) + math.log(2), usual), x)


@_unless_single("Acosh")
def arccosh(x: Tensor) -> Tensor:
    return where(x > 1e9, log(x) + math.log(2), log1p((x - 1) + sqrt(x - 1) * sqrt(x + 1)))


def _erf_near_zero(x: Tensor) -> Tensor:
    """A series whose terms have one sign."""
    square, total = x * x, x.like(1)
    for k in range(_ERF_TERMS, 0, -1):
        total = 1 + total * square * (2 / (2 * k + 1))
    return total * x * exp(-square) * (2 / math.sqrt(math.pi))


def _erfc_far_out(x: Tensor) -> Tensor:
    """Laplace's continued fraction."""
    fraction = x
    for k in range(_ERF_TERMS, 0, -1):
        fraction = x + (k / 2) / fraction
    return exp(-x * x) / fraction / math.sqrt(math.pi)


@_unless_single("Erf")
def erf(x: Tensor) -> Tensor:
    return where(abs(x) < _ERF_SERIES_BELOW, _erf_near_zero(x), copysign(1 - _erfc_far_out(abs(x)), x))


@_in_double
def erfc(x: Tensor) -> Tensor:
    tail = _erfc_far_out(abs(x))
    return where(abs(x) < _ERF_SERIES_BELOW, 1 - _erf_near_zero(x), where(x < 0, 2 - tail, tail))


@_in_double
def erfinv(x: Tensor) -> Tensor:
    """Winitzki's estimate, which has three digits, and Halley's method."""
    size = abs(x)
    logarithm = -log1p(-size * size)
    middle = 2 / (0.147 * math.pi) - logarithm / 2
    estimate = sqrt(logarithm / 0.147 / (sqrt(middle * middle + logarithm / 0.147) + middle))

    def turn(_: Tensor, flag: Tensor, root: Tensor) -> list[Tensor]:
        excess = where(root < _ERF_SERIES_BELOW, _erf_near_zero(root) - size, (1 - size) - _erfc_far_out(root))
        step = excess * exp(root * root) * (math.sqrt(math.pi) / 2)
        return [flag, root - step / (1 + root * step)]

    (root,) = x.builder.loop(3, None, [estimate], turn)
    return copysign(where(size.equals(1), math.inf, root), x)


@_in_double
def gammaln(x: Tensor) -> Tensor:
    """Stirling's series at a larger argument, and the reflection formula below zero."""
    start = where(x < 0, 1 - x, x)
    small = start < _STIRLING_SHIFT
    product, z = start, where(small, start + _STIRLING_SHIFT, start)
    for k in range(1, _STIRLING_SHIFT):
        product = product * (start + k)
    series, square = x.like(0), z * z
    for coefficient in reversed(_STIRLING):
        series = coefficient + series / square
    value = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series / z - where(small, log(product), 0)
    reflected = log(math.pi / abs(sin((x - x.map("Round")) * math.pi))) - value
    return where(x.isinf, x, where(x < 0, reflected, value))


@_in_double
def gamma(x: Tensor) -> Tensor:
    is_odd = abs(floor(x).map("Mod", 2, fmod=1)).equals(1)
    size = exp(gammaln(x))
    return where((x < 0) & x.equals(floor(x)), math.nan, where(signbit(x) & (is_odd | x.equals(0)), -size, size))


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{f.__name__: f for f in (signbit, copysign, trunc, ldexp, remainder, floor_divide, log1p, expm1, logaddexp)},
    **{f.__name__: f for f in (hypot, cbrt, arctan2, erfc, erfinv, gammaln, gamma)},
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "sin": sin,
    "cos": cos,
    "tanh": tanh,
    "floor": floor,
    "ceil": ceil,
    "rint": _native("Round"),
    "sign": lambda x: where(x.isnan, x, x.map("Sign")),
    "divide": lambda x, y: x / y,
    "scale": lambda x, y: where(x.equals(0) | y.equals(0), 0, x * y),
    "power": lambda x, y: x.map("Pow", y),
    "fmod": lambda x, y: x.map("Mod", y, fmod=1),
    "maximum": maximum,
    "minimum": lambda x, y: where(x.isnan | (x < y), x, y),
    "fmax": lambda x, y: where(y.isnan | (x > y), x, y),
    "fmin": lambda x, y: where(y.isnan | (x < y), x, y),
    "exp2": lambda x: x.like(2).map("Pow", x),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "logaddexp2": partial(logaddexp, base=2),
    "expit": lambda x: 1 / (1 + exp(-x)),  # runtimes' Sigmoid is accurate only to an absolute error
    "tan": _unless_single("Tan")(lambda x: sin(x) / cos(x)),
    "arcsin": _unless_single("Asin")(lambda x: arctan2(x, _leg(x))),
    "arccos": _unless_single("Acos")(lambda x: arctan2(_leg(x), x)),
    "arctan": _unless_single("Atan")(lambda x: arctan2(x, x.like(1))),
    "sinh": _unless_single("Sinh")(sinh),
    "cosh": _unless_single("Cosh")(cosh),
    "arcsinh": arcsinh,
    "arccosh": arccosh,
    "arctanh": _unless_single("Atanh")(lambda x: (log1p(x) - log1p(-x)) / 2),
    "erf": erf,
}
