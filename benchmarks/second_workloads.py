"""The race's second set: other programs of the main set's kinds, at other sizes and dtypes."""

import numpy as np
from gpu_workloads import Workload

DOUBLE_TOLERANCE = 1e-11


def planck(xp, wavelength, temperature):
    return 1.191e8 / (wavelength**5 * xp.expm1(14388.0 / (wavelength * temperature)))


def integer_hash(xp, keys):
    for multiplier in (0x2C1B3C6D, 0x297A2D39):
        keys = ((keys ^ (keys >> 15)) * multiplier) & 0x7FFFFFFF
    return keys % 1009


def luminance(xp, pixels, weights):
    return xp.sum(xp.astype(pixels, xp.float32) / 255 * weights, axis=-1)


def cosine(xp, a, b):
    return xp.sum(a * b, axis=1) / xp.sqrt(xp.sum(a * a, axis=1) * xp.sum(b * b, axis=1))


def rms_norm(xp, x, gain):
    return gain * x / xp.sqrt(xp.mean(x * x, axis=1, keepdims=True) + 1e-6)


def log_softmax(xp, scores):
    shifted = scores - xp.max(scores, axis=0)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=0))


def wave(xp, now, before):
    around = sum(xp.roll(now, shift, axis=axis) for axis in (0, 1) for shift in (-1, 1))
    return 2 * now - before + 0.2 * (around - 4 * now), now


def _diffused(u):
    inner = slice(1, -1)
    faces = u[2:, inner, inner] + u[:-2, inner, inner] + u[inner, 2:, inner] + u[inner, :-2, inner]
    return 0.4 * u[inner, inner, inner] + 0.1 * (faces + u[inner, inner, 2:] + u[inner, inner, :-2])


def diffusion(xp, u):
    u[1:-1, 1:-1, 1:-1] = _diffused(u)
    return u


def functional_diffusion(xp, u):
    return u.at[1:-1, 1:-1, 1:-1].set(_diffused(u))


def labels(xp, points, medians):
    return xp.argmin(xp.sum(xp.abs(points[:, None] - medians), axis=2), axis=1)


def lennard_jones(xp, places):
    offsets = places[:, None] - places
    inverse_sixth = 1 / (xp.sum(offsets * offsets, axis=2) + 0.5) ** 3
    return 4 * xp.sum(inverse_sixth * (inverse_sixth - 1), axis=1)


def channels_first(xp, planar, interleaved):
    return planar + 0.5 * xp.permute_dims(interleaved, (0, 3, 1, 2))


def attention(xp, queries, keys, values):
    scores = queries @ keys.mT * 0.125
    weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return (weights / xp.sum(weights, axis=-1, keepdims=True)) @ values


def lorenz(xp, x, y, z):
    return x + 0.02 * (y - x), y + 0.002 * (x * (28 - z) - y), z + 0.002 * (x * y - 8 / 3 * z)


def _gaussian(dtype, *shapes):
    return lambda rng: tuple(rng.standard_normal(shape, dtype) for shape in shapes)


def _single(run, *shapes, **options):
    return Workload(run, _gaussian(np.float32, *shapes), **options)


def _double(run, *shapes, **options):
    return Workload(run, _gaussian(np.float64, *shapes), tolerance=DOUBLE_TOLERANCE, **options)


def _spectrum(rng):
    return rng.uniform(0.3, 3, 3_000_000), rng.uniform(2000, 9000, 3_000_000)


def _image(rng):
    return rng.integers(256, size=(1800, 2400, 3), dtype=np.uint8), np.array([0.2126, 0.7152, 0.0722], np.float32)


WORKLOADS = {
    "planck": Workload(planck, _spectrum, tolerance=DOUBLE_TOLERANCE),
    "integer_hash": Workload(integer_hash, lambda rng: (rng.integers(1 << 31, size=5_000_000),), tolerance=0),
    "luminance": Workload(luminance, _image),
    "cosine": _single(cosine, (50_000, 300), (50_000, 300)),
    "rms_norm": _double(rms_norm, (12_000, 640), 640),
    "log_softmax": _single(log_softmax, (3000, 2500)),
    "wave": _double(wave, (700, 900), (700, 900), steps=15),
    "diffusion": _single(diffusion, (120, 130, 140), steps=10, functional=functional_diffusion),
    "labels": _double(labels, (80_000, 5), (24, 5))._replace(tolerance=0),
    "lennard_jones": _double(lennard_jones, (1700, 3)),
    "channels_first": _single(channels_first, (20, 48, 96, 96), (20, 96, 96, 48)),
    "attention": _single(attention, *[(48, 196, 64)] * 3),
    "lorenz": _double(lorenz, 200, 200, 200, steps=500),
}
MEMORY_BOUND = ("cosine", "rms_norm", "channels_first")
SMALL = "lorenz"
