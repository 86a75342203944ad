"""Pending work that is not worth a plan: each primitive's NumPy reference, one after another.

Each node is settled as it is reached, so its inputs are freed as NumPy would free them, and a failure spoils nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._ir.node import Node
from ndfuse._ir.pending import Pending
from ndfuse._ir.primitives.indirect import UPDATE
from ndfuse._ir.primitives.movement import OVERLAY, VIEW
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, INPUT, PART
from ndfuse._ir.program import WANTED
from ndfuse._ir.steps import expand
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.ledger import LEDGER
from ndfuse._runtime.reference import owned

_NDARRAY = np.ndarray


def step_through(pending: Pending) -> None:
    """Run it with floating-point warnings off. It empties `pending`, which would keep every value alive."""
    members, order = pending.members, pending.order()
    wanted = set([members[k].serial for k in order if pending.demands[k] == WANTED])  # noqa: C403
    pending.leaves.clear()
    for k in order:
        member, members[k] = members[k], None
        steps = expand(member)
        for number in range(len(steps)):
            node, steps[number] = steps[number], None
            primitive = node.primitive
            if node.data is not None:  # a part of a library call, whose first part has run it
                continue
            if primitive is UPDATE or primitive is OVERLAY:
                _update(node, wanted)
            elif primitive is VIEW or primitive is CONSTANT or primitive is ALIAS:
                if node is member and pending.demands[k] == WANTED:
                    _settle_copy(node)
            elif primitive is not PART:
                _compute(node)
        if member.data is not None:
            LEDGER.enter(member)


def _value(node: Node) -> Any:
    """Views, aliases and constants stay pending, and are read where they lie."""
    while node.data is None and node.primitive is ALIAS:
        node = node.inputs[0]
    if node.data is not None:
        return node.data.host
    if node.primitive is VIEW:
        return VIEW.reference(_value(node.inputs[0]), node.params[0])
    return np.asarray(node.primitive.reference(*node.params))


def _settle_copy(node: Node) -> None:
    node.settle(HOST.adopt(np.array(_value(node), order="C")))


def _compute(node: Node) -> None:
    operands = [_value(x) for x in node.inputs]
    value = node.primitive.reference(*operands, *node.params)
    if not isinstance(value, tuple):
        node.settle(HOST.adopt(_own_memory(value, node, operands)))
        return
    parts = [part for part in node.live_users() if type(part) is Node]
    for part in parts:
        operands.append(_own_memory(value[part.params[0]], part, operands))
        part.settle(HOST.adopt(operands[-1]))


def _own_memory(value: Any, node: Node, operands: list[Any]) -> Any:
    if type(value) is _NDARRAY and value.base is None and value.dtype is node.dtype and value.shape == node.shape:
        for x in operands:
            if x is value:
                return value.copy()
        if value.flags.carray:
            return value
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
