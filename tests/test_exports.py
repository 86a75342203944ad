"""`np.asarray(x)`: its writes reach `x` and nothing computed before, and writes to `x` leave it alone."""

import random

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf

VIEWS = [
    lambda x, k: x,
    lambda x, k: x.T,
    lambda x, k: x[k],
    lambda x, k: x[k, ::-1],
    lambda x, k: x[:, k],
    lambda x, k: x[::-2, k : k + 2],
    lambda x, k: x[k, k, ...],
    lambda x, k: x[k:],
]


class RandomProgram:
    """Each array has a NumPy twin. An export writes to the twin for as long as it is writable."""

    def __init__(self, seed, side):
        self.random, self.side = random.Random(seed), side
        start = np.arange(side * side).reshape(side, side)
        self.arrays = [(nf.asarray(start), start.copy())]
        self.exports = []  # each with its array, that array's twin, and the twin's view
        self.results = []  # each with the value that it must keep
        self.last_writer = None

    def pick(self):
        (x, twin), view, k = self.random.choice(self.arrays), self.random.choice(VIEWS), self.random.randrange(3)
        return x, twin, view(x, k), view(twin, k)

    def export(self):
        x, twin, part, want = self.pick()
        array = np.asarray(part)
        assert array.flags.writeable
        assert (array.flags.c_contiguous, array.flags.fnc) == (want.flags.c_contiguous, want.flags.fnc)
        np.testing.assert_array_equal(array, want)
        self.exports.append((array, x, twin, want))

    def drop_export(self):
        if self.exports:
            self.exports.pop(self.random.randrange(len(self.exports)))

    def write_export(self):
        if self.exports:
            array, x, _, want = self.random.choice(self.exports)
            if self.last_writer != id(array):  # overlapping exports hear of each other when the array is read
                x.tolist()
            self.last_writer = id(array)
            key = self.random.choice([..., (0,) * array.ndim])
            array[key] += 1000
            want[key] += 1000

    def write_array(self):
        x, twin, part, want = self.pick()
        self.write(x, twin, want, self.random.choice([_add, _fill, _scatter]), part)

    def write(self, x, twin, want, change, part):
        mine = [entry for entry in self.exports if entry[1] is x]
        if len(mine) > 1:
            x.tolist()
        before = [seen.copy() for *_, seen in mine]
        change(part)
        getattr(change, "__wrapped__", change)(want)
        for entry, value in zip(mine, before, strict=True):
            array, *_, seen = entry
            np.testing.assert_array_equal(array, value)
            if np.shares_memory(seen, want):
                assert not array.flags.writeable
            if not array.flags.writeable:
                self.exports = [other for other in self.exports if other is not entry]
                self.results.append((array, value))

    def compute(self):
        _, _, part, want = self.pick()
        function = self.random.choice([lambda x: x + 1, lambda x: x.sum(), lambda x: x.copy(), _compiled_double])
        self.results.append((function(part), getattr(function, "__wrapped__", function)(want)))

    def derive(self):
        x, twin = self.random.choice(self.arrays)
        function = self.random.choice([lambda x: x.copy(), lambda x: x + 1])
        self.arrays = [*self.arrays[-2:], (function(x), function(twin))]

    def read(self):
        _, _, part, want = self.pick()
        assert part.tolist() == want.tolist()

    def check_result(self):
        if self.results:
            assert_same(nf.asarray((pair := self.results.pop(0))[0]), np.asarray(pair[1]))

    def run(self, steps):
        kinds = [self.export, self.write_export, self.compute] * 2
        kinds += [self.drop_export, self.write_array, self.derive, self.read, self.check_result]
        for _ in range(steps):
            self.random.choice(kinds)()
        for got, want in (*self.results, *self.arrays):
            assert got.tolist() == want.tolist()


def _add(x):
    x += 3


def _fill(x):
    x[...] = -5


def _scatter(x):
    x[[0] if x.ndim else ...] = 7


_compiled_double = nf.compile(lambda x: 2 * x)


@pytest.mark.parametrize("side", [4, 40])
@pytest.mark.parametrize("seed", range(12))
def test_random_programs_agree_with_numpy(any_mode, seed, side):
    RandomProgram(seed, side).run(100)
