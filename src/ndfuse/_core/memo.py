"""A bounded table that forgets first what has not been asked for lately."""

from __future__ import annotations

import atexit
from array import array
from typing import Any
from weakref import ref

_SLOTS = 1021
_ALL: set[ref[Memo]] = set()  # a `WeakSet` cannot be listed while another thread adds to it


class Memo:
    """It holds up to twice `size` entries. A hit costs one look-up, since no order of use is kept."""

    __slots__ = ("__weakref__", "older", "recent", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.recent: dict[Any, Any] = {}
        self.older: dict[Any, Any] = {}
        _ALL.add(ref(self, _ALL.discard))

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


@atexit.register
def _forget_all() -> None:
    """Compiled modules are never freed. An entry with a user's function would keep that script's files unflushed."""
    for link in list(_ALL):
        if (memo := link()) is not None:
            memo.clear()


class NumberMemo:
    """A `Memo` for keys that are integers. Compiled, it finds a recent one without making an object of it."""

    __slots__ = ("keys", "memo", "values")

    def __init__(self, size: int) -> None:
        self.memo = Memo(size)
        self.clear()

    def get(self, key: int) -> Any:
        slot = key % _SLOTS
        if self.keys[slot] != key:
            value = self.memo.get(key)
            if value is None:
                return None
            self.values[slot], self.keys[slot] = value, key
        return self.values[slot]

    def put(self, key: int, value: Any) -> None:
        self.memo.put(key, value)
        self.keys[key % _SLOTS] = -1

    def clear(self) -> None:
        self.memo.clear()
        self.keys = array("q", [-1]) * _SLOTS
        self.values: list[Any] = [None] * _SLOTS
