"""Control flow on a GPU. The host launches each turn, and reads nothing back but predicates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ndfuse._ir.function import Function
from ndfuse._runtime.device_forms import LAUNCH_FORMS, device_form
from ndfuse._transforms.compile.device_segment import device_segment
from ndfuse._transforms.control.conditional import COND
from ndfuse._transforms.control.scan import SCAN_LOOP
from ndfuse._transforms.control.scan_launch import scan_launch
from ndfuse._transforms.control.while_loop import WHILE

if TYPE_CHECKING:
    from ndfuse._runtime.accelerators.base import Accelerator


@device_form(COND)
def _cond(accelerator: Accelerator, buffers: Sequence[Any], on_true: Function, on_false: Function) -> list[Any]:
    predicate, *operands = buffers
    return device_segment(accelerator, on_true if predicate.host else on_false).run(*operands)


@device_form(WHILE)
def _while(accelerator: Accelerator, buffers: Sequence[Any], body: Function) -> list[Any]:
    count = len(body.outputs)
    carry = list(map(accelerator.copied, buffers[:count]))  # no turn may come, and a result must be new
    while carry[0].host:
        carry = device_segment(accelerator, body).run(*carry, *buffers[count:])
    return carry


@device_form(SCAN_LOOP)
def _scan(
    accelerator: Accelerator,
    buffers: Sequence[Any],
    body: Function,
    carries: int,
    sequences: int,
    length: int,
    reverse: bool,
) -> list[Any]:
    carry = list(buffers[:carries] if length else map(accelerator.copied, buffers[:carries]))
    xs, fixed = buffers[carries : carries + sequences], buffers[carries + sequences :]
    items = [accelerator.allocate(x.shape[1:], x.dtype) for x in xs]
    stacks = [accelerator.allocate((length, *shape), dtype) for shape, dtype in body.output_specs[carries:]]
    for index in reversed(range(length)) if reverse else range(length):
        for item, x in zip(items, xs, strict=True):
            accelerator.copy(item, x, item.nbytes, start=index * item.nbytes)
        results = device_segment(accelerator, body).run(*carry, *items, *fixed)
        for stack, item in zip(stacks, results[carries:], strict=True):
            accelerator.copy(stack, item, item.nbytes, at=index * item.nbytes)
        carry = results[:carries]
    return [*carry, *stacks]


LAUNCH_FORMS[SCAN_LOOP] = scan_launch
