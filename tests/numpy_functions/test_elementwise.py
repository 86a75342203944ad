"""The elementwise functions whose results are exact agree with NumPy bit for bit, in every dtype."""

import ml_dtypes
import numpy as np
import pytest
from oracle import agree

import ndfuse as nf

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEXES = ["complex64", "complex128"]
WHOLE = ["bool", *INTEGERS]
REALS = [*WHOLE, *FLOATS]
EVERY = [*REALS, *COMPLEXES]

COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
EXTREMES = ["maximum", "minimum", "fmax", "fmin"]
FAMILIES = [
    (["add", *COMPARISONS, *EXTREMES, "isnan", "isinf", "isfinite", "conjugate"], EVERY),
    (["logical_and", "logical_or", "logical_xor", "logical_not"], EVERY),
    (["subtract", "negative", "positive"], [*INTEGERS, *FLOATS, *COMPLEXES]),
    (["multiply", "square", "absolute", "divide", "floor", "ceil", "trunc"], REALS),
    (["floor_divide", "remainder", "fmod"], REALS),
    (["sign"], [*INTEGERS, *FLOATS]),
    (["rint"], [*FLOATS, *COMPLEXES]),
    (["sqrt", "reciprocal", "signbit", "copysign"], FLOATS),
    (["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift", "bitwise_count"], WHOLE),
    (["gcd"], INTEGERS),
]
CASES = [(name, dtype) for names, dtypes in FAMILIES for name in names for dtype in dtypes]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def integer_samples(dtype, rng):
    """Edges of the range, shift counts, the sizes at which division changes method, and numbers of every length."""
    info = np.iinfo(dtype)
    centres = [0, 8, 16, 32, 64, 2**24, 2**50, 2**51, 2**53, 2**63, info.max]
    edges = {sign * centre + step for centre in centres for sign in (1, -1) for step in (-1, 0, 1)}
    drawn = rng.integers(info.min, info.max, 100, dtype) >> rng.integers(0, info.bits, 100, dtype)
    return np.concatenate([np.array([n for n in sorted(edges) if info.min <= n <= info.max], dtype), drawn])


def float_samples(dtype, rng):
    """Special values, ties, numbers whose ratios run past the significand, and numbers of every exponent."""
    info = ml_dtypes.finfo(dtype)
    limits = [info.max, info.tiny, info.smallest_subnormal, 1 + float(info.eps), 1 - float(info.epsneg)]
    edges = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 2.0**info.nmant - 0.5, np.inf, np.nan, *map(float, limits)]
    moderate = rng.uniform(1, 2, 50) * 2.0 ** rng.integers(0, info.nmant + 4, 50)
    anywhere = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, 30)
    magnitudes = np.concatenate([edges, moderate, anywhere])
    return np.concatenate([magnitudes, -magnitudes]).astype(dtype)


def samples(dtype):
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True] * 5)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 0.5, 1.5, -2.7, 1e30, np.inf, -np.inf, np.nan]
        return np.array([complex(x, y) for x in parts for y in parts], dtype)
    return integer_samples(dtype, rng) if dtype.kind in "iu" else float_samples(dtype, rng)


def crossed(*columns):
    return [grid.ravel() for grid in np.meshgrid(*columns)]


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def computed(name, *operands):
    return [np.asarray(x) for x in as_tuple(getattr(nf, name)(*map(nf.asarray, operands)))]


def expected(name, *operands):
    """NumPy's results, except where the Array API standard prefers another."""
    if operands[0].dtype == "bfloat16":
        wide = expected(name, *(x.astype("float32") if x.dtype == "bfloat16" else x for x in operands))
        return [x.astype("bfloat16") if x.dtype == "float32" else x for x in wide]
    results = list(as_tuple(getattr(np, name)(*operands)))
    if name == "floor_divide" and results[0].dtype.kind == "f":
        x, y = operands
        results[0] = np.where(np.isinf(x) | np.isinf(y), x / y, results[0])
    return results


