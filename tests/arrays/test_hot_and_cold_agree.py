"""Corners in which a kernel and NumPy could differ, so that a loop would change its answer as it turned hot."""

import numpy as np
import pytest
from hot_loops import heated
from oracle import agree

import ndfuse as nf


def test_the_square_of_a_mask_is_int8(any_mode):
    agree(lambda xp, mask: (mask**2, mask**3), np.array([True, False]))


def test_float_power_takes_no_square_root(any_mode):
    agree(lambda xp, x: xp.float_power(x, 0.5), np.array([-np.inf, -0.0, 4.0]))


def test_floor_division_by_a_number_that_overflows_is_by_infinity(any_mode):
    x = nf.asarray([1.0, -1.0], "float32")
    assert (x // 1e300).tolist() == (x // np.inf).tolist() == [0, 0]


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["sort", "isreal"])
def test_a_result_of_a_transposed_operand_keeps_its_strides_in_a_hot_loop(rng, name):
    data = rng.random((5, 7))
    x = nf.asarray(data)
    with heated(0, eager_below=16_384):
        assert {getattr(nf, name)(x.T).strides for _ in range(30)} == {getattr(np, name)(data.T).strides}
