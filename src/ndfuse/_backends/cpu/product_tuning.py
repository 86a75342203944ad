"""The choices for a kernel with a matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from ndfuse._backends.cpu.multiply import ROWS, TILE_ROW_BYTES, TILE_ROWS, panel_width
from ndfuse._backends.cpu.prefetch import Prefetch
from ndfuse._backends.cpu.product import FEW_ROWS, WIDE_ROW_BYTES
from ndfuse._backends.cpu.row_blocks import RowBlock
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.cpu.traffic import MAX_TILES, Tiling, Traffic
from ndfuse._backends.cpu.tuning import cost_of
from ndfuse._compiler.ir import Kernel, Op
from ndfuse._compiler.loops import turns
from ndfuse._core.dtypes import compute_dtype
from ndfuse._core.settings import config
from ndfuse._core.varying import typical

PRODUCT_TILE_WORK = 1 << 18  # in multiply-adds
TERM_SETUP = 16  # the rest of the work for one result, in the same
MIN_PRODUCT_ROWS, AMPLE_ROWS = 4 * ROWS, 16 * ROWS  # of a tile
TILES_PER_THREAD = 2  # of a product, which is the same for any tiling
MAX_UNEVEN = 1.1  # of the widest tile to the mean
TERMS_PER_INSTRUCTION = 2  # for each lane, since a processor starts two multiply-adds at once
SHORT_ROW = 16  # results; wider rows measured no quicker when walked down
NEXT_ROW = Prefetch("turn", 1)


class ProductTuning(Traffic):
    """The product sets the tiles. Its operands are read before the kernel's own loops, and play no part in those."""

    def __init__(self, kernel: Kernel, target: Target, product: Op) -> None:
        super().__init__(kernel, target, [kernel.loops[-1].axis])
        self._dtype, self._term = compute_dtype(product.dtype), product.loops[0].axis
        self.accesses = [access for access in self.accesses if self._term not in access[1]]
        self.stores_prefetch = None if self.walks_down else NEXT_ROW

    @cached_property
    def blocks(self) -> dict[RowBlock, range]:
        return {}

    @cached_property
    def work(self) -> int:
        """The shared routine takes far fewer instructions for a term than a load of each operand would."""
        ops = (op for op, free in zip(self.kernel.ops, self.free, strict=True) if self._term not in free)
        return turns(self.kernel.loops) * (sum(map(cost_of, ops)) + self._term.extent // TERMS_PER_INSTRUCTION)

    def _gains_from_walking_down(self) -> bool:
        """A loop along so short a row would cost more than its turns."""
        return typical(self.parallel[-1].extent) <= SHORT_ROW

    def prefetched(self, is_cold: bool) -> tuple[tuple[int, Prefetch], ...]:
        """The rows of a tile are too short for the processor to see them coming."""
        _, row, column = self.parallel
        loads = ((k, op.at) for k, op in self.loads.items() if not self.walks_down)
        return tuple((k, NEXT_ROW) for k, at in loads if at.coefficient(row) and at.coefficient(column) == 1)

    @cached_property
    def grains(self) -> tuple[int, ...]:
        return 1, 1

    def largest_tile(self) -> tuple[int, ...]:
        return 1, TILE_ROWS, TILE_ROW_BYTES // self._dtype.itemsize

    def tiling(self) -> Tiling:
        grain = max(panel_width(self.target, self._dtype), self.stages(self.parallel[-1])[0].lanes)
        return _ProductTiles(self._term.extent, grain, TILE_ROW_BYTES // self._dtype.itemsize)


class _ProductTiles(NamedTuple):
    """As large as the scratch memory allows, and smaller while there are too few to share among threads."""

    terms: int
    grain: int  # of the columns
    widest: int

    def sizes(self, extents: Sequence[int]) -> list[int]:
        (matrices, rows, columns), (terms, grain, widest) = extents, self
        widest *= WIDE_ROW_BYTES // TILE_ROW_BYTES if rows < FEW_ROWS else 1
        worthwhile = max(matrices * rows * columns * (terms + TERM_SETUP) // PRODUCT_TILE_WORK, 1)
        threads = max(config.num_threads, 2)
        wanted = -(-min(worthwhile, TILES_PER_THREAD * threads) // matrices)
        down, across = -(-rows // TILE_ROWS), -(-columns // widest)
        while down * across < wanted:  # each tile packs its own columns, so more rows of tiles are the dearer
            # Once the threads have equal shares, more tiles only guard against a slow thread, and must cost little.
            is_shared = not matrices * down * across % threads
            has_rows = rows >= 2 * down * (AMPLE_ROWS if is_shared else MIN_PRODUCT_ROWS)
            is_even = 2 * across * _share(columns, 2 * across, grain) <= MAX_UNEVEN * columns
            has_columns = columns >= 2 * across * grain and columns / across >= rows / down / 2
            if has_columns and (is_even or not (has_rows or is_shared)):
                across *= 2
            elif has_rows:
                down *= 2
            else:
                break
        if down > threads and matrices * across % threads:  # so that the threads end together
            down += -down % threads
        together = -(-matrices // min(worthwhile, MAX_TILES))
        return [together, _share(rows, down, ROWS), _share(columns, across, grain)]


def _share(total: int, parts: int, grain: int) -> int:
    """The size of so many equal parts, as a multiple of the grain."""
    return -(-total // (parts * grain)) * grain
