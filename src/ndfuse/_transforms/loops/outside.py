"""What a loop reads from outside: variables, and the attributes and items of the objects in them.

Each has a *place*. Every run finds the object there again, and checks that it is of the kind that was compiled for.
Arrays and numbers are then passed in; their values and lengths are not compiled in.
"""

from __future__ import annotations

import inspect
import operator
import struct
from _thread import _count as count_other_threads
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import peek
from ndfuse._array.writing import share
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._transforms.compile.purity import is_pure
from ndfuse._transforms.compile.reads import Wrapper
from ndfuse._transforms.loops.code import Mark
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.forms import (
    SUPPORTED,
    ArrayForm,
    Form,
    Kind,
    NumberForm,
    array_form,
    number_form,
    packing,
    read_word,
)
from ndfuse._transforms.loops.memory import Memory, address_of
from ndfuse._transforms.loops.turns import Turns
from ndfuse._transforms.loops.values import UNBOUND, Fixed, Items, Number, Origin, Outside

VARIABLES, FUNCTION = range(2)  # the first two places: the frame's variables, and a function with its namespaces
MISSING = UNBOUND.object
MAX_ITEMS = 16  # of a tuple or list
_COUNTED = (tuple, list)
_FIELD = type(Layout.shape)  # of a named tuple
_UNGUARDED = (LookupError, AttributeError, ValueError)


def _variable(variables: Mapping[str, Any], name: str) -> Any:
    return variables.get(name, MISSING)


def _global(function: FunctionType, name: str) -> Any:
    found = function.__globals__.get(name, MISSING)
    return function.__builtins__.get(name, MISSING) if found is MISSING else found


def _enclosed(function: FunctionType, name: str) -> Any:
    return (function.__closure__ or ())[function.__code__.co_freevars.index(name)].cell_contents


@dataclass(frozen=True)
class _Attribute:
    """Reads the attributes of a fixed object."""

    identity: int
    owner: Any = field(compare=False)

    def __call__(self, _: Any, name: str) -> Any:
        return getattr(self.owner, name)


def _host(x: Any) -> HostArray:
    return peek(x) if type(x) is Array else x  # type: ignore[no-any-return]


def _is_array(x: Any) -> bool:
    if type(x) is Array:
        return not x.closed and x.device is CPU and x.ndim > 0 and x.dtype in SUPPORTED
    return type(x) is np.ndarray and x.ndim > 0 and x.dtype in SUPPORTED and x.flags.aligned


def _is_fixed(x: Any) -> bool:
    if x is MISSING or x is None or isinstance(x, str | ModuleType | np.dtype):
        return True
    return (
        (callable(x) or x is Ellipsis or hasattr(x, "__getitem__")) and not isinstance(x, _NEVER_FIXED) and is_pure(x)
    )


_NEVER_FIXED = (tuple, range, np.generic, np.ndarray, Array, MethodType, frozenset, bytes)


def _kind_of(x: Any) -> Hashable:
    """All that compiled code may assume of an object that is neither an array, a number nor fixed."""
    kind = type(x)
    if kind is FunctionType:
        return id(x.__code__)
    if kind is Turns:
        return x.kind, len(x.parts)
    if issubclass(kind, _COUNTED):
        return kind, min(len(x), MAX_ITEMS + 1)
    return kind, _is_array(x), number_form(x)


class _Geometry(NamedTuple):
    facts: Hashable
    numbers: tuple[int, ...]
    may_overlap: bool


