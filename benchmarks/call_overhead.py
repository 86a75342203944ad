"""What one call of a small function costs: in NumPy, in ndfuse, and under `nf.compile`, guards included.

python benchmarks/call_overhead.py
"""

from functools import partial
from timeit import repeat

import numpy as np

import ndfuse as nf

CALLS, ROUNDS = 1000, 25


def pendulum(xp, convert):
    def step(x, v):
        v = v - 0.01 * xp.sin(x) - 0.001 * v
        return x + 0.01 * v, v

    return step, (convert(np.ones(64, np.float32)), convert(np.ones(64, np.float32)))


def branch(xp, convert):
    def step(x):
        y = xp.tanh(x) * 2 + 1
        return y / y.sum() if y.max() > 1 else y

    return step, (convert(np.ones(64)),)


def captured_state(xp, convert):
    mean, spread = xp.zeros(64), xp.zeros(64)

    def step(x):
        mean[...] = 0.9 * mean + 0.1 * x
        spread[...] = 0.9 * spread + 0.1 * (x - mean) ** 2

    return step, (convert(np.ones(64)),)


def written_argument(xp, convert):
    def step(u):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])

    return step, (convert(np.ones(64)),)


def two_layers(xp, convert):
    first, second = xp.ones((16, 32)), xp.ones((32, 4))
    return lambda x: xp.tanh(xp.tanh(x @ first + 1) @ second + 1), (convert(np.ones((8, 16))),)


def random_draw(xp, convert):
    generator = xp.random.default_rng(0)
    return lambda x: x + 0.1 * generator.standard_normal(64), (convert(np.ones(64)),)


def main():
    engines = {
        "numpy": (np, np.array, lambda f: f),
        "ndfuse": (nf, nf.asarray, lambda f: f),
        "compile": (nf, nf.asarray, nf.compile),
        "compile, NumPy in": (nf, np.array, nf.compile),
    }
    print(f"{'microseconds a call':20}" + "".join(f"{name:>19}" for name in engines))
    for workload in (pendulum, branch, captured_state, written_argument, two_layers, random_draw):
        cells = []
        for xp, convert, decorate in engines.values():
            function, arguments = workload(xp, convert)
            cells.append(min(repeat(partial(decorate(function), *arguments), number=CALLS, repeat=ROUNDS)) / CALLS)
        print(f"{workload.__name__:20}" + "".join(f"{cell * 1e6:19.1f}" for cell in cells))


if __name__ == "__main__":
    main()
