"""Sums, extremes, means and matrix products. Each reads its lazy operands in the same pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ndfuse._core.dtypes import COMPLEX128, FLOAT64, INT64, UINT64, DType
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY
from ndfuse._ir.primitives.reduction import IDENTITIES
from ndfuse._transforms.loops.code import Int, is_number
from ndfuse._transforms.loops.elementwise import apply, formula, mapped
from ndfuse._transforms.loops.kernels import MASKED, PRODUCT
from ndfuse._transforms.loops.libraries import multiply_into
from ndfuse._transforms.loops.numbers import constant, integer
from ndfuse._transforms.loops.storing import (
    cast,
    converted,
    count_of,
    dense_strides,
    empty,
    kernel,
    positions,
    same_extent,
    stored,
)
from ndfuse._transforms.loops.values import Elements, Mapped, Number, Selected, View, rearranged
from ndfuse._transforms.loops.writer import NotNative, Writer

BLAS_FROM = 1 << 11  # multiply-adds. Fewer are done before a call of BLAS has started


def _with_folded_axes(result: Any, x: Elements, axes: Sequence[int], shape: Sequence[Int] | None = None) -> Any:
    """A fold of `x` with these axes put back, broadcast to a shape if that is given."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return rearranged(result, [kept.index(axis) if axis in kept else None for axis in range(x.ndim)], shape)


def _fold_into(w: Writer, target: View, x: Elements, axes: Sequence[int], combiner: Elementwise) -> None:
    kernel(w, x).fold(_with_folded_axes(target, x, axes, x.shape), x, axes, combiner)


