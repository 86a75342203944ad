"""The array functions and methods that have a native form, by NumPy's names and with its parameters.

Each takes the writer, and the library whose array it makes. It raises `NotNative` for arguments that it does not know.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ndfuse._backends.cpu.llvm import Variable
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, FLOAT64, INT64, DType
from ndfuse._ir.builder import Value
from ndfuse._ir.primitives.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY
from ndfuse._transforms.loops import kernels, reductions
from ndfuse._transforms.loops.choices import first_of
from ndfuse._transforms.loops.code import Int, is_number
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.elementwise import apply, mapped, order_of, sample_of
from ndfuse._transforms.loops.forms import SUPPORTED, form_of
from ndfuse._transforms.loops.libraries import LIBRARY_FUNCTIONS
from ndfuse._transforms.loops.numbers import constant, element, index, integer, is_number_of
from ndfuse._transforms.loops.python_calls import call_python
from ndfuse._transforms.loops.sequences import item_at
from ndfuse._transforms.loops.storing import (
    MAX_BYTES,
    cast,
    checked_size,
    converted,
    copy_of,
    densely_shaped,
    empty,
    filled,
    is_dense,
    kernel,
    positions,
    same_extent,
    stored,
)
from ndfuse._transforms.loops.subscripts import Run, part_of
from ndfuse._transforms.loops.values import (
    NONE,
    Elements,
    Fixed,
    Items,
    Number,
    Origin,
    Selected,
    View,
    is_object,
    rearranged,
)
from ndfuse._transforms.loops.writer import NotNative, Writer

NATIVE: dict[str, Callable[..., Any]] = dict(LIBRARY_FUNCTIONS)


def native(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        NATIVE.update(dict.fromkeys(names, function))
        return function

    return register


# Arguments


def _known(w: Writer, x: Any) -> Any:
    """An integer or a flag that decides a result's type."""
    if not isinstance(x, Number) or not isinstance(value := w.inputs.pinned(x), int):
        raise NotNative
    return value


def _flag(w: Writer, x: Any) -> bool:
    return x is not None and bool(_known(w, x))


def _listed(w: Writer, x: Any) -> Sequence[Any]:
    x = w.inputs.opened(x)
    return x.parts if isinstance(x, Items) and issubclass(x.kind, tuple | list) else [x]


def _axes(w: Writer, axis: Any, ndim: int) -> list[int] | None:
    if is_object(axis, None):
        return None
    axes = [_known(w, x) for x in _listed(w, axis)]
    if not axes or not all(-ndim <= k < ndim for k in axes) or len({k % ndim for k in axes}) < len(axes):
        raise NotNative
    return [k % ndim for k in axes]


def _axis(w: Writer, axis: Any, ndim: int) -> int | None:
    if not is_object(axis, None) and not isinstance(axis, Number):
        raise NotNative
    return None if (axes := _axes(w, axis, ndim)) is None else axes[0]


def _dtype(x: Any, default: DType) -> DType:
    try:
        return default if is_object(x, None) else SUPPORTED[np.dtype(x.object)]
    except (AttributeError, KeyError, TypeError):
        raise NotNative from None


def _integer(w: Writer, x: Any) -> Int:
    if not is_number_of(x, "iu"):
        raise NotNative
    return index(w, x)


def _shape(w: Writer, x: Any) -> list[Int]:
    if not (shape := [_integer(w, n) for n in _listed(w, x)]):
        raise NotNative
    for n in shape:
        w.code.check(w.code.is_within(n, 0, MAX_BYTES))
    return shape


def _lazy(x: Any, origin: Origin) -> Any:
    if isinstance(x, Selected):
        return replace(x, source=_lazy(x.source, origin))
    if not isinstance(x, Elements):
        raise NotNative
    return replace(x, origin=origin)


def _array(w: Writer, x: Any, origin: Origin) -> Elements:
    return _lazy(stored(w, x) if isinstance(x, Selected) else x, origin)  # type: ignore[no-any-return]


def _viewed(w: Writer, x: Any, origin: Origin) -> Elements:
    """The operand of a function that gives a view."""
    if isinstance(x, View) and x.origin is not origin:
        raise NotNative
    return _array(w, x, origin)


def _ndim(x: Any) -> int:
    return x.ndim if isinstance(x, Elements) else 1


# New arrays


