"""The GPU lowering. Kernels run on OpenCL, and the CUDA form of every one is compiled for two architectures.

A driver takes a second or more over a kernel, so each test gives several sizes to a few kernels.
Set NDFUSE_TEST_GPU_PROGRAMS for more random programs.
"""

import os
import random
import re
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pyopencl as cl
import pytest
from cuda_source import also_compiled_as_cuda, ptx
from gpus import has_backend, weaker_device
from oracle import assert_same
from programs import Program, data

import ndfuse as nf
from ndfuse._backends.gpu import lowering, opencl
from ndfuse._backends.gpu.backend import CrowdedLaunch
from ndfuse._backends.gpu.memory import DevicePool
from ndfuse._backends.gpu.product import ProductTiles
from ndfuse._backends.gpu.scatter import AtomicSum, LastWriter, OrderedFold
from ndfuse._backends.gpu.schedules import Teams, TeamScan, Threads, Tiles
from ndfuse._backends.gpu.sorted_scatter import SortedFold
from ndfuse._backends.gpu.target import Target
from ndfuse._compiler.ir import Kernel, Op, Store, loop_over
from ndfuse._core.devices import find_device
from ndfuse._core.errors import DeviceError, OutOfMemoryError
from ndfuse._ir.index import Axis, of, ravel
from ndfuse._runtime.backends import backend_for, kernel_code


@pytest.fixture(autouse=True, scope="module")
def driver():
    if not has_backend("opencl"):
        pytest.skip("there is no OpenCL device")


@pytest.fixture
def launches():
    with also_compiled_as_cuda() as seen:
        yield seen
    assert seen


def schedules(launches):
    return [type(launch.work.code.schedule) for launch in launches]


def on_device(program, *inputs, device="opencl"):
    """The results of `program(nf, *arrays)`, evaluated together."""
    with nf.use_device(device):
        results = program(nf, *map(nf.asarray, inputs))
        nf.eval(results)
    return results


def agree(program, *inputs, exact=True):
    with np.errstate(all="ignore"):
        want = program(np, *map(np.array, inputs))
    assert_same(on_device(program, *inputs), want, exact=exact)


def agree_with_cpu(program, *inputs):
    assert_same(on_device(program, *inputs), [np.asarray(x) for x in on_device(program, *inputs, device="cpu")])


def whole(shape, dtype="float32"):
    """Numbers whose sums are exact in any order."""
    return np.random.default_rng(np.prod(shape)).integers(-9, 10, shape).astype(dtype)


def any_bits(rng, dtype, count=4000):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


# Elements


def test_one_kernel_serves_every_length_with_wide_loads_and_no_contraction(launches):
    for length in (2, 3, 4, 1021, 70_001):
        agree(lambda xp, x, y: x + 2.3 * y, data(1, length, "float32"), data(2, length, "float32"))
    (code,) = {launch.work.code for launch in launches}
    text = ptx(code, "sm_90")
    assert re.search(r"ld\.global(\.nc)?\.v4", text)
    assert "st.global.v4" in text
    assert "fma" not in text
    assert ".local" not in text


def test_threads_stride_over_a_grid_that_is_too_small(launches, monkeypatch):
    monkeypatch.setattr(lowering, "MAX_BLOCKS", 3)
    agree(lambda xp, x, y: x + 2.3 * y, whole(50_003), whole(50_003)[::-1])
    assert launches[0].work.passes[0].blocks == 3


def test_functions_give_the_bits_of_the_cpu(launches, rng):
    def program(xp, x, y):
        return [xp.sin(x), xp.exp(y), xp.log(x), 1 / x, xp.sqrt(x), xp.remainder(x, 3), xp.rint(y), x.astype("uint64")]

    agree_with_cpu(program, any_bits(rng, "float32"), data(0, 4000, "float64"))


def test_complex_numbers_give_the_bits_of_the_cpu(launches):
    def program(xp, z, w):
        return [z * z, w / z, xp.abs(z), xp.where(z == w, z, w.conj())]

    agree_with_cpu(program, data(0, 500, "complex64"), data(1, 500, "complex128"))


def test_random_numbers_are_those_of_the_cpu(launches):
    def program(xp):
        generator = xp.random.default_rng(7)
        return [generator.random(999, "float32"), generator.standard_normal(999), generator.integers(0, 10**12, 999)]

    agree_with_cpu(program)


