"""How long a loop will be, told from its header before a trace has unrolled any of it.

A wrong answer only costs time, so this knows just the usual ways to write a length.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._transforms.loops.definition import Loop, Unreadable, definition_of

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}


def _loops_around(frame: FrameType) -> list[Loop]:
    """The loops that a frame is in, outermost first, if its source is known."""
    try:
        loops = definition_of(frame.f_code, frame.f_globals).loops
    except Unreadable:
        return []
    line: int | None = frame.f_lineno  # a jump that Python has added may have none
    return [loop for loop in loops if line is None or loop.lineno <= line <= (loop.end_lineno or 0)]


def is_in_loop(frame: FrameType) -> bool:
    """Whether a frame that turns does so in a `for` or `while`. With no source, only its name can deny that."""
    try:
        definition_of(frame.f_code, frame.f_globals)
    except Unreadable:
        return not frame.f_code.co_name.endswith(("comp>", "<genexpr>"))
    return bool(_loops_around(frame))


def is_in_while(frame: FrameType) -> bool:
    return any(isinstance(loop, ast.While) for loop in _loops_around(frame)[-1:])


def _value(node: ast.expr, lookup: Callable[[str], Any]) -> Any:
    """An int, or a range or tuple for anything with a length. An array is its own."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) if type(x := lookup(name)) in (int, np.int64, range, tuple, np.ndarray, Array):
            return x
        case ast.UnaryOp(ast.USub(), operand):
            return -_integer(operand, lookup)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_integer(left, lookup), _integer(right, lookup))
        case ast.Attribute(owner, "shape" | "size" as name):
            return getattr(_value(owner, lookup), name)
        case ast.Subscript(owner, key) if type(items := _value(owner, lookup)) is tuple:
            return items[_integer(key, lookup)]
        case ast.Call(ast.Name("range"), arguments):
            return range(*(_integer(x, lookup) for x in arguments))
        case ast.Call(ast.Name("len"), [x]):
            return len(_value(x, lookup))
        case ast.Call(ast.Name("enumerate" | "reversed" | "zip"), [x, *_]):
            return _value(x, lookup)
    raise LookupError


def _integer(node: ast.expr, lookup: Callable[[str], Any]) -> int:
    if type(x := _value(node, lookup)) not in (int, np.int64):
        raise LookupError
    return int(x)


def expected_turns(frame: FrameType, lookup: Callable[[str], Any]) -> int:
    """Of the `for` that a frame is about to start, or 0 if that is not known. `lookup` gives a variable's value."""
    loops = [x for x in _loops_around(frame) if isinstance(x, ast.For) and frame.f_lineno < x.body[0].lineno]
    try:
        source = _value(loops[-1].iter, lookup)
        return len(source[: 1 << 31] if type(source) is range else source)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return 0