@native("empty", "ndarray")
def _empty(w: Writer, origin: Origin, shape: Any, dtype: Any = NONE) -> Any:
    return empty(w, _dtype(dtype, FLOAT64), _shape(w, shape), origin)


@native("empty_like")
def _empty_like(w: Writer, origin: Origin, x: Any, /, dtype: Any = NONE) -> Any:
    x = _array(w, x, origin)
    return empty(w, _dtype(dtype, x.dtype), x.shape, origin, x.order)


@native("full")
def _full(w: Writer, origin: Origin, shape: Any, fill_value: Any, dtype: Any = NONE) -> Any:
    if not isinstance(fill_value, Number):
        raise NotNative
    dtype, shape = _dtype(dtype, fill_value.dtype), _shape(w, shape)
    checked_size(w.code, [*shape, dtype.itemsize])
    return filled(element(w, fill_value, dtype), shape, origin)


@native("full_like")
def _full_like(w: Writer, origin: Origin, x: Any, /, fill_value: Any, dtype: Any = NONE) -> Any:
    if not isinstance(fill_value, Number):
        raise NotNative
    x = _array(w, x, origin)
    return filled(element(w, fill_value, _dtype(dtype, x.dtype)), x.shape, origin, x.order)


def _all_of(number: float, full: Callable[..., Any], w: Writer, origin: Origin, shape: Any, dtype: Any = NONE) -> Any:
    return full(w, origin, shape, constant(w.code, number), dtype)


NATIVE |= {"zeros": partial(_all_of, 0.0, _full), "zeros_like": partial(_all_of, 0.0, _full_like)}
NATIVE |= {"ones": partial(_all_of, 1.0, _full), "ones_like": partial(_all_of, 1.0, _full_like)}


@native("arange")
def _arange(w: Writer, origin: Origin, first: Any, second: Any = None, /) -> Any:
    if not all(isinstance(x, Number) and x.dtype == INT64 for x in (first, second or first)):
        raise NotNative
    code = w.code
    start, stop = (0, index(w, first)) if second is None else (index(w, first), index(w, second))
    length = checked_size(code, [code.greater(stop if second is None else code.checked("sub", stop, start), 0)])
    return apply(w, "add", [positions([length], [1], origin), integer(code, start)])


def _diagonals(shape: Sequence[Int], origin: Origin) -> Elements:
    """Each element's column less its row."""
    return positions(shape, [*[0] * (len(shape) - 2), -1, 1], origin)


@native("eye", "identity")
def _eye(w: Writer, origin: Origin, n: Any, /, *, dtype: Any = NONE) -> Any:
    shape = _shape(w, Items(tuple, (n, n)))
    return cast(apply(w, "equal", [_diagonals(shape, origin), integer(w.code, 0)]), _dtype(dtype, FLOAT64))


def _triangle(comparison: str, w: Writer, origin: Origin, x: Any, /, k: Any = None) -> Any:
    if (x := _array(w, x, origin)).ndim < 2:
        raise NotNative
    is_kept = apply(w, comparison, [_diagonals(x.shape, origin), integer(w.code, 0 if k is None else _integer(w, k))])
    return apply(w, "where", [is_kept, x, constant(w.code, x.dtype.type(0))])


NATIVE |= {"triu": partial(_triangle, "greater_equal"), "tril": partial(_triangle, "less_equal")}


@native("copy")
def _copy(w: Writer, origin: Origin, x: Any, /) -> Any:
    return _lazy(x, origin) if isinstance(x, Selected) else copy_of(_array(w, x, origin))


@native(".copy")
def _copy_method(w: Writer, origin: Origin, x: Any, /) -> Any:
    return x if isinstance(x, Number | Selected) else replace(copy_of(x), order=tuple(range(x.ndim)))


@native("astype")
def _astype(w: Writer, origin: Origin, x: Any, dtype: Any) -> Any:
    dtype = _dtype(dtype, FLOAT64)
    if not isinstance(x, Number | Elements | Selected) or (x.dtype.kind == "c" and dtype.kind not in "cb"):
        raise NotNative
    if isinstance(x, Number):
        return Number(converted(w.code, x.value, dtype), max(origin, x.origin))
    return cast(_copy(w, origin, x), dtype)


@native("asarray", "asanyarray")
def _asarray(w: Writer, origin: Origin, x: Any, /, dtype: Any = NONE) -> Any:
    is_same = isinstance(x, Elements | Selected) and x.origin is origin and _dtype(dtype, x.dtype) == x.dtype
    return x if is_same else _from_items(w, origin, x, dtype)


