"""The routine that all matrix products share. It multiplies one block of terms for one tile of results.

Operands are given as tables: an element is at the sum of the offsets of its term and of its row or column. The right
operand is packed so that it stays in the second cache. A few rows of the left one stay in the first, and their results
in registers. Terms are added in the same order for any tiling, with fused multiply-adds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.cpu.access import CACHE_LINE
from ndfuse._backends.cpu.llvm import Function, Module, Variable
from ndfuse._backends.cpu.target import NativeSource, Target, link
from ndfuse._backends.storage import from_memory, stored_as
from ndfuse._core.dtypes import INT64, DType
from ndfuse._ir.builder import Value

ROWS = 6  # of results in registers
DEPTH = 288  # the most terms in a block
# A product of fewer rows waits for its right operand. Its blocks are shallow, so that the next fits the cache as well.
FEW_ROWS, SHALLOW_DEPTH = 2 * ROWS, 96
TILE_ROWS = 43 * ROWS  # just over 256, since numbers of rows are so often multiples of that
TILE_ROW_BYTES = 1024
POINTERS = "scratch", "result", "left", "row_offsets", "left_terms", "right", "right_terms", "column_offsets"
NUMBERS = "pitch", "rows", "terms", "columns", "continues"

_UNROLL = 4
_MAX_UNROLLED = 12  # registers of results; with more, LLVM reads later terms so early that it spills them
_STRIPS = 8  # of ROWS rows, that are packed together
_AHEAD = 8  # terms that are asked for early while packing
_PACKED_FROM = 3  # panels that read a transposed left operand
PACKING_BYTES = DEPTH * (TILE_ROW_BYTES + _STRIPS * ROWS * 8)  # of scratch memory, for the widest dtype


def panel_width(target: Target, dtype: DType) -> int:
    """The columns of results in registers: two vectors for each row, or four where there are 32 registers."""
    return (2 if target.is_x86 and target.vector_bytes < 64 else 4) * target.vector_bytes // dtype.itemsize


@dataclass(frozen=True)
class MultiplySource(NativeSource):
    """`multiply(*POINTERS, *NUMBERS)`. It sets whole vectors of an even number of rows, or adds if it `continues`.

    A table must be readable for a vector beyond its end. Half floats are widened as they are packed.
    """

    dtype: DType
    operands: tuple[DType, ...] = ()  # the dtypes of the left and the right one, if they are not that

    def text(self) -> str:
        module = Module()
        _Multiplier(module, self.target, self.dtype, self.operands or (self.dtype, self.dtype)).write()
        return str(module)

    def load(self, binary: bytes) -> Any:
        return link(binary, "multiply")


class _Operand(NamedTuple):
    f: Function
    dtype: DType

    def at(self, pointer: str, offset: Value | int) -> str:
        return self.f.element(pointer, self.dtype, offset if isinstance(offset, Value) else self.f.integer(offset))

    def read(self, pointer: str, offset: Value, lanes: int = 1) -> Value:
        return from_memory(self.f, self.f.read(self.at(pointer, offset), stored_as(self.dtype), lanes), self.dtype)


class _Multiplier:
    def __init__(self, module: Module, target: Target, dtype: DType, operands: tuple[DType, ...]) -> None:
        parameters = [*(f"ptr %{name}" for name in POINTERS), *(f"i64 %{name}" for name in NUMBERS)]
        self.f = f = Function(module, f"void @multiply({', '.join(parameters)})")
        self.pitch, self.rows, self.terms, self.columns, self.continues = (Value(f, INT64, f"%{n}") for n in NUMBERS)
        self.left, self.right = (_Operand(f, given) for given in operands)
        self.dtype, self.lanes, self.width = dtype, target.vector_bytes // dtype.itemsize, panel_width(target, dtype)
        self.padded = (self.columns + (self.lanes - 1)) & -self.lanes
        self.panels = f.scratch(DEPTH * TILE_ROW_BYTES)
        self.strips = f.scratch(_STRIPS * ROWS * DEPTH * dtype.itemsize)
        self.strip_terms = module.table(np.arange(DEPTH, dtype=INT64) * ROWS)

    def _at(self, pointer: str, offset: Value | int) -> str:
        return self.f.element(pointer, self.dtype, offset if isinstance(offset, Value) else self.f.integer(offset))

    def _offset(self, table: str, k: Value, lanes: int = 1) -> Value:
        return self.f.read(self.f.element(table, INT64, k), INT64, lanes)

    def _are_neighbours(self, table: str, first: Value, count: int) -> Value:
        apart = self._offset(table, first, count) != self._offset(table, first) + self.f.lane_numbers(count)
        return ~self.f.any_lane(apart)

    def _run(self, table: str, start: Value, stop: Value) -> Value:
        """How many entries from the start are neighbours in memory."""
        f, base, end = self.f, self._offset(table, start) - start, Variable(self.f, start)
        with f.repeat(lambda: (end.get() < stop) & (self._offset(table, end.get()) == base + end.get())):
            end.set(end.get() + 1)
        return end.get() - start

    def _either(self, condition: Value, x: str, y: str) -> str:
        return self.f.assign(f"select i1 {condition.code}, ptr {x}, ptr {y}")

    def write(self) -> None:
        f = self.f
        self._pack_right()
        with f.count(f.integer(0), self.rows, _STRIPS * ROWS) as first:
            packed = self._pack_left(first)
            with f.count(first, f.min(first + _STRIPS * ROWS, self.rows), ROWS) as row:
                self._multiply_strip(row, self._at(self.strips, (row - first) * DEPTH), row < first + packed)

    def _multiply_strip(self, row: Value, copy: str, is_packed: Value) -> None:
        f, height = self.f, self.f.min((self.rows - row + 1) & -2, ROWS)
        if self.left.dtype == self.dtype:
            lines, line_terms = [self._left_row(row + k) for k in range(ROWS)], "%left_terms"
        else:
            with f.when(~is_packed):
                self._widen_rows(row, copy)
            lines = [self._at(copy, k * DEPTH) for k in range(ROWS)]
            line_terms = f.module.table(np.arange(DEPTH, dtype=INT64))
        starts = [self._either(is_packed, self._at(copy, k), line) for k, line in enumerate(lines)]
        terms = self._either(is_packed, self.strip_terms, line_terms)
        for rows in range(ROWS, 0, -2):
            with f.when(height == rows):
                for column, width in self._panels():
                    if (rows, width) == (ROWS, self.width):
                        self._prefetch_left(row + ROWS, column)
                    self._multiply(starts[:rows], terms, row, column, width)

    def _widen_rows(self, row: Value, copy: str) -> None:
        """Copy a strip of the left operand, a row after another."""
        f, lanes, sources = self.f, self.lanes, [self._left_row(row + k) for k in range(ROWS)]

        def widen(term: Value, count: int) -> None:
            offset = self._offset("%left_terms", term)
            for k, source in enumerate(sources):
                f.write(self._at(copy, term + k * DEPTH), self.left.read(source, offset, count))

        with f.count(f.integer(0), self.terms, lanes) as term:
            is_dense = (term + lanes <= self.terms) & self._are_neighbours("%left_terms", term, lanes)
            with f.when(is_dense):
                widen(term, lanes)
            with f.count(term, f.select(is_dense, term, f.min(term + lanes, self.terms))) as single:
                widen(single, 1)

    def _panels(self) -> Iterator[tuple[Value, int]]:
        """Loops over the whole panels, and then over halves of one, down to a vector."""
        start, width = self.f.integer(0), self.width
        while width >= self.lanes:
            stop = self.padded & -width
            with self.f.count(start, stop, width) as column:
                yield column, width
            start, width = stop, width // 2

    def _packed(self, column: Value) -> str:
        """A column's first term. A panel holds `width` columns, a term after another."""
        within = column & (self.width - 1)
        return self._at(self.panels, (column - within) * DEPTH + within)

    def _pack_right(self) -> None:
        """The last vector is filled up with the last column."""
        f, zero, lanes = self.f, self.f.integer(0), self.lanes
        dense = self._run("%column_offsets", zero, self.columns) & -lanes
        start = self.right.at("%right", self._offset("%column_offsets", zero))
        with f.count(zero, f.select(dense > 0, self.terms, 0)) as term:
            source = self.right.at(start, self._offset("%right_terms", term))
            ahead = self.right.at(start, self._offset("%right_terms", f.min(term + _AHEAD, self.terms - 1)))
            with f.count(zero, dense, lanes) as column:
                x = self.right.read(source, column, lanes)
                f.write(self._at(self._packed(column), term * self.width), x)
                f.prefetch(self.right.at(ahead, column))
        with f.count(dense, self.padded, 4) as column:
            self._pack_four_columns(column)

    def _pack_four_columns(self, column: Value) -> None:
        f, lanes, panel = self.f, self.lanes, self._packed(column)
        last = self.columns - 1
        sources = [self.right.at("%right", self._offset("%column_offsets", f.min(column + k, last))) for k in range(4)]
        with f.count(f.integer(0), self.terms, lanes) as term:
            across = (term + lanes <= self.terms) & self._are_neighbours("%right_terms", term, lanes)
            with f.when(across):  # the operand is transposed, so shuffle it back
                offset = self._offset("%right_terms", term)
                a, b, c, d = (self.right.read(source, offset, lanes) for source in sources)
                pairs = [f.shuffle(x, range(2 * lanes), y) for x, y in ((a, b), (c, d))]
                mixed = f.shuffle(pairs[0], [lane + k * lanes for lane in range(lanes) for k in range(4)], pairs[1])
                for lane in range(lanes):
                    f.write(
                        self._at(panel, (term + lane) * self.width), f.shuffle(mixed, range(4 * lane, 4 * lane + 4))
                    )
            with f.count(term, f.select(across, term, f.min(term + lanes, self.terms))) as single:
                offset = self._offset("%right_terms", single)
                scalars = [self.right.read(source, offset) for source in sources]
                f.write(self._at(panel, single * self.width), f.pack(scalars))

    def _left_row(self, row: Value) -> str:
        """The last row is repeated as often as needed."""
        return self.left.at("%left", self._offset("%row_offsets", self.f.min(row, self.rows - 1)))

    def _pack_left(self, first: Value) -> Value:
        """Copy some strips of a transposed operand, a term after another, and give the number of rows.

        Each term is in other cache lines, and such lines often compete for a few sets.
        """
        f, zero = self.f, self.f.integer(0)
        run = self._run("%row_offsets", first, f.min(self.rows, first + _STRIPS * ROWS))
        rows = f.select(self.columns >= _PACKED_FROM * self.width, run - run % ROWS, 0)
        start = self._left_row(first)
        with f.count(zero, f.select(rows > 0, self.terms, 0)) as term:
            source = self.left.at(start, self._offset("%left_terms", term))
            ahead = self.left.at(start, self._offset("%left_terms", f.min(term + _AHEAD, self.terms - 1)))
            for line in range(0, _STRIPS * ROWS + 1, CACHE_LINE // self.left.dtype.itemsize):
                f.prefetch(self.left.at(ahead, line))
            with f.count(zero, rows, ROWS) as row:
                x = self.left.read(source, row, ROWS)
                f.write(self._at(self.strips, row * DEPTH + term * ROWS), x)
        return rows

    def _prefetch_left(self, row: Value, column: Value) -> None:
        """A part of the next rows with each panel."""
        offset = self._offset("%left_terms", self.f.min(column, self.terms - 1))
        for k in range(ROWS):
            self.f.prefetch(self.left.at(self._left_row(row + k), offset))

    def _next_block(self, row: Value, column: Value) -> tuple[Variable, Value]:
        """Where a strip starts to ask for the right operand's next block, and its step from term to term.

        The first strips take a part each. With few rows, packing would otherwise wait for memory half of the time.
        """
        f, zero = self.f, self.f.integer(0)
        first = self._offset("%right_terms", zero)
        step = f.select(row < _UNROLL * ROWS, self._offset("%right_terms", f.integer(1)) - first, 0)
        term = self.terms + row / ROWS * (self.terms / _UNROLL)
        return Variable(f, first + self._offset("%column_offsets", column) + term * step), step

    def _prefetch_right(self, offset: Value, width: int) -> None:
        for line in range(0, width, CACHE_LINE // self.right.dtype.itemsize):
            self.f.prefetch(self.right.at(self.right.at("%right", offset), line))

    def _multiply(self, starts: list[str], terms: str, row: Value, column: Value, width: int) -> None:
        f, dtype, lanes, panel = self.f, self.dtype, self.lanes, self._packed(column)
        offsets, zero = range(0, width, lanes), f.widen(f.constant(0, dtype), lanes)
        totals = [[Variable(f, zero) for _ in offsets] for _ in starts]
        unrolled = self.terms & -_UNROLL
        below = self._offset("%row_offsets", f.min(row + ROWS, self.rows - 1)) - self._offset("%row_offsets", row)
        ahead, step = self._next_block(row, column)
        stages = [(f.integer(0), unrolled, _UNROLL), (unrolled, self.terms, 1)]
        for start, stop, count in stages if len(starts) == ROWS else [(f.integer(0), self.terms, 1)]:
            with f.count(start, stop, count) as term:
                if count == _UNROLL and width < self.width:  # so thin a product waits for its left operand
                    later = self._offset(terms, term) + below
                    for left in starts:
                        f.prefetch(self._at(left, later))
                elif count == _UNROLL:
                    self._prefetch_right(ahead.get(), width)
                    with f.when(self.rows < FEW_ROWS):  # no other strip will ask for the other parts
                        for part in range(1, _UNROLL):
                            self._prefetch_right(ahead.get() + step * (self.terms / _UNROLL * part), width)
                    ahead.set(ahead.get() + step)
                if count > 1 and len(starts) * len(offsets) > _MAX_UNROLLED:
                    with f.count(term, term + count) as k:
                        self._add_terms(totals, starts, panel, terms, k, 1)
                else:
                    self._add_terms(totals, starts, panel, terms, term, count)
        corner = self._at("%result", row * self.pitch + column)
        lines = [self._at(corner, self.pitch * k) for k in range(len(starts))]
        places = [
            (self._at(line, offset), total)
            for line, sums in zip(lines, totals, strict=True)
            for offset, total in zip(offsets, sums, strict=True)
        ]
        with f.when(self.continues != 0):
            for place, total in places:
                total.set(total.get() + f.read(place, dtype, lanes))
        for place, total in places:
            f.write(place, total.get())

    def _add_terms(
        self, totals: list[list[Variable]], starts: list[str], panel: str, terms: str, first: Value, count: int
    ) -> None:
        f, dtype, lanes = self.f, self.dtype, self.lanes
        right, table = self._at(panel, first * self.width), f.element(terms, INT64, first)
        for k in range(count):
            vectors = [f.read(self._at(right, k * self.width + n * lanes), dtype, lanes) for n in range(len(totals[0]))]
            offset = self._offset(table, f.integer(k))
            for left, sums in zip(starts, totals, strict=True):
                x = f.widen(f.read(self._at(left, offset), dtype), lanes)
                for total, y in zip(sums, vectors, strict=True):
                    total.set(f.fma(x, y, total.get()))
