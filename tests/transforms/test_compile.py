"""`nf.compile`: segments, decisions, arguments, results and memory."""

import asyncio
import contextlib
import copy
import gc
import math
import pickle
import sys
import threading
import time
import tracemalloc
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from children import output_of
from oracle import assert_same

import ndfuse as nf
from ndfuse._array.cell import WRITING
from ndfuse._transforms.compile.memory import PartOfCell
from ndfuse._transforms.compile.watcher import Watcher

pytestmark = pytest.mark.filterwarnings("error")


def vector(*values):
    return nf.asarray(values, dtype=nf.float64)


def agree(function, calls, traces=None):
    """Give copies of the same arguments to a function and to its compiled form. Results and arguments must match."""
    compiled = nf.compile(function)
    for arguments in calls:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        got, want = compiled(*ours), function(*theirs)
        got, want = (x if isinstance(x, tuple) else (x,) for x in (got, want))
        for a, b in zip((*got, *ours), (*want, *theirs), strict=True):
            assert type(a) is type(b)
            np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True)
    assert traces is None or compiled.traces == traces, nf.explain(compiled)
    return compiled


@nf.compile
def doubled(x):
    return x * 2


def test_one_if_is_traced_twice_and_counts_six_times(any_mode):
    counter = nf.zeros((), nf.int64)

    @nf.compile
    def f(x):
        counter[...] += 1
        return x * 2 if x.sum() > 0 else x - 1

    for value in (1, -2, 3, -4, -5, 6):
        assert_same(f(vector(value, 0)), np.array([value * 2, 0.0] if value > 0 else [value - 1, -1.0]))
    assert (f.traces, f.refusal, int(counter)) == (2, None, 6)
    assert "test_compile.py" in nf.explain(f) and "2 known answers" in nf.explain(f)


def test_results_are_never_overwritten(any_mode):
    f = nf.compile(lambda x: x + 1)
    results = [f(nf.full(size, float(k))) for size in (3, 50_000) for k in range(4)]
    assert [float(x[0]) for x in results] == [1, 2, 3, 4] * 2


def test_loop_on_a_value(any_mode):
    def halve(x):
        turns = 0
        while x.max() > 1:
            x, turns = x / 2, turns + 1
        return x, turns

    def halve_twice(x):
        for _ in range(2):
            if x.max() <= 1:
                break
            x = x / 2
        return x

    agree(halve_twice, [(vector(n, 1),) for n in (3, 2, 4, 2.5, 1.5, 3.5, 0, 3)], traces=3)
    is_native = nf.config.device.backend == "cpu"
    agree(halve, [(vector(n, 1),) for n in (9, 2, 10, 100, 1.5, 99, 0, 9)], traces=0 if is_native else 4)


def test_mask_length_is_a_guard(any_mode):
    calls = [(vector(*values),) for values in ((1, -1, 2), (-3, 4, 5), (1, 2, 3), (6, 7, -8))]
    agree(lambda x: (x[x > 0] * 2, nf.nonzero(x > 0)[0]), calls, traces=2)


def test_dead_branch_launches_nothing_and_the_prefix_runs_once():
    @nf.compile
    def f(x, a):
        unused, shared = a @ a, nf.sort(x)
        return unused if shared[0] > 0 else shared + 1

    a = nf.asarray(np.eye(8))
    for first in (1, -1):
        f(vector(first, 2), a)
    with nf.profile() as p:
        result = f(vector(5, -3), a)
    assert_same(result, np.array([-2.0, 6.0]))
    assert (p.launches, p.compiles) == (3, 0)  # the sort, the comparison and the sum


def test_lengths_that_keep_changing_are_not_traced_until_one_settles():
    f = nf.compile(lambda x: nf.tanh(x) * 2 + x.sum())
    for length in range(1, 40):
        f(nf.asarray(np.ones(length)))
    with nf.profile() as p:
        for length in range(40, 240):
            np.testing.assert_allclose(f(nf.asarray(np.ones(length))), math.tanh(1) * 2 + length)
    assert f.traces == 4 and p.compiles <= 2
    for _ in range(100):
        f(nf.ones(500))
    assert f.traces == 5


def test_chain_of_products_peaks_at_three_buffers(rng):
    weights = [nf.asarray(rng.standard_normal((128, 128)) / 11) for _ in range(20)]

    def chain(x):
        for w in weights:
            x = nf.tanh(x @ w)
        return x

    f, x = nf.compile(chain), nf.asarray(rng.standard_normal((256, 128)))
    f(x)
    with nf.profile() as p:
        result = f(x)
    assert 0 < p.peak_bytes <= 3 * x.nbytes
    assert_same(result, np.asarray(chain(x)))


