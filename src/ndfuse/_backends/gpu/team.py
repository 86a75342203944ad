"""Threads of one block that work on one row, and what they can do together through shared memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ndfuse._backends.gpu.c import Elements, Function
from ndfuse._core.dtypes import DType
from ndfuse._ir.builder import Value

# Two levels need few barriers, and none in a loop, which some compilers take seconds over.
FOLDERS = 16, 1  # members that fold the others' states
RUN = 17  # values that one member scans; an odd length keeps the members in different banks


class TeamShape(NamedTuple):
    """Both are powers of two. Members are `spacing` threads apart, with other teams' members between them."""

    size: int
    spacing: int = 1

    def blocks(self, teams: int, threads: int) -> int:
        return -(-teams * self.size // threads)


class Team:
    """`number` counts the teams of the grid. Every thread of the block must make the same calls."""

    def __init__(self, f: Function, size: Value, spacing: Value) -> None:
        self.f, self.size, self._spacing = f, size, spacing
        self._thread, threads = f.builtin("THREAD"), f.integer(f.unit.target.threads)
        above, beside = f.divmod(self._thread, spacing)
        group, self.member = f.divmod(above, size)
        self.number = f.builtin("BLOCK") * f.divmod(threads, size)[0] + group * spacing + beside
        self._arrays: dict[tuple[DType, int], Elements] = {}

    def _published(self, values: Sequence[Value]) -> list[Elements]:
        """Shared arrays in which each thread has put its values. They serve every call in turn."""
        f, arrays = self.f, []
        for k, x in enumerate(values):
            if (x.dtype, k) not in self._arrays:
                self._arrays[x.dtype, k] = f.shared(x.dtype, f.unit.target.threads)
            arrays.append(self._arrays[x.dtype, k])
            arrays[-1][self._thread] = x
        f.barrier()
        return arrays

    def _slot(self, member: Value) -> Value:
        return self._thread + (member - self.member) * self._spacing

    def folded(self, state: list[Value], merge: Callable[[list[Value], list[Value]], list[Value]]) -> list[Value]:
        """The members' states, merged in a fixed tree of two levels."""
        f, arrays = self.f, self._published(state)
        for width, stop in zip(FOLDERS, [self.size, *(f.min(self.size, n) for n in FOLDERS)], strict=False):
            with f.when(self.member < width), f.count(self.member + width, stop, width) as other:
                pair = ([array[slot] for array in arrays] for slot in (self._thread, self._slot(other)))
                for array, x in zip(arrays, merge(*pair), strict=True):
                    array[self._thread] = x
            f.barrier()
        result = [array[self._slot(f.integer(0))] for array in arrays]
        f.barrier()
        return result

    def scanned(self, x: Value, combine: Callable[[Value, Value], Value]) -> tuple[Value, Value]:
        """The fold of the earlier members' values (anything, for the first member), and the fold of them all."""
        f, (array,) = self.f, self._published([x])

        def scan(start: Value, stop: Value, step: int) -> None:
            with f.count(start + step, stop, step) as k:
                array[self._slot(k)] = combine(array[self._slot(k - step)], array[self._slot(k)])

        def up_to(member: Value) -> Value:
            run, place = f.divmod(member, RUN)
            own, earlier = array[self._slot(member)], array[self._slot(f.max(run * RUN - 1, 0))]
            return f.choose((run == 0) | (place == RUN - 1), own, combine(earlier, own))

        scan(self.member * RUN, f.min((self.member + 1) * RUN, self.size), 1)
        f.barrier()
        scan(f.integer(RUN - 1), f.select(self.member == 0, self.size, 0), RUN)  # the ends of the runs
        f.barrier()
        result = up_to(f.max(self.member - 1, 0)), up_to(self.size - 1)
        f.barrier()
        return result
