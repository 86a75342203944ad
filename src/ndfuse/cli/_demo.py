"""Two programs, each run by ndfuse and by NumPy."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

import ndfuse as nf

POINTS = 20_000_000
SIDE, GENERATIONS = 1024, 100
NEIGHBOURS = [[1, 1, 1], [1, 0, 1], [1, 1, 1]]


def estimate_pi(xp: Any) -> float:
    x, y = xp.random.default_rng(0).random((2, POINTS), dtype=xp.float32)
    return float(4 * (xp.sqrt(x * x + y * y) < 1).mean())


def windows(xp: Any, board: Any) -> Any:
    """The 3×3 neighbourhood of each cell, on a board whose edges meet."""
    return xp.lib.stride_tricks.sliding_window_view(xp.pad(board, 1, mode="wrap"), (3, 3))


def convolve_at_once(xp: Any, board: Any) -> Any:
    return (windows(xp, board) * xp.asarray(NEIGHBOURS, dtype=xp.uint8)).sum(axis=(-2, -1), dtype=xp.uint8)


def convolve_by_taps(xp: Any, board: Any) -> Any:
    """The same sum in the form that suits NumPy, which is very slow over short inner axes."""
    near = windows(xp, board)
    return sum(near[..., i, j] for i, row in enumerate(NEIGHBOURS) for j, weight in enumerate(row) if weight)


def life(xp: Any, start: Any, convolve: Callable[[Any, Any], Any], generations: int = GENERATIONS) -> Any:
    board = xp.asarray(start)
    for _ in range(generations):
        board = next_generation(xp, board, convolve(xp, board))
    return np.asarray(board)


def first_generation() -> Any:
    return (np.random.default_rng(0).random((SIDE, SIDE)) < 0.3).astype(np.uint8)


def next_generation(xp: Any, board: Any, neighbours: Any) -> Any:
    return ((neighbours == 3) | ((neighbours == 2) & (board == 1))).astype(xp.uint8)


def _timed(program: Callable[[], Any], runs: int) -> tuple[Any, float]:
    """The result, and the median time in milliseconds."""
    times = []
    for _ in range(runs):
        start = perf_counter()
        result = program()
        times.append((perf_counter() - start) * 1e3)
    return result, statistics.median(times)


def _race(ours: Callable[[], Any], theirs: Callable[[], Any]) -> tuple[Any, Any, list[str]]:
    with nf.profile() as first:
        _, first_ms = _timed(ours, 1)
    got, ms = _timed(ours, 5)
    wanted, numpy_ms = _timed(theirs, 3)
    report = [
        f"  kernels  {first.launches} launched, {first.compiles} compiled; {first.peak_bytes:,} bytes at the peak",
        f"  ndfuse   {ms:8.1f} ms (first run {first_ms:.0f} ms)",
        f"  NumPy    {numpy_ms:8.1f} ms, {numpy_ms / ms:.1f} times as long",
    ]
    return got, wanted, report


def run_demo() -> int:
    """Print the report, and give 1 if a result is wrong."""
    print(f"Pi from {POINTS:,} random points")
    got, wanted, report = _race(lambda: estimate_pi(nf), lambda: estimate_pi(np))
    print(f"  result   {got:.5f} (NumPy, from its own random numbers: {wanted:.5f})", *report, sep="\n")
    pi_is_right = abs(got - math.pi) < 6 * math.sqrt(math.pi * (4 - math.pi) / POINTS)

    print(f"\nThe Game of Life: {GENERATIONS} generations on a board of {SIDE} x {SIDE}")
    start = first_generation()
    got, wanted, report = _race(lambda: life(nf, start, convolve_at_once), lambda: life(np, start, convolve_by_taps))
    life_is_right = np.array_equal(got, wanted)
    verdict = "the same board as NumPy's" if life_is_right else "NOT the same board as NumPy's"
    print(f"  result   {got.sum():,} cells alive, {verdict}", *report, sep="\n")
    _, same_code_ms = _timed(lambda: life(np, start, convolve_at_once, 1), 1)
    print(f"           (written as eight shifted sums; ndfuse's code takes it {same_code_ms:.0f} ms a generation)")
    return 0 if pi_is_right and life_is_right else 1
