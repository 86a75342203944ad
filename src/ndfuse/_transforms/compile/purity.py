"""What a proof may take on trust: an allow-list of values that never change and code that only computes."""

from __future__ import annotations

import builtins
import cmath
import functools
import inspect
import itertools
import math
import operator
import typing
from collections import OrderedDict, deque
from collections.abc import Sequence
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MethodDescriptorType,
    MethodType,
    SimpleNamespace,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ndfuse._numpy.calls.fallback import HostFunction
from ndfuse._numpy.homes import PUBLIC
from ndfuse._transforms.compile.guards import value_key

CONTAINERS = (list, dict, set, deque, OrderedDict)
_READING = "copy count index get items keys values fromkeys maxlen union intersection difference symmetric_difference"
_READING += " isdisjoint issubset issuperset"
# The methods by which a container or one of NumPy's arrays is changed.
MUTATORS = {name for kind in CONTAINERS for name in dir(kind) if name[0] != "_"}.difference(_READING.split())
MUTATORS.update(["byteswap", "fill", "partition", "put", "resize", "setfield", "setflags"])
# The attributes by which an array reaches a file, or memory beyond its own elements.
ESCAPES = ("base", "ctypes", "dump", "tofile")

_BY_MODULE = {
    builtins: """abs all any bin bool bytes callable chr complex dict divmod enumerate filter float format frozenset hex
        int isinstance issubclass iter len list map max min next ord pow range repr reversed round set slice sorted str
        sum super tuple type zip NotImplemented""",
    operator: """abs add and_ concat contains eq floordiv ge getitem gt index invert itemgetter le lshift lt matmul mod
        mul ne neg not_ or_ pos pow rshift sub truediv truth xor""",
    itertools: """accumulate chain combinations compress count cycle islice pairwise permutations product repeat starmap
        zip_longest""",
    functools: "partial reduce",
    typing: "cast",
    math: " ".join(name for name in dir(math) if name[0] != "_"),
    cmath: " ".join(name for name in dir(cmath) if name[0] != "_"),
    np: " ".join([*PUBLIC, "bartlett blackman hamming hanning kaiser"]),
    np.linalg: " ".join(np.linalg.__all__),
    np.fft: " ".join(np.fft.__all__),
    np.lib.stride_tricks: "sliding_window_view",
}
_LISTED = [vars(module).get(name) for module, names in _BY_MODULE.items() for name in names.split()]
_PURE = {id(x): x for x in (*_LISTED, *CONTAINERS, SimpleNamespace, object.__new__, tuple.__new__, np.ndarray)}
del _PURE[id(np.info)]

# These write to their first argument.
WRITERS = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)
# So do the functions and methods of these names, when they are reached through a class, a ufunc or a generator.
WRITER_NAMES = {*MUTATORS, "at", "shuffle"}
# These give an array that is there to be filled.
SCRATCH_MAKERS = (np.empty, np.full, np.ones, np.zeros, np.empty_like, np.full_like, np.ones_like, np.zeros_like)


def _ours(names: str) -> tuple[str, ...]:
    return tuple(f"ndfuse.{name}" for name in names.split())


# Our objects from these modules never change, or tell the recorders when they are used.
_SETTLED = _ours("_array _core.devices _core.dtypes _core.errors _ir _numpy random")
# Our other code that computes only from its arguments and from the attributes of its objects.
_COMPUTING = _SETTLED + _ours(
    "_export _transforms blas darknet distributed fft image lib linalg nn optim signal sparse special stats vision"
)
# The parts of those that reach files, clocks or the settings.
OUTWARD = _ours("_core.files _export.files _export.onnx _numpy.arrays.events darknet._loading darknet._photos io")
_OUTWARD_NAMES = ("explain", "info", "use_device")

_METHODS = (BuiltinMethodType, MethodDescriptorType, MethodType)
_PLAIN_BASES = (object, SimpleNamespace, tuple, frozenset, int, float, str, *CONTAINERS)


