"""Time loops over single elements and short slices against NumPy. Exit with 1 if one takes over 10 times as long."""

import argparse
import sys
import time

import numpy as np

import ndfuse as nf

LIMIT = 10
STEPS = 5000
LOOPS = {}


def loop(*shape):
    """Register a loop over an array of this shape. The array is a fresh result, and pending if it is large."""

    def register(function):
        LOOPS[function.__name__] = function, shape
        return function

    return register


@loop(STEPS)
def read_elements(xp, x):
    for i in range(STEPS):
        last = x[i]
    return last


@loop(STEPS)
def write_elements(xp, x):
    for i in range(STEPS):
        x[i] = 0.5
    return x


@loop(STEPS)
def iterate_and_branch(xp, x):
    total = 0.0
    for value in x:
        if value > 0.5:
            total += value
    return total


@loop(STEPS)
def recurrence(xp, x):
    for i in range(1, STEPS):
        x[i] = 0.5 * x[i - 1] + x[i] ** 2 / 4
    return x


@loop(STEPS)
def scalar_functions(xp, x):
    for i in range(STEPS):
        x[i] = xp.sqrt(abs(x[i])) + xp.exp(-x[i]) * max(x[i], 0.5)
    return x


@loop(70, 70)
def chained_indices(xp, x):
    for i in range(70):
        for j in range(70):
            x[i][j] += x[j][i]
    return x


@loop(STEPS)
def elements_as_indices(xp, x):
    counts = xp.zeros(10, dtype=int)
    for digit in (x * 9).astype(int):
        counts[digit] += 1
    return counts


@loop(STEPS + 8)
def short_slices(xp, x):
    for i in range(STEPS):
        x[i : i + 4] += 0.1 * x[i + 4 : i + 8]
    return x


@loop(STEPS + 8)
def short_reductions(xp, x):
    for i in range(STEPS):
        x[i] = xp.dot(x[i : i + 8], x[i : i + 8]) / xp.sum(x[i : i + 8]) - x[i : i + 8].min() / 2
    return x


@loop(3)
def three_vectors(xp, x):
    for _ in range(STEPS):
        x = x + 0.01 * xp.array([x[1], -x[0], 0.0]) / xp.linalg.norm(x)
    return x


@loop(8)
def first_view_of_a_result(xp, x):
    for _ in range(STEPS):
        last = (x * 2)[1:]
    return last


@loop(8)
def fill_a_fresh_array(xp, x):
    for _ in range(STEPS):
        last = xp.zeros(8)
        last[1:] = x[:-1]
    return last


@loop(4, 4)
def reshape_and_transpose(xp, x):
    for _ in range(STEPS):
        x = (x.T * 0.5).reshape(2, 8).ravel().reshape(4, 4) + 0.25
    return x


@loop(16)
def short_masks(xp, x):
    for _ in range(STEPS):
        x[x > 0.9] = 0.1
        x += x[x < 0.5].size * 0.001
    return x


@loop(STEPS, 8)
def swap_rows(xp, x):
    for i in range(1, STEPS):
        x[[i - 1, i]] = x[[i, i - 1]]
    return x


@loop(1000, 1000)
def elements_of_a_large_array(xp, x):
    for i in range(1, 999):
        for j in range(1, 11):
            x[i, j] = (x[i - 1, j] + x[i, j + 1]) / 2
    return x


@loop(STEPS, 100)
def rows_of_a_large_array(xp, x):
    for row in x:
        row -= row.mean()
    return x


@loop(100, STEPS)
def columns_of_a_large_array(xp, x):
    for j in range(1, STEPS):
        x[:, j] = 0.5 * (x[:, j] + x[:, j - 1])
    return x


@loop(200, 40_000)
def long_rows(xp, x):
    for i in range(1, len(x)):
        x[i] = 0.5 * (x[i] + x[i - 1])
    return x


@loop(40_000)
def elements_between_whole_array_steps(xp, x):
    for _ in range(500):
        x = x * 0.5 + 0.25
        x[0] = x[1]
    return x


@loop(250, 250)
def shrinking_blocks(xp, x):
    x += 250 * xp.eye(250)
    for k in range(249):
        x[k + 1 :, k] /= x[k, k]
        x[k + 1 :, k + 1 :] -= xp.outer(x[k + 1 :, k], x[k, k + 1 :])
    return x


@loop(80_000)
def shrinking_slices(xp, x):
    for start in range(0, 80_000, 80):
        x[start] = x[start:].max() - x[start:].mean()
    return x


def timed(xp, function, shape):
    x = xp.asarray(np.random.default_rng(0).random(shape)) * 1.0
    start = time.perf_counter()
    result = np.asarray(function(xp, x))
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the loops to time (default: all)")
    parser.add_argument("--repeats", type=int, default=7, help="runs in each library, of which the quickest counts")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(LOOPS)):
        parser.error(f"cannot time {', '.join(unknown)}; the loops are {', '.join(LOOPS)}")

    print("| loop | NumPy (ms) | ndfuse (ms) | ratio |\n|---|--:|--:|--:|")
    worst = 0.0
    for name in arguments.names or LOOPS:
        theirs = ours = float("inf")
        for _ in range(arguments.repeats):
            (numpy_time, want), (our_time, got) = timed(np, *LOOPS[name]), timed(nf, *LOOPS[name])
            theirs, ours = min(theirs, numpy_time), min(ours, our_time)
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, err_msg=name)
        worst = max(worst, ours / theirs)
        print(f"| {name.replace('_', ' ')} | {theirs * 1e3:.2f} | {ours * 1e3:.2f} | {ours / theirs:.1f} |", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
