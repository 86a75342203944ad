"""A plan and its tasks: what the compiler gives, and all of it that running a plan must import."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from ndfuse._core.layout import Layout
from ndfuse._ir.primitive import Spec

if TYPE_CHECKING:
    from ndfuse._compiler.chains import Chain
    from ndfuse._compiler.ir import Kernel


@dataclass
class Task:
    """One launch or library call. Buffers are named by program position, and temporaries by higher numbers."""

    kernel: Kernel | None
    reads: set[int]
    writes: list[int]
    call: int | None = None  # the position of a library call
    operands: tuple[tuple[int, Layout | None], ...] = ()  # of that call
    base: int | None = None  # the value that a partial write starts from
    reuses: dict[int, int] = field(default_factory=dict)  # result: the buffer that it takes over
    releases: list[int] = field(default_factory=list)
    chain: Chain | None = None  # in place of a kernel
    widens: bool = False  # the call is a product that reads half floats and gives float32
    is_cold: bool = False  # whether most of what it reads will have left the caches since the plan's last run


class Plan(NamedTuple):
    tasks: list[Task]
    specs: list[Spec]  # of each buffer
    kept: list[int]  # the buffers that outlive the plan

    def without_kernels(self) -> Plan:
        """With its launches, this is enough to run it. Only a description of the plan reads more."""
        return self._replace(tasks=[replace(task, kernel=None, chain=None) for task in self.tasks])