@native("array")
def _from_items(w: Writer, origin: Origin, x: Any, /, dtype: Any = NONE) -> Any:
    if isinstance(x, Elements | Selected):
        return _astype(w, origin, x, Fixed(_dtype(dtype, x.dtype)))
    parts = _listed(w, x)
    if not parts or parts[0] is x or not all(isinstance(part, Number) for part in parts):
        raise NotNative
    target = empty(w, _dtype(dtype, np.result_type(*(part.dtype for part in parts))), [len(parts)], origin)
    for k, part in enumerate(parts):
        kernels.write(w.code, target, part_of(w.code, target, [k]).pointer, element(w, part, target.dtype))
    return target


def _joined(w: Writer, origin: Origin, arrays: Sequence[Elements], axis: int) -> View:
    code = w.code
    if len({x.ndim for x in arrays}) != 1:
        raise NotNative
    shape = [
        reduce(code.add if k == axis else partial(same_extent, code), extents)
        for k, extents in enumerate(zip(*(x.shape for x in arrays), strict=True))
    ]
    target = empty(
        w,
        np.result_type(*(x.dtype for x in arrays)),
        shape,
        origin,
        order_of(np.concatenate([sample_of(x) for x in arrays], axis)),
    )
    start: Int = 0
    for x in arrays:
        part = part_of(code, target, [*(Run(0, n) for n in shape[:axis]), Run(start, x.shape[axis])])
        source = cast(rearranged(x, range(x.ndim), part.shape), target.dtype)
        kernel(w, part, source).store(part, source)
        start = code.add(start, x.shape[axis])
    return target


def _arrays(w: Writer, origin: Origin, items: Any) -> list[Elements]:
    if not (parts := _listed(w, items)) or parts[0] is items:
        raise NotNative
    return [_array(w, x, origin) for x in parts]


@native("concatenate", "concat")
def _concatenate(w: Writer, origin: Origin, items: Any, /, axis: Any = None) -> Any:
    arrays = _arrays(w, origin, items)
    if (number := 0 if axis is None else _axis(w, axis, arrays[0].ndim)) is None:
        raise NotNative
    return _joined(w, origin, arrays, number)


@native("hstack")
def _hstack(w: Writer, origin: Origin, items: Any, /) -> Any:
    arrays = _arrays(w, origin, items)
    return _joined(w, origin, arrays, int(arrays[0].ndim > 1))


@native("stack")
def _stack(w: Writer, origin: Origin, items: Any, /, axis: Any = None) -> Any:
    arrays = _arrays(w, origin, items)
    ndim = arrays[0].ndim
    if (new := 0 if axis is None else _axis(w, axis, ndim + 1)) is None or any(x.ndim != ndim for x in arrays):
        raise NotNative
    return _joined(w, origin, [rearranged(x, [*range(new), None, *range(new, ndim)]) for x in arrays], new)


@native("roll")
def _roll(w: Writer, origin: Origin, x: Any, /, shift: Any, axis: Any = NONE) -> Any:
    code, view = w.code, stored(w, _array(w, x, origin))
    number, shift = _axis(w, axis, view.ndim), _integer(w, shift)
    if number is None and view.ndim > 1:
        raise NotNative
    extent, before = view.shape[number or 0], [Run(0, n) for n in view.shape[: number or 0]]
    code.check(code.is_less(0, extent))
    rest = code.word(shift) % code.word(extent)
    moved = code.pick(rest < 0, rest + code.word(extent), rest)
    kept = code.subtract(extent, moved)
    target = empty(w, view.dtype, view.shape, origin, view.order)
    for to, start, length in ((0, kept, moved), (moved, 0, kept)):
        part, source = (
            part_of(code, target, [*before, Run(to, length)]),
            part_of(code, view, [*before, Run(start, length)]),
        )
        kernel(w, part, source).store(part, source)
    return target


# Views


@native("transpose", "permute_dims")
def _transpose(w: Writer, origin: Origin, x: Any, /, axes: Any = NONE) -> Any:
    x = _viewed(w, x, origin)
    if len(order := _axes(w, axes, x.ndim) or range(x.ndim)[::-1]) != x.ndim:
        raise NotNative
    return rearranged(x, list(order))


