"""Puts back the outside objects that unwatched code changed in a trace, since the call will be made again.

Our own code does that, as in `model.eval()`, and so does NumPy's when it is given somewhere to write. Another thread
or a signal's handler may change the same objects meanwhile, and will not do so again, so its changes must stay.
With such company an attribute is put back only if the trace ran code that assigns it, and a container only if our code
called `report_change` for it. The watcher refuses the other calls that are known to write to a container or an array.
"""

from __future__ import annotations

import dis
from _thread import _count as count_other_threads
from collections import deque
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from ndfuse._transforms.compile.guards import MISSING, are_same


class Undo:
    """Each table has containers by identity, with copies of them."""

    def __init__(self) -> None:
        self.attributes: dict[int, tuple[Any, Any]] = {}  # the `__dict__` of each of our own objects
        self.containers: dict[int, tuple[Any, Any]] = {}
        self.arrays: list[tuple[Any, bytes]] = []  # NumPy's, with their elements
        self.is_alone = not count_other_threads()  # whether every change is the trace's own
        self.changed: set[int] = set()  # the containers that our code has reported, by identity
        self.our_code: dict[int, CodeType] = {}  # that the trace has run, by identity

    def restore(self) -> None:
        codes = self.our_code.values() if self.attributes and not self.is_alone else ()  # reading them takes long
        assigned = frozenset().union(*map(_assigned_attributes, codes))
        for key, (attributes, before) in self.attributes.items():
            for name in (*before, *attributes.keys() - before.keys()):
                old, new = before.get(name, MISSING), attributes.get(name, MISSING)
                if new is not old and (self.is_alone or name in assigned or (new is MISSING and key in self.changed)):
                    attributes.pop(name) if old is MISSING else attributes.update({name: old})
        for key, (container, before) in self.containers.items():
            if key not in self.attributes and (self.is_alone or key in self.changed):
                _restore_items(container, before)
        for array, elements in reversed(self.arrays) if self.is_alone else ():
            if array.flags.writeable and array.nbytes == len(elements) and array.tobytes() != elements:
                array[...] = np.frombuffer(elements, array.dtype).reshape(array.shape)


def _restore_items(container: Any, before: Any) -> None:
    is_dict = isinstance(before, dict)
    if not are_same(container, list(before)) or (is_dict and not are_same(container.values(), [*before.values()])):
        container.clear()
        (container.extend if isinstance(container, list | deque) else container.update)(before)


@lru_cache(maxsize=4096)
def _assigned_attributes(code: CodeType) -> frozenset[str]:
    return frozenset(step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR")
