"""Programs whose graphs are deep or oddly shaped, where one mechanism of the engine meets another."""

import numpy as np
import pytest
from oracle import agree

import ndfuse as nf

MOVES = {
    "shuffle": lambda xp, x, turn: x.T.reshape(x.shape),
    "shuffle and add": lambda xp, x, turn: x.T.reshape(x.shape) + 1,
    "roll": lambda xp, x, turn: xp.roll(x, turn + 1, turn % 2),
    "flat roll": lambda xp, x, turn: xp.roll(x, 7).T,
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_long_chain_of_movement_compiles(move, rng):
    def program(xp, x):
        for turn in range(60):
            x = move(xp, x, turn)
        return x

    agree(program, rng.standard_normal((21, 34)))


def test_nested_short_sums_are_not_all_written_out(rng):
    def program(xp, x):
        for _ in range(4):
            x = x.sum(0)
        return x

    data = rng.integers(-9, 9, (9, 9, 9, 9, 64))
    with nf.profile() as profile:
        agree(program, data)
    assert profile.launches > 1
    assert len(nf.explain(program(nf, nf.asarray(data)), source=True)) < 200_000


@pytest.mark.parametrize("left", [(70, 40), (1, 40), (1, 1)])
@pytest.mark.parametrize("right", [(40, 200), (40, 1), (1, 1)])
def test_generated_product_of_broadcast_operands(left, right, rng):
    def program(xp, a, b):
        return xp.broadcast_to(a, (70, 40)) @ xp.broadcast_to(b, (40, 200)) + 1

    agree(program, *(rng.integers(-9, 9, shape).astype("float32") for shape in (left, right)))


def test_reading_a_history_in_order_reuses_its_kernels(rng):
    def program(xp, x, step):
        history = []
        for _ in range(40):
            x = x * 3 + step
            history.append(x.sum())
        return [int(total) for total in history]

    with nf.profile() as profile:
        agree(program, *rng.integers(-9, 9, (2, 1000)))
    assert profile.compiles <= 6


def test_generated_value_is_the_same_when_computed_again():
    def wave():
        return nf.sin(nf.arange(2000, dtype="float32"))

    want = np.asarray(wave())
    x = wave()
    float(x.max())  # computes x without storing it
    with nf.config.override(eager_below=100_000):
        np.testing.assert_array_equal(np.asarray(x), want)


def test_snapshots_of_a_row_do_not_keep_the_whole_array(any_mode):
    x, rows = nf.zeros((100, 1100)), []
    with nf.profile() as profile:
        for _ in range(20):
            x += 1
            rows.append(np.asarray(x[5]))
    assert [row[0] for row in rows] == list(range(1, 21))
    assert profile.peak_bytes < 3 * x.nbytes
