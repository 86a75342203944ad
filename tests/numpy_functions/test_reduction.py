"""Reductions and running folds: plain, past NaN, and by key."""

import warnings

import numpy as np
import pytest
from oracle import agree, assert_same
from refusal import assert_refused

import ndfuse as nf

both_paths = pytest.mark.usefixtures("any_mode")


@pytest.fixture
def table(rng):
    """Whole numbers with repeats, so that sums are exact and extremes tie."""
    return rng.integers(-4, 5, (5, 7)).astype(float)


@pytest.fixture
def gappy(table):
    table[0, 1:], table[2, ::2], table[4, 5] = np.nan, np.nan, np.nan
    return table


@both_paths
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
def test_folds_take_initial_where_and_out(table, name):
    def program(xp, x):
        f, out = getattr(xp, name), xp.zeros((5, 1))
        assert f(x, axis=1, out=out, keepdims=True) is out
        return out, f(x, axis=0, initial=2, where=x[0] > 0) + 0.0, f(x[:0], axis=0, initial=3), f(x[0, 0], axis=0)

    agree(program, table)


@both_paths
def test_dtypes_of_sums_and_counts(table):
    def program(xp, x):
        counts = xp.count_nonzero(x), xp.count_nonzero(x, 1, keepdims=True), xp.any(x, 0, where=x < 0), xp.all(x)
        return counts, xp.sum(x), xp.sum(x, dtype="uint8"), xp.mean(x, dtype="int64"), xp.ptp(x), xp.mean(x > 0)

    agree(program, (table * 30).astype("int8"))


@both_paths
def test_argmax_and_argmin_take_the_first_extreme_or_nan(gappy):
    def program(xp, x):
        return xp.argmax(x.T), xp.argmin(x, 1, keepdims=True), xp.argmax(x[1], -1), xp.argmax(x > 0, 0), xp.argmin(2)

    agree(program, gappy)


@pytest.mark.parametrize("places", [[0, 70_000], [100_002], [16_384, 16_385]])
def test_argmax_of_a_long_vector(places):
    peaked, spoiled = np.zeros((2, 100_003))
    peaked[places], spoiled[places], spoiled[5] = 1, np.nan, -1
    agree(lambda xp, x, y: (xp.argmax(x), xp.argmin(y[None], 1)), peaked, spoiled)


@both_paths
def test_mean_and_variance_keywords(table):
    def program(xp, x):
        centre, z = xp.mean(x, 1, keepdims=True), x + 1j * x[::-1]
        masked = xp.mean(x, 1, where=x[0] > 0), xp.var(x, 0, ddof=1, where=x > -4)
        return masked, xp.std(x, 1, mean=centre, correction=0.5), xp.var(z), xp.mean(z, (0, 1))

    agree(program, table, exact=False)


@both_paths
def test_too_few_elements_give_nan_or_infinity_without_a_warning():
    x = nf.asarray([1.0, 2.0])
    with warnings.catch_warnings(action="error"):
        results = [nf.mean([]), nf.mean(x, where=False), nf.var(x[:1], ddof=1), nf.std(x, ddof=2), nf.nanvar(x, ddof=2)]
        results += [nf.nanmax(x * np.nan), nf.nanmean(x * np.nan), nf.nanmedian(x * np.nan), nf.median(x[:0])]
        np.testing.assert_array_equal([float(result) for result in results], [np.nan] * 3 + [np.inf] + [np.nan] * 5)


@pytest.mark.parametrize("axis", [0, 1])
def test_float32_mean_is_as_accurate_as_numpys(rng, axis):
    data = rng.random((1000, 5003), dtype="float32")
    exact = data.mean(axis, dtype=float)
    assert np.std(np.asarray(nf.mean(data, axis)) - exact) <= np.std(data.mean(axis) - exact)


def test_mean_of_a_comparison_is_one_pass(rng):
    data = rng.random(100_000)
    x = nf.asarray(data)
    with nf.profile() as plain:
        float(x.sum())
    with nf.profile() as profile:
        share = float((x < 0.3).mean())
    assert share == (data < 0.3).mean()
    assert profile.launches == plain.launches
    assert profile.peak_bytes < data.size


