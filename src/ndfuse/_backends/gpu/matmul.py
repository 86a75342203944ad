"""Matrix products of strided operands, for a device with no library for them. The buffers are 0, 1 and then 2."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from ndfuse._backends.gpu.c import Elements, Function, Unit, Variable
from ndfuse._backends.gpu.lowering import MAX_SHORT_TURNS
from ndfuse._backends.gpu.target import Target
from ndfuse._backends.gpu.work import Pass, Signature, Work
from ndfuse._backends.storage import from_memory, literal, to_memory
from ndfuse._compiler.ir import Kernel, Op, Store, loop_over
from ndfuse._compiler.loops import simplified
from ndfuse._core import dtypes
from ndfuse._core.dtypes import INT32, INT64, DType
from ndfuse._core.layout import Layout, contiguous
from ndfuse._graph.builder import Value
from ndfuse._graph.index import ZERO, Atom, Axis, Index, of, ravel
from ndfuse._graph.primitives.arithmetic import ADD, MULTIPLY
from ndfuse._graph.primitives.conversion import CAST

PATCH = 4  # a thread keeps a square of results this wide in registers
THIN = 8  # rows or columns, below which a tile would be mostly empty
DEEP = 64  # terms for each result, above which there are too few tiles


def is_thin(a: Layout, b: Layout) -> bool:
    """Whether the product runs better as a reduction than in tiles."""
    rows, depth, columns = *a.shape[-2:], b.shape[-1]
    return depth > 0 and (min(rows, columns) < THIN or depth > DEEP * prod(a.shape[:-1]) * columns)


def as_reduction(a: Layout, b: Layout, dtype: DType) -> Kernel:
    shape, wide = (*a.shape[:-1], b.shape[-1]), dtypes.compute_dtype(dtype)
    *axes, depth = (Axis(k, n) for k, n in enumerate((*shape, a.shape[-1])))
    *batch, row, column = (of(axis) for axis in axes)
    ops = (
        Op("load", dtype, detail=0, at=ravel((*batch, row, of(depth)), a.strides, a.offset)),
        Op("load", dtype, detail=1, at=ravel((*batch, of(depth), column), b.strides, b.offset)),
        Op("apply", wide, (0, 1), MULTIPLY, ()),
        Op("reduce", wide, (2,), ADD, False, loops=(loop_over(depth),)),
        Op("apply", dtype, (3,), CAST, (dtype,)),
    )
    store = Store(2, ravel((*batch, row, column), contiguous(shape).strides), 4)
    kernel = Kernel(tuple(loop_over(axis) for axis in axes if axis.extent > 1), ops, (store,))
    single: dict[Atom, Index] = {axis: ZERO for axis in axes if axis.extent == 1}
    return simplified(kernel.mapped(lambda index: index.substitute(single), lambda loops: loops))


def _sides(target: Target) -> tuple[int, int]:
    """The threads of a block, as rows and columns."""
    rows = 1 << (target.threads.bit_length() - 1) // 2
    return rows, target.threads // rows


def in_tiles(a: Layout, b: Layout, dtype: DType, target: Target) -> Work:
    rows, depth, columns = *a.shape[-2:], b.shape[-1]
    batch = [axis for axis in zip(a.shape[:-2], a.strides, b.strides, strict=False) if axis[0] > 1]
    numbers = (rows, columns, depth, a.offset, *a.strides[-2:], b.offset, b.strides[-1], b.strides[-2])
    numbers += tuple(number for axis in reversed(batch) for number in axis)
    tiles = prod(-(-n // (side * PATCH)) for n, side in zip((rows, columns), _sides(target), strict=True))
    is_short = max(*a.span, *b.span, prod(a.shape[:-1]) * columns, *map(abs, numbers)) <= MAX_SHORT_TURNS
    signature = Signature((dtype,) * 3, frozenset({2}), (), (), len(numbers), INT32 if is_short else INT64)
    return Work(TiledProduct(signature), (Pass("product", tiles * prod(a.shape[:-2])),), numbers, (0, 1, 2))


@dataclass(frozen=True)
class TiledProduct:
    """A block makes a tile of results, from slabs of both operands that it takes through shared memory in turn.

    The numbers are the rows, columns and depth; for each operand, its offset and its strides along its own axis and
    the depth; and for each batch axis, last first, its extent and both strides.
    """

    signature: Signature
    entries = ("product",)

    def text(self, target: Target) -> str:
        unit = Unit(target, self.signature)
        with unit.entry("product") as f:
            self._write(f)
        return str(unit)

    def _write(self, f: Function) -> None:
        dtype, sides = self.signature.buffers[0], _sides(f.unit.target)
        extents, depth, slab = [f.number(0), f.number(1)], f.number(2), 16 if dtype.itemsize < 8 else 8
        batch, starts = f.builtin("BLOCK"), [f.number(3), f.number(6)]
        corners: list[Value] = []
        for k in (1, 0):
            width = sides[k] * PATCH
            batch, tile = f.divmod(batch, f.divmod(extents[k] + (width - 1), width)[0])
            corners.insert(0, tile * width)
        rest = batch
        for first in range(9, self.signature.numbers, 3):
            rest, turn = f.divmod(rest, f.number(first))
            starts = [start + turn * f.number(first + 1 + k) for k, start in enumerate(starts)]
        own, zero = f.divmod(f.builtin("THREAD"), sides[1]), literal(f, 0, dtype)
        pitches = [side * PATCH + 1 for side in sides]  # the spare column avoids bank conflicts
        slabs, totals = [f.shared(zero.dtype, slab * pitch) for pitch in pitches], f.private(zero, PATCH * PATCH)
        with f.count_in_step(depth, f.integer(slab)) as level:
            for k in (0, 1):
                self._stage(f, k, slabs[k], (slab, pitches[k]), starts[k], corners[k], level)
            f.barrier()
            sums = f.private(zero, PATCH * PATCH)  # adding a slab's sum at once loses less than adding each term
            with f.count(0, slab) as term, f.unrolled(PATCH) as i, f.unrolled(PATCH) as j:
                x, y = (slabs[k][term * pitches[k] + n * sides[k] + own[k]] for k, n in enumerate((i, j)))
                sums[i * PATCH + j] = _multiplied_and_added(f, x, y, sums[i * PATCH + j])
            with f.unrolled(PATCH * PATCH) as n:
                totals[n] = ADD.rule(dtype)(f, totals[n], sums[n])
            f.barrier()
        with f.unrolled(PATCH) as i, f.unrolled(PATCH) as j:
            row, column = (corners[k] + n * sides[k] + own[k] for k, n in enumerate((i, j)))
            with f.when((row < extents[0]) & (column < extents[1])):
                place = (batch * extents[0] + row) * extents[1] + column
                f.buffer(2)[place] = to_memory(f, totals[i * PATCH + j], dtype)

    def _stage(
        self, f: Function, k: int, slab: Elements, shape: tuple[int, int], start: Value, corner: Value, level: Value
    ) -> None:
        """Copy a slab of operand `k`, reading along its shorter stride, with zeros beyond its edges."""
        dtype, (terms, pitch) = self.signature.buffers[k], shape
        stride, deep_stride = f.number(4 + 3 * k), f.number(5 + 3 * k)
        runs_deep = f.max(deep_stride, -deep_stride) < f.max(stride, -stride)
        with f.count(f.builtin("THREAD"), terms * (pitch - 1), f.unit.target.threads) as n:
            deep, wide = f.divmod(n, terms), f.divmod(n, pitch - 1)
            term, line = f.choose(runs_deep, deep[1], wide[0]), f.choose(runs_deep, deep[0], wide[1])
            x = Variable(f, literal(f, 0, dtype))
            with f.when((corner + line < f.number(k)) & (level + term < f.number(2))):
                element = start + (corner + line) * stride + (level + term) * deep_stride
                x.set(from_memory(f, f.buffer(k)[element], dtype))
            slab[term * pitch + line] = x.get()


def _multiplied_and_added(f: Function, x: Value, y: Value, total: Value) -> Value:
    if x.dtype.kind == "f":
        return f.fma(x, y, total)
    if x.dtype.kind == "c":
        (a, b), (c, d), (real, imag) = map(f.parts, (x, y, total))
        return f.complex(f.fma(a, c, f.fma(-b, d, real)), f.fma(a, d, f.fma(b, c, imag)))
    return ADD.rule(x.dtype)(f, total, MULTIPLY.rule(x.dtype)(f, x, y))
