"""The disk cache saves compiling, and nothing that happens to it changes a result."""

import gc
import os
import threading

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf
from ndfuse._backends.cpu import target
from ndfuse._runtime import disk_cache
from ndfuse._runtime.backends import HOST, kernel_code
from ndfuse._runtime.executable import executable_for


@pytest.fixture
def folder(tmp_path):
    assert HOST.threads and HOST.sequencer  # loaded now, so that the only entry will be the kernel
    with nf.config.override(cache_dir=tmp_path):
        yield tmp_path / "kernels"


def compiles_in_a_new_process():
    kernel_code.cache_clear()
    executable_for.cache_clear()
    data = np.arange(50.0)
    with nf.profile() as profile:
        assert_same(nf.asarray(data) * 3 - 1, data * 3 - 1)
    return profile.compiles


def test_second_run_compiles_nothing(folder):
    assert [compiles_in_a_new_process() for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:100] + bytes(50) + b[150:] + b"!"])
def test_damaged_entry_is_replaced(folder, damage):
    compiles_in_a_new_process()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles_in_a_new_process() for _ in range(2)] == [1, 0]


def test_cache_that_cannot_be_written_is_skipped(folder):
    folder.write_text("a file where the folder should be")
    assert [compiles_in_a_new_process() for _ in range(2)] == [1, 1]


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_code_is_not_loaded_from_a_folder_that_others_can_write(folder):
    compiles_in_a_new_process()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert compiles_in_a_new_process() == 1


def test_trimming_removes_the_oldest(folder):
    for age, name in enumerate("cba"):
        disk_cache.write(name * 64, bytes(100))
        os.utime(folder / (name * 64), (0, 1000 - age))
    disk_cache.trim(300)
    assert sorted(entry.name[0] for entry in folder.iterdir()) == ["b", "c"]


def test_equal_graphs_share_a_plan():
    x = nf.asarray(np.ones(100))
    nf.eval(x * 2.0 + 1.0)
    before = executable_for.plans_made
    nf.eval(x * -0.0 + 7.5)
    assert executable_for.plans_made == before


def three_kernels():
    kernel_code.cache_clear()
    executable_for.cache_clear()
    a, b, c = np.arange(50.0), np.arange(70), np.arange(90, dtype="float32")
    results = [nf.asarray(a) * 3 - 1, nf.asarray(b) >> 2, nf.sqrt(nf.asarray(c))]
    with nf.profile() as profile:
        nf.eval(results)
    for result, expected in zip(results, [a * 3 - 1, b >> 2, np.sqrt(c)], strict=True):
        assert_same(result, expected)
    return profile.compiles


@pytest.mark.cpu_only
def test_a_plans_kernels_compile_side_by_side_to_the_same_code(folder, monkeypatch):
    with nf.config.override(num_threads=1):
        assert three_kernels() == 3
    alone = {path.name: path.read_bytes() for path in folder.iterdir()}
    disk_cache.trim(0)
    all_inside, emitted = threading.Barrier(3, timeout=60), target._emitted
    monkeypatch.setattr(target, "_emitted", lambda *args: (all_inside.wait(), emitted(*args))[1])
    with nf.config.override(num_threads=3):
        assert [three_kernels(), three_kernels()] == [3, 0]
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == alone


@pytest.mark.cpu_only
@pytest.mark.parametrize(("owner", "name"), [(target, "_emitted"), (threading.Thread, "start")])
def test_the_caller_compiles_what_other_threads_cannot(folder, monkeypatch, owner, name):
    def failing(*args):
        if name == "start" or threading.current_thread() is not caller:
            raise RuntimeError
        return original(*args)

    caller, original = threading.current_thread(), getattr(owner, name)
    monkeypatch.setattr(owner, name, failing)
    with nf.config.override(num_threads=3):
        assert three_kernels() == 3


def test_the_many_scalars_of_a_loop_are_not_planned_as_one_program(monkeypatch):
    lengths, plan = [], executable_for.planned
    monkeypatch.setattr(executable_for, "planned", lambda *args: lengths.append(len(args[1].program)) or plan(*args))
    with nf.config.override(eager_below=1000):
        x = nf.asarray(np.arange(4001.0))
        sums = [(x * k).sum() for k in range(1100)]
        nf.eval(sums)
    assert max(lengths, default=0) < 20
    assert list(map(float, sums)) == [2000 * 4001 * k for k in range(1100)]


@pytest.mark.parametrize("switch", [gc.enable, gc.disable])
def test_planning_leaves_the_garbage_collector_as_it_was(switch, request):
    request.addfinalizer(gc.enable)
    switch()
    executable_for.cache_clear()
    assert float((nf.ones(1_000_000) * 2).sum()) == 2_000_000
    assert executable_for.plans_made and gc.isenabled() == (switch is gc.enable)
