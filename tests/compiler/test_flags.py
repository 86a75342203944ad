"""Tests of all elements that a kernel makes on the way."""

import numpy as np
import pytest

import ndfuse as nf

pytestmark = pytest.mark.cpu_only

SIZE = 40_003


@pytest.mark.parametrize("place", [0, 20_000, SIZE - 1])
@pytest.mark.parametrize("outside", [64.0, -65.0, 1e12])
def test_a_lookup_checks_its_indexes_in_its_own_pass(rng, place, outside):
    table, x = rng.standard_normal(64), rng.uniform(-64, 64, SIZE)
    lookup = nf.compile(lambda table, x: table[x.astype(np.int64)] * x)
    np.testing.assert_array_equal(np.asarray(lookup(nf.asarray(table), nf.asarray(x))), table[x.astype(np.int64)] * x)
    assert nf.explain(lookup).count(f"over [{SIZE}]") == 1 and "reduce" not in nf.explain(lookup)
    x[place] = outside
    with pytest.raises(IndexError):
        lookup(nf.asarray(table), nf.asarray(x))


@pytest.mark.parametrize("shape", [(SIZE,), (211, 97), (3, 5000, 3)])
@pytest.mark.parametrize("odd_ones", [0, 1])
def test_any_and_all_beside_elementwise_work(rng, shape, odd_ones):
    def program(xp, x, y):
        return (
            xp.roll(x, 1, -1) + x * y,
            xp.any(x > 2),
            xp.all(x * y < 2) & (xp.sum(y) > 0),
            xp.all(x < 3) | xp.any(x < 0),
        )

    x, y = rng.random(shape, np.float32), rng.random(shape[-1], np.float32) / 2 + 0.5
    x.flat[-1] += 5 * odd_ones
    got = program(nf, nf.asarray(x), nf.asarray(y))
    nf.eval(got)
    for result, want in zip(got, program(np, x, y), strict=True):
        np.testing.assert_array_equal(np.asarray(result), want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_beyond_int32_become_the_right_int64(rng, dtype):
    x = rng.uniform(-1000, 1000, 1001).astype(dtype)
    x[::100] = [2.0**31, -(2.0**31), 2.0**31 - 0.5, -(2.0**31) - 1, 2.0**40, -(2.0**62), 0.9, -0.9, 3e9, -3e9, 2.0**32]
    np.testing.assert_array_equal(np.asarray(nf.asarray(x).astype(nf.int64)), x.astype(np.int64))


def test_bytes_are_checked_only_against_a_short_table(rng):
    table, index = rng.standard_normal(256), np.arange(SIZE).astype(np.uint8)
    np.testing.assert_array_equal(np.asarray(nf.asarray(table)[nf.asarray(index)]), table[index])
    with pytest.raises(IndexError):
        nf.asarray(table)[:255][nf.asarray(index)]
