"""The operations of the file format: the names of their parameters, and the operands that each may take.

Primitives trust their callers, and kernels check no address. So a rule here must refuse whatever the library's own
functions would never bind. Files depend on these names: add to them, and never rename or remove one.
"""

from __future__ import annotations

from collections.abc import Callable
from inspect import getfullargspec
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, HALF, INT32, INT64, UINT64, DType
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import MAX_SIZE, Shape
from ndfuse._ir.function import Function, Step
from ndfuse._ir.primitive import PRIMITIVES, Primitive, Spec
from ndfuse._ir.primitives.arithmetic import FMAX, FMIN
from ndfuse._ir.primitives.convolution import FILTERS, IMAGES, MAPS, Geometry, operand_roles, result_shape
from ndfuse._ir.primitives.movement import is_box
from ndfuse._ir.primitives.reduction import IDENTITIES

Rule = TypeVar("Rule", bound=Callable[..., bool])

# The operations that only guide transforms, and which operand is their result.
MARKS = {"stop_gradient": 0, "barrier": 0, "surrogate": 0, "pseudo_inverse": 1}

MAX_CONVOLVED_AXES = 3

_FLAG = Spec((), BOOL)
_LAPACK = (FLOAT32, FLOAT64, *dtypes.COMPLEX)


class Signature(NamedTuple):
    """`accepts` takes a `Spec` for each operand, and the parameters as keywords, which are in the primitive's order."""

    accepts: Callable[..., bool]
    parameters: tuple[str, ...]
    several: bool

    def holds(self, operands: list[Spec], params: tuple[Any, ...]) -> bool:
        try:
            return self.accepts(*operands, **dict(zip(self.parameters, params, strict=True)))
        except TypeError:  # the number of operands is wrong
            return False


SIGNATURES: dict[str, Signature] = {}


def named_parameters(step: Step) -> dict[str, Any]:
    """Those of an operation that no file can hold are named by position."""
    signature = SIGNATURES.get(step.primitive.name)
    names = signature.parameters if signature else [f"p{k}" for k in range(len(step.params))]
    return dict(zip(names, step.params, strict=True))


