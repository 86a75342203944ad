"""Noticing that a differentiated function's result came by way of Python's numbers, which carry no derivative.

Reading a value to print it or to branch on it is fine, so a read alone proves nothing. Only its value can be
followed, also through a function of `math` that is called on it. Other arithmetic in Python hides it.
"""

from __future__ import annotations

import dis
import math
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.devices import CPU
from ndfuse._core.mode import silently
from ndfuse._graph.bind import Equation
from ndfuse._graph.node import Node
from ndfuse._graph.primitives.sources import CONSTANT, STOP_GRADIENT
from ndfuse._transforms.differentiate import Tape
from ndfuse._transforms.static.recording import user_frame

MAX_SEARCHED = 1024  # elements of one array that are remembered or looked at
ROUND_DIGITS = 5

_MATH = {name: x for name, x in vars(math).items() if callable(x) and not name.startswith("_")}


class _Line(NamedTuple):
    code: CodeType
    number: int
    namespace: dict[str, Any]


def _distinctive(value: Any) -> list[float]:
    """The elements that would hardly come up again by chance."""
    numbers = np.asarray(value).flat[:MAX_SEARCHED]
    rounded = silently(np.array, [float(f"{x:.{ROUND_DIGITS}g}") for x in numbers.tolist()], numbers.dtype)
    distinctive: list[float] = numbers[(numbers != rounded) & ~np.isnan(numbers)].tolist()
    return distinctive


@lru_cache(maxsize=256)
def _callees_around(code: CodeType, offset: int) -> set[str]:
    """The names, such as `math` and `sin`, of the calls whose source contains an instruction's."""
    steps = [
        (step, (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset))
        for step in dis.get_instructions(code)
        if (at := step.positions) and None not in at
    ]
    # During a call, the offset can lie in the cache that follows the instruction.
    inner = [(start, end) for step, start, end in steps if step.offset <= offset][-1:]
    calls = {
        start
        for first, last in inner
        for step, start, end in steps
        if step.opname.endswith("CALL") and start <= first and last <= end
    }
    return {step.argval for step, start, _ in steps if start in calls and isinstance(step.argval, str)}


def _math_around(frame: FrameType) -> list[Callable[[float], Any]]:
    """The functions of `math` that a frame is calling, or computing an argument for."""
    if _MATH.keys().isdisjoint(frame.f_code.co_names):
        return []
    names = _callees_around(frame.f_code, frame.f_lasti)
    return [_MATH[name] for name in names & _MATH.keys() if "math" in names or frame.f_globals.get(name) is _MATH[name]]


def _followed(value: Any, frame: FrameType) -> list[float]:
    """The distinctive numbers that a frame gets by reading a value: its elements, and what `math` makes of it."""
    host = np.asarray(value)
    numbers = _distinctive(host)
    for function in _math_around(frame) if host.size == 1 else ():
        with suppress(ArithmeticError, TypeError, ValueError):  # it takes other arguments, or not this number
            result = float(function(float(host.item())))
            numbers += _distinctive(result) + _distinctive(silently(np.array, result, host.dtype))
    return numbers


class WatchfulTape(Tape):
    """It follows the numbers that Python reads from active values, if they come back as constants."""

    def __init__(self, primals: Sequence[Node]) -> None:
        super().__init__(primals)
        self._last_read: _Line | None = None
        self._read: dict[float, _Line] = {}
        self._returned: dict[Node, _Line] = {}  # what was computed from those numbers

    def observed(self, node: Node, value: Any) -> None:
        if node in self.active and dtypes.is_floating(node.dtype):
            frame, _ = user_frame()
            self._last_read = _Line(frame.f_code, frame.f_lineno, frame.f_globals)
            self._read.update(dict.fromkeys(_followed(value, frame), self._last_read))
        elif self._read and dtypes.is_floating(node.dtype):  # it may be the same number, after `stop_gradient`
            for number in _followed(value, user_frame()[0]):
                self._read.pop(number, None)

    def created(self, node: Node) -> None:
        if self._read and node.device is CPU and node.data is not None and dtypes.is_floating(node.dtype):
            for number in node.data.host.flat[:MAX_SEARCHED].tolist():
                if number in self._read:
                    self._returned[node] = self._read[number]

    def record(self, equation: Equation) -> None:
        super().record(equation)
        if self._read and equation.primitive is not STOP_GRADIENT and (line := self._origin(equation.inputs)):
            self._returned.update((x, line) for x in equation.outputs if dtypes.is_inexact(x.dtype))

    def _origin(self, values: Collection[Node]) -> _Line | None:
        for x in values:
            if line := self._read.get(float(x.params[0])) if x.primitive is CONSTANT else self._returned.get(x):
                return line
        return None

    def warn_of_losses(self, call: str, result: Any, outputs: Sequence[Node]) -> None:
        line = self._origin(outputs) or self._read_before(result)
        if line:
            message = (
                f"{call}: this line takes a Python number from a value that is being differentiated, and the result "
                "seems to depend on that number, which has no derivative. Keep the value an array (astype converts "
                "one), or read nf.stop_gradient(value) if it is meant to be a constant."
            )
            module, shown = (
                line.namespace.get("__name__", "<string>"),
                line.namespace.setdefault("__warningregistry__", {}),
            )
            warnings.warn_explicit(message, RuntimeWarning, line.code.co_filename, line.number, module, shown)

    def _read_before(self, result: Any) -> _Line | None:
        """The last read, if the result is a Python number that is neither zero nor written in the code that read."""
        line = self._last_read
        if line is None or not isinstance(result, float | np.floating) or not np.isfinite(result):
            return None
        return None if float(result) in (0, *line.code.co_consts) else line
