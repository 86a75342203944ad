"""An outline as boxes and arrows, and those in Graphviz's language."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from ndfuse._export.definition import type_text
from ndfuse._export.outline import Operation, Outline, Value


class Style(NamedTuple):
    """How one kind of box looks, and how many of that kind a summary shows."""

    plural: str
    fill: str
    stroke: str
    most: int


INPUT = Style("inputs", "#dcf3e3", "#3f9560", 10)
CONSTANT = Style("constants", "#eef0f3", "#8a929e", 16)
OPERATION = Style("operations", "#e1ecfb", "#4a7cc2", 60)
REQUIREMENT = Style("checks", "#fbe3e3", "#c25b5b", 4)
OUTPUT = Style("outputs", "#fdebd3", "#cf8a2e", 10)
ARROW_COLOUR = "#7a828e"


class Box(NamedTuple):
    """`sources` are the positions of earlier boxes. The first of the `lines` is the title."""

    style: Style
    lines: tuple[str, ...]
    sources: tuple[int, ...] = ()


class Panel(NamedTuple):
    """The boxes of one graph or sub-graph."""

    title: str
    boxes: Sequence[Box]


def panels(outline: Outline) -> list[Panel]:
    """The graph, and after it each sub-graph."""
    return list(_panels(outline, outline.name, count(1)))


def _title(operation: Operation) -> str:
    if operation.bodies or not any(value.literal for value in operation.inputs):
        return operation.name
    return f"{operation.name}({', '.join(value.name if value.literal else '·' for value in operation.inputs)})"


def _panels(outline: Outline, title: str, numbers: Iterator[int]) -> Iterator[Panel]:
    boxes: list[Box] = []
    makers: dict[Value, int] = {}
    bodies: list[tuple[Outline, str]] = []

    def add(style: Style, lines: Sequence[str], reads: Sequence[Value], makes: Sequence[Value] = ()) -> None:
        sources = tuple(dict.fromkeys(makers[value] for value in reads if not value.literal))
        makers.update(dict.fromkeys(makes, len(boxes)))
        boxes.append(Box(style, tuple(filter(None, lines)), sources))

    for style, values in ((INPUT, outline.inputs), (CONSTANT, outline.constants)):
        for value in values:
            add(style, [value.name, type_text(value)], (), [value])
    for operation in outline.operations:
        name = f"{operation.name} #{next(numbers)}" if operation.bodies else _title(operation)
        lines = [name, ", ".join(operation.parameters), ", ".join(map(type_text, operation.outputs))]
        add(OPERATION, lines, operation.inputs, operation.outputs)
        bodies += [(body, f"{name}: {key}") for key, body in operation.bodies.items()]
    for value, error, _ in outline.requirements:
        add(REQUIREMENT, ["require", f"or {error.__name__}"], [value])
    for name, value in outline.outputs:
        add(OUTPUT, [f"{name} = {value.name}" if value.literal else name, type_text(value)], [value])
    yield Panel(title, boxes)
    for body, heading in bodies:
        yield from _panels(body, heading, numbers)


def summarised(panel: Panel) -> Panel:
    """Where a kind has too many boxes, one stands for those in the middle. They are adjacent, so no cycle forms."""
    hidden: dict[int, list[int]] = {}
    for style in {box.style for box in panel.boxes}:
        members = [k for k, box in enumerate(panel.boxes) if box.style is style]
        if len(members) > style.most:
            middle = members[style.most // 3 : -(style.most // 3)]
            hidden[middle[0]] = middle
    boxes: list[Box] = []
    places: dict[int, int] = {}
    for k, box in enumerate(panel.boxes):
        if k not in places:
            group = hidden.get(k, [k])
            places.update(dict.fromkeys(group, len(boxes)))
            sources = dict.fromkeys(places[source] for member in group for source in panel.boxes[member].sources)
            lines = (f"{len(group)} more {box.style.plural}",) if k in hidden else box.lines
            boxes.append(Box(box.style, lines, tuple(source for source in sources if source != len(boxes))))
    return Panel(panel.title, boxes)


def _quoted(*lines: str) -> str:
    """Graphviz gives a meaning to backslashes and to HTML's entities, even between quotes."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _statements(panel: Panel, prefix: str) -> Iterator[str]:
    yield f"label={_quoted(panel.title)};"
    for k, (style, lines, sources) in enumerate(panel.boxes):
        yield f'{prefix}{k} [label={_quoted(*lines)}, fillcolor="{style.fill}", color="{style.stroke}"];'
        yield from (f"{prefix}{source} -> {prefix}{k};" for source in sources)


def dot(outline: Outline) -> str:
    main, *others = panels(outline)
    lines = [
        'graph [fontname="Helvetica", labelloc=t];',
        'node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11];',
        f'edge [color="{ARROW_COLOUR}", arrowsize=0.7];',
        *_statements(main, "n"),
    ]
    for number, panel in enumerate(others, 1):
        lines += [f"subgraph cluster_{number} {{", *(f"  {line}" for line in _statements(panel, f"s{number}n")), "}"]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
