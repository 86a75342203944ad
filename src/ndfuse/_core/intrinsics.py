"""Builtins that the hot core calls for every operation. Compiled, it calls their forms in Python's C API instead.

Those are in intrinsics.pxd, and each saves more than half of the call. This file itself is never compiled.
"""

from __future__ import annotations

import operator
import weakref
from contextvars import ContextVar
from threading import get_ident
from typing import Any

allocate: Any = object.__new__
context_value: Any = ContextVar.get
referent: Any = operator.call
thread_id = get_ident
weak: Any = weakref.ref
