"""The layers that have weights and no state."""

from __future__ import annotations

from ndfuse import _numpy as ops
from ndfuse import nn
from ndfuse._array.array import Array
from ndfuse._transforms.autodiff.gradients import stop_gradient
from ndfuse.darknet._activations import ACTIVATIONS
from ndfuse.darknet._layer import Layer, as_flat, as_image, channels_first, channels_last
from ndfuse.darknet._weights import Dialect


class BatchNorm(Layer):
    """Batch normalisation. One that is `frozen` uses its running statistics in training too."""

    running_mean: Array
    running_var: Array

    def __init__(self, channels: int, dialect: Dialect, *, bias: bool = True, frozen: bool = False) -> None:
        super().__init__()
        self.dialect, self.frozen = dialect, frozen
        self.weight = nn.Parameter(ops.ones(channels, ops.float32))
        self.bias = nn.Parameter(ops.zeros(channels, ops.float32)) if bias else None
        self.register_buffer("running_mean", ops.zeros(channels, ops.float32))
        self.register_buffer("running_var", ops.ones(channels, ops.float32))

    def forward(self, x: Array) -> Array:
        mean, variance, epsilon = self.running_mean, self.running_var, 1e-5
        training = self.training and not self.frozen
        if self.dialect == "pjreddie" and not training:
            variance, epsilon = ops.square(ops.sqrt(variance) + 1e-6), 0.0
        return nn.functional.batch_norm(x, mean, variance, self.weight, self.bias, training, eps=epsilon)

    def stored(self) -> list[Array]:
        return [x for x in (self.bias, self.weight, self.running_mean, self.running_var) if x is not None]


class Block(Layer):
    """A linear map, then its own bias or else batch normalisation, then an activation."""

    def __init__(self, linear: nn.Module, norm: BatchNorm | None, activation: str) -> None:
        super().__init__()
        self.linear, self.norm, self.activation = linear, norm, activation

    def forward(self, x: Array) -> Array:
        x = self.linear(x)
        return ACTIVATIONS[self.activation](x if self.norm is None else self.norm(x))

    def _per_channel(self) -> list[Array]:
        """The bias, and the rest of batch normalisation."""
        return [self.linear.bias] if self.norm is None else self.norm.stored()


class Convolutional(Block):
    """`convolutional`, and `local`, whose filters differ from place to place."""

    owns_weights = True

    def share(self, owner: Convolutional) -> None:
        """Use another layer's filters, bias and batch normalisation, with this layer's own stride and dilation."""
        self.linear.weight, self.linear.bias, self.norm = owner.linear.weight, owner.linear.bias, owner.norm
        self.owns_weights = False

    def forward(self, x: Array) -> Array:
        return super().forward(as_image(x))

    def stored(self) -> list[Array]:
        return [*self._per_channel(), self.linear.weight] if self.owns_weights else []


def _signs(x: Array) -> Array:
    return ops.where(x > 0, 1, -1).astype(x.dtype)


class XnorConvolutional(Convolutional):
    """A convolution of the input's signs with the filters' signs, each filter scaled by its mean magnitude.

    Outside training AlexeyAB's fork packs the signs into bits, so its padding counts as -1, and with `bin_output` it
    skips the activation. A sign has no slope, so training passes the gradient straight through it, as Darknet does.
    """

    def __init__(
        self, linear: nn.Module, norm: BatchNorm | None, activation: str, *, dialect: Dialect, bin_output: bool
    ) -> None:
        super().__init__(linear, norm, activation)
        self.dialect, self.bin_output = dialect, bin_output

    def forward(self, x: Array) -> Array:
        x, conv, is_packed = as_image(x), self.linear, self.dialect == "alexeyab" and not self.training
        signs, weight = _signs(x), _signs(conv.weight) * ops.abs(conv.weight).mean(axis=(1, 2, 3), keepdims=True)
        if self.training:
            clipped = nn.functional.hardtanh(x)
            signs = signs + (clipped - stop_gradient(clipped))
            weight = stop_gradient(weight) + (conv.weight - stop_gradient(conv.weight))
        margins = [(0, 0), *((side, side) for side in conv.padding), (0, 0)]
        padded = channels_first(ops.pad(channels_last(signs), margins, constant_values=-1 if is_packed else 0))
        y = nn.functional.conv2d(padded, weight, conv.bias, conv.stride, groups=conv.groups)
        y = y if self.norm is None else self.norm(y)
        return y if is_packed and self.bin_output else ACTIVATIONS[self.activation](y)


class Connected(Block):
    def forward(self, x: Array) -> Array:
        return super().forward(as_flat(x))

    def stored(self) -> list[Array]:
        bias, *rest = self._per_channel()
        return [bias, self.linear.weight, *rest]
