"""The test that the gate makes of every operand. Compiled code has it from typecheck.h instead."""

from __future__ import annotations

from ndfuse._array.state import ArrayState


def as_array(x: object, base: type[ArrayState]) -> ArrayState | None:
    return x if isinstance(x, base) else None
