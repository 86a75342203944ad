"""Attention: each query takes a mean of the values, weighted by how well it matches their keys."""

from __future__ import annotations

import math
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import DTypeError, ShapeError
from ndfuse._core.shapes import broadcast
from ndfuse._transforms.autodiff.custom_rules import custom_jvp
from ndfuse.nn._arguments import floating
from ndfuse.nn.functional._dropout import dropout
from ndfuse.nn.functional._softmax import softmax

_CALL = "scaled_dot_product_attention"


def score_offsets(call: str, mask: Any, like: Array, *, true_hides: bool) -> Array:
    """A mask as what it adds to the scores, in their dtype. One of floats is that already."""
    given = ops.asarray(mask)
    if given.dtype == dtypes.BOOL:
        return ops.where(given if true_hides else ~given, like.dtype.type(-math.inf), like.dtype.type(0))
    if not dtypes.is_floating(given.dtype):
        raise DTypeError(f"{call}: a mask must be boolean or floating point, not {given.dtype}")
    return ops.astype(given, like.dtype, copy=False)


def attention_weights(
    products: Array, width: int, offsets: Array | None, is_causal: bool, scale: float | None = None
) -> Array:
    """The share of each key in each query's result, from `query @ key.mT`. A query that may see no key gets zeros."""
    scores = products * (1 / math.sqrt(width or 1) if scale is None else scale)
    visible = ops.tri(scores.shape[-2], scores.shape[-1], dtype=dtypes.BOOL) if is_causal else None
    if not scores.size:
        return scores
    if offsets is None:
        return softmax(scores if visible is None else ops.where(visible, scores, -math.inf), -1)
    offsets = ops.atleast_1d(offsets) if visible is None else ops.where(visible, offsets, -math.inf)
    is_blind = ops.all(offsets == -math.inf, axis=-1, keepdims=True)
    return ops.where(is_blind, 0, softmax(scores + ops.where(is_blind, 0, offsets), -1))


_with_rounded_derivative = custom_jvp(lambda x, half: x, nondiff_argnums=(1,))


@_with_rounded_derivative.defjvp
def _round_derivative(half: DType, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _with_rounded_derivative(primals[0], half), tangents[0].astype(half).astype(primals[0].dtype)


def _shared_among_heads(x: Array, query: Array) -> Array:
    if min(x.ndim, query.ndim) < 3 or not x.shape[-3] or query.shape[-3] % x.shape[-3]:
        raise ShapeError(f"{_CALL}: with enable_gqa, the heads of {x.shape} must divide the query's, {query.shape}")
    return ops.repeat(x, query.shape[-3] // x.shape[-3], axis=-3)


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return broadcast(shapes, _CALL)
    except ValueError:
        return None


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """`softmax(query @ key.mT * scale + mask) @ value`, for shapes `(..., L, E)`, `(..., S, E)` and `(..., S, V)`.

    A boolean mask is true where a query may see a key. With `is_causal`, query `i` sees only keys up to `i`. With
    `enable_gqa`, the key and value may have fewer heads, on axis -3, than the query. `scale` defaults to `E**-0.5`.
    """
    q, k, v = (floating(_CALL, x, name) for x, name in ((query, "query"), (key, "key"), (value, "value")))
    stored = k, v
    if enable_gqa:
        k, v = _shared_among_heads(k, q), _shared_among_heads(v, q)
    batch = _broadcast(*(x.shape[:-2] for x in (q, k, v)))
    if batch is None or min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(f"{_CALL}: the query {q.shape}, key {k.shape} and value {v.shape} do not fit each other")
    dtype, scores = ops.result_type(q, k, v), (*batch, q.shape[-2], k.shape[-2])
    q, k = (ops.astype(x, dtypes.compute_dtype(dtype), copy=False) for x in (q, k))
    offsets = None if attn_mask is None else score_offsets(_CALL, attn_mask, q, true_hides=False)
    if offsets is not None and _broadcast(offsets.shape, scores) != scores:
        raise ShapeError(f"{_CALL}: the mask {offsets.shape} does not broadcast to the scores' shape, {scores}")
    result = (*batch, q.shape[-2], v.shape[-1])
    is_one_token = enable_gqa and q.shape[-2] == 1 and not is_causal and stored[0].shape[-3] == stored[1].shape[-3]
    if is_one_token and (offsets is None or offsets.shape[-3:-2] in ((), (1,))):
        # The heads that share keys become the rows of one query, so that a cache is read once and never copied.
        k, v = ops.astype(stored[0], q.dtype, copy=False), stored[1]
        q = ops.reshape(q, (*q.shape[:-3], k.shape[-3], q.shape[-3] // k.shape[-3], q.shape[-1]))
    # Tensor cores take only half floats, so there the weights and the scores' gradient are rounded before their
    # products. The scores, the softmax and every sum stay in float32.
    rounds = dtype in dtypes.HALF and q.device.backend == "cuda"
    products = _with_rounded_derivative(q @ k.mT, dtype) if rounds else q @ k.mT
    weights = dropout(attention_weights(products, q.shape[-1], offsets, is_causal, scale), dropout_p)
    weights, v = (ops.astype(x, dtype if rounds else q.dtype, copy=False) for x in (weights, v))
    mixed = weights @ v
    return ops.astype(mixed if mixed.shape == result else ops.reshape(mixed, result), dtype, copy=False)
