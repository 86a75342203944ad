"""Whose code a module is, and the names that a piece of code can look up, read from its bytecode."""

from __future__ import annotations

import dis
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_PACKAGES = frozenset({"ndfuse", "numpy", "scipy", "ml_dtypes", "optree"})
_STANDARD_FOLDER = dis.__file__.removesuffix("dis.py")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_SHARED_LOADS = (*_GLOBAL_LOADS, "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_GLOBALS = (*_GLOBAL_LOADS, "STORE_GLOBAL", "DELETE_GLOBAL")


class Chain(NamedTuple):
    """A dotted expression such as `np.random.rand`. One that starts from no name has "" in its place."""

    names: tuple[str, ...]
    is_local: bool


class Mentions(NamedTuple):
    variables: frozenset[str]  # global ones
    names: frozenset[str]  # every identifier, and every string that could be one
    chains: frozenset[Chain]


def is_library(module: Any) -> bool:
    """Whether the module of this name belongs to Python, to us or to what we build on."""
    package = module.partition(".")[0] if isinstance(module, str) else ""
    if package not in sys.stdlib_module_names:
        return package in _PACKAGES
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(_STANDARD_FOLDER)  # a user's `code.py` hides Python's


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The outer variables of a function that have a value by now."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _strings(constants: tuple[Any, ...]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple):
            yield from _strings(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant
        elif isinstance(constant, str) and "{" in constant:  # the attributes that `str.format` would read
            yield from re.findall(r"\.(\w+)", constant)


def _loaded_locals(instruction: dis.Instruction, code: CodeType) -> list[str]:
    """From Python 3.13, one instruction may load two, or store one first, and cells are loaded so to make a closure."""
    names = (instruction.argval,) if isinstance(instruction.argval, str) else instruction.argval
    loaded = names[-instruction.opname.count("LOAD_FAST") :]
    return [name for name in loaded if name not in code.co_cellvars + code.co_freevars]


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """What a function and the functions inside it mention."""
    variables, chains = set[str](), set[Chain]()
    names = {*code.co_names, *_strings(code.co_consts)}
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    chain = None
    for instruction in instructions:
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_ATTR", "LOAD_METHOD"):
            chain = Chain(("", name), True) if chain is None else chain._replace(names=(*chain.names, name))
            continue
        if chain is not None:
            chains.add(chain)
        chain = None
        if operation in _GLOBALS and name.isidentifier():  # tools that rewrite code add names that are not
            variables.add(name)
        if operation in _SHARED_LOADS:
            chain = Chain((name,), operation == "LOAD_DEREF" and name in code.co_cellvars)
        elif "LOAD_FAST" in operation and (loaded := _loaded_locals(instruction, code)):
            *earlier, chain = (Chain((local,), True) for local in loaded)
            chains.update(earlier)
        elif operation == "LOAD_SUPER_ATTR":
            chain = Chain(("", name), True)
        elif operation == "IMPORT_FROM":
            chains.add(Chain(("", name, ""), True))
    found = Mentions(frozenset(variables), frozenset(names), frozenset(chains))
    inner = [mentions(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return Mentions(*(frozenset().union(*parts) for parts in zip(found, *inner, strict=True)))
