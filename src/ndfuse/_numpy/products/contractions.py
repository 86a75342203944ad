"""`einsum`: a sum of products over labelled axes, taken two operands at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import with_layout
from ndfuse._array.gate import is_small
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError, MismatchError, translated
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import deliver
from ndfuse._numpy.products.pairwise import aligned, contract
from ndfuse._numpy.products.products import product_dtype
from ndfuse._numpy.products.subscripts import Equation, parse, split_arguments

__all__ = ["einsum", "einsum_path"]

# NumPy's loop stores nothing, so it stays quicker than a launch for this many times the terms of small work.
_SMALL_TERMS = 8


class _Factor(NamedTuple):
    array: Array
    labels: Sequence[int]


def einsum(
    *operands: Any, out: Any = None, dtype: Any = None, order: str = "K", casting: str = "safe", optimize: Any = False
) -> Array:
    """The sum of products that the subscripts describe. One operand with nothing to sum gives a view.

    The operands are always paired in a cheap order, unless `optimize` is a path from `einsum_path`.
    """
    subscripts, given = split_arguments(operands)
    arrays = [operand(x) for x in given]
    equation, path = parse(subscripts, tuple([x.shape for x in arrays])), _given_path(optimize, len(arrays))
    is_view = len(arrays) == 1 and len(equation.output) == len(equation.extents)
    if order in ("A", "a"):
        order = "F" if all(x.flags.f_contiguous for x in arrays) else "C"
    if out is None and dtype is None and order in ("K", "k") and casting == "safe":
        if is_view and equation.output:
            return with_layout(arrays[0], aligned(arrays[0], equation.inputs[0], equation.output))
        if is_small(equation.terms / _SMALL_TERMS):
            return _small_einsum(subscripts, *arrays)
    typed = [*arrays, operand(out)] if isinstance(out, Array | np.ndarray) and dtype is None else arrays
    common = product_dtype(typed, dtype, casting, "einsum")
    result = _evaluate(equation, arrays, common, path)
    return deliver(astype(result, common, order, copy=False), out, "einsum", casting)


@gated(np.einsum)
def _small_einsum(subscripts: str, *arrays: Array) -> Array:
    equation = parse(subscripts, tuple([x.shape for x in arrays]))
    return _evaluate(equation, arrays, product_dtype(arrays, None, "same_kind", "einsum"), [])


def einsum_path(*operands: Any, optimize: Any = "greedy") -> tuple[list[Any], str]:
    """NumPy's order of contraction for operands of these shapes, and its report. Nothing is evaluated."""
    subscripts, given = split_arguments(operands)
    stand_ins = [np.broadcast_to(0.0, operand(x).shape) for x in given]
    try:
        return np.einsum_path(subscripts, *stand_ins, optimize=optimize)
    except (TypeError, ValueError) as error:
        raise translated(error, "einsum_path") from None


def _given_path(optimize: Any, count: int) -> Sequence[Sequence[int]]:
    """The steps that `optimize` lists: each takes some operands out, and puts their product last."""
    match optimize:
        case None | False | True | "greedy" | "optimal" | ["greedy" | "optimal", int() | float()]:
            return []
        case ["einsum_path", *steps]:
            for step in steps:
                if not step or len(set(step).intersection(range(count))) != len(step):
                    raise ArgumentError(f"einsum: the step {step} of the path does not pick among {count} operands")
                count -= len(step) - 1
            if count != 1:
                raise MismatchError(f"einsum: the path {steps} leaves {count} operands, and must leave one")
            return steps
    raise ArgumentError(f"einsum: optimize must be a bool, 'greedy', 'optimal' or a path, not {optimize!r}")


def _evaluate(equation: Equation, arrays: Sequence[Array], dtype: DType, path: Sequence[Sequence[int]]) -> Array:
    factors = [_Factor(x, labels) for x, labels in zip(arrays, equation.inputs, strict=True)]
    for step in path:
        chosen, factors = [factors[k] for k in step], _without(factors, step)
        factors.append(_combine(chosen, _needed(factors, equation.output), equation, dtype))
    result, labels = _combine(factors, equation.output, equation, dtype)
    if not equation.output:
        return result[()]
    return with_layout(result, aligned(result, labels, equation.output))


def _without(factors: Sequence[_Factor], positions: Collection[int]) -> list[_Factor]:
    return [factor for k, factor in enumerate(factors) if k not in positions]


def _needed(others: Sequence[_Factor], kept: Collection[int]) -> set[int]:
    return {*kept, *(label for factor in others for label in factor.labels)}


def _combine(factors: list[_Factor], kept: Collection[int], equation: Equation, dtype: DType) -> _Factor:
    """The product of factors, summed over each label that is not kept as soon as no other factor has it."""
    factors = [_summed(x, _needed(_without(factors, [k]), kept), dtype) for k, x in enumerate(factors)]

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        left, right = (set(factors[k].labels) for k in pair)
        remaining = (left | right) & _needed(_without(factors, pair), kept)
        size, work = (prod(equation.extents[label] for label in labels) for labels in (remaining, left | right))
        return left.isdisjoint(right), size - sum(factors[k].array.size for k in pair), work

    while len(factors) > 1:
        pair = min(combinations(range(len(factors)), 2), key=cost) if len(factors) > 2 else (0, 1)
        (x, left), (y, right), factors = factors[pair[0]], factors[pair[1]], _without(factors, pair)
        needed = _needed(factors, kept)
        labels = [label for label in dict.fromkeys([*equation.output, *left, *right]) if label in needed]
        labels = [label for label in labels if label in left or label in right]
        if not needed.issuperset(left):
            labels.sort(key=lambda label: (label not in left, label not in right))
        factors.append(_Factor(contract(x, left, y, right, labels, dtype, "einsum"), labels))
    return factors[0]


def _summed(factor: _Factor, needed: Collection[int], dtype: DType) -> _Factor:
    """A factor with each label once, and only those that are needed."""
    x, labels = factor.array, list(dict.fromkeys(factor.labels))
    if len(labels) < x.ndim:
        x = with_layout(x, aligned(x, factor.labels, labels))
    axes = tuple(k for k, label in enumerate(labels) if label not in needed)
    if axes:
        x = ops.sum(x, axes, dtype)
    return _Factor(x, [label for label in labels if label in needed])
