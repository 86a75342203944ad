"""The compiler's entry point: from a program to the tasks that compute it."""

from __future__ import annotations

from collections.abc import Collection
from math import prod
from typing import NamedTuple, Protocol

from ndfuse._compiler.costs import Estimates, costly_scattered
from ndfuse._compiler.flags import flag_tests
from ndfuse._compiler.groups import Group
from ndfuse._compiler.ir import Kernel
from ndfuse._compiler.loops import outermost_reductions, simplified, split_reduction, turns
from ndfuse._compiler.lower import lower
from ndfuse._compiler.matrix_tiles import MIN_MATRIX_BYTES, tile_matrices
from ndfuse._compiler.memory import kernel_task, may_overwrite, plan_memory
from ndfuse._compiler.products import as_reduction, as_view, epilogue_ends, reading_halves, reads_halves
from ndfuse._compiler.recompute import recompute_at_peak
from ndfuse._compiler.repack import repacked
from ndfuse._compiler.row_tiles import tile_rows
from ndfuse._compiler.rows import joined_rows, may_join_rows
from ndfuse._compiler.schedule import library_operands, schedule
from ndfuse._compiler.stencil_tiles import tile_stencils
from ndfuse._compiler.tasks import Plan, Task
from ndfuse._compiler.writes import planes_at_once
from ndfuse._core.dtypes import HALF, DType
from ndfuse._core.layout import contiguous
from ndfuse._core.varying import typical, varies
from ndfuse._ir.index import Axis
from ndfuse._ir.primitive import Library, Spec
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.primitives.indirect import GATHER
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import INPUT, PART
from ndfuse._ir.program import OUTSIDE, Program, share_repeats

MAX_EARLY_READS = 32  # of one base; each is a launch
MIN_COLD_BYTES, MIN_COLD_INPUTS, MIN_COLD_INPUT = 1 << 25, 8, 1 << 18  # the last in bytes


class ProductForm(NamedTuple):
    """A batch of matrix products. It `has_windows` if a library would need a copy that is larger than its source."""

    dtype: DType
    matrices: int
    rows: int
    depth: int
    columns: int
    has_windows: bool
    is_symmetric: bool  # a matrix times its own transpose
    has_cold_rows: bool = (
        False  # for a product with a vector: its matrix is one of `_cold_inputs`, and dense along terms
    )


class Preferences(Protocol):
    """What a plan asks of the back end that will run it."""

    @property
    def total_memory(self) -> int: ...

    @property
    def tile_bytes(self) -> int:
        """The scratch memory that a chain of kernels has for one tile, or 0 if the back end runs no chains."""

    @property
    def raises_flags(self) -> bool:
        """Whether its kernels can."""

    def block_size(self, kernel: Kernel, reduction: int) -> int | None:
        """The turns of a reduction's outer loop in a block, or None to keep it whole. Not a matter of threads."""

    def loads_to_repack(self, kernel: Kernel) -> list[tuple[int, Axis]]:
        """The loads that should read a copy, each with the axis along which the copy is to be dense."""

    def gain_of_joined_rows(self, kernel: Kernel) -> float:
        """The operations on each element that would be saved if the last two parallel loops were one."""

    def competes_with_libraries(self, kernel: Kernel) -> bool:
        """Whether a kernel needs the cores on which a library's threads go on spinning after a call."""

    def sums_product(self, form: ProductForm) -> bool:
        """Whether a plain sum beats a library at such a product with a vector."""

    def generates_product(self, form: ProductForm) -> bool:
        """Whether a kernel computes such a matrix product, with what follows it, in place of a library."""

    def widens_product(self, form: ProductForm, half: DType) -> bool:
        """Whether a library gives this product in float32 from such half floats. The call's parameter is float32."""


