"""Conditions on data, such as an index being in range, that hold inside transforms too."""

from __future__ import annotations

from collections.abc import Callable

from ndfuse._core.mode import current_mode
from ndfuse._ir.bind import keeper
from ndfuse._ir.function import Function
from ndfuse._ir.recorder import Check
from ndfuse._runtime.evaluate import evaluate


def enforce(check: Check, details: Callable[[], str] | None = None) -> None:
    """Raise now if the condition is false. If it has no value yet, the traced function tests it whenever it runs.

    `details` may read values to give a better message than the check's own.
    """
    condition = check.condition
    recorders = current_mode().recorders
    conditional = [k for k, recorder in enumerate(recorders) if recorder.conditional]
    if conditional:  # only the innermost knows whether the check applies, so those outside it must not take it
        recorders = recorders[conditional[-1] :]
    elif not condition.is_abstract:
        kept = keeper((condition,))
        evaluate(kept.inputs)
        if condition.data is not None and not condition.data.host:
            raise check.error(details() if details else check.message)
    for recorder in recorders:
        recorder.check(check)


Function.enforce = enforce