@native("flip")
def _flip(w: Writer, origin: Origin, x: Any, /, axis: Any = NONE) -> Any:
    view = stored(w, _viewed(w, x, origin))
    axes = _axes(w, axis, view.ndim) or range(view.ndim)
    runs = [Run(w.code.add(n, -1), n, -1) if k in axes else Run(0, n) for k, n in enumerate(view.shape)]
    return part_of(w.code, view, runs)


@native("reshape")
def _reshape(w: Writer, origin: Origin, x: Any, /, shape: Any) -> Any:
    code, wanted = w.code, [_integer(w, n) for n in _listed(w, shape)]
    unknown = [k for k, n in enumerate(wanted) if is_number(n, -1)]
    if not wanted or len(unknown) > 1:
        raise NotNative
    x = _viewed(w, x, origin)
    view = stored(w, replace(x, order=tuple(range(x.ndim))) if not isinstance(x, View) else x)
    known = _shape(w, Items(tuple, tuple(integer(code, 1 if k in unknown else n) for k, n in enumerate(wanted))))
    size, rest = code.size(view.shape), checked_size(code, known)
    for k in unknown:
        code.check(code.is_less(0, rest))
        known[k] = size if is_number(rest, 1) else code.word(size) / code.word(rest)
    code.check(code.is_equal(code.size(known), size))
    reshaped = densely_shaped(code, view, known)

    def by_numpy() -> Any:
        """Only NumPy knows whether it would copy."""
        form = replace(
            form_of(reshaped), origin=Origin.NUMPY, units=(False,) * len(known), roots=view.roots | {w.root, ()}
        )  # type: ignore[call-arg]
        extents = Items(tuple, tuple(integer(code, n) for n in known))
        return replace(
            call_python(w, np.reshape, [replace(view, origin=Origin.NUMPY), extents], result=form), origin=origin
        )

    result = first_of(w, [(is_dense(code, view), lambda: reshaped), (True, by_numpy)])
    return replace(result, shape=tuple(known))


@native(".reshape")
def _reshape_method(w: Writer, origin: Origin, x: Any, /, *shape: Any) -> Any:
    return _reshape(w, origin, x, shape[0] if len(shape) == 1 else Items(tuple, shape))


@native("flatten")
def _flatten(w: Writer, origin: Origin, x: Any, /) -> Any:
    return _reshape(w, origin, copy_of(_array(w, x, origin)), integer(w.code, -1))


@native("ravel")
def _ravel(w: Writer, origin: Origin, x: Any, /) -> Any:
    if not isinstance(x := _viewed(w, x, origin), View):
        return _flatten(w, origin, x)
    as_view = partial(densely_shaped, w.code, x, [w.code.size(x.shape)])
    return first_of(w, [(is_dense(w.code, x), as_view), (True, lambda: _flatten(w, origin, x))])


def _complex_part(number: int, w: Writer, origin: Origin, x: Any, /) -> Any:
    if not isinstance(x, Number | Elements | Selected) or (x.dtype.kind != "c" and (number or x.dtype == BOOL)):
        raise NotNative
    if origin is Origin.OURS is not x.origin:
        raise NotNative
    if x.dtype.kind != "c":
        return x
    dtype = dtypes.real_dtype(x.dtype)
    if not isinstance(x, View):
        operand = x.value if isinstance(x, Number) else x
        return mapped(w, ("part", number), lambda code, xs: code.parts(xs[0])[number], [operand], dtype, x.origin)
    if w.code.is_taping:
        raise Unreadable("views complex numbers as floats, under a derivative")
    strides = tuple(w.code.multiply(stride, 2) for stride in x.strides)
    return replace(
        x,
        dtype=dtype,
        pointer=w.code.offset(x.pointer, dtype.itemsize, number),
        strides=strides,
        box=None,
        serial=w.code.serial(),
    )


NATIVE |= {"real": partial(_complex_part, 0), "imag": partial(_complex_part, 1)}


# Elementwise functions that are no ufuncs


@native("where")
def _where(w: Writer, origin: Origin, condition: Any, x: Any, y: Any, /) -> Any:
    if all(map(is_number_of, (condition, x, y))):  # the result is an array with no axes
        raise NotNative
    return apply(w, "where", [condition, x, y], origin)


@native("clip")
def _clip(w: Writer, origin: Origin, x: Any, /, a_min: Any, a_max: Any) -> Any:
    return apply(
        w, "clip", [replace(x, origin=max(origin, x.origin)) if isinstance(x, Number) else x, a_min, a_max], origin
    )


