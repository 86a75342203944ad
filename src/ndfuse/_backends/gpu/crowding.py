"""Kernels that read more buffers than a device can pass. The surplus is first copied into one buffer for each dtype."""

from __future__ import annotations

from typing import NamedTuple

from ndfuse._backends.gpu.target import PACK_BYTES, Target
from ndfuse._backends.gpu.work import SLOT
from ndfuse._compiler.ir import Kernel, Op, Store, loop_over
from ndfuse._core.dtypes import DType
from ndfuse._ir.index import Axis, of

_SPARE_SLOTS = 3  # for scratch memory and the structure


class Piece(NamedTuple):
    """The elements from `start` to `stop` of a buffer go to `place` in an arena, which has a negative number."""

    buffer: int
    start: int
    stop: int
    arena: int
    place: int

    def copying(self, size: int, dtype: DType) -> Kernel | None:
        """A guarded load may reach beyond the buffer's size."""
        axis = Axis(0, min(self.stop, size) - self.start)
        load = Op("load", dtype, detail=self.buffer, at=of(axis).plus(self.start))
        store = Store(self.arena, of(axis).plus(self.place), 0)
        return Kernel((loop_over(axis),), (load,), (store,)) if axis.extent > 0 else None


class Crowd(NamedTuple):
    kernel: Kernel
    pieces: list[Piece]
    arenas: dict[int, tuple[int, DType]]  # the length and dtype of each


def gathered(kernel: Kernel, target: Target) -> Crowd:
    """The kernel within the target's limit. The shortest pieces are the ones that move."""
    surplus = len(kernel.reads()) + len(kernel.stores) + _SPARE_SLOTS - target.argument_bytes // SLOT
    if surplus <= 0:
        return Crowd(kernel, [], {})
    spans: dict[int, tuple[int, int, DType]] = {}
    for op in kernel.ops:
        if op.kind == "load":
            low, high = op.at.bounds()
            start, stop, _ = spans.get(op.detail, (low, high, op.dtype))
            spans[op.detail] = max(min(start, low), 0), max(stop, high + 1), op.dtype
    numbers = {dtype: -1 - k for k, dtype in enumerate(dict.fromkeys(dtype for *_, dtype in spans.values()))}
    pieces: dict[int, Piece] = {}
    arenas: dict[int, tuple[int, DType]] = {}
    for buffer in sorted(spans, key=lambda k: spans[k][1] - spans[k][0])[: surplus + len(numbers)]:
        start, stop, dtype = spans[buffer]
        used, _ = arenas.get(numbers[dtype], (0, dtype))
        place = used + (start - used) % PACK_BYTES  # which keeps the alignment
        pieces[buffer] = Piece(buffer, start, stop, numbers[dtype], place)
        arenas[numbers[dtype]] = place + max(stop - start, 0), dtype

    def moved(op: Op) -> Op:
        piece = pieces.get(op.detail) if op.kind == "load" else None
        return op._replace(detail=piece.arena, at=op.at.plus(piece.place - piece.start)) if piece else op

    return Crowd(kernel._replace(ops=tuple(map(moved, kernel.ops))), list(pieces.values()), arenas)