def test_constant_work_is_folded():
    f = nf.compile(lambda x: x + nf.cumsum(nf.arange(4.0)))
    f(nf.zeros(4))
    x = vector(1, 1, 1, 1)
    with nf.profile() as p:
        assert_same(f(x), np.array([1.0, 2, 4, 7]))
    assert p.launches == 1


def test_constant_results_are_fresh(any_mode):
    f = nf.compile(lambda: (nf.asarray([1.0, 2.0]), nf.cumsum(nf.ones(2)), np.arange(1.0, 3)))
    for _ in range(4):
        for x in f():
            assert x.tolist() == [1, 2]
            x += 1


@pytest.mark.parametrize("convert", [nf.asarray, np.array])
def test_offsets_do_not_retrace(any_mode, convert):
    def f(x, y):
        x += 1
        return (x * y).sum()

    want, data = np.arange(400.0).reshape(100, 4), convert(np.arange(400.0).reshape(100, 4))
    compiled = nf.compile(f)
    for i in range(0, 60, 7):
        assert compiled(data[i : i + 8, :3], data[i : i + 8, 3:]) == f(want[i : i + 8, :3], want[i : i + 8, 3:])
    np.testing.assert_array_equal(data, want)
    assert compiled.traces == 1


@pytest.mark.parametrize("convert", [nf.asarray, np.array, lambda x: nf.asarray(np.array(x), copy=False)])
def test_aliasing_among_arguments(any_mode, convert):
    def f(x, y):
        x += 1
        return x * y

    compiled = nf.compile(f)
    pairs = [lambda a: (a[:3], a[3:]), lambda a: (a, a), lambda a: (a[1:], a[:-1]), lambda a: (a[::-1], a)]
    for pair in pairs * 3:
        want, data = np.arange(6.0), convert(np.arange(6.0))
        np.testing.assert_array_equal(compiled(*pair(data)), f(*pair(want)))
        np.testing.assert_array_equal(data, want)
    assert compiled.traces == len(pairs)


def test_argument_that_is_also_captured(any_mode):
    state = vector(1, 2)

    @nf.compile
    def f(x):
        state[...] += 1
        return x * 1

    want = np.array([1.0, 2.0])
    for pick in [lambda a: a.copy()] * 3 + [lambda a: a, lambda a: a[::-1], lambda a: a.copy()] * 2:
        expected = pick(want)
        want += 1
        assert_same(f(pick(state)), expected * 1)


@pytest.mark.parametrize("convert", [nf.asarray, np.array])
def test_results_alias_as_the_function_would(any_mode, convert):
    @nf.compile
    def f(x):
        y = x * 2
        return x, x[1:], y, y.T, y, y.copy(), x.T + 1

    for _ in range(3):
        x = convert(np.ones((3, 2)))
        same, tail, y, turned, again, apart, fortran = f(x)
        tail += 1
        turned += 5
        assert same is x and again is y and fortran.flags.f_contiguous
        assert (x.tolist(), y[0, 0], apart[0, 0]) == ([[1, 1], [2, 2], [2, 2]], 7, 2)


def test_static_arguments_are_told_apart_by_type_and_bits(any_mode):
    calls = [(nf.asarray([1, 2], dtype=nf.int8), k) for k in (1, 1.0, True, 0.0, -0.0, 1j, np.float32(1), 1, -0.0)]
    agree(lambda x, k: (x * k, nf.signbit(nf.real(x * k))), calls)


def test_trees_and_keywords(any_mode):
    point = namedtuple("point", "x y")

    @nf.compile
    def f(p, *, scale, mode="sum"):
        total = p["a"].x + p["a"].y[0] if mode == "sum" else p["a"].x
        return {"total": total * scale, "rest": [None, mode, point(total.sum(), 3)]}

    for k in range(4):
        result = f({"a": point(vector(k), [vector(1)])}, scale=vector(2))
        assert (result["total"].tolist(), result["rest"]) == ([2 * k + 2], [None, "sum", (k + 1, 3)])
    assert f({"a": point(vector(7), [vector(1)])}, scale=vector(2), mode="first")["total"].tolist() == [14]
    assert f.traces == 2


