"""Rules that give a simpler node as an operation is bound. Each says why it changes no result."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ndfuse._core import dtypes
from ndfuse._core.layout import Layout, contiguous
from ndfuse._ir.bind import REWRITES, bind
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Primitive
from ndfuse._ir.primitives.arithmetic import DIVIDE, MULTIPLY, SQRT
from ndfuse._ir.primitives.complex_parts import COMPLEX
from ndfuse._ir.primitives.indirect import GATHER, UPDATE
from ndfuse._ir.primitives.movement import CONCAT, OVERLAY, VIEW, is_box
from ndfuse._ir.primitives.sources import CONSTANT
from ndfuse._ir.primitives.transcendental import POWER

Rule = TypeVar("Rule", bound=Callable[..., Node | None])


def rewrite(primitive: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        REWRITES.setdefault(primitive, []).append(rule)
        return rule

    return register


@rewrite(POWER)
def multiply_out_small_power(x: Node, exponent: Node) -> Node | None:
    """NumPy itself squares, inverts and takes the root for 2, -1 and 0.5.

    Powers up to the fifth are off by at most four roundings, which is within the 4 ULP that `power` promises.
    """
    parts = exponent.inputs if exponent.primitive is COMPLEX else (exponent,)
    if not parts or any(part.primitive is not CONSTANT for part in parts) or x.dtype in dtypes.HALF:
        return None
    value = complex(*(part.params[0] for part in parts))
    if len(parts) == 2 and value not in (1, 2):
        return None
    if value in (2, 3, 4, 5):
        square = bind(MULTIPLY, (x, x))
        even = square if value in (2, 3) else bind(MULTIPLY, (square, square))
        return bind(MULTIPLY, (even, x)) if value in (3, 5) else even
    if value == -1 and dtypes.is_floating(x.dtype):
        return bind(DIVIDE, (nodes.number(1, x.dtype), x))
    return x if value == 1 else bind(SQRT, (x,)) if value == 0.5 else None


@rewrite(VIEW)
def broadcast_number_once(x: Node, layout: Layout) -> Node | None:
    """Every element of a broadcast number is that number, so any view of it is another broadcast."""
    inputs = x.inputs
    if x.primitive is VIEW and inputs and inputs[0].primitive is CONSTANT:
        repeated = nodes.broadcast(inputs[0], layout.shape)
        if repeated is not inputs[0]:  # other devices may share the number itself
            repeated.device = x.device
        return repeated
    return None


@rewrite(GATHER)
def gather_through_reshape(base: Node, offsets: Node, layout: Layout) -> Node | None:
    """Positions are flat, so they mean the same in any shape. A base must be stored, and the reshape would be a copy.

    Only a view that was just made is looked into: a transform may take an older node for a constant or an argument.
    """
    if base.primitive is VIEW and base.inputs and not base.users:
        (source,), (view,) = base.inputs, base.params
        if source.size == base.size and not view.offset and view.is_contiguous:
            return bind(GATHER, (source, offsets), layout)
    return None


def _within_one_of_pairs(x: Node, layout: Layout) -> Layout | None:
    """Even strides over two interleaved parts, as in `z.real`, meet only one of them. This is the layout over it.

    Only pairs that were just made are looked into: a transform may take an older node for a constant or an argument.
    """
    are_pairs = x.primitive is CONCAT and len(x.inputs) == x.shape[-1] == 2 and x.params[0] == len(x.shape) - 1
    if not are_pairs or x.users or any(stride % 2 for stride in layout.strides):
        return None
    return Layout(layout.shape, tuple(stride // 2 for stride in layout.strides), layout.offset // 2)


@rewrite(VIEW)
def view_one_of_pairs(x: Node, layout: Layout) -> Node | None:
    """The other part is never read."""
    inner = _within_one_of_pairs(x, layout)
    return inner and nodes.view(x.inputs[layout.offset % 2], inner)


@rewrite(UPDATE)
def update_one_of_pairs(base: Node, value: Node, layout: Layout) -> Node | None:
    """The other part stays as it is. A write to a whole part then fuses, and is no strided pass of its own."""
    inner = _within_one_of_pairs(base, layout)
    if inner is None or 2 * layout.size < base.size:
        return None
    parts = list(base.inputs)
    parts[layout.offset % 2] = bind(UPDATE, (parts[layout.offset % 2], value), inner)
    return bind(CONCAT, tuple(parts), *base.params)


@rewrite(UPDATE)
def drop_overwritten_base(base: Node, value: Node, layout: Layout) -> Node | None:
    """A write to every position leaves nothing of the base: the result is the value, put in the base's order."""
    if layout.size != base.size or layout.may_overlap:
        return None
    order = sorted(range(len(layout.shape)), key=lambda axis: -abs(layout.strides[axis]))
    source = contiguous(value.shape)
    for axis, stride in enumerate(layout.strides):
        if stride < 0:
            source = source.sliced(axis, slice(None, None, -1))
    return nodes.reshape(nodes.view(value, source.permuted(order)), base.shape)


@rewrite(UPDATE)
def overlay_large_box(base: Node, value: Node, layout: Layout) -> Node | None:
    """OVERLAY is the same function. It visits the whole base, which pays once the box is most of it."""
    if 2 * layout.size > base.size and is_box(layout, base.shape):
        return bind(OVERLAY, (base, value), layout)
    return None
