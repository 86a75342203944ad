"""Operators that make tensors, or rearrange their elements."""

from __future__ import annotations

from itertools import accumulate, pairwise
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ndfuse import _numpy as ops
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._export.imported.operators.table import (
    LARGEST_ON_HOST,
    Ints,
    Tensor,
    as_array,
    cast,
    choice,
    in_memory_order,
    only,
    operator,
)


def _growing_to(x: Tensor, size: int) -> Tensor:
    """A large result is left to a kernel, so that it is never written out."""
    return as_array(x) if size > LARGEST_ON_HOST else x


def sliced(x: Tensor, axis: int, part: Any) -> Tensor:
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (part,)]


@operator("Shape", "mixed")
def shape_of(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", "mixed")
def size_of(x: Tensor) -> Tensor:
    return np.int64(x.size)


@operator("ConstantOfShape", "mixed", read="shape")
def constant_of_shape(shape: Ints, value: Tensor = None) -> Tensor:
    return expand(np.zeros((), np.float32) if value is None else value.reshape(()), shape)


@operator("Range", "mixed", untrained="start limit delta")
def range_of(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    first, stop, step = (x.item() for x in (start, limit, delta))
    if not step:
        raise ValueError("delta is 0")
    if dtypes.is_integer(start.dtype):
        count = len(range(first, stop, step))
        return (np if count <= LARGEST_ON_HOST else ops).arange(first, stop, step, dtype=start.dtype)
    count = max(ceil((stop - first) / step), 0)
    return cast(ops.arange(count, dtype=dtypes.compute_dtype(start.dtype)) * step + first, start.dtype)


@operator("EyeLike", "mixed")
def eye_like(x: Tensor, dtype: DType | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return ops.eye(rows, columns, k=k, dtype=x.dtype if dtype is None else dtype)


@operator("Reshape", "alike", read="shape")
def reshape(x: Tensor, shape: Ints, allowzero: int = 0) -> Tensor:
    return x.reshape(tuple(x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape)))


@operator("Flatten", "alike")
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape((prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze", "alike", read="axes")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return np.squeeze(x, None if axes is None else tuple(np.ravel(axes).tolist()))


@operator("Unsqueeze", "alike", read="axes")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return np.expand_dims(x, tuple(np.ravel(axes).tolist()))


@operator("Transpose", "alike")
def transpose(x: Tensor, perm: Ints | None = None) -> Tensor:
    return np.transpose(x, perm)


@operator("Expand", "alike", read="shape")
def expand(x: Tensor, shape: Ints) -> Tensor:
    shape = np.broadcast_shapes(x.shape, tuple(shape))
    return np.broadcast_to(_growing_to(x, prod(shape)), shape)


@operator("Tile", "alike", read="repeats")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return np.tile(_growing_to(x, x.size * prod(repeats)), tuple(repeats))


@operator("Concat", "alike")
def concatenate(*parts: Tensor, axis: int = 1) -> Tensor:
    return np.concatenate(parts, axis)


def pieces(x: Tensor, axis: int, lengths: Ints) -> list[Tensor]:
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise ValueError(f"the lengths {lengths} do not make up axis {axis} of the shape {x.shape}")
    return [sliced(x, axis, slice(*ends)) for ends in pairwise(accumulate(lengths, initial=0))]


@operator("Split", "alike", read="split")
def split(x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> Tensor:
    if split is None:
        length = -(-x.shape[axis] // outputs)
        split = [max(min(length, x.shape[axis] - k * length), 0) for k in range(outputs)]
    return tuple(pieces(x, axis, split))


@operator("Slice", "alike", read="starts ends axes steps")
def slice_of(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    key = [slice(None)] * x.ndim
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        # Going backwards from before the first element, ONNX starts at that element, and Python takes nothing.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


def padded(x: Tensor, margins: list[tuple[int, int]], mode: str = "constant", **options: Any) -> Tensor:
    if not any(map(any, margins)):
        return x
    return in_memory_order(x, lambda dense, order: ops.pad(dense, [margins[k] for k in order], mode, **options))


@operator("Pad", read="pads axes", untrained="value")
def pad(x: Tensor, pads: Ints, value: Any = None, axes: Ints | None = None, mode: str = "constant") -> Tensor:
    margins, count = [(0, 0)] * x.ndim, len(pads) // 2
    for axis, before, after in zip(range(x.ndim) if axes is None else axes, pads[:count], pads[count:], strict=True):
        if (length := x.shape[axis] + before + after) < 0:
            raise ValueError(f"the pads {pads} crop more than the shape {x.shape} has")
        x = sliced(x, axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))
        before = min(max(before, 0), length)
        margins[axis] = before, length - before - x.shape[axis]
    if choice("mode", mode, ("constant", "edge", "reflect", "wrap")) != "constant" or value is None:
        return padded(x, margins, mode)
    return padded(x, margins, constant_values=value if isinstance(value, float) else value.reshape(()))


@operator("Trilu", read="k")
def triangle(x: Tensor, k: Any = 0, upper: int = 1) -> Tensor:
    return (ops.triu if upper else ops.tril)(x, only(k or 0))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, channels, height, width), b = x.shape, blocksize
    depth = channels // (b * b)
    forms = {"DCR": ((b, b, depth), (0, 3, 4, 1, 5, 2)), "CRD": ((depth, b, b), (0, 1, 4, 2, 5, 3))}
    parts, order = choice("mode", mode, forms)
    return x.reshape((n, *parts, height, width)).transpose(order).reshape((n, depth, height * b, width * b))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, channels, height, width), b = x.shape, blocksize
    order = choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = x.reshape((n, channels, height // b, b, width // b, b))
    return blocks.transpose(order).reshape((n, channels * b * b, height // b, width // b))
