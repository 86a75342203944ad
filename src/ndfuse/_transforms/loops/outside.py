"""What a loop reads from outside: variables, and the attributes and items of the objects in them.

Each has a *place*. Every run finds the object there again, and checks that it is of the kind that was compiled for.
Arrays and numbers are then passed in; their values and lengths are not compiled in.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping
from dataclasses import replace
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import same_memory, view_of
from ndfuse._array.mirrors import phantom
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._transforms.compile.memory import host_array
from ndfuse._transforms.compile.purity import is_pure
from ndfuse._transforms.compile.reads import Wrapper
from ndfuse._transforms.loops.code import Mark
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.forms import (
    SUPPORTED,
    ArrayForm,
    Form,
    array_form,
    number_form,
    read_word,
)
from ndfuse._transforms.loops.memory import DATA_OFFSET
from ndfuse._transforms.loops.streams import Family, family_of, method_of
from ndfuse._transforms.loops.turns import Turns
from ndfuse._transforms.loops.values import UNBOUND, Fixed, Items, Number, Origin, Outside

VARIABLES, FUNCTION = range(2)  # the first two places: the frame's variables, and a function with its namespaces
MISSING = UNBOUND.object
MAX_ITEMS = 16  # of a tuple or list
_FIELD = type(Layout.shape)  # of a named tuple
_HEAP_TYPE = 1 << 9  # among the flags of a class
UNGUARDED = (LookupError, AttributeError, ValueError)

# The ways to reach a place, as Python text, since a call for each would be most of a short run's time.
_VARIABLE = "{parent}.get({key}, {other})"
_GLOBAL = "{parent}.__globals__.get({key}, {parent}.__builtins__.get({key}, {other}))"
_ENCLOSED = "{parent}.__closure__[{parent}.__code__.co_freevars.index({key})].cell_contents"
_ATTRIBUTE, _FIXED_ATTRIBUTE = "getattr({parent}, {key})", "getattr({other}, {key})"
_ITEM, _LENGTH = "{parent}[{key}]", "min(len({parent}), {key})"


def _is_on_gpu(x: Any) -> bool:
    return type(x) is Array and x.device is not CPU


def _laid_out(x: Any) -> HostArray:
    """An array on the host with the same layout. One for a GPU's has no elements to read."""
    return phantom(view_of(x)).view(x.dtype) if _is_on_gpu(x) else host_array(x)


def _may_overlap(x: Any, y: Any) -> bool:
    if _is_on_gpu(x) or _is_on_gpu(y):
        return type(x) is type(y) and same_memory(x, y)
    return bool(np.may_share_memory(host_array(x), host_array(y)))


def _is_array(x: Any, device: Device) -> bool:
    if type(x) is Array:
        return not x.closed and x.device is device and x.ndim > 0 and x.dtype in SUPPORTED
    return type(x) is np.ndarray and x.ndim > 0 and x.dtype in SUPPORTED and x.flags.aligned


def _is_fixed(x: Any) -> bool:
    if x is MISSING or x is None or isinstance(x, str | ModuleType | np.dtype):
        return True
    return (
        (callable(x) or x is Ellipsis or hasattr(x, "__getitem__")) and not isinstance(x, _NEVER_FIXED) and is_pure(x)
    )


_NEVER_FIXED = (tuple, range, np.generic, np.ndarray, Array, MethodType, frozenset, bytes)


def _is_plain_instance(x: Any) -> bool:
    """Whether an object is of a class that is written in Python, and that leaves assignment to `object`."""
    kind = type(x)
    return kind is SimpleNamespace or (
        bool(kind.__flags__ & _HEAP_TYPE) and inspect.getattr_static(kind, "__setattr__") is object.__setattr__
    )


def _kind_of(x: Any) -> tuple[Any, ...]:
    """All that compiled code may assume of an object that is neither an array, a number nor fixed."""
    kind = type(x)
    if kind is Turns:
        return x.kind, len(x.parts)
    if method := method_of(x):
        return method
    device, strides = x.device if kind is Array else CPU, x.strides if kind is np.ndarray else None
    return kind, family_of(x), device, _is_array(x, device), number_form(x), strides


