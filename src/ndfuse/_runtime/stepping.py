"""Pending work that is not worth a plan: each primitive's NumPy reference, one after another.

Each node is settled as it is reached, so its inputs are freed as NumPy would free them, and a failure spoils nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._core.layout import inverse_order
from ndfuse._ir.node import Node
from ndfuse._ir.operation import CALL, Operation
from ndfuse._ir.pending import Pending
from ndfuse._ir.primitives.indirect import UPDATE
from ndfuse._ir.primitives.movement import OVERLAY, VIEW
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, INPUT, PART
from ndfuse._ir.program import WANTED
from ndfuse._ir.steps import expand
from ndfuse._runtime.ledger import LEDGER
from ndfuse._runtime.reference import owned

_NDARRAY, _asarray = np.ndarray, np.asarray


def step_through(pending: Pending) -> None:
    """Run it with floating-point warnings off. It empties `pending`, which would keep every value alive."""
    members, order = pending.members, pending.order()
    wanted = set()
    for k in order:
        if pending.demands[k] == WANTED:
            member = members[k]
            wanted.add(member.serial)
    pending.leaves.clear()
    for k in order:
        member, members[k] = members[k], None
        if member.primitive is CALL and _script_of(member.find_operation()).writes:
            steps = expand(member)
            for number in range(len(steps) - 1):
                node, steps[number] = steps[number], None
                _step(node, False, wanted)
        _step(member, pending.demands[k] == WANTED, wanted)
        if member.data is not None:
            LEDGER.enter(member)


def _step(node: Node, is_wanted: bool, wanted: set[float]) -> None:
    primitive = node.primitive
    if node.data is not None or primitive is PART:  # a library call settles all its parts
        return
    if primitive is UPDATE or primitive is OVERLAY:
        _update(node, wanted)
    elif primitive is not VIEW and primitive is not CONSTANT and primitive is not ALIAS:
        _compute(node)
    elif is_wanted:
        _settle_copy(node)


class _Viewer:
    """How NumPy takes one view. A reshape or a transpose needs no operand in C order, and so seldom a copy."""

    __slots__ = ("axes", "dtype", "offset", "shape", "strides", "whole")

    def __init__(self, operation: Operation, size: int) -> None:
        layout, width = operation.params[0], operation.dtype.itemsize
        self.shape, self.dtype = layout.shape, operation.dtype
        self.offset, self.strides = layout.offset * width, tuple([stride * width for stride in layout.strides])
        self.whole = self.axes = None
        if layout.size == size:
            order = sorted(range(len(self.shape)), key=layout.strides.__getitem__, reverse=True)
            if layout.is_contiguous:
                self.whole = self.shape
            elif (turned := layout.permuted(order)).is_contiguous:
                self.whole, self.axes = turned.shape, inverse_order(order)

    def over(self, base: Any) -> Any:
        if self.whole is not None:
            return base.reshape(self.whole) if self.axes is None else base.reshape(self.whole).transpose(self.axes)
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return _NDARRAY(self.shape, self.dtype, _asarray(base, None, "C"), self.offset, self.strides)


def _view(operation: Operation, base: Any) -> Any:
    viewer = operation.stepping
    if viewer is None:
        viewer = operation.stepping = _Viewer(operation, base.size)
    return viewer.over(base)


class _Script:
    """For each step of a call, the variables that it is the `last` to read; and whether the call `writes` to an input.

    Such a call is expanded, since only the node of a write can take over the memory of its base.
    """

    __slots__ = ("last", "writes")

    def __init__(self, operation: Operation) -> None:
        self.last: list[list[int]] = [[] for _ in operation.steps]
        self.writes, readers = False, {}
        for number, (step, operands) in enumerate(operation.steps):
            self.writes = self.writes or step.primitive is UPDATE or step.primitive is OVERLAY
            readers.update(dict.fromkeys(operands, number))
        for variable, number in readers.items():
            self.last[number].append(variable)


def _script_of(operation: Operation) -> _Script:
    if operation.stepping is None:
        operation.stepping = _Script(operation)
    return operation.stepping  # type: ignore[no-any-return]


def _call(operation: Operation, operands: list[Any], numbers: tuple[Any, ...]) -> Any:
    """The value of a remembered call, whose steps need no nodes."""
    variables, last = operands[:], _script_of(operation).last
    for k in range(len(numbers)):
        variables.append(_asarray(numbers[k], operation.numbers[k]))
    for number in range(operation.length):
        step, places = operation.steps[number]
        if step.primitive is VIEW:
            value = _view(step, variables[places[0]])
        else:
            value = _reference(step.primitive, [variables[place] for place in places], step.params)
            if type(value) is not _NDARRAY or value.dtype is not step.dtype or value.shape != step.shape:
                value = value if isinstance(value, tuple) else _asarray(value, step.dtype).reshape(step.shape)
        variables.append(value)
        for place in last[number]:
            variables[place] = None
    return value


def _reference(primitive: Any, operands: list[Any], params: tuple[Any, ...]) -> Any:
    if params or not 0 < len(operands) < 3:
        return primitive.reference(*operands, *params)
    return primitive.reference(operands[0]) if len(operands) == 1 else primitive.reference(operands[0], operands[1])


def _value(node: Node) -> Any:
    """Views, aliases and constants stay pending, and are read where they lie."""
    while node.data is None and node.primitive is ALIAS:
        node = node.inputs[0]
    if node.data is not None:
        return node.data.host
    if node.primitive is VIEW:
        return _view(node.find_operation(), _value(node.inputs[0]))
    return _asarray(node.primitive.reference(*node.params))


def _settle_copy(node: Node) -> None:
    node.settle(HostBuffer(_value(node).copy()))


def _compute(node: Node) -> None:
    operands = [_value(x) for x in node.inputs]
    if node.primitive is CALL:
        value = _call(node.find_operation(), operands, node.params)
    else:
        value = _reference(node.primitive, operands, node.params)
    if not isinstance(value, tuple):
        node.settle(HostBuffer(_own_memory(value, node, operands)))
        return
    parts = [part for part in node.live_users() if type(part) is Node]
    for part in parts:
        operands.append(_own_memory(value[part.params[0]], part, operands))
        part.settle(HostBuffer(operands[-1]))


def _own_memory(value: Any, node: Node, operands: list[Any]) -> Any:
    if type(value) is _NDARRAY and value.dtype is node.dtype and value.shape == node.shape:
        owner = value if value.base is None else value.base
        if type(owner) is _NDARRAY and owner.base is None:
            for x in operands:
                if x is owner or x.base is owner:
                    return value.copy()
            # A part of a temporary would keep all of it alive.
            return value if value.flags.carray and (owner is value or owner.size == value.size) else value.copy()
    return owned(value, node.dtype, operands).reshape(node.shape)


def _update(node: Node, wanted: set[float]) -> None:
    """Write into the base if nothing else reads it. An interrupt leaves a write that can be made again."""
    base, value = node.inputs
    if value.data is None and value.primitive is VIEW and value.inputs[0] is base:
        _settle_copy(value)
    data = base.data
    if data is None or base is value or base.serial in wanted or base.has_user_besides(node):
        _compute(node)
        return
    node.params[0].over(data.host)[...] = _value(value)
    node.settle(data)
    base.primitive, base.data = INPUT, None  # so that a stray reader fails, and reads nothing wrong
