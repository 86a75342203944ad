"""All the turns of a `scan` as one launch on CUDA, which becomes part of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ndfuse._backends.gpu.target import PACK_BYTES
from ndfuse._core.dtypes import UINT8
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.sources import PART
from ndfuse._transforms.compile.device_segment import DeviceSegment, device_segment

if TYPE_CHECKING:
    from ndfuse._backends.queueing import Call
    from ndfuse._compiler.tasks import Task
    from ndfuse._ir.program import Program
    from ndfuse._runtime.captured import CapturedLaunches

MAX_LAUNCHES = 1 << 13  # in all the turns; a graph takes memory and some microseconds of capture for each


class ScanLaunch:
    """The `buffers` are the operands, and then the results that are wanted. All other memory is `scratch`.

    A turn reads its items and writes its results where they lie in the sequences and stacks, if they are aligned there.
    The carry passes between its result and a spare buffer, in the order that leaves it in the result.
    """

    scalars = ()
    can_be_captured = is_loop = True

    def __init__(self, device: Any, program: Program, task: Task, body: DeviceSegment, turn: CapturedLaunches) -> None:
        assert task.call is not None
        self._device, self._body, self._turn = device, body, turn
        function, self._carries, self._sequences, length, reverse = program[task.call].params
        self._order = range(length)[:: -1 if reverse else 1]
        self.buffers = (*(k for k, _ in task.operands), *task.writes)
        self._operands = len(task.operands)
        self.scratch: list[Spec] = []
        self._block = self._reserved(Spec(turn.block_shape, UINT8))
        outputs = [Spec(*spec) for spec in function.output_specs]
        parts = [program[k].params[0] if program[k].primitive is PART else 0 for k in task.writes]
        wanted = dict(zip(parts, range(len(task.operands), len(self.buffers)), strict=True))
        self._results = [
            wanted[k] if k in wanted else self._reserved(x) for k, x in enumerate(outputs[: self._carries])
        ]
        self._spares = list(map(self._reserved, outputs[: self._carries]))
        inputs = [Spec(*spec) for spec in function.specs[self._carries : self._carries + self._sequences]]
        self._items = [self._row(k, x) for k, x in enumerate(inputs, self._carries)]
        self._stacks = [self._row(wanted.get(k), x) for k, x in enumerate(outputs[self._carries :], self._carries)]

    def _reserved(self, spec: Spec) -> int:
        """The place of new scratch memory among the buffers that `bind` gets."""
        self.scratch.append(spec)
        return len(self.buffers) + len(self.scratch) - 1

    def _row(self, whole: int | None, spec: Spec) -> tuple[int | None, Spec, int | None]:
        """With the memory through which each row passes, if it needs any."""
        return whole, spec, self._reserved(spec) if whole is None or spec.nbytes % PACK_BYTES else None

    def bind(self, code: None, buffers: Sequence[Any], scalars: Sequence[Any]) -> list[Call]:
        body, calls = self._body, []
        carry, fixed = buffers[: self._carries], buffers[self._carries + self._sequences : self._operands]
        for done, index in enumerate(self._order):
            items, stacked = (self._rows(rows, index, buffers) for rows in (self._items, self._stacks))
            calls += [self._copying(used, lying) for lying, used in items if lying is not used]
            arguments = [*carry, *(used for _, used in items), *fixed]
            carry = [buffers[k] for k in (self._results if (len(self._order) - done) % 2 else self._spares)]
            memory = {place: arguments[k] for k, place in body.arrays.items()}
            memory.update(zip(body.results, [*carry, *(used for _, used in stacked)], strict=True))
            calls += self._turn.bind(buffers[self._block], memory, body.constants)
            calls += [self._copying(lying, used) for lying, used in stacked if lying is not used and lying is not None]
        return calls

    def _copying(self, target: Any, source: Any) -> Call:
        call: Call = self._device.copying(target.handle.ptr, source.handle.ptr, target.nbytes)
        return call

    def _rows(self, rows: Sequence[Any], index: int, buffers: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Where each lies in its whole, and the buffer that the turn uses for it."""
        found = []
        for whole, spec, passage in rows:
            lying = None if whole is None else self._device.part_of(buffers[whole], index * spec.nbytes, spec)
            found.append((lying, lying if passage is None else buffers[passage]))
        return found


def scan_launch(device: Any, program: Program, task: Task) -> ScanLaunch | None:
    """None, if the host must see each turn, or there are too many of them."""
    assert task.call is not None
    function, _, _, length, _ = program[task.call].params
    body = device_segment(device, function)
    turn = None if body.conditions else body.executable.as_one_graph()
    if turn is None or any(launch.is_loop for launch, _ in turn.launches):
        return None
    is_plain = not turn.inherited and set(turn.written) == set(body.results)
    fits = 0 < length * len(turn.launches) <= MAX_LAUNCHES
    return ScanLaunch(device, program, task, body, turn) if is_plain and fits else None
