"""Containers other than Python's own, such as modules and sparse arrays. They register with optree."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

NAMESPACE = "ndfuse"


def contents(item: Any) -> list[Any]:
    """The leaves of a registered container, and none for anything else. There is none until optree is loaded."""
    leaves = import_module("optree").tree_leaves(item, namespace=NAMESPACE) if "optree" in sys.modules else ()
    return [leaf for leaf in leaves if leaf is not item]
