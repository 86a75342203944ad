"""Puts back the outside objects that unwatched code changed in a trace, since the call will be made again.

Our own code does that, as in `model.eval()`, and so does NumPy's when it is given somewhere to write. Another thread
or a signal's handler may change the same objects meanwhile, and will not do so again, so its changes must stay.
With such company an attribute is put back only if the trace ran code that assigns it, and the user's own containers and
arrays not at all: the watcher refuses the calls that are known to write to those.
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
        self.held: dict[int, tuple[Any, Any]] = {}  # by our own objects
        self.others: dict[int, tuple[Any, Any]] = {}
        self.arrays: list[tuple[Any, bytes]] = []  # NumPy's, with their elements
        self.is_alone = not count_other_threads()  # whether every change is the trace's own
        self.our_code: dict[int, CodeType] = {}  # that the trace has run, by identity

    def restore(self) -> None:
        assigned = frozenset().union(*map(_assigned_attributes, self.our_code.values()))
        for attributes, before in self.attributes.values():
            for name in (*before, *attributes.keys() - before.keys()):
                old, new = before.get(name, MISSING), attributes.get(name, MISSING)
                if new is not old and (self.is_alone or name in assigned or new is MISSING):
                    attributes.pop(name) if old is MISSING else attributes.update({name: old})
        for key, (container, before) in (self.held | self.others if self.is_alone else self.held).items():
            if key not in self.attributes:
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
