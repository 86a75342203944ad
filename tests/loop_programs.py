"""Random functions made of loops, with dependences between turns, aliased arguments and bad indexes.

Every value is a small whole number, so that no order of summation can change a result.
"""

import linecache
import random
import re
import traceback
import warnings
from types import SimpleNamespace

import numpy as np
from processors import beside_unreadable_page

import ndfuse as nf

HELPERS = """
import math

def clamp(v, low, high=5):
    if v < low:
        return low
    return high if v > high else v

def smooth(row, weight=2):
    t = row * weight
    return (t + row[::-1]) % 7

def bump(row, k):
    row[0] += 1
    for q in range(1, 3):
        row[k + q] = row[k + q - 1] % 5
    return k + 1, row[k]
"""


def function_from(text, name="f", **namespace):
    """As in a notebook, whose cells have no file."""
    label = f"<cell {hash(text)}>"
    linecache.cache[label] = len(text), None, text.splitlines(keepends=True), label
    exec(compile(text, label, "exec"), namespace)
    return namespace[name]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.lines, self.counters, self.count = [], [], 0
        self.is_scalar = seed % 3 == 0  # such nests get versions without checks, and threads
        self.is_tame = seed % 2 == 0

    def rarely(self, chance=0.05):
        return not self.is_tame and self.random.random() < chance

    def index(self):
        i, j = (self.pick(self.counters or ["2"]) for _ in range(2))
        if self.rarely():
            return self.pick([f"{i} + n", f"{i} * 3", "k", f"-{i} - 4", f"{i} + {j}", "s"])
        plain = [i, i, i, j, f"{i} - 1", f"{i} + 1", f"n - 1 - {i}", "0", "-1", f"{i} - {j}"]
        return self.pick(plain if self.is_scalar and self.is_tame else [*plain, f"p[{i}]", "k % n", f"{i} // 2"])

    def element(self):
        pick = self.pick
        options = f"{pick('AB')}[{self.index()}, {self.index()}]", f"{pick('xy')}[{self.index()}]"
        return pick([*options, *options, f"{pick('AB')}[{self.index()}][{self.index()}]"])

    def number(self, depth=2):
        pick, kind = self.pick, self.random.randrange(12 if self.is_scalar else 15) if depth else self.pick([0, 0, 1])
        a, b = (self.number(depth - 1) if kind > 1 else "" for _ in range(2))
        if kind == 0:
            return self.element()
        if kind == 1:
            return pick(["s", "t", "k", "2", "3.0", "n", "True", *self.counters])
        if kind < 6:
            return f"({a} {pick('+-*')} {b})"
        if kind == 6:
            return f"({a} {pick(['//', '%'])} {b if self.rarely(0.3) else pick(['3', '-2', '4', '2.0'])})"
        if kind == 7:
            return f"{pick(['max', 'min', 'np.maximum', 'clamp'])}({a}, {b})"
        if kind == 8:
            return f"({a} if {self.test(depth - 1)} else {b})"
        if kind == 9:
            return f"{pick(['abs', 'int', 'float', 'math.floor', 'np.float32', 'round', '-'])}({a} + 0)"
        if kind == 10:
            return f"({a} {pick(['and', 'or'])} {b})"
        if kind == 11:
            return pick([f"({a} + 0) ** 2", f"(k {pick(['>> 1', '& 3', '<< 2', '^ 5'])})", "math.sqrt(n * n)"])
        length = self.length()
        if kind == 12:
            return f"({self.vector(length, 1)} @ {self.vector(length, 0)})"
        if kind == 13:
            names = ["sum", "sum", "any", "max", "argmin"] if length == "n" or self.rarely() else ["sum"]
            return f"{self.vector(length, 1)}.{pick(names)}()"
        return pick(
            [f"len({self.vector(length, 0)})", f"np.sum({self.matrix(1)})", "x[y > 2].sum()", "np.median(x[:3])"]
        )

    def test(self, depth=1):
        test = f"{self.number(depth)} {self.pick(['<', '>=', '==', '!='])} {self.number(0)}"
        return self.pick([test, test, f"not {test}", f"{test} and k % 2", f"0 < {self.number(0)} < 4"])

    def length(self):
        return self.pick(["n", "n", "n - 1", *self.counters])

    def row(self, length):
        pick = self.pick
        if self.rarely(0.03):
            length = pick(["1", "n + 2", "-2", "k"])
        cut = pick([f":{length}", f"n - ({length}):", f"1:1 + {length}" if length != "n" else ":"])
        cut = pick([cut, "::-1", ":"]) if length == "n" else pick([cut, "1:", ":-1"]) if length == "n - 1" else cut
        return pick(
            [f"{pick('xyz')}[{cut}]", f"{pick('AB')}[{self.index()}, {cut}]", f"{pick('AB')}[{cut}, {self.index()}]"]
        )

    def vector(self, length, depth=2):
        pick, kind = self.pick, self.random.randrange(9) if depth else 0
        if kind < 2:
            return self.row(length)
        a, b = (self.vector(length, depth - 1) for _ in range(2))
        if kind < 5:
            return f"({a} {pick('+-*')} {pick([b, b, self.number(0)])})"
        if kind == 5:
            return f"np.where({a} > {self.number(0)}, {b}, {self.number(0)})"
        if kind == 6:
            return pick([f"smooth({a})", f"np.flip({a})", f"{a}.copy()", f"np.cumsum({a})", f"np.roll({a}, k % 3)"])
        if kind == 7:
            return pick([f"x[p[:{length}]]", f"np.arange({length})", f"np.ones({length})", f"np.clip({a}, 1, 4)"])
        matrix = f"{self.matrix(depth - 1)}[:{length}]"
        return pick([f"({matrix} @ x)", f"(y @ {matrix}.T)", f"{matrix}.sum(axis=1)", f"{matrix}.T.max(axis=0)"])

    def matrix(self, depth):
        pick = self.pick
        if not depth:
            return pick(["A", "B", "A.T", "B[::-1]", "A[:, ::-1]"])
        a, b, v = self.matrix(depth - 1), self.matrix(0), self.vector("n", 0)
        options = f"({a} + {b})", f"({a} * {v})", f"({a} - {v}[:, None])", f"({a} @ {b})", f"np.outer({v}, x)"
        return pick(
            [
                *options,
                a,
                f"np.triu({a})",
                f"{a}[p]",
                f"{a}[:, p]",
                f"{a}.reshape(-1).reshape(n, n)",
                f"({a} - {b}.min(0, keepdims=True))",
            ]
        )

    def simple(self):
        pick, length = self.pick, self.length()
        kind = self.random.randrange(7 if self.is_scalar else 16)
        if kind < 3:
            return f"{self.element()} {pick(['=', '=', '+=', '-='])} {self.number()} % 7"
        if kind < 5:
            return f"{pick('st')} {pick(['=', '+='])} {self.number()} % 5"
        if kind == 5:
            return "k = k * 1000003 + 1" if self.rarely(0.3) else f"k = (k + {pick(self.counters or ['1'])}) % 9"
        if kind == 6:
            a, b = self.element(), self.element()
            return pick([f"{a}, {b} = {b}, {a}", "s, t = t, s", f"{a} = t = {b}"])
        if kind < 10:
            return f"{self.row(length)} {pick(['=', '=', '+='])} {self.vector(length)} % 7"
        if kind == 10:
            return pick([f"{self.row(length)} = {self.row(length)}", f"{self.row(length)} = {self.number(0)}"])
        if kind == 11:
            return pick(
                [f"z = {self.vector('n')} % 5", f"z = {self.row('n')}", "x, y = y, x", "z += 1", "A, B = B, A.T"]
            )
        if kind == 12:
            return pick([f"{pick('AB')}[:] = {self.matrix(2)} % 7", "A[1:, :-1] = (A[:-1, 1:] + B[1:, 1:]) % 5"])
        if kind == 13:
            mask = f"{self.row('n')} > 2"
            return pick(
                [
                    f"x[{mask}] = {self.number(0)}",
                    f"x[{mask}] = y[{mask}] + 1",
                    f"y[{mask}] += 1",
                    "x[p] = y",
                    "A[p, 1:] += B[:, :-1]",
                ]
            )
        if kind == 14:
            return pick([f"_, t = bump({self.row('n')}, k % {'n' if self.rarely(0.5) else 4})", "bump(z, 1)"])
        return f"w = {self.vector('n')}; {self.simple()}; {pick(['s = w[1] % 5', 'np.remainder(w, 5, out=y)'])}"

    def block(self, indent, depth):
        for _ in range(self.random.randint(1, 3)):
            kind = self.random.randrange(10)
            if kind < 2 and depth:
                self.loop(indent, depth - 1)
            elif kind == 2:
                self.lines.append(f"{indent}if {self.test()}:")
                self.block(indent + "    ", 0)
                ending = self.pick(["continue", "break", "return s, i0", "log.append(t)", "raise KeyError(k)"])
                if self.rarely(0.7) or ending in ("continue", "log.append(t)"):
                    self.lines.append(f"{indent}    {ending}")
                if self.random.random() < 0.5:
                    self.lines += [f"{indent}else:", f"{indent}    {self.simple()}"]
            else:
                self.lines.append(indent + self.simple())

    def loop(self, indent, depth):
        i, outer = f"i{self.count}", self.pick(self.counters or ["n - 1"])
        self.count += 1
        ranges = ["n - 1", "1, n - 1", "n - 2, -1, -1", outer] + ["0, n - 1, 3", f"{outer}, n - 1"] * bool(
            self.counters
        )
        headers = [f"for {i} in range({x}):" for x in ranges]
        headers += [f"for {i}, t in enumerate(y[1:]):", f"for s, {i} in zip(reversed(x), range(n - 1)):"]
        if self.random.random() < 0.15:
            self.lines += [f"{indent}{i} = -1", f"{indent}while {i} < n - 2:", f"{indent}    {i} += 1"]
        else:
            self.lines.append(indent + self.pick(headers))
        self.counters.append(i)
        self.block(indent + "    ", depth)
        self.counters.pop()
        if self.counters and self.rarely(0.2):
            self.lines += [f"{indent}else:", f"{indent}    {self.simple()}"]

    def text(self):
        self.lines = [HELPERS, "def f(A, B, x, y, p, n, log):", "    s, t, k, z = 0, 1.0, 1, x * 1"]
        self.lines += ["    log.append(0)"] * (self.random.random() < 0.3)  # so that only its loops can be native
        self.loop("    ", 2)
        self.lines.append(f"    return {self.pick(['s, t, k, z, x, A', 's', 'i0, z'])}")
        return "\n".join(self.lines) + "\n"


