"""The random generators of Python, NumPy and PyTorch that a function may use, and their states.

They tell nobody when they draw. So the only sign that a traced function used one is that its state has moved.
"""

from __future__ import annotations

import ctypes
import pickle
import random
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._transforms.bytecode import closure_of, is_library, mentions

# The search runs at every trace, so it leaves out the rest of a long container or of a large web of objects.
MAX_OBJECTS, MAX_ITEMS = 2000, 64

_TWISTER_BYTES = 625 * 4  # MT19937's table, and its position in it
_DATA = (Array, np.ndarray, np.generic, int, float, str, type(None))
# Attributes that libraries use on a function's behalf. The last two lead to the generator of SciPy's distributions.
_IMPLIED_NAMES = frozenset({"__call__", "__wrapped__", "forward", "dist", "_random_state"})


def is_numpys_global(generator: Any) -> bool:
    return generator is np.random.mtrand._rand or generator is np.random.mtrand.get_bit_generator()


def state_of(generator: Any) -> Any:
    """A value that changes with each draw."""
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if isinstance(generator, np.random.RandomState):  # which may hold a second normal variate besides its bits
        return pickle.dumps(generator.get_state(legacy=False))
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if type(generator) is np.random.MT19937:  # whose `state` takes 50 times as long
        return ctypes.string_at(generator.ctypes.state_address, _TWISTER_BYTES)
    if isinstance(generator, np.random.BitGenerator):
        return pickle.dumps(generator.state)
    return generator.get_state().numpy().tobytes()


def generators_within_reach(*roots: Any) -> list[Any]:
    """Those that the code of these objects names, and the global ones if no other thread can be using them."""
    kinds: tuple[type, ...] = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
    shared = [getattr(random.random, "__self__", random.SystemRandom()), np.random.mtrand.get_bit_generator()]
    if torchs := getattr(sys.modules.get("torch"), "default_generator", None):
        kinds, shared = (*kinds, type(torchs)), [*shared, torchs]
    named = [x for x in within_reach(*roots) if issubclass(type(x), kinds)]
    return named + shared if threading.active_count() == 1 else named


def within_reach(*roots: Any) -> Iterator[Any]:
    """The objects that functions' variables lead to, through containers and the attributes that any of them names."""
    seen: dict[int, Any] = {}
    queue, names, namespaces = list(roots), set(_IMPLIED_NAMES), list[Mapping[str, Any]]()
    while queue and len(seen) < MAX_OBJECTS:
        for value in queue:
            if not issubclass(type(value), _DATA) and id(value) not in seen and len(seen) < MAX_OBJECTS:
                seen[id(value)] = value
                yield value
                queue.extend(_parts(value, names, namespaces))
        found = (space.get(name) for space in namespaces for name in names.intersection(space))
        queue = [x for x in found if not issubclass(type(x), _DATA) and id(x) not in seen]


def _parts(value: Any, names: set[str], namespaces: list[Mapping[str, Any]]) -> list[Any]:
    """What an object leads to for certain. Attributes that only count if they are named go to `namespaces`."""
    kind = type(value)
    if kind is FunctionType:
        return _variables(value, names)
    if kind is MethodType or kind is BuiltinMethodType:
        return [value.__self__, getattr(value, "__func__", None)]
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind in (staticmethod, classmethod, property):
        return [value.fget if kind is property else value.__func__]
    if issubclass(kind, dict | list | tuple):
        return list(islice(value.values() if issubclass(kind, dict) else value, MAX_ITEMS))
    if issubclass(kind, type):
        namespaces.extend(vars(base) for base in value.__mro__ if not is_library(base.__module__))
    elif kind.__dictoffset__ and not issubclass(kind, ModuleType):
        attributes = object.__getattribute__(value, "__dict__")
        if any(str(base.__module__).startswith("ndfuse.nn") for base in kind.__mro__):  # our code calls the layers
            return [kind, *attributes.values()]
        namespaces.append(attributes)
        return [kind]
    return []


def _variables(function: FunctionType, names: set[str]) -> list[Any]:
    """Of an installed library's function only the closure, which may hold the user's."""
    code, closure = function.__code__, closure_of(function)
    if is_library(function.__globals__.get("__name__")) or "site-packages" in code.co_filename:
        return list(closure.values())
    found, values = mentions(code), [function.__defaults__, function.__kwdefaults__]
    names |= found.names
    for (first, *rest), is_local in found.chains:
        value = None if is_local else closure.get(first, function.__globals__.get(first))
        while rest and type(value) is ModuleType:
            value = vars(value).get(rest.pop(0))
        values.append(value)
    return values
