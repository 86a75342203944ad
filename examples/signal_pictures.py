"""Draws the pictures of docs/signal.md and docs/sparse.md.

python examples/signal_pictures.py docs/pictures
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import ndfuse as nf
from ndfuse import signal, sparse


def draw_signal(filtering, interpolation, spectrogram):
    rng = nf.random.default_rng(0)
    noisy = nf.sign(nf.sin(nf.linspace(0, 9, 200))) + rng.normal(0, 0.2, 200)
    filtering.plot(noisy, color="0.8")
    filtering.plot(signal.lfilter([0.1], [1, -0.9], noisy), label="lfilter")
    filtering.plot(signal.medfilt(noisy, 15), label="medfilt")
    filtering.legend(loc="lower left")

    samples, positions = nf.asarray([0.0, 2, 1, 4, 3]), nf.linspace(0, 4, 200)
    for method in ("nearest", "linear", "cubic_spline"):
        interpolation.plot(positions, signal.interp1d(samples, positions, method), label=method)
    interpolation.plot(samples, "ko")
    interpolation.legend()

    time = nf.linspace(0, 1, 8000)
    chirps = nf.sin(10_000 * time**2) + nf.sin(12_000 * time + 300 * nf.sin(15 * time))
    spectrogram.imshow(abs(signal.stft(chirps, 128, window=signal.hann(128, sym=False))), origin="lower", aspect="auto")
    spectrogram.set_title("stft")


def draw_sparse(pattern, solution, side=12):
    """The Laplacian of a square grid, and a point of heat after some steps of diffusion."""
    is_neighbour = nf.arange(1, side * side) % side > 0
    upper = sparse.diags_array([is_neighbour, 1], offsets=[1, side])
    laplacian = upper + upper.T - 4 * sparse.eye_array(side * side)
    pattern.imshow(laplacian.toarray()[:40, :40], cmap="RdBu", vmin=-2, vmax=2)
    pattern.set_title("a corner of the Laplacian")
    heat = nf.zeros(side * side)
    heat[4 * side + 7] = 1
    for _ in range(12):
        heat += 0.2 * (laplacian @ heat)
    solution.imshow(heat.reshape(side, side))
    solution.set_title("heat, after 12 products")


def main(folder):
    for name, draw, panes in (("signal", draw_signal, 3), ("sparse", draw_sparse, 2)):
        figure = Figure((3.2 * panes, 2.6), dpi=72, layout="tight")
        draw(*figure.subplots(1, panes))
        figure.savefig(Path(folder) / f"{name}.png")


if __name__ == "__main__":
    main(sys.argv[1])
