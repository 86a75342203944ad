"""The direct replay on a GPU. Its variables are buffers, and a write gives a cell a new node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.cell import WRITING, on_device, plain_buffer
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.placement import call_on
from ndfuse._array.scalar import SCALAR_CLASSES
from ndfuse._array.state import Form, array_in, form_of, known_form
from ndfuse._core import dtypes
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode
from ndfuse._ir.threads import JOINABLE
from ndfuse._runtime import profile
from ndfuse._runtime.backends import accelerator_for
from ndfuse._transforms.compile import outcome
from ndfuse._transforms.compile.arguments import Inputs
from ndfuse._transforms.compile.direct import DirectWriter, require
from ndfuse._transforms.compile.replay import all_or_none, named
from ndfuse._transforms.compile.source import listed
from ndfuse._transforms.compile.tree import Stage


def _evaluated_buffers(arrays: list[Array]) -> list[Any] | None:
    """Those of the arrays' bases, unless one of them needs the general form."""
    for x in arrays:
        x._cell.current()  # which takes in what NumPy wrote to its copies, and forgets those that have gone
    evaluate_arrays(arrays)
    buffers = [plain_buffer(x._cell) for x in arrays]
    return None if None in buffers else buffers


def _buffer_if_like(x: Array, like: Form, may_be_part: bool) -> Any:
    """A dense array's elements. A part of a base, such as a batch, is copied, so that its offset does not matter."""
    form = form_of(x)
    if form is None or form.device is not like.device or (form.dtype, form.writeable) != (like.dtype, like.writeable):
        return None
    if form.view.layout[:2] != like.view.layout[:2] or form.dtype is not form.base_dtype:
        return None
    if not (form.is_whole or may_be_part) or not (found := _evaluated_buffers([x])):
        return None
    if form.is_whole:
        return found[0]
    accelerator = accelerator_for(form.device)
    part = accelerator.allocate(form.shape, form.dtype)
    accelerator.copy(part, found[0], part.nbytes, start=form.offset)
    return part


class DeviceWriter(DirectWriter):
    """It is made while its device is the default, and the replay may be called while another is."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._device = current_mode().device

    def _among_threads(self, root: Stage) -> AbstractContextManager[None]:
        return self.block(f"with {self.name(WRITING)}") if root.partly_written else nullcontext()

    def _guard_mode(self, root: Stage) -> None:
        call, name = self._call, self.name
        require(all(x is y for x, y in zip(call.leaves, call.originals, strict=True)))  # so nothing was uploaded
        self.add(f"mode = {name(current_mode)}()")
        self._leave_if(
            f"mode.recorders or mode.reported or not mode.lazy or {name(profile.ACTIVE)} or {name(JOINABLE)}"
        )
        if not call.arrays and not self._state.captured:
            self._leave_if(f"mode.device is not {name(self._device)}")

    def _read_argument(self, x: str, variable: int, leaf: Any) -> None:
        view, name, v = self._call.memories[variable].members[0].view, self.name, named(variable)
        require(view.layout == contiguous(leaf.shape) and leaf.size)
        form = name(known_form(type(leaf), view, leaf.shape, leaf.dtype, self._device))
        self._leave_if(f"type({x}) is not {name(type(leaf))}")
        self.add(f"{v} = {name(plain_buffer)}({x}._cell) if {x}._form is {form} else None")
        with self.block(f"if {v} is None"):
            self._may_fail([f"{v} = {name(_buffer_if_like)}({x}, {form}, {variable not in self._written})"])
            self._leave_if(f"{v} is None")

    def _guard_writes(self) -> None:
        cells = [f"x{k}._cell" for k in self._call.arrays.values()]
        self._leave_if(f"len({{{listed(cells)}}}) < {len(cells)}")

    def _read_captured(self, variables: Sequence[int]) -> None:
        if not variables:
            return
        arrays = [self._state.captured[k] for k in variables]
        self.add(f"captured = [*map({self.name(plain_buffer)}, {self.name([x._cell for x in arrays])})]")
        with self.block("if None in captured"):
            self._may_fail([f"captured = {self.name(_evaluated_buffers)}({self.name(arrays)})"])
            self._leave_if("captured is None")
        self.add(f"{listed(map(named, variables))}= captured")

    def _cell_of(self, variable: int) -> str:
        return self._cell(variable) if variable < 0 else f"{self._leaf(variable)}._cell"

    def _writes(self, effect: outcome.Effect) -> Iterator[str]:
        if effect.writes:
            node, device = self.name(on_device), self.name(self._device)
            writes = listed(f"({self._cell_of(old)}.hold, {node}(v{new}, {device}))" for old, new in effect.writes)
            yield f"{self.name(all_or_none)}([{writes}])"

    def _fresh(self, r: str, recipe: outcome.Fresh, template: outcome.Template) -> bool:
        if recipe.variable in template.numpy_variables:
            return False
        (shape, _, _), dtype, _ = view = recipe.view
        kind = SCALAR_CLASSES[dtypes.kind(dtype)] if recipe.is_scalar else Array
        form = known_form(kind, view, shape, dtype, self._device)
        self.add(f"{r} = {self.name(array_in)}(v{recipe.variable}, {self.name(form)}, mode)")
        return True

    def _builder(self, template: outcome.Template) -> str:
        return self.name(partial(call_on, self._device, template.build))
