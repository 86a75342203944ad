"""The elementwise functions that are not ufuncs."""

import numpy as np
import pytest
from oracle import agree, assert_same
from refusal import assert_refused

import ndfuse as nf

pytestmark = pytest.mark.usefixtures("any_mode")
SPECIAL = np.array([0.0, -0.0, 0.5, -1.5, 2.5, 2.675, -1234.567, 1e300, np.inf, -np.inf, np.nan])
COMPLEX = np.array([0, 1 - 2.55j, complex(np.inf, 1.25), complex(-0.0, np.nan), complex(-3, -np.inf), -2])


def test_where_takes_python_numbers_weakly_or_finds_positions():
    def program(xp, x):
        return xp.where(x > 1, x, 255), xp.where(x, 1, 0.5), xp.where([True, False, True], 2.5, x), xp.where(x)

    agree(program, np.arange(3, dtype="uint8"))


def test_clip_of_complex_numbers_with_special_parts():
    values = [complex(a, b) for a in (-np.inf, 0, 1, np.inf, np.nan) for b in (-np.inf, 0, np.inf, np.nan)]
    agree(lambda xp, z: xp.clip(z[:, None, None], z[:, None], z), np.array(values))


def test_clip():
    def program(xp, x, small):
        floats = xp.clip(x, 0, 1), xp.clip(x, x[::-1], 2), xp.clip(x, 3, 1), xp.clip(x, None, np.nan)
        return floats, xp.clip(small, -1000, 1000), xp.clip(small, min=0.5), xp.clip(small, 1, 2, out=small * 1.0)

    agree(program, SPECIAL, np.arange(4, dtype="uint8"))


@pytest.mark.parametrize("decimals", [0, 2, -2, 25])
def test_round(decimals):
    agree(lambda xp, *arrays: [xp.round(x, decimals) for x in arrays], SPECIAL, COMPLEX, np.array([149, 150, -250]))


def test_tests_and_replacements_of_special_values():
    def program(xp, x, z):
        tests = xp.isposinf(x), xp.isneginf(x), xp.isreal(z), xp.iscomplex(z), xp.isreal(x), xp.fix(x)
        replaced = xp.nan_to_num(z), xp.nan_to_num(x, nan=1, posinf=2, neginf=3), xp.nan_to_num(np.nan)
        assert xp.nan_to_num(x, copy=False) is x
        return tests, replaced, x, xp.real_if_close(z[-1:] + 1e-15j), xp.real_if_close(z)

    agree(program, SPECIAL, COMPLEX)


def test_angle_sinc_and_rsqrt():
    agree(lambda xp, x, z: (xp.angle(z), xp.angle(x, deg=True), xp.sinc(x)), SPECIAL, COMPLEX, exact=False)
    assert_same(nf.rsqrt([4.0, 0.0, -1.0, np.inf]), np.array([0.5, np.inf, np.nan, 0]))


def test_closeness_and_equality():
    def program(xp, x):
        near = x * (1 + 1e-6)
        close = xp.isclose(x[:, None], near), xp.isclose(x, near, 1e-7, 0, True), xp.isclose(x, 0, atol=0.5)
        equal = xp.array_equal(x, x), xp.array_equal(x, x, True), xp.array_equal(x, x[:2])
        alike = xp.array_equiv(x[:2], 0), xp.array_equiv(x[:2], x[:3])
        return close, equal, alike, xp.allclose(x, near, equal_nan=True), xp.isclose(1, 1.000001)

    agree(program, SPECIAL)


@pytest.mark.parametrize(
    ("error", "program"),
    [
        (ValueError, lambda xp, x: xp.where(x, 1)),
        (ValueError, lambda xp, x: xp.clip(x, a_min=0, a_max=1, min=0)),
        (ValueError, lambda xp, x: xp.clip(x, x[:2], 1)),
        (OverflowError, lambda xp, x: xp.clip(x.astype("uint8"), 300, 400)),
        (TypeError, lambda xp, x: xp.round(x, 1.5)),
        (TypeError, lambda xp, x: xp.isposinf(x * 1j)),
        (ValueError, lambda xp, x: xp.isclose(x, x[:2])),
    ],
)
def test_bad_input(error, program):
    assert_refused(error, program, np.arange(3.0))
