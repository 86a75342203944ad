"""Computing a cheap value twice, so that it takes no memory while a plan is at its peak.

That peak is the turn of a training step, where every layer's activations wait for the backward pass.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import accumulate

from ndfuse._compiler.ir import Kernel, Op, Store, pruned
from ndfuse._compiler.loops import simplified
from ndfuse._compiler.memory import kernel_task
from ndfuse._compiler.tasks import Task
from ndfuse._core.varying import typical
from ndfuse._ir.primitive import Spec

MIN_PEAK, MIN_BYTES = 1 << 27, 1 << 20  # of a plan, and of a value; with less, memory is not worth another pass
MIN_WAIT = 8  # tasks between two uses of a value
MAX_COST = 8  # simple instructions for an element
SMALL_SHARE = 1 / 16  # of a value; an operand this small may be kept longer for it


def recompute_at_peak(tasks: list[Task], specs: list[Spec], kept: Collection[int]) -> list[Task]:
    if len(tasks) <= MIN_WAIT:
        return tasks
    sizes = {k: typical(specs[k].nbytes) for task in tasks for k in (*task.reads, *task.writes)}
    readers: dict[int, list[int]] = defaultdict(list)
    for turn, task in enumerate(tasks):
        for k in task.reads:
            readers[k].append(turn)
    changes = [sum(sizes[k] for k in task.writes) for task in tasks] + [0]
    for k in (k for task in tasks for k in task.writes if k not in kept and readers[k]):
        changes[readers[k][-1] + 1] -= sizes[k]
    live = list(accumulate(changes))
    if max(live) < MIN_PEAK:
        return tasks
    peak, tasks = live.index(max(live)), tasks[:]
    dropped, sources = set[int](), set[int]()
    before: dict[int, list[Task]] = defaultdict(list)
    for turn in reversed(range(peak)):
        kernel = tasks[turn].kernel
        if (
            kernel is None
            or kernel.ordered
            or tasks[turn].base is not None
            or len(kernel.stores) > len(tasks[turn].writes)
        ):
            continue
        for store in reversed(kernel.stores):
            k = store.buffer
            last, late = max([turn, *(x for x in readers[k] if x <= peak)]), [x for x in readers[k] if x > peak]
            if k in kept or k in sources or sizes[k] < MIN_BYTES or not late or late[0] - last < MIN_WAIT:
                continue
            if any(tasks[x].kernel is None or tasks[x].base == k for x in late):
                continue

            def is_at_hand(other: int, k: int = k, when: int = late[0]) -> bool:
                is_live = other in kept or max(readers[other], default=0) >= when
                return other != k and other not in dropped and (is_live or sizes[other] <= SMALL_SHARE * sizes[k])

            if again := _again(kernel, store._replace(buffer=len(specs)), is_at_hand):
                for x in late:
                    tasks[x] = _reading(tasks[x], k, len(specs))
                specs.append(specs[k])
                before[late[0]].append(kernel_task(again))
                dropped.add(k)
                sources |= again.reads()
                if last == turn:
                    tasks[turn] = _without(tasks[turn], k)
    return [part for turn, task in enumerate(tasks) for part in (*before[turn], task) if part.writes]


def _again(kernel: Kernel, store: Store, is_at_hand: Callable[[int], bool]) -> Kernel | None:
    """A light kernel for one result, from the kernel's inputs and its other results, where those are at hand."""
    ops = list(kernel.ops)
    for other in kernel.stores:
        if is_at_hand(other.buffer):
            ops[other.value] = Op("load", ops[other.value].dtype, detail=other.buffer, at=other.at)
    again = pruned(Kernel(kernel.loops, tuple(ops), (store,)))
    is_light = sum(op.primitive.cost for op in again.ops if op.primitive) <= MAX_COST
    is_plain = len(again.nests()) == 1 and not again.carried_axis() and all(x.axis.extent > 1 for x in again.loops[1:])
    return simplified(again) if is_light and is_plain and all(map(is_at_hand, again.reads())) else None


def _without(task: Task, buffer: int) -> Task:
    assert task.kernel is not None
    return kernel_task(pruned(task.kernel._replace(stores=tuple(x for x in task.kernel.stores if x.buffer != buffer))))


def _reading(task: Task, old: int, new: int) -> Task:
    assert task.kernel is not None
    ops = tuple(op._replace(detail=new) if op.kind == "load" and op.detail == old else op for op in task.kernel.ops)
    return kernel_task(task.kernel._replace(ops=ops), task.base)
