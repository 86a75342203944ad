"""Calls of pure functions that have no native form. The loop waits while Python makes the call."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_shared
from ndfuse._core.dtypes import HostArray
from ndfuse._core.mode import silently
from ndfuse._transforms.compile.memory import host_array
from ndfuse._transforms.loops.code import is_number
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.forms import (
    OWNER,
    SUPPORTED,
    ArrayForm,
    FixedForm,
    Form,
    ItemsForm,
    array_form,
    form_of,
    number_form,
    packing,
    read_word,
    write_word,
)
from ndfuse._transforms.loops.memory import Memory
from ndfuse._transforms.loops.numbers import describe
from ndfuse._transforms.loops.services import EXCHANGE, ask_python, cell, rest_threads
from ndfuse._transforms.loops.storing import stored
from ndfuse._transforms.loops.turns import CALL_WORK
from ndfuse._transforms.loops.values import NONE, Fixed, Items, Number, Origin, View
from ndfuse._transforms.loops.writer import Writer

NOTHING = FixedForm(id(None), None)
# The extents of sample arrays, and the value of sample integers, until a call accepts them.
_TRIALS = (((3, 2), (5, 2)), ((3, 3), (5, 5)), ((4, 1), (2, 1)))


class PythonCall:
    """The last arguments have `keywords` as their names."""

    def __init__(self, function: Callable[..., Any], arguments: Form, keywords: Sequence[str], result: Form) -> None:
        self.function, self._arguments, self._keywords, self._result = function, arguments, keywords, result
        self._given, self._returned = (struct.Struct(packing(form.kinds)) for form in (arguments, result))
        self.words = max(len(arguments.kinds), len(result.kinds))
        self.price = CALL_WORK * (1 + (arguments.kinds + result.kinds).count(OWNER))

    def __call__(self, context: Any, memory: Memory) -> bool:
        """False if it raised, or gave another type than its samples did. Python then runs the whole statement."""
        try:
            arguments = self._arguments.unpack(iter(self._given.unpack_from(context, 8 * EXCHANGE)), memory)
            result = _called(self.function, arguments, self._keywords)
            words = () if self._result is NOTHING else self._result.pack(result, memory)
        except Exception:
            words = None
        memory.lent.clear()
        if words is not None:
            self._returned.pack_into(context, 8 * EXCHANGE, *words)
        return words is not None


def _called(function: Callable[..., Any], arguments: Sequence[Any], keywords: Sequence[str]) -> Any:
    if not keywords:
        return function(*arguments)
    count = len(arguments) - len(keywords)
    return function(*arguments[:count], **dict(zip(keywords, arguments[count:], strict=True)))


def _sample(value: Any, extent: int, number: int, arrays: list[tuple[View, Any]]) -> Any:
    """Its matrices are positive definite, and its integers are valid indexes."""
    match value:
        case Items():
            parts = [_sample(part, extent, number, arrays) for part in value.parts]
            return value.kind(parts) if value.kind in (tuple, list) else value.kind(*parts)
        case Number():
            if value.constant is not None:
                return value.constant
            x = value.dtype.type(number if value.dtype.kind in "iu" else 0.5)
            return x.item() if value.origin is Origin.PYTHON else x if value.origin is Origin.NUMPY else from_host(x)
        case View():
            shape = [1 if is_number(n, 1) else extent for n in value.shape]
            host: HostArray = np.arange(prod(shape)).reshape(shape) % extent
            if value.dtype.kind in "fc":
                host = host / extent + (extent * np.eye(shape[-2], shape[-1]) if value.ndim > 1 else 0)
            host = host.astype(value.dtype).transpose(value.order).copy().transpose(np.argsort(value.order))
            host.flags.writeable = False  # so that a function which writes to it is found out
            arrays.append((value, host))
            return from_shared(host) if value.origin is Origin.OURS else host
    return value.object


def _form_of_result(w: Writer, x: Any, arrays: Sequence[tuple[View, Any]]) -> Form:
    if isinstance(x, tuple):
        return ItemsForm(type(x), tuple(_form_of_result(w, part, arrays) for part in x))
    if x is None or (form := number_form(x)):
        return NOTHING if x is None else form  # type: ignore[return-value]
    if type(x) not in (np.ndarray, Array) or not x.ndim or x.dtype not in SUPPORTED:
        raise Unreadable(f"calls a function that gives a {type(x).__name__}")
    host = host_array(x)
    roots = frozenset({w.root}).union(*(view.roots for view, other in arrays if np.may_share_memory(host, other)))
    if len(roots) == 1 and not x.flags.writeable:
        raise Unreadable("calls a function that gives a read-only array")
    found = array_form(host, Origin.OURS if type(x) is Array else Origin.NUMPY, roots)
    return found if len(roots) == 1 else replace(found, units=(False,) * host.ndim)


def _probed(w: Writer, function: Callable[..., Any], arguments: Items, keywords: Sequence[str]) -> Form:
    """The form of the result, from calls on small samples."""
    for trials in _TRIALS:
        results = []
        for extent, number in trials:
            arrays: list[tuple[View, Any]] = []
            with (
                suppress(Exception),
                warnings.catch_warnings(action="ignore"),
            ):
                result = silently(_called, function, _sample(arguments, extent, number, arrays), keywords)
                results.append((result, arrays))
        forms = [_form_of_result(w, *x) for x in results]
        if forms and forms[0].plain == forms[-1].plain:
            is_uncertain = len(forms) == 1 and isinstance(forms[0], ArrayForm)
            return (
                forms[0].merged(forms[0].plain if is_uncertain else forms[-1]) if forms[0] is not NOTHING else NOTHING
            )
    raise Unreadable(f"calls `{getattr(function, '__name__', function)}`, and the type of the result is not known")


def _passable(w: Writer, value: Any) -> Any:
    value = w.inputs.opened(value)
    if isinstance(value, Items):
        return Items(value.kind, tuple(_passable(w, part) for part in value.parts))
    if not isinstance(value := stored(w, value), Number | View | Fixed):
        raise Unreadable(f"passes {describe(w, value)} to a library")
    return value


def call_python(
    w: Writer,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Sequence[str] = (),
    result: Form | None = None,
) -> Any:
    code, passed = w.code, _passable(w, Items(tuple, tuple(arguments)))
    form, result = form_of(passed), result or _probed(w, function, passed, keywords)
    for k, word in enumerate(form.split(code, passed), EXCHANGE):
        write_word(code, cell(code, k), word)
    w.calls.append(PythonCall(function, form, keywords, result))
    w.passes += 1
    w.fuel.report(code)
    rest_threads(code)
    ask_python(code, len(w.calls) - 1)
    words = [read_word(code, cell(code, k), kind) for k, kind in enumerate(result.kinds, EXCHANGE)]
    w.held += (str(word) for word, kind in zip(words, result.kinds, strict=True) if kind is OWNER)
    return NONE if result is NOTHING else result.join(code, iter(words))
