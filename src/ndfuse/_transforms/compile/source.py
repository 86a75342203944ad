"""Python functions that are written at run time, since straight-line code is the only Python that is quick enough."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class Source:
    """The body of one function, and the objects that it names."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = ""
        self._objects: dict[str, Any] = {"__name__": __name__}
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        """What the code calls an object."""
        name = self._names.setdefault(id(value), f"g{len(self._names)}")
        self._objects[name] = value
        return name

    def add(self, *lines: str) -> None:
        self.lines += [self._indent + line for line in lines]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]

    def function(self, parameters: str) -> Callable[..., Any]:
        text = "\n    ".join([f"def replay({parameters}):", *self.lines])
        exec(compile(text, "<ndfuse.compile>", "exec"), self._objects)
        function: Callable[..., Any] = self._objects.pop("replay")  # left there, it would make a cycle
        return function


def listed(items: Iterable[Any]) -> str:
    """Items with a comma after each, which makes a tuple of any length."""
    return "".join(f"{item}, " for item in items)
