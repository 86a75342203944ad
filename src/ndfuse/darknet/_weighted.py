"""The layers that have weights and no state."""

from __future__ import annotations

from ndfuse import _numpy as ops
from ndfuse import nn
from ndfuse._array.array import Array
from ndfuse.darknet._activations import ACTIVATIONS
from ndfuse.darknet._layer import Layer, as_flat, as_image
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

    def forward(self, x: Array) -> Array:
        return super().forward(as_image(x))

    def stored(self) -> list[Array]:
        return [*self._per_channel(), self.linear.weight]


class Connected(Block):
    def forward(self, x: Array) -> Array:
        return super().forward(as_flat(x))

    def stored(self) -> list[Array]:
        bias, *rest = self._per_channel()
        return [bias, self.linear.weight, *rest]
