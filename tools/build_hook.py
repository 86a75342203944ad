"""Hatch's hook for wheels, editable ones too: it compiles the hot core if it can, and otherwise leaves it as Python."""

from __future__ import annotations

import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileCore(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if subprocess.run([sys.executable, Path(self.root, "tools", "compile_core.py")]).returncode:
            self.app.display_warning("ndfuse's core could not be compiled, so it will run as Python, and more slowly")
        elif version != "editable":
            build_data["artifacts"].append(f"/src/ndfuse/_compiled/*{EXTENSION_SUFFIXES[0]}*")
            build_data.update(pure_python=False, infer_tag=True)