def module_of(value: Any) -> str:
    """The module whose code runs when this is used. A wrapper may give another's name as its `__module__`."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    is_named = isinstance(value, type) or type(value).__name__ == "cython_function_or_method"
    named = value if is_named else type(value)
    is_renamed = named.__module__ == "ndfuse" and type(vars(named).get("__init__")) is FunctionType
    return module_of(named.__init__) if is_renamed else str(named.__module__)


def is_ours(value: Any) -> bool:
    return f"{module_of(value)}.".startswith("ndfuse.")


def only_computes(value: Any) -> bool:
    """Whether one of our own functions, classes or objects may be part of a proof."""
    if isinstance(value, HostFunction):
        return is_pure(value.__wrapped__)
    homes = [module_of(value)]
    if type(value) is FunctionType and is_ours(inner := getattr(value, "__wrapped__", None)):
        homes.append(module_of(inner))
    is_outward = type(value) is FunctionType and value.__name__ in _OUTWARD_NAMES
    return not is_outward and all(home.startswith(_COMPUTING) and not home.startswith(OUTWARD) for home in homes)


def is_pure(value: Any) -> bool:
    """Whether a value holds no state, and calling it depends on nothing but the arguments."""
    kind = type(value)
    if id(value) in _PURE or value_key(value) is not None or kind in (CodeType, UnionType, np.finfo, np.iinfo):
        return True
    if kind is np.ufunc:  # one from `frompyfunc` takes only objects, and runs any Python
        return any("O" not in loop for loop in value.types)
    if isinstance(value, type) and issubclass(value, np.generic | BaseException):
        return value.__module__ in ("builtins", "numpy", "ml_dtypes") or is_ours(value)
    if kind is FunctionType:  # only the wrapper of a public function has nothing of the user's in its closure
        return module_of(value) == "ndfuse._numpy.calls.entry" and only_computes(value)
    if kind.__module__ == "ndfuse._numpy.calls.entry":
        return is_pure(value.__func__)
    has_state = hasattr(kind, "__next__") or issubclass(kind, np.vectorize)
    return module_of(value).startswith(_SETTLED) and only_computes(value) and not has_state


def written_arguments(function: Any, arguments: Sequence[Any], keywords: Sequence[str]) -> list[Any]:
    """The arguments that a function may change. The last of them have `keywords` as their names."""
    count = len(arguments) - len(keywords)
    named = dict(zip(keywords, arguments[count:], strict=True))
    if id(function) in _PURE and count > 1:
        named.update(zip(_parameters(function), arguments[:count], strict=False))
    written = [named["out"]] if "out" in named else []
    if type(function) is np.ufunc:
        written += arguments[function.nin : count]
    is_named_writer = (
        type(function) in _METHODS and function.__name__ in WRITER_NAMES and not _is_bound_to_data(function)
    )
    is_in_place = named.get("overwrite_input", False) is not False or (
        function is np.nan_to_num and named.get("copy", True) is not True
    )
    if is_named_writer or is_in_place or any(function is x for x in WRITERS):
        written += arguments[:1] if count else arguments
    return written


def _is_bound_to_data(method: Any) -> bool:
    """Such a method changes its own object, or is the user's."""
    return hasattr(method, "__self__") and not is_pure(method.__self__)


@functools.cache
def _parameters(function: Any) -> tuple[str, ...]:
    """The names of those that may be given by position, as far as they are known."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD))


def is_plain_class(cls: type) -> bool:
    """Whether all of an instance's state is in its attributes and items, and none where only C code can see it."""
    return all(
        base in _PLAIN_BASES or issubclass(base, BaseException) or not _has_c_code(base) for base in cls.__mro__[:-1]
    ) and not (issubclass(cls, np.ndarray) or type(cls.__getattribute__) is not WrapperDescriptorType)


def _has_c_code(cls: type) -> bool:
    if cls.__module__ in ("typing", "abc"):  # `Generic` is written in C from Python 3.12
        return False
    return any(
        getattr(x, "__self__" if type(x) is BuiltinMethodType else "__objclass__", None) is cls
        for name, x in vars(cls).items()
        if type(x) in (BuiltinMethodType, GetSetDescriptorType, MethodDescriptorType, WrapperDescriptorType)
        and name not in ("__dict__", "__weakref__")
    )
