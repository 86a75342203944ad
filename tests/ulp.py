"""Errors of the real functions in units in the last place (ULP): the samples, the oracles and the measure."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
import scipy.special

import ndfuse as nf

ORACLE_BITS = 128


def uniform(low, high):
    return lambda rng, dtype, count: rng.uniform(low, high, count)


def bit_patterns(rng, dtype, count):
    """Every binade is equally likely, the subnormal one included."""
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)


def near(*centres):
    """Distances from the centres that are spread evenly over the binades from 1 down to one ULP."""

    def sample(rng, dtype, count):
        distance = rng.choice([-1, 1], count) * 2 ** rng.uniform(-np.finfo(dtype).nmant - 1, 0, count)
        return rng.choice(centres, count) + distance

    return sample


def at_extremes(inverse):
    """Arguments whose results are subnormal or about to overflow, from the function's inverse given log(result)."""

    def sample(rng, dtype, count):
        info = np.finfo(dtype)
        bottom = rng.uniform(math.log(info.smallest_subnormal) - 2, math.log(info.smallest_normal) + 1, count)
        return inverse(np.where(rng.random(count) < 0.5, bottom, math.log(info.max) + rng.uniform(-2, 1, count)))

    return sample


def near_right_angles(rng, dtype, count):
    """Floats that are nearest of all in their binade to a multiple of pi / 2, found by continued fractions."""
    info = np.finfo(dtype)
    point = 2 * info.maxexp
    with mp.workprec(point):
        two_over_pi = int(mp.ldexp(2 / mp.pi, point))
    found = []
    for exponent in range(1 - info.nmant, info.maxexp - info.nmant):
        denominator = 1 << (point - exponent)
        numerator, previous, significand = two_over_pi % denominator, 0, 1
        while (following := denominator // numerator * significand + previous) < 2 << info.nmant:
            previous, significand = significand, following
            numerator, denominator = denominator % numerator, numerator
        found.append(math.ldexp(significand, exponent))
    return np.array(found) * rng.choice([-1, 1], len(found))


def independent(first, second):
    return lambda rng, dtype, count: (first(rng, dtype, count), second(rng, dtype, count))


def alike(sample):
    """Pairs of about one magnitude."""

    def pairs(rng, dtype, count):
        x = sample(rng, dtype, count)
        return x, x * rng.uniform(-2, 2, count)

    return pairs


def powers_in_range(bases):
    """Exponents that spread the results over the whole range of the dtype, where log(base) is magnified most."""

    def pairs(rng, dtype, count):
        x = np.abs(bases(rng, dtype, count)).astype(dtype)
        return x, rng.uniform(-1.2, 1.05, count) * math.log(np.finfo(dtype).max) / np.log(x)

    return pairs


def whole_numbers(rng, dtype, count):
    return rng.integers(-40, 40, count)


def larger_operand(x, y):
    return np.maximum(np.abs(x), np.abs(y))


def one_among_the_zeros(x):
    return np.where(x < -2, 1.0, 0.0)


def exact_power(x, y):
    # Beyond these limits every result overflows or underflows, and mpmath would take long to say so.
    size = y * mp.log(abs(x))
    if abs(size) > 1000:
        return (-1 if x < 0 and y % 2 else 1) * mp.exp(1000 * mp.sign(size))
    return x**y


def exact_logaddexp(base):
    return lambda x, y: max(x, y) + mp.log1p(mp.exp(max(-abs(x - y), -2000) * mp.log(base))) / mp.log(base)


@dataclass(frozen=True)
class Function:
    """A function, its value in mpmath, and where to sample it besides at random bit patterns.

    `bound` is the error in ULP that it stays below. Where it cancels, `floor` gives the least magnitude whose ULP
    is the unit. Beyond `saturation` the result has overflowed or reached its limit, so mpmath is spared the work.
    """

    name: str
    exact: Callable
    bound: float
    samples: tuple[Callable, ...]
    floor: Callable | None = None
    saturation: float = math.inf

    @property
    def reference(self):
        return getattr(np if hasattr(np, self.name) else scipy.special, self.name)

    def __call__(self, *operands):
        ours = getattr(nf if hasattr(np, self.name) else nf.special, self.name)
        return np.asarray(ours(*map(nf.asarray, operands)))


UNIT = uniform(-1, 1), near(-1, 0, 1)
SMALL = uniform(-1, 1), uniform(-20, 20), near(0)
GROWING = *SMALL, at_extremes(lambda log: log)
LOGARITHM = uniform(0, 4), uniform(0, 1000), near(0, 1)
ANGLES = *SMALL, uniform(-2e6, 2e6), uniform(-3e13, 3e13), near(*np.arange(-8, 9) * np.pi / 2), near_right_angles
PLANE = independent(uniform(-4, 4), uniform(-4, 4)), independent(near(0, 1), near(0, 1)), alike(bit_patterns)
SUMS = *PLANE, independent(uniform(-50, 50), uniform(-50, 50))
POWERS = (
    independent(uniform(0, 10), uniform(-10, 10)),
    independent(uniform(-10, 10), whole_numbers),
    *map(powers_in_range, (uniform(0.5, 2), near(1), bit_patterns)),
)
GAMMA = uniform(0, 3), uniform(-30, 30), uniform(-190, 180), near(0, 1, 2), near(*range(-45, 0))

FUNCTIONS = [
    Function("exp", mp.exp, 1.5, GROWING, saturation=2000),
    Function("exp2", lambda x: 2**x, 1.5, (*SMALL, at_extremes(lambda log: log / math.log(2))), saturation=2000),
    Function("expm1", mp.expm1, 2.5, GROWING, saturation=2000),
    Function("log", mp.log, 1.5, LOGARITHM),
    Function("log2", lambda x: mp.log(x, 2), 2, LOGARITHM),
    Function("log10", mp.log10, 2.5, LOGARITHM),
    Function("log1p", mp.log1p, 2, (*UNIT, uniform(0, 1000))),
    Function("logaddexp", exact_logaddexp(mp.e), 3, SUMS, larger_operand),
    Function("logaddexp2", exact_logaddexp(2), 3, SUMS, larger_operand),
    Function("power", exact_power, 1.5, POWERS),
    Function("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), 1, SMALL),
    Function("hypot", mp.hypot, 1.5, PLANE),
    Function("sin", mp.sin, 2.5, ANGLES),
    Function("cos", mp.cos, 2.5, ANGLES),
    Function("tan", mp.tan, 3.5, ANGLES),
    Function("arcsin", mp.asin, 2.5, UNIT),
    Function("arccos", mp.acos, 1.5, UNIT),
    Function("arctan", mp.atan, 2.5, (*SMALL, near(1))),
    Function("arctan2", mp.atan2, 2.5, PLANE),
    Function("sinh", mp.sinh, 2.5, GROWING, saturation=2000),
    Function("cosh", mp.cosh, 2.5, GROWING, saturation=2000),
    Function("tanh", mp.tanh, 3, SMALL, saturation=2000),
    Function("arcsinh", mp.asinh, 3, SMALL),
    Function("arccosh", mp.acosh, 3, (uniform(1, 2), uniform(1, 100), near(1))),
    Function("arctanh", mp.atanh, 3, UNIT),
    Function("erf", mp.erf, 3, (*UNIT, uniform(-7, 7)), saturation=50),
    Function("erfc", mp.erfc, 3, (*SMALL, uniform(-7, 11), uniform(25, 28)), saturation=50),
    Function("erfinv", mp.erfinv, 2.5, (*UNIT, uniform(0.99, 1))),
    Function("expit", lambda x: 1 / (1 + mp.exp(-x)), 3, GROWING, saturation=2000),
    Function("gamma", mp.gamma, 3.5, GAMMA, saturation=2000.5),
    Function("gammaln", lambda x: -mp.log(abs(mp.rgamma(x))), 3.5, GAMMA, one_among_the_zeros),
]


def draw(function, dtype, count, seed=0):
    """A row of finite, non-zero values for each operand, with about `count` from each kind of sample."""
    rng = np.random.default_rng(seed)
    anywhere = bit_patterns if function.reference.nin == 1 else independent(bit_patterns, bit_patterns)
    with np.errstate(all="ignore"):
        blocks = [np.array(sample(rng, dtype, count), dtype, ndmin=2) for sample in (anywhere, *function.samples)]
    operands = np.concatenate(blocks, axis=1)
    return operands[:, (np.isfinite(operands) & (operands != 0)).all(axis=0)]


def _split_exact(function, operands):
    limit = function.saturation
    value = function.exact(*(mp.mpf(min(max(x, -limit), limit)) for x in operands))
    if mp.isinf(value):
        return float(value), 0, 0
    fraction, exponent = mp.frexp(value)
    return float(fraction), float(fraction - float(fraction)), min(max(exponent, -5000), 5000)


def true_values(function, operands):
    """The results as (high + low) 2^exponent. Float32 is judged by NumPy or SciPy in float64, and float64 by mpmath."""
    wide = function.reference(*operands.astype(np.float64))
    high, exponent = np.frexp(wide)
    low = np.zeros_like(high)
    if operands.dtype == np.float64:
        with mp.workprec(ORACLE_BITS):
            for i in np.flatnonzero(~np.isnan(wide)):
                high[i], low[i], exponent[i] = _split_exact(function, operands[:, i].tolist())
    return high, low, exponent


@np.errstate(all="ignore")
def errors(function, operands):
    """The error of each result, in ULP of the true value. A NaN or an infinity is right, or infinitely wrong."""
    got, info = function(*operands), np.finfo(operands.dtype)
    assert got.dtype == operands.dtype
    high, low, exponent = true_values(function, operands)
    least = info.smallest_normal if function.floor is None else np.fmax(function.floor(*operands), info.smallest_normal)
    unit = np.maximum(np.where(high == 0, info.minexp, exponent), np.frexp(least)[1]) - info.nmant - 1
    scaled = np.ldexp(got.astype(np.float64), -unit)
    error = np.abs(scaled - np.ldexp(high, exponent - unit) - np.ldexp(low, exponent - unit))
    rounded = np.ldexp(high, exponent).astype(got.dtype)
    same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    return np.where(np.isfinite(got) & np.isfinite(rounded), error, np.where(same, 0, np.inf))


def worst_error(function, operands):
    """The largest error, and the operands that give it."""
    found = errors(function, operands)
    return found.max(), operands[:, found.argmax()].tolist()