def test_changing_numbers_become_launch_arguments(any_mode):
    def step(x, rate, t):
        scale = rate / (1 - 0.9**t) if t > 0 else rate
        y = nf.where(x > rate, x - scale * x, -rate)
        y[0] = rate
        return np.multiply(y, t), nf.clip(x, 0, rate), t + 1

    calls = [(nf.asarray([1, 2, 3], dtype=nf.float32), 1 / t, t) for t in range(1, 60)]
    agree(step, calls, traces=2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x[:n] * 2,
        lambda x, n: x * math.sqrt(n),
        lambda x, n: x * np.sqrt(n) + np.float32(2) * n,
        lambda x, n: x + sum(range(n)) + [5, 6, 7, 8][n] + {1: 1, 2: 4, 3: 9}[n],
        lambda x, n: x + isinstance(n, int) + len(f"{n * 5}") + n.bit_length(),
        lambda x, n: x.astype(np.result_type(x.dtype, n)) + nf.full(3, n, nf.int8),
        lambda x, n: x * (n - 2.5) ** 0.5,
        lambda x, n: x * int.__add__(n, 1),
        lambda x, n: nf.roll(x, n) ** n,
        lambda x, n: nf.linspace(x, n, 3) + nf.percentile(x, 25 * n) + nf.logspace(0 * x, 0, 3, base=n),
        lambda x, n: x + nf.atleast_1d(n) + nf.linspace(0, n, 3),
    ],
)
def test_reading_a_number_makes_a_guard(function):
    agree(function, [(nf.asarray([1, 2, 4], dtype=nf.float32), n) for n in (1, 2, 3, 2, 1, 3)])


def test_a_number_out_of_range_raises(any_mode):
    f, x = nf.compile(lambda x, n: x + n), nf.zeros(2, nf.uint8)
    assert [int(f(x, n)[0]) for n in range(5)] == list(range(5))
    with pytest.raises(OverflowError):
        f(x, 300)


def test_a_number_that_goes_back_reuses_its_trace():
    agree(lambda x, axis: x.sum(axis), [(nf.asarray([[1, 2], [3, 5]]), k) for k in (0, 1, 0, 1, 0)], traces=2)


@pytest.mark.parametrize("convert", [nf.asarray, np.array])
def test_generated_guards_notice_every_change(any_mode, convert):
    def f(x, y, options):
        x += y * options["gain"]
        return x * y if options["square"] else x + (x is y)

    def same(a):
        return a, a

    def shifted(a):
        return a[1:], a[:-1]

    def square(dtype="f8", size=2):
        return np.arange(size * 2, dtype=dtype).reshape(size, 2)

    usual = {"gain": 2, "square": False}
    variants = [
        lambda new: (*same(new(square())), usual),
        lambda new: (*shifted(new(square(size=3))), usual),
        lambda new: (new(square()).T, new(square()), usual),
        lambda new: (new(square("f4")), new(square("f4")), usual),
        lambda new: (new(square(size=3)), new(square(size=3)), usual),
        lambda new: (new(square()), new(square()), {"gain": 2, "square": True}),
        lambda new: (new(square()), new(square()), {"square": 2, "gain": False}),
    ]
    compiled = nf.compile(f)
    for variant in variants:
        for _ in range(4):
            compiled(convert(square()), convert(square()), usual)
        ours, theirs = variant(convert), variant(np.array)
        np.testing.assert_array_equal(np.asarray(compiled(*ours)), f(*theirs), strict=True)
        np.testing.assert_array_equal(ours[0], theirs[0])


def test_a_replay_leaves_pending_readers_of_an_argument_alone():
    @nf.compile
    def f(x):
        x += 1

    x, readers = nf.zeros(3), []
    for _ in range(5):
        readers.append(x * 2)
        f(x)
    assert [reader[0] for reader in readers] == [0, 2, 4, 6, 8]


def test_a_number_that_a_library_call_reads(any_mode):
    agree(lambda x: nf.scan(lambda total, item: (total + item, None), 1.0, x)[0], [(vector(k, 1),) for k in range(4)])


def test_scalars_are_inputs(any_mode):
    calls = [(vector(1, 2), vector(k, 1).sum(), np.float32(k)) for k in range(5)]
    agree(lambda x, a, b: (x * a + b, a * 2, a), calls, traces=1)


def test_a_trace_does_not_copy_a_numpy_argument_that_it_only_reads(rng):
    def f(a, v):
        return a @ v + 1

    a, v = rng.random((2000, 1000)), rng.random(1000)
    nf.compile(f)(a, v)  # loads the compiler
    tracemalloc.start()
    got = nf.compile(f)(a, v)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(got, f(a, v))
    assert peak < a.nbytes / 2


@pytest.mark.parametrize("n", [5, 300_000])
@pytest.mark.parametrize("has_proof", [True, False])
def test_a_trace_that_evaluates_its_writes_leaves_a_numpy_argument_alone(n, has_proof):
    def f(x):
        x += 1
        x[1] = 7 * x[1]
        if x.sum() > 0:
            x[::2] *= 3
        if x[0] > 0 and not has_proof:
            log.append(0)
        return x[:3] + 1

    log, ours, theirs = [], np.arange(float(n)), np.arange(float(n))
    assert nf.compile(f)(ours).tolist() == f(theirs).tolist()
    np.testing.assert_array_equal(ours, theirs)


def test_numpy_function_on_numpy_arguments(any_mode):
    def f(x, y):
        x[1:] += y[:-1]
        return np.where(x > 3, np.sqrt(x), y) @ y.T, np.sum(x)

    agree(f, [(np.full((3, 3), 4.0**k), np.full((3, 3), 3 * 4.0**k)) for k in range(5)], traces=1)


