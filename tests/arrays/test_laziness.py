"""What is fused, what is stored, what is compiled, and how much memory pending work may hold."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf
from ndfuse._runtime.backends import kernel_code
from ndfuse._runtime.executable import executable_for


@pytest.fixture
def cold(tmp_path):
    """Empty caches, so that `compiles` counts every distinct kernel."""
    kernel_code.cache_clear()
    executable_for.cache_clear()
    with nf.config.override(cache_dir=tmp_path):
        yield


def launches(*arrays):
    with nf.profile() as profile:
        nf.eval(*arrays)
    return profile.launches


def growth_in_mebibytes(source):
    """How much a script's loop, which follows a line `measure()`, raises the peak memory of a new process."""
    prelude = """
        import resource, sys, numpy as np, ndfuse as nf
        def peak():
            if sys.platform == "linux":  # where `ru_maxrss` starts at the parent's peak, which would hide the growth
                return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 2**10
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        def measure():
            global before
            before = peak()
    """
    script = textwrap.dedent(prelude) + textwrap.dedent(source) + "print(peak() - before)"
    return float(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout)


def test_pi_stores_no_array():
    nf.random.seed(0)
    with nf.profile() as profile:
        x, y = nf.random.uniform(size=(2, 20_000_000), dtype=nf.float32)
        estimate = float(4 * (nf.sqrt(x * x + y * y) < 1).mean())
    assert estimate == pytest.approx(np.pi, abs=2e-3)
    assert profile.launches <= 3
    assert profile.peak_bytes < 2**20


def test_loop_that_never_evaluates_holds_bounded_memory():
    source = """
        fresh, total = np.ones(50_000), nf.zeros(50_000)
        measure()
        for _ in range(20_000):
            total = total + nf.asarray(fresh)
        assert float(total.sum()) == 20_000 * 50_000
    """
    assert growth_in_mebibytes(source) < 500


def test_few_steps_with_large_inputs_hold_bounded_memory():
    source = """
        fresh, total = np.ones(2_500_000), nf.zeros(2_500_000)
        measure()
        for _ in range(100):
            total += nf.asarray(fresh)
        assert float(total[-1]) == 100
    """
    assert growth_in_mebibytes(source) < 500


def test_list_of_pending_results_does_not_keep_their_inputs():
    source = """
        fresh = np.ones(50_000)
        measure()
        sums = [(nf.asarray(fresh) * k).sum() for k in range(5_000)]
        assert [float(total) for total in sums] == [50_000.0 * k for k in range(5_000)]
    """
    assert growth_in_mebibytes(source) < 500


@pytest.mark.parametrize("finish", [lambda xp, y: y, lambda xp, y: xp.max(y)], ids=["elementwise", "reduced"])
@pytest.mark.parametrize("step", [1, 997])
def test_lengths_offsets_and_numbers_share_kernels(cold, rng, step, finish):
    data = rng.standard_normal(201 * step + 200)
    x = nf.asarray(data)

    def program(xp, x, k):
        return finish(xp, x[k : k + k * step + 1] * (k / 7) + x[: k * step + 1] - k)

    with nf.profile() as profile:
        for k in range(200):
            assert_same(program(nf, x, k), program(np, data, k))
    assert 1 <= profile.compiles <= (4 if x.device == "cpu" else 6)  # a GPU also has teams, in one pass or two


def test_chain_of_100_000_operations(cold):
    def program(x):
        for _ in range(25_000):
            x = (x * 5 + 3) ^ (x >> 2)
        return x

    start = np.arange(37)
    with nf.profile() as profile:
        assert_same(program(nf.asarray(start)), program(start))
    assert profile.compiles <= 4


@pytest.mark.parametrize("start", [nf.zeros, lambda shape: nf.asarray(np.zeros(shape))], ids=["generated", "stored"])
def test_loop_that_reads_its_residual_does_the_same_work_each_step(start):
    u, source, counts = start((200, 300)), nf.asarray(np.ones((198, 298))), []
    for _ in range(40):
        with nf.profile() as profile:
            new = u.copy()
            new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + source)
            assert float(nf.max(nf.abs(new - u))) > 0
            u = new
        counts.append((profile.launches, profile.compiles))
    assert len(set(counts[3:])) == 1
    assert counts[-1] <= (3, 0)


def life_by_rolls(board):
    rows = board + nf.roll(board, 1, 0) + nf.roll(board, -1, 0)
    near = rows + nf.roll(rows, 1, 1) + nf.roll(rows, -1, 1) - board
    return board * (near == 2) + (near == 3)


def blur_by_window(board):
    return nf.sliding_window_view(nf.pad(board, 1, mode="wrap"), (3, 3)).sum(axis=(2, 3)) / 9


def relax_in_place(board):
    board[1:-1, 1:-1] = 0.25 * (board[:-2, 1:-1] + board[2:, 1:-1] + board[1:-1, :-2] + board[1:-1, 2:])
    return board


@pytest.mark.parametrize("step", [life_by_rolls, blur_by_window, relax_in_place])
def test_stencil_steps_are_launches_of_one_kernel(cold, rng, step):
    board = nf.asarray(rng.integers(0, 2, (100, 120)).astype("float32"))
    with nf.profile() as profile:
        for _ in range(60):
            board = step(board)
        nf.eval(board)
    assert (profile.launches, profile.compiles) == (60, 1)


