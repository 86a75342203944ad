"""Library primitives that every GPU can run without the host, and what such forms build on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ndfuse._core.dtypes import DType
from ndfuse._core.mode import changed_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import evaluated, keeper
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library, Primitive
from ndfuse._ir.primitives.conversion import REINTERPRET
from ndfuse._ir.primitives.movement import CONCAT_MANY
from ndfuse._runtime.evaluate import evaluate

if TYPE_CHECKING:
    from ndfuse._backends.base import LibraryOperand
    from ndfuse._runtime.accelerators.base import Accelerator

DEVICE_FORMS: dict[Library, Callable[..., Sequence[Any]]] = {}
# Each takes a device that can capture, and a program and its task. It gives the task's launch, or None.
LAUNCH_FORMS: dict[Primitive, Callable[..., Any]] = {}


def device_form(primitive: Library) -> Callable[[Callable[..., Sequence[Any]]], Callable[..., Sequence[Any]]]:
    """Declare `form(accelerator, buffers, *params)`, which gives a new buffer for each result and writes no other."""

    def register(form: Callable[..., Sequence[Any]]) -> Callable[..., Sequence[Any]]:
        def call(accelerator: Accelerator, operands: Sequence[LibraryOperand], *params: Any) -> Sequence[Any]:
            with changed_mode(recorders=(), device=accelerator.place):
                return form(accelerator, [_dense(accelerator, *operand) for operand in operands], *params)

        DEVICE_FORMS[primitive] = call
        return form

    return register


def computed(accelerator: Accelerator, build: Callable[..., Node], *buffers: Any) -> Any:
    """The buffer of what `build` makes of nodes for these buffers, which are not written."""
    given = keeper([evaluated(x, x.shape, x.dtype, accelerator.place) for x in buffers])
    result = nodes.alias(build(*given.inputs))
    evaluate((result,))
    return result.data


def _dense(accelerator: Accelerator, buffer: Any, view: Any) -> Any:
    return buffer if view is None else computed(accelerator, lambda x: nodes.view(x, view), buffer)


@device_form(REINTERPRET)
def _reinterpret(accelerator: Accelerator, buffers: Sequence[Any], dtype: DType) -> list[Any]:
    result = accelerator.allocate(*REINTERPRET.infer(buffers, (dtype,)))
    accelerator.copy(result, buffers[0], result.nbytes)
    return [result]


@device_form(CONCAT_MANY)
def _concatenate(accelerator: Accelerator, parts: Sequence[Any], axis: int) -> Sequence[Any]:
    """As many parts at a time as one kernel takes."""
    width = nodes.MAX_FUSED_PARTS
    while len(parts) > 1:
        groups = [parts[start : start + width] for start in range(0, len(parts), width)]
        parts = [computed(accelerator, lambda *x: nodes.concat(x, axis), *group) for group in groups]
    return parts
