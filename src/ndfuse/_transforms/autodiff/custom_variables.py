"""The outer variables that a rule reads. It may run long after its function, and must not find them changed."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from ndfuse._transforms.bytecode import closure_of, mentions
from ndfuse._transforms.compile.guards import is_same

Variables = dict[tuple[FunctionType, str], Any]


@lru_cache(maxsize=256)
def _assigned(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}


def variables_of(functions: Iterable[Callable[..., Any] | None]) -> Variables:
    """Their present values, less those that the functions assign themselves, such as a count of calls."""
    found: Variables = {}
    for function in functions:
        if isinstance(function, FunctionType):
            code, known = function.__code__, function.__globals__
            values = {name: known[name] for name in mentions(code).variables if name in known}
            values |= closure_of(function)
            found.update(((function, name), x) for name, x in values.items() if name not in _assigned(code))
    return found


def changed(before: Variables) -> list[str]:
    now = variables_of({function for function, _ in before})
    return [name for (function, name), x in before.items() if not is_same(now.get((function, name)), x)]
