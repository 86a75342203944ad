"""The tangents or cotangents that a pass has found so far, and the cheapest way to add to each."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ndfuse._array.cell import leaf
from ndfuse._core import dtypes
from ndfuse._core.devices import CPU
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, keeper
from ndfuse._ir.node import ABSTRACT, Node
from ndfuse._ir.primitive import Primitive
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.indirect import GATHER
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.rules.regions import sum_into_base
from ndfuse._runtime.evaluate import evaluate

_SHORTEST_STRETCH, _LONGEST_STRETCH = 16, 512  # the operations between two evaluations in a paced pass
_SMALL_SHARE = 8  # a read that is this many times smaller than its base adds to the base's cotangent in place
_MAX_SCATTERED = 1024  # elements of a read, past which a scatter is slower than a write of its own
_THICKEST = 32  # rows of a product that gains by waiting for others
_MAX_THIN_ROWS = 256  # that wait for one product, which by then runs at full speed


class ThinProduct:
    """A cotangent `left.mT @ right` of few `rows`, for a matrix of this `shape`: a value itself, or a `view` of it.

    A loop over vectors would make and add a whole matrix in each turn. Stacked, their factors need one product.
    """

    __slots__ = ("rows", "shape", "view")

    def __init__(self, shape: Shape, rows: int, view: Layout | None) -> None:
        self.shape, self.rows, self.view = shape, rows, view


class _ThinSum:
    """The `factors` of thin products for one matrix, as keepers."""

    __slots__ = ("factors", "rows", "shape")

    def __init__(self, shape: Shape) -> None:
        self.shape, self.rows = shape, 0
        self.factors: list[Node] = []

    def total(self, is_turned: bool) -> Node:
        """It is made in the order of a transposed view's base, which is where it goes next."""
        left, right = self._stacked(0), self._stacked(1)
        if is_turned:
            return nodes.matrix_transpose(nodes.matmul(nodes.matrix_transpose(right), left))
        return nodes.matmul(nodes.matrix_transpose(left), right)

    def _stacked(self, side: int) -> Node:
        parts, width = [kept.inputs[side] for kept in self.factors], self.shape[side - 2]
        if len(self.shape) > 2:
            return nodes.concat(parts, len(self.shape) - 2)
        if len({x.shape[1:] for x in parts}) > 1:
            parts = [nodes.reshape(x, (x.size // width, width)) for x in parts]
        return nodes.reshape(nodes.concat(parts, 0), (self.rows, width))


class _SmallReads:
    """The cotangents of views of one base that differ only in their offsets, as rows do. One scatter adds them all."""

    __slots__ = ("amounts", "layout", "offsets")

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.offsets: list[int] = []
        self.amounts: list[Node] = []  # keepers

    def added_to(self, total: Node | None, base: Node) -> Node:
        (shape, strides, _), count = self.layout, len(self.offsets)
        amounts = [kept.inputs[0] for kept in self.amounts]
        if total is None:
            if count == 1:  # this fuses, where a scatter would have to be stored
                return sum_into_base(amounts[0], self.layout, base.shape)
            total = nodes.full(base.shape, 0, base.dtype)
        if not shape:
            amounts = [nodes.reshape(x, (1,)) for x in amounts]
        offsets = leaf(np.array(self.offsets, dtypes.INT64).reshape((count,) + (1,) * len(shape)).copy())
        layout = Layout((count, *shape), (0, *strides))
        return nodes.scatter(total, nodes.reshape(nodes.concat(amounts, 0), layout.shape), offsets, layout, ADD)


def is_small_read(part: Node, base: Node) -> bool:
    return bool(_SMALL_SHARE * part.size < base.size)


def is_thin(product: Node, matrix: Node, side: int) -> bool:
    """Whether the factors of a matrix's cotangent are much smaller than it is."""
    rows, columns = matrix.shape[-2:]
    thickness = product.shape[-1 - side]
    return bool(0 < thickness <= _THICKEST and 2 * thickness * (rows + columns) <= rows * columns)


class Derivatives:
    """They are kept readable, since a rule may evaluate. The pass `is_dynamic` if no graph is being kept of it."""

    def __init__(self, active: set[Node], is_dynamic: bool = False) -> None:
        self._active, self._is_dynamic = active, is_dynamic
        self._reads: dict[Node, _SmallReads] = {}
        self._keepers: dict[Node, Node] = {}
        self._thin: dict[Node, dict[Layout | None, _ThinSum]] = {}
        self._fresh: list[Node] = []  # the keepers that have joined those since the last evaluation
        self._stretch = 0
        self._last_stop: object = None

    def get(self, x: Node) -> Node | None:
        if x in self._thin:
            for view, products in self._thin.pop(x).items():
                self._add_products(x, view, products)
        if x in self._reads:
            self._add_reads(x)
        return self._so_far(x)

    def _so_far(self, x: Node) -> Node | None:
        kept = self._keepers.get(x)
        return None if kept is None else kept.inputs[0]

    def add(self, values: Sequence[Node], amounts: Sequence[Node | None]) -> None:
        for k in range(len(values)):
            amount = amounts[k]
            if amount is not None and values[k] in self._active:
                self.add_to(values[k], amount)

    def add_to(self, x: Node, amount: Node) -> None:
        total = self._so_far(x)
        self._keepers[x] = keeper((amount if total is None else bind(ADD, (total, amount)),))

    def add_small_read(self, primitive: Primitive, inputs: tuple[Node, ...], layout: Any, amount: Node) -> bool:
        """Add in place, if a view or gather is small. A loop over `x[i]` would else add a whole array each turn."""
        base = inputs[0]
        if not is_small_read(amount, base):
            return False
        if primitive is VIEW and self._is_dynamic and base.device is CPU and self._joins_reads(base, layout, amount):
            return True
        total = self._so_far(base)
        if total is None:
            return False
        if primitive is VIEW and not layout.may_overlap:
            total = nodes.update(total, nodes.view(total, layout) + amount, layout)
        elif primitive is GATHER and total.dtype not in dtypes.HALF:
            total = nodes.scatter(total, amount, inputs[1], layout, ADD)
        else:
            return False
        self._keepers[base] = keeper((total,))
        return True

    def _joins_reads(self, base: Node, layout: Layout, amount: Node) -> bool:
        if not 0 < amount.size <= _MAX_SCATTERED or amount.dtype in dtypes.HALF:
            return False
        reads = self._reads.get(base)
        if reads is None:
            reads = self._reads[base] = _SmallReads(layout)
        elif reads.layout[0] != layout[0] or reads.layout[1] != layout[1]:
            return False
        reads.offsets.append(layout[2])
        reads.amounts.append(keeper((amount,)))
        self._fresh.append(reads.amounts[-1])
        if len(reads.offsets) >= _MAX_THIN_ROWS:
            self._add_reads(base)
        return True

    def _add_reads(self, base: Node) -> None:
        reads = self._reads.pop(base)
        self._keepers[base] = keeper((reads.added_to(self._so_far(base), base),))

    def add_thin(self, x: Node, product: ThinProduct, left: Node, right: Node) -> None:
        """A factor of a single matrix may have any shape that reshapes to its rows."""
        self._fresh.append(keeper((left, right)))
        self._join(x, product.view, product.shape, product.rows, self._fresh[-1:])

    def pass_to_base(self, view: Node, base: Node, layout: Layout) -> None:
        """Let the thin products of a view meet those of equal views, such as the `w.T` of every turn."""
        groups = self._thin.get(view)
        products = None if groups is None else groups.pop(None, None)
        if products is not None:
            self._join(base, layout, products.shape, products.rows, products.factors)

    def take_thin(self, x: Node) -> list[tuple[ThinProduct, Node, Node]]:
        """Those that wait, which are then no part of the cotangent."""
        return [
            (ThinProduct(products.shape, left.size * products.shape[-1] // prod(products.shape), view), left, right)
            for view, products in self._thin.pop(x, {}).items()
            for left, right in [kept.inputs for kept in products.factors]
        ]

    def _join(self, x: Node, view: Layout | None, shape: Shape, rows: int, factors: list[Node]) -> None:
        groups = self._thin.get(x)
        if groups is None:
            groups = self._thin[x] = {}
        products = groups.get(view)
        if products is None:
            products = groups[view] = _ThinSum(shape)
        products.factors += factors
        products.rows += rows
        if products.rows >= _MAX_THIN_ROWS:
            self._add_products(x, view, groups.pop(view))

    def _add_products(self, x: Node, view: Layout | None, products: _ThinSum) -> None:
        total = products.total(view is not None and view.strides[-2] == 1 < view.strides[-1])
        self.add_to(x, total if view is None else sum_into_base(total, view, x.shape))

    def drop(self, x: Node) -> None:
        self._keepers.pop(x, None)

    def pace(self, kind: object, result: Node, length: int) -> None:
        """Evaluate now and then, where the function itself was evaluated. The stretches of a loop then share a plan."""
        self._stretch += length
        fits = result.data is not None and (self._last_stop is None or self._last_stop is kind)
        if self._stretch >= (_SHORTEST_STRETCH if fits else _LONGEST_STRETCH):
            self._stretch, self._last_stop = 0, kind if fits else None
            amounts = [kept.inputs[-1] for kept in [*self._keepers.values(), *self._fresh]]
            self._fresh = []
            evaluate([x for x in amounts if x.depth < ABSTRACT])
