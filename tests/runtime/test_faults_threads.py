"""Threads, child processes, Ctrl-C and exit. tests/test_cpu.py has the idle pool."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from children import needs_fork, output_of

import ndfuse as nf
from ndfuse._array.bridge import from_node
from ndfuse._array.writing import share
from ndfuse._runtime.backends import HOST


@nf.compile
def shifted(x, k):
    return nf.abs(x) + k


ARRAYS = {
    "new": nf.asarray,
    "pending": lambda data: nf.asarray(data * 2) / 2,
    "view": lambda data: nf.asarray(np.stack([data, data]))[1],
    "scalar": lambda data: nf.asarray(data).max(),
}
READERS = [
    lambda x: x + 0,
    lambda x: x[...] * 1,
    lambda x: x,
    lambda x: shifted(x, 0),
    lambda x: nf.compile(lambda y: y + 0)(x),
    lambda x: nf.grad(lambda y: (y * x).sum())(nf.ones(x.shape)),
]


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.parametrize("kind", ARRAYS)
def test_eight_threads_read_one_array(kind, any_mode, frequent_switches):
    data, start = np.arange(20_000.0), threading.Barrier(8)
    want = data.max() if kind == "scalar" else data

    def read(x, number):
        start.wait()
        return np.asarray(READERS[number % len(READERS)](x))

    with ThreadPoolExecutor(8) as pool:
        for turn in range(30):
            x = ARRAYS[kind](data)
            results = list(pool.map(read, [x] * 8, range(turn, turn + 8)))
            assert all(np.array_equal(got, want) for got in [*results, np.asarray(x)])


NEW_CALLS = [
    lambda xp, x: x + 1.5,
    lambda xp, x: x > 3,
    lambda xp, x: x[1:] * x[:-1],
    lambda xp, x: xp.roll(x, 2, 0),
    lambda xp, x: xp.where(x > 9, x, 0).sum(axis=0),
    lambda xp, x: x @ x[0],
    lambda xp, x: xp.divmod(x, 7)[1],
    lambda xp, x: xp.concatenate([x, x]).max(),
]


@pytest.mark.parametrize("rows", [2, 3000])
def test_threads_learn_the_same_new_calls_at_once(rows, any_mode, frequent_switches):
    start = threading.Barrier(6)

    def calls(x):
        start.wait(60)
        return [np.asarray(call(nf, x)) for call in NEW_CALLS for _ in range(2)]

    with ThreadPoolExecutor(6) as pool:
        for more in range(12):
            data = np.arange(7.0 * (rows + more)).reshape(-1, 7)
            want = [call(np, data) for call in NEW_CALLS for _ in range(2)]
            for results in pool.map(calls, [nf.asarray(data)] * 6):
                assert all(map(np.array_equal, results, want))


def test_a_read_that_finds_an_array_no_longer_lent_to_a_loop():
    """Another thread's native loop may end, and a third thread read the array, after a reader has found it shared."""
    x = nf.asarray(np.arange(20_000.0))
    lent = share(x)
    assert x._cell.shared
    del lent
    other = x * 2
    assert np.array_equal(from_node(x._cell.snapshot()) * 2, other)


@pytest.mark.parametrize("size", [10, 200_000])
def test_eight_threads_call_one_compiled_function(size, frequent_switches):
    weights = nf.asarray(np.arange(size))

    @nf.compile
    def score(x, k):
        return (weights * x).sum() + k if x[0] % 2 else (weights - x).sum()

    def work(k):
        return [int(score(nf.asarray(np.full(size, k)), turn)) for turn in range(20)]

    with ThreadPoolExecutor(8) as pool:
        results, total = list(pool.map(work, range(8))), size * (size - 1) // 2
    assert results == [[k * total + turn if k % 2 else total - k * size for turn in range(20)] for k in range(8)]


