"""Keys written as text. The text is matched against a small grammar, and never run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ndfuse._core.errors import ArgumentError, DTypeError

__all__ = ["index"]

MAX_LENGTH = 1000

_PLACEHOLDER = "{}"
_INTEGER = re.compile(r"[+-]?[0-9]+")
_WORDS = {"...": Ellipsis, "null": None, "None": None}


def _item(text: str, arguments: Iterator[Any]) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    fields = [field.strip() for field in text.split(":")]
    if not text or len(fields) > 3 or not all(f in ("", _PLACEHOLDER) or _INTEGER.fullmatch(f) for f in fields):
        raise ArgumentError(f"index: {text!r} is not an integer, a slice, '...', 'null', 'None' or '{{}}'")
    values = [next(arguments) if field == _PLACEHOLDER else int(field) if field else None for field in fields]
    return values[0] if len(values) == 1 else slice(*values)


def index(text: str, /, *arguments: Any) -> tuple[Any, ...]:
    """The key that a text of at most 1000 characters spells: `x[index(":, 1")]` is `x[:, 1]`.

    Commas separate integers, slices, `...`, and `null` or `None` for a new axis. Each `{}` takes the next argument:
    as a whole item, anything that a key can hold, and inside a slice, an integer.
    """
    if not isinstance(text, str):
        raise DTypeError(f"index: the text must be a string, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise ArgumentError(f"index: the text has {len(text)} characters, and the limit is {MAX_LENGTH}")
    if (wanted := text.count(_PLACEHOLDER)) != len(arguments):
        raise ArgumentError(f"index: {text!r} takes {wanted} arguments, but got {len(arguments)}")
    items, remaining = [item.strip() for item in text.split(",")], iter(arguments)
    return tuple(_item(item, remaining) for item in (items if items[-1] else items[:-1]))
