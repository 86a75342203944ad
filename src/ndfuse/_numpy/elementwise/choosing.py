"""Each element from one of several alternatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.dtypes import BOOL, DType
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._ir.nodes import MAX_FUSED_PARTS
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import asarray, astype, operand
from ndfuse._numpy.elementwise.broadcasting import common_dtype, deliver, weak_or_array, wrapped
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._numpy.indexing.positions import as_indices, confined
from ndfuse._numpy.indexing.selection import lane_key

__all__ = ["choose", "piecewise", "select"]


def _in_common_dtype(choices: Any, number: Callable[[Any, DType], Any]) -> list[Array]:
    operands = [weak_or_array(choice) for choice in choices]
    dtype = common_dtype(operands)
    return [
        astype(x, dtype, copy=False) if isinstance(x, Array) else asarray(number(x, dtype), dtype)[()] for x in operands
    ]


def _first_that_holds(conditions: Sequence[Array], choices: Sequence[Array], default: Array) -> Array:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = ops.where(condition, choice, default)
    return default


@gated(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Array:
    """Each element from the choice that `a` numbers there. `mode` may also be "wrap" or "clip"."""
    if not len(choices):
        raise ArgumentError("choose: there must be at least one choice")
    numbers = confined(as_indices(a, "choose"), len(choices), mode, "choose")
    options = _in_common_dtype(choices, wrapped)
    shape = shapes.broadcast([x.shape for x in options], "choose")
    ndim = len(shapes.broadcast([shape, numbers.shape], "choose"))
    if len(options) <= MAX_FUSED_PARTS:
        result = _first_that_holds([numbers == k for k in range(len(options))], options, options[0])
    else:
        table = ops.stack([ops.broadcast_to(x, (1,) * (ndim - len(shape)) + shape) for x in options])
        result = take_found(table, lane_key(table, numbers[(None,) * (table.ndim - numbers.ndim)], 0, "choose"))[0]
    return deliver(result if ndim else result[()], out, "choose", "unsafe")


@gated(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    """Each element from the choice of the first condition that holds there, or else from the default."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(
            f"select: there are {len(condlist)} conditions and {len(choicelist)} choices, "
            "but there must be as many of each, and at least one"
        )
    conditions = [operand(condition) for condition in condlist]
    for number, condition in enumerate(conditions):
        if condition.dtype != BOOL:
            raise DTypeError(f"select: condition {number} must be boolean, not {condition.dtype}")
    *choices, otherwise = _in_common_dtype([*choicelist, default], astype)  # an integer that does not fit wraps
    return asarray(_first_that_holds(conditions, choices, otherwise))


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    """Each function or number applied to the elements where its condition holds. One more is for all the rest."""
    x = asarray(x)
    is_list = isinstance(condlist, list | tuple) or operand(condlist).ndim > 0
    is_one = not is_list or (x.ndim > 0 and not operand(condlist[0]).ndim)
    conditions = [asarray(condition, BOOL) for condition in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~ops.any(ops.stack(conditions), 0))
    elif len(funclist) != len(conditions):
        count = len(conditions)
        raise ArgumentError(f"piecewise: {count} conditions need {count} or {count + 1} functions, not {len(funclist)}")
    result = ops.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (part := x[condition]).size:
            result[condition] = piece(part, *args, **kw)
    return result
