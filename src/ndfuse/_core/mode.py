"""How operations run in the current thread or task."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ndfuse._core.devices import CPU, Device

# NumPy keeps its error state in a context variable. Entering this context costs a fifth of `np.errstate`.
_SILENT = Context()
_SILENT.run(np.seterr, all="ignore")
_STRICT = Context()
_STRICT.run(np.seterr, all="raise")


def silently(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call NumPy with floating-point warnings off. The call sees the default mode, so no transform sees into it."""
    return _SILENT.copy().run(function, *args, **kwargs)


@dataclass(slots=True)
class Mode:
    """`eager_below`, `lazy` and `device` are as in `config`.

    `reported` has the kinds of floating-point error that `seterr` or `errstate` has asked about.
    `run_fast` is `silently` for hot paths, which leave the call to the general path if it raises. It does so while
    another thread is inside it, and while any error is `reported`, for every floating-point error.
    `recorders` are those of the transforms in progress, outermost first. `scope` collects new arrays.
    While the device is not the CPU, `eager_below` is 0, and `cpu_eager_below` remembers it.
    """

    eager_below: int = 0
    cpu_eager_below: int = 0
    lazy: bool = True
    device: Device = CPU
    run_fast: Callable[..., Any] = _SILENT.run
    recorders: tuple[Any, ...] = ()
    joined: frozenset[int] = frozenset()  # the `start` of each recorder, and of those that are hidden for now
    scope: Any = None
    reported: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self.eager_below = self.cpu_eager_below if self.device is CPU else 0
        self.run_fast = _STRICT.run if self.reported else _SILENT.run


DEFAULT_MODE = Mode()
# Outside every block the mode is one of these, by what it reports. They all follow `config`.
_OUTERMOST = {DEFAULT_MODE.reported: DEFAULT_MODE}
_MODE = ContextVar("ndfuse.mode", default=DEFAULT_MODE)
current_mode, set_mode = _MODE.get, _MODE.set


def set_default(name: str, value: Any) -> None:
    for mode in list(_OUTERMOST.values()):
        setattr(mode, "cpu_eager_below" if name == "eager_below" else name, value)
        mode.__post_init__()


def set_reported(reported: frozenset[str]) -> None:
    """Change what is reported in this thread or task, until the next such change."""
    mode = current_mode()
    if mode.reported != reported:
        if mode is _OUTERMOST.get(mode.reported):
            _MODE.set(_OUTERMOST.get(reported) or _OUTERMOST.setdefault(reported, replace(mode, reported=reported)))
        else:
            _MODE.set(replace(mode, reported=reported))


@contextmanager
def changed_mode(**changes: Any) -> Iterator[None]:
    changes["cpu_eager_below"] = changes.pop("eager_below", current_mode().cpu_eager_below)
    token = _MODE.set(replace(current_mode(), **changes))
    try:
        yield
    finally:
        reported = current_mode().reported  # a call of `seterr` outlasts the block
        _MODE.reset(token)
        set_reported(reported)
