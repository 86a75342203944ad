"""The guards for what a trace reads from outside its call.

An object is *noticed* when the function gets hold of it, which guards only the place where it was found. It is *opened*
when it goes to code that is not watched, such as `sum` or one of our functions. That guards all that such code can see
of it, and refuses it unless it is plain data, Python that will be watched, or on the list in `purity`.
"""

from __future__ import annotations

import inspect
from abc import ABCMeta
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._ir.node import Node
from ndfuse._transforms.bytecode import mentions
from ndfuse._transforms.compile.guards import MISSING, Guard, State, are_same, holding, value_key
from ndfuse._transforms.compile.numbers import Number
from ndfuse._transforms.compile.purity import (
    CONTAINERS,
    ESCAPES,
    MUTATORS,
    is_ours,
    is_plain_class,
    is_pure,
    only_computes,
)
from ndfuse._transforms.compile.refusal import Refusal
from ndfuse._transforms.compile.undo import Undo

MAX_ITEMS = 100_000  # in all containers together
_SAME_ITEMS = "({1}({0}, {2}) and {1}({0}.values(), {3}))"
_ARRAY_LIKE = ("shape", "ndim", "size", "dtype", "__array_interface__", "__array_struct__")  # which NumPy may ask for


class Wrapper:
    """A callable whose own state does not affect its results, so only `__wrapped__` counts."""

    __wrapped__: Callable[..., Any]


class Computed:
    """An attribute that a function gives, such as a property."""

    def __init__(self, function: Any) -> None:
        self.function = function


