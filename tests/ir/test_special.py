"""`ndfuse.special` against SciPy and the standard library."""

import math

import numpy as np
import pytest
import scipy.special
from oracle import assert_same

import ndfuse as nf

pytestmark = pytest.mark.usefixtures("any_mode")
POINTS = np.array([0, 1e-9, 0.2, 0.5 + 1e-9, 0.7, 1, -0.3, 2.5, 7, np.inf, np.nan])
SCORES = np.array([[0, -40, -45], [1000, 1000, 999], [-np.inf, 1, 2], [-np.inf] * 3, [np.inf, 0, 1], [np.nan, 0, 1]])


def assert_close(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(np.asarray(got), want, rtol=4e-15)


@pytest.mark.parametrize("name", ["erf", "erfc", "erfinv", "expit", "gamma", "gammaln", "logit"])
def test_values_and_dtypes(name):
    ours, theirs = getattr(nf.special, name), getattr(scipy.special, name)
    assert_close(ours(POINTS), theirs(POINTS))
    for x in [0.5, 1, np.ones(1, "int32"), np.ones(1, "float32")]:
        assert ours(x).dtype == theirs(x).dtype
    for dtype in ("bool", "int8", "float16"):  # SciPy's own answer depends on its version
        assert_close(ours(np.ones(1, dtype)), theirs(np.ones(1, "float32" if name == "erfinv" else "float64")))
    with pytest.raises(nf.Error, match=f"special.{name} is not defined for complex"):
        ours([1j])


def test_xlogy():
    assert_close(nf.special.xlogy(POINTS[:, None], POINTS), scipy.special.xlogy(POINTS[:, None], POINTS))


def test_factorial_is_exact_for_small_whole_numbers():
    assert_same(nf.special.factorial(np.arange(18)), np.array([math.factorial(n) for n in range(18)], float))
    assert_close(nf.special.factorial(POINTS), scipy.special.gamma(POINTS + 1))


def test_ieee_remainder():
    xs, ys = [0.0, -0.0, 1, 3, -5, 6, 7.3, 1e300, -1.7e308, 1.5e-323], [2, -4, 0.1, 1e308, 1e-323, math.inf]
    want = np.array([[math.remainder(x, y) for y in ys] for x in xs])
    assert_same(nf.special.ieee_remainder(np.array(xs)[:, None], ys), want)
    assert_same(nf.special.ieee_remainder([1, math.inf], [0, 1]), np.full(2, np.nan))


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_normalisers_do_not_overflow(name):
    for scores, axis in ((SCORES, 1), (SCORES[:3], None)):
        with np.errstate(all="ignore"):
            want = getattr(scipy.special, name)(scores, axis)
        assert_close(getattr(nf.special, name)(scores, axis), want)


def test_logsumexp_with_weights_and_sign():
    options = {"axis": 1, "b": [0, -2, 1], "keepdims": True, "return_sign": True}
    got, want = nf.special.logsumexp(SCORES[:3], **options), scipy.special.logsumexp(SCORES[:3], **options)
    assert_same(got, want, exact=False)
    assert nf.special.logsumexp([]) == -np.inf
