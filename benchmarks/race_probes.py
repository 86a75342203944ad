"""What the race measures besides its rows: the machine, its bandwidth, sizes, memory and fixed costs."""

import gc
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from gpu_race import OURS, SEED, inputs_of
from race_engines import WORKLOADS, answer, load, measure, median_seconds

THREADS = len(os.sched_getaffinity(0))
STREAM_BYTES = 1 << 29  # of each array, far beyond the caches
STREAMS = {  # a loop over two arrays, and how many arrays' worth of bytes it reads and writes
    "read one array": (lambda x, y: x.max(), 1),
    "read two arrays": (np.dot, 2),
    "copy": (np.copyto, 2),
    "add in place": (lambda x, y: np.add(x, y, out=x), 3),
}
SIZED_OPERANDS = {"pi": 2, "triad": 3}
CHAIN, IMPORTS = 50, 7


def machine():
    listing = subprocess.check_output(["lscpu"], env=os.environ | {"LC_ALL": "C"}, text=True)
    cpu = dict(re.findall(r"^\s*([^:\n]+):[ \t]+(.+)$", listing, re.MULTILINE))
    vectors = [flag for flag in ("avx2", "avx512f", "asimd", "sve") if flag in cpu["Flags"].split()]
    return {
        "processor": f"{cpu['Model name']} ({', '.join([cpu['Architecture'], *vectors])})",
        "threads": f"{THREADS}, at {cpu['Thread(s) per core']} a core",
        "caches": ", ".join(f"{name} {size}" for name, size in cpu.items() if re.fullmatch(r"L\dd?( cache)?", name)),
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.0f} GiB",
        "system": f"{platform.system()}, hypervisor {cpu.get('Hypervisor vendor', 'none')}",
        "software": f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in ("ndfuse", "llvmlite", "numpy", "torch", "jax")),
    }


def bandwidth(stream):
    """Bytes a second of one of NumPy's loops, which every thread runs at once on arrays of its own."""
    loop, arrays_moved = STREAMS[stream]
    with ThreadPoolExecutor(THREADS) as pool:
        xs, ys = (list(pool.map(np.ones, [STREAM_BYTES // 8 // THREADS] * THREADS)) for _ in range(2))
        seconds = median_seconds(lambda: list(pool.map(loop, xs, ys)))
    return {"rate": arrays_moved * STREAM_BYTES / seconds}


def measure_size(name, row, size):
    rng = np.random.default_rng(SEED)
    inputs = tuple(rng.random(size, np.float32) for _ in range(SIZED_OPERANDS[row]))
    return measure(name, WORKLOADS[row], inputs, answer(WORKLOADS[row], inputs))


def _resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1])


def peak_memory(name, row):
    """How far one warm run raises the process's resident memory, with nothing pooled beforehand."""
    workload = WORKLOADS[row]
    engine = load(name, workload)
    run = partial(engine.run, engine.resident(inputs_of(workload)), workload.steps)
    run()
    gc.collect()
    if name in OURS:
        import ndfuse as nf

        nf.memory.empty_cache()
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = _resident_bytes("VmRSS")
    run()
    return {"bytes": max(_resident_bytes("VmHWM") - before, 0)}


def _extra_import_seconds():
    def seconds(module):
        program = f"from time import perf_counter as now; start = now(); import {module}; print(now() - start)"
        return float(subprocess.check_output([sys.executable, "-c", program], env=environment))

    # An installed package has its bytecode, which an editable one may lack. The first import here writes it.
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        seconds("ndfuse")
        return statistics.median(seconds("ndfuse") - seconds("numpy") for _ in range(IMPORTS))


def fixed_costs():
    """In seconds, by description."""
    import ndfuse as nf

    def chain(x):
        for _ in range(CHAIN):
            x = x * 1.5
        return x

    host = np.ones(64, np.float32)
    small, large = nf.array(host), nf.array(np.ones(1 << 20, np.float32))
    compiled = nf.compile(lambda x: x * 1.5)
    nf.eval(small, large)
    with nf.profile() as profile:
        chain(large)
    if profile.launches:
        raise RuntimeError(f"a chain of {CHAIN} operations was evaluated, so it cannot time recording alone")
    costs = {
        "an operation on a small array, in NumPy": median_seconds(lambda: chain(host)) / CHAIN,
        "an operation on a small array, which runs at once": median_seconds(lambda: chain(small)) / CHAIN,
        "a lazy operation, recorded and not evaluated": median_seconds(lambda: chain(large)) / CHAIN,
    }
    with nf.config.override(eager_below=0):
        costs["a cached plan: one operation, recorded and evaluated"] = median_seconds(lambda: nf.eval(small * 1.5))
    costs["a call of a compiled function of one operation"] = median_seconds(lambda: compiled(small))
    return {"calls": costs, "import": _extra_import_seconds()}
