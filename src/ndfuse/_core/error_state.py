"""Following NumPy's error state, so that `seterr` and `errstate` govern our arrays under either library's name.

NumPy has no hook for a change of that state, and reading it for each operation would slow small calls. Nor does
the state show whether "warn" was asked for or is only the default. So the two names through which NumPy's own
`seterr` and `errstate` change it are wrapped. They do what they did, and also tell the mode.
"""

from __future__ import annotations

from contextvars import Token
from importlib import import_module
from typing import Any

import numpy as np

from ndfuse._core.mode import current_mode, set_reported

KINDS = ("divide", "over", "under", "invalid")
_SILENCING = frozenset({None, "ignore"})

_numpy: Any = import_module("numpy._core._ufunc_config")
_make_state, _variable = _numpy._make_extobj, _numpy._extobj_contextvar


def _reported_by(state: Any) -> frozenset[str]:
    """The kinds of error that a whole state asks about. Its "warn" is NumPy's default, unless underflow warns too."""
    unasked = ("ignore",) if state["under"] == "warn" else ("ignore", "warn")
    return frozenset(kind for kind in KINDS if state[kind] not in unasked)


def _changed_state(**settings: Any) -> tuple[Any, frozenset[str]]:
    """NumPy's new state, and the kinds of error that are reported under it."""
    state, reported = _make_state(**settings), current_mode().reported
    if not reported and "call" not in settings and _SILENCING.issuperset(settings.values()):  # libraries do this often
        return state, reported
    if all(map(settings.get, KINDS)):  # this is how a saved state is put back: `seterr(**old)`
        return state, _reported_by(settings)
    for kind in KINDS:
        action = settings.get(kind) or settings.get("all")
        if action and (action != "ignore") != (kind in reported):
            reported ^= {kind}
    return state, reported


class _FollowedVariable:
    """NumPy's context variable, which takes the results of `_changed_state`."""

    def set(self, change: tuple[Any, frozenset[str]]) -> tuple[Token[Any], frozenset[str]]:
        token = _variable.set(change[0]), current_mode().reported
        set_reported(change[1])
        return token

    def reset(self, token: tuple[Token[Any], frozenset[str]] | Token[Any]) -> None:
        if isinstance(token, Token):  # the block began before ndfuse was imported
            _variable.reset(token)
            set_reported(_reported_by(np.geterr()))
        else:
            _variable.reset(token[0])
            set_reported(token[1])


def follow_numpy() -> None:
    _numpy._make_extobj, _numpy._extobj_contextvar = _changed_state, _FollowedVariable()
    set_reported(_reported_by(np.geterr()))
