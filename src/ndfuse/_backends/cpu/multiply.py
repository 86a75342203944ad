"""The routine that all matrix products share. It multiplies one block of terms for one tile of results.

Operands are given as tables: an element is at the sum of the offsets of its term and of its row or column. The right
operand is packed in panels that stay in the second cache. A strip of rows of the left one stays in the first, and its
results in registers. Terms are added in the same order for any tiling, with fused multiply-adds.

Packing is no pass of its own, so weights need no packed copy. The first strip stores each panel as it multiplies by it,
and the first band of strips takes the panels a group at a time, while it asks for the lines of the next group.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.cpu.access import CACHE_LINE
from ndfuse._backends.cpu.llvm import Function, Module, Variable
from ndfuse._backends.cpu.memory import PAGE
from ndfuse._backends.cpu.target import NativeSource, Target, link
from ndfuse._backends.storage import from_memory, stored_as
from ndfuse._core.dtypes import INT64, DType
from ndfuse._ir.builder import Value

ROWS = 6  # of results in registers
DEPTH = 288  # the most terms in a block
TILE_ROWS = 43 * ROWS  # just over 256, since numbers of rows are so often multiples of that
TILE_ROW_BYTES = 1024
POINTERS = "scratch", "result", "left", "row_offsets", "left_terms", "right", "right_terms", "column_offsets"
NUMBERS = "pitch", "rows", "terms", "columns", "earlier", "later"

_UNROLL = 4
_MAX_UNROLLED = 12  # registers of results; with more, LLVM reads later terms so early that it spills them
_BAND = 11 * ROWS  # rows that are packed together
_FAR_RUN = 512  # bytes of a row in a group, if rows lie far apart; memory is then slow at shorter runs
_STRETCH = 16  # terms, between which lines are asked for
_AHEAD = 8  # terms that are asked for early while packing
_PACKED_FROM = 3  # panels that read a transposed left operand
# Of scratch memory, for the widest dtype: the panels, a band, and a table.
PACKING_BYTES = DEPTH * (TILE_ROW_BYTES + _BAND * 8 + 16)


def panel_width(target: Target, dtype: DType) -> int:
    """The columns of results in registers: two vectors for each row, or four where there are 32 registers."""
    return (2 if target.is_x86 and target.vector_bytes < 64 else 4) * target.vector_bytes // dtype.itemsize


@dataclass(frozen=True)
class MultiplySource(NativeSource):
    """`multiply(*POINTERS, *NUMBERS)`. It sets whole vectors of an even number of rows, or adds to them.

    `earlier` and `later` count the terms of the other blocks. A table must be readable for a vector beyond its end.
    Half floats are widened as they are packed.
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


class _Strip(NamedTuple):
    """Its first row, where each of its rows starts, and the table of their terms."""

    row: Value
    starts: list[str]
    terms: str


