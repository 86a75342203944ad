"""Reporting floating-point errors, while `seterr` or `errstate` asks for that.

Kernels raise no flags, and a composed function may meet errors that it then masks. So each call is first rehearsed
in NumPy, on the same values, and the program is told what NumPy found. The result is still our own.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, is_abstract, peek, to_node
from ndfuse._array.demands import require
from ndfuse._array.scalar import Scalar
from ndfuse._core.dtypes import BOOL, HostArray
from ndfuse._core.error_state import KINDS
from ndfuse._core.errors import FloatingError, warn
from ndfuse._core.mode import current_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, is_conditional, keeper, report_unrepeatable
from ndfuse._ir.changing import ChangingNumber
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library
from ndfuse._numpy.calls.host import map_nested

R = TypeVar("R")

_WORDS = dict(zip(KINDS, ("divide by zero", "overflow", "underflow", "invalid value"), strict=True))
# These do no arithmetic, so a rehearsal would only evaluate, and perhaps store, what could stay pending.
_EXACT_FAMILIES = {
    *("data_types", "dtype_views", "evaluation", "exchange", "inspection", "overlap", "positions", "repetition"),
    *("sets", "sorting", "splitting", "views"),
}
_EXACT_FUNCTIONS = {
    *("arange", "copy", "empty", "empty_like", "eye", "fromiter", "identity", "indices", "iterable", "meshgrid"),
    *("ones", "ones_like", "tri", "zeros", "zeros_like"),
}


class _Found(NamedTuple):
    """One error. NumPy gives a log its whole `text`, and a callback only the first words and the `flags`."""

    kind: str
    text: str
    flags: int = 0


class _Findings(list[_Found]):
    """A handler for both of NumPy's actions "call" and "log"."""

    def __call__(self, text: str, flags: int = 0) -> None:
        self.append(_Found(next(kind for kind in KINDS if text.startswith(_WORDS[kind])), text, flags))

    def write(self, line: str) -> None:
        self(line.removeprefix("Warning: ").rstrip())


@dataclass(frozen=True, eq=False)
class _Rehearsal:
    """NumPy's form of a call, and the error state at its line. The `arguments` have `_Slot`s for our arrays."""

    name: str
    function: Callable[..., Any]
    arguments: Any
    actions: Mapping[str, Any]
    handler: Any

    def errors(self, hosts: Sequence[Any]) -> list[_Found]:
        """Arrays are lent read-only, and copied only if the function turns out to write."""

        def attempt(lend: Callable[[HostArray], HostArray]) -> None:
            def lent(value: Any) -> Any:
                value = value.filled(hosts) if isinstance(value, _Slot) else value
                return lend(value) if isinstance(value, np.ndarray) else value

            args, kwargs = map_nested(lent, self.arguments)
            found.clear()
            self.function(*args, **kwargs)

        found = _Findings()
        actions: Any = {kind: x if x in ("ignore", "call") else "log" for kind, x in self.actions.items()}
        with suppress(Exception), np.errstate(call=found, **actions):  # our own function judges the arguments
            try:
                # In some releases the methods of ufuncs write to a read-only array.
                attempt(np.copy if self.name.startswith("ufunc.") else _read_only)
            except ValueError:
                attempt(np.copy)
        return found

    def report(self, found: _Found) -> None:
        action, line = self.actions[found.kind], f"Warning: {found.text}\n"
        if action == "raise":
            raise FloatingError(found.text)
        if action == "warn":
            warn(found.text, RuntimeWarning)
        elif action == "print":
            sys.stderr.write(line)
        elif self.handler is None:
            raise NameError(f"the action for {_WORDS[found.kind]} is {action!r}, but seterrcall has set no handler")
        elif action == "log":
            self.handler.write(line)
        else:
            self.handler(found.text, found.flags)


@dataclass(frozen=True)
class _Slot:
    position: int
    is_scalar: bool

    def filled(self, hosts: Sequence[Any]) -> Any:
        host = np.asarray(hosts[self.position])
        return host[()] if self.is_scalar else host


def _read_only(host: HostArray) -> HostArray:
    view = host.view()
    view.flags.writeable = False
    return view


