"""Asking for memory before an access needs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from ndfuse._backends.cpu.access import CACHE_LINE, Memory, Place
from ndfuse._backends.cpu.llvm import Function, typed
from ndfuse._backends.cpu.scope import Scope
from ndfuse._compiler.ir import Loop
from ndfuse._core.dtypes import INT64, UINT8
from ndfuse._ir.index import Index

AHEAD_BYTES = 4 * CACHE_LINE
BLOCK_BYTES = 1 << 15
STREAMS = 4


class Prefetch(NamedTuple):
    """What an access asks for.

    ======  ==============================================================================================
    along   the lines a little further along its row
    turn    its own place in the next turn of the parallel loop with the number `loop`
    spread  a line of the next block of memory, in an order that reads that block as several streams at once,
            since the processor keeps only a few requests in flight for each
    ======  ==============================================================================================
    """

    kind: Literal["along", "turn", "spread"]
    loop: int = 0


def prefetch(way: Prefetch, memory: Memory, index: Index, loops: Sequence[Loop], scope: Scope) -> None:
    f, place = scope.f, scope.place(index)
    if place.first.lanes > 1 or (way.kind == "along" and scope.mask is not None):
        return
    distance = AHEAD_BYTES if way.kind == "along" else 0
    if way.kind == "turn":
        axis = loops[way.loop].axis
        if isinstance(place.stride, int):
            place = Place(place.first + replace(scope, vector=axis, lanes=2).place(index).stride, place.stride)
        else:  # each lane walks along a line of its own, and they take turns to ask for the next
            place, distance = Place(place.first + (scope.atoms[axis] & (scope.lanes - 1)) * place.stride), CACHE_LINE
    stride = abs(place.stride) if isinstance(place.stride, int) else 0
    start = f.element(memory.pointer, memory.dtype, place.first)
    for line in range(0, max(scope.lanes * stride * memory.dtype.itemsize, 1), CACHE_LINE):
        address = f.element(start, UINT8, f.integer(distance + line))
        f.prefetch(_spread(f, address) if way.kind == "spread" else address)


def _spread(f: Function, address: str) -> str:
    """Lines that follow each other go to the parts of the next block in turn."""
    x, part = f.value(INT64, 1, f"ptrtoint ptr {address} to i64"), BLOCK_BYTES // STREAMS
    which = (x & (STREAMS - 1) * CACHE_LINE) * (part // CACHE_LINE)
    within = x >> (STREAMS.bit_length() - 1) & part - CACHE_LINE
    return f.assign(f"inttoptr {typed((x & -BLOCK_BYTES) + BLOCK_BYTES + which + within)} to ptr")
