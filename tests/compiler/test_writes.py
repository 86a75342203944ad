"""Partial writes that share a kernel, and the work that a scatter leaves to another."""

import random

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf


def test_writes_to_every_interleaved_plane_are_one_kernel(rng):
    def program(xp, x):
        for k in range(9):
            x[:, :, k] = xp.roll(x[:, :, k], k % 3 - 1, axis=1)
            x[:, :, k] = xp.roll(x[:, :, k], k // 3 - 1, axis=0)
        return x

    data = rng.random((13, 22, 9))
    x = nf.asarray(data)
    with nf.profile() as profile:
        nf.eval(program(nf, x))
    assert profile.launches == 1
    assert_same(x, program(np, data))


@pytest.mark.parametrize(("second", "is_apart"), [((0, 1), True), ((1, 0), True), ((1, 1), True), ((2, 0), False)])
def test_writes_to_every_other_row_and_column_share_a_kernel_unless_they_meet(rng, second, is_apart):
    def program(xp, x, y):
        x[0:-2:2, 0:-2:2] = y + 1
        x[second[0] :: 2, second[1] :: 2][:9, :9] = y * 2
        return x

    data = rng.random((20, 20, 3)), rng.random((9, 9, 3))
    x, y = map(nf.asarray, data)
    with nf.profile() as profile:
        nf.eval(program(nf, x, y))
    assert profile.launches == (1 if is_apart else 2)
    assert_same(x, program(np, *data))


@pytest.mark.parametrize("seed", range(12))
def test_random_writes_to_planes(rng, seed):
    def program(xp, x, y):
        choices, seen = random.Random(seed), []
        for _ in range(choices.randint(1, 3)):
            for k in choices.sample(range(3), choices.choice([2, 3, 3, 3])):
                for _ in range(choices.randint(1, 2)):
                    value = xp.roll(x[:, choices.randrange(3)], choices.randrange(3)) + y
                    seen.append(x[:, choices.randrange(3)] * 2 if choices.random() < 0.3 else y)
                    x[:, k] = value if choices.random() < 0.8 else 1.5
        return x, *seen

    agree(program, rng.random((37, 3)), rng.random(37))


def test_a_pending_read_between_writes_to_planes_keeps_its_sources(rng):
    def program(xp, data):
        x, y = xp.array(data), xp.array(data[:, 0])
        x[:, 0] = y * 2
        between = x[:, 1] * 3
        x[:, 1] = between + y
        later, y = between + 1, y + 1
        del between
        xp.eval(x, y) if xp is nf else None
        return x, y, later

    data = rng.random((50, 2))
    for got, want in zip(program(nf, data), program(np, data), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(("value", "launches"), [(lambda xp, x: x + 1, 1), (lambda xp, x: xp.tanh(x), 2)])
def test_costly_values_are_computed_before_a_scatter(rng, value, launches):
    data, order = rng.random(3000), rng.permutation(3000)
    x, y, want = nf.asarray(data), nf.asarray(data), np.empty(3000)
    with nf.profile() as profile:
        y[nf.asarray(order)] = value(nf, x)
        nf.eval(y)
    assert profile.launches == launches
    want[order] = value(np, data)
    assert_same(y, want, exact=False)
