"""What a section of a cfg comes to: a layer's shape and weights, known before anything is allocated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ndfuse._core.shapes import Shape
from ndfuse.darknet._activations import ACTIVATIONS
from ndfuse.darknet._layer import Layer
from ndfuse.darknet._text import Section
from ndfuse.darknet._weights import Dialect

MAX_ELEMENTS = 1 << 30  # of one example at any layer
MAX_WINDOW = 1024  # a size, stride, padding or dilation

Image = tuple[int, int, int]


class Plan(NamedTuple):
    shape: Image  # a flat output is (n, 1, 1)
    build: Callable[[], Layer]
    floats: int = 0  # in the .weights file
    sources: tuple[int, ...] | None = None  # the layers that it reads, if not just the one before


class Context(NamedTuple):
    """A section, and what comes before it."""

    section: Section
    shape: Image  # of the previous output
    earlier: Sequence[Plan]
    dialect: Dialect

    def count(self, key: str, default: int = 1) -> int:
        return self.section.integer(key, default, 1, MAX_ELEMENTS)

    def window(self, key: str, default: int = 1, least: int = 1) -> int:
        return self.section.integer(key, default, least, MAX_WINDOW)

    def strides(self) -> tuple[int, int]:
        stride = self.window("stride")
        return self.window("stride_y", stride), self.window("stride_x", stride)

    def activation(self, default: str = "logistic") -> str:
        return self.section.choice("activation", default, ACTIVATIONS)

    def groups(self, counts: Shape, what: str) -> int:
        groups = self.count("groups")
        for count in counts:
            if count % groups:
                raise self.section.error(f"does not divide {count} {what}", "groups")
        return groups

    def slide(self, size: int, strides: tuple[int, int], padding: int) -> tuple[int, int]:
        """How many windows fit down and across the input. `padding` is the total over both sides."""
        _, height, width = self.shape
        if min(height, width) + padding < size:
            raise self.section.error(f"has a window larger than its input of {height} x {width}", "size")
        return (height + padding - size) // strides[0] + 1, (width + padding - size) // strides[1] + 1
