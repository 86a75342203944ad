"""The trees that hold a graph's arguments and results: names for their leaves, and their form as plain data."""

from __future__ import annotations

from collections import OrderedDict, namedtuple
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from ndfuse._core.errors import ExportError
from ndfuse._transforms.trees import Structure, flatten_leaves

MAX_CONTAINERS = 10_000
MAX_DEPTH = 64
MAX_FIELDS = 50_000  # of all named tuples together: making the class takes kilobytes for each

_LEAF = "array"
_SEQUENCES = {"tuple": tuple, "list": list}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict}
_TYPE_NAMES: dict[Any, str] = {kind: name for name, kind in (_SEQUENCES | _MAPPINGS).items()}


def printable(text: str) -> str:
    """The text on one line, with escapes for what cannot be shown."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """The names, with underscores added to those that are repeated."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return tuple(taken)


def leaf_names(root: str, structure: Structure) -> list[str]:
    """The path to each leaf, such as "params.layers.0"."""
    return [
        printable(".".join([root, *(str(getattr(step, "field", step.entry)) for step in path)]))
        for path in structure.accessors()
    ]


def describe(structure: Structure, *, with_order: bool = False) -> Any:
    """The structure as JSON's lists, dicts and strings. A dict's keys are sorted, and its own order may be added."""
    kind: Any = structure.type
    if kind is None or kind is type(None):
        return _LEAF if kind is None else None
    items = [describe(child, with_order=with_order) for child in structure.children()]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return {"type": "namedtuple", "name": kind.__name__, "keys": list(kind._fields), "items": items}
    name = _TYPE_NAMES.get(kind)
    if name in _SEQUENCES:
        return {"type": name, "items": items}
    if name is None:
        raise ExportError(
            f"its arguments or results include a {kind.__name__}, and a file holds only tuples, lists, dicts and "
            "named tuples; let the function close over that object, or pass its arrays"
        )
    for key in structure.entries():
        if type(key) not in (str, int):
            raise ExportError(f"the keys of a dict must be strings or integers, and {key!r} is neither")
    keys = structure.entries()
    order = list(structure.unflatten(range(structure.num_leaves))) if with_order else keys
    return {"type": name, "keys": keys, "items": items} | ({} if order == keys else {"order": order})


def alike(given: Structure, expected: Structure) -> bool:
    """Whether two structures are equal, but for the classes of named tuples, which loading makes anew."""
    try:
        return given == expected or describe(given) == describe(expected)
    except ExportError:
        return False


def rebuild(description: Any) -> Structure:
    """The inverse of `describe`."""
    structure: Structure = flatten_leaves(_example(description, 0, count(1), count(1)))[1]
    if describe(structure, with_order=True) != description:
        raise ValueError("a tree is malformed, or the keys of a dict are not in order")
    return structure


def _example(description: Any, depth: int, containers: Iterator[int], fields: Iterator[int]) -> Any:
    if description is None or description == _LEAF:
        return description
    if depth >= MAX_DEPTH or next(containers) > MAX_CONTAINERS:
        raise ValueError(f"a tree has more than {MAX_DEPTH} levels or {MAX_CONTAINERS} containers")
    kind = description["type"]
    items: Sequence[Any] = [_example(item, depth + 1, containers, fields) for item in description["items"]]
    if kind == "namedtuple":
        if any(next(fields) > MAX_FIELDS for _ in description["keys"]):
            raise ValueError(f"the named tuples of a tree have more than {MAX_FIELDS} fields")
        return namedtuple(description["name"], description["keys"], rename=True)(*items)
    if kind in _MAPPINGS:
        entries = dict(zip(description["keys"], items, strict=True))
        return _MAPPINGS[kind]((key, entries[key]) for key in description.get("order", entries))
    return _SEQUENCES[kind](items)
