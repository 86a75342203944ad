"""The walk through all that a function can reach, which guards what it finds.

It follows closures, the globals and attributes that any reachable code mentions, and containers. It reads no
library code, but does look inside the wrappers and objects that libraries make.
"""

from __future__ import annotations

import builtins
import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Collection, Mapping, MappingView, Sequence
from functools import lru_cache, partial
from importlib.util import resolve_name
from operator import attrgetter, methodcaller
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import is_unreached, peek, view_of
from ndfuse._array.scalar import Scalar
from ndfuse._ir.node import Node
from ndfuse._numpy.elementwise.ufunc import ufunc
from ndfuse._transforms.compile import libraries
from ndfuse._transforms.compile.bytecode import Chain, mentions
from ndfuse._transforms.compile.guards import MISSING, Guard, are_same, broken, checker, holding, value_key
from ndfuse._transforms.compile.libraries import is_library, is_library_class
from ndfuse._transforms.compile.refusal import Refusal

MAX_OBJECTS = 20_000
MAX_ITEMS = 1_000_000  # in all containers together

# Our own objects from these modules never change, or tell the recorders when they are used.
_SETTLED = tuple(f"ndfuse.{name}" for name in ("_core", "_ir", "_numpy", "_runtime", "random"))
_NEEDS_A_MENTION = frozenset({"__init__", "__post_init__", "__new__", "__del__", "__repr__", "__init_subclass__"})
_MAY_CONSTRUCT = ("type", "__class__", "replace")  # these make an instance of a class that they do not name
_CACHE: Any = type(lru_cache(len))
_APPENDS = ("append", "extend")
_PARTS: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (MethodType, ("__func__", "__self__")),
    (BuiltinMethodType | MethodWrapperType, ("__self__",)),
    (partial, ("func", "args", "keywords")),
    (staticmethod | classmethod, ("__func__",)),
    (property, ("fget", "fset", "fdel")),
)


class Wrapper:
    """A callable whose own state does not affect its results, so the walk goes straight to `__wrapped__`."""

    __wrapped__: Callable[..., Any]


