"""Time inference from ONNX files beside onnxruntime, with as many threads for each.

    python benchmarks/onnx_models.py resnet18.onnx all-MiniLM-L6-v2.onnx

A model with a variable length meets each of `--lengths` in turn, and any variable batch has one example. Each time is
the mean over those inputs, in the quickest round. The engines take turns, and their answers must agree.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

LENGTHS = [9, 14, 23, 11, 37, 18, 64, 27, 12, 45, 128, 16, 31, 21, 90, 7]
CALLS = 8  # in a round, at the least
PAUSE = 0.1  # seconds, in which the other engine's threads stop spinning


def example(port, length, rng):
    shape = [n if isinstance(n, int) else length if axis else 1 for axis, n in enumerate(port.shape)]
    if port.dtype.kind == "f":
        return rng.random(shape).astype(port.dtype)
    return rng.integers(0, 1000, shape, port.dtype) if port.name == "input_ids" else np.ones(shape, port.dtype)


def one_round(call, feeds):
    """The mean seconds of a call, and the last results."""
    time.sleep(PAUSE)
    start = time.perf_counter()
    for feed in feeds:
        results = call(feed)
    return (time.perf_counter() - start) / len(feeds), results


def as_list(results):
    return list(map(np.asarray, results if isinstance(results, tuple) else [results]))


def measure(path, lengths, rounds):
    """For each engine, the seconds of a call in the first round and in the quickest."""
    import onnxruntime

    import ndfuse as nf

    settings, graph, rng = onnxruntime.SessionOptions(), nf.Graph.from_onnx(path), np.random.default_rng(0)
    settings.intra_op_num_threads = nf.config.num_threads
    session, compiled = onnxruntime.InferenceSession(path, settings), nf.compile(graph)
    varies = any(not isinstance(n, int) for port in graph.inputs for n in port.shape[1:])
    feeds = [{x.name: example(x, n, rng) for x in graph.inputs} for n in (lengths if varies else [1] * CALLS)]
    engines = {
        "ndfuse": lambda feed: as_list(graph(**feed)),
        "ndfuse.compile": lambda feed: as_list(compiled(**feed)),
        "onnxruntime": lambda feed: session.run(None, feed),
    }
    seconds, answers = {engine: [] for engine in engines}, {}
    for _ in range(rounds):
        for engine, call in engines.items():
            mean, answers[engine] = one_round(call, feeds)
            seconds[engine].append(mean)
    for engine, results in answers.items():
        for found, wanted in zip(results, answers["onnxruntime"], strict=True):
            np.testing.assert_allclose(found, wanted, 1e-3, 1e-4 * np.abs(wanted).max(), err_msg=f"{path}, {engine}")
    return {engine: (means[0] * len(feeds), min(means)) for engine, means in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--lengths", nargs="+", type=int, default=LENGTHS)
    parser.add_argument("--rounds", type=int, default=10)
    options, speedups = parser.parse_args(), []
    print("| ms (first round, s) | ndfuse | ndfuse.compile | onnxruntime | speedup | compiled |")
    print("| --- |" + " --: |" * 5)
    for path in options.models:
        with (
            tempfile.TemporaryDirectory() as cache,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            os.environ["NDFUSE_CACHE_DIR"] = cache
            cells = pool.submit(measure, path, options.lengths, options.rounds).result()
        speedups.append([cells["onnxruntime"][1] / cells[engine][1] for engine in ("ndfuse", "ndfuse.compile")])
        times = (f"{best * 1e3:.3g} ({first:.1f})" for first, best in cells.values())
        print("|", " | ".join([f"`{path.stem}`", *times, *(f"{x:.2f}×" for x in speedups[-1])]), "|", flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}×" for column in zip(*speedups, strict=True))
    print("| geometric mean | | | |", " | ".join(means), "|")


if __name__ == "__main__":
    main()
