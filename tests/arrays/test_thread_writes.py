"""Threads that write to separate parts of one array lose nothing, whichever path each write takes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndfuse as nf

THREADS, ROWS, WIDTH = 4, 32, 20_000


@pytest.fixture(params=[0, 16_384], ids=["compiled", "eager"])
def hurried(request):
    interval, limit = sys.getswitchinterval(), nf.config.eager_below
    sys.setswitchinterval(1e-5)
    nf.config.eager_below = request.param
    yield
    sys.setswitchinterval(interval)
    nf.config.eager_below = limit


def fill(xp, out, first):
    for i in range(first, ROWS, THREADS):
        row = out[i]
        if (i + first) % 3:
            out[i] = xp.sqrt(xp.full(WIDTH, float(i * i)))
        out[i, 1] = -1
        for _ in range(3):
            row[2:6] += 1
        row[[7, 9]] = 5
        xp.add.at(out, (i, [10, 10]), 1)
        if i % 2:
            row[xp.arange(WIDTH) > 100] = 3
            xp.multiply(row, 2, out=row)
        else:
            xp.copyto(row, 4, where=xp.arange(WIDTH) > 200)
            xp.add(row, 1, out=row, where=xp.arange(WIDTH) > 300)
            out[i, 0].item()


def test_threads_fill_the_rows_of_one_array(hurried):
    want = np.zeros((ROWS, WIDTH))
    for first in range(THREADS):
        fill(np, want, first)
    for _ in range(4):
        out = nf.zeros((ROWS, WIDTH))
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(fill, [nf] * THREADS, [out] * THREADS, range(THREADS)))
        np.testing.assert_array_equal(out, want)


def test_threads_copy_between_two_arrays_in_opposite_directions(hurried):
    def copy(source, target, row):
        for _ in range(50):
            target[row] = source[1 - row] + 1

    a, b = nf.zeros((2, WIDTH)), nf.zeros((2, WIDTH))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(copy, (a, b), (b, a), (0, 0)))
    assert a.sum(axis=1).tolist() == b.sum(axis=1).tolist() == [WIDTH, 0]
