"""Complex functions: accuracy against mpmath, the standard's special cases, and branch cuts."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import ndfuse as nf

ORACLES = {
    "absolute": abs,
    "sign": mpmath.sign,
    "sqrt": mpmath.sqrt,
    "exp": mpmath.exp,
    "expm1": mpmath.expm1,
    "exp2": lambda z: mpmath.exp(z * mpmath.ln2),
    "log": mpmath.log,
    "log1p": mpmath.log1p,
    "log2": lambda z: mpmath.log(z, 2),
    "log10": mpmath.log10,
    "sin": mpmath.sin,
    "cos": mpmath.cos,
    "tan": mpmath.tan,
    "sinh": mpmath.sinh,
    "cosh": mpmath.cosh,
    "tanh": mpmath.tanh,
    "arcsin": mpmath.asin,
    "arccos": mpmath.acos,
    "arctan": mpmath.atan,
    "arcsinh": mpmath.asinh,
    "arccosh": mpmath.acosh,
    "arctanh": mpmath.atanh,
}

# The standard's special cases, as "a b: real imag" for an operand a + bj. Commas separate alternatives,
# and ± marks a part whose sign is unspecified. Each function also commutes with conjugation.
SPECIAL_CASES = {
    "sqrt": "0,-0 0: 0 0; 0,2,-2,inf,-inf,nan inf: inf inf; 0,2,-2,nan nan: nan nan; -inf 2: 0 inf; inf 2: inf 0;"
    "-inf nan: nan ±inf; inf nan: inf nan; nan 0,2: nan nan",
    "exp": "0,-0 0: 1 0; 0,2,-2,-1e4,1e4 inf,nan: nan nan; inf 0: inf 0; -inf 0,1: 0 0; -inf 2: -0 0; -inf 4: -0 -0;"
    "inf 1: inf inf; inf 4: -inf -inf; -inf inf,nan: ±0 ±0; inf inf,nan: ±inf nan; nan 0: nan 0;"
    "nan 2,inf,nan: nan nan",
    "expm1": "0,-0 0: 0 0; 0,2,-2 inf,nan: nan nan; inf 0: inf 0; -inf 0,2: -1 0; -inf 4: -1 -0; inf 2: -inf inf;"
    "-inf inf,nan: -1 ±0; inf inf,nan: ±inf nan; nan 0: nan 0; nan 2,inf,nan: nan nan",
    "log": "-0 0: -inf pi; 0 0: -inf 0; 0,2,-2 inf: inf pi/2; 0,2,nan nan: nan nan; -inf 2: inf pi; inf 2: inf 0;"
    "-inf inf: inf 3pi/4; inf inf: inf pi/4; inf,-inf nan: inf nan; nan 0,2: nan nan; nan inf: inf nan",
    "log1p": "-1 0: -inf 0; 0,2,-2 inf: inf pi/2; 0,2,nan nan: nan nan; -inf 2: inf pi; inf 2: inf 0;"
    "-inf inf: inf 3pi/4; inf inf: inf pi/4; inf,-inf nan: inf nan; nan 0,2: nan nan; nan inf: inf nan",
    "sinh": "0 0: 0 0; 0 inf,nan: ±0 nan; 2,1e4 inf,nan: nan nan; inf 0: inf 0; inf 2: -inf inf; inf 5: inf -inf;"
    "inf inf,nan: ±inf nan; nan 0: nan 0; nan 2,inf,nan: nan nan",
    "cosh": "0 0: 1 0; 0 inf,nan: nan ±0; 2,1e4 inf,nan: nan nan; inf 0: inf 0; inf 2: -inf inf; inf 5: inf -inf;"
    "inf inf: ±inf nan; inf nan: inf nan; nan 0: nan ±0; nan 2,inf,nan: nan nan",
    "tanh": "0 0: 0 0; 2,1e4 inf,nan: nan nan; 0 inf,nan: 0 nan; inf 1,2: 1 0; inf inf,nan: 1 ±0; nan 0: nan 0;"
    "nan 2,inf,nan: nan nan",
    "arccos": "0,-0 0: pi/2 -0; 0,-0 nan: pi/2 nan; 0,2,-2 inf: pi/2 -inf; 2,-2,1e30,nan nan: nan nan; -inf 2: pi -inf;"
    "inf 2: 0 -inf; -inf inf: 3pi/4 -inf; inf inf: pi/4 -inf; inf,-inf nan: nan ±inf; nan 0,2,1e30: nan nan;"
    "nan inf: nan -inf",
    "arccosh": "0,-0 0: 0 pi/2; 0,2,-2 inf: inf pi/2; 2,-2,nan nan: nan nan; 0 nan: nan ±pi/2; -inf 2: inf pi;"
    "inf 2: inf 0; -inf inf: inf 3pi/4; inf inf: inf pi/4; inf,-inf nan: inf nan; nan 0,2: nan nan; nan inf: inf nan",
    "arcsinh": "0 0: 0 0; 2 inf: inf pi/2; 0,2,nan nan: nan nan; inf 2: inf 0; inf inf: inf pi/4; nan 0: nan 0;"
    "nan 2: nan nan; nan inf: ±inf nan",
    "arctanh": "0 0: 0 0; 0 nan: 0 nan; 1 0: inf 0; 2,inf inf: 0 pi/2; 1,2,nan nan: nan nan; inf 2: 0 pi/2;"
    "inf nan: 0 nan; nan 0,2: nan nan; nan inf: ±0 pi/2",
    "sign": "0,-0 0: ±0 ±0; nan 0,2,inf,nan: nan nan; 0,2,inf nan: nan nan",
    "absolute": "inf,-inf 0,2,inf,nan: inf ±0; 0,2,nan inf: inf ±0; 0,-0 2: 2 ±0; 2,-2 0: 2 ±0; nan 0,2,nan: nan ±0",
}
ANGLES = {"pi": math.pi, "pi/2": math.pi / 2, "pi/4": math.pi / 4, "3pi/4": 3 * math.pi / 4}
AWKWARD_PARTS = [sign * x for x in (0.0, 0.5, 1.0, 2.0, 1e30, math.inf, math.nan) for sign in (1, -1)]

pytestmark = [
    pytest.mark.parametrize("dtype", ["complex64", "complex128"]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def computed(name, *operands):
    return np.asarray(getattr(nf, name)(*map(nf.asarray, operands)))


def grid(reals, imags, dtype):
    return np.array([complex(x, y) for x in reals for y in imags], dtype)


def samples(dtype, count=5):
    """Parts that are ordinary, of any size, beside one, beside the overflow of exp, or extreme, in every pairing."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)

    def kinds():
        yield rng.uniform(0, 4, count)
        yield 2 ** rng.uniform(-info.nmant - 4, 6, count)
        yield 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count)
        yield 1 + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant - 8, -1, count)
        yield math.log(info.max) + rng.uniform(-1, 1, count)
        yield rng.choice([info.max, info.tiny, 3 * info.smallest_subnormal, math.pi / 2], count)

    parts = np.concatenate([np.stack([x, y], 1) for x in kinds() for y in kinds()])
    return (parts * rng.choice([-1, 1], parts.shape)).astype(info.dtype).view(dtype).ravel()


