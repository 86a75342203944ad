"""The weights of neighbouring samples, for a point that is a fraction `t` of the way between the middle two."""

from __future__ import annotations

from math import pi

from ndfuse import _numpy as ops
from ndfuse._array.array import Array


def linear(t: Array) -> list[Array]:
    return [1 - t, t]


def cosine(t: Array) -> list[Array]:
    return linear(0.5 - 0.5 * ops.cos(pi * t))


def lagrange(t: Array) -> list[Array]:
    outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    return [outer * (2 - t), inner * (t - 1), inner * -t, outer * (t + 1)]


def catmull_rom(t: Array) -> list[Array]:
    u = 1 - t
    return [-0.5 * t * u * u, 1 + t * t * (1.5 * t - 2.5), 1 + u * u * (1.5 * u - 2.5), -0.5 * u * t * t]
