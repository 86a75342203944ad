"""Arrays from shapes, ranges, grids and nested lists."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf

TABLE = np.arange(1.0, 13).reshape(3, 4)


def test_filled_arrays(any_mode):
    def program(xp, x):
        return (
            xp.zeros((2, 3), "int8", order="F"),
            xp.ones(()),
            xp.full((2, 4), x[0]),
            xp.full(3, 2.7, int),
            xp.full(3, True),
            xp.full(2, -0.0),
            xp.full(2, 2**63 + 1, xp.uint64),
            xp.full_like(x, 7, shape=5),
            xp.ones_like(x.T, dtype=bool),
            xp.zeros_like([[1, 2]]),
            xp.empty_like(x, shape=(0, 2)),
        )

    agree(program, TABLE)


@pytest.mark.parametrize(
    "arguments",
    [
        (7,),
        (0,),
        (-3, 20, 4),
        (5, 1),
        (5, -5, -3),
        (0.1, 9.7, 0.3),
        (-0.0, 5.0),
        (0.0, -5.0, -1.0),
        (1e-17, 7, 1.1),
        (0.3, 9, 0.7, "float32"),
        (0.3, 9, 0.7, "float16"),
        (0.5, 9, 1.5, int),
        (9, 0, -2, "uint8"),
        (np.float32(0.1), np.float32(4)),
        (np.int8(5),),
        (2**62, 2**62 + 5),
        (0, 1e-300, 1e300),
        (0, 2, 1, bool),
        (0, 4, 1, complex),
    ],
)
def test_arange_is_exact(any_mode, arguments):
    agree(lambda xp: xp.arange(*arguments))


def test_arange_of_our_scalars_and_keywords(any_mode):
    agree(lambda xp, x: (xp.arange(x[0, 0], x.max(), step=x[0, 2]), xp.arange(stop=4)), TABLE)


@pytest.mark.parametrize(
    ("ends", "options"),
    [
        ((0, 1), {}),
        ((-3.3, 7.1), {"num": 1001, "endpoint": False}),
        ((2, 3), {"num": 1}),
        ((2, 3), {"num": 0}),
        ((-7, 9), {"num": 6, "dtype": int}),
        ((0.1, 0.7), {"dtype": "float32"}),
        ((np.float32(0.1), 0.7), {}),
        ((0, 5e-323), {}),
        ((1, 2j), {"num": 5}),
        (([0, 1, 2], 2), {"num": 7, "axis": -1}),
        ((0.3, 11), {"retstep": True}),
    ],
)
def test_linspace_is_exact(any_mode, ends, options):
    agree(lambda xp: xp.linspace(*ends, **options))


def test_spaces_between_arrays(any_mode):
    def program(xp, x):
        return (
            xp.linspace(x.min(), x.max(), 9),
            xp.logspace(-1, 2, 7),
            xp.logspace(0, 2, 3, base=x[0], axis=1),
            xp.geomspace(x[0], 1000, 5, axis=1),
            xp.geomspace(-1, -256, 4, endpoint=False),
        )

    agree(program, TABLE, exact=False)
    assert nf.geomspace(3, 7000, 9).tolist()[::8] == [3, 7000]


@pytest.mark.parametrize("k", [-9, -1, 0, 2])
def test_matrices(any_mode, k):
    def program(xp, x):
        made = xp.eye(3, 5, k), xp.tri(4, 3, k), xp.diag(x[0], k), xp.diag(x, k), xp.diagflat(x[:2, :2], k)
        return *made, xp.tril(x * np.inf, k), xp.triu(x, k), xp.triu(x[0], k), xp.tril(xp.stack([x, x]), k)

    agree(program, TABLE)


def test_identity_and_vander(any_mode):
    agree(lambda xp, x: (xp.identity(3, int), xp.vander(x), xp.vander([2, 3], 4, True), xp.vander(x, 0)), TABLE[1] / 7)


def test_grids(any_mode):
    def program(xp, x):
        grids = xp.meshgrid(x[0], x[:, 0], [1, 2])
        grids[0][0] = -1
        return (
            x,
            grids,
            xp.meshgrid(x[0], x[:, 0], indexing="ij", sparse=True),
            xp.indices((2, 3)),
            xp.indices((2, 3), float, sparse=True),
            xp.fromfunction(lambda i, j, scale: i * scale + j, (3, 4), scale=10),
            xp.mgrid[:3, 1:8:3],
            xp.mgrid[-1:1:7j, 0:1:0.3],
            xp.mgrid[0.1:0.7:5j],
            xp.mgrid[2:9:2],
            xp.ogrid[-1 : x.max() : 4j, :3],
        )

    agree(program, TABLE)


def test_concatenators(any_mode):
    def program(xp, x):
        rows = xp.r_[0, x[0], 1:4, -1:1:3j, [5, 6]], xp.r_[x.astype("float32")[0], 0.5], xp.r_[x, x], xp.r_["1", x, x]
        return *rows, xp.r_["0,2", x[0], x[1]], xp.r_["1,3,0", x[0], x[1]], xp.c_[x[0], x[1]], xp.c_[x, 0:3]

    agree(program, TABLE)


def test_lists_that_hold_arrays(any_mode):
    def program(xp, x):
        single = x.astype("float32")
        return (
            xp.array([x[0], x[1] * 2]),
            xp.array([[x[0, 0], 1], (2, x.sum())]),
            xp.array([single[0, 0], 0.1]),
            xp.array([single[0], [1, 2, 3, 4], np.ones(4)], dtype="int32", ndmin=3),
            xp.sum([x, x], axis=0),
            xp.fromiter((value for value in x[0]), float, 3),
            xp.fromiter([(1, 2), (3, 4)], (int, 2)),
            xp.fromiter([], bool),
        )

    agree(program, TABLE)


def test_list_of_arrays_stays_in_the_graph():
    x = nf.arange(100_000.0)
    with nf.profile() as profile:
        pair = nf.array([x + 1, x * 2])
        assert nf.shape([x, x]) == pair.shape
    assert profile.launches == 0


def test_complex_data_loses_its_imaginary_part_with_a_warning_at_the_users_line(any_mode):
    for length in (3, 5000):
        with pytest.warns(np.exceptions.ComplexWarning) as caught:
            assert_same(nf.asarray(np.full(length, 1 + 2j), float), np.ones(length))
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: nf.zeros(-1), ValueError),
        (lambda: nf.zeros(2.0), TypeError),
        (lambda: nf.zeros(2, order="X"), ValueError),
        (lambda: nf.full(2, 300, "uint8"), OverflowError),
        (lambda: nf.full(2, [1, 2, 3]), ValueError),
        (lambda: nf.arange(0, 5, 0), ZeroDivisionError),
        (lambda: nf.arange(nf.inf), ValueError),
        (lambda: nf.arange(1e30), ValueError),
        (lambda: nf.arange(3, dtype=bool), TypeError),
        (lambda: nf.linspace(0, 1, -1), ValueError),
        (lambda: nf.linspace(0, 1, 2.5), TypeError),
        (lambda: nf.geomspace(0, 1), ValueError),
        (lambda: nf.eye(-1), ValueError),
        (lambda: nf.diag(nf.ones((2, 2, 2))), ValueError),
        (lambda: nf.meshgrid([1], indexing="yx"), ValueError),
        (lambda: nf.mgrid[3], ValueError),
        (lambda: nf.r_[1, "0"], ValueError),
        (lambda: nf.array([nf.ones(2), nf.ones(3)]), ValueError),
        (lambda: nf.array([nf.ones(2)], copy=False), ValueError),
        (lambda: nf.array([nf.ones(()), 300], "uint8"), OverflowError),
        (lambda: nf.fromiter([1], int, 2), ValueError),
    ],
)
def test_bad_input(any_mode, call, error):
    with pytest.raises(error) as caught:
        call()
    assert isinstance(caught.value, nf.Error)