def write_through_asarray(x):
    x += 1
    np.asarray(x)[0] = 9
    return x


@pytest.mark.parametrize(
    "function",
    [write_through_asarray, lambda x: x * isinstance(x, np.ndarray), lambda x: x + len(memoryview(x))],
)
def test_a_function_that_needs_true_ndarrays_gets_them(function):
    assert agree(function, [(np.arange(3.0) + k,) for k in range(9)], traces=2).refusal


def test_read_only_argument_refuses_a_write():
    @nf.compile
    def f(x):
        x += 1

    x = np.zeros(3)
    f(x), f(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(x)
    assert x.tolist() == [2, 2, 2]


def test_small_write_to_large_state_copies_nothing(any_mode):
    table = nf.zeros((1000, 100))

    @nf.compile
    def f(row, x):
        table[row] += x

    x, before = nf.asarray(np.ones(100)), table.copy()
    f(nf.asarray([3]), x), f(nf.asarray([4]), x)
    with nf.profile() as p:
        f(nf.asarray([4]), x)
    assert p.peak_bytes < table.nbytes // 10
    snapshot, pending = np.asarray(table), table * 2
    f(nf.asarray([5]), x)
    with pytest.raises(IndexError):
        f(nf.asarray([1000]), x)
    assert (before.sum(), snapshot.sum(), pending.sum(), table.sum(), f.traces) == (0, 300, 600, 400, 1)


def smooth(u):
    u[1:-1, 1:-1] = u[:-2, 1:-1] - u[1:-1, 2:]
    return u


def bump(u):
    u[3] += 1
    return u


@pytest.mark.parametrize("step", [smooth, bump])
def test_writes_to_a_large_argument_reach_its_views_and_nothing_else(any_mode, rng, step):
    compiled, want = nf.compile(step), rng.integers(0, 9, (200, 100))
    u, kept = nf.asarray(want), []
    rows = u[2:5]
    for look in (np.asarray, lambda x: x * 2, lambda x: x.copy(), lambda x: x[::-1].sum(0)):
        for _ in range(3):
            assert compiled(u) is u
            assert_same(rows, step(want)[2:5])
        kept.append((look(u), look(want).copy()))
    for got, then in [*kept, (u, want)]:
        assert_same(nf.asarray(got), then)
    assert compiled.traces == 1


@pytest.mark.parametrize("step", [smooth, bump])
def test_a_large_numpy_argument_is_written_where_it_lies(rng, step):
    compiled, want = nf.compile(step), rng.integers(0, 9, (200, 100))
    u = want.copy()
    for _ in range(5):
        assert compiled(u) is u
        np.testing.assert_array_equal(u, step(want))
    u.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(u)


@pytest.mark.parametrize("part", [lambda x: x[1], lambda x: x[0].T, lambda x: x.reshape(2, -1)[0].reshape(100, 100)])
def test_a_large_argument_that_is_part_of_an_array_is_written_where_it_lies(any_mode, rng, part):
    compiled, want = nf.compile(smooth), rng.integers(0, 9, (2, 100, 100))
    whole, x = nf.asarray(want[0]), nf.asarray(want)
    for _ in range(3):
        compiled(whole)
    for _ in range(3):
        compiled(whole), compiled(part(x)), smooth(part(want))
    assert_same(x, want)


@pytest.mark.parametrize("size", [2, 20_000])
def test_an_error_leaves_the_state_that_the_function_would(any_mode, size):
    early, late = nf.zeros(size), nf.zeros(size)

    @nf.compile
    def f(a, index):
        early[...] += 1
        nf.linalg.cholesky(a)
        picked = a[index]
        late[...] += 1
        return picked

    good, inside = nf.eye(2), nf.asarray([1])
    with pytest.raises(nf.linalg.LinAlgError):
        f(-good, inside)
    for _ in range(3):
        f(good, inside)
    with pytest.raises(nf.linalg.LinAlgError):
        f(-good, inside)
    with pytest.raises(IndexError):
        f(good, inside + 5)
    assert (early[-1], late[-1]) == (6, 3)


def test_an_error_that_the_function_catches(any_mode):
    def f(a, index):
        try:
            nf.linalg.cholesky(a)
            return a[index]
        except (nf.linalg.LinAlgError, IndexError):
            return a[:1] * 0

    agree(f, [(nf.eye(2) * sign, nf.asarray([k])) for sign, k in ((-1, 0), (1, 5), (1, 0), (-1, 0), (1, 5), (1, 1))])


@pytest.mark.parametrize(
    "function", [lambda x: x if x.sum() > 0 else -x, lambda x: x[x > 0], lambda x: np.asarray(x), lambda x: x.tolist()]
)
def test_strict_raises_at_the_line(function):
    with pytest.raises(nf.Error, match=r"strict=True.*test_compile.py:\d+"):
        nf.compile(function, strict=True)(vector(1, 2))


def test_strict_allows_checks_and_constants():
    f = nf.compile(strict=True)(lambda x, index: x[index] * int(nf.arange(3).sum()))
    assert [f(vector(1, 2), nf.asarray([k])).item() for k in (0, 1)] == [3, 6]


def test_answers_that_never_repeat_end_the_tracing(any_mode):
    f = nf.compile(lambda x: x * float(x.sum()))
    assert [f(vector(k)).item() for k in range(60)] == [k * k for k in range(60)]
    assert f.traces == 4


@pytest.mark.parametrize("strict", [False, True])
def test_callbacks_run_on_every_call_in_order(any_mode, strict):
    seen, state = [], nf.zeros(())

    def f(x, step):
        nf.callback(lambda value, tag: seen.append((tag, float(value), float(state))), x.sum(), tag=step)
        state[...] += 1
        x = x * 2
        nf.callback(seen.append, x)
        x += 1
        return x

    logs = []
    for function in (f, compiled := nf.compile(f, strict)):
        state[...] = 0
        for step, value in enumerate((1, 2, -3, 4, -5, 6)):
            function(vector(value), step)
        logs.append([entry if isinstance(entry, tuple) else entry.tolist() for entry in seen])
        seen.clear()
    assert logs[0] == logs[1] and len(logs[0]) == 12 and (compiled.refusal is None) == strict


def test_a_callback_that_raises_keeps_only_earlier_writes(any_mode):
    state = nf.zeros(2)

    def check(x):
        if x < 0:
            raise ValueError("negative")

    @nf.compile(strict=True)
    def f(x):
        state[0] += 1
        nf.callback(check, x.sum())
        state[1] += 1

    f(vector(1)), f(vector(1))
    with pytest.raises(ValueError, match="negative"):
        f(vector(-1))
    assert (state.tolist(), f.traces) == ([3, 2], 1)


def test_methods_recursion_and_nesting(any_mode):
    class Scaler:
        def __init__(self, factor):
            self.factor = vector(factor)

        @nf.compile
        def apply(self, x, depth=2):
            return self.apply(x * self.factor, depth - 1) if depth else doubled(x)

    scalers = Scaler(2), Scaler(3)
    assert [scaler.apply(vector(1)).item() for scaler in scalers * 3] == [8, 18] * 3
    assert scalers[0].apply.traces == 2 and "2 traces" in nf.explain(scalers[0].apply)


def test_pickling():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(nf.compile(abs)))(vector(-2)).item() == 2


