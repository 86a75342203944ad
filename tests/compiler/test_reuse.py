"""Kernels that need values many times over: rows that are kept in scratch memory, repacked operands and their tiles."""

import numpy as np
import pytest
from oracle import agree, assert_same
from processors import TARGETS, running_as

import ndfuse as nf

pytestmark = pytest.mark.cpu_only


def distances(xp, points, centres):
    return xp.sum((points[:, None] - centres) ** 2, axis=-1)


def second_nearest(xp, d):
    return xp.min(xp.where(d > xp.min(d, axis=1, keepdims=True), d, 30_000), axis=1)


def three_passes(xp, d):
    shifted = d - xp.min(d, axis=1, keepdims=True)
    return xp.sum(shifted == xp.max(shifted, axis=1, keepdims=True), axis=1) + xp.max(d, axis=1)


FOLDS = {
    "none": lambda xp, d: d,
    "argmin": lambda xp, d: xp.argmin(d, axis=1),
    "argmax of a test": lambda xp, d: xp.argmax(d % 7 == 3, axis=1),
    "second nearest": second_nearest,
    "three passes": three_passes,
    "excess": lambda xp, d: d - xp.min(d, axis=1, keepdims=True),
}
# Points, centres and features. Lanes go to each of them in some, and the last has rows too long to be kept.
SIZES = [(2051, 13, 8), (1030, 21, 27), (37, 301, 100), (17, 19, 515), (9, 4001, 33), (18, 17_001, 10)]


def operands(rng, size, dtype):
    """Small whole numbers, so that sums are exact and ties are common."""
    return [rng.integers(-2, 3, (n, size[2])).astype(dtype) for n in size[:2]]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", FOLDS)
def test_folds_of_distances(rng, name, size):
    dtype = ["float32", "int32", "float64"][(len(name) + size[2]) % 3]
    agree(lambda xp, *x: FOLDS[name](xp, distances(xp, *x)), *operands(rng, size, dtype))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("size", SIZES[1:4])
def test_nearest_centre_with_nans_at_every_vector_width(rng, target, size):
    points, centres = operands(rng, size, "float32")
    points[3, 1], points[5, 0], centres[7, 0] = np.nan, np.inf, np.inf
    with running_as(target):
        agree(lambda xp, *x: xp.argmin(distances(xp, *x), axis=1), points, centres)


@pytest.mark.parametrize("size", SIZES[:4])
def test_argmin_computes_each_distance_once(rng, choices, size):
    nf.eval(nf.argmin(distances(nf, *map(nf.asarray, operands(rng, size, "float32"))), axis=1))
    assert any(op.kind == "recall" for op in choices[-1].kernel.ops)


@pytest.mark.parametrize("size", [(2000, 1000, 32), (1024, 1024, 64), (50, 20_000, 40)])
def test_pairwise_results_are_stored_densely_and_their_operand_stays_in_cache(rng, choices, size):
    nf.eval(distances(nf, *map(nf.asarray, operands(rng, size, "float32"))))
    column = choices[-1].parallel[-1]
    assert list(choices[-1].vector_axes) == [column]
    assert choices[-1].tiling().sizes(size[:2])[-1] * size[2] * 4 <= 1 << 15
    (copy,) = (op.at for op in choices[-1].loads.values() if op.at.coefficient(column))
    assert max(factor for _, factor in copy.terms) * 4 % 128 == 64


@pytest.mark.parametrize("shape", [(40, 333), (17, 3, 1030), (16, 20_000)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_row_that_is_kept_between_passes(rng, dtype, shape):
    def program(xp, x):
        def costly():
            return xp.sqrt(xp.abs(xp.roll(x, 5, 0) / 3)) / 7 + x

        return costly() - xp.max(costly(), axis=-1, keepdims=True)

    agree(program, rng.standard_normal(shape).astype(dtype), exact=False)


@pytest.mark.parametrize(
    ("count", "features", "dtype"),
    [
        (20_001, 10, "float32"),
        (20_001, 16, "float32"),
        (20_001, 21, "int64"),
        (2001, 70, "float32"),
        (2001, 80, "float32"),
        (2001, 71, "int64"),
    ],
)
def test_operand_is_made_dense_along_the_vector_axis(rng, choices, count, features, dtype):
    def program(xp, points, centres):
        return xp.min(xp.sum((points[:, None] - centres[::-1]) ** 2, axis=-1), axis=1)

    points, centres = (rng.integers(-9, 9, (n, features)).astype(dtype) for n in (count, 67))
    nearest = program(nf, nf.asarray(points), nf.asarray(centres))
    has_copy = "copy over" in nf.explain(nearest)
    assert_same(nearest, program(np, points, centres))
    assert has_copy or choices[-1].blocks  # which take rows of up to 64 elements
    assert has_copy or features <= 64
