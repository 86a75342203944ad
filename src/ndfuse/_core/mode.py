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


def silently(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call NumPy with floating-point warnings off. The call sees the default mode, so no transform sees into it."""
    return _SILENT.copy().run(function, *args, **kwargs)


@dataclass(slots=True)
class Mode:
    """`eager_below`, `lazy` and `device` are as in `config`. `run` calls NumPy under the right error state.

    `run_fast` is `run` for hot paths. It raises RuntimeError while another thread is inside it.
    `recorders` are those of the transforms in progress, outermost first. `scope` collects new arrays.
    While the device is not the CPU, `eager_below` is 0, and `cpu_eager_below` remembers it.
    """

    eager_below: int = 0
    cpu_eager_below: int = 0
    lazy: bool = True
    device: Device = CPU
    run: Callable[..., Any] = silently
    run_fast: Callable[..., Any] = _SILENT.run
    recorders: tuple[Any, ...] = ()
    scope: Any = None

    def __post_init__(self) -> None:
        self.eager_below = self.cpu_eager_below if self.device is CPU else 0


DEFAULT_MODE = Mode()
_MODE = ContextVar("ndfuse.mode", default=DEFAULT_MODE)
current_mode = _MODE.get


@contextmanager
def changed_mode(**changes: Any) -> Iterator[None]:
    changes["cpu_eager_below"] = changes.pop("eager_below", current_mode().cpu_eager_below)
    token = _MODE.set(replace(current_mode(), **changes))
    try:
        yield
    finally:
        _MODE.reset(token)
