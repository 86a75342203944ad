"""Random programs whose operations stay the same from run to run, while lengths, offsets and shifts move.

The numbers come from a few small ones, so sizes often happen to be equal or to divide, and regions to meet.
Every value is a small whole number, so all results are exact.
"""

import random

import numpy as np
from oracle import assert_same

import ndfuse as nf

MAX_SIZE = 60_000


def check(seed, length, runs=24, given=nf.array):
    """At first only some of the numbers move, and later all of them."""
    choice = random.Random(seed)
    low, high = choice.choice([(5, 12), (5, 24), (8, 40), (30, 70)])
    numbers = [choice.randint(low, high) for _ in range(5)]
    moving = choice.sample(range(5), choice.choice([1, 1, 2]))
    for run in range(runs):
        for k in moving if run < 2 * runs // 3 else range(5):
            numbers[k] = choice.randint(low, high)
        print(f"moving_programs.check({seed}, {length}), run {run}: {numbers}")
        want = _Program(np, np.array, seed, numbers).results(length)
        got = _Program(nf, given, seed, numbers).results(length)
        nf.eval(got)
        assert_same(got, want)


class _Program:
    """No choice depends on a number, except that work which would be too large is left out."""

    def __init__(self, xp, given, seed, numbers):
        self.xp, self.given, self.numbers = xp, given, numbers
        self.choice, self.data = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.choice.choice(["float32", "float64", "int32"])

    def results(self, length):
        x, kept = self.fresh([self.extent() for _ in range(self.choice.choice([1, 2, 2, 2, 3]))]), []
        steps = [self.part, self.turned, self.reshaped, self.joined, self.combined, self.folded, self.written] * 2
        for _ in range(length):
            kept += [x] if self.choice.random() < 0.15 else []
            x = self.choice.choice([*steps, self.multiplied, self.gathered, self.windows])(x)
            x = x[tuple(slice(38) for _ in x.shape)] if x.size > MAX_SIZE else x
        return [*kept, x + 1]

    def number(self):
        return self.choice.choice(self.numbers)

    def extent(self):
        n = self.number()
        return self.choice.choice([n, n, n, n + 1, 2 * n, 3, 8, 16])

    def below(self, n):
        number = self.number()
        return self.choice.choice([0, 1, n - 1, n // 2, number, number, -number]) % n

    def fresh(self, shape):
        return self.given(self.data.integers(0, 4, shape).astype(self.dtype))

    def axis(self, x):
        return self.choice.randrange(x.ndim)

    def region(self, whole, shape):
        starts = [self.below(n - extent + 1) for n, extent in zip(whole, shape, strict=True)]
        return tuple(slice(start, start + extent) for start, extent in zip(starts, shape, strict=True))

    def smaller(self, shape):
        return [self.choice.choice([n, n, max(n - 2, 1), n - self.below(n)]) for n in shape]

    def tamed(self, x):
        return self.xp.minimum(x, 7)

    def part(self, x):
        axis = self.axis(x)
        start = self.below(x.shape[axis])
        keys = [slice(start, None), slice(start + 1), slice(start, None, -1), slice(start % 2, None, 2)]
        key = self.choice.choice([*keys, slice(None, None, self.number()), start if x.ndim > 1 else slice(None)])
        return x[(slice(None),) * axis + (key,)]

    def turned(self, x):
        return x.transpose(self.choice.sample(range(x.ndim), x.ndim))

    def reshaped(self, x):
        """Of a copy, since the libraries may differ in the strides of a result, and so in what is a view."""
        axis, shape = self.axis(x), x.shape
        forms = [shape[::-1], (*shape[:axis], -1), (-1, *shape[axis + 1 :]), (*shape[1:], shape[0])]
        return (x + 0).reshape(self.choice.choice(forms))

    def joined(self, x):
        axis, number = self.axis(x), self.number()
        widths = [(number % 7, 1) if k == axis else (0, 0) for k in range(x.ndim)]
        other = self.fresh([self.choice.choice([1, number]) if k == axis else n for k, n in enumerate(x.shape)])
        forms = [
            lambda: self.xp.roll(x, number, axis),
            lambda: self.xp.roll(x, 1, axis),
            lambda: self.xp.pad(x, widths),
            lambda: self.xp.pad(x, widths, "wrap"),
            lambda: self.xp.concatenate([x, other], axis),
        ]
        return self.choice.choice(forms)()

    def combined(self, x):
        shape = self.smaller(x.shape)
        first, second = (x[self.region(x.shape, shape)] for _ in range(2))
        other = self.fresh([self.choice.choice([n, n, 1]) for n in shape])
        return self.tamed(first + self.choice.choice([second, other]))

    def folded(self, x):
        axis, keepdims = self.axis(x), self.choice.random() < 0.5 or x.ndim == 1
        forms = [
            lambda: x.sum(axis, self.dtype, keepdims=keepdims) % 5,
            lambda: x.max(axis, keepdims=keepdims),
            lambda: (x.argmin(axis, keepdims=keepdims) % 5).astype(self.dtype),
            lambda: x.max(axis, keepdims=True) - x,
            lambda: (x % 3 + (x % 3).sum(axis, self.dtype, keepdims=True)) % 5,
            lambda: x.cumsum(axis, self.dtype) % 5,
            lambda: self.xp.sort(x, axis),
        ]
        return self.choice.choice(forms)()

    def written(self, x):
        x = self.choice.choice([x + 0, self.fresh(x.shape)]) if self.choice.random() < 0.7 else x.copy()
        if self.choice.random() < 0.5 and self.xp is nf:
            nf.eval(x)
        shape = self.smaller(x.shape)
        for _ in range(self.choice.choice([1, 1, 2, 3])):
            target, source = (self.region(x.shape, shape) for _ in range(2))
            x[target] = self.tamed(x[self.choice.choice([source, source, target])] + 1)
        return x

    def multiplied(self, x):
        columns = self.choice.choice([1, self.extent(), self.extent()])
        x = x[None, :500] if x.ndim == 1 else x
        return x @ self.fresh((x.shape[-1], columns)) % 5

    def gathered(self, x):
        axis = self.axis(x)
        places = self.given(self.data.integers(0, x.shape[axis], self.extent()))
        if self.choice.random() < 0.5:
            return self.xp.take(x, places, axis)
        x = x + 0
        self.xp.add.at(x, (slice(None),) * axis + (places,), 1)
        return self.tamed(x)

    def windows(self, x):
        axis = self.axis(x)
        width = min(self.choice.choice([3, self.number()]), x.shape[axis])
        return self.xp.lib.stride_tricks.sliding_window_view(x, width, axis).max(-1)
