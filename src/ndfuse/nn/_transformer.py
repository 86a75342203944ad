"""Transformers: their layers, stacks of those, and an encoder joined to a decoder."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, ClassVar

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError
from ndfuse.nn import functional, init
from ndfuse.nn._arguments import check_choice, floating
from ndfuse.nn._attention import MultiheadAttention
from ndfuse.nn._containers import ModuleList
from ndfuse.nn._dropout import Dropout
from ndfuse.nn._linear import Linear
from ndfuse.nn._module import Module
from ndfuse.nn._normalization import LayerNorm
from ndfuse.nn._parameter import filled

Block = Callable[[Array], Array]


class _Layer(Module):
    """Blocks of attention, then a feed-forward one. Each is added to its input, with a layer norm before or after."""

    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared))
        self.linear1, self.dropout = Linear(d_model, dim_feedforward, **shared), Dropout(dropout)
        self.linear2, self.norm_first = Linear(dim_feedforward, d_model, **shared), norm_first
        for number in range(1, len(self._attentions) + 2):
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **shared))
            self.add_module(f"dropout{number}", Dropout(dropout))
        if not callable(activation):
            check_choice(type(self).__name__, "activation", activation, ("relu", "gelu"))
        self.activation = activation if callable(activation) else getattr(functional, activation)

    def _feed_forward(self, x: Array) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _through(self, input: Any, attentions: Sequence[Block]) -> Array:
        x = floating(type(self).__name__, input)
        for number, block in enumerate([*attentions, self._feed_forward], 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x


def _attending(attention: Module, memory: Any, mask: Any, padding: Any, is_causal: bool | None) -> Block:
    """A block that attends to a memory, or if that is None, to its own input."""

    def block(x: Array) -> Any:
        source = x if memory is None else memory
        return attention(x, source, source, padding, False, mask, is_causal=bool(is_causal))[0]

    return block


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward network. `activation` is "relu", "gelu" or a function."""

    _attentions = ("self_attn",)

    def forward(
        self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool | None = False
    ) -> Array:
        """The masks are as for `MultiheadAttention`."""
        return self._through(src, [_attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)])


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to an encoder's output, and a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool | None = False,
        memory_is_causal: bool = False,
    ) -> Array:
        """The masks are as for `MultiheadAttention`."""
        memory = floating("TransformerDecoderLayer", memory, "memory")
        to_itself = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        to_memory = _attending(self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        return self._through(tgt, [to_itself, to_memory])


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        if num_layers <= 0:
            raise ArgumentError(f"{type(self).__name__}: num_layers must be positive, not {num_layers}")
        self.layers = ModuleList([deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Any, *arguments: Any, **options: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *arguments, **options)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a layer, one after another, and then perhaps a norm. The last two options change nothing."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool | None = None
    ) -> Any:
        return self._through(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=is_causal)


class TransformerDecoder(_Stack):
    """Copies of a layer, one after another, and then perhaps a norm."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Any, memory: Any, *masks: Any, **named_masks: Any) -> Any:
        """The arguments are those of `TransformerDecoderLayer`."""
        return self._through(tgt, memory, *masks, **named_masks)


class Transformer(Module):
    """An encoder, and a decoder that attends to its output. Each ends in a layer norm."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        options = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first
        for name, stack, layer, count, custom in (
            ("encoder", TransformerEncoder, TransformerEncoderLayer, num_encoder_layers, custom_encoder),
            ("decoder", TransformerDecoder, TransformerDecoderLayer, num_decoder_layers, custom_decoder),
        ):
            norm = LayerNorm(d_model, layer_norm_eps, **shared)
            self.add_module(name, stack(layer(*options, **shared), count, norm) if custom is None else custom)
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for x in self.parameters():
            if x.ndim > 1:
                init.xavier_uniform_(x)

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Array:
        """A causal mask of floats: minus infinity above the diagonal, and zero elsewhere."""
        return ops.triu(filled((sz, sz), -math.inf, device, dtype), k=1)