def in_attributes(text):
    """The same program, with its numbers and arrays kept in an object. The log shows how they end."""
    start, body = text.split("log):\n")
    body = re.sub(r"for (\w+), t in", r"for \1, _ in", body.replace("for s, ", "for _, "))
    body = re.sub(r"(?<![.\w])([ABxyzstk])\b", r"o.\1", body)
    return f"{start}log):\n    log.append(o := SimpleNamespace(A=A, B=B, x=x, y=y))\n{body}"


def arguments(seed, library):
    generator, pick = np.random.default_rng(seed), random.Random(seed).choice
    n, dtype = pick([14, 17, 35]), pick(["f8", "f8", "f8", "f4", "i8", "i4"])

    def array(low, high, shape, dtype):
        values = beside_unreadable_page(generator.integers(low, high, shape).astype(dtype), at_end=pick([True, False]))
        return values if library is np else nf.asarray(values)

    A, B = (array(0, 6, (n, n), dtype) for _ in range(2))
    x, y = array(0, 6, n, dtype), array(0, 6, 2 * n, dtype)
    B = pick([B, B, B, B.T, A, A.T])
    y = pick([y[:n], y[n:], y[::2], x, x[::-1], A[2], A[:, 3]])
    return A, B, x, y, array(-n, n + (seed % 10 == 9), n, pick(["i8", "i4"])), n, []


