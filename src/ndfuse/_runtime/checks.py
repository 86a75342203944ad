"""Conditions on data, such as an index being in range, that hold inside transforms too."""

from __future__ import annotations

from collections.abc import Callable

from ndfuse._core.mode import current_mode
from ndfuse._graph.bind import Check, keeper
from ndfuse._runtime.evaluate import evaluate


def enforce(check: Check, details: Callable[[], str] | None = None) -> None:
    """Raise now if the condition is false. If it has no value yet, the traced function tests it whenever it runs.

    `details` may read values to give a better message than the check's own.
    """
    condition = check.condition
    for recorder in reversed(current_mode().recorders):
        if recorder.conditional:  # only it knows whether the check applies
            recorder.check(check)
            return
    if not condition.is_abstract:
        kept = keeper((condition,))
        evaluate(kept.inputs)
        if condition.data is not None and not condition.data.host:
            raise check.error(details() if details else check.message)
    for recorder in current_mode().recorders:
        recorder.check(check)
