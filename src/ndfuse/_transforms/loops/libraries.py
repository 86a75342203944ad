"""Products, solvers and Fourier transforms. Native code calls the inner loops of NumPy's own, without Python."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.dtypes import COMPLEX128, FLOAT64, INT32, DType
from ndfuse._core.loading import imported
from ndfuse._transforms.loops import kernels
from ndfuse._transforms.loops.code import Int
from ndfuse._transforms.loops.services import ROUTINES, cell, rest_threads
from ndfuse._transforms.loops.storing import cast, converted, empty, same_extent, stored
from ndfuse._transforms.loops.values import Elements, Number, Origin, View, rearranged
from ndfuse._transforms.loops.writer import NotNative, Writer

_SOLVERS, _TRANSFORMS = "numpy.linalg._umath_linalg", "numpy.fft._pocketfft_umath"
_WORK_PER_CALL = 1 << 12
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Operand(NamedTuple):
    """Its strides count elements: the first between the problems of a batch, and then those of one problem."""

    pointer: str
    dtype: DType
    strides: Sequence[Int]


@cache
def _routine(module: str, name: str, types: tuple[DType, ...]) -> tuple[Any, Sequence[int]]:
    """A capsule, and what it keeps alive: the addresses of a loop, its context and its data. NumPy documents these."""
    function = getattr(imported(module), name)
    _, capsule = function._resolve_dtypes_and_context(types, signature=types)
    function._get_strided_loop(capsule)
    return capsule, (ctypes.c_size_t * 3).from_address(_capsule_pointer(capsule, b"numpy_1.24_ufunc_call_info"))[:]


def _call(w: Writer, module: str, name: str, extents: Sequence[Int], operands: Sequence[Operand]) -> None:
    """`extents` are the size of the batch, and then those that the function's signature names."""
    code, first = w.code, len(w.routines)
    w.routines += _routine(module, name, tuple(x.dtype for x in operands))[1]
    steps = [[code.multiply(stride, x.dtype.itemsize) for stride in x.strides] for x in operands]
    numbers = [*extents, *(x[0] for x in steps), *(stride for x in steps for stride in x[1:])]
    pointers, words = code.stack(f"[{len(operands)} x ptr]"), code.stack(f"[{len(numbers)} x i64]")
    for k, x in enumerate(operands):
        code.line(f"store ptr {x.pointer}, ptr {code.offset(pointers, 8, k)}")
    for k, number in enumerate(numbers):
        code.write(code.offset(words, 8, k), code.word(number))
    table = code.read_pointer(cell(code, ROUTINES))
    loop, context, data = (code.read_pointer(code.offset(table, 8, first + k)) for k in range(3))
    rest_threads(code)
    arguments = context, pointers, words, code.offset(words, 8, len(extents)), data
    code.check(code.value(INT32, 1, f"call i32 {loop}({', '.join(f'ptr {x}' for x in arguments)})") == 0)
    w.passes += 1
    w.fuel.spend(code, code.add(code.size(extents), _WORK_PER_CALL))


def _single(view: View) -> Operand:
    return Operand(view.pointer, view.dtype, (0, *view.strides))


def multiply_into(w: Writer, target: View, x: View, y: View) -> None:
    _call(w, "numpy", "matmul", (1, *x.shape, y.shape[1]), [_single(z) for z in (x, y, target)])


def _linear(name: str, w: Writer, origin: Origin, *arrays: Any) -> Any:
    """As in NumPy, it works in double precision. A failure leaves NaN, and Python then raises the error."""
    if not all(isinstance(x, Elements) and x.ndim <= 2 for x in arrays) or arrays[0].ndim != 2:
        raise NotNative
    code, dtype = w.code, np.result_type(*(x.dtype if x.dtype.kind in "fc" else FLOAT64 for x in arrays))
    wide = COMPLEX128 if dtype.kind == "c" else FLOAT64
    a, *rest = (stored(w, cast(x, wide)) for x in arrays)
    order, last = same_extent(code, *a.shape), (rest or [a])[0]
    same_extent(code, order, last.shape[0])
    code.check(code.is_less(0, code.size(last.shape)))
    result = empty(w, wide, [1] if name == "det" else last.shape, origin)
    output = Operand(result.pointer, wide, (0,)) if name == "det" else _single(result)
    extents = (1, order, *(last.shape[1:] if rest else ()))
    _call(w, _SOLVERS, name + "1" * (last.ndim == 1), extents, [*map(_single, (a, *rest)), output])
    first = kernels.read(code, result, result.pointer)
    if name == "det":
        return Number(converted(code, first, dtype), origin)
    real = code.parts(first)[0] if dtype.kind == "c" else first
    code.check(real == real)
    return cast(result, dtype)


def _along_last(w: Writer, name: str, x: View) -> View:
    """One transform of each row of a matrix."""
    code, length, precision = w.code, x.shape[1], dtypes.real_dtype(x.dtype)
    count = {"rfft": code.add(code.word(length) >> 1, 1), "irfft": code.multiply(code.add(length, -1), 2)}.get(
        name, length
    )
    code.check(code.is_less(0, code.lesser(length, count)))
    dtype = precision if name == "irfft" else dtypes.complex_dtype(precision)
    result, factor = empty(w, dtype, (x.shape[0], count), x.origin, x.order), code.stack("double")
    code.write(factor, 1 / code.cast(code.word(count if name.startswith("i") else 1), precision))
    source, target = (Operand(y.pointer, y.dtype, y.strides) for y in (x, result))
    operands, extents = [source, Operand(factor, precision, (0,)), target], (x.shape[0], length, count)
    variants = {"rfft_n_even": 0, "rfft_n_odd": 1} if name == "rfft" else {name: None}
    for variant, parity in variants.items():
        with code.when(parity is None or (code.word(length) & 1) == parity):
            _call(w, _TRANSFORMS, variant, extents, operands)
    return result


def _fourier(names: Sequence[str], w: Writer, origin: Origin, x: Any, /) -> View:
    """The names are of the transforms along the last axis and along the one before it."""
    if not isinstance(x, Elements) or not len(names) <= x.ndim <= 2 or x.dtype.kind not in "fc":
        raise NotNative
    if names[0] == "rfft" and x.dtype.kind == "c":
        raise NotNative
    view = stored(w, x if names[0] == "rfft" else cast(x, dtypes.complex_dtype(x.dtype)))
    view = _along_last(w, names[0], replace(rearranged(view, [None, 0] if x.ndim == 1 else [0, 1]), origin=origin))
    for name in names[1:]:
        view = rearranged(_along_last(w, name, rearranged(view, [1, 0])), [1, 0])
    return rearranged(view, [1]) if x.ndim == 1 else view  # type: ignore[no-any-return]


LIBRARY_FUNCTIONS: dict[str, Any] = {
    "linalg.solve": lambda w, origin, a, b, /: _linear("solve", w, origin, a, b),
    "linalg.inv": lambda w, origin, a, /: _linear("inv", w, origin, a),
    "linalg.det": lambda w, origin, a, /: _linear("det", w, origin, a),
    "linalg.cholesky": lambda w, origin, a, /: _linear("cholesky_lo", w, origin, a),
    **{f"fft.{name}": partial(_fourier, [name]) for name in ("fft", "ifft", "rfft", "irfft")},
    **{f"fft.{name}2": partial(_fourier, [name, name]) for name in ("fft", "ifft")},
    "fft.rfft2": partial(_fourier, ["rfft", "fft"]),
}
