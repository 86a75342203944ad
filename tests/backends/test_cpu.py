"""The CPU back end: every vector width, threads, and the accuracy of sums."""

import math
import multiprocessing
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from children import output_of
from oracle import assert_same
from processors import REGISTERS, TARGETS, running_as
from programs import Program

import ndfuse as nf
from ndfuse._backends.cpu.memory import Pool
from ndfuse._backends.cpu.multiply import MultiplySource
from ndfuse._backends.cpu.target import assembly
from ndfuse._backends.cpu.threads import PoolSource
from ndfuse._runtime import executable
from ndfuse._runtime.backends import HOST


def run_programs(seeds):
    for seed in seeds:
        program = Program(random.Random(seed))
        program.grow(25)
        program.check()


@pytest.mark.parametrize("name", TARGETS)
def test_programs_are_right_at_every_width(name):
    with running_as(name):
        run_programs(range(1000, 1030))


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_compile_for_every_processor(monkeypatch, name):
    target, prepare, sources = TARGETS[name], HOST.prepare, set()

    def also_for_target(kernel, in_place):
        with monkeypatch.context() as patch:
            patch.setattr(HOST, "target", target)
            HOST.forget_choices()
            sources.add(prepare(kernel, in_place=in_place).source)
        HOST.forget_choices()
        return prepare(kernel, in_place=in_place)

    monkeypatch.setattr(HOST, "prepare", also_for_target)
    executable.executable_for.cache_clear()
    run_programs(range(2000, 2012))
    for dtype in ("float32", "float64"):
        x = nf.asarray(np.ones(100, dtype))
        nf.eval(nf.exp(x) + nf.log(x) + nf.sin(x) + nf.cos(x) + nf.tanh(x) + nf.atan2(x, x) + x**x + nf.special.erf(x))
        nf.eval(x[:, None] * x @ (x[:, None] + nf.ones(200, dtype)) + 1)
    listings = [assembly(source.text(), target) for source in sources]
    assert len(listings) > 20
    assert any(REGISTERS[name] in listing for listing in listings)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["AVX-512", "AVX2", "NEON"])
def test_a_product_keeps_its_sums_in_registers(name, dtype):
    target = replace(TARGETS[name], features=TARGETS[name].features + ",+fma" * TARGETS[name].is_x86)
    blocks = assembly(MultiplySource(target, np.dtype(dtype)).text(), target).split("\n.LBB")
    loops = [block for block in blocks if len(re.findall("vfmadd|fmla", block)) >= 12]
    assert loops
    assert not any(re.search(r"%[yz]mm\d+, \d*\(%rsp\)|\tst[rp]\tq\d+, .*\[sp", loop) for loop in loops)


@pytest.mark.parametrize("name", TARGETS)
def test_thread_pool_compiles_for_every_processor(name):
    assert "worker" in assembly(PoolSource(TARGETS[name]).text(), TARGETS[name])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [(3_000_017, None), ((3, 400_001), 1), ((70_001, 37), 0), ((900, 1100), 1), ((50, 999, 41), (0, 2))],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_are_accurate_and_the_same_for_any_thread_count(rng, dtype, shape, axis):
    data = (rng.random(shape) + 0.1).astype(dtype)
    rows = np.moveaxis(data, axis, range(-np.size(axis), 0)) if axis is not None else data
    exact = np.array([math.fsum(row) for row in rows.reshape(data.sum(axis).size, -1).tolist()])
    sums = []
    for threads in (1, 2, 5):
        with nf.config.override(num_threads=threads):
            sums.append(np.asarray(nf.asarray(data).sum(axis)).ravel())
    assert all(np.array_equal(sums[0], other) for other in sums)
    error, numpy_error = (np.max(np.abs(total - exact) / exact) for total in (sums[0], data.sum(axis).ravel()))
    assert error <= max(numpy_error, np.finfo(dtype).eps)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_compensated_sum_keeps_infinities(special):
    data = np.ones(100_000, "float32")
    data[777] = special
    assert_same(nf.asarray(data).sum(), data.sum())


def test_large_results_that_bypass_the_caches(rng):
    data = rng.random((2051, 2304), dtype="float32")
    for program in (lambda x: x * 2, lambda x: x.ravel()[3:] + 1, lambda x: x + x[0], lambda x: x[:, 1:] * 2):
        for x in (data, data[:, :2280].copy(), data[:, :2284].astype("float64")):
            assert_same(program(nf.asarray(x)), program(x))


