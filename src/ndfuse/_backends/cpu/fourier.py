"""A Fourier transform as sweeps of `fourier_kernel.py`: one for each axis, or two if its lines are long or few."""

from __future__ import annotations

import ctypes
from array import array
from functools import lru_cache
from itertools import chain
from math import isqrt, prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.fourier_kernel import MAX_LANES, FourierSource, Loop, Numbers, lanes_for, roots_of_unity
from ndfuse._backends.cpu.memory import WORKSPACE, HostBuffer
from ndfuse._core import intrinsics
from ndfuse._core.dtypes import DType, HostArray, complex_dtype, real_dtype
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._ir.primitives.fourier import FFT, mirror

if TYPE_CHECKING:
    from ndfuse._backends.base import LibraryOperand
    from ndfuse._backends.cpu.backend import CpuBackend

MAX_PRIME = 251  # a pass takes time in proportion to its radix, and past this the library's other method wins
PADDING = 8  # elements; rows that lie a power of two apart would crowd into a few sets of each cache
MAX_SWEPT = 8192  # a group of longer lines would not stay in the second cache
MAX_IN_SCRATCH = 1 << 16
MIN_SIZE = 1024  # elements, below which the library ends sooner than two sweeps start
TILE_SIZE = 1 << 12  # elements; fewer are not worth handing to another thread
MAX_TILES = 64

_Launch = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)


def _prime_factors(n: int) -> list[int] | None:
    """None if one is too large."""
    factors = []
    for p in range(2, MAX_PRIME + 1):
        while n % p == 0:
            factors.append(p)
            n //= p
    return factors if n == 1 else None


@lru_cache(maxsize=256)
def _suits(n: int) -> bool:
    return n > 2 and _prime_factors(n) is not None and max(_split(n)) <= MAX_IN_SCRATCH


def _radices(n: int) -> list[int]:
    """The even ones come last, so that the highest frequency of a real signal is exactly real."""
    factors = _prime_factors(n) or []
    eights, twos = divmod(factors.count(2), 3)
    evens = [8] * (eights - 1) + [4, 4] if eights and twos == 1 else [8] * eights + [1 << twos] * (twos > 0)
    return [p for p in factors if p > 2] + evens


@lru_cache(maxsize=64)
def _tables(n: int, is_inverse: bool, dtype: DType) -> tuple[HostArray, HostArray, HostArray]:
    """A sweep's `radices`, `roots` and `slots`. The inverse has the same results, at the opposite frequencies."""
    radices, frequencies = _radices(n), np.arange(n)
    slots = np.ascontiguousarray(frequencies.reshape(radices).T).ravel()
    roots = roots_of_unity(frequencies, n).astype(dtype)
    return np.array([*radices, 0]), roots, slots[-frequencies] if is_inverse else slots


@lru_cache(maxsize=16)
def _factors(first: int, second: int, is_inverse: bool, dtype: DType) -> tuple[HostArray, int]:
    """What multiplies the results between two sweeps of these lengths, and its `fine_bits`."""
    fine_bits = first.bit_length() // 2
    frequencies = np.concatenate([np.arange(1 << fine_bits), np.arange(0, first, 1 << fine_bits)])
    turns = np.outer(np.arange(second), -frequencies if is_inverse else frequencies)
    return roots_of_unity(turns, first * second).astype(dtype), fine_bits


