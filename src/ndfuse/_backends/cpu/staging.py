"""A tile of a transposed operand, copied to scratch memory before the kernel's inner loops read it.

Lines that are a multiple of a large power of two apart compete for a few sets of each cache, so they would be
fetched again for every row. Those of the copy are an odd number of lines apart.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ndfuse._backends.cpu.access import CACHE_LINE, Memory, Place
from ndfuse._backends.cpu.scope import Scope
from ndfuse._compiler.ir import Op
from ndfuse._core.dtypes import UINT8
from ndfuse._ir.builder import Value
from ndfuse._ir.index import Axis

TRANSPOSE_TILE = 64, 256
_AHEAD = 8  # columns that are asked for early


class StagedTile:
    """`bounds` has the loops inside the scope: the load is dense along the first, and the last is the vector axis.

    Those between take one turn.
    """

    def __init__(self, load: Op, pointer: str, bounds: Mapping[Axis, Sequence[Value]], scope: Scope) -> None:
        f, dtype, (rows, columns) = scope.f, load.dtype, TRANSPOSE_TILE
        (row, (top, bottom)), *_, (column, (left, right)) = bounds.items()
        lines = rows * dtype.itemsize // CACHE_LINE
        self._dtype, self._pitch = dtype, (lines | 1) * CACHE_LINE // dtype.itemsize
        self._starts = {row: top, column: left}
        self._copy = f.scratch(columns * self._pitch * dtype.itemsize)

        def source(turn: Value) -> str:
            corner = scope.inner()
            corner.atoms.update((axis, turn if axis == column else start) for axis, (start, _) in bounds.items())
            return f.element(pointer, dtype, corner.index(load.at))

        with f.count(left, right) as turn:
            ahead = source(turn + _AHEAD)
            for line in range(lines + 1):
                f.prefetch(f.element(ahead, UINT8, f.integer(line * CACHE_LINE)))
            f.copy(
                f.element(self._copy, dtype, (turn - left) * self._pitch), source(turn), (bottom - top) * dtype.itemsize
            )

    def read(self, scope: Scope) -> Value:
        row, column = (scope.atoms[axis] - start for axis, start in self._starts.items())
        place = Place(column * self._pitch + row, self._pitch if scope.lanes > 1 else 0)
        return Memory(scope.f, self._copy, self._dtype, scope.lanes, scope.mask).load(place, None)
