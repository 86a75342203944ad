"""The scheduler's judgement: when storing a value beats computing it again. Nothing here affects a result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import reduce
from math import prod
from operator import or_

from ndfuse._core.varying import typical, varies
from ndfuse._ir.primitive import Library, Movement
from ndfuse._ir.primitives.indirect import GATHER, SCATTER, UPDATE
from ndfuse._ir.primitives.movement import OVERLAY, VIEW
from ndfuse._ir.primitives.reduction import REDUCE, SCAN
from ndfuse._ir.primitives.sources import INPUT, IOTA, PART
from ndfuse._ir.program import HELD, READ, REPEATED, WANTED, Instruction, Program

# Costs are in simple instructions per element.
LOAD = INPUT.cost
ROUND_TRIP = 20  # writing a value to memory and reading it back
ROW_ROUND_TRIP = 40  # the same, where it also breaks up a kernel that reads each row from cache
CHEAP_GENERATOR = 400
MAX_KERNEL_COST = 800  # bounds the time to compile
MAX_KERNEL_BUFFERS = 24  # bounds the streams that the prefetcher must follow
MAX_KERNEL_ROOTS = 20  # a kernel that its results alone filled could take in none of their operands
MAX_INDEX_STEPS = 24  # comparisons and divisions in one address, which can double with each roll or reshape

_HUGE = 1e9

MAX_UNROLLED = 9  # terms of a reduction that are written out
MAX_TERMS = 128  # the same, over all the elements of it that kernels read, since nested ones multiply
MIN_UNROLLED_RESULTS = 64
SHORT_REDUCTION = 64
MIN_TAPS, AMPLE_READS, MAX_TRANSPOSED = 4, 4, 1 << 14  # for a copy of a transposed view
MIN_SHARED_PASS = 1 << 15  # elements, for which two reductions are moved into one kernel
MAX_RAISED_GROUPS = 64  # that move with them
MIN_ROWS = 16  # enough to share among threads


def must_be_stored(instruction: Instruction) -> bool:
    primitive = instruction.primitive
    return isinstance(primitive, Library) or primitive in (INPUT, PART, UPDATE, SCATTER, SCAN)


def reduced_extent(program: Program, instruction: Instruction) -> int:
    return prod(program[instruction.inputs[0]].shape[axis] for axis in instruction.params[1])


def is_unrolled(program: Program, instruction: Instruction) -> bool:
    extent = reduced_extent(program, instruction)
    is_short = not varies(extent) and extent <= MAX_UNROLLED
    return extent == 1 or (is_short and typical(instruction.size) >= MIN_UNROLLED_RESULTS)


def may_nest(program: Program, instruction: Instruction) -> bool:
    """Whether a reduction is still fast among other loops, where it cannot be split between threads."""
    shape, axes = program[instruction.inputs[0]].shape, instruction.params[1]
    along_rows = all(n == 1 or axis in axes for axis, n in enumerate(shape) if axis > axes[0]) if axes else True
    is_short = typical(reduced_extent(program, instruction)) <= SHORT_REDUCTION
    return typical(instruction.size) >= MIN_ROWS and (along_rows or is_short)


def is_small_transpose(view: Instruction) -> bool:
    """Such as the filters of a depthwise convolution, whose taps would each be read with a stride."""
    (layout,) = view.params
    strides = [typical(stride) for n, stride in zip(layout.shape, layout.strides, strict=True) if typical(n) > 1]
    return all(strides) and 1 in strides[:-1] and typical(view.size) <= MAX_TRANSPOSED


def worth_storing(cost: float, times: float, in_one_row_kernel: bool = False) -> bool:
    """Whether to store a value that would otherwise be computed `times` over."""
    return (times - 1) * (cost - LOAD) > (ROW_ROUND_TRIP if in_one_row_kernel else ROUND_TRIP)


def costly_scattered(program: Program, costs: list[float]) -> set[int]:
    """A scatter of single elements runs in order, with no vectors or threads, so it should not compute much."""
    scatters = (x for x in program if x.primitive is SCATTER and not any(x.params[0].strides))
    operands = (k for x in scatters for k in x.inputs[1:])
    return {k for k in operands if costs[k] > ROUND_TRIP and program[k].primitive is not VIEW}


class Estimates:
    """What can be known of each value before any kernel is formed.

    `cost` is the work to compute one element from stored values. It assumes that a value read at several offsets
    is stored when that pays. Deciding so from the inputs forwards makes every step of a stencil loop alike.
    Readers pay only a load for what is `computed_once` anyway.
    `sources` has a bit for each array that a value comes from; values that share none gain nothing from one kernel.
    `kept` are the values that the world outside wants stored.
    """

    def __init__(self, program: Program, largest_kept: int, computed_once: Collection[int] = ()) -> None:
        self.cost = _costs(program, computed_once)
        self.sources = _sources(program)
        self.kept = _kept(program, self.cost, largest_kept)


def _times_read(program: Program) -> list[float]:
    """How often each element is read, if each reader that does more than move data is computed once."""
    ways: dict[int, dict[int | None, float]] = defaultdict(dict)
    times = [1.0] * len(program)
    for position in reversed(range(len(program))):
        instruction = program[position]
        times[position] = max(sum(ways.pop(position, {}).values()), 1)
        moves = isinstance(instruction.primitive, Movement) and instruction.primitive is not OVERLAY
        for k in instruction.inputs:
            spread = max(round(instruction.size / max(program[k].size, 1)), 1) if instruction.primitive is VIEW else 1
            ways[k][position if moves else None] = min(times[position] * spread, _HUGE) if moves else 1
    return times


def _costs(program: Program, computed_once: Collection[int]) -> list[float]:
    costs: list[float] = []
    as_operand: list[float] = []
    for position, (instruction, times) in enumerate(zip(program, _times_read(program), strict=True)):
        primitive, operands = instruction.primitive, [as_operand[k] for k in set(instruction.inputs)]
        if primitive is REDUCE:
            cost = typical(reduced_extent(program, instruction)) * (operands[0] + 1.0)
        elif primitive is GATHER:
            cost = primitive.cost + max(operands)
        else:
            cost = sum(operands) + (len(operands) - 1 if isinstance(primitive, Movement) else primitive.cost)
        costs.append(min(cost, _HUGE))
        stored = must_be_stored(instruction) or (primitive is not VIEW and worth_storing(cost, times))
        stored = stored or position in computed_once
        as_operand.append(LOAD if stored else min(cost, LOAD) if instruction.size == 1 else costs[-1])
    return costs


def _sources(program: Program) -> list[int]:
    sources: list[int] = []
    for position, instruction in enumerate(program):
        is_source = instruction.size > 1 and (instruction.primitive is IOTA or must_be_stored(instruction))
        sources.append(reduce(or_, [sources[k] for k in instruction.inputs], is_source << position % 256))
    return sources


def _kept(program: Program, costs: list[float], largest: int) -> set[int]:
    """What was asked for; what arrays hold, unless it is cheap to generate; and what is being computed again."""
    demands = [instruction.demand for instruction in program]
    for position in reversed(range(len(program))):
        if program[position].primitive is VIEW:
            demands[program[position].inputs[0]] |= demands[position] & READ
    kept = set()
    generated: list[bool] = []  # comes from numbers and counters alone, and has not been computed before
    repeats: set[int] = set()  # would redo work of an earlier evaluation, if they were computed once more
    for position, (instruction, demand, cost) in enumerate(zip(program, demands, costs, strict=True)):
        primitive = instruction.primitive
        fresh = primitive is not REDUCE and not must_be_stored(instruction) and not demand & REPEATED
        cheap = fresh and cost <= CHEAP_GENERATOR and all(generated[k] for k in instruction.inputs)
        generated.append(cheap or cost == 0)
        for_array = demand & HELD and not generated[position]
        # Readers that are evaluated in turn would otherwise each compute a longer chain from the same start.
        again = cost > 0 and ((demand & REPEATED and primitive is not VIEW) or repeats.intersection(instruction.inputs))
        for_reader = demand & READ and again and primitive is not VIEW
        if demand & WANTED or ((for_array or for_reader) and instruction.nbytes <= largest):
            kept.add(position)
        elif again:
            repeats.add(position)
    return kept
