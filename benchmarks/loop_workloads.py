"""Loops as people write them for Numba. Each entry of `PROGRAMS` is a function, and what makes its arguments."""

import math

import numpy as np


def accelerations(position, mass, out):
    n = len(mass)
    for i in range(n):
        ax = ay = az = 0.0
        for j in range(n):
            dx, dy = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            squared = dx * dx + dy * dy + dz * dz + 1e-3
            pull = mass[j] / (squared * math.sqrt(squared))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az
    return out


def escape_times(height, width, limit):
    counts = np.zeros((height, width), np.int32)
    for row in range(height):
        for column in range(width):
            c, z, n = complex(column / width * 3 - 2, row / height * 2 - 1), 0j, 0
            while n < limit and z.real * z.real + z.imag * z.imag < 4:
                z = z * z + c
                n += 1
            counts[row, column] = n
    return counts


def edit_distance(a, b):
    last, row = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i, x in enumerate(a):
        row[0] = i + 1
        for j, y in enumerate(b):
            row[j + 1] = min(last[j + 1] + 1, row[j] + 1, last[j] + (x != y))
        last, row = row, last
    return last[-1]


def diffuse(u, steps):
    v = u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = u[i, j] + 0.2 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])
        u, v = v, u
    return u


def tridiagonal(lower, diagonal, upper, right):
    n = len(right)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i], x[i] = upper[i] / pivot, (right[i] - lower[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def k_means(points, centres, rounds):
    for _ in range(rounds):
        sums, counts = np.zeros_like(centres), np.zeros(len(centres))
        for point in points:
            nearest = np.argmin(((centres - point) ** 2).sum(axis=1))
            sums[nearest] += point
            counts[nearest] += 1
        centres = sums / counts.reshape(-1, 1)
    return centres


def sieve(n):
    is_prime, p = np.ones(n, np.bool_), 2
    while p * p < n:
        if is_prime[p]:
            is_prime[p * p :: p] = False
        p += 1
    return is_prime.sum() - 2


def ising(spins, sites, chances):
    n = len(spins)
    for k in range(len(chances)):
        i, j = sites[k, 0], sites[k, 1]
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        cost = 2 * spins[i, j] * around
        if cost <= 0 or chances[k] < math.exp(-0.4 * cost):
            spins[i, j] = -spins[i, j]
    return spins


def product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def slope(s):
    return np.array([s[1], -0.1 * s[1] - np.sin(s[0])])


def pendulum(state, dt, steps):
    path = np.empty((steps, 2))
    for n in range(steps):
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        k4 = slope(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[n] = state
    return path


def insertion_sort(x):
    for i in range(1, len(x)):
        value, j = x[i], i - 1
        while j >= 0 and x[j] > value:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = value
    return x


def rolling_deviation(x, width):
    out = np.empty(len(x) - width)
    for i in range(len(out)):
        out[i] = x[i : i + width].std()
    return out


def longest_collatz(limit):
    longest = 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        longest = max(longest, steps)
    return longest


def distances(points):
    n = len(points)
    out = np.zeros((n, n))
    for i in range(n):
        for j in range(i):
            out[i, j] = out[j, i] = np.sqrt(np.sum((points[i] - points[j]) ** 2))
    return out


HELPERS = (slope,)
PROGRAMS = {
    accelerations: lambda r: (r.random((500, 3)), r.random(500), np.empty((500, 3))),
    escape_times: lambda r: (200, 300, 100),
    edit_distance: lambda r: (r.integers(0, 4, 600), r.integers(0, 4, 700)),
    diffuse: lambda r: (r.random((200, 200)), 10),
    tridiagonal: lambda r: (r.random(100_000), r.random(100_000) + 3, r.random(100_000), r.random(100_000)),
    k_means: lambda r: (r.random((5000, 4)), r.random((8, 4)), 5),
    sieve: lambda r: (5_000_000,),
    ising: lambda r: (r.choice([-1, 1], (64, 64)), r.integers(0, 64, (100_000, 2)), r.random(100_000)),
    product: lambda r: (r.random((100, 100)), r.random((100, 100))),
    pendulum: lambda r: (np.array([2.0, 0.0]), 0.01, 10_000),
    insertion_sort: lambda r: (r.random(2000),),
    rolling_deviation: lambda r: (r.random(10_000), 100),
    longest_collatz: lambda r: (20_000,),
    distances: lambda r: (r.random((300, 16)),),
}
