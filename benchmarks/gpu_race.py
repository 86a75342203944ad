"""Race ndfuse on a GPU against CuPy, torch.compile and jax.jit, and check each answer against NumPy in float64.

Each engine has its own process. A time is the median of warm runs, from inputs on the device to finished results.
"""

import argparse
import json
import pickle
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from gpu_workloads import network_workloads, workloads

OURS = ("ndfuse", "ndfuse.compile")
PEERS = ("cupy", "torch.compile", "jax.jit")
SAMPLES = 1 << 18  # of each result, which are compared
SEED, RUNS = 5, 9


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


def answer(workload):
    wide = [x.astype(float) if x.dtype.kind == "f" else x for x in inputs_of(workload)]
    return sampled(stepped(partial(workload.run, np), wide, workload.steps))


def measure(name, workload, device, wanted):
    upload, step, wait, download = engine(name, workload, device)
    hosts = inputs_of(workload)
    arrays = tuple(map(upload, hosts))
    got = [download(x) for x in stepped(step, arrays, workload.steps)]
    error = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(sampled(got), wanted, strict=True))
    if not error <= workload.tolerance:
        raise ValueError(f"the answer is off by {error:.1e}")
    times = []
    for _ in range(RUNS + 2):
        start = time.perf_counter()
        wait(stepped(step, arrays, workload.steps))
        times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times[2:]), "bytes": sum(x.nbytes for x in (*hosts, *got))}


def serve(name, chosen, options):
    """In an engine's own process: print a line of JSON for each workload."""
    answers = pickle.loads(Path(options.answers).read_bytes())
    for row, workload in chosen.items():
        try:
            result = measure(name, workload, options.device, answers[row])
        except Exception as error:
            result = {"failure": f"{type(error).__name__}: {error}"[:200]}
        print(json.dumps({"row": row} | result), flush=True)


def lines_of(command, seconds):
    """What a process prints, until it ends or its time is up."""
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, timeout=seconds, check=False).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    return output.decode().splitlines()


def race(chosen, engines, seconds):
    """Each engine may take an equal share of the time that is left."""
    end = seconds and time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        answers = Path(folder, "answers")
        answers.write_bytes(pickle.dumps({row: answer(workload) for row, workload in chosen.items()}))
        results = {}
        for done, name in enumerate(engines):
            command = [sys.executable, *sys.argv, "--serve", name, "--answers", answers]
            lines = lines_of(command, end and (end - time.monotonic()) / (len(engines) - done))
            reported = {x["row"]: x for x in (json.loads(line) for line in lines if line.startswith('{"row"'))}
            results[name] = {
                row: reported.get(row, {"failure": "the process ended, or ran out of time"}) for row in chosen
            }
    return results


def report(results, rows, bandwidth):
    print(f"{'ms':16}" + "".join(f"{name:>16}" for name in results))
    speedups = {name: [] for name in results if name in OURS}
    for row in rows:
        times = {name: found[row].get("seconds") for name, found in results.items()}
        print(f"{row:16}" + "".join(f"{'failed':>16}" if t is None else f"{t * 1e3:16.3f}" for t in times.values()))
        best = min((t for name, t in times.items() if name in PEERS and t), default=None)
        for name in speedups:
            speedups[name] += [best / times[name]] if best and times[name] else []
    for name, ratios in speedups.items():
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"{name}: {mean:.2f}x the fastest peer of each row, over {len(ratios)} of {len(rows)} rows")
        if "seconds" in (triad := results[name].get("triad", {})):
            rate = triad["bytes"] / triad["seconds"] / 1e9
            print(f"{name}: triad moves {rate:.0f} GB/s" + (f", {rate / bandwidth:.0%} of peak" if bandwidth else ""))
    for name, found in results.items():
        for row in (row for row in rows if "failure" in found[row]):
            print(f"{name} failed {row}: {found[row]['failure']}")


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
    parser.add_argument("--seconds", type=float, help="for the whole race; rows that are not reached fail")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--answers", help=argparse.SUPPRESS)
    options = parser.parse_args()
    built_in = workloads(options.scale) | network_workloads(options.scale)
    known = runpy.run_path(options.workloads)["WORKLOADS"] if options.workloads else built_in
    rows, engines = options.only.split(",") if options.only else list(known), options.engines.split(",")
    if unknown := [*(x for x in rows if x not in known), *(x for x in engines if x not in OURS + PEERS)]:
        parser.error(f"there is no workload or engine called {unknown[0]}")
    chosen = {row: known[row] for row in rows}
    if options.serve:
        return serve(options.serve, chosen, options)
    bandwidth = peak_bandwidth() if options.device == "cuda" else None
    results = race(chosen, engines, options.seconds)
    report(results, rows, bandwidth)
    return any("failure" in result for name in engines if name in OURS for result in results[name].values())


if __name__ == "__main__":
    sys.exit(main())
