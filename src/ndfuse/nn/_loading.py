"""Copies named values into a module's arrays: all of them, or after an error or an interrupt none."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import layout_of, same_memory, view_of
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._core.undoing import Change, all_or_nothing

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
    absent = [name for name in targets if name not in state and not name.endswith("num_batches_tracked")]
    given = [target for name, target in targets.items() if name in state]
    missing = [name for name in absent if not any(_covers(x, targets[name]) for x in given)]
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
    _refuse(owner, faults)

    def checked() -> UnmatchedKeys:
        _refuse(owner, _conflicts(targets, state, values))
        return unmatched

    changes = [Change(partial(targets[name].__setitem__, ...), x, targets[name].copy()) for name, x in values.items()]
    return all_or_nothing(changes, checked)


def _refuse(owner: str, faults: list[str]) -> None:
    if faults:
        raise StateError("\n  ".join([f"load_state_dict: nothing was loaded into the {owner}", *faults]))


def _covers(whole: Array, part: Array) -> bool:
    """Whether loading one array loads another that is tied to it: the same one, or a view such as its transpose."""
    if whole is part or not same_memory(whole, part):
        return whole is part
    (low, high), (first, last) = layout_of(whole).span, layout_of(part).span
    is_dense = whole.size == high - low + 1 and not layout_of(whole).may_overlap
    return view_of(whole) == view_of(part) or (is_dense and whole.dtype == part.dtype and low <= first and last <= high)


def _conflicts(targets: Mapping[str, Array], state: Mapping[str, Any], values: Mapping[str, Array]) -> list[str]:
    """After the values are written, in order: those that a later name for the same memory has changed."""
    faults = []
    sharers: dict[int, list[tuple[str, int, int]]] = {}  # of each cell, with the bytes that they reach
    for name in reversed(list(values)):
        x = targets[name]
        first, last = layout_of(x).span  # which gives a small array a cell of its own
        low, high, later = first * x.itemsize, (last + 1) * x.itemsize, sharers.setdefault(id(x._cell), [])
        tied = [other for other, start, end in later if start < high and low < end]
        are_repeats = all(targets[other] is x and state[other] is state[name] for other in tied)
        if not are_repeats and not ops.array_equal(x, values[name], equal_nan=True):
            faults.append(f"{name!r} is tied to {_listed(tied)}, but their values differ; give just one of them")
        later.append((name, low, high))
    return faults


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
