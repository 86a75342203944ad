"""One file with everything that training needs to go on: arrays under dotted names, and a manifest in JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ndfuse import _ops as ops
from ndfuse import io, random
from ndfuse._array.array import Array
from ndfuse._core.errors import DTypeError, FileFormatError, MissingKeyError
from ndfuse._core.files import PathLike

VERSION = 1
_MANIFEST = "ndfuse.checkpoint"
_GENERATORS = (random.Generator, random.RandomState)
_SEQUENCES = {"list": list, "tuple": tuple}


def _is_stateful(part: Any) -> bool:
    return isinstance(part, _GENERATORS) or (hasattr(part, "state_dict") and hasattr(part, "load_state_dict"))


def _state_of(part: Any) -> Any:
    if isinstance(part, random.RandomState):
        return part.get_state(legacy=False)
    if isinstance(part, random.Generator):
        return part.state
    return part.state_dict() if _is_stateful(part) else part


def _restore(part: Any, state: Any) -> None:
    if isinstance(part, random.RandomState):
        part.set_state(state)
    elif isinstance(part, random.Generator):
        part.state = state
    else:
        part.load_state_dict(state)


def _encoded(value: Any, path: str, arrays: dict[str, Array]) -> Any:
    """A value for JSON. Copies of its arrays go to `arrays`."""
    if isinstance(value, Array | np.ndarray | np.generic):
        while path in arrays:  # as after the keys "a.b", and "b" within "a"
            path += "'"
        arrays[path] = ops.array(value)
        return {"array" if isinstance(value, Array) else "ndarray": path}
    if isinstance(value, Mapping):
        pairs = [[_encoded(x, f"{path}.{key}", arrays) for x in (key, item)] for key, item in value.items()]
        return {"dict": pairs}
    for kind, cls in _SEQUENCES.items():
        if isinstance(value, cls):
            return {kind: [_encoded(item, f"{path}.{k}", arrays) for k, item in enumerate(value)]}
    if value is not None and not isinstance(value, bool | int | float | str):
        raise DTypeError(f"save_checkpoint: {path} is a {type(value).__name__}, which a checkpoint cannot hold")
    return value


def _decoded(value: Any, arrays: Mapping[str, Array]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "dict":
        return {_decoded(key, arrays): _decoded(item, arrays) for key, item in content}
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_decoded(item, arrays) for item in content)
    return arrays[content] if kind == "array" else np.array(arrays[content].to_device("cpu"))[()]


def save_checkpoint(path: PathLike, /, **parts: Any) -> None:
    """Write the named parts, and the position of `nf.random`'s own stream, to a .safetensors file.

    A part is a module, an optimiser, a schedule or anything else with a `state_dict`; a random generator; or a tree
    of numbers, strings and arrays. The file appears whole or not at all.
    """
    arrays: dict[str, Array] = {}
    manifest = {
        "version": VERSION,
        "random": _encoded(_state_of(random._global), "ndfuse.random", arrays),
        "parts": {name: _encoded(_state_of(part), name, arrays) for name, part in parts.items()},
    }
    io.save(path, {**arrays, _MANIFEST: np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


def _read(path: PathLike) -> tuple[dict[str, Any], Any]:
    """The parts, and the state of the global stream."""
    arrays, call = io.load(path), f"load_checkpoint: {path!s}"
    if not isinstance(arrays, dict) or _MANIFEST not in arrays:
        raise FileFormatError(f"{call}: this is no checkpoint; for bare weights, use load_state_dict(nf.io.load(path))")
    try:
        manifest = json.loads(arrays[_MANIFEST].tobytes())
        if (version := manifest["version"]) == VERSION:
            parts = {name: _decoded(value, arrays) for name, value in manifest["parts"].items()}
            return parts, _decoded(manifest["random"], arrays)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise FileFormatError(f"{call}: its manifest is damaged: {error!r}") from error
    raise FileFormatError(f"{call}: it has the format version {version}, and this ndfuse reads version {VERSION}")


def load_checkpoint(path: PathLike, /, **parts: Any) -> dict[str, Any]:
    """Load each given object from the part of its name, set `nf.random`'s stream, and return the other parts.

    After an error, nothing has changed.
    """
    saved, stream = _read(path)
    for name, part in parts.items():
        if name not in saved:
            raise MissingKeyError(f"load_checkpoint: {path!s} has no part {name!r}; it has {', '.join(saved)}")
        if not _is_stateful(part):
            raise DTypeError(f"load_checkpoint: {name} has no load_state_dict; leave it out, and it is returned")
    loads = [*((part, saved.pop(name)) for name, part in parts.items()), (random._global, stream)]
    copies: dict[str, Array] = {}
    before = _decoded(_encoded([_state_of(part) for part, _ in loads], "state", copies), copies)
    try:
        for part, state in loads:
            _restore(part, state)
    except Exception:
        for (part, _), state in zip(loads, before, strict=True):
            _restore(part, state)
        raise
    return saved
