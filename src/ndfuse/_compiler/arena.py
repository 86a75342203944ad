"""Places for a plan's temporaries in one block of memory, so that running it allocates little else."""

from __future__ import annotations

import sys
from bisect import bisect
from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

from ndfuse._compiler.tasks import Plan
from ndfuse._ir.primitive import Spec

# Buffers that lie a multiple of this apart compete for one set of the first cache, and a kernel may read dozens.
_CACHE_WAY = 2048


class Arena(NamedTuple):
    size: int
    offsets: dict[int, int]  # of the buffers that are in it
    owners: dict[int, int]  # for each buffer that takes over memory, the first that had it
    events: list[int]  # each buffer that is in it, where it begins and again where it ends


def placed(arena: Arena, specs: Sequence[Spec], alignment: int) -> Arena:
    """The same buffers at other sizes."""
    size, gaps = 0, _Gaps()
    offsets: dict[int, int] = {}
    stops: dict[int, int] = {}
    for k in arena.events:
        if k in offsets:
            gaps.free(offsets[k], stops[k])
        else:
            shape, dtype = specs[k][:]
            length = -(-prod(shape) * dtype.itemsize // alignment) * alignment
            length += 0 if not length or length % _CACHE_WAY else 5 * alignment
            offsets[k] = gaps.take(length)
            stops[k] = offsets[k] + length
            size = max(size, stops[k])
    return Arena(size, offsets, arena.owners, arena.events)


def plan_arena(plan: Plan, results: Collection[int], alignment: int) -> Arena:
    """Each buffer that a kernel begins gets the lowest gap that fits, unless its memory ends up as a result."""
    owners: dict[int, int] = {}
    for task in plan.tasks:
        owners.update((k, owners.get(source, source)) for k, source in task.reuses.items())
    outside = {owners.get(k, k) for k in results}
    events: list[int] = []
    begun: set[int] = set()
    for task in plan.tasks:
        fresh = [k for k in task.writes if task.call is None and k not in owners and k not in outside]
        begun.update(fresh)
        ended = (owners.get(k, k) for k in set(task.releases).difference(task.reuses.values()))
        events += [*fresh, *(k for k in ended if k in begun)]
    return placed(Arena(0, {}, owners, events), plan.specs, alignment)


class _Gaps:
    """The free stretches of a block, as their starts and stops in one rising list. No two of them touch."""

    __slots__ = ("_edges",)

    def __init__(self) -> None:
        self._edges = [0, sys.maxsize]

    def take(self, length: int) -> int:
        edges, k = self._edges, 0
        while edges[k + 1] - edges[k] < length:
            k += 2
        start = edges[k]
        edges[k] += length
        if edges[k] == edges[k + 1]:
            del edges[k : k + 2]
        return start

    def free(self, start: int, stop: int) -> None:
        """Edges that meet cancel."""
        for edge in (start, stop):
            k = bisect(self._edges, edge)
            if k and self._edges[k - 1] == edge:
                del self._edges[k - 1]
            else:
                self._edges.insert(k, edge)
