"""`ndfuse.fft` against NumPy."""

import subprocess
import sys

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
SEVERAL_AXES = ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"]


def signal(rng, name, shape):
    return rng.standard_normal(shape) + (0 if name.startswith(("r", "ih")) else 1j * rng.standard_normal(shape))


def test_it_has_all_of_numpy():
    assert set(nf.fft.__all__) == set(np.fft.__all__)


@pytest.mark.parametrize("name", ONE_AXIS)
def test_along_one_axis(any_mode, rng, name):
    def program(xp, x):
        f = getattr(xp.fft, name)
        return f(x), f(x, 4, 0, "ortho"), f(x, 17, norm="forward"), f(x[::-1].T, norm="backward"), f(x[:0])

    agree(program, signal(rng, name, (6, 7)), exact=False)


@pytest.mark.parametrize("name", SEVERAL_AXES)
def test_over_several_axes(any_mode, rng, name):
    def program(xp, x):
        f = getattr(xp.fft, name)
        return f(x), f(x, (9, 3), (2, 0), "ortho"), f(x, (-1, 4), (0, 1), "forward"), f(x, (4, 3), (1, 1))

    agree(program, signal(rng, name, (4, 5, 6)), exact=False)


@pytest.mark.parametrize("name", ["fftn", "ifftn"])
@pytest.mark.parametrize(
    ("shape", "axes", "norm"),
    [((191, 400), (0, 1), None), ((3, 4, 5), (2, 0), "forward"), ((1, 2), (0, 1), None), ((40_001,), (0,), "ortho")],
)
def test_real_signal_has_a_whole_spectrum(rng, name, shape, axes, norm):
    agree(lambda xp, x: getattr(xp.fft, name)(x, axes=axes, norm=norm), rng.standard_normal(shape), exact=False)


def test_gradient_through_the_spectrum_of_a_real_signal(rng):
    x, weights = rng.standard_normal((6, 7)), signal(rng, "fft", (6, 7))
    got = nf.grad(lambda x: (nf.fft.fft2(x) * nf.asarray(weights)).real.sum())(nf.asarray(x))
    np.testing.assert_allclose(got, np.fft.fft2(weights).real, atol=1e-9)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_lines_shared_among_threads(rng, name):
    with nf.config.override(num_threads=3):
        agree(lambda xp, x: getattr(xp.fft, name)(x), signal(rng, name, (5, 203, 101)), exact=False)


def test_lengths_alone_name_the_last_axes(rng):
    x = rng.standard_normal((4, 5, 6))
    with pytest.deprecated_call():
        assert_same(nf.fft.fftn(x, (3, 4)), np.fft.fftn(x, (3, 4), (1, 2)), exact=False)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32"])
def test_dtypes(any_mode, dtype):
    agree(lambda xp, x: [getattr(xp.fft, name)(x) for name in ONE_AXIS], np.arange(8).astype(dtype), exact=False)


def test_out_may_be_the_input(any_mode, rng):
    def program(xp, x):
        assert xp.fft.fft(x, out=x) is x
        return x

    agree(program, signal(rng, "fft", 8), exact=False)


def test_threads_change_no_bit(rng):
    x, results = nf.asarray(rng.standard_normal((201, 333))), []
    for threads in (1, 3):
        with nf.config.override(num_threads=threads):
            results.append(np.asarray(nf.fft.rfft2(x)))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(any_mode, rng, n):
    def program(xp, x):
        f = xp.fft
        return f.fftfreq(n), f.fftfreq(n, 0.3), f.rfftfreq(n, d=2), f.fftshift(x), f.ifftshift(x), f.fftshift(x, 0)

    agree(program, rng.standard_normal((n, 5)))
    assert_same(nf.fft.fftfreq(n, dtype=nf.float32), np.fft.fftfreq(n).astype("float32"))


@pytest.mark.parametrize(
    ("error", "name", "arguments"),
    [
        (ValueError, "fft", [np.ones(4), 0]),
        (ValueError, "fft", [np.ones(0)]),
        (ValueError, "irfft", [np.ones(1)]),
        (ValueError, "hfft", [np.ones(4), None, -1, "both"]),
        (ValueError, "fftn", [np.ones((2, 2)), (2,), (0, 1)]),
        (ValueError, "fftfreq", [2.5]),
        (IndexError, "fft2", [np.ones(4)]),
        (TypeError, "rfft", [np.ones(4, complex)]),
        (TypeError, "fft", [np.ones(4), 2.5]),
    ],
)
def test_bad_input_raises_as_in_numpy(error, name, arguments):
    with pytest.raises(error):
        getattr(np.fft, name)(*arguments)
    with pytest.raises(error, match=f"^{name}: ") as caught:
        getattr(nf.fft, name)(*arguments)
    assert isinstance(caught.value, nf.Error)


def test_double_precision_does_not_import_scipy():
    code = "import sys, ndfuse as nf; nf.eval(nf.fft.fft2(nf.ones((200, 200)))); sys.exit('scipy.fft' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
