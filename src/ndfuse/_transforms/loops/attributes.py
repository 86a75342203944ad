"""Attributes that a loop assigns to. Native code keeps them as variables, and Python stores them when it ends."""

from __future__ import annotations

import signal
from _signal import getsignal  # type: ignore[import-not-found]  # without the enums, which take 20 times as long
from _thread import _count as count_other_threads
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from ndfuse._transforms.loops.code import Code
from ndfuse._transforms.loops.forms import ArrayForm
from ndfuse._transforms.loops.memory import Memory
from ndfuse._transforms.loops.outside import MISSING, Inputs, Place
from ndfuse._transforms.loops.slots import Forms, Slots, forms_of, widened

_SIGNALS = tuple(map(int, signal.valid_signals()))


class Attributes:
    """They go by their places, which are also their keys among the slots. `forms` has all that each may ever have."""

    def __init__(self) -> None:
        self.forms: dict[int, Forms] = {}
        self.by_loop: defaultdict[Hashable, set[int]] = defaultdict(set)  # those that each loop assigns to

    def start(self, code: Code, slots: Slots, inputs: Inputs) -> None:
        """Begin a pass."""
        self._slots, self._inputs = slots, inputs
        self._loops: list[Hashable] = []
        self._steady: dict[int, Any] = {}
        self.have_grown = False
        for place in self.forms:
            slots.store(code, place, inputs.at(place), is_visible=False)

    def read(self, code: Code, place: int) -> Any:
        if place in self._steady:
            return self._steady[place]
        return self._slots.load(code, place, self.forms[place]) if place in self.forms else self._inputs.at(place)

    def assign(self, code: Code, place: int, value: Any) -> list[str]:
        """The caller must release the blocks that this gives."""
        forms = widened(self.forms.get(place) or forms_of(code, self._inputs.at(place)), forms_of(code, value))
        self.have_grown |= forms != self.forms.get(place) or any(place not in self.by_loop[x] for x in self._loops)
        self.forms[place] = forms
        for loop in self._loops:
            self.by_loop[loop].add(place)
        return self._slots.store(code, place, value, is_visible=True)

    def has_arrays(self, loop: Hashable) -> bool:
        return any(isinstance(form, ArrayForm) for place in self.by_loop[loop] for form in self.forms[place])

    @contextmanager
    def during(self, code: Code, loop: Hashable) -> Iterator[None]:
        """Those that a loop leaves alone are read before it, so that its proofs and its threads can use them."""
        outer = self._steady
        self._steady = {place: self.read(code, place) for place in self.forms if place not in self.by_loop[loop]}
        self._loops.append(loop)
        yield
        self._loops.pop()
        self._steady = outer


def _namespace(x: Any) -> Any:
    return getattr(x, "__dict__", x)


def _only_stores(owner: Any, name: str) -> bool:
    """A class may be patched after its loop was compiled. This is the quick part of `can_set_plainly`."""
    kind = type(owner)
    member = type(getattr(kind, name, None))
    has_setter = hasattr(member, "__set__") and member is not MemberDescriptorType
    is_plain = kind is SimpleNamespace or kind.__setattr__ is object.__setattr__  # type: ignore[comparison-overlap]
    return is_plain and not has_setter and "__builtins__" not in getattr(owner, "__dict__", ())


class Assigned:
    """What Python does for one version's attributes."""

    def __init__(self, assigned: Sequence[int], places: dict[int, Place]) -> None:
        self._attributes = [(k, places[k].parent, places[k].key) for k in assigned]
        self._namesakes = [
            (owner, other.parent)
            for _, owner, name in self._attributes
            for other in places.values()
            if other.parent != owner and type(other.key) is str and other.key == name
        ]

    def objection(self, found: Sequence[Any]) -> str | None:
        """Why the attributes cannot wait for the end of a run to be stored."""
        if any(_namespace(found[j]) is _namespace(found[k]) for j, k in self._namesakes):
            return "assigns to an attribute that it also reaches in another way"
        if not all(_only_stores(found[owner], name) for _, owner, name in self._attributes):
            return "assigns to an attribute that has a setter by now, or that is also a global"
        if count_other_threads():
            return "assigns to an attribute, which another thread might use"
        if any(x is not signal.default_int_handler for x in filter(callable, map(getsignal, _SIGNALS))):
            return "assigns to an attribute, which a signal's handler might read"
        return None

    def store(self, slots: Slots, frame: Any, memory: Memory) -> None:
        found = memory.found
        for place, owner, name in self._attributes:
            value = slots.unpack(frame, place, memory, MISSING)
            if value is not MISSING:
                setattr(found[owner], name, value)
