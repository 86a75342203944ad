"""Derive the polynomials and constants of the vector math, and write `ndfuse/_ir/vmath/coefficients.py`.

Run it as `python tools/fit_polynomials.py`. Each polynomial is a weighted minimax fit, found by Remez exchange
on a grid, whose coefficients are then rounded to the dtype.
"""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import mpmath as mp

mp.mp.dps = 70

OUTPUT = Path(__file__).parents[1] / "src/ndfuse/_ir/vmath/coefficients.py"
PRECISIONS = {"FLOAT32": 24, "FLOAT64": 53}
GRID_POINTS = 600
HEADER = '''"""Polynomials, lowest power first, and constants. Written by tools/fit_polynomials.py; do not edit.

An error is that of the fit before its coefficients are rounded, relative to the function that it serves,
in units of 2^-24 for float32 and 2^-53 for float64.
"""

from ndfuse._core.dtypes import FLOAT32, FLOAT64, DType

Table = dict[DType, tuple[float, ...]]

# fmt: off'''

Curve = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """The polynomial P that minimises the largest |weight * (P - target)| over an interval.

    `degrees` has an entry for each dtype, which is None if that dtype does without. `wide_interval` replaces
    `interval` for float64.
    """

    name: str
    meaning: str
    target: Curve
    weight: Curve
    interval: tuple[float, float]
    degrees: tuple[int | None, int | None]
    wide_interval: tuple[float, float] | None = None


def rounded(x: mp.mpf, precision: int, rounding: str = "n") -> float:
    return float(mp.fadd(x, 0, prec=precision, rounding=rounding))


