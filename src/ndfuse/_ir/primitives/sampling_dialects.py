"""One vocabulary for samplers, spoken over Python numbers, NumPy arrays and a kernel's values.

A sampler is written once, and so draws the same numbers in all three. A dialect has NumPy's `where`, `fmax`, `fmin`,
`sqrt`, `floor`, `abs`, `log`, `log1p` and `exp`, none of which raises, and also:

- `uniform(word)` and `normal(word)`, as the primitives of those names give them in float64;
- `repeat(step, state, fixed)`: run `again, *state = step(dialect, *state, *fixed)` once, and on while `again` holds;
- `either(condition, first, second, *operands)`: `first(dialect, *operands)` where it holds, and `second` elsewhere.

In a kernel, a step or a branch also runs on lanes that did not ask for it, so it must end for any operands.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from ndfuse._core.dtypes import BOOL, FLOAT64, HostArray
from ndfuse._core.loading import imported
from ndfuse._core.mode import silently
from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.primitives.random import NORMAL, UNIFORM, centred
from ndfuse._ir.vmath import exponential, logarithm

Dialect: TypeAlias = SimpleNamespace
Rule: TypeAlias = Callable[..., Any]


@cache
def _standard_normal() -> Any:
    return imported("statistics").NormalDist()


def _total(quick: Rule, complete: np.ufunc) -> Rule:
    """Python's function, with NumPy's infinities and NaNs where it would raise."""

    def function(*operands: float) -> Any:
        try:
            return quick(*operands)
        except (ArithmeticError, ValueError):
            return float(silently(complete, *operands))

    return function


def _uniform_number(word: int) -> float:
    return (word >> 11) * 2.0**-53


def _normal_number(word: int) -> float:
    x = centred(_uniform_number(word))
    return math.copysign(_standard_normal().inv_cdf((1 - abs(x)) / 2), x)


def _repeat_numbers(step: Rule, state: Sequence[Any], fixed: Sequence[Any]) -> Sequence[Any]:
    again = True
    while again:
        again, *state = step(NUMBERS, *state, *fixed)
    return state


# It has a few more of NumPy's functions, for the closed forms of `ndfuse.random`.
NUMBERS: Dialect = Dialect(
    where=lambda condition, x, y: x if condition else y,
    fmax=lambda x, limit: x if x > limit else limit,
    fmin=lambda x, limit: x if x < limit else limit,
    abs=abs,
    copysign=math.copysign,
    tan=math.tan,
    sqrt=_total(math.sqrt, np.sqrt),
    floor=_total(math.floor, np.floor),
    log=_total(math.log, np.log),
    log1p=_total(math.log1p, np.log1p),
    exp=_total(math.exp, np.exp),
    expm1=_total(math.expm1, np.expm1),
    power=_total(math.pow, np.power),
    divide=_total(operator.truediv, np.divide),
    uniform=_uniform_number,
    normal=_normal_number,
    repeat=_repeat_numbers,
    either=lambda condition, first, second, *operands: (first if condition else second)(NUMBERS, *operands),
)


def _chosen(operands: Sequence[Any], positions: HostArray) -> list[Any]:
    return [x[positions] if np.ndim(x) else x for x in operands]


def _repeat_arrays(step: Rule, state: Sequence[Any], fixed: Sequence[Any]) -> list[HostArray]:
    again, *state = step(ARRAYS, *state, *fixed)
    results = [np.full(again.shape, x) for x in state]
    (positions,) = again.nonzero()
    while positions.size:
        again, *state = step(ARRAYS, *_chosen((*results, *fixed), positions))
        for result, x in zip(results, state, strict=True):
            result[positions] = x
        positions = positions[again]
    return results


def _either_arrays(condition: HostArray, first: Rule, second: Rule, *operands: Any) -> Any:
    if not np.ndim(condition):
        return (first if condition else second)(ARRAYS, *operands)
    result = np.empty(condition.shape)
    for rule, mask in ((first, condition), (second, ~condition)):
        if mask.any():
            result[mask] = rule(ARRAYS, *_chosen(operands, mask))
    return result


# The words are 1-d. Each other operand has their length or is a scalar.
ARRAYS: Dialect = Dialect(
    **{name: getattr(np, name) for name in ("where", "fmax", "fmin", "sqrt", "floor", "abs", "log", "log1p", "exp")},
    uniform=partial(UNIFORM.reference, dtype=FLOAT64),
    normal=partial(NORMAL.reference, dtype=FLOAT64),
    repeat=_repeat_arrays,
    either=_either_arrays,
)


def kernel_dialect(b: Builder) -> Dialect:
    def repeat(step: Rule, state: Sequence[Value | float], fixed: Sequence[Value]) -> Values:
        start = [b.constant(True, BOOL), *(x if isinstance(x, Value) else b.constant(x, FLOAT64) for x in state)]
        return b.loop(start, lambda again, *_: again, lambda _, *state: step(dialect, *state, *fixed))[1:]

    def either(condition: Value, first: Rule, second: Rule, *operands: Value) -> Value:
        def run(rule: Rule, wanted: Value, otherwise: Value) -> Value:  # a loop of one turn, if any lane wants it
            done = b.constant(False, BOOL)
            return b.loop((wanted, otherwise), lambda wanted, _: wanted, lambda *_: (done, rule(dialect, *operands)))[1]

        return run(second, ~condition, run(first, condition, b.constant(0, FLOAT64)))

    dialect = Dialect(
        where=b.select,
        fmax=b.max,
        fmin=b.min,
        sqrt=b.sqrt,
        floor=b.floor,
        abs=b.abs,
        log=partial(logarithm.log, b),
        log1p=partial(logarithm.log1p, b),
        exp=partial(exponential.exp, b),
        uniform=partial(UNIFORM.lower, b, dtype=FLOAT64),
        normal=partial(NORMAL.lower, b, dtype=FLOAT64),
        repeat=repeat,
        either=either,
    )
    return dialect
