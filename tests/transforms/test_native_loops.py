"""Loops whose turns run as native code: against Python's loops, and bit for bit against turns that Python runs."""

import _thread
import signal
import sys
import threading
import timeit
from time import process_time, sleep

import numpy as np
import pytest

import ndfuse as nf
from ndfuse._backends.cpu.driver import Driver


def as_numpy(tree):
    return [leaf for x in tree for leaf in as_numpy(x)] if isinstance(tree, tuple | list) else [np.asarray(tree)]


def profiled(run):
    with nf.profile() as profile:
        return as_numpy(run()), profile


@pytest.fixture
def same_bits(monkeypatch):
    """Run a program of some dozens of turns both ways, and give its results."""

    def check(run):
        native, with_driver = profiled(run)
        with monkeypatch.context() as patch:
            for name in ("scan", "while_loop"):
                patch.setattr(sys.modules[f"ndfuse._transforms.control.{name}"], "run_natively", lambda *_: None)
            stepped, without = profiled(run)
        assert with_driver.launches < without.launches
        assert "scan_loop" in str(with_driver) or "while_loop" in str(with_driver)
        assert [(x.shape, x.dtype, x.tobytes()) for x in native] == [(x.shape, x.dtype, x.tobytes()) for x in stepped]
        return native

    return check


def proposals(rng, side, count):
    return rng.integers(0, side, count), rng.integers(0, side, count), rng.random(count)


def cost_of_flip(spins, i, j):
    side = len(spins)
    return 2 * spins[i, j] * (spins[(i + 1) % side, j] + spins[i - 1, j] + spins[i, (j + 1) % side] + spins[i, j - 1])


def flipped_by_choice(carry, proposal):
    (spins, energy), (i, j, chance) = carry, proposal
    cost = cost_of_flip(spins, i, j)
    accepted = chance < nf.exp(-0.4 * cost)
    spins[i, j] = nf.where(accepted, -spins[i, j], spins[i, j])
    return (spins, energy + nf.where(accepted, cost, 0)), accepted


def flipped_in_branch(carry, proposal):
    (spins, energy), (i, j, chance) = carry, proposal

    def flip(spins):
        spins[i, j] *= -1
        return spins

    cost = cost_of_flip(spins, i, j)
    accepted = chance < nf.exp(-0.4 * cost)
    return (nf.cond(accepted, flip, lambda spins: spins, spins), energy + nf.where(accepted, cost, 0)), accepted


def swapped(carry, proposal):
    (spins, energy), (i, j, _) = carry, proposal
    spins[i, j], spins[j, i] = spins[j, i], spins[i, j]
    return (spins, energy), None


@pytest.mark.parametrize("step", [flipped_by_choice, flipped_in_branch])
def test_metropolis_sweep_matches_a_python_loop(same_bits, rng, step):
    start, xs = rng.choice([-1, 1], (7, 7)), proposals(rng, 7, 200)
    want, energy = start.copy(), 0
    for i, j, chance in zip(*xs, strict=True):
        if chance < np.exp(-0.4 * (cost := cost_of_flip(want, i, j))):
            want[i, j], energy = -want[i, j], energy + cost
    spins = nf.asarray(start)
    got = same_bits(lambda: nf.scan(step, (spins, 0), xs))
    np.testing.assert_array_equal(got[0], want)
    np.testing.assert_array_equal(spins, start)
    assert got[1] == energy


