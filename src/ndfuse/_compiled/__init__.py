"""The hot core as extension modules, which the wheel's build makes from the same Python files if it can.

They lie here, and not beside those files, so that they are used only while the files are as they were built. Either all
of them are used or none is, since they share their classes' layouts.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec
from typing import Any
from zlib import crc32

FOLDER = os.path.dirname(__file__)
MANIFEST = os.path.join(FOLDER, f"manifest{EXTENSION_SUFFIXES[0]}.txt")  # a module and its checksum on each line


def checksum(module: str) -> int:
    with open(os.path.join(os.path.dirname(FOLDER), *module.split(".")[1:]) + ".py", "rb") as source:
        return crc32(source.read())


def binary_path(module: str) -> str:
    return os.path.join(FOLDER, module + EXTENSION_SUFFIXES[0])


class _Finder:
    def __init__(self, modules: frozenset[str]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        spec = ModuleSpec(name, ExtensionFileLoader(name, binary_path(name)), origin=binary_path(name))
        spec.has_location = True
        return spec


def _install() -> str:
    if os.environ.get("NDFUSE_COMPILED_CORE", "").strip().lower() in ("0", "false", "no", "off"):
        return "Python, as NDFUSE_COMPILED_CORE asks"
    try:
        with open(MANIFEST, encoding="ascii") as manifest:
            built = dict(line.split() for line in manifest)
        if any(checksum(module) != int(number) for module, number in built.items()):
            return "Python, since its source has changed since it was compiled"
    except OSError:
        return "Python, since it was installed without a C compiler"
    sys.meta_path.insert(0, _Finder(frozenset(built)))
    return "compiled"


STATUS = _install()
