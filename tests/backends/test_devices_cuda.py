"""The CUDA back end's use of CuPy: on a GPU if there is one, and otherwise against a fake."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
from gpus import opened, weaker_device
from oracle import assert_same

import ndfuse as nf
from ndfuse._runtime.backends import accelerator_for

DATA = np.arange(12.0)
MATRIX = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])


@pytest.fixture(scope="module")
def gpu():
    with opened("cuda") as device:
        yield device


@pytest.fixture
def cupy(gpu):
    return sys.modules["cupy"]


@pytest.fixture
def fake(cupy):
    if cupy.__version__ != "fake":
        pytest.skip("it counts calls, or takes away memory, which only the fake allows")
    state = sys.modules["fake_cupy"].state
    state.calls.clear()
    return state


def products_among(calls):
    return sorted(call for call in calls if call.startswith("gemm"))


def uploaded(cupy, data):
    """CuPy only queues the copy, and a side stream could overtake that."""
    array = cupy.array(data)
    cupy.cuda.get_current_stream().synchronize()
    return array


def on_host(cupy, array):
    return array.view().copy() if cupy.__version__ == "fake" else array.get()


@pytest.mark.parametrize(
    "program",
    [
        lambda xp, a: a.T @ a[::-1],
        lambda xp, a: xp.linalg.qr(a, mode="r"),
        lambda xp, a: tuple(xp.linalg.slogdet(a)),
        lambda xp, a: xp.linalg.det(a),
        lambda xp, a: xp.fft.rfft2(a),
        lambda xp, a: (xp.sort(a), xp.argsort(a, stable=True)),
        lambda xp, a: xp.lexsort((a, a[::-1] > 0, a.astype(int) % 2)),
        lambda xp, a: xp.isin(xp.where(a == 3, xp.nan, a), xp.concatenate([a * 2, xp.where(a > 1, xp.nan, 4)])),
    ],
)
def test_library_call_stays_on_the_device(gpu, program):
    a = nf.asarray(MATRIX, device=gpu)
    with nf.profile() as profile:
        nf.eval(result := program(nf, a))
    assert profile.transfers == 0
    assert_same(result, program(np, MATRIX), exact=False)


def test_a_permutation_is_the_cpus_and_is_made_on_the_device(gpu):
    with nf.use_device(gpu), nf.profile() as profile:
        nf.eval(order := nf.random.default_rng(5).permutation(5000))
    assert profile.transfers == 0
    assert_same(order, np.asarray(nf.random.default_rng(5).permutation(5000)))


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
def test_a_large_mask_sends_only_its_count_to_the_host(gpu, rng, share):
    data = rng.random((400, 400))
    x = nf.asarray(data, device=gpu)
    with nf.profile() as profile:
        nf.eval(found := (nf.flatnonzero(x < share), x[x < share], *nf.nonzero(x < share)))
    assert f"from {gpu}, 24 bytes" in str(profile) and f"to {gpu}" not in str(profile)
    assert_same(found, (np.flatnonzero(data < share), data[data < share], *np.nonzero(data < share)))
    assert_same(nf.grad(lambda x: x[x < share].sum())(x), (data < share) * 1.0)


def test_cublas_multiplies_plain_matrices_and_a_kernel_multiplies_windows(gpu):
    def calls_cublas(program, *shapes):
        arrays = [np.arange(np.prod(shape), dtype="float32").reshape(shape) % 5 for shape in shapes]
        with nf.profile() as profile:
            nf.eval(result := program(nf, *(nf.asarray(x, device=gpu) for x in arrays)))
        assert_same(result, program(np, *arrays))
        return "matmul of" in str(profile)

    def convolution(xp, image, filters):
        return xp.lib.stride_tricks.sliding_window_view(image, (3, 3)).reshape(-1, 9) @ filters

    assert calls_cublas(lambda xp, a, b: a.T @ b[::2], (20, 30), (40, 10))
    assert not calls_cublas(convolution, (12, 12), (9, 10))


VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.mT,
    "corner": lambda x: x[..., 1:, 1:],
    "stepped": lambda x: x[..., ::2, ::2],
    "reversed": lambda x: x[::-1, :, ::-1],
    "batch axes swapped": lambda x: x[:, :2].swapaxes(0, 1),
    "one matrix": lambda x: x[1, 2],
    "repeated": lambda x: x[:1, :1],
}


@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16])
def test_half_products_go_to_cublas_through_any_view(gpu, rng, dtype):
    a, b = (rng.integers(-3, 4, (2, 3, 10, 10)).astype(dtype) for _ in range(2))

    def products(a, b):
        found = [view(a) @ view(b) for view in VIEWS.values()]
        return [*found, a[..., :1, :] @ b.mT, a.mT @ b[..., 3:4], a[..., :7, :4] @ b[0, 0, :4, :9], a[0, 0, 0] @ b]

    with nf.profile() as profile:
        nf.eval(got := products(nf.asarray(a, device=gpu), nf.asarray(b, device=gpu)))
    assert "matmul of" in str(profile)
    assert_same(got, [x.astype(dtype) for x in products(a.astype("float32"), b.astype("float32"))])


@pytest.mark.parametrize(("dtype", "filters", "calls"), [("float16", 32, 1), ("float16", 9, 0), ("float32", 32, 0)])
def test_wide_convolutions_of_halves_use_tensor_cores(gpu, fake, rng, dtype, filters, calls):
    def convolution(xp, image, weights):
        return xp.lib.stride_tricks.sliding_window_view(image, (3, 3)).reshape(-1, 9) @ weights + 1

    arrays = [rng.integers(-3, 4, shape).astype(dtype) for shape in ((12, 12), (9, filters))]
    assert_same(convolution(nf, *(nf.asarray(x, device=gpu) for x in arrays)), convolution(np, *arrays))
    assert fake.calls.count("gemm") == calls


@pytest.mark.parametrize(
    ("dtypes", "call"),
    [
        ((nf.float16, nf.float16), "gemm into float32"),
        ((nf.bfloat16, nf.bfloat16), "gemm into float32"),
        ((nf.float16, nf.bfloat16), "gemm"),
        ((nf.float16, nf.float32), "gemm"),
    ],
)
def test_a_product_of_widened_halves_reads_the_halves_and_is_not_rounded(gpu, fake, rng, dtypes, call):
    a, b = (rng.integers(-200, 200, (2, 3, 20, 20)).astype(dtype) for dtype in dtypes)
    for view in VIEWS.values():

        def product(a, b, view=view):
            return view(a).astype("float32") @ view(b.astype("float32"))

        assert_same(product(nf.asarray(a, device=gpu), nf.asarray(b, device=gpu)), product(a, b))
    assert products_among(fake.calls) == [call] * len(VIEWS)


@pytest.mark.parametrize("transform", [lambda f: f, nf.compile, nf.vmap], ids=["plain", "compile", "vmap"])
@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16])
def test_attention_of_halves_and_its_gradients_use_tensor_cores(gpu, cupy, rng, dtype, transform):
    torch = pytest.importorskip("torch")
    q, k, v, cotangent = rng.standard_normal((4, 2, 3, 24, 16))
    q[..., 0] = k[..., 0] = 40  # half floats could not tell such scores apart
    arrays = [x.astype(dtype) for x in (q, k, v, cotangent)]
    *tensors, seed = (torch.tensor(x.astype("float64"), requires_grad=True) for x in arrays)
    result = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
    wanted = [x.detach().numpy() for x in (result, *torch.autograd.grad(result, tensors, seed))]

    @transform
    def attend(q, k, v, cotangent):
        result, pullback = nf.vjp(partial(nf.nn.functional.scaled_dot_product_attention, is_causal=True), q, k, v)
        return result, *pullback(cotangent)

    for _ in range(6):  # by then the calls are remembered, or replayed
        calls = sys.modules["fake_cupy"].state.calls if cupy.__version__ == "fake" else []
        calls.clear()
        nf.eval(got := attend(*(nf.asarray(x, device=gpu) for x in arrays)))
        assert cupy.__version__ != "fake" or products_among(calls) == ["gemm"] * 3 + ["gemm into float32"] * 3
    # The queries' gradient sums terms of 40 that cancel in its first column, so that one shows only their rounding.
    for x, want in zip(got, wanted, strict=True):
        assert x.dtype == dtype
        error = np.abs(np.asarray(x).astype("float64") - want)[..., 1:]
        assert error.max() <= 2 * float(nf.finfo(dtype).eps) * np.abs(want[..., 1:]).max()


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_is_used_only_when_asked_for(gpu, fake, tf32):
    assert not nf.config.tf32
    a, b = np.arange(2 * 20 * 20, dtype="float32").reshape(2, 20, 20) % 7
    with nf.config.override(tf32=tf32):
        assert_same(nf.asarray(a, device=gpu) @ nf.asarray(b, device=gpu).T, a @ b.T)
    assert fake.calls == ["gemm in TF32" if tf32 else "gemm"]


def test_factorizations_read_back_only_their_flags(gpu):
    a = nf.asarray(MATRIX, device=gpu)
    with nf.profile() as profile:
        results = nf.linalg.solve(a, a), nf.linalg.cholesky(a), nf.linalg.svdvals(a), nf.linalg.eigvalsh(a)
    assert f"from {gpu}, 4 bytes" in str(profile) and f"to {gpu}" not in str(profile)
    wanted = np.eye(3), np.linalg.cholesky(MATRIX), np.linalg.svdvals(MATRIX), np.linalg.eigvalsh(MATRIX)
    assert_same(results, wanted, exact=False)
    assert_same(nf.linalg.solve_triangular(a, a), scipy.linalg.solve_triangular(MATRIX, MATRIX), exact=False)
    with pytest.raises(np.linalg.LinAlgError):
        nf.linalg.cholesky(nf.asarray(-MATRIX, device=gpu))


def test_library_results_come_from_our_pool(gpu, no_garbage):
    a = nf.asarray(np.ones((128, 128)), device=gpu)
    before = nf.memory.stats(gpu).bytes_in_use
    nf.eval(product := a @ a)
    assert nf.memory.stats(gpu).bytes_in_use == before + product.nbytes
    del product
    assert nf.memory.stats(gpu).bytes_in_use == before


@pytest.mark.parametrize("protocol", ["from_dlpack", "asarray"])
def test_consumer_waits_for_our_stream(gpu, cupy, protocol):
    x = nf.asarray(DATA, device=gpu)
    with cupy.cuda.Stream(non_blocking=True):
        theirs = getattr(cupy, protocol)((y := x + x)[::-2])
        np.testing.assert_array_equal(on_host(cupy, theirs), 2 * DATA[::-2])
        y += y
        np.testing.assert_array_equal(on_host(cupy, theirs), 4 * DATA[::-2])


def test_sharing_leaves_earlier_readers_alone(gpu, cupy):
    x = nf.asarray(DATA, device=gpu)
    earlier, copy = x + x, x.copy()
    alias = nf.memory.from_pointer(x.data_ptr(), 12, float, device=gpu, owner=x)
    alias += alias
    assert_same((x, earlier, copy), (2 * DATA, 2 * DATA, DATA))


def test_foreign_array_is_shared_or_copied(gpu, cupy):
    theirs = uploaded(cupy, DATA)
    described = SimpleNamespace(__cuda_array_interface__=theirs.__cuda_array_interface__)
    shared, also_shared = nf.from_dlpack(theirs), nf.asarray(described, copy=False)
    copied, moved = nf.asarray(theirs), nf.asarray(theirs, device="cpu")
    shared += shared
    np.testing.assert_array_equal(on_host(cupy, theirs), 2 * DATA)
    assert [x.device.backend for x in (also_shared, copied, moved)] == ["cuda", "cuda", "cpu"]
    assert_same((also_shared, copied, moved), (2 * DATA, DATA, DATA))


def test_we_wait_for_the_producers_stream(gpu, cupy):
    source, target, runtime = uploaded(cupy, DATA), uploaded(cupy, 0 * DATA), cupy.cuda.runtime
    with cupy.cuda.Stream(non_blocking=True):
        stream = cupy.cuda.get_current_stream().ptr
        runtime.memcpyAsync(target.data.ptr, source.data.ptr, DATA.nbytes, runtime.memcpyDeviceToDevice, stream)
        assert_same(nf.from_dlpack(target), DATA)


def queued_copy(cupy, target, source, stream):
    runtime = cupy.cuda.runtime
    runtime.memcpyAsync(target, source, DATA.nbytes, runtime.memcpyDeviceToDevice, stream.ptr)


@pytest.fixture(params=["default stream", "side stream"])
def their_stream(request, cupy):
    return cupy.cuda.get_current_stream() if request.param == "default stream" else cupy.cuda.Stream(non_blocking=True)


@pytest.mark.parametrize("fate", ["overwritten", "reused"])
def test_consumers_queued_read_sees_the_exported_value(gpu, cupy, their_stream, fate, no_garbage):
    nf.memory.empty_cache(gpu)
    x, target = nf.asarray(DATA, device=gpu) * 2, uploaded(cupy, 0 * DATA)
    with their_stream:
        address = cupy.from_dlpack(x).data.ptr
    queued_copy(cupy, target.data.ptr, address, their_stream)
    if fate == "overwritten":
        x[:] = -1
    else:
        del x
        others = [nf.asarray(-DATA, device=gpu) for _ in range(nf.memory.stats(gpu).bytes_cached // 512)]
        assert address in [other.data_ptr() for other in others]
    their_stream.synchronize()
    np.testing.assert_array_equal(on_host(cupy, target), 2 * DATA)


@pytest.mark.parametrize("read", [lambda x: x, lambda x: x + 0])
def test_we_see_a_consumers_queued_write(gpu, cupy, their_stream, read):
    x, source = nf.zeros(12, device=gpu), uploaded(cupy, DATA)
    queued_copy(cupy, x.data_ptr(), source.data.ptr, their_stream)
    assert_same(read(x), DATA)


def test_consumer_that_ignores_the_interfaces_stream_reads_a_finished_value(gpu, cupy, their_stream):
    x, target = nf.asarray(DATA, device=gpu) * 2, uploaded(cupy, 0 * DATA)
    queued_copy(cupy, target.data.ptr, x.__cuda_array_interface__["data"][0], their_stream)
    their_stream.synchronize()
    np.testing.assert_array_equal(on_host(cupy, target), 2 * DATA)


def test_our_stream_is_in_order_with_the_default_stream(gpu, cupy):
    source, middle, target = uploaded(cupy, DATA), uploaded(cupy, 0 * DATA), uploaded(cupy, 0 * DATA)
    queued_copy(cupy, middle.data.ptr, source.data.ptr, cupy.cuda.get_current_stream())
    queued_copy(cupy, target.data.ptr, middle.data.ptr, nf.cuda.stream())
    np.testing.assert_array_equal(on_host(cupy, target), DATA)


@pytest.fixture
def second_gpu(gpu, cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is one GPU")
    return nf.asarray(0, device="cuda:1").device


def test_second_device_shares_memory_and_leaves_the_thread_on_the_first(gpu, second_gpu, cupy):
    first, x = nf.asarray(DATA, device=gpu), nf.asarray(DATA, device=second_gpu)
    alias = nf.memory.from_pointer(x.data_ptr(), 12, float, device=second_gpu, owner=x)
    alias += first.to_device(second_gpu)
    assert alias.device is second_gpu and cupy.cuda.runtime.getDevice() == 0
    assert_same((x, first + 1), (2 * DATA, DATA + 1))


def test_second_device_alone_makes_no_context_on_the_first(second_gpu, fake, monkeypatch):
    for name, fresh in {"device": 0, "has_context": False, "contexts": set()}.items():
        monkeypatch.setattr(fake, name, fresh)
    step = nf.compile(lambda x: (x + x[::-1]) @ nf.sort(x))
    with nf.use_device(second_gpu):
        start, x = nf.Event().record(), nf.asarray(DATA)
        for _ in range(5):
            assert_same(step(x), (DATA + DATA[::-1]) @ DATA)
        assert start.elapsed_time(nf.Event().record()) >= 0 and not nf.cuda.pinned(3).any()
        assert_same(nf.memory.from_pointer(x.data_ptr(), 12, float, owner=x), DATA)
    assert fake.contexts == {1}


def test_large_upload_does_not_wait_for_queued_work(gpu, fake):
    large = np.ones(1 << 17)
    nf.sync()
    nf.eval(y := nf.asarray(DATA, device=gpu) + 1)
    mark = nf.Event(gpu).record()
    x = nf.asarray(large, device=gpu)
    large[:] = 0
    assert not mark.done
    assert_same((x, y), (large + 1, DATA + 1))


def test_pinned_and_staged_uploads(gpu, monkeypatch):
    monkeypatch.setattr(sys.modules["ndfuse._backends.gpu.cuda"], "STAGE_BYTES", 300_000)
    pinned = nf.cuda.pinned((512, 512))
    assert not pinned.any() and nf.cuda.stream().ptr
    pinned.flat = np.arange(pinned.size)
    for source in (pinned, pinned.copy()):
        sent, wanted = nf.asarray(source, device=gpu), source.copy()
        source += 1
        assert_same(sent, wanted)


def test_compiled_function_replays_as_a_graph(gpu, fake):
    def program(a, b):
        for _ in range(3):
            a = a + b
            a = a + a[::-1]
        return a, a[:4] + b[:4]

    compiled, b = nf.compile(program), nf.asarray(DATA, device=gpu)
    for turn in range(20):
        fake.calls.clear()
        result = compiled(nf.asarray(DATA * turn, device=gpu), b)
        assert_same(result, program(DATA * turn, DATA))
        if turn == 5:
            kept = result
    assert fake.calls == ["graph"] and compiled.traces == 1
    assert_same(kept, program(DATA * 5, DATA))


def test_graphs_with_scratch_memory_are_captured_a_few_times_and_then_replayed(gpu, monkeypatch):
    accelerator, captures = accelerator_for(gpu), []
    capture = accelerator.capture
    monkeypatch.setattr(accelerator, "capture", lambda bind: captures.append(True) or capture(bind))

    def program(xp, x):
        ordered = xp.sort((x + x[::-1]).cumsum() - x.max())
        return (ordered + ordered[::-1]).cumsum() - ordered.max(), ordered[:4] + 1

    compiled, x = nf.compile(partial(program, nf)), nf.asarray(np.arange(9000), device=gpu)
    for turn in range(40):
        if turn == 20:
            assert captures
            captures.clear()
        assert_same(compiled(x), program(np, np.arange(9000)))
    assert not captures


def test_a_loop_with_no_decorator_becomes_a_graph_with_its_products(gpu, fake):
    def step(xp, x, w):
        return xp.maximum(x @ w - 1, 0) @ w.T % 5

    x, w = np.arange(81.0).reshape(9, 9) % 3, np.arange(81.0).reshape(9, 9) % 4
    ours = nf.asarray(x, device=gpu), nf.asarray(w, device=gpu)
    for _ in range(8):
        fake.calls.clear()
        assert_same(step(nf, *ours), step(np, x, w))
    assert fake.calls == ["graph", "gemm", "gemm"]


@pytest.mark.parametrize("transform", [lambda f: f, nf.compile], ids=["plain", "compile"])
def test_a_graph_is_not_replayed_with_other_numbers(gpu, transform):
    @transform
    def step(x, number):
        return (y := x * number) - y.max(), y.min()

    x = nf.asarray(DATA + 1, device=gpu)
    for number in [2.0] * 6 + [3.0, 0.0, 0.0, 0.0, -0.0, 2.0]:
        (got, least), want = step(x, number), (DATA + 1) * number
        assert_same((got, nf.signbit(least)), (want - want.max(), np.signbit(want.min())))


def test_addresses_that_come_back_too_seldom_are_not_captured_again_and_again(gpu, monkeypatch):
    accelerator, captures = accelerator_for(gpu), []
    capture = accelerator.capture
    monkeypatch.setattr(accelerator, "capture", lambda bind: captures.append(True) or capture(bind))
    compiled = nf.compile(lambda x: ((y := x.cumsum()) + y[::-1]).cumsum())
    batches = [nf.asarray(DATA + k, device=gpu) for k in range(20)]
    for x in batches * 6:
        nf.eval(compiled(x))
    assert 8 <= len(captures) <= 24


@pytest.mark.parametrize(("width", "length", "reverse"), [(8, 5, False), (3, 4, True), (8, 1, True)])
def test_all_turns_of_a_scan_are_in_one_graph(gpu, cupy, rng, width, length, reverse):
    def turn(w, carry, x):
        state = (carry[0] @ w + x) % 7
        return (state, carry[0]), (state.sum(), state + carry[1], x)

    def scanned(first, xs, w):
        (state, _), (sums, rows, _) = nf.scan(partial(turn, w.T), (first, first[::-1]), xs[::-1], reverse=reverse)
        return state, sums, rows

    compiled, calls = nf.compile(scanned), sys.modules["fake_cupy"].state.calls if cupy.__version__ == "fake" else []
    for _ in range(10):
        first, xs, w = (rng.integers(5, size=n).astype("f4") for n in ((9, width), (length, 9, width), (width, width)))
        carry, results = (first, first[::-1]), {}
        for k in range(length)[:: -1 if reverse else 1]:
            carry, results[k] = turn(w.T, carry, xs[::-1][k])
        calls.clear()
        got = compiled(*(nf.asarray(x, device=gpu) for x in (first, xs, w)))
        assert_same(got, (carry[0], *(np.stack([results[k][n] for k in range(length)]) for n in (0, 1))))
        del got
    assert cupy.__version__ != "fake" or (calls.count("graph"), calls.count("launch")) == (1, 0)


def test_a_crowded_kernel_keeps_its_arguments_when_it_is_repeated(gpu, no_garbage):
    def program(*parts):
        total = sum(part[k : k + 3] * (k + 0.5) for k, part in enumerate(parts))
        return total, parts[0] + parts[1]

    compiled, parts = nf.compile(program), [nf.asarray(DATA + k, device=gpu) for k in range(9)]
    nf.memory.empty_cache(gpu)
    with weaker_device("cuda", argument_bytes=80):
        for _ in range(8):
            nf.eval(compiled(*parts))
        # This overwrites each small block that has gone back to the pool.
        nf.eval([nf.asarray(np.zeros(64), device=gpu) for _ in range(nf.memory.stats(gpu).bytes_cached // 512)])
        assert_same(compiled(*parts), program(*(DATA + k for k in range(9))))


def test_out_of_memory_empties_the_pool_and_tries_again(gpu, fake, no_garbage):
    nf.memory.empty_cache()
    nf.asarray(np.ones(1 << 16), device=gpu)
    withheld, fake.free_bytes = fake.free_bytes, 0
    try:
        x = nf.asarray(np.ones(1 << 15), device=gpu)
        assert nf.memory.stats(gpu).bytes_cached == 0
        with pytest.raises(MemoryError, match="unable to allocate"):
            nf.asarray(np.ones(1 << 16), device=gpu)
    finally:
        fake.free_bytes += withheld
    assert_same(x, np.ones(1 << 15))
