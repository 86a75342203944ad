"""Time attention, training steps, half floats, lookups and stencils beside PyTorch, with the memory that each adds.

Each cell has a new process, and gives the best of its calls. The memory is the rise of the resident set to its peak
over all the calls, the first included, which only Linux reports. The answers must agree.
"""

import argparse
import importlib
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tile_workloads import WORKLOADS, is_torch

LIBRARIES = "ndfuse", "torch"


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def finished(xp, results):
    if not is_torch(xp):
        xp.eval(results)
    return results


def measure(library, row, calls):
    """The milliseconds of the best call, the added MB, and some of the answers."""
    xp = importlib.import_module(library)
    finished(xp, [xp.ones((512, 512)) @ xp.ones((512, 512)) + 1])  # loads the libraries, and starts their threads
    call = WORKLOADS[row](xp)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds, results = resident("VmRSS"), [], None
    for _ in range(calls):
        results, start = None, time.perf_counter()
        results = finished(xp, call())
        seconds.append(time.perf_counter() - start)
    added = resident("VmHWM") - before
    answers = [np.asarray(xp.asarray(x.reshape(-1)[::97], dtype=xp.float64)) for x in results]
    return min(seconds) * 1e3, added, np.concatenate(answers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--calls", type=int, default=8)
    options = parser.parse_args()
    print("| | ndfuse.compile | PyTorch | speedup |\n| --- | --: | --: | --: |")
    for row in options.rows:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            ours, peer = (pool.submit(measure, library, row, options.calls).result() for library in LIBRARIES)
        tolerance = 3e-2 if "bfloat16" in row else 1e-4
        np.testing.assert_allclose(ours[2], peer[2], 0, tolerance * np.abs(peer[2]).max(), err_msg=row)
        cells = (f"{ms:.1f} ms, {added:.0f} MB" for ms, added, _ in (ours, peer))
        print(f"| `{row}` |", " | ".join(cells), f"| {peer[0] / ours[0]:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
