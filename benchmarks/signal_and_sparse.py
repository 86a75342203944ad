"""Calls of `signal` and `sparse` beside SciPy's, in milliseconds: the best of several rounds.

python benchmarks/signal_and_sparse.py [--cpu-time] [words that a row's name must have]
"""

import argparse
import time
from functools import partial

import numpy as np
import scipy.ndimage
import scipy.signal
import scipy.sparse

import ndfuse as nf

ROUNDS = 5


def signal_rows(rng):
    """Each row's name, and its call in ndfuse and in SciPy."""

    def row(name, function, *arrays, **options):
        ours = partial(getattr(nf.signal, function), *map(nf.asarray, arrays), **options)
        return f"{function}, {name}", ours, partial(getattr(scipy.signal, function), *arrays, **options)

    line, picture = rng.normal(size=1 << 20), rng.random((1024, 1024), "float32")
    yield row("uint8 1024² by 3²", "convolve", (picture > 0.5).astype("uint8"), np.ones((3, 3), "uint8"), mode="same")
    for side in (5, 11, 31):
        yield row(f"float32 1024² by {side}²", "convolve", picture, rng.random((side, side), "float32"), mode="same")
    yield row("1024² by 5², symm", "convolve2d", picture, rng.random((5, 5), "float32"), mode="same", boundary="symm")
    for taps in (9, 63, 300, 4095):
        yield row(f"2²⁰ by {taps}", "convolve", line, rng.normal(size=taps))
    yield row("2²⁰ by 255", "fftconvolve", line, rng.normal(size=255))
    yield row("2²⁰, 32 taps", "lfilter", rng.normal(size=32), np.ones(1), line)
    for order in (2, 8, 14):
        yield row(f"2²⁰, order {order}", "lfilter", *scipy.signal.butter(order, 0.4), line)
    yield row("64 × 2¹⁴, order 4", "lfilter", *scipy.signal.butter(4, 0.4), line.reshape(64, -1))
    for sections in (4, 8):
        yield row(f"2²⁰, {sections} sections", "sosfilt", scipy.signal.butter(2 * sections, 0.4, output="sos"), line)
    yield row("2²⁰, order 4", "filtfilt", *scipy.signal.butter(4, 0.4), line)
    yield row("2²⁰, 5 wide", "medfilt", line, kernel_size=5)
    points = rng.uniform(0, 1023, (2, 1 << 20)).astype("float32")
    ours = partial(nf.signal.interp2d, *map(nf.asarray, (picture, *points)))
    yield "interp2d, 2²⁰ points", ours, partial(scipy.ndimage.map_coordinates, picture, points, order=1)
    window = scipy.signal.get_window("hann", 512)
    ours = partial(nf.signal.stft, nf.asarray(line), 512, window=nf.asarray(window))
    yield "stft, 2²⁰ by 512", ours, partial(scipy.signal.stft, line, window=window, nperseg=512, noverlap=384)


def sparse_rows(rng, side=100_000):
    entries, other = (scipy.sparse.random_array((side, side), density=20 / side, rng=rng) for _ in range(2))
    for format in ("csr", "csc", "coo"):
        theirs = entries.asformat(format)
        ours = getattr(nf.sparse, f"{format}_array")(theirs)
        for name, x in (("vector", rng.normal(size=side)), ("16 columns", rng.normal(size=(side, 16)))):
            yield f"{format} @ {name}", partial(ours.dot, nf.asarray(x)), partial(theirs.dot, x)
    yield "coo to csr", ours.tocsr, theirs.tocsr
    a, b = entries.tocsr(), other.tocsr()
    yield "csr + csr", partial(nf.sparse.csr_array(a).__add__, nf.sparse.csr_array(b)), partial(a.__add__, b)


def best(call, clock):
    def once():
        start, result = clock(), call()
        if isinstance(result, nf.Array | nf.sparse.sparray):
            nf.eval(result.data if nf.sparse.issparse(result) else result)
        return clock() - start

    return 1e3 * min(once() for _ in range(ROUNDS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for one thread on a busy machine")
    parser.add_argument("words", nargs="*")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    print("| call | ndfuse | SciPy | ratio |\n|---|---|---|---|")
    for rows in (signal_rows, sparse_rows):
        for name, *calls in rows(rng):
            if all(word in name for word in arguments.words):
                ours, theirs = (best(call, clock) for call in calls)
                print(f"| {name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
