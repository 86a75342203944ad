"""Differences, integrals, interpolation and convolution of sampled functions."""

import numpy as np
import pytest
from oracle import agree
from refusal import assert_refused

pytestmark = pytest.mark.usefixtures("any_mode")


@pytest.fixture
def table(rng):
    return rng.normal(size=(4, 6)) * 5


def test_differences(table):
    def program(xp, x):
        joined = xp.diff(x, prepend=0, append=x[:, :2]), xp.ediff1d(x, [1, 2], 7)
        return joined, xp.diff(x, 2, 0), xp.diff(x, 5, 0), xp.diff(x[0] > 0)

    agree(program, table)


@pytest.mark.parametrize("edge_order", [1, 2])
def test_gradient(table, edge_order):
    def program(xp, x):
        uneven = xp.gradient(x, [0, 1, 3, 7], 0.3, edge_order=edge_order)
        return uneven, xp.gradient(xp.arange(5) ** 2, xp.arange(5) * 2, edge_order=edge_order)

    agree(program, table)


def test_trapezoid_and_polyval(table):
    def program(xp, x):
        areas = xp.trapezoid(x, dx=0.5), xp.trapezoid(x, [0, 1, 3, 7], axis=0), xp.trapezoid(x, x[::-1])
        return areas, xp.polyval([1, -2, 3], x), xp.polyval(x[0], 2)

    agree(program, table, exact=False)


def test_unwrap(table):
    def program(xp, x, steps):
        return xp.unwrap(x), xp.unwrap(x, 5, 0), xp.unwrap(steps, period=4), xp.unwrap(steps, period=5)

    agree(program, table, np.array([0, 2, 0, 3, 9, -4]))


def test_interp():
    def program(xp, x, knots, values):
        periodic = xp.interp(x[:-2], knots[::-1], values, period=5.5)
        ends = xp.interp(x, knots, values, -7, 7), xp.interp(x, [1], [5], 0), xp.interp(0.5, knots, values * (1 + 2j))
        return periodic, ends, xp.interp(x, knots, [np.inf, np.inf, 1, np.nan])

    points = np.array([-1, 0, 0.25, 1, 2, 3, 3.5, 4, 9, np.inf, np.nan])
    agree(program, points, np.array([0, 1, 3, 4]), np.array([2.0, -1, 5, 3]), exact=False)


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
def test_convolve_and_correlate(rng, mode):
    def program(xp, x, taps):
        pairs = [(x, taps), (taps, x), (x, taps[1:]), (x, xp.where(taps == taps[0], np.inf, taps))]
        return [f(*pair, mode) for f in (xp.convolve, xp.correlate) for pair in pairs]

    agree(program, rng.normal(size=9), rng.normal(size=4), exact=False)


def test_correlate_conjugates_and_keeps_integers():
    def program(xp, x):
        return xp.correlate(x[:2] + 1j, x * 1j + 2), xp.convolve(x, x, "valid"), xp.convolve(3, x)

    agree(program, np.array([100, 2, -3], "int8"))


@pytest.mark.parametrize(
    ("error", "program"),
    [
        (ValueError, lambda xp, x: xp.diff(x, -1)),
        (ValueError, lambda xp, x: xp.diff(x[0])),
        (TypeError, lambda xp, x: xp.ediff1d(x, 0.5)),
        (ValueError, lambda xp, x: xp.gradient(x[:2], edge_order=2)),
        (ValueError, lambda xp, x: xp.gradient(x, edge_order=3)),
        (ValueError, lambda xp, x: xp.gradient(x, x[1:])),
        (TypeError, lambda xp, x: xp.gradient(x, 1, 2)),
        (ValueError, lambda xp, x: xp.interp(x, x, x[1:])),
        (ValueError, lambda xp, x: xp.interp(x, x, x, period=0)),
        (TypeError, lambda xp, x: xp.interp(x * 1j, x, x)),
        (ValueError, lambda xp, x: xp.convolve(x, x[:0])),
        (ValueError, lambda xp, x: xp.correlate(x, x, "wrap")),
    ],
)
def test_bad_input(error, program):
    assert_refused(error, program, np.arange(4))
