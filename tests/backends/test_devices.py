"""Arrays, transforms, events, memory and users' kernels on each GPU back end.

Building an OpenCL kernel takes most of a second, so these programs share as few kernels as they can.
"""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from gpus import has_backend, opened
from oracle import assert_same

import ndfuse as nf
from ndfuse._ir.operation import CALL
from ndfuse._transforms.compile.on_device import DeviceCall

DATA = np.arange(12.0) - 4


@pytest.fixture(scope="module", params=["opencl", "cuda"])
def gpu(request):
    with opened(request.param) as device:
        yield device


@pytest.fixture(params=["cpu", "gpu"])
def device(request, gpu):
    return gpu if request.param == "gpu" else nf.default_device()


@pytest.fixture
def x(gpu):
    return nf.asarray(DATA, device=gpu)


def assert_on(device, got, want, **options):
    assert all(part.device is device for part in (got if isinstance(got, tuple) else [got]))
    assert_same(got, want, **options)


def run_python(code, **variables):
    environment = os.environ | {"NDFUSE_DEVICE": "cpu"} | variables
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)


# Choosing a device


def test_import_loads_no_driver_and_a_missing_one_says_what_to_install():
    code = """
import sys, ndfuse as nf
assert float(nf.ones(10**5).sum()) and not {"pyopencl", "cupy"} & set(sys.modules)
sys.modules.update(pyopencl=None, cupy=None)
print(nf.devices(), nf.info())
nf.zeros(3, device="cuda")
"""
    result = run_python(code)
    assert "[Device('cpu')]" in result.stdout
    assert "no opencl: pyopencl is missing" in result.stdout and 'pip install "ndfuse[opencl]"' in result.stdout
    assert "DeviceError" in result.stderr and 'pip install "ndfuse[cuda]"' in result.stderr


def test_variable_sets_the_default_device():
    if not has_backend("opencl"):
        pytest.skip("there is no OpenCL device")
    assert run_python("import ndfuse as nf; print(nf.ones(2).device)", NDFUSE_DEVICE="opencl").stdout == "opencl:0\n"
    assert "NDFUSE_DEVICE must be" in run_python("import ndfuse", NDFUSE_DEVICE="opencl:99").stderr


def test_device_is_listed_and_described(gpu):
    assert nf.devices()[0].backend == "cpu" and gpu in nf.devices()
    assert gpu.index == 0 and gpu.total_memory > 0 and f"{gpu}: " in nf.info()
    assert pickle.loads(pickle.dumps(gpu)) is gpu
    for name in (f"{gpu.backend}:99", f"{gpu.backend}:", "tpu", 0):
        with pytest.raises(ValueError, match="there is no device"):
            nf.use_device(name)


def test_new_arrays_go_to_the_named_or_default_device(gpu, x, any_mode):
    def made(**where):
        plain = nf.zeros(3, **where), nf.full(2, 1.5, **where), nf.arange(4.0, **where), nf.eye(2, **where)
        return *plain, nf.linspace(0, 1, 5, **where), nf.asarray([1, 2], **where), nf.array(3, **where)

    assert {a.device for a in made(device=gpu)} == {gpu}
    with nf.use_device(gpu):
        assert {a.device for a in (*made(), nf.random.default_rng(0).random(3))} == {gpu}
        assert {a.device.backend for a in made(device="cpu")} == {"cpu"}
    here = nf.asarray(DATA)
    assert nf.full(12, here, device=gpu).device is nf.asarray([here, here], device=gpu).device is gpu
    assert nf.zeros_like(x).device is gpu and nf.zeros_like(x, device="cpu").device.backend == "cpu"


