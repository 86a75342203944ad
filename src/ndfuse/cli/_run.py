"""`ndfuse run`: a script that was written for NumPy, on ndfuse."""

from __future__ import annotations

import argparse
import builtins
import os
import sys
from contextlib import nullcontext
from importlib.machinery import SourceFileLoader
from types import ModuleType

from ndfuse._runner.imports import Program, redirect

_INTERRUPTED = 130  # what a shell reports for Ctrl-C


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", action="store_true", help="print, by line, where the time went and what fused")
    # As one argument, so that argparse leaves a `--` after the script's name alone.
    parser.add_argument("script", nargs=argparse.PARSER, metavar="SCRIPT.py", help="the program and its own arguments")


def _as_main(path: str, arguments: list[str]) -> ModuleType:
    """Set the process up as `python SCRIPT.py` does, and for good, since threads can outlast the script."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=path, __loader__=SourceFileLoader("__main__", path), __builtins__=builtins)
    sys.argv[:] = arguments
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(path))]
    return main


def run_script(options: argparse.Namespace) -> int:
    path = os.path.abspath(options.script[0])
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"ndfuse run: {options.script[0]}: {error.strerror}", file=sys.stderr)
        return 2
    names = vars(_as_main(path, options.script))
    program, lines = Program(names, sys.path[0]), None
    if options.profile:
        from ndfuse._runner.line_profile import LineProfile

        lines = LineProfile(program)
    redirect(program)
    try:
        with lines or nullcontext():
            exec(compile(source, path, "exec", dont_inherit=True), names)
    except (Exception, KeyboardInterrupt) as error:
        from_script = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(from_script), from_script)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    finally:
        if lines:
            print(f"\n{lines}", file=sys.stderr)
    return 0
