"""How the cost of recording, planning and compiling grows with the length of a program.

    python benchmarks/scaling.py
    python benchmarks/scaling.py chain stencil --operations 300 3000

Each figure is CPU time for a first call, or the first three of a compiled function, in a new process with an empty
kernel cache. The arrays are small, so that "recording", which is all the rest, has little arithmetic in it. Growth is
the ratio of the times per operation: 1 is linear.
"""

import argparse
import os
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import wraps
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import ndfuse as nf
from ndfuse._runtime import executable

SIDE = 32
CALLS = 3  # of a compiled function, which prepares its replays in the second and third
STAGES = "recording", "planning", "compiling"

Weights = list[nf.Array]


def chain(x: nf.Array, weights: Weights, operations: int) -> Any:
    for _ in range(operations // 2):
        x = nf.sqrt(x + 1)
    return x


def wide_sum(x: nf.Array, weights: Weights, operations: int) -> Any:
    terms = [x * k for k in range(operations // 2)]
    while len(terms) > 1:
        terms = [sum(terms[k + 1 : k + 2], terms[k]) for k in range(0, len(terms), 2)]
    return terms[0]


def stencil(x: nf.Array, weights: Weights, operations: int) -> Any:
    for _ in range(operations // 5):
        x[1:-1, 1:-1] = 0.25 * (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2])
    return x


def reductions(x: nf.Array, weights: Weights, operations: int) -> Any:
    """They are large enough to share passes."""
    x = nf.tile(x, (8, 4))
    return [nf.sum(x * k) for k in range(operations // 2)]


def small_writes(x: nf.Array, weights: Weights, operations: int) -> Any:
    rows = nf.zeros((operations // 2, SIDE), x.dtype)
    for k in range(operations // 2):
        rows[k] = x[k % SIDE] * k
    return rows


def mlp_gradient(x: nf.Array, weights: Weights, operations: int) -> Any:
    """A layer has three operations, five more on the way back, and two that update its weights in place."""

    def loss(weights: Weights) -> nf.Array:
        hidden = x
        for weight in weights:
            hidden = nf.tanh(hidden @ weight + 0.1)
        return nf.sum(hidden)

    for weight, gradient in zip(weights, nf.grad(loss)(weights), strict=True):
        weight -= 0.01 * gradient
    return weights


PROGRAMS = {f.__name__: f for f in (chain, wide_sum, stencil, reductions, small_writes, mlp_gradient)}


def measure(name: str, is_compiled: bool, operations: int) -> dict[str, float]:
    spent = Counter[str]()

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any) -> Any:
            start = time.process_time()
            result = function(*arguments)
            spent[stage] += time.process_time() - start
            return result

        return call

    def program(x: nf.Array, weights: Weights) -> Any:
        return PROGRAMS[name](x, weights, operations)

    def run() -> None:
        function = nf.compile(program, strict=True) if is_compiled else program
        for _ in range(CALLS if is_compiled else 1):
            nf.eval(function(x, weights))

    nf.config.eager_below, nf.config.num_threads = 0, 1
    x = nf.asarray(np.random.default_rng(0).random((SIDE, SIDE), "float32"))
    weights = [nf.asarray(np.eye(SIDE, dtype=x.dtype)) for _ in range(operations // 10 * (name == "mlp_gradient"))]
    nf.eval(nf.compile(nf.grad(lambda y: nf.sum(y @ y)))(x))  # imports, and the routines that all kernels share
    executable.Executable.__init__ = timed("planning", executable.Executable.__init__)
    executable.kernel_code.together = timed("compiling", executable.kernel_code.together)
    timed("all", run)()
    spent["recording"] = spent["all"] - spent["planning"] - spent["compiling"]
    return spent


def in_new_process(*arguments: Any) -> dict[str, float]:
    with TemporaryDirectory() as cache:
        os.environ["NDFUSE_CACHE_DIR"] = cache
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(measure, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS), help=", ".join(PROGRAMS))
    parser.add_argument("--operations", type=int, nargs=2, default=(1000, 10_000))
    options = parser.parse_args()
    few, many = options.operations
    print(
        f"| Seconds for {few:,} and {many:,} operations | {' | '.join(STAGES)} | growth |", "|---" * 5 + "|", sep="\n"
    )
    for name in options.programs:
        for is_compiled in (False, True):
            short, long = (in_new_process(name, is_compiled, operations) for operations in (few, many))
            cells = " | ".join(f"{short[stage]:.2f}, {long[stage]:.2f}" for stage in STAGES)
            growth = (long["all"] / many) / (short["all"] / few)
            print(f"| {name}{', compiled' * is_compiled} | {cells} | {growth:.1f} |", flush=True)


if __name__ == "__main__":
    main()
