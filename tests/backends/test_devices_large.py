"""Arrays of more than 2**31 elements, and running out of memory. They need a GPU of 32 GiB as the default device."""

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf

DEVICE = nf.config.device
IS_LARGE_GPU = DEVICE.backend == "cuda" and DEVICE.total_memory >= 32 << 30
pytestmark = pytest.mark.skipif(not IS_LARGE_GPU, reason="the default device is not a large CUDA GPU")

ROWS, COLUMNS = 46_400, 46_403
LENGTH = ROWS * COLUMNS
PLACES = np.array([0, 2**31 - 1, 2**31, 2**31 + 1, LENGTH - 1])


@pytest.fixture
def x():
    """Each element is its position modulo 101."""
    nf.eval(made := (nf.arange(LENGTH) % 101).astype("int8"))
    yield made
    del made
    nf.memory.empty_cache()


def total_below(count):
    return np.int64(count // 101 * 5050 + sum(range(count % 101)))


def test_elementwise_work_and_gathers_reach_the_end(x):
    nf.eval(doubled := x[1:] + x[:-1], backwards := x[::-1] + 1)
    assert_same(doubled[PLACES[:-1]], (PLACES[:-1] % 101 + (PLACES[:-1] + 1) % 101).astype("int8"))
    assert_same(backwards[PLACES], ((LENGTH - 1 - PLACES) % 101 + 1).astype("int8"))


def test_reductions_and_scans_count_every_element(x):
    assert_same(x.sum(), total_below(LENGTH))
    assert_same(x.cumsum(dtype="uint8")[PLACES], np.array([total_below(k + 1) for k in PLACES]).astype("uint8"))
    x[LENGTH - 3] = 120
    assert_same((x.argmax(), nf.flatnonzero(x[::-1][::-1] > 100)), (np.intp(LENGTH - 3), np.array([LENGTH - 3])))


def test_rows_columns_and_transposes(x):
    table, last_row = x.reshape(ROWS, COLUMNS), np.arange(LENGTH - COLUMNS, LENGTH) % 101
    last_column = np.arange(COLUMNS - 1, LENGTH, COLUMNS) % 101
    nf.eval(sums := (table.sum(0), table.sum(1)), turned := nf.ascontiguousarray(table.T))
    assert_same((sums[0][-1], sums[1][-1]), (last_column.sum(), last_row.sum()))
    assert_same((turned[-1], turned[:, -1]), (last_column.astype("int8"), last_row.astype("int8")))


def test_scatters_and_products_reach_the_end(x):
    nf.add.at(x, np.tile(PLACES, 9), 1)
    assert_same(x[PLACES], (PLACES % 101 + 9).astype("int8"))
    nf.eval(halves := (x % 2).astype("float16").reshape(ROWS, COLUMNS))
    corner = halves[-40:, -30:]
    nf.eval(column := halves @ nf.eye(COLUMNS, 8, -COLUMNS + 8, dtype="float16"))
    assert_same((corner @ corner.T, column[-40:]), (np.array(corner) @ np.array(corner).T, np.array(corner[:, -8:])))


def test_running_out_of_memory_spoils_nothing():
    kept = nf.arange(1000.0) * 2
    with pytest.raises(MemoryError):
        nf.eval(nf.arange(DEVICE.total_memory // 8 - (1 << 24)) + 1)  # the driver keeps more than that for itself
    assert_same(kept + 1, np.arange(1000.0) * 2 + 1)
