"""Short rows that get a vector lane each, and are transposed in scratch memory."""

import random

import numpy as np
import pytest
from oracle import agree, assert_same
from processors import TARGETS, beside_unreadable_page, running_as
from programs import Program

import ndfuse as nf
from ndfuse._array.bridge import from_host
from ndfuse._backends.cpu import tuning
from ndfuse._runtime.executable import executable_for

pytestmark = pytest.mark.cpu_only


def scale_in_place(xp, u):
    u[...] = xp.maximum(u, u[..., ::-1].copy())
    u *= u.max(-1, keepdims=True)
    return u


def write_part_of_each_row(xp, u):
    u[..., 1:-1] = u.min(-1, keepdims=True)
    return u


def write_every_other_column(xp, u):
    u[..., ::2] = u.max(-1, keepdims=True)
    return u


PROGRAMS = {
    "fold": lambda xp, u: u.max(-1),
    "fold and spread": lambda xp, u: u * u.max(-1, keepdims=True),
    "position": lambda xp, u: u.argmax(-1),
    "scan": lambda xp, u: xp.maximum.accumulate(u, -1),
    "backwards": lambda xp, u: u[..., ::-1, ::-1] * u.min(-1, keepdims=True),
    "slices": lambda xp, u: u[..., ::3, 1:].max(-1) * u[..., ::3, :-1].min(-1),
    "joined pieces": lambda xp, u: xp.concatenate([u[..., 1:] * u[..., 1:], u[..., :2]], -1),
    "wrap": lambda xp, u: xp.roll(u, 2, -1) * u.max(-1, keepdims=True),
    "stack": lambda xp, u: xp.stack([u.max(-1), u.min(-1), u[..., 0]], -1),
    "in place": scale_in_place,
    "part": write_part_of_each_row,
    "gaps": write_every_other_column,
}


def blocks_of(choices):
    return [block for choice in choices for block in choice.blocks]


@pytest.fixture
def whenever_possible(monkeypatch):
    monkeypatch.setattr(tuning, "TRANSPOSE_COST", -1e6)
    executable_for.cache_clear()
    yield
    executable_for.cache_clear()


def check(rng, name, shape, dtype):
    u = rng.integers(0, 2 if dtype == "bool" else 9, shape).astype(dtype)
    assert_same(PROGRAMS[name](nf, nf.array(u)), PROGRAMS[name](np, u))


@pytest.mark.parametrize("name", PROGRAMS)
def test_rows_of_any_width_are_right(rng, choices, whenever_possible, name):
    for shape, dtype in [((40_001, 3), "f4"), ((3, 333, 13), "u1"), ((9001, 63), "f8"), ((999, 65), "f8")]:
        check(rng, name, shape, dtype)
    assert blocks_of(choices)


@pytest.mark.parametrize("target", TARGETS)
def test_every_dtype_at_every_width(rng, choices, whenever_possible, target):
    with running_as(target):
        for dtype, width in [("bool", 5), ("i2", 2), ("f2", 11), (nf.bfloat16, 4), ("i4", 30), ("i8", 3)]:
            choices.clear()
            check(rng, "fold and spread", (777, width), dtype)
            assert any(block.is_stored for block in blocks_of(choices))


@pytest.mark.parametrize("target", TARGETS)
def test_narrow_dtypes_in_the_few_lanes_of_a_wide_one(rng, choices, whenever_possible, target):
    u, v, picks = rng.integers(0, 9, (2000, 6)).astype("f4"), rng.random((2000, 7)), rng.integers(0, 2000, 2000)
    with running_as(target):
        agree(lambda xp, u, v, picks: (u.max(1) + v[:, 0], v[picks].astype("f4") + 1), u, v, picks)
    assert blocks_of(choices)


@pytest.mark.parametrize(("width", "dtype"), [(10, "f4"), (17, "f4"), (11, "f8")])
def test_softmax_over_a_few_classes(rng, choices, width, dtype):
    def softmax(xp, u):
        e = xp.exp(u - u.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    u = rng.standard_normal((20_001, width)).astype(dtype)
    assert_same(softmax(nf, nf.array(u)), softmax(np, u), exact=False)
    assert {block.is_stored for block in blocks_of(choices)} == {False, True}


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("name", ["fold and spread", "backwards", "slices", "joined pieces", "in place"])
def test_blocks_stay_inside_their_buffers(rng, choices, whenever_possible, name, at_end):
    for width, dtype in [(7, "f4"), (5, "f8"), (13, "u1")]:
        u = rng.integers(0, 9, (768, width)).astype(dtype)
        got = PROGRAMS[name](nf, from_host(beside_unreadable_page(u, at_end)))
        assert_same(got, PROGRAMS[name](np, u))
    assert blocks_of(choices)


def test_the_columns_of_a_table_that_joined_rows_repeat(rng):
    u, table = rng.integers(0, 9, (90_001, 7)), rng.integers(0, 9, (7, 6))
    ours = from_host(beside_unreadable_page(table, at_end=True))
    assert_same(nf.array(u) * ours[:, 0] + ours[:, 1], u * table[:, 0] + table[:, 1])


def test_random_programs(choices, whenever_possible):
    for seed in range(3000, 3030):
        program = Program(random.Random(seed))
        program.grow(20)
        program.check()
    assert blocks_of(choices)
