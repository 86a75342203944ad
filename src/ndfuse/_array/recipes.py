"""Recipes: what a call does to operands of certain forms, learnt by making the call once on placeholders."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from itertools import pairwise
from typing import Any, NoReturn, TypeVar

import numpy as np

from ndfuse._array.cell import WRITING, Cell, cell_holding, leaf
from ndfuse._array.outcomes import Outcome
from ndfuse._array.state import CLASS_FOR, OUR_CLASSES, STALE, ArrayState, Form, View, form_of, known_form, new_array
from ndfuse._core import intrinsics
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import FLOAT32, FLOAT64, DType
from ndfuse._core.errors import REFUSALS
from ndfuse._core.layout import contiguous
from ndfuse._core.memo import Memo
from ndfuse._core.mode import DEFAULT_MODE, Mode, current_mode, set_mode
from ndfuse._core.varying import by_attributes, varies
from ndfuse._ir.bind import placeholder
from ndfuse._ir.generalizing import MAKERS
from ndfuse._ir.node import Node
from ndfuse._ir.operation import Operation, primitive_operation
from ndfuse._ir.primitives import movement
from ndfuse._ir.recorder import Equation, Recorder
from ndfuse._ir.steps import apply_call, apply_step, condense, is_elementwise_work
from ndfuse._runtime.cuts import advance

T = TypeVar("T")

# What a call gives.
NEW = 0  # a new array
VIEW = 1  # a view of an operand
SAME = 2  # an operand itself
WRITTEN = 3  # its first operand, with a new value
SEVERAL = 4  # any other `Outcome`

_EXACT_IN_FLOAT = 1 << 53
_MAX_COPIED = 4096  # elements, which take no longer to copy than a view takes to record
_DENSE_FORMS = Memo(512)


class Recipe:
    """The `operation` takes the bases of the operands at `inputs`. With none, the value is the base of the first.

    Each of `slots` puts an operand that is a number among the operation's `numbers`. If it is a Python integer, the
    slot has the range in which the recipe holds, and the type to convert it to.

    The function would do otherwise if an operand that is taken to be `stored` were pending elementwise work, and
    `variants` has the recipes for those cases.
    """

    __slots__ = (
        "form",
        "inputs",
        "numbers",
        "operation",
        "outcome",
        "owner",
        "role",
        "slots",
        "stored",
        "variants",
    )

    def __init__(self, role: int, form: Any, inputs: list[int]) -> None:
        self.role, self.form, self.inputs = role, form, inputs
        self.operation: Operation | None = None
        self.outcome: Any = None
        self.numbers: tuple[Any, ...] = ()
        self.slots: list[tuple[int, int, tuple[int, int, type] | None]] = []
        self.stored: list[int] = []
        self.variants: dict[tuple[int, ...], Recipe | None] | None = None
        self.owner: Any = None  # a dead reference, if the result is a view of a new array that nobody holds

    def follow(self, operands: tuple[Any, ...], mode: Mode) -> Any:
        """The call's result, or None if these operands need the function itself."""
        if self.role == SAME:
            return operands[self.inputs[0]]
        if self.role == VIEW:
            return view_with_form(operands[self.inputs[0]], self.form, mode)
        if mode.recorders and self.role == WRITTEN:
            return None
        if self.stored and self.not_stored(operands):
            return None
        if self.role == SEVERAL:
            with WRITING:
                given = [_plain_node(operands[k]) for k in self.inputs]
                return None if None in given else self.outcome.repeat(operands, given, mode)
        numbers = self._numbers(operands) if self.slots else self.numbers
        if numbers is None:
            return None
        if intrinsics.is_only_thread() or (self.role == NEW and self._reads_whole_bases(operands)):
            node = self._node(operands, numbers)
        else:
            with WRITING:  # other threads may be writing the rest of a base
                node = self._node(operands, numbers)
        if node is None:
            return None
        if self.role == WRITTEN:
            result = operands[0]
        else:
            cell = cell_holding(node)
            cell.owner = self.owner
            result = new_array(self.form.kind, cell, self.form.view, self.form, mode)
        advance(node, mode)
        return result

    def not_stored(self, operands: Sequence[Any]) -> tuple[int, ...]:
        """The places of those that are taken to be `stored`, and are pending elementwise work."""
        places: tuple[int, ...] = ()
        for k in self.stored:
            x = operands[k]
            if x._cell.node is not None and is_elementwise_work(x._cell.node):
                places += (k,)
        return places

    def _reads_whole_bases(self, operands: tuple[Any, ...]) -> bool:
        for k in self.inputs:
            x = operands[k]
            if x._form is None or not x._form.is_whole:
                return False
        return True

    def _numbers(self, operands: tuple[Any, ...]) -> tuple[Any, ...] | None:
        numbers = self.numbers
        for slot in self.slots:
            value, integer = operands[slot[1]], slot[2]
            if integer is not None:
                if not integer[0] <= value <= integer[1]:
                    return None
                value = integer[2](value)
            numbers = (value,) if len(numbers) == 1 else (*numbers[: slot[0]], value, *numbers[slot[0] + 1 :])
        return numbers

    def _node(self, operands: tuple[Any, ...], numbers: tuple[Any, ...]) -> Node | None:
        """The result's value, which for a write is now its array's."""
        inputs: tuple[Node, ...] = ()
        for k in self.inputs:
            node = _plain_node(operands[k])
            if node is None:
                return None
            inputs = (node,) if not inputs else (inputs[0], node) if len(inputs) == 1 else (*inputs, node)
        if self.role == WRITTEN and _plain_node(operands[0]) is None:
            return None
        if self.operation is None:
            node = inputs[0]
        else:
            node = apply_call(self.operation, inputs, numbers)
            node.device, node.shape = self.form.device, self.form.base_shape
        if self.role == WRITTEN:
            x = operands[0]
            x._value, x._stamp = None, STALE
            x._cell.hold(node)
        return node


