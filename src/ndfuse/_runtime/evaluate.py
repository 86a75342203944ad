"""Evaluation: pending nodes get their data, from a plan or by stepping through them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from operator import attrgetter
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ndfuse._core import intrinsics
from ndfuse._core.devices import ACCELERATORS, CPU, Device, mixed_devices
from ndfuse._core.errors import TraceError
from ndfuse._core.loading import LazyModule
from ndfuse._core.memo import Memo
from ndfuse._core.mode import DEFAULT_MODE, current_mode, silently
from ndfuse._core.settings import config
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir.node import ABSTRACT, CLAIMING, Node, pending_ancestors
from ndfuse._ir.pending import Pending
from ndfuse._ir.primitives.sources import INPUT
from ndfuse._ir.primitives.transfer import TRANSFER
from ndfuse._runtime import profile, reference
from ndfuse._runtime.backends import HOST, backend_for, copy_between
from ndfuse._runtime.bindings import Binding, places_for
from ndfuse._runtime.budget import BUDGET, is_main_thread
from ndfuse._runtime.ledger import LEDGER
from ndfuse._runtime.stepping import step_through

if TYPE_CHECKING:
    from ndfuse._runtime import executable as plans
else:
    plans = LazyModule("ndfuse._runtime.executable")

_TRANSFERRING = fork_safe_lock()
_RUNNING: dict[
    int, tuple[int, Any]
] = {}  # by its mark, each evaluation's thread and a lock that it holds until it ends
_SPARE_LOCKS: list[Any] = []
_BINDINGS = Memo(256)


def evaluate(nodes: Iterable[Node]) -> None:
    targets = []
    for node in nodes:
        if node.data is None:
            if node.depth >= ABSTRACT:
                raise TraceError(
                    "this array stands for many values, as an argument or a random draw does inside vmap, trace, "
                    "cond, while_loop or scan, so it has no value to read. Use nf.where or nf.cond in place of `if`, "
                    "and return results in place of keeping them."
                )
            targets.append(node)
    if not ACCELERATORS:
        _claim_and_run(CPU, targets)
        return
    for device, group in by_device(targets).items():
        _claim_and_run(device, sorted(group, key=attrgetter("serial")))


def by_device(targets: Collection[Node]) -> dict[Device, set[Node]]:
    """The targets that each device must compute, after the copies between devices that they wait for are made."""
    for node in pending_ancestors(targets):
        if node.primitive is TRANSFER:
            with _TRANSFERRING:
                if node.data is None:
                    evaluate(node.inputs)
                    source = node.inputs[0]
                    node.settle(copy_between(source.data, source.device or CPU, node.params[1]))  # type: ignore[arg-type]
    groups: dict[Device, set[Node]] = {}
    for node in targets:
        if node.data is None:
            groups.setdefault(node.device or current_mode().device, set()).add(node)
    return groups


def _claim_and_run(device: Device, targets: list[Node]) -> None:
    """Evaluations that share no pending node run side by side. One that needs another's waits for it."""
    limit = _planning_limit(device)
    try:
        lock = _SPARE_LOCKS.pop()
    except IndexError:
        lock = fork_safe_lock()
    try:
        _run_holding(lock, device, targets, limit)
    finally:
        _SPARE_LOCKS.append(lock)


def _run_holding(lock: Any, device: Device, targets: list[Node], limit: float) -> None:
    while True:
        with lock:
            with CLAIMING:
                others = _RUNNING.copy() if _RUNNING else None  # first, since one may end during the walk
                pending = Pending(targets)
                rival = _rival(pending, others) if others else None
                if rival is None:
                    if not pending.survey(limit):
                        continue
                    for node in pending.members:
                        node.claim = pending.mark
                    _RUNNING[pending.mark] = intrinsics.thread_id(), lock
            if rival is None:
                try:
                    if pending.members:
                        _run(device, pending, limit)
                finally:
                    _RUNNING.pop(pending.mark, None)
                return
        with rival[1]:
            _RUNNING.pop(rival[0], None)  # in case an interrupt kept it from leaving


def _rival(pending: Pending, others: dict[int, tuple[int, Any]]) -> tuple[int, Any] | None:
    for node in pending.members:
        if node.claim in others and others[node.claim][0] != intrinsics.thread_id():
            return node.claim, others[node.claim][1]
    return None


def _planning_limit(device: Device) -> float:
    """The elements below which work is small. A static graph must see the values that its kernels will give."""
    mode = current_mode()
    for recorder in mode.recorders:
        if not recorder.is_dynamic:
            return 0.0
    return DEFAULT_MODE.cpu_eager_below if device is CPU else 0.0


