"""Putting a function at the gate."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ndfuse._array.direct_calls import Direct
from ndfuse._array.gate import Gated

P = ParamSpec("P")
R = TypeVar("R")


def gated(
    reference: Callable[..., Any] | None = None,
    result_size: Callable[[Any, Any], float] | None = None,
    *,
    direct: Direct | None = None,
    reads: bool = False,
    takes_shape: bool = False,
    viewer: Callable[..., Any] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Have a pure function's calls remembered, and its small ones made by NumPy's `reference`, if it has one.

    A reference suits a function that returns new arrays, of a size that follows from its arrays, and writes only to
    `out`. A call that NumPy refuses goes to the function itself. A function that gives a view has a `viewer` instead.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        # Our operands never have functions of their own for NumPy to dispatch to.
        gate = Gated(function.__name__, function, getattr(reference, "_implementation", reference))
        gate.direct, gate.takes_shape, gate.viewer, gate.reads = direct, takes_shape, viewer, reads
        gate.result_size, gate.gives_arrays = result_size, reference is not None
        positional = function.__code__.co_varnames[: function.__code__.co_argcount]
        if "out" in positional:
            gate.out_position = positional.index("out")
        if "dtype" in positional:
            gate.dtype_position = positional.index("dtype")
        call = gate.call

        @wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = call(args, kwargs)
            return result

        wrapper._gate = gate  # type: ignore[attr-defined]
        return wrapper

    return decorate


def gate_around(function: Callable[..., Any], general: Callable[..., Any], name: str) -> Gated:
    """The gate of `general`, which does what `function` does for plain arguments, and so can use its reference."""
    inner: Gated | None = getattr(function, "_gate", None)
    gate = Gated(name, general, None if inner is None else inner.reference)
    gate.gives_arrays = inner is not None and inner.gives_arrays
    if inner is not None:
        gate.result_size, gate.out_position, gate.viewer = inner.result_size, inner.out_position, inner.viewer
        gate.direct, gate.dtype_position, gate.takes_shape = inner.direct, inner.dtype_position, inner.takes_shape
        gate.reads = inner.reads
    return gate
