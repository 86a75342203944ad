"""The commands that run a plan: their memory, interrupts, several threads at once, and small stacks."""

import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count

import numpy as np
import pytest
from children import output_of

import ndfuse as nf
from ndfuse._backends.cpu.memory import Pool
from ndfuse._core.system import RLock
from ndfuse._ir.pending import linearize
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.executable import executable_for
from ndfuse._runtime.pools import HostPool

pytestmark = pytest.mark.cpu_only


def relax(u, turns):
    for turn in range(turns):
        u = u.copy()
        u[1:-1] = (u[2:] + u[:-2]) / 2 + turn
        u[0] = u[-2]
    return u


def planned(program, data):
    """The executable of a program, and a function that runs it on other data."""
    x = nf.asarray(data)
    with nf.config.override(eager_below=0):
        result = program(x)
    instructions, nodes = linearize([node := result._cell.current()])
    executable = executable_for(HOST, instructions)
    numbers = {k: nodes[k].params[0] for k in executable.constants}

    def run(values):
        buffers, finished = {k: HOST.adopt(values) for k in executable.inputs}, []
        executable.execute(buffers, numbers, finished)
        assert len(finished) == len(executable.plan.tasks)
        return buffers[nodes.index(node)].host

    return executable, run


@pytest.mark.parametrize("columns", [3, 3000, 30_000])
def test_threads_share_one_executable(rng, columns):
    """The temporaries lie in each thread's workspace, in a block of the pool, and in buffers of their own."""
    data = rng.random((4, 20, columns))
    executable, run = planned(lambda u: relax(u, 3), data[0])
    assert (len(executable.prepare()) == 1) == (columns < 30_000)
    wanted = [relax(x, 3) for x in data]
    with nf.config.override(num_threads=3), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda k: np.array_equal(run(data[k % 4]), wanted[k % 4]), range(40)))


def test_long_kernel_holds_up_no_other_thread(rng):
    def slow(x):
        return nf.sin(x[:, None] * x).sum(axis=1)

    large, small = rng.random(5000), rng.random(600)
    (_, run_large), (_, run_small) = planned(slow, large), planned(slow, small)
    wanted = run_small(small)
    np.testing.assert_allclose(wanted, np.sin(small[:, None] * small).sum(axis=1))
    interval, order = sys.getswitchinterval(), []
    thread = threading.Thread(target=lambda: order.append(len(run_large(large))))
    run_large(large)
    sys.setswitchinterval(100)  # so that the other thread keeps the interpreter until its kernel lets go
    try:
        thread.start()
        order.append("meanwhile")
        got = run_small(small)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert order == ["meanwhile", 5000]
    assert np.array_equal(got, wanted)


def test_missing_number_runs_nothing():
    executable, _ = planned(lambda u: relax(u, 2), data := np.ones((5, 5)))
    finished = []
    with pytest.raises(KeyError):
        executable.execute({k: HOST.adopt(data) for k in executable.inputs}, {}, finished)
    assert not finished


def test_kernels_with_scratch_memory_run_on_a_small_stack():
    script = """
        def work():
            product = x * 2 @ x
            transposed = z.T + z[::-1].T
            softmax = (e := nf.exp(x - x.max(axis=1, keepdims=True))) / e.sum(axis=1, keepdims=True)
            looped, _ = nf.scan(lambda total, row: (total @ x[:99, :99] / 99, row[0]), x[:99, :99], x[:3])
            print(*(int(abs(y.sum()).round()) for y in (product, transposed, softmax, looped)))
            nf.eval(product, transposed, softmax)

        x, z = nf.asarray(np.ones((600, 600))), nf.asarray(np.ones((512, 512), complex))
        work()
        threading.stack_size(128 * 1024)
        threading.Thread(target=work).start()
    """
    assert output_of(script) == [str(n) for n in (2 * 600**3, 2 * 512**2, 600, 99**2)] * 2


def is_interrupted(call, moment):
    """Raise Ctrl-C at one of the places where Python could: as a function starts, or a builtin returns."""
    moments = count()

    def press(frame, event, _):
        is_finalizer = frame.f_code.co_filename.endswith(("pool.py", "pools.py", "weakref.py", "profile.py"))
        is_inside = frame.f_code is not is_interrupted.__code__ and not frame.f_code.co_flags & 0x20  # no generator
        if event in ("call", "c_return") and is_inside and not is_finalizer and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(press)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("depth", [0, 1])
