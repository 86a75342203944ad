"""Taking, putting, choosing and editing, and the functions that give indices."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf

pytestmark = pytest.mark.usefixtures("any_mode")

GRID = np.array([[3.0, 0, -1, 4, 0], [0, 9, 2, -6, 5], [7, 0, 0, 8, -2], [0, 0, 0, 0, 0]])

READS = {
    "take flat": lambda xp, x: xp.take(x.T, [[0, -1], [7, 7]]),
    "take axis": lambda xp, x: xp.take(x, xp.asarray([4, -5]), axis=1),
    "take one": lambda xp, x: (xp.take(x, 3), xp.take(x, 1, axis=0), xp.take(x[0, 0], [0])),
    "take modes": lambda xp, x: (xp.take(x, [-7, 9], 0, mode="wrap"), xp.take(x, [-7, 9], 0, mode="clip")),
    "take nothing": lambda xp, x: (xp.take(x, []), xp.take(x, [True, False])),
    "take out": lambda xp, x: xp.take(x, [1, 2], out=xp.zeros(2)),
    "along": lambda xp, x: xp.take_along_axis(x, xp.asarray([[0, -1], [1, 1], [2, 0], [4, 3]]), axis=1),
    "along broadcast": lambda xp, x: xp.take_along_axis(x[:, :1], xp.asarray([[0, 2, -1]]), axis=0),
    "along flat": lambda xp, x: xp.take_along_axis(x, xp.asarray([19, 3]), axis=None),
    "compress": lambda xp, x: (xp.compress([0, 1, 1], x, axis=1), xp.compress([True, False, True], x)),
    "extract": lambda xp, x: xp.extract(x.T > 0, x),
    "choose": lambda xp, x: xp.choose([0, 2, 1, 0, 2], [x, 7, x[:, :1]]),
    "choose modes": lambda xp, x: [xp.choose([-1, 5, 0, 1, 2], x, mode=mode) for mode in ("wrap", "clip")],
    "choose many": lambda xp, x: xp.choose([[11], [0], [5]], [x[0] + k for k in range(12)]),
    "select": lambda xp, x: xp.select([x > 4, x > 0], [x, 1], -x[0]),
    "select weak": lambda xp, x: xp.select([x > 4], [x.astype("float32")], 0.5),
    "piecewise": lambda xp, x: xp.piecewise(x, [x < 0, x > 4], [lambda t, k: t * k, 1, lambda t, k: t + k], 3),
    "piecewise one": lambda xp, x: (xp.piecewise(x[0], x[0] > 0, [5]), xp.piecewise(2.0, [False, True], [1, 7])),
    "nonzero": lambda xp, x: (xp.nonzero(x.T), xp.flatnonzero(x.T), xp.nonzero(x[:0]), xp.nonzero(x[None] * 1j)),
    "argwhere": lambda xp, x: (xp.argwhere(x > 2), xp.argwhere(x[0, 0]), xp.argwhere(x[0, 1])),
    "delete": lambda xp, x: [xp.delete(x, obj, 1) for obj in (-1, 0, slice(1, None, 2), [0, 0, -2], (1, 2), [])],
    "delete mask": lambda xp, x: (xp.delete(x, x[:, 0] > 0, 0), xp.delete(x, 3), xp.delete(x, xp.argmax(x[0]), 1)),
    "insert one": lambda xp, x: (
        xp.insert(x, 1, x[:, 0], 1),
        xp.insert(x, [-1], x[:, :2], 1),
        xp.insert(x, 20, [1, 2]),
    ),
    "insert many": lambda xp, x: (
        xp.insert(x, [3, 1, 1, -1], x, 0),
        xp.insert(x[0], slice(1, 4), 2),
        xp.insert(x, [], 1),
    ),
    "trim": lambda xp, x: [xp.trim_zeros(x[row], trim) for row in (0, 1, 3) for trim in ("fb", "f", "B")],
    "trim matrix": lambda xp, x: (xp.trim_zeros(x), xp.trim_zeros(x[1:2], axis=1), xp.trim_zeros([0, 1, 0, 2, 0])),
    "unravel": lambda xp, x: (xp.unravel_index([22, 41, 0], (7, 2, 3)), xp.unravel_index(7, x.shape, "F")),
    "ravel": lambda xp, x: xp.ravel_multi_index(([3, -1, 6], [4, 5, 1]), (4, 4), ("clip", "wrap"), "F"),
    "ravel one": lambda xp, x: xp.ravel_multi_index((3, 1), x.shape),
    "ix": lambda xp, x: (x[xp.ix_([0, 2], x[0] > 0)], xp.ix_([], [1])),
    "diagonal": lambda xp, x: (xp.diag_indices(3, 3), xp.diag_indices_from(x[:, 1:])),
    "triangles": lambda xp, x: (xp.tril_indices(4, -1), xp.triu_indices(3, 1, 5), xp.mask_indices(3, xp.triu, 1)),
    "triangles from": lambda xp, x: (xp.tril_indices_from(x, 1), xp.triu_indices_from(x)),
    "keys": lambda xp, x: (x[xp.s_[1:, ::2]], x[xp.index_exp[1]]),
}

WRITES = {
    "put": lambda xp, x: xp.put(x, [0, -1, 7, 7, 3], [10, 20]),
    "put strided": lambda xp, x: xp.put(x.T, [[1, -2]], 11),
    "put modes": lambda xp, x: (xp.put(x, [25], 1, "wrap"), xp.put(x.T, [-3, 99], [2, 3, 4], "clip"), xp.put(x, 1, [])),
    "put along": lambda xp, x: xp.put_along_axis(x, xp.asarray([[0], [4], [-1], [2]]), 99, axis=1),
    "put along flat": lambda xp, x: xp.put_along_axis(x, xp.asarray([3, 19]), xp.asarray([1.0, 2.0]), axis=None),
    "putmask": lambda xp, x: (
        xp.putmask(x, x > 2, [10, 20, 30]),
        xp.putmask(x, x < 0, x * x),
        xp.putmask(x, x == 0, 1),
    ),
    "place": lambda xp, x: (xp.place(x, x > 2, [10, 20, 30]), xp.place(x, x == 0, 1), xp.place(x, x > 99, [])),
    "copyto": lambda xp, x: (
        xp.copyto(x, x[1], where=x > 0),
        xp.copyto(x[3], 2),
        xp.copyto(x[0], 1, where=[0, 1] * 2 + [1]),
    ),
    "diagonal": lambda xp, x: (xp.fill_diagonal(x, [1, 2, 3]), xp.fill_diagonal(x[::-1], 5)),
    "diagonal wrap": lambda xp, x: xp.fill_diagonal(x.reshape(10, 2), [11, 12], wrap=True),
    "diagonal cube": lambda xp, x: xp.fill_diagonal(x[:, :2].reshape(2, 2, 2), 11),
}

MISTAKES = [
    (IndexError, lambda xp, x: xp.take(x, [20])),
    (IndexError, lambda xp, x: xp.take(x[:0], [0], mode="wrap")),
    (TypeError, lambda xp, x: xp.putmask(x.astype("int8"), x > 0, x + 0.5)),
    (TypeError, lambda xp, x: xp.place(x.astype("int8"), x > 0, xp.array([300]))),
    (TypeError, lambda xp, x: xp.take(x, x[0])),
    (ValueError, lambda xp, x: xp.take(x, [0], mode="bounce")),
    (np.exceptions.AxisError, lambda xp, x: xp.take(x, [0], axis=2)),
    (ValueError, lambda xp, x: xp.take_along_axis(x, xp.asarray([0]), axis=0)),
    (IndexError, lambda xp, x: xp.take_along_axis(x, x, axis=0)),
    (IndexError, lambda xp, x: xp.put(x.T, [20], 1)),
    (ValueError, lambda xp, x: xp.putmask(x, [True], 1)),
    (ValueError, lambda xp, x: xp.place(x, x > 0, [])),
    (TypeError, lambda xp, x: xp.copyto(x, 1j)),
    (TypeError, lambda xp, x: xp.copyto(x, 1, where=x)),
    (ValueError, lambda xp, x: xp.copyto(x, x.T)),
    (ValueError, lambda xp, x: xp.fill_diagonal(x[0], 1)),
    (ValueError, lambda xp, x: xp.compress(x > 0, x)),
    (ValueError, lambda xp, x: xp.choose([-1], x[:, :1])),
    (ValueError, lambda xp, x: xp.select([x > 0], [])),
    (TypeError, lambda xp, x: xp.select([x], [x])),
    (ValueError, lambda xp, x: xp.piecewise(x, [x > 0], [1, 2, 3])),
    (ValueError, lambda xp, x: xp.nonzero(x[0, 0])),
    (IndexError, lambda xp, x: xp.delete(x, 4, 0)),
    (ValueError, lambda xp, x: xp.delete(x, [True], 0)),
    (IndexError, lambda xp, x: xp.insert(x, [0, 6], 1, 1)),
    (ValueError, lambda xp, x: xp.trim_zeros(x, "x")),
    (ValueError, lambda xp, x: xp.unravel_index(20, x.shape)),
    (ValueError, lambda xp, x: xp.ravel_multi_index((4, 0), x.shape)),
    (ValueError, lambda xp, x: xp.ix_(x)),
    (ValueError, lambda xp, x: xp.diag_indices_from(x)),
    (ValueError, lambda xp, x: xp.tril_indices_from(x[0])),
]


@pytest.mark.parametrize("name", READS)
def test_reads(name):
    agree(READS[name], GRID)


@pytest.mark.parametrize("name", WRITES)
def test_writes(name):
    agree(lambda xp, x: (WRITES[name](xp, x), x)[1], GRID)


@pytest.mark.parametrize(("error", "mistake"), MISTAKES)
def test_mistakes_raise_numpys_error_and_change_nothing(error, mistake):
    with pytest.raises(error):
        mistake(np, GRID.copy())
    x = nf.asarray(GRID)
    with pytest.raises(error) as caught:
        mistake(nf, x)
    assert isinstance(caught.value, nf.Error)
    assert_same(x, GRID)


def test_take_of_one_slice_is_a_copy():
    x = nf.asarray(GRID)
    nf.take(x, 1, axis=0)[...] = 0
    assert_same(x, GRID)
