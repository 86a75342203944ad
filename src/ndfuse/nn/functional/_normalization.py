"""Normalisation over the batch, the channels or the features."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.shapes import as_shape
from ndfuse._transforms.autodiff.gradients import as_constant
from ndfuse.nn._arguments import Sizes, floating, narrowed, shaped, widened
from ndfuse.nn._axes import strided_windows, with_margins
from ndfuse.nn._norms import vector_norm

# Moments are taken about the mean of this share of a batch. That lies within 4 deviations of the batch's own mean.
_PIVOT_SHARE = 16


def _standardized(
    x: Array, axes: tuple[int, ...], eps: float, weight: Any = None, bias: Any = None, sample: Array | None = None
) -> tuple[Array, Array, Array]:
    """The result, the mean and the variance. The weight and bias broadcast against those moments.

    The moments take one pass, about the mean of a sample. No result depends on that pivot, so it is a constant, and
    then the backward pass too has all its sums in one pass.
    """
    pivot = as_constant(ops.mean(x if sample is None else sample, axes))
    shifted = x - ops.expand_dims(pivot, axes)
    offset = ops.mean(shifted, axes)
    variance = ops.mean(shifted * shifted, axes) - offset * offset
    variance = ops.where(variance < 0, 0, variance)
    scale, shift = _scale_and_shift(offset, variance, weight, bias, eps)
    return shifted * ops.expand_dims(scale, axes) + ops.expand_dims(shift, axes), pivot + offset, variance


def _scale_and_shift(mean: Array, variance: Array, weight: Any, bias: Any, eps: float) -> tuple[Array, Array]:
    scale = (1 if weight is None else weight) / ops.sqrt(variance + eps)
    return scale, (0 if bias is None else bias) - mean * scale


def _affine(x: Array, weight: Array | None, bias: Array | None, trailing: int = 0) -> Array:
    """The weight and bias are constant along the last `trailing` axes."""
    spread = (..., *[None] * trailing)
    x = x if weight is None else x * weight[spread]
    return x if bias is None else x + bias[spread]


def _with_channels(call: str, input: Any, least: int = 2) -> Array:
    x = floating(call, input)
    if x.ndim < least:
        raise ShapeError(f"{call}: the input needs at least {least} axes, with the channels second, not {x.shape}")
    return x


def _shaped(call: str, shape: tuple[int, ...], **arrays: Any) -> list[Any]:
    return [x if x is None else shaped(call, name, x, shape) for name, x in arrays.items()]


def _by_running_moments(call: str, x: Array, mean: Any, variance: Any, weight: Any, bias: Any, eps: float) -> Array:
    """One product and one sum for each element, which a convolution before it does as it stores its result."""
    if mean is None or variance is None:
        raise ArgumentError(f"{call}: running_mean and running_var are needed where the input's own are not used")
    mean, variance = _shaped(call, x.shape[1:2], running_mean=mean, running_var=variance)
    return narrowed(_affine(x, *_scale_and_shift(mean, widened(variance), weight, bias, eps), x.ndim - 2), x)


def _by_own_moments(
    call: str, x: Array, per_example: bool, running: Sequence[Any], weight: Any, bias: Any, momentum: Any, eps: float
) -> Array:
    wide, axes = widened(x), (*(() if per_example else (0,)), *range(2, x.ndim))
    count = prod(x.shape[axis] for axis in axes)
    if count == 1:
        raise ShapeError(f"{call}: training needs more than one value per channel, but the input is {x.shape}")
    _shaped(call, x.shape[1:2], running_mean=running[0], running_var=running[1])
    if not x.size:
        return ops.copy(x)
    sample = None if per_example else wide[: -(-len(x) // _PIVOT_SHARE)]
    result, mean, variance = _standardized(wide, axes, eps, weight, bias, sample)
    for kept, moment in zip(running, map(as_constant, (mean, variance * (count / (count - 1)))), strict=True):
        if kept is not None:
            kept[...] = kept + ((ops.mean(moment, 0) if per_example else moment) - kept) * momentum
    return narrowed(result, x)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Standardise each channel: in training by the batch's moments, which are then blended into the running ones."""
    call = "batch_norm"
    x = _with_channels(call, input)
    weight, bias = _shaped(call, x.shape[1:2], weight=weight, bias=bias)
    if training:
        return _by_own_moments(call, x, False, (running_mean, running_var), weight, bias, momentum, eps)
    return _by_running_moments(call, x, running_mean, running_var, weight, bias, eps)


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Array:
    """`batch_norm`, with the moments of each example by itself."""
    call = "instance_norm"
    x = _with_channels(call, input, 3)
    weight, bias = _shaped(call, x.shape[1:2], weight=weight, bias=bias)
    if use_input_stats:
        return _by_own_moments(call, x, True, (running_mean, running_var), weight, bias, momentum, eps)
    return _by_running_moments(call, x, running_mean, running_var, weight, bias, eps)


