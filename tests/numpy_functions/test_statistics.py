"""Quantiles, weighted means, covariance, and `ndfuse.stats`."""

import numpy as np
import pytest
from oracle import agree, assert_same
from refusal import assert_refused

import ndfuse as nf

pytestmark = pytest.mark.usefixtures("any_mode")
METHODS = (
    "inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull linear "
    "median_unbiased normal_unbiased lower higher midpoint nearest"
)


@pytest.fixture
def table(rng):
    return rng.normal(size=(4, 10))


@pytest.fixture
def gappy(table):
    table[0, 1:], table[2, ::4] = np.nan, np.nan
    return table


def test_median(gappy):
    def program(xp, x):
        plain = xp.median(x, 1), xp.median(x[1, 1:]), xp.median(xp.arange(4), keepdims=True)
        return plain, xp.nanmedian(x, 1), xp.nanmedian(x, (0, 1))

    agree(program, gappy)


@pytest.mark.parametrize("method", METHODS.split())
def test_quantile_methods(gappy, method):
    agree(lambda xp, x, q: xp.nanquantile(x, q, 1, method=method), gappy, np.arange(21) / 20)


def test_shapes_and_dtypes_of_quantiles(gappy):
    def program(xp, x):
        single = x[1].astype("float32")
        kinds = xp.quantile(single, 0.3), xp.quantile(single, [0.3]), xp.quantile(xp.arange(5), 1)
        return kinds, xp.percentile(x, [[10], [75]], 1, keepdims=True), xp.nanpercentile(x, 40)

    agree(program, gappy)


def test_weighted_quantiles(gappy):
    def program(xp, x, weights):
        options = {"axis": -1, "method": "inverted_cdf", "weights": weights}
        return xp.quantile(x, [0, 0.4, 1], **options), xp.nanquantile(x[2], [0, 0.4, 1], **options)

    agree(program, gappy, np.arange(10) % 3)


def test_average(table):
    def program(xp, x):
        whole = xp.average(x, weights=x * x), xp.average(x.T, (1, 0), x * x, keepdims=True)
        return whole, xp.average(x, 0, [1, 2, 0, 4], returned=True), xp.average(x, 1, returned=True)

    agree(program, table, exact=False)


def test_covariance_and_correlation(table):
    def program(xp, x):
        z = x + 1j * x[::-1]
        weighted = xp.cov(x, fweights=np.arange(10), aweights=x[0] ** 2), xp.cov(z, ddof=2, aweights=x[0] ** 2)
        plain = xp.cov(x.T, rowvar=False, bias=True), xp.cov(x[0], x[1]), xp.cov(x[0])
        return weighted, plain, xp.corrcoef(x), xp.corrcoef(z), xp.corrcoef(x[0])

    agree(program, table, exact=False)


def test_weights_count_as_repeats(table):
    repeats = np.arange(10) % 4
    repeated = np.repeat(table, repeats, 1)
    want = repeated.mean(1), repeated.var(1, ddof=1)
    assert_same(nf.stats.mean_var(table, 1, weights=repeats, ddof=1), want, exact=False)
    assert_same(nf.stats.mean_var(repeated, 1, ddof=1), want, exact=False)
    assert_same(nf.stats.weighted_var(table[0], repeats), repeated[0].var(), exact=False)


@pytest.mark.parametrize(
    ("error", "program"),
    [
        (ValueError, lambda xp, x: xp.quantile(x, 1.5)),
        (ValueError, lambda xp, x: xp.percentile(x, np.nan)),
        (ValueError, lambda xp, x: xp.quantile(x, 0.5, method="cubic")),
        (ValueError, lambda xp, x: xp.quantile(x, 0.5, weights=x)),
        (ValueError, lambda xp, x: xp.quantile(x, 0.5, method="inverted_cdf", weights=-x)),
        (TypeError, lambda xp, x: xp.quantile(x * 1j, 0.5)),
        (IndexError, lambda xp, x: xp.quantile(x[:0], 0.5)),
        (ZeroDivisionError, lambda xp, x: xp.average(x, weights=x * 0)),
        (TypeError, lambda xp, x: xp.average(x, weights=x[0])),
        (ValueError, lambda xp, x: xp.average(x, 0, x[0])),
        (ValueError, lambda xp, x: xp.cov(x[None])),
        (ValueError, lambda xp, x: xp.cov(x, ddof=0.5)),
        (ValueError, lambda xp, x: xp.cov(x, aweights=-x[0])),
        (TypeError, lambda xp, x: xp.cov(x, fweights=x[0] / 2)),
    ],
)
def test_bad_input(error, program):
    assert_refused(error, program, np.ones((2, 3)))
