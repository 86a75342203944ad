"""Matrix products. Each tile of a kernel first multiplies into scratch memory, and the rest of it reads from there.

The right operand's block is packed so that it stays in the second cache. A few rows of the left one stay in the
first, and their results in registers. Terms are added in the same order for any tiling, with fused multiply-adds.
"""

from __future__ import annotations

from typing import NamedTuple

from ndfuse._backends.cpu.llvm import Function, Module, Variable
from ndfuse._backends.cpu.target import Target
from ndfuse._core.dtypes import FLOAT32, FLOAT64, INT64, DType
from ndfuse._graph.builder import Value

ROWS = 6  # of results in registers
DEPTH = 256  # terms in a packed block
TILE_ROWS = 40 * ROWS
TILE_ROW_BYTES = 1024
_UNROLL = 4


def is_generated(target: Target, dtype: DType, rows: int, columns: int) -> bool:
    """Thinner products are bound by reading one operand, and BLAS does that without packing it."""
    has_fma = target.has("fma") or not target.is_x86
    return has_fma and dtype in (FLOAT32, FLOAT64) and rows >= 32 and columns >= 2 * panel_width(target, dtype)


def panel_width(target: Target, dtype: DType) -> int:
    """The columns of results in registers: two vectors for each row, or four where there are 32 registers."""
    return (2 if target.is_x86 and target.vector_bytes < 64 else 4) * target.vector_bytes // dtype.itemsize


class Matrix(NamedTuple):
    """An operand's first element for a tile, and its strides in elements."""

    pointer: str
    row_stride: Value
    column_stride: Value


def multiply_tile(
    f: Function, target: Target, dtype: DType, left: Matrix, right: Matrix, sizes: tuple[Value, Value, Value]
) -> str:
    """Emit the product for a tile of (rows, depth, columns). Gives scratch memory with rows TILE_ROW_BYTES apart."""
    _Multiplier(f.module, target, dtype).write()
    result = f.stack(f"[{(TILE_ROWS + 1) * TILE_ROW_BYTES} x i8], align 64")  # a tail may read past its row
    numbers = ", ".join(f"i64 {x.code}" for x in (*left[1:], *right[1:], *sizes))
    f.line(f"call void @multiply(ptr {result}, ptr {left.pointer}, ptr {right.pointer}, {numbers})")
    return result


