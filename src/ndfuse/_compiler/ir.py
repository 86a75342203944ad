"""The loop IR: what one kernel computes, for one element at a time and for no target in particular.

A kernel is a nest of parallel loops around a list of operations and some stores. Operations are not placed in
loops: each belongs wherever the axes that it depends on are bound, and a reduction brings loops of its own.
So the maximum of a row is computed once per row, although it stands in the same list as the work per element.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from ndfuse._core.dtypes import DType
from ndfuse._ir.index import ZERO, Atom, Axis, Index, Lookup, of
from ndfuse._ir.primitive import Elementwise

Kind: TypeAlias = Literal[
    "scalar", "literal", "position", "test", "load", "apply", "reduce", "product", "recall", "scan"
]
_UNINDEXED = "apply", "scalar", "literal"


class Loop(NamedTuple):
    """An axis counts from 0 to the least of its stops."""

    axis: Axis
    stops: tuple[Index, ...]


def loop_over(axis: Axis) -> Loop:
    return Loop(axis, (Index(axis.extent),))


class Op(NamedTuple):
    """One value. `args` are the positions of earlier operations, and a guard is an index that is 0 or 1.

    ========  ==========================================================================================
    scalar    the launch argument that `detail` names
    literal   the number `detail`
    position  `at`, as an int64
    test      whether all `guards` are 1
    load      element `at` of the buffer `detail`; nothing is read, and any value results, if a guard is 0
    apply     `primitive` of `args`, with the parameters `detail`
    reduce    `args[0]` folded with `primitive` over `loops`, in any order; `detail` asks for compensation
    product   the sum over `loops` of the product of two loads; the kernel's loops are its batch, rows and columns
    recall    element `at` of what the reduction `args[0]` kept, which is its own `args[1]` for each turn
    scan      `args[0]` folded with `primitive` up to here along the axis `at`, which is the innermost loop
    ========  ==========================================================================================

    A load, position or test with a `period` takes the innermost parallel loop's counter modulo that.
    """

    kind: Kind
    dtype: DType
    args: tuple[int, ...] = ()
    primitive: Elementwise | None = None
    detail: Any = None
    at: Index = ZERO
    guards: tuple[Index, ...] = ()
    loops: tuple[Loop, ...] = ()
    period: Index = ZERO

    def indexes(self) -> list[Index]:
        indexes = [self.at, *self.guards]
        for loop in self.loops:
            indexes += loop.stops
        return indexes


class Store(NamedTuple):
    """Write a value, combined with what is there if there is a combiner. Stores follow all loads of their turn."""

    buffer: int
    at: Index
    value: int
    combiner: Elementwise | None = None


class Kernel(NamedTuple):
    """If `ordered`, turns may write the same element, so they must run one after another.

    Otherwise a store with a combiner raises a *flag*: it sets one bool, in any turn in which its value is true.
    """

    loops: tuple[Loop, ...]
    ops: tuple[Op, ...]
    stores: tuple[Store, ...]
    ordered: bool = False

    def indexes(self) -> list[Index]:
        own = [index for op in self.ops if op.kind not in _UNINDEXED for index in op.indexes()]
        return own + [store.at for store in self.stores]

    def nests(self) -> list[tuple[Loop, ...]]:
        """The parallel loops, then the loops of each family of reductions."""
        return list(dict.fromkeys([self.loops, *(op.loops for op in self.ops if op.loops)]))

    def carried_axis(self) -> Axis | None:
        return self.loops[-1].axis if any(op.kind == "scan" for op in self.ops) else None

    def product(self) -> Op | None:
        """A kernel has at most one, and then no reduction."""
        return next((op for op in self.ops if op.kind == "product"), None)

    def results(self) -> list[Store]:
        """The stores that are not flags."""
        return [store for store in self.stores if self.ordered or store.combiner is None]

    def reads(self) -> set[int]:
        return {op.detail for op in self.ops if op.kind == "load"}

    def mapped(self, change: Callable[[Index], Index], loops: Callable[[tuple[Loop, ...]], tuple[Loop, ...]]) -> Kernel:
        """The kernel with each index, and each nest of loops, replaced."""
        parallel = loops(self.loops)
        ops = tuple(
            op
            if op.kind in _UNINDEXED
            else op._replace(
                at=ZERO if op.kind in ("test", "reduce") else change(op.at),
                guards=tuple(map(change, op.guards)),
                loops=op.loops and loops(op.loops),
            )
            for op in self.ops
        )
        stores = tuple(store._replace(at=change(store.at)) for store in self.stores)
        return Kernel(parallel, ops, stores, self.ordered)


def operands(op: Op) -> list[int]:
    """The positions of the operations that this one reads, through arguments or through its index."""
    return [*op.args, *looked_up(op.at)] if op.kind == "load" else list(op.args)


def looked_up(index: Index) -> list[int]:
    return [atom.position for atom in index.atoms() if type(atom) is Lookup]


def store_operands(stores: Iterable[Store]) -> list[int]:
    return [position for store in stores for position in (store.value, *looked_up(store.at))]


def axes_of(indexes: Iterable[Index]) -> frozenset[Axis]:
    return frozenset([atom for index in indexes if index.terms for atom in index.atoms() if type(atom) is Axis])


def free_axes(ops: Sequence[Op]) -> list[frozenset[Axis]]:
    """The axes that each operation's value depends on."""
    free: list[frozenset[Axis]] = []
    for op in ops:
        axes = frozenset() if op.kind in _UNINDEXED else axes_of(op.indexes())
        for k in operands(op):
            axes = axes | free[k] if axes else free[k]
        free.append(axes.difference(loop.axis for loop in op.loops) if op.loops else axes)
    return free