def assert_accurate(got, oracle, *operands):
    """The distance from the true value is at most four units in the last place of its modulus."""
    info, checked = np.finfo(got.dtype), 0
    for result, *arguments in zip(got.tolist(), *(x.tolist() for x in operands), strict=True):
        # mpmath's formulas cancel, and its range reductions lose bits, in step with the operands' exponents.
        spread = max(abs(math.frexp(part)[1]) for z in arguments for part in (z.real, z.imag))
        with mpmath.workprec(150 + 2 * spread):
            want = mpmath.mpc(oracle(*map(mpmath.mpc, arguments)))
            if max(abs(want.real), abs(want.imag)) > float(info.max):
                assert np.abs(result) >= float(info.max), (arguments, result)
                continue
            size = max(abs(want), mpmath.mpf(float(info.tiny)))
            unit = mpmath.ldexp(1, mpmath.frexp(size)[1] - 1 - info.nmant)
            assert abs(mpmath.mpc(result) - want) <= 4 * unit, (arguments, result, complex(want))
        checked += 1
    assert checked > len(got) / 3


def agrees(got, text):
    if text.startswith("±"):
        return agrees(abs(got), text[1:])
    want = ANGLES[text] if text in ANGLES else float(text)
    if math.isnan(want):
        return math.isnan(got)
    return math.isclose(got, want, rel_tol=1e-7) and math.copysign(1, got) == math.copysign(1, want)


def times_i(z):
    """Exact for infinities, NaN and signed zeros, which a product with 1j is not."""
    return np.stack([-z.imag, z.real], 1).view(z.dtype).ravel()


@pytest.mark.parametrize("name", ORACLES)
def test_accuracy(name, dtype):
    z = samples(dtype)
    assert_accurate(computed(name, z), ORACLES[name], z)


def test_accuracy_of_products_and_quotients(dtype):
    z = samples(dtype, 20)
    w = np.random.default_rng(1).permutation(z)
    assert_accurate(computed("divide", z, w), lambda z, w: z / w, z, w)
    assert_accurate(computed("divide", z, z), lambda z, w: 1, z, z)
    finite = np.abs(z) * np.abs(w) < np.finfo(dtype).max
    assert_accurate(computed("multiply", z[finite], w[finite]), lambda z, w: z * w, z[finite], w[finite])


