"""NumPy's abstract scalar types, extended to our scalars, so that `isinstance(x.sum(), nf.floating)` is true."""

from __future__ import annotations

from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from ndfuse._array.scalar import Scalar

__all__ = ["complexfloating", "floating", "generic", "inexact", "integer", "number", "signedinteger", "unsignedinteger"]


class _StandsForBase(type):
    """A class whose subclasses and instances are those of its base, with bfloat16 placed where float16 is."""

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(np.float16 if other is bfloat16 else other, cls.__bases__[0])

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(value.dtype.type if isinstance(value, Scalar) else type(value), cls)


class generic(np.generic, metaclass=_StandsForBase):
    """Any scalar."""


class number(np.number, metaclass=_StandsForBase):
    """Any scalar but a boolean."""


class integer(np.integer, metaclass=_StandsForBase):
    """Signed and unsigned integers."""


class signedinteger(np.signedinteger, metaclass=_StandsForBase):
    """Signed integers."""


class unsignedinteger(np.unsignedinteger, metaclass=_StandsForBase):
    """Unsigned integers."""


class inexact(np.inexact, metaclass=_StandsForBase):
    """Real and complex floating-point numbers."""


class floating(np.floating, metaclass=_StandsForBase):
    """Real floating-point numbers."""


class complexfloating(np.complexfloating, metaclass=_StandsForBase):
    """Complex floating-point numbers."""
