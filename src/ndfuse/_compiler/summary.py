"""What a task does and moves, in a line, for the profile and `nf.explain`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ndfuse._compiler.ir import Kernel, axes_of, looked_up
from ndfuse._compiler.loops import turns
from ndfuse._compiler.tasks import Plan, Task
from ndfuse._ir.program import Program

_MAX_NAMES = 6


def label(program: Program, task: Task) -> str:
    if task.call is not None:
        shapes = ", ".join(str(list(program[k].shape)) for k in program[task.call].inputs)
        return f"{program[task.call].primitive} of {shapes}"
    if chain := task.chain:
        kind = "tiles that skip hidden columns" if chain.skipping else "tiles"
        return (
            f"{len(chain.stages)} kernels on {kind}, of {chain.height} rows: {_names([x.kernel for x in chain.stages])}"
        )
    if task.kernel is None:
        return "nothing, for an empty result"
    return f"{_names([task.kernel])} over {[loop.axis.extent for nest in task.kernel.nests() for loop in nest]}"


def _names(kernels: Sequence[Kernel]) -> str:
    ops = [op for kernel in kernels for op in kernel.ops]
    names = list(
        dict.fromkeys(f"{op.primitive}{'' if op.kind == 'apply' else '.' + op.kind}" for op in ops if op.primitive)
    )
    names = ["matmul", *names] if any(map(Kernel.product, kernels)) else names
    listed = ", ".join(names if len(names) <= _MAX_NAMES else [*names[: _MAX_NAMES - 1], "…", names[-1]])
    return listed or "copy"


def bytes_moved(plan: Plan, task: Task) -> int:
    """What the task must read and write if the caches serve every element that it reads again."""
    sizes = {k: prod(plan.specs[k].shape) for k in (*task.reads, *task.writes)}
    if task.kernel:
        touched = dict.fromkeys(sizes, 0)
        for store in task.kernel.stores:
            touched[store.buffer] += turns(task.kernel.loops)
        for op in task.kernel.ops:
            if op.kind == "load":
                direct = prod(axis.extent for axis in axes_of([op.at]))
                touched[op.detail] += max(direct, turns(task.kernel.loops)) if looked_up(op.at) else direct
        sizes = {k: min(size, touched[k]) for k, size in sizes.items()}
    return sum(size * plan.specs[k].dtype.itemsize for k, size in sizes.items())
