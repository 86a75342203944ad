"""Softmax, normalisation and dropout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ndfuse import _numpy as ops
from ndfuse._export.imported.operators.reductions import log_total
from ndfuse._export.imported.operators.shapes import flatten, padded
from ndfuse._export.imported.operators.table import Tensor, along, cast, only, operator, widened
from ndfuse._transforms.autodiff.gradients import as_constant


def _over_classes(formula: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def layer(x: Tensor, *, axis: int | None = None, version: int) -> Tensor:
        axis = normalize_axis_index((1 if version < 13 else -1) if axis is None else axis, x.ndim)
        if not x.size:
            return x
        if version < 13 and axis < x.ndim - 1:  # all the axes from that one on counted as one
            return layer(flatten(x, axis), version=13).reshape(x.shape)
        return cast(formula(widened(x), axis), x.dtype)

    return layer


def _below_peak(x: Tensor, axis: int) -> Tensor:
    return x - as_constant(ops.max(x, axis, keepdims=True))


@operator("Softmax")
@_over_classes
def softmax(x: Tensor, axis: int) -> Tensor:
    powers = ops.exp(_below_peak(x, axis))
    return powers * (1 / ops.sum(powers, axis, keepdims=True))


@operator("LogSoftmax")
@_over_classes
def log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = _below_peak(x, axis)
    return shifted - log_total(shifted, axis)


@operator("Hardmax")
@_over_classes
def hardmax(x: Tensor, axis: int) -> Tensor:
    return ops.argmax(x, axis, keepdims=True) == along(ops.arange(x.shape[axis]), axis, x.ndim)


def _moments(x: Tensor, axes: Any) -> tuple[Tensor, Tensor]:
    mean = ops.mean(x, tuple(axes), keepdims=True)
    return mean, ops.mean(ops.square(x - mean), tuple(axes), keepdims=True)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = widened(x)
    mean, variance = _moments(wide, range(normalize_axis_index(axis, x.ndim), x.ndim))
    factor = 1 / ops.sqrt(variance + epsilon)
    result = cast((wide - mean) * factor, x.dtype) * scale
    stashed = np.float32 if stash_type == 1 else wide.dtype
    return result if bias is None else result + bias, cast(mean, stashed), cast(factor, stashed)


def _normalized(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    factor = along(widened(scale), 1, x.ndim) / ops.sqrt(variance + epsilon)
    return cast((widened(x) - mean) * factor + along(widened(bias), 1, x.ndim), x.dtype)


@operator("BatchNormalization", untrained="mean variance")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
    outputs: int,
) -> Tensor:
    if not (spatial and is_test) or (outputs > 1 and not training_mode):
        raise ValueError("ndfuse lacks this form of it, which opset 14 dropped")
    if not training_mode:
        return _normalized(x, scale, bias, along(mean, 1, x.ndim), along(widened(variance), 1, x.ndim), epsilon)
    moments = _moments(widened(x), [0, *range(2, x.ndim)])
    pairs = zip((mean, variance), moments, strict=True)
    running = [cast(old * momentum + ops.ravel(new) * (1 - momentum), old.dtype) for old, new in pairs]
    return _normalized(x, scale, bias, *moments, epsilon), *running


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return _normalized(x, scale, bias, *_moments(widened(x), range(2, x.ndim)), epsilon)


@operator("LpNormalization")
def unit_norm(x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    norms = ops.sum(abs(widened(x)) ** p, axis, keepdims=True) ** (1 / p)
    return cast(ops.where(norms == 0, 0, x / norms), x.dtype)


@operator("LRN")
def local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    margins = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    sums = ops.sum(ops.sliding_window_view(padded(ops.square(widened(x)), margins), size, 1), -1)
    return cast(x / (bias + alpha / size * sums) ** beta, x.dtype)


@operator("Dropout", read="ratio training_mode")
def dropout(x: Tensor, ratio: Any = None, training_mode: Any = False, seed: int = 0, is_test: int = 1) -> Tensor:
    if (only(training_mode) or not is_test) and only(ratio) != 0:
        raise ValueError(
            "it is in training mode, and ndfuse draws no random numbers for a model; export it for inference"
        )
    return x, ops.ones(x.shape, np.bool)