def test_integers_wrap(launches, rng):
    def program(xp, *arrays):
        return [[x * x[::-1] + x, -x, x << (x & 15), x >> 3, x // x[::-1], xp.bitwise_count(x)] for x in arrays]

    limits = [np.iinfo(dtype) for dtype in ("int8", "uint16", "int64")]
    agree(program, *(np.append(np.array([n.min, n.max, 0], n.dtype), any_bits(rng, n.dtype)) for n in limits))


def test_half_floats_round_as_numpy_does(launches, rng):
    def program(xp, x, y, wide):
        return [x * x[::-1] + 0.1, y * y[::-1] + y, wide.astype("float16"), (x > 0) ^ (wide > 1)]

    wide = rng.normal(size=4000) * 10.0 ** rng.integers(-9, 6, 4000)
    agree(program, any_bits(rng, "float16"), any_bits(rng, ml_dtypes.bfloat16), wide)


def test_every_half_float_and_every_tie_converts_as_in_numpy(launches):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        ties = (halves.astype("float32").view("uint32") + 0x1000).view("float32")
        small = np.arange(-2049, 2049, dtype="float32") * 2.0**-25
        singles = np.concatenate([ties, small, np.float32([1e-45, 7e4, -1e38])])
        singles = np.concatenate([singles, np.nextafter(singles, 0), np.nextafter(singles, 2 * singles)])
    agree(lambda xp, x, y: [x.astype("float32"), y.astype("float16")], halves, singles)


def test_guards_wraps_and_gathers(launches):
    def program(xp, x, rows):
        return xp.roll(xp.pad(x, 1), -45)[::-1, 1:-1] + xp.take(x, rows, axis=0, mode="clip")

    agree(program, whole((30, 50), "int16"), np.arange(-1, 31))


def test_transposes_go_through_tiles(launches):
    for shape in ((3, 67, 100), (2, 32, 17)):
        agree(lambda xp, x, y: x.mT + y, whole(shape, "float16"), whole((shape[0], shape[2], shape[1])))
    assert schedules(launches) == [Tiles] * 2


# Reductions


def test_long_sums_take_two_passes_and_stay_accurate(launches, rng):
    x = rng.random(3_000_017, "float32")
    totals = [float(on_device(lambda xp, x: x.sum(), x)) for _ in range(2)]
    assert totals[0] == totals[1] == pytest.approx(x.sum(dtype="float64"), rel=2**-23)
    assert schedules(launches) == [Teams] * 4


def test_rows_and_columns_of_any_length(launches, rng):
    for shape in ((301, 1001), (1001, 33), (9, 70_001), (20_001, 3)):
        for axis in (0, 1):
            agree(lambda xp, x, axis=axis: x.max(axis), rng.random(shape, "float32"))
    assert {Threads, Teams} == set(schedules(launches))


def test_neighbouring_threads_take_neighbouring_columns(launches):
    agree(lambda xp, x: x.sum(0), whole((900, 70), "complex64"))
    assert launches[0].work.numbers[-1] >= 8  # the spacing of a team's members, which fills a sector


def test_reductions_over_several_axes_share_a_kernel(launches):
    agree(lambda xp, x: [x.sum((0, 2)), (x > 8).any((0, 2))], whole((50, 7, 44), "int8"))
    assert schedules(launches) == [Teams]


def test_softmax_is_one_launch(launches):
    def softmax(xp, x):
        powers = xp.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    for shape in ((67, 1000), (1001, 20)):
        agree(softmax, whole(shape), exact=False)
    assert schedules(launches) == [Teams] * 2


# Scans


def test_short_float_scans_round_as_numpy_does(launches, rng):
    agree(lambda xp, x: x.cumsum(1), rng.normal(size=(5, lowering.ORDERED_SCAN - 1)))
    assert schedules(launches) == [Threads]


def test_many_short_float_scans_fill_the_device(launches):
    agree(lambda xp, x: x.cumsum(1), whole((1024, 4096)))
    assert launches[0].work.passes[-1].blocks >= 512


def test_long_scans_are_shared(launches, rng):
    for length in (4097, 300_007):
        x = whole(length)
        x[:5] = -0.0
        agree(lambda xp, x: x.cumsum(), x)
    x = rng.random(1_000_000, "float32")
    np.testing.assert_allclose(on_device(lambda xp, x: x.cumsum(), x), x.cumsum(dtype="float64"), rtol=1e-6)
    for shape in ((5003, 5), (70, 301)):
        agree(lambda xp, x: xp.maximum.accumulate(x, axis=0), rng.integers(0, 30_000, shape, "int16"))
    assert set(schedules(launches)) == {TeamScan}


# Scatters


def added_at(xp, x, positions, values):
    xp.add.at(x, positions, values)
    return x


def test_the_last_write_wins(launches, rng):
    def program(xp, x, positions, values):
        x[positions] = values
        return x

    for count in (9, 3000):
        agree(program, whole(700), rng.integers(-700, 700, count) // (700 // count + 1), rng.random(count, "float32"))
    assert {Threads, LastWriter} <= set(schedules(launches))


def test_integers_are_added_atomically(launches, rng):
    agree(added_at, whole(100, "int64"), rng.integers(0, 100, 3000), any_bits(rng, "int64", 3000))
    assert AtomicSum in schedules(launches)


def test_floats_are_added_in_numpys_order(launches, rng):
    """The commonest rows have long lists."""
    for count in (2000, 9000):
        rows, values = rng.geometric(0.01, count) % 1000, rng.normal(size=(count, 3)).astype("float32")
        agree(added_at, whole((1000, 3)), rows, values)
    assert {OrderedFold, SortedFold} <= set(schedules(launches))


@pytest.mark.parametrize("bins", [1, 17, 70_001])
def test_long_runs_of_a_scatter_are_folded_in_chunks(launches, rng, bins):
    positions = np.where(rng.random(100_003) < 0.5, bins // 2, rng.integers(0, bins, 100_003))
    agree(added_at, whole(bins), positions, whole(positions.size))
    values = rng.random(positions.size, "float32")
    first, again = (on_device(added_at, np.zeros(bins, "float32"), positions, values) for _ in range(2))
    assert_same(again, np.asarray(first))
    np.testing.assert_allclose(first, np.bincount(positions, values, bins), rtol=1e-5)
    assert SortedFold in schedules(launches)


def test_a_combiner_that_is_not_associative_keeps_its_order(launches, rng):
    def program(xp, x, positions, values):
        xp.subtract.at(x, positions, values)
        return x

    agree(program, whole(3), rng.integers(0, 3, 9000), rng.normal(size=9000).astype("float32"))
    assert SortedFold(is_associative=False) in [launch.work.code.schedule for launch in launches]


# Products


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_tiled_products_take_batches_and_strides(launches, dtype):
    a, b = (whole(shape, dtype) * (1 + 2j if dtype == "complex128" else 1) for shape in ((2, 70, 133), (2, 133, 90)))
    agree(lambda xp, a, b: [a @ b, b.mT[:, ::-1, 3:] @ a.mT[:, 3:, ::2]], a, b, exact=False)
    assert schedules(launches) == [ProductTiles] * 2


def test_a_tiled_product_of_an_operand_that_repeats_along_its_terms(launches):
    agree(lambda xp, a, b: xp.broadcast_to(a, (70, 33)) @ b, whole((70, 1)), whole((33, 90)))
    assert schedules(launches) == [ProductTiles]


def windows_times(xp, images, filters):
    """A convolution with strides of 2 and 1, with its channels last."""
    windows = xp.lib.stride_tricks.sliding_window_view(images, filters.shape[1:3], axis=(1, 2))[:, ::2]
    return windows.reshape(-1, filters[..., 0].size) @ filters.reshape(-1, filters.shape[-1])


def test_a_convolution_and_what_follows_it_are_one_kernel_that_stays_in_registers(launches):
    def program(xp, images, filters, bias, residual):
        return xp.maximum(windows_times(xp, images, filters) + bias, 0) + residual

    inputs = whole((3, 21, 14, 5)), whole((5, 3, 2, 13)), whole(13), whole((3 * 10 * 13, 13))
    agree(program, *inputs)
    (launch,) = launches
    assert launch.work.code.schedule.tile.lines(1) == 16
    text = ptx(launch.work.code, "sm_90")
    assert "ld.shared.v4" in text
    assert ".local" not in text


def test_few_tiles_share_out_their_terms_and_round_once(launches):
    a, b = whole((20, 1500), "float16"), whole((1500, 9), "float16")
    want = (a.astype("float32") @ b.astype("float32")).astype("float16") * 0.1
    assert_same(on_device(lambda xp, a, b: a @ b * 0.1, a, b), want)
    assert [step.entry for step in launches[0].work.passes] == ["product", "finish"]


def test_thin_products_are_reductions(launches):
    agree(lambda xp, a, b: a @ b, whole((3, 100_000)), whole(100_000))
    assert schedules(launches) == [Teams] * 2
    agree(lambda xp, a, b: a @ b, np.ones((9, 0)), np.ones((0, 10)))


# Limits


def test_indexes_are_as_wide_as_sizes_need():
    def index_dtype(rows, stride):
        row, column = Axis(0, rows), Axis(1, 4)
        at = ravel((of(row), of(column)), (stride, 1))
        kernel = Kernel(
            (loop_over(row), loop_over(column)), (Op("position", np.dtype("int64"), at=at),), (Store(0, at, 0),)
        )
        return lowering.lowered(kernel, Target(), in_place=False).code.signature.index_dtype

    assert [index_dtype(2**20, 2**10), index_dtype(3, 2**30), index_dtype(2**29, 4)] == ["int32", "int64", "int64"]


def test_wide_indexes(launches):
    with nf.use_device("opencl"):
        part = nf.roll(nf.arange(2**33), 5)[:: 2**29 + 1] + 1
    assert_same(part, (np.arange(0, 2**33, 2**29 + 1) - 5) % 2**33 + 1)
    assert launches[-1].work.code.signature.index_dtype == "int64"


def test_arguments_beyond_the_limit_go_through_memory(launches):
    def program(xp, *arrays):
        return sum([x[1:] * (k + 0.5) for k, x in enumerate(arrays)])

    with weaker_device(argument_bytes=128):
        agree(program, *(whole(100 + k)[:100] for k in range(20)))
        (crowded,) = [launch for launch in launches if isinstance(launch, CrowdedLaunch)]
        assert len(crowded.work.buffers) < 128 // 8
        assert crowded.work.code.signature.is_spilled(crowded.backend.target)


def test_a_small_device_without_float64(launches):
    with weaker_device(threads=32, has_float64=False):
        agree(lambda xp, x: xp.tanh(x).sum(1), whole((5, 999)), exact=False)
        agree(lambda xp, a: a @ a.T, whole((40, 19), "int8"))
        assert not any("f64" in launch.work.code.text(launch.backend.target) for launch in launches)


def test_inexact_division_goes_through_float64(launches, rng):
    with weaker_device(rounds_division=False):
        agree(lambda xp, x, y: xp.sqrt(x) / y, any_bits(rng, "float32"), any_bits(rng, "float32"))
        assert "MATH_f64(sqrt)" in launches[0].source.text()


# The driver


class ScarceDriver:
    """It claims more memory than it can give, as a driver does while another process uses the device."""

    total_memory = 1 << 20

    def __init__(self):
        self.blocks = weakref.WeakValueDictionary()

    def reserve(self, nbytes):
        if nbytes + sum(block.size for block in self.blocks.values()) > 10_000:
            raise MemoryError
        block = np.empty(nbytes, "uint8")
        self.blocks[id(block)] = block
        return block

    def synchronize(self):
        pass


def test_pool_reuses_blocks_and_gives_them_up_before_it_fails():
    pool, dtype = DevicePool(ScarceDriver()), np.dtype("uint8")
    first = weakref.ref(pool.allocate((8000,), dtype).handle)
    assert pool.allocate((7990,), dtype).handle is first()
    kept = pool.allocate((6000,), dtype)
    assert (first(), pool.spare, pool.in_use) == (None, 0, kept.handle.size)
    with pytest.raises(OutOfMemoryError, match=r"shape \(5000,\)"):
        pool.allocate((5000,), dtype)


def test_binaries_come_back_from_the_disk(launches):
    for _ in range(2):
        with weaker_device(), nf.profile() as profile:
            agree(lambda xp, x, y: x + 2.3 * y, whole(50), whole(50))
    assert (profile.launches, profile.compiles) == (1, 0)


def test_a_queue_must_be_in_order():
    context = cl.Context(opencl.find_devices()[:1])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    with pytest.raises(DeviceError, match="in order"):
        opencl.OpenClBackend(queue, kernel_code)


def test_a_build_log_gives_no_warning(monkeypatch, recwarn):
    monkeypatch.setattr(cl._cl._Program, "_get_build_logs", lambda self: [("a GPU", "overriding noinline attribute")])
    backend = backend_for(find_device("opencl"))
    assert backend.load(backend.compile("__kernel void nothing() {}"), ["nothing"])
    assert not recwarn.list


def test_a_driver_that_cannot_compile_has_no_device(monkeypatch):
    build = cl.Program.build
    monkeypatch.setattr(cl.Program, "build", lambda self, _, devices: build(self, ["-Dvoid=unknown_type"], devices))
    monkeypatch.setattr(cl.device_type, "GPU", 0)
    with pytest.raises(DeviceError, match=r"install a newer one.*BUILD_PROGRAM_FAILURE"):
        opencl.find_devices()


def test_having_no_device_is_explained(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(name="Empty", get_devices=list)])
    with pytest.raises(DeviceError, match=r"\(Empty\).*install"):
        opencl.find_devices()


@pytest.mark.parametrize("seed", range(int(os.environ.get("NDFUSE_TEST_GPU_PROGRAMS", 3))))
def test_random_program_matches_numpy(launches, seed):
    program = Program(random.Random(seed + 1))
    try:
        with nf.use_device("opencl"):
            program.grow(14)
            program.check()
    except Exception as error:
        error.add_note("\n".join(program.lines))
        raise