@pytest.mark.parametrize("shape", [(3, 700, 531), (3, 300, 128), (70, 5, 96), (2, 3, 1024)])
def test_tiled_transpose(rng, shape):
    data = rng.random(shape)
    assert_same(nf.asarray(data).mT.copy(), data.mT.copy())
    assert_same(nf.asarray(data).T.copy(), data.T.copy())


def test_long_reads_that_are_asked_for_early(rng):
    data = rng.integers(0, 3, (7000, 1001)).astype("float32")
    with running_as("AVX2"):
        for program in (lambda x: x.max(1), lambda x: (x[1:] * x[:-1]).sum(1), lambda x: (x > 1).sum()):
            assert_same(program(nf.asarray(data)), program(data))


@pytest.mark.parametrize("length", [40, 128, 170, 250, 300, 512])
def test_sums_of_short_rows_are_as_accurate_as_numpys(rng, length):
    data = (rng.random((3000, length)) + 0.1).astype("float32")
    exact = data.sum(1, dtype="float64")
    error, numpy_error = (np.std(np.asarray(x.sum(1)) / exact) for x in (nf.asarray(data), data))
    assert error <= 1.05 * numpy_error  # each is estimated from a sample, to about 1.3%


def test_positions_past_2_to_the_31():
    assert int(nf.arange(2**31 + 1001)[2**31 :].sum()) == sum(range(2**31, 2**31 + 1001))


def sum_of_squares(n):
    return float((nf.arange(float(n)) ** 2).sum())


def test_many_python_threads_share_nodes():
    shared = nf.sqrt(nf.asarray(np.arange(300_000.0) ** 2))

    def work(k):
        return [float((shared + k + turn).sum()) for turn in range(30)]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(8)))
    assert results == [[300_000 * (149_999.5 + k + turn) for turn in range(30)] for k in range(8)]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_has_a_working_pool():
    wanted = sum_of_squares(200_000)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(sum_of_squares, [200_000] * 4).get(60) == [wanted] * 4


def test_workers_sleep_when_idle_and_wake_again():
    """In a new process, since the clock counts every thread, and other tests leave some running."""
    script = """
        def total():
            return float((nf.arange(200_000.0) ** 2).sum())

        wanted = total()
        time.sleep(0.5)
        before = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - before < 0.1, total() == wanted)
    """
    assert output_of(script, NDFUSE_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1") == ["True", "True"]


def test_reshape_of_a_broadcast_needs_no_division(rng):
    data = rng.random((30, 50))
    doubled = nf.repeat(nf.asarray(data), 2, axis=1) + 1
    assert "//" not in nf.explain(doubled, source=True)
    assert_same(doubled, np.repeat(data, 2, axis=1) + 1)


def test_large_buffers_start_several_lines_apart_within_a_page():
    pool = Pool()
    buffers = [pool.allocate((1 << 18,), np.dtype("float32")) for _ in range(16)]
    assert sorted(buffer.host.ctypes.data % 4096 for buffer in buffers) == list(range(0, 4096, 256))


@pytest.mark.usefixtures("any_mode")
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64"])
def test_windows_times_integer_weights_match_numpy_at_every_tail(dtype):
    def program(xp, board, weights):
        windows = xp.lib.stride_tricks.sliding_window_view(xp.pad(board, 1, mode="wrap"), (3, 3))
        return (windows * weights).sum(axis=(2, 3), dtype=dtype)

    rng = np.random.default_rng(0)
    footprint = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]])
    for width in (258, 259, 260, 265, 267, 273, 274, 321):
        board = rng.integers(-128, 128, (70, width)).astype(dtype)
        for last in (1, 2, -1):  # only the first can select its terms
            footprint[2, 2] = last
            weights = footprint.astype(dtype)
            got = program(nf, nf.asarray(board), nf.asarray(weights))
            np.testing.assert_array_equal(np.asarray(got), program(np, board, weights), strict=True)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("width", [5, 13, 300, 319])
def test_rows_of_bytes_that_are_updated_in_place_are_updated_once(compiled, width):
    def step(x, row):
        x[:, :width] += row
        return x

    rng = np.random.default_rng(0)
    want, row = rng.integers(0, 256, (500, 1000), "uint8"), rng.integers(1, 256, width, "uint8")
    got, ours = nf.asarray(want), nf.compile(step) if compiled else step
    with nf.config.override(eager_below=0):
        for _ in range(4):
            want, got = step(want, row), ours(got, nf.asarray(row))
            nf.eval(got)
    np.testing.assert_array_equal(np.asarray(got), want)
