"""Pending work that is not worth a plan: each primitive's NumPy reference, one after another.

Each node is settled as it is reached, so its inputs are freed as NumPy would free them, and a failure spoils nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._core import host_loops, intrinsics
from ndfuse._core.layout import inverse_order
from ndfuse._ir.node import Node
from ndfuse._ir.operation import CALL, Operation
from ndfuse._ir.pending import Pending
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.indirect import UPDATE
from ndfuse._ir.primitives.movement import OVERLAY, VIEW
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, INPUT, PART
from ndfuse._ir.program import WANTED
from ndfuse._ir.steps import expand
from ndfuse._runtime.ledger import LEDGER
from ndfuse._runtime.reference import owned

_NDARRAY, _asarray = np.ndarray, np.asarray
_MAX_DIRECT = 1 << 15  # elements, past which a call of NumPy costs nothing beside them, and lets other threads run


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
        if member.primitive is CALL and _script_of(member).writes:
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

    __slots__ = ("axes", "dtype", "is_reshape", "offset", "shape", "strides", "whole")

    def __init__(self, operation: Operation, size: int) -> None:
        layout, width = operation.params[0], operation.dtype.itemsize
        self.shape, self.dtype = layout.shape, operation.dtype
        self.offset, self.strides = layout.offset * width, tuple([stride * width for stride in layout.strides])
        self.whole = self.axes = None
        if operation.size == size:
            order = sorted(range(len(self.shape)), key=layout.strides.__getitem__, reverse=True)
            if layout.is_contiguous:
                self.whole = self.shape
            elif (turned := layout.permuted(order)).is_contiguous:
                self.whole, self.axes = turned.shape, inverse_order(order)
        self.is_reshape = self.whole is not None and self.axes is None

    def over(self, base: Any) -> Any:
        if self.whole is not None:
            return base.reshape(self.whole) if self.axes is None else base.reshape(self.whole).transpose(self.axes)
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return _NDARRAY(self.shape, self.dtype, _asarray(base, None, "C"), self.offset, self.strides)


def _viewer_of(operation: Operation, size: Any) -> _Viewer:
    """`size` is that of the operand."""
    if operation.stepping is None:
        operation.stepping = _Viewer(operation, size)
    return operation.stepping  # type: ignore[no-any-return]


class _Step:
    """An operation on the variables at `places`. It sets the variable `result`, and is the `last` to read some."""

    __slots__ = ("last", "operation", "places", "result")

    def __init__(self, operation: Operation, places: tuple[int, ...], result: int) -> None:
        self.operation, self.places, self.result = operation, places, result
        self.last: list[int] = []


class _Script:
    """The `steps` of a call that NumPy must take, and whether the call `writes` to an input.

    Such a call is expanded, since only the node of a write can take over the memory of its base. `numbers` has the
    call's latest numbers, each with its array.
    """

    __slots__ = ("blanks", "numbers", "steps", "writes")

    def __init__(self, operation: Operation, sizes: list[int]) -> None:
        self.writes = False
        self.blanks = [None] * operation.length
        self.numbers: list[tuple[Any, Any]] = [(None, None)] * len(operation.numbers)
        # A view counts its operand's elements in C order, whatever their shape, so it can read past a reshape.
        steps, sources, first = [], dict[int, int](), len(sizes)
        for result, (part, places) in enumerate(operation.steps, first):
            if part.primitive is VIEW:
                places = (sources.get(places[0], places[0]),)
                if _viewer_of(part, sizes[places[0]]).is_reshape:
                    sources[result] = places[0]
            elif (part.primitive is UPDATE or part.primitive is OVERLAY) and not _is_fill(operation, places[0], first):
                self.writes = True
            sizes.append(part.size)
            steps.append(_Step(part, places, result))
        self.steps: list[_Step] = []
        read = {first + operation.length - 1}
        for step in reversed(steps):
            if step.result in read:
                step.last = [place for place in step.places if place not in read]
                read.update(step.places)
                self.steps.append(step)
        self.steps.reverse()


def _is_fill(call: Operation, variable: int, first: int) -> bool:
    """Whether it is a broadcast number, like the zeros around a slice's cotangent, with no memory to take over."""
    if variable < first or call.steps[variable - first][0].primitive is not VIEW:
        return False
    return first - len(call.numbers) <= call.steps[variable - first][1][0] < first


