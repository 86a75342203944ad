"""Black-Scholes prices over the chunks of a Dask array: ndfuse's chunks beside NumPy's, on one cluster.

python benchmarks/chunks.py [--options 24000000] [--chunk 2000000] [--dtype float64] [--workers 2]

Each side is timed from the call that builds the graph until all prices are in the workers' memory.
"""

import argparse
from time import perf_counter, process_time

import dask.array as da
import numpy as np
import scipy.special
from distributed import Client, wait

import ndfuse as nf

RATE, VOLATILITY = 0.02, 0.3
ROUNDS = 5
TARGET = 3


def prices(spot, strike, years, erf):
    """Of European calls."""

    def normal_cdf(x):
        return 0.5 + 0.5 * erf(x * 0.5**0.5)

    spread = VOLATILITY * np.sqrt(years)
    d1 = (np.log(spot / strike) + (RATE + VOLATILITY**2 / 2) * years) / spread
    discounted = strike * np.exp(-RATE * years)
    return spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)


def with_dask_operators(inputs, erf):
    return prices(*inputs, lambda x: x.map_blocks(erf))


def with_map_blocks(inputs, erf):
    return da.map_blocks(prices, *inputs, erf=erf)


def cpu_seconds(client):
    """Of the workers, and of this process, which has the scheduler."""
    return process_time() + sum(client.run(process_time).values())


def timed(client, build, inputs, erf):
    """The wall and CPU seconds of one computation."""
    cpu, start = cpu_seconds(client), perf_counter()
    result = build(inputs, erf).persist()
    wait(result)
    seconds = perf_counter() - start, cpu_seconds(client) - cpu
    client.cancel(result)  # or the next round would find it computed
    return seconds


def check(ours, theirs):
    assert isinstance(ours.blocks[0].compute(), nf.Array)
    error = float(abs(ours.to_backend("numpy") - theirs).max().compute())
    assert error < 1000 * np.finfo(theirs.dtype).eps, f"the prices differ by {error}"  # prices reach about 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--options", type=int, default=24_000_000)
    parser.add_argument("--chunk", type=int, default=2_000_000)
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with Client(n_workers=arguments.workers, host="127.0.0.1", dashboard_address=None) as client:
        rng = da.random.default_rng(0)
        theirs = [
            rng.uniform(*span, arguments.options, chunks=arguments.chunk).astype(arguments.dtype).persist()
            for span in ((5, 30), (1, 100), (0.25, 10))
        ]
        ours = [x.to_backend("ndfuse").persist() for x in theirs]
        wait([*theirs, *ours])
        sides = (theirs, scipy.special.erf), (ours, nf.special.erf)
        print(f"{'':20}{'NumPy':>9}{'ndfuse':>9}{'ratio':>7}{'by CPU time':>13}   (target: {TARGET})")
        for build in (with_dask_operators, with_map_blocks):
            check(*(build(*side) for side in reversed(sides)))
            rounds = [[timed(client, build, *side) for side in sides] for _ in range(ROUNDS)]
            (numpy_wall, numpy_cpu), (wall, cpu) = np.min(rounds, axis=0)
            ratios = f"{numpy_wall / wall:7.1f}{numpy_cpu / cpu:13.1f}"
            print(f"{build.__name__:20}{numpy_wall:8.3f}s{wall:8.3f}s{ratios}")


if __name__ == "__main__":
    main()
