"""The schedule of kernels that hold a matrix product, which may be a convolution: its loads have any indexes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from ndfuse._backends.gpu.c import Elements, Function, Variable
from ndfuse._backends.gpu.emit import Body, Emitter, Scope
from ndfuse._backends.storage import from_memory, literal, rounded, to_memory
from ndfuse._compiler.ir import axes_of, needed
from ndfuse._ir.builder import Value
from ndfuse._ir.index import Index, of
from ndfuse._ir.primitives.arithmetic import ADD, MULTIPLY

PATCH = 4  # neighbouring columns that a thread keeps in registers


class Tile(NamedTuple):
    """The results of one block. Pairs are for the rows and then the columns, and all numbers are powers of two."""

    threads: tuple[int, int]
    patch: tuple[int, int]  # the results of one thread
    slab: int  # terms in shared memory at once

    def lines(self, side: int) -> int:
        return self.threads[side] * self.patch[side]

    def pitch(self, side: int) -> int:
        """From one term to the next in shared memory. The gap spreads them over the banks, and keeps them aligned."""
        return self.lines(side) + PATCH

    def to_cover(self, rows: int, columns: int) -> int:
        return -(-rows // self.lines(0)) * -(-columns // self.lines(1))


@dataclass(frozen=True)
class ProductTiles:
    """A block for each tile of results. It takes slabs of both operands through shared memory in turn.

    If it `is_split`, there is a block for each part of a tile's terms, whose sums go to the scratch memory, and
    `finish` adds those in order. The settings are the terms in a part, which are whole slabs, and for each operand
    whether its terms are nearer in memory than its lines. A line is a row of the first, or a column of the second.
    """

    tile: Tile
    is_split: bool

    @property
    def entries(self) -> tuple[str, ...]:
        return ("product", "finish") if self.is_split else ("product",)

    def write(self, entry: str, emitter: Emitter) -> None:
        writer = _Writer(emitter, self.tile)
        if entry == "finish":
            emitter.over_grid(emitter.kernel.loops, Body(writer.inputs, writer.add_parts, emitter.kernel.stores))
        else:
            writer.multiply(self.is_split)


class _Writer:
    def __init__(self, emitter: Emitter, tile: Tile) -> None:
        self.emitter, self.f, self.tile, ops = emitter, emitter.f, tile, emitter.ops
        self.position = next(k for k, op in enumerate(ops) if op.kind == "product")
        self.op, self.loops = ops[self.position], emitter.kernel.loops
        self.zero = literal(self.f, 0, self.op.dtype)
        self.stops = [emitter.stop(loop, Scope()) for loop in self.loops]
        self.depth, self.length = emitter.stop(self.op.loops[0], Scope()), emitter.settings[0]
        # What the stores need that does not wait for the product.
        following = needed(ops, emitter.storing.roots, [self.position])
        self.inputs = [k for k in following if self.position not in needed(ops, [k])]

    def multiply(self, is_split: bool) -> None:
        f, emitter, tile, (batches, *stops) = self.f, self.emitter, self.tile, self.stops
        rest = f.builtin("BLOCK")
        corner: list[Value] = []
        for side in (1, 0):
            rest, turn = f.divmod(rest, f.divmod(stops[side] + (tile.lines(side) - 1), tile.lines(side))[0])
            corner.insert(0, turn * tile.lines(side))
        part, batch = f.divmod(rest, batches)
        matrix = emitter.at_turn(self.loops[:1], batch, Scope())
        own = [n * size for n, size in zip(f.divmod(f.builtin("THREAD"), tile.threads[1]), tile.patch, strict=True)]
        totals = self._totals([_Slab(self, side, matrix, corner[side]) for side in (0, 1)], own, part * self.length)
        first = corner[1] + own[1]
        with self._rows(totals, corner[0] + own[0]) as row, f.when((row < stops[0]) & (first < stops[1])):
            if is_split:
                start = self._place(part, batch, row, first)
                with f.unrolled(PATCH) as lane, f.when(first + lane < stops[1]):
                    f.scratch(0)[start + lane] = to_memory(f, totals[lane], self.zero.dtype)
            else:
                scope = emitter.at_turn(self.loops[1:2], row, matrix)
                with emitter.packed(self.loops[2], first, self.inputs, emitter.kernel.stores, scope) as (each, lane):
                    self._store(totals[lane], each)

    def _totals(self, slabs: list[_Slab], own: list[Value], start: Value) -> Elements:
        """This thread's patch, in C order, summed over the part that starts at a term."""
        f, (height, width), terms, zero = self.f, self.tile.patch, self.tile.slab, self.zero
        totals = f.private(zero.dtype, height * width, zero)
        for slab in slabs:
            slab.fetch(start)
        with f.count_in_step(self.length, f.integer(terms)) as done:
            for slab in slabs:
                slab.publish()
            f.barrier()
            for slab in slabs:  # these loads are under way while the sums are made
                slab.fetch(start + done + terms)
            sums = f.private(zero.dtype, height * width, zero)  # adding a slab's sum loses less than adding each term
            with f.count(0, terms) as term, f.unrolled(height) as i, f.unrolled(width) as j:
                x, y = slabs[0].element(term, own[0] + i), slabs[1].element(term, own[1] + j)
                sums[i * width + j] = _multiplied_and_added(f, x, y, sums[i * width + j])
            with f.unrolled(height * width) as n:
                totals[n] = self._added(totals[n], sums[n])
            f.barrier()
        return totals

    @contextmanager
    def _rows(self, totals: Elements, top: Value) -> Iterator[Value]:
        """Each row of a patch moves to its front in turn, so that it stays in registers with no unrolled epilogue."""
        f, (height, width) = self.f, self.tile.patch
        f.line("#pragma unroll 1")
        with f.count(0, height) as turn:
            yield top + turn
            with f.unrolled((height - 1) * width) as n:
                totals[n] = totals[n + width]

    def add_parts(self, scope: Scope) -> None:
        f, total = self.f, Variable(self.f, self.zero)
        with f.count(0, f.divmod(self.depth - 1, self.length)[0] + 1) as part:
            place = self._place(part, *(scope.atoms[loop.axis] for loop in self.loops))
            total.set(self._added(total.get(), from_memory(f, f.scratch(0)[place], self.zero.dtype)))
        self._store(total.get(), scope)

    def _place(self, part: Value, batch: Value, row: Value, column: Value) -> Value:
        """In the scratch memory."""
        batches, rows, columns = self.stops
        return ((part * batches + batch) * rows + row) * columns + column

    def _added(self, x: Value, y: Value) -> Value:
        return ADD.rule(x.dtype)(self.f, x, y)

    def _store(self, total: Value, scope: Scope) -> None:
        scope.values[self.position] = rounded(self.f, total, self.op.dtype)
        self.emitter.serially((), self.emitter.storing, scope)


