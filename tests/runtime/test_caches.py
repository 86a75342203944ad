"""The disk cache saves compiling, and nothing that happens to it changes a result."""

import os

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf
from ndfuse._runtime import disk_cache
from ndfuse._runtime.backends import HOST, kernel_code
from ndfuse._runtime.executable import executable_for


@pytest.fixture
def folder(tmp_path):
    assert HOST.threads  # loaded now, so that the only entry will be the kernel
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
    before = executable_for.cache_info().misses
    nf.eval(x * -0.0 + 7.5)
    assert executable_for.cache_info().misses == before
