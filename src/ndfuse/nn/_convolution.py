"""Convolutions as layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, ClassVar

from ndfuse import _numpy as ops
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse.nn import functional
from ndfuse.nn._arguments import Sizes, batch_axes, check_choice, per_axis
from ndfuse.nn._axes import Margins, convolution_margins, window_counts
from ndfuse.nn._linear import Weighted
from ndfuse.nn._parameter import filled


class _Filters(Weighted):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Any]]

    def _set_geometry(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
    ) -> None:
        call, rank = type(self).__name__, self._rank
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = per_axis(call, "kernel_size", kernel_size, rank, 1)
        self.stride = per_axis(call, "stride", stride, rank, 1)
        self.dilation = per_axis(call, "dilation", dilation, rank, 1)
        self.padding = padding if isinstance(padding, str) else per_axis(call, "padding", padding, rank, 0)
        self._margins()

    def _margins(self) -> Margins:
        return convolution_margins(type(self).__name__, self.padding, self.kernel_size, self.stride, self.dilation)


class _SharedFilters(_Filters):
    def __init__(self, channels: tuple[int, int], groups: int, bias: bool, device: Any, dtype: Any) -> None:
        if groups < 1 or channels[0] % groups or channels[1] % groups:
            raise ArgumentError(
                f"{type(self).__name__}: groups is {groups}, which does not divide both in_channels "
                f"{self.in_channels} and out_channels {self.out_channels}"
            )
        self.groups = groups
        weight = filled((channels[0], channels[1] // groups, *self.kernel_size), 0, device, dtype)
        super().__init__(weight, (self.out_channels,) if bias else None)


class _Conv(_SharedFilters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        check_choice(type(self).__name__, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        self._set_geometry(in_channels, out_channels, kernel_size, stride, padding, dilation)
        self.padding_mode = padding_mode
        super().__init__((out_channels, in_channels), groups, bias, device, dtype)

    def forward(self, input: Any) -> Any:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            widths = [width for pair in reversed(self._margins()) for width in pair]
            input, padding = functional.pad(input, widths, self.padding_mode), 0
        return type(self)._function(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_SharedFilters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        call = type(self).__name__
        check_choice(call, "padding_mode", padding_mode, ("zeros",))
        self._set_geometry(
            in_channels, out_channels, kernel_size, stride, per_axis(call, "padding", padding, self._rank, 0), dilation
        )
        self.output_padding = per_axis(call, "output_padding", output_padding, self._rank, 0)
        super().__init__((in_channels, out_channels), groups, bias, device, dtype)

    def forward(self, input: Any, output_size: Sequence[int] | None = None) -> Any:
        """`output_size` picks among the sizes that the convolution would take to the input's."""
        x, added = ops.asarray(input), self.output_padding
        if output_size is not None:
            call = type(self).__name__
            size = x.shape[batch_axes(call, x, self._rank) + 1 :]
            wanted = per_axis(call, "output_size", output_size[-self._rank :], self._rank, 1)
            axes = zip(size, self.stride, self.kernel_size, self.dilation, self._margins(), strict=True)
            least = tuple((n - 1) * step + (taps - 1) * gap + 1 - sum(crops) for n, step, taps, gap, crops in axes)
            added = tuple(n - low for n, low in zip(wanted, least, strict=True))
            if not all(0 <= extra < step for extra, step in zip(added, self.stride, strict=True)):
                raise ShapeError(f"{call}: output_size {wanted} must be {least}, or less than a stride more")
        geometry = self.stride, self.padding, added, self.groups, self.dilation
        return type(self)._function(x, self.weight, self.bias, *geometry)


class _LocallyConnected(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        input_size: Sizes,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        call = type(self).__name__
        self._set_geometry(in_channels, out_channels, kernel_size, stride, padding, dilation)
        self.input_size = per_axis(call, "input_size", input_size, self._rank, 1)
        padded = [n + sum(pair) for n, pair in zip(self.input_size, self._margins(), strict=True)]
        places = window_counts(call, padded, self.kernel_size, self.stride, self.dilation)
        weight = filled((*places, out_channels, in_channels, *self.kernel_size), 0, device, dtype)
        super().__init__(weight, (out_channels, *places) if bias else None)

    def _fan_in(self) -> int:
        return self.in_channels * prod(self.kernel_size)

    def forward(self, input: Any) -> Any:
        return type(self)._function(input, self.weight, self.bias, self.stride, self.padding, self.dilation)


class Conv1d(_Conv):
    """`functional.conv1d`, with trained filters."""

    _rank, _function = 1, staticmethod(functional.conv1d)


class Conv2d(_Conv):
    """`functional.conv2d`, with trained filters."""

    _rank, _function = 2, staticmethod(functional.conv2d)


class Conv3d(_Conv):
    """`functional.conv3d`, with trained filters."""

    _rank, _function = 3, staticmethod(functional.conv3d)


class ConvTranspose1d(_ConvTranspose):
    """`functional.conv_transpose1d`, with trained filters."""

    _rank, _function = 1, staticmethod(functional.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """`functional.conv_transpose2d`, with trained filters."""

    _rank, _function = 2, staticmethod(functional.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    """`functional.conv_transpose3d`, with trained filters."""

    _rank, _function = 3, staticmethod(functional.conv_transpose3d)


class LocallyConnected1d(_LocallyConnected):
    """`functional.locally_connected1d`: other filters at every place of inputs whose spatial size is `input_size`."""

    _rank, _function = 1, staticmethod(functional.locally_connected1d)


class LocallyConnected2d(_LocallyConnected):
    """`functional.locally_connected2d`: other filters at every place of inputs whose spatial size is `input_size`."""

    _rank, _function = 2, staticmethod(functional.locally_connected2d)
