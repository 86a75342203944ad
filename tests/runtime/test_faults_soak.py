"""Short runs of benchmarks/soak.py, with finer measures than resident memory where there are any."""

import gc
import runpy
import sys
from collections import deque
from itertools import islice
from pathlib import Path

import pytest
from children import output_of
from hot_loops import heated

import ndfuse as nf

pytestmark = pytest.mark.cpu_only

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "soak.py"
SOAKS = runpy.run_path(str(SCRIPT))


def advance(running, steps):
    deque(islice(running, steps), maxlen=0)


@pytest.mark.parametrize("name", ["steps", "small_steps", "compiled_steps"])
def test_steps_leave_no_objects_behind(name):
    running, counts = SOAKS[name](), []
    with nf.config.override(eager_below=32_768):
        for _ in range(3):  # the first round makes plans, and the second those that follow its evaluation
            advance(running, 1200)
            nf.eval(next(running))  # or the count would depend on how long ago the graph was cut
            gc.collect()
            counts.append(sys.getallocatedblocks())
        running.close()
    assert counts[2] - counts[1] < 1200


def test_small_shapes_that_never_repeat_leave_no_objects_behind():
    running, counts = SOAKS["shapes"](), []
    with heated(eager_below=65_536):
        for _ in range(2):
            advance(running, 2000)
            gc.collect()
            counts.append(sys.getallocatedblocks())
    assert counts[1] - counts[0] < 1000


def test_kept_views_do_not_keep_old_memory(any_mode):
    with nf.profile() as profile:
        advance(SOAKS["views"](), 600)
    assert profile.peak_bytes < 80 * 2**20  # of 300 MiB that the array has been in


def test_view_that_forgot_its_memory_reads_the_present_value(any_mode):
    u, rows = nf.zeros((1024, 1024)), []
    for _ in range(24):
        u[...] = u[::-1] + 1
        float(u[0, 0])
        rows.append(u[5, ::-2])
        float(rows[-1][0])
    assert {(row.shape, float(row[3])) for row in rows} == {((512,), 24)}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_kernels_that_are_unloaded_leave_nothing_behind(tmp_path):
    script = f"""
        import runpy
        from ndfuse._runtime.backends import kernel_code
        from ndfuse._runtime.executable import executable_for

        soaks, readings = runpy.run_path({str(SCRIPT)!r}), []
        for steps in (100, 600):
            for _ in range(steps):
                kernel_code.cache_clear(), executable_for.cache_clear()
                assert (nf.asarray(np.ones(50)) * 2).tolist() == [2] * 50
            readings.append(soaks["resident_bytes"]())
        print(readings[1] - readings[0])
    """
    # One huge page is more than the bound. The call is PR_SET_THP_DISABLE.
    small_pages = "import ctypes; ctypes.CDLL(None).prctl(41, *map(ctypes.c_ulong, (1, 0, 0, 0)))"
    assert int(*output_of(script, small_pages, NDFUSE_CACHE_DIR=str(tmp_path))) < 600 * 3000


def test_different_kernels_are_compiled_and_right(tmp_path):
    with nf.config.override(cache_dir=tmp_path), nf.profile() as profile:
        advance(running := SOAKS["kernels"](), 10)
        running.close()
    assert profile.compiles == 10
