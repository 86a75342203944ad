"""Pending work that is not worth a plan: each primitive's NumPy reference, one after another.

Each node is settled as it is reached, so its inputs are freed as NumPy would free them, and a failure spoils nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._core import host_loops, intrinsics
from ndfuse._core.layout import contiguous, inverse_order
from ndfuse._ir.node import Node
from ndfuse._ir.operation import CALL, Operation
from ndfuse._ir.pending import Pending
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import SCALE
from ndfuse._ir.primitives.indirect import UPDATE
from ndfuse._ir.primitives.movement import OVERLAY, VIEW
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, INPUT, PART
from ndfuse._ir.program import WANTED
from ndfuse._ir.steps import expand
from ndfuse._runtime.ledger import LEDGER
from ndfuse._runtime.reference import owned

_NDARRAY, _UFUNC, _asarray = np.ndarray, np.ufunc, np.asarray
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

    __slots__ = ("is_empty", "is_reshape", "is_whole", "layout", "offset", "shape", "strides")

    def __init__(self, operation: Operation, size: int) -> None:
        layout, width = operation.params[0], operation.dtype.itemsize
        self.is_empty, self.is_whole = not operation.size, operation.size == size
        self.is_reshape = self.is_whole and layout.is_contiguous
        self.layout = layout = contiguous(layout.shape) if self.is_reshape else layout
        self.shape, self.offset = layout.shape, layout.offset * width
        self.strides = tuple([stride * width for stride in layout.strides])

    def over(self, base: Any) -> Any:
        view = None if self.is_empty else host_loops.view(base, self.shape, self.strides, self.offset)
        if view is not None:
            return view
        if self.is_reshape:
            return base.reshape(self.shape)
        if self.is_whole:
            order = sorted(range(len(self.shape)), key=self.strides.__getitem__, reverse=True)
            if (turned := self.layout.permuted(order)).is_contiguous:
                return base.reshape(turned.shape).transpose(inverse_order(order))
        return self.layout.over(_asarray(base, None, "C"))


def _viewer_of(operation: Operation, size: Any) -> _Viewer:
    """`size` is that of the operand."""
    if operation.stepping is None:
        operation.stepping = intrinsics.untracked(_Viewer(operation, size))
    return operation.stepping  # type: ignore[no-any-return]


class _Step:
    """An operation on the variables at `places`. It sets the variable `result`, and is the `last` to read some."""

    __slots__ = ("last", "operation", "places", "result")

    def __init__(self, operation: Operation, places: tuple[int, ...], result: int) -> None:
        self.operation, self.places, self.result = operation, places, result
        self.last: tuple[int, ...] = ()


class _Script:
    """The `steps` of a call that NumPy must take, and whether the call `writes` to an input.

    Such a call is expanded, since only the node of a write can take over the memory of its base. `numbers` has the
    call's latest numbers, each with its array.
    """

    __slots__ = ("blanks", "numbers", "steps", "writes")

    def __init__(self, operation: Operation, sizes: list[int]) -> None:
        self.writes = False
        self.blanks = (None,) * operation.length
        self.numbers: list[tuple[Any, Any]] = intrinsics.untracked([(None, None)] * len(operation.numbers))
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
            steps.append(intrinsics.untracked(_Step(part, places, result)))
        self.steps: list[_Step] = intrinsics.untracked([])
        read = {first + operation.length - 1}
        for step in reversed(steps):
            if step.result in read:
                step.last = tuple([place for place in step.places if place not in read])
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
    variables.extend(script.blanks)
    for step in script.steps:
        operation = step.operation
        if operation.primitive is VIEW:
            place = step.places[0]
            value = _viewer_of(operation, None).over(variables[place])
        else:
            value = _reference(operation, [variables[place] for place in step.places], operation.params)
        variables[step.result] = value
        for place in step.last:
            variables[place] = None
    return value


def _direct_function(operation: Operation) -> Any:
    """What may stand for a small operation's reference, or False."""
    primitive = operation.primitive
    if operation.params or not operation.shape or operation.size > _MAX_DIRECT:
        return False
    if primitive.direct is not None:
        return primitive.direct(operation.shape, operation.dtype) or False
    if primitive is SCALE:
        return SCALE
    return isinstance(primitive, Elementwise) and type(primitive.reference) is _UFUNC and primitive.reference


def _reference(operation: Operation, operands: list[Any], params: tuple[Any, ...]) -> Any:
    """The result with its declared shape and dtype, or a tuple of several."""
    direct = operation.stepping
    if direct is None:
        direct = operation.stepping = _direct_function(operation)
    if direct is not False:
        first, last = operands[0], operands[-1]
        if type(direct) is _UFUNC:
            value = host_loops.run_ufunc(direct, first, last, None, False)
        else:
            value = host_loops.scale(first, last) if direct is SCALE else direct(first, last)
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
