"""The table of operators, and the two kinds of tensor that they work on.

A tensor is one of our arrays or, if it is small and follows from shapes and constants alone, a NumPy array. So the
arithmetic that a model does on its shapes is done at once, and leaves nothing in the graph.
No operator writes to an operand.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import layout_of
from ndfuse._core import dtypes
from ndfuse._core.layout import inverse_order, memory_order

F = TypeVar("F", bound=Callable[..., Any])

Tensor: TypeAlias = Any
Ints: TypeAlias = Sequence[int]

# What a function gets. "arrays": our arrays. "alike": NumPy's if all are NumPy's, and otherwise ours, so it calls
# NumPy's functions, which hand our arrays back to us. "mixed": each as it is.
Operands: TypeAlias = Literal["arrays", "alike", "mixed"]

LARGEST_ON_HOST = 64  # elements, which is enough for any shape


class Operator(NamedTuple):
    """The function takes a node's inputs by position, and its attributes by name.

    ONNX has turned many attributes into inputs of the same name, so one function serves both forms. One that has the
    parameter `version` gets the opset in which the operator last changed, and `outputs` the number of its results.
    """

    function: Callable[..., Any]
    operands: Operands
    parameters: frozenset[str]
    read: frozenset[int]  # the inputs that it gets as Python's numbers and lists, since they decide shapes
    untrained: frozenset[int]  # those, and others that are no weights
    since: int = 1  # the first opset in which it has this meaning


OPERATORS: dict[str, Operator] = {}
_ON_HOST = np.ndarray, np.generic


def operator(
    names: str, operands: Operands = "arrays", *, read: str = "", untrained: str = "", since: int = 1
) -> Callable[[F], F]:
    def register(function: F) -> F:
        parameters = list(inspect.signature(function).parameters)
        numbers, settings = (frozenset(map(parameters.index, text.split())) for text in (read, untrained))
        for name in names.split():
            OPERATORS[name] = Operator(function, operands, frozenset(parameters), numbers, numbers | settings, since)
        return function

    return register


def on_host(x: Tensor) -> bool:
    return issubclass(type(x), _ON_HOST)  # `isinstance` would ask our arrays for their `__class__`, which is slow


def as_array(x: Tensor) -> Any:
    """Absent inputs and sequences stay as they are."""
    return ops.asarray(x[()]) if on_host(x) else x


def settled(x: Tensor) -> Tensor:
    """A result as the kind of tensor that it should be. NumPy's arithmetic on half floats is not ours."""
    if not on_host(x):
        return x
    return np.asarray(x) if x.size <= LARGEST_ON_HOST and x.dtype not in dtypes.HALF else as_array(x)


def only(number: Any) -> Any:
    """The number in an input that may be a scalar or a list of one."""
    return np.asarray(number).item()


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def widened(x: Tensor) -> Tensor:
    """Half floats as float32, for a formula that is rounded once."""
    return cast(x, dtypes.compute_dtype(x.dtype))


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of an array of that rank."""
    return x.reshape((-1,) + (1,) * (rank - 1 - axis % rank))


def in_memory_order(x: Array, function: Callable[[Array, list[int]], Array]) -> Array:
    """`function` of the array with its outermost axis first, and of that order. So channels stay last in memory."""
    order = list(memory_order([layout_of(x)]))
    return ops.transpose(function(ops.transpose(x, order), order), inverse_order(order))


def choice(what: str, value: Any, options: Any) -> Any:
    """The entry of a dict, or the value itself if the options are a tuple."""
    if value not in options:
        raise ValueError(f"{what} is {value!r}, and ndfuse knows only {', '.join(map(str, options))}")
    return options[value] if isinstance(options, dict) else value
