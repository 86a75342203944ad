"""What every rank of a job checks. `test_mpi.py` starts it, and reads the line that each check prints."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import ndfuse as nf
from ndfuse._core.system import usable_cores
from ndfuse.distributed import MismatchError, all_gather, all_reduce, average_gradients, barrier, broadcast

RANK, SIZE = nf.distributed.rank(), nf.distributed.size()
RANKS_SUM = sum(range(SIZE))


def assert_same(got, want):
    assert isinstance(got, nf.Array)
    np.testing.assert_array_equal(np.asarray(got), want, strict=True)


def check_reductions_agree_with_numpy_in_every_dtype():
    rng = np.random.default_rng(0)
    for dtype in map(np.dtype, [bool, "int8", "uint64", "float16", nf.bfloat16, "float32", "float64", "complex64"]):
        rows = rng.integers(0, 6, (SIZE, 4, 3))
        rows = (rows + 1j * rows[:, ::-1] if dtype.kind == "c" else rows > 2 if dtype.kind == "b" else rows).astype(
            dtype
        )
        x = nf.asarray(rows[RANK].T).T
        for op in ("sum", "mean", "min", "max", "prod"):
            want = getattr(np, op)(rows, axis=0)
            assert_same(all_reduce(x, op), want.astype(dtype) if dtype.kind in "iu" and op != "mean" else want)
        assert_same(all_gather(x), rows)
        assert_same(broadcast(x, root=SIZE - 1), rows[-1])
        assert_same(x, rows[RANK])


def check_nan_reaches_every_rank():
    for op in ("min", "max"):
        assert nf.isnan(all_reduce(nf.where(nf.arange(SIZE) == RANK, nf.nan, 1.0), op)).all()


def check_numbers_empty_arrays_and_pending_ones():
    assert_same(all_reduce(RANK), np.int64(RANKS_SUM))
    assert {all_reduce(RANK)} == {RANKS_SUM}  # a scalar, as from any reduction
    assert_same(all_gather(RANK), np.arange(SIZE))
    assert_same(all_reduce(np.zeros((0, 2))), np.zeros((0, 2)))
    assert_same(all_gather(nf.zeros((0, 2))), np.zeros((SIZE, 0, 2)))
    assert_same(all_reduce(nf.arange(100_000) * RANK), np.arange(100_000) * RANKS_SUM)


def check_a_tree_is_averaged_in_buckets():
    def tree(scale):
        layers = [np.arange(n, dtype=dtype) * scale for n in (3, 40, 5) for dtype in ("float32", "float64")]
        return {"layers": layers, "frozen": None}

    for bucket_bytes in (1, 200, 1 << 20):
        got = average_gradients(tree(RANK), bucket_bytes)
        assert got["frozen"] is None
        for leaf, want in zip(got["layers"], tree(RANKS_SUM / SIZE)["layers"], strict=True):
            assert_same(leaf, want)
            leaf[...] = -1  # which must not reach the next in its bucket


def check_gradients_are_those_of_the_sum_over_ranks():
    rows = np.random.default_rng(1).uniform(1, 2, (SIZE, 3))
    pairs = [(lambda x, op=op: all_reduce(x, op), lambda x, op=op: getattr(x, op)(0)) for op in ("mean", "max", "prod")]
    pairs += [(all_gather, lambda x: x), (lambda x: broadcast(x, SIZE - 1), lambda x: x[-1])]
    for collective, local in pairs:
        ours = nf.grad(lambda x, f=collective: (RANK + 1) * nf.sum(f(x) ** 3))
        want = nf.grad(lambda x, f=local: (RANKS_SUM + SIZE) * nf.sum(f(x) ** 3))
        np.testing.assert_allclose(ours(rows[RANK]), want(rows)[RANK], rtol=1e-12)
        got_second, want_second = (nf.grad(lambda x, f=f: nf.sum(f(x) ** 2)) for f in (ours, want))
        np.testing.assert_allclose(got_second(rows[RANK]), want_second(rows)[RANK], rtol=1e-12)


def check_one_trace_repeats_used_unused_and_constant_collectives():
    def step(x):
        all_gather(x)
        barrier()
        return nf.grad(lambda x: nf.sum(all_reduce(x) ** 2))(x) + all_reduce(nf.ones(3)) + all_reduce(1.0)

    compiled = nf.compile(step, strict=True)
    for turn in range(4):  # ranks that run it dynamically would notice any collective that a replay left out
        got = (step if RANK else compiled)(nf.full(3, float(turn + RANK)))
        assert_same(got, np.full(3, 2.0 * SIZE * (turn * SIZE + RANKS_SUM + 1)))
    assert compiled.traces == (RANK == 0)


def check_a_custom_rule_may_hold_a_collective():
    shared = nf.custom_vjp(lambda x: all_reduce(x) * 1)
    shared.defvjp(lambda x: (shared(x), None), lambda _, cotangent: (all_reduce(cotangent, "mean"),))
    step = nf.compile(lambda x: shared(x) + nf.grad(lambda x: shared(x).sum() * RANK)(x))
    for turn in range(3):
        assert_same(step(nf.full(2, float(turn))), np.full(2, turn * SIZE + RANKS_SUM / SIZE))
    assert step.traces == 1


def check_one_rank_alone_can_miss_a_guard_after_a_collective():
    @nf.compile
    def step(x, choice):
        total = all_reduce(x)
        total += 1
        return total, all_reduce(total * 2 if choice > 0 else total * 3)

    for turn, choice in enumerate([1, 1, -1, 1, -1]):
        first, second = step(nf.full(40_000, float(turn)), nf.asarray(1 if RANK else choice))
        assert_same(first, np.full(40_000, turn * SIZE + 1.0))
        assert_same(second, np.asarray(first) * (2 * SIZE + (choice < 0)))
    assert step.traces == (1 if RANK else 2)


def check_a_replay_that_raises_has_sent_what_the_function_would():
    @nf.compile
    def step(x, before, after):
        x = x.copy()
        x[before] = 0
        total = all_reduce(x)
        total[after] = 0
        return total

    for turn, (before, after) in enumerate([(0, 0), (0, 0), (9, 0), (0, 0), (0, 0 if RANK else 9), (0, 0)]):
        arguments = nf.full(2, turn), nf.asarray([before]), nf.asarray([after])
        if before or after:
            with pytest.raises(IndexError):
                step(*arguments)
        else:
            assert_same(step(*arguments), np.array([0, turn * SIZE]))


def check_mismatches_raise_on_every_rank_and_the_job_goes_on():
    compiled = nf.compile(all_reduce)
    compiled(nf.ones(2))
    for call, message in [
        (lambda: all_reduce(nf.ones(2 + RANK)), r"rank 0 .*float64 of shape \(2,\).*\n.*rank 1 .*shape \(3,\)"),
        (lambda: compiled(nf.ones(2 + RANK)), r"shape \(3,\)"),
        (lambda: all_reduce(nf.ones(2, "float16" if RANK else "float32")), "float16"),
        (lambda: all_reduce(1, "min" if RANK else "max"), "op='min'"),
        (lambda: broadcast(1, root=RANK), "root=1"),
        (lambda: average_gradients({"bias" if RANK else "weight": 1.0}), "bias: float64"),
        (lambda: all_reduce([*[0] * 99, nf.ones(RANK)]), r"rank 1 \.\.\..{50,100}99: float64 of shape \(1,\)"),
        (lambda: barrier() if RANK else all_gather(1), "rank 1 called barrier"),
    ]:
        with pytest.raises(MismatchError, match=message):
            call()
        assert compiled(nf.ones(2)).tolist() == [SIZE, SIZE]


def check_bad_calls_are_refused_before_anything_is_sent():
    for call, message in [
        (lambda: all_reduce(1, "median"), "op must be one of"),
        (lambda: all_reduce(["text"]), "all_reduce: expected arrays"),
        (lambda: broadcast(1, root=SIZE), "root must be a rank"),
        (lambda: average_gradients([1.0], 0), "bucket_bytes must be positive"),
        (lambda: nf.vmap(all_reduce)(nf.ones(3)), "all_reduce: a collective cannot be inside vmap"),
        (lambda: nf.cond(True, barrier, lambda: None), "barrier: a collective cannot"),
        (lambda: nf.grad(nf.checkpoint(all_reduce))(1.0), "checkpoint"),
    ][RANK::SIZE]:
        with pytest.raises(nf.Error, match=message):
            call()


def check_each_rank_gets_its_own_stream_back_from_one_checkpoint():
    folder = Path(tempfile.gettempdir(), f"ndfuse-test-{int(broadcast(os.getpid()))}")
    folder.mkdir(exist_ok=True)
    path, optimizer = folder / "run.safetensors", nf.optim.SGD([nf.zeros(1)])
    for turn in range(5):
        nf.random.seed([turn, RANK])
        nf.optim.save_checkpoint(path, optimizer=optimizer)
        want = nf.random.rand()
        barrier()
        nf.optim.load_checkpoint(path, optimizer=optimizer)
        assert nf.random.rand() == want
        barrier()
    if RANK == 0:
        path.unlink()
        folder.rmdir()


def check_collectives_that_could_change_places_are_refused():
    with pytest.raises(nf.Error, match="callback"):
        nf.compile(lambda x: nf.callback(all_reduce, x))(nf.ones(1))
    with ThreadPoolExecutor(1, "same") as same, ThreadPoolExecutor(1, f"own {RANK}") as own:
        assert same.submit(all_reduce, RANK).result() == RANKS_SUM
        assert SIZE == 1 or isinstance(own.submit(all_reduce, RANK).exception(), MismatchError)


def check_a_parameter_decays_only_if_some_rank_reached_it():
    for wrap in (lambda f: f, partial(nf.compile, strict=True)):
        model = nf.nn.ParameterList([nf.nn.Parameter(nf.ones(2)) for _ in range(3)])
        optimizer = nf.optim.SGD(model, lr=1, weight_decay=0.5)

        @wrap
        def step(used, model=model, optimizer=optimizer):
            optimizer.step(average_gradients(nf.grad(lambda m: 0 * m[int(used)].sum())(model)))

        for last_ranks_choice in "00110":  # the other ranks replay one trace while this changes
            step(last_ranks_choice if RANK == SIZE - 1 else "0")
        assert [x[0].item() for x in model] == [0.5 ** (5 if SIZE > 1 else 3), 0.25, 1]


def check_a_caught_exit_aborts_nothing():
    with pytest.raises(SystemExit) as caught:
        sys.exit(2)
    assert caught.value.code == 2


def check_ranks_divide_the_cores():
    share = max(usable_cores() // SIZE, 1)
    assert nf.config.num_threads == share
    assert max(x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas") <= share


def check_a_result_is_on_its_operands_device():
    compiled = nf.compile(lambda x: all_reduce(x * 2) + 1)
    for turn in range(3):
        x = nf.full(3, turn, nf.float32, device=nf.devices()[-1])
        for result in (all_reduce(x * 2) + 1, compiled(x)):
            assert result.device == x.device
            assert_same(result, np.full(3, 2 * turn * SIZE + 1, "float32"))
    assert compiled.traces == 1


CHECKS = {name.removeprefix("check_"): check for name, check in vars().copy().items() if name.startswith("check_")}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        CHECKS[name]()
        os.write(1, f"{RANK} {name}\n".encode())  # one write, so that the ranks' lines do not mix
    sys.exit(0)
