"""Reads and writes through arrays of positions that run at once, which the compiled core does in loops of its own."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf

pytestmark = pytest.mark.cpu_only
DTYPES = [bool, np.int8, np.int16, np.float32, np.float64, np.int64, np.complex128]


@pytest.fixture(autouse=True)
def at_once():
    with nf.config.override(eager_below=32_768):
        yield


def random_case(rng):
    shape = tuple(rng.integers(1, 6, rng.integers(1, 4)).tolist())
    base = rng.integers(0, 100, shape).astype(rng.choice(DTYPES))
    view = tuple(slice(None, None, int(rng.choice([1, 1, 1, -1, 2]))) for _ in shape)
    picks = [(3,), (2, 3), (700,), (0,), (1, 1)][rng.integers(5)]
    extents = base[view].shape[: rng.integers(1, len(shape) + 1)]
    key = tuple(rng.integers(-n, n, picks) for n in extents)
    if key[0].size and rng.random() < 0.2:
        axis = rng.integers(len(key))
        key[axis].flat[-1] = rng.choice([extents[axis], -extents[axis] - 1, 2**63 - 1, -(2**63)])
    return base, view, key


def test_random_keys_give_numpys_values_and_errors(rng):
    for _ in range(600):
        base, view, key = random_case(rng)
        ours, our_key = nf.array(base), tuple(map(nf.array, key))
        try:
            want = base[view][key]
        except IndexError:
            with pytest.raises(IndexError):
                ours[view][our_key]
            with pytest.raises(IndexError):
                ours[view][our_key] = 1
        else:
            assert_same(ours[view][our_key], want)
            assert ours[view][our_key].flags.c_contiguous == want.flags.c_contiguous
            value = rng.integers(0, 100, [want.shape, want.shape[-1:], ()][rng.integers(3)]).astype(base.dtype)
            base[view][key] = value
            ours[view][our_key] = nf.array(value)
        assert_same(ours, base)


def test_positions_and_values_may_be_the_target_itself(rng):
    want = rng.permutation(2000)
    x, order = nf.array(want), rng.permutation(2000)
    for array in (x, want):
        array[order] = array
        array[array] = order
    assert_same(x, want)


@pytest.mark.parametrize("count", [32_767, 32_768, 98_303, 98_304])
@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_middling_keys_on_pending_arrays(rng, count, dtype):
    def program(xp, x, places, rows):
        x, places, rows = x * 2, places + 1, rows * 2
        mask = rows[:, 0] > 1.9
        earlier, read, chosen = x + 1, x[places], rows[mask]
        x[places] = read * 3
        rows[mask] = chosen[::-1] + 1
        rows[range(4), range(4)] = 0
        return earlier, read, chosen, x, rows

    places = rng.permutation(200_000)[:count].astype(dtype) - 100_000
    agree(program, rng.random(200_000), places, rng.random((count // 4, 20)))


def test_a_middling_key_that_is_out_of_range_changes_nothing():
    x, places = nf.arange(50_000) * 2, nf.arange(50_000) + 1
    with pytest.raises(IndexError, match="50000"):
        x[places] = 0
    assert_same(x, np.arange(50_000) * 2)