def test_results_stay_with_their_operands(gpu, x, any_mode):
    grid = x.reshape(3, 4)
    results = [
        *(x + 1, x + DATA, x * [2], np.exp(x), x.sum(), x[3], x.astype(int), x.copy(), grid.T.flatten(), x.imag),
        *(nf.tril(grid), nf.pad(x, 2), nf.where(DATA > 0, x, 0), nf.concatenate([x, DATA]), nf.asarray([x, x])),
        *(nf.argsort(x), nf.fft.fft(x), nf.random.default_rng(0).normal(x), nf.add.outer(x, [1]), grid @ DATA[:4]),
    ]
    assert [k for k, result in enumerate(results) if result.device is not gpu] == []
    here = nf.asarray(DATA)
    with nf.use_device(gpu):
        assert_on(here.device, nf.tril(here.reshape(3, 4) + DATA[:4]), np.tril(DATA.reshape(3, 4) + DATA[:4]))


@pytest.mark.parametrize(
    "mix",
    [
        lambda a, b: a + b,
        lambda a, b: nf.zeros_like(a[:1]) + b,
        lambda a, b: nf.stack([a, b]),
        lambda a, b: nf.add(a, 1, out=b),
        lambda a, b: a.__setitem__(..., b),
        lambda a, b: a.__setitem__(slice(2), b[:2]),
        lambda a, b: a @ b,
    ],
)
def test_mixing_devices_raises_and_names_both(gpu, x, mix, any_mode):
    here = nf.asarray(DATA)
    for pair in ((x, here), (here, x)):
        with pytest.raises(nf.Error, match=f"different devices, (cpu and {gpu}|{gpu} and cpu)"):
            mix(*pair)
    assert_on(gpu, x, DATA)
    assert_on(nf.default_device(), here, DATA)


def test_scalar_on_the_cpu_is_a_number(gpu, x, any_mode):
    total = nf.asarray(DATA).sum()
    assert_on(gpu, x + total, DATA + DATA.sum())
    with pytest.raises(nf.Error, match="different devices"):
        nf.asarray(DATA) + x[0]


# Transfers


def test_to_device_copies_and_keeps_order(gpu):
    here = nf.asarray(DATA.reshape(3, 4)).T
    there = here.to_device(gpu)
    here[0] = 9
    assert there.to_device(gpu) is there and there.strides == here.strides
    assert_on(gpu, there, DATA.reshape(3, 4).T)
    assert_on(here.device, there.to_device("cpu"), DATA.reshape(3, 4).T)
    for source in (here, DATA):
        with pytest.raises(ValueError, match="without a copy"):
            nf.asarray(source, device=gpu, copy=False)


@pytest.mark.parametrize("length", [5, 5000, 300_000])
def test_upload_is_a_snapshot(gpu, length):
    data = np.arange(length, dtype=float)
    x = nf.asarray(data, device=gpu)
    data[:] = 0
    assert_same(x, np.arange(length, dtype=float))


def test_every_read_is_a_counted_transfer(gpu, x, any_mode):
    with nf.profile() as profile:
        assert x[9:2:-3].tolist() == [5, 2, -1]
    assert (profile.transfers, profile.launches) == (1, 0)
    assert f"copies from {gpu}, 56 bytes" in str(profile)
    with nf.profile() as profile:
        nf.eval(y := x + x)
    assert (profile.transfers, profile.launches) == (0, 1)
    seen = np.asarray(y)
    y += y
    assert_same((y, nf.asarray(seen)), (4 * DATA, 2 * DATA))


def test_softmax_takes_few_launches_and_no_transfer(gpu, rng):
    def softmax(xp, x):
        e = xp.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    data = rng.standard_normal((64, 1000), dtype="f4")
    x = nf.asarray(data, device=gpu)
    with nf.profile() as profile:
        nf.eval(result := softmax(nf, x))
    assert profile.launches <= 3 and profile.transfers == 0
    assert_on(gpu, result, softmax(np, data), exact=False)


def test_call_without_a_device_form_runs_on_the_host(gpu, x):
    with nf.profile() as profile:
        nf.eval(found := nf.lexsort((x, x)))
        fit = np.polyfit(x, x, 1)
    assert profile.transfers >= 4
    assert_on(gpu, (found, fit), (np.arange(12), np.polyfit(DATA, DATA, 1)))


