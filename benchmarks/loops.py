"""One turn of a compiled `scan`, beside the same loop in Numba, in nanoseconds of CPU time.

python benchmarks/loops.py
"""

from time import process_time

import numba
import numpy as np

import ndfuse as nf

ROUNDS = 15


def cost_of_flip(spins, i, j):
    side = len(spins)
    return 2 * spins[i, j] * (spins[(i + 1) % side, j] + spins[i - 1, j] + spins[i, (j + 1) % side] + spins[i, j - 1])


def metropolis(rng, side):
    """Sweeps of an Ising lattice near its critical temperature, with the random numbers drawn beforehand."""
    beta, turns, native_cost = 0.4, 400_000, numba.njit(cost_of_flip, inline="always")

    def step(spins, proposal):
        i, j, chance = proposal
        spins[i, j] = nf.where(chance < nf.exp(-beta * cost_of_flip(spins, i, j)), -spins[i, j], spins[i, j])
        return spins, None

    def loop(spins, rows, columns, chances):
        spins = spins.copy()
        for k in range(len(chances)):
            i, j = rows[k], columns[k]
            if chances[k] < np.exp(-beta * native_cost(spins, i, j)):
                spins[i, j] = -spins[i, j]
        return spins

    arguments = rng.choice([-1, 1], (side, side)), *rng.integers(0, side, (2, turns)), rng.random(turns)
    return lambda spins, *proposals: nf.scan(step, spins, proposals)[0], loop, arguments


def recurrence(rng):
    """A noisy logistic map, whose last value is kept."""

    def loop(noise):
        x = 0.5
        for kick in noise:
            x = 3.5 * x * (1 - x) + kick
        return x

    def scanned(noise):
        return nf.scan(lambda x, kick: (3.5 * x * (1 - x) + kick, None), 0.5, noise)[0]

    return scanned, loop, (rng.uniform(-0.01, 0.01, 1_000_000),)


def network(rng, units):
    """A recurrent layer in float32, with all its states kept. Numba gets plain loops, which it may vectorise."""

    def scanned(weights, inputs):
        def step(state, x):
            state = nf.tanh(weights @ state + x)
            return state, state

        return nf.scan(step, nf.zeros_like(inputs[0]), inputs)[1]

    def loop(weights, inputs):
        states, state, columns = np.empty_like(inputs), np.zeros_like(inputs[0]), weights.T.copy()
        for k in range(len(inputs)):
            total = states[k]
            total[:] = inputs[k]
            for j in range(len(state)):
                for i in range(len(state)):
                    total[i] += columns[j, i] * state[j]
            for i in range(len(state)):
                total[i] = np.tanh(total[i])
            state = total
        return states

    weights = rng.standard_normal((units, units), np.float32) / (2 * units**0.5)
    return scanned, loop, (weights, rng.standard_normal((10_000, units), np.float32))


def seconds(function, arguments):
    start = process_time()
    np.asarray(function(*arguments))
    return process_time() - start


def main():
    rng = np.random.default_rng(0)
    workloads = {
        "Metropolis, 64 x 64": metropolis(rng, 64),
        "Metropolis, 250 x 250": metropolis(rng, 250),
        "scalar recurrence": recurrence(rng),
        "RNN, 16 units": network(rng, 16),
        "RNN, 64 units": network(rng, 64),
    }
    print(f"{'ns a turn':24}{'numba':>10}{'ndfuse':>10}{'compile':>10}{'compile / numba':>17}")
    for name, (scanned, loop, arguments) in workloads.items():
        ours = [nf.asarray(x) for x in arguments]
        engines = (numba.njit(loop), arguments), (scanned, ours), (nf.compile(scanned, strict=True), ours)
        want, *results = (np.asarray(function(*given)) for function, given in engines)
        for result in results:
            np.testing.assert_allclose(result, want, atol=1e-5)
        times = np.min([[seconds(*engine) for engine in engines] for _ in range(ROUNDS)], axis=0)
        cells = "".join(f"{cell:10.1f}" for cell in times / len(arguments[-1]) * 1e9)
        print(f"{name:24}{cells}{times[2] / times[0]:17.2f}")


if __name__ == "__main__":
    main()
