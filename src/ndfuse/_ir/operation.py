"""Operations: what a node does, apart from its operands and numbers. Equal ones are one object, with one number."""

from __future__ import annotations

from itertools import count
from math import prod
from typing import Any

from ndfuse._core import intrinsics
from ndfuse._core.dtypes import DType
from ndfuse._core.layout import Layout
from ndfuse._core.memo import Memo
from ndfuse._core.shapes import Shape
from ndfuse._ir.primitive import Composite, Library, Primitive

_KNOWN = Memo(4096)
_next_number = count().__next__
WITH_FUNCTIONS = (Library, Composite)  # the primitives whose parameters may be functions, and lead anywhere


def _stands_for_steps() -> None:
    raise RuntimeError("a remembered call has no value of its own; it must be expanded into its steps")


# The primitive of a node that stands for several. Its parameters are the values of their constants.
CALL = Primitive("call", _stands_for_steps)


class Operation:
    """A primitive with its parameters and the types of its operands, or else a list of such `steps`.

    A step is an operation and its operands, which are variables: first the call's inputs, then its `numbers`, then
    the results of earlier steps. The last step gives the result. If the steps are the parts of composites, which a
    transform must see whole, the `params` are the call as a `Function`, and the variables that are its arguments.

    `extent` is the most elements that a step touches, `work` their total, and `length` the number of steps.
    """

    __slots__ = (
        "dtype",
        "extent",
        "length",
        "number",
        "numbers",
        "params",
        "primitive",
        "shape",
        "size",
        "stepping",
        "steps",
        "work",
    )

    def __init__(self, primitive: Primitive, params: tuple[Any, ...], shape: Shape, dtype: DType, extent: int) -> None:
        self.number: int = _next_number()
        self.primitive, self.params, self.shape, self.dtype = primitive, params, shape, dtype
        self.size: int = prod(shape)
        self.extent, self.length = float(extent), 1
        self.work = self.extent / 4 if primitive.name == "view" else self.extent  # NumPy is slower on strides
        self.numbers: tuple[DType, ...] = ()
        self.steps: tuple[tuple[Operation, tuple[int, ...]], ...] = ()
        self.stepping: Any = None  # how NumPy runs it, once that is known


def extent_of(primitive: Primitive, inputs: tuple[Any, ...], size: int) -> int:
    """How many elements a primitive touches. A read or write of a region leaves the rest of its base alone."""
    name = primitive.name
    if name == "view" or name == "gather":
        return size
    if inputs and (name == "update" or name == "scatter"):
        return int(inputs[1].size)
    for x in inputs:
        if x.size > size:
            size = x.size
    return size


def _leave_to_counting(parts: tuple[Any, ...]) -> None:
    """Lengths that never return bring hundreds of operations each, which would keep the garbage collector busy."""
    for part in parts:
        intrinsics.untracked(part)


def primitive_operation(
    primitive: Primitive, params: tuple[Any, ...], inputs: tuple[Any, ...], spec: tuple[Shape, DType] | None
) -> Operation:
    """Without the result's `spec` the primitive's rule finds it, but only for an operation that is new."""
    parts: list[Any] = [primitive, params, None if inputs else spec]
    for x in inputs:
        parts.append(x.shape)
        parts.append(x.dtype)
    key = tuple(parts)
    operation: Operation | None = _KNOWN.get(key)
    if operation is None:
        shape, dtype = spec or primitive.infer(inputs, params)
        operation = Operation(primitive, params, shape, dtype, extent_of(primitive, inputs, prod(shape)))
        if isinstance(primitive, Library):  # fusing saves none of it
            operation.work = min(operation.work, float(operation.size))
        if not params or not isinstance(primitive, WITH_FUNCTIONS):
            _leave_to_counting((operation, key, params, *[x for x in params if type(x) is Layout]))
        _KNOWN.put(key, operation)
    return operation


def call_operation(
    numbers: tuple[DType, ...], steps: tuple[tuple[Operation, tuple[int, ...]], ...], params: tuple[Any, ...]
) -> Operation:
    operation: Operation | None = _KNOWN.get((numbers, steps, params))
    if operation is None:
        parts = [step[0] for step in steps]
        operation = Operation(CALL, params, parts[-1].shape, parts[-1].dtype, 0)
        operation.numbers, operation.steps, operation.length = numbers, steps, len(steps)
        operation.extent, operation.work = max([x.extent for x in parts]), sum([x.work for x in parts])
        key = numbers, steps, params
        _leave_to_counting((operation, key, steps, *steps))
        _KNOWN.put(key, operation)
    return operation
