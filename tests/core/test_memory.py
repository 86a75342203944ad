"""Scopes, closed arrays and the pool."""

import threading

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf

pytestmark = pytest.mark.usefixtures("any_mode")


@pytest.mark.parametrize("size", [4, 100_000])
def test_scope_closes_what_was_made_inside_and_not_kept(size):
    outside = nf.asarray(np.ones(size))
    with nf.memory.Scope() as scope:
        made = [outside + 1, nf.sin(outside), outside[1:], nf.zeros(size), nf.asarray([1, 2]), outside.cumsum()]
        kept = scope.keep(made[0] * 3)
        total = made[0].sum()
        assert {id(x) for x in scope.arrays} == set(map(id, made))
    assert scope.closed and all(x.closed for x in made)
    assert_same((kept, outside, total), (np.full(size, 6.0), np.ones(size), np.float64(2 * size)))


@pytest.mark.parametrize(
    "use",
    ["x + 1", "x[0]", "x[1:]", "x[0] = 1", "x += 1", "x.sum()", "np.asarray(x)", "x.T", "nf.sin(x)", "x.tolist()"],
)
def test_closed_array_raises_and_derived_results_stay_valid(use):
    x = nf.arange(5.0)
    derived, view = x * 2, x[1:]
    x.close()
    x.close()
    with pytest.raises(nf.Error, match="closed"):
        exec(use, {"x": x, "np": np, "nf": nf})
    assert "closed" in repr(x)
    assert_same((derived, view), (np.arange(5.0) * 2, np.arange(1.0, 5)))


def test_keep_hands_an_array_to_the_enclosing_scope():
    with nf.memory.Scope() as outer:
        with nf.memory.Scope() as inner:
            results = inner.keep({"a": nf.ones(3)})
            moved, dropped = nf.ones(4), nf.ones(5)
            outer.attach(moved)
            assert len(outer.arrays) == 3
        assert (results["a"].closed, moved.closed, dropped.closed) == (False, False, True)
    assert results["a"].closed and moved.closed


def test_scope_closes_on_an_exception_and_ignores_other_threads():
    theirs = []
    with pytest.raises(KeyError), nf.memory.Scope():
        x = nf.ones(3)
        thread = threading.Thread(target=lambda: theirs.append(nf.ones(3)))
        thread.start()
        thread.join()
        raise KeyError
    assert x.closed and not theirs[0].closed


def test_closing_returns_memory_to_the_pool_and_the_pool_reuses_it(no_garbage):
    nf.memory.empty_cache()
    with nf.memory.Scope():
        x = nf.asarray(np.ones(1 << 20))
        during = nf.memory.stats()
    assert x.closed
    assert nf.memory.stats().bytes_in_use <= during.bytes_in_use - (8 << 20)
    cached = nf.memory.stats().bytes_cached
    again = nf.asarray(np.ones(1 << 20))
    assert nf.memory.stats().bytes_cached == cached - again.nbytes
