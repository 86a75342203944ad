"""From one group of the scheduler to one kernel. Buffers and scalars are named by their position in the program."""

from __future__ import annotations

from functools import reduce
from typing import Any

from ndfuse._compiler.groups import Access, Group, Member
from ndfuse._compiler.ir import Kernel, Op, Store, in_order_of_use, loop_over
from ndfuse._compiler.products import Product
from ndfuse._core.dtypes import BOOL, INT64, UINT64, DType
from ndfuse._core.layout import Layout, contiguous
from ndfuse._ir.index import Index, Lookup, combine, of, ravel
from ndfuse._ir.primitive import Elementwise, Movement
from ndfuse._ir.primitives.arithmetic import ADD, MINIMUM
from ndfuse._ir.primitives.comparison import WHERE
from ndfuse._ir.primitives.conversion import CAST
from ndfuse._ir.primitives.indirect import GATHER, SCATTER
from ndfuse._ir.primitives.reduction import REDUCE, SCAN
from ndfuse._ir.primitives.sources import CONSTANT, IOTA
from ndfuse._ir.program import Instruction, Program


def lower(program: Program, group: Group) -> Kernel:
    return in_order_of_use(_Lowering(program, group).kernel())


class _Lowering:
    def __init__(self, program: Program, group: Group) -> None:
        self.program, self.group = program, group
        self.ops: dict[Op, int] = {}
        self.values: dict[tuple[int, Access], int] = {}

    def kernel(self) -> Kernel:
        group, root = self.group, self.program[self.group.roots[0]]
        writes = group.writes
        for member in reversed(group.members[1:] if writes else group.members):
            self.values[member.position, member.access] = self._element(member)
        axes = list(group.axes)
        if root.primitive is SCAN:
            axes.sort(key=lambda axis: of(axis) == group.own.coordinates[root.params[1]])
        if writes:
            stores = [self._write(self.program[k]) for k in writes.positions]
        else:
            stores = [self._store(k) for k in reversed(group.roots)]
        ordered = writes is not None and (root.primitive is SCATTER or root.params[0].may_overlap)
        kernel = Kernel(tuple(map(loop_over, axes)), tuple(self.ops), tuple(stores), ordered)
        if product := group.product:
            loops = tuple(map(loop_over, (product.batch, product.row, product.column)))
            return kernel.mapped(lambda at: at.substitute(product.counters), lambda nest: nest)._replace(loops=loops)
        return kernel

    def _store(self, position: int) -> Store:
        group = self.group
        if group.product and group.product.position == position:  # the kernel may see it in another shape
            return Store(position, group.product.place, self._product(group.product))
        return Store(position, self._address(position, group.own), self.values[position, group.own])

    def _emit(self, op: Op) -> int:
        return self.ops.setdefault(op, len(self.ops))

    def _apply(self, primitive: Elementwise, dtype: DType, *args: int, params: tuple[Any, ...] = ()) -> int:
        return self._emit(Op("apply", dtype, args, primitive, params))

    def _address(self, position: int, access: Access) -> Index:
        return ravel(access.coordinates, contiguous(self.program[position].shape).strides)

    def _element(self, member: Member) -> int:
        position, access, reads, _ = member
        instruction = self.program[position]
        primitive, dtype, params = instruction.primitive, instruction.dtype, instruction.params
        if reads is None:
            return self._load(position, self._address(position, access), access.guards)
        args = [self.values[read] for read in reads]
        if isinstance(primitive, Elementwise):
            return self._apply(primitive, dtype, *args, params=params)
        if isinstance(primitive, Movement):
            return self._choice(member, args, dtype)
        if primitive is CONSTANT:
            return self._emit(Op("scalar", dtype, detail=position))
        if primitive is IOTA:
            return self._emit(Op("position", INT64, at=self._address(position, access)))
        if primitive is REDUCE:
            return self._reduction(member, args, params[0], dtype)
        if self.group.product and self.group.product.position == position:
            return self._product(self.group.product)
        if primitive is SCAN:
            return self._emit(Op("scan", dtype, tuple(args), params[0], at=access.coordinates[params[1]]))
        if primitive is GATHER:
            base = instruction.inputs[0]
            return self._load(base, self._indirect(base, params[0], access, args[0]), access.guards)
        raise NotImplementedError(f"the compiler cannot lower {primitive}")

    def _load(self, buffer: int, index: Index, guards: tuple[Index, ...]) -> int:
        if guards:
            low, high = index.bounds()
            guards = () if low >= 0 and high < self.program[buffer].size else guards
        return self._emit(Op("load", self.program[buffer].dtype, detail=buffer, at=index, guards=guards))

    def _choice(self, member: Member, args: list[int], dtype: DType) -> int:
        if not args:  # the element is outside every piece, so a guard further out rejects it
            return self._emit(Op("literal", dtype, detail=0))
        result = args[-1]
        for value, (_, access) in reversed(list(zip(args[:-1], member.reads or (), strict=False))):
            own = tuple(guard for guard in access.guards if guard not in member.access.guards)
            result = self._apply(WHERE, dtype, self._emit(Op("test", BOOL, guards=own)), value, result)
        return result

    def _reduction(self, member: Member, args: list[int], combiner: Elementwise, dtype: DType) -> int:
        if member.axes:
            return self._emit(
                Op("reduce", dtype, tuple(args), combiner, False, loops=tuple(map(loop_over, member.axes)))
            )
        if combiner is ADD and dtype.kind in "fc":  # NumPy starts from +0.0, so that a sum is never -0.0
            args = [self._emit(Op("literal", dtype, detail=0)), *args]
        return reduce(lambda total, term: self._apply(combiner, dtype, total, term), args)

    def _product(self, product: Product) -> int:
        loads = tuple(self._load(buffer, at, ()) for buffer, at in product.operands)
        # The loads of broadcast operands do not name these axes.
        axes = combine((of(axis), 1) for axis in (product.batch, product.row, product.column))
        dtype = self.program[product.position].dtype
        return self._emit(Op("product", dtype, loads, at=axes, loops=(loop_over(product.term),)))

    def _indirect(self, base: int, layout: Layout, access: Access, offset: int) -> Index:
        """The layout's position plus an offset from data, clamped so that the sum is inside the base."""
        low, high = layout.span
        largest = Index(self.program[base].size - 1 - high + low)
        below, room = (self._emit(Op("position", INT64, at=at)) for at in (Index(low), largest))
        # Without a sign, one comparison tests both ends.
        ends = (self._apply(CAST, UINT64, x, params=(UINT64,)) for x in (self._apply(ADD, INT64, offset, below), room))
        lowest = self._apply(CAST, INT64, self._apply(MINIMUM, UINT64, *ends), params=(INT64,))
        start = ravel(access.coordinates, layout.strides, layout.offset - low)
        return combine([(start, 1), (of(Lookup(lowest, largest)), 1)])

    def _write(self, root: Instruction) -> Store:
        own, layout = self.group.own, root.params[0]
        value, *offsets = (self.values[k, own] for k in root.inputs[1:])
        if not offsets:
            return Store(self.group.roots[0], ravel(own.coordinates, layout.strides, layout.offset), value)
        return Store(
            self.group.roots[0], self._indirect(root.inputs[0], layout, own, offsets[0]), value, root.params[1]
        )
