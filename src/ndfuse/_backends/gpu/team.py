"""Threads of one block that work on one row, and what they can do together through shared memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ndfuse._backends.gpu.c import Elements, Function, Variable
from ndfuse._core.dtypes import DType
from ndfuse._ir.builder import Value

WARP = 32  # threads whose accesses are served together
# Two levels need few barriers, and none in a loop, which some compilers take seconds over.
FOLDERS = 16  # members that fold the others' states
RUN = 17  # values that one member scans; an odd length keeps the members in different banks


Merge = Callable[[list[Value], list[Value]], list[Value]]


class TeamShape(NamedTuple):
    """Members are `spacing` threads apart, with other teams' members between them.

    Where that is 1, `size` is a power of two.
    """

    size: int
    spacing: int = 1

    def blocks(self, teams: int, threads: int) -> int:
        return -(-teams // (threads // (self.size * self.spacing) * self.spacing))


class Team:
    """`number` counts the teams of the grid. Every thread of the block must make the same calls.

    Where the teams do not fill a block, its last threads get a number beyond all, and are no member.
    """

    def __init__(self, f: Function, size: Value, spacing: Value) -> None:
        self.f, self.size, self._spacing = f, size, spacing
        self._thread, threads = f.builtin("THREAD"), f.integer(f.unit.target.threads)
        above, beside = f.divmod(self._thread, spacing)
        (group, member), groups = f.divmod(above, size), f.divmod(threads, size * spacing)[0]
        is_spare = group >= groups
        self.member = f.choose(is_spare, size, member)
        self.number = (f.choose(is_spare, f.builtin("BLOCKS"), f.builtin("BLOCK")) * groups + group) * spacing + beside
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

    def folded(self, state: list[Value], merge: Merge) -> list[Value]:
        """The members' states, merged in a fixed tree of two levels."""
        f, arrays = self.f, self._published(state)
        for width, stop in ((FOLDERS, self.size), (1, f.min(self.size, FOLDERS))):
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


class WarpTeam(Team):
    """Its members are neighbours, on a device where the threads of a warp can read each other's registers."""

    def __init__(self, f: Function, size: Value) -> None:
        self.f, self.size, self._spacing, self._arrays = f, size, f.integer(1), {}
        self._thread, shift = f.builtin("THREAD"), f.intrinsic("ctpop", size - 1)
        self.member = self._thread & (size - 1)
        self.number = f.builtin("BLOCK") * (f.integer(f.unit.target.threads) >> shift) + (self._thread >> shift)

    def folded(self, state: list[Value], merge: Merge) -> list[Value]:
        """By halves within each warp, and then warp after warp."""
        f, totals = self.f, [Variable(self.f, x) for x in state]

        def take(values: Sequence[Value]) -> None:
            for total, x in zip(totals, values, strict=True):
                total.set(x)

        with f.unrolled(WARP.bit_length() - 1) as level, f.when((distance := f.integer(1) << level) < self.size):
            own = [total.get() for total in totals]
            take(merge(own, [f.shuffled(x, self._thread + distance) for x in own]))
        with f.when(self.size <= WARP):
            take([f.shuffled(total.get(), self._thread - self.member) for total in totals])
        with f.block("else"):
            arrays, first = self._published([total.get() for total in totals]), self._thread - self.member
            take([array[first] for array in arrays])
            f.line("#pragma unroll 1")
            with f.count(WARP, self.size, WARP) as member:
                take(merge([total.get() for total in totals], [array[first + member] for array in arrays]))
            f.barrier()
        return [total.get() for total in totals]