def test_threads(any_mode):
    f, results = nf.compile(lambda x: x * 2 if x.sum() > 0 else x * 3), {}

    def work(k):
        results[k] = [f(vector(k * sign, 0)).tolist()[0] for sign in (1, -1) * 50]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {k: [2 * k, -3 * k] * 50 for k in range(1, 5)}


def test_composes_with_other_transforms(any_mode):
    def loss(x):
        return (x * x * x).sum()

    gradient, mapped = nf.compile(nf.grad(loss)), nf.compile(nf.vmap(nf.grad(loss)))
    for k in range(3):
        assert gradient(vector(k, 2)).tolist() == nf.grad(nf.compile(loss))(vector(k, 2)).tolist() == [3 * k * k, 12]
        assert mapped(nf.asarray([[k, 2.0]] * 2)).tolist() == [[3 * k * k, 12]] * 2
    assert gradient.traces == mapped.traces == 1


def test_control_flow_stays_in_one_segment(any_mode):
    def f(x):
        total, _ = nf.scan(lambda carry, item: (carry + item, None), x[0], x)
        return nf.cond(total > 0, lambda: x * total, lambda: nf.while_loop(lambda y: y.sum() < 9, lambda y: y + 1, x))

    agree(f, [(vector(k, 1),) for k in (1, -4, 2, -7)], traces=1)


def test_errstate_runs_the_function():
    f = nf.compile(lambda x: 1 / x)
    for _ in range(3):
        f(vector(0))
    with nf.errstate(divide="raise"), pytest.raises(FloatingPointError):
        f(vector(0))


def test_explain_gives_each_reason():
    scale = 2
    f = nf.compile(lambda x: x * scale)
    f(vector(1)), f(vector(1, 2)), f(nf.ones(2, nf.float32))
    scale = 3
    f(nf.ones(2, nf.float32))
    for reason in (
        "first call",
        "shape of argument 1 changed from (1,) to (2,)",
        "dtype",
        "`scale` changed",
        "1 kernel",
    ):
        assert reason in nf.explain(f)


