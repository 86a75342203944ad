"""An account of the kernels that pending nodes would run."""

from __future__ import annotations

from collections.abc import Iterable
from textwrap import indent

from ndfuse._compiler.summary import bytes_moved, label
from ndfuse._compiler.text import kernel_text
from ndfuse._ir.node import Node
from ndfuse._ir.pending import program_of
from ndfuse._runtime.backends import backend_for
from ndfuse._runtime.evaluate import by_device
from ndfuse._runtime.executable import Executable, executable_for


def explain_nodes(nodes: Iterable[Node], source: bool) -> str:
    targets = {node for node in nodes if node.data is None}
    if not targets:
        return "0 kernels: everything is evaluated"
    groups = by_device(targets)
    executables = [executable_for(backend_for(device), program_of(group)) for device, group in groups.items()]
    return "\n".join(explain_executable(executable, source) for executable in executables)


def explain_executable(executable: Executable, source: bool) -> str:
    executable = executable.with_kernels()
    plan, lines, total = executable.plan, [], 0
    work = [pair for pair in zip(plan.tasks, executable.launches, strict=True) if pair[1] or pair[0].call is not None]
    for number, (task, launch) in enumerate(work, 1):
        moved = bytes_moved(plan, task)
        total += moved
        results = [
            f"b{k} = {plan.specs[k].dtype}{list(plan.specs[k].shape)}{' in place' * (k in task.reuses)}"
            f"{'' if k in plan.kept else ' for a later kernel'}"
            for k in task.writes
        ]
        lines.append(f"{number}. {label(executable.program, task)}: moves {moved:,} bytes, stores {', '.join(results)}")
        if source and task.kernel and launch:
            lines += [indent(kernel_text(task.kernel), "    "), indent(launch.source.text(), "    ")]
        elif source and task.chain:
            lines += [indent(kernel_text(stage.kernel), "    ") for stage in task.chain.in_order()]
    return "\n".join([f"{len(work)} kernel{'s' * (len(work) != 1)}, {total:,} bytes moved", *lines])