def _run(device: Device, pending: Pending, limit: float) -> None:
    if ACCELERATORS:
        _place(device, pending)
    backend = HOST if device is CPU else backend_for(device)
    key = backend, pending.key
    binding: Any = _BINDINGS.get(key) if pending.largest >= limit or pending.is_repeated or is_main_thread() else None
    executable = None if binding is None else binding.executable()
    if executable is None or executable.runs_left <= 0:
        places, executable = _find_plan(backend, pending, limit, binding is not None)
        if executable is None:
            _step_through(pending, limit)
            return
        binding = Binding(places, executable)
        _BINDINGS.put(key, binding)
    else:
        BUDGET.repay(pending.work, limit)
        BUDGET.count_run(pending, False)
    if config.check:
        _execute_checked(executable, binding, pending)
    else:
        _execute(executable, binding, pending)


def _find_plan(backend: Any, pending: Pending, limit: float, has_paid: bool) -> tuple[Any, Any]:
    """The work's `Places` and its executable, which is None if the work is not worth one yet.

    Small work pays for a plan of its very own. Large work shares the cost with programs that differ only in lengths.
    """
    is_large = BUDGET.is_large(pending, limit)
    if not (has_paid or is_large or BUDGET.pays_for_plan(pending, limit, pending.key)):
        return None, None
    places = places_for(pending)
    member = places.member(pending)
    executable = plans.executable_for.ready(backend, member)
    if executable is not None:
        BUDGET.repay(pending.work, limit)
    elif has_paid or not is_large or BUDGET.pays_for_plan(pending, limit, member.family):
        executable = plans.executable_for.planned(backend, member)
    return places, executable


def _step_through(pending: Pending, limit: float) -> None:
    start = perf_counter()
    silently(step_through, pending)
    if profile.ACTIVE and pending.largest >= limit:
        profile.record_launch("NumPy, since this work has not paid for a plan", perf_counter() - start, 0)


def _place(device: Device, pending: Pending) -> None:
    """A node that had no device may now be stored on this one. No kernel may be given another device's memory."""
    for node in pending.members + [x for x in pending.leaves if x.data is not None]:
        present = node.device or (device if node.data is None else CPU)
        if present is not device:
            raise mixed_devices("eval", present, device)
        node.device = device


def _execute(executable: Any, binding: Binding, pending: Pending) -> None:
    """If anything interrupts the plan, every finished value is settled, since the inputs of some may be overwritten."""
    buffers: dict[int, Any] = {}
    numbers = {}
    finished: list[None] = []
    for position, place in binding.places.inputs:
        node = pending.at(place)
        buffers[position] = node.data
    for position, place, parameter in binding.places.numbers:
        node = pending.at(place)
        numbers[position] = node.params[parameter]
    by_position = pending.expanded(binding.places.order) if binding.results is None else None
    try:
        executable.execute(buffers, numbers, finished)
        _settle(executable, binding, pending, buffers, by_position)
    except BaseException:
        if len(finished) == len(executable.plan.tasks):
            _settle(executable, binding, pending, buffers, by_position)
        elif finished:
            _settle_finished(
                by_position or pending.expanded(binding.places.order), buffers, executable.plan.tasks[: len(finished)]
            )
        raise


def _settle(
    executable: Any, binding: Binding, pending: Pending, buffers: dict[int, Any], by_position: list[Node] | None
) -> None:
    for node in pending.members:
        node.computed = True
    if by_position is not None:
        for node in by_position:
            node.computed = True
        _settle_finished(by_position, buffers, executable.plan.tasks)
        return
    for position, place in binding.results or ():
        node = pending.at(place)
        node.settle(buffers[position])
        LEDGER.enter(node)
    for place in binding.overwritten:
        _spend(pending.at(place))


def _settle_finished(nodes: list[Node], buffers: dict[int, Any], done: list[Any]) -> None:
    overwritten = {k for task in done for k in task.reuses.values()}
    spent = [nodes[k] for k in overwritten if k < len(nodes) and nodes[k].data is not None]
    for task in done:
        for k in task.writes:
            if k in buffers and k < len(nodes) and k not in overwritten:
                nodes[k].settle(buffers[k])
                LEDGER.enter(nodes[k])
    for node in spent:
        _spend(node)


def _spend(node: Node) -> None:
    """Mark a node whose memory holds another value, so that a stray reader fails, and reads nothing wrong."""
    node.primitive, node.data = INPUT, None


def _execute_checked(executable: Any, binding: Binding, pending: Pending) -> None:
    """Compare each stored value with NumPy's, for `config.check`."""
    nodes = pending.expanded(binding.places.order)
    values = reference.interpret([node for node in nodes if node.data is None])
    wanted = {nodes[k]: values[nodes[k]].copy() for k in executable.plan.kept}
    buffers = {k: nodes[k].data for k, _ in binding.places.inputs}
    finished: list[None] = []
    try:
        executable.execute(buffers, {k: nodes[k].params[0] for k, _, _ in binding.places.numbers}, finished)
    finally:
        _settle_finished(nodes, buffers, executable.plan.tasks[: len(finished)])
    for node in nodes:
        node.computed = True
    for node, value in wanted.items():
        if node.data is not None:
            reference.check(node, node.data.host, value)
