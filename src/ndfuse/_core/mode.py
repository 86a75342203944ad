"""How operations run in the current thread or task."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context, ContextVar
from typing import Any

import numpy as np

from ndfuse._core import intrinsics
from ndfuse._core.devices import CPU, Device

# NumPy keeps its error state in a context variable. Entering this context costs a fifth of `np.errstate`.
_SILENT = Context()
_SILENT.run(np.seterr, all="ignore")


def silently(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call NumPy with floating-point warnings off. The call sees the default mode, so no transform sees into it."""
    return _SILENT.copy().run(function, *args, **kwargs)


class Mode:
    """`eager_below`, `lazy` and `device` are as in `config`.

    `reported` has the kinds of floating-point error that `seterr` or `errstate` has asked about.
    `recorders` are those of the transforms in progress, outermost first. `scope` collects new arrays.
    While the device is not the CPU, `eager_below` is 0, and `cpu_eager_below` remembers it.
    """

    __slots__ = (
        "cpu_eager_below", "device", "eager_below", "is_strict", "joined", "lazy", "recorders", "reported", "scope"
    )  # fmt: skip

    def __init__(self) -> None:
        self.cpu_eager_below, self.lazy = 0, True
        self.device: Device = CPU
        self.recorders: tuple[Any, ...] = ()
        self.joined: frozenset[int] = frozenset()  # the `start` of each recorder, and of those that are hidden for now
        self.scope: Any = None
        self.reported: frozenset[str] = frozenset()
        self.derive()

    def derive(self) -> None:
        self.eager_below = self.cpu_eager_below if self.device is CPU else 0
        self.is_strict = bool(self.reported)

    def is_small(self, size: float) -> bool:
        """Whether work on so many elements is left to NumPy, unless it is hot. With 0, whether any is."""
        return size < self.eager_below

    def replace(self, **changes: Any) -> Mode:
        mode = Mode()
        mode.cpu_eager_below, mode.lazy, mode.device = self.cpu_eager_below, self.lazy, self.device
        mode.recorders, mode.joined, mode.scope, mode.reported = self.recorders, self.joined, self.scope, self.reported
        for name, value in changes.items():
            setattr(mode, name, value)
        mode.derive()
        return mode

    def recording_all(self, **changes: Any) -> Mode:
        return self.replace(cpu_eager_below=0, **changes)


DEFAULT_MODE = Mode()
# Outside every block the mode is one of these, by what it reports. They all follow `config`.
_OUTERMOST = {DEFAULT_MODE.reported: DEFAULT_MODE}
_MODE = ContextVar("ndfuse.mode", default=DEFAULT_MODE)
set_mode = _MODE.set


def current_mode() -> Mode:
    return intrinsics.context_value(_MODE)  # type: ignore[no-any-return]


def is_lazy_on_cpu_by_default() -> bool:
    """Whether no transform, block or error state is in force, and the settings are the usual ones."""
    mode = current_mode()
    return mode is DEFAULT_MODE and mode.lazy and mode.device is CPU


def set_default(name: str, value: Any) -> None:
    for mode in list(_OUTERMOST.values()):
        setattr(mode, "cpu_eager_below" if name == "eager_below" else name, value)
        mode.derive()


def set_reported(reported: frozenset[str]) -> None:
    """Change what is reported in this thread or task, until the next such change."""
    mode = current_mode()
    if mode.reported != reported:
        if mode is _OUTERMOST.get(mode.reported):
            _MODE.set(_OUTERMOST.get(reported) or _OUTERMOST.setdefault(reported, mode.replace(reported=reported)))
        else:
            _MODE.set(mode.replace(reported=reported))


@contextmanager
def changed_mode(**changes: Any) -> Iterator[None]:
    changes["cpu_eager_below"] = changes.pop("eager_below", current_mode().cpu_eager_below)
    token = _MODE.set(current_mode().replace(**changes))
    try:
        yield
    finally:
        reported = current_mode().reported  # a call of `seterr` outlasts the block
        _MODE.reset(token)
        set_reported(reported)


def recording_all(**changes: Any) -> AbstractContextManager[None]:
    """`changed_mode`, in which nothing runs at once."""
    return changed_mode(eager_below=0, **changes)
