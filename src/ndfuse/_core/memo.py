"""A bounded table that forgets first what has not been asked for lately."""

from __future__ import annotations

from typing import Any


class Memo:
    """It holds up to twice `size` entries. A hit costs one look-up, since no order of use is kept."""

    __slots__ = ("older", "recent", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.recent: dict[Any, Any] = {}
        self.older: dict[Any, Any] = {}

    def get(self, key: Any) -> Any:
        """The entry, or None."""
        value = self.recent.get(key)
        if value is None:
            value = self.older.get(key)
            if value is not None:
                self.put(key, value)
        return value

    def put(self, key: Any, value: Any) -> None:
        if len(self.recent) >= self.size:
            self.older, self.recent = self.recent, {}
        self.recent[key] = value

    def clear(self) -> None:
        self.older, self.recent = {}, {}