def test_many_parts_join_without_the_host(gpu, x):
    with nf.profile() as profile:
        nf.eval(joined := nf.concatenate([x] * 10))
    assert profile.transfers == 0
    assert_on(gpu, joined, np.tile(DATA, 10))


def test_numpy_block_writes_back(gpu, x):
    with x.numpy() as a:
        a[0] = 7
    assert_on(gpu, x, np.r_[7, DATA[1:]])
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), np.r_[7, DATA[1:]])


def test_errstate_raises_on_a_gpu_too(x):
    with nf.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / x


def test_arrays_of_several_devices_are_evaluated_together(gpu, x):
    here = nf.asarray(DATA)
    nf.eval(a := x + x, b := here + here)
    assert "0 kernels" in nf.explain(a, b)
    assert_same((a, b), (2 * DATA, 2 * DATA))


# Transforms


def test_gradient_and_vmap(gpu, x):
    assert_on(gpu, nf.grad(lambda v: (v * v).sum())(x), 2 * DATA)
    assert nf.grad(lambda v: 1.0)(x).device is gpu
    assert_on(gpu, nf.vmap(lambda v: v + v)(x), 2 * DATA)


def test_gradient_passes_through_to_device(gpu, x):
    here = nf.asarray(DATA)
    assert_on(here.device, nf.grad(lambda v: (v.to_device(gpu) * x).sum())(here), DATA)


def test_control_flow_reads_only_predicates(gpu, x):
    rows, yes = x.reshape(3, 4), nf.asarray(True, device=gpu)
    with nf.profile() as profile:
        nf.eval(scanned := nf.scan(lambda carry, row: (carry + row, carry), rows[0], rows, reverse=True))
    assert profile.transfers == 0
    a, b, c = DATA.reshape(3, 4)
    assert_on(gpu, scanned, (2 * a + b + c, np.stack([a + b + c, a + c, a])))
    assert_on(gpu, nf.cond(yes, lambda v: v + v, lambda v: v, x), 2 * DATA)
    assert_on(gpu, nf.while_loop(lambda v: v[11] < 50, lambda v: v + v, x), 8 * DATA)


def test_graph_takes_its_constants_to_the_device(gpu, x):
    weights = nf.asarray(DATA)
    graph = nf.trace(lambda v: v + weights, weights)
    for uploads in (1, 0):
        with nf.profile() as profile:
            nf.eval(result := graph(x))
        assert profile.transfers == uploads
    assert_on(gpu, result, 2 * DATA)


