"""`nf.callback`: Python that a replay runs."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Container, Iterator
from copy import copy
from functools import reduce
from typing import Any

from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, DTypeError, TraceError
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._transforms import trees
from ndfuse._transforms.compile.recording import Recording

__all__ = ["callback"]

Path = tuple[Any, ...]  # the keys that lead to a container


def callback(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Call `function` with copies of these arrays. A compiled function that ends with this needs no proof of it.

    Callbacks run in order, and see arrays as they were at their line. Their results are dropped.
    """
    if not callable(function):
        raise DTypeError(f"callback: the first argument must be a function, not {type(function).__name__}")
    recorders = current_mode().recorders
    if any(x.abstract or x.conditional for x in recorders):
        raise TraceError(
            "callback: inside vmap, trace, cond, while_loop or scan there are no values to call it with; "
            "return them, and call it outside"
        )
    trace = next((x for x in recorders if isinstance(x, Recording)), None)
    if trace:
        trace.called_back(function, (args, kwargs))
        return
    copies = with_copies((args, kwargs))
    containers = list(_copied_containers((args, kwargs), copies))
    try:
        with changed_mode(recorders=()):
            function(*copies[0], **copies[1])
    finally:
        for container in containers:
            container.write_back()


def with_copies(tree: Any, kept: Container[int] = (), numpy_cells: Container[Any] = ()) -> Any:
    """A tree with copies of its arrays, and so of the containers around them, except those that are `kept`."""
    leaves, structure = trees.flatten_until(tree, lambda x: id(x) in kept or _holds_no_array(x))
    # NumPy's arrays are given as they are, and so are their stand-ins.
    copies = [copy(x) if isinstance(x, Array) and x._cell not in numpy_cells else x for x in leaves]
    return trees.unflatten(structure, copies)


class Deferred:
    """A callback that a replay makes. That builds the function's own containers anew, so changes to them stay here."""

    def __init__(self, function: Callable[..., Any], arguments: Any, copies: Any) -> None:
        self._function = function
        self._own = {x.path: x.original for x in _copied_containers(arguments, copies)}
        self._used_later: list[Path] = []

    def finish(self, used_later: Container[int] | None) -> None:
        """Note which containers the traced function went on to use. With None it may be any."""
        self._used_later = [path for path, x in self._own.items() if used_later is None or id(x) in used_later]
        self._own.clear()

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        watched = [reduce(lambda x, key: _items(x)[key], path, (args, kwargs)) for path in self._used_later]
        before = list(map(_items, watched))
        self._function(*args, **kwargs)
        for container, items in zip(watched, before, strict=True):
            if not _are_same(_items(container), items):
                raise TraceError(
                    f"compile: a callback changed a {type(container).__name__} that the function makes and goes on "
                    "to use; change it in the function itself, or give the callback a copy"
                )


class _Copied:
    """A container's copy, and the items that each had when it was made."""

    def __init__(self, path: Path, original: Any, given: Any) -> None:
        self.path, self.original, self.given = path, original, given
        self.theirs, self.before = _items(original), _items(given)

    def write_back(self) -> None:
        """Change the original as the copy was changed. An item that has only moved is the original's own again."""
        now, before, target = _items(self.given), self.before, self.original
        if _are_same(now, before):
            return
        sources = {id(x): self.theirs[key] for key, x in before.items() if key in self.theirs}
        changed = {key: sources.get(id(x), x) for key, x in now.items() if key not in before or before[key] is not x}
        if isinstance(target, list | deque):
            if len(now) > len(before) and min(changed) == len(before):
                target.extend(changed.values())
                return
            if not _are_same(_items(target), self.theirs):
                raise ArgumentError(
                    f"callback: it changed both a {type(target).__name__} and the copy that it was given; use only one"
                )
            target.clear()
            target.extend(sources.get(id(x), x) for x in now.values())
            return
        is_dict = isinstance(target, dict)
        for key in (before.keys() - now.keys()) & _items(target).keys():
            target.pop(key) if is_dict else object.__delattr__(target, key)
        for key, x in changed.items():
            operator.setitem(target, key, x) if is_dict else object.__setattr__(target, key, x)
        if is_dict and list(now) != [key for key in target if key in now]:
            for key in [key for key in now if key in target]:
                target[key] = target.pop(key)


def _copied_containers(original: Any, given: Any) -> Iterator[_Copied]:
    stack: list[tuple[Path, Any, Any]] = [((), original, given)]
    seen = set()  # a module may hold its parent
    while stack:
        path, original, given = stack.pop()
        if original is given or type(original) is not type(given) or isinstance(given, Array) or id(given) in seen:
            continue
        seen.add(id(given))
        yield (found := _Copied(path, original, given))
        stack += [((*path, key), found.theirs[key], x) for key, x in found.before.items() if key in found.theirs]


def _items(container: Any) -> dict[Any, Any]:
    """What a container holds now, by key or position. For a module or another registered class, its attributes."""
    if isinstance(container, dict | list | tuple | deque):
        return dict(container.items() if isinstance(container, dict) else enumerate(container))
    state: Any = object.__getstate__(container)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    return {**(attributes or {}), **slots}


def _are_same(now: dict[Any, Any], before: dict[Any, Any]) -> bool:
    return list(now) == list(before) and all(map(operator.is_, now.values(), before.values()))


def _holds_no_array(tree: Any) -> bool:
    return not any(isinstance(x, Array) for x in trees.flatten_leaves(tree)[0])
