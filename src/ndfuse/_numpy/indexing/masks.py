"""Work under one mask that needs no search for its positions, because it is a `where` over the whole array."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import (
    WRITING,
    from_host,
    from_node,
    host_of,
    layout_of,
    peek,
    pending_node,
    small_host,
    to_node,
    with_layout,
)
from ndfuse._array.gate import is_small
from ndfuse._array.writing import write
from ndfuse._core import shapes
from ndfuse._core.dtypes import BOOL
from ndfuse._core.layout import Layout, inverse_order
from ndfuse._core.mode import current_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ADD, SUBTRACT
from ndfuse._ir.primitives.comparison import WHERE
from ndfuse._ir.primitives.indirect import GATHER
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sorting import TRUE_POSITIONS
from ndfuse._ir.primitives.sources import ALIAS
from ndfuse._ir.steps import bind_again, primitives_of
from ndfuse._numpy.creation.conversion import astype
from ndfuse._numpy.indexing.keys import Key
from ndfuse._numpy.indexing.searches import SPARSE_SHARE, picks_of


def only_mask(key: Key) -> Array | None:
    """The key's one array, if that is a mask with the shape of its axes."""
    (array, axes, _), *others = key.arrays
    fits = array.dtype == BOOL and array.shape == key.layout.permuted(axes).shape
    return array if fits and not others else None


def read(x: Array, mask: Array) -> Array | None:
    """`x[mask]` for a mask of the same shape, or None if the few elements that it picks need their coordinates.

    Of a dense mask only the count is found now. If the result is just written back under it, that is all.
    """
    picks = picks_of(mask)
    if picks.is_dense:
        return from_node(bind(GATHER, (to_node(x), picks.positions), Layout(picks.positions.shape, (0,))))
    found = picks.positions.data
    if found is not None and is_small(picks.positions.size) and (host := host_of(x)).flags.c_contiguous:
        return from_host(host.take(found.host))
    return None


def _same(a: Node, b: Node) -> bool:
    return a is b or (a.primitive is b.primitive is VIEW and a.params == b.params and a.inputs == b.inputs != ())


def _is_read(node: Node) -> bool:
    """Whether a pending node is what `read` makes for a dense mask."""
    return node.primitive is GATHER and node.inputs[1].primitive is TRUE_POSITIONS and not node.params[0].offset


def _are_positions_of(positions: Node, mask: Array) -> bool:
    """In `x[x > 0] = f(x[x > 0])` the masks are two arrays, which only their values show to be equal."""
    source = next(iter(positions.inputs), None)
    if source is not None and _same(source, to_node(mask)):
        return True
    if current_mode().recorders:
        return False
    if source is None:
        return positions is picks_of(mask).positions
    return source.shape == mask.shape and np.array_equal(peek(from_node(source)), peek(mask))


def _work_on_reads(packed: Node) -> set[Node]:
    """The nodes of elementwise work on reads under masks, with those reads. There are none if it is anything else."""
    found, stack = {packed}, [packed]
    while stack:
        node = stack.pop()
        # An alias may stop a gradient or stand for another's, and would not if it were bound again.
        if node.inputs and all(isinstance(x, Elementwise) and x is not ALIAS for x in primitives_of(node)):
            operands = {x for x in node.inputs if x.shape} - found
            found |= operands
            stack += operands
        elif not (node.inputs and _is_read(node)):
            return set()
    return found


def _unpacked(value: Array, mask: Array) -> Array | None:
    """Elementwise work on reads under a mask, done on the whole arrays instead. None if it is anything else."""
    reads = [node for node in _work_on_reads(to_node(value)) if node.primitive is GATHER]
    searches = {node.inputs[1] for node in reads}
    if any(x.inputs[0].size != mask.size for x in reads) or not all(_are_positions_of(x, mask) for x in searches):
        return None
    packed, condition = to_node(value), to_node(mask)
    found = _work_on_reads(packed)  # again, since a mask that was evaluated may have taken some of the work with it
    if not found:
        return None
    # What a mask leaves out is often infinite or outside a domain, and would spoil derivatives. Counters are safe.
    is_counter = all(
        node.dtype.kind in "iu" and {GATHER, ADD, SUBTRACT}.issuperset(primitives_of(node)) for node in found
    )
    whole: dict[Node, Node] = {}
    for node in sorted(found, key=attrgetter("serial")):
        if node.primitive is GATHER:
            base = nodes.reshape(node.inputs[0], mask.shape)
            whole[node] = base if is_counter else bind(WHERE, (condition, base, nodes.number(1, node.dtype)))
        else:
            whole[node] = bind_again(node, tuple(whole.get(x, x) for x in node.inputs))
    return from_node(whole[packed])


def _spread_value(key: Key, mask: Array, value: Array) -> Array | None:
    """The value as an array that broadcasts to the key's layout, if it can be had without the mask's positions."""
    sliced, place = key.sliced_axes, key.place
    is_packed = not sliced and value.ndim == 1 and pending_node(value) is not None
    if is_packed and (whole := _unpacked(value, mask)) is not None:
        return whole
    wanted = list(key.layout.permuted(sliced).shape)
    wanted.insert(place, 1)
    if not shapes.fits(value.shape, tuple(wanted)):
        return None
    if not value.shape:
        return value
    axes = [*sliced[:place], *key.arrays[0].axes, *sliced[place:]]
    repeated = [*range(place), *[place] * mask.ndim, *range(place + 1, len(wanted))]
    return with_layout(
        value, layout_of(value).broadcast(tuple(wanted)).permuted(repeated).permuted(inverse_order(axes))
    )


def blend(x: Array, key: Key, mask: Array, value: Array) -> bool:
    """Do `x[key] = value` as a `where`, which evaluates nothing, and say whether that was possible and worthwhile."""
    known = small_host(mask)
    if key.layout.may_overlap or (known is not None and np.count_nonzero(known) < SPARSE_SHARE * mask.size):
        return False
    spread = _spread_value(key, mask, value)
    if spread is None:
        return False
    trailing = len(key.layout.shape) - key.arrays[0].axes.stop
    shape, strides, offset = layout_of(mask)
    condition = with_layout(mask, Layout(shape + (1,) * trailing, strides + (0,) * trailing, offset))
    target = with_layout(x, key.layout)
    with WRITING:
        write(target, ops.where(condition, astype(spread, x.dtype, copy=False), target))
    return True