def needed(ops: Sequence[Op], roots: Iterable[int], known: Iterable[int] = ()) -> list[int]:
    """In order, the operations that must run to get the roots, when some values are known already."""
    seen = set(known)
    found, stack = [], list(roots)
    while stack:
        position = stack.pop()
        if position not in seen:
            seen.add(position)
            found.append(position)
            stack += operands(ops[position])
    return sorted(found)


def pruned(kernel: Kernel) -> Kernel:
    """The kernel without the operations that no store needs."""
    kept = needed(kernel.ops, store_operands(kernel.stores))
    return renumbered(kernel, {old: new for new, old in enumerate(kept)})


def in_order_of_use(kernel: Kernel) -> Kernel:
    """Each input comes just before its first reader, so that where a program declared it makes no other kernel."""
    order: dict[int, int] = {}
    readers = (k for k, op in enumerate(kernel.ops) if op.kind not in ("load", "scalar") or operands(op))
    for position in (
        *(k for reader in readers for k in (*operands(kernel.ops[reader]), reader)),
        *range(len(kernel.ops)),
    ):
        order.setdefault(position, len(order))
    return renumbered(kernel, order)


def renumbered(kernel: Kernel, moved: dict[int, int]) -> Kernel:
    """Only the operations in `moved`, in its order, referring to each other by their new positions."""
    ops = [kernel.ops[k] for k in moved]
    atoms = (atom for at in (*(op.at for op in ops), *(s.at for s in kernel.stores)) for atom, _ in at.terms)
    lookups: dict[Atom, Index] = {x: of(x._replace(position=moved[x.position])) for x in atoms if isinstance(x, Lookup)}
    for k, (kind, dtype, args, primitive, detail, at, guards, loops, period) in enumerate(ops):
        args = tuple([moved[arg] for arg in args])
        ops[k] = Op(kind, dtype, args, primitive, detail, at.substitute(lookups), guards, loops, period)
    return kernel._replace(
        ops=tuple(ops),
        stores=tuple(s._replace(value=moved[s.value], at=s.at.substitute(lookups)) for s in kernel.stores),
    )