class _Multiplier:
    def __init__(self, module: Module, target: Target, dtype: DType) -> None:
        names = "left_row", "left_step", "right_step", "right_column", "rows", "depth", "columns"
        parameters = ", ".join(f"i64 %{name}" for name in names)
        self.f = f = Function(
            module, f"internal void @multiply(ptr %result, ptr %left, ptr %right, {parameters}) noinline"
        )
        numbers = (Value(f, INT64, f"%{name}") for name in names)
        self.left_row, self.left_step, self.right_step, self.right_column, self.rows, self.depth, self.columns = numbers
        self.dtype, self.lanes, self.width = dtype, target.vector_bytes // dtype.itemsize, panel_width(target, dtype)
        self.pitch = TILE_ROW_BYTES // dtype.itemsize
        self.panels = f.stack(f"[{DEPTH * TILE_ROW_BYTES} x i8], align 64")
        self.strip = f.stack(f"[{ROWS * DEPTH * dtype.itemsize} x i8], align 64")

    def _at(self, pointer: str, offset: Value | int) -> str:
        return self.f.element(pointer, self.dtype, offset if isinstance(offset, Value) else self.f.integer(offset))

    def write(self) -> None:
        f, zero = self.f, self.f.integer(0)
        with f.count(zero, self.depth, DEPTH) as first:
            terms = f.min(self.depth - first, DEPTH)
            self._pack_right(self._at("%right", first * self.right_step), terms)
            with f.count(zero, self.rows, ROWS) as row:
                self._pack_left(self._at("%left", first * self.left_step), row, terms)
                with f.count(zero, self.columns, self.width) as column:
                    for k in range(ROWS):  # the next rows of the left operand, a part with each panel
                        ahead = (row + ROWS + k) * self.left_row + (
                            first + column * (DEPTH // self.pitch)
                        ) * self.left_step
                        f.prefetch(self._at("%left", ahead))
                    result = self._at("%result", row * self.pitch + column)
                    self._multiply_panel(result, self._at(self.panels, column * DEPTH), terms, first > 0)

    def _pack_right(self, block: str, terms: Value) -> None:
        """Panels of `width` columns, a term after another. The last is filled up with its last column."""
        f, zero = self.f, self.f.integer(0)
        dense = f.select(self.right_column == 1, self.columns - self.columns % self.width, 0)
        with f.count(zero, terms) as term, f.count(zero, dense, self.width) as column:
            source = self._at(block, term * self.right_step + column)
            f.write(self._at(self.panels, column * DEPTH + term * self.width), f.read(source, self.dtype, self.width))
            f.prefetch(self._at(source, self.right_step * 4))
        padded = (self.columns + (self.width - 1)) & -self.width
        with f.count(dense, padded, 4) as column:
            sources = [self._at(block, f.min(column + k, self.columns - 1) * self.right_column) for k in range(4)]
            within = column & (self.width - 1)
            panel = self._at(self.panels, (column - within) * DEPTH + within)
            across = f.select(self.right_step == 1, terms & -self.lanes, 0)
            with f.count(zero, across, self.lanes) as term:  # the operand is transposed, so shuffle it back
                a, b, c, d = (f.read(self._at(source, term), self.dtype, self.lanes) for source in sources)
                pairs = [f.shuffle(x, range(2 * self.lanes), y) for x, y in ((a, b), (c, d))]
                picks = [lane + k * self.lanes for lane in range(self.lanes) for k in range(4)]
                mixed = f.shuffle(pairs[0], picks, pairs[1])
                for lane in range(self.lanes):
                    f.write(
                        self._at(panel, (term + lane) * self.width), f.shuffle(mixed, range(4 * lane, 4 * lane + 4))
                    )
            with f.count(across, terms) as term:
                scalars = [f.read(self._at(source, term * self.right_step), self.dtype) for source in sources]
                f.write(self._at(panel, term * self.width), f.pack(scalars))

    def _pack_left(self, block: str, row: Value, terms: Value) -> None:
        """ROWS rows, DEPTH apart, so that the innermost loop needs one pointer. The last row is repeated likewise."""
        f, zero = self.f, self.f.integer(0)
        sources = [self._at(block, f.min(row + k, self.rows - 1) * self.left_row) for k in range(ROWS)]
        dense = f.select(self.left_step == 1, terms & -self.lanes, 0)
        for start, stop, lanes in ((zero, dense, self.lanes), (dense, terms, 1)):
            with f.count(start, stop, lanes) as term:
                for k, source in enumerate(sources):
                    x = f.read(self._at(source, term * self.left_step), self.dtype, lanes)
                    f.write(self._at(self.strip, term + k * DEPTH), x)

    def _multiply_panel(self, result: str, panel: str, terms: Value, continues: Value) -> None:
        f, dtype, lanes = self.f, self.dtype, self.lanes
        offsets = range(0, self.width, lanes)
        zero = f.widen(f.constant(0, dtype), lanes)
        totals = {(row, offset): Variable(f, zero) for row in range(ROWS) for offset in offsets}
        for row in range(ROWS):
            for offset in range(0, self.width, 64 // dtype.itemsize):
                f.prefetch(self._at(result, row * self.pitch + offset))
        unrolled = terms & -_UNROLL
        for start, stop, count in ((f.integer(0), unrolled, _UNROLL), (unrolled, terms, 1)):
            with f.count(start, stop, count) as term:
                left, right = self._at(self.strip, term), self._at(panel, term * self.width)
                for k in range(count):
                    vectors = [f.read(self._at(right, k * self.width + offset), dtype, lanes) for offset in offsets]
                    for row in range(ROWS):
                        x = f.widen(f.read(self._at(left, row * DEPTH + k), dtype), lanes)
                        for offset, y in zip(offsets, vectors, strict=True):
                            totals[row, offset].set(f.fma(x, y, totals[row, offset].get()))
        places = {(row, offset): self._at(result, row * self.pitch + offset) for row, offset in totals}
        with f.when(continues):
            for key, total in totals.items():
                total.set(total.get() + f.read(places[key], dtype, lanes))
        for key, total in totals.items():
            f.write(places[key], total.get())
