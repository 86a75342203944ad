"""Python loops over arrays on a GPU, against the undecorated function and NumPy."""

import loop_programs
import numpy as np
import pytest
from gpus import opened

import ndfuse as nf


@pytest.fixture(scope="module")
def device():
    with opened("opencl") as found:
        yield found


def eliminate(a, x):
    pivots = nf.zeros(len(a), a.dtype)
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            x[i] -= a[i, k] / a[k, k] * x[k]
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
        pivots[k] = nf.sort(a[k])[-1]
    return pivots, a[1], x[-1]


@pytest.mark.parametrize("is_default", [False, True])
def test_a_loop_over_elements_is_native_and_leaves_its_arrays_on_the_device(device, rng, is_default):
    data = (rng.random((40, 41)) + 40 * np.eye(40, 41)).astype("float32")
    whole, compiled = nf.asarray(data, device=device), nf.compile(eliminate)
    want = eliminate(data[:, :40], data[:, 40])
    with nf.config.override(device=device if is_default else "cpu"), nf.profile() as profile:
        got = compiled(whole[:, :40], whole[:, 40])
    assert compiled.loops.runs == profile.host_calls["a Python loop"] == 1
    assert {x.device for x in got} == {device}
    got[1][...] = want[1][...] = 7
    for x, y in zip((*got, whole), (*want, data), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-5)


def test_an_error_keeps_the_earlier_writes(device):
    @nf.compile
    def count(x, n):
        for i in range(n):
            x[i] += i

    x = nf.zeros(30, "int32", device=device)
    with pytest.raises(IndexError, match="index 30"):
        count(x, 99)
    assert x.tolist() == list(range(30)) and count.loops.runs == 1


def test_a_time_loop_stays_on_the_device(device):
    @nf.compile
    def relax(u):
        for _ in range(70):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])

    u = nf.arange(50, dtype="float32", device=device)
    with nf.config.override(device=device), nf.profile() as profile:
        relax(u)
    assert u.tolist() == list(range(50)) and not profile.host_calls


@pytest.mark.parametrize("seed", [0, 11, 16, 22, 28])
def test_random_loops(device, seed):
    f = loop_programs.function_from(loop_programs.Writer(seed).text(), np=nf)
    wanted = loop_programs.outcome(f, loop_programs.arguments(seed, nf))
    with nf.config.override(device=device):
        assert loop_programs.outcome(nf.compile(f), loop_programs.arguments(seed, nf)) == wanted
