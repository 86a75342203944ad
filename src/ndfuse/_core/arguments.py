"""Checks on the plain settings that the toolboxes' functions take. Each gives the setting back."""

from __future__ import annotations

from math import inf, isfinite
from typing import Any

from ndfuse._core import shapes
from ndfuse._core.errors import ArgumentError, DTypeError


def at_least(least: int, value: Any, call: str, name: str, *, most: float = inf) -> int:
    count = shapes.as_integer(value, call, name)
    if not least <= count <= most:
        allowed = f"at least {least}" if most == inf else f"from {least} to {most}"
        raise ArgumentError(f"{call}: {name} must be {allowed}, not {count}")
    return count


def real_number(value: Any, call: str, name: str) -> Any:
    """The value as it is, so that a 0-d array can be differentiated."""
    kind = getattr(getattr(value, "dtype", None), "kind", "f")
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0 or kind in "cOSU":
        raise DTypeError(f"{call}: {name} must be one real number, not {value!r}")
    return value


def finite(value: Any, call: str, name: str, *, above: float | None = None) -> float:
    """A finite number that is greater than `above`, or else not negative."""
    found = float(real_number(value, call, name))
    if not (isfinite(found) and (found >= 0 if above is None else found > above)):
        allowed = "at least 0" if above is None else f"above {above}"
        raise ArgumentError(f"{call}: {name} must be finite and {allowed}, not {value}")
    return found


def one_of(choices: Any, value: Any, call: str, name: str) -> Any:
    if value not in list(choices):
        raise ArgumentError(f"{call}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
