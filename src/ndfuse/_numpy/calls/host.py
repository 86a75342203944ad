"""Calling a NumPy function on our arrays: what it changes in them is written back, and its views write through."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from operator import is_
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import export, from_host, from_shared, snapshot, view_of
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.exports import as_numpy
from ndfuse._array.mirrors import same_bits
from ndfuse._array.placement import placed
from ndfuse._array.state import SCALARS
from ndfuse._array.writing import share, write
from ndfuse._core import dtypes, numpy_writers
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import HostArray
from ndfuse._core.foreign_arrays import SEQUENCES, can_share, has_own_rules
from ndfuse._core.mode import current_mode
from ndfuse._numpy.calls.foreign_views import VIEWED
from ndfuse._numpy.creation.conversion import asarray, inner_arrays
from ndfuse._runtime import profile

_PLAIN = frozenset({bool, int, float, complex, str, type(None)})
# Besides those that we have too, these functions and modules of NumPy's give views of their arguments.
_VIEW_MAKERS = (
    "asmatrix", "ctypeslib.", "frombuffer", "lib.recfunctions.", "ma.", "matlib.", "ndarray.__new__",
    "ndarray.getfield", "nditer", "nested_iters", "rec.",
)  # fmt: skip


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to the leaves of sequences and dicts. A container in which nothing changes is kept."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if kind is not dict and not issubclass(kind, SEQUENCES):
        return function(value)
    old = value.values() if kind is dict else value
    new = [map_nested(function, item) for item in old]
    if all(map(is_, old, new)):
        return value
    if kind is dict:
        return dict(zip(value, new, strict=True))
    return getattr(value, "_make", tuple)(new) if isinstance(value, tuple) else new


def linked(x: Array) -> HostArray:
    """A NumPy array whose writes reach `x` for as long as it lives. On the CPU, it sees the writes to `x` too."""
    return share(x) if x.device is CPU else as_numpy(x)


def _owner(a: Any) -> Any:
    """The object that owns the memory of a NumPy array."""
    while (base := a.obj if type(a) is memoryview else getattr(a, "base", None)) is not None:
        a = base
    return a


class _Loan:
    """The NumPy stand-ins for the arrays of one call."""

    def __init__(self, name: str, arguments: Any, targets: Sequence[Any] | None, makes_views: bool) -> None:
        self._given: dict[int, Any] = {}  # by the identity of what the function sees; `_lent` keeps that alive
        self._arrays: dict[int, Array] = {}
        self._owners: dict[int, bool] = {}  # for the memory of each argument, whether the caller sees it too
        self.ruled: type | None = None  # the class of an argument with rules of its own
        map_nested(self._note, arguments)
        evaluate_arrays(list(self._arrays.values()))
        self._lent: dict[int, Any] = {}
        self._originals: dict[int, HostArray] = {}
        purpose = f"NumPy's {name}"
        if self.ruled is not None:
            purpose += f", which follows the rules of the {self.ruled.__name__} beside it; nf.asarray would drop those"
        for key, x in self._arrays.items():
            value = export(x, purpose)
            if type(x) in SCALARS:
                self._lent[key] = value
                continue
            lent = linked(x) if makes_views else snapshot(x)
            if not makes_views and (targets is None or key in map(id, targets)) and view_of(x).writeable:
                self._originals[key], lent = lent, lent.copy("K")
            self._lent[key], self._given[id(lent)] = lent, x
            self._owners[id(_owner(lent))] = makes_views

    def _note(self, value: Any) -> Any:
        if isinstance(value, Array):
            self._arrays[id(value)] = value
        elif isinstance(value, np.ndarray):
            self._given[id(value)] = value
            self._owners[id(_owner(value))] = True
        if has_own_rules(type(value)):
            self.ruled = type(value)
        return value

    def stand_in(self, value: Any) -> Any:
        return self._lent.get(id(value), value)

    def write_back(self) -> None:
        while self._originals:
            key = next(iter(self._originals))
            if not same_bits(self._originals.pop(key), self._lent[key]):
                write(self._arrays[key], asarray(self._lent[key]))

    def result(self, value: Any) -> Any:
        """What the caller gets for a result: our array in place of a plain one, unless the call was all NumPy's.

        An argument that comes back, as `out` does, is the caller's own object.
        """
        if id(value) in self._given:
            return self._given[id(value)]
        if self.ruled is not None and not self._arrays:
            return value
        if type(value) is np.ndarray and value.dtype in dtypes.CANONICAL:
            if not self._is_view(value):
                return asarray(value)
            return from_shared(value) if can_share(value) and current_mode().device is CPU else value
        return from_host(value) if isinstance(value, np.generic) and value.dtype in dtypes.CANONICAL else value

    def _is_view(self, value: HostArray) -> bool:
        """Whether someone else can see or change the memory, so that a copy would lose writes."""
        owner = _owner(value)
        return not isinstance(owner, bytes) and self._owners.get(id(owner), not isinstance(owner, np.ndarray))


@placed
def call_on_host(
    function: Callable[..., Any],
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    targets: Sequence[Any] | None = None,
) -> Any:
    """Call a function of NumPy arrays, counted under `name`. Its results become our arrays where they can.

    If the `targets` that it may write to are known, no other argument is copied.
    """
    if name in numpy_writers.WRITERS:
        function, targets = numpy_writers.checked(function, name), ()
    arguments = (tuple(args), dict(kwargs))
    loan = _Loan(name, arguments, targets, function in VIEWED or name.startswith(_VIEW_MAKERS))
    args, kwargs = map_nested(loan.stand_in, arguments)
    profile.record_host_call(name)
    try:
        # Not `silently`: its fresh context would hide the print options, and drop changes to them.
        with nullcontext() if current_mode().reported else np.errstate(all="ignore"):
            result = function(*args, **kwargs)
    except ValueError as error:
        if (opened := inner_arrays([*args, *kwargs.values()], error)) is None:
            raise
        return call_on_host(function, name, opened[: len(args)], dict(zip(kwargs, opened[len(args) :], strict=True)))
    finally:
        loan.write_back()
    return map_nested(loan.result, result)