MAKERS[Recipe] = MAKERS[Outcome] = by_attributes
MAKERS[Form] = lambda x: (known_form, (x.kind, x.view, x.base_shape, x.base_dtype, x.device))


def _plain_node(x: ArrayState) -> Node | None:
    """The value of an array's base, unless others can see its memory."""
    cell, form = x._cell, x._form
    if cell.is_seen_elsewhere() or form is None:
        return None
    node = cell.node
    if node is None:
        node = cell.current()
    if node.shape is not form.base_shape:
        if node.shape != form.base_shape:
            return None
        node.shape = form.base_shape  # so that the next comparison is the quick one
    return node if node.device is form.device and node.dtype is form.base_dtype else None


def view_with_form(x: ArrayState, form: Form, mode: Mode) -> Any:
    cell = x._cell
    if cell.owner is None:
        cell.owner = intrinsics.weak(x)
    return new_array(form.kind, cell, form.view, form, mode)


def detached(x: ArrayState, mode: Mode) -> Any:
    """A copy in place of a small stretch of a base, such as `rows[i]`, so that one recipe serves at every offset."""
    form = x._form
    if form is None or not form.shape or not form.size or not DEFAULT_MODE.is_small(form.size):
        return x
    dense = _dense_form(form)
    if form.strides != dense.strides or form.dtype is not form.base_dtype:
        return x
    if intrinsics.is_only_thread():
        node = _stretch_of(x, form, mode)
    else:
        with WRITING:
            node = _stretch_of(x, form, mode)
    if node is None:
        return x
    node.device = form.device
    return new_array(form.kind, cell_holding(node), dense.view, dense, mode)


def _stretch_of(x: ArrayState, form: Form, mode: Mode) -> Node | None:
    base = _plain_node(x)
    if base is None or base.size == form.size:
        return None
    is_followed = True in [recorder.follows(base) for recorder in mode.recorders]
    if base.data is not None and form.device is CPU and form.size <= _MAX_COPIED and not is_followed:
        return leaf(form.over(base.data.host).copy())  # so that the program has neither its offset nor its base
    return apply_step(primitive_operation(movement.VIEW, (form.view[0],), (base,), None), (base,))


