"""Random programs of what is planned as a whole: products, convolutions, large reductions and updates of state.

Every value is a whole number, so sums are exact in any order. Operands are small: from 0 to 7.
"""

import math
from typing import ClassVar

import numpy as np
from programs import Program

from ndfuse._numpy.products.correlation import correlate

SIDES = [1, 2, 3, 8, 8, 9, 12, 16, 17, 24, 33, 48, 64, 70]
LONG_SIDES = [131, 250, 300, 600]
LARGE_SHAPES = [(256, 128), (181, 183), (16, 48, 48), (4100, 9), (9, 4100), (33_000,), (8, 16, 16, 17), (1, 200, 170)]
MAX_SIZE = 100_000


def data(seed, shape, dtype):
    return np.random.default_rng(seed).integers(0, 8, shape).astype(dtype)


def tame(xp, x):
    return x - xp.floor(x * 0.125) * 8


def convolve(xp, x, weight, strides, padding, dilations, groups):
    if xp is not np:
        return correlate(x, weight, strides, padding, dilations, groups)
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    reach = [(taps - 1) * dilation + 1 for taps, dilation in zip(weight.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
    taps = range(2, weight.ndim)
    axes = [1, *(k + len(taps) for k in taps)], [1, *taps]
    pairs = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.moveaxis(np.tensordot(*pair, axes), -1, 1) for pair in pairs], 1)


