"""`Embedding`, a table of trained vectors."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse._core.errors import ShapeError
from ndfuse.nn import functional, init
from ndfuse.nn._arguments import padding_row
from ndfuse.nn._module import Module
from ndfuse.nn._parameter import Parameter, new_parameter


class Embedding(Module):
    """A vector for each integer below `num_embeddings`. That of `padding_idx` starts at zero and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row("Embedding", padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.weight = new_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Any,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
    ) -> Embedding:
        """An embedding with a copy of a table."""
        table = Parameter(embeddings, not freeze)
        if table.ndim != 2:
            raise ShapeError(f"Embedding.from_pretrained: expected a matrix, but got the shape {table.shape}")
        layer = cls(table.shape[0], table.shape[1], padding_idx, max_norm, norm_type)
        layer.weight = table
        return layer

    def reset_parameters(self) -> None:
        """Draw the vectors anew, from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0

    def forward(self, input: Any) -> Array:
        return functional.embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type)
