"""Random numbers that are drawn inside the kernel that uses them."""

from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node
from ndfuse._core import dtypes, shapes
from ndfuse._graph.bind import bind
from ndfuse._graph.primitive import Elementwise
from ndfuse._graph.primitives.random import NORMAL, UNIFORM
from ndfuse.random._stream import Stream

__all__ = ["normal", "random", "seed", "uniform"]

_stream = Stream()


def _draw(primitive: Elementwise, size: Any, dtype: Any) -> Array:
    shape = shapes.as_shape(() if size is None else size, primitive.name)
    return from_node(bind(primitive, (_stream.words(shape),), dtypes.as_dtype(dtype)))


def seed(seed: Any = None) -> None:
    """Restart the global stream."""
    global _stream
    _stream = Stream(seed)


def random(size: Any = None, dtype: Any = float) -> Array:
    """Floats in [0, 1)."""
    return _draw(UNIFORM, size, dtype)


def uniform(low: float = 0.0, high: float = 1.0, size: Any = None, *, dtype: Any = float) -> Array:
    """Floats from `low` to `high`."""
    return random(size, dtype) * (high - low) + low


def normal(loc: float = 0.0, scale: float = 1.0, size: Any = None, *, dtype: Any = float) -> Array:
    """Normal variates."""
    return _draw(NORMAL, size, dtype) * scale + loc
