"""Long runs that must hold memory flat. Each prints its resident memory at ten points.

    python benchmarks/soak.py                      # all of them, at full length
    python benchmarks/soak.py kernels --scale 0.1

It reads /proc, and so needs Linux. The exit status is 1 if memory grew in the second half of a run.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ndfuse as nf

POINTS = 10
ALLOWED_GROWTH = 16 * 2**20

Soak = Callable[[], Iterator[object]]


def steps() -> Iterator[object]:
    """A stencil that nobody evaluates, through the compiler, with a running total."""
    with nf.config.override(eager_below=0):
        u, total = nf.zeros(1000), nf.zeros(())
        for step in count():
            u[1:-1] = 0.5 * (u[2:] + u[:-2]) + 1 / (step + 1)
            total = total + u[500]
            yield total


def small_steps() -> Iterator[object]:
    """Arrays that take the short paths, with a draw and a decision at each step."""
    generator, x = nf.random.default_rng(0), nf.zeros(16)
    while True:
        x[generator.integers(16)] += 1
        if x.max() > 100:
            x = x / 2
        yield x


def shapes() -> Iterator[object]:
    """Views, small and large, of a shape and offset that no earlier step has had. Some last for several calls."""
    store = nf.asarray(np.ones(2**17))
    for step in count():
        rows, columns, start = 2 + step % 199, 2 + step % 211, step // (199 * 211)
        x = store[start : start + rows * columns].reshape(rows, columns)
        for _ in range(5 if step % 8 == 0 else 1):
            y = (x[1:] * 2 + x[:-1]).max(axis=0)
        assert y[0] == 3
        yield y


def compiled_steps() -> Iterator[object]:
    """Gradient descent on state that a compiled function captures, at a rate that keeps changing."""
    weights, data = nf.zeros(32), nf.asarray(np.random.default_rng(0).standard_normal((64, 32)))

    @nf.compile
    def descend(rate: float) -> None:
        weights[...] -= rate * nf.grad(lambda w: nf.mean((nf.tanh(data @ w) - 0.5) ** 2))(weights)

    for step in count():
        yield descend(1 / (step + 10))


def views() -> Iterator[object]:
    """A stencil whose array moves to new memory at each step, while the program keeps a view from each."""
    u, rows = nf.zeros((256, 256)), []
    for step in count():
        u[1:-1] = 0.5 * (u[2:] + u[:-2]) + 1
        if step % 2:
            float(u[0, 0])  # after which a view takes the short path
        rows.append(u[5])
        yield float(rows[-1][0])


def kernels() -> Iterator[object]:
    """A kernel at each step that no earlier step has used, each checked against NumPy."""
    operations = ["add", "subtract", "multiply", "maximum", "minimum", "copysign"]
    programs = list(product(operations, repeat=6))
    random.Random(0).shuffle(programs)
    data = np.random.default_rng(0).standard_normal((7, 100))
    with nf.config.override(eager_below=0):
        ours = [nf.asarray(row) for row in data]
        for names in programs:
            got, want = ours[0], data[0]
            for k, name in enumerate(names, 1):
                got, want = getattr(nf, name)(got, ours[k]), getattr(np, name)(want, data[k])
            np.testing.assert_array_equal(np.asarray(got), want)
            yield got


LENGTHS: dict[Soak, int] = {
    steps: 10**6,
    small_steps: 10**6,
    shapes: 10**6,
    compiled_steps: 10**6,
    views: 10_000,
    kernels: 20_000,
}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def run(soak: Soak, length: int) -> bool:
    """Whether memory stayed flat. It can rise and fall, so the highest points of the two halves are compared."""
    running, stride, readings, start = soak(), max(length // POINTS, 1), [], time.process_time()
    print(f"{soak.__name__}: {soak.__doc__}")
    for point in range(1, POINTS + 1):
        for _ in islice(running, stride):
            pass
        readings.append(resident_bytes())
        seconds = time.process_time() - start
        print(f"  {point * stride:>9,} steps  {readings[-1] / 2**20:7.1f} MiB  {seconds:7.1f} s of CPU", flush=True)
    growth = max(readings[POINTS // 2 :]) - max(readings[: POINTS // 2])
    print(f"  {growth / 2**20:+.1f} MiB in the second half")
    return growth <= ALLOWED_GROWTH


def main() -> int:
    soaks = {soak.__name__: soak for soak in LENGTHS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("soak", nargs="?", choices=soaks)
    parser.add_argument("--scale", type=float, default=1.0, help="of each run's length")
    options = parser.parse_args()
    if options.soak is None:  # a process for each, so that none grows into memory that another has freed
        return max(subprocess.call([sys.executable, __file__, name, f"--scale={options.scale}"]) for name in soaks)
    soak = soaks[options.soak]
    with TemporaryDirectory() as folder, nf.config.override(cache_dir=folder):
        return 0 if run(soak, round(LENGTHS[soak] * options.scale)) else 1


if __name__ == "__main__":
    sys.exit(main())