class _Sweep:
    """The launch that transforms the last axis of arrays with these layouts. `factors` go with the axis before it."""

    def __init__(
        self,
        backend: CpuBackend,
        source: tuple[Shape, Shape, DType],
        target: tuple[Shape, Shape, DType],
        n: int,
        is_inverse: bool,
        scale: float,
        has_factors: bool,
    ) -> None:
        (shape, strides, source_dtype), (target_shape, target_strides, target_dtype) = source, target
        dtype, lines = complex_dtype(source_dtype), prod(shape[:-1])
        self._held: list[Any] = [*_tables(n, is_inverse, dtype)]
        loops = list(map(Loop, shape[:-1], strides, target_strides))
        factors = factor_count = fine_bits = 0
        if has_factors:
            table, fine_bits = _factors(n, shape[-2], is_inverse, dtype)
            factors, factor_count = intrinsics.address(table), table.shape[1]
            loops[-1] = loops[-1]._replace(factors=table.strides[0])
            self._held.append(table)
        # Neighbouring lanes take the lines that lie closest, and so share what the caches fetch.
        loops = sorted([x for x in loops if x.extent > 1], key=lambda x: min(abs(x.source), abs(x.target)))
        radices, roots, slots = map(intrinsics.address, self._held[:3])
        numbers = Numbers(
            length=n, lines=lines, rank=len(loops), radices=radices, roots=roots, slots=slots,
            inputs=shape[-1], source_step=strides[-1], is_source_real=source_dtype.kind != "c",
            results=target_shape[-1], target_step=target_strides[-1], is_target_real=target_dtype.kind != "c",
            scale=int(np.float64(scale).view(np.int64)),
            factors=factors, factor_count=factor_count, fine_bits=fine_bits,
        )  # fmt: skip
        groups = -(-lines // lanes_for(backend.target, real_dtype(dtype)))
        tile = -(-groups // min(max(lines * n // TILE_SIZE, 1), MAX_TILES))
        self._tiles = -(-groups // tile)
        self._grid = array("q", [self._tiles, 1, groups, tile, *numbers, *chain.from_iterable(loops)])
        self._code = backend.routine(FourierSource(backend.target, real_dtype(dtype)))
        self._pool, self._launch = backend.threads, _Launch(backend.threads.launch)

    def run(self, source: HostArray, target: HostArray) -> None:
        pool, arguments = self._pool, array("q", (intrinsics.address(source), intrinsics.address(target)))
        threads = pool.reserve(min(self._tiles, config.num_threads))
        grid, addresses = self._grid.buffer_info()[0], arguments.buffer_info()[0]
        self._launch(pool.state, self._code.address, grid, addresses, threads, WORKSPACE.scratch)


_known_sweep = lru_cache(maxsize=128)(_Sweep)


def _sweep(backend: CpuBackend, source: HostArray, target: HostArray, *settings: Any) -> None:
    layouts = (source.shape, source.strides, source.dtype), (target.shape, target.strides, target.dtype)
    _known_sweep(backend, *layouts, *settings).run(source, target)


@lru_cache(maxsize=256)
def _split(n: int) -> tuple[int, int]:
    """The two factors that are closest. The second is even if `n` is, for the reason that `_radices` gives."""
    first = next(k for k in range(isqrt(n), 0, -1) if n % k == 0)
    return (n // first, first) if n // first % 2 else (first, n // first)


def _transform_lines(
    backend: CpuBackend, source: HostArray, target: HostArray, n: int, is_inverse: bool, scale: float
) -> None:
    """Along the last axis, of which a half spectrum has only `n // 2 + 1` elements. The arrays may be one."""
    outer, dtype = source.shape[:-1], complex_dtype(source.dtype)
    first, second = _split(n)
    if min(first, second) < 4 or (n <= MAX_SWEPT and 2 * prod(outer) > MAX_LANES):
        _sweep(backend, source, target, n, is_inverse, scale, False)
        return
    # Each line is taken as a matrix: its columns are transformed, and then its rows, which become the result's columns.
    if source.shape[-1] < n:
        source = _whole_spectrum(source, backend.allocate((*outer, n), dtype).host)
    between = backend.allocate((*outer, second, first + PADDING), dtype).host[..., :first]
    _sweep(backend, source.reshape(*outer, first, second).mT, between, first, is_inverse, 1.0, True)
    rows, rest = divmod(target.shape[-1], first)
    results = between[..., : rows + 1, :] if rest else target.reshape(*outer, rows, first)
    _sweep(backend, between.mT, results.mT, second, is_inverse, scale, False)
    if rest:  # a half spectrum ends within a row
        target[..., :-rest].reshape(*outer, rows, first)[...] = results[..., :rows, :]
        target[..., -rest:] = results[..., rows, :rest]


def _whole_spectrum(half: HostArray, whole: HostArray) -> HostArray:
    n, count = whole.shape[-1], half.shape[-1]
    whole[..., :count] = half
    mirror(whole, (whole.ndim - 1,))
    whole.imag[..., :: n if n % 2 else n // 2] = 0
    return whole


def transform(
    backend: CpuBackend, operand: LibraryOperand, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None
) -> HostBuffer | None:
    """The primitive `FFT`, or None where the library is as quick, as it is with vectors narrower than AVX2's."""
    buffer, view = operand
    x = buffer.host if view is None else view.over(buffer.host)
    if backend.target.vector_bytes < 32 or x.size < MIN_SIZE or not all(map(_suits, lengths)):
        return None
    target = backend.allocate(*FFT.spec(x, kind, axes, lengths, norm))
    is_inverse = kind.startswith("i")
    power = -0.5 if norm == "ortho" else -1.0 if (norm == "forward") != is_inverse else 0.0
    steps, last = list(zip(axes, lengths, strict=True)), target.host
    is_mirrored = x.dtype.kind != "c" and kind != "rfft"  # so that opposite frequencies agree to the last bit
    if is_mirrored:
        last = last[(slice(None),) * axes[-1] + (slice(lengths[-1] // 2 + 1),)]
    middle = backend.allocate(x.shape, x.dtype).host if kind == "irfft" and len(axes) > 1 else last
    # A real signal's axis comes first in its transform, and last in the inverse.
    for k, (axis, n) in enumerate(steps if kind == "irfft" else reversed(steps), 1):
        result = last if k == len(steps) else middle
        _transform_lines(backend, x.swapaxes(axis, -1), result.swapaxes(axis, -1), n, is_inverse, n**power)
        x = result
    if is_mirrored:
        mirror(target.host, axes)
    return target
