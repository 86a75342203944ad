"""Groups: the scheduler's account of what each kernel or library call will compute, and the order in which they run."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from ndfuse._compiler import costs
from ndfuse._compiler.ir import axes_of
from ndfuse._compiler.products import Product
from ndfuse._compiler.writes import WriteRun
from ndfuse._core.shapes import Shape
from ndfuse._core.varying import typical
from ndfuse._ir.index import ZERO, Axis, Coordinates, Index, of


class Access(NamedTuple):
    """An element of a value. The coordinates are in range only where all the guards are 1."""

    coordinates: Coordinates = ()
    guards: tuple[Index, ...] = ()


class Member(NamedTuple):
    """An element that a group needs. `reads` is None if it is loaded, and otherwise lists the elements it is from."""

    position: int
    access: Access
    reads: tuple[tuple[int, Access], ...] | None
    axes: tuple[Axis, ...] = ()  # of a reduction's loops


@dataclass(eq=False)
class Group:
    """Work over one shape. A group runs before all groups of lower level. Its members are listed last first."""

    shape: Shape
    level: int
    accepts_roots: bool
    roots: list[int] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    buffers: set[int] = field(default_factory=set)  # the stored values that it reads
    cost: int = 0
    sources: int = 0
    product: Product | None = None
    writes: WriteRun | None = None

    def __post_init__(self) -> None:
        self.turns: dict[Axis, int] = {}  # how often the body of each loop runs
        self._families: dict[tuple[frozenset[Axis], Shape], Coordinates] = {}
        self.own = Access(self._new_loops(self.shape, 1))
        self.axes = tuple(self.turns)

    def _new_loops(self, shape: Shape, turns: int) -> Coordinates:
        coordinates = []
        for n in shape:
            axis = Axis(len(self.turns), n)
            if n != 1:
                turns = self.turns[axis] = turns * typical(n)
            coordinates.append(ZERO if n == 1 else of(axis))
        return tuple(coordinates)

    def evaluations(self, access: Access) -> int:
        return max((self.turns[axis] for axis in axes_in(access)), default=1)

    def reduction_loops(self, access: Access, shape: Shape) -> Coordinates:
        """Counters for a reduction. Like reductions get the same ones, so that they can share a loop."""
        key = (axes_in(access), tuple(n for n in shape if n != 1))
        if key not in self._families:
            self._families[key] = self._new_loops(key[1], self.evaluations(access))
        counters = iter(self._families[key])
        return tuple(ZERO if n == 1 else next(counters) for n in shape)

    @property
    def is_full(self) -> bool:
        return self.cost > costs.MAX_KERNEL_COST or len(self.buffers) + len(self.roots) >= costs.MAX_KERNEL_BUFFERS


def axes_in(access: Access) -> frozenset[Axis]:
    return axes_of((*access.coordinates, *access.guards))


def in_order(groups: list[Group]) -> list[Group]:
    """Keep to the program's order where dependencies allow: it frees memory early, and reads come before writes."""
    makers = {root: group for group in groups for root in group.roots}
    waiting = {group: {makers[k] for k in group.buffers if k in makers} for group in groups}
    readers = defaultdict(list)
    for group, earlier in waiting.items():
        for maker in earlier:
            readers[maker].append(group)
    ready = [group.roots[0] for group in groups if not waiting[group]]
    heapify(ready)
    ordered = []
    while ready:
        group = makers[heappop(ready)]
        ordered.append(group)
        for reader in readers[group]:
            waiting[reader].remove(group)
            if not waiting[reader]:
                heappush(ready, reader.roots[0])
    return ordered
