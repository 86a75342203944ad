"""Short rows that kernels walk as one long one."""

import random

import numpy as np
import pytest
from oracle import assert_same
from processors import TARGETS, running_as
from programs import Program

import ndfuse as nf
from ndfuse._compiler import plan, rows
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.executable import executable_for


def smooth(xp, u, v):
    u[..., 1:-1, 1:-1] = u[..., :-2, 1:-1] + u[..., 2:, 1:-1] + u[..., 1:-1, :-2] * u[..., 1:-1, 2:]
    return u


def shift_in_place(xp, u, v):
    u[..., 1:, :] = u[..., 1:, :] * v + 1
    return u


def subtract_first_row(xp, u, v):
    u -= u[..., :1, :]
    return u


PROGRAMS = {
    "borders": smooth,
    "wraps": lambda xp, u, v: xp.roll(u, (1, -2), (-2, -1)) + xp.roll(u, 1, -1) * xp.roll(u, -3, -2),
    "wrap of a wrap": lambda xp, u, v: xp.roll(xp.roll(u, 1, -1) + v, -3, -1),
    "reversed": lambda xp, u, v: xp.roll(u, 2, -1)[..., ::-1, ::-1] + v,
    "joined pieces": lambda xp, u, v: xp.concatenate([u[..., 2:], u[..., :2] * 2], -1),
    "broadcast": lambda xp, u, v: u * v + v[::-1],
    "its own first row": lambda xp, u, v: (w := u + 1) - w[..., :1, :],
    "first row in place": subtract_first_row,
    "transposed broadcast": lambda xp, u, v: u + xp.ascontiguousarray(u[..., :1, :].T).T,
    "sum of a plane": lambda xp, u, v: u * v - u.max((-2, -1), keepdims=True),
    "positions": lambda xp, u, v: xp.where(xp.arange(len(v)) > 2, u, v),
    "partial write": shift_in_place,
    "short sum": lambda xp, u, v: xp.stack([u] * 3).max(0) + v,
}


@pytest.fixture
def joins(monkeypatch):
    """What each attempt to join rows gave."""
    found, joined_rows = [], plan.joined_rows
    monkeypatch.setattr(plan, "joined_rows", lambda *given: found.append(joined_rows(*given)) or found[-1])
    return found


def check(rng, name, shape, dtype):
    u, v = (rng.integers(0, 9, part).astype(dtype) for part in (shape, shape[-1]))
    assert_same(PROGRAMS[name](nf, nf.array(u), nf.array(v)), PROGRAMS[name](np, u, v))


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", PROGRAMS)
def test_short_rows_are_joined_and_right(rng, joins, name):
    for shape, dtype in [((9001, 7), "f4"), ((3, 2003, 13), "u1"), ((40, 45, 10), "c16"), ((70_001, 30), "f8")]:
        check(rng, name, shape, dtype)
    assert sum(map(bool, joins)) >= 3


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", TARGETS)
def test_joined_rows_at_every_width(rng, target):
    with running_as(target):
        for name in ("borders", "wraps", "broadcast"):
            check(rng, name, (3001, 11), "f4")


@pytest.mark.cpu_only
def test_joined_rows_that_bypass_the_caches(rng, joins):
    check(rng, "broadcast", (700_001, 7), "f4")
    assert any(joins)


@pytest.mark.parametrize(
    "program",
    [
        lambda xp, u, v: u * v + u[:, :1],
        lambda xp, u, v: xp.triu(u) + v,
        lambda xp, u, v: xp.roll(u[:, 1:], 1, 1),
        lambda xp, u, v: u[xp.arange(len(u))[::-1]] + v,
        lambda xp, u, v: xp.roll(u, 1, 1) + u.sum(1, keepdims=True),
        lambda xp, u, v: xp.repeat(u, 2, 0) + v,
    ],
)
def test_rows_that_do_not_lie_end_to_end(rng, program):
    u, v = rng.integers(0, 9, (9001, 11)), rng.integers(0, 9, 11)
    assert_same(program(nf, nf.array(u), nf.array(v)), program(np, u, v))


@pytest.mark.cpu_only
def test_random_programs_with_all_rows_joined(monkeypatch, joins, request):
    for name in ("MIN_ROWS", "MIN_ELEMENTS"):
        monkeypatch.setattr(rows, name, 0)
    monkeypatch.setattr(HOST, "gain_of_joined_rows", lambda kernel: 1000)
    executable_for.cache_clear()
    request.addfinalizer(executable_for.cache_clear)
    for seed in range(3000, 3040):
        program = Program(random.Random(seed))
        program.grow(25)
        program.check()
    assert sum(map(bool, joins)) >= 10
