"""How a derivative calls the user's function. Inside a compiled function, that makes its loops native."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

CALLER: ContextVar[Callable[..., Any]] = ContextVar("ndfuse.caller", default=operator.call)