def _dense_form(form: Form) -> Form:
    key = form.kind, form.shape, form.dtype, id(form.device)
    dense: Form | None = _DENSE_FORMS.get(key)
    if dense is None:
        dense = known_form(form.kind, View(contiguous(form.shape), form.dtype), form.shape, form.dtype, form.device)
        _DENSE_FORMS.put(key, dense)
    return dense


class _Unrepeatable(BaseException):
    """It is no `Exception`, so that the function cannot catch it."""


_NOT_LEARNT = (_Unrepeatable, *REFUSALS)


def _refuse(*arguments: Any) -> NoReturn:
    raise _Unrepeatable


class Watcher(Recorder):
    """Notices a call that does anything besides applying primitives, and ends it before that can have an effect."""

    def __init__(self) -> None:
        super().__init__()
        self.has_read = False
        self.stored: list[Node] = []
        self.work: list[Node] = []  # the placeholders that stand for pending elementwise work
        self.equations: list[Equation] = []

    def stands_for_work(self, node: Node) -> bool:
        if node not in self.work:
            self.stored.append(node)
        return node in self.work

    def record(self, equation: Equation) -> None:
        self.equations.append(equation)

    def _read(self, *arguments: Any) -> None:
        """A reader is left to go on, since it may be a signal handler or a finalizer."""
        self.has_read = True

    check = converted = created = exported = failed = forced = observed = printed = searched = _read  # type: ignore[assignment]


# A new kind of event is refused too, until it is known to be harmless.
for _event in vars(Recorder).keys() - vars(Watcher).keys() - {"recording", "follows", "wrote", "replacing"}:
    if callable(vars(Recorder)[_event]) and not _event.startswith("_"):
        setattr(Watcher, _event, _refuse)


def is_launch_argument(number: Any, dtype: DType) -> bool:
    """Whether a kernel can take any number of this one's type as a value of this dtype, with no check but a range."""
    if type(number) is int:
        return dtype is FLOAT64 or dtype is FLOAT32 or dtype.kind in "iu"
    return (dtype is FLOAT64 or dtype is FLOAT32) if type(number) is float else dtype.kind in "biuf"


def _stand_in(form: Form, dtype: DType | None) -> Any:
    """A placeholder for an array, or for a number that becomes a launch argument of this dtype."""
    if dtype is not None:
        form = Form(CLASS_FOR[dtype.type], View(contiguous(()), dtype, True), (), dtype, current_mode().device)
    cell = cell_holding(placeholder(form.base_shape, form.base_dtype))
    return new_array(form.kind, cell, form.view, None, current_mode())


class Call:
    """A function with its `operands`, which are the arrays among some arguments, or with no `args`, all that it takes.

    It is pure, or only `writes` to the first. Operands that are numbers have one of the `dtypes`, and arrays have None.
    """

    __slots__ = ("args", "dtypes", "function", "kwargs", "operands", "writes")

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...] | None,
        kwargs: dict[str, Any] | None,
        operands: Sequence[Any],
        dtypes: Sequence[DType | None] | None,
        writes: bool,
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs or {}
        self.operands, self.dtypes, self.writes = operands, dtypes or [None] * len(operands), writes

    def learn(self, key: tuple[Any, ...], work: Sequence[int] = ()) -> Recipe | None:
        """The recipe for the forms and integers in a key. `work` has the places of pending elementwise work."""
        return rehearsed(_learn, self, key, work)

    def on(self, stand_ins: Iterator[Any], key: tuple[Any, ...]) -> Any:
        if self.args is None:
            return self.function(*stand_ins)
        integers = iter([x for kind, x in pairwise(key) if kind is int and (type(x) is int or varies(x))])
        args = _replaced(self.args, stand_ins, integers)
        return self.function(*args, **{name: _replaced(x, stand_ins, integers) for name, x in self.kwargs.items()})


def _replaced(value: Any, stand_ins: Iterator[Any], integers: Iterator[int]) -> Any:
    if type(value) is tuple or type(value) is list:
        return type(value)([_replaced(item, stand_ins, integers) for item in value])
    if type(value) is int:
        return next(integers)
    return next(stand_ins) if type(value) in OUR_CLASSES and value._size != 0 else value


