"""One call's random numbers, as Python numbers, as NumPy arrays or as pending arrays.

A formula takes any of the three, and does its arithmetic with their `xp`. Every request takes one word per element.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node
from ndfuse._core.dtypes import FLOAT64, UINT64, DType
from ndfuse._core.shapes import Shape
from ndfuse._ir.bind import bind
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.sampling import FEW
from ndfuse._ir.primitives.sampling_dialects import NUMBERS
from ndfuse._numpy.elementwise.broadcasting import elementwise
from ndfuse.random._stream import Stream


class Draw(ABC):
    __slots__ = ("dtype", "shape", "stream")
    xp: Any

    def __init__(self, stream: Stream, shape: Shape, dtype: DType) -> None:
        self.stream, self.shape, self.dtype = stream, shape, dtype

    @abstractmethod
    def words(self) -> Any:
        """The stream's next words, as uint64."""

    @abstractmethod
    def variates(self, primitive: Elementwise, dtype: DType = FLOAT64) -> Any:
        """UNIFORM or NORMAL of the next words."""

    @abstractmethod
    def cast(self, x: Any, dtype: DType) -> Any: ...

    def apply(self, primitive: Elementwise, *operands: Any, dtype: DType = FLOAT64) -> Any:
        """A primitive of the next words and these operands, which have the dtype or are Python numbers."""
        return primitive.reference(self.words(), *operands)


class NumberDraw(Draw):
    """For one float64 or integer."""

    __slots__ = ()
    xp = NUMBERS

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream, (), FLOAT64)

    def words(self) -> Any:
        block, start = self.stream.host_words(1)
        return block.words.item(start)

    def variates(self, primitive: Elementwise, dtype: DType = FLOAT64) -> Any:
        block, start = self.stream.host_words(1)
        return block[primitive, dtype].item(start)

    def cast(self, x: Any, dtype: DType) -> Any:
        return int(x) if dtype.kind in "iu" else float(x)


class HostDraw(Draw):
    __slots__ = ()
    xp = np

    def words(self) -> Any:
        count = prod(self.shape)
        block, start = self.stream.host_words(count)
        return block.words[start : start + count].reshape(self.shape)

    def variates(self, primitive: Elementwise, dtype: DType = FLOAT64) -> Any:
        count = prod(self.shape)
        block, start = self.stream.host_words(count)
        return block[primitive, dtype][start : start + count].reshape(self.shape).copy()

    def cast(self, x: Any, dtype: DType) -> Any:
        return np.asarray(x).astype(dtype, copy=False)

    def apply(self, primitive: Elementwise, *operands: Any, dtype: DType = FLOAT64) -> Any:
        """A sampler costs about the same for a whole block, so a request that is repeated is served from one."""
        count = prod(self.shape)
        # So few are computed by Python, whose last bits may differ from a block's.
        if count <= FEW or not all(type(x) is float or type(x) is int for x in operands):
            return super().apply(primitive, *operands)
        (block, start), kind = self.stream.host_words(count), (primitive, *operands)
        if kind in block.asked_for:
            return block[kind][start : start + count].reshape(self.shape).copy()
        block.asked_for.add(kind)
        return primitive.reference(block.words[start : start + count].reshape(self.shape), *operands)


class LazyDraw(Draw):
    __slots__ = ("stream_in_use",)
    xp = ops

    def __init__(self, stream: Stream, shape: Shape, dtype: DType, stream_in_use: Callable[[], Stream | None]) -> None:
        super().__init__(stream, shape, dtype)
        self.stream_in_use = stream_in_use

    def words(self) -> Array:
        return from_node(self.stream.words(self.shape, self.stream_in_use))

    def variates(self, primitive: Elementwise, dtype: DType = FLOAT64) -> Array:
        return from_node(bind(primitive, (self.stream.words(self.shape, self.stream_in_use),), dtype))

    def cast(self, x: Any, dtype: DType) -> Array:
        return ops.astype(x, dtype, copy=False)

    def apply(self, primitive: Elementwise, *operands: Any, dtype: DType = FLOAT64) -> Array:
        loop = (UINT64, *[dtype] * len(operands))
        return elementwise(lambda *inputs: bind(primitive, inputs), (self.words(), *operands), loop, primitive.name)