@lru_cache(maxsize=1024)
def _geometry(dtype: DType, shape: Shape, strides: tuple[int, ...]) -> _Geometry:
    width = dtype.itemsize
    steps = tuple(stride // width for stride in strides)
    facts = dtype, tuple(n == 1 or (2 if stride == width else 0) for n, stride in zip(shape, strides, strict=True))
    is_usable = not any(stride % width for stride in strides)
    return _Geometry(facts if is_usable else None, shape + steps, Layout(shape, steps).may_overlap)


class _Place(NamedTuple):
    parent: int
    read: Callable[[Any, Any], Any]
    key: Any
    holds: Callable[[Any], bool]


class Inputs:
    """The places that one version of a loop reads. `written` has the numbers of the arrays that it may write."""

    def __init__(self, variables: Mapping[str, Any], function: FunctionType) -> None:
        self.written: set[int] = set()
        self.objects: list[Any] = [variables, function]  # only while the loop is being read
        self._mark: Any = None
        self._numbering: dict[Hashable, int] = {}
        self._forms: dict[int, tuple[Form, int]] = {}  # of each number and array, with its first word
        self._places: list[_Place] = []
        self._values: dict[int, Any] = {}
        self._kinds: list[Kind] = []
        self._numbers: list[tuple[int, NumberForm]] = []
        self._arrays: list[tuple[int, Hashable, frozenset[Any]]] = []
        self._pinned: dict[int, Any] = {}
        self._codes: list[Any] = []  # whose identities are compared

    # While the loop is being read

    def restart(self, mark: Mark) -> None:
        """Begin a new pass, whose code reads the inputs at this mark. The places keep their numbers."""
        self._mark, self._values, self.written = mark, {}, set()

    def variable(self, name: str) -> Any:
        return self._value(VARIABLES, _variable, name)

    def name_in(self, function: int, name: str) -> Any:
        is_enclosed = name in self.objects[function].__code__.co_freevars
        return self._value(function, _enclosed if is_enclosed else _global, name)

    def attribute(self, owner: Outside | Fixed, name: str) -> Any:
        """An attribute that is simply stored, or a method."""
        if isinstance(owner, Fixed):
            return self._value(VARIABLES, _Attribute(id(owner.object), owner.object), name)
        x = self.objects[owner.place]
        is_special = isinstance(x, FunctionType | MethodType | range | slice | Wrapper)
        member = inspect.getattr_static(type(x), name, None)
        is_computed = hasattr(type(member), "__get__") and type(member) not in (
            FunctionType,
            MemberDescriptorType,
            _FIELD,
        )
        has_hook = type(inspect.getattr_static(type(x), "__getattribute__")) is FunctionType
        is_stored = inspect.getattr_static(x, name, MISSING) is not MISSING
        if not is_special and (is_computed or has_hook or not is_stored or isinstance(x, np.ndarray | Array)):
            raise Unreadable(f"reads `{name}` of {self.describe(owner)}")
        return self._value(owner.place, getattr, name)

    def entry(self, owner: Outside, key: Any) -> Any:
        if type(self.objects[owner.place]) is not dict:
            raise Unreadable(f"takes an item of {self.describe(owner)}")
        return self._value(owner.place, operator.getitem, key)

    def opened(self, value: Any) -> Any:
        """The items of a short tuple or list, a range, a slice or `Turns`. Any other value is as it was."""
        x = self.objects[value.place] if isinstance(value, Outside) else None
        if type(x) in (range, slice):
            return Items(type(x), tuple(self.attribute(value, name) for name in ("start", "stop", "step")))
        if type(x) is Turns:
            return Items(x.kind, self.opened(self.attribute(value, "parts")).parts)
        if (type(x) in _COUNTED or (isinstance(x, tuple) and hasattr(x, "_fields"))) and len(x or ()) <= MAX_ITEMS:
            return Items(type(x), tuple(self._value(value.place, operator.getitem, k) for k in range(len(x or ()))))
        return value

    def pinned(self, number: Number) -> Any:
        """The value of a number that must be known now, such as an axis. Another value is another version."""
        if number.constant is None and number.place is not None and number.dtype.kind in "biu":
            x = self.objects[number.place]
            return self._pinned.setdefault(number.place, x if number.origin is Origin.PYTHON else x.item())
        return number.constant

    def describe(self, value: Outside) -> str:
        x = self.objects[value.place]
        if isinstance(x, np.ndarray | Array):
            return f"a {x.ndim}-d {type(x).__name__} of {x.dtype}"
        return f"`{x.__name__}`" if isinstance(getattr(x, "__name__", None), str) else f"a {type(x).__name__}"

    def _value(self, parent: int, read: Callable[[Any, Any], Any], key: Any) -> Any:
        if (name := (parent, read, key)) not in self._numbering:
            try:
                x = read(self.objects[parent], key)
            except _UNGUARDED:
                raise Unreadable(f"reads `{key}`, which is missing") from None
            self._numbering[name] = len(self.objects)
            self._places.append(_Place(parent, read, key, self._admitted(x, len(self.objects))))
            self.objects.append(x)
        place = self._numbering[name]
        if place not in self._values:
            self._values[place] = self._passed(place)
        return self._values[place]

    def _admitted(self, x: Any, place: int) -> Callable[[Any], bool]:
        """Note how an object is passed in, and give the test for others of its kind."""
        if (form := number_form(x)) and (form.origin is not Origin.OURS or x.device is CPU):
            self._numbers.append((place, form))
            self._reserve(place, form)
            return lambda y: number_form(y) == form
        if _is_array(x) and (facts := _geometry((host := _host(x)).dtype, host.shape, host.strides).facts):
            others = (_host(self.objects[k]) for k, _, _ in self._arrays)
            roots = frozenset({len(self._arrays), *(k for k, y in enumerate(others) if np.may_share_memory(host, y))})
            self._arrays.append((place, facts, roots))
            cls = type(x)
            self._reserve(place, array_form(host, Origin.OURS if cls is Array else Origin.NUMPY, roots))
            return lambda y: type(y) is cls and _is_array(y)
        if _is_fixed(x):
            return lambda y: y is x or (type(y) is type(x) and isinstance(x, str | np.dtype) and y == x)
        kind = _kind_of(x)
        self._codes += [x.__code__] if type(x) is FunctionType else []
        return lambda y: _kind_of(y) == kind

    def _reserve(self, place: int, form: Form) -> None:
        self._forms[place] = form, len(self._kinds)
        self._kinds += form.kinds

    def _passed(self, place: int) -> Any:
        if place not in self._forms:
            return Fixed(self.objects[place]) if _is_fixed(self.objects[place]) else Outside(place)
        form, first = self._forms[place]
        with self._mark.revisited() as code:
            cells = [(code.offset("%inputs", 8, k), kind) for k, kind in enumerate(form.kinds, first)]
            value = form.join(code, (read_word(code, *cell) for cell in cells))
        return replace(value, place=place) if isinstance(value, Number) else value

    def has_our_array_of(self, size: int, found: list[Any]) -> bool:
        return any(type(x := found[place]) is Array and x.size >= size for place, _, _ in self._arrays)

    def finish(self) -> None:
        """Let go of the objects that were found."""
        self.objects, self._mark, self._values = [], None, {}
        self._order = [isinstance(form, ArrayForm) for form, _ in self._forms.values()]
        self.layout = struct.Struct(packing(self._kinds))
        pairs = ((j, k) for k, (_, _, roots) in enumerate(self._arrays) for j in range(k) if j not in roots)
        self._apart = [pair for pair in pairs if not self.written.isdisjoint(pair)]
        self._sharing_order = sorted(range(len(self._arrays)), key=lambda k: k not in self.written)

    # At the start of each run

    def find(self, variables: Mapping[str, Any], function: FunctionType) -> list[Any] | None:
        """The object at each place, if they are all of the kinds that this version is for."""
        found: list[Any] = [variables, function]
        try:
            for parent, read, key, holds in self._places:
                found.append(x := read(found[parent], key))
                if not holds(x):
                    return None
        except _UNGUARDED:
            return None
        return found if all(found[place] == value for place, value in self._pinned.items()) else None

    def hosts(self, found: list[Any]) -> list[HostArray] | None:
        """The memory of each array, if they have the layouts and the overlaps that this version is for.

        Ours are shared while the hosts last, so that they do not move, and no pending work reads them.
        """
        hosts: list[Any] = [found[place] for place, _, _ in self._arrays]
        for k in self._sharing_order:
            if type(x := hosts[k]) is Array:
                x = hosts[k] = share(x) if k in self.written or count_other_threads() else peek(x)
            if _geometry(x.dtype, x.shape, x.strides).facts != self._arrays[k][1]:
                return None
        return None if any(np.may_share_memory(hosts[j], hosts[k]) for j, k in self._apart) else hosts

    def words(self, found: list[Any], hosts: list[HostArray], memory: Memory) -> list[Any] | None:
        """None if an array that may be written is read-only, or overlaps itself."""
        words: list[Any] = []
        numbers, arrays = iter(self._numbers), iter(enumerate(hosts))
        for is_array in self._order:
            if is_array:
                k, host = next(arrays)
                geometry = _geometry(host.dtype, host.shape, host.strides)
                if k in self.written and (geometry.may_overlap or not host.flags.writeable):
                    return None
                words += 0, address_of(host), *geometry.numbers
                memory.given.append((found[self._arrays[k][0]], host))
            else:
                place, form = next(numbers)
                words += form.words_of(found[place])
        return words
