"""Layers that map the last axis linearly."""

from __future__ import annotations

import math
from typing import Any

from ndfuse._array.array import Array
from ndfuse.nn import functional, init
from ndfuse.nn._module import Module
from ndfuse.nn._parameter import new_parameter


class Weighted(Module):
    """A weight and perhaps a bias, both drawn uniformly within `1 / sqrt(fan_in)` of zero."""

    weight: Array
    bias: Array | None

    def __init__(self, weight: Array, bias_shape: tuple[int, ...] | None) -> None:
        self.register_parameter("weight", weight)
        self.register_parameter("bias", bias_shape and new_parameter(bias_shape, weight.device, weight.dtype))
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draw the parameters anew."""
        bound = 1 / math.sqrt(self._fan_in() or math.inf)
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Linear(Weighted):
    """`input @ weight.T + bias`, from `(..., in_features)` to `(..., out_features)`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        super().__init__(new_parameter((out_features, in_features), device, dtype), (out_features,) if bias else None)

    def forward(self, input: Any) -> Array:
        return functional.linear(input, self.weight, self.bias)


class Bilinear(Weighted):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        weight = new_parameter((out_features, in1_features, in2_features), device, dtype)
        super().__init__(weight, (out_features,) if bias else None)

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Any, input2: Any) -> Array:
        return functional.bilinear(input1, input2, self.weight, self.bias)
