"""The direct replay on the CPU, which reads and writes the arguments' memory with no calls between."""

from __future__ import annotations

from _thread import _count as count_other_threads
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import STALE, is_unreached, meet, peek, view_of
from ndfuse._array.cell import ALONE
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import alone_with, host_if_like
from ndfuse._backends.cpu.memory import POOLED_FROM, HostBuffer
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import BFLOAT16
from ndfuse._core.mode import is_lazy_on_cpu_by_default
from ndfuse._ir.threads import JOINABLE
from ndfuse._runtime import profile
from ndfuse._transforms.compile import outcome
from ndfuse._transforms.compile.direct import MAX_PAIRED, DirectWriter, require
from ndfuse._transforms.compile.memory import host_array
from ndfuse._transforms.compile.replay import named
from ndfuse._transforms.compile.source import listed
from ndfuse._transforms.compile.tree import Stage


def _is_plain_value(x: Array) -> bool:
    """Whether an array is on the host, and its elements are all that there is to know of it."""
    return x.device is CPU and not is_unreached(x) and not (JOINABLE and meet(x))


class HostWriter(DirectWriter):
    @cached_property
    def _moving(self) -> dict[int, str]:
        """A large array of ours takes its new value's memory, to spare a copy."""
        arrays = {k: self._call.memories[k].members[0].array for k in self._written}
        moving = {k: self._leaf(k) for k, x in arrays.items() if isinstance(x, Array) and x.nbytes >= POOLED_FROM}
        require(all(self._call.memories[k].cell for k in moving))
        return moving

    def _guard_mode(self, root: Stage) -> None:
        self._leave_if(f"not {self.name(is_lazy_on_cpu_by_default)}() or {self.name(profile.ACTIVE)}")
        if self._written or root.partly_written:
            self._leave_if(f"{self.name(count_other_threads)}()")

    def _read_captured(self, variables: Sequence[int]) -> None:
        for k in variables:
            self.add(f"{named(k)} = {self._cell(k)}.host", f"if {named(k)} is None: break")

    def _read_argument(self, x: str, variable: int, leaf: Any) -> None:
        host, v, name, state = host_array(leaf), f"v{variable}", self.name, self._state
        require(leaf.dtype != BFLOAT16 and host.flags.c_contiguous)
        if type(leaf) is Array and variable not in self._moving:
            self.add(f"{v} = {name(host_if_like)}({x}, {name(host.dtype)}, {host.shape}, {host.strides})")
            with self.block(f"if {v} is None"):
                self._read_array(x, variable, leaf, host)
        else:
            self._read_array(x, variable, leaf, host)
        if state.ndarrays:
            self._leave_if(
                f"{name(state.overlaps)}({v})" if variable in self._written else f"id({x}) in {name(state.ndarrays)}"
            )

    def _read_array(self, x: str, variable: int, leaf: Any, host: Any) -> None:
        v, name = f"v{variable}", self.name
        self._leave_if(f"type({x}) is not {name(type(leaf))}")
        if variable in self._moving:
            self._leave_if(f"{name(view_of)}({x}) != {name(view_of(leaf))} or {x}._cell.node is not None")
            self.add(f"{v} = {x}._cell.host")
            self._leave_if(f"{v} is None")
        elif isinstance(leaf, Array):
            self.add(f"if {x}._stamp is {x}._cell.host: {v} = {x}._host")
            self.add(f"elif {name(_is_plain_value)}({x}): {v} = {name(peek)}({x})", "else: break")
        else:
            self.add(f"{v} = {x}")
        if isinstance(leaf, Scalar | np.generic):
            self.add(f"{v} = {name(np.asarray)}({v})")
        order = f"{v}.strides != {host.strides}" if isinstance(leaf, Array) else f"not {v}.flags.carray"
        self._leave_if(f"{v}.shape != {host.shape} or {v}.dtype is not {name(host.dtype)} or {order}")

    def _guard_writes(self) -> None:
        leaves, positions = self._call.leaves, self._call.arrays.values()
        require(len(positions) <= MAX_PAIRED)
        ours = [f"x{k}._cell" for k in positions if isinstance(leaves[k], Array)]
        tests = [f"{cell}.shared" for cell in ours]
        tests += [f"{a} is {b} is not {self.name(ALONE)}" for a, b in combinations(ours, 2)]
        if len(foreign := [k for k in positions if isinstance(leaves[k], np.ndarray)]) > 1:
            tests += [f"x{k}.base is not None" for k in foreign]
        for variable in self._written:
            tests.append(f"not v{variable}.flags.writeable")
            if isinstance(self._call.memories[variable].members[0].array, Array):
                tests.append(f"{self._leaf(variable)}._cell.node is not None")
        self._leave_if(" or ".join(tests))

    def _execution(self, stage: Stage, finished: str) -> list[str]:
        """`Segment.start` and `Segment.check`, without their loops."""
        arguments, name, segment = self._values(stage, stage.reads), self.name, stage.segment
        assert segment is not None
        launched = {place: stage.reads[k] for k, place in segment.launched.items()}
        known = {place: stage.constants[k] for place, k in launched.items() if k in stage.constants}
        numbers = name(segment.constants | known)
        if changing := listed(f"{place}: v{k}" for place, k in launched.items() if place not in known):
            numbers += f" | {{{changing}}}"
        given = listed(f"{place}: {name(HostBuffer)}({arguments[k]})" for k, place in segment.arrays.items())
        lines = [f"buffers, numbers = {{{given}}}, {numbers}"]
        lines += [f"{name(command.run)}(buffers, numbers, {finished})" for command in segment.executable.prepare()]
        return lines + [f"{name(segment.check)}(buffers)"] * bool(segment.conditions)

    def _outputs(self, stage: Stage) -> list[str]:
        assert stage.segment is not None
        return [f"v{k} = buffers[{place}].host" for k, place in zip(stage.stores, stage.segment.results, strict=True)]

    def _writable(self, variables: Sequence[int]) -> Iterator[str]:
        return (f"{named(k)} = {self._cell(k)}.writable()" for k in variables if k < 0)

    def _writes(self, effect: outcome.Effect) -> Iterator[str]:
        """These lines have no call and no loop, which are the only places where Python takes an interrupt."""
        for old, new in effect.writes:
            if x := self._moving.get(old):
                yield f"{x}._cell.host, {x}._host, {x}._stamp = v{new}, None, {self.name(STALE)}"
            elif old >= 0:
                yield f"v{old}[...] = v{new}"
            else:
                yield f"{self._cell(old)}.node, {self._cell(old)}.host = None, v{new}"

    def _fresh(self, r: str, recipe: outcome.Fresh, template: outcome.Template) -> bool:
        if recipe.view.dtype == BFLOAT16:
            return False
        value = f"v{recipe.variable}[()]" if recipe.is_scalar else f"v{recipe.variable}"
        is_numpys = self._call.wants_numpy or recipe.variable in template.numpy_variables
        self.add(f"{r} = {value}" if is_numpys else f"{r} = {self.name(alone_with)}({value})")
        return True
