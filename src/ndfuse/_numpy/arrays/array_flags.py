"""`x.flags`: how an array lies in its base, and whether it may be written to."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_of, host_of, is_shared, layout_of, set_view, view_of
from ndfuse._array.scalar import Scalar
from ndfuse._core.errors import ArgumentError, FlagError

_PRINTED = ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA", "WRITEABLE", "ALIGNED", "WRITEBACKIFCOPY")
_NUMPY_FLAGS: Any = type(np.empty(0).flags)
_ATTRIBUTES = {
    **{key: key.lower() for key in (*_PRINTED, "CONTIGUOUS", "FORTRAN", "FNC", "FORC", "BEHAVED", "CARRAY", "FARRAY")},
    "C": "c_contiguous",
    "F": "f_contiguous",
    "O": "owndata",
    "W": "writeable",
    "A": "aligned",
    "X": "writebackifcopy",
    "B": "behaved",
    "CA": "carray",
    "FA": "farray",
}


class Flags:
    """NumPy's flags, as attributes (`flags.c_contiguous`) and as keys (`flags["C_CONTIGUOUS"]`, `flags["C"]`)."""

    __slots__ = ("_array",)

    aligned = True
    writebackifcopy = False

    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return layout_of(self._array).is_contiguous

    @property
    def f_contiguous(self) -> bool:
        return layout_of(self._array).permuted(range(self._array.ndim)[::-1]).is_contiguous

    @property
    def owndata(self) -> bool:
        return base_of(self._array) is None

    @property
    def writeable(self) -> bool:
        return not isinstance(self._array, Scalar) and view_of(self._array).writeable

    @writeable.setter
    def writeable(self, allowed: Any) -> None:
        x = self._array
        if isinstance(x, Scalar):
            raise ArgumentError("flags: the flags of a scalar cannot be set")
        view, base = view_of(x), base_of(x)
        if allowed and base is not None and not view_of(base).writeable:
            raise ArgumentError("flags: cannot make a view writeable while its base is read-only")
        set_view(x, view._replace(writeable=bool(allowed)))
        if allowed and is_shared(x) and not host_of(x).flags.writeable:
            set_view(x, view)
            raise ArgumentError("flags: cannot make an array writeable whose memory was shared read-only")

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def behaved(self) -> bool:
        return self.writeable

    @property
    def carray(self) -> bool:
        return self.writeable and self.c_contiguous

    @property
    def farray(self) -> bool:
        return self.writeable and self.fnc

    contiguous = c_contiguous
    fortran = f_contiguous

    def __getitem__(self, key: str) -> bool:
        if key not in _ATTRIBUTES:
            raise FlagError(f"flags: {key!r} is not a flag")
        return bool(getattr(self, _ATTRIBUTES[key]))

    def __setitem__(self, key: str, value: Any) -> None:
        if _ATTRIBUTES.get(key) != "writeable":
            raise FlagError(f"flags: only WRITEABLE can be set, not {key!r}")
        self.writeable = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Flags | _NUMPY_FLAGS):
            return NotImplemented
        return all(self[key] == other[key] for key in _PRINTED)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return "".join(f"  {key} : {self[key]}\n" for key in _PRINTED)
