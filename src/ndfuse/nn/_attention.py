"""`MultiheadAttention`."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse.nn import functional, init
from ndfuse.nn._arguments import floating, shaped
from ndfuse.nn._linear import Linear
from ndfuse.nn._module import Module
from ndfuse.nn._parameter import new_parameter
from ndfuse.nn.functional._attention import attention_weights, score_offsets

_CALL = "MultiheadAttention"


class MultiheadAttention(Module):
    """Projects queries, keys and values, lets each of `num_heads` slices attend on its own, and projects the results.

    `add_bias_kv` appends a learnt key and value to every sequence, and `add_zero_attn` a key and value of zeros.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise ArgumentError(f"{_CALL}: embed_dim, {embed_dim}, must be a multiple of num_heads, {num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = embed_dim if kdim is None else kdim, embed_dim if vdim is None else vdim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        for name, shape, is_wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_packed),
            ("q_proj_weight", (embed_dim, embed_dim), not is_packed),
            ("k_proj_weight", (embed_dim, self.kdim), not is_packed),
            ("v_proj_weight", (embed_dim, self.vdim), not is_packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, new_parameter(shape, device, dtype) if is_wanted else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for x in self.parameters(recurse=False):
            {1: init.zeros_, 2: init.xavier_uniform_, 3: init.xavier_normal_}[x.ndim](x)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]:
        """The result, and the weights `(batch, L, S)`, which have an axis of heads unless `average_attn_weights`.

        A boolean mask is true where a key is hidden. `key_padding_mask` is `(batch, S)`, and `attn_mask` is `(L, S)`
        or `(batch * num_heads, L, S)`. `is_causal` stands in for a causal `attn_mask`, if none is given.
        """
        q, k, v = map(self._heads, self._projected(query, key, value))
        if q.shape[:-2] != k.shape[:-2] or k.shape != v.shape:
            raise ShapeError(f"{_CALL}: the batches must agree, and the key and value must be equally long")
        if is_causal and attn_mask is None:
            attn_mask = ~ops.tri(q.shape[-2], k.shape[-2], dtype=bool)
        offsets, own_keys = self._offsets(attn_mask, key_padding_mask, q, k.shape[-2]), k.shape[-2]
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        if offsets is not None and k.shape[-2] > own_keys:
            offsets = ops.pad(offsets, [(0, 0)] * (offsets.ndim - 1) + [(0, k.shape[-2] - own_keys)])
        weights = attention_weights(q @ k.mT, q.shape[-1], offsets, False)
        weights = functional.dropout(weights, self.dropout, self.training)
        joined = ops.moveaxis(weights @ v, -2, self._sequence_axis(q.ndim - 1))
        output = self.out_proj(ops.reshape(joined, (*joined.shape[:-2], self.embed_dim)))
        if not need_weights:
            return output, None
        return output, ops.mean(weights, axis=-3) if average_attn_weights else weights

    def _sequence_axis(self, rank: int) -> int:
        return int(self.batch_first and rank == 3)

    def _projected(self, *given: Any) -> list[Array]:
        inputs = [floating(_CALL, x, name) for x, name in zip(given, ("query", "key", "value"), strict=True)]
        widths, shapes = [self.embed_dim, self.kdim, self.vdim], [x.shape for x in inputs]
        if {x.ndim for x in inputs} not in ({2}, {3}) or [shape[-1] for shape in shapes] != widths:
            raise ShapeError(f"{_CALL}: query, key and value need 2 or 3 axes that end in {widths}, not {shapes}")
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and given[0] is given[1] is given[2]:
            return list(ops.split(functional.linear(inputs[0], packed, bias), 3, axis=-1))
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if packed is None else ops.split(packed, 3)
        return list(map(functional.linear, inputs, weights, [None] * 3 if bias is None else ops.split(bias, 3)))

    def _heads(self, x: Array) -> Array:
        """As `(batch, heads, length, head_dim)`, or without the batch."""
        sliced = ops.reshape(x, (*x.shape[:-1], self.num_heads, self.head_dim))
        return ops.moveaxis(sliced, self._sequence_axis(x.ndim), -2)

    def _extended(self, x: Array, bias: Array | None) -> Array:
        """Keys or values, followed by those that the options add."""
        shape = *x.shape[:-2], 1, self.head_dim
        extra = [] if bias is None else [ops.broadcast_to(ops.reshape(bias, shape[-3:]), shape)]
        extra += [ops.zeros(shape, x.dtype)] if self.add_zero_attn else []
        return ops.concat([x, *extra], axis=-2) if extra else x

    def _offsets(self, attn_mask: Any, key_padding_mask: Any, q: Array, keys: int) -> Array | None:
        """What the masks add to the scores."""
        batch, scores, total = q.shape[:-3], (q.shape[-2], keys), None
        if attn_mask is not None:
            total = score_offsets(_CALL, attn_mask, q, true_hides=True)
            stack = ((batch[0] if batch else 1) * self.num_heads,) if total.ndim == 3 else ()
            shaped(_CALL, "attn_mask", total, (*stack, *scores))
            total = ops.reshape(total, (*q.shape[:-2], *scores)) if stack else total
        if key_padding_mask is not None:
            padding = shaped(_CALL, "key_padding_mask", key_padding_mask, (*batch, keys))
            padding = score_offsets(_CALL, padding, q, true_hides=True)[..., None, None, :]
            total = padding if total is None else total + padding
        return total
