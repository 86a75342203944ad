"""Products of matrices and vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._core import shapes
from ndfuse._core.errors import ShapeError
from ndfuse._graph import nodes
from ndfuse._graph.bind import bind
from ndfuse._graph.primitives.contraction import MATMUL
from ndfuse._ops.broadcasting import common_dtype, deliver
from ndfuse._ops.conversion import astype, operand
from ndfuse._ops.shortcut import shortcut

__all__ = ["matmul"]


@shortcut(np.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Array:
    """The matrix product over the last two axes. A vector counts as a row on the left and a column on the right."""
    a, b = operand(x1), operand(x2)
    if not a.ndim or not b.ndim:
        raise ShapeError(f"matmul: the operands have shapes {a.shape} and {b.shape}, but 0-d ones need * instead")
    dtype = common_dtype((a, b))
    left, right = (
        astype(a[None] if a.ndim == 1 else a, dtype, copy=False),
        astype(b[:, None] if b.ndim == 1 else b, dtype, copy=False),
    )
    if left.shape[-1] != right.shape[-2]:
        hint = " Did you mean x1 @ x2.mT?" if left.shape[-1] == b.shape[-1] else ""
        raise ShapeError(
            f"matmul: x1 {a.shape} has {left.shape[-1]} columns but x2 {b.shape} has {right.shape[-2]} rows.{hint}"
        )
    batch = shapes.broadcast([left.shape[:-2], right.shape[:-2]], "matmul")
    product = bind(MATMUL, tuple(to_node(x, layout_of(x).broadcast(batch + x.shape[-2:])) for x in (left, right)))
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    return deliver(from_node(nodes.reshape(product, shape)), out, "matmul")
