"""Derivatives through native loops, against the undecorated function, PyTorch and finite differences."""

import math
import random
from functools import partial

import numpy as np
import pytest
import torch
from loop_programs import function_from

import ndfuse as nf
from ndfuse._transforms.loops import taped_runs
from ndfuse._transforms.loops.taping import BOX

pytestmark = pytest.mark.cpu_only

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-11)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, shape)


def same_gradients(f, *given, is_native=True):
    """By all the float arrays, in both orders of the transforms."""
    positions = tuple(k for k, x in enumerate(given) if isinstance(x, np.ndarray | float))
    want = nf.value_and_grad(f, positions)(*given)
    inside, outside = nf.compile(f), nf.compile(nf.value_and_grad(f, positions))
    for got in nf.value_and_grad(inside, positions)(*given), outside(*given):
        close(got[0], want[0])
        for x, y in zip(got[1], want[1], strict=True):
            close(x, y, strict=False)
    assert bool(inside.loops.runs) == is_native, (inside.loops.refusal, inside.loops.notes)


def slope_of(f, x, direction):
    return float(f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6


def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.tril(a)


@pytest.mark.parametrize("order", [3, 130])  # the second outgrows the first tape
def test_a_factorisation_in_place(any_mode, order):
    root, weights, compiled = numbers(order, order), numbers(order, order, seed=1), nf.compile(cholesky)
    got = nf.grad(lambda r: (compiled(r @ r.T + nf.eye(order)) * weights).sum())(nf.asarray(root))
    r = torch.tensor(root, requires_grad=True)
    (torch.linalg.cholesky(r @ r.T + torch.eye(order)) * torch.tensor(weights)).sum().backward()
    close(got, r.grad.numpy(), rtol=1e-7, atol=1e-8)
    assert compiled.loops.runs == 1


def pendulum(p, turns):
    angle, speed, path = p[0], 0.0, np.zeros(turns)
    for t in range(turns):
        speed -= 0.01 * (p[1] * math.sin(angle) + p[2] * float(speed) * math.erf(speed))
        angle += 0.01 * speed
        path[t] = angle
    return (path**2).mean() + math.pow(2, math.atan2(angle, 3))


@pytest.mark.parametrize("turns", [3, 2000])
def test_math_and_numpys_scratch_arrays_carry_derivatives(any_mode, turns):
    p, direction, f = np.array([1.0, 9.0, 0.3]), numbers(3), partial(pendulum, turns=turns)
    want = slope_of(f, p, direction)
    for g in nf.grad(nf.compile(pendulum)), nf.compile(nf.grad(pendulum)):
        assert float(g(nf.asarray(p), turns) @ direction) == pytest.approx(want, rel=1e-6)
    forward = nf.jvp(partial(nf.compile(pendulum), turns=turns), (nf.asarray(p),), (nf.asarray(direction),))[1]
    assert float(forward) == pytest.approx(want, rel=1e-6)


class Statements:
    """Random bodies that keep their values of order one. They have kinks, ties, aliases and branches on data."""

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def number(self, depth):
        if not depth:
            return self.pick(["a[i]", "a[i - 2]", "m[i, k]", "m[k, -1]", "s", "t", "0.3", "b[k]", "(i / 9)", "c[k]"])
        x, y, v, w = self.number(depth - 1), self.number(depth - 1), self.vector(depth - 1), self.vector(0)
        return self.pick([
            f"({x} - {y})", f"({x} * {y})", f"{x} / (2 + {y} ** 2)", f"np.sin({x})", f"abs({x})", f"max({x}, {y})",
            f"np.hypot({x}, 1)", f"np.minimum({x}, {y})", f"({x} if {y} > 0.4 else -{y})", f"({v} @ {w})",
            f"{v}.max()", f"{v}.mean()", f"{v}.std()", f"np.linalg.norm({v} + 3)", f"{v}.prod()", "a[i].item()",
            f"({w}[{w} > 0.3].sum())", f"np.exp(-abs({x}))", f"np.floor({x})", f"a[{v}.argmax()]",
        ])  # fmt: skip

    def vector(self, depth):
        if not depth:
            return self.pick(["a[:4]", "b", "m[i]", "m[k:k + 4, 1]", "a[k:k + 4][::-1]", "c"])
        v, w, x = self.vector(depth - 1), self.vector(depth - 1), self.number(depth - 1)
        return self.pick([
            f"({v} * {x})", f"({v} + {w})", f"np.where({v} > 0.5, {w}, {x})", f"np.stack(({v}, {w})).sum(0)",
            f"np.clip({v}, 0.2, 0.7)", f"np.roll({v}, 1)", "(m[:4] @ m[4:8].T).min(axis=0)", f"np.maximum({v}, {w})",
            f"(m[:4] @ {v})", f"np.cumsum({v})",
        ])  # fmt: skip

    def statement(self):
        x, v = f"np.tanh({self.number(2)})", f"np.tanh({self.vector(2)})"
        return self.pick([
            f"a[i] = {x}", f"s = {x}", f"t += 0.1 * {x}", f"m[i, k] *= {x}", f"m[i] = {v}", f"b = {v}",
            f"a[k:k + 4] -= 0.1 * {v}", f"a[i], s = s, {x}", f"if {x} > 0.6: continue", f"b[b > 0.5] = {x}",
        ])  # fmt: skip

    def text(self):
        body = "".join(f"\n        {self.statement()}" for _ in range(4))
        return f"""
def f(a, m, s):
    b, t, c = a[2:6], s, nf.ones(4) / 2
    for i in range(13):
        k = i % 4{body}
    return (a * a).sum() + np.sin(m).sum() + b @ c + s * t
"""


@pytest.mark.parametrize("seed", range(16))
def test_random_loops(seed):
    f = function_from(Statements(seed).text(), np=np, nf=nf)
    same_gradients(f, numbers(13, seed=seed), (8 * numbers(13, 4, seed=seed)).round() / 8, 0.4)


def test_a_loop_among_statements_that_only_python_can_run(any_mode):
    def f(x, scale):
        log, total, kept = [], 0.0, nf.zeros((2, len(x)))
        row, counts = kept[1], nf.zeros(2, int)
        log.append(x.shape)
        for i in range(len(x)):
            row[i] = total = 0.9 * total + scale * x[i] ** 2
            counts[int(x[i] > 0.5)] += 1
            last = x[i:] * 2
        return nf.sort(kept, axis=None) @ nf.arange(2 * len(x)) * total * counts[0] + last.sum() + i

    same_gradients(f, numbers(80), 0.7)


def test_writes_reach_the_callers_arrays_once():
    def f(x, seen, stop):
        for i in range(len(x)):
            seen[i] += 1
            x[i] *= x[i - 1]
            if i == stop:
                raise LookupError
        return x

    compiled, x = nf.compile(f), numbers(20)
    seen = nf.zeros(20)
    close(nf.grad(lambda x: compiled(x, seen, -1).sum())(x), nf.grad(lambda x: f(x, np.zeros(20), -1).sum())(x))
    assert compiled.loops.runs == 1
    with pytest.raises(LookupError):
        nf.grad(lambda x: compiled(x, seen, 14).sum())(x)
    assert seen.tolist() == [2] * 15 + [1] * 5
    host = np.zeros(20)
    nf.grad(lambda x: compiled(x, host, -1).sum())(x)
    assert host.tolist() == [1] * 20


def recurrence(x):
    y = nf.zeros_like(x)
    for i in range(len(x)):
        y[i] = nf.sin(x[i] * y[i - 1] + x[i])
    return y


def test_jacobians_and_higher_derivatives(any_mode):
    x, compiled = nf.asarray(numbers(13)), nf.compile(recurrence)
    want = nf.jacrev(recurrence)(x)
    close(nf.jacrev(compiled)(x), want)
    close(nf.jacfwd(compiled)(x), want)
    pull_back = nf.vjp(compiled, x)[1]
    close(nf.grad(lambda v: pull_back(v)[0] @ x)(x), want @ x)
    close(nf.compile(pull_back)(x)[0], x @ want)
    assert compiled.loops.runs >= 2
    close(nf.hessian(lambda x: compiled(x).sum())(x), nf.hessian(lambda x: recurrence(x).sum())(x))


def test_what_the_result_does_not_use_cannot_spoil_it():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            root = nf.sqrt(x[i])
            total += root if x[i] > 0 else x[i]
        return total

    close(nf.grad(nf.compile(f))(np.arange(13.0)), [1, *0.5 / np.sqrt(np.arange(1, 13))])


def test_a_nan_among_the_constants_is_never_taken_for_a_value_on_the_tape():
    def f(x, table):
        total = 0.0
        for i in range(len(x)):
            total += x[i] if np.isnan(table[i]) else 2 * x[i]
        return total

    table = np.arange(BOX, BOX + 13).view(float)
    for given in table, nf.asarray(table):
        close(nf.grad(nf.compile(f))(numbers(13), given), np.ones(13))


def test_a_numpy_array_without_derivatives_stays_numpys():
    def f(x):
        counts, total = np.empty(40), 0.0
        for i in range(13):
            scratch = np.zeros(40)
            scratch[:] = x[i]
            counts[i], total = i, total + scratch.sum()
        scratch = None
        late = np.empty(40)
        late[0] = 1
        return total, (counts[:13], late[:1])

    for _ in range(3):
        slopes, kept = nf.grad(nf.compile(f), has_aux=True)(numbers(13))
        close(slopes, np.full(13, 40))
        assert [type(x) for x in kept] == [np.ndarray] * 2


def with_solver(x):
    for i in range(13):
        x = np.linalg.solve(nf.eye(13) + nf.outer(x, x), x + i)
    return x.sum()


def in_single_precision(x):
    y = x.astype(np.float32)
    for i in range(len(y)):
        y[i] *= y[i - 1]
    return y.sum()


def in_complex_numbers(x):
    z = 0j
    for i in range(len(x)):
        z = z * 0.5j + x[i] ** 2
    return abs(z)


def through_real_parts(x):
    z = nf.zeros(13, complex)
    for i in range(13):
        z.real[i] = x[i] ** 2
    return np.abs(z).sum()


def with_few_reads_of_a_large_table(x):
    table, total = nf.tile(x, 9000), 0.0
    for i in range(13):
        total += table[7 * i] ** 2
    return total


@nf.custom_vjp
def doubled_slope(x):
    return x * 1


doubled_slope.defvjp(lambda x: (x * 1, None), lambda _, g: (2 * g,))


def with_a_rule(x):
    total = 0.0
    for i in range(len(x)):
        total += doubled_slope(x[i]) + nf.stop_gradient(x[i])
    return total


def with_wide_products(x):
    w, h = nf.outer(nf.tile(x, 10), nf.tile(x, 10)) / 99, nf.zeros(130)
    for i in range(len(x)):
        h = nf.tanh(w @ h + w[i])
    return h.sum()


@pytest.mark.parametrize(
    "f",
    [
        with_solver,
        in_single_precision,
        in_complex_numbers,
        through_real_parts,
        with_few_reads_of_a_large_table,
        with_a_rule,
        with_wide_products,
    ],
)
def test_other_loops_are_left_to_the_graph(f):
    want, compiled = nf.grad(f)(numbers(13)), nf.compile(f)
    close(nf.grad(compiled)(numbers(13)), want, rtol=1e-6)
    assert not compiled.loops.runs


def test_a_tape_that_would_take_too_much_memory_is_given_up(monkeypatch):
    monkeypatch.setattr(taped_runs, "FIRST_ROOM", 8)
    monkeypatch.setattr(taped_runs, "_most_entries", lambda: 30)

    def f(x):
        for i in range(len(x)):
            x[i] = nf.sin(x[i] * x[i - 1] + 1)
        return x.sum()

    same_gradients(f, numbers(13), is_native=False)
