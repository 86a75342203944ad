"""Places for a plan's temporaries in one block of memory, so that running it allocates little else."""

from __future__ import annotations

from collections.abc import Collection
from math import prod
from typing import NamedTuple

from ndfuse._compiler.plan import Plan

ALIGNMENT = 64


class Arena(NamedTuple):
    size: int
    offsets: dict[int, int]  # of the buffers that are in it
    owners: dict[int, int]  # for each buffer that takes over memory, the first that had it


def plan_arena(plan: Plan, results: Collection[int]) -> Arena:
    """Each buffer that a kernel begins gets the lowest gap that fits, unless its memory ends up as a result."""
    owners: dict[int, int] = {}
    for task in plan.tasks:
        owners.update((k, owners.get(source, source)) for k, source in task.reuses.items())
    outside = {owners.get(k, k) for k in results}
    size, offsets = 0, {}
    taken: dict[int, tuple[int, int]] = {}
    for task in plan.tasks:
        for k in task.writes if task.call is None else ():
            if k not in owners and k not in outside:
                length = -(-prod(plan.specs[k].shape) * plan.specs[k].dtype.itemsize // ALIGNMENT) * ALIGNMENT
                start = offsets[k] = _lowest_gap(taken.values(), length)
                taken[k], size = (start, start + length), max(size, start + length)
        for k in set(task.releases).difference(task.reuses.values()):
            taken.pop(owners.get(k, k), None)
    return Arena(size, offsets, owners)


def _lowest_gap(taken: Collection[tuple[int, int]], length: int) -> int:
    free = 0
    for start, stop in sorted(taken):
        if start - free >= length:
            break
        free = max(free, stop)
    return free
