"""Remembered calls. One that was made before, on operands of the same forms, is recorded without running its Python.

A key holds all that decides what a pure function does: the forms of its arrays and the values of its other arguments.
The numbers of an elementwise call are data, so its key has only their types.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from ndfuse._array import typecheck
from ndfuse._array.recipes import Call, Recipe, detached, is_launch_argument
from ndfuse._array.state import OUR_CLASSES, ArrayState, Form, View, form_of, strong_value
from ndfuse._core import dtypes
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import FLOAT64, DType
from ndfuse._core.layout import contiguous
from ndfuse._core.memo import Memo, NumberMemo
from ndfuse._core.mode import Mode, current_mode
from ndfuse._ir.bind import has_joined_all
from ndfuse._ir.generalizing import fitted
from ndfuse._ir.threads import JOINABLE

SIGHTINGS = 3  # before a call is learnt, which costs about as much as making it that many times
MAX_ITEMS = 64  # of a list or tuple among the arguments


class _NoOperand:
    """Stands for the second operand of a function that has one."""


NO_OPERAND = _NoOperand()
NUMBERS: frozenset[type] = frozenset(
    {bool, int, float, complex, *[x.type for x in dtypes.ALL if x is not dtypes.BFLOAT16]}
)
CONSTANTS = frozenset({str, NoneType, EllipsisType, type, range, *[type(x) for x in dtypes.ALL]})

_FLOAT64 = np.float64
COMPLEX = frozenset({complex, np.complex64, np.complex128})
_NEVER, _BY_VALUE = object(), object()
_CALLS = Memo(4096)  # a recipe, one of those two, or the sightings so far
_PAIRS = NumberMemo(4096)
_NUMBER_FORMS = {kind: Form(kind, View(contiguous(()), FLOAT64), (), FLOAT64, CPU) for kind in (*NUMBERS, _NoOperand)}
_next_number = count().__next__


class _Pair:
    """What is `known` of an elementwise function of operands of two forms, as in `_CALLS`."""

    __slots__ = ("first", "function", "known", "second")

    def __init__(self, function: Remembered, first: Form, second: Form) -> None:
        self.function, self.first, self.second = function, first, second
        self.known: Any = 0


class Remembered:
    """A `general` function that is pure, or else `writes` only to its first argument.

    `number_dtypes` gives the dtypes that an elementwise function casts its operands to, if its numbers are data.
    """

    __slots__ = ("general", "gives_arrays", "gives_new_arrays", "is_refused", "number", "number_dtypes", "writes")

    def __init__(
        self,
        general: Callable[..., Any],
        number_dtypes: Callable[[Sequence[Any]], Sequence[DType]] | None = None,
        writes: bool = False,
    ) -> None:
        self.general, self.number_dtypes, self.writes = general, number_dtypes, writes
        self.number: int = _next_number() & 0xFFFFF
        self.gives_arrays = True  # a function that has given none may be meant for its effects, and is not tried
        self.gives_new_arrays = False  # and no views, as far as is known
        self.is_refused = False  # whether the last call that was to be learnt did more than apply primitives

    def _sighted(self, key: tuple[Any, ...], call: Call, sightings: int, is_hot: bool) -> Any:
        """What is known of a call that had no recipe, after one more sighting.

        A gradient's tape keeps other values for a remembered call than for its steps. So under one every call is learnt
        at once, or the first few gradients would each need a plan of their own.
        """
        recipe = None if sightings or is_hot else fitted(key, call.learn)
        if recipe is None:
            if sightings < SIGHTINGS and not is_hot and not current_mode().recorders:
                return sightings + 1
            recipe = call.learn(key)
        self.is_refused = recipe is None
        return _NEVER if recipe is None else recipe

    def recall_pair(self, a: Any, b: Any, mode: Mode, is_hot: bool) -> Any:
        """The result of an elementwise call, or None if it is not known. One that `is_hot` is learnt at once."""
        if not may_recall(mode):
            return None
        first, second = _operand_form(a), _operand_form(b)
        if first is None or second is None:
            return None
        if not (is_hot or self.writes or (first.is_whole and second.is_whole)):
            a, b = a if first.is_whole else detached(a, mode), b if second.is_whole else detached(b, mode)
            first, second = _operand_form(a), _operand_form(b)
            assert first is not None and second is not None
        # The key is a number, since a tuple would cost as much as all the rest of the look-up.
        key = (self.number << 40) + (first.number << 20) + second.number
        pair = _PAIRS.get(key)
        if pair is None or pair.function is not self or pair.first is not first or pair.second is not second:
            pair = _Pair(self, first, second)
            _PAIRS.put(key, pair)
        operands = _operand(a), _operand(b)
        if _operand_form(a) is not first or _operand_form(b) is not second:
            return None  # another thread has evaluated a scalar meanwhile, which is now a number
        known = pair.known  # read once, since another thread may be learning the same call
        if type(known) is int:
            known = pair.known = self._sighted_pair(pair, known, (a,) if b is NO_OPERAND else (a, b), operands, is_hot)
        if type(known) is Recipe:
            recipe = known
            if recipe.stored and b is not NO_OPERAND:
                recipe = self._variant(recipe, (first, second), operands, None, None)
            return recipe.follow(operands, mode)
        if known is _BY_VALUE:
            return self.recall((a,) if b is NO_OPERAND else (a, b), None, mode, is_hot)
        return None

    def _variant(self, recipe: Recipe, key: Any, operands: Sequence[Any], args: Any, kwargs: Any) -> Recipe:
        """The recipe for the operands that are now pending work. Without one, it is this, which will then decline."""
        work = recipe.not_stored(operands)
        if not work or recipe.slots:
            return recipe
        variants = recipe.variants = recipe.variants or {}
        if work not in variants:
            variants[work] = Call(self.general, args, kwargs, operands, None, self.writes).learn(key, work)
        return variants[work] or recipe

    def _sighted_pair(
        self, pair: _Pair, sightings: int, arguments: tuple[Any, ...], operands: tuple[Any, ...], is_hot: bool
    ) -> Any:
        kinds: list[DType | None] = []
        for k, x in enumerate(arguments):
            if type(operands[k]) in OUR_CLASSES:
                kinds.append(None)
                continue
            if self.number_dtypes is None:
                return _BY_VALUE
            try:
                dtype = dtypes.as_dtype(x.dtype) if hasattr(x, "dtype") else self.number_dtypes(arguments)[k]
            except TypeError:
                return _NEVER
            if type(x) is bool or type(x) is complex or not is_launch_argument(operands[k], dtype):
                return _BY_VALUE
            kinds.append(dtype)
        call = Call(self.general, None, None, operands[: len(kinds)], kinds, self.writes)
        return self._sighted((self, pair.first, pair.second), call, sightings, is_hot)

    def recall(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None, mode: Mode, is_hot: bool) -> Any:
        """`recall_pair`, for any call."""
        if not self.gives_arrays or not may_recall(mode):
            return None
        parts: list[Any] = [self]
        operands: list[Any] = []
        if not _describe(args, parts, operands):
            return None
        if kwargs:
            parts.extend(kwargs)
            if not _describe(tuple(kwargs.values()), parts, operands):
                return None
        if not operands or (is_hot and not _are_in_c_order(operands)):
            return None
        has_copies = not is_hot and self.gives_new_arrays and _detach_all(parts, operands, mode)
        key = tuple(parts)
        known = _CALLS.get(key)
        if known is None or type(known) is int:
            call = Call(self.general, args, kwargs, operands, None, self.writes)
            known = self._sighted(key, call, known or 0, is_hot)
            _CALLS.put(key, known)
        if type(known) is not Recipe:
            return None
        recipe = known
        if recipe.stored:
            recipe = self._variant(recipe, key, operands, args, kwargs)
        if is_hot and recipe.owner is not None:  # at once the result would have no `base`
            return None
        if recipe.outcome is not None and mode.is_small(max([x._size for x in operands])):
            return None  # such functions have their own ways with small arrays
        if has_copies and recipe.operation is None and (recipe.outcome is None or not recipe.outcome.is_fresh):
            return None
        return recipe.follow(tuple(operands), mode)


def _are_in_c_order(operands: list[Any]) -> bool:
    """For others, NumPy's function may order its result otherwise than ours, and a loop must not see that change."""
    for x in operands:
        if not x._form.is_in_c_order:
            return False
    return True


