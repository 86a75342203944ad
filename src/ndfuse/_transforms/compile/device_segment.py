"""A `Segment` that runs on a GPU, from that device's buffers."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ndfuse._ir.function import Function
from ndfuse._runtime.captured import captured_commands
from ndfuse._runtime.executable import MAX_PLANS, executable_for
from ndfuse._transforms.compile.segment import Segment

if TYPE_CHECKING:
    from ndfuse._runtime.accelerators.base import Accelerator


class DeviceSegment(Segment):
    """`run` takes a buffer for each argument that is not a number, writes none of them, and gives new buffers."""

    def __init__(self, accelerator: Accelerator, function: Function, numbers: frozenset[int]) -> None:
        super().__init__(function, numbers)
        self.executable = executable_for(accelerator, self.executable.program)
        if accelerator.can_capture:
            self.executable = copy(self.executable)
            self.executable.commands = captured_commands(self.executable)

    def start(self, arguments: Sequence[Any], buffers: dict[int, Any], finished: list[None]) -> None:
        buffers.update((place, arguments[k]) for k, place in self.arrays.items())
        self.executable.execute(buffers, self._numbers(arguments), finished)

    def outputs(self, buffers: dict[int, Any]) -> list[Any]:
        self.check(buffers)
        return [buffers[k] for k in self.results]


@lru_cache(maxsize=MAX_PLANS)
def device_segment(
    accelerator: Accelerator, function: Function, numbers: frozenset[int] = frozenset()
) -> DeviceSegment:
    return DeviceSegment(accelerator, function, numbers)
