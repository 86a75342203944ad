"""Primitives that the compiler and the runtime supply themselves."""

from __future__ import annotations

from math import prod

import numpy as np

from ndfuse._core.dtypes import INT64
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.primitive import Composite, Elementwise, Primitive, Structural
from ndfuse._ir.rules import chain


class SpentError(RuntimeError):
    """It is our mistake, unless another thread has just written to the array that held the node."""


def _has_no_value() -> None:
    raise SpentError("a value was read after its memory was reused; whatever kept its node did not hold it")


INPUT = Primitive("input", _has_no_value, cost=2)
PLACEHOLDER = Primitive("placeholder", _has_no_value)  # an argument of a function that is being traced
CONSTANT = Primitive("constant", lambda value: value, cost=0)

# The position of each element in C order.
IOTA = Structural(
    "iota", lambda shape: np.arange(prod(shape), dtype=INT64).reshape(shape), lambda shape: (shape, INT64)
)

# One result of a library call that has several.
PART = Structural("part", lambda parts, number, *spec: parts[number], lambda call, number, shape, dtype: (shape, dtype))

# The operand itself. Programs drop it, unless it is a result.
ALIAS = Elementwise("alias", lambda x: x, lambda b, x: x, cost=0, derivatives=(chain.one,))

# The operand itself, which differentiation takes to be a constant.
STOP_GRADIENT = Composite(
    "stop_gradient", lambda x: (x,), batch=lambda inputs, batched, size: (nodes.stop_gradient(inputs[0]),)
)

# The first operand, with the derivative of the second, which is another formula for the same value.
SURROGATE = Composite(
    "surrogate",
    lambda value, other: (value,),
    jvp=lambda out, inputs, tangents: (tangents[1],),
    vjp=lambda out, inputs, cotangents, wanted: (None, cotangents[0]),
    batch=lambda inputs, batched, size: (nodes.surrogate(*nodes.stacked(inputs, batched, size)),),
)

# Never evaluated. Such a node reads its operands, which keeps their memory from being reused.
KEEP = Primitive("keep", _has_no_value)