def make_plan(program: Program, backend: Preferences) -> Plan:
    program = planes_at_once(share_repeats(program))
    cold = _cold_inputs(program)
    forms = {k: form for k in range(len(program)) if (form := _product_form(program, k, cold))}
    if offered := [(k, half) for k, form in forms.items() for half in HALF if backend.widens_product(form, half)]:
        program = reading_halves(program, offered)
        forms = {k: form for k, form in forms.items() if not reads_halves(program[k])}
    products = {k for k, form in forms.items() if form.depth > 1 and backend.generates_product(form)}
    estimates = Estimates(program, backend.total_memory // 2, epilogue_ends(program, products, ()))
    kept = {k for k in estimates.kept if program[k].primitive is not INPUT}
    scattered = costly_scattered(program, estimates.cost)
    tasks = _tasks(program, estimates, scattered, products)
    staged, early = _values_to_stage(program, tasks), _early_reads(program, tasks)
    if staged or early:
        tasks = _tasks(program, estimates, scattered | staged | early, products, early)
    # What had to be stored anyway is kept too, if anything outside could ask for it.
    kept.update(k for task in tasks for k in task.writes if program[k].demand & OUTSIDE)
    specs = [Spec(instruction.shape, instruction.dtype) for instruction in program]
    tasks = _with_thin_products_summed(program, tasks, forms, backend)
    if backend.tile_bytes and len(tasks) > 1 and not _has_varying_numbers(program):
        tasks = _with_matrices_tiled(program, tasks, forms, specs)
        tasks = tile_stencils(tile_rows(tasks, specs, kept, backend.tile_bytes), specs, kept, backend.tile_bytes)
    tasks = recompute_at_peak(tasks, specs, kept)
    tasks = flag_tests(tasks, specs) if backend.raises_flags else tasks
    tasks = [part for task in tasks for part in _repack(task, backend, specs)]
    tasks = [part for task in tasks for part in _split(task, backend, specs)]
    tasks = [_join_rows(task, backend, specs) for task in plan_memory(program, tasks, specs, kept)]
    for task in tasks if cold else ():
        task.is_cold = not cold.isdisjoint(task.reads)
    return Plan(tasks, specs, sorted(kept))


def _cold_inputs(program: Program) -> set[int]:
    """Inputs that may each fit the caches, but outgrow them together, as the weights of a language model do."""
    sizes = {k: typical(x.nbytes) for k, x in enumerate(program) if x.primitive is INPUT}
    large = {k for k, nbytes in sizes.items() if nbytes >= MIN_COLD_INPUT}
    return large if len(large) >= MIN_COLD_INPUTS and sum(sizes.values()) >= MIN_COLD_BYTES else set()


def _has_varying_numbers(program: Program) -> bool:
    """Chains are planned for exact sizes. A program that is large enough for one soon pays for a plan of its own."""

    def is_varying(x: object) -> bool:
        return any(map(is_varying, x)) if isinstance(x, tuple) else varies(x)

    return any(is_varying((x.shape, x.params)) for x in program)


def _product_form(program: Program, position: int, cold: Collection[int]) -> ProductForm | None:
    instruction = program[position]
    if instruction.primitive is not MATMUL or not instruction.size:
        return None
    (*stack, rows, columns), depth = instruction.shape, program[instruction.inputs[0]].shape[-1]
    has_windows = any(_repeats_its_base(program, k) for k in instruction.inputs)
    (first, left), (second, right) = (as_view(program, k) for k in instruction.inputs)
    is_symmetric = not stack and first == second and 1 in left.strides and left.permuted((1, 0)) == right
    matrices, rows, depth, columns = map(typical, (prod(stack), rows, depth, columns))
    matrix, step = (first, left.strides[-1]) if columns == 1 else (second, right.strides[-2])
    has_cold_rows = matrix in cold and step == 1
    return ProductForm(instruction.dtype, matrices, rows, depth, columns, has_windows, is_symmetric, has_cold_rows)


def _repeats_its_base(program: Program, position: int) -> bool:
    """Whether a view on the way to an operand is larger than their base. The last may broadcast: strides say that."""
    if program[position].primitive is not VIEW:
        return False
    layout = program[position].params[0]
    largest = prod(typical(n) for n, stride in zip(layout.shape, layout.strides, strict=True) if stride)
    while program[position := program[position].inputs[0]].primitive is VIEW:
        largest = max(largest, typical(program[position].size))
    return largest > typical(program[position].size)


def _tasks(
    program: Program, estimates: Estimates, staged: set[int], products: set[int], early: Collection[int] = ()
) -> list[Task]:
    stored = estimates.kept | staged
    return [_task(program, group, stored) for group in schedule(program, estimates, staged, products, early)]


def _task(program: Program, group: Group, stored: set[int]) -> Task:
    position = group.roots[0]
    root = program[position]
    if root.primitive is PART or (isinstance(root.primitive, Library) and not group.product):
        call = root.inputs[0] if root.primitive is PART else position
        operands = library_operands(program, call, stored)
        return Task(None, group.buffers, group.roots, call, operands, widens=reads_halves(program[call]))
    if not root.size:
        return Task(None, set(), group.roots)
    return kernel_task(simplified(lower(program, group)), group.writes.base if group.writes else None)


def _values_to_stage(program: Program, tasks: list[Task]) -> set[int]:
    """The operands of partial writes that read what they overwrite. Storing those costs less than copying the base."""
    staged: set[int] = set()
    for task in tasks:
        if task.kernel and task.base is not None and not may_overwrite(task.kernel, task.writes[0], task.base):
            write = program[task.writes[0]]
            for _ in task.kernel.stores:
                staged.update(k for k in write.inputs[1:] if typical(program[k].size) <= typical(write.size))
                write = program[write.inputs[0]]
    return staged


def _early_reads(program: Program, tasks: list[Task]) -> set[int]:
    """Small reads of a base that would still be wanted after a write to it. Storing those saves copying the base.

    A call with several results may be a loop or a branch, and those write to an operand that is like a result.
    """
    last_reader = {buffer: task for task in tasks for buffer in task.reads}
    reads: dict[int, list[int]] = {}
    for task in tasks:
        parts = [program[k].params[1:] for k in task.writes if program[k].primitive is PART]
        bases = [k for k in task.reads if k == task.base or (program[k].shape, program[k].dtype) in parts]
        reads.update((k, []) for k in bases if last_reader[k] is not task)
    for position, (primitive, inputs, *_) in enumerate(program if reads else ()):
        is_read = primitive in (GATHER, VIEW) and inputs[0] in reads
        if is_read and 4 * typical(program[position].size) <= typical(program[inputs[0]].size):
            reads[inputs[0]].append(position)
    used = {k for instruction in program for k in instruction.inputs} if reads else set()
    return {k for found in reads.values() if len(found) <= MAX_EARLY_READS for k in found if k in used}


def _with_thin_products_summed(
    program: Program, tasks: list[Task], forms: dict[int, ProductForm], backend: Preferences
) -> list[Task]:
    """Even where a library is quicker at a product with a vector, its threads would then slow large kernels."""
    thin = {k for k, form in forms.items() if 1 in (form.rows, form.columns)}
    summed = {k for k in thin if backend.sums_product(forms[k])}
    tasks = _with_sums(program, tasks, summed)
    if summed != thin and any(task.kernel and backend.competes_with_libraries(task.kernel) for task in tasks):
        return _with_sums(program, tasks, thin)
    return tasks


def _with_matrices_tiled(
    program: Program, tasks: list[Task], forms: dict[int, ProductForm], specs: list[Spec]
) -> list[Task]:
    """A chain needs the cores, so where there is one, no product with a vector is left to a library."""
    thin = {k for k, form in forms.items() if 1 in (form.rows, form.columns)}
    if len(thin) < 2 or all(program[k].nbytes < MIN_MATRIX_BYTES for x in thin for k in program[x].inputs):
        return tasks
    tiled = tile_matrices(_with_sums(program, tasks, thin), specs)
    return tiled if any(task.chain for task in tiled) else tasks


def _with_sums(program: Program, tasks: list[Task], products: Collection[int]) -> list[Task]:
    """The tasks, with a kernel in place of each library call among these products."""
    return [_summed(program, task) if task.call in products else task for task in tasks]


def _summed(program: Program, task: Task) -> Task:
    left, right = (contiguous(program[k].shape) if view is None else view for k, view in task.operands)
    buffers = [*(k for k, _ in task.operands), *task.writes]
    return kernel_task(as_reduction(left, right, program[task.writes[0]].dtype, buffers))


def _repack(task: Task, backend: Preferences, specs: list[Spec]) -> list[Task]:
    kernel, copies = task.kernel, []
    if kernel is None:
        return [task]
    for position, axis in backend.loads_to_repack(kernel):
        copy, kernel = repacked(kernel, position, axis, len(specs))
        specs.append(Spec((copy.stores[0].at.bounds()[1] + 1,), copy.ops[0].dtype))
        copies.append(kernel_task(copy))
    return [*copies, kernel_task(kernel, task.base)] if copies else [task]


def _split(task: Task, backend: Preferences, specs: list[Spec]) -> list[Task]:
    kernel = task.kernel
    for position in outermost_reductions(kernel) if kernel else ():
        if kernel and (block := backend.block_size(kernel, position)):
            partial, rest = split_reduction(kernel, position, block, len(specs))
            specs += [Spec((turns(partial.loops),), partial.ops[store.value].dtype) for store in partial.stores]
            halves = kernel_task(partial), kernel_task(rest, task.base)
            return [part for half in halves for part in _split(half, backend, specs)]
    return [task]


def _join_rows(task: Task, backend: Preferences, specs: list[Spec]) -> Task:
    """This comes after the memory plan, which does not know of periods."""
    if task.kernel and may_join_rows(task.kernel):
        task.kernel = joined_rows(task.kernel, specs, backend.gain_of_joined_rows(task.kernel)) or task.kernel
    return task
