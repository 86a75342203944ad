"""A picture of a graph, which needs no other program."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from itertools import accumulate, pairwise
from unicodedata import east_asian_width

from ndfuse._export.diagram import ARROW_COLOUR, Box, Panel, panels, summarised
from ndfuse._export.outline import Outline
from ndfuse._export.placement import place

MAX_PANELS = 6
MAX_LETTERS = 36

_TITLE_SIZE, _DETAIL_SIZE, _LINE_HEIGHT = 12, 10, 13
_LETTER_WIDTH = 0.61  # of a monospaced font, over its size
_ROW_GAP, _MARGIN, _HEADING_HEIGHT, _PADDING, _ARROWHEAD = 26, 16, 38, 9, 6


def svg(outline: Outline) -> str:
    """The panels stand side by side, each on a light card, so that it can be read on a dark page too."""
    found = panels(outline)
    if len(found) > MAX_PANELS:
        found[MAX_PANELS - 1 :] = [Panel(f"{len(found) - MAX_PANELS + 1} more sub-graphs", [])]
    groups, left, tallest = [], 0.0, 0.0
    for panel in found:
        elements, width, height = _card(summarised(panel))
        groups += [f'<g transform="translate({left:.0f} 0)">', *elements, "</g>"]
        left, tallest = left + width + _MARGIN, max(tallest, height)
    width, height = left - _MARGIN + 1, tallest + 1
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" text-anchor="middle" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">'
    )
    return "\n".join([head, *groups, "</svg>\n"])


def _shortened(line: str) -> str:
    return line if len(line) <= MAX_LETTERS else line[: MAX_LETTERS - 1] + "…"


def _text_width(line: str, size: int) -> float:
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in _shortened(line)) * size * _LETTER_WIDTH


def _text(line: str, x: float, y: float, *, title: bool) -> str:
    look = f'"{_TITLE_SIZE}" font-weight="bold" fill="#1d2430"' if title else f'"{_DETAIL_SIZE}" fill="#4d5766"'
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size={look}>{escape(_shortened(line))}</text>'


def _rectangle(x: float, y: float, width: float, height: float, fill: str, stroke: str) -> str:
    frame = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {frame} rx="7" fill="{fill}" stroke="{stroke}"/>'


def _box_size(box: Box) -> tuple[float, float]:
    width = max(_text_width(line, _DETAIL_SIZE if k else _TITLE_SIZE) for k, line in enumerate(box.lines))
    return width + 2 * _PADDING, len(box.lines) * _LINE_HEIGHT + _PADDING


def _arrow(stops: Sequence[tuple[float, float, float]]) -> str:
    """A line that runs straight down each (x, top, bottom), with curves between them."""
    x, top, bottom = stops[0]
    path = f"M{x:.1f} {top:.1f}V{bottom:.1f}"
    for (start, _, leaves), (x, top, bottom) in pairwise(stops):
        middle = (leaves + top) / 2
        path += f"C{start:.1f} {middle:.1f} {x:.1f} {middle:.1f} {x:.1f} {top:.1f}V{bottom:.1f}"
    head = f"M{x:.1f} {bottom:.1f}l-3 -{_ARROWHEAD}h6z"
    return f'<path d="{path}" fill="none" stroke="{ARROW_COLOUR}"/><path d="{head}" fill="{ARROW_COLOUR}"/>'


def _card(panel: Panel) -> tuple[list[str], float, float]:
    """A panel's elements, width and height."""
    sizes = [_box_size(box) for box in panel.boxes]
    rows, centres, routes, extent = place([box.sources for box in panel.boxes], [width for width, _ in sizes])
    depths = [0.0] * (max(rows, default=-1) + 1)
    for row, (_, height) in zip(rows, sizes, strict=False):
        depths[row] = max(depths[row], height)
    tops = list(accumulate((depth + _ROW_GAP for depth in depths), initial=float(_HEADING_HEIGHT)))
    width = max(extent, _text_width(panel.title, _TITLE_SIZE)) + 2 * _MARGIN
    height = max(tops[-1] - _ROW_GAP + _MARGIN, _HEADING_HEIGHT)
    centres = [x + (width - extent) / 2 for x in centres]
    elements = [
        _rectangle(0.5, 0.5, width, height, "#ffffff", "#d5d9e0"),
        _text(panel.title, width / 2, 23, title=True),
    ]

    def stop(item: int) -> tuple[float, float, float]:
        return centres[item], tops[rows[item]], tops[rows[item]] + depths[rows[item]]

    for *before, target in routes:
        entering = sorted(centres[route[-2]] for route in routes if route[-1] == target)
        share = (entering.index(centres[before[-1]]) + 1) / (len(entering) + 1) - 0.5
        x, top, _ = stop(target)
        elements.append(_arrow([*map(stop, before), (x + share * sizes[target][0], top - _ARROWHEAD, top)]))
    for item, (box, (box_width, box_height)) in enumerate(zip(panel.boxes, sizes, strict=True)):
        x, top, _ = stop(item)
        elements.append(_rectangle(x - box_width / 2, top, box_width, box_height, box.style.fill, box.style.stroke))
        elements += [_text(line, x, top + 2 + (k + 1) * _LINE_HEIGHT, title=not k) for k, line in enumerate(box.lines)]
    return elements, width, height