def _rehearse_later(*arguments: Any) -> HostArray:
    """For each example and each kind of error, whether nothing must be raised. Other actions are taken here."""
    *hosts, rehearsal, batch = arguments
    passed = np.ones((*batch, len(KINDS)), BOOL)
    for example in np.ndindex(batch):
        for found in rehearsal.errors([np.asarray(x)[example] for x in hosts]):
            if rehearsal.actions[found.kind] == "raise":
                passed[example][KINDS.index(found.kind)] = False
            else:
                rehearsal.report(found)
    return passed


def _batched(inputs: Sequence[Node], batched: Sequence[bool], size: int, rehearsal: _Rehearsal, batch: Any) -> Node:
    return bind(REHEARSAL, nodes.stacked(inputs, batched, size), rehearsal, (size, *batch))


REHEARSAL = Library(
    "floating_point_errors", _rehearse_later, lambda *arguments: ((*arguments[-1], len(KINDS)), BOOL), batch=_batched
)


def _rehearsed(rehearsal: _Rehearsal, arrays: Sequence[Array]) -> list[_Found]:
    """The errors of a call. Where its operands have no values yet, it leaves checks in the graph instead."""
    if not (any(map(is_abstract, arrays)) or (arrays and is_conditional())):
        return rehearsal.errors([peek(x) for x in arrays])
    passed = from_node(bind(REHEARSAL, tuple(map(to_node, arrays)), rehearsal, ()))
    for position, kind in enumerate(KINDS):
        if rehearsal.actions[kind] != "ignore":
            require(passed[position], FloatingError, f"{_WORDS[kind]} encountered in {rehearsal.name}")
    return []


def reporting(compute: Callable[[], R], reference: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> R:
    """What `compute` gives, after reporting the errors of `reference(*args, **kwargs)`.

    As in NumPy, an output has been written in full when the error is raised.
    """
    arrays: list[Array] = []

    def slot(value: Any) -> Any:
        if isinstance(value, Array):
            arrays.append(value)
            return _Slot(len(arrays) - 1, isinstance(value, Scalar))
        return cast(Any, value.__class__)(value) if isinstance(value, ChangingNumber) else value

    report_unrepeatable("asks for floating-point errors to be reported")
    rehearsal = _Rehearsal(name, reference, map_nested(slot, (args, kwargs)), np.geterr(), np.geterrcall())
    with np.errstate(all="ignore"):
        errors = _rehearsed(rehearsal, arrays)
        result = compute()
    for found in errors:
        rehearsal.report(found)
    return result


def _runs_users_code(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_runs_users_code, value))
    return isinstance(value, Iterator) or (callable(value) and not isinstance(value, type))


def _cast(x: Any, dtype: Any, *options: Any, **named: Any) -> None:
    """Our `astype` also takes the options of the method, which NumPy's function refuses."""
    np.asarray(x).astype(dtype)


def call_reporting(
    function: Callable[..., R], reference: Callable[..., Any] | None, name: str, args: Any, kwargs: Any
) -> R:
    """Call a public function. It reports what NumPy's `reference` would, and nothing if NumPy has no such function."""
    operands = args[1:] if name.startswith("ufunc.") else args
    if _runs_users_code([operands, *kwargs.values()]):  # that must run once, and its own lines report
        return function(*args, **kwargs)
    if reference is None or name in _EXACT_FUNCTIONS or function.__module__.rpartition(".")[2] in _EXACT_FAMILIES:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    reference = _cast if reference is np.astype else reference
    return reporting(lambda: function(*args, **kwargs), reference, name, *args, **kwargs)


def call_ufunc_reporting(ufunc: Any, args: Sequence[Any], out: Any, **options: Any) -> Any:
    outputs = (None,) * ufunc.nout if out is None else out
    return reporting(
        lambda: ufunc(*args, out=out, **options), ufunc.model, ufunc.__name__, *args, out=outputs, **options
    )


def report_steps(steps: Sequence[Any], values: Mapping[int, Node]) -> None:
    """Report the errors of those steps of a graph that are NumPy's ufuncs, given the nodes of its variables."""
    if current_mode().reported:
        kept = keeper(list(values.values()))
        for step in steps:
            if isinstance(function := step.primitive.reference, np.ufunc):
                operands = [from_node(values[k], scalar=False) for k in step.inputs]
                reporting(lambda: None, function, function.__name__, *operands)
        del kept
