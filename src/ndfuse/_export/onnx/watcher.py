"""A call of the user's function in which its Python cannot learn a length unseen.

An array's `shape` and `size` give `Watched` numbers. Any other fact that the function gets from an array, or from one
of our functions, is recorded as a value that must not vary.
"""

from __future__ import annotations

import math
import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dis import Instruction, get_instructions
from functools import lru_cache, partial
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.cell import ALONE
from ndfuse._array.operators import Operators
from ndfuse._array.state import shape_of
from ndfuse._core.errors import Error
from ndfuse._core.mode import changed_mode
from ndfuse._export.definition import value_of
from ndfuse._export.onnx.numbers import Choices, Watched, as_float, is_ours, is_users, rounded, runs_for_user, smooth
from ndfuse._ir.function import Tracer
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.sorting import TRUE_POSITIONS
from ndfuse._ir.recorder import Check, Equation
from ndfuse._transforms.compile.frames import instructions

_PATCHING = threading.RLock()
_ABSENT = object()
_CONVERSIONS = ((int, rounded), (float, as_float), (math.sqrt, smooth), (np.float32, smooth), (np.float64, smooth))
_SUBSTITUTED = ("float", "float32", "float64", "int", "len", "prod", "shape", "size", "sqrt")
# These only seem to answer the user: their callers are this module, or compiled code, which has no frames.
_INTERNAL = re.compile(
    r"ndfuse\.(_core|_ir|_compiler|_backends|_runtime|_array\.(operators|state)|_transforms\.bytecode|_export\.onnx)\b"
)


def _len(x: Any) -> Any:
    return x.shape[0] if isinstance(x, Array) and x.ndim else len(x)