def test_an_interrupt_leaves_no_lock_held(depth):
    lock = RLock()

    def use():
        with lock:
            len(())

    for moment in count():
        with lock if depth else nullcontext():
            was_interrupted = is_interrupted(use, moment)
            assert lock._is_owned() == bool(depth), moment
        assert not lock._is_owned(), moment
        if not was_interrupted:
            break


@pytest.mark.parametrize("size", [10, 10_000])
@pytest.mark.parametrize("way", ["captured", "arguments", "views", "profiled"])
def test_interrupted_replay_does_all_its_writes_or_none(any_mode, size, way):
    arrays = [nf.zeros(n) for n in (2, size, 4, size + 2)]
    given = [] if way == "captured" else [x[::2] for x in arrays] if way == "views" else arrays

    def add_one(*targets):
        for x in targets:
            x += 1

    step = nf.compile(add_one if given else lambda: add_one(*arrays))
    with nf.profile() if way == "profiled" else nullcontext():
        for _ in range(3):
            step(*given)
        for moment in count():
            if not is_interrupted(lambda: step(*given), moment):
                break
            assert len({x.item(0) for x in arrays}) == 1, moment  # indexing would give the next call more to do
    assert step.traces == 1 and float(arrays[0][0]) > 4


def test_replay_without_memory_writes_nothing():
    first, second = nf.asarray(np.zeros(1 << 20)), nf.asarray(np.zeros(1 << 20))

    @nf.compile
    def step():
        first[1:] += 1
        second[...] = (first[:, None] * second[:3] + 1).cumsum(axis=1)[::-1, 2]

    step(), step(), step()
    before = np.array(first), np.array(second)
    nf.memory.set_limit(nf.memory.stats().bytes_in_use + (1 << 20))
    try:
        with pytest.raises(MemoryError):
            step()
    finally:
        nf.memory.set_limit(None)
    assert np.array_equal(first, before[0]) and np.array_equal(second, before[1])


@pytest.mark.parametrize("nbytes", [1 << 16, 1 << 21])
def test_pool_keeps_a_bounded_reserve_with_no_further_call(nbytes):
    class Small(Pool):
        max_spare = 1 << 22

    pool = Small()
    buffers = [pool.allocate((nbytes,), np.dtype("uint8")) for _ in range((1 << 24) // nbytes)]
    blocks, view = [weakref.ref(x.host.base) for x in buffers], buffers[-1].host[1:].view("int8")[::2]
    assert (pool.in_use, pool.spare) == (1 << 24, 0)
    del buffers
    assert Small.max_spare <= nbytes * sum(block() is not None for block in blocks[:-1]) <= 2 * Small.max_spare
    assert pool.in_use == nbytes
    assert not np.shares_memory(pool.allocate((nbytes,), np.dtype("uint8")).host, view)


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="finds the workers in /proc")
def test_signal_that_comes_to_a_worker_stops_a_loop_of_small_kernels():
    script = """
        import ctypes

        others = set(os.listdir("/proc/self/task"))
        step, x = nf.compile(lambda x: x + 1), nf.zeros(4)
        step(x), step(x), step(x), nf.eval(nf.sin(nf.arange(1e6)))
        time.sleep(0.1)
        (worker,) = set(os.listdir("/proc/self/task")) - others
        try:
            ctypes.PyDLL(None).tgkill(os.getpid(), int(worker), signal.SIGINT)
            for _ in range(2_000_000):
                step(x)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert output_of(script, NDFUSE_NUM_THREADS="2") == ["stopped"]


def test_shrinking_array_takes_the_block_of_a_larger_one():
    pool, dtype = HostPool(), np.dtype("uint8")
    addresses = [pool.allocate((n,), dtype).host.ctypes.data for n in (1 << 18, 200_000, 1 << 17, 100_000)]
    assert addresses[0] == addresses[1] == addresses[2] != addresses[3]
    pool.limit = 200_000
    assert (pool.allocate((1 << 17,), dtype), pool.in_use)[1] == 1 << 17
