"""The CPU's own Fourier transforms, against NumPy's in higher precision."""

import numpy as np
import pytest
from processors import beside_unreadable_page, running_as

import ndfuse as nf
from ndfuse._backends.cpu import fourier
from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._runtime.backends import HOST

pytestmark = pytest.mark.cpu_only

KINDS = ["fft", "ifft", "rfft", "irfft"]
FACTORS = [2, 2, 2, 2, 3, 3, 4, 5, 7, 8, 11, 13, 61, 251]


@pytest.fixture(params=["AVX-512", "AVX2"])
def wide_vectors(request):
    with running_as(request.param):
        yield


def check(rng, kind, shape, axes, precision, norm=None):
    """`shape` is the signal's. The operand is a view in any order, which ends beside memory that faults."""
    lengths, shape = tuple(shape[k] for k in axes), list(shape)
    if kind == "irfft":
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    is_real = kind == "rfft" or (kind != "irfft" and rng.random() < 0.3)
    values = rng.standard_normal(shape) + (0 if is_real else 1j * rng.standard_normal(shape))
    order, flips = rng.permutation(len(shape)), tuple(np.flatnonzero(rng.random(len(shape)) < 0.3))
    stored = values.astype(precision if is_real else precision.upper()).transpose(order)
    x = np.flip(beside_unreadable_page(stored, at_end=rng.random() < 0.5).transpose(np.argsort(order)), flips)
    before = x.copy()
    got = fourier.transform(HOST, (HostBuffer(x), None), kind, axes, lengths, norm).host
    want = getattr(np.fft, f"{kind}n")(x.astype("g" if is_real else "G"), lengths, axes, norm)
    assert (got.shape, got.dtype.kind, got.real.dtype) == (want.shape, want.dtype.kind, np.dtype(precision))
    assert np.linalg.norm(got - want) <= 4 * np.finfo(precision).eps * np.linalg.norm(want)
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("seed", range(40))
def test_random_transforms(wide_vectors, seed):
    rng = np.random.default_rng(seed)
    for kind in KINDS:
        while True:
            rank = rng.integers(1, 5)
            shape = [int(np.prod(rng.choice(FACTORS, rng.integers(0, 8 - rank)))) for _ in range(rank)]
            axes = tuple(int(k) for k in rng.permutation(rank)[: rng.integers(1, rank + 1)])
            if 2 * fourier.MIN_SIZE <= np.prod(shape, dtype=float) < 100_000 and all(shape[k] > 2 for k in axes):
                break
        check(rng, kind, shape, axes, str(rng.choice(["f", "d"])), rng.choice([None, "ortho", "forward", "backward"]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1 << 15,), (3**9,), (2 * 3**8,), (251 * 16,), (8192, 9), (10_000, 9), (3, 700)])
def test_long_and_short_lines(wide_vectors, rng, kind, shape):
    check(rng, kind, shape, (0,), "d")


@pytest.mark.parametrize("shape", [(40, 1000), (1, 44_100), (2, 1 << 15), (300, 6)])
def test_real_signal_has_real_ends_to_its_spectrum(rng, shape):
    spectrum = np.asarray(nf.fft.rfft(nf.asarray(rng.standard_normal(shape))))
    assert not spectrum[:, [0, -1]].imag.any()


@pytest.mark.parametrize("shape", [(100, 501), (1, 40_001)])
def test_inverse_ignores_imaginary_parts_that_a_real_signal_lacks(rng, shape):
    spectrum = rng.standard_normal(shape) + 0j
    want = np.fft.irfft(spectrum)
    spectrum.imag[:, [0, -1]] = 1e200
    np.testing.assert_allclose(nf.fft.irfft(nf.asarray(spectrum)), want, atol=1e-14)


@pytest.mark.parametrize("kind", KINDS)
def test_no_line_affects_another(rng, kind):
    x = rng.standard_normal((101, 401 if kind == "irfft" else 400))
    want = np.asarray(getattr(nf.fft, kind)(nf.asarray(x)))
    x[1::2] = np.nan
    np.testing.assert_array_equal(getattr(nf.fft, kind)(nf.asarray(x))[::2], want[::2])


def test_large_transforms_need_no_library(wide_vectors, monkeypatch, rng):
    x = rng.standard_normal((300, 256))
    want = np.fft.fft2(x)
    monkeypatch.delattr(np.fft, "fft")
    monkeypatch.delattr(np.fft, "rfft")
    np.testing.assert_allclose(nf.fft.fft2(nf.asarray(x)), want, atol=1e-10)


def test_length_with_a_large_prime_factor_is_left_to_the_library(rng):
    x = rng.standard_normal((2 * 257, 100))
    np.testing.assert_allclose(nf.fft.fft2(nf.asarray(x)), np.fft.fft2(x), atol=1e-10)


@pytest.mark.parametrize("kind", ["fft", "ifft"])
@pytest.mark.parametrize(("shape", "dtype"), [((44_100,), "f"), ((3**10,), "d"), ((100, 500), "d")])
def test_opposite_frequencies_of_a_real_signal_agree_exactly(rng, kind, shape, dtype):
    """Or the first of two equal peaks would be a matter of chance."""
    spectrum = np.asarray(getattr(nf.fft, kind)(nf.asarray(rng.standard_normal(shape).astype(dtype))))[..., 1:]
    np.testing.assert_array_equal(spectrum, spectrum[..., ::-1].conj())
