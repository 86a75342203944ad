"""The kernel cache in bad places and bad company. tests/test_caches.py has damaged entries."""

import errno
import os
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pytest
from children import needs_fork, output_of
from oracle import assert_same

import ndfuse as nf
from ndfuse._runtime import disk_cache
from ndfuse._runtime.backends import HOST, kernel_code
from ndfuse._runtime.executable import executable_for
from ndfuse.cli import main

pytestmark = pytest.mark.cpu_only
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def folder(tmp_path):
    assert HOST.threads  # loaded now, so that the only entries will be kernels
    with nf.config.override(cache_dir=tmp_path):
        yield tmp_path / "kernels"
    disk_cache._release.cache_clear()


def compiles_afresh(program=lambda x: x * 3 - 1):
    for cache in (kernel_code, executable_for, disk_cache._release):
        cache.cache_clear()
    data = np.arange(50.0)
    with nf.profile() as profile:
        assert_same(program(nf.asarray(data)), program(data))
    return profile.compiles


def test_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "read-only file system")  # permissions would not stop root

    compiles_afresh()
    monkeypatch.setattr(tempfile, "mkstemp", refuse)
    assert [compiles_afresh(), *(compiles_afresh(lambda x: x / 7) for _ in range(2))] == [0, 1, 1]


@needs_posix
def test_full_disk_leaves_no_part_of_an_entry(folder, monkeypatch):
    import resource

    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an import under the limit would leave a damaged file
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        counts = [compiles_afresh() for _ in range(2)]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (counts, list(folder.iterdir())) == ([1, 1], [])


@needs_fork
def test_eight_processes_write_at_once(tmp_path):
    script = """
        import multiprocessing
        from ndfuse._runtime import disk_cache
        from ndfuse._runtime.backends import HOST

        def work():
            start.wait()
            for _ in range(100):
                disk_cache.write("0" * 64, bytes([os.getpid() % 256]) * 50_000)
                binary = disk_cache.read("0" * 64)
                assert binary == binary[:1] * 50_000
            start.wait()
            assert float((nf.asarray(np.arange(100.0)) * 2).sum()) == 9900

        float(nf.asarray(np.ones(100)).max())
        context = multiprocessing.get_context("fork")
        start, children = context.Barrier(8, timeout=120), [context.Process(target=work) for _ in range(8)]
        for child in children:
            child.start()
        print(*(child.join() or child.exitcode for child in children))
        with nf.profile() as profile:
            print(float((nf.asarray(np.arange(100.0)) * 2).sum()), profile.compiles)
    """
    assert output_of(script, NDFUSE_CACHE_DIR=str(tmp_path)) == ["0"] * 8 + ["9900.0", "0"]
    assert not list(tmp_path.glob("kernels/*draft*"))


def test_code_of_another_release_or_processor_is_not_used(folder, monkeypatch):
    compiles_afresh()
    for owner, name, value in [
        (disk_cache, "__version__", "0.0.1"),
        (pytest.importorskip("llvmlite"), "__version__", "0.1"),
        (HOST, "target", replace(HOST.target, cpu="x86-64" if HOST.target.is_x86 else "cortex-a53")),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            assert compiles_afresh() == 1
    assert compiles_afresh() == 0


def test_code_from_other_sources_of_one_version_is_not_used(folder, monkeypatch, tmp_path):
    modules = {path for path in (disk_cache._PACKAGE / "_backends").rglob("*.py") if "def binary(" in path.read_text()}
    only_delegate = {"base.py", "gpu/backend.py"}
    listed = {disk_cache._PACKAGE / "_backends" / name for name in (*disk_cache.COMPILERS, *only_delegate)}
    assert modules <= listed and all(path.exists() for path in listed)
    source = tmp_path / "_backends" / disk_cache.COMPILERS[0]
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(disk_cache, "_PACKAGE", tmp_path)
    counts = []
    for text in ("opt=2", "opt=3", "opt=2"):
        source.write_text(text)
        counts.append(compiles_afresh())
    assert counts == [1, 1, 0]


def test_entry_under_another_kernels_name_is_not_used(folder):
    compiles_afresh(), compiles_afresh(lambda x: x / 7)
    first, second = contents = {path: path.read_bytes() for path in folder.iterdir()}
    first.write_bytes(contents[second]), second.write_bytes(contents[first])
    assert compiles_afresh() == 1


@needs_posix
@pytest.mark.parametrize("make", ["mkfifo", "mkdir"])
def test_entry_that_is_not_a_file_is_passed_over(folder, make):
    compiles_afresh()
    (entry,) = folder.iterdir()
    entry.unlink()
    getattr(os, make)(entry)
    assert compiles_afresh() == 1


@needs_posix
def test_only_private_files_and_folders_are_used(folder, monkeypatch, capsys):
    compiles_afresh()
    (entry,) = folder.iterdir()
    assert entry.stat().st_mode & 0o777 == 0o600
    entry.chmod(0o666)
    assert [compiles_afresh() for _ in range(2)] == [1, 0]
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert [compiles_afresh(), compiles_afresh(lambda x: x / 7), list(folder.iterdir())] == [1, 1, [entry]]
    assert main(["cache", "info"]) == 0
    assert "not used" in capsys.readouterr().out


def test_size_never_passes_the_limit(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 100_000)
    for number in range(200):
        disk_cache.write(f"{number:064}", bytes(500 + 4000 * (number % 3)))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 100_000
    assert len(disk_cache.entries()) > 15


def test_many_small_entries_are_trimmed_too(folder, monkeypatch):
    for number in range(30):
        disk_cache.write(f"{number:064}", b"small")
    monkeypatch.setattr(disk_cache, "MAX_ENTRIES", 10)
    disk_cache.trim(disk_cache.MAX_BYTES)
    assert len(disk_cache.entries()) == 10


def test_clearing_removes_only_our_files(folder, capsys):
    assert main(["cache", "clear"]) == 0
    compiles_afresh()
    (folder / f"{'a' * 64}.left_over.draft").touch()
    (folder / ("b" * 64)).mkdir()
    theirs = [folder / "notes.txt", folder / ("b" * 64) / ("c" * 64), folder.parent / ("d" * 64)]
    for path in theirs:
        path.write_text("theirs")
    assert main(["cache", "info"]) == main(["cache", "clear"]) == 0
    assert [line.split(": ")[1][:12] for line in capsys.readouterr().out.splitlines()[1:]] == [
        "2 kernels, 0",
        "removed 2 ke",
    ]
    assert {path for path in folder.parent.rglob("*") if path.is_file()} == set(theirs)
    assert compiles_afresh() == 1
