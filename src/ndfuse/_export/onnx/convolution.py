"""Convolutions as ONNX's `Conv`, which has its channels first. Runtimes cancel the transposes between layers."""

from __future__ import annotations

from ndfuse._core.dtypes import FLOAT32, compute_dtype
from ndfuse._export.onnx.tensors import Tensor
from ndfuse._ir.primitive import Typed
from ndfuse._ir.primitives.convolution import MAPS, Geometry, result_shape


def is_native(images: Typed, result: int, geometry: Geometry) -> bool:
    """Whether `Conv` gives these maps and no more, in a form that runtimes have."""
    axes = zip(geometry.images, geometry.before, geometry.reach, geometry.strides, strict=True)
    fits = all(pad >= 0 and n + pad < reach + stride for n, pad, reach, stride in axes)
    is_usual = compute_dtype(images.dtype) == FLOAT32 and all(images.shape) and len(geometry.maps) <= 3
    return result == MAPS and fits and is_usual


def convolve(images: Tensor, filters: Tensor, geometry: Geometry) -> Tensor:
    def ungrouped(x: Tensor) -> Tensor:
        return x.reshape((*x.shape[:-2], x.shape[-2] * x.shape[-1]))

    shape, rank = result_shape(images.shape, filters.shape, MAPS, geometry), len(geometry.maps)
    after = [
        max(far - n - pad, 0) for far, n, pad in zip(geometry.reach, geometry.images, geometry.before, strict=True)
    ]
    maps = ungrouped(images).permute([0, rank + 1, *range(1, rank + 1)])
    maps = maps.moved(
        "Conv",
        (shape[0], shape[-2] * shape[-1], *geometry.maps),
        ungrouped(filters).permute([rank + 1, rank, *range(rank)]),
        strides=geometry.strides,
        dilations=geometry.dilations,
        pads=[*geometry.before, *after],
        group=shape[-2],
    )
    return maps.permute([0, *range(2, rank + 2), 1]).reshape(shape)
