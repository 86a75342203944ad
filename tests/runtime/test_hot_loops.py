"""Loops that repeat until their small work is deferred and fused. All of this holds with either core."""

import threading
from concurrent.futures import ThreadPoolExecutor

import moving_programs
import numpy as np
import program_checks
import pytest
from children import output_of
from hot_loops import heated, looped
from oracle import assert_same

import ndfuse as nf
from ndfuse._array.bridge import pending_node
from ndfuse._runtime.executable import executable_for

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("seed", range(24))
def test_random_loop_bodies(seed):
    """At the lowest limit a loop turns hot and pays for its plans unaided. At the highest all is stepped through."""
    limit, threshold = [(300, None), (300, 0), (16_384, 0), (2**40, 0)][seed // 2 % 4]
    with heated(threshold, eager_below=limit):
        looped(seed, 20, turns=12 if limit < 1000 else 5)


@pytest.mark.parametrize("seed", range(100, 130))
def test_random_programs_with_every_call_deferred(seed):
    with heated(0, eager_below=2**40):
        program_checks.plain(seed, 40)


@pytest.mark.parametrize("seed", range(6))
def test_hot_loops_whose_lengths_and_offsets_move(seed):
    with heated(0, eager_below=[300, 16_384][seed % 2]):
        moving_programs.check(seed, 5, runs=10)


def relax(xp, turns, length=8000):
    u = xp.asarray(np.arange(length) % 7.0)
    for turn in range(turns):
        u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1] + 1 / (turn + 1)
    return u


def test_a_hot_loop_fuses_with_no_decorator():
    with heated(eager_below=32_768):
        relax(nf, 1000).sum().item()
        with nf.profile() as profile:
            got = relax(nf, 200)
            nf.eval(got)
    assert_same(got, relax(np, 200))
    assert 150 < profile.launches <= 2 * 200  # NumPy makes seven passes in a turn


def test_a_long_step_is_not_cooled_for_taking_several_forms():
    names = np.random.default_rng(0).choice(["add", "subtract", "maximum", "minimum", "fmax", "fmin"], (100, 8))

    def step(xp, u, skipped):
        rows = [u * (k / 100) for k in range(len(names))]
        for k, row in enumerate(names):
            for name in row if k != skipped else ():
                rows[k] = getattr(xp, name)(rows[k], u)
        return rows

    data = np.arange(16_000.0) % 7
    with heated(eager_below=32_768):
        for turn in range(24):
            got = step(nf, nf.asarray(data), turn - 20 if turn > 19 else None)
            is_deferred = pending_node(got[-1]) is not None
            nf.eval(got)
    assert is_deferred
    assert_same(got, step(np, data, 3))


def test_a_path_that_never_repeats_compiles_nothing(tmp_path):
    def shrink(xp):
        x = xp.asarray(np.arange(8000.0))
        for k in range(1, 1200):
            x[k:] = x[k:] * 0.5 + x[:-k]
        return x

    executable_for.cache_clear()
    with heated(eager_below=32_768, cache_dir=tmp_path), nf.profile() as profile:
        assert_same(shrink(nf), shrink(np))
    assert (profile.launches, profile.compiles) == (0, 0)


def test_middling_arrays_run_at_once_only_while_their_lengths_keep_changing():
    def knapsack(xp, best, weights):
        for weight in weights:
            best[weight:] = xp.maximum(best[weight:], best[:-weight] + weight**0.5)
            best[weight:] *= 0.5
        return best

    with nf.config.override(eager_below=32_768):
        best = knapsack(nf, nf.zeros(40_000), range(1, 60))
        with nf.profile() as changing:
            nf.eval(knapsack(nf, best, range(60, 120)))
        with nf.profile() as fixed:
            nf.eval(knapsack(nf, best, [7] * 60))
    assert changing.launches == 0 < fixed.launches
    assert_same(best, knapsack(np, np.zeros(40_000), [*range(1, 120), *[7] * 60]))


def test_results_that_a_loop_only_collects_do_not_all_wait():
    """Each would keep its operands alive."""
    data = np.arange(400.0)
    with heated(eager_below=32_768):
        results = [(nf.asarray(data) * turn).max() for turn in range(6000)]
    assert sum(pending_node(x) is not None for x in results) < 1500
    assert list(map(float, results[::97])) == [399.0 * turn for turn in range(0, 6000, 97)]


@pytest.mark.parametrize("join", ["array", "stack", "hstack", "mean"])
def test_losses_that_a_loop_collected_do_not_become_one_huge_plan(rng, join):
    def losses(xp, x):
        return getattr(xp, join)([((x - turn / 100) ** 2).mean() for turn in range(200)])

    data = rng.random(40_000)
    executable_for.cache_clear()
    with heated(eager_below=32_768), nf.profile() as profile:
        assert_same(losses(nf, nf.asarray(data)), losses(np, data), exact=False)
    assert profile.launches >= 200 and executable_for.plans_made <= 4


def test_the_same_bits_with_a_cold_and_a_warm_disk_cache(tmp_path):
    """Kernels and NumPy round these functions and sums differently, so any other choice of how to run would show."""
    script = """
        import hashlib
        from hot_loops import heated, looped

        digest = hashlib.sha256()
        with heated(eager_below=2000), nf.profile() as profile:
            for length in 1500, 900, 1700, 2500, 1100, 2700, 2900:
                x = nf.asarray(np.linspace(0, 3, length))
                for turn in range(60):
                    x = nf.tanh(x * 1.7) + nf.exp(-x) / (1 + turn) - x.mean()
                    if turn % 4 == 3:
                        digest.update(x.tobytes())
            looped(1, 12)
        print(digest.hexdigest(), profile.launches, profile.compiles)
    """
    (*_, cold, launches, compiles), warm = (output_of(script, NDFUSE_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert int(compiles) > 0
    assert warm[-3:] == [cold, launches, "0"]


@pytest.mark.parametrize("limit", [0, 16_384, 2**40], ids=["planned", "eager", "stepped"])
def test_no_request_waits_for_another_threads_library_call(limit, monkeypatch):
    started, finish, sort = threading.Event(), threading.Event(), np.sort

    def slow_sort(*args, **kwargs):
        started.set()
        assert finish.wait(60)
        return sort(*args, **kwargs)

    def request():
        x = nf.asarray(np.arange(50_000.0))
        x[1:] += shared[1:]
        x[0] = 5
        return float((x * 2).max()), nf.cumsum(shared)[-1].item(), (nf.arange(3) + 1).tolist()

    data = np.arange(50_000.0)[::-1]
    with nf.config.override(eager_below=0):
        shared = nf.asarray(np.ones(50_000))
        ordered = nf.sort(nf.asarray(data) * shared)
    monkeypatch.setattr(np, "sort", slow_sort)
    with heated(eager_below=limit), ThreadPoolExecutor(3) as pool:
        try:
            slow = pool.submit(nf.eval, ordered)
            assert started.wait(60)
            follower = pool.submit(lambda: float(ordered[1]))
            assert pool.submit(request).result(30) == (100_000, 50_000, [1, 2, 3])
            assert not slow.done() and not follower.done()
        finally:
            finish.set()
        assert follower.result() == 1
    assert_same(ordered, sort(data))
