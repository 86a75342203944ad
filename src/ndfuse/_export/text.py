"""The listing that `str(graph)` gives."""

from __future__ import annotations

from collections.abc import Iterator

from ndfuse._export.outline import Outline

_INDENT = "    "


def listing(outline: Outline) -> str:
    return "graph " + "\n".join(_lines(outline))


def _lines(outline: Outline) -> Iterator[str]:
    yield f"{outline.name}({', '.join(map(str, outline.inputs))}):"
    yield from (_INDENT + line for line in _body(outline))


def _body(outline: Outline) -> Iterator[str]:
    for value in outline.constants:
        yield f"{value} = constant"
    for operation in outline.operations:
        operands = ", ".join(value.name for value in operation.inputs)
        arguments = "; ".join(filter(None, [operands, ", ".join(operation.parameters)]))
        yield f"{', '.join(map(str, operation.outputs))} = {operation.name}({arguments})"
        for body in operation.bodies.values():
            yield from (_INDENT + line for line in _lines(body))
    for value, _, message in outline.requirements:
        yield f"require {value.name}, {message!r}"
    yield f"return {', '.join(output.value.name for output in outline.outputs)}".rstrip()
