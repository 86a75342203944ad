"""A compiled function's call on a GPU: the same traces and trees, with the device's buffers as their values."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, is_abstract, peek, set_view, view_of, with_layout
from ndfuse._array.cell import Cell, on_device
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.placement import device_among
from ndfuse._array.scalar import Scalar
from ndfuse._array.writing import write
from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import DType
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir.node import Node
from ndfuse._numpy.creation.conversion import asarray, operand
from ndfuse._runtime.backends import accelerator_for
from ndfuse._transforms.compile.arguments import ArrayKey, Call, Key, built, is_array
from ndfuse._transforms.compile.decisions import Decision, Values
from ndfuse._transforms.compile.device_segment import device_segment
from ndfuse._transforms.compile.guards import State
from ndfuse._transforms.compile.memory import Member, Memory, PartOfCell, WholeCell
from ndfuse._transforms.compile.outcome import Fresh, Template, Within
from ndfuse._transforms.compile.refusal import Refusal
from ndfuse._transforms.compile.tree import Stage, stages_of


def device_of(call: Call, captured: Sequence[Array]) -> Device:
    """That of the arguments and the state; the CPU if those are NumPy's; and with no arrays at all, the default."""
    return device_among([*call.leaves, *captured]) or (CPU if call.wants_numpy else current_mode().device)


def _require_default(x: Array) -> None:
    if x.device is not current_mode().device:
        raise Refusal(f"uses arrays on both {x.device} and {current_mode().device}", "move them to one device outside")


def _buffer(x: Array) -> Any:
    """That of the whole base."""
    # Another thread's trace may give the cell a new node meanwhile.
    while (buffer := x._cell.current().data) is None and not is_abstract(x):
        evaluate_arrays([x])
    return buffer


def _on_gpu(value: Any, device: Device) -> Any:
    """Numbers stay as they are, since they are launch arguments."""
    return accelerator_for(device).adopt(value) if isinstance(value, np.ndarray) else value


def _node(value: Any) -> Node:
    """For a new buffer, or for the host's copy of one."""
    device = current_mode().device
    return on_device(_on_gpu(value, device), device)


class DeviceCell(WholeCell):
    def read(self) -> Any:
        return _buffer(self.members[0].array)

    def write(self, value: Any) -> None:
        self.cell.hold(_node(value))


class DevicePart(PartOfCell):
    """It is read as a copy, so that one trace serves every offset."""

    def __init__(self, members: Sequence[Member], shape: Shape, dtype: DType, part: slice) -> None:
        super().__init__(members, shape, dtype, part)
        self._accelerator = accelerator_for(members[0].array.device)

    def read(self) -> Any:
        part = self._accelerator.allocate(self.shape, self.dtype)
        start = self._part.start * self.dtype.itemsize
        self._accelerator.copy(part, _buffer(self.members[0].array), part.nbytes, start=start)
        return part

    def as_node(self) -> Node:
        return _node(self.read())

    def keep_out_writers(self) -> None:
        """Every write on a GPU takes the lock."""

    def before_write(self) -> None:
        """The write is recorded, and runs later."""

    def write(self, value: Any) -> None:
        whole = from_node(_node(value), scalar=False)
        for x, view in self.members:
            if view.writeable:
                write(x, with_layout(whole, view.layout))


