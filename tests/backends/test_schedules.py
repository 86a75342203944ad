"""Each schedule of the GPU lowering on the default device, at sizes small enough for a simulator.

`make test-oclgrind` runs these under Oclgrind, which reports races and stray accesses on standard error.
"""

import os

import numpy as np
import pytest
from gpus import weaker_device
from oracle import assert_same

import ndfuse as nf
from ndfuse._backends.gpu import lowering, tuning
from ndfuse._backends.gpu.backend import GpuLaunch
from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._runtime.backends import backend_for

pytestmark = pytest.mark.skipif(nf.config.device.backend == "cpu", reason="the default device is not a GPU")


def whole(*shape, dtype="float32", below=10):
    """Numbers whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(0, below, shape).astype(dtype)


def positions(count, below):
    return whole(count, dtype="int64", below=below)


def added_at(xp, x, places, values):
    xp.add.at(x, places, values)
    return x


def assigned(xp, x, places, values):
    x[places] = values
    return x


def convolution(xp, image, filters):
    return xp.maximum(xp.lib.stride_tricks.sliding_window_view(image, (3, 3)).reshape(-1, 9) @ filters - 150, 0)


def correlation(xp, signal, filters):
    return xp.lib.stride_tricks.sliding_window_view(signal, len(filters)) @ filters


# The entry points that must run, the program, and its inputs.
CASES = {
    "packs with a tail": ("threads", lambda xp, x: 2 * x + 1, whole(1021)),
    "borders": ("threads", lambda xp, x: xp.roll(xp.pad(x, 1), 5)[::-1], whole(9, 13, dtype="int16")),
    "gather": ("threads", lambda xp, x, rows: x[rows], whole(9, 5), positions(33, 9)),
    "rows": ("teams", lambda xp, x: x - x.max(1, keepdims=True), whole(7, 301)),
    "columns": ("teams", lambda xp, x: x.sum(0), whole(203, 35)),
    "split sum": ("teams", lambda xp, x: x.sum(), whole(33_003)),
    "transpose": ("tiles", lambda xp, x, y: x.T + y, whole(37, 41), whole(41, 37)),
    "ordered scan": ("threads", lambda xp, x: x.cumsum(1), whole(3, 70)),
    "shared scan": ("totals scan", lambda xp, x: x.cumsum(), whole(9001)),
    "integer scatter": ("add", added_at, whole(9, dtype="int32"), positions(300, 9), whole(300, dtype="int32")),
    "many integers": (
        "zero add collect",
        added_at,
        whole(5, dtype="int64"),
        positions(8200, 5),
        whole(8200, dtype="i8") - 4,
    ),
    "assignment": ("clear claim assign", assigned, whole(90), positions(300, 90), whole(300)),
    "listed scatter": ("clear chain fold", added_at, whole(20), positions(300, 20), whole(300)),
    "sorted scatter": ("aim count move chunks fold", added_at, whole(20), positions(8200, 3) * 9, whole(8200)),
    "convolution": ("product", convolution, whole(11, 12), whole(9, 13)),
    "half convolution": ("product", convolution, whole(11, 12, dtype="f2"), whole(9, 13, dtype="f2")),
    "split product": ("product finish", correlation, whole(532), whole(513, 9)),
}


@pytest.fixture
def cuda_form_compiles():
    """This takes the place of the general fixture, since test_gpu_lowering.py compiles these schedules as CUDA."""


@pytest.fixture(autouse=True)
def exact_blocks(monkeypatch):
    """The pool rounds sizes up, which would hide an access just past the end."""
    backend = backend_for(nf.config.device)

    def allocate(shape, dtype):
        return DeviceBuffer(backend, backend.reserve(max(int(np.prod(shape)) * dtype.itemsize, 1)), shape, dtype)

    monkeypatch.setattr(backend.pool, "allocate", allocate)


def check(case, monkeypatch, capfd):
    (entries, program, *inputs), seen, bind = CASES[case], set(), GpuLaunch.bind

    def recorded(launch, *arguments):
        seen.update(step.entry for step in launch.work.passes)
        return bind(launch, *arguments)

    monkeypatch.setattr(GpuLaunch, "bind", recorded)
    assert_same(program(nf, *map(nf.asarray, inputs)), program(np, *map(np.array, inputs)))
    assert seen >= set(entries.split())
    assert not capfd.readouterr().err


@pytest.mark.parametrize("case", CASES)
def test_schedule(case, monkeypatch, capfd):
    with weaker_device(nf.config.device, has_registers=True):  # as on a GPU, whatever the driver runs on
        check(case, monkeypatch, capfd)


@pytest.mark.parametrize("case", ["rows", "transpose", "sorted scatter", "convolution"])
def test_schedule_with_small_blocks_and_spilled_arguments(case, monkeypatch, capfd):
    with weaker_device(nf.config.device, threads=32, argument_bytes=80):
        check(case, monkeypatch, capfd)


def relaxed(xp, x):
    x[1:-1, 1:-1] = x[2:, 1:-1] + x[:-2, 1:-1] + xp.roll(x, 1, axis=1)[1:-1, 2:]
    return x


def doubled_in_place(xp, x):
    x[1:] *= 2
    return x


LARGE_CASES = {
    "whole packs": ("whole pack", lambda xp, x: x - x.max(1, keepdims=True), whole(7, 304)),
    "a tail": ("pack", lambda xp, x: 2 * x + 1, whole(1021)),
    "rows through an index": ("pack", lambda xp, x, rows: x[rows], whole(9, 8), positions(33, 9)),
    "stencil": ("near", relaxed, whole(35, 37)),
    "narrow rows": ("far", lambda xp, x, y: x * y, whole(103, 3), whole(3)),
    "unaligned, in place": ("far", doubled_in_place, whole(1022)),
    "odd rows": ("far", lambda xp, x: x - x.sum(1, keepdims=True), whole(7, 301)),
    "columns": ("far", lambda xp, x: x.sum(0), whole(203, 35)),
    "split columns": ("far", lambda xp, x: x.max(0), whole(9003, 3, dtype="int8", below=100)),
    "a narrow table": ("far", lambda xp, x: x.sum(0), whole(1003, 50)),
    "a region": ("near", lambda xp, x: x[1:, 1:].sum(), whole(34, 38)),
}


@pytest.mark.parametrize("case", LARGE_CASES)
def test_lanes_of_a_large_kernel(case, monkeypatch, capfd):
    (kind, program, *inputs), seen, bind = LARGE_CASES[case], set(), GpuLaunch.bind

    def recorded(launch, *arguments):
        seen.update(lanes.kind for _, lanes in launch.work.code.lanes)
        return bind(launch, *arguments)

    monkeypatch.setattr(GpuLaunch, "bind", recorded)
    monkeypatch.setattr(tuning, "LARGE", 0)
    with weaker_device(nf.config.device):  # which forgets the plans
        assert_same(program(nf, *map(nf.asarray, inputs)), program(np, *map(np.array, inputs)))
    assert kind in seen and not capfd.readouterr().err


def test_the_cases_have_every_entry_point():
    schedules = [x for x in vars(lowering).values() if isinstance(x, type) and hasattr(x, "write")]
    fixed = {entry for x in schedules if isinstance(x.entries, tuple) for entry in x.entries}
    assert len(fixed) > 10 and fixed <= {entry for case in CASES.values() for entry in case[0].split()}


@pytest.mark.skipif("OCLGRIND_DATA_RACES" not in os.environ, reason="it needs Oclgrind")
@pytest.mark.parametrize(("place", "report"), [("0", "data race"), ("k + 1", "Invalid write")])
def test_oclgrind_is_watching(place, report, capfd):
    assert "Oclgrind" in nf.opencl.queue().device.name
    source = (
        f"__kernel void faulty(__global int* x, __global int* out) {{ int k = get_global_id(0); out[{place}] = k; }}"
    )
    np.asarray(nf.kernel("faulty", opencl=source)(x := nf.zeros(8, "int32"), outputs=x))
    assert report in capfd.readouterr().err
