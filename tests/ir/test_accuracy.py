"""The real elementary and special functions: their errors in ULP, special values, and results that must be exact."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
import ulp
from ml_dtypes import bfloat16

import ndfuse as nf

BY_NAME = {function.name: function for function in ulp.FUNCTIONS}
# Float32 has NumPy for an oracle, which is far quicker than mpmath.
SAMPLES = {"float32": 30_000, "float64": 400}

each_function = pytest.mark.parametrize("function", ulp.FUNCTIONS, ids=list(BY_NAME))
each_dtype = pytest.mark.parametrize("dtype", [np.dtype(name) for name in SAMPLES], ids=str)


def special_grid(function, dtype):
    """Every combination of the values at which C99 and the Array API single out a result."""
    info = np.finfo(dtype)
    odd = 2.0 ** (info.nmant + 1) - 1
    magnitudes = [0, info.smallest_normal, 0.5, 1, 1.5, 2, 3, 2000.5, 2001.5, odd, odd + 1, info.max, np.inf, np.nan]
    values = [sign * float(x) for x in magnitudes for sign in (1, -1)]
    return np.array(list(itertools.product(values, repeat=function.reference.nin)), dtype).T.copy()


def assert_identical(got, want):
    """Equal, in the signs of zeros too."""
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(want) & (want == 0))


@each_dtype
@each_function
def test_error_is_within_bound(function, dtype):
    error, operands = ulp.worst_error(function, ulp.draw(function, dtype, SAMPLES[dtype.name]))
    assert error < function.bound <= 4, f"{function.name}{tuple(operands)} is off by {error:.2f} ULP"


@each_dtype
@each_function
def test_special_values(function, dtype):
    operands = special_grid(function, dtype)
    with np.errstate(all="ignore"):
        want = function.reference(*operands.astype(np.float64)).astype(dtype)
    got = function(*operands)
    special = ~np.isfinite(want) | (want == 0) | (np.abs(want) == 1) & (operands == 0).any(axis=0)
    assert_identical(got[special], want[special])
    np.testing.assert_array_max_ulp(got[~special], want[~special], 4)


@each_dtype
@each_function
def test_result_does_not_depend_on_its_neighbours(function, dtype):
    operands = np.concatenate([ulp.draw(function, dtype, 50), special_grid(function, dtype)], axis=1)
    order = np.random.default_rng(0).permutation(operands.shape[1])[3:]
    assert_identical(function(*operands.take(order, axis=1)), function(*operands)[order])


@each_dtype
@pytest.mark.parametrize("name", ["log", "log2", "log10", "log1p", "expm1", "cbrt", "sin", "tanh", "erf", "arctanh"])
def test_subnormal_arguments(name, dtype):
    info = np.finfo(dtype)
    operands = (info.smallest_subnormal * np.geomspace(1, 2**info.nmant, 200).round()).astype(dtype)
    assert ulp.errors(BY_NAME[name], operands[None]).max() < BY_NAME[name].bound


@each_dtype
def test_logaddexp_with_zero_keeps_its_relative_accuracy(dtype):
    softplus = dataclasses.replace(BY_NAME["logaddexp"], floor=None)
    x = np.linspace(math.log(np.finfo(dtype).smallest_subnormal), 40, 1000, dtype=dtype)
    assert ulp.errors(softplus, np.array([np.zeros_like(x), x])).max() < softplus.bound


@each_dtype
def test_whole_powers_of_the_base_are_exact(dtype):
    info = np.finfo(dtype)
    binary = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype.type(1), binary)
    assert_identical(BY_NAME["exp2"](binary.astype(dtype)), powers)
    assert_identical(BY_NAME["log2"](powers), binary.astype(dtype))
    assert_identical(BY_NAME["power"](np.full_like(powers, 2), binary.astype(dtype)), powers)
    decimal = np.arange(math.ceil(math.log10(info.smallest_normal)), math.log10(info.max), dtype=dtype)
    assert_identical(BY_NAME["log10"](np.array([float(f"1e{k:.0f}") for k in decimal], dtype)), decimal)


@each_dtype
def test_whole_powers_and_roots_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(x, y, x**y) for x in range(-255, 256) for y in range(24) if abs(x**y) <= limit]
    x, y, want = np.array(cases, dtype).T.copy()
    assert_identical(BY_NAME["power"](x, y), want)
    assert_identical(BY_NAME["cbrt"](want[y == 3]), x[y == 3])
    assert_identical(BY_NAME["power"](want[y == 2], y[y == 2] / 4), np.abs(x[y == 2]))


@each_dtype
def test_factorials_are_correctly_rounded(dtype):
    want = np.array([float(math.factorial(n)) for n in range(23)], dtype)
    assert_identical(BY_NAME["gamma"](np.arange(1, 24, dtype=dtype)), want)


@each_dtype
def test_angles_of_axes_and_diagonals_are_correctly_rounded(dtype):
    y, x = np.array([[0, 1, 1, 1, 0], [1, 1, 0, -1, -1]], dtype)
    want = (np.arange(5) * np.pi / 4).astype(dtype)
    assert_identical(BY_NAME["arctan2"](y, x), want)
    assert_identical(BY_NAME["arctan"](np.array([0, 1, np.inf], dtype)), want[:3])
    assert_identical(BY_NAME["arcsin"](np.array([0, 1], dtype)), want[:3:2])
    assert_identical(BY_NAME["arccos"](np.array([1, 0, -1], dtype)), want[::2])


@each_dtype
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf", "expit"])
def test_bounded_functions_reach_one_and_never_pass_it(name, dtype):
    function = BY_NAME[name]
    assert np.abs(function(*ulp.draw(function, dtype, 30_000))).max() == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integer_power_wraps(dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 10, 500).astype(dtype)
    y = rng.integers(0, np.iinfo(dtype).max, 500, dtype) >> rng.integers(0, np.iinfo(dtype).bits, 500, dtype)
    np.testing.assert_array_equal(BY_NAME["power"](x, y), np.power(x, y), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh"])
def test_every_half_float_is_within_one_step(name, dtype):
    function, x = BY_NAME[name], np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        want = function.reference(x.astype(np.float64)).astype(dtype)
        got = function(x)
        defined = ~np.isnan(want)
        np.testing.assert_array_equal(~np.isnan(got), defined)
    assert got.dtype == dtype
    assert np.abs(got.view(np.uint16).astype(int) - want.view(np.uint16))[defined].max() <= 1


@pytest.mark.parametrize("exponent", [3, 4, 5])
def test_powers_that_are_multiplied_out_are_within_4_ulp(rng, exponent):
    x = rng.uniform(-2, 2, 500_000).astype(np.float32)
    want = x.astype(np.float64) ** exponent
    got = np.asarray(nf.asarray(x) ** exponent)
    assert np.max(np.abs(got - want) / np.spacing(np.abs(want).astype(np.float32))) <= 4