class Reach:
    """What a function and its opaque arguments lead to. `logs` are lists that it was seen to append to, by identity."""

    def __init__(self, function: Callable[..., Any], objects: Sequence[Any], logs: dict[int, Any]) -> None:
        self.objects, self._logs = objects, logs
        self.guards: list[Guard] = []
        self.arrays: list[Array] = []
        self.nodes: set[Node] = set()
        self._seen: dict[int, tuple[Any, str]] = {}  # each object and a place where it is
        self._labels: dict[int, set[str]] = {}  # the variables and attributes that hold it
        self._names: set[str] = set()
        self._chains: set[Chain] = set()
        self._namespaces: list[tuple[set[str], Callable[[str], None]]] = []  # the names that nothing mentions yet
        self._variables: set[tuple[int, str]] = set()
        self._lists: list[tuple[list[Any], str]] = []  # those that no code found so far does more than append to
        self._classes: list[type] = []  # the user's own
        self._items = 0
        self._queue = deque[tuple[Any, str]]()
        self._follow(function, "")
        for x in objects:
            self._follow(x, type(x).__name__)
        self._walk()
        self._guard_bare_functions()
        self._refuse_volatile()
        self.cells = {x._cell: x for x in self.arrays}
        self.captured = list(self.cells.values())  # an array for each cell
        self.holds = checker(self.guards)

    def has(self, value: Any) -> bool:
        return id(value) in self._seen

    def mentions(self, *names: str) -> bool:
        return self._names.issuperset(names)

    def changes(self) -> list[Guard]:
        """The guards that a call has just broken. A list that it only appended to is not guarded from now on."""
        changes = [] if self.holds() else broken(self.guards)
        grown = {id(guard): guard.value for guard in changes if self._was_appended_to(guard)}
        if grown:
            self._logs.update((id(log), log) for log in grown.values())
            self.guards = [guard for guard in self.guards if id(guard) not in grown]
            self.holds = checker(self.guards)
        return [guard for guard in changes if id(guard) not in grown]

    def _was_appended_to(self, guard: Guard) -> bool:
        if type(guard.value) is not list or guard.objects[0] is not are_same or self._is_read(guard.value):
            return False
        before = guard.objects[2]
        return len(guard.value) > len(before) and are_same(guard.value[: len(before)], before)

    def _is_read(self, log: list[Any]) -> bool:
        return any(not use or use[0] not in _APPENDS for use in self._uses(log))

    def _uses(self, value: Any) -> list[tuple[str, ...]]:
        """The attributes that follow each mention of a name that holds this object."""
        labels = self._labels.get(id(value), ())
        return [names[k + 1 :] for names, _ in self._chains for k, name in enumerate(names) if name in labels]

    def _walk(self) -> None:
        while self._queue:
            while self._queue:
                value, place = self._queue.popleft()
                if id(value) not in self._seen and value_key(value) is None:
                    self._seen[id(value)] = value, place
                    self._visit(value, place)
                if len(self._seen) > MAX_OBJECTS or self._items > MAX_ITEMS:
                    raise Refusal(f"it can reach too many objects to guard, such as `{place}`")
            lists, self._lists = self._lists, []
            for items, place in lists:
                if self._uses(items) and not self._is_read(items) and "" not in self._labels[id(items)]:
                    self._lists.append((items, place))
                elif id(items) not in self._logs:
                    self._visit_container(items, place)
            self._mention_special_methods()
            reflects = not libraries.REFLECTION.isdisjoint(self._names)
            for waiting, follow in self._namespaces:
                for name in sorted(x for x in waiting if x in self._names or (reflects and not x.startswith("__"))):
                    waiting.remove(name)
                    follow(name)

    def _mention_special_methods(self) -> None:
        """Python calls these unasked, but a constructor only if the code can get hold of its class."""
        has_any_class = any(names[-1] in _MAY_CONSTRUCT for names, _ in self._chains) or any(
            isinstance(value, classmethod) for value, _ in self._seen.values()
        )
        for cls in self._classes:
            special = [name for name, x in vars(cls).items() if name.startswith("__") and callable(x)]
            is_held = has_any_class or any(id(x) in self._labels for x in self._classes if cls in x.__mro__)
            self._names.update(name for name in special if is_held or name not in _NEEDS_A_MENTION)

    def _guard_bare_functions(self) -> None:
        """Code that can ask for a missing attribute would notice a function's first."""
        if self.mentions("getattr") or self.mentions("hasattr"):
            for value, place in self._seen.values():
                if isinstance(value, FunctionType) and not vars(value):
                    self.guards.append(Guard("not {0}.__dict__", (value,), f"the attributes of {place}", MISSING))

    def _follow(self, value: Any, place: str) -> None:
        """Visit an object that code can get hold of under no name of its own."""
        if type(value) is list or isinstance(value, type):
            self._labels.setdefault(id(value), set()).add("")
        self._queue.append((value, place))

    def _found(self, value: Any, place: str, label: str, lookup: str, *objects: Any) -> None:
        self.guards.append(holding(lookup, objects, place, value))
        self._labels.setdefault(id(value), set()).add(label)
        if value is not MISSING:
            self._queue.append((value, place))

    def _visit(self, value: Any, place: str) -> None:
        if isinstance(value, Array):
            self._visit_array(value, place)
        elif isinstance(value, Node):
            self.nodes.update((value, *value.inputs))
        elif isinstance(value, np.ndarray):
            test = "(not {0}.flags.writeable and {0}.shape == {1})"
            self.guards.append(Guard(test, (value, value.shape), place, value))
        elif isinstance(value, Wrapper):
            self._queue.append((value.__wrapped__, place))
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, ModuleType):
            if not is_library(value.__name__):
                self._open(value, value.__name__)
        elif isinstance(value, type):
            self._visit_class(value)
        elif type(value) is list:
            self._lists.append((value, place))
        elif type(value) is _CACHE and not is_library(value.__module__):
            self.guards.append(
                Guard("{0}.cache_info().misses == {1}", (value, value.cache_info().misses), place, value)
            )
            self._queue.extend((x, place) for x in gc.get_referents(value))  # the function, and what it has returned
        elif isinstance(value, attrgetter | methodcaller | MappingView) and is_library_class(type(value)):
            self._names.add(type(value).__name__)  # the first two are among the names of reflection
            self._queue.extend((x, place) for x in gc.get_referents(value))
        elif isinstance(value, np.ufunc):  # `frompyfunc` makes one that holds a function
            self._queue.extend((x, place) for x in gc.get_referents(value) if callable(x))
        elif isinstance(value, weakref.ref):
            self._found(value(), place, "", "{0}()", value)
        elif not isinstance(value, ufunc) and not str(type(value).__module__).startswith(_SETTLED):
            for kind, names in _PARTS:
                for part in (getattr(value, name) for name in names if isinstance(value, kind)):
                    if isinstance(part, type):
                        self._labels.setdefault(id(part), set())
                    self._queue.append((part, place or "self"))
            self._visit_container(value, place)
            self._visit_instance(value, place or "self")

    def _visit_array(self, x: Array, place: str) -> None:
        if x.closed:
            return
        if isinstance(x, Scalar):
            peek(x)  # which makes it a plain number, unless it is a bfloat16
            if x._view is None:
                return
        self.arrays.append(x)
        test = "({0}._view is {1} and {0}._cell is {2} and not {2}.shared)"
        self.guards.append(Guard(test, (x, view_of(x), x._cell), place, x))
        if is_unreached(x):
            self.guards.append(Guard("{0}({1})", (is_unreached, x), place, MISSING))
        if x._cell.shared:
            raise Refusal(f"it captures `{place}`, whose memory is shared with another library")

    def _visit_function(self, function: FunctionType) -> None:
        code, name = function.__code__, function.__name__
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._found(cell.cell_contents, variable, variable, "{0}.cell_contents", cell)
            except ValueError:  # not assigned yet
                self.guards.append(Guard("{0} == {1}", (cell, type(cell)()), variable, MISSING))
        if is_library(function.__globals__.get("__name__")):
            return
        self.guards.append(holding("{0}.__code__", (function,), name, code))
        for defaults in ("__defaults__", "__kwdefaults__"):
            if value := getattr(function, defaults):
                self._found(value, f"{name}.{defaults}", "", f"{{0}}.{defaults}", function)
        self._open(function, name)
        found, variables = mentions(code), function.__globals__
        self._names |= found.names
        self._chains |= found.chains
        for variable in sorted(found.variables):
            if (id(variables), variable) in self._variables:
                continue
            self._variables.add((id(variables), variable))
            if variable in variables:
                self._found(variables[variable], variable, variable, f"{{0}}[{variable!r}]", variables)
            else:
                self.guards.append(Guard(f"{variable!r} not in {{0}}", (variables,), variable, MISSING))
                self._queue.append((getattr(builtins, variable, None), variable))
        for imported in sorted(found.imports):
            self._visit_import(resolve_name(imported, variables.get("__package__")))

    def _visit_import(self, module: str) -> None:
        if libraries.is_volatile_module(module):
            raise Refusal(f"it imports `{module}`, whose answers can change without notice")
        for name in {module, module.partition(".")[0]}:
            self._found(sys.modules.get(name), name, "", "{0}.get({1})", sys.modules, name)

    def _visit_class(self, cls: type) -> None:
        if str(cls.__module__).startswith("ndfuse."):  # such a base class calls its subclasses' methods by name
            methods = (x for name, x in vars(cls).items() if isinstance(x, FunctionType) and name != "__init__")
            self._names.update(*(mentions(x.__code__).names - libraries.REFLECTION for x in methods))
        elif not is_library_class(cls):
            self._classes.append(cls)
            self._open(cls, cls.__name__)
        self._queue.extend((base, base.__name__) for base in (*cls.__bases__, type(cls)))

    def _visit_container(self, value: Any, place: str) -> None:
        if isinstance(value, dict | MappingProxyType):
            keys, items = tuple(value), tuple(value.values())
            test = "({0}({1}, {2}) and {0}({1}.values(), {3}))" if keys else "not {1}"
            self.guards.append(Guard(test, (are_same, value, keys, items), place, value))
            self._follow_items(keys, keys, place)
            self._follow_items(items, keys, place)
        elif isinstance(value, list | deque | set | tuple | frozenset):
            items = tuple(value)
            if not isinstance(value, tuple | frozenset):
                self.guards.append(Guard("{0}({1}, {2})", (are_same, value, items), place, value))
            self._follow_items(items, range(len(items)), place)

    def _follow_items(self, items: Collection[Any], keys: Collection[Any], place: str) -> None:
        self._items += len(items)
        for key, item in zip(keys, items, strict=True):
            if value_key(item) is None:
                self._follow(item, f"{place}[{key!r}]" if isinstance(key, str | int) else f"{place}[...]")

    def _visit_instance(self, value: Any, place: str) -> None:
        cls = type(value)
        self._queue.append((cls, cls.__name__))
        if not is_library_class(cls):
            self.guards.append(holding("type({0})", (value,), f"the class of {place}", cls))
        # Library code is not read, so where it is what uses the attributes, all of them count.
        everything = (
            any(str(base.__module__).startswith(("ndfuse.", "collections")) for base in cls.__mro__)
            or (is_library_class(cls) and (callable(value) or hasattr(cls, "__get__")))
            or libraries.has_unread_methods(cls)
        )
        slots = {
            name
            for base in cls.__mro__
            if "__slots__" in vars(base)
            for name, x in vars(base).items()
            if isinstance(x, MemberDescriptorType)
        }

        def follow(name: str) -> None:
            self._found(
                getattr(value, name, MISSING), f"{place}.{name}", name, "getattr({0}, {1}, {2})", value, name, MISSING
            )

        self._wait(slots, follow, everything)
        if isinstance(getattr(value, "__dict__", None), Mapping) and not isinstance(value, MethodType):
            self._open(value, place, everything=everything)

    def _open(self, owner: Any, place: str, *, everything: bool = False) -> None:
        """Guard the attributes that are mentioned, and that no more are added."""
        attributes = vars(owner)

        def follow(name: str) -> None:
            self._found(attributes[name], f"{place}.{name}", name, "{0}.__dict__[{1}]", owner, name)

        if not isinstance(owner, FunctionType) or attributes:
            test = f"len({{0}}.__dict__) == {len(attributes)}"
            if attributes and not isinstance(owner, type | ModuleType):  # one may have gone as another came
                test = f"({test} and next(reversed({{0}}.__dict__)) == {{1}})"
            last = next(reversed(attributes), None)
            self.guards.append(Guard(test, (owner, last), f"the attributes of {place}", MISSING))
        self._wait({name for name in attributes if isinstance(name, str)}, follow, everything)

    def _wait(self, names: set[str], follow: Callable[[str], None], everything: bool) -> None:
        if everything:
            for name in sorted(names):
                follow(name)
        elif names:
            self._namespaces.append((names, follow))

    def _refuse_volatile(self) -> None:
        for value, place in self._seen.values():
            if id(value) in self._logs and self._is_read(value):
                raise Refusal(f"it reads the list `{place}`, which it also appends to")
            if isinstance(value, ModuleType) and is_library(value.__name__):
                self._refuse_volatile_members(value)
            elif not isinstance(value, Array) and libraries.is_volatile(value, self._names):
                what = "the writable NumPy array " if isinstance(value, np.ndarray) else ""
                raise Refusal(f"it uses {what}`{place}`, which can change without notice")

    def _refuse_volatile_members(self, module: ModuleType) -> None:
        named = self._uses(module)
        # A module that is passed around may be what any local variable holds.
        passed_around = not named or () in named or "" in self._labels.get(id(module), ())
        guessed = [names[1:] for names, is_local in self._chains if is_local and passed_around]
        for use, is_certain in (*((use, True) for use in named), *((use, False) for use in guessed)):
            value: Any = module
            for name in (*use, *[""] * is_certain):
                if not isinstance(value, ModuleType):
                    break
                within, value = value.__name__, vars(value).get(name) or sys.modules.get(f"{value.__name__}.{name}")
                within_volatile = libraries.is_volatile_module(within) and (value is not None or not name)
                lazily_imported = value is None and is_certain and libraries.is_volatile_module(f"{within}.{name}")
                if (
                    within_volatile
                    or lazily_imported
                    or (callable(value) and libraries.is_volatile(value, self._names))
                ):
                    raise Refusal(f"it uses `{f'{within}.{name}'.rstrip('.')}`, which can change without notice")
