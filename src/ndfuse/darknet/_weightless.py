"""The layers without weights. Those that only move data are index arithmetic, and keep the channels last in memory."""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse import _numpy as ops
from ndfuse import nn
from ndfuse._array.array import Array
from ndfuse._core.errors import ShapeError
from ndfuse.darknet._activations import ACTIVATIONS
from ndfuse.darknet._layer import Layer, as_flat, as_image, channels_first, channels_last
from ndfuse.darknet._tree import ClassTree


class Activation(Layer):
    def __init__(self, activation: str) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, x: Array) -> Array:
        return ACTIVATIONS[self.activation](x)


class Dropout(Layer):
    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, x: Array) -> Array:
        return nn.functional.dropout(x, self.probability, self.training)


class Softmax(Layer):
    def __init__(self, groups: int, temperature: float) -> None:
        super().__init__()
        self.groups, self.temperature = groups, temperature

    def forward(self, x: Array) -> Array:
        examples, length = as_flat(x).shape
        parts = x.reshape(examples, self.groups, length // self.groups)
        return as_flat(nn.functional.softmax(parts / self.temperature, dim=-1))


class TreeSoftmax(Layer):
    """Each class's probability given its parent."""

    def __init__(self, tree: ClassTree, temperature: float) -> None:
        super().__init__()
        self.tree, self.temperature = tree, temperature

    def forward(self, x: Array) -> Array:
        return self.tree.softmax(as_flat(x) / self.temperature)


class Crop(Layer):
    """The middle of an image. If it `adjusts`, values from 0 to 1 become values from -1 to 1."""

    def __init__(self, height: int, width: int, adjusts: bool) -> None:
        super().__init__()
        self.height, self.width, self.adjusts = height, width, adjusts

    def forward(self, x: Array) -> Array:
        x = as_image(x)
        top, left = (x.shape[2] - self.height) // 2, (x.shape[3] - self.width) // 2
        if min(top, left) < 0:
            raise ShapeError(f"Network: [crop] takes {self.height} x {self.width} pixels, but its input is {x.shape}")
        middle = x[..., top : top + self.height, left : left + self.width]
        return 2 * middle - 1 if self.adjusts else middle.copy()


class L2Norm(Layer):
    def forward(self, x: Array) -> Array:
        x = channels_last(x)
        return channels_first(x / ops.sqrt(ops.sum(x * x, axis=-1, keepdims=True)))


class Normalization(Layer):
    """Local response normalisation. Darknet's running sum loses channel `size // 2`, so that is taken from all sums."""

    def __init__(self, size: int, alpha: float, beta: float, kappa: float) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.kappa = size, alpha, beta, kappa

    def forward(self, x: Array) -> Array:
        x, half = channels_last(x), self.size // 2
        squares = x * x
        padded = ops.pad(squares, [(0, 0)] * 3 + [((self.size - 1) // 2, half)])
        sums = ops.sliding_window_view(padded, self.size, axis=-1).sum(axis=-1) - squares[..., half : half + 1]
        return channels_first(x * (self.kappa + self.alpha * sums) ** -self.beta)


class Pool(Layer):
    """`padding` is the total over both sides of an axis."""

    def __init__(self, size: int, strides: tuple[int, int], padding: int) -> None:
        super().__init__()
        self.size, self.strides, self.padding = size, strides, padding

    def _padded(self, x: Array, value: float) -> Array:
        x, before = channels_last(x), self.padding // 2
        padding = [(0, 0)] * 4
        for axis, stride in enumerate(self.strides, 1):
            spare = (x.shape[axis] + self.padding - self.size) % stride  # cells after the last window
            padding[axis] = before, max(0, self.padding - before - spare)
        return channels_first(ops.pad(x, padding, constant_values=value))


class MaxPool(Pool):
    def forward(self, x: Array) -> Array:
        padded = self._padded(x, float(ops.finfo(x.dtype).min))
        result: Array = nn.functional.max_pool2d(padded, self.size, self.strides)
        return result


class LocalAveragePool(Pool):
    """The mean of those cells of each window that are inside the image."""

    def forward(self, x: Array) -> Array:
        inside = ops.ones_like(as_image(x)[:1, :1])
        means, shares = (nn.functional.avg_pool2d(self._padded(y, 0), self.size, self.strides) for y in (x, inside))
        result: Array = means / shares
        return result


class AveragePool(Layer):
    def forward(self, x: Array) -> Array:
        return as_image(ops.mean(channels_last(x), axis=(1, 2)))


class Upsample(Layer):
    def __init__(self, stride: int, scale: float) -> None:
        super().__init__()
        self.stride, self.scale = stride, scale

    def forward(self, x: Array) -> Array:
        x, stride = channels_last(x), self.stride
        examples, height, width, channels = x.shape
        cells = ops.broadcast_to(x[:, :, None, :, None], (examples, height, stride, width, stride, channels))
        return channels_first(cells.reshape(examples, height * stride, width * stride, channels) * self.scale)


class Reorg(Layer):
    """Darknet's shuffle of an image's buffer, which differs from the usual exchange of space and depth.

    `reorg` measures the shuffle by its input, and `reorg3d` by its output. Forwards, that makes it the usual exchange.
    """

    def __init__(self, stride: int, reverse: bool, by_output: bool) -> None:
        super().__init__()
        self.stride, self.reverse, self.by_output = stride, reverse, by_output

    def forward(self, x: Array) -> Array:
        (examples, *shape), stride = as_image(x).shape, self.stride
        result_shape = reorganized(shape, stride, self.reverse)
        channels, height, width = result_shape if self.by_output else shape
        depth = channels // stride**2
        if self.reverse:
            moved = x.reshape(examples, stride, stride, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
        else:
            moved = x.reshape(examples, depth, height, stride, width, stride).transpose(0, 3, 5, 1, 2, 4)
        return moved.reshape(examples, *result_shape)


def reorganized(shape: Sequence[int], stride: int, reverse: bool) -> tuple[int, int, int]:
    channels, height, width = shape
    if reverse:
        return channels // stride**2, height * stride, width * stride
    return channels * stride**2, height // stride, width // stride


class ExtraZeros(Layer):
    """`reorg` with `extra`: the flat input, and then some zeros. In Go, one stands for passing."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, x: Array) -> Array:
        return ops.pad(as_flat(x), [(0, 0), (0, self.count)])


class Gate(Layer):
    """`sam` and `scale_channels`: an earlier output times the last, which may be one number for a channel or place."""

    def __init__(self, activation: str) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, factors: Array, x: Array) -> Array:
        return ACTIVATIONS[self.activation](channels_first(channels_last(factors) * channels_last(x)))


class Route(Layer):
    """One of `groups` runs of channels from each input, joined."""

    def __init__(self, groups: int, group: int) -> None:
        super().__init__()
        self.groups, self.group = groups, group

    def forward(self, *inputs: Array) -> Array:
        runs = [ops.split(channels_last(x), self.groups, axis=-1)[self.group] for x in inputs]
        return channels_first(ops.concat(runs, axis=-1))


class Shortcut(Layer):
    """Adds other inputs to the first. Where shapes differ, the larger image is sampled, and extra channels are left."""

    def __init__(self, alpha: float, beta: float, activation: str) -> None:
        super().__init__()
        self.alpha, self.beta, self.activation = alpha, beta, activation

    def forward(self, x: Array, *others: Array) -> Array:
        x = channels_last(x)
        for other in others:
            x = self._add(x, channels_last(other))
        return ACTIVATIONS[self.activation](channels_first(x))

    def _add(self, x: Array, other: Array) -> Array:
        if x.shape == other.shape:
            return self.alpha * x + self.beta * other
        _, height, width, channels = map(min, x.shape, other.shape)

        def sampled(image: Array) -> Array:
            step = image.shape[2] // width
            return image[:, : height * step : step, : width * step : step, :channels]

        result = x.copy()
        sampled(result)[...] = self.alpha * sampled(x) + self.beta * sampled(other)
        return result
