"""Race ndfuse on a GPU against CuPy, torch.compile and jax.jit, and check each answer against NumPy in float64.

Each engine has its own process. For each row, they all compile at once, and are then timed one after another.
A time is the median of warm runs, from inputs on the device to finished results.
"""

import argparse
import math
import multiprocessing
import os
import pickle
import runpy
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
from gpu_workloads import network_workloads, workloads

OURS = ("ndfuse", "ndfuse.compile")
PEERS = ("cupy", "torch.compile", "jax.jit")
SAMPLES = 1 << 18  # of each result, which are compared
SEED = 5
RUNS, SECONDS = 9, 0.1  # the least for warming up, and again for timing; an idle GPU lowers its clock
READY = {}  # in an engine's process: the run that has been checked, and the bytes that it must move


def engine(name, workload, device):
    """How to upload an input, take a step, wait for results, and download one."""
    if name in OURS:
        import ndfuse as nf

        nf.config.device = device
        step = partial(workload.run, nf)
        return nf.array, step if name == "ndfuse" else nf.compile(step), lambda x: (nf.eval(x), nf.sync()), np.asarray
    if name == "cupy":
        import cupy

        return cupy.array, partial(workload.run, cupy), lambda x: cupy.cuda.Device().synchronize(), cupy.asnumpy
    if name == "torch.compile":
        import array_api_compat.torch as xp
        import torch

        torch.compiler.reset()
        torch.backends.cudnn.allow_tf32 = False
        step = torch.compile(partial(workload.run, xp), dynamic=False)
        return partial(torch.tensor, device="cuda"), step, lambda x: torch.cuda.synchronize(), lambda x: x.cpu().numpy()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it would take most of the GPU from the others
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # the others do not round products to TF32
    step = jax.jit(partial(workload.functional or workload.run, jax.numpy))
    return partial(jax.device_put, device=jax.devices("gpu")[0]), step, jax.block_until_ready, np.asarray


def stepped(step, arrays, steps):
    for _ in range(steps):
        arrays = step(*arrays)
        arrays = arrays if isinstance(arrays, tuple) else (arrays,)
    return arrays


def sampled(results):
    flat = [np.ravel(x) for x in results]
    return [x[np.random.default_rng(SEED).integers(x.size, size=SAMPLES)].astype(float) for x in flat]


def inputs_of(workload):
    return workload.inputs(np.random.default_rng(SEED))


@cache
def known_workloads(path, scale):
    return runpy.run_path(path)["WORKLOADS"] if path else workloads(scale) | network_workloads(scale)


def store_case(workload, path):
    """Save the inputs and NumPy's answer."""
    hosts = inputs_of(workload)
    wide = [x.astype(float) if x.dtype.kind == "f" else x.copy() for x in hosts]
    with path.open("wb") as file:
        pickle.dump((hosts, sampled(stepped(partial(workload.run, np), wide, workload.steps))), file, protocol=5)


def prepare(name, path, options):
    READY.clear()
    workload = known_workloads(options.workloads, options.scale)[path.name]
    with path.open("rb") as file:
        hosts, wanted = pickle.load(file)
    upload, step, wait, download = engine(name, workload, options.device)
    arrays = tuple(map(upload, hosts))
    got = [download(x) for x in stepped(step, arrays, workload.steps)]
    error = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(sampled(got), wanted, strict=True))
    if not error <= workload.tolerance:
        raise ValueError(f"the answer is off by {error:.1e}")
    READY.update(run=lambda: wait(stepped(step, arrays, workload.steps)), bytes=sum(x.nbytes for x in (*hosts, *got)))


def measure():
    for _ in ("warming up", "timing"):
        times, end = [], time.perf_counter() + SECONDS
        while (start := time.perf_counter()) < end or len(times) < RUNS:
            READY["run"]()
            times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times), "bytes": READY["bytes"]}


def outcome(function, *arguments):
    """An engine's errors are reported as text, since not all of them can be pickled."""
    try:
        return function(*arguments)
    except Exception as error:
        return {"failure": f"{type(error).__name__}: {error}"[:200]}


def results_of_row(processes, path, options):
    def begun(name, *call):
        return outcome(processes[name].submit, outcome, *call)

    def ended(future):
        return future if isinstance(future, dict) else outcome(future.result)

    preparing = {name: begun(name, prepare, name, path, options) for name in processes}
    failures = {name: ended(future) for name, future in preparing.items()}
    return {name: failure or ended(begun(name, measure)) for name, failure in failures.items()}


def race(paths, engines, options, end):
    """Each row is printed when it has been run. None is begun after the `end`."""
    print(f"{'ms':16}" + "".join(f"{name:>16}" for name in engines))
    results, spawn = {}, multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in engines}
        for path in paths:
            late = {name: {"failure": "the time was up"} for name in engines}
            found = results[path.name] = results_of_row(processes, path, options) if time.monotonic() < end else late
            cells = (f"{x['seconds'] * 1e3:16.3f}" if "seconds" in x else f"{'failed':>16}" for x in found.values())
            print(f"{path.name:16}" + "".join(cells), flush=True)
    return results


def report(results, engines, bandwidth):
    for name in (name for name in engines if name in OURS):
        ratios = []
        for found in results.values():
            peers = [x["seconds"] for peer, x in found.items() if peer in PEERS and "seconds" in x]
            ratios += [min(peers) / found[name]["seconds"]] if peers and "seconds" in found[name] else []
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"{name}: {mean:.2f}x the fastest peer of each row, over {len(ratios)} of {len(results)} rows")
        if "triad" in results and "seconds" in (triad := results["triad"][name]):
            rate = triad["bytes"] / triad["seconds"] / 1e9
            print(f"{name}: triad moves {rate:.0f} GB/s" + (f", {rate / bandwidth:.0%} of peak" if bandwidth else ""))
    for row, found in results.items():
        for name in (name for name in engines if "failure" in found[name]):
            print(f"{name} failed {row}: {found[name]['failure']}")


def peak_bandwidth():
    """Of the first CUDA device, in GB/s, from its memory clock and bus."""
    import cupy

    attributes = cupy.cuda.Device(0).attributes
    return 2 * attributes["MemoryClockRate"] * 1e3 * attributes["GlobalMemoryBusWidth"] / 8 / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="ndfuse's device; the peers always use CUDA")
    parser.add_argument("--engines", default=",".join(OURS + PEERS))
    parser.add_argument("--scale", type=float, default=16, help="of the built-in workloads")
    parser.add_argument("--workloads", help="a Python file whose WORKLOADS maps names to the likes of Workload")
    parser.add_argument("--only", help="names of workloads, with commas between them")
    parser.add_argument("--seconds", type=float, default=math.inf, help="for the race; rows that are not reached fail")
    options = parser.parse_args()
    end, known = time.monotonic() + options.seconds, known_workloads(options.workloads, options.scale)
    rows, engines = options.only.split(",") if options.only else list(known), options.engines.split(",")
    if unknown := [*(x for x in rows if x not in known), *(x for x in engines if x not in OURS + PEERS)]:
        parser.error(f"there is no workload or engine called {unknown[0]}")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, row) for row in rows]
        with ThreadPoolExecutor(-(-os.cpu_count() // 4)) as threads:  # some answers take gigabytes
            list(threads.map(store_case, map(known.get, rows), paths))
        results = race(paths, engines, options, end)
    report(results, engines, peak_bandwidth() if options.device == "cuda" else None)
    return any("failure" in x for found in results.values() for name, x in found.items() if name in OURS)


if __name__ == "__main__":
    sys.exit(main())