def described(x):
    if isinstance(x, SimpleNamespace):
        return {name: described(value) for name, value in vars(x).items()}
    if isinstance(x, tuple | list):
        return [described(part) for part in x]
    if isinstance(x, np.ndarray | np.generic | nf.ndarray):
        return type(x).__name__, str(x.dtype), x.shape, repr(np.array(x + 0 if x.dtype != bool else x).tolist())
    return type(x).__name__, repr(x + 0)


def outcome(f, given):
    """All that a call has done: its result or its error and line, the arguments, and which of them the result is."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = f(*given)
    except Exception as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename.startswith("<cell")]
        return (type(error), str(error), frames[-1].lineno if frames else traceback.format_exc()), described(given)
    arrays = [x for x in (result if isinstance(result, tuple) else ()) if getattr(x, "ndim", 0)]
    before = described(result), described(given)
    for x in arrays:
        x[...] += 1  # which shows what it is a view of
    return before, described(given)


def check(seed, rewritten=str):
    """Compare with the undecorated function, and give the compiled one."""
    text, library = rewritten(Writer(seed).text()), nf if seed % 5 == 4 else np
    f = function_from(text, np=library, SimpleNamespace=SimpleNamespace)
    compiled = nf.compile(f)
    for trial in (seed, seed, seed + 1):
        with nf.config.override(eager_below=1 << 15):  # or the oracle would plan each of its thousands of steps
            wanted = outcome(f, arguments(trial, library))
        got = outcome(compiled, arguments(trial, library))
        assert got == wanted, f"seed {seed}, with the arguments of {trial}\n{text.removeprefix(HELPERS)}"
    return compiled