def _operation(names: str, *, several: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        SIGNATURES.update(
            dict.fromkeys(names.split(), Signature(rule, tuple(getfullargspec(rule).kwonlyargs), several))
        )
        return rule

    return register


def _same(*values: object) -> bool:
    return len(set(values)) == 1


# Elementwise


def _aligned(*operands: Spec) -> bool:
    return len({x.shape for x in operands} - {()}) <= 1


def _alike(count: int, kinds: str, names: str) -> None:
    """Operations on so many operands of one dtype, which is of one of these kinds."""

    @_operation(names)
    def accepts(*operands: Spec) -> bool:
        uniform = len(operands) == count and _same(*(x.dtype for x in operands))
        return uniform and dtypes.kind(operands[0].dtype) in kinds and _aligned(*operands)


_alike(1, "biufc", "alias absolute conjugate real imag isnan isinf isfinite")
_alike(1, "biuf", "floor ceil trunc")
_alike(1, "biu", "invert")
_alike(1, "iufc", "negative sign")
_alike(1, "iu", "bitwise_count")
_alike(1, "fc", "sqrt rint exp exp2 expm1 log log2 log10 log1p")
_alike(1, "fc", "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh")
_alike(1, "f", "signbit cbrt erf erfc erfinv expit gamma gammaln")
_alike(2, "biufc", "add multiply maximum minimum fmax fmin")
_alike(2, "biu", "bitwise_and bitwise_or bitwise_xor")
_alike(2, "iufc", "subtract power")
_alike(2, "iuf", "floor_divide remainder fmod")
_alike(2, "iu", "left_shift right_shift gcd")
_alike(2, "fc", "divide scale")
_alike(2, "f", "copysign hypot arctan2 logaddexp logaddexp2")


def _exactly(names: str, *wanted: DType) -> None:
    @_operation(names)
    def accepts(*operands: Spec) -> bool:
        return tuple(x.dtype for x in operands) == wanted and _aligned(*operands)


_exactly("philox bounded", UINT64, UINT64)
_exactly("widely_bounded", UINT64, UINT64, UINT64)
_exactly("standard_gamma log_standard_gamma poisson", UINT64, FLOAT64)
_exactly("binomial", UINT64, FLOAT64, FLOAT64)


@_operation("uniform")
def _uniform(word: Spec, *, dtype: DType) -> bool:
    return word.dtype == UINT64 and dtypes.is_floating(dtype)


@_operation("normal")
def _normal(word: Spec, *, dtype: DType) -> bool:
    return word.dtype == UINT64 and dtype in (FLOAT32, FLOAT64)


@_operation("equal not_equal less less_equal greater greater_equal")
def _comparison(x: Spec, y: Spec) -> bool:
    return (x.dtype == y.dtype or {x.dtype, y.dtype} == {INT64, UINT64}) and _aligned(x, y)


@_operation("where")
def _where(condition: Spec, x: Spec, y: Spec) -> bool:
    return condition.dtype == BOOL and x.dtype == y.dtype and _aligned(condition, x, y)


@_operation("ldexp")
def _ldexp(x: Spec, exponent: Spec) -> bool:
    return dtypes.is_floating(x.dtype) and exponent.dtype in (INT32, INT64) and _aligned(x, exponent)


@_operation("complex")
def _complex(real: Spec, imag: Spec) -> bool:
    return real.dtype == imag.dtype and real.dtype in (FLOAT32, FLOAT64) and _aligned(real, imag)


@_operation("cast")
def _cast(x: Spec, *, dtype: DType) -> bool:
    return True


@_operation("bitcast")
def _bitcast(x: Spec, *, dtype: DType) -> bool:
    return x.dtype.itemsize == dtype.itemsize and all(d.kind in "iuf" and d not in HALF for d in (x.dtype, dtype))


@_operation("reinterpret")
def _reinterpret(x: Spec, *, dtype: DType) -> bool:
    return prod(x.shape) * x.dtype.itemsize % dtype.itemsize == 0


# Movement


def _inside(layout: Layout, base: Spec) -> bool:
    low, high = layout.span
    return layout.size > 0 and low >= 0 and high < prod(base.shape)


@_operation("iota")
def _iota(*, shape: Shape) -> bool:
    return True


@_operation("view")
def _view(x: Spec, *, layout: Layout) -> bool:
    return _inside(layout, x) or not (layout.size or x.shape or layout.offset or any(layout.strides))


@_operation("roll")
def _roll(x: Spec, *, axis: int, shift: int) -> bool:
    return axis < len(x.shape) and shift <= x.shape[axis]


@_operation("wrap")
def _wrap(x: Spec, *, axis: int, before: int, after: int) -> bool:
    return axis < len(x.shape) and max(before, after) <= x.shape[axis]


@_operation("concat concat_many")
def _concat(*parts: Spec, axis: int) -> bool:
    filled = all(axis < len(x.shape) and x.shape[axis] for x in parts)
    return filled and _same(*((x.dtype, x.shape[:axis], x.shape[axis + 1 :]) for x in parts))


@_operation("update")
def _update(base: Spec, value: Spec, *, layout: Layout) -> bool:
    return _inside(layout, base) and value == (layout.shape, base.dtype)


@_operation("overlay")
def _overlay(base: Spec, value: Spec, *, layout: Layout) -> bool:
    return _update(base, value, layout=layout) and is_box(layout, base.shape)


@_operation("gather")
def _gather(base: Spec, offsets: Spec, *, layout: Layout) -> bool:
    return _inside(layout, base) and offsets == (layout.shape, INT64)


# Folds


def _combines(combiner: Primitive | None, dtype: DType) -> bool:
    pair = [Spec((), dtype)] * 2
    if combiner is None or not isinstance(combiner.reference, np.ufunc):
        return False
    return SIGNATURES[combiner.name].holds(pair, ()) and combiner.infer(pair, ()) == pair[0]


@_operation("scatter")
def _scatter(base: Spec, value: Spec, offsets: Spec, *, layout: Layout, combiner: Primitive | None) -> bool:
    placed = _update(base, value, layout=layout) and _gather(base, offsets, layout=layout)
    return placed and (combiner is None or _combines(combiner, base.dtype))


@_operation("reduce")
def _reduce(x: Spec, *, combiner: Primitive | None, axes: tuple[int, ...]) -> bool:
    filled = axes == tuple(axis for axis, n in enumerate(x.shape) if n and axis in axes)
    has_identity = combiner in IDENTITIES and (combiner not in (FMAX, FMIN) or dtypes.is_inexact(x.dtype))
    return filled and has_identity and _combines(combiner, x.dtype) and x.dtype not in HALF


@_operation("scan")
def _scan(x: Spec, *, combiner: Primitive | None, axis: int) -> bool:
    return axis < len(x.shape) and x.shape[axis] > 1 and _combines(combiner, x.dtype)


@_operation("segment_scan")
def _segment_scan(seeds: Spec, values: Spec, starts: Spec, *, combiner: Primitive | None) -> bool:
    return _sorts(values) and seeds == values and starts == (values.shape, BOOL) and _combines(combiner, values.dtype)


# Sorting and searching


def _sorts(x: Spec) -> bool:
    return bool(x.shape) and x.dtype != BFLOAT16


@_operation("sort argsort")
def _sort(x: Spec, *, stable: bool) -> bool:
    return _sorts(x)


@_operation("partition argpartition")
def _partition(x: Spec, *, ranks: tuple[int, ...]) -> bool:
    return _sorts(x) and bool(ranks) and max(ranks) < x.shape[-1]


@_operation("lexsort")
def _lexsort(*keys: Spec) -> bool:
    return _same(*(x.shape for x in keys)) and all(map(_sorts, keys))


@_operation("searchsorted")
def _searchsorted(table: Spec, x: Spec, *, side: str) -> bool:
    return len(table.shape) == 1 and _sorts(table) and x.dtype == table.dtype


@_operation("isin")
def _isin(x: Spec, members: Spec) -> bool:
    return BFLOAT16 not in (x.dtype, members.dtype)


@_operation("bin_edges")
def _bin_edges(x: Spec, *, bins: int) -> bool:
    return bins > 0 and x.dtype.kind in "biuf"


@_operation("order")
def _order(words: Spec) -> bool:
    return len(words.shape) == 1 and words.dtype == UINT64


@_operation("looped")
def _looped(*operands: Spec, operation: Primitive, parameters: tuple[Any, ...]) -> bool:
    stacked = _same(*(x.shape[:1] for x in operands)) and operands[0].shape[:1] > (0,)
    return stacked and SIGNATURES[operation.name].holds([Spec(x.shape[1:], x.dtype) for x in operands], parameters)


# Linear algebra and Fourier transforms


def _matrices(*operands: Spec) -> bool:
    return all(len(x.shape) >= 2 for x in operands) and _same(*((x.dtype, x.shape[:-2]) for x in operands))


@_operation("matmul")
def _matmul(a: Spec, b: Spec) -> bool:
    return _matrices(a, b) and a.shape[-1] == b.shape[-2]


@_operation("convolution", several=True)
def _convolution(first: Spec, second: Spec, *, result: int, geometry: Geometry) -> bool:
    if not (_same(first.dtype, second.dtype) and dtypes.is_inexact(first.dtype) and _same(*map(len, geometry))):
        return False
    rank, steps = len(geometry.maps), (*geometry.filters, *geometry.strides, *geometry.dilations)
    if not (0 < rank <= MAX_CONVOLVED_AXES and min(steps) > 0 and _same(rank + 3, len(first.shape), len(second.shape))):
        return False
    shapes = dict(zip(operand_roles(result), (first.shape, second.shape), strict=True))
    shapes[result] = result_shape(first.shape, second.shape, result, geometry)
    images, maps = shapes[IMAGES], shapes[MAPS]
    largest = max(prod(geometry.filters) * prod(geometry.maps), prod(geometry.reach))
    return (
        images == (maps[0], *geometry.images, maps[-2], images[-1])
        and maps[1:-2] == geometry.maps
        and shapes[FILTERS] == (*geometry.filters, images[-1], *maps[-2:])
        and largest * images[0] * prod(shapes[FILTERS][-3:]) <= MAX_SIZE
    )


@_operation("lu", several=True)
def _factorises(a: Spec) -> bool:
    return _matrices(a) and a.dtype in _LAPACK


@_operation("cholesky slogdet", several=True)
@_operation("det cofactors")
def _square(a: Spec) -> bool:
    return _factorises(a) and a.shape[-1] == a.shape[-2]


@_operation("solve", several=True)
def _solve(a: Spec, b: Spec) -> bool:
    return _square(a) and _matmul(a, b)


@_operation("solve_triangular")
def _solve_triangular(a: Spec, b: Spec, *, lower: bool, unit_diagonal: bool) -> bool:
    return _solve(a, b)


@_operation("svd", several=True)
def _svd(a: Spec, *, full: bool, vectors: bool) -> bool:
    return _factorises(a)


@_operation("qr", several=True)
def _qr(a: Spec, *, mode: str) -> bool:
    return _factorises(a)


@_operation("eigh", several=True)
def _eigh(a: Spec, *, triangle: str, vectors: bool) -> bool:
    return _square(a)


@_operation("eig", several=True)
def _eig(a: Spec, *, vectors: bool) -> bool:
    return _square(a)


@_operation("row_order")
def _row_order(pivots: Spec, *, rows: int) -> bool:
    return bool(pivots.shape) and pivots.shape[-1] <= rows and pivots.dtype == INT32


@_operation("fft")
def _fft(x: Spec, *, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None) -> bool:
    if not (0 < len(axes) == len(set(axes)) == len(lengths) and max(axes) < len(x.shape) and all(lengths)):
        return False
    stored = (*lengths[:-1], lengths[-1] // 2 + 1) if kind == "irfft" else lengths
    is_real = x.dtype in (FLOAT32, FLOAT64)
    return tuple(x.shape[axis] for axis in axes) == stored and (is_real if kind == "rfft" else x.dtype in _LAPACK)


# Control flow and differentiation


def _takes(function: Function, operands: tuple[Spec, ...]) -> bool:
    return function.specs[: function.arity] == operands


def _runs_on(function: Function, operands: tuple[Spec, ...]) -> bool:
    """For a function that runs by itself, where nothing could enforce a condition."""
    return _takes(function, operands) and not function.conditions


@_operation("cond", several=True)
def _cond(predicate: Spec, *operands: Spec, on_true: Function, on_false: Function) -> bool:
    agree = on_true.output_specs == on_false.output_specs
    return predicate == _FLAG and agree and _runs_on(on_true, operands) and _runs_on(on_false, operands)


@_operation("while_loop", several=True)
def _while_loop(*operands: Spec, body: Function) -> bool:
    carry = body.output_specs
    return carry[:1] == (_FLAG,) and operands[: len(carry)] == carry and _runs_on(body, operands)


@_operation("scan_loop", several=True)
def _scan_loop(*operands: Spec, body: Function, carries: int, sequences: int, length: int, reverse: bool) -> bool:
    carry, xs, fixed = operands[:carries], operands[carries : carries + sequences], operands[carries + sequences :]
    fits = carries + sequences <= len(operands) and all(x.shape[:1] == (length,) for x in xs)
    items = (Spec(x.shape[1:], x.dtype) for x in xs)
    return fits and body.output_specs[:carries] == carry and _runs_on(body, (*carry, *items, *fixed))


@_operation("stop_gradient barrier", several=True)
def _mark(x: Spec) -> bool:
    return True


@_operation("surrogate", several=True)
def _surrogate(value: Spec, other: Spec) -> bool:
    return value == other


@_operation("pseudo_inverse", several=True)
def _pseudo_inverse(a: Spec, inverse: Spec) -> bool:
    return _matmul(a, inverse) and _matmul(inverse, a) and dtypes.is_inexact(a.dtype)


@_operation("checkpoint without_derivative", several=True)
def _call(*operands: Spec, body: Function) -> bool:
    return _takes(body, operands)


def result_specs(name: str, operands: list[Spec], params: tuple[Any, ...]) -> list[Spec]:
    """The types of the results of an operation whose signature holds."""
    if name in MARKS:
        return [operands[MARKS[name]]]
    if name == "convolution":
        return [Spec(result_shape(operands[0].shape, operands[1].shape, *params), operands[0].dtype)]
    if SIGNATURES[name].accepts is _call:
        return list(params[0].output_specs)
    found: Any = PRIMITIVES[name].infer(operands, params)
    return [Spec(*spec) for spec in (found if SIGNATURES[name].several else [found])]
