"""Convolution and correlation agree with SciPy by every method."""

import numpy as np
import pytest
import scipy.signal
from oracle import assert_same
from skimage import data

import ndfuse as nf
from ndfuse import signal

MODES = ["full", "same", "valid"]


def noise(rng, shape, dtype="float64"):
    x = rng.uniform(-9, 9, shape)
    return (x + 1j * rng.uniform(-9, 9, shape) if "complex" in dtype else x).astype(dtype)


def agrees(name, *arguments, **options):
    assert_same(
        getattr(signal, name)(*arguments, **options), getattr(scipy.signal, name)(*arguments, **options), exact=False
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "first", "second", "dtype"),
    [
        ("convolve", (70,), (12,), "float64"),
        ("correlate", (4,), (9,), "complex128"),
        ("convolve", (13, 21), (4, 3), "int16"),
        ("correlate", (3, 4), (6, 5), "float32"),
        ("convolve", (5, 6, 7), (2, 3, 4), "float64"),
    ],
)
def test_each_method_matches_scipy(rng, name, first, second, dtype, mode):
    a, b = noise(rng, first, dtype), noise(rng, second, dtype)
    want = getattr(scipy.signal, name)(a, b, mode, "direct")
    assert_same(getattr(signal, name)(a, b, mode), want, exact=False)
    with nf.config.override(eager_below=1 << 20):
        assert_same(getattr(signal, name)(a, b, mode, "fft"), want, exact=False)


@pytest.mark.parametrize("mode", MODES)
def test_fourier_convolution_in_blocks_and_along_axes(rng, mode):
    agrees("oaconvolve", noise(rng, (2, 3001), "float32"), noise(rng, (1, 20), "float32"), mode, axes=1)
    agrees("fftconvolve", noise(rng, (1, 9, 8), "int64"), noise(rng, (3, 4, 3)), mode, axes=(1, 2))


@pytest.mark.parametrize(
    ("mode", "boundary", "fill"),
    [("same", "symm", 0), ("full", "wrap", 0), ("same", "fill", 2.5), ("valid", "fill", 0)],
)
def test_boundaries_on_a_photograph(rng, mode, boundary, fill):
    photo, column, row = data.camera()[200:240, 200:250], noise(rng, 4), noise(rng, 3)
    kernel = np.outer(column, row)
    agrees("correlate2d", photo, kernel, mode, boundary, fill)
    want = scipy.signal.convolve2d(photo, kernel, mode, boundary, fill)
    assert_same(signal.convolve2d(photo, kernel, mode, boundary, fill), want, exact=False)
    assert_same(signal.convolve_separable(photo, column, row, mode, boundary, fill), want, exact=False)


def test_signals_and_filters_batch(rng):
    signals, filters = noise(rng, (3, 8, 9)), noise(rng, (3, 3, 3))
    want = [[scipy.signal.convolve(x, k, "same") for k in filters] for x in signals]
    assert_same(signal.convolve(signals, filters[0], "same"), np.array(want)[:, 0], exact=False)
    assert_same(signal.convolve(signals, filters, "same", axes=(1, 2)), np.array(want)[range(3), range(3)], exact=False)


def test_a_step_of_life_is_one_kernel(rng):
    board, around = rng.integers(2, size=(64, 64), dtype="uint8"), np.ones((3, 3), "uint8")
    grid, kernel = nf.asarray(board), nf.asarray(around)
    with nf.profile() as profile:
        alive = signal.convolve(grid, kernel, mode="same") == 3
        nf.eval(alive)
    assert profile.launches == 1
    assert_same(alive, scipy.signal.convolve(board, around, "same") == 3)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_a_kernel_with_factors_takes_two_passes(rng, name):
    x, kernel = noise(rng, (120, 120)), np.outer(noise(rng, 15), noise(rng, 14))
    plans = [nf.explain(getattr(signal, name)(x, k, "same"), source=True) for k in (kernel, kernel + np.eye(15, 14))]
    assert "[120, 133]" in plans[0] and "[120, 133]" not in plans[1]
    agrees(name, x, kernel, "same")


@pytest.mark.parametrize("largest", [100, 2**40])
def test_integers_stay_exact_where_a_transform_is_cheaper(rng, largest):
    a, b = rng.integers(-largest, largest, (2, 4000))
    assert signal.choose_conv_method(a, b) == "fft"
    assert_same(signal.convolve(a, b), np.convolve(a, b))


def test_a_nan_spreads_no_further_than_in_scipy(rng):
    x, kernel = noise(rng, 100_000), noise(rng, 300)
    assert (signal.choose_conv_method(x, kernel), scipy.signal.choose_conv_method(x, kernel)) == ("fft", "direct")
    agrees("convolve", x, kernel)
    x[5000] = np.nan
    agrees("convolve", x, kernel)
    agrees("convolve", noise(rng, 70), np.r_[np.nan, noise(rng, 11)])


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_gradients_are_correlations(rng, method):
    x, kernel, weights = noise(rng, (9, 8)), noise(rng, (3, 4)), noise(rng, (11, 11))
    got = nf.grad(lambda x, k: (signal.convolve(x, k, method=method) * weights).sum(), (0, 1))(x, kernel)
    assert_same(got, [scipy.signal.correlate(weights, other, "valid") for other in (kernel, x)], exact=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: signal.convolve(np.ones(4), np.ones((2, 2))), "same dimensionality"),
        (lambda: signal.convolve([], [1]), "cannot be empty"),
        (lambda: signal.convolve([1], [1], "middle"), "mode must be"),
        (lambda: signal.correlate([1], [1], method="quick"), "method must be"),
        (lambda: signal.convolve(np.ones((2, 5)), np.ones((3, 3)), "valid"), "at least as large"),
        (lambda: signal.fftconvolve(np.ones((2, 5)), np.ones((3, 3)), axes=1), "do not broadcast"),
        (lambda: signal.convolve2d(np.ones(4), np.ones((2, 2))), "must be 2-D"),
        (lambda: signal.convolve2d([[1]], [[1]], boundary="edge"), "boundary must be"),
        (lambda: signal.convolve2d([[1]], [[1]], fillvalue=1j), "fillvalue"),
        (lambda: signal.convolve_separable([[1]], [[1]], [1]), "must be vectors"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=rf"signal\.\w+: .*{message}"):
        call()
