"""A `Segment` that runs on a GPU, from that device's buffers."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ndfuse._ir.function import Function
from ndfuse._runtime.captured import CapturedPlan
from ndfuse._runtime.evaluate import EVALUATING
from ndfuse._runtime.executable import MAX_PLANS, executable_for
from ndfuse._transforms.compile.segment import Segment

if TYPE_CHECKING:
    from ndfuse._runtime.accelerators.base import Accelerator


class DeviceSegment(Segment):
    """`run` takes a buffer for each argument that is not a number, writes none of them, and gives new buffers."""

    def __init__(self, accelerator: Accelerator, function: Function, numbers: frozenset[int]) -> None:
        super().__init__(function, numbers)
        self.executable = executable_for(accelerator, self.executable.program)
        self._runner = CapturedPlan(self.executable) if accelerator.can_capture else self.executable

    def run(self, *arguments: Any) -> list[Any]:
        buffers, numbers = dict[int, Any](), dict(self._constants)
        for k, place in self._arguments.items():
            (numbers if k in self.numbers else buffers)[place] = arguments[k]
        with EVALUATING:
            self._runner.execute(buffers, numbers, [])
        results, count = [buffers[k] for k in self._results], len(self.function.outputs)
        for holds, (_, error, message) in zip(results[count:], self.function.conditions, strict=True):
            if not holds.host:
                raise error(message)
        return results[:count]


@lru_cache(maxsize=MAX_PLANS)
def device_segment(
    accelerator: Accelerator, function: Function, numbers: frozenset[int] = frozenset()
) -> DeviceSegment:
    return DeviceSegment(accelerator, function, numbers)
