"""Making a test of all elements, such as an index check, part of a kernel that reads those elements anyway.

The kernel raises a flag in the rare turn that decides the test, so the test needs no pass over memory of its own.
"""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._compiler.ir import Kernel, Op, Store, looked_up, needed, pruned
from ndfuse._compiler.loops import shifted, turns
from ndfuse._compiler.memory import kernel_task
from ndfuse._compiler.tasks import Task
from ndfuse._core.dtypes import BOOL
from ndfuse._core.layout import contiguous
from ndfuse._core.varying import typical
from ndfuse._ir.index import Atom, Index, of, ravel, unravel
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.bitwise import BITWISE_AND, BITWISE_OR, INVERT

MIN_ELEMENTS = 1 << 14  # fewer would not pay for the launch that lowers the flags
MAX_DISTANCE = 8  # tasks between a test and the kernel that takes it in


def flag_tests(tasks: Sequence[Task], specs: list[Spec]) -> list[Task]:
    tasks = list(tasks)
    for test in [task for task in tasks if task.kernel and _is_test(task.kernel)]:
        turn = next(k for k, task in enumerate(tasks) if task is test)
        for place in range(max(turn - MAX_DISTANCE, 0), min(turn + MAX_DISTANCE + 1, len(tasks))):
            if not tasks[place].reads.isdisjoint(test.writes):
                break
            if joined := _joined(test, tasks[place], specs):
                *raising, reading = joined
                new = {place: raising, turn: [reading]} if place < turn else {turn: [], place: joined}
                tasks = [part for k, task in enumerate(tasks) for part in new.get(k, [task])]
                break
    return tasks


def _is_test(kernel: Kernel) -> bool:
    """Whether it is `any` or `all` of many elements, or several of those, with nothing nested."""
    nests, ops = kernel.nests(), kernel.ops
    if kernel.loops or len(nests) != 2 or typical(turns(nests[1])) < MIN_ELEMENTS:
        return False
    folds = [op for op in ops if op.loops]
    terms = needed(ops, [op.args[0] for op in folds])
    is_flat = not any(ops[k].loops or looked_up(ops[k].at) for k in terms)
    return is_flat and all(op.dtype == BOOL and op.primitive in (BITWISE_AND, BITWISE_OR) for op in folds)


def _joined(test: Task, host: Task, specs: list[Spec]) -> list[Task] | None:
    """The tasks that lower the flags, that raise them, and that read them. None unless the host loads all the terms."""
    source, kernel = test.kernel, host.kernel
    if not (source and kernel) or kernel.ordered or kernel.carried_axis() or len(kernel.nests()) > 1:
        return None
    inner, outer = ([loop.axis for loop in nest] for nest in (source.nests()[1], kernel.loops))
    if test.base is not None or turns(source.nests()[1]) != turns(kernel.loops):
        return None
    flat = ravel(tuple(map(of, outer)), contiguous(tuple(axis.extent for axis in outer)).strides)
    counters: dict[Atom, Index] = dict(zip(inner, unravel(flat, tuple(axis.extent for axis in inner)), strict=True))
    ops, places, moved = list(kernel.ops), {op: k for k, op in enumerate(kernel.ops)}, dict[int, int]()

    def emit(op: Op) -> int:
        if op not in places:
            places[op] = len(ops)
            ops.append(op)
        return places[op]

    folds = [k for k, op in enumerate(source.ops) if op.loops]
    for k in needed(source.ops, [source.ops[k].args[0] for k in folds]):
        op = source.ops[k]
        guards = tuple(guard.substitute(counters) for guard in op.guards)
        op = op._replace(args=tuple(moved[x] for x in op.args), at=op.at.substitute(counters), guards=guards)
        if op.kind == "load" and op not in places:
            return None
        moved[k] = emit(op)

    flags, stores = len(specs), list(kernel.stores)
    finishing = shifted(source, [Op("load", BOOL, detail=flags, at=Index(k)) for k in range(len(folds))])
    rest = list(finishing.ops)
    specs.append(Spec((len(folds),), BOOL))
    for number, k in enumerate(folds):
        term, is_all = moved[source.ops[k].args[0]], source.ops[k].primitive is BITWISE_AND
        stores.append(
            Store(flags, Index(number), emit(Op("apply", BOOL, (term,), INVERT, ())) if is_all else term, BITWISE_OR)
        )
        rest[len(folds) + k] = Op("apply", BOOL, (number,), INVERT, ()) if is_all else rest[number]
    lowering = Kernel((), (Op("literal", BOOL, detail=0),), tuple(Store(flags, Index(k), 0) for k in range(len(folds))))
    raising = kernel._replace(ops=tuple(ops), stores=tuple(stores))
    return [
        kernel_task(lowering),
        kernel_task(raising, host.base),
        kernel_task(pruned(finishing._replace(ops=tuple(rest)))),
    ]
