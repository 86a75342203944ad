"""The `ndfuse` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import ndfuse as nf
from ndfuse.cli import _show
from ndfuse.cli._cache import clear_cache, show_cache
from ndfuse.cli._demo import run_demo
from ndfuse.cli._detect import add_detect_arguments, run_detect
from ndfuse.cli._run import add_run_arguments, run_script


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ndfuse", description=nf.__doc__)
    parser.add_argument("--version", action="version", version=f"ndfuse {nf.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    add_run_arguments(commands.add_parser("run", help="run a script that is written for NumPy, unchanged, on ndfuse"))
    _show.add_options(commands.add_parser("demo", help="estimate pi and run the Game of Life, timed beside NumPy"))
    add_detect_arguments(commands.add_parser("detect", help="find the objects in photos with a Darknet model"))
    commands.add_parser("info", help="show versions, devices, settings and the kernel cache")
    commands.add_parser("cache", help="show or empty the kernel cache").add_argument(
        "action", choices=["info", "clear"]
    )
    options = parser.parse_args(arguments)
    if options.command == "run":
        return run_script(options)
    if options.command == "cache":
        return clear_cache() if options.action == "clear" else show_cache()
    if options.command == "demo":
        is_shown = options.show or options.frames or options.record
        return _show.show_life(options.frames, options.record) if is_shown else run_demo()
    if options.command == "detect":
        return run_detect(options)
    print(nf.info())
    return 0
