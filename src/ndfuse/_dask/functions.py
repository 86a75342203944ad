"""Sending compiled functions to workers. Importing this tells cloudpickle how."""

from __future__ import annotations

from typing import Any

import cloudpickle

from ndfuse._transforms.compile.compiled import Compiled


def _reduced(function: Compiled) -> str | tuple[Any, ...]:
    """A worker has no script or notebook in which to find a function by name, so such a one travels as code."""
    if function.__module__ == "__main__":
        return Compiled, (function.__wrapped__, function._strict)
    return function.__reduce__()


cloudpickle.Pickler.dispatch_table[Compiled] = _reduced
