"""Copies named values into a module's arrays: all of them, or after an error none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, DTypeError

_KEYS_SHOWN = 12


class StateError(ArgumentError, RuntimeError):
    """A state dict does not fit the module that it is loaded into."""


class UnmatchedKeys(NamedTuple):
    """The names that only the module has, and those that only the state dict has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load(owner: str, targets: Mapping[str, Array], state: Mapping[str, Any], strict: bool) -> UnmatchedKeys:
    if not isinstance(state, Mapping):
        raise DTypeError(f"load_state_dict: expected a mapping from names to arrays, not a {type(state).__name__}")
    # Files from before PyTorch counted batches lack the counter, and load there all the same.
    missing = [name for name in targets if name not in state and not name.endswith("num_batches_tracked")]
    unmatched = UnmatchedKeys(missing, [name for name in state if name not in targets])
    values = {name: _converted(name, state[name], target) for name, target in targets.items() if name in state}
    faults = [
        f"size mismatch for {name}: it has the shape {value.shape}, but the module needs {targets[name].shape}"
        for name, value in values.items()
        if value.shape != targets[name].shape
    ]
    if strict:
        lists = zip(("missing", "unexpected"), unmatched, strict=True)
        faults += [f"{kind} keys: {_listed(names)}" for kind, names in lists if names]
    if faults:
        raise StateError("\n  ".join([f"load_state_dict: nothing was loaded into the {owner}", *faults]))
    for name, value in values.items():
        targets[name][...] = value
    return unmatched


def _converted(name: str, value: Any, target: Array) -> Array:
    """A copy, since the value may be another of the module's own arrays."""
    if hasattr(value, "detach"):  # a tensor of PyTorch's, which may require a gradient, or be on a GPU
        value = value.detach().cpu()
        value = (value.double() if value.is_floating_point() and value.itemsize < 4 else value).numpy()
    if not isinstance(value, Array) and np.asarray(value).dtype.kind in "OSU":
        raise DTypeError(f"load_state_dict: {name} is a {type(value).__name__}, not an array of numbers")
    return ops.array(value, target.dtype, device=target.device)


def _listed(names: list[str]) -> str:
    rest = f" and {len(names) - _KEYS_SHOWN} more" if len(names) > _KEYS_SHOWN else ""
    return ", ".join(map(repr, names[:_KEYS_SHOWN])) + rest
