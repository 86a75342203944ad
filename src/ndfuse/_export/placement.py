"""Where the boxes of an acyclic graph go: in rows, with few crossings and straight arrows, after Sugiyama's method."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise
from math import inf
from statistics import fmean, median
from typing import NamedTuple

_SWEEPS = 8
_GAP = 14.0


class Placement(NamedTuple):
    """The first items are the boxes. The others are the points at which an arrow passes through a row."""

    rows: list[int]
    centres: list[float]
    routes: list[list[int]]  # the items along each arrow
    width: float


def place(sources: Sequence[Sequence[int]], widths: Sequence[float]) -> Placement:
    """`sources` has, for each box, the earlier boxes that point at it."""
    rows, widths, routes = _rows(sources), list(widths), []
    passes: dict[tuple[int, int], int] = {}  # the arrows from one box share their way for as long as they can
    for target, origins in enumerate(sources):
        for origin in origins:
            between = range(rows[origin] + 1, rows[target])
            for row in between:
                if passes.setdefault((origin, row), len(rows)) == len(rows):
                    rows.append(row)
                    widths.append(0.0)
            routes.append([origin, *(passes[origin, row] for row in between), target])
    above: list[list[int]] = [[] for _ in rows]
    below: list[list[int]] = [[] for _ in rows]
    for upper, lower in dict.fromkeys(pair for route in routes for pair in pairwise(route)):
        above[lower].append(upper)
        below[upper].append(lower)
    layers: list[list[int]] = [[] for _ in range(max(rows, default=-1) + 1)]
    for item, row in enumerate(rows):
        layers[row].append(item)
    layers = _untangled(layers, above, below)
    centres = _centres(layers, above, below, widths)
    _straighten(routes, layers, centres, widths)
    left = min((x - width / 2 for x, width in zip(centres, widths, strict=True)), default=0.0)
    right = max((x + width / 2 for x, width in zip(centres, widths, strict=True)), default=0.0)
    return Placement(rows, [x - left for x in centres], routes, right - left)


def _rows(sources: Sequence[Sequence[int]]) -> list[int]:
    """Each box goes below its sources, and then down to just above its first reader."""
    rows: list[int] = []
    readers: list[list[int]] = [[] for _ in sources]
    for box, origins in enumerate(sources):
        rows.append(max((rows[origin] + 1 for origin in origins), default=0))
        for origin in origins:
            readers[origin].append(box)
    for box in reversed(range(len(rows))):
        rows[box] = min((rows[reader] - 1 for reader in readers[box]), default=rows[box])
    return rows


def _untangled(layers: list[list[int]], above: list[list[int]], below: list[list[int]]) -> list[list[int]]:
    """Sort each row by where its items' neighbours are, sweeping down and up, and keep the best that is seen."""
    ranks = {item: rank for layer in layers for rank, item in enumerate(layer)}
    attempts = []
    for sweep in range(_SWEEPS):
        neighbours = below if sweep % 2 else above
        for layer in layers[:: -1 if sweep % 2 else 1]:
            keys = {item: fmean([ranks[other] for other in neighbours[item] or [item]]) for item in layer}
            layer.sort(key=keys.__getitem__)
            ranks.update({item: rank for rank, item in enumerate(layer)})
        arrows = [[(ranks[item], ranks[other]) for item in layer for other in below[item]] for layer in layers]
        crossings = sum(a < c and b > d for row in arrows for (a, b), (c, d) in combinations(row, 2))
        attempts.append((crossings, [layer[:] for layer in layers]))
    return min(attempts)[1]


def _centres(
    layers: list[list[int]], above: list[list[int]], below: list[list[int]], widths: list[float]
) -> list[float]:
    centres = [0.0] * len(widths)
    for sweep in range(4 * _SWEEPS):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            wishes = [median([centres[other] for other in above[item] + below[item] or [item]]) for item in layer]
            for item, x in zip(layer, _spread(wishes, [widths[item] for item in layer]), strict=True):
                centres[item] = x
    return centres


def _spread(wishes: list[float], widths: list[float]) -> list[float]:
    """The centres nearest to the wishes that keep their order and a gap: neighbours that collide move as one."""
    offsets = list(accumulate(((a + b) / 2 + _GAP for a, b in pairwise(widths)), initial=0.0))
    groups: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=False):
        groups.append([wish - offset])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    starts = [start for group in groups for start in [fmean(group)] * len(group)]
    return [start + offset for start, offset in zip(starts, offsets, strict=False)]


def _straighten(routes: list[list[int]], layers: list[list[int]], centres: list[float], widths: list[float]) -> None:
    """Line up the points of each long arrow, in stretches as long as their neighbours leave room for."""
    left = {item: neighbour for layer in layers for neighbour, item in pairwise(layer)}
    right = {neighbour: item for item, neighbour in left.items()}

    def room(item: int) -> tuple[float, float]:
        low = centres[left[item]] + widths[left[item]] / 2 if item in left else -inf
        high = centres[right[item]] - widths[right[item]] / 2 if item in right else inf
        return low + _GAP / 2, high - _GAP / 2

    for route in routes + routes:  # an arrow that moves may make room for an earlier one
        stretch, low, high = list[int](), -inf, inf
        for item in route[1:-1]:
            least, most = room(item)
            if least > high or most < low:
                stretch, low, high = [], -inf, inf
            stretch.append(item)
            low, high = max(low, least), min(high, most)
            x = min(max(centres[stretch[0]], low), high)
            for member in stretch:
                centres[member] = x
