"""Python loops under `nf.compile`, beside the undecorated function and `numba.njit`. Numba must be installed."""

import sys
from copy import deepcopy
from itertools import product
from statistics import geometric_mean
from time import perf_counter

import loop_workloads
import numba
import numpy as np

import ndfuse as nf


def timed(f, arguments, repeats):
    """The last result, the first call's time, and the best time."""
    times = []
    for _ in range(repeats):
        given = deepcopy(arguments)
        start = perf_counter()
        result = np.asarray(f(*given))
        times.append(perf_counter() - start)
    return result, times[0], min(times)


def copy(n, x, incx, y, incy):
    for i in range(n):
        y[i * incy] = x[i * incx]


def strided_copies():
    compiled = nf.compile(copy)
    for (incx, incy), n in product([(1, 1), (2, 3)], [10**3, 10**4, 10**5, 10**6, 4 * 10**6]):
        # A copy of a whole array would only be a renaming.
        x, y = nf.random.random(n * incx + 1), nf.zeros(2 * n * incy)
        times = {nf.blas.copy: [], compiled: []}
        for f in [*times] * 10:  # in turns, since the machine's speed drifts
            for _ in range(20):
                start = perf_counter()
                f(n, x, incx, y, incy)
                nf.eval(y)
                times[f].append(perf_counter() - start)
        best = [min(x) for x in times.values()]
        print(f"copy of {n} with strides {incx} and {incy}: {best[0] / best[1]:.2f}x nf.blas.copy")


def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.tril(a).sum()


def stencil(u):
    for _ in range(500):
        u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1]
    return (u * u).sum()


def swing(p):
    angle, speed, cost = p[0], 0.0, 0.0
    for _ in range(5000):
        speed -= 1e-3 * (p[1] * np.sin(angle) + p[2] * speed)
        angle += 1e-3 * speed
        cost += angle * angle
    return cost


def first_gradients():
    """Each beside the gradient of the undecorated function."""
    for f, x in ((cholesky, nf.eye(100) * 100 + 1), (stencil, nf.linspace(0, 1, 1000) ** 2), (swing, nf.ones(3))):
        wanted, _, plain = timed(nf.grad(f), [x], 2)
        for name, g in (("grad(compile(f))", nf.grad(nf.compile(f))), ("compile(grad(f))", nf.compile(nf.grad(f)))):
            got, first, best = timed(g, [x], 9)
            np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)
            print(f"{f.__name__}, {name}: {first:.2f} s at first, then {1e3 * best:.1f} ms, {plain / best:.0f}x")


def main():
    for helper in loop_workloads.HELPERS:
        numba.extending.register_jitable(helper)
    ratios = []
    print(f"{'':20}{'Python':>9}{'Numba':>9}   first call, and Numba's")
    for f, arguments_from in loop_workloads.PROGRAMS.items():
        if sys.argv[1:] and f.__name__ not in sys.argv:
            continue
        arguments = arguments_from(np.random.default_rng(0))
        wanted, _, plain = timed(f, arguments, 1)
        _, their_first, theirs = timed(numba.njit(f), arguments, 15)
        got, first, ours = timed(nf.compile(f), arguments, 15)
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)
        ratios.append((plain / ours, theirs / ours))
        print(f"{f.__name__:20}{plain / ours:8.0f}x{theirs / ours:8.2f}x   {first:.2f} s, {their_first:.2f} s")
    python, rival = map(geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':20}{python:8.0f}x{rival:8.2f}x")
    strided_copies()
    first_gradients()


if __name__ == "__main__":
    main()
