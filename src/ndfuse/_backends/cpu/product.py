"""A kernel's matrix product. Each tile first multiplies into scratch memory, and the rest of it reads from there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ndfuse._backends.cpu.access import CACHE_LINE, Memory, Place
from ndfuse._backends.cpu.llvm import Variable, typed
from ndfuse._backends.cpu.multiply import DEPTH, PACKING_BYTES, ROWS, TILE_ROW_BYTES, TILE_ROWS
from ndfuse._backends.cpu.scope import Scope, steps_along
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.storage import rounded
from ndfuse._compiler.ir import Kernel, Op, axes_of, free_axes, store_operands
from ndfuse._compiler.plan import ProductForm
from ndfuse._core.dtypes import FLOAT32, FLOAT64, HALF, INT64, DType, compute_dtype
from ndfuse._ir.builder import Value
from ndfuse._ir.index import Axis, Index, of
from ndfuse._ir.primitives.comparison import WHERE

BLAS_FROM, NARROW = 1 << 19, 128  # elements of a matrix, and of its shorter side
HALVED_FROM = 1 << 26  # multiply-adds
FEW_ROWS, UNCACHED_FROM = 3 * ROWS + 1, 1 << 17  # the second in elements of a right operand
SHALLOW_DEPTH, MAX_SHALLOW_BLOCKS = 32, 128  # with more blocks, adding them up would lose accuracy
WIDE_ROW_BYTES = 1 << 13  # of a tile of few rows, since memory is quicker at long runs
_LANES = 4  # of offsets


def is_generated(target: Target, form: ProductForm) -> bool:
    """Packing would not pay for a product with a vector, and BLAS computes only half of a symmetric one."""
    is_halved = form.is_symmetric and not form.has_windows and form.dtype not in HALF
    if is_halved and form.rows * form.depth * form.columns >= HALVED_FROM:
        return False
    has_fma = target.has("fma") or not target.is_x86
    return has_fma and form.dtype in (FLOAT32, FLOAT64, *HALF) and form.rows > 1 and form.columns > 1


def is_summed(dtype: DType, results: int, terms: int) -> bool:
    """For a product with a vector. BLAS has no half floats, and repays its call only on a large and wide matrix."""
    return dtype in HALF or (dtype.kind == "f" and (results * terms < BLAS_FROM or min(results, terms) <= NARROW))


def choice_of_product(kernel: Kernel) -> tuple[int, bool] | None:
    """If only one side of a `where` reads the product, and its condition is one value: that, and the side's truth."""
    ops = kernel.ops
    position = next(k for k, op in enumerate(ops) if op.kind == "product")
    readers = [op for op in ops if position in op.args]
    if len(readers) != 1 or readers[0].primitive is not WHERE or position in store_operands(kernel.stores):
        return None
    condition, if_true, if_false = readers[0].args
    return None if if_true == if_false or free_axes(ops)[condition] else (condition, if_true == position)


class ProductTile:
    """The product for one matrix of a tile. The scope has the batch's counter, and last of its numbers, the routine."""

    def __init__(
        self, kernel: Kernel, product: Op, buffers: Sequence[str], bounds: Mapping[Axis, Sequence[Value]], scope: Scope
    ) -> None:
        self.f = f = scope.f
        self.scope, self.given, self.dtype = scope, product.dtype, compute_dtype(product.dtype)
        self.kernel, self.product, self.buffers, self.bounds = kernel, product, buffers, bounds
        self.starts = {loop.axis: bounds[loop.axis][0] for loop in kernel.loops[-2:]}
        self.rows, self.columns = (bounds[axis][1] - bounds[axis][0] for axis in self.starts)
        line = CACHE_LINE // self.dtype.itemsize
        self.pitch = (self.columns + (line - 1)) & -line
        self.results = f.scratch((TILE_ROWS + 1) * TILE_ROW_BYTES)  # a tail may read past its row

    def multiply(self) -> None:
        f, scope, kernel, product = self.f, self.scope, self.kernel, self.product
        buffers, bounds = self.buffers, self.bounds
        (row, column), ((term, (depth,)),) = self.starts, product.loops
        left, right = (kernel.ops[k] for k in product.args)
        (left_term, left_rest), (right_term, right_rest) = (_split(load.at, term) for load in (left, right))
        row_offsets = self._offsets(left_rest, row, bounds[row], most=TILE_ROWS)
        column_offsets = self._offsets(right_rest, column, bounds[column], most=WIDE_ROW_BYTES // self.dtype.itemsize)
        routine = f.assign(f"inttoptr {typed(scope.numbers[-1])} to ptr")
        length, packing = scope.index(depth), f.scratch(PACKING_BYTES)
        most = f.integer(DEPTH) if right_term.coefficient(term) == 1 else self._most_terms(length)
        blocks = (length + most - 1) / most
        block = ((length - 1) / blocks + 16) & -16
        with f.count(f.integer(0), length, block) as first:
            last = f.min(first + block, length)
            left_terms, right_terms = (
                self._offsets(at, term, (first, last), most=DEPTH) for at in (left_term, right_term)
            )
            pointers = buffers[left.detail], row_offsets, left_terms, buffers[right.detail], right_terms, column_offsets
            numbers = self.pitch, self.rows, last - first, self.columns, first, length - last
            arguments = [*(f"ptr {pointer}" for pointer in (packing, self.results, *pointers)), *map(typed, numbers)]
            f.line(f"call void {routine}({', '.join(arguments)})")

    def _most_terms(self, length: Value) -> Value:
        """In a block. A product of few rows waits for its right operand, and the processor follows only so many rows.

        The whole product decides and not this tile, so that no result depends on the tiling.
        """
        f, (rows, columns) = self.f, (self.scope.index(loop.stops[0]) for loop in self.kernel.loops[-2:])
        shallow = f.select(length <= SHALLOW_DEPTH * MAX_SHALLOW_BLOCKS, f.integer(SHALLOW_DEPTH), 3 * SHALLOW_DEPTH)
        return f.select((rows < FEW_ROWS) & (length * columns >= UNCACHED_FROM), shallow, DEPTH)

    def _offsets(self, index: Index, axis: Axis, bounds: Sequence[Value], most: int) -> str:
        """A table of an index's values along an axis, with room to be read and written in whole vectors."""
        f, (start, stop) = self.f, bounds
        table = f.scratch((most + 16) * INT64.itemsize)
        with self.scope.segments(steps_along([index], axis, self.scope), axis, start, stop) as (segment, first, end):
            probe = segment.inner()
            probe.vector, probe.lanes, probe.atoms[axis] = axis, _LANES, first
            place = probe.place(index)
            offsets = Variable(f, f.widen(place.spread(f, _LANES), _LANES))
            with f.count(first - start, end - start, _LANES) as k:
                f.write(f.element(table, INT64, k), offsets.get())
                offsets.set(offsets.get() + place.stride * _LANES)
        return table

    def read(self, scope: Scope) -> Value:
        row, column = (scope.atoms[axis] - start for axis, start in self.starts.items())
        place = Place(row * self.pitch + column, int(scope.lanes > 1))
        return rounded(
            self.f, Memory(self.f, self.results, self.dtype, scope.lanes, None).load(place, None), self.given
        )


def _split(index: Index, axis: Axis) -> tuple[Index, Index]:
    """The part of an index that depends on an axis, and the rest."""
    moving = tuple(term for term in index.terms if axis in axes_of([of(term[0])]))
    return Index(0, moving), Index(index.constant, tuple(term for term in index.terms if term not in moving))
