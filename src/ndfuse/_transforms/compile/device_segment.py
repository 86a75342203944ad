"""A `Segment` that runs on a GPU, from that device's buffers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ndfuse._ir.function import Function
from ndfuse._runtime.executable import MAX_PLANS, executable_for
from ndfuse._transforms.compile.segment import Segment

if TYPE_CHECKING:
    from ndfuse._runtime.accelerators.base import Accelerator


class DeviceSegment(Segment):
    """`run` takes a buffer for each argument that is not a number, writes none of them, and gives new buffers."""

    def __init__(self, accelerator: Accelerator, function: Function, numbers: frozenset[int]) -> None:
        super().__init__(function, numbers)
        self.executable = executable_for(accelerator, self.executable.program)

    def start(self, arguments: Sequence[Any], buffers: dict[int, Any], finished: list[None]) -> None:
        for k, place in self.arrays.items():
            buffers[place] = arguments[k]
        self.executable.execute(buffers, self._numbers(arguments) if self.launched else self.constants, finished)

    def outputs(self, buffers: dict[int, Any]) -> list[Any]:
        self.check(buffers)
        return [buffers[k] for k in self.results]


@lru_cache(maxsize=MAX_PLANS)
def device_segment(
    accelerator: Accelerator, function: Function, numbers: frozenset[int] = frozenset()
) -> DeviceSegment:
    return DeviceSegment(accelerator, function, numbers)
