"""What the watcher needs of a running frame, which is where Python's versions differ."""

from __future__ import annotations

import ctypes
import dis
import operator
import re
import sys
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any

# What a handler may do on its way to passing on an exception that it does not match.
PASSING = re.compile(
    "BUILD_TUPLE|CALL_INTRINSIC_1|CHECK_EXC_MATCH|COPY|DELETE_FAST|EXTENDED_ARG|LOAD_(ATTR|CONST|DEREF|FAST.*|GLOBAL)"
    "|NOP|NOT_TAKEN|POP_EXCEPT|POP_TOP|PUSH_EXC_INFO|RERAISE|STORE_FAST.*|SWAP|TO_BOOL|WITH_EXCEPT_START"
)


@lru_cache(maxsize=1024)
def instructions(code: CodeType) -> dict[int, dis.Instruction]:
    """By offset. Python 3.11 reports an instruction with a long argument at the offset of its prefix."""
    found: dict[int, dis.Instruction] = {}
    for step in reversed(list(dis.get_instructions(code))):
        found[step.offset] = found[step.offset + 2] if step.opname == "EXTENDED_ARG" else step
    return found


@lru_cache(maxsize=1024)
def lets_refusals_pass(code: CodeType) -> bool:
    """Whether a trace can end anywhere in this code with nothing else run. A `finally` or bare `except` would run."""
    steps = list(dis.get_instructions(code))
    positions = {step.offset: k for k, step in enumerate(steps)}
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        k, is_test = positions[entry.target], False
        while (step := steps[k]).opname not in ("RERAISE", "CLEANUP_THROW"):
            if is_test and step.opname.startswith("POP_JUMP"):  # the answer is no
                k, is_test = positions[step.argval] if step.opname.endswith("FALSE") else k + 1, False
            elif PASSING.fullmatch(step.opname) and step.argval != "BaseException":
                k, is_test = k + 1, is_test or step.opname in ("CHECK_EXC_MATCH", "WITH_EXCEPT_START")
            else:
                return False
    return True


def local(frame: FrameType, name: str, default: Any, new: Any = None) -> Any:
    """The value of a frame's variable, which is then set to `new` if that is given."""
    if sys.version_info >= (3, 13):
        value = frame.f_locals.get(name, default)
        if new is not None:
            frame.f_locals[name] = new
        return value
    else:
        # Asking for the variables makes Python write them all back later, which could undo another thread's assignment
        # to a closure's. So they are written back at once, in a chain of C calls that no thread can come between.
        variables = map(operator.attrgetter("f_locals"), [frame])
        changed = map(operator.methodcaller("update", {} if new is None else {name: new}), variables)
        written = map(partial(ctypes.pythonapi.PyFrame_LocalsToFast, ctypes.py_object(frame)), [0])
        getter = map(operator.methodcaller("get", name, default), map(operator.attrgetter("f_locals"), [frame]))
        return next(zip(getter, changed, written, strict=True))[0]