@needs_fork
@pytest.mark.cpu_only
def test_fork_while_other_threads_evaluate_and_compile(tmp_path):
    script = """
        from ndfuse._runtime.backends import kernel_code
        from ndfuse._runtime.executable import executable_for
        from ndfuse._runtime import disk_cache
        from ndfuse._transforms.compile.segment import segment_for

        x, done = nf.asarray(np.arange(300_000.0)), threading.Event()

        def evaluate():
            assert float((x * 2).sum()) == 300_000 * 299_999

        def compile():
            function = nf.compile(lambda y: y[:9].max() + 1)
            assert function(x) == function(x) == function(x) == 9

        def compile_afresh():
            for cache in (kernel_code, executable_for, segment_for):
                cache.cache_clear()
            disk_cache.trim(0)
            compile()

        def repeat(task):
            while not done.is_set():
                task()

        evaluate(), compile()
        threads = [threading.Thread(target=repeat, args=[task]) for task in (evaluate, compile_afresh)]
        for thread in threads:
            thread.start()
        for turn in range(12):
            time.sleep(0.003 * turn)
            if not (child := os.fork()):
                signal.alarm(30)
                evaluate(), compile()
                os._exit(0)
            print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert output_of(script, NDFUSE_CACHE_DIR=str(tmp_path)) == ["0"] * 12


def test_llvm_is_never_entered_where_a_fork_would_not_wait(tmp_path):
    script = """
        import gc
        from llvmlite.binding.ffi import register_lock_callback
        from ndfuse._backends.cpu.driver import _code_for
        from ndfuse._backends.cpu.target import COMPILING
        from ndfuse._runtime.backends import kernel_code
        from ndfuse._runtime.executable import executable_for

        held = set()
        helps = lambda: threading.current_thread().name == "ndfuse compiler"  # and the lock's owner waits for it
        register_lock_callback(lambda: held.add(COMPILING._is_owned() or helps()), lambda: None)
        x = nf.asarray(np.ones((300, 300)))
        for _ in range(2):
            nf.eval(x @ x + 1, nf.scan(lambda total, row: (total + row.sum(), total), nf.zeros(()), x))
            for cache in (kernel_code, executable_for, _code_for):
                cache.cache_clear()
            gc.collect()
        print(*held)
    """
    assert output_of(script, NDFUSE_CACHE_DIR=str(tmp_path)) == ["True"]


@needs_fork
def test_fork_waits_for_locks_in_any_order_and_frees_cached_properties():
    script = """
        from functools import cached_property
        from ndfuse._core import system

        class Slow:
            @cached_property
            def value(self):
                return threading.current_thread() is threading.main_thread() or finished.wait()

        def nest(outer, inner):
            with outer:
                started.set()
                time.sleep(0.1)
                with inner:
                    pass

        system.Slow, finished, locks = Slow, threading.Event(), [system.fork_safe_lock() for _ in range(2)]
        threading.Thread(target=lambda: Slow().value).start()
        for order in (locks, locks[::-1]):
            signal.alarm(30)
            started = threading.Event()
            threading.Thread(target=nest, args=order).start()
            started.wait()
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(not (Slow().value and all(lock.acquire() for lock in locks)))
            print(os.waitpid(child, 0)[1])
        finished.set()
    """
    assert output_of(script) == ["0", "0"]


def test_spawned_worker_takes_and_gives_arrays():
    with nf.config.override(num_threads=2):
        x = nf.arange(300_000.0)
        total = float(x.sum())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert float(pool.apply_async(nf.sum, [x * 2]).get(120)) == 2 * total


@pytest.mark.cpu_only
def test_interrupt_as_a_buffer_returns_to_the_pool_is_not_lost(monkeypatch, no_garbage):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    buffers = [HOST.allocate((200_000,), np.dtype("float64"))]
    in_use = nf.memory.stats().bytes_in_use
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(HOST.pool, "trim", interrupted)
        patch.setattr(type(HOST.pool), "max_spare", 0)
        buffers.clear()
        for _ in range(1000):
            pass
    assert nf.memory.stats().bytes_in_use <= in_use - 1_600_000


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_interrupt_as_a_buffer_leaves_the_pool_is_the_only_error(monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt
        yield

    in_use = nf.memory.stats().bytes_in_use
    monkeypatch.setattr(HOST.pool, "_finalizer", interrupted)
    with pytest.raises(KeyboardInterrupt):
        HOST.allocate((200_000,), np.dtype("float64"))
    assert nf.memory.stats().bytes_in_use <= in_use


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer's signal")
@pytest.mark.parametrize("eager_below", ["0", "32768"])
def test_interrupts_at_random_moments_leave_every_array_usable(eager_below):
    script = """
        import gc, random, traceback

        def work(x, held, turns):
            for _ in range(turns):
                x += 1
                held[:] = [(x * 2, x[::-1] + x), *held[:2]]
                nf.eval(held[0][0] - 1)

        def check(x, held):
            values = np.asarray(x) - base
            assert (values == values[0]).all()
            for double, mirrored in held:
                steps = np.asarray(double) / 2 - base
                assert (steps == steps[0]).all() and (np.asarray(mirrored) == base[-1] + 2 * steps).all()

        def lost(event):
            if "llvmlite" not in event.exc_traceback.tb_frame.f_code.co_filename:
                print("lost")

        def press(number, frame):
            # Again, if this one misses. The clock is the processor's, so that no pause can bring two together.
            signal.setitimer(signal.ITIMER_PROF, 0.05)
            if any(caller.f_code is work.__code__ for caller, _ in traceback.walk_stack(frame)):
                raise KeyboardInterrupt

        sys.unraisablehook = lost
        signal.signal(signal.SIGALRM, press)
        signal.signal(signal.SIGPROF, press)
        base, moments = np.arange(40_000.0), random.Random(0)
        x, held = nf.asarray(base), []
        work(x, held, 5)
        for turn in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 2e-3))
                work(x, held, 10**9)
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_PROF, 0)
                check(x, held)
        print(float(x[0]) > 20)
        del x, held
        gc.collect()
        print(nf.memory.stats().bytes_in_use)
    """
    assert output_of(script, NDFUSE_EAGER_BELOW=eager_below) == ["True", "0"]


@pytest.mark.parametrize(
    "call", ["nf.scan(lambda c, x: (twice(c) + x, c), 0.0, nf.ones(9))", "nf.while_loop(lambda c: c < 9, twice, 1.0)"]
)
def test_a_file_that_a_script_leaves_open_is_flushed_though_a_cache_has_its_function(call, tmp_path):
    script = f"""
        log = open({str(tmp_path / "log")!r}, "w")
        log.write("kept")
        twice = nf.custom_vjp(lambda x: x * 2)
        twice.defvjp(lambda x: (x * 2, None), lambda _, g: (g * 2,))
        nf.eval({call})
    """
    output_of(script)
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.parametrize("is_compiling", [False, True])
@pytest.mark.cpu_only
def test_exit_is_clean_while_daemon_threads_work(is_compiling, tmp_path):
    script = f"""
        from ndfuse._runtime import disk_cache
        from ndfuse._runtime.backends import kernel_code
        from ndfuse._runtime.executable import executable_for

        def work():
            while True:
                nf.eval(nf.sin(x) + 1)
                busy.set()
                if {is_compiling}:
                    kernel_code.cache_clear(), executable_for.cache_clear(), disk_cache.trim(0)

        x, busy = nf.asarray(np.ones(3_000_000)), threading.Event()
        pending = x * 2
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        busy.wait()
        time.sleep(0.02)
        print("done")
    """
    assert output_of(script, NDFUSE_CACHE_DIR=str(tmp_path)) == ["done"]