def rehearsed(learner: Callable[..., T], *arguments: Any) -> T | None:
    """What a function learns under the `Watcher` that is its first argument, or None if that refuses it."""
    watcher, context = Watcher(), copy_context()  # so that no interrupt leaves the mode changed
    context.run(set_mode, current_mode().recording_all(recorders=(watcher,), lazy=True, scope=None))
    try:
        learnt = context.run(learner, watcher, *arguments)
    except _NOT_LEARNT:
        return None
    return None if watcher.has_read else learnt


def _learn(watcher: Watcher, call: Call, key: tuple[Any, ...], work: Sequence[int]) -> Recipe | None:
    operands, dtypes, writes = call.operands, call.dtypes, call.writes
    device, *others = {x._form.device for x, dtype in zip(operands, dtypes, strict=True) if dtype is None}
    if others:
        return None
    set_mode(current_mode().replace(device=device))  # a call runs where its arrays are
    forms = [x for x in key if type(x) is Form]
    stand_ins = [_stand_in(form, dtype) for form, dtype in zip(forms, dtypes, strict=False)]
    watcher.work = [stand_ins[k]._cell.node for k in work]
    before = [(x._view, x._cell, x._cell.node) for x in stand_ins]
    result = call.on(iter(stand_ins), key)
    if any(x._view is not view or x._cell is not cell for x, (view, cell, _) in zip(stand_ins, before, strict=True)):
        return None
    result, given = stand_ins[0] if writes else result, [x[2] for x in before]
    stored = [k for k, node in enumerate(given) if node in watcher.stored]
    if type(result) not in OUR_CLASSES or any(cell.node is not node for _, cell, node in before[writes:]):
        if writes or any(dtype is not None for dtype in dtypes):
            return None
        several = Recipe(SEVERAL, None, list(range(len(given))))
        several.outcome, several.stored = Outcome(result, stand_ins, given, watcher.equations), stored
        return several
    if result._cell.node is None or type(result._cell) is not Cell or result._cell.node.device is not device:
        return None
    form: Any = form_of(result)
    for k, x in enumerate(stand_ins):
        if x._cell is result._cell and not writes:
            return Recipe(SAME if x is result else VIEW, form, [k]) if dtypes[k] is None else None
    owner = None if writes or result._cell.owner is None or result._cell.owner() is result else result._cell.owner
    if owner is not None and owner() is not None:
        return None
    # What can be done with an array that can never be stored depends on its primitives, which a recipe would hide.
    if max([result._cell.node.nbytes] + [x.nbytes for x in given]) > device.total_memory:
        return None
    recipe = _computing(WRITTEN if writes else NEW, form, result._cell.node, given, operands, dtypes, watcher)
    if recipe is not None:
        recipe.owner = owner
        recipe.stored = stored
    return recipe


def _computing(
    role: int,
    form: Form,
    result: Node,
    given: list[Node],
    operands: Sequence[Any],
    dtypes: Sequence[DType | None],
    watcher: Watcher,
) -> Recipe | None:
    if result in given:
        return Recipe(role, form, [given.index(result)]) if dtypes[given.index(result)] is None else None
    condensed = condense(
        result, [x for x, dtype in zip(given, dtypes, strict=True) if dtype is not None], watcher.equations
    )
    if condensed is None:
        return None
    operation, inputs, constants = condensed
    recipe = Recipe(role, form, [given.index(x) for x in inputs])
    recipe.operation, recipe.numbers = operation, tuple([x.params[0] if x.params else None for x in constants])
    for slot, x in enumerate(constants):
        if x in given:
            k = given.index(x)
            recipe.slots.append((slot, k, _integer_range(x.dtype) if type(operands[k]) is int else None))
    return recipe


def _integer_range(dtype: DType) -> tuple[int, int, type]:
    if dtype.kind == "f":
        return -_EXACT_IN_FLOAT, _EXACT_IN_FLOAT, float
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), int