def layout_facts(dtype: DType, shape: Shape, strides: Shape) -> Hashable:
    """All that compiled code may assume of an array. None if it cannot count the strides in elements."""
    width = dtype.itemsize
    if dtype not in SUPPORTED or any(stride % width for stride in strides):
        return None
    return dtype, tuple(n == 1 or (2 if stride == width else 0) for n, stride in zip(shape, strides, strict=True))


class Place(NamedTuple):
    """`read` is a Python expression over the three fields after it.

    `test` is one over `{x}` and the earlier places, with a numbered field for each of `objects`.
    """

    read: str
    parent: int
    key: Any
    other: Any
    test: str
    objects: tuple[Any, ...]


class Inputs:
    """The places that one version of a loop reads. `written` has the numbers of the arrays that it may write."""

    def __init__(self, variables: Mapping[str, Any], function: FunctionType, device: Device) -> None:
        self._device = device  # of our arrays
        self.objects: list[Any] = [variables, function]
        self.places: list[Place] = []
        self.forms: dict[int, tuple[Form, int]] = {}  # of each number and array, with its first word
        self.arrays: list[tuple[int, Hashable, frozenset[Any]]] = []  # the place, the facts and the roots of each
        self.methods: dict[int, tuple[Family, str]] = {}  # of random generators, by place
        self.pins: dict[int, Any] = {}
        self.written: set[int] = set()
        self._numbering: dict[Hashable, int] = {}
        self._values: dict[int, Any] = {}

    def restart(self, mark: Mark) -> None:
        """Begin a new pass, whose code reads the inputs at this mark. The places keep their numbers."""
        self._mark, self._values, self.written = mark, {}, set()

    def variable(self, name: str) -> Any:
        return self._value(VARIABLES, _VARIABLE, name)

    def name_in(self, function: int, name: str) -> Any:
        is_enclosed = name in self.objects[function].__code__.co_freevars
        return self._value(function, _ENCLOSED if is_enclosed else _GLOBAL, name)

    def attribute(self, owner: Outside | Fixed, name: str) -> Any:
        return self.at(self.place_of(owner, name))

    def place_of(self, owner: Outside | Fixed, name: str) -> int:
        """Of an attribute that is simply stored, or of a method."""
        if isinstance(owner, Fixed):
            return self._place(VARIABLES, _FIXED_ATTRIBUTE, name, owner.object)
        x = self.objects[owner.place]
        is_special = isinstance(x, FunctionType | MethodType | range | slice | Wrapper)
        is_special |= family_of(x) is not None and method_of(getattr(x, name, None)) is not None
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
        return self._place(owner.place, _ATTRIBUTE, name)

    def can_set_plainly(self, owner: Any, name: str, *, must_be_own: bool = False) -> bool:
        """Whether assigning to an attribute only stores it. One that `must_be_own` may not come from the class."""
        x: Any = self.objects[owner.place] if isinstance(owner, Outside) else None
        member = inspect.getattr_static(type(x), name, None)
        if type(member) is MemberDescriptorType:
            return _is_plain_instance(x) and "__slots__" in vars(member.__objclass__)
        has_room = name in getattr(x, "__dict__", ()) if must_be_own else hasattr(x, "__dict__")
        return _is_plain_instance(x) and has_room and not inspect.isdatadescriptor(member)

    def entry(self, owner: Outside, key: Any) -> Any:
        if type(self.objects[owner.place]) is not dict:
            raise Unreadable(f"takes an item of {self.describe(owner)}")
        return self._value(owner.place, _ITEM, key)

    def opened(self, value: Any) -> Any:
        """The items of a short tuple or list, a range, a slice or `Turns`. Any other value is as it was."""
        x = self.objects[value.place] if isinstance(value, Outside) else None
        if type(x) in (range, slice):
            return Items(type(x), tuple(self.attribute(value, name) for name in ("start", "stop", "step")))
        if type(x) is Turns:
            return Items(x.kind, self.opened(self.attribute(value, "parts")).parts)
        if type(x) in (tuple, list) or (isinstance(x, tuple) and hasattr(x, "_fields")):
            count = self.pinned(self._value(value.place, _LENGTH, MAX_ITEMS + 1))
            if count <= MAX_ITEMS:
                return Items(type(x), tuple(self._value(value.place, _ITEM, k) for k in range(count)))
        return value

    def pinned(self, number: Number) -> Any:
        """The value of a number that must be known now, such as an axis. Another value is another version."""
        if number.constant is None and number.place is not None and number.dtype.kind in "biu":
            x = self.objects[number.place]
            return self.pins.setdefault(number.place, x if number.origin is Origin.PYTHON else x.item())
        return number.constant

    def describe(self, value: Outside) -> str:
        x = self.objects[value.place]
        if isinstance(x, np.ndarray | Array):
            return f"a {x.ndim}-d {type(x).__name__} of {x.dtype}"
        return f"`{x.__name__}`" if isinstance(getattr(x, "__name__", None), str) else f"a {type(x).__name__}"

    def _value(self, parent: int, read: str, key: Any) -> Any:
        return self.at(self._place(parent, read, key))

    def _place(self, parent: int, read: str, key: Any, other: Any = MISSING) -> int:
        """An instance goes by the first place at which it was found, as `self` does in each of its methods."""
        if (name := (parent, read, key, id(other))) not in self._numbering:
            try:
                names = {"parent": self.objects[parent], "key": key, "other": other}
                x = eval(read.format_map({field: field for field in names}), names)
            except UNGUARDED:
                raise Unreadable(f"reads `{key}`, which is missing") from None
            place = len(self.objects)
            first = next((k for k, y in enumerate(self.objects) if y is x), place)
            if first == place or first in self.forms or _is_fixed(x) or not _is_plain_instance(x):
                first, test = place, self._admitted(x, place)
            else:
                test = f"{{x}} is p{first}", ()
            self._numbering[name] = first
            self.places.append(Place(read, parent, key, other, *test))
            self.objects.append(x)
        return self._numbering[name]

    def at(self, place: int) -> Any:
        """The value that a place has when the run starts."""
        if place not in self._values:
            self._values[place] = self._passed(place)
        return self._values[place]

    def _admitted(self, x: Any, place: int) -> tuple[str, tuple[Any, ...]]:
        """Note how an object is passed in, and give the test for others of its kind."""
        kind = type(x)
        if (form := number_form(x)) and (form.origin is not Origin.OURS or x.device in (CPU, self._device)):
            self._reserve(place, form)
            if form.origin is Origin.OURS:
                return "{0}({x}) == {1} and {x}.device is {2}", (number_form, form, x.device)
            return "type({x}) is {0}" + " and -(1 << 63) <= {x} < 1 << 63" * (kind is int), (kind,)
        if _is_array(x, self._device) and (
            facts := layout_facts((host := _laid_out(x)).dtype, host.shape, host.strides)
        ):
            others = (self.objects[k] for k, _, _ in self.arrays)
            roots = frozenset({len(self.arrays), *(k for k, y in enumerate(others) if _may_overlap(x, y))})
            self.arrays.append((place, facts, roots))
            self._reserve(place, array_form(host, Origin.OURS if kind is Array else Origin.NUMPY, roots))
            return "type({x}) is {0}" + " and not {x}.closed and {x}.device is {1}" * (kind is Array), (
                kind,
                self._device,
            )
        if method := method_of(x):
            self.methods[place] = method
        elif _is_fixed(x):
            return "{x} is {0}" + " or (type({x}) is {1} and {x} == {0})" * isinstance(x, str | np.dtype), (x, kind)
        if kind is range:
            return "type({x}) is range", ()
        if kind is FunctionType:
            return "type({x}) is {0} and {x}.__code__ is {1}", (kind, x.__code__)
        return "{0}({x}) == {1}", (_kind_of, _kind_of(x))

    def _reserve(self, place: int, form: Form) -> None:
        self.forms[place] = form, sum(len(other.kinds) for other, _ in self.forms.values())

    def _passed(self, place: int) -> Any:
        if place not in self.forms:
            return Fixed(self.objects[place]) if _is_fixed(self.objects[place]) else Outside(place)
        form, first = self.forms[place]
        with self._mark.revisited() as code:
            words = [read_word(code, code.offset("%inputs", 8, k), kind) for k, kind in enumerate(form.kinds, first)]
            if isinstance(form, ArrayForm):  # it comes as the address of NumPy's object
                words[1] = code.read_pointer(code.offset(str(words[1]), 1, DATA_OFFSET))
            value = form.join(code, iter(words))
        return replace(value, place=place) if isinstance(value, Number) else value