class _Multiplier:
    def __init__(self, module: Module, target: Target, dtype: DType, operands: tuple[DType, ...]) -> None:
        parameters = [*(f"ptr %{name}" for name in POINTERS), *(f"i64 %{name}" for name in NUMBERS)]
        self.f = f = Function(module, f"void @multiply({', '.join(parameters)})")
        numbers = (Value(f, INT64, f"%{name}") for name in NUMBERS)
        self.pitch, self.rows, self.terms, self.columns, self.earlier, self.later = numbers
        self.left, self.right = (_Operand(f, given) for given in operands)
        self.dtype, self.lanes, self.width = dtype, target.vector_bytes // dtype.itemsize, panel_width(target, dtype)
        self.padded = (self.columns + (self.lanes - 1)) & -self.lanes
        self.panels = f.scratch(DEPTH * TILE_ROW_BYTES)
        self.band = f.scratch(_BAND * DEPTH * dtype.itemsize)
        self.dense = self._run("%column_offsets", f.integer(0), self.columns, self.lanes)
        self.down, self.across = self._step("%right_terms"), self._step("%column_offsets")
        # Rows that are whole pages apart compete for a few cache sets, so they are packed at once, one after another.
        apart = f.select(self.dense > 0, self.down * self.right.dtype.itemsize, 1)
        conflicts = (apart & (PAGE - 1)) == 0
        self.read_in_place = f.select(conflicts, 0, self.dense & -self.width)  # columns
        group_bytes = f.select(conflicts, TILE_ROW_BYTES, f.select(apart > PAGE, f.integer(_FAR_RUN), 0))
        self.group = f.max(group_bytes / dtype.itemsize, 2 * self.width)
        # With one band, a group's panels are not read again, and the next can take their place in the cache.
        self.place_mask = f.select(self.rows > _BAND, -1, self.group - 1)
        self.askers = (f.min(self.rows, _BAND) + (ROWS - 1)) / ROWS
        self.lines, self.next_block = self._lines_of_panel(), self._distance_to_next_block()

    def _at(self, pointer: str, offset: Value | int) -> str:
        return self.f.element(pointer, self.dtype, offset if isinstance(offset, Value) else self.f.integer(offset))

    def _offset(self, table: str, k: Value, lanes: int = 1) -> Value:
        return self.f.read(self.f.element(table, INT64, k), INT64, lanes)

    def _are_neighbours(self, table: str, first: Value, count: int) -> Value:
        apart = self._offset(table, first, count) != self._offset(table, first) + self.f.lane_numbers(count)
        return ~self.f.any_lane(apart)

    def _run(self, table: str, start: Value, stop: Value, grain: int) -> Value:
        """How many entries from the start are neighbours in memory, as a multiple of the grain."""
        f, base, end = self.f, self._offset(table, start) - start, Variable(self.f, start)

        def goes_on() -> Value:
            apart = self._offset(table, end.get(), grain) != base + end.get() + f.lane_numbers(grain)
            return (end.get() + grain <= stop) & ~f.any_lane(apart)

        with f.repeat(goes_on):
            end.set(end.get() + grain)
        return end.get() - start

    def _either(self, condition: Value, x: str, y: str) -> str:
        return self.f.assign(f"select i1 {condition.code}, ptr {x}, ptr {y}")

    def write(self) -> None:
        f, zero = self.f, self.f.integer(0)
        with f.count(zero, self.rows, _BAND) as top:
            bottom, is_first = f.min(top + _BAND, self.rows), top == 0
            packed, group = self._pack_left(top, bottom), f.select(is_first, self.group, self.padded)
            with f.count(zero, self.padded, group) as start:
                stop = f.min(start + group, self.padded)
                with f.when(is_first):
                    self._pack_right(start, stop)
                with f.count(top, bottom, ROWS) as row:
                    self._multiply_strip(self._strip(row, top, packed), start, stop)

    def _strip(self, row: Value, top: Value, packed: Value) -> _Strip:
        f, copy, counting = self.f, self._at(self.band, (row - top) * DEPTH), np.arange(DEPTH, dtype=INT64)
        if self.left.dtype == self.dtype:
            lines, terms = [self._left_row(row + k) for k in range(ROWS)], "%left_terms"
        else:
            lines, terms = [self._at(copy, k * DEPTH) for k in range(ROWS)], f.module.table(counting)
        is_packed = row < top + packed
        starts = [self._either(is_packed, self._at(copy, k), line) for k, line in enumerate(lines)]
        return _Strip(row, starts, self._either(is_packed, f.module.table(counting * ROWS), terms))

    def _multiply_strip(self, strip: _Strip, start: Value, stop: Value) -> None:
        f, height = self.f, self.f.min((self.rows - strip.row + 1) & -2, ROWS)
        unpacked = f.select(strip.row == 0, f.max(f.min(self.read_in_place, stop), start), start)
        for rows in range(ROWS, 0, -2):
            with f.when(height == rows):
                own = strip._replace(starts=strip.starts[:rows])
                with f.count(start, unpacked, self.width) as column:
                    self._multiply(own, column, self.width, packs=True)
                for column, width in self._panels(unpacked, stop):
                    if (rows, width) == (ROWS, self.width):
                        self._prefetch_left(strip.row + ROWS, column)
                    self._multiply(own, column, width, packs=False)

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

    def _panels(self, start: Value, stop: Value) -> Iterator[tuple[Value, int]]:
        """Loops over the whole panels, and then over halves of one, down to a vector."""
        width = self.width
        while width >= self.lanes:
            end = stop & -width
            with self.f.count(start, end, width) as column:
                yield column, width
            start, width = end, width // 2

    def _packed(self, column: Value) -> str:
        """A column's first term. A panel holds `width` columns, a term after another."""
        within = column & (self.width - 1)
        return self._at(self.panels, ((column - within) & self.place_mask) * DEPTH + within)

    def _right_column(self, column: Value) -> str:
        return self.right.at("%right", self._offset("%column_offsets", column))

    def _pack_right(self, start: Value, stop: Value) -> None:
        """What the first strip does not pack of a group. The last vector is filled up with the last column."""
        f, lanes = self.f, self.lanes
        first, last = f.max(start, self.read_in_place), f.min(stop, self.dense)
        corner = self._right_column(f.integer(0))
        with f.count(f.integer(0), f.select(first < last, self.terms, 0)) as term:
            source = self.right.at(corner, self._offset("%right_terms", term))
            ahead = self.right.at(corner, self._offset("%right_terms", f.min(term + _AHEAD, self.terms - 1)))
            with f.count(first, last, lanes) as column:
                f.write(self._at(self._packed(column), term * self.width), self.right.read(source, column, lanes))
                f.prefetch(self.right.at(ahead, column))
        with f.count(f.max(start, self.dense), stop, 4) as column:
            self._pack_four_columns(column)

    def _pack_four_columns(self, column: Value) -> None:
        f, lanes, panel = self.f, self.lanes, self._packed(column)
        sources = [self._right_column(f.min(column + k, self.columns - 1)) for k in range(4)]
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

    def _pack_left(self, top: Value, bottom: Value) -> Value:
        """Copy the strips of a transposed operand, a term after another, and give the number of their rows.

        Each term is in other cache lines, and such lines often compete for a few sets.
        """
        f, zero = self.f, self.f.integer(0)
        run = self._run("%row_offsets", top, bottom, ROWS)
        rows = f.select(self.columns >= _PACKED_FROM * self.width, run, 0)
        start = self._left_row(top)
        with f.count(zero, f.select(rows > 0, self.terms, 0)) as term:
            source = self.left.at(start, self._offset("%left_terms", term))
            ahead = self.left.at(start, self._offset("%left_terms", f.min(term + _AHEAD, self.terms - 1)))
            for line in range(0, _BAND + 1, CACHE_LINE // self.left.dtype.itemsize):
                f.prefetch(self.left.at(ahead, line))
            with f.count(zero, rows, ROWS) as row:
                x = self.left.read(source, row, ROWS)
                f.write(self._at(self.band, row * DEPTH + term * ROWS), x)
        if self.left.dtype != self.dtype:
            with f.count(top + rows, bottom, ROWS) as row:
                self._widen_rows(row, self._at(self.band, (row - top) * DEPTH))
        return rows

    def _prefetch_left(self, row: Value, column: Value) -> None:
        """A part of the next rows with each panel. Short rows follow each other, and need no help."""
        with self.f.when((column < self.terms) & (self.terms > _STRETCH)):
            offset = self._offset("%left_terms", column)
            for k in range(ROWS):
                self.f.prefetch(self.left.at(self._left_row(row + k), offset))

    def _step(self, table: str) -> Value:
        """Only hints rest on this, so a table need not be evenly spaced, nor have a second entry."""
        return self._offset(table, self.f.integer(1)) - self._offset(table, self.f.integer(0))

    def _lines_of_panel(self) -> str:
        """A table with an entry for each term, of the pieces in which a panel lies, from its first column."""
        f, zero, table = self.f, self.f.integer(0), self.f.scratch(DEPTH * INT64.itemsize)
        first = self._offset("%right_terms", zero)
        with f.count(zero, f.select(self.dense > 0, 0, self.terms)) as k:  # as if it were transposed
            f.write(f.element(table, INT64, k), first + (k & (self.width - 1)) * self.across + (k & -self.width))
        return self._either(self.dense > 0, "%right_terms", table)

    def _distance_to_next_block(self) -> Value:
        """After the last block of terms comes the first of the next tile."""
        to_next_tile = self.columns * self.across - self.earlier * self.down
        return self.f.select(self.later > 0, self.terms * self.down, to_next_tile)

    def _next_panel(self, column: Value) -> Value:
        """The offset of the panel that has the same place in the next group."""
        f, later = self.f, column + self.group
        is_here = later < self.columns
        place = f.select(is_here, later, column & (self.group - 1))
        return self._offset("%column_offsets", place) + f.select(is_here, 0, self.next_block)

    def _ask_for(self, panel: str, entry: Variable, until: Value) -> None:
        """The strips of the first band take the lines in turn, so that memory is evenly busy."""
        f = self.f
        with f.repeat(lambda: entry.get() < until):
            stretch = self.right.at(panel, self._offset(self.lines, entry.get()))
            for line in range(0, self.width, CACHE_LINE // self.right.dtype.itemsize):
                f.prefetch(self.right.at(stretch, line))
            entry.set(entry.get() + self.askers)

    @contextmanager
    def _stretches(self, strip: _Strip, column: Value, width: int) -> Iterator[tuple[Value, Value]]:
        """Run the block for stretches of terms. What is asked for between them takes no register from their loops."""
        f, zero = self.f, self.f.integer(0)
        if width < self.width and len(strip.starts) < ROWS:
            yield zero, self.terms
        elif width < self.width:  # so thin a product waits for its left operand
            rows = f.min(strip.row + ROWS, self.rows - 1), strip.row
            below = self._offset("%row_offsets", rows[0]) - self._offset("%row_offsets", rows[1])
            with f.count(zero, self.terms, _STRETCH) as first:
                later = self._offset(strip.terms, first) + below
                with f.when(self.terms > _STRETCH):
                    for left in strip.starts:
                        for line in range(0, _STRETCH, CACHE_LINE // self.dtype.itemsize):
                            f.prefetch(self._at(self._at(left, later), line))
                yield first, f.min(first + _STRETCH, self.terms)
        else:
            entry, ahead, length = (Variable(f, f.integer(n)) for n in (DEPTH, 0, DEPTH))
            with f.when(strip.row < _BAND):
                entry.set(strip.row / ROWS)
                ahead.set(self._next_panel(column))
                length.set(f.integer(_STRETCH))
            with f.count(zero, self.terms, length.get()) as first:
                last = f.min(first + length.get(), self.terms)
                self._ask_for(self.right.at("%right", ahead.get()), entry, last)
                yield first, last

    def _multiply(self, strip: _Strip, column: Value, width: int, *, packs: bool) -> None:
        f, dtype, lanes, (row, starts, _) = self.f, self.dtype, self.lanes, strip
        offsets, zero = range(0, width, lanes), f.widen(f.constant(0, dtype), lanes)
        totals = [[Variable(f, zero) for _ in offsets] for _ in starts]
        panel, source = self._packed(column), self._right_column(column) if packs else None
        is_unrolled = len(starts) == ROWS and not packs and ROWS * len(offsets) <= _MAX_UNROLLED
        with self._stretches(strip, column, width) as (first, last):
            rest = last & -_UNROLL if is_unrolled else first
            for start, stop, count in [(first, rest, _UNROLL)] * is_unrolled + [(rest, last, 1)]:
                with f.count(start, stop, count) as term:
                    self._add_terms(totals, strip, panel, source, term, count)
        corner = self._at("%result", row * self.pitch + column)
        lines = [self._at(corner, self.pitch * k) for k in range(len(starts))]
        places = [
            (self._at(line, offset), total)
            for line, sums in zip(lines, totals, strict=True)
            for offset, total in zip(offsets, sums, strict=True)
        ]
        with f.when(self.earlier != 0):
            for place, total in places:
                total.set(total.get() + f.read(place, dtype, lanes))
        for place, total in places:
            f.write(place, total.get())

    def _add_terms(
        self, totals: list[list[Variable]], strip: _Strip, panel: str, source: str | None, first: Value, count: int
    ) -> None:
        """If there is a `source`, the panel is filled from that on the way."""
        f, dtype, lanes = self.f, self.dtype, self.lanes
        right, table = self._at(panel, first * self.width), f.element(strip.terms, INT64, first)
        for k in range(count):
            places = [self._at(right, k * self.width + n * lanes) for n in range(len(totals[0]))]
            if source is None:
                vectors = [f.read(place, dtype, lanes) for place in places]
            else:
                line = self.right.at(source, self._offset("%right_terms", first + k))
                vectors = [self.right.read(line, f.integer(n * lanes), lanes) for n in range(len(places))]
                for place, y in zip(places, vectors, strict=True):
                    f.write(place, y)
            offset = self._offset(table, f.integer(k))
            for left, sums in zip(strip.starts, totals, strict=True):
                x = f.widen(f.read(self._at(left, offset), dtype), lanes)
                for total, y in zip(sums, vectors, strict=True):
                    total.set(f.fma(x, y, total.get()))
