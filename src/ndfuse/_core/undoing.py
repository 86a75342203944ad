"""Making several changes to live objects: all of them, or after an error or an interrupt none."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
_ATTEMPTS = 5  # at one undoing that is interrupted; code that always raises must not hold the program for ever


class Change(NamedTuple):
    """`assign(new)` makes it. `assign(old)` undoes it, also if it was only begun."""

    assign: Callable[[Any], object]
    new: Any
    old: Any


def all_or_nothing(changes: Iterable[Change], result: Callable[[], T]) -> T:
    """Make the changes and give `result()`, which may check them.

    A caller returns this at once, so that no line of its own can be interrupted with the changes made.
    """
    begun: list[Change] = []
    try:
        for change in list(changes):
            begun.append(change)
            change.assign(change.new)
        return result()
    except BaseException as error:
        attempts = 0
        while begun:
            try:
                while begun:
                    attempts += 1
                    begun[-1].assign(begun[-1].old)
                    del begun[-1]
                    attempts = 0
            except BaseException as failure:  # such as a second Ctrl-C
                if begun and attempts >= _ATTEMPTS:
                    error.add_note(f"Undoing one of the changes failed too: {failure!r}")
                    del begun[-1]
                    attempts = 0
        raise
