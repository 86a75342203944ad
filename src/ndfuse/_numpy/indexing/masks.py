"""Work under one mask that needs no search for its positions, because it is a `where` over the whole array."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING, from_node, layout_of, pending_node, small_host, to_node, with_layout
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
from ndfuse._numpy.calls.library import find_positions
from ndfuse._numpy.creation.conversion import astype
from ndfuse._numpy.indexing.keys import Key

# A mask that holds for less than this share of the elements is quicker to follow than to blend with.
_SPARSE_SHARE = 1 / 32

_last_count = [(-1, 0)]  # with the serial number of its node


def only_mask(key: Key) -> Array | None:
    """The key's one array, if that is a mask with the shape of its axes."""
    (array, axes, _), *others = key.arrays
    fits = array.dtype == BOOL and array.shape == key.layout.permuted(axes).shape
    return array if fits and not others else None


def _count(mask: Array, node: Node) -> int:
    """A statement often reads several arrays under one mask. A transform must see each count all the same."""
    serial, count = _last_count[0]
    if serial != node.serial or current_mode().recorders:
        count = int(find_positions("count", lambda host: (np.count_nonzero(host),), mask)[0])
        _last_count[0] = node.serial, count
    return count


def read_dense(x: Array, mask: Array) -> Array | None:
    """`x[mask]` for a mask of the same shape, or None if it picks few elements.

    Only the count is found now. If the result is just written back under the mask, nobody looks for the positions.
    """
    node = to_node(mask)
    count = _count(mask, node)
    if count < max(current_mode().eager_below, _SPARSE_SHARE * mask.size, 1):
        return None
    positions = bind(TRUE_POSITIONS, (node,), count)
    return from_node(bind(GATHER, (to_node(x), positions), Layout((count,), (0,))))


def _same(a: Node, b: Node) -> bool:
    return a is b or (a.primitive is b.primitive is VIEW and a.params == b.params and a.inputs == b.inputs != ())


def _reads_under(node: Node, mask: Node) -> bool:
    """Whether a pending node is what `read_dense` makes for this mask."""
    positions = node.inputs[-1]
    is_read = node.primitive is GATHER and positions.primitive is TRUE_POSITIONS and positions.data is None
    return is_read and _same(positions.inputs[0], mask)


def _unpacked(packed: Node, mask: Node) -> Node | None:
    """Elementwise work on reads under a mask, done on the whole arrays instead. None if it is anything else."""
    found, stack = {packed}, [packed]
    while stack:
        node = stack.pop()
        if not node.inputs:
            return None
        if isinstance(node.primitive, Elementwise):
            operands = {x for x in node.inputs if x.shape} - found
            found |= operands
            stack += operands
        elif not _reads_under(node, mask):
            return None
    # What a mask leaves out is often infinite or outside a domain, and would spoil derivatives. Counters are safe.
    is_counter = all(node.dtype.kind in "iu" and node.primitive in (GATHER, ADD, SUBTRACT) for node in found)
    whole: dict[Node, Node] = {}
    for node in sorted(found, key=attrgetter("serial")):
        if node.primitive is GATHER:
            base = node.inputs[0]
            whole[node] = base if is_counter else bind(WHERE, (mask, base, nodes.number(1, node.dtype)))
        else:
            whole[node] = bind(node.primitive, tuple(whole.get(x, x) for x in node.inputs), *node.params)
    return whole[packed]


def _spread_value(key: Key, mask: Array, value: Array) -> Array | None:
    """The value as an array that broadcasts to the key's layout, if it can be had without the mask's positions."""
    sliced, place = key.sliced_axes, key.place
    if not sliced and value.ndim == 1 and pending_node(value) is not None:
        node = _unpacked(to_node(value), to_node(mask))
        if node is not None:
            return from_node(node)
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
    known = small_host(mask, current_mode().eager_below)
    if key.layout.may_overlap or (known is not None and np.count_nonzero(known) < _SPARSE_SHARE * mask.size):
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
