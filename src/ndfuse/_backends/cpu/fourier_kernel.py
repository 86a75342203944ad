"""The one routine that makes all Fourier transforms of a precision: a *sweep* along many lines of one length.

Each lane of a vector has a line of its own, so no butterfly moves anything between lanes, and no line affects another.
A group of lines is gathered into scratch memory, transformed there in place by decimation in frequency, and scattered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.cpu.llvm import Function, Module, Variable, typed
from ndfuse._backends.cpu.target import NativeSource, Target, link
from ndfuse._core.dtypes import FLOAT64, INT64, UINT8, DType, HostArray
from ndfuse._ir.builder import Value

WRITTEN_OUT = (2, 3, 4, 5, 8)  # the radices with code of their own; any other is odd, and takes a loop
MAX_LANES = 8  # more lines, a power of two apart, would push each other out of the first cache


class Numbers(NamedTuple):
    """What a sweep is told, with strides in bytes and tables as addresses. A `Loop` for each axis of lines follows."""

    length: Any
    lines: Any
    rank: Any
    radices: Any  # a table that ends with 0
    roots: Any  # `roots_of_unity` of the length
    slots: Any  # for each result, where the passes leave it
    inputs: Any  # if they are fewer than `length`, the line is a real signal's half spectrum
    source_step: Any
    is_source_real: Any
    results: Any
    target_step: Any
    is_target_real: Any
    scale: Any  # the bits of a float64
    # Result k may be multiplied by two of its line's `factors`: numbers `k % fine` and `fine + k // fine`.
    factors: Any
    factor_count: Any
    fine_bits: Any


class Loop(NamedTuple):
    """An axis along which lines lie, with their strides in each array."""

    extent: int
    source: int
    target: int
    factors: int = 0


def lanes_for(target: Target, dtype: DType) -> int:
    return min(target.vector_bytes // dtype.itemsize, MAX_LANES)


def roots_of_unity(turns: Any, n: int) -> HostArray:
    """exp(-2πi turns / n). Quarter turns are exact, and the angle that is left is small enough to round well."""
    quarters = (8 * turns + n) // (2 * n)
    roots: HostArray = np.exp(-0.5j * np.pi * ((4 * turns - quarters * n) / n))
    roots *= np.array([1, -1j, -1, 1j])[quarters % 4]
    return roots


@dataclass(frozen=True)
class FourierSource(NativeSource):
    """A kernel over groups of lines, whose arguments are a source and a target. `dtype` is that of a real part."""

    dtype: DType

    def text(self) -> str:
        module = Module()
        _Writer(module, self.dtype, lanes_for(self.target, self.dtype)).write()
        return str(module)

    def load(self, binary: bytes) -> Any:
        return link(binary, "kernel")


@dataclass(frozen=True)
class _Complex:
    real: Value
    imag: Value

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: _Complex) -> _Complex:
        fma = self.real.builder.fma
        real = fma(self.real, other.real, -(self.imag * other.imag))
        return _Complex(real, fma(self.real, other.imag, self.imag * other.real))

    def times_i(self) -> _Complex:
        return _Complex(-self.imag, self.real)

    def scaled(self, factor: Value | float) -> _Complex:
        return _Complex(self.real * factor, self.imag * factor)

    def plus_scaled(self, other: _Complex, factor: Value | float) -> _Complex:
        fma = self.real.builder.fma
        return _Complex(fma(other.real, factor, self.real), fma(other.imag, factor, self.imag))


def _butterfly(x: Sequence[_Complex]) -> list[_Complex]:
    """The transform of 1, 2, 4 or 8 values, or of an odd number."""
    n, half = len(x), len(x) // 2
    if n % 2 == 0:
        results = [*x]
        results[::2] = _butterfly([x[k] + x[half + k] for k in range(half)])
        results[1::2] = _butterfly([_turned(x[k] - x[half + k], 8 * k // n) for k in range(half)])
        return results
    sums, differences = [x[k] + x[n - k] for k in range(1, half + 1)], [x[k] - x[n - k] for k in range(1, half + 1)]
    results = [sum(sums, x[0])] * n
    for k in range(1, half + 1):
        roots = roots_of_unity(k * np.arange(1, half + 1), n).tolist()
        even, odd = x[0].plus_scaled(sums[0], roots[0].real), differences[0].scaled(roots[0].imag)
        for q in range(1, half):
            even, odd = even.plus_scaled(sums[q], roots[q].real), odd.plus_scaled(differences[q], roots[q].imag)
        results[k], results[n - k] = even + odd.times_i(), even - odd.times_i()
    return results


def _turned(x: _Complex, eighths: int) -> _Complex:
    x = _Complex(x.imag, -x.real) if eighths >= 2 else x
    return _Complex(x.real + x.imag, x.imag - x.real).scaled(0.5**0.5) if eighths % 2 else x


class _Writer:
    """A slot of scratch memory has a vector of real parts and one of imaginary parts. Spare slots follow a line's."""

    def __init__(self, module: Module, dtype: DType, lanes: int) -> None:
        self.module, self.dtype, self.lanes = module, dtype, lanes

    def write(self) -> None:
        self._write_gather()
        self.f = f = Function(self.module, "void @kernel(ptr %bounds, ptr %numbers, ptr %arguments, ptr %scratch)")
        self.given = given = Numbers(*[self._word("%numbers", k) for k in range(len(Numbers._fields))])
        sources, targets, factors = starts = [f.stack(f"[{self.lanes} x i64]") for _ in range(3)]
        with f.count(self._word("%bounds", 0), self._word("%bounds", 1)) as group:
            self._find_lines(group, starts)
            self._gather(sources, given.source_step, given.inputs, given.is_source_real, f.integer(0))
            with f.when(given.inputs < given.length):
                self._complete_spectrum()
            self._passes()
            with f.when(given.factors != 0):
                self._gather(
                    factors, f.integer(2 * self.dtype.itemsize), given.factor_count, f.integer(0), given.length
                )
                self._multiply_by_factors()
            for is_real in (True, False):
                with f.when(given.is_target_real == is_real):
                    self._scatter(targets, is_real)

    def _pointer(self, address: Value) -> str:
        return self.f.assign(f"inttoptr {typed(address)} to ptr")

    def _word(self, table: str | Value, k: Value | int) -> Value:
        f, pointer = self.f, table if isinstance(table, str) else self._pointer(table)
        return f.read(f.element(pointer, INT64, k if isinstance(k, Value) else f.integer(k)), INT64)

    def _parts(self, slot: Value) -> tuple[str, str]:
        real = self.f.element("%scratch", self.dtype, slot * (2 * self.lanes))
        return real, self.f.element(real, self.dtype, self.f.integer(self.lanes))

    def _get(self, slot: Value) -> _Complex:
        return _Complex(*[self.f.read(part, self.dtype, self.lanes) for part in self._parts(slot)])

    def _set(self, slot: Value, x: _Complex) -> None:
        for pointer, part in zip(self._parts(slot), (x.real, x.imag), strict=True):
            self.f.write(pointer, self.f.widen(part, self.lanes))

    def _root(self, k: Value) -> _Complex:
        f, table = self.f, self._pointer(self.given.roots)
        return _Complex(*[f.read(f.element(table, self.dtype, k * 2 + part), self.dtype) for part in (0, 1)])

    def _find_lines(self, group: Value, starts: Sequence[str]) -> None:
        """Lanes past the last line repeat it, and so store what it does."""
        f, given = self.f, self.given
        with f.count(f.integer(0), f.integer(self.lanes)) as lane:
            rest = Variable(f, f.min(group * self.lanes + lane, given.lines - 1))
            addresses = [
                Variable(f, x) for x in (self._word("%arguments", 0), self._word("%arguments", 1), given.factors)
            ]
            with f.count(f.integer(0), given.rank) as axis:
                loop = axis * len(Loop._fields) + len(Numbers._fields)
                extent = self._word("%numbers", loop)
                for k, address in enumerate(addresses, 1):
                    address.set(address.get() + rest.get() % extent * self._word("%numbers", loop + k))
                rest.set(rest.get() / extent)
            for table, address in zip(starts, addresses, strict=True):
                f.write(f.element(table, INT64, lane), address.get())

    @contextmanager
    def _along(self, starts: str, step: Value, count: Value) -> Iterator[tuple[Value, list[str]]]:
        """A loop over positions, with the address of each lane's element."""
        f = self.f
        lines = [self._pointer(self._word(starts, lane)) for lane in range(self.lanes)]
        with f.count(f.integer(0), count) as k:
            offset = f.opaque(k) * step
            yield k, [f.element(line, UINT8, offset) for line in lines]

    def _gather(self, starts: str, *numbers: Value) -> None:
        self.f.line(f"call void @gather(ptr %scratch, ptr {starts}, {', '.join(map(typed, numbers))})")

    def _write_gather(self) -> None:
        names = "%step", "%count", "%is_real", "%first"
        header = f"internal void @gather(ptr %scratch, ptr %starts, {', '.join(f'i64 {x}' for x in names)})"
        self.f = f = Function(self.module, header)
        step, count, is_real, first = (Value(f, INT64, name) for name in names)
        with f.when(is_real != 0), self._along("%starts", step, count) as (k, elements):
            real = f.pack([f.read(element, self.dtype) for element in elements])
            self._set(first + k, _Complex(real, f.constant(0, self.dtype)))
        with f.when(is_real == 0), self._along("%starts", step, count) as (k, elements):
            pieces = [f.read(element, self.dtype, 2) for element in elements]
            while len(pieces) > 2:
                pieces = [f.shuffle(x, range(2 * x.lanes), y) for x, y in zip(pieces[::2], pieces[1::2], strict=True)]
            parts = [f.shuffle(pieces[0], range(part, 2 * self.lanes, 2), pieces[1]) for part in (0, 1)]
            self._set(first + k, _Complex(*parts))

    def _scatter(self, starts: str, is_real: bool) -> None:
        f, given = self.f, self.given
        scale = f.cast(f.bitcast(given.scale, FLOAT64), self.dtype)
        with self._along(starts, given.target_step, given.results) as (k, elements):
            x = self._get(self._word(given.slots, k)).scaled(scale)
            for lane, element in enumerate(elements):
                f.write(
                    element,
                    f.shuffle(x.real, [lane]) if is_real else f.shuffle(x.real, [lane, self.lanes + lane], x.imag),
                )

    def _complete_spectrum(self) -> None:
        """Opposite frequencies have conjugate values, so one that is its own opposite is real."""
        f, n = self.f, self.given.length
        with f.count(self.given.inputs, n) as k:
            x = self._get(n - k)
            self._set(k, _Complex(x.real, -x.imag))
        for k in (f.integer(0), f.select((n & 1) == 0, n >> 1, 0)):
            self._set(k, _Complex(self._get(k).real, f.constant(0, self.dtype)))

    def _multiply_by_factors(self) -> None:
        f, given = self.f, self.given
        fine = f.integer(1) << given.fine_bits
        with f.count(f.integer(1), given.length) as k:
            factor = self._get(given.length + (k & (fine - 1))) * self._get(
                given.length + fine + (k >> given.fine_bits)
            )
            slot = self._word(given.slots, k)
            self._set(slot, self._get(slot) * factor)

    def _passes(self) -> None:
        """Each pass splits every block of a line into `radix` blocks, whose length is its `span`."""
        f = self.f
        number, blocks = Variable(f, f.integer(0)), Variable(f, f.integer(1))
        with f.repeat(lambda: self._word(self.given.radices, number.get()) != 0):
            radix = self._word(self.given.radices, number.get())
            span = self.given.length / (blocks.get() * radix)
            for n in WRITTEN_OUT:
                with f.when(radix == n), self._butterflies(radix, span, blocks.get()) as (first, turn):
                    self._written_out(n, [first + span * k for k in range(n)], turn)
            with (
                f.when(reduce(and_, [radix != n for n in WRITTEN_OUT])),
                self._butterflies(radix, span, blocks.get()) as (first, turn),
            ):
                self._odd(radix, lambda k: first + span * k, turn)
            number.set(number.get() + 1)
            blocks.set(blocks.get() * radix)

    @contextmanager
    def _butterflies(self, radix: Value, span: Value, blocks: Value) -> Iterator[tuple[Value, Value]]:
        """A loop that gives each one's first slot, and the number of the root whose powers multiply its results."""
        f = self.f
        with f.count(f.integer(0), self.given.length, radix * span) as block, f.count(f.integer(0), span) as k:
            yield f.opaque(block + k), f.opaque(k) * blocks

    def _written_out(self, radix: int, slots: Sequence[Value], turn: Value) -> None:
        f = self.f
        results = _butterfly([self._get(slot) for slot in slots])
        self._set(slots[0], results[0])
        with f.when(turn == 0):
            for k in range(1, radix):
                self._set(slots[k], results[k])
        with f.when(turn != 0):
            for k in range(1, radix):
                self._set(slots[k], results[k] * self._root(turn * k))

    def _odd(self, radix: Value, slot: Callable[[Value], Value], turn: Value) -> None:
        """`_butterfly` as loops, with its sums and differences in the spare slots."""
        f, n, zero = self.f, self.given.length, self.f.constant(0, self.dtype)
        one, end, first = f.integer(1), (radix >> 1) + 1, self._get(slot(f.integer(0)))
        with f.count(one, end) as k:
            x, y = self._get(slot(k)), self._get(slot(radix - k))
            self._set(n + k, x + y)
            self._set(n + radix - k, x - y)
        with f.count(f.integer(0), end) as k:
            totals = [Variable(f, f.widen(x, self.lanes)) for x in (first.real, first.imag, zero, zero)]
            place, step = Variable(f, f.integer(0)), k * (n / radix)

            def even_and_odd() -> tuple[_Complex, _Complex]:
                return _Complex(totals[0].get(), totals[1].get()), _Complex(totals[2].get(), totals[3].get())

            with f.count(one, end) as q:
                place.set(f.select(place.get() + step < n, place.get() + step, place.get() + step - n))
                root, (even, odd) = self._root(place.get()), even_and_odd()
                even = even.plus_scaled(self._get(n + q), root.real)
                odd = odd.plus_scaled(self._get(n + radix - q), root.imag)
                for total, x_part in zip(totals, (even.real, even.imag, odd.real, odd.imag), strict=True):
                    total.set(x_part)
            even, odd = even_and_odd()
            with f.when(k == 0):
                self._set(slot(k), even)
            with f.when(k != 0):
                self._set(slot(k), (even + odd.times_i()) * self._root(turn * k))
                self._set(slot(radix - k), (even - odd.times_i()) * self._root(turn * (radix - k)))
