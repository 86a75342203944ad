"""The top-level functions, a module per family. `ndfuse` exports what each module lists in `__all__`.

A family is imported when one of its names is first looked up here. So `Array`, and any family, can call functions that
are built on it, as `ops.name` after `from ndfuse import _numpy as ops`.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ndfuse._core.loading import imported
from ndfuse._numpy.homes import HELPERS, MODULES, PUBLIC

__all__ = sorted(PUBLIC)
_loaded: dict[str, dict[str, Any]] = {}


def _public_names(path: str) -> dict[str, Any]:
    """A family's names as users get them. The family itself, and whatever imports from it, keeps the bare functions."""
    family = imported(path)
    names = SimpleNamespace(__all__=family.__all__, **{name: getattr(family, name) for name in family.__all__})
    imported("ndfuse._numpy.calls.entry").install(names, "ndfuse", np.lib.stride_tricks, np)
    return {name: getattr(names, name) for name in family.__all__}


def __getattr__(name: str) -> Any:
    if name in PUBLIC:
        # If threads race, they all take the first one's functions, since pickle compares functions by identity.
        globals().update(_loaded.setdefault(PUBLIC[name], _public_names(PUBLIC[name])))
    elif name in HELPERS:
        globals()[name] = getattr(imported(HELPERS[name]), name)
    elif name in MODULES:
        globals()[name] = imported(MODULES[name])
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals()[name]
