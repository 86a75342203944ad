"""The activations as layers."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse.nn import functional
from ndfuse.nn._module import Module, settings
from ndfuse.nn._parameter import new_parameter


@settings
class ReLU(Module):
    """`functional.relu`."""

    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.relu(input, self.inplace)


@settings
class ReLU6(Module):
    """`functional.relu6`."""

    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.relu6(input, self.inplace)


@settings
class LeakyReLU(Module):
    """`functional.leaky_relu`."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.leaky_relu(input, self.negative_slope, self.inplace)


@settings
class Threshold(Module):
    """`functional.threshold`."""

    threshold: float
    value: float
    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.threshold(input, self.threshold, self.value, self.inplace)


@settings
class Hardtanh(Module):
    """`functional.hardtanh`."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.hardtanh(input, self.min_val, self.max_val, self.inplace)


@settings
class ELU(Module):
    """`functional.elu`."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.elu(input, self.alpha, self.inplace)


@settings
class CELU(Module):
    """`functional.celu`."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.celu(input, self.alpha, self.inplace)


@settings
class SELU(Module):
    """`functional.selu`."""

    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.selu(input, self.inplace)


class Sigmoid(Module):
    """`functional.sigmoid`."""

    def forward(self, input: Any) -> Array:
        return functional.sigmoid(input)


class Tanh(Module):
    """`functional.tanh`."""

    def forward(self, input: Any) -> Array:
        return functional.tanh(input)


@settings
class GELU(Module):
    """`functional.gelu`."""

    approximate: str = "none"

    def forward(self, input: Any) -> Array:
        return functional.gelu(input, self.approximate)


@settings
class SiLU(Module):
    """`functional.silu`."""

    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.silu(input, self.inplace)


@settings
class Softplus(Module):
    """`functional.softplus`."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, input: Any) -> Array:
        return functional.softplus(input, self.beta, self.threshold)


class LogSigmoid(Module):
    """`functional.logsigmoid`."""

    def forward(self, input: Any) -> Array:
        return functional.logsigmoid(input)


@settings
class Mish(Module):
    """`functional.mish`."""

    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.mish(input, self.inplace)


@settings
class Hardsigmoid(Module):
    """`functional.hardsigmoid`."""

    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.hardsigmoid(input, self.inplace)


@settings
class Hardswish(Module):
    """`functional.hardswish`."""

    inplace: bool = False

    def forward(self, input: Any) -> Array:
        return functional.hardswish(input, self.inplace)


class Softsign(Module):
    """`functional.softsign`."""

    def forward(self, input: Any) -> Array:
        return functional.softsign(input)


class Tanhshrink(Module):
    """`functional.tanhshrink`."""

    def forward(self, input: Any) -> Array:
        return functional.tanhshrink(input)


@settings
class Hardshrink(Module):
    """`functional.hardshrink`."""

    lambd: float = 0.5

    def forward(self, input: Any) -> Array:
        return functional.hardshrink(input, self.lambd)


@settings
class Softshrink(Module):
    """`functional.softshrink`."""

    lambd: float = 0.5

    def forward(self, input: Any) -> Array:
        return functional.softshrink(input, self.lambd)


@settings
class GLU(Module):
    """`functional.glu`."""

    dim: int = -1

    def forward(self, input: Any) -> Array:
        return functional.glu(input, self.dim)


@settings
class Softmax(Module):
    """`functional.softmax`."""

    dim: int | None = None

    def forward(self, input: Any) -> Array:
        return functional.softmax(input, self.dim)


@settings
class Softmin(Module):
    """`functional.softmin`."""

    dim: int | None = None

    def forward(self, input: Any) -> Array:
        return functional.softmin(input, self.dim)


@settings
class LogSoftmax(Module):
    """`functional.log_softmax`."""

    dim: int | None = None

    def forward(self, input: Any) -> Array:
        return functional.log_softmax(input, self.dim)


class PReLU(Module):
    """`functional.prelu`, whose slopes are trained."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = new_parameter((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the slopes to their first value."""
        self.weight[...] = self.init

    def forward(self, input: Any) -> Array:
        return functional.prelu(input, self.weight)