def fold(w: Writer, x: Any, combiner: Elementwise, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Any:
    if isinstance(x, Selected) and not keepdims:
        if combiner in (MAXIMUM, MINIMUM):
            w.code.check(count_of(w, x.mask) > 0)
        other = constant(w.code, x.dtype.type(IDENTITIES[combiner](x.dtype)))
        terms = apply(w, "where", [replace(x.mask, origin=x.origin), x.source, other])
        return fold(w, replace(terms, name=MASKED), combiner)
    x = stored(w, x) if isinstance(x, Selected) else x
    if w.code.is_taping and combiner in (MAXIMUM, MINIMUM) and x.dtype == FLOAT64:
        return _taped_extreme(w, stored(w, x), combiner, axes, keepdims)
    return _folded(w, x, combiner, axes, keepdims)


def _taped_extreme(w: Writer, x: View, combiner: Elementwise, axes: Sequence[int] | None, keepdims: bool) -> Any:
    """Elements that tie share the derivative equally, as they do in the graph."""
    plain = mapped(w, "plain", lambda code, xs: code.without_derivative(xs[0]), [x], FLOAT64, x.origin)
    best = _folded(w, plain, combiner, axes, keepdims)
    is_best = apply(w, "equal", [x, best if keepdims or axes is None else _with_folded_axes(best, x, axes)])
    total = fold(w, apply(w, "where", [is_best, x, constant(w.code, 0.0)]), ADD, axes, keepdims=keepdims)
    share = apply(w, "divide", [total, fold(w, cast(is_best, FLOAT64), ADD, axes, keepdims=keepdims)])
    pair = [y.value if isinstance(y, Number) else y for y in (best, share)]
    return mapped(w, "like", lambda code, xs: code.with_derivative_of(*xs), pair, FLOAT64, x.origin)


def _folded(w: Writer, x: Any, combiner: Elementwise, axes: Sequence[int] | None, keepdims: bool) -> Any:
    axes = range(x.ndim) if axes is None else axes
    for axis in axes if combiner in (MAXIMUM, MINIMUM) else ():
        w.code.check(w.code.is_less(0, x.shape[axis]))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if not kept and not keepdims:
        return Number(kernel(w, x).fold_all(x, combiner), x.origin)
    order = [kept.index(axis) for axis in x.order if axis in kept]
    target = empty(w, x.dtype, [x.shape[axis] for axis in kept], x.origin, order)
    _fold_into(w, target, x, axes, combiner)
    return _with_folded_axes(target, x, axes) if keepdims else target


def total_dtype(dtype: DType) -> DType:
    return INT64 if dtype.kind in "bi" else UINT64 if dtype.kind == "u" else dtype


def mean(w: Writer, x: Any, axes: Sequence[int] | None, *, keepdims: bool, fewer: Int = 0) -> Any:
    """The sum over the count less `fewer`. With no elements NumPy warns, so Python takes over."""
    code, x = w.code, x if x.dtype.kind in "fc" else cast(x, FLOAT64)
    if isinstance(x, Selected) and not keepdims and x.dtype.kind == "f" and not code.is_taping:
        # The count rides along as an imaginary part, so that one pass finds both.
        pairs = mapped(
            w,
            "counted",
            lambda code, xs: code.complex(xs[0], code.constant(1, FLOAT64)),
            [cast(x, FLOAT64)],
            COMPLEX128,
            x.origin,
        )
        total, count = code.parts(fold(w, pairs, ADD).value)
        code.check(count > 0)
        return Number(converted(code, total / count, x.dtype), x.origin)
    x = stored(w, x) if isinstance(x, Selected) else x
    number = code.subtract(code.size([n for k, n in enumerate(x.shape) if axes is None or k in axes]), fewer)
    code.check(code.is_less(0, number))
    return apply(w, "divide", [fold(w, x, ADD, axes, keepdims=keepdims), integer(code, number)])


def variance(w: Writer, x: Any, axes: Sequence[int] | None, fewer: Int, *, keepdims: bool) -> Any:
    if x.dtype.kind == "c":
        raise NotNative
    x = stored(w, x)
    deviations = apply(w, "subtract", [x, mean(w, x, axes, keepdims=axes is not None)])
    return mean(w, apply(w, "square", [deviations]), axes, keepdims=keepdims, fewer=fewer)


def position_of(w: Writer, x: Any, combiner: Elementwise, axis: int | None) -> Any:
    """`argmax` or `argmin`: the first position that has the extreme, or NaN."""
    if x.dtype.kind == "c":
        raise NotNative
    code, x = w.code, stored(w, x)
    axes = None if axis is None else [axis]
    strides = dense_strides(code, x.shape, range(x.ndim)) if axis is None else [int(k == axis) for k in range(x.ndim)]
    best = fold(w, x, combiner, axes, keepdims=x.ndim > 1 and axis is not None)
    is_best = apply(w, "logical_or", [apply(w, "equal", [x, best]), apply(w, "not_equal", [x, x])])
    found = apply(w, "where", [is_best, positions(x.shape, strides, x.origin), integer(code, (1 << 63) - 1)])
    return fold(w, found, MINIMUM, axes)


def _products(w: Writer, x: Elements, y: Elements) -> Mapped:
    dtype = np.result_type(x.dtype, y.dtype)
    rule = formula("multiply", (dtype, dtype))
    products: Mapped = mapped(w, PRODUCT, rule, [cast(x, dtype), cast(y, dtype)], dtype, max(x.origin, y.origin))
    return products


def matmul(w: Writer, x: Any, y: Any) -> Any:
    if not all(isinstance(z, Elements | Selected) for z in (x, y)):
        raise NotNative
    x, y = (stored(w, z) if isinstance(z, Selected) else z for z in (x, y))
    if max(x.ndim, y.ndim) > 2:
        raise NotNative
    code, axis = w.code, x.ndim - 1
    same_extent(code, x.shape[-1], y.shape[0])
    are_matrices = all(z.ndim == 2 for z in (x, y)) and not is_number(x.shape[0], 1) and not is_number(y.shape[1], 1)
    if are_matrices:
        x, y = (stored(w, cast(z, np.result_type(x.dtype, y.dtype))) for z in (x, y))
    terms = _products(w, rearranged(x, [*range(x.ndim), *[None] * (y.ndim - 1)]), y)
    if not are_matrices:
        return fold(w, terms, ADD, [axis])
    target = empty(w, terms.dtype, (x.shape[0], y.shape[1]), terms.origin)
    is_small = terms.dtype.kind not in "fc" or code.is_taping or code.is_less(code.size(terms.shape), BLAS_FROM)
    with code.when(is_small):
        _fold_into(w, target, terms, [axis], ADD)
    if is_small is not True:
        with code.when(code.negation(is_small)):
            multiply_into(w, target, x, y)
    return target


COMBINERS = {"sum": ADD, "prod": MULTIPLY, "max": MAXIMUM, "min": MINIMUM, "amax": MAXIMUM, "amin": MINIMUM}
