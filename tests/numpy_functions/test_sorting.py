"""Sorting, searching and sets."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf

pytestmark = pytest.mark.usefixtures("any_mode")


def tied(rng, shape):
    return rng.choice([-np.inf, -2.0, -0.0, 0.0, 0.5, 3.0, np.inf, np.nan], shape)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "complex64"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 1500), -1), ((1500, 2), 0), ((40, 40), 0), ((400, 3), 1), ((3, 7), None), ((0, 3), 0)]
)
def test_sorts_are_stable_by_default(rng, dtype, shape, axis):
    x = tied(rng, shape).astype(dtype)
    order = np.argsort(x, axis, stable=True)
    assert_same(nf.argsort(x, axis), order)
    assert_same(nf.sort(x, axis), np.take_along_axis(x, order, axis))


def test_long_sorts_of_integers_and_of_distinct_numbers(rng):
    for x in (rng.integers(-9, 9, 20_000), rng.random(20_000)):
        assert_same(nf.argsort(x), np.argsort(x, stable=True))
        assert_same(nf.sort(x, kind="quicksort"), np.sort(x))


def test_descending_keeps_the_order_of_ties(rng):
    x = rng.integers(5, size=(9, 4))
    order = np.argsort(-x, 0, stable=True)
    assert_same(nf.argsort(x, axis=0, descending=True), order)
    assert_same(nf.sort(x, axis=0, descending=True), -np.sort(-x, 0))
    values = rng.random(x.shape)
    assert_same(nf.sort_by_key(x, values, 0, descending=True), [np.take_along_axis(y, order, 0) for y in (x, values)])


def test_bfloat16_sorts_nan_last():
    x = nf.asarray([2.0, np.nan, -1.0, 0.5], dtype=nf.bfloat16)
    assert_same(nf.sort(x).astype("float32"), np.float32([-1, 0.5, 2, np.nan]))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("k", "axis"), [(0, 1), (3, 0), (4, 1), (11, 1)])
def test_top_k_matches_torch(rng, k, axis, largest):
    torch = pytest.importorskip("torch")
    x = rng.random((6, 11))
    x[2, 3] = np.nan
    want = [part.numpy() for part in torch.topk(torch.from_numpy(x), k, axis, largest)]
    assert_same(nf.top_k(x, k, axis, largest=largest), want)


def test_top_k_takes_numpys_arguments(rng):
    x = rng.random((6, 11))
    order = np.argsort(x, None)[:3]
    assert_same(nf.top_k(x, 3, axis=None, mode="smallest", sorted=False), (x.flat[order], order))


def test_stable_top_k_takes_the_first_of_equals():
    assert_same(nf.top_k([1, 5, 1, 5, 1], 3, stable=True).indices, np.array([1, 3, 0]))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [1, 13, 64, 1025, 300_001])
def test_search_of_many_values(rng, length, side):
    agree(lambda xp, table, x: xp.searchsorted(table, x, side), np.sort(tied(rng, length)), tied(rng, 70_000))


def test_partitions(rng):
    x = rng.permutation(60).reshape(20, 3)
    ordered = np.sort(x, 0)
    for got in (
        np.asarray(nf.partition(x, (4, -3), 0)),
        np.take_along_axis(x, np.asarray(nf.argpartition(x, (4, -3), 0)), 0),
    ):
        for part in (slice(4), slice(4, 5), slice(5, 17), slice(17, 18), slice(18, None)):
            np.testing.assert_array_equal(np.sort(got[part], 0), ordered[part])


PROGRAMS = {
    "lexsort": lambda xp, x, n: (xp.lexsort((x, n)), xp.lexsort(n.reshape(2, 5, 6), axis=0)),
    "sort_complex": lambda xp, x, n: (xp.sort_complex(n), xp.sort_complex(n.astype("int8"))),
    "search": lambda xp, x, n: [xp.searchsorted(xp.sort(x), x.reshape(6, 10), side) for side in ("left", "right")],
    "search one": lambda xp, x, n: (xp.searchsorted(n, 2.5, sorter=xp.argsort(n)), xp.searchsorted(n[:0], n)),
    "unique": lambda xp, x, n: (xp.unique(n), xp.unique(x + 1), xp.unique(n > 2), xp.unique(3)),
    "unique options": lambda xp, x, n: xp.unique(x.reshape(6, 10), True, True, True),
    "unique nan": lambda xp, x, n: xp.unique(x + 1, return_counts=True, equal_nan=False),
    "unique rows": lambda xp, x, n: xp.unique(n.reshape(30, 2) % 3, True, True, True, axis=0),
    "unique slabs": lambda xp, x, n: xp.unique(n.reshape(2, 15, 2) % 2, return_inverse=True, axis=1),
    "unique empty": lambda xp, x, n: (xp.unique(x[:0], True, True, True), xp.unique(xp.zeros((3, 0)), axis=0)),
    "standard": lambda xp, x, n: (xp.unique_all(x), xp.unique_inverse(n), xp.unique_counts(n).counts),
    "standard values": lambda xp, x, n: xp.sort(xp.unique_values(x + 1)),
    "isin": lambda xp, x, n: (xp.isin(x, [0, np.nan, 3]), xp.isin(n, x, invert=True), xp.isin(2, n), xp.isin(n, [])),
    "union": lambda xp, x, n: xp.union1d(x + 1, n.reshape(6, 10)),
    "intersect": lambda xp, x, n: (xp.intersect1d(x + 1, n), xp.intersect1d(n, x + 1, return_indices=True)),
    "difference": lambda xp, x, n: (xp.setdiff1d(n, x), xp.setdiff1d([5, 1, 3], [1], assume_unique=True)),
    "xor": lambda xp, x, n: (xp.setxor1d(n, x + 1), xp.setxor1d(n[:0], n[:0])),
}

MISTAKES = [
    (np.exceptions.AxisError, lambda: nf.sort(nf.asarray(1.0))),
    (ValueError, lambda: nf.sort([1], kind="bubble")),
    (ValueError, lambda: nf.argsort([1], kind="stable", stable=True)),
    (ValueError, lambda: nf.sort([1], order="field")),
    (ValueError, lambda: nf.partition([1, 2], 2)),
    (TypeError, lambda: nf.argpartition([1, 2], 0.5)),
    (ValueError, lambda: nf.lexsort([[1, 2], [1]])),
    (ValueError, lambda: nf.top_k([1, 2], 3)),
    (ValueError, lambda: nf.top_k([1, 2], 1, mode="least")),
    (ValueError, lambda: nf.sort_by_key([1, 2], [1])),
    (ValueError, lambda: nf.searchsorted([[1]], 1)),
    (ValueError, lambda: nf.searchsorted([1], 1, side="middle")),
    (ValueError, lambda: nf.searchsorted([1, 2], 1, sorter=[0, 2])),
    (np.exceptions.AxisError, lambda: nf.unique([1], axis=1)),
    (ValueError, lambda: nf.isin([1], [1], kind="hash")),
]


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_numpy(rng, name):
    agree(PROGRAMS[name], tied(rng, 60), rng.integers(7, size=60))


@pytest.mark.parametrize(("error", "mistake"), MISTAKES)
def test_mistakes(error, mistake):
    with pytest.raises(error) as caught:
        mistake()
    assert isinstance(caught.value, nf.Error)


@pytest.mark.parametrize("shape", [(2, 1500), (1000, 4)])
def test_a_stable_sort_keeps_the_signs_of_nans(rng, shape):
    x = np.copysign(tied(rng, shape), rng.choice([-1, 1], shape))
    assert_same(nf.signbit(nf.sort(x)), np.signbit(np.sort(x, stable=True)))
