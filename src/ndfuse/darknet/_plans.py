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
MAX_SOURCES = 256

Image = tuple[int, int, int]


class Plan(NamedTuple):
    shape: Image  # a flat output is (n, 1, 1)
    build: Callable[[], Layer]
    floats: int = 0  # in the .weights file
    sources: tuple[int, ...] | None = None  # the layers that it reads, if not just the one before
    filters: tuple[Shape, bool] | None = None  # of a convolution: their shape, and whether batch norm follows
    shares: int | None = None  # the layer whose weights it uses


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

    def sources(self, key: str) -> tuple[int, ...]:
        """The earlier layers that an option names. A negative number counts back from this one."""
        given, index = self.section.integers(key), len(self.earlier)
        if given is None:
            raise self.section.error(f"needs the option {key}")
        if len(given) > MAX_SOURCES:
            raise self.section.error(f"names more than {MAX_SOURCES} layers", key)
        sources = tuple(index + k if k < 0 else k for k in given)
        for source in sources:
            if not 0 <= source < index:
                raise self.section.error(f"names layer {source}, which does not come before this layer, {index}", key)
        return sources

    def source(self, key: str) -> int:
        first, *others = self.sources(key)
        if others:
            raise self.section.error("must name just one layer", key)
        return first

    def slide(self, size: int, strides: tuple[int, int], padding: int) -> tuple[int, int]:
        """How many windows fit down and across the input. `padding` is the total over both sides."""
        _, height, width = self.shape
        if min(height, width) + padding < size:
            raise self.section.error(f"has a window larger than its input of {height} x {width}", "size")
        return (height + padding - size) // strides[0] + 1, (width + padding - size) // strides[1] + 1