def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    """Standardise each group of neighbouring channels in each example."""
    call = "group_norm"
    x = _with_channels(call, input)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ShapeError(f"{call}: the input {x.shape} does not have its channels in {num_groups} equal groups")
    groups = ops.reshape(widened(x), (len(x), num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    standard = ops.reshape(_standardized(groups, tuple(range(2, groups.ndim)), eps)[0], x.shape)
    weight, bias = _shaped(call, x.shape[1:2], weight=weight, bias=bias)
    return narrowed(_affine(standard, weight, bias, x.ndim - 2), x)


def _features(call: str, x: Array, normalized_shape: Sizes, **factors: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The last axes, which must have this shape, as must each of the factors that is not None."""
    shape = as_shape(normalized_shape, call)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{call}: the input {x.shape} does not end in the normalized_shape {shape}")
    return tuple(range(-len(shape), 0)), _shaped(call, shape, **factors)


def layer_norm(input: Any, normalized_shape: Sizes, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    """Standardise over the last axes, which have `normalized_shape`."""
    x = floating("layer_norm", input)
    axes, factors = _features("layer_norm", x, normalized_shape, weight=weight, bias=bias)
    return narrowed(_affine(_standardized(widened(x), axes, eps)[0], *factors), x)


def rms_norm(input: Any, normalized_shape: Sizes, weight: Any = None, eps: float | None = None) -> Array:
    """Divide by the root mean square over the last axes. `eps` is by default the precision that it works in."""
    x = floating("rms_norm", input)
    wide, (axes, (weight,)) = widened(x), _features("rms_norm", x, normalized_shape, weight=weight)
    power = ops.mean(wide * wide, axes, keepdims=True) + (float(ops.finfo(wide.dtype).eps) if eps is None else eps)
    return narrowed(_affine(wide * (1 / ops.sqrt(power)), weight, None), x)


def local_response_norm(input: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Array:
    """`x / (k + alpha * power) ** beta`, where `power` is the mean square over `size` neighbouring channels."""
    x = _with_channels("local_response_norm", input, 3)
    if size < 1:
        raise ArgumentError(f"local_response_norm: size must be at least 1, not {size}")
    squares = with_margins(ops.moveaxis(ops.square(widened(x)), 1, -1), [(size // 2, (size - 1) // 2)])
    power = ops.moveaxis(ops.mean(strided_windows(squares, [size], [1], [1]), -1), -1, 1)
    return narrowed(x * (k + alpha * power) ** -beta, x)


def normalize(input: Any, p: float = 2.0, dim: Sizes = 1, eps: float = 1e-12) -> Array:
    """Divide by the `p`-norm over some axes, or by `eps` if that is larger."""
    x = floating("normalize", input)
    length = vector_norm(widened(x), p, dim, keepdims=True)
    return narrowed(x / ops.where(length < eps, eps, length), x)
