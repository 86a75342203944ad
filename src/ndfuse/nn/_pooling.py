"""Pooling as layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ndfuse.nn import functional
from ndfuse.nn._arguments import Sizes
from ndfuse.nn._module import Module, settings


@settings
class _MaxPool(Module):
    _function: ClassVar[Callable[..., Any]]
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride

    def forward(self, input: Any) -> Any:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return type(self)._function(input, *geometry, self.return_indices)


@settings
class _AvgPool(Module):
    _function: ClassVar[Callable[..., Any]]
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride

    def forward(self, input: Any) -> Any:
        geometry = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return type(self)._function(input, *geometry, self.count_include_pad, self.divisor_override)


@settings
class _AdaptiveMaxPool(Module):
    _function: ClassVar[Callable[..., Any]]
    output_size: int | Sequence[int | None]
    return_indices: bool = False

    def forward(self, input: Any) -> Any:
        return type(self)._function(input, self.output_size, self.return_indices)


@settings
class _AdaptiveAvgPool(Module):
    _function: ClassVar[Callable[..., Any]]
    output_size: int | Sequence[int | None]

    def forward(self, input: Any) -> Any:
        return type(self)._function(input, self.output_size)


class MaxPool1d(_MaxPool):
    """`functional.max_pool1d`."""

    _function = staticmethod(functional.max_pool1d)


class MaxPool2d(_MaxPool):
    """`functional.max_pool2d`."""

    _function = staticmethod(functional.max_pool2d)


class MaxPool3d(_MaxPool):
    """`functional.max_pool3d`."""

    _function = staticmethod(functional.max_pool3d)


class AvgPool1d(_AvgPool):
    """`functional.avg_pool1d`."""

    _function = staticmethod(functional.avg_pool1d)


class AvgPool2d(_AvgPool):
    """`functional.avg_pool2d`."""

    _function = staticmethod(functional.avg_pool2d)


class AvgPool3d(_AvgPool):
    """`functional.avg_pool3d`."""

    _function = staticmethod(functional.avg_pool3d)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`functional.adaptive_max_pool1d`."""

    _function = staticmethod(functional.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`functional.adaptive_max_pool2d`."""

    _function = staticmethod(functional.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`functional.adaptive_max_pool3d`."""

    _function = staticmethod(functional.adaptive_max_pool3d)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`functional.adaptive_avg_pool1d`."""

    _function = staticmethod(functional.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`functional.adaptive_avg_pool2d`."""

    _function = staticmethod(functional.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`functional.adaptive_avg_pool3d`."""

    _function = staticmethod(functional.adaptive_avg_pool3d)
