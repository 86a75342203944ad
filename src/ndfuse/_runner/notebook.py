"""`%load_ext ndfuse`, and the cell magic `%%ndfuse_profile` that comes with it."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any

from ndfuse._runner.imports import Program, redirect
from ndfuse._runner.line_profile import LineProfile

_MAGIC = "ndfuse_profile"
_LOADED = ExitStack()


def load_ipython_extension(shell: Any) -> None:
    program = Program(shell.user_global_ns, os.getcwd())

    def profile_cell(options: str, cell: str) -> None:
        """Run the cell, and print where its time went and what ndfuse did at each line."""
        source = shell.transform_cell(cell)
        code = compile(source, shell.compile.cache(source), "exec")
        with LineProfile(program) as lines:
            exec(code, shell.user_global_ns, shell.user_ns)
        print(lines)

    _LOADED.callback(redirect(program))
    shell.register_magic_function(profile_cell, "cell", _MAGIC)
    _LOADED.callback(shell.magics_manager.magics["cell"].pop, _MAGIC)


def unload_ipython_extension(shell: Any) -> None:
    _LOADED.close()