def test_accuracy_of_powers(dtype):
    rng = np.random.default_rng(2)
    z = samples(dtype, 10)
    limit = math.log(np.finfo(dtype).max)
    direction = np.exp(1j * rng.uniform(-math.pi, math.pi, len(z)))
    w = (direction * rng.uniform(0, limit, len(z)) / np.maximum(np.abs(np.log(z)), 1)).astype(dtype)
    assert_accurate(computed("power", z, w), mpmath.power, z, w)
    whole = rng.integers(-120, 120, len(z)) // rng.choice([1, 40], len(z))
    assert_accurate(computed("power", z, whole.astype(dtype)), mpmath.power, z, whole)


def test_small_whole_powers_are_exact(dtype):
    bases = grid(range(-4, 5), range(-4, 5), dtype)
    want = np.ones_like(bases)
    for exponent in range(9):
        np.testing.assert_array_equal(computed("power", bases, np.full_like(bases, exponent)), want)
        want = want * bases
    got = computed("power", np.array([2, 2j, 1 + 1j], dtype), np.array([-3, -1, -2], dtype))
    np.testing.assert_array_equal(got, [0.125, -0.5j, -0.5j])


def test_powers_of_zero_and_zeroth_powers(dtype):
    exponents = np.array([0, 2, 0.5, 1 + 1j, -1, 1j, math.nan], dtype)
    zeros = np.zeros_like(exponents)
    np.testing.assert_array_equal(computed("power", zeros, exponents), np.power(zeros, exponents))
    bases = grid(AWKWARD_PARTS, AWKWARD_PARTS, dtype)
    np.testing.assert_array_equal(computed("power", bases, np.zeros_like(bases)), 1)


@pytest.mark.parametrize("name", SPECIAL_CASES)
def test_special_cases(name, dtype):
    cases = []
    for case in SPECIAL_CASES[name].split(";"):
        reals, imags, real, imag = case.replace(":", "").split()
        for a, b in itertools.product(reals.split(","), imags.split(",")):
            cases.append((complex(float(a), float(b)), real, imag))
    z = np.array([operand for operand, _, _ in cases], dtype)
    for results in (computed(name, z), computed(name, z.conj()).conj()):
        for got, (operand, real, imag) in zip(results, cases, strict=True):
            assert agrees(got.real, real) and agrees(got.imag, imag), (operand, got, real, imag)


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "arcsin", "arctan"])
def test_circular_functions_follow_the_hyperbolic_ones(name, dtype):
    z = grid(AWKWARD_PARTS, AWKWARD_PARTS, dtype)
    got, want = computed(name, z), computed(name + "h", times_i(z))
    got, want = (x.view(z.real.dtype) for x in (got if name == "cos" else times_i(got), want))
    np.testing.assert_array_equal(np.abs(got), np.abs(want))
    finite = np.isfinite(z).repeat(2)
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(want[finite]))


@pytest.mark.parametrize(
    "name", ["sqrt", "log", "log1p", "log2", "log10", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"]
)
def test_the_sign_of_zero_picks_the_side_of_a_cut(name, dtype):
    """On either axis a function takes its limit from the side that the zero's sign names."""
    along, zeros = [-1e20, -3, -1.25, -0.5, 0.5, 1.25, 3, 1e20], [0.0, -0.0]
    z = np.concatenate([grid(along, zeros, dtype), grid(zeros, along, dtype)])
    parts = z.view(z.real.dtype).astype("float64")
    beside = np.where(parts == 0, np.copysign(1e-40, parts), parts).view("complex128")
    assert_accurate(computed(name, z), ORACLES[name], beside)


def test_power_takes_the_cut_of_the_logarithm(dtype):
    z = grid([-4], [0.0, -0.0], dtype)
    np.testing.assert_allclose(computed("power", z, np.full_like(z, 0.5)), [2j, -2j], rtol=np.finfo(dtype).eps)


def test_writes_to_whole_parts_fuse(rng, dtype):
    def program(xp, z):
        z = z * 2
        real = z.real
        real += z.imag[::-1]
        z.imag[...] = real * 3
        return z

    z = (rng.standard_normal((40, 30)) + 1j * rng.standard_normal((40, 30))).astype(dtype)
    x = nf.asarray(z)
    with nf.profile() as counts:
        got = np.asarray(program(nf, x))
    np.testing.assert_array_equal(got, program(np, z))
    assert counts.launches == 1
