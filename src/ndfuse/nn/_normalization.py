"""Normalisation as layers."""

from __future__ import annotations

from typing import Any, ClassVar

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.dtypes import INT64
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.shapes import as_shape
from ndfuse.nn import functional
from ndfuse.nn._arguments import Sizes
from ndfuse.nn._module import Module, settings
from ndfuse.nn._parameter import filled


class _Affine(Module):
    """A trained factor that starts at 1 and a trained offset that starts at 0, either of which may be None."""

    weight: Array | None
    bias: Array | None

    def __init__(self, shape: tuple[int, ...], weight: bool, bias: bool, device: Any, dtype: Any) -> None:
        self.register_parameter("weight", filled(shape, 1, device, dtype) if weight else None)
        self.register_parameter("bias", filled(shape, 0, device, dtype) if weight and bias else None)

    def reset_parameters(self) -> None:
        """Return to the first values."""
        _fill((self.weight, 1), (self.bias, 0))


def _fill(*pairs: tuple[Array | None, float]) -> None:
    for array, value in pairs:
        if array is not None:
            array[...] = value


class _ChannelNorm(_Affine):
    _ranks: ClassVar[tuple[int, ...]]  # the numbers of axes that an input may have
    running_mean: Array | None
    running_var: Array | None
    num_batches_tracked: Array | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": filled((num_features,), 0, device, dtype),
            "running_var": filled((num_features,), 1, device, dtype),
            "num_batches_tracked": filled((), 0, device, INT64),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        _fill((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    def _checked(self, input: Any) -> Array:
        x = ops.asarray(input)
        if x.ndim not in self._ranks:
            wanted = " or ".join(map(str, self._ranks))
            raise ShapeError(f"{type(self).__name__}: the input needs {wanted} axes, but has the shape {x.shape}")
        return x


class _BatchNorm(_ChannelNorm):
    """With a `momentum` of None, the running moments are plain means over all batches."""

    def forward(self, input: Any) -> Array:
        running = (
            (self.running_mean, self.running_var) if self.track_running_stats or not self.training else (None, None)
        )
        count = self.num_batches_tracked if self.training and self.track_running_stats else None
        momentum: Any = self.momentum
        if momentum is None and count is not None:
            momentum = 1 / ops.astype(count + 1, self.running_mean.dtype)  # type: ignore[union-attr]
        own = self.training or self.running_mean is None
        result = functional.batch_norm(self._checked(input), *running, self.weight, self.bias, own, momentum, self.eps)
        if count is not None:
            count += 1
        return result


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Any) -> Array:
        x = self._checked(input)
        if x.ndim == self._ranks[0]:
            return self.forward(x[None])[0]
        state = self.running_mean, self.running_var, self.weight, self.bias
        return functional.instance_norm(
            x, *state, self.training or not self.track_running_stats, self.momentum or 0.0, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm` of `(batch, channels[, length])`."""

    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` of `(batch, channels, height, width)`."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`functional.batch_norm` of `(batch, channels, depth, height, width)`."""

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """`functional.instance_norm` of `([batch,] channels, length)`."""

    _ranks = 2, 3


class InstanceNorm2d(_InstanceNorm):
    """`functional.instance_norm` of `([batch,] channels, height, width)`."""

    _ranks = 3, 4


class InstanceNorm3d(_InstanceNorm):
    """`functional.instance_norm` of `([batch,] channels, depth, height, width)`."""

    _ranks = 4, 5


class GroupNorm(_Affine):
    """`functional.group_norm`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"GroupNorm: num_groups {num_groups} does not divide num_channels {num_channels}")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input: Any) -> Array:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(_Affine):
    """`functional.layer_norm`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape, "LayerNorm")
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Any) -> Array:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """`functional.rms_norm`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape, "RMSNorm")
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Any) -> Array:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


@settings
class LocalResponseNorm(Module):
    """`functional.local_response_norm`."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def forward(self, input: Any) -> Array:
        return functional.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
