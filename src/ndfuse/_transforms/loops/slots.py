"""Variables. Each is in registers, and in the run's frame too if Python may have to read it."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import product
from typing import Any, TypeAlias

from ndfuse._backends.cpu.llvm import type_of
from ndfuse._core.dtypes import INT64, UINT16
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.code import Code
from ndfuse._transforms.loops.definition import Names, Unreadable
from ndfuse._transforms.loops.forms import OWNER, FixedForm, Form, Kind, Word, form_of, packing, read_word, write_word
from ndfuse._transforms.loops.memory import Memory
from ndfuse._transforms.loops.services import change_holders
from ndfuse._transforms.loops.values import UNBOUND, Either, Items

Forms: TypeAlias = dict[Form, Form]  # that a variable may have, by their plain ones
Slot: TypeAlias = tuple[Hashable, str, int]  # a variable, a kind of word, and which of its words of that kind
MAX_CASES = 6


def cases_of(code: Code, value: Any) -> list[tuple[Any, Any]]:
    """Conditions, and the value under each, with no `Either` left in it."""
    if isinstance(value, Either):
        return list(value.cases)
    if not isinstance(value, Items):
        return [(True, value)]
    choices = list(product(*(cases_of(code, part) for part in value.parts)))
    if len(choices) > MAX_CASES**2:
        raise Unreadable("has a tuple of values that change their types")
    return [(code.both(*(x for x, _ in parts)), Items(value.kind, tuple(x for _, x in parts))) for parts in choices]


def widened(forms: Forms, more: Forms) -> Forms:
    result = forms | {plain: forms[plain].merged(form) if plain in forms else form for plain, form in more.items()}
    if len(result) > MAX_CASES**2:
        raise Unreadable("has a variable that keeps changing its type")
    return result


def forms_of(code: Code, value: Any) -> Forms:
    forms: Forms = {}
    for _, case in cases_of(code, value):
        forms = widened(forms, {(form := form_of(case)).plain: form})
    return forms


def _slots(key: Hashable, form: Form) -> Iterator[tuple[Slot, Kind]]:
    """Forms share the slots of each kind, so that a float which becomes a float64 stays in its register."""
    counts = Counter[str]()
    for kind in form.kinds:
        yield (key, str(kind), counts[str(kind)]), kind
        counts[str(kind)] += 1


class Slots:
    """A variable's tag says which form it has. In the frame, 0 means that native code has not assigned to it."""

    def __init__(self) -> None:
        self.cells: dict[Slot, int] = {}
        self._tags: dict[Form, int] = {}
        self._forms: list[Form] = []
        self._registers: dict[tuple[Code, Slot], str] = {}
        self._owners = Counter[Hashable]()
        self._readers: dict[tuple[Hashable, int], list[tuple[struct.Struct, int]]] = {}

    def _register(self, code: Code, slot: Slot, kind: Kind) -> str:
        if (code, slot) not in self._registers:
            name = "ptr" if isinstance(kind, str) else type_of(kind)
            self._registers[code, slot] = code.variable(name, "zeroinitializer")
        return self._registers[code, slot]

    def _write(self, code: Code, slot: Slot, kind: Kind, word: Word, *, is_visible: bool) -> None:
        places = [self._register(code, slot, kind)]
        if is_visible:
            places.append(code.offset("%frame", 8, self.cells.setdefault(slot, len(self.cells))))
        for place in places:
            write_word(code, place, word)

    def _read(self, code: Code, slot: Slot, kind: Kind) -> Word:
        return read_word(code, self._register(code, slot, kind), kind)

    def _tag(self, code: Code, plain: Form) -> Value:
        if plain not in self._tags:
            self._forms.append(plain)
            self._tags[plain] = len(self._forms)
        return code.constant(self._tags[plain], UINT16)

    def vacate(self, code: Code, key: Hashable) -> list[str]:
        """Take over the blocks that a variable holds."""
        slots = [(key, OWNER, k) for k in range(self._owners[key])]
        blocks = [str(self._read(code, slot, OWNER)) for slot in slots]
        for slot in slots:
            self._write(code, slot, OWNER, "null", is_visible=False)
        return blocks

    def store(self, code: Code, key: Hashable, value: Any, *, is_visible: bool) -> list[str]:
        """Give a variable a value that is not lazy. The caller must release the blocks that this gives."""
        cases = [(condition, x, form_of(x)) for condition, x in cases_of(code, value)]
        self._owners[key] = max(self._owners[key], *(form.kinds.count(OWNER) for _, _, form in cases))
        old = self.vacate(code, key)
        for condition, x, form in cases:
            with code.when(condition):
                self._write(code, (key, "tag", 0), UINT16, self._tag(code, form.plain), is_visible=is_visible)
                for (slot, kind), word in zip(_slots(key, form), form.split(code, x), strict=True):
                    self._write(code, slot, kind, word, is_visible=is_visible)
                    if kind is OWNER:
                        change_holders(code, "hold", str(word))
        return old

    def load(self, code: Code, key: Hashable, forms: Forms) -> Any:
        values = [form.join(code, (self._read(code, *slot) for slot in _slots(key, form))) for form in forms.values()]
        if len(values) == 1:
            return values[0]
        tag = code.read(self._register(code, (key, "tag", 0), UINT16), UINT16)
        return Either(tuple(zip((tag == self._tag(code, plain) for plain in forms), values, strict=True)))

    def store_counter(self, code: Code, key: Hashable, x: Value, *, is_visible: bool) -> None:
        self._write(code, (key, "counter", 0), INT64, x, is_visible=is_visible)

    def load_counter(self, code: Code, key: Hashable) -> Value:
        return code.read(self._register(code, (key, "counter", 0), INT64), INT64)

    # For Python, once the run has ended

    def finish(self) -> None:
        self._registers.clear()

    def counter(self, frame: Any, key: Hashable) -> int:
        return int(frame[self.cells[key, "counter", 0]])

    def update(self, variables: dict[str, Any], path: Hashable, names: Names, frame: Any, memory: Memory) -> None:
        """Give a function's variables the values that native code has assigned."""
        for name in names:
            if (value := self.unpack(frame, (path, name), memory, UNBOUND.object)) is not UNBOUND.object:
                variables[name] = value

    def unpack(self, frame: Any, key: Hashable, memory: Memory, default: Any) -> Any:
        cell = self.cells.get((key, "tag", 0))
        if cell is None or not (tag := frame[cell]):
            return default
        form = self._forms[tag - 1]
        if type(form) is FixedForm:
            return form.object
        if (readers := self._readers.get((key, tag))) is None:
            readers = [(struct.Struct(packing([k])), 8 * self.cells[x]) for x, k in _slots(key, form)]
            self._readers[key, tag] = readers
        return form.unpack(iter([word.unpack_from(frame, at)[0] for word, at in readers]), memory)
