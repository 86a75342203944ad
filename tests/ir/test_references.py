"""The NumPy references of the primitives that move data, and of the chain rule's product, against plain loops."""

import itertools

import numpy as np
import pytest

from ndfuse._core.layout import Layout
from ndfuse._core.mode import silently
from ndfuse._ir.primitives.arithmetic import ADD, SCALE
from ndfuse._ir.primitives.indirect import GATHER, SCATTER
from ndfuse._ir.primitives.movement import ROLL
from ndfuse._ir.primitives.periodic import WRAP

REGIONS = [
    (Layout((), ()), 7),
    (Layout((4,), (0,), 2), [5, 0, 5, 31]),
    (Layout((3, 5), (0, 1)), [[10], [3], [10]]),
    (Layout((3, 5), (0, 1), 4), [[51], [-4], [9]]),
    (Layout((3, 2), (0, 1)), [[1, 8], [20, 3], [5, 5]]),
    (Layout((4, 3), (-10, 0), 35), [2, 0, 2]),
    (Layout((2, 2, 3), (30, 0, 1)), [[6], [12]]),
]


@pytest.mark.parametrize(("layout", "offsets"), REGIONS)
def test_gather_and_scatter_visit_the_layouts_positions_plus_the_offsets(layout, offsets):
    base, offsets = np.arange(60.0).reshape(6, 10), np.broadcast_to(offsets, layout.shape)
    values = np.arange(100.0, 100 + layout.size).reshape(layout.shape)
    read, written, added = np.empty(layout.shape), base.copy(), base.copy()
    for at in np.ndindex(layout.shape):
        position = layout.offset + int(np.dot(at, layout.strides)) + offsets[at]
        read[at] = base.flat[position]
        written.flat[position] = values[at]
        added.flat[position] += values[at]
    np.testing.assert_array_equal(GATHER.reference(base, offsets, layout), read, strict=True)
    np.testing.assert_array_equal(SCATTER.reference(base, values, offsets, layout, None), written)
    np.testing.assert_array_equal(SCATTER.reference(base, values, offsets, layout, ADD), added)


def test_gather_stays_inside_its_base_as_a_kernel_does():
    base, offsets = np.arange(6.0), np.broadcast_to([[2], [99], [-99]], (3, 2))
    got = GATHER.reference(base, offsets, Layout((3, 2), (0, 1)))
    assert got[0].tolist() == [2, 3]
    assert np.isin(got, base).all()


@pytest.mark.parametrize(("axis", "amount"), list(np.ndindex(2, 4)))
def test_roll_and_wrap_match_numpy(axis, amount):
    x = np.arange(12).reshape(3, 4)
    np.testing.assert_array_equal(ROLL.reference(x, axis, amount), np.roll(x, amount, axis))
    margins = [(amount, 3 - amount) if k == axis else (0, 0) for k in range(2)]
    np.testing.assert_array_equal(WRAP.reference(x, axis, amount, 3 - amount), np.pad(x, margins, "wrap"))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("special", [-3.0, np.inf, -np.inf, np.nan])
def test_a_zero_factor_of_the_chain_rule_gives_plus_zero(dtype, special):
    pairs = list(itertools.product([2.0, 0.0, -0.0, special], repeat=2))
    want = np.array([x * y if x and y else 0.0 for x, y in pairs], dtype)
    got = silently(SCALE.reference, *np.array(pairs, dtype).T)
    np.testing.assert_array_equal(got, want, strict=True)
    assert not np.signbit(got[got == 0]).any()