def test_bad_input():
    with pytest.raises(TypeError, match="compile: expected a function"):
        nf.compile(3)
    with pytest.raises(TypeError, match="callback: the first argument"):
        nf.callback(3)
    with pytest.raises(TypeError, match="callback: inside vmap"):
        nf.vmap(lambda x: nf.callback(print, x))(vector(1))


def test_many_launches_share_one_block_of_memory(rng):
    """Results, state that is written in place and library calls lie between temporaries of several lifetimes."""

    def step(xp, state, x, scale):
        early = xp.tanh(x @ x.T * scale)
        middle = xp.sort(early, axis=0) + xp.cumsum(early, axis=1)
        state += (middle @ early)[::-1]
        return early.T, xp.cumsum(middle - state.mean(axis=0), axis=0)

    ours, theirs = nf.zeros((150, 150)), np.zeros((150, 150))
    compiled, earlier = nf.compile(lambda x, scale: step(nf, ours, x, scale)), []
    for scale in (0.1, 0.2, 0.3, 0.4, 0.5):
        x = rng.standard_normal((150, 20))
        earlier.append((compiled(nf.asarray(x), scale), step(np, theirs, x, scale)))
    for got, want in [*earlier, ([ours], [theirs])]:
        for a, b in zip(got, want, strict=True):
            np.testing.assert_allclose(np.asarray(a), b, rtol=1e-9, atol=1e-7)
    assert compiled.traces == 2


def add_to_row(x, k):
    x[k] += 1


def add_to_row_and_look(x, k):
    x[k] += 1
    return 1 if x[k].sum() > 0 else 0


def add_to_all(x):
    x += 1


@pytest.mark.parametrize("convert", [nf.asarray, np.array])
@pytest.mark.parametrize("length", [10, 20_000])
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (add_to_row, lambda x, k: (x, k)),
        (add_to_row_and_look, lambda x, k: (x, k)),
        (add_to_all, lambda x, k: (x[k],)),
        (add_to_all, lambda x, k: (x.reshape(-1, 4)[:, k],)),
    ],
)
def test_threads_that_write_separate_parts_lose_nothing(function, arguments, length, convert):
    x, compiled, usual = convert(np.zeros((4, length))), nf.compile(function), sys.getswitchinterval()

    def work(k):
        for _ in range(40):
            (compiled if k else function)(*arguments(x, k))

    sys.setswitchinterval(1e-5)
    try:
        with nf.config.override(eager_below=16_384), ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(usual)
    assert np.all(np.asarray(x) == 40) and compiled.refusal is None


@pytest.mark.cpu_only
def test_a_replay_that_replaces_a_row_keeps_other_writers_out(monkeypatch):
    x, compiled, held, writable = nf.zeros((4, 20_000)), nf.compile(add_to_all), [], PartOfCell.writable
    monkeypatch.setattr(PartOfCell, "writable", lambda self: held.append(WRITING._is_owned()) or writable(self))
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(compiled, x))
    assert held == [True] * 4 and (x == 1).all()


def test_a_callback_at_the_end_is_replayed(any_mode):
    seen = []

    @nf.compile
    def f(x):
        y = x * 2
        nf.callback(seen.append, y.sum())
        return y

    assert [f(vector(k)).item() for k in range(3)] == seen == [0, 2, 4]
    assert (f.traces, f.refusal) == (1, None)


def test_strict_raises_if_a_callback_changes_what_the_function_reads():
    state = {"scale": 1.0}
    f = nf.compile(lambda x: nf.callback(lambda: state.update(scale=2.0)) or x * state["scale"], strict=True)
    with pytest.raises(nf.Error, match=r"a callback changed `state\['scale'\]`"):
        f(vector(1))


def test_strict_allows_a_first_call_to_set_things_up():
    holder = {"table": None}

    @nf.compile(strict=True)
    def f(x):
        if holder["table"] is None:
            holder["table"] = nf.arange(2.0)
        return x + holder["table"]

    assert [f(vector(k, k)).tolist() for k in range(3)] == [[0, 1], [1, 2], [2, 3]] and f.refusal is None


def test_a_container_argument_comes_back_as_itself(any_mode):
    @nf.compile
    def f(params):
        params["w"] += 1
        return params

    params = {"w": np.zeros(2)}
    assert all(f(params) is params for _ in range(4)) and (params["w"][0], f.traces) == (4, 1)


def test_a_large_captured_ndarray_is_read_where_it_lies(rng):
    weights, x = rng.integers(0, 9, (300, 300)).astype(float), np.ones(300)
    f = nf.compile(lambda x: np.dot(x, weights) + weights @ x, strict=True)
    for _ in range(4):
        np.testing.assert_array_equal(f(x), x @ weights + weights @ x)
        weights[0] += 1
    assert f.traces == 1