def test_graph_with_constants_on_the_device_is_exported(gpu, x, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    weights = x.copy()
    nf.trace(lambda v: v * (weights + nf.tri(x.size, 1)[:, 0] * 2), x).to_onnx(tmp_path / "graph.onnx")
    (got,) = onnxruntime.InferenceSession(tmp_path / "graph.onnx").run(None, {"v": DATA})
    np.testing.assert_array_equal(got, DATA * (DATA + 2))


def test_compiled_function_replays_with_live_state(gpu, x):
    total = nf.asarray(np.zeros(4), device=gpu)

    @nf.compile
    def step(part):
        total[...] += part
        return total + total

    for start in (0, 4, 8):
        with nf.profile() as profile:
            result = step(x[start : start + 4])
    assert (step.traces, profile.transfers) == (1, 0)
    sums = DATA.reshape(3, 4).sum(0)
    assert_on(gpu, (total, result), (sums, 2 * sums))
    assert_on(gpu, step(-sums), np.zeros(4))


def test_a_repeated_call_is_remembered_for_each_device(gpu, any_mode):
    def program(xp, a):
        a[1:] += xp.roll(a, 1)[1:] * 2
        return a % 7, xp.zeros_like(a) + 1.5, a.max()

    for turn in range(12):
        for device in (gpu, "cpu"):
            data = np.arange(12.0) + turn
            results = program(nf, nf.asarray(data, device=device))
            assert [x.device for x in results] == [device] * 3
            if device is gpu and turn > 8:
                assert results[1]._cell.node.primitive is CALL
            assert_same(results, program(np, data))


def test_a_repeated_call_that_spans_devices_is_never_remembered(gpu, x, any_mode):
    for turn in range(12):
        host = nf.asarray(np.arange(50_000.0) + turn)
        with pytest.raises(ValueError, match="device"):
            x + host[:12]
        assert_same(
            (x * host.max()).to_device("cpu") + host[:12], np.asarray(x) * (49_999 + turn) + np.arange(12) + turn
        )
        assert host.to_device(str(gpu)).device is gpu


def test_a_warm_replay_takes_batches_and_pending_arguments_and_writes(gpu, monkeypatch):
    table, total = nf.asarray(np.arange(60.0).reshape(20, 3), device=gpu), nf.zeros(3, device=gpu)

    @nf.compile
    def step(batch, count, rate):
        total[...] += batch.sum(0) * rate
        count += 1
        return batch * 2, batch.max()

    count, want = nf.zeros(2, device=gpu), np.zeros(3)
    for turn in range(12):
        if turn == 5:
            monkeypatch.setattr(DeviceCall, "locate", None)  # which only a call that must be keyed needs
        rows = np.arange(60.0).reshape(20, 3)[turn : turn + 4] + turn % 2
        earlier, alias = total + 0, count[:]
        doubled, most = step(table[turn : turn + 4] + 1 if turn % 2 else table[turn : turn + 4], count, float(turn))
        assert doubled.device is gpu and type(most) is type(table.max())
        assert_same((doubled, most, earlier, alias), (rows * 2, rows.max(), want, np.full(2, turn + 1.0)))
        want = want + rows.sum(0) * turn
    assert_same(total, want)


def test_compiled_results_are_numpys_only_where_the_functions_are(gpu, x):
    f, host = nf.compile(lambda x, other: (x + other, other * 2)), DATA.copy()
    for other in [np.float64(2), x.sum(), host, nf.broadcast_to(x, x.shape)] * 3:
        assert type(f(x, other)[1]) is type(other * 2)
    with_view = nf.compile(lambda x, other: (x + other, other[1:]))
    for turn in range(4):
        with_view(x, host)[1][0] = turn
        assert host[1] == turn


def test_a_warm_replay_notices_arguments_that_are_not_like_the_last(gpu):
    def update(a, b):
        a += b
        return a[0] * b

    def calls(xp, f, new):
        for _ in range(4):
            yield f(new(np.ones(4)), new(np.arange(4.0)))
        a = new(np.arange(8.0))
        yield f(a[:4], a[2:6]), f(a[4:], new(np.ones(4))), f(new(np.ones(4)), a[::2]), a
        b = new(np.arange(4.0))
        yield f(b, b[:]), f(b, b), f(b, np.ones(4)), f(b, new(np.ones(4, "f4"))), b

    got = list(calls(nf, nf.compile(update), lambda x: nf.asarray(x, device=gpu)))
    assert_same(got, list(calls(np, update, np.array)))


def test_compiled_function_has_a_trace_for_each_device_and_answer(gpu, x):
    @nf.compile
    def doubled_if_first_is_zero(v):
        return v if v[0] else v + v

    here = nf.asarray(DATA)
    for _ in range(3):
        for v in (here, x):
            assert_on(v.device, doubled_if_first_is_zero(v[:8]), DATA[:8])
            assert_on(v.device, doubled_if_first_is_zero(v[4:]), 2 * DATA[4:])
    assert doubled_if_first_is_zero.traces == 4


def test_compiled_function_that_spans_devices_runs_dynamically(gpu):
    upload = nf.compile(lambda v: v.to_device(gpu))
    results = [upload(nf.asarray(DATA)) for _ in range(3)]
    assert f"both cpu and {gpu}" in upload.refusal
    assert_on(gpu, results[-1], DATA)


# Events and timing


def test_events_mark_and_time_launches(device):
    x = nf.asarray(DATA, device=device)
    start = nf.Event(device)
    assert start.done
    with pytest.raises(ValueError, match="must have been recorded"):
        start.elapsed_time(start)
    start.record()
    with nf.profile() as profile:
        end = nf.Event().record(x + x)
    end.wait(device)
    assert end.device is device and profile.launches == 1
    assert 0 < start.elapsed_time(end) < 60 and end.done


def test_events_of_two_devices_have_no_common_clock(gpu):
    with pytest.raises(ValueError, match=f"cpu and {gpu}"):
        nf.Event().record().elapsed_time(nf.Event(gpu).record())


def test_timeit_evaluates_what_it_times(device):
    x = nf.asarray(DATA, device=device)
    with nf.profile() as profile:
        seconds = nf.timeit(lambda v: v + v, x, repeat=4)
    assert seconds > 0 and profile.launches == 5
    with pytest.raises(ValueError, match="repeat must be 1 or more"):
        nf.timeit(print, repeat=0)


# Memory

BLOCK = np.ones(1 << 15)


def stored(device):
    x = nf.asarray(BLOCK, device=device)
    nf.sync()
    return x


class Counting(nf.memory.Allocator):
    def __init__(self, failures=0):
        self.live, self.failures, self.emptied = {}, failures, 0

    def alloc(self, nbytes, device):
        if self.failures:
            self.failures -= 1
            raise MemoryError
        block = super().alloc(nbytes, device)
        self.live[id(block)] = nbytes
        return block

    def free(self, block, device):
        del self.live[id(block)]

    def empty_cache(self, device):
        self.emptied += 1


@pytest.fixture
def memory(device, no_garbage):
    nf.memory.empty_cache()
    yield nf.memory
    nf.memory.set_allocator(None, device)
    nf.memory.set_limit(None, device)


def test_stats_follow_arrays(device, memory):
    before, x = memory.stats(device), stored(device)
    assert memory.stats(device) == (before.bytes_in_use + BLOCK.nbytes, 0)
    del x
    assert memory.stats(device) == (before.bytes_in_use, BLOCK.nbytes)
    memory.empty_cache(device)
    assert memory.stats(device) == before


def test_limit_raises_and_spoils_nothing(device, memory):
    x = stored(device)
    assert memory.set_limit(memory.stats(device).bytes_in_use + BLOCK.nbytes // 2, device) is None
    with pytest.raises(MemoryError, match="unable to allocate"):
        nf.eval(y := x + x)
    memory.set_limit(None, device)
    assert_same(y, 2 * BLOCK)
    with pytest.raises(ValueError, match="0 or more"):
        memory.set_limit(-1)


def test_limit_makes_pending_work_run_sooner(gpu):
    nf.memory.set_limit(nf.memory.stats().bytes_in_use + 16 * BLOCK.nbytes)
    try:
        total = nf.zeros(BLOCK.size)
        for _ in range(60):
            total = total + nf.asarray(BLOCK)
        assert_same(total, 60 * BLOCK)
    finally:
        nf.memory.set_limit(None)


def test_allocator_gets_back_its_own_blocks(device, memory):
    earlier, allocator = stored(device), Counting(failures=1)
    assert memory.set_allocator(allocator, device) is None
    nf.eval(x := earlier + earlier)
    assert allocator.emptied == 1 and len(allocator.live) == 1
    assert memory.set_allocator(None, device) is allocator
    assert_same(x, 2 * BLOCK)
    del x, earlier
    assert not allocator.live


def test_bad_allocators_are_refused(device, memory):
    class Short(nf.memory.Allocator):
        def alloc(self, nbytes, device):
            return super().alloc(nbytes // 2, device)

    with pytest.raises(TypeError, match="instance of memory"):
        memory.set_allocator(Short, device)
    for allocator, error in ((Short(), ValueError), (Counting(failures=2), MemoryError)):
        memory.set_allocator(allocator, device)
        with pytest.raises(error, match="alloc"):
            stored(device)


def test_pool_rounds_to_its_step_and_reuses(device, memory):
    memory.set_allocator(memory.Pool(step=1 << 20), device)
    stored(device)
    assert memory.stats(device).bytes_cached == 1 << 20
    x = stored(device)
    assert memory.stats(device).bytes_cached == 0
    assert_same(x, BLOCK)


# Users' kernels


def on_cpu(x, scale, count, scaled, positions):
    scaled[...], positions[: count - 1] = scale * x, np.arange(count - 1)


BODY = "if (i < count) scaled[i] = scale * x[i]; if (i < count - 1) positions[i] = i; }"
SCALE = nf.kernel(
    "scaling",
    cpu=on_cpu,
    cuda='extern "C" __global__ void scaling(const double* x, double scale, int count, double* scaled, int* positions)'
    "{ int i = blockIdx.x * blockDim.x + threadIdx.x;" + BODY,
    opencl="__kernel void scaling(__global const double* x, double scale, int count, __global double* scaled,"
    "__global int* positions) { int i = get_global_id(0);" + BODY,
)


def scaled(x, scale):
    return SCALE(x, scale, np.int32(x.size), outputs=[x, (x.size, nf.int32)], block=8)


def test_text_cannot_be_sent_to_a_gpu(gpu):
    with pytest.raises(nf.Error, match="dtype"):
        nf.asarray(["a", "b"], device=gpu)


def test_kernel_runs_a_users_code_on_any_view(device):
    x = nf.asarray(DATA, device=device)
    for scale in (0.0, -0.0, 3.0):
        assert_on(device, scaled(x[::-1], scale), (scale * DATA[::-1], np.r_[:11, 0].astype("i4")))


def test_kernel_is_replayed_and_takes_a_custom_derivative(device):
    x, compiled = nf.asarray(DATA, device=device), nf.compile(lambda v: scaled(v, 2.0)[0])
    assert_on(device, compiled(compiled(x)), 4 * DATA)
    assert compiled.traces == 1
    with pytest.raises(TypeError, match="kernel"):
        nf.grad(lambda v: scaled(v, 2.0)[0].sum())(x)
    double = nf.custom_vjp(lambda v: scaled(v, 2.0)[0])
    double.defvjp(lambda v: (double(v), None), lambda _, cotangent: (double(cotangent),))
    assert_on(device, nf.vjp(double, x)[1](x)[0], 2 * DATA)


def test_kernel_mistakes_are_named(gpu, x):
    with pytest.raises(ValueError, match=f"not for {gpu.backend}"):
        nf.kernel("scaling", cpu=on_cpu)(x, outputs=x)
    with pytest.raises(ValueError, match="nonsense"):
        nf.kernel("k", **{gpu.backend: "nonsense k;"})(x, outputs=x)
    with pytest.raises(ValueError, match="other"):
        nf.kernel("other", **SCALE.forms)(x, outputs=x)
    with pytest.raises(ValueError, match="cannot launch"):
        SCALE(x, 1.0, np.int32(12), outputs=[x, (12, nf.int32)], block=1 << 20)
    with pytest.raises(TypeError, match=r"array or a \(shape, dtype\)"):
        SCALE(x, outputs=(3, 4))
    with pytest.raises(ValueError, match="read-only"):
        nf.kernel("k", cpu=lambda a, out: a.fill(0))(DATA, outputs=DATA)
    with pytest.raises(TypeError, match="must write to its outputs"):
        nf.kernel("k", cpu=lambda a, out: a + 1)(DATA, outputs=DATA)