def _detach_all(parts: list[Any], operands: list[Any], mode: Mode) -> bool:
    """Change a key and its operands, and say whether any of them is a copy."""
    has_copies, number = False, 0
    for k in range(len(parts)):
        if type(parts[k]) is Form:
            form = parts[k]
            if not form.is_whole:
                x = operands[number] = detached(operands[number], mode)
                parts[k] = x._form
                has_copies = has_copies or x._form is not form
            number += 1
    return has_copies


def may_recall(mode: Mode) -> bool:
    if mode.is_strict:
        return False
    for recorder in mode.recorders:
        if not recorder.is_dynamic:
            return False
    return not JOINABLE or has_joined_all(mode)


def _operand_form(value: Any) -> Form | None:
    """An array's form, or the one that stands for a number's type. It is None for anything else."""
    kind = type(value)
    x = typecheck.as_array(value, ArrayState)
    if x is not None:
        if x._form is not None:
            return x._form
        if x._size != 0:
            return form_of(x)
        kind = _FLOAT64 if type(x._value) is float else type(x._value)
    return _NUMBER_FORMS.get(kind)


def _operand(value: Any) -> Any:
    x = typecheck.as_array(value, ArrayState)
    if x is None:
        return value
    return x._value if x._size == 0 else x


def _describe(values: Any, parts: list[Any], operands: list[Any]) -> bool:
    """Add some arguments to a key, and their arrays to the operands. False if one has no place in a key."""
    parts.append(len(values))
    for value in values:
        kind = type(value)
        x = typecheck.as_array(value, ArrayState)
        if x is not None:
            if x._size != 0:
                form = form_of(x)
                if form is None:
                    return False
                parts.append(form)
                operands.append(x)
                continue
            parts.append(kind)
            value = strong_value(x)
            kind = type(value)
        parts.append(kind)
        if kind is int or kind in CONSTANTS:
            parts.append(value)
        elif kind in NUMBERS:
            parts.append(value if value and value == value and kind not in COMPLEX else _bits(value))
        elif (
            (kind is not tuple and kind is not list)
            or len(values) + len(parts) > 8 * MAX_ITEMS
            or len(value) > MAX_ITEMS
            or not _describe(value, parts, operands)
        ):
            return False
    return True


def _bits(number: Any) -> bytes:
    """For numbers that `==` misjudges: it takes -0.0 for 0.0, and no NaN for itself."""
    return np.array(number).tobytes()
