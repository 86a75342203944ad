"""Random zeros for training. They come from the global generator, which `ndfuse.random.seed` starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse import _numpy as ops
from ndfuse import random
from ndfuse._array.array import Array
from ndfuse._core.dtypes import FLOAT32
from ndfuse.nn._arguments import batch_axes, check_probability, delivered, floating
from ndfuse.nn._axes import in_memory_order


def _dropped(call: str, input: Any, p: float, training: bool, inplace: bool, rank: int) -> Array:
    """With a `rank` of spatial axes, those share each draw."""
    check_probability(call, "p", p)
    x = floating(call, input)
    # PyTorch's `dropout2d` takes every input for a batch.
    drawn = x.ndim if not rank else 2 if rank == 2 else batch_axes(call, x, rank) + 1
    if not training or p == 0:
        return x

    def draws(dense: Array, order: Sequence[int]) -> Array:
        shape = [n if axis < drawn else 1 for axis, n in zip(order, dense.shape, strict=True)]
        return ops.asarray(random.uniform(size=shape, dtype=FLOAT32))

    kept = in_memory_order(x, draws) >= p
    return delivered(ops.where(kept, x * (1 / (1 - p) if p < 1 else 0), 0), input, inplace)


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """In training, zero each element with probability `p`, and divide the others by `1 - p`."""
    return _dropped("dropout", input, p, training, inplace, 0)


def dropout1d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """`dropout` of whole channels over one spatial axis."""
    return _dropped("dropout1d", input, p, training, inplace, 1)


def dropout2d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """`dropout` of whole channels, which are the second axis."""
    return _dropped("dropout2d", input, p, training, inplace, 2)


def dropout3d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """`dropout` of whole channels over three spatial axes."""
    return _dropped("dropout3d", input, p, training, inplace, 3)