def _script_of(call: Node) -> _Script:
    operation = call.find_operation()
    if operation.stepping is None:
        operation.stepping = _Script(operation, [x.size for x in call.inputs] + [1] * len(call.params))
    return operation.stepping  # type: ignore[no-any-return]


def _call(call: Node, operands: list[Any]) -> Any:
    """The value of a remembered call, whose steps need no nodes."""
    variables, script = operands[:], _script_of(call)
    for k in range(len(call.params)):
        known = script.numbers[k]
        if known[0] is not call.params[k]:
            known = call.params[k], np.array(call.params[k], call.find_operation().numbers[k])
            known[1].setflags(write=False)  # so that a result which is a view of it is copied
            script.numbers[k] = known
        variables.append(known[1])
    variables += script.blanks
    for step in script.steps:
        operation = step.operation
        if operation.primitive is VIEW:
            value = _viewer_of(operation, None).over(variables[step.places[0]])
        else:
            value = _reference(operation, [variables[place] for place in step.places], operation.params)
        variables[step.result] = value
        for place in step.last:
            variables[place] = None
    return value


def _ufunc_of(operation: Operation) -> Any:
    """The ufunc whose inner loop may stand for a small operation's reference, or False."""
    primitive = operation.primitive
    if not isinstance(primitive, Elementwise) or not operation.shape or operation.size > _MAX_DIRECT:
        return False
    function = primitive.real_ufunc if primitive.real_ufunc and operation.dtype.kind == "f" else primitive.reference
    return function if type(function) is np.ufunc and not operation.params else False


def _reference(operation: Operation, operands: list[Any], params: tuple[Any, ...]) -> Any:
    """The result with its declared shape and dtype, or a tuple of several."""
    if operation.stepping is None:
        operation.stepping = _ufunc_of(operation)
    if operation.stepping is not False:
        value = host_loops.run_ufunc(operation.stepping, operands[0], operands[-1], None, False)
        if value is not None and intrinsics.array_dtype(value) is operation.dtype:
            return value
    reference = operation.primitive.reference
    if params or not 0 < len(operands) < 3:
        value = reference(*operands, *params)
    else:
        value = reference(operands[0]) if len(operands) == 1 else reference(operands[0], operands[1])
    if type(value) is _NDARRAY and intrinsics.array_dtype(value) is operation.dtype and value.shape == operation.shape:
        return value
    return value if isinstance(value, tuple) else _asarray(value, operation.dtype).reshape(operation.shape)


def _value(node: Node) -> Any:
    """Views, aliases and constants stay pending, and are read where they lie."""
    while node.data is None and node.primitive is ALIAS:
        node = node.inputs[0]
    if node.data is not None:
        return node.data.host
    if node.primitive is VIEW:
        base = node.inputs[0]
        return _viewer_of(node.find_operation(), base.size).over(_value(base))
    return _asarray(node.primitive.reference(*node.params))


def _settle_copy(node: Node) -> None:
    node.settle(HostBuffer(_value(node).copy()))


def _compute(node: Node) -> None:
    operands = [_value(x) for x in node.inputs]
    value = (
        _call(node, operands) if node.primitive is CALL else _reference(node.find_operation(), operands, node.params)
    )
    if not isinstance(value, tuple):
        node.settle(HostBuffer(_own_memory(value, node, operands)))
        return
    parts = [part for part in node.live_users() if type(part) is Node]
    for part in parts:
        operands.append(_own_memory(value[part.params[0]], part, operands))
        part.settle(HostBuffer(operands[-1]))


def _own_memory(value: Any, node: Node, operands: list[Any]) -> Any:
    if type(value) is _NDARRAY and (
        node.primitive is not PART or (value.dtype is node.dtype and value.shape == node.shape)
    ):
        owner = value if value.base is None else value.base
        if type(owner) is _NDARRAY and owner.base is None:
            for x in operands:
                if x is owner or x.base is owner:
                    return value.copy()
            # A part of a temporary would keep all of it alive.
            is_whole = intrinsics.is_own_and_dense(value) or (value.flags.carray and owner.size == value.size)
            return value if is_whole else value.copy()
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