def _unary(name: str, w: Writer, origin: Origin, x: Any, /) -> Any:
    if not isinstance(x, Number | Elements | Selected) or x.dtype.kind not in ("c" if name == "conjugate" else "fc"):
        raise NotNative  # NumPy may give back the very same array
    return apply(w, name, [x], origin)


NATIVE |= {name: partial(_unary, name) for name in ("round", "sinc", "angle")}
NATIVE |= dict.fromkeys((".conj", ".conjugate"), partial(_unary, "conjugate"))


def outer(name: str, w: Writer, origin: Origin, x: Any, y: Any, /) -> Any:
    x, y = _array(w, x, origin), _array(w, y, origin)
    return apply(w, name, [rearranged(x, [*range(x.ndim), *[None] * y.ndim]), y], origin)


@native("outer")
def _outer(w: Writer, origin: Origin, x: Any, y: Any, /) -> Any:
    if _ndim(x) != 1 or _ndim(y) != 1:
        raise NotNative
    return outer("multiply", w, origin, x, y)


# Looking up one number in a table


def _vectors(w: Writer, origin: Origin, *arrays: Any, kinds: str = "f") -> list[View]:
    if not all(isinstance(x, Elements) and x.ndim == 1 and x.dtype.kind in kinds for x in arrays):
        raise NotNative
    return [replace(stored(w, x), origin=origin) for x in arrays]


