"""Programs for the GPU race, written once for any Array API namespace. A scale of 1 suits a CPU."""

from collections.abc import Callable
from math import pi, sqrt
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    run: Callable  # of (xp, *arrays)
    inputs: Callable  # of a NumPy generator
    steps: int = 1  # each further step takes the results of the last
    functional: Callable | None = None  # `run` without assignment, for JAX
    tolerance: float = 1e-4  # of the error's norm, relative to the answer's


def quarter_circle(xp, u, v):
    return xp.mean(xp.astype(xp.sqrt(u * u + v * v) < 1, xp.float32)) * 4


def life(xp, cells):
    column = xp.roll(cells, -1, axis=0) + cells + xp.roll(cells, 1, axis=0)
    block = xp.roll(column, -1, axis=1) + column + xp.roll(column, 1, axis=1)
    return xp.astype(block == 3, xp.float32) + cells * xp.astype(block == 4, xp.float32)


def _normal_tail(xp, z):
    """Abramowitz and Stegun, 26.2.17."""
    t, series = 1 / (1 + 0.2316419 * xp.abs(z)), 0.0
    for coefficient in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153):
        series = (series + coefficient) * t
    beyond = series * xp.exp(z * z * -0.5) / sqrt(2 * pi)
    return xp.where(z < 0, 1 - beyond, beyond)


def option_prices(xp, price, strike, term, interest=0.02, volatility=0.3):
    spread, owed = xp.sqrt(term) * volatility, strike * xp.exp(term * -interest)
    middle = xp.log(price / owed) / spread
    buy = price * _normal_tail(xp, -middle - spread / 2) - owed * _normal_tail(xp, spread / 2 - middle)
    return buy, buy + owed - price


def great_circle(xp, north_a, east_a, north_b, east_b):
    up, across = xp.sin(0.5 * (north_b - north_a)), xp.sin(0.5 * (east_b - east_a))
    chord = up * up + xp.cos(north_a) * xp.cos(north_b) * across * across
    return xp.atan2(xp.sqrt(chord), xp.sqrt(1 - chord)) * 2


def triad(xp, x, y, z):
    return x * 2.0 + y * 3.0 * z


def softmax(xp, scores):
    weights = xp.exp(scores - xp.max(scores, axis=1, keepdims=True))
    return weights / xp.sum(weights, axis=1, keepdims=True)


def z_scores(xp, table):
    centred = table - xp.mean(table, axis=0)
    return centred / xp.std(table, axis=0)


def _relaxed(field):
    return (field[1:-1, 2:] + field[1:-1, :-2] + field[2:, 1:-1] + field[:-2, 1:-1]) * 0.25


def relax(xp, field):
    field[1:-1, 1:-1] = _relaxed(field)
    return field


def closest(xp, samples, codes):
    offsets = samples[:, None] - codes
    return xp.min(xp.sum(offsets * offsets, axis=2), axis=1)


def gravity(xp, places, masses):
    offsets = places - places[:, None]
    squares = 0.01 + xp.sum(offsets * offsets, axis=2)
    return xp.sum((masses / (xp.sqrt(squares) * squares))[..., None] * offsets, axis=1)


def pendulums(xp, angle, speed):
    speed = speed - 0.001 * speed - 0.01 * xp.sin(angle)
    return angle + speed * 0.01, speed


def _convolved(xp, images, filters):
    """Channels are last. The standard has no convolution, so each library that has one uses its own."""
    if xp.__name__ == "jax.numpy":
        from jax import lax

        return lax.conv_general_dilated(images, filters, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    if xp.__name__ in ("ndfuse", "array_api_compat.torch"):
        first = xp.permute_dims(images, (0, 3, 1, 2)), xp.permute_dims(filters, (3, 2, 0, 1))
        return xp.permute_dims(xp.nn.functional.conv2d(*first), (0, 2, 3, 1))
    rows, columns = (images.shape[1 + k] - filters.shape[k] + 1 for k in (0, 1))
    taps = np.ndindex(filters.shape[:2])
    return sum(xp.tensordot(images[:, i : i + rows, j : j + columns], filters[i, j], axes=1) for i, j in taps)


def convolution_layer(xp, images, filters, bias):
    return xp.clip(_convolved(xp, images, filters) + bias, 0, None)


def _drawn(draw, *shapes, dtype=np.float32):
    return lambda rng: tuple(draw(rng, shape).astype(dtype) for shape in shapes)


def _normal(*shapes):
    return _drawn(lambda rng, shape: rng.standard_normal(shape, np.float32), *shapes)


def _between(low, high, *shapes, dtype=np.float32):
    return _drawn(lambda rng, shape: rng.uniform(low, high, shape), *shapes, dtype=dtype)


def workloads(scale):
    """Each has `scale` times the elements, but for `tiny`, which measures the cost of a launch."""

    def many(count):
        return max(round(count * scale), 1)

    def side(count):
        return max(round(count * sqrt(scale)), 4)

    square, wide = (side(1024),) * 2, side(3000)
    return {
        "pi": Workload(quarter_circle, _between(0, 1, *[many(20_000_000)] * 2)),
        "life": Workload(life, _drawn(lambda rng, shape: rng.integers(2, size=shape), square), steps=20),
        "black_scholes": Workload(option_prices, _between(1, 10, *[many(4_000_000)] * 3)),
        "haversine": Workload(great_circle, _between(-1, 1, *[many(2_000_000)] * 4, dtype=float), tolerance=1e-12),
        "triad": Workload(triad, _normal(*[many(16_000_000)] * 3)),
        "softmax": Workload(softmax, _normal((many(8192), 1024))),
        "standardise": Workload(z_scores, _normal((many(200_000), 50))),
        "jacobi": Workload(relax, _normal((side(1500),) * 2), 20, lambda xp, x: x.at[1:-1, 1:-1].set(_relaxed(x))),
        "nearest": Workload(closest, _normal((many(50_000), 16), (64, 16))),
        "nbody": Workload(gravity, _between(0, 1, (side(2048), 3), side(2048))),
        "transpose_add": Workload(lambda xp, x, y: y[:, ::2] + x.T, _normal((wide, wide), (wide, 2 * wide))),
        "dense_layer": Workload(lambda xp, x, w, b: xp.tanh(0.03 * (x @ w) + b), _normal(square, square, square[0])),
        "tiny": Workload(pendulums, _normal(64, 64), steps=1000),
    }


def network_workloads(scale):
    """These go beyond the standard, and only the GPU race has them."""
    images = (max(round(4 * scale), 1), 58, 58, 64)
    return {"convolution": Workload(convolution_layer, _normal(images, (3, 3, 64, 64), 64))}
