"""Fourier transforms beside NumPy's, and SciPy's and PyTorch's on as many threads as ours.

python benchmarks/fourier.py
"""

import statistics
from functools import partial
from timeit import repeat

import numpy as np
import scipy.fft
import torch

import ndfuse as nf

CALLS = [
    ("fft2", (400, 400), "complex128"),
    ("fft2", (1024, 1024), "complex64"),
    ("rfft2", (1024, 1024), "float64"),
    ("fftn", (128, 128, 128), "complex128"),
    ("rfft", (2000, 512), "float32"),
    ("fft", (1 << 20,), "complex128"),
    ("irfft", (500_001,), "complex128"),
]


def milliseconds(call):
    return min(repeat(call, number=5, repeat=8)) / 5 * 1e3


def ours(name, x):
    return nf.eval(getattr(nf.fft, name)(x))


def main():
    rng, threads, speedups = np.random.default_rng(0), nf.config.num_threads, []
    torch.set_num_threads(threads)
    print("| ms | ndfuse | NumPy | SciPy | PyTorch | speedup |\n| --- | --: | --: | --: | --: | --: |")
    for name, shape, dtype in CALLS:
        x = (rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if "complex" in dtype else 0)).astype(dtype)
        want = getattr(np.fft, name)(x)
        error = np.linalg.norm(np.asarray(getattr(nf.fft, name)(x)) - want) / np.linalg.norm(want)
        assert error < 10 * np.finfo(dtype).eps, (name, error)
        times = [
            milliseconds(partial(ours, name, nf.asarray(x))),
            milliseconds(partial(getattr(np.fft, name), x)),
            milliseconds(partial(getattr(scipy.fft, name), x, workers=threads)),
            milliseconds(partial(getattr(torch.fft, name), torch.from_numpy(x))),
        ]
        speedups.append(min(times[1:]) / times[0])
        label = f"`{name}`, {' × '.join(f'{n:,}' for n in shape)} {dtype}"
        print(f"| {label} | {' | '.join(f'{t:.3g}' for t in times)} | {speedups[-1]:.2f}× |")
    print(f"| **geometric mean** | | | | | **{statistics.geometric_mean(speedups):.2f}×** |")


if __name__ == "__main__":
    main()