class Reads:
    """`found_array` hears of each outside array before it is used. At most `budget` bytes of NumPy's are compared."""

    def __init__(self, state: State, found_array: Callable[[Array, str], None], budget: int) -> None:
        self.state, self._found_array, self._budget, self._items = state, found_array, budget, 0
        self.outside: dict[int, tuple[Any, str]] = {}  # by identity, each with the place where it was found
        self.given: set[int] = set()  # the containers among the arguments, which the call's key describes
        self.new_models: dict[int, Any] = {}  # that the call has made, or set an attribute of, by identity
        self.nodes: set[Node] = set()
        self.cells: defaultdict[str, dict[int, CellType]] = defaultdict(dict)  # by their variables' names
        self.functions: defaultdict[CodeType, dict[int, tuple[FunctionType, type | None, str]]] = defaultdict(dict)
        self.has_opened_mutable = False
        self.refused: tuple[Any, ...] = ()  # pure as a rule, but not for this call
        self._opened: dict[int, Any] = {}
        self._owners: list[Any] = []  # opened objects with attributes
        self.undo = Undo()

    # Places

    def is_outside(self, value: Any) -> bool:
        if type(value) is np.ndarray and value.base is not None and self.state.overlaps(value):
            return True
        return id(value) in self.outside or id(value) in self.given

    def place(self, value: Any) -> str:
        return self.outside[id(value)][1] if id(value) in self.outside else type(value).__name__

    def guard(self, test: str, objects: tuple[Any, ...], place: str) -> None:
        self.state.guards.setdefault((test, *map(id, objects[:2])), Guard(test, objects, place))

    def found(self, value: Any, place: str, lookup: str, *objects: Any) -> Any:
        """Guard that an expression over `objects` gives this value."""
        key = (lookup, *(value_key(x) or id(x) for x in objects))
        if key not in self.state.guards:
            self.state.guards[key] = holding(lookup, objects, place, value)
        return self.notice(value, place)

    def entry(self, table: Any, key: Any, place: str) -> Any:
        value = table.get(key, MISSING)
        return self.found(value, place, "{0}.get({1}, {2})" if value is MISSING else "{0}[{1}]", table, key, MISSING)

    def notice(self, value: Any, place: str) -> Any:
        kind = type(value)
        if id(value) in self.outside or value is MISSING or (not issubclass(kind, Array | Node) and is_pure(value)):
            return value
        self.outside[id(value)] = value, place
        if issubclass(kind, Array):
            self._found_array(value, place)
        elif kind is Node:
            self.nodes.update((value, *value.inputs))
        elif kind is np.ndarray:
            self.state.ndarrays[id(value)] = value
        elif kind is FunctionType and not is_ours(value):
            self.functions[value.__code__][id(value)] = value, None, place
        elif kind is partial:
            keywords = value.keywords
            self.guard(_SAME_ITEMS, (keywords, are_same, (*keywords,), (*keywords.values(),)), f"{place}.keywords")
        for part in _fixed_parts(value):
            is_self = kind is MethodType and part is value.__self__ and "." not in place
            self.notice(part, part.__name__ if type(part) is ModuleType else "self" if is_self else place)
        return value

    def enter(self, code: CodeType) -> None:
        """Guard the outside functions that have this code, since one of them is about to run."""
        for function, cls, name in self.functions.pop(code, {}).values():
            if cls is not None:
                for owner in (x for x in self._owners if isinstance(x, type) and cls in x.__mro__):
                    self._in_class(owner, name)
            self.found(code, name, "{0}.__code__", function)
            if function.__defaults__:
                self.found(function.__defaults__, name, "{0}.__defaults__", function)
            if function.__kwdefaults__:
                for key in self.found(function.__kwdefaults__, name, "{0}.__kwdefaults__", function):
                    self.entry(function.__kwdefaults__, key, key)
            for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self.cells[variable][id(cell)] = cell

    def cell(self, cell: CellType, name: str) -> Any:
        try:
            return self.found(cell.cell_contents, name, "{0}.cell_contents", cell)
        except ValueError:  # not assigned yet
            self.guard("{0} == {1}", (cell, CellType()), name)
            return MISSING

    # Attributes

    def _in_class(self, cls: type, name: str) -> Any:
        for base in cls.__mro__:
            is_fixed = base.__module__ == "builtins" or is_ours(base)
            if not is_fixed:
                value = vars(base).get(name, MISSING)
                self.found(value, f"{base.__name__}.{name}", "{0}.__dict__.get({1}, {2})", base, name, MISSING)
            if name in vars(base):
                return vars(base)[name]
        return MISSING

    def attribute(self, owner: Any, name: str) -> Any:
        """What `owner.name` gives, found as Python finds it but with no code run: a value, `Computed` or `MISSING`."""
        cls, place, is_outside = type(owner), f"{self.place(owner)}.{name}", id(owner) in self.outside
        if cls is ModuleType:
            if owner.__name__.partition(".")[0] in ("ndfuse", "numpy"):  # they load their names on first use
                value = getattr(owner, name, MISSING)
                if name not in vars(owner):
                    return self.notice(value, place)
            value = self.entry(vars(owner), name, place)
            is_computed = value is MISSING and "__getattr__" in vars(owner)
            return Computed(self.entry(vars(owner), "__getattr__", place)) if is_computed else value
        if is_outside and not is_ours(cls) and cls is not FunctionType:
            self.found(cls, place, "type({0})", owner)
        member = self._in_class(cls, name)
        if not inspect.isdatadescriptor(member):
            if isinstance(owner, type):
                if (own := self._in_class(owner, name)) is not MISSING:
                    return self._bound(own, None, owner)
            elif cls.__dictoffset__ and (is_outside or name in vars(owner)):
                own = vars(owner).get(name, MISSING)
                if is_outside:
                    self.found(own, place, "{0}.__dict__.get({1}, {2})", owner, name, MISSING)
                if own is not MISSING:
                    return own
        is_plain = cls is FunctionType or isinstance(owner, type) or is_plain_class(cls)
        if not is_plain and type(member) is not MethodDescriptorType:  # a method can still be given to `nf.callback`
            raise self._refusal(owner)
        if _is_field(member):
            value = getattr(owner, name, MISSING)
            return self.found(value, place, "getattr({0}, {1}, {2})", owner, name, MISSING) if is_outside else value
        if member is MISSING and (fallback := self._in_class(cls, "__getattr__")) is not MISSING:
            return Computed(fallback)
        return self._bound(member, owner, cls)

    def _bound(self, member: Any, instance: Any, cls: type) -> Any:
        kind = type(member)
        if kind is property and instance is not None:
            return Computed(member.fget)
        if kind in (FunctionType, staticmethod, classmethod, MethodDescriptorType) or issubclass(kind, Wrapper):
            return member.__get__(instance, cls) if hasattr(kind, "__get__") else member
        return Computed(member) if hasattr(kind, "__get__") and kind is not property else member

    def attribute_of_any(self, name: str) -> None:
        """An attribute is read from an object that the watcher cannot name, which may be any that has been opened."""
        for owner in list(self._owners):
            if not isinstance(owner, type):
                found = [self.attribute(owner, name)]
            else:
                found = [self._in_class(base, name) for base in owner.__mro__ if base.__module__ != "builtins"]
            for value in found:
                if type(value) is not Computed and not _is_field(value):
                    self.open(value)

    def all_attributes(self, owner: Any) -> None:
        """An attribute is read by a name that the function computes."""
        if type(owner) is ModuleType or not type(owner).__dictoffset__ or isinstance(owner, type):
            raise Refusal("computes the name of an attribute", "give that name to a variable first")
        self.open(owner)
        if id(owner) in self.outside:
            self.open(self.found(vars(owner), self.place(owner), "{0}.__dict__", owner))
        for name in {x for base in type(owner).__mro__[:-1] if not is_ours(base) for x in vars(base) if x[:2] != "__"}:
            self.attribute_of_any(name)

    # Opening

    def _refusal(self, value: Any) -> Refusal:
        place = self.outside[id(value)][1] if id(value) in self.outside else getattr(value, "__qualname__", None)
        remedy = "do that outside the function, or in nf.callback"
        if "random" in f"{type(value).__module__} {place}".lower():
            remedy = "draw from nf.random"
        return Refusal(f"uses `{place or type(value).__name__}`, which is not known to be pure", remedy)

    def open(self, value: Any, *, is_held: bool = False) -> bool:
        """It is true if the value leads to no object that has state, apart from our own arrays.

        A value that `is_held` by one of our own objects is called or indexed by our code at most, so it may be foreign.
        """
        kind = type(value)
        if any(value is x for x in self.refused):
            raise Refusal(f"passes on `{value.__name__}`", "call it directly")
        if issubclass(kind, Array | Node | Number) or value is MISSING or is_pure(value):
            return True
        if id(value) in self._opened:
            return False
        if id(value) in self.outside or isinstance(value, type):
            self._opened[id(value)] = value
        if kind is np.ndarray:
            return self._open_ndarray(value)
        if kind in (BuiltinMethodType, MethodWrapperType):
            return self._open_c_method(value)
        if kind in (tuple, frozenset, slice, partial, MethodType, staticmethod, classmethod, property):
            is_python = kind is partial and type(value.func) is FunctionType and not is_ours(value.func)
            are_inert = [self.open(x, is_held=is_held or is_python) for x in _fixed_parts(value)]
            return all(are_inert) and kind is not MethodType
        if kind in CONTAINERS:
            return self._open_container(value, is_held)
        if kind is FunctionType and not is_ours(value):
            self._owners += [value] * bool(vars(value) and id(value) in self.outside)
            return False
        if kind is ModuleType:
            self._owners.append(value)
        elif issubclass(kind, Wrapper):
            self.open(
                self.notice(value.__wrapped__, self.place(value)) if self.is_outside(value) else value.__wrapped__
            )
        elif is_ours(value) and not only_computes(value):
            if not is_held:
                raise self._refusal(value)
        elif kind is FunctionType:
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                if id(value) in self.outside:
                    self.open(self.cell(cell, name), is_held=True)
        elif isinstance(value, type):
            self._open_class(value)
        elif is_plain_class(kind):
            self._open_instance(value, is_held)
        elif id(value) in self.outside and (callable(value) or not is_held):
            raise self._refusal(value)
        return False

    def _open_c_method(self, method: Any) -> bool:
        owner = method.__self__
        if isinstance(owner, ModuleType) or owner is None or id(method) in self.outside:
            if not (type(owner) is np.ufunc and is_pure(owner)) and not _is_reader(method):
                raise self._refusal(method)
        elif self.is_outside(owner) and not _is_reader(method):
            raise Refusal(f"calls `{self.place(owner)}.{method.__name__}`", "return the value, or use nf.callback")
        return self.open(owner)

    def _open_ndarray(self, array: Any) -> bool:
        if id(array) not in self.outside:
            return not array.dtype.hasobject and not self.is_outside(array)
        self.has_opened_mutable, self._budget, place = True, self._budget - array.nbytes, self.place(array)
        if array.dtype.hasobject or self._budget < 0:
            raise Refusal(f"computes with the large NumPy array `{place}`", "pass it, or keep nf.asarray of it")
        test = "({0}.shape == {2} and {0}.dtype == {3} and {0}.strides == {4} and {0}.tobytes() == {5})"
        elements = array.tobytes()
        self.guard(test, (array, None, array.shape, array.dtype, array.strides, elements), place)
        self.undo.arrays.append((array, elements))
        return False

    def _open_container(self, value: Any, is_held: bool) -> bool:
        is_dict, place = isinstance(value, dict), self.place(value)
        if not self.is_outside(value) and not is_dict:  # its items were opened when they went in
            return False
        keys = tuple(value) if is_dict else ()
        items = tuple(value.values() if is_dict else value)
        self.has_opened_mutable |= self.is_outside(value)
        if id(value) in self.outside:
            self._items += len(items)
            if self._items > MAX_ITEMS:
                raise Refusal(f"reads too many objects to guard, such as those in `{place}`", "keep them in an array")
            if not items:
                self.guard("not {0}", (value,), place)
            elif is_dict:
                self.guard(_SAME_ITEMS, (value, are_same, keys, items), place)
            else:
                self.guard("{1}({0}, {2})", (value, are_same, items), place)
            if type(value) in CONTAINERS:
                self.undo.containers.setdefault(id(value), (value, value.copy()))
        else:
            self._opened[id(value)] = value
        for key, item in (*zip(keys or range(len(items)), items, strict=True), *zip(keys, keys, strict=True)):
            if id(value) in self.outside:
                self.notice(item, f"{place}[{key!r}]" if type(key) in (str, int) else place)
            self.open(item, is_held=is_held)
        return False

    def _open_class(self, cls: type) -> None:
        """Its methods are guarded when they run, since Python and NumPy call some of them unasked."""
        if not is_plain_class(cls) and not issubclass(cls, type):
            raise self._refusal(cls)
        self._owners.append(cls)
        used = _names_that_we_use(cls)
        for base in (x for x in cls.__mro__ if x.__module__ not in ("builtins", "types", "typing") and not is_ours(x)):
            self.guard(f"len({{0}}.__dict__) == {len(vars(base))}", (base,), f"the attributes of {base.__name__}")
            for name, member in list(vars(base).items()):
                for function in (member, *_fixed_parts(member)):
                    if type(function) is FunctionType and not is_ours(function):
                        self.functions[function.__code__].setdefault(id(function), (function, base, name))
                is_special = name.startswith("__") and callable(member) and type(member) is not FunctionType
                if (is_special and base not in CONTAINERS) or name in used:
                    self.open(self._in_class(base, name), is_held=not is_special)
        if type(cls) not in (type, ABCMeta) and type(cls).__module__ != "typing":
            self.open(type(cls))

    def _open_instance(self, value: Any, is_held: bool) -> None:
        cls, place = type(value), self.place(value)
        self.open(cls)
        if isinstance(value, (*CONTAINERS, tuple, frozenset)):
            base = next(x for x in cls.__mro__ if x in (*CONTAINERS, tuple, frozenset))
            if any(getattr(cls, name, None) is not getattr(base, name, None) for name in ("__iter__", "values")):
                raise self._refusal(value)
            for item in value if base in (tuple, frozenset) else ():
                self.open(item, is_held=is_held)
            if base in CONTAINERS:
                self._open_container(value, is_held)
        if id(value) not in self.outside:
            return
        self._owners.append(value)
        self.found(cls, place, "type({0})", value)
        attributes, used = vars(value) if cls.__dictoffset__ else {}, _names_that_we_use(cls)
        names = list(_slots(cls)) if used else []
        if cls.__dictoffset__ and (used or cls is SimpleNamespace):
            self.undo.attributes.setdefault(id(attributes), (attributes, attributes.copy()))
        if is_ours(cls) or cls is SimpleNamespace:  # whose `==` and `repr` read all of its attributes
            self.open(self.found(attributes, place, "{0}.__dict__", value) if cls.__dictoffset__ else (), is_held=True)
        elif used:
            self.guard(f"len({{0}}.__dict__) == {len(attributes)}", (value,), f"the attributes of {place}")
            names += used.intersection(attributes)
        for name in sorted({*names, *attributes.keys() & set(_ARRAY_LIKE)}):
            if name.startswith("__array"):
                raise self._refusal(value)
            self.open(self.attribute(value, name), is_held=True)


