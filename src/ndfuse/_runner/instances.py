"""What a program that was written for NumPy takes our scalars for: there `x[0]` is a float, and no array."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from copy import copy
from functools import wraps
from json import JSONEncoder
from types import UnionType
from typing import Any, get_args

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.state import SCALARS
from ndfuse._core.dtypes import FLOAT64


def _names(kinds: Any, kind: type) -> bool:
    parts = get_args(kinds) if type(kinds) is UnionType else kinds
    return any(_names(part, kind) for part in parts) if type(parts) is tuple else kinds is kind


@wraps(builtins.isinstance)
def isinstance(value: Any, kinds: Any, /) -> bool:
    if type(value) in SCALARS:
        return builtins.isinstance(value.dtype.type(0), kinds) or _names(kinds, type(value))
    # A library's results are NumPy's own arrays, and the program's `np.ndarray` is our class.
    return builtins.isinstance(value, kinds) or (builtins.isinstance(value, np.ndarray) and _names(kinds, Array))


def encode_floats_in_json() -> Callable[[], None]:
    """A program hands `json` whatever it has found to be a float. This returns what undoes it."""
    original = JSONEncoder.iterencode

    def iterencode(self: JSONEncoder, *args: Any, **kwargs: Any) -> Any:
        def default(x: Any) -> Any:
            return x.item() if type(x) in SCALARS and x.dtype == FLOAT64 else self.default(x)

        encoder = copy(self)
        vars(encoder)["default"] = default
        return original(encoder, *args, **kwargs)

    JSONEncoder.iterencode = iterencode  # type: ignore[method-assign]
    return lambda: setattr(JSONEncoder, "iterencode", original)
