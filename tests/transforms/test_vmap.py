"""`vmap` against a Python loop."""

from collections import namedtuple

import numpy as np
import pytest
from oracle import assert_same
from transform_cases import (
    DIFFERENTIABLE,
    MATRIX,
    POSITIONS,
    VECTOR,
    as_list,
    by_reference,
    case,
    graph_primitives,
    integers,
    real,
)

import ndfuse as nf
from ndfuse._ir.primitive import PRIMITIVES, Elementwise

# The shapes of their results depend on the values.
UNEVEN = {"mask", "unique", "union1d", "lstsq", "bincount"}
DISCRETE = {
    "argsort": case(lambda x: (nf.argsort(x, axis=0), nf.take_along_axis(x, nf.argpartition(x, 2), 1)[:, 2])),
    "argmax": case(lambda x: (nf.argmax(x), nf.argmin(x, 0), nf.count_nonzero(x > 0), nf.any(x > 1, 1))),
    "lexsort": case(lambda i, x: nf.lexsort((x, i)), integers(6), VECTOR),
    "searchsorted": case(lambda table, x: nf.searchsorted(nf.sort(table), x, side="right"), VECTOR, MATRIX),
    "isin": case(nf.isin, integers(2, 3, high=6), integers(3, high=6)),
    "bits": case(lambda i, j: (nf.gcd(i, j) << j) ^ ~i, integers(4, high=40), integers(high=9)),
    "bytes": case(lambda x: (x.view("uint8"), x.view("int64"))),
    "two indices": case(lambda x, i, j: x[i, j[:, None]], MATRIX, POSITIONS, integers(2)),
    "one index": case(lambda x, i: x[i], MATRIX, integers()),
    "stop_gradient": case(nf.stop_gradient),
    "constant": case(lambda x: nf.arange(3), real()),
}
CASES = {name: case for name, case in (DIFFERENTIABLE | DISCRETE).items() if name not in UNEVEN}
SIZE = 3


def loop(function, arguments, axes):
    examples = [[x if axis is None else x[k] for x, axis in zip(arguments, axes, strict=True)] for k in range(SIZE)]
    results = [
        by_reference(lambda example=example: as_list(function(*map(nf.asarray, example)))) for example in examples
    ]
    return [np.stack(parts) for parts in zip(*results, strict=True)]


@pytest.mark.parametrize("name", CASES)
def test_batch_matches_loop(rng, name):
    """Each argument is mapped alone, and then all are, twice over."""
    function, makers = CASES[name]
    batches = [np.stack([make(rng) for _ in range(SIZE)]) for make in makers]
    for alone in range(len(makers)) if len(makers) > 1 else ():
        axes = [0 if k == alone else None for k in range(len(makers))]
        arguments = [x if k == alone else x[0, ...] for k, x in enumerate(batches)]
        got = by_reference(lambda axes=axes, arguments=arguments: as_list(nf.vmap(function, axes)(*arguments)))
        for pair in zip(got, loop(function, arguments, axes), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-11, atol=1e-12, strict=True)
    got = by_reference(lambda: as_list(nf.vmap(nf.vmap(function))(*(np.stack([x, x[::-1]]) for x in batches))))
    for result, want in zip(got, loop(function, batches, [0] * len(batches)), strict=True):
        np.testing.assert_allclose(result, np.stack([want, want[::-1]]), rtol=1e-11, atol=1e-12, strict=True)


def test_every_primitive_has_a_batching_rule():
    lacking = {
        name for name in graph_primitives() if not isinstance(p := PRIMITIVES[name], Elementwise) and not p.batch
    }
    assert lacking == {
        "call",
        "input",
        "placeholder",
        "constant",
        "iota",
        "part",
        "keep",
    }  # no operands, or never bound


def test_batch_is_one_kernel(rng):
    def distance(x, table, i):
        return nf.sqrt(nf.sum((x[::-1] - nf.take(table, i, 0, mode="wrap")) ** 2))

    x, table, i = rng.normal(size=(500, 40)), rng.normal(size=(7, 40)), rng.integers(0, 7, 500)
    with nf.profile() as profile:
        got = np.asarray(nf.vmap(distance, (0, None, 0))(x, table, i))
    np.testing.assert_allclose(got, np.linalg.norm(x[:, ::-1] - table[i], axis=1))
    assert profile.launches == 1


