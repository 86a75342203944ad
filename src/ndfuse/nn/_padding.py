"""Layers that add margins. `padding` is one width, or those of `functional.pad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ndfuse._array.array import Array
from ndfuse.nn import functional
from ndfuse.nn._arguments import Sizes
from ndfuse.nn._module import Module


class _Pad(Module):
    _rank: ClassVar[int]
    _mode = "constant"
    value = 0.0

    def __init__(self, padding: Sizes) -> None:
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * (2 * self._rank)

    def forward(self, input: Any) -> Array:
        return functional.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Zeros around the last axis."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Zeros around the last two axes."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Zeros around the last three axes."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """A value around the last axis."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """A value around the last two axes."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """A value around the last three axes."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Mirror images around the last axis."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Mirror images around the last two axes."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Mirror images around the last three axes."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Copies of the edges around the last axis."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Copies of the edges around the last two axes."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Copies of the edges around the last three axes."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """The opposite sides around the last axis."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """The opposite sides around the last two axes."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """The opposite sides around the last three axes."""

    _rank, _mode = 3, "circular"
