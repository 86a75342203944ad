"""What all elementwise functions share: promotion, broadcasting, the result's memory order, and `out`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias, cast

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_node, from_shared, layout_of, small_host, to_node
from ndfuse._array.gate import stored_in
from ndfuse._array.scalar import Scalar
from ndfuse._array.weak_scalar import WeakScalar
from ndfuse._array.writing import check_writeable, write
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from ndfuse._core.errors import ArgumentError, DTypeError, ForeignDTypeError, RangeError, ShapeError
from ndfuse._core.foreign_arrays import can_share
from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.mode import silently
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.changing import ChangingNumber
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.complex_parts import COMPLEX
from ndfuse._numpy.creation.conversion import astype, axis_order, operand

Operand: TypeAlias = "Array | int | float | complex"
WEAK = (int, float, complex)


def weak_or_array(x: Any) -> Operand:
    """Python numbers stay as they are, since they take their dtype from the other operands."""
    return x if isinstance(x, Array) or x.__class__ in WEAK else operand(x)


def promote(kinds: Sequence[Any]) -> DType:
    """NumPy's common dtype of dtypes and Python numbers. bfloat16 promotes as float16 does; they meet in float32."""
    halves = {kind for kind in kinds if isinstance(kind, np.dtype) and kind in dtypes.HALF}
    if BFLOAT16 not in halves:
        return dtypes.as_dtype(np.result_type(*kinds))
    stand_in = FLOAT32 if FLOAT16 in halves else FLOAT16
    common = np.result_type(*(stand_in if isinstance(kind, np.dtype) and kind in halves else kind for kind in kinds))
    return BFLOAT16 if common == FLOAT16 else dtypes.as_dtype(common)


def as_promoted(operands: Sequence[Operand]) -> list[Operand]:
    """The operands as promotion sees them."""
    return [0.0 if type(x) is WeakScalar else x for x in operands]


def common_dtype(operands: Sequence[Operand]) -> DType:
    return promote([x.dtype if isinstance(x, Array) else x.__class__(0) for x in as_promoted(operands)])


def _concatenated(zero: Any, number: int) -> Any:
    return np.concatenate([zero, number], axis=None)[1]


def wrapped(x: Operand, dtype: DType, join: Callable[[Any, int], Any] = _concatenated) -> Operand:
    """A Python integer as NumPy would `join` it to an array. That differs between functions, and between versions.

    One that does not fit either wraps around, or stays as it is, and so raises later.
    """
    if isinstance(x, int) and dtypes.is_integer(dtype):
        with suppress(OverflowError):
            return int(join(np.zeros((), dtype), int(x)))
    return x


def number_node(value: Any, dtype: DType, call: str) -> Node:
    try:
        if isinstance(value, ChangingNumber):
            return value.node(dtype)
        return nodes.number(float(value) if dtype is BFLOAT16 else value, dtype)
    except OverflowError:
        raise RangeError(f"{call}: the Python integer {value} is out of bounds for {dtype}") from None


def typed(x: Operand, dtype: DType, call: str) -> Array:
    """An operand as an array of a loop's dtype."""
    return astype(x, dtype, copy=False) if isinstance(x, Array) else from_node(number_node(x, dtype, call))


@lru_cache(maxsize=4096)
def _arrangement(
    layouts: tuple[Layout, ...], order: str | None, call: str
) -> tuple[shapes.Shape, tuple[int, ...] | None, list[Layout]]:
    """The result's shape and order of axes, and the layouts that read the operands in that shape and order."""
    shape = shapes.broadcast([layout.shape for layout in layouts], call)
    spread = [layout.broadcast(shape) if layout.shape else layout for layout in layouts]
    axes = axis_order([layout for layout in spread if layout.shape] or [contiguous(shape)], order, call)
    return shape, axes, [layout.permuted(axes) if axes and layout.shape else layout for layout in spread]


def elementwise(
    build: Callable[..., Node], operands: Sequence[Operand], loop: Sequence[DType], call: str, order: str | None = "K"
) -> Array:
    """The array of `build(*nodes)`, whose nodes are the operands, broadcast (or 0-d) and cast to `loop`."""
    shape, axes, layouts = _arrangement(tuple([layout_of(x) for x in operands if isinstance(x, Array)]), order, call)
    remaining = iter(layouts)
    inputs = [
        nodes.cast(to_node(x, next(remaining)), dtype) if isinstance(x, Array) else number_node(x, dtype, call)
        for x, dtype in zip(operands, loop, strict=True)
    ]
    result = build(*inputs)
    if not result.shape and shape:
        result = nodes.broadcast(result, shape if axes is None else tuple(shape[axis] for axis in axes))
    return from_node(result, axes)


def applied(primitive: Elementwise, *operands: Array) -> Array:
    """A primitive of arrays that already have the dtypes of one of its loops."""
    loop = [dtypes.as_dtype(x.dtype) for x in operands]
    if len(operands) == 1 and (host := small_host(operands[0])) is not None:
        return from_host(silently(primitive.reference, host)[()])
    return elementwise(lambda *inputs: bind(primitive, inputs), operands, loop, primitive.name)


def from_parts(real: Array, imag: Array) -> Array:
    """The complex numbers with these parts, infinities and signed zeros included."""
    return applied(COMPLEX, real, imag)


def scalar_if_0d(x: Array) -> Array:
    return x if x.ndim or isinstance(x, Scalar) else x[()]


def destination(out: Any, call: str) -> Array:
    """The array that `out` names. A NumPy array is written through shared memory."""
    (target,) = out if type(out) is tuple else (out,)
    if type(target) is not Array and isinstance(target, np.ndarray):
        if not can_share(target):
            raise ForeignDTypeError(f"{call}: cannot write to {target.dtype} elements with strides {target.strides}")
        target = from_shared(target)
    if not isinstance(target, Array):
        raise DTypeError(f"{call}: out must be an array, not {type(target).__name__}")
    check_writeable(target, call)
    return target


def deliver(result: Array, out: Any, call: str, casting: Any = "same_kind", *, broadcasts: bool = False) -> Array:
    """The result, or `out` with the result written to it."""
    if out is None:
        return result
    if stored_in(out, result) is not None:
        return cast(Array, out)
    target = destination(out, call)
    if broadcasts or result.shape == target.shape:  # of two mistakes, a ufunc names the cast, and others the shape
        check_cast(result.dtype, target.dtype, casting, call)
    if result.shape != target.shape and not (broadcasts and shapes.fits(result.shape, target.shape)):
        raise ShapeError(f"{call}: the result has shape {result.shape}, but the output has shape {target.shape}")
    write(target, result)
    given: Array = out[0] if type(out) is tuple else out
    return given


def check_casting(casting: Any, call: str) -> None:
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe"):
        raise ArgumentError(f"{call}: casting must be 'no', 'equiv', 'safe', 'same_kind' or 'unsafe', not {casting!r}")


def check_cast(source: DType, target: DType, casting: Any, call: str) -> None:
    if source is not target and not can_cast(source, target, casting):
        raise DTypeError(f"{call}: cannot cast the result from {source} to {target} under the rule {casting!r}")


def can_cast(source: DType, target: DType, casting: Any) -> bool:
    if casting == "same_kind":
        source, target = (FLOAT16 if dtype == BFLOAT16 else dtype for dtype in (source, target))
    return source == target or bool(np.can_cast(source, target, casting))