def test_a_numpy_argument_that_is_also_captured(any_mode):
    table = np.zeros(2)

    @nf.compile
    def f(x):
        x += 1
        return x * table

    assert [f(x).tolist() for x in (np.ones(2), np.ones(2), np.ones(2), table, table[:])][2:] == [
        [0, 0],
        [1, 1],
        [4, 4],
    ]


def test_another_tracer_is_put_back():
    def tracer(frame, event, argument):
        return None

    usual = sys.gettrace()
    sys.settrace(tracer)
    try:
        result, after = nf.compile(lambda x: x + 1, strict=True)(vector(1)), sys.gettrace()
    finally:
        sys.settrace(usual)
    assert (result.item(), after) == (2, tracer)


@pytest.mark.parametrize("function", [lambda x, n: x * n, lambda x, n: [x * n, time.time()]], ids=["proved", "refused"])
def test_a_trace_leaves_no_cycle_that_holds_its_arguments(function):
    f = nf.compile(function)
    gc.disable()
    try:
        for n in range(3):
            x = nf.ones(3)
            f(x, n)
            watched, x = weakref.ref(x), None
            assert watched() is None
    finally:
        gc.enable()


def test_a_coroutine_function():
    @nf.compile
    async def f(x):
        return x + 1

    assert [asyncio.run(f(vector(k))).item() for k in range(3)] == [1, 2, 3]


def test_a_long_graph_whose_shapes_never_repeat_is_traced_once():
    f = nf.compile(lambda x: sum(x * k for k in range(250)))
    with nf.config.override(eager_below=16_384):
        assert [f(nf.ones(n))[0] for n in range(1, 9)] == [sum(range(250))] * 8
    assert (f.traces, f.refusal) == (1, None)


def test_a_captured_container_comes_back_as_itself_after_it_was_an_argument(any_mode):
    captured = {"w": 1}
    f = nf.compile(lambda given: captured, strict=True)
    assert all(f(given) is captured for given in (captured, captured, {"w": 1}))


def test_equal_keys_of_different_types_are_told_apart(any_mode):
    f = nf.compile(lambda x, table: x * sum(table))
    assert [f(nf.arange(2), {key: None}).dtype for key in (1, 1, 1, 1.0)] == [nf.int64] * 3 + [nf.float64]


def test_identity_of_changing_numbers(any_mode):
    agree(lambda x, a, b: x if a is b else -x, [(vector(1), k, k) for k in range(4)])


@contextlib.contextmanager
def another_thread(is_running=True):
    with ThreadPoolExecutor(1) as pool:
        if is_running:
            pool.submit(int).result()
        yield pool


@pytest.mark.parametrize("is_threaded", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda a, items: np.add.at(a, [0], 1),
        lambda a, items: np.cumsum(a, 0, None, a),
        lambda a, items: np.median(a, overwrite_input=True),
        lambda a, items: list.append(items, 1),
        lambda a, items: nf.random.shuffle(items),
    ],
)
def test_a_library_call_that_writes_to_a_captured_object_does_so_once(write, is_threaded):
    def run(decorate):
        nf.random.seed(0)
        a, items = np.array([3.0, 1.0, 2.0]), [1, 2, 3, 4, 5]
        f = decorate(lambda x: (x * a, write(a, items)))
        return [f(vector(1))[0].tolist() for _ in range(3)], a.tolist(), items

    with another_thread(is_threaded):
        assert run(nf.compile) == run(lambda f: f)


def test_a_write_that_the_watcher_cannot_foresee_is_undone(monkeypatch):
    monkeypatch.setattr("ndfuse._transforms.compile.undo.count_other_threads", lambda: 0)
    total = np.zeros(2)
    options = {"out": total}
    f = nf.compile(lambda x: x + np.add(total, 1, **options))
    assert [f(vector(0, 0))[0] for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("is_threaded", [False, True])
def test_a_trace_that_switches_a_model_is_undone(is_threaded):
    model = nf.nn.Sequential(nf.nn.Dropout(1.0))
    f = nf.compile(lambda x: (model(x), model.eval())[0])
    with another_thread(is_threaded):
        assert [f(vector(1)).item() for _ in range(3)] == [0, 1, 1]


def test_a_trace_keeps_what_another_thread_assigns(monkeypatch):
    model, run = nf.nn.Sequential(nf.nn.Dropout(1.0)), Watcher.run
    with another_thread() as pool:
        monkeypatch.setattr(Watcher, "run", lambda *args: (run(*args), pool.submit(model.eval).result())[0])
        nf.compile(lambda x: nf.grad(lambda x: model(x).sum())(x))(vector(1))
    assert not model.training and not model[0].training


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.seen.append(1),
        lambda model: model.append(nf.nn.ReLU()),
        lambda model: model.register_buffer("total", nf.zeros(1)),
        lambda model: delattr(model, "seen"),
    ],
)
def test_a_trace_keeps_what_another_thread_puts_in_a_module(monkeypatch, change):
    got, want, run = nf.nn.Sequential(nf.nn.ReLU()), nf.nn.Sequential(nf.nn.ReLU()), Watcher.run
    got.seen, want.seen = [], []
    change(want)
    with another_thread() as pool:
        monkeypatch.setattr(Watcher, "run", lambda *args: (run(*args), pool.submit(change, got).result())[0])
        nf.compile(lambda x: nf.grad(lambda x: got(x).sum())(x))(vector(1))
    found = [(len(x), list(x.state_dict()), getattr(x, "seen", None)) for x in (got, want)]
    assert found[0] == found[1]


