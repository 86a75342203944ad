"""`nf.explain`, for compiled functions as well as arrays."""

from __future__ import annotations

from textwrap import indent
from typing import Any

from ndfuse._numpy.arrays import evaluation
from ndfuse._runtime.explain import explain_executable
from ndfuse._transforms.autodiff.parameters import Model
from ndfuse._transforms.compile.compiled import Compiled
from ndfuse._transforms.compile.reads import Wrapper
from ndfuse._transforms.compile.tree import Stage

__all__ = ["explain"]

_MAX_STAGES_SHOWN = 50


def explain(*arrays: Any, source: bool = False) -> str:
    """The kernels that `eval` would launch and the bytes that they move, with their code if `source`. Nothing runs.

    Of a compiled function: why each trace was made, what keeps its Python running, and its newest tree's segments.
    """
    function = getattr(arrays[0], "__func__", arrays[0]) if len(arrays) == 1 and callable(arrays[0]) else None
    function = function._function if isinstance(function, Model) and isinstance(function, Wrapper) else function  # type: ignore[attr-defined]
    if not isinstance(function, Compiled):
        return evaluation.explain(*arrays, source=source)
    first = function.traces - len(function.reasons) + 1
    lines = [f"{function.name}: {function.traces} trace{'s' * (function.traces != 1)}"]
    lines += [f"trace {number}: {reason}" for number, reason in enumerate(list(function.reasons), first)]
    lines += [f"Python ran, since {reason}." for reason in list(function.refusals)]
    if function.loops.refusal and function.loops.refusal not in function.loops.notes:
        lines.append(f"It is not native code as a whole, since {function.loops.refusal}.")
    if function.loops.native:
        lines.append(f"Native code ran the loops at {', '.join(function.loops.native)}.")
    lines += [f"Python ran part of a loop, since {reason}." for reason in list(function.loops.notes)]
    for tree in list(function.trees.values())[-1:]:
        lines += _stage_lines(tree.root, source)
    return "\n".join(lines)


def _stage_lines(root: Stage, source: bool) -> list[str]:
    lines, pending = list[str](), [(root, 0)]
    while pending and len(lines) < _MAX_STAGES_SHOWN:
        stage, depth = pending.pop()
        text = "segment: " + (explain_executable(stage.segment.executable, source) if stage.segment else "0 kernels")
        if decision := stage.leg.decision:
            text += (
                f"\nguard at {decision.line}, with {len(stage.children)} known answer{'s' * (len(stage.children) > 1)}"
            )
        lines.append(indent(text, "    " * depth))
        pending += [(child, depth + (len(stage.children) > 1)) for child in reversed(stage.children.values())]
    return lines + ["..."] * bool(pending)
