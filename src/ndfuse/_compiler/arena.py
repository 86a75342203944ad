"""Places for a plan's temporaries in one block of memory, so that running it allocates little else."""

from __future__ import annotations

import sys
from bisect import bisect
from collections.abc import Collection
from math import prod
from typing import NamedTuple

from ndfuse._compiler.plan import Plan


class Arena(NamedTuple):
    size: int
    offsets: dict[int, int]  # of the buffers that are in it
    owners: dict[int, int]  # for each buffer that takes over memory, the first that had it


def plan_arena(plan: Plan, results: Collection[int], alignment: int) -> Arena:
    """Each buffer that a kernel begins gets the lowest gap that fits, unless its memory ends up as a result."""
    owners: dict[int, int] = {}
    for task in plan.tasks:
        owners.update((k, owners.get(source, source)) for k, source in task.reuses.items())
    outside = {owners.get(k, k) for k in results}
    size, offsets, gaps = 0, {}, _Gaps()
    taken: dict[int, tuple[int, int]] = {}
    for task in plan.tasks:
        for k in task.writes if task.call is None else ():
            if k not in owners and k not in outside:
                length = -(-prod(plan.specs[k].shape) * plan.specs[k].dtype.itemsize // alignment) * alignment
                start = offsets[k] = gaps.take(length)
                taken[k], size = (start, start + length), max(size, start + length)
        for k in set(task.releases).difference(task.reuses.values()):
            gaps.toggle(*taken.pop(owners.get(k, k), (0, 0)))
    return Arena(size, offsets, owners)


class _Gaps:
    """The free stretches of a block, as their starts and stops in one rising list. No two of them touch."""

    def __init__(self) -> None:
        self._edges = [0, sys.maxsize]

    def take(self, length: int) -> int:
        edges = self._edges
        start = next(edges[k] for k in range(0, len(edges), 2) if edges[k + 1] - edges[k] >= length)
        self.toggle(start, start + length)
        return start

    def toggle(self, start: int, stop: int) -> None:
        """Turn a stretch from taken to free, or back. Edges that meet cancel."""
        for edge in (start, stop):
            k = bisect(self._edges, edge)
            if k and self._edges[k - 1] == edge:
                del self._edges[k - 1]
            else:
                self._edges.insert(k, edge)
