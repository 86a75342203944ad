"""A holder for large structures that never change."""

from __future__ import annotations

from typing import Generic, TypeVar

T = TypeVar("T")


class Sealed(Generic[T]):
    """`compile` guards this object and does not look inside it. So no result may depend on a change to the contents."""

    __slots__ = ("contents",)

    def __init__(self, contents: T) -> None:
        self.contents = contents