@both_paths
def test_running_folds(table):
    def program(xp, x):
        plain = xp.cumsum(x.T), xp.cumsum(x > 0, 1), xp.cumprod(x, 0), xp.cumsum(x[:0], 0), xp.cumsum(3)
        return plain, xp.cumulative_sum(x, axis=1, include_initial=True), xp.cumulative_prod(x[0], include_initial=True)

    agree(program, table)
    assert_same(nf.cumulative_max(table, axis=0), np.maximum.accumulate(table))
    assert_same(nf.cumulative_min([3.0, 4, 1], include_initial=True), np.array([np.inf, 3, 3, 1]))


@both_paths
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin", "cumsum", "cumprod", "mean", "std"])
def test_nan_functions(gappy, name):
    agree(lambda xp, x: [getattr(xp, "nan" + name)(x, axis) for axis in (None, 1)], gappy, exact=False)


@both_paths
def test_nan_functions_take_keywords_and_integers(gappy):
    def program(xp, x):
        masked = xp.nanvar(x, 0, ddof=1, where=x != 7), xp.nanmax(x, 1, initial=0, where=x < 2)
        return masked, xp.nanmin(xp.arange(3, 9)), xp.nanmean(xp.arange(4))

    agree(program, gappy, exact=False)
    assert_same(nf.nansum(gappy, nan=2), np.nan_to_num(gappy, nan=2).sum())


@both_paths
@pytest.mark.parametrize(("op", "ufunc"), [("sum", np.add), ("max", np.maximum), (nf.logical_and, np.logical_and)])
def test_folds_by_key(table, op, ufunc):
    keys, starts = np.array([5, 5, 1, 5, 5, 5, 5]), [0, 2, 3]
    runs = [ufunc.accumulate(run, 1) for run in np.split(table, starts[1:], 1)]
    assert_same(nf.reduce_by_key(keys, table, op), (keys[starts], ufunc.reduceat(table, starts, 1)))
    assert_same(nf.scan_by_key(keys, table, op), np.hstack(runs))


@both_paths
def test_options_of_folds_by_key():
    keys, values = [1, 1, 2, 2, 2], np.array([3, 0, np.nan, 2, 4])
    assert_same(nf.reduce_by_key(keys, values, "prod", nan=5)[1], np.array([0.0, 40]))
    assert_same(nf.reduce_by_key(keys, values, "count")[1], np.array([1, 3]))
    assert_same(nf.reduce_by_key([], []), (np.zeros(0), np.zeros(0)))
    exclusive = nf.scan_by_key([[1, 1], [1, 2], [1, 2]], [[1, 2], [3, 4], [5, 6]], axis=0, inclusive=False)
    assert_same(exclusive, np.array([[0, 0], [1, 0], [4, 4]]))
    with pytest.raises(nf.Error, match="op must be one of"):
        nf.reduce_by_key(keys, values, "mean")
    with pytest.raises(nf.Error, match="keys of shape"):
        nf.scan_by_key(keys[1:], values)


@both_paths
@pytest.mark.parametrize(
    ("error", "program"),
    [
        (np.exceptions.AxisError, lambda xp, x: xp.sum(x, 2)),
        (ValueError, lambda xp, x: xp.sum(x, (0, 0))),
        (ValueError, lambda xp, x: xp.sum(x, where=x.T > 0)),
        (ValueError, lambda xp, x: xp.sum(x, 0, out=x)),
        (ValueError, lambda xp, x: xp.max(x, where=x > 0)),
        (ValueError, lambda xp, x: xp.argmax(x[:0], 0)),
        (TypeError, lambda xp, x: xp.argmax(x, (0, 1))),
        (ValueError, lambda xp, x: xp.var(x, ddof=1, correction=1)),
        (ValueError, lambda xp, x: xp.cumulative_sum(x)),
        (ValueError, lambda xp, x: xp.nanargmax(x * np.nan)),
        (TypeError, lambda xp, x: xp.nanmean(x, dtype=int)),
    ],
)
def test_bad_input(error, program):
    assert_refused(error, program, np.ones((2, 3)))
