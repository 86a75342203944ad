"""The copy of a value on another device."""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._core.devices import Device
from ndfuse._ir.bind import bind
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Transfer


def _jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node], source: Device, target: Device) -> Node:
    return bind(TRANSFER, (tangents[0],), source, target)


def _transpose(cotangent: Node, inputs: Sequence[Node], k: int, source: Device, target: Device) -> Node:
    return bind(TRANSFER, (cotangent,), target, source)


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, source: Device, target: Device) -> Node:
    return bind(TRANSFER, (inputs[0],), source, target)


TRANSFER: Transfer = Transfer(
    "transfer",
    lambda x, *devices: x,
    lambda x, *devices: (x.shape, x.dtype),
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
)
