"""`isinstance` for a program that was written for NumPy, where `x[0]` is a float and no array."""

from __future__ import annotations

import builtins
from types import UnionType
from typing import Any, get_args

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.state import SCALARS


def _names_our_arrays(kinds: Any) -> bool:
    parts = get_args(kinds) if type(kinds) is UnionType else kinds
    return any(map(_names_our_arrays, parts)) if type(parts) is tuple else kinds is Array


def isinstance(value: Any, kinds: Any, /) -> bool:
    """Our scalars count as NumPy's, and a library's ndarray counts as the program's `np.ndarray`."""
    if type(value) in SCALARS:
        return builtins.isinstance(value.dtype.type(), kinds)
    return builtins.isinstance(value, kinds) or (builtins.isinstance(value, np.ndarray) and _names_our_arrays(kinds))