def _fixed_parts(value: Any) -> tuple[Any, ...]:
    """What an object holds for good."""
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        return tuple((tuple if issubclass(kind, tuple) else frozenset).__iter__(value))
    if kind is partial:
        return value.func, *value.args, *value.keywords.values()
    return tuple(getattr(value, name) for name in _PARTS.get(kind, ()))


_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    slice: ("start", "stop", "step"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
}


def _is_field(member: Any) -> bool:
    """Whether this is the descriptor of a slot, of a named tuple's field, or of an attribute such as `__name__`."""
    return type(member) in (MemberDescriptorType, GetSetDescriptorType) or type(member).__name__ == "_tuplegetter"


def _is_reader(method: Any) -> bool:
    """Whether a bound method only reads its container or array."""
    owner, name = method.__self__, method.__name__
    is_data = type(owner) is np.ndarray or isinstance(owner, (*CONTAINERS, tuple, frozenset))
    return is_data and name not in MUTATORS and name not in ESCAPES and (name[0] != "_" or name == "__getitem__")


def _slots(cls: type) -> Iterator[str]:
    return (name for base in cls.__mro__ for name, x in vars(base).items() if type(x) is MemberDescriptorType)


@cache
def _names_in(base: type) -> frozenset[str]:
    members = (x for member in vars(base).values() for x in (member, *_fixed_parts(member)))
    return frozenset().union(*(mentions(x.__code__).names for x in members if type(x) is FunctionType))


def _names_that_we_use(cls: type) -> frozenset[str]:
    """The attributes that our own base classes may read from an instance of this one."""
    return frozenset().union(*(_names_in(base) for base in cls.__mro__ if is_ours(base)))
