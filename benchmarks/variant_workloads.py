"""The main set's programs in other shapes and dtypes: small, narrow, wide, and with sides that are powers of two."""

from functools import partial

import main_workloads
import numpy as np
from gpu_workloads import workloads

# For each program: a dtype, and the shapes of its inputs.
_CASES = {
    "pi": [("f4", 50_000, 50_000), ("f4", 10**6, 10**6), ("f8", 6 * 10**6, 6 * 10**6)],
    "life": [("f4", (100, 100)), ("f4", (20_000, 20)), ("f8", (700, 700))],
    "black_scholes": [("f4", *[30_000] * 3), ("f8", *[10**6] * 3)],
    "haversine": [("f4", *[3 * 10**6] * 4)],
    "triad": [("f4", *[10**5] * 3), ("f4", *[2 * 10**6] * 3), ("f8", *[700_000] * 3)],
    "softmax": [("f4", (400_000, 10)), ("f4", (100_000, 32)), ("f4", (64, 50_257)), ("f8", (20_000, 100))],
    "standardise": [("f4", (200_000, 7)), ("f4", (4096, 2048)), ("f8", (30, 100_000))],
    "jacobi": [("f4", (256, 256)), ("f4", (30_000, 30)), ("f4", (2500, 2500)), ("f8", (1024, 1024))],
    "nearest": [("f4", (20, 24), (50_000, 24)), ("f4", (4000, 128), (100, 128)), ("f8", (100_000, 3), (20, 3))],
    "nbody": [("f4", (3000, 2), 3000), ("f8", (1000, 3), 1000)],
    "transpose_add": [
        ("f4", (300, 500), (500, 600)),
        ("f4", (2048, 2048), (2048, 4096)),
        ("f8", (1000, 1000), (1000, 2000)),
    ],
    "dense_layer": [
        ("f4", (4, 2048), (2048, 2048), 2048),
        ("f4", (128, 128), (128, 128), 128),
        ("f4", (20_000, 64), (64, 32), 32),
        ("f8", (1200, 1200), (1200, 1200), 1200),
    ],
    "tiny": [("f8", 3, 3), ("f4", 4096, 4096)],
}


def _inputs(program, dtype, shapes, rng):
    """The program's own numbers, drawn at random into other shapes."""
    usual = workloads(scale=0.01)[program].inputs(rng)
    return tuple(rng.choice(x.ravel(), shape).astype(dtype) for x, shape in zip(usual, shapes, strict=True))


def _variant(program, dtype, *shapes):
    usual, sides = main_workloads.WORKLOADS[program], "×".join(map(str, np.atleast_1d(shapes[0])))
    tolerance = usual.tolerance if dtype == "f8" else max(usual.tolerance, 1e-4)
    inputs = partial(_inputs, program, dtype, shapes)
    return f"{program}, {np.dtype(dtype)} {sides}", usual._replace(inputs=inputs, tolerance=tolerance)


WORKLOADS = dict(_variant(program, *case) for program, cases in _CASES.items() for case in cases)
