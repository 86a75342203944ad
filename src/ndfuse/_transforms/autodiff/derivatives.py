"""The tangents or cotangents that a pass has found so far, and the cheapest way to add to each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._array.cell import leaf
from ndfuse._core import dtypes
from ndfuse._core.devices import CPU
from ndfuse._core.layout import Layout
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, keeper
from ndfuse._ir.node import ABSTRACT, Node
from ndfuse._ir.primitive import Primitive
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.primitives.indirect import GATHER
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.rules.regions import sum_into_base
from ndfuse._runtime.evaluate import evaluate

_SHORTEST_STRETCH, _LONGEST_STRETCH = 48, 512  # the equations between two evaluations in a paced pass
_SMALL_SHARE = 1 / 8  # a read of less than this share of its base adds to the base's cotangent in place
_MAX_SCATTERED = 1024  # elements of a read, past which a scatter is slower than a write of its own
_THICKEST = 32  # rows of a product that gains by waiting for others
_MAX_THIN_ROWS = 256  # that wait for one product, which by then runs at full speed


class _ThinProducts:
    """The cotangent that some products send to their operand `side`, which is the same `matrix` in all.

    A loop over vectors would make and add a whole matrix in each turn. Stacked, their factors need one product.
    """

    __slots__ = ("factors", "is_view", "matrix", "rows", "side")

    def __init__(self, matrix: Node, side: int) -> None:
        self.matrix, self.side, self.rows = matrix, side, 0
        self.is_view = False  # whether the sum is for the base of `matrix`
        self.factors: list[Node] = []  # keepers, each of the other operand and the product's cotangent

    def total(self) -> Node:
        partners, cotangents = zip(*[kept.inputs for kept in self.factors], strict=True)
        axis = len(self.matrix.shape) - 1 - self.side
        partner, cotangent = nodes.concat(partners, axis), nodes.concat(cotangents, axis)
        operands = (partner, self.matrix) if self.side else (self.matrix, partner)
        assert MATMUL.transpose is not None
        return MATMUL.transpose(cotangent, operands, self.side)  # type: ignore[no-any-return]


class _SmallReads:
    """The cotangents of views of one base that differ only in their offsets, as rows do. One scatter adds them all."""

    __slots__ = ("amounts", "layout", "offsets")

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.offsets: list[int] = []
        self.amounts: list[Node] = []  # keepers

    def added_to(self, total: Node) -> Node:
        (shape, strides, _), count = self.layout, len(self.offsets)
        amounts = [kept.inputs[0] for kept in self.amounts]
        if not shape:
            amounts = [nodes.reshape(x, (1,)) for x in amounts]
        offsets = leaf(np.array(self.offsets, dtypes.INT64).reshape((count,) + (1,) * len(shape)).copy())
        layout = Layout((count, *shape), (0, *strides))
        return nodes.scatter(total, nodes.reshape(nodes.concat(amounts, 0), layout.shape), offsets, layout, ADD)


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
        self._thin: dict[Node, dict[Any, _ThinProducts]] = {}
        self._fresh: list[Node] = []  # the keepers that have joined those since the last evaluation
        self._stretch = 0
        self._last_stop: Primitive | None = None

    def get(self, x: Node) -> Node | None:
        if x in self._thin:
            for products in self._thin.pop(x).values():
                self._add_products(x, products)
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
        total = self._so_far(inputs[0])
        if total is None or amount.size >= _SMALL_SHARE * total.size:
            return False
        if (
            primitive is VIEW
            and self._is_dynamic
            and total.device is CPU
            and self._joins_reads(inputs[0], layout, amount)
        ):
            return True
        if primitive is VIEW and not layout.may_overlap:
            total = nodes.update(total, nodes.view(total, layout) + amount, layout)
        elif primitive is GATHER and total.dtype not in dtypes.HALF:
            total = nodes.scatter(total, amount, inputs[1], layout, ADD)
        else:
            return False
        self._keepers[inputs[0]] = keeper((total,))
        return True

    def _joins_reads(self, base: Node, layout: Layout, amount: Node) -> bool:
        if not 0 < amount.size <= _MAX_SCATTERED or amount.dtype in dtypes.HALF:
            return False
        reads = self._reads.get(base)
        if reads is None:
            reads = self._reads[base] = _SmallReads(layout)
        elif reads.layout[:2] != layout[:2]:
            return False
        reads.offsets.append(layout.offset)
        reads.amounts.append(keeper((amount,)))
        self._fresh.append(reads.amounts[-1])
        if len(reads.offsets) >= _MAX_THIN_ROWS:
            self._add_reads(base)
        return True

    def _add_reads(self, base: Node) -> None:
        reads = self._reads.pop(base)
        self._keepers[base] = keeper((reads.added_to(self._keepers[base].inputs[0]),))

    def add_thin(self, matrix: Node, side: int, partner: Node, cotangent: Node) -> None:
        products = _ThinProducts(matrix, side)
        products.rows = cotangent.shape[-1 - side]
        products.factors.append(keeper((partner, cotangent)))
        self._fresh += products.factors
        self._join(matrix, side, products)

    def pass_to_base(self, view: Node, base: Node) -> None:
        """Let the thin products of a view meet those of equal views, such as the `w.T` of every turn."""
        groups = self._thin.get(view)
        if groups is not None:
            for side in (0, 1):
                products = groups.pop(side, None)
                if products is not None:
                    products.is_view = True
                    self._join(base, (side, view.params[0]), products)

    def _join(self, x: Node, key: Any, more: _ThinProducts) -> None:
        groups = self._thin.setdefault(x, {})
        products = groups.setdefault(key, more)
        if products is not more:
            products.factors += more.factors
            products.rows += more.rows
        if products.rows >= _MAX_THIN_ROWS:
            self._add_products(x, groups.pop(key))

    def _add_products(self, x: Node, products: _ThinProducts) -> None:
        total = products.total()
        self.add_to(x, sum_into_base(total, products.matrix.params[0], x.shape) if products.is_view else total)

    def drop(self, values: Sequence[Node]) -> None:
        for x in values:
            self._keepers.pop(x, None)

    def pace(self, primitive: Primitive, result: Node) -> None:
        """Evaluate now and then, where the function itself was evaluated. The stretches of a loop then share a plan."""
        self._stretch += 1
        fits = result.data is not None and (self._last_stop is None or self._last_stop is primitive)
        if self._stretch >= (_SHORTEST_STRETCH if fits else _LONGEST_STRETCH):
            self._stretch, self._last_stop = 0, primitive if fits else None
            amounts = [kept.inputs[-1] for kept in [*self._keepers.values(), *self._fresh]]
            self._fresh = []
            evaluate([x for x in amounts if x.depth < ABSTRACT])
