"""Layers that change the shape or the spatial size."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ShapeError
from ndfuse._core.shapes import normalize_axis
from ndfuse.nn import functional
from ndfuse.nn._arguments import Sizes
from ndfuse.nn._module import Module, settings


@settings
class Flatten(Module):
    """Joins the axes from `start_dim` to `end_dim`."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Any) -> Array:
        x = ops.atleast_1d(input)
        start, end = (normalize_axis(axis, x.ndim, "Flatten") for axis in (self.start_dim, self.end_dim))
        if start > end:
            raise ShapeError(f"Flatten: start_dim {self.start_dim} comes after end_dim {self.end_dim} in {x.shape}")
        return ops.reshape(x, (*x.shape[:start], prod(x.shape[start : end + 1]), *x.shape[end + 1 :]))


@settings
class Unflatten(Module):
    """Splits the axis `dim` into several, of which one may have the length -1."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Any) -> Array:
        x = ops.asarray(input)
        axis = normalize_axis(self.dim, x.ndim, "Unflatten")
        return ops.reshape(x, (*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :]))


@settings
class Upsample(Module):
    """`functional.interpolate`."""

    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def forward(self, input: Any) -> Array:
        return functional.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


@settings
class PixelShuffle(Module):
    """`functional.pixel_shuffle`."""

    upscale_factor: int

    def forward(self, input: Any) -> Array:
        return functional.pixel_shuffle(input, self.upscale_factor)


@settings
class PixelUnshuffle(Module):
    """`functional.pixel_unshuffle`."""

    downscale_factor: int

    def forward(self, input: Any) -> Array:
        return functional.pixel_unshuffle(input, self.downscale_factor)
