"""Race ndfuse against NumPy, PyTorch and JAX on the CPU. docs/performance.md gives the method.

Measurements are merged into the results file as they come, so parts, rows and engines can be run at different times.
The exit status is 1 if a measurement of ndfuse failed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import race_probes as probes
import variant_workloads
from race_engines import OURS, PEERS, SETS, WORKLOADS, answer, inputs_of, measure_row

RESULTS = Path(__file__).parents[1] / "docs" / "performance.json"
THREADED_ROWS = ("triad", "black_scholes", "softmax", "jacobi", "nbody", "dense_layer")


def _attempt(function, *arguments):
    """Failures come back as text, since unpickling an engine's exception would import the engine."""
    try:
        return function(*arguments)
    except Exception as error:
        return {"failure": " ".join(f"{type(error).__name__}: {error}".split())[:200]}


@contextmanager
def fresh_process(**variables):
    """Give a function that makes calls in one new process, which has empty caches and these environment variables."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NDFUSE_CACHE_DIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder}
        with (
            patch.dict(os.environ, JAX_PLATFORMS="cpu", NDFUSE_DEVICE="cpu", **caches, **variables),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            yield lambda *call: _attempt(lambda: pool.submit(_attempt, *call).result())


@cache
def wanted(row):
    return answer(WORKLOADS[row], inputs_of(WORKLOADS[row]))


def _among(names, chosen):
    return [name for name in names if name in chosen]


def _measured(answers, engines):
    for engine in engines:
        with fresh_process() as call:
            for row, right in answers.items():
                yield (row, engine), call(measure_row, engine, row, right)


# Each part yields measurements, with the keys under which the results hold them.


def rows(options):
    return _measured({row: wanted(row) for row in options.rows}, options.engines)


def variants(options):
    chosen = {row: x for row, x in variant_workloads.WORKLOADS.items() if row.partition(",")[0] in options.rows}
    answers = {row: answer(workload, inputs_of(workload)) for row, workload in chosen.items()}
    return _measured(answers, _among(("ndfuse.compile", *PEERS), options.engines))


def bandwidth(options):
    with fresh_process(OPENBLAS_NUM_THREADS="1") as call:
        for stream in probes.STREAMS:
            yield (stream,), call(probes.bandwidth, stream)


def threads(options):
    for count in sorted({min(1 << power, probes.THREADS) for power in range(probes.THREADS.bit_length() + 1)}):
        with fresh_process(NDFUSE_NUM_THREADS=str(count), OPENBLAS_NUM_THREADS=str(count)) as call:
            for row in _among(THREADED_ROWS, options.rows):
                yield (row, str(count)), call(measure_row, "ndfuse.compile", row, wanted(row))


def sizes(options):
    for engine in _among((*OURS, "numpy"), options.engines):
        with fresh_process() as call:
            for row in _among(probes.SIZED_OPERANDS, options.rows):
                for power in range(2, options.largest + 1):
                    yield (row, str(power), engine), call(probes.measure_size, engine, row, 10**power)


def memory(options):
    for engine in _among(("ndfuse", "numpy"), options.engines):
        # With a fixed threshold, glibc returns freed arrays to the system, and cannot hide a peak by reusing them.
        with fresh_process(MALLOC_MMAP_THRESHOLD_="65536") as call:
            for row in _among(SETS["main"].WORKLOADS, options.rows):
                yield (row, engine), call(probes.peak_memory, engine, row)


def costs(options):
    with fresh_process() as call:
        yield ("ndfuse",), call(probes.fixed_costs)


PARTS = {part.__name__: part for part in (bandwidth, rows, variants, threads, sizes, memory, costs)}


def _listed(known, groups, text):
    names = [name for word in text.split(",") for name in groups.get(word, [word])]
    if unknown := [name for name in names if name not in known]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join([*groups, *known])}")
    return names


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, known, groups in (
        ("--parts", PARTS, {}),
        ("--rows", WORKLOADS, {name: module.WORKLOADS for name, module in SETS.items()}),
        ("--engines", OURS + PEERS, {"ours": OURS, "peers": PEERS}),
    ):
        described = f"some of {', '.join([*groups, *known])}, with commas between them (default: all)"
        parser.add_argument(option, type=partial(_listed, known, groups), default=list(known), help=described)
    parser.add_argument("--largest", type=int, default=8, help="the power of ten at which the sizes end")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the JSON file to merge into")
    return parser.parse_args()


def earlier_results(path):
    machine = probes.machine()
    if path.exists():
        results = json.loads(path.read_text())
        if results["machine"] == machine:
            return results
        print(f"{path} is from another machine or other versions, and is started afresh")
    return {"machine": machine}


def main():
    options = parse()
    results, failed, start = earlier_results(options.results), False, time.perf_counter()
    for part in options.parts:
        for keys, measurement in PARTS[part](options):
            table = results.setdefault(part, {})
            for key in keys[:-1]:
                table = table.setdefault(key, {})
            table[keys[-1]] = measurement
            options.results.write_text(json.dumps(results, indent=1) + "\n")
            failed |= "failure" in measurement and keys[-1] not in PEERS
            shown = f"{measurement['seconds'] * 1e3:.4g} ms" if "seconds" in measurement else measurement
            print(f"[{time.perf_counter() - start:3.0f} s] {part} {' '.join(keys)}: {shown}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
