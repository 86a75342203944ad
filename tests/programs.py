"""Random array programs, written a line at a time and run in NumPy and ndfuse side by side.

A line is Python text over the namespace `xp`, so a failure prints a program that can be pasted. Lines whose
results feed later lines are exact in any order of evaluation. Inexact lines end a chain, and get a tolerance.
"""

import math
import random
import re
from typing import ClassVar

import numpy as np
from oracle import assert_same

import ndfuse as nf

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
EXTENTS = [0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 17, 33, 70, 131]
MAX_SIZE = 200_000

UNARY = "negative abs sign sqrt floor ceil trunc rint isnan isinf isfinite invert logical_not square bitwise_count"
BINARY = (
    "add subtract multiply divide floor_divide remainder fmod gcd equal not_equal less less_equal greater "
    "greater_equal bitwise_and bitwise_or bitwise_xor left_shift right_shift logical_and logical_xor"
)
EXACT_ON_COMPLEX = {"negative", "add", "subtract", "equal", "not_equal", "isnan", "isfinite", "logical_not"}
INEXACT = (
    "exp expm1 exp2 log log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh cbrt"
)
INEXACT_BINARY = "arctan2 hypot logaddexp logaddexp2 power"


def tame(xp, x):
    """Whole numbers from 0 to 7, whose sums are exact in any order and whose casts are defined."""
    if x.dtype.kind == "c":
        return xp.astype(tame(xp, xp.real(x)), x.dtype)
    return xp.where(xp.isfinite(x), xp.abs(xp.trunc(xp.clip(x, -7, 7))), 0) if x.dtype.kind == "f" else x


def data(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "biu":
        return rng.integers(-100, 100, shape).astype(dtype) if dtype != "bool" else rng.random(shape) < 0.5
    values = np.where(
        rng.random(shape) < 0.03, rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan], shape), rng.normal(0, 5, shape)
    )
    return (
        values.astype(dtype) + (1j * rng.normal(0, 5, shape)).astype(dtype)
        if "complex" in dtype
        else values.astype(dtype)
    )


