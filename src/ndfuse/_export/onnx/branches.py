"""The comparisons of integers that the user's Python makes, so that a branch on a length is seen without taking it."""

from __future__ import annotations

import ast
import linecache
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._transforms.bytecode import is_library

_COMPUTING = (ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.BinOp)
_CALLED = ("abs", "int", "len", "max", "min", "tuple")


class Comparison(NamedTuple):
    """One that `is_ordering` has a single turning point, which traces at longer and shorter lengths find."""

    line: str
    operands: CodeType
    is_ordering: bool


def _only_computes(node: ast.expr) -> bool:
    parts = (x for x in ast.walk(node) if isinstance(x, ast.expr) and not isinstance(x, (*_COMPUTING, ast.UnaryOp)))
    return all(isinstance(x, ast.Call) and getattr(x.func, "id", "") in _CALLED for x in parts)


def _tested(node: ast.expr) -> Iterator[ast.expr]:
    """The operands of a condition that are asked whether they are zero."""
    if isinstance(node, ast.BoolOp):
        yield from (x for value in node.values for x in _tested(value))
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from _tested(node.operand)
    else:
        yield node


def _pairs(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    if isinstance(node, ast.Compare):
        for op, (x, y) in zip(node.ops, pairwise([node.left, *node.comparators]), strict=True):
            yield x, y, isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("min", "max"):
        yield from ((x, y, True) for x, y in pairwise(node.args))
    elif isinstance(node, ast.If | ast.IfExp | ast.While):
        yield from ((x, ast.Constant(0), False) for x in _tested(node.test))
    if not isinstance(node, ast.Assert):  # which chooses between no two results
        for child in ast.iter_child_nodes(node):
            yield from _pairs(child)


@lru_cache(maxsize=16)
def _comparisons(file: str, text: str) -> dict[int, list[Comparison]]:
    found = defaultdict[int, list[Comparison]](list)
    with suppress(SyntaxError):  # the file has changed since it was imported
        for x, y, is_ordering in _pairs(ast.parse(text)):
            if _only_computes(pair := ast.Tuple([x, y], ast.Load())):
                wraps = any(isinstance(part, ast.Mod | ast.BitAnd) for part in ast.walk(pair))
                code = compile(ast.unparse(pair), file, "eval")
                found[x.lineno].append(Comparison(f"{Path(file).name}:{x.lineno}", code, is_ordering and not wraps))
    return dict(found)


def _differences(x: Any, y: Any) -> Iterator[int]:
    if isinstance(y, tuple | list):  # two shapes, or `n in (1, 2)`
        for pair in zip(x if isinstance(x, tuple | list) else [x] * len(y), y, strict=False):
            yield from _differences(*pair)
    elif isinstance(x, int | np.integer) and isinstance(y, int | np.integer):
        yield int(x) - int(y)


def differences_in(call: Callable[[], object]) -> dict[Comparison, list[int]]:
    """By how much the two sides differed, each time that a call came to a comparison."""
    found = defaultdict[Comparison, list[int]](list)

    def entered(frame: FrameType, event: str, _: Any) -> Any:
        if is_library(frame.f_globals.get("__name__")):
            return None
        file = frame.f_code.co_filename
        by_line = _comparisons(file, "".join(linecache.getlines(file, frame.f_globals)))

        def stepped(frame: FrameType, event: str, _: Any) -> Any:
            for comparison in by_line.get(frame.f_lineno, ()) if event == "line" else ():
                with suppress(Exception):  # the line may guard its operands, or have them in an inner function
                    found[comparison] += _differences(*eval(comparison.operands, frame.f_globals, frame.f_locals))
            return stepped

        return stepped

    previous = sys.gettrace()
    sys.settrace(entered)
    try:
        call()
    finally:
        sys.settrace(previous)
    return found