def _bisected(w: Writer, table: View, key: Value, *, is_right: bool) -> Value:
    """Where a key would go in a sorted table, in which NaN comes last."""
    code = w.code
    low, high = Variable(code, code.integer(0)), Variable(code, code.word(table.shape[0]))
    with code.repeat(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        entry = converted(code, item_at(w, table, middle, []).value, key.dtype)
        x, y = (code.own(key), entry) if is_right else (entry, code.own(key))
        is_before = (x < y) | ((y != y) & (x == x))
        is_above = ~is_before if is_right else is_before
        low.set(code.select(is_above, middle + 1, low.get()))
        high.set(code.select(is_above, high.get(), middle))
    del code.variables[high]
    return code.variables.pop(low)


@native("searchsorted")
def _searchsorted(w: Writer, origin: Origin, table: Any, key: Any, /, side: Any = None) -> Any:
    side = "left" if side is None else getattr(side, "object", None)
    if not isinstance(key, Number) or key.dtype.kind not in "iuf" or key.origin > origin:
        raise NotNative
    (view,) = _vectors(w, origin, table, kinds="iuf")
    if side not in ("left", "right") or (origin is Origin.OURS and key.dtype != view.dtype):
        raise NotNative
    wanted = converted(w.code, key.value, np.result_type(view.dtype, key.dtype))
    return Number(_bisected(w, view, wanted, is_right=side == "right"), origin)


@native("interp")
def _interp(w: Writer, origin: Origin, x: Any, xp: Any, fp: Any, /) -> Any:
    """Python is left with a result that is NaN, for which NumPy has rules of its own."""
    if not isinstance(x, Number) or x.dtype.kind not in "iuf" or x.origin > origin:
        raise NotNative
    code, tables = w.code, _vectors(w, origin, xp, fp, kinds="iuf")
    if origin is Origin.OURS and any(table.dtype != FLOAT64 for table in tables):
        raise NotNative
    key, length = converted(code, x.value, FLOAT64), same_extent(code, *(table.shape[0] for table in tables))
    code.check(code.is_less(0, length))
    first, last = (item_at(w, tables[0], k, []).value for k in (0, code.add(length, -1)))
    code.check(first <= last)  # NumPy looks at the ends first, which matters only if the points fall
    after = _bisected(w, tables[0], key, is_right=True)
    ends = code.greater(after - 1, 0), code.lesser(after, code.add(length, -1))
    x0, x1, y0, y1 = (converted(code, item_at(w, table, k, []).value, FLOAT64) for table in tables for k in ends)
    is_on_point = code.truth(code.is_equal(*ends)) | (key == x0)
    result = code.select(is_on_point, y0, (y1 - y0) / (x1 - x0) * (key - x0) + y0)
    code.check((result == result) & (key == key))
    return Number(result, origin)


# Reductions and products


def _reduction(name: str, w: Writer, origin: Origin, x: Any, /, axis: Any = NONE, *, keepdims: Any = None) -> Any:
    x, axes, is_kept = _lazy(x, origin), _axes(w, axis, _ndim(x)), _flag(w, keepdims)
    if name == "mean":
        return reductions.mean(w, x, axes, keepdims=is_kept)
    if name in ("any", "all"):
        return reductions.fold(w, cast(x, BOOL), ADD if name == "any" else MULTIPLY, axes, keepdims=is_kept)
    dtype = reductions.total_dtype(x.dtype) if name in ("sum", "prod") else x.dtype
    return reductions.fold(w, cast(x, dtype), reductions.COMBINERS[name], axes, keepdims=is_kept)


NATIVE |= {name: partial(_reduction, name) for name in (*reductions.COMBINERS, "mean", "any", "all")}


@native("count_nonzero")
def _count_nonzero(w: Writer, origin: Origin, x: Any, /) -> Any:
    return reductions.fold(w, cast(cast(_lazy(x, origin), BOOL), INT64), ADD)


@native("var")
def _var(w: Writer, origin: Origin, x: Any, /, axis: Any = NONE, *, ddof: Any = None, keepdims: Any = None) -> Any:
    x, axes, fewer = _lazy(x, origin), _axes(w, axis, _ndim(x)), 0 if ddof is None else _known(w, ddof)
    return reductions.variance(w, x, axes, fewer, keepdims=_flag(w, keepdims))


@native("std")
def _std(w: Writer, origin: Origin, x: Any, /, axis: Any = NONE, *, ddof: Any = None, keepdims: Any = None) -> Any:
    return apply(w, "sqrt", [_var(w, origin, x, axis, ddof=ddof, keepdims=keepdims)])


@native("argmax")
def _argmax(w: Writer, origin: Origin, x: Any, /, axis: Any = NONE) -> Any:
    return reductions.position_of(w, _lazy(x, origin), MAXIMUM, _axis(w, axis, _ndim(x)))


@native("argmin")
def _argmin(w: Writer, origin: Origin, x: Any, /, axis: Any = NONE) -> Any:
    return reductions.position_of(w, _lazy(x, origin), MINIMUM, _axis(w, axis, _ndim(x)))


@native("linalg.norm")
def _norm(w: Writer, origin: Origin, x: Any, /, *, axis: Any = NONE, keepdims: Any = None) -> Any:
    x, number = _array(w, x, origin), _axis(w, axis, _ndim(x))
    if x.dtype.kind != "f":
        raise NotNative
    axes = None if number is None else [number]
    return apply(w, "sqrt", [reductions.fold(w, apply(w, "square", [x]), ADD, axes, keepdims=_flag(w, keepdims))])


@native("cumsum")
def _cumsum(w: Writer, origin: Origin, x: Any, /) -> Any:
    """Our own sums of floats are more accurate than this, which is NumPy's, but no tape could follow them."""
    kinds = "biu" if origin is Origin.OURS and not w.code.is_taping else "biuf"
    if (x := _array(w, x, origin)).ndim != 1 or x.dtype.kind not in kinds:
        raise NotNative
    x = cast(x, reductions.total_dtype(x.dtype))
    target = empty(w, x.dtype, x.shape, origin)
    kernel(w, target, x).accumulate(target, x)
    return target


@native("diff")
def _diff(w: Writer, origin: Origin, x: Any, /) -> Any:
    if (x := _array(w, x, origin)).ndim != 1:
        raise NotNative
    view, length = stored(w, x), w.code.greater(w.code.add(x.shape[0], -1), 0)
    later, earlier = (part_of(w.code, view, [Run(start, length)]) for start in (1, 0))
    return apply(w, "not_equal" if x.dtype == BOOL else "subtract", [later, earlier])


@native("cross")
def _cross(w: Writer, origin: Origin, x: Any, y: Any, /) -> Any:
    vectors = _vectors(w, origin, x, y)
    for vector in vectors:
        w.code.check(w.code.is_equal(vector.shape[0], 3))
    u, v = ([item_at(w, vector, k, []) for k in range(3)] for vector in vectors)
    pairs = ((1, 2), (2, 0), (0, 1))
    terms = ([apply(w, "multiply", [u[j], v[k]]), apply(w, "multiply", [u[k], v[j]])] for j, k in pairs)
    return _from_items(w, origin, Items(tuple, tuple(apply(w, "subtract", pair) for pair in terms)))


@native("matmul", "dot")
def _matmul(w: Writer, origin: Origin, x: Any, y: Any, /) -> Any:
    return reductions.matmul(w, _lazy(x, origin), _lazy(y, origin))