def test_axes_follow_trees(rng, any_mode):
    Pair = namedtuple("Pair", "first second")
    x, y, z = rng.normal(size=(2, 5)), rng.normal(size=2), rng.normal(size=5)

    def function(tree, label, nothing, *, shift):
        assert (label, nothing) == ("label", None)
        return {"sum": Pair(tree["x"][0] + tree["y"] + shift, None), "shared": tree["y"] * 2, "number": 7}

    mapped = nf.vmap(function, [{"x": -1, "y": None}, None, 0], {"sum": -1, "shared": None, "number": 0})
    got = mapped({"x": [x], "y": y}, "label", None, shift=z)
    assert list(got) == ["sum", "shared", "number"] and got["sum"].second is None
    assert_same([got["sum"].first, got["shared"], got["number"]], [x + y[:, None] + z, y * 2, np.full(5, 7)])


@pytest.mark.parametrize("size", [0, 1])
def test_short_batches(size):
    x = np.ones((size, 2, 2))
    assert_same(
        nf.vmap(lambda a: nf.linalg.inv(a + nf.eye(2) * a[0, 0])[[1]].sum(1))(x), np.full((size, 1), 1 / 3), exact=False
    )
    assert_same(nf.vmap(lambda: nf.arange(2), axis_size=size)(), np.tile([0, 1], (size, 1)))


def test_writes_stay_inside(any_mode):
    def function(row):
        row[0] = row[1]
        total = nf.zeros(2)
        total += row
        return total

    x = nf.asarray([[1.0, 2.0], [3.0, 4.0]])
    assert_same([nf.vmap(function)(x), x], [np.array([[2.0, 2], [4, 4]]), np.array([[1.0, 2], [3, 4]])])
    with pytest.raises(nf.Error, match="from outside"):
        nf.vmap(lambda row: x.__setitem__(0, row))(x)


def test_composes_with_gradients_in_either_order(rng):
    def loss(w, x):
        return nf.tanh(w @ x).sum()

    w, x = rng.normal(size=(2, 3)), rng.normal(size=(5, 3))
    each = np.cosh(x @ w.T)[:, :, None] ** -2 * x[:, None, :]
    assert_same(nf.vmap(nf.grad(loss), (None, 0))(w, x), each, exact=False)
    assert_same(nf.grad(lambda w: nf.vmap(lambda row: loss(w, row))(x).sum())(w), each.sum(0), exact=False)
    assert_same(nf.jacfwd(nf.vmap(loss, (None, 0)))(w, x), each, exact=False)
    assert_same(nf.vmap(nf.jacrev(loss), (None, 0))(w, x), each, exact=False)


def test_checks_of_data_cover_every_example():
    with pytest.raises(IndexError):
        np.asarray(nf.vmap(lambda i: nf.arange(3)[i])(np.array([0, 3])))
    with pytest.raises(np.linalg.LinAlgError):
        nf.vmap(nf.linalg.inv)(np.stack([np.eye(2), np.zeros((2, 2))]))
    with pytest.raises(ValueError, match="negative"):
        nf.vmap(lambda scale: nf.random.normal(0, scale))(np.array([1.0, -1.0]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nf.vmap(nf.add)(x, x.T), ValueError, r"one length, but they have \[2, 3\]"),
        (lambda x: nf.vmap(nf.sin, axis_size=4)(x), ValueError, "axis_size is 4"),
        (lambda x: nf.vmap(nf.sin, None)(x), ValueError, "needs an argument to map over"),
        (lambda x: nf.vmap(nf.sin, 2)(x), np.exceptions.AxisError, "in_axes has the axis 2"),
        (lambda x: nf.vmap(nf.sin)(1.0), np.exceptions.AxisError, "0 dimensions"),
        (lambda x: nf.vmap(nf.sin, 0, -3)(x), np.exceptions.AxisError, "out_axes has the axis -3"),
        (lambda x: nf.vmap(nf.sin, (0, 0))(x), ValueError, "in_axes is .0, 0., which does not match"),
        (lambda x: nf.vmap(nf.sin, 0.5)(x), TypeError, "must be an integer"),
        (lambda x: nf.vmap(nf.sin, 0, None)(x), ValueError, "depends on the mapped arguments"),
        (lambda x: nf.vmap(lambda row: "text")(x), TypeError, "found a str"),
        (lambda x: nf.vmap(lambda row: row if row[0] > 0 else -row)(x), TypeError, "nf.where or nf.cond"),
        (lambda x: nf.vmap(lambda row: row[row > 0])(x), TypeError, "stands for many values"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(nf.ones((2, 3)))
    assert isinstance(caught.value, nf.Error)