class DeviceCall(Call):
    """NumPy's arrays among the arguments are uploaded. Those copies are read-only, since a write would be lost."""

    whole_cell, part_of_cell = DeviceCell, DevicePart

    def __init__(self, call: Call) -> None:
        uploads = {id(x): _uploaded(x) for x in call.leaves if is_array(x) and _is_foreign(x)}
        leaves = (uploads.get(id(x), x) for x in call.leaves)
        super().__init__(*built(call.structure, leaves))
        self.originals, self._containers, self.args, self.kwargs = call.leaves, call._containers, call.args, call.kwargs

    def locate(self, state: State) -> None:
        arrays = [self.leaves[k] for k in self.arrays.values()]
        evaluate_arrays(arrays)
        cells: dict[Cell, list[Array]] = {}
        for x in arrays:
            if x._cell.shared:
                raise Refusal(
                    f"was given an array whose memory on {x.device} is shared with another library", "pass a copy"
                )
            _require_default(x)
            cells.setdefault(x._cell, []).append(x)
        for x in state.captured.values():
            _require_default(x)
        memories = [
            memory
            for cell, inside in cells.items()
            for memory in self.memories_of(cell, inside, cell in state.cells or not all(x.size for x in inside))
        ]
        self.memories = sorted(memories, key=lambda memory: self.arrays[id(memory.members[0].array)])

    def key(self, changing: Collection[int], state: State) -> Key:
        """An upload keeps the kind of what was given, on which the kinds of the results depend."""
        structure, leaves, _ = super().key(changing, state)
        pairs = zip(leaves, self.originals, strict=True)
        leaves = tuple([x._replace(kind=type(given)) if type(x) is ArrayKey else x for x, given in pairs])
        return Key(structure, leaves, current_mode().device)

    def check_results(self, template: Template) -> None:
        given = set(map(id, self.originals))
        viewed = [self.memories[x.memory] for x in template.recipes if type(x) is Within and x.memory >= 0]
        if any(id(memory.members[0].array) not in given for memory in viewed):
            raise Refusal("returns a view of a NumPy argument that goes to the GPU", "pass nf.asarray of it")


def _is_foreign(x: Any) -> bool:
    return not isinstance(x, Array) or (isinstance(x, Scalar) and x.device is CPU)


def _uploaded(x: Any) -> Array:
    if isinstance(x, Scalar | np.generic):
        return operand(peek(x) if isinstance(x, Scalar) else x)
    if type(x) is not np.ndarray:
        raise Refusal(f"was given a {type(x).__name__}, which has rules of its own", "pass nf.asarray of it")
    array = asarray(x)
    set_view(array, view_of(array)._replace(writeable=False))
    return array


class _OnHost(NamedTuple):
    """A decision that is given copies of what it needs. The positions that it finds go back."""

    decision: Decision
    needs: tuple[int, ...]
    line: str
    results: tuple[int, ...]
    device: Device

    def answer(self, values: Values) -> Hashable:
        needs = self.needs
        copies = {k: values[k].host if isinstance(values[k], DeviceBuffer) else values[k] for k in needs}
        answer = self.decision.answer(copies)
        values.update((k, _on_gpu(found, self.device)) for k, found in copies.items() if k not in needs)
        return answer


class _DeviceTemplate(Template):
    def build(self, values: Values, numpy: bool, given: Sequence[Any], memories: Mapping[int, Memory]) -> Any:
        copies = {k: values[k].host for k in self.numpy_variables if isinstance(values[k], DeviceBuffer)}
        return super().build(values | copies, numpy, given, memories)

    def _owners(self, values: Values) -> dict[int, Array]:
        fresh, owners = [recipe for recipe in self.recipes if isinstance(recipe, Fresh)], {}
        fresh = [recipe for recipe in fresh if recipe.variable not in self.numpy_variables]
        for variable, view, is_scalar, is_owner, _ in fresh:
            if is_owner:
                owners[variable] = from_node(_node(values[variable]), scalar=is_scalar)
                set_view(owners[variable], view)
        others = {x.variable for x in fresh} - owners.keys()
        return owners | {k: from_node(_node(values[k]), scalar=False) for k in others}


def translated(root: Stage) -> Stage:
    """A tree as it runs on the default device. Its constants are uploaded once, and it writes nothing in place."""
    device, done = current_mode().device, dict[Stage, Stage]()
    for stage in reversed(stages_of(root)):
        segment, decision = stage.segment, stage.leg.decision
        on_host = decision and _OnHost(
            decision, decision.needs, decision.line, getattr(decision, "results", ()), device
        )
        done[stage] = replace(
            stage,
            leg=replace(stage.leg, decision=cast(Decision, on_host)),
            constants={k: _on_gpu(value, device) for k, value in stage.constants.items()},
            segment=segment and device_segment(accelerator_for(device), segment.function, segment.numbers),
            children={answer: done[child] for answer, child in stage.children.items()},
            effects=[x._replace(template=_DeviceTemplate(*x.template)) for x in stage.effects],
        )
    return done[root]
