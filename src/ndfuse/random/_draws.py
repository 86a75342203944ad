"""One call's random numbers, as Python numbers, as NumPy arrays or as pending arrays.

A formula takes any of the three, and does its arithmetic with their `xp`. Every request takes one word per element.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node
from ndfuse._core.dtypes import FLOAT64, UINT64, DType, HostArray
from ndfuse._core.loading import LazyModule
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir.bind import bind
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.random import BOUNDED
from ndfuse._ir.primitives.sampling_dialects import NUMBERS
from ndfuse.random._cursor import Block
from ndfuse.random._stream import Stream

if TYPE_CHECKING:
    from ndfuse._ir.primitives import sampling
    from ndfuse._numpy.elementwise import broadcasting
else:
    sampling = LazyModule("ndfuse._ir.primitives.sampling")
    broadcasting = LazyModule("ndfuse._numpy.elementwise.broadcasting")

_IN_FLOAT64 = (FLOAT64,)
_NUMBERS = frozenset({int, float})


class Draw:
    __slots__ = ("cursor", "dtype", "shape", "stream", "xp")

    def __init__(self, stream: Stream, shape: Shape, dtype: DType, xp: Any = np) -> None:
        self.stream, self.cursor = stream, stream.cursor
        self.shape, self.dtype, self.xp = shape, dtype, xp

    def take(self, count: int) -> tuple[int, int]:
        """The key and the first counter of words that are used on the host, of which the transforms are told."""
        mode = current_mode()
        for recorder in mode.recorders:
            recorder.drew(self.stream, count, None)
        return self.cursor.advance(count)

    def words(self) -> Any:
        """The stream's next words, as uint64."""
        raise NotImplementedError

    def variates(self, primitive: Elementwise, dtype: DType = FLOAT64) -> Any:
        """UNIFORM or NORMAL of the next words."""
        raise NotImplementedError

    def cast(self, x: Any, dtype: DType) -> Any:
        raise NotImplementedError

    def apply(self, primitive: Elementwise, *operands: Any, dtype: DType = FLOAT64) -> Any:
        """A primitive of the next words and these operands, which have the dtype or are Python numbers."""
        return primitive.reference(self.words(), *operands)


class NumberDraw(Draw):
    """For one float64 or integer."""

    __slots__ = ()

    def __init__(self, stream: Stream) -> None:
        Draw.__init__(self, stream, (), FLOAT64, NUMBERS)

    def words(self) -> Any:
        key, first = self.take(1)
        block = self.cursor.block_with(key, first, 1)
        return block.words.item(block.place_of(first))

    def variates(self, primitive: Elementwise, dtype: DType = FLOAT64) -> Any:
        key, first = self.take(1)
        block = self.cursor.block_with(key, first, 1)
        return block.variates(primitive, _IN_FLOAT64).item(block.place_of(first))

    def cast(self, x: Any, dtype: DType) -> Any:
        return int(x) if dtype.kind in "iu" else float(x)


class HostDraw(Draw):
    __slots__ = ()

    def _count(self) -> int:
        return self.shape[0] if len(self.shape) == 1 else prod(self.shape)

    def _next_words(self) -> tuple[Block, int]:
        count = self._count()
        key, first = self.take(count)
        block = self.cursor.block_with(key, first, count)
        return block, block.place_of(first)

    def _part(self, whole: HostArray, start: int) -> HostArray:
        part = whole[start : start + self._count()]
        return part if len(self.shape) == 1 else part.reshape(self.shape)

    def words(self) -> Any:
        block, start = self._next_words()
        return self._part(block.words, start)

    def variates(self, primitive: Elementwise, dtype: DType = FLOAT64) -> Any:
        block, start = self._next_words()
        return self._part(block.variates(primitive, (dtype,)), start).copy()

    def cast(self, x: Any, dtype: DType) -> Any:
        return np.asarray(x).astype(dtype, copy=False)

    def apply(self, primitive: Elementwise, *operands: Any, dtype: DType = FLOAT64) -> Any:
        # So few are computed by Python, whose last bits may differ from a block's, except in integer arithmetic.
        if (self._count() <= sampling.FEW and primitive is not BOUNDED) or not _NUMBERS.issuperset(map(type, operands)):
            return primitive.reference(self.words(), *operands)
        return self._of_numbers(primitive, operands)

    def _of_numbers(self, primitive: Elementwise, numbers: tuple[Any, ...]) -> Any:
        """A sampler costs about the same for a whole block, so a request that is repeated is served from one."""
        block, start = self._next_words()
        asked = block.asked_for.get((primitive, numbers), 0)
        if asked > sampling.FEW:
            return self._part(block.variates(primitive, numbers), start).copy()
        block.asked_for[primitive, numbers] = asked + self._count()
        return primitive.reference(self._part(block.words, start), *numbers)


class LazyDraw(Draw):
    __slots__ = ("stream_in_use",)

    def __init__(self, stream: Stream, shape: Shape, dtype: DType, stream_in_use: Callable[[], Stream | None]) -> None:
        super().__init__(stream, shape, dtype, ops)
        self.stream_in_use = stream_in_use

    def words(self) -> Array:
        return from_node(self.stream.words(self.shape, self.stream_in_use))

    def variates(self, primitive: Elementwise, dtype: DType = FLOAT64) -> Array:
        return from_node(bind(primitive, (self.stream.words(self.shape, self.stream_in_use),), dtype))

    def cast(self, x: Any, dtype: DType) -> Array:
        return ops.astype(x, dtype, copy=False)

    def apply(self, primitive: Elementwise, *operands: Any, dtype: DType = FLOAT64) -> Array:
        loop = (UINT64, *[dtype] * len(operands))
        operands = (self.words(), *operands)
        return broadcasting.elementwise(lambda *inputs: bind(primitive, inputs), operands, loop, primitive.name)
