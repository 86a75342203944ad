"""One file with everything that training needs to go on: arrays under dotted names, and a manifest in JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from copy import deepcopy
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse import io, random
from ndfuse._array.array import Array
from ndfuse._core.errors import DTypeError, FileFormatError, MissingKeyError
from ndfuse._core.files import PathLike, as_path, taking_turns
from ndfuse._core.ranks import rank_and_size
from ndfuse._core.settings import config
from ndfuse._core.undoing import Change, all_or_nothing
from ndfuse.optim.lr_scheduler._base import RATES, present_values
from ndfuse.random._stream import NAME as OUR_STREAM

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
    if np.ma.is_masked(value):
        raise DTypeError(f"save_checkpoint: {path} has a mask, which a checkpoint cannot hold")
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


def _mappings_in(state: Any) -> Iterator[Any]:
    """At any depth, since a part may be a trainer that holds an optimiser, or a wrapper of one."""
    if isinstance(state, Mapping):
        yield state
    if isinstance(state, Mapping | list | tuple):
        for item in state.values() if isinstance(state, Mapping) else state:
            yield from _mappings_in(item)


def _optimizers_in(state: Any) -> list[Any]:
    return [x for x in _mappings_in(state) if isinstance(x.get("state"), Mapping) and "param_groups" in x]


def save_checkpoint(path: PathLike, /, **parts: Any) -> None:
    """Write the named parts, and the position of `nf.random`'s own stream, to a .safetensors file.

    A part is a module, an optimiser, a schedule or anything else with a `state_dict`; a random generator; or a tree
    of numbers, strings and arrays. The file appears whole or not at all. One rank of an MPI job may save alone; each
    that saves the same step to the same file adds its own random streams.
    """
    arrays: dict[str, Array] = {}
    stream, states = _state_of(random._global), {name: _state_of(part) for name, part in parts.items()}
    manifest = {
        "version": VERSION,
        "random": _encoded(stream, "ndfuse.random", arrays),
        "parts": {name: _encoded(state, name, arrays) for name, state in states.items()},
    }
    rank, size = rank_and_size()
    with taking_turns(as_path(path, "save_checkpoint")) if size > 1 else nullcontext():
        if size > 1:
            counts = (
                x["step"] for state in _optimizers_in(states) for x in _mappings_in(state["state"]) if "step" in x
            )
            occasion = {"size": size, "step": max(map(float, counts), default=0)}
            generators = {name: states[name] for name, part in parts.items() if isinstance(part, _GENERATORS)}
            own = {str(rank): {"random": stream, "parts": generators}}
            manifest["ranks"] = {**occasion, "streams": _streams_saved_on(occasion, path) | own}
        io.save(path, {**arrays, _MANIFEST: np.frombuffer(_as_json(manifest), np.uint8)})


def _as_json(value: Any) -> bytes:
    """Generators take lists for the arrays in their states."""
    return json.dumps(value, default=lambda x: x.tolist()).encode()


def _streams_saved_on(occasion: dict[str, Any], path: PathLike) -> dict[str, Any]:
    """Those that other ranks have put in the file, unless it is from another step or another number of ranks."""
    with suppress(FileNotFoundError, LookupError, TypeError, ValueError):
        ranks = json.loads(io.load(path, _MANIFEST).tobytes())["ranks"]
        if all(ranks[name] == value for name, value in occasion.items()):
            return dict(ranks["streams"])
    return {}


def _read(path: PathLike) -> tuple[dict[str, Any], Any]:
    """The parts, and the state of the global stream, for this rank."""
    arrays, call = io.load(path), f"load_checkpoint: {path!s}"
    if not isinstance(arrays, dict) or _MANIFEST not in arrays:
        raise FileFormatError(f"{call}: this is no checkpoint; for bare weights, use load_state_dict(nf.io.load(path))")
    try:
        manifest = json.loads(arrays[_MANIFEST].tobytes())
        if (version := manifest["version"]) == VERSION:
            parts = {name: _decoded(value, arrays) for name, value in manifest["parts"].items()}
            alone = {"streams": {"0": {"random": _decoded(manifest["random"], arrays), "parts": {}}}}
            own = _streams_of_this_rank(manifest.get("ranks", alone)["streams"])
            _add_rates(parts)
            return parts | {name: x for name, x in own["parts"].items() if name in parts}, own["random"]
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise FileFormatError(f"{call}: its manifest is damaged: {error!r}") from error
    raise FileFormatError(f"{call}: it has the format version {version}, and this ndfuse reads version {VERSION}")


def _streams_of_this_rank(streams: dict[str, Any]) -> Any:
    """Where no global stream can be continued, a new one follows from the file and the rank."""
    (rank, size), first = rank_and_size(), streams[min(streams, key=int)]
    own = streams.get(str(rank), first)
    is_usable = config.random != "numpy" or own["random"]["bit_generator"] != OUR_STREAM
    if is_usable and (str(rank) in streams or size == 1):
        return own
    seed = np.frombuffer(sha256(_as_json([rank, own["random"]])).digest(), "<u4").tolist()
    return {"random": _state_of(random.RandomState(seed)), "parts": own["parts"]}


def _add_rates(parts: dict[str, Any]) -> None:
    """In files from ndfuse 0.1, a schedule's rates are only in the state of its optimiser."""
    optimizers = _optimizers_in(parts)
    for state in list(_mappings_in(parts)) if len(optimizers) == 1 else ():
        if "last_epoch" in state and RATES not in state and not {"base_lrs", "min_lrs"}.isdisjoint(state):
            state.update(present_values(optimizers[0]["param_groups"]))


def load_checkpoint(path: PathLike, /, **parts: Any) -> dict[str, Any]:
    """Load each given object from the part of its name, and return the other parts.

    If an optimiser is loaded, training is being resumed, so `nf.random`'s stream is set too, to this rank's own.
    After an error or an interrupt, nothing has changed.
    """
    saved, stream = _read(path)
    for name, part in parts.items():
        if name not in saved:
            raise MissingKeyError(f"load_checkpoint: {path!s} has no part {name!r}; it has {', '.join(saved)}")
        if not _is_stateful(part):
            raise DTypeError(f"load_checkpoint: {name} has no load_state_dict; leave it out, and it is returned")
    loads = [(part, saved.pop(name)) for name, part in parts.items()]
    changes = [Change(partial(_restore, part), state, deepcopy(_state_of(part))) for part, state in loads]
    if _optimizers_in([state for _, state in loads]):
        numpys = np.random.get_state(legacy=False)  # which one of NumPy's states, as `stream`, replaces
        changes.append(Change(np.random.set_state, numpys, numpys))
        changes.append(Change(random.set_state, stream, _state_of(random._global)))
    return all_or_nothing(changes, lambda: saved)