class HeavyProgram(Program):
    DTYPES = ("float32", "float32", "float64")
    SMOOTH_DTYPES = ("float64",)
    HELPERS: ClassVar = {"data": data, "tame": tame, "convolve": convolve}
    SMOOTH_HELPERS: ClassVar = HELPERS | {"tame": lambda xp, x: xp.sin(x * 0.125)}
    WEIGHTS: ClassVar = {
        "source": 1, "product": 6, "convolution": 2, "statistics": 3, "contraction": 1, "follow": 3, "step": 3,
        "stencil": 2, "exchange": 1, "library": 1, "view": 1, "read": 1, "forget": 9,
    }  # fmt: skip

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.dtype = self.choice.choice(self.dtypes)
        self.small = set()  # the names that need no taming

    def grow(self, length):
        super().grow(length // 2)

    def keep(self, expression, is_small=False):
        """NumPy picks the strides of some results by other rules, so they are put in C order."""
        self.name(f"xp.asarray({expression}, order='C')", is_small)

    def name(self, expression, is_small):
        count = len(self.names)
        self.define(expression)
        self.small.update(self.names[count:] if is_small else ())

    def fresh(self, shape, dtype):
        """Each has values of its own, though a line has several."""
        return f"xp.asarray(data({self.choice.randrange(1000)}, {tuple(shape)}, {dtype!r}))"

    def value(self, expression):
        return np.asarray(eval(expression, self.theirs))

    # Operands

    def tamed(self, name):
        return name if name in self.small else f"tame(xp, {name})"

    def side(self):
        return self.choice.choice(LONG_SIDES if self.choice.random() < 0.12 else SIDES)

    def stored(self, shape):
        """Some of an array that exists, or a new one."""
        size = math.prod(shape)
        fitting = [name for name in self.names if self.theirs[name].shape == tuple(shape)]
        if fitting and self.choice.random() < 0.8:
            return self.tamed(self.choice.choice(fitting))
        name, x = self.pick(lambda x: x.size >= size) if self.names else (None, np.empty(0))
        if x.size < size or self.choice.random() < 0.4:
            return self.fresh(shape, self.dtype)
        start = self.choice.choice([0, x.size - size])
        return f"xp.reshape(xp.reshape({self.tamed(name)}, -1)[{start}:{start + size}], {tuple(shape)})"

    def operand(self, shape, depth=None):
        """A small operand of a shape, through a chain of views and movements."""
        depth = self.choice.choice([0, 0, 1, 1, 2, 3, 5]) if depth is None else depth
        if not (depth and shape) or math.prod(shape) > MAX_SIZE:
            return self.stored(shape)
        shape, axis = list(shape), self.choice.randrange(len(shape))
        n, before, step = shape[axis], ":, " * axis, self.choice.choice([1, 2, 3])
        factor = self.choice.choice([k for k in range(1, n + 1) if n % k == 0])
        order = self.choice.sample(range(len(shape)), len(shape))

        def inner(*extents, rest=shape[axis + 1 :]):
            return self.operand([*shape[:axis], *extents, *rest], depth - 1)

        def transposed():
            return f"xp.transpose({self.operand([shape[k] for k in order], depth - 1)}, {np.argsort(order).tolist()})"

        def windows():
            if axis == len(shape) - 1:
                return transposed()
            base = inner(n * step + shape[-1] - 1, rest=shape[axis + 1 : -1])
            return f"xp.lib.stride_tricks.sliding_window_view({base}, {shape[-1]}, {axis})[{before}::{step}]"

        def padded():
            return f"xp.pad({inner(n - 2)}, {_widths(shape, axis)})" if n > 2 else inner(n)

        forms = [transposed, windows] * 3 + [
            padded,
            *[lambda: f"xp.reshape({inner(factor, n // factor)}, {shape})"] * 4,
            lambda: f"xp.reshape({inner(math.prod(shape[axis:]), rest=())}, {shape})",
            lambda: f"xp.reshape({self.operand(shape[::-1], depth - 1)}, {shape})",
            lambda: f"{inner(n * step + 1)}[{before}1::{step}]",
            lambda: f"{inner(n * step)}[{before}::-{step}]",
            lambda: f"{inner(n, 3)}[{before}:, {step - 1}]",
            lambda: f"xp.broadcast_to({inner(1)}, {shape})",
            lambda: f"xp.roll({inner(n)}, {step}, {axis})",
            lambda: f"(7 - {inner(n)})",
        ]
        return self.choice.choice(forms)()

    def alike(self, shape):
        """An operand that broadcasts to a shape."""
        return self.operand([n if self.choice.random() < 0.7 else 1 for n in shape], self.choice.choice([0, 0, 1]))

    def followed(self, expression):
        """A result after a few movements and cheap operations."""
        for _ in range(self.choice.choice([0, 1, 1, 2, 3, 4])):
            shape = self.value(expression).shape
            if not shape or not 0 < math.prod(shape) <= MAX_SIZE:
                break
            axis, order = self.choice.randrange(len(shape)), self.choice.sample(range(len(shape)), len(shape))
            factor = self.choice.choice([k for k in range(1, shape[axis] + 1) if shape[axis] % k == 0])
            forms = [f"({{}} + {self.alike(shape)})", f"xp.transpose({{}}, {order})", "xp.maximum({}, 3)"] * 2 + [
                f"xp.reshape({{}}, {(*shape[:axis], factor, -1, *shape[axis + 1 :])})",
                f"xp.reshape({{}}, {(*shape[:axis], -1)})",
                f"xp.reshape({{}}, {shape[::-1]})",
                f"xp.pad({{}}, {_widths(shape, axis)})",
                f"xp.flip({{}}, {axis})",
                f"{{}}[{self.key(shape)}]",
                f"xp.max({{}}, axis={axis})",
                f"xp.sum(tame(xp, {{}}), axis={axis})",
                "tame(xp, {})",
                f"({{}} + xp.arange({shape[-1]}, dtype='{self.dtype}'))",
                f"xp.where({self.alike(shape)} > 3, {{}}, 1)",
                f"xp.take({self.operand([8], 0)}, xp.astype(xp.abs(tame(xp, {{}})), 'int8'))",
                f"xp.astype(xp.astype(tame(xp, {{}}), '{self.choice.choice(self.dtypes)}'), '{self.dtype}')",
                "(lambda y: y + y[::-1])({})",
                "(lambda y: y - xp.min(y, axis=-1, keepdims=True))({})",
            ]
            expression = self.choice.choice(forms).format(expression)
        return expression

    def multiplied(self, shape, left=None):
        """A product of a shape. Either operand may lack batch axes, or have them of extent 1."""
        *stack, rows, columns = shape
        depth = self.value(left).shape[-1] if left else self.side()
        fewer = [n if self.choice.random() < 0.6 else 1 for n in stack[self.choice.randint(0, len(stack)) :]]
        stacks = (stack, fewer) if left or self.choice.random() < 0.6 else (fewer, stack)
        return f"({left or self.operand([*stacks[0], rows, depth])} @ {self.operand([*stacks[1], depth, columns])})"

    # Lines

    def source(self):
        shape = self.choice.choice([self.choice.choice(LARGE_SHAPES), (self.side(), self.side())])
        self.keep(self.fresh(shape, self.dtype), is_small=True)

    def product(self):
        name, x = self.pick(lambda x: x.ndim > 1)
        if x.ndim > 1 and x.size and x.size // x.shape[-1] <= 2000 and self.choice.random() < 0.4:
            product = self.multiplied([*x.shape[:-1], self.choice.choice(SIDES)], self.tamed(name))
        else:
            stack = self.choice.choice([[], [], [], [1], [2], [3], [2, 3], [1, 4], [2, 1]])
            product = self.multiplied([*stack, self.side(), self.side()])
        self.keep(self.followed(product))

    def convolution(self):
        pick, rank = self.choice.choice, self.choice.choice([1, 2, 2, 2, 3])
        groups, inputs, outputs = pick([1, 1, 1, 2, 3]), pick([1, 2, 3, 8, 17]), pick([1, 2, 5, 16, 33])
        strides, dilations, taps = (
            [pick(found) for _ in range(rank)] for found in ([1, 1, 2, 3], [1, 1, 2], [1, 2, 3])
        )
        padding = [(pick([0, 1, 2]), pick([0, 1, 3])) for _ in range(rank)]
        size = [
            (n - 1) * dilation + self.choice.randint(1, 24 // rank) for n, dilation in zip(taps, dilations, strict=True)
        ]
        x, weight = (
            self.operand([pick([1, 2, 4]), groups * inputs, *size]),
            self.operand([groups * outputs, inputs, *taps]),
        )
        self.keep(self.followed(f"convolve(xp, {x}, {weight}, {strides}, {padding}, {dilations}, {groups})"))

    def statistics(self):
        """Like reductions of one large array, of which the later may wait for the earlier, or for a write."""
        if not any(self.theirs[name].size >= 1 << 15 for name in self.names):
            self.keep(self.operand(self.choice.choice(LARGE_SHAPES)), is_small=True)
        name, x = self.pick(lambda x: x.size >= 1 << 15)
        options, term = f"axis={self.axes(x)}, keepdims=True", self.tamed(name)
        for _ in range(self.choice.randint(2, 4)):
            earlier = self.tamed(self.names[-1])
            other = earlier if _fits(self.theirs[self.names[-1]].shape, x.shape) else self.alike(x.shape)
            terms = [
                term,
                f"{term} * {other}",
                f"{term} + {self.alike(x.shape)}",
                f"{term} + xp.max({earlier}, initial=0)",
            ]
            self.keep(f"xp.{self.choice.choice(['sum', 'sum', 'max'])}({self.choice.choice(terms)}, {options})")
            if self.choice.random() < 0.4:
                self.choice.choice([self.step, self.follow])()

    def contraction(self):
        """A product written as a sum, large enough for its operands to be repacked."""
        shape = self.choice.choice([(104, 104, 104), (40, 300, 90), (1100, 32, 33), (20, 17, 60, 56)])
        order, rank = self.choice.sample(range(len(shape)), 3), len(shape)
        left, right = (self.operand([1 if k == axis else n for k, n in enumerate(shape)]) for axis in order[:2])
        form = self.choice.choice(["xp.sum({} * {}, axis={})", "xp.max({} + {}, axis={})"])
        form = self.choice.choice([form, form, f"xp.argmin({form}, axis=-1)"])
        self.keep(self.followed(form.format(left, right, order[2] - rank)))

    def follow(self):
        self.keep(self.followed(f"({self.pick()[0]} + 1)"))

    def view(self):
        name, x = self.pick()
        self.name(self.choice.choice([f"{name}.T", f"{name}[{self.key(x.shape)}]"]), name in self.small)

    def step(self):
        name, x = self.target()
        place = self.choice.choice([name, name, f"{name}[{self.key(x.shape)}]"]) if name else None
        if place and (region := self.value(place)).size and region.ndim:
            terms = [self.alike(region.shape), f"xp.flip({place})"]
            if region.ndim > 1 and region.size <= MAX_SIZE // 4:
                own = f"tame(xp, {place})" if region.shape[-1] <= 300 else None
                terms += [self.multiplied(region.shape), self.multiplied(region.shape, own)]
            term = self.choice.choice(terms)
            self.run(f"{place}[...] = tame(xp, {self.choice.choice([term, f'{place} + {term}'])})")

    def stencil(self):
        """A box of an array, from shifted boxes of the same."""
        name, x = self.target()
        if name and x.ndim and x.size:
            extents = [max(n - self.choice.choice([0, 1, 2, 2, n // 2]), 1) for n in x.shape]

            def box():
                starts = [self.choice.randint(0, n - extent) for n, extent in zip(x.shape, extents, strict=True)]
                return f"{name}[{', '.join(f'{k}:{k + n}' for k, n in zip(starts, extents, strict=True))}]"

            for _ in range(self.choice.randint(1, 3)):
                self.run(f"{box()} = tame(xp, {' + '.join(box() for _ in range(self.choice.randint(1, 4)))})")

    def exchange(self):
        """Two results of one kernel, each of which could take the memory of either input."""
        first, x = self.target()
        if first and x.size:
            self.keep(f"{self.operand(x.shape)} + 0", is_small=True)
            second = self.names[-1]
            values = self.choice.sample([first, second, f"{first} + {second}", f"{second} * 2", f"{first}.T.T + 1"], 2)
            self.run(f"{first}[...], {second}[...] = {', '.join(f'tame(xp, {value})' for value in values)}")

    def library(self):
        name, x = self.pick(lambda x: x.ndim > 0)
        if x.ndim and x.size:
            vector = self.operand(x.shape[-1:])
            forms = [f"xp.sort({name})", f"({self.tamed(name)} @ {vector})", f"xp.cumsum({self.tamed(name)}, axis=-1)"]
            self.keep(self.followed(self.choice.choice(forms)))


def _widths(shape, axis):
    return [(1, 1) if k == axis else (0, 0) for k in range(len(shape))]


def _fits(shape, target):
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False))