@pytest.mark.parametrize("step", [flipped_by_choice, flipped_in_branch, swapped])
def test_writing_one_element_copies_no_lattice(rng, step):
    """A copy for each turn would move 40 GB."""
    spins, xs = nf.asarray(rng.choice([-1, 1], (512, 512))), proposals(rng, 512, 20_000)

    def run():
        return profiled(lambda: nf.scan(step, (spins, 0), xs)[0])[1]

    # The first run compiles, and the clock also counts other threads.
    assert any(timeit.timeit(run, timer=process_time, number=1) < 0.3 for _ in range(5))
    profile = run()
    assert profile.launches < 50
    assert profile.peak_bytes < 1.5 * spins.nbytes


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex128", "int8", "uint64", "bool"])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_carries_that_trade_places(same_bits, rng, dtype, shape):
    def step(carry, x):
        a, b, c = carry
        return (b, c, nf.where(x, a, a + b)), (a, c)

    start = tuple(nf.asarray(rng.uniform(0, 3, shape)).astype(getattr(nf, dtype)) for _ in range(3))
    xs = nf.asarray(rng.random(30) < 0.7)
    want = start
    for x in xs[::-1]:
        want, _ = step(want, x)
    np.testing.assert_array_equal(same_bits(lambda: nf.scan(step, start, xs, reverse=True))[:3], as_numpy(want))


def test_nested_loops_and_branches(same_bits):
    def steps_to_one(start):
        def step(carry):
            n, count = carry
            return nf.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        return nf.while_loop(lambda carry: carry[0] != 1, step, (start, 0))[1]

    def row(totals, numbers):
        counts = nf.scan(lambda _, n: (None, steps_to_one(n)), None, numbers[::-1])[1]
        return nf.cond(counts.sum() > 40, lambda x: x + counts, lambda x: x, totals), counts

    totals, counts = same_bits(lambda: nf.scan(row, nf.zeros(4, nf.int64), nf.arange(1, 13).reshape(3, 4)))
    assert counts.tolist() == [[2, 7, 1, 0], [3, 16, 8, 5], [9, 14, 6, 19]]
    assert totals.tolist() == [9, 14, 6, 19]


def test_inner_loop_leaves_an_operand_that_is_read_again(same_bits):
    def step(x, _):
        doubled, same = nf.scan(lambda c, _: ((c[0] * 2 + x, c[1] - 1), None), (x, x), length=2)[0]
        return (doubled + same + x) % 11, x

    want = np.arange(5)
    for _ in range(20):
        want = (9 * want - 2) % 11
    np.testing.assert_array_equal(same_bits(lambda: nf.scan(step, nf.arange(5), length=20))[0], want)


def network(weights, xs):
    def step(state, x):
        state = nf.tanh(weights @ state + x)
        return state, state.sum()

    state, sums = nf.scan(step, nf.zeros(len(weights)), xs)
    return state.sum() + (sums**2).sum()


@pytest.mark.parametrize(
    "transform",
    [lambda f: f, nf.grad, lambda f: lambda w, xs: nf.vmap(f, (None, 0))(w, nf.stack([xs, -2 * xs]))],
    ids=["plain", "grad", "vmap"],
)
def test_small_network_under_transforms(same_bits, rng, transform):
    arguments = nf.asarray(rng.standard_normal((32, 32)) / 6), nf.asarray(rng.standard_normal((40, 32)))
    want = same_bits(lambda: transform(network)(*arguments))
    compiled = nf.compile(transform(network), strict=True)
    compiled(*arguments)
    got, profile = profiled(lambda: compiled(*arguments))
    np.testing.assert_allclose(got, want, rtol=1e-12)
    assert profile.launches < 40
    assert profile.compiles == 0


def test_draws_in_a_body(same_bits):
    def walk():
        generator = nf.random.default_rng(3)
        return nf.scan(lambda x, _: (x + generator.standard_normal(size=()), x), 0.0, length=50)

    same_bits(walk)


def test_bad_index_is_raised_afterwards():
    def step(x, i):
        x[i] += 1
        return x, None

    x = nf.zeros(4)
    with pytest.raises(IndexError, match="out of bounds"):
        nf.scan(step, x, nf.asarray([0, 2**40, -(2**62), 1]))
    with pytest.raises(IndexError, match="out of bounds"):
        nf.while_loop(lambda i: x[i] == 0, lambda i: i + 1, 0)
    assert not x.any()