class Program:
    """`choice` is a `random.Random`. Each method in `WEIGHTS` adds a line, or none if it finds no operands."""

    DTYPES = ("bool", *INTEGERS, "float16", *["float32", "float64"] * 3, "complex64", "complex128")
    SMOOTH_DTYPES = (*["float64"] * 4, "complex128")
    HELPERS: ClassVar = {"data": data, "tame": tame}
    SMOOTH_HELPERS: ClassVar = HELPERS | {"tame": lambda xp, x: x}
    WEIGHTS: ClassVar = {
        "source": 1, "unary": 2, "binary": 6, "extreme": 1, "signs": 1, "complex_parts": 1, "select": 1, "cast": 2,
        "view": 4, "rearrange": 4, "join": 3, "stencil": 2, "reduce": 4, "normalise": 1, "running": 1, "product": 1,
        "gather": 1, "assign": 3, "shift": 2, "update": 2, "scatter": 1, "function": 1, "read": 2, "forget": 14,
    }  # fmt: skip

    def __init__(self, choice, side_by_side=True, smooth=False):
        self.choice = choice
        self.dtypes = self.SMOOTH_DTYPES if smooth else self.DTYPES
        self.lines = []
        self.names = []
        self.inexact = []
        self.helpers = self.SMOOTH_HELPERS if smooth else self.HELPERS
        self.theirs = {"xp": np, **self.helpers}
        self.ours = {"xp": nf, **self.helpers} if side_by_side else None

    def grow(self, length):
        self.source()
        writers = [getattr(self, name) for name, weight in self.WEIGHTS.items() for _ in range(weight)]
        for _ in range(length):
            self.choice.choice(writers)()

    def run(self, line):
        """Run a line in both libraries, unless NumPy refuses it."""
        try:
            with np.errstate(all="ignore"):
                exec(line, self.theirs)
        except (TypeError, ValueError, IndexError, OverflowError):
            return False
        self.lines.append(line)
        if self.ours:
            exec(line, self.ours)
        return True

    def define(self, expression, names=None):
        name = f"v{len(self.lines)}"
        if self.run(f"{name} = {expression}"):
            (self.names if names is None else names).append(name)

    def check(self):
        if self.choice.random() < 0.7:
            self.lines.append("# evaluate all together")
            nf.eval([self.ours[name] for name in self.names + self.inexact])
        for name in reversed(self.names):
            self.compare(name)
        for name in self.inexact:
            got, want = np.asarray(self.ours[name]), np.asarray(self.theirs[name])
            assert (got.shape, got.dtype) == (want.shape, want.dtype), name
            precision = np.finfo(want.dtype)
            np.testing.assert_allclose(got, want, rtol=8 * precision.eps, atol=8 * precision.eps, err_msg=name)

    def compare(self, name):
        if self.ours:
            self.lines.append(f"# compare {name}")
            assert_same(self.ours[name], self.theirs[name])

    # Operands

    def pick(self, accepts=lambda x: True):
        """A name and NumPy's value for it, mostly a recent one, so that chains form."""
        fitting = [name for name in self.names if accepts(self.theirs[name])] or self.names
        name = self.choice.choice(fitting[-3:] if self.choice.random() < 0.7 else fitting)
        return name, self.theirs[name]

    def fresh(self, shape, dtype):
        return f"xp.asarray(data({len(self.lines)}, {tuple(shape)}, {str(dtype)!r}))"

    def partner(self, x, accepts=lambda y: True):
        """An operand that broadcasts with `x`: a number, an existing array, or a new one."""
        kind = self.choice.random()
        if kind < 0.2:
            return self.choice.choice(["2", "3", "0", "1", "True", "-1", "0.5", "-0.0", "2.75"])
        fitting = [
            name
            for name in self.names
            if _broadcast_size(x, self.theirs[name]) <= MAX_SIZE and accepts(self.theirs[name])
        ]
        if kind < 0.8 and fitting:
            return self.choice.choice(fitting)
        shape = [n if self.choice.random() < 0.8 else 1 for n in x.shape[self.choice.randint(0, min(x.ndim, 1)) :]]
        return self.fresh(shape, x.dtype)

    def key(self, shape):
        def item(n):
            kind = self.choice.random()
            if kind < 0.15 and n:
                return str(self.choice.randint(-n, n - 1))
            if kind < 0.6:
                return self.choice.choice([":", ":", "1:", ":-1", "1:-1", "2:", "::-1"])
            start, stop = (self.choice.choice(["", self.choice.randint(-n - 1, n + 1)]) for _ in range(2))
            return f"{start}:{stop}:{self.choice.choice([1, 2, 3, 4, 5, -1, -2, -3])}"

        items = [item(n) for n in shape]
        if self.choice.random() < 0.15:
            items.insert(self.choice.randint(0, len(items)), "None")
        return ", ".join(items) or "..."

    def axes(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.choice.random() < 0.5)
        return self.choice.choice([None, axes, axes, -1 if x.ndim else None, 0 if x.ndim else None])

    def positions(self, x, axis):
        count = self.choice.choice([1, 3, 20])
        length, from_end = x.shape[axis], self.choice.randint(0, 1)
        return f"{self.fresh([count], 'int64')} % {length} - {length * from_end}"

    # Lines

    def source(self):
        shape = [self.choice.choice(EXTENTS) for _ in range(self.choice.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
        while math.prod(shape) > MAX_SIZE // 4:
            shape.pop()
        if self.choice.random() < 0.1:
            shape = self.choice.choice([[70_001], [3, 40_003], [9_001, 17], [301, 257]])
        dtype = self.choice.choice(self.dtypes)
        counted = f"xp.astype(xp.reshape(xp.arange({math.prod(shape)}) % 50, {shape}), '{dtype}')"
        self.define(self.choice.choice([self.fresh(shape, dtype)] * 4 + [f"xp.ones({shape}, '{dtype}')", counted]))

    def unary(self):
        function = self.choice.choice(UNARY.split())
        name, x = self.pick()
        if x.dtype.kind != "c" or function in EXACT_ON_COMPLEX:
            self.define(f"xp.{function}({name})")

    def binary(self):
        function = self.choice.choice(BINARY.split() + ["add", "subtract", "multiply"] * 5)
        name, x = self.pick()
        allowed = (lambda y: True) if function in EXACT_ON_COMPLEX else (lambda y: y.dtype.kind != "c")
        if allowed(x):
            operands = [name, self.partner(x, allowed)]
            if function == "floor_divide":  # NumPy and the standard differ on infinities
                operands = [f"tame(xp, xp.asarray({operand}))" for operand in operands]
            self.choice.shuffle(operands)
            self.define(f"xp.{function}({', '.join(operands)})")

    def extreme(self):
        """Which zero is the larger is not defined, so the result is rid of its sign."""
        name, x = self.pick(lambda x: x.dtype.kind != "c")
        function = self.choice.choice(["maximum", "minimum", "fmax", "fmin"])
        if x.dtype.kind != "c":
            self.define(f"xp.{function}({name}, {self.partner(x, lambda y: y.dtype.kind != 'c')}) + False")

    def signs(self):
        name, x = self.pick(lambda x: x.dtype.kind == "f")
        if x.dtype.kind == "f":
            signed = f"xp.where(xp.isnan({name}), 1, {name})"  # the sign of a NaN is not defined
            square = f"xp.asarray({name}) ** 2"  # NumPy's scalars call C's pow, which may round the other way
            forms = [f"xp.signbit({signed})", f"xp.copysign(2, {signed})", f"xp.ldexp({name}, 3)", square]
            self.define(self.choice.choice([*forms, f"xp.array({signed}).view('i{x.itemsize}')"]))

    def complex_parts(self):
        name, _ = self.pick(lambda x: x.dtype.kind == "c")
        self.define(
            self.choice.choice(
                [
                    f"xp.real({name})",
                    f"xp.imag({name}) + False",
                    f"xp.conjugate({name})",
                    f"tame(xp, {name}) * (1 + 2j)",
                ]
            )
        )

    def select(self):
        name, x = self.pick()
        self.define(f"xp.where({self.fresh(x.shape, 'bool')}, {name}, {self.partner(x).replace('-1', '1')})")

    def cast(self):
        name, x = self.pick()
        dtype = np.dtype(self.choice.choice(self.dtypes))
        source = f"xp.real({name})" if x.dtype.kind == "c" and dtype.kind != "c" else name
        self.define(f"xp.astype(xp.asarray({f'tame(xp, {source})' if dtype.kind in 'iu' else source}), '{dtype}')")

    def view(self):
        name, x = self.pick(lambda x: x.ndim > 0)
        self.define(f"{name}[{self.key(x.shape)}]")

    def rearrange(self):
        name, x = self.pick(lambda x: x.ndim > 0)
        if not x.ndim:
            return
        axis, order = self.choice.randrange(x.ndim), self.choice.sample(range(x.ndim), x.ndim)
        factor = self.choice.choice([n for n in range(1, 18) if x.size % n == 0])
        window = self.choice.randint(1, 4)
        forms = [
            f"xp.transpose({name}, {order})",
            f"xp.reshape({name}, ({factor}, -1))",
            f"xp.reshape({name}, -1)",
            f"{name}.copy()",
        ]
        forms += [f"xp.diagonal({name}, {window - 2})"]
        if x.size * 4 <= MAX_SIZE:
            forms += [
                f"xp.lib.stride_tricks.sliding_window_view({name}, {window}, {axis})",
                f"xp.broadcast_to({name}, {(window, *x.shape)})",
            ]
        self.define(self.choice.choice(forms))

    def join(self):
        """The result is put in C order, since NumPy picks its strides by other rules."""
        name, x = self.pick(lambda x: x.ndim > 0)
        if not x.ndim or x.size * 12 > MAX_SIZE:
            return
        axis, shift = self.choice.randrange(x.ndim), self.choice.randint(-9, 9)
        parts = ", ".join(
            self.choice.choice([name, f"xp.flip({name})", self.fresh(x.shape, x.dtype)])
            for _ in range(self.choice.choice([2, 3, 11]))
        )
        mode = self.choice.choice(["constant", "wrap", "edge", "reflect"])
        forms = [f"xp.roll({name}, {shift}, {axis})"] * 2 + [
            f"xp.roll({name}, {shift})",
            f"xp.concatenate([{parts}], {axis})",
        ]
        forms += [f"xp.stack([{parts}], {axis})", f"xp.pad({name}, (1, 2), '{mode}')"]
        self.define(f"xp.asarray({self.choice.choice(forms)}, order='C')")

    def stencil(self):
        name, x = self.pick(lambda x: x.ndim > 0)
        if x.ndim:
            self.define(
                f"{name}[1:] + {name}[:-1]" if self.choice.random() < 0.5 else f"{name}[..., 2:] + {name}[..., :-2]"
            )

    def reduce(self):
        name, x = self.pick()
        options = f"axis={self.axes(x)}, keepdims={self.choice.random() < 0.5}"
        wide = ", dtype='float32'" if x.dtype == np.float16 else ""
        forms = [f"xp.sum(tame(xp, {name}), {options}{wide})"] * 3 + [
            f"xp.any({name}, {options})",
            f"xp.all({name}, {options})",
        ]
        if x.dtype.kind != "c":
            forms += [f"xp.max({name}, {options}) + False", f"xp.min({name}, {options}) + False"]
            forms += [f"xp.argmax({name}, axis={self.choice.choice([None, 0, -1] if x.ndim else [None])})"]
        if x.dtype.kind in "iu":
            forms += [f"xp.prod({name} | 1, {options})"]
        self.define(self.choice.choice(forms))

    def normalise(self):
        """Reduce, broadcast, and reduce again, with nothing in between for the program to hold."""
        name, x = self.pick(lambda x: x.ndim > 0 and x.dtype.kind != "c")
        axes = self.axes(x)
        if x.dtype.kind != "c":
            ties = f"({name} == xp.max({name}, axis={axes}, keepdims=True))"
            self.define(f"{ties} + xp.sum({ties}, axis={axes}, keepdims=True)")

    def running(self):
        name, x = self.pick(lambda x: x.ndim > 0)
        if x.size > 4096 and x.dtype.kind in "fc" and nf.config.device != "cpu":  # a GPU may add in another order
            name = f"tame(xp, {name})"
        if x.ndim:
            self.define(f"xp.asarray(xp.cumsum({name}, axis={self.choice.randrange(x.ndim)}), order='C')")

    def product(self):
        name, x = self.pick(lambda x: x.ndim > 0)
        if x.ndim and x.dtype != np.float16 and x.size:
            other = self.fresh((x.shape[-1], self.choice.choice([1, 3, 20]))[: 1 if x.size > 9000 else 2], x.dtype)
            self.define(f"xp.asarray(tame(xp, {name}) @ tame(xp, {other}), order='C')")

    def gather(self):
        name, x = self.pick(lambda x: x.ndim > 0)
        if x.ndim and x.size and x.size * 20 // min(x.shape) <= MAX_SIZE:
            axis = self.choice.randrange(x.ndim)
            keys = [":, " * axis + self.positions(x, axis), self.fresh(x.shape[: axis + 1], "bool")]
            self.define(f"xp.asarray({name}[{self.choice.choice(keys)}], order='C')")

    def target(self):
        name, x = self.pick(lambda x: isinstance(x, np.ndarray) and x.flags.writeable)
        return (name, x) if isinstance(x, np.ndarray) and x.flags.writeable else (None, None)

    def assign(self):
        name, x = self.target()
        if name:
            key = self.key(x.shape)
            region = np.asarray(eval(f"x[{key}]"))
            value = self.partner(region, lambda y: y.dtype == x.dtype)
            shifted = f"xp.flip({name}[{key}])" if region.ndim else value
            self.run(f"{name}[{key}] = {self.choice.choice([value, value, shifted])}")

    def shift(self):
        name, _ = self.target()
        if name:
            forms = [
                "{0}[1:] = {0}[:-1]",
                "{0}[..., :-1] += {0}[..., 1:]",
                "{0} += {0}.T",
                "{0}[0] = {0}[-1]",
                "{0}[..., 0] = {0}[..., -1]",
            ]
            self.run(self.choice.choice([*forms, "{0}[1:-1] = {0}[2:] + {0}[:-2]"]).format(name))

    def update(self):
        name, x = self.target()
        if name:
            place = self.choice.choice([name, f"{name}[{self.key(x.shape)}]"])
            operator = self.choice.choice(["+=", "-="] if x.dtype.kind == "c" else ["+=", "-=", "*=", "^="])
            self.run(
                f"{place} {operator} {self.partner(np.asarray(eval(place, self.theirs)), lambda y: y.dtype == x.dtype)}"
            )

    def scatter(self):
        name, x = self.target()
        if name and x.ndim and x.size:
            forms = [f"{name}[{self.positions(x, 0)}] += True", f"{name}[{self.fresh(x.shape, 'bool')}] = 1"]
            self.run(self.choice.choice([*forms, f"xp.add.at({name}, {self.positions(x, 0)}, True)"]))

    def function(self):
        name, x = self.pick(lambda x: x.dtype.kind == "f")
        if x.dtype.kind == "f":
            for unary in self.choice.sample(INEXACT.split(), 2):
                self.define(f"xp.{unary}({name})", self.inexact)
            self.define(f"xp.{self.choice.choice(INEXACT_BINARY.split())}({name}, 1.25)", self.inexact)

    def read(self):
        self.compare(self.pick()[0])

    def forget(self):
        """Let go of an array, so that it need not be stored and its memory may be reused."""
        if len(self.names) > 1:
            self.run(f"del {self.names.pop(self.choice.randrange(len(self.names) - 1))}")


class Script:
    """A program of some `kind` as a function. The arrays that it got from `data` become its arguments.

    A `smooth` one has double precision and no `tame`, and its results are those that have derivatives.
    """

    SOURCE = re.compile(r"xp\.asarray\(data\((\d+), (\([\d, ]*\)), '(\w+)'\)\)")

    def __init__(self, kind, seed, length, smooth=False):
        self.choice = random.Random(seed)
        program = kind(self.choice, side_by_side=False, smooth=smooth)
        program.grow(length)
        names = program.names
        if smooth:
            names = [name for name in names + program.inexact if program.theirs[name].dtype in (float, complex)]
        self.sources = []
        body = [self.SOURCE.sub(self._parameter, line) for line in program.lines] + [f"return [{', '.join(names)}]"]
        text = "\n    ".join([f"def run(xp, {', '.join(f'a{k}' for k in range(len(self.sources)))}):", *body])
        print(f"sources = {self.sources}", text, sep="\n")
        namespace = dict(program.helpers)
        exec(text, namespace)
        self.function, self.data = namespace["run"], namespace["data"]

    def _parameter(self, match):
        self.sources.append((int(match[1]), eval(match[2]), match[3]))
        return f"a{len(self.sources) - 1}"

    def arguments(self, run):
        """Other values for each run. Masks stay, since their counts decided the shapes of later lines."""
        return [
            np.array(self.data(seed + 1000 * run * (dtype != "bool"), shape, dtype))
            for seed, shape, dtype in self.sources
        ]

    def results(self, xp, arguments):
        with np.errstate(all="ignore"):
            return self.function(xp, *arguments)


def _broadcast_size(x, y):
    try:
        return math.prod(np.broadcast_shapes(x.shape, y.shape))
    except ValueError:
        return math.inf
