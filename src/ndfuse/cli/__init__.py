"""The `ndfuse` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import ndfuse as nf
from ndfuse.cli._demo import run_demo


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ndfuse", description=nf.__doc__)
    parser.add_argument("--version", action="version", version=f"ndfuse {nf.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="estimate pi and run the Game of Life, timed beside NumPy")
    commands.add_parser("info", help="show versions, devices, settings and the kernel cache")
    if parser.parse_args(arguments).command == "demo":
        return run_demo()
    print(nf.info())
    return 0
