"""Containers' limits, and systems other than Linux."""

import os
import re

import numpy as np
import pytest
from children import output_of

import ndfuse as nf
from ndfuse._backends.cpu.multiply import MultiplySource
from ndfuse._backends.cpu.target import Target, assembly
from ndfuse._backends.cpu.threads import PoolSource
from ndfuse._core import system
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.executable import executable_for

pytestmark = pytest.mark.cpu_only

GIB = 2**30
VERSION_1 = "5:memory:/jobs/ours\n2:cpu,cpuacct:/jobs/ours\n1:name=systemd:/other\n0::/\n"
VERSION_2 = "0::/jobs/ours\n"


def old_limits(group, quota, memory):
    return {
        f"cpu/{group}/cpu.cfs_quota_us": quota,
        f"cpu/{group}/cpu.cfs_period_us": 100_000,
        f"memory/{group}/memory.limit_in_bytes": memory,
    }


@pytest.mark.parametrize(
    ("memberships", "files", "cores", "memory"),
    [
        ("0::/\n", {"cpu.max": "250000 100000", "memory.max": GIB}, 3, GIB),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 64 * GIB),
        (VERSION_2, {"jobs/ours/cpu.max": "1000 100000", "jobs/ours/memory.max": 99 * GIB}, 1, 64 * GIB),
        (VERSION_2, {"jobs/cpu.max": "2 1", "jobs/ours/cpu.max": "8 1", "jobs/memory.max": GIB}, 2, GIB),
        (VERSION_2, {"jobs/theirs/cpu.max": "1 1"}, 64, 64 * GIB),
        (VERSION_1, old_limits("jobs/ours", 400_000, GIB), 4, GIB),
        (VERSION_1, old_limits(".", 150_000, GIB), 2, GIB),  # a container sees its own group at the top
        (VERSION_1, old_limits("jobs/ours", -1, 2**63 - 4096), 64, 64 * GIB),
        ("", {}, 64, 64 * GIB),
    ],
)
def test_control_groups_limit_cores_and_memory(memberships, files, cores, memory, tmp_path, monkeypatch):
    for name, text in {"memberships": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(system, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(system, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 64, "SC_PAGE_SIZE": GIB}.get, raising=False)
    assert (system.usable_cores(), system.usable_memory.__wrapped__()) == (cores, memory)


def test_works_without_what_windows_lacks_and_without_a_home(tmp_path):
    without = """
        os.supports_dir_fd.clear()
        import multiprocessing.util, pathlib, platformdirs, psutil, tempfile

        platformdirs.user_cache_path = lambda name: pathlib.Path("~nobody by this name", name)
        for name in "sched_getaffinity sysconf getuid geteuid fork register_at_fork O_NONBLOCK fchmod".split():
            vars(os).pop(name, None)
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios"]))
    """
    script = """
        total = nf.compile(lambda x: nf.while_loop(lambda t: t < 1e6, lambda t: t * 2, x.sum()))(nf.ones(400_000))
        nf.io.save(nf.config.cache_dir / "total.npy", total)
        print(float(nf.io.load(nf.config.cache_dir / "total.npy")), nf.config.num_threads == os.cpu_count())
    """
    variables = {"TMPDIR": str(tmp_path), "NDFUSE_CACHE_DIR": "", "NDFUSE_NUM_THREADS": ""}
    assert output_of(script, without, **variables) == ["1600000.0", "True"]
    assert list(tmp_path.glob("ndfuse/kernels/*"))


def test_the_pool_is_capped_by_the_machines_memory():
    assert GIB // 4 < nf.devices()[0].total_memory < 2**16 * GIB
    with pytest.raises(MemoryError):
        nf.eval(nf.ones(2**46) + 1)


def test_a_native_loop_with_a_draw_loads():
    """Its code has a relocation with a negative addend, on which LLVM's loader for COFF aborts."""
    ours, again = nf.random.default_rng(0), nf.random.default_rng(0)
    total, _ = nf.scan(lambda x, _: (x + ours.standard_normal(size=()), x), 0.0, length=50)
    assert float(total) == pytest.approx(np.asarray(again.standard_normal(50)).sum(), abs=1e-13)


def test_workers_have_room_for_a_product_when_threads_get_small_stacks():
    script = """
        threading.stack_size(65536)
        x = nf.ones((960, 300), nf.float32) + 0
        print({float((x @ x.T + 1).min()) for _ in range(20)}, threading.stack_size())
    """
    assert output_of(script) == ["{301.0}", "65536"]


@pytest.mark.parametrize(
    ("target", "provided"),
    [
        (Target("x86_64-pc-windows-msvc-elf", "x86-64-v3", "+avx2,+fma,+f16c"), {"__chkstk"}),
        (Target("arm64-apple-darwin23.0.0", "apple-m1", "+neon"), {"___chkstk_darwin"}),
    ],
    ids=["Windows", "macOS"],
)
def test_code_for_other_systems_calls_only_what_they_provide(target, provided, monkeypatch):
    sources, prepare = [PoolSource(target), MultiplySource(target, np.dtype("float32"))], HOST.prepare

    def also_for_target(kernel, in_place):
        with monkeypatch.context() as patch:
            patch.setattr(HOST, "target", target)
            sources.append(prepare(kernel, in_place=in_place).source)
        return prepare(kernel, in_place=in_place)

    monkeypatch.setattr(HOST, "prepare", also_for_target)
    x = nf.asarray(np.ones((64, 300), "float32"))
    executable_for.cache_clear()
    nf.explain(nf.exp(x) / nf.exp(x).sum(1, keepdims=True), nf.floor(x[0] % 3).astype("float16"))
    listing = "\n".join(assembly(source.text(), target) for source in sources)
    called = set(re.findall(r"^\s(?:callq\s+|bl\s+|movabsq\s+\$)([A-Za-z_]\w*)", listing, re.MULTILINE))
    assert len(sources) > 2 and called
    assert called - set(re.findall(r"^(\w+):", listing, re.MULTILINE)) <= provided
