"""The scheduler: which values are stored, and which kernel computes each.

It walks the program backwards. By the time it reaches a value it knows every element of it that any kernel
reads, as coordinates in that kernel's loop counters, and so how often the value would be computed if it were
not stored. A stored value becomes a root of some group, and each group becomes one kernel or library call.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import product as combinations
from typing import Any, cast

from ndfuse._compiler import costs
from ndfuse._compiler.groups import Access, Group, Member, axes_in, in_order
from ndfuse._compiler.ir import axes_of
from ndfuse._compiler.products import Reading, as_view, epilogue_ends, find_reading, plan_product, reads_halves
from ndfuse._compiler.writes import write_run
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._core.varying import typical
from ndfuse._ir.index import ONE, ZERO, Axis, Coordinates, Index
from ndfuse._ir.primitive import Library, Movement
from ndfuse._ir.primitives.indirect import GATHER, SCATTER, UPDATE
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.reduction import REDUCE, SCAN
from ndfuse._ir.primitives.sources import CONSTANT, INPUT, PART
from ndfuse._ir.program import OUTSIDE, Instruction, Program


def _is_tangled(access: Access) -> bool:
    atoms = (atom for index in (*access.coordinates, *access.guards) for atom in index.atoms())
    return sum(not isinstance(atom, Axis) for atom in atoms) > costs.MAX_INDEX_STEPS


def _reading(shape: Shape, group: Group, access: Access) -> Reading | None:
    """How a group could take in a product: it must read all of it once, and have no other loops."""
    is_plain = group.accepts_roots and not group.product and len(group.turns) == len(group.axes)
    return (
        find_reading(shape, access.coordinates, group.axes)
        if is_plain and not (group.is_full or access.guards)
        else None
    )


def schedule(
    program: Program,
    estimates: costs.Estimates,
    also_stored: Collection[int],
    products: Collection[int],
    early: Collection[int],
) -> list[Group]:
    """The groups, in the order in which they run. `products` are the matrix products that kernels compute.

    Each of `early` has a kernel of its own, so that it runs where it stands in the program.
    """
    return in_order(_Scheduler(program, estimates, also_stored, products, early).run())


class _Scheduler:
    def __init__(
        self,
        program: Program,
        estimates: costs.Estimates,
        also_stored: Collection[int],
        products: Collection[int],
        early: Collection[int],
    ) -> None:
        self.program, self.estimates, self.products, self.early = program, estimates, products, early
        self.stored = estimates.kept.union(also_stored)
        self.readers = Counter(k for instruction in program for k in instruction.inputs)
        self.epilogue_ends = epilogue_ends(program, products, self.stored)
        self.groups: list[Group] = []
        self.open_groups: dict[tuple[Shape, int], list[Group]] = defaultdict(list)
        self.folding_groups: dict[tuple[Any, ...], list[Group]] = defaultdict(list)  # by what they reduce
        self.makers: dict[int, Group] = {}
        # For each value: the elements that groups need, each with whether a reduction's loop reads it.
        self.uses: dict[int, dict[tuple[Group, Access], bool]] = defaultdict(dict)
        self.whole_readers: dict[int, list[Group]] = defaultdict(list)
        self.parts: dict[int, list[int]] = defaultdict(list)

    def run(self) -> list[Group]:
        for position in reversed(range(len(self.program))):
            instruction = self.program[position]
            uses = self.uses.pop(position, {})
            if not (uses or position in self.stored or position in self.whole_readers):
                continue
            home = None
            if instruction.primitive is PART:
                self.parts[instruction.inputs[0]].append(position)
                self.whole_readers[instruction.inputs[0]] += [*self.whole_readers[position], *(g for g, _ in uses)]
            elif instruction.primitive is not INPUT:
                if not self._is_stored(position, uses):
                    for (group, access), nested in uses.items():
                        self._expand(group, position, access, nested)
                    continue
                home = self._place(position, uses)
                self.makers.update(dict.fromkeys([position, *self.parts.get(position, ())], home))
            for group, access in uses:
                if group is not home:
                    group.members.append(Member(position, access, None))
                    group.buffers.add(position)
                    group.cost += costs.LOAD
        return self.groups

    def _is_stored(self, position: int, uses: dict[tuple[Group, Access], bool]) -> bool:
        instruction = self.program[position]
        primitive = instruction.primitive
        if position in self.stored or position in self.whole_readers or costs.must_be_stored(instruction):
            return True
        if isinstance(primitive, Movement) and any(_is_tangled(access) for _, access in uses):
            # A broadcast or a window may be far larger than its base, and adds little to an address.
            return primitive is not VIEW or typical(instruction.size) <= typical(
                self.program[instruction.inputs[0]].size
            )
        if primitive is VIEW and len(uses) >= costs.MIN_TAPS and costs.is_small_transpose(instruction):
            return all(
                group.evaluations(group.own) >= costs.AMPLE_READS * typical(instruction.size) for group, _ in uses
            )
        if primitive is VIEW or self.estimates.cost[position] == 0:
            return False
        if any(group.is_full for group, _ in uses):
            return True
        if position in self.epilogue_ends:
            return len(uses) > 1 or not all(_reading(instruction.shape, *use) for use in uses)
        if primitive is REDUCE and not costs.is_unrolled(self.program, instruction):
            outermost = all(not nested and len(axes_in(at)) == len(group.axes) for (group, at), nested in uses.items())
            if any(group.product for group, _ in uses):
                return True
            if not outermost and not costs.may_nest(self.program, instruction):
                return True
        elif primitive is REDUCE and len(uses) * costs.reduced_extent(self.program, instruction) > costs.MAX_TERMS:
            return True
        if len(uses) == 1 and all(access is group.own for group, access in uses):
            return False
        times = sum(group.evaluations(access) for group, access in uses) / instruction.size
        if isinstance(primitive, Movement) and times > 2 and any(uses.values()):
            return True  # under a window, its borders would move with every term, and no load would be contiguous
        in_one_row_kernel = len({group for group, _ in uses}) == 1 and len(set(uses.values())) == 2
        return costs.worth_storing(self.estimates.cost[position], times, in_one_row_kernel)

    def _place(self, position: int, uses: dict[tuple[Group, Access], bool]) -> Group:
        """Make a stored value the root of a group that runs no later than any of its readers."""
        instruction = self.program[position]
        primitive = instruction.primitive
        readers = [*self.whole_readers.get(position, ()), *(group for group, _ in uses)]
        level = max((group.level + 1 for group in readers), default=0)
        first = [group for group in readers if group.level == level - 1]
        if position in self.products:
            access = next((at for (group, at), nested in uses.items() if [group] == first and not nested), None)
            return self._place_product(position, level, access and (first[0], access), is_shared=len(readers) > 1)
        # The reader that runs first can compute it on the way, if that reads each element once and in its own place.
        host = first[0] if len(first) == 1 and uses.get((first[0], first[0].own)) is False else None
        host = host if host and self._fits(host, position) else None
        if isinstance(primitive, Library):
            group = self._new_group((), level, accepts_roots=False)
            group.roots += self.parts.get(position) or [position]
            for k, _ in library_operands(self.program, position, self.stored):
                self._read_whole(group, k)
            return group
        if primitive is UPDATE or primitive is SCATTER:
            group = self._new_group(instruction.params[0].shape, level, accepts_roots=False)
            run = group.writes = write_run(self.program, position, self.readers, self.stored)
            if run.base is not None:
                self._read_whole(group, run.base)
            values = tuple((k, group.own) for write in run.positions for k in self.program[write].inputs[1:])
            self._add(group, Member(position, group.own, values), nested=False)
        elif position in self.early:
            group = self._new_group(instruction.shape, level, accepts_roots=False)
            if instruction.size:
                self._expand(group, position, group.own, nested=False)
        else:
            group = (
                self._like_reduction(position, level, readers)
                or host
                or self._sibling(position, level)
                or self._new_group(instruction.shape, level, primitive is not SCAN)
            )
            group.sources |= self.estimates.sources[position]
            if primitive is REDUCE:
                self.folding_groups[self._fold(instruction)].append(group)
            if instruction.size:
                self._expand(group, position, group.own, nested=False)
        group.roots.append(position)
        return group

    def _place_product(self, position: int, level: int, use: tuple[Group, Access] | None, is_shared: bool) -> Group:
        """A product goes into the kernel that reads it first, if it can."""
        instruction, reading = self.program[position], None
        is_root = bool(is_shared or position in self.stored or instruction.demand & OUTSIDE)
        if use:
            group, access = use
            reading = _reading(instruction.shape, group, access)
        if reading is None or (reading.transposed and is_root):
            group = self._new_group(instruction.shape, level, accepts_roots=True)
            access, reading, is_root = group.own, Reading(group.axes), True
        if is_root:
            group.roots.append(position)
        group.product = plan_product(self.program, position, reading, self.stored)
        group.members.append(Member(position, access, ()))
        for operand in group.product.operands:
            self._read_whole(group, operand.buffer)
        return group

    def _fits(self, group: Group, position: int) -> bool:
        instruction = self.program[position]
        same_loops = group.shape == instruction.shape and instruction.primitive is not SCAN
        if group.product and (instruction.primitive is REDUCE or position in self.epilogue_ends):
            return False
        return same_loops and group.accepts_roots and len(group.roots) < costs.MAX_KERNEL_ROOTS and not group.is_full

    def _sibling(self, position: int, level: int) -> Group | None:
        instruction = self.program[position]
        recent = self.open_groups[instruction.shape, level][-4:]
        is_number = instruction.primitive is CONSTANT  # as a library's operand, which is not worth a launch of its own
        related = (group for group in recent if is_number or group.sources & self.estimates.sources[position])
        return next((group for group in related if self._fits(group, position)), None)

    def _like_reduction(self, position: int, level: int, readers: Collection[Group]) -> Group | None:
        """A kernel that folds the same large arrays alike, and that can run early enough to share its pass."""
        instruction = self.program[position]
        if instruction.primitive is not REDUCE:
            return None
        if typical(self.program[instruction.inputs[0]].size) < costs.MIN_SHARED_PASS:
            return None
        for group in self.folding_groups[self._fold(instruction)][-2:]:
            related = group.sources & self.estimates.sources[position]
            if related and self._fits(group, position) and self._raise(group, level, readers):
                return group
        return None

    def _fold(self, reduction: Instruction) -> tuple[Any, ...]:
        return self.program[reduction.inputs[0]].shape, reduction.params[1]

    def _raise(self, group: Group, level: int, later: Collection[Group]) -> bool:
        """Give a group at least this level, and higher ones to those it waits for, unless one of those is `later`."""
        levels: dict[Group, int] = {}
        stack = [(group, level)]
        while stack:
            group, level = stack.pop()
            if group in later or len(levels) > costs.MAX_RAISED_GROUPS:
                return False
            if level > levels.get(group, group.level):
                levels[group] = level
                stack += [
                    (maker, level + 1) for k in group.buffers if (maker := self.makers.get(k, group)) is not group
                ]
        for group, level in levels.items():
            self.open_groups[group.shape, group.level].remove(group)
            self.open_groups[group.shape, level].append(group)
            group.level = level
        return True

    def _new_group(self, shape: Shape, level: int, accepts_roots: bool) -> Group:
        group = Group(shape, level, accepts_roots)
        self.groups.append(group)
        self.open_groups[shape, level].append(group)
        return group

    def _read_whole(self, group: Group, position: int) -> None:
        self.whole_readers[position].append(group)
        group.buffers.add(position)

    def _expand(self, group: Group, position: int, access: Access, nested: bool) -> None:
        """Compute an element inside a group, and so ask for the elements that it comes from."""
        instruction = self.program[position]
        primitive, inputs, params = instruction.primitive, instruction.inputs, instruction.params
        if isinstance(primitive, Movement):
            reads = []
            for piece in primitive.pieces(access.coordinates, *(self.program[k] for k in inputs), *params):
                if ZERO not in piece.guards:
                    guards = tuple(dict.fromkeys(g for g in (*access.guards, *piece.guards) if g != ONE))
                    reads.append((inputs[piece.operand], Access(piece.coordinates, guards)))
                    if guards == access.guards:
                        break
            self._add(group, Member(position, access, tuple(reads)), nested)
        elif primitive is REDUCE:
            self._expand_reduction(group, position, access, nested)
        else:
            if primitive is GATHER:
                self._read_whole(group, inputs[0])
                inputs = inputs[1:]
            elements = tuple([(k, access if self.program[k].shape else Access()) for k in inputs])
            self._add(group, Member(position, access, elements), nested)

    def _expand_reduction(self, group: Group, position: int, access: Access, nested: bool) -> None:
        instruction = self.program[position]
        (operand,), axes = instruction.inputs, instruction.params[1]
        shape = self.program[operand].shape

        def element(counters: Coordinates) -> tuple[int, Access]:
            inner, outer = iter(counters), iter(access.coordinates)
            return operand, Access(tuple(next(inner if k in axes else outer) for k in range(len(shape))), access.guards)

        if costs.is_unrolled(self.program, instruction):
            terms = combinations(*(map(Index, range(shape[axis])) for axis in axes))
            self._add(group, Member(position, access, tuple(map(element, terms))), nested)
        else:
            counters = group.reduction_loops(access, tuple(shape[axis] for axis in axes))
            self._add(group, Member(position, access, (element(counters),), tuple(sorted(axes_of(counters)))), True)

    def _add(self, group: Group, member: Member, nested: bool) -> None:
        group.members.append(member)
        group.cost += self.program[member.position].primitive.cost
        for position, access in member.reads or ():
            uses = self.uses[position]
            uses[group, access] = nested or uses.get((group, access), False)


def library_operands(program: Program, call: int, stored: Collection[int]) -> tuple[tuple[int, Layout | None], ...]:
    """The values whose memory a library call reads. A view is passed as a layout over its base."""
    inputs = program[call].inputs
    if reads_halves(program[call]):
        return tuple(zip(inputs, program[call].params, strict=True))
    if cast(Library, program[call].primitive).needs_dense:
        return tuple((k, None) for k in inputs)
    return tuple(as_view(program, k) if program[k].primitive is VIEW and k not in stored else (k, None) for k in inputs)