def _prod(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    is_shape = len(arguments) == 1 and type(arguments[0]) in (tuple, list) and not options
    if is_shape and arguments[0] and all(n.__class__ is int for n in arguments[0]):
        return math.prod(arguments[0]) * np.int64(1)
    return function(*arguments, **options)


def _if_watched(rule: Callable[..., Any], function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    is_watched = len(arguments) == 1 and type(arguments[0]) is Watched and not options
    return rule(function, *arguments) if is_watched else function(*arguments, **options)


def _described(name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    is_array = len(arguments) == 1 and isinstance(arguments[0], Array) and not options
    return getattr(arguments[0], name) if is_array else function(*arguments, **options)


def _substitute(function: Any) -> Callable[..., Any] | None:
    """What keeps a number watched, in place of a function that must return a plain one."""
    if function is len:
        return _len
    if function is np.prod:
        return partial(_prod, function)
    for plain, rule in _CONVERSIONS:
        if function is plain:
            return partial(_if_watched, rule, function)
    for name in ("shape", "size"):
        if function is getattr(np, name) or function is vars(sys.modules["ndfuse"]).get(name, _ABSENT):
            return partial(_described, name, function)
    return None


def _is_called(module: Instruction, attribute: Instruction, following: Instruction) -> bool:
    """Python marks a function that it is about to call, in a way that depends on its version."""
    if module.opname != "LOAD_GLOBAL" or attribute.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
        return False
    if attribute.opname == "LOAD_METHOD" or (sys.version_info >= (3, 12) and (attribute.arg or 0) & 1):
        return True
    return following.opname == "PUSH_NULL" if sys.version_info >= (3, 13) else bool((module.arg or 0) & 1)


@lru_cache(maxsize=1024)
def _callees(code: CodeType) -> dict[int, tuple[str | None, str]]:
    """By offset, the instructions that may load such a function to call it: the name of its module, if any, and its."""
    steps, found = [x for x in get_instructions(code) if x.opname != "EXTENDED_ARG"], {}
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "LOAD_GLOBAL" and step.argval in _SUBSTITUTED and (step.arg or 0) & 1:
            found[step.offset] = None, step.argval
        elif _is_called(before, step, after) and step.argval in _SUBSTITUTED:
            found[step.offset] = before.argval, step.argval
    return {offset: found[step.offset] for offset, step in instructions(code).items() if step.offset in found}


def _facts(value: Any) -> Iterator[Hashable]:
    """The plain data in a result."""
    if type(value) is Watched:
        return
    if isinstance(value, Array):
        if value._cell is ALONE and not shape_of(value):  # an evaluated scalar tells no recorder when it is read
            yield repr(value._host)
    elif isinstance(value, tuple | list | dict):
        yield len(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from _facts(item)
    elif isinstance(value, np.ndarray | np.generic):
        yield value.shape, value.tobytes()
    elif isinstance(value, int | float | complex | str | bytes | range | slice):
        yield repr(value)


class _Reads(Tracer):
    """An array whose value is read must be computed in the same way, and from the same numbers, at every length."""

    def __init__(self, choices: Choices) -> None:
        super().__init__((), everything=True)
        self._choices = choices

    def record(self, equation: Equation) -> None:
        super().record(equation)
        if equation.primitive is TRUE_POSITIONS and not equation.outputs[0].is_abstract:
            self.observed(equation.inputs[0], None)

    def check(self, check: Check) -> None:
        """The model makes these checks itself."""

    def observed(self, node: Node, value: Any) -> None:
        if not node.is_abstract:
            function, leaves = self.function([node])
            with changed_mode(recorders=()):
                self._choices.fix((function, *(hash(value_of(x).tobytes()) for x in leaves)))

    def exported(self, node: Node, purpose: str) -> None:
        self.observed(node, None)

    def searched(self, search: Callable[..., Any], operands: Sequence[Node], results: Sequence[Node]) -> None:
        for node in operands:
            self.observed(node, None)


class _Frames:
    """The functions for `sys.settrace`."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._replaced: tuple[dict[str, Any], str, Any] | None = None

    def called(self, frame: FrameType, event: str, _: Any) -> Any:
        if is_users(frame):
            frame.f_trace = self._stepped
            frame.f_trace_lines, frame.f_trace_opcodes = False, bool(_callees(frame.f_code))
            return self._stepped
        if not is_ours(frame) or _INTERNAL.match(frame.f_globals["__name__"]) or not runs_for_user(frame.f_back):
            return None
        if frame.f_code is Array.__iter__.__code__:
            self._choices.fix(shape_of(frame.f_locals["self"])[:1])
        frame.f_trace_lines = False
        return self._answered

    def _answered(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "return" and (facts := tuple(_facts(result))):
            self._choices.fix(facts)
        return self._answered

    def _stepped(self, frame: FrameType, event: str, argument: Any) -> Any:
        self.restore()
        if event == "exception" and isinstance(argument[1], Error):  # the function may catch it, and go another way
            self._choices.fix(str(argument[1]))
        elif event == "opcode" and (callee := _callees(frame.f_code).get(frame.f_lasti)):
            owner, name = callee
            scope = frame.f_globals
            if owner is not None:
                scope = vars(module) if type(module := scope.get(owner)) is ModuleType else {}
            # The name stands for the substitute during this one instruction. If one is missed, its argument is fixed.
            if substitute := _substitute(scope.get(name, None if owner else frame.f_builtins.get(name))):
                self._replaced = scope, name, scope.get(name, _ABSENT)
                scope[name] = substitute
        return self._stepped

    def restore(self) -> None:
        if self._replaced:
            (scope, name, old), self._replaced = self._replaced, None
            if old is _ABSENT:
                del scope[name]
            else:
                scope[name] = old


@contextmanager
def _watched_lengths(choices: Choices) -> Iterator[None]:
    """The class is changed only for this while, so that arrays pay nothing at other times."""
    thread = threading.get_ident()

    def is_asked() -> bool:
        return threading.get_ident() == thread and runs_for_user(sys._getframe(1))

    def shape(x: Array) -> Any:
        return tuple(Watched(choices, n) for n in shape_of(x)) if is_asked() else shape_of(x)

    def size(x: Array) -> Any:
        count = vars(Operators)["size"].__get__(x)
        return Watched(choices, count) if is_asked() else count

    def length(x: Array) -> int:
        if is_asked():
            choices.fix(Operators.__len__(x))
        return Operators.__len__(x)

    setter = vars(Operators)["shape"].__set__
    members = {"shape": property(shape, setter), "size": property(size), "__len__": length}
    with _PATCHING:
        try:
            for name, member in members.items():
                setattr(Array, name, member)
            yield
        finally:
            for name in members.keys() & vars(Array).keys():
                delattr(Array, name)


def watched_call(choices: Choices, function: Callable[..., Any], /, *arguments: Any) -> Any:
    frames, previous = _Frames(choices), sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame has asked before
    with _watched_lengths(choices), _Reads(choices).recording():
        try:
            sys.settrace(frames.called)
            return function(*arguments)
        finally:
            sys.settrace(previous)
            frames.restore()
            choices.is_open = False
