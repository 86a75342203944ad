"""Gradient clipping. These take the tree that `nf.grad` gives, where PyTorch's take the parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import become, is_unreached
from ndfuse._array.placement import placed
from ndfuse._array.scalar import Scalar
from ndfuse._core.dtypes import FLOAT32
from ndfuse._core.errors import ArgumentError, DTypeError, NonFiniteError
from ndfuse._transforms import trees
from ndfuse.nn._gradients import distinct_leaves
from ndfuse.nn._parameter import Parameter

__all__ = ["clip_grad_norm_", "clip_grad_value_", "get_total_norm"]


def _as_tree(given: Any) -> Any:
    return list(given) if isinstance(given, Iterator) else given


def _gradients(tree: Any, call: str) -> list[Array]:
    """The leaves that clipping may change. The zeros of an unreached parameter stay as they are."""
    leaves, _ = trees.flatten_leaves(_as_tree(tree))
    for leaf in leaves:
        if isinstance(leaf, Parameter):
            raise DTypeError(f"{call}: it was given a module's parameters; pass their gradients, from nf.grad")
        if not isinstance(leaf, Array):
            raise DTypeError(f"{call}: it writes in place, so it needs ndfuse's arrays, not a {type(leaf).__name__}")
    return list({id(leaf): leaf for leaf in leaves if not is_unreached(leaf)}.values())


def _replace(gradient: Array, value: Array) -> None:
    if isinstance(gradient, Scalar):  # that of a 0-d parameter, which takes no assignment
        become(gradient, ops.array(value, gradient.dtype))
    else:
        gradient[...] = value


@placed
def _norm(arrays: list[Array], order: float) -> Array:
    sizes = [ops.abs(ops.astype(x, ops.promote_types(x.dtype, FLOAT32), copy=False)) for x in arrays if x.size]
    if not sizes:
        return ops.zeros((), FLOAT32)
    if order == math.inf:
        return reduce(ops.maximum, map(ops.max, sizes))
    return reduce(ops.add, (ops.sum(x**order) for x in sizes)) ** (1 / order)


def get_total_norm(tensors: Any, norm_type: float | str = 2.0, error_if_nonfinite: bool = False) -> Array:
    """The norm of all the elements of a tree of arrays. `norm_type` is positive, and may be infinite."""
    if not float(norm_type) > 0:
        raise ArgumentError(f"get_total_norm: norm_type must be positive, not {norm_type!r}")
    counted = distinct_leaves(_as_tree(tensors))
    norm = _norm([trees.as_array(x, "get_total_norm") for x in counted], float(norm_type))
    if error_if_nonfinite and not ops.isfinite(norm):
        raise NonFiniteError(f"get_total_norm: the norm is {norm}, and error_if_nonfinite is set")
    return norm


def clip_grad_norm_(grads: Any, max_norm: Any, norm_type: float | str = 2.0, error_if_nonfinite: bool = False) -> Array:
    """Scale gradients in place until their total norm is at most `max_norm`, and return the norm that they had."""
    tree = _as_tree(grads)
    gradients = _gradients(tree, "clip_grad_norm_")
    norm = get_total_norm(tree, norm_type, error_if_nonfinite)
    scale = ops.minimum(max_norm / (norm + 1e-6), 1)
    for x in gradients:
        _replace(x, x * scale)
    return norm


def clip_grad_value_(grads: Any, clip_value: Any) -> None:
    """Limit each element of the gradients, in place, to within `clip_value` of zero."""
    for x in _gradients(grads, "clip_grad_value_"):
        _replace(x, ops.clip(x, -clip_value, clip_value))