class _Slab:
    """Some terms of an operand, for all the lines of a tile. Each thread brings one term of several lines.

    An index is the sum of a line's offset and a term's. A thread finds its lines' once, and its term's for each slab.
    """

    def __init__(self, writer: _Writer, side: int, matrix: Scope, corner: Value) -> None:
        f, emitter, tile = writer.f, writer.emitter, writer.tile
        self.writer, self.f, self.matrix = writer, f, matrix
        self.load, self.lines, self.pitch = emitter.ops[writer.op.args[side]], tile.lines(side), tile.pitch(side)
        self.spacing = f.unit.target.threads // tile.slab  # of a thread's lines
        self.count = -(-self.lines // self.spacing)
        thread, runs_deep = f.builtin("THREAD"), emitter.settings[1 + side] != 0
        deep, wide = f.divmod(thread, tile.slab), f.divmod(thread, self.spacing)
        self.term, self.line = f.choose(runs_deep, deep[1], wide[0]), f.choose(runs_deep, deep[0], wide[1])
        self.term_offset, line_offset = self._parted(self.load.at)
        # PoCL 3 takes a short array that starts as zeros to be the same in all threads.
        self.offsets, self.fetched = (f.private(x.dtype, self.count) for x in (corner, writer.zero))
        self.shared = f.shared(writer.zero.dtype, tile.slab * self.pitch)
        with f.unrolled(self.count) as n:
            # Beyond the edge, the last line is repeated. Those results are not stored.
            line = f.min(corner + self.line + n * self.spacing, writer.stops[1 + side] - 1)
            self.offsets[n] = emitter.index(line_offset, emitter.at_turn([writer.loops[1 + side]], line, matrix))

    def _parted(self, index: Index) -> tuple[Index, Index]:
        axis = self.writer.op.loops[0].axis
        deep = tuple(term for term in index.terms if axis in axes_of([of(term[0])]))
        return Index(0, deep), Index(index.constant, tuple(term for term in index.terms if term not in deep))

    def fetch(self, first: Value) -> None:
        """Read into registers the slab that starts at a term, with zeros beyond the last."""
        f, writer, term = self.f, self.writer, first + self.term
        scope = writer.emitter.at_turn(writer.op.loops, f.min(term, writer.depth - 1), self.matrix)
        offset = writer.emitter.index(self.term_offset, scope)
        # Unrolling gains only registers, and here it costs a compiler for a CPU seconds.
        with f.unrolled(self.count) if f.unit.target.has_registers else f.count(0, self.count) as n:
            x = from_memory(f, f.buffer(self.load.detail)[self.offsets[n] + offset], self.load.dtype)
            self.fetched[n] = f.choose(term < writer.depth, x, writer.zero)

    def publish(self) -> None:
        f, has_spare_threads = self.f, self.lines < self.spacing
        with f.when(self.line < self.lines) if has_spare_threads else nullcontext(), f.unrolled(self.count) as n:
            self.shared[self.term * self.pitch + self.line + n * self.spacing] = self.fetched[n]

    def element(self, term: Value, line: Value) -> Value:
        return self.shared[term * self.pitch + line]


def _multiplied_and_added(f: Function, x: Value, y: Value, total: Value) -> Value:
    if x.dtype.kind == "f":
        return f.fma(x, y, total)
    if x.dtype.kind == "c":
        (a, b), (c, d), (real, imag) = map(f.parts, (x, y, total))
        return f.complex(f.fma(a, c, f.fma(-b, d, real)), f.fma(a, d, f.fma(b, c, imag)))
    return ADD.rule(x.dtype)(f, total, MULTIPLY.rule(x.dtype)(f, x, y))
