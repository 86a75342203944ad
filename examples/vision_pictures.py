"""Draws the pictures of docs/vision.md and docs/viz.md. It needs Matplotlib, and scikit-image for its photographs.

The astronaut, Eileen Collins, is by NASA and in the public domain. The camera operator is by Lav Varshney, CC0.
"""

from pathlib import Path

import numpy as np
from skimage import data

import ndfuse as nf
from ndfuse import vision


def corners(path):
    photo = nf.asarray(data.camera()[60:310, 150:400])
    found = {"fast": vision.fast(photo), "harris": vision.harris(photo), "susan": vision.susan(photo)}
    with nf.viz.Window(720, 262, grid=(1, 3), record=path) as window:
        for place, (name, features) in enumerate(found.items()):
            window[place].image(photo, name)
            window[place].scatter(features[:60].points, marker="plus", color="red")
        window.show()


def matches(path):
    """Some of SIFT's matches with a turned copy, and the photo's outline under the homography that they give."""
    photo = nf.image.rgb2gray(nf.asarray(data.astronaut()))
    cos, sin, side = 0.7 * np.cos(0.5), 0.7 * np.sin(0.5), len(photo)
    matrix = np.array([[cos, -sin, 185], [sin, cos, 12], [0, 0, 1]])
    turned = nf.image.warp(photo, np.linalg.inv(matrix))

    (before, first), (after, second) = vision.sift(photo), vision.sift(turned)
    pairs = vision.match_descriptors(first, second, max_ratio=0.8)
    starts, ends = before.points[pairs[:, 0]], after.points[pairs[:, 1]]
    found = vision.find_homography(starts, ends)
    outline = nf.asarray([[0, 0, 1], [side, 0, 1], [side, side, 1], [0, side, 1], [0, 0, 1]]) @ found.matrix.T

    with nf.viz.Window(600, 300, record=path) as window:
        pane, shift = window[0], nf.asarray([side, 0])
        pane.image(nf.hstack([photo, turned]))
        pane.plot(outline[:, :2] / outline[:, 2:] + shift, color="cyan")
        for start, end in zip(starts[found.inliers][:160:16], ends[found.inliers][:160:16], strict=True):
            pane.plot(nf.stack([start, end + shift]), color="yellow")
        window.show()


def panes(path):
    x, y = nf.meshgrid(nf.linspace(-2, 2, 120), nf.linspace(-2, 2, 120))
    height = x * nf.exp(-x * x - y * y)
    points = nf.random.default_rng(0).normal(size=(300, 2))
    with nf.viz.Window(840, 500, grid=(2, 3), record=path) as window:
        window[0, 0].image(height, "image", cmap="inferno")
        window[0, 1].plot(x[0], height[60], title="plot")
        window[0, 2].scatter(points, title="scatter")
        window[1, 0].hist(nf.histogram(points, 20, (-4, 4))[0], -4, 4, "hist")
        window[1, 1].surface(x, y, height, title="surface")
        window[1, 2].vector_field(*(grid[5::11, 5::11] for grid in (x, y, -y, x)), title="vector_field")
        window.show()


def main(folder=Path(__file__).parents[1] / "docs" / "pictures"):
    corners(folder / "vision-corners.png")
    matches(folder / "vision-matches.png")
    panes(folder / "viz-panes.png")


if __name__ == "__main__":
    main()