def test_softmax_and_layer_norm_are_one_kernel_each(rng):
    def softmax(x):
        e = nf.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    x = nf.asarray(rng.standard_normal((300, 500), dtype="float32"))
    assert launches(softmax(x)) == 1
    normalised = (x - x.mean(-1, keepdims=True)) / nf.sqrt(x.var(-1, keepdims=True) + 1e-5)
    assert launches(normalised) == 1


def test_several_outputs_share_a_kernel(rng):
    x = nf.asarray(rng.standard_normal((100, 200)))
    assert launches(x * 2, nf.sin(x), x > 0) == 1
    lowest, squares = x.min(axis=1), (x * x).sum(axis=1)  # outside the assertion, which would hold `x * x`
    assert launches(lowest, squares) == 1


def test_many_results_made_stage_by_stage_store_no_stage(rng):
    x = nf.asarray(rng.random(1000))
    results = [x * k for k in range(50)]
    for stage in (nf.sqrt, nf.negative, lambda y: y + x):
        results = list(map(stage, results))
    assert launches(*results) == 3


def test_broadcast_intermediate_is_never_stored(rng):
    points = nf.asarray(rng.standard_normal((2000, 16)))
    with nf.profile() as profile:
        nf.eval(((points[:, None] - points[None, :500]) ** 2).sum(axis=-1).min(axis=1))
    assert profile.peak_bytes <= 2000 * 8 + points.nbytes  # the result, and an operand in another order


def test_held_intermediate_is_stored_once(rng):
    y = nf.exp(nf.asarray(rng.standard_normal(1000)))
    nf.eval(y + 1)
    assert launches(y) == 0


def test_generated_array_is_stored_only_when_it_is_needed_again():
    x = nf.sin(nf.arange(100_000.0))
    with nf.profile() as first:
        nf.eval(x.sum())
    nf.eval(x.max())
    assert first.peak_bytes < 1000
    assert launches(x) == 0


@pytest.mark.parametrize(
    "write",
    [
        "x += 1",
        "x[5] = 0",
        "x[::7, 3] = -1",
        "x[0] = x[1] * 2",
        "x[:, 0] = x[:, 1]",
        "x[:10] = x[1:11]",
        "x[3, 4] += 1",
    ],
)
def test_write_does_not_copy_an_array_that_nobody_else_holds(any_mode, rng, write):
    data = rng.standard_normal((500, 400))
    x = nf.asarray(data)
    with nf.profile() as profile:
        exec(write, {"x": x})
        nf.eval(x)
    exec(write, {"x": data})
    assert profile.peak_bytes <= 10 * 400 * 8
    assert_same(x, data)


def test_small_write_runs_pending_readers_rather_than_copy(rng):
    data = rng.standard_normal(1_000_000)
    x = nf.asarray(data)
    with nf.config.override(eager_below=1000), nf.profile() as profile:
        peak = x.max()
        x[0] = 1e9
    assert profile.peak_bytes < 10_000
    assert (float(peak), float(x[0])) == (data.max(), 1e9)


def test_small_arrays_and_scalar_loops_launch_nothing():
    with nf.config.override(eager_below=1000):
        total = nf.asarray(np.ones(5000)).sum()
        for _ in range(100):
            total = total * 0.5 + 1
        with nf.profile() as profile:
            x = nf.sin(nf.arange(10.0)) * total
            x[1:] += x[:-1]
            nf.eval(x)
    assert profile.launches == 0


def test_each_line_runs_at_once_when_not_lazy():
    x = nf.asarray(np.ones(100))
    with nf.config.override(lazy=False), nf.profile() as profile:
        (x + 1) * 2
    assert profile.launches == 2


def test_explain_runs_nothing_and_counts_bytes():
    x = nf.asarray(np.ones(1000, "float32"))
    y = nf.exp(x) + x
    with nf.profile() as profile:
        brief, full = nf.explain(y), nf.explain(y, source=True)
    assert profile.launches == profile.compiles == 0
    assert brief.startswith("1 kernel, 8,000 bytes moved")
    assert "exp(v0)" in full and ("define void @kernel" if x.device == "cpu" else "KERNEL(") in full
    nf.eval(y)
    assert nf.explain(y).startswith("0 kernels")


def test_profile_prints_a_row_for_each_kernel():
    x = nf.asarray(np.ones(100))
    with nf.profile() as profile:
        for _ in range(3):
            nf.eval(nf.tanh(x))
    _, row, total = str(profile).splitlines()
    assert row.split()[0] == "3" and "tanh" in row
    assert total.startswith("3 launches")


@pytest.mark.parametrize("length", [7, 4_200_003])
@pytest.mark.parametrize("key", ["k", ":, k"])
def test_filling_an_array_part_by_part_is_one_kernel(rng, key, length):
    def program(xp, x, parts):
        out = xp.ones((3, length) if key == "k" else (length, 3), "float32")
        for k in parts:
            exec(f"out[{key}] = x * k", {"out": out, "x": x, "k": k})
        return out

    data = rng.random(length, "float32")
    for parts, kernels in (((2, 0, 1), 1), ((0, 2), 2), ((1, 0, 1), 3)):
        result = program(nf, nf.asarray(data), parts)
        assert launches(result) == kernels
        assert_same(result, program(np, data, parts))


def test_eval_and_keep_reach_into_modules_and_sparse_arrays():
    with nf.memory.Scope() as scope:
        model = scope.keep(nf.nn.Linear(2, 2))
    matrix = nf.sparse.eye_array(3) * 2
    nf.eval([model, object()], matrix)
    assert not model.weight.closed and nf.explain(model.state_dict(), matrix.data).startswith("0 kernels")