@pytest.mark.parametrize("is_threaded", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda layers, optimizer: layers.append(layers[0]),
        lambda layers, optimizer: layers.pop(1),
        lambda layers, optimizer: optimizer.add_param_group({"params": layers[len(optimizer.param_groups)]}),
    ],
)
def test_a_trace_that_changes_the_items_of_our_objects_is_undone(change, is_threaded):
    def run(decorate):
        layers = nf.nn.ModuleList([nf.nn.Linear(1, 1) for _ in range(5)])
        optimizer = nf.optim.SGD(layers[0], lr=0.1)
        f = decorate(lambda x: (change(layers, optimizer), x + 1)[1])
        return [(f(vector(1)).item(), len(layers), len(optimizer.param_groups)) for _ in range(3)]

    with another_thread(is_threaded):
        assert run(nf.compile) == run(lambda f: f)


def test_a_changing_number_as_a_key_of_the_result(any_mode):
    f = nf.compile(lambda x, k: {k: x * 2})
    assert [(type(key), key) for k in range(4) for key in f(vector(1), k)] == [(int, k) for k in range(4)]


@pytest.mark.parametrize("length", [2, 100_000])
@pytest.mark.parametrize(
    ("zeros", "rest"),
    [
        (nf.zeros, lambda state, x: x + state),
        (nf.zeros, lambda state, x: state.fill(5)),
        (nf.zeros, lambda state, x: state.copy()),
        pytest.param(np.zeros, lambda state, x: x + state, marks=pytest.mark.cpu_only),
    ],
)
def test_strict_raises_if_a_callback_writes_an_array_that_the_function_goes_on_to_use(zeros, rest, length):
    state = zeros(length)
    f = nf.compile(lambda x: nf.callback(lambda: state.fill(1)) or rest(state, x), strict=True)
    with pytest.raises(nf.Error, match="a callback changed an array"):
        f(vector(1))


def test_a_strict_callback_may_read_any_array_and_write_one_that_is_done_with(any_mode):
    total, weight, seen = nf.zeros(1), vector(2), []

    def report():
        seen.append((total.item(), np.asarray(weight).item()))
        total[...] = 0

    @nf.compile(strict=True)
    def f(x):
        total[...] += x
        nf.callback(report)
        return x * weight

    assert [f(vector(k)).item() for k in (1, 2, 3)] == [2, 4, 6] and seen == [(1, 2), (2, 2), (3, 2)]


def test_a_callback_gets_numpy_arrays_as_they_are(any_mode):
    def f(x, out):
        nf.callback(lambda a, b: np.copyto(a, b), out[1:], x * 2)

    assert agree(f, [(np.full(2, k), np.zeros(3)) for k in range(3)], traces=1).refusal is None


@pytest.mark.parametrize("first", [np.arange(3.0), np.float64(2)])
def test_results_of_mixed_arguments_have_the_types_that_the_function_gives(any_mode, first):
    def f(a, b):
        total = a * np.ones(3)
        return a * 2, a.sum(), nf.abs(a), a + b, b * 2, total, total[1:]

    compiled = agree(f, [(first, vector(1, 2, 3))] * 4, traces=1)
    assert compiled.refusal is None
    agree(lambda a, b: (a * 2, a + b), [(first, vector(1, 2, 3))] * 4, traces=1)


def test_a_module_argument_comes_back_as_itself_when_python_runs():
    model, seen = nf.nn.Linear(2, 1), []
    f = nf.compile(lambda model, x: seen.append(1) or (model, model(x)))
    assert f(model, np.ones(2, np.float32))[0] is model


def test_a_module_that_we_load_during_a_trace_is_not_watched():
    script = "print(nf.compile(nf.grad(lambda x: (x * x).sum()), strict=True)(nf.ones(1)).item())"
    assert output_of(script) == ["2.0"]


@pytest.mark.parametrize("door", [nf.asarray, lambda a: nf.array(a[:], copy=None)])
def test_the_door_copies_a_numpy_argument(door):
    @nf.compile
    def f(a):
        b = door(a)
        b += 1
        return b, door(a)

    a = np.zeros(3)
    for _ in range(3):
        added, same = f(a)
        same += 5
        assert a.tolist() == [0, 0, 0] and added.tolist() == [1, 1, 1]
