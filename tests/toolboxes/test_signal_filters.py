"""Recursive filters, interpolation, windows and spectrograms, beside SciPy and PyTorch."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from skimage import data

import ndfuse as nf
from ndfuse import signal

B, A = scipy.signal.butter(3, 0.3)
SOS = scipy.signal.butter(5, 0.2, output="sos")


def assert_close(got, want, tolerance=1e-12):
    for ours, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        assert isinstance(ours, nf.Array)
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=0, atol=tolerance, strict=True)


def agrees(name, *arguments, **options):
    assert_close(getattr(signal, name)(*arguments, **options), getattr(scipy.signal, name)(*arguments, **options))


@pytest.mark.parametrize(("taps", "poles"), [(5, 1), (2, 4), (14, 2)], ids=["finite", "recursive", "high order"])
def test_lfilter_with_delays_along_an_axis(rng, taps, poles):
    b, a = rng.normal(size=taps), np.r_[2, rng.uniform(-0.4, 0.4, poles - 1)]
    x = rng.normal(size=(30, 3))
    agrees("lfilter", b, a, x, 0, rng.normal(size=(max(taps, poles) - 1, 3)))
    agrees("lfilter", b, a, x[:, 0])


def test_lfilter_takes_a_stack_of_filters(rng):
    b, a, x = rng.normal(size=(4, 3)), np.c_[np.ones(4), rng.uniform(-0.4, 0.4, (4, 2))], rng.normal(size=(4, 20))
    assert_close(signal.lfilter(b, a, x), np.array(list(map(scipy.signal.lfilter, b, a, x))))
    assert_close(signal.lfilter(b, 1, x[0]), np.array([scipy.signal.lfilter(row, 1, x[0]) for row in b]))


def test_float32_stays_float32(rng):
    b, a, x = (y.astype("float32") for y in (B, A, rng.normal(size=40)))
    assert_close(signal.lfilter(b, a, x), scipy.signal.lfilter(b, a, x), 1e-6)


def test_lfilter_has_derivatives_in_every_argument(rng):
    point = B, A, rng.normal(size=12)
    moves, step = [rng.normal(size=x.shape) for x in point], 1e-6
    gradients = nf.grad(lambda *inputs: (signal.lfilter(*inputs) ** 2).sum(), (0, 1, 2))(*point)
    ahead, behind = (
        (scipy.signal.lfilter(*(x + h * move for x, move in zip(point, moves, strict=True))) ** 2).sum()
        for h in (step, -step)
    )
    slope = sum(float(g @ move) for g, move in zip(gradients, moves, strict=True))
    assert slope == pytest.approx((ahead - behind) / (2 * step), rel=1e-6)


def test_second_order_sections(rng):
    agrees("sosfilt", SOS, rng.normal(size=(25, 2)), 0, rng.normal(size=(3, 2, 2)))
    with nf.config.override(eager_below=1 << 20):
        agrees("sosfilt_zi", SOS)
        agrees("sosfiltfilt", SOS, rng.normal(size=(2, 40)))


@pytest.mark.parametrize("padtype", ["odd", "even", "constant", None])
def test_filtfilt(rng, padtype):
    with nf.config.override(eager_below=1 << 20):
        agrees("lfilter_zi", B, A)
        agrees("filtfilt", B, A, rng.normal(size=(40, 2)), axis=0, padtype=padtype)


def test_medfilt(rng):
    x = rng.normal(size=50)
    agrees("medfilt", x, 5)
    agrees("medfilt", data.astronaut()[:12, :14], (3, 1, 3))
    assert_close(signal.medfilt(x, 5, mode="reflect"), scipy.ndimage.median_filter(x, 5))


@pytest.mark.parametrize(("method", "order"), [("nearest", 0), ("linear", 1)])
def test_interpolation_matches_map_coordinates(rng, method, order):
    photo = data.camera()[100:120, 200:230] / 255
    rows, columns = np.r_[0, 19, 2.5, rng.uniform(-2, 21, 40)], np.r_[29, 0, 3.5, rng.uniform(-2, 31, 40)]
    want = scipy.ndimage.map_coordinates(photo, [rows, columns], order=order, cval=-1)
    assert_close(signal.interp2d(photo, rows, columns, method, fill_value=-1), want)
    want = np.array([scipy.ndimage.map_coordinates(line, [rows], order=order) for line in photo.T]).T
    assert_close(signal.interp1d(photo, 3 + rows / 2, method, axis=0, start=3, step=0.5), want)


def test_lower_and_cosine_interpolation():
    assert_close(signal.interp1d([2.0, 6, 1], [0.9, 1, 2, np.nan], "lower"), np.array([2.0, 6, 1, 0]))
    assert_close(signal.interp1d([2.0, 6, 1], [1 / 3, 0.5, 2], "cosine"), np.array([3.0, 4, 1]))


@pytest.mark.parametrize(("method", "degree", "margin"), [("bicubic", 3, 1), ("bicubic_spline", 2, 0)])
def test_cubic_methods_reproduce_polynomials(rng, method, degree, margin):
    def surface(y, x):
        return np.stack([(y / 3 - 1) ** degree * (x / 4) ** degree, y - x], -1)

    rows, columns = rng.uniform(margin, 6 - margin, (5, 1)), rng.uniform(margin, 8 - margin, 7)
    got = signal.interp2d(surface(*np.indices((7, 9))), rows, columns, method, axes=(0, 1))
    assert_close(got, surface(rows, columns))


def test_interpolation_has_derivatives():
    of_values, of_positions = nf.grad(lambda *a: signal.interp1d(*a).sum(), (0, 1))(
        nf.asarray([1.0, 4, 2]), nf.asarray([0.25, 2, 7])
    )
    assert (of_values.tolist(), of_positions.tolist()) == ([0.75, 0.25, 1], [3, -2, 0])


def test_windows():
    assert_close(signal.hann(8, sym=False), np.hanning(9)[:-1])
    assert_close(signal.get_window(("kaiser", 5), 9, fftbins=False), np.kaiser(9, 5))
    for name in set(signal.windows.__all__) - {"get_window"}:
        arguments = (7, 0.6) if name in ("gaussian", "kaiser", "tukey") else (7,)
        want = getattr(scipy.signal.windows, name)(*arguments, sym=False).astype("float32")
        assert_close(getattr(signal, name)(*arguments, sym=False, dtype=nf.float32), want)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hop_length": 5, "win_length": 11, "window": np.hamming(11), "normalized": True},
        {"hop_length": 7, "center": False, "onesided": False, "window": np.hamming(16)},
    ],
    ids=["plain", "short window", "uncentred"],
)
@pytest.mark.filterwarnings("ignore:A window was not provided")
def test_stft_and_its_inverse_match_pytorch(rng, options):
    import torch

    x, theirs = rng.normal(size=(2, 100)), {k: torch.tensor(v) if k == "window" else v for k, v in options.items()}
    want = torch.stft(torch.tensor(x), 16, **theirs, return_complex=True)
    assert_close(signal.stft(x, 16, **options), want.numpy())
    edited = want * torch.tensor(rng.normal(size=want.shape))
    assert_close(signal.istft(edited.numpy(), 16, **options), torch.istft(edited, 16, **theirs).numpy())


def test_stft_as_pairs_and_back_to_a_length(rng):
    x, window = rng.normal(size=61).astype("float32"), signal.hann(16, sym=False)
    spectra = signal.stft(x, 16, window=window, pad_mode="constant")
    pairs = signal.stft(x, 16, window=window, pad_mode="constant", return_complex=False)
    assert_close(pairs[..., 0] + 1j * pairs[..., 1], np.asarray(spectra), 0)
    assert_close(signal.istft(spectra, 16, window=window, length=61), x, 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: signal.lfilter([1], [0, 1], [1.0]), "cannot be 0"),
        (lambda: signal.lfilter([], [1], [1.0]), "at least one"),
        (lambda: signal.lfilter(B, A, [1.0], zi=[0, 0]), r"shape \(3,\)"),
        (lambda: signal.sosfilt(np.ones((2, 5)), [1.0]), "sections, 6"),
        (lambda: signal.sosfilt(SOS * 2, [1.0]), "all ones"),
        (lambda: signal.filtfilt(B, A, np.ones(12)), "longer than padlen"),
        (lambda: signal.filtfilt(B, A, np.ones(50), method="gust"), "only method='pad'"),
        (lambda: signal.medfilt(np.ones(9), 4), "odd"),
        (lambda: signal.interp1d([1.0], [0], "quintic"), "method must be"),
        (lambda: signal.interp2d(np.ones((0, 2)), 0, 0), "no samples"),
        (lambda: signal.get_window("nonesuch", 4), "nonesuch"),
        (lambda: signal.stft(np.ones(8), 16), "9 or more samples"),
        (lambda: signal.stft(np.ones(64), 16, window=np.ones(8)), "win_length 16"),
        (lambda: signal.istft(np.ones((9, 4), complex), 16, 20), "no window covers"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with nf.config.override(eager_below=1 << 20), pytest.raises(ValueError, match=rf"signal\.\w+: .*{message}"):
        call()


def test_the_example_draws_the_manuals_pictures(tmp_path):
    root = Path(__file__).parents[2]
    with nf.config.override(eager_below=1 << 20):
        runpy.run_path(str(root / "examples" / "signal_pictures.py"))["main"](tmp_path)
    drawn = {path.name for path in tmp_path.iterdir()}
    assert drawn == {"signal.png", "sparse.png"} and drawn <= {path.name for path in (root / "docs/pictures").iterdir()}
