"""Run, check and time one program on one engine. An engine is imported only by the process that uses it."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import main_workloads
import numpy as np
import second_workloads
import variant_workloads
from gpu_race import OURS, inputs_of, stepped

PEERS = ("numpy", "torch", "torch.compile", "jax.jit")
SETS = {"main": main_workloads, "second": second_workloads}
WORKLOADS = {row: workload for module in SETS.values() for row, workload in module.WORKLOADS.items()}
FEWEST_RUNS, ENOUGH_SECONDS = 3, 0.8  # a virtual machine can run at half speed for a third of a second


class Engine(NamedTuple):
    copy_in: Callable
    step: Callable
    wait: Callable = lambda arrays: None

    def resident(self, inputs):
        arrays = tuple(map(self.copy_in, inputs))
        self.wait(arrays)
        return arrays

    def run(self, arrays, steps):
        results = stepped(self.step, arrays, steps)
        self.wait(results)
        return results


def load(name, workload):
    if name == "numpy":
        return Engine(np.array, partial(workload.run, np))
    if name in OURS:
        import ndfuse as nf

        step = partial(workload.run, nf)
        return Engine(nf.array, step if name == "ndfuse" else nf.compile(step), lambda x: (nf.eval(*x), nf.sync()))
    if name == "jax.jit":
        import jax

        jax.config.update("jax_enable_x64", True)
        step = partial(workload.functional or workload.run, jax.numpy)
        return Engine(jax.numpy.array, jax.jit(step), jax.block_until_ready)
    import array_api_compat.torch as xp
    import torch

    step = partial(workload.run, xp)
    if name == "torch":
        return Engine(torch.tensor, step)
    torch.compiler.reset()  # or earlier rows count towards the limit on recompiling, past which it runs eagerly
    return Engine(torch.tensor, torch.compile(step, dynamic=False))


def answer(workload, inputs):
    engine = load("numpy", workload)
    return engine.run(engine.resident(inputs) if workload.functional else inputs, workload.steps)


def _norm(x):
    # np.linalg.norm would wake the threads of BLAS, which go on spinning during the next timing.
    return np.sqrt(np.einsum("i,i", x.ravel("K"), x.ravel("K"), dtype=float))


def check(results, wanted, tolerance):
    for got, want in zip(map(np.asarray, results), map(np.asarray, wanted), strict=True):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            raise ValueError(f"the answer is {got.dtype} {got.shape}, and NumPy's is {want.dtype} {want.shape}")
        if not (error := _norm(got - want) / _norm(want)) <= tolerance:
            raise ValueError(f"the answer differs from NumPy's by {error:.1e}")


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def median_seconds(function):
    times, total = [], 0.0
    while len(times) < FEWEST_RUNS or total < ENOUGH_SECONDS:
        times.append(timed(function)[0])
        total += times[-1]
    return statistics.median(times)


def measure(name, workload, inputs, wanted):
    """The first call's time, the median warm time, and the size of the inputs and results."""
    engine = load(name, workload)
    run = partial(engine.run, engine.resident(inputs), workload.steps)
    first, results = timed(run)
    check(results, wanted, workload.tolerance)
    del results
    if workload.functional:  # the first call has written to its inputs
        run = partial(engine.run, engine.resident(inputs), workload.steps)
    check(run(), wanted, workload.tolerance)  # a first call traces, and later ones take another path
    return {"first": first, "seconds": median_seconds(run), "bytes": sum(x.nbytes for x in (*inputs, *wanted))}


def measure_row(name, row, wanted):
    workload = (WORKLOADS | variant_workloads.WORKLOADS)[row]
    return measure(name, workload, inputs_of(workload), wanted)