def test_other_lengths_and_numbers_need_no_machine_code():
    def decay(length, rate, period):
        return float(nf.scan(lambda c, k: (c * rate + k % period, None), 0.0, nf.asarray(np.arange(length)))[0])

    decay(10, 0.5, 3), decay(10, 0.5, 4)  # an integer is compiled in until it changes
    with nf.profile() as profile:
        for length, rate, period in [(0, 0.5, 3), (25, 0.25, 7), (300, 0.75, 3)]:
            want = 0.0
            for k in range(length):
                want = want * rate + k % period
            assert decay(length, rate, period) == want
    assert profile.compiles == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_kernels_of_a_native_loop_may_use_threads(same_bits, rng, threads):
    x = nf.asarray(rng.random(100_000))
    with nf.config.override(num_threads=threads):
        same_bits(lambda: nf.scan(lambda x, _: (nf.sin(x[::-1]) + 1, x[0]), x, length=5))


def test_python_runs_the_turns_of_a_body_that_calls_a_library(rng):
    want = x = nf.asarray(rng.random(100_000))
    for _ in range(5):
        want = nf.sort(want[::-1])
    nf.eval(want)
    (got,), profile = profiled(lambda: nf.scan(lambda x, _: (nf.sort(x[::-1]), None), x, length=5)[0])
    np.testing.assert_array_equal(got, want)
    assert profile.launches > 5


def test_endless_inner_loop_lets_threads_run_and_can_be_interrupted(request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))

    def search(start):
        def step(x, _):
            return nf.while_loop(lambda x: x > 0, lambda x: 3.5 * x * (1 - x), x), None

        return float(nf.scan(step, nf.asarray(start), length=2)[0])

    def interrupt_the_native_code():
        while sys._current_frames()[threading.main_thread().ident].f_code is not Driver.__call__.__code__:
            sleep(0.01)
        sleep(0.3)
        _thread.interrupt_main()

    assert search(-1.0) == -1
    timer = threading.Thread(target=interrupt_the_native_code, daemon=True)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        search(0.3)
    timer.join()
    assert search(-2.0) == -2


def set_element(x, i):
    x[i][1] = 7 + i


def add_to_row(x, i):
    x[i] += x[i - 1]


def scale_named_column(x, i):
    column = x[:, i]
    column *= 2
    column[1:] -= 1


def reverse_row(x, i):
    x[i] = x[i][::-1]


def swap_views(x, i):
    x[i], x[1] = x[1], x[i]


def write_by_turns(x, i):
    row, column = x[i], x[:, i][::-1]
    x[2] += 10
    row[1] = column.sum()
    column[0] = row[2] + row[1]


WRITES = [set_element, add_to_row, scale_named_column, reverse_row, swap_views, write_by_turns]


@pytest.mark.parametrize("write", WRITES)
def test_a_traced_index_gives_a_view(write):
    def step(x, i):
        write(x, i)
        return x, None

    want, indices = np.arange(9.0).reshape(3, 3), [2, 0, -1]
    got, _ = nf.scan(step, nf.asarray(want), nf.asarray(indices))
    for i in indices:
        write(want, i)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("wrap", [lambda f: f, nf.checkpoint, lambda f: lambda: nf.cond(True, f, f)])
def test_a_mapped_row_sees_later_writes_and_their_derivatives(wrap):
    def total(x, i):
        row = x[i]
        x *= x
        return wrap(row.sum)() + row[0]

    x, slopes = np.arange(6.0).reshape(3, 2), nf.vmap(nf.value_and_grad(total), (None, 0))
    values, gradients = slopes(x, np.arange(3))
    np.testing.assert_array_equal(values, x**2 @ [2, 1])
    np.testing.assert_array_equal(gradients, np.eye(3)[:, :, None] * 2 * x * [2, 1])


def test_a_write_through_a_traced_index_to_an_array_from_outside_is_refused():
    outside = nf.zeros((3, 3))
    with pytest.raises(nf.Error, match="from outside"):
        nf.scan(lambda _, i: (None, set_element(outside, i)), None, nf.arange(3))
