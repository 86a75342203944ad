"""Operations: what a node does, apart from its operands and numbers. Equal ones are one object, with one number."""

from __future__ import annotations

from itertools import count
from math import prod
from typing import Any

from ndfuse._core import intrinsics
from ndfuse._core.collector import leave_to_counting
from ndfuse._core.dtypes import DType
from ndfuse._core.layout import Layout
from ndfuse._core.memo import Memo
from ndfuse._core.shapes import Shape
from ndfuse._core.varying import typical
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

    A primitive has `touched` so many elements. `extent` is the most elements that a step touches, `work` their total,
    and `length` the number of steps.
    """

    __slots__ = (
        "dtype",
        "extent",
        "length",
        "lengths",
        "number",
        "numbers",
        "outline",
        "params",
        "primitive",
        "shape",
        "size",
        "stepping",
        "steps",
        "touched",
        "work",
    )

    def __init__(
        self,
        primitive: Primitive,
        params: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        touched: int,
        numbers: tuple[DType, ...] = (),
        steps: tuple[tuple[Operation, tuple[int, ...]], ...] = (),
    ) -> None:
        self.number: int = _next_number()
        self.primitive, self.params, self.shape, self.dtype = primitive, params, shape, dtype
        self.touched, self.numbers, self.steps = touched, numbers, steps
        self.size: int = prod(shape)
        self.extent = self.work = weight_of(touched)
        self.length = len(steps) or 1
        for step in steps:
            part = step[0]
            self.extent, self.work = max(self.extent, part.extent), self.work + part.work
        if primitive.name == "view":  # NumPy is slower on strides
            self.work /= 4
        elif isinstance(primitive, Library):  # fusing saves none of it
            self.work = min(self.work, weight_of(self.size))
        if not params or not isinstance(primitive, WITH_FUNCTIONS):
            leave_to_counting((self, params, steps, *steps, *[x for x in params if type(x) is Layout]))
        self.stepping: Any = None  # how NumPy runs it, once that is known
        self.outline = 0  # it and `lengths` are for `families.outline_of`
        self.lengths: tuple[int, ...] = ()


def extent_of(primitive: Primitive, inputs: tuple[Any, ...], size: int) -> int:
    """How many elements a primitive touches. A read or write of a region leaves the rest of its base alone."""
    name = primitive.name
    if name == "view" or name == "gather":
        return size
    if inputs and (name == "update" or name == "scatter"):
        return inputs[1].size  # type: ignore[no-any-return]
    for x in inputs:
        if x.size > size:
            size = x.size
    return size


def weight_of(elements: Any) -> float:
    """A count of elements, for choices of speed."""
    return float(elements if type(elements) is int else typical(elements))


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
        if not intrinsics.is_tracked(operation):
            intrinsics.untracked(key)
        _KNOWN.put(key, operation)
    return operation


def call_operation(
    numbers: tuple[DType, ...], steps: tuple[tuple[Operation, tuple[int, ...]], ...], params: tuple[Any, ...]
) -> Operation:
    key = intrinsics.untracked((numbers, steps, params))
    operation: Operation | None = _KNOWN.get(key)
    if operation is None:
        last = steps[-1][0]
        operation = Operation(CALL, params, last.shape, last.dtype, 0, numbers, steps)
        _KNOWN.put(key, operation)
    return operation
