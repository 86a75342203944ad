"""A program's plan, with the launch of each task. This is the runtime's only way into the compiler."""

from __future__ import annotations

from ndfuse._backends.base import Backend, Launch
from ndfuse._compiler.plan import make_plan
from ndfuse._compiler.tasks import Plan, Task
from ndfuse._core.collector import leave_tree_to_counting, without_collecting
from ndfuse._ir.program import Program
from ndfuse._runtime.backends import HOST


def planned(backend: Backend, program: Program) -> tuple[Plan, list[Launch | None]]:
    return without_collecting(_planned, backend, program)


def _planned(backend: Backend, program: Program) -> tuple[Plan, list[Launch | None]]:
    plan = make_plan(program, backend)
    launches = [_launch(backend, task) for task in plan.tasks]
    kernels = [task.kernel for task in plan.tasks] + [getattr(x.source, "kernel", None) for x in launches if x]
    leave_tree_to_counting((*kernels, *plan.specs))
    return plan, launches


def _launch(backend: Backend, task: Task) -> Launch | None:
    if task.chain:
        return HOST.prepare_chain(task.chain)
    if task.kernel and backend is HOST and task.is_cold:
        return HOST.prepare(task.kernel, in_place=bool(task.reuses), is_cold=True)
    return task.kernel and backend.prepare(task.kernel, in_place=bool(task.reuses))
