"""A new length, offset or mask count uses the plan of its family, unless that would be wrong or has been paid for."""

from contextlib import nullcontext

import moving_programs
import numpy as np
import program_checks
import pytest
from guard_pages import guarded
from heavy_programs import HeavyProgram
from oracle import assert_same
from programs import Program

import ndfuse as nf
from ndfuse._array.bridge import to_node
from ndfuse._backends.cpu.emit import ROW_BYTES
from ndfuse._compiler.rows import MAX_PERIOD
from ndfuse._core.layout import Layout
from ndfuse._ir.families import as_member
from ndfuse._ir.pending import surveyed
from ndfuse._ir.primitives.arithmetic import MULTIPLY
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import INPUT
from ndfuse._ir.program import HELD, WANTED, Instruction
from ndfuse._runtime import patterns
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.bindings import places_for
from ndfuse._runtime.executable import executable_for

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def no_plans():
    executable_for.cache_clear()
    with nf.config.override(eager_below=0):
        yield


def whole(seed, *shape):
    """Small whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(0, 8, shape).astype("float32")


def heads(xp, given, n):
    x = (given(whole(0, 2, n, 24)) @ given(whole(1, 24, 48))).reshape(2, n, 2, 3, 8)
    scores = x[:, :, 0].swapaxes(1, 2) @ x[:, :, 1].transpose(0, 2, 3, 1)
    return (scores - scores.max(-1, keepdims=True)).swapaxes(1, 2).reshape(2 * n, -1) + 1


def growing_cache(xp, given, n):
    keys = xp.concatenate([given(whole(0, 6, n, 64)), given(whole(1, 6, 1, 64))], 1)
    return (keys @ given(whole(2, 6, 64, 1))).sum(1)


def triangle(xp, given, n):
    data, result = given(whole(0, 70, 90)), given(whole(1, 90, 90))
    result[n, n:] = data[:, n] @ data[:, n:]
    return result


def shortest_paths(xp, given, n):
    paths = given(whole(0, 90, 90))
    paths[:] = xp.minimum(paths, paths[:, n, None] + paths[n])
    return paths


def masked(xp, given, n):
    return given(whole(0, 90))[given(np.arange(90) < n)] * 2 + xp.arange(n, dtype="float32")


def rolled_and_padded(xp, given, n):
    x = given(whole(0, 20, 90))
    return xp.roll(x, n, 1) + xp.pad(x[:, :n], ((0, 0), (90 - n, 0)))


def sorted_rows(xp, given, n):
    return xp.sort(given(whole(0, n, n + 3))[1:].T * 2)[::2] + 1


def many_pieces(xp, given, n):
    """Library calls whose operands and results vary."""
    x = given(whole(0, n, 7))
    return xp.sort(xp.concatenate([x + k for k in range(20)]), axis=0)[n] * 2


def plans_for(program, lengths, given=nf.array):
    before = executable_for.plans_made
    for n in lengths:
        assert_same(program(nf, given, n), program(np, np.array, n))
    return executable_for.plans_made - before


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(
    "program", [heads, growing_cache, triangle, shortest_paths, masked, rolled_and_padded, sorted_rows, many_pieces]
)
def test_three_lengths_plan_for_all(program, at_end):
    """The others include lengths that equal, divide or are multiples of the sizes that stay."""
    with guarded(at_end) as given:
        assert plans_for(program, [19, 30, 23], given) >= 3
        assert plans_for(program, [12, 16, 24, 32, 48, 64, 75, 17], given) == 0


def test_a_write_that_comes_to_overlap_its_source(any_mode):
    def shifted(xp, given, start):
        x = given(whole(0, 200_000))
        x[start : start + 40_000] = x[80_000:120_000] + 1
        return x

    plans_for(shifted, [0, 10, 20, 40_000, 40_001, 79_999, 80_000, 80_001, 119_999, 120_000, 160_000, 30])


@pytest.mark.parametrize("program", [heads, growing_cache, triangle, rolled_and_padded, sorted_rows, many_pieces])
def test_pending_work_gives_the_numbers_of_the_program_that_it_would_write(program):
    for n in (19, 30, 23, 12, 16, 24, 32, 4, 48):
        pending = surveyed([to_node(program(nf, nf.array, n))])
        places = places_for(pending)
        member, written = places.member(pending), as_member(pending.program(places.order)[0])
        assert (member.family, member.numbers, member.program) == (written.family, written.numbers, written.program)


def test_a_library_call_gets_the_parameters_of_its_own_program():
    for n in (19, 30, 23, 12, 17, 24, 33):
        x = whole(0, 6, n).astype(complex)
        np.testing.assert_allclose(nf.fft.irfft(nf.array(x), 2 * n - 1), np.fft.irfft(x, 2 * n - 1), atol=1e-12)
    assert executable_for.plans_made <= 4


def kept_row(xp, given, n):
    """The costly values of a row are kept between its two passes."""
    values = xp.sqrt(xp.sqrt(given(whole(0, 16, n))) + 1)
    return values - values.max(1, keepdims=True)


def joined_rows(xp, given, n):
    """The borders of one row are kept in a table."""
    return xp.roll(given(whole(0, 16, n)), 1, 1) + 1


@pytest.mark.parametrize(("program", "longest"), [(kept_row, ROW_BYTES // 4), (joined_rows, MAX_PERIOD)])
def test_a_row_that_outgrows_its_scratch_memory_is_planned_again(program, longest):
    plans_for(program, [300, 310, 320])
    assert plans_for(program, [longest]) == 0
    assert plans_for(program, [longest + 1]) == 1


def test_sums_stay_accurate_at_lengths_far_from_the_first():
    for n in [10, 11, 12, 30_000]:
        x = np.full((5, n), 0.1, "float32")
        np.testing.assert_allclose(nf.asarray(x).sum(1), x.sum(1, dtype=float), rtol=3e-7)
    assert executable_for.plans_made == 3


def squares(n, dtype="float32", step=1):
    """The program of `x[: n * step : step] ** 2`."""
    dtype, layout = np.dtype(dtype), Layout((n,), (step,))
    return (
        Instruction(INPUT, (), (), (200_000,), dtype, HELD),
        Instruction(VIEW, (0,), (layout,), (n,), dtype, 0),
        Instruction(MULTIPLY, (1, 1), (), (n,), dtype, WANTED),
    )


def test_a_family_has_one_dtype_and_kind_of_stride():
    assert as_member(squares(10)).family == as_member(squares(5000)).family
    programs = squares(10), squares(1), squares(10, "float64"), squares(10, step=2)
    assert len({as_member(x).family for x in programs}) == 4


def test_asking_whether_a_plan_is_ready_makes_none():
    assert [executable_for.ready(HOST, as_member(squares(n))) for n in (10, 11, 12)] == [None] * 3
    assert executable_for.plans_made == 0
    executable_for(HOST, squares(13))
    assert executable_for.ready(HOST, as_member(squares(40))).plan.specs[-1].shape == (40,)
    assert executable_for.plans_made == 1


def test_a_hot_length_pays_for_a_plan_of_its_own(monkeypatch):
    monkeypatch.setattr(patterns, "WORK_PER_OWN_PLAN", 5000)
    plans_for(triangle, [30, 31, 32])
    assert plans_for(triangle, [33] * 2) == 0
    assert plans_for(triangle, [33] * 30) == 1


def test_lengths_far_from_the_first_pay_for_another_pattern(monkeypatch):
    monkeypatch.setattr(patterns, "WORK_PER_PATTERN", 400_000)
    plans_for(growing_cache, [10, 11, 12])
    assert plans_for(growing_cache, [200, 201]) == 0
    assert plans_for(growing_cache, range(202, 250)) == 1


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_whose_numbers_move(seed):
    with guarded(at_end=seed % 4 == 1) if seed % 2 else nullcontext(nf.array) as given:
        moving_programs.check(seed, 3, given=given)


@pytest.mark.parametrize(("kind", "length", "seeds"), [(Program, 12, 4), (HeavyProgram, 4, 2)])
def test_random_programs_at_many_sizes(kind, length, seeds):
    for seed in range(seeds):
        with guarded(at_end=seed % 2 == 0):
            program_checks.resized(seed, length, kind)
