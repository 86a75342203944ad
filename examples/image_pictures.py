"""Draw the pictures of docs/image.md, each a row of small panels.

    python examples/image_pictures.py [FOLDER]

The photographs come with scikit-image: the astronaut Eileen Collins (NASA, public domain), the cameraman
(Lav Varshney, CC0) and Greek coins from Pompeii (Brooklyn Museum, no known copyright restrictions).
"""

import sys
from pathlib import Path

from skimage import data

import ndfuse as nf
from ndfuse import image

SIDE = 160


def small(photograph):
    side = min(photograph.shape[:2])
    return image.resize(image.img_as_float32(photograph[:side, :side]), (SIDE, SIDE))


def filters():
    noisy = small(data.astronaut()) + nf.random.default_rng(0).normal(0, 0.06, (SIDE, SIDE, 3))
    return [
        noisy,
        image.gaussian_filter(noisy, (1.5, 1.5)),
        image.median_filter(noisy, (5, 5)),
        image.bilateral(noisy, 7, 0.3, 2),
        image.mean_shift(noisy, 3, 0.25),
    ]


def geometry():
    x = small(data.astronaut())
    return [
        image.rotate(x, 25),
        image.rotate(x, 25, mode="reflect"),
        image.skew(x, (0.3, 0)),
        image.warp(x, [[1.4, 0.5, -40], [0, 2, -10], [0, 0.005, 1]]),
        image.resize(image.resize(x, (20, 20)), (SIDE, SIDE), "nearest"),
    ]


def regions():
    x = small(data.coins())
    coins = image.opening(x - image.opening(x, 35) > 0.15, 3)
    labels, _ = image.label(image.closing(coins, 3))
    colours = image.hsv2rgb(nf.stack([labels * 0.38 % 1, nf.full(x.shape, 0.6), labels > 0], -1))
    return [x, image.equalize_hist(x), image.sobel(x, magnitude="l2") / 2, image.canny(x, 1.5), colours]


def restoration():
    x, psf = small(data.camera()), image.gaussian_kernel(9, 1.5)
    blurred = image.convolve(x, psf)
    return [
        blurred,
        image.richardson_lucy(blurred, psf),
        image.landweber(blurred, psf, 200),
        image.inverse_deconvolve(blurred, psf, 1e-4),
        image.anisotropic_diffusion(x, iterations=30),
    ]


def main(folder=Path(__file__).parents[1] / "docs" / "pictures"):
    folder.mkdir(exist_ok=True)
    for draw in (filters, geometry, regions, restoration):
        panels = [image.img_as_float32(x if x.ndim == 3 else image.gray2rgb(x)) for x in draw()]
        row = nf.concatenate([nf.pad(x, {1: (0, 4)}, constant_values=1) for x in panels], 1)[:, :-4]
        nf.io.imsave(folder / f"image-{draw.__name__}.jpg", nf.clip(row, 0, 1), quality=85)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