def alternating_peaks(errors: Sequence[mp.mpf], count: int) -> list[int]:
    """Where the error peaks in each run of one sign, less the smaller end peaks beyond `count`."""
    runs = groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def minimax(fit: Fit, interval: tuple[float, float], degree: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The best coefficients and their error. The grid misses the ends and the middle, where targets may be 0 / 0."""
    low, high = map(mp.mpf, interval)
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID_POINTS)) ** 2 for i in range(GRID_POINTS)]
    targets, weights = [fit.target(x) for x in grid], [abs(fit.weight(x)) for x in grid]
    count = degree + 2
    peaks = [(2 * k + 1) * GRID_POINTS // (2 * count) for k in range(count)]
    for _ in range(50):
        rows = [[grid[i] ** n for n in range(degree + 1)] + [(-1) ** k / weights[i]] for k, i in enumerate(peaks)]
        *coefficients, level = mp.lu_solve(rows, [targets[i] for i in peaks])
        errors = [w * (mp.polyval(coefficients[::-1], x) - y) for x, y, w in zip(grid, targets, weights, strict=True)]
        worst = max(map(abs, errors))
        if worst < 1.01 * abs(level):
            return coefficients, worst
        peaks = alternating_peaks(errors, count)
    raise ArithmeticError(f"the fit of {fit.name} at degree {degree} does not converge")


def pieces(x: mp.mpf, precision: int, count: int, rounding: str = "n") -> list[float]:
    """Floats that add up to x, largest first."""
    found: list[float] = []
    for _ in range(count):
        found.append(rounded(x - mp.fsum(found), precision, rounding))
    return found


def factors(x: mp.mpf, precision: int) -> list[float]:
    """Two floats whose exact product is nearer to x than any one float is."""
    firsts = [rounded(1 + mp.mpf(k) / 1009, precision) for k in range(1009)]
    return min(([a, rounded(x / a, precision)] for a in firsts), key=lambda pair: abs(mp.fprod(pair) - x))


def odd(function: Curve) -> tuple[Curve, Curve]:
    """The target and weight of P in function(x) = x + x z P(z), where z = x^2."""

    def ratio(z: mp.mpf) -> mp.mpf:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z)


def even(function: Curve) -> tuple[Curve, Curve]:
    """The target and weight of P in function(x) = 1 + z P(z), where z = x^2."""
    return odd(lambda x: x * function(x))


def from_one(function: Curve) -> tuple[Curve, Curve]:
    """The target and weight of P in function(x) = 1 + x P(x)."""
    return lambda x: (function(x) - 1) / x, lambda x: x / function(x)


def from_zero(function: Curve) -> tuple[Curve, Curve]:
    """The target and weight of P in function(x) = x + x^2 P(x)."""
    return from_one(lambda x: function(x) / x)


def relative(function: Curve) -> tuple[Curve, Curve]:
    """The target and weight of P in function(x) = P(x)."""
    return function, lambda x: 1 / function(x)


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    x = 3 * (0.5 + t) / (0.5 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erfinv_at(w: mp.mpf) -> mp.mpf:
    """erfinv(x), where w = -log(1 - x^2)."""
    return mp.erfinv(mp.sqrt(-mp.expm1(-w)))


def stirling_remainder(x: mp.mpf) -> mp.mpf:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


# The intervals have room for the rounding in each argument reduction.
HALF_LN2 = (-0.3467, 0.3467)
HALF_LN2_SQUARED = (0, 0.1202)
QUARTER_PI_SQUARED = (0, 0.69), (0, 0.62)
ATANH_SQUARED = (0, 0.02944)

FITS = [
    Fit("EXP", "exp(r) = 1 + r + r^2 P(r)", from_zero(mp.expm1)[0], lambda r: r * r / mp.exp(r), HALF_LN2, (4, 9)),
    Fit("EXPM1", "expm1(r) = r + r^2 P(r)", *from_zero(mp.expm1), HALF_LN2, (4, 9)),
    Fit("EXP2", "2^r = 1 + r P(r)", *from_one(lambda r: 2**r), (-0.5, 0.5), (5, 10)),
    Fit("SINH", "sinh(r) = r + r^3 P(r^2)", *odd(mp.sinh), HALF_LN2_SQUARED, (1, 4)),
    Fit("COSH", "cosh(r) = 1 + r^2 P(r^2)", *even(mp.cosh), HALF_LN2_SQUARED, (2, 4)),
    Fit("LOG1P", "log1p(f) = f + f^2 P(f)", *from_zero(mp.log1p), (-0.293, 0.4143), (7, None)),
    Fit(
        "ATANH",
        "2 atanh(s) = 2 s + s^3 P(s^2)",
        lambda z: 2 * odd(mp.atanh)[0](z),
        lambda z: z / 2,
        ATANH_SQUARED,
        (None, 6),
    ),
    Fit(
        "ATANH_TAIL",
        "atanh(s) = s + s^3 / 3 + s^5 P(s^2)",
        lambda z: (odd(mp.atanh)[0](z) - mp.mpf(1) / 3) / z,
        lambda z: z * z,
        ATANH_SQUARED,
        (2, 6),
    ),
    Fit("SIN", "sin(r) = r + r^3 P(r^2)", *odd(mp.sin), QUARTER_PI_SQUARED[0], (2, 5), QUARTER_PI_SQUARED[1]),
    Fit("COS", "cos(r) = 1 + r^2 P(r^2)", *even(mp.cos), QUARTER_PI_SQUARED[0], (3, 6), QUARTER_PI_SQUARED[1]),
    Fit(
        "COT",
        "r cot(r) = 1 + r^2 P(r^2)",
        *even(lambda r: r * mp.cot(r)),
        QUARTER_PI_SQUARED[0],
        (3, 8),
        QUARTER_PI_SQUARED[1],
    ),
    Fit("ATAN", "atan(t) = t + t^3 P(t^2)", *odd(mp.atan), (0, 1), (7, 19)),
    Fit("ASIN", "asin(s) = s + s^3 P(s^2)", *odd(mp.asin), (0, 0.25), (4, 11)),
    Fit("INVERSE_CBRT", "(1 + f)^(-1/3) = P(f)", *relative(lambda f: 1 / mp.cbrt(1 + f)), (-0.293, 0.4143), (4, 5)),
    Fit(
        "ERF",
        "erf(x) = -expm1(-x - x P(x))",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        (0, 4),
        (7, 23),
        (0, 6),
    ),
    Fit(
        "ERFC",
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + P(t), where t = x / (x + 3) - 1/2",
        lambda t: scaled_erfc(t) - 1,
        lambda t: 1 / scaled_erfc(t),
        (-0.5, 0.271),
        (10, 22),
        (-0.5, 0.401),
    ),
    Fit(
        "ERFINV",
        "erfinv(x) = x + x P(t), where t = -log(1 - x^2) - 1",
        lambda t: erfinv_at(t + 1) / mp.sqrt(-mp.expm1(-t - 1)) - 1,
        lambda t: mp.sqrt(-mp.expm1(-t - 1)) / erfinv_at(t + 1),
        (-1, 5),
        (10, 23),
    ),
    Fit(
        "ERFINV_TAIL",
        "erfinv(x) = s + P(t), where s = sqrt(-log(1 - x^2)) and t = 1 / s - 5 / 16",
        lambda t: erfinv_at((t + 0.3125) ** -2) - 1 / (t + 0.3125),
        lambda t: t + 0.3125,
        (-0.063, 0.096),
        (6, 25),
        (-0.147, 0.096),
    ),
    Fit("INVERSE_GAMMA", "1 / gamma(2 + t) = 1 + t P(t)", *from_one(lambda t: mp.rgamma(2 + t)), (-0.5, 0.5), (7, 13)),
    Fit(
        "LOG_GAMMA",
        "log(gamma(2 + t)) = (1 - Euler's constant) t + t^2 P(t)",
        lambda t: (mp.loggamma(2 + t) / t - 1 + mp.euler) / t,
        lambda t: t * t / mp.loggamma(1 + t),
        (-0.5, 0.5),
        (7, 16),
    ),
    Fit(
        "STIRLING",
        "log(gamma(x)) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        lambda z: stirling_remainder(1 / mp.sqrt(z)) / mp.sqrt(z),
        mp.sqrt,
        (0, 1 / 64),
        (1, 5),
    ),
]

CONSTANTS: list[tuple[str, str, Callable[[int], list[float]]]] = [
    ("LN2", "log(2) as a sum", lambda bits: pieces(mp.ln2, bits, 2)),
    ("THIRD", "1 / 3 as a sum", lambda bits: pieces(mp.mpf(1) / 3, bits, 2)),
    ("LOG10_2", "log10(2) as a sum of positive terms", lambda bits: pieces(mp.log10(2), bits, 2, "d")),
    ("HALF_PI", "pi / 2 as a sum of positive terms", lambda bits: pieces(mp.pi / 2, bits, 3, "d")),
    ("HALF_PI_FACTORS", "pi / 2 as a product", lambda bits: factors(mp.pi / 2, bits)),
    ("LOG_PI", "log(pi) as a sum", lambda bits: pieces(mp.log(mp.pi), bits, 2)),
    ("DIGAMMA_2", "1 - Euler's constant as a sum", lambda bits: pieces(1 - mp.euler, bits, 2)),
    ("STIRLING_OFFSET", "(log(2 pi) - 1) / 2 as a sum", lambda bits: pieces(mp.log(2 * mp.pi / mp.e) / 2, bits, 2)),
]


def wrapped(items: Sequence[str], indent: int) -> str:
    return textwrap.fill(", ".join(items) + ",", 120, initial_indent=" " * indent, subsequent_indent=" " * indent)


def entry(dtype: str, numbers: Sequence[float], remark: str = "") -> str:
    return f"    {dtype}: ({remark}\n{wrapped([repr(x) for x in numbers], 8)}\n    ),"


def fit_entries(fit: Fit) -> Iterator[str]:
    intervals = fit.interval, fit.wide_interval or fit.interval
    for (dtype, precision), interval, degree in zip(PRECISIONS.items(), intervals, fit.degrees, strict=True):
        if degree is not None:
            coefficients, error = minimax(fit, interval, degree)
            remark = f"  # on {list(interval)}, error {float(error * 2**precision):.2g}"
            yield entry(dtype, [rounded(c, precision) for c in coefficients], remark)


def table(name: str, meaning: str, entries: Iterator[str]) -> str:
    return "\n".join([f"# {meaning}", f"{name}: Table = {{", *entries, "}"])


def two_over_pi(words: int = 20) -> str:
    """Enough bits for the largest float64, after one word of zeros for the bits before the point."""
    with mp.workprec(64 * words + 64):
        bits = int(mp.ldexp(2 / mp.pi, 64 * (words - 1)))
    items = [f"0x{bits >> 64 * k & (2**64 - 1):016X}" for k in reversed(range(words))]
    return f"# 2 / pi in words of 64 bits, the first being its whole part\nTWO_OVER_PI = (\n{wrapped(items, 4)}\n)"


def main() -> None:
    sections = [HEADER]
    sections += [table(fit.name, fit.meaning, fit_entries(fit)) for fit in FITS]
    for name, meaning, derive in CONSTANTS:
        sections.append(table(name, meaning, (entry(dtype, derive(bits)) for dtype, bits in PRECISIONS.items())))
    OUTPUT.write_text("\n\n".join([*sections, two_over_pi()]) + "\n")


if __name__ == "__main__":
    main()
