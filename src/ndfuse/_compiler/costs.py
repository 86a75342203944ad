"""The scheduler's judgement: when storing a value beats computing it again. Nothing here affects a result."""

from __future__ import annotations

from collections import defaultdict
from math import prod

from ndfuse._graph.primitive import Library, Movement
from ndfuse._graph.primitives.indirect import GATHER, SCATTER, UPDATE
from ndfuse._graph.primitives.movement import ROLL, VIEW
from ndfuse._graph.primitives.reduction import REDUCE, SCAN
from ndfuse._graph.primitives.sources import INPUT, IOTA, PART
from ndfuse._graph.program import HELD, READ, REPEATED, WANTED, Instruction, Program

# Costs are in simple instructions per element.
LOAD = INPUT.cost
ROUND_TRIP = 20  # writing a value to memory and reading it back
ROW_ROUND_TRIP = 40  # the same, where it also breaks up a kernel that reads each row from cache
CHEAP_GENERATOR = 400
MAX_KERNEL_COST = 800  # bounds the time to compile
MAX_KERNEL_BUFFERS = 24  # bounds the streams that the prefetcher must follow

MAX_UNROLLED = 9  # terms of a reduction that are written out
MIN_UNROLLED_RESULTS = 64
SHORT_REDUCTION = 64
MIN_ROWS = 16  # enough to share among threads


def must_be_stored(instruction: Instruction) -> bool:
    primitive = instruction.primitive
    return isinstance(primitive, Library) or primitive in (INPUT, PART, UPDATE, SCATTER, SCAN)


def reduced_extent(program: Program, instruction: Instruction) -> int:
    return prod(program[instruction.inputs[0]].shape[axis] for axis in instruction.params[1])


def is_unrolled(program: Program, instruction: Instruction) -> bool:
    extent = reduced_extent(program, instruction)
    return extent == 1 or (extent <= MAX_UNROLLED and instruction.size >= MIN_UNROLLED_RESULTS)


def may_nest(program: Program, instruction: Instruction) -> bool:
    """Whether a reduction is still fast among other loops, where it cannot be split between threads."""
    shape, axes = program[instruction.inputs[0]].shape, instruction.params[1]
    along_rows = all(n == 1 or axis in axes for axis, n in enumerate(shape) if axis > axes[0]) if axes else True
    return instruction.size >= MIN_ROWS and (along_rows or reduced_extent(program, instruction) <= SHORT_REDUCTION)


def worth_storing(cost: float, times: float, in_one_row_kernel: bool = False) -> bool:
    """Whether to store a value that would otherwise be computed `times` over."""
    return (times - 1) * (cost - LOAD) > (ROW_ROUND_TRIP if in_one_row_kernel else ROUND_TRIP)


class Estimates:
    """What can be known of each value from its ancestors alone.

    `cost` is the work to compute one element from stored values. It assumes that a value read at several offsets
    is stored when that pays. Deciding so from the inputs forwards makes every step of a stencil loop alike.
    `sources` has a bit for each array that a value comes from; values that share none gain nothing from one kernel.
    `kept` are the values that the world outside wants stored.
    """

    def __init__(self, program: Program, largest_kept: int) -> None:
        self.cost: list[float] = []
        self.sources: list[int] = []
        self.kept: set[int] = set()
        offsets, demands = self._readers(program)
        as_operand: list[float] = []
        generated: list[bool] = []  # comes from numbers and counters alone, and has not been computed before
        for position, instruction in enumerate(program):
            primitive, inputs, demand = instruction.primitive, set(instruction.inputs), demands[position]
            cost = self._own_cost(program, instruction, [as_operand[k] for k in inputs])
            free = cost == 0
            fresh = primitive is not REDUCE and not must_be_stored(instruction) and not demand & REPEATED
            generated.append(free or (fresh and cost <= CHEAP_GENERATOR and all(generated[k] for k in inputs)))
            for_array = demand & HELD and not generated[position]
            for_reader = demand & READ and demand & REPEATED and primitive is not VIEW and not free
            if demand & WANTED or ((for_array or for_reader) and instruction.nbytes <= largest_kept):
                self.kept.add(position)
            stored = must_be_stored(instruction) or (
                primitive is not VIEW and worth_storing(cost, len(offsets[position]))
            )
            self.cost.append(cost)
            as_operand.append(min(cost, LOAD) if instruction.size == 1 and not stored else LOAD if stored else cost)
            own = (
                1 << position % 256
                if instruction.size > 1 and (primitive is IOTA or must_be_stored(instruction))
                else 0
            )
            for k in inputs:
                own |= self.sources[k]
            self.sources.append(own)

    @staticmethod
    def _readers(program: Program) -> tuple[dict[int, set[object]], list[int]]:
        """The distinct ways in which each value is read, and its demand, with outside readers of its views."""
        offsets: dict[int, set[object]] = defaultdict(set)
        demands = [instruction.demand for instruction in program]
        for position in reversed(range(len(program))):
            primitive, inputs, params, *_ = program[position]
            for k in inputs:
                offsets[k].add(params if primitive is VIEW or primitive is ROLL else None)
            if primitive is VIEW:
                demands[inputs[0]] |= demands[position] & READ
        return offsets, demands

    @staticmethod
    def _own_cost(program: Program, instruction: Instruction, operands: list[float]) -> float:
        primitive = instruction.primitive
        if primitive is REDUCE:
            return reduced_extent(program, instruction) * (operands[0] + 1.0)
        if (
            primitive is VIEW
            and instruction.size > program[instruction.inputs[0]].size
            and 0 in instruction.params[0].strides
        ):
            return min(operands[0], LOAD)  # what is broadcast is either stored or computed outside the inner loop
        if primitive is GATHER:
            return primitive.cost + max(operands)
        pieces = len(operands) - 1 if isinstance(primitive, Movement) else primitive.cost
        return min(pieces + sum(operands), 1e9)