def assert_identical(got, want, operands, *, signed_zeros=True):
    """Every bit agrees, apart from those inside a NaN."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    wrong = np.zeros(got.shape, bool)
    for part in (np.real, np.imag) if want.dtype.kind == "c" else (np.asarray,):
        x, y = part(got), part(want)
        same = (x == y) & (np.signbit(x) == np.signbit(y)) if signed_zeros else x == y
        wrong |= ~(same | (np.isnan(x) & np.isnan(y)))
    shown = [(*(x[k] for x in operands), got[k], want[k]) for k in np.flatnonzero(wrong)[:5]]
    assert not shown, f"{wrong.sum()} results differ; as (operands, got, want): {shown}"


def check(name, *operands):
    for got, want in zip(computed(name, *operands), expected(name, *operands), strict=True):
        # Which of two zeros NumPy picks as an extreme depends on the processor and on the length.
        assert_identical(got, want, operands, signed_zeros=name not in EXTREMES)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_matches_numpy(name, dtype):
    check(name, *crossed(*[samples(dtype)] * getattr(np, name).nin))


@pytest.mark.parametrize("name", COMPARISONS)
@pytest.mark.parametrize("dtypes", [("int64", "uint64"), ("uint64", "int64")])
def test_signed_and_unsigned_compare_by_value(name, dtypes):
    check(name, *crossed(*map(samples, dtypes)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("exponent_dtype", ["int32", "int64"])
def test_ldexp_rounds_once(dtype, exponent_dtype):
    info = np.iinfo(exponent_dtype)
    exponents = np.array([*range(-300, 300), *range(-2200, 2200, 7), info.min, info.max], exponent_dtype)
    check("ldexp", *crossed(samples(dtype), exponents))


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_every_pair_of_bytes_divides(name, dtype):
    check(name, *crossed(*[np.arange(256).astype(dtype)] * 2))


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"])
def test_division_beside_a_multiple(name, dtype):
    """The rounded quotient of such operands is often whole when the true one is not."""
    rng = np.random.default_rng(1)
    is_float = np.dtype(dtype).kind == "f"
    bits = np.finfo(dtype).nmant + 3 if is_float else np.iinfo(dtype).bits - 1
    length = rng.uniform(0, bits, 5000)
    signs = rng.choice([1] if dtype.startswith("u") else [1, -1], (2, 5000))
    quotient = (np.floor(2**length) * signs[0]).astype(dtype)
    y = (2 ** rng.uniform(0, bits - length) * signs[1]).astype(dtype)
    x = quotient * y
    neighbours = [np.nextafter(x, -np.inf), np.nextafter(x, np.inf)] if is_float else [x - 1, x + 1]
    check(name, np.concatenate([x, *neighbours]), np.tile(y, 3))


@pytest.mark.parametrize("dtype", EVERY)
def test_where_keeps_every_bit(dtype):
    operands = crossed(np.array([False, True]), samples(dtype), samples(dtype)[:9])
    check("where", *operands)


@pytest.mark.parametrize("name", ["multiply", "divide"])
@pytest.mark.parametrize("dtype", COMPLEXES)
def test_complex_arithmetic_on_special_values(name, dtype):
    """NumPy fuses the sums in these on some processors only, so the finite parts are ones that round alike."""
    parts = [0.0, -0.0, 1.0, -2.0, 4.0, np.inf, -np.inf, np.nan]
    numbers = np.array([complex(x, y) for x in parts for y in parts], dtype)
    check(name, *crossed(numbers, numbers))


@pytest.mark.parametrize("number", [-1.5, 2.25])
def test_modf_of_one_broadcast_half_float(number):
    """The number is a launch argument, which is a double, and gives its sign to a result that is rounded to half."""
    with nf.config.override(eager_below=32_768):
        agree(lambda xp, x: xp.modf(xp.broadcast_to(x[0], (40_000,))), np.array([number], "float16"))


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_floor_divide_folds_and_scatters(any_mode, dtype):
    def program(xp, x):
        folds = xp.floor_divide.reduce(x), xp.floor_divide.accumulate(x), xp.floor_divide.reduceat(x, [0, 2])
        xp.floor_divide.at(x, [0, 0, 3], 3)
        return *folds, x

    agree(program, np.array([1000, -7, 3, 2], dtype))
