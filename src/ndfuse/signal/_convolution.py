"""SciPy's functions for convolution and correlation."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.arguments import one_of
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import promote
from ndfuse.signal import _direct, _fourier, _methods
from ndfuse.signal._problem import Problem, aligned, posed, reversed_conjugate

_BORDERS = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BORDERS |= dict.fromkeys(("symm", "symmetric"), "symmetric")


def _problem(in1: Any, in2: Any, mode: Any, axes: Any, call: str, *, correlates: bool = False) -> Problem:
    signal = operand(in1)
    kernel, axes = aligned(signal, operand(in2), axes, call)
    problem = posed(signal, reversed_conjugate(kernel, axes) if correlates else kernel, mode, axes, call)
    is_backwards = mode == "full" and all(span.samples < span.taps for span in problem.spans)
    return problem.exchanged() if is_backwards else problem


def _convolve(in1: Any, in2: Any, mode: Any, method: Any, axes: Any, call: str, *, correlates: bool) -> Array:
    problem = _problem(in1, in2, mode, axes, call, correlates=correlates)
    if method == "direct":
        return _methods.direct(problem)
    if method == "fft":
        return _methods.exact_fourier(problem)
    if method != "auto":
        raise ArgumentError(f"{call}: the method must be 'auto', 'direct' or 'fft', not {method!r}")
    is_on_host = isinstance(in2, np.ndarray) and axes is None and not problem.is_exchanged
    return _methods.cheapest(problem, (np.flip(in2) if correlates else in2) if is_on_host else None)


def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto", *, axes: Any = None) -> Array:
    """The convolution of two arrays, in their common dtype. Axes that `in1` has before those of `in2` are a batch.

    `mode` is "full", "same" (the shape of `in1`) or "valid". `method` is "direct", "fft", or "auto" for the cheapest.
    With `axes`, only those are convolved, and the operands broadcast along the others.
    """
    return _convolve(in1, in2, mode, method, axes, "signal.convolve", correlates=False)


def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto", *, axes: Any = None) -> Array:
    """The cross-correlation: `convolve` with `in2` reversed and conjugated."""
    return _convolve(in1, in2, mode, method, axes, "signal.correlate", correlates=True)


def choose_conv_method(in1: Any, in2: Any, mode: str = "full") -> str:
    """The method, "direct" or "fft", that is estimated to be quicker for these shapes."""
    return "fft" if _methods.prefers_fourier(_problem(in1, in2, mode, None, "signal.choose_conv_method")) else "direct"


def _by_fourier(in1: Any, in2: Any, mode: Any, axes: Any, call: str) -> Array:
    signal = operand(in1)
    kernel, axes = aligned(signal, operand(in2), axes, call)
    long_axes = tuple(axis for axis in axes if 1 not in (signal.shape[axis], kernel.shape[axis]))
    kinds = [dtypes.compute_dtype(dtypes.inexact_dtype(x.dtype)) for x in (signal, kernel)]
    return _fourier.convolved(posed(signal, kernel, mode, long_axes, call), promote(kinds))


def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """`convolve` by Fourier transforms. Integers give float64."""
    return _by_fourier(in1, in2, mode, axes, "signal.fftconvolve")


def oaconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """The same as `fftconvolve`, which itself works in blocks along one axis where that is quicker."""
    return _by_fourier(in1, in2, mode, axes, "signal.oaconvolve")


def _planar(
    in1: Any, kernel: Array, mode: Any, boundary: Any, fillvalue: Any, call: str, *, correlates: bool = False
) -> tuple[Problem, str, Any]:
    """The problem over the last two axes, the mode of `pad` for its border, and the value there unless that is 0."""
    signal = operand(in1)
    if signal.ndim < 2 or kernel.ndim != 2:
        raise ShapeError(
            f"{call}: the operands must be 2-D arrays, but their shapes are {signal.shape}, {kernel.shape}"
        )
    border = _BORDERS[one_of(_BORDERS, boundary, call, "the boundary")]
    fill = None if fillvalue.__class__ in (int, float) and fillvalue == 0 else operand(fillvalue)
    kernel, axes = aligned(signal, kernel, None, call)
    problem = posed(
        signal, reversed_conjugate(kernel, axes) if correlates else kernel, mode, axes, call, late=correlates
    )
    if fill is not None and (
        fill.size != 1 or (dtypes.is_complex(fill.dtype) and not dtypes.is_complex(problem.dtype))
    ):
        raise ArgumentError(f"{call}: fillvalue must be one number that fits {problem.dtype}, not {fillvalue!r}")
    return problem, border, fill if fill is None else ops.reshape(fill, ())


def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    """The direct convolution of the last two axes with a matrix. The boundary is "fill", "wrap" or "symm"."""
    problem, border, fill = _planar(in1, operand(in2), mode, boundary, fillvalue, "signal.convolve2d")
    return _direct.convolved(problem, (), border, fill)


def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    """The cross-correlation, with the options of `convolve2d`."""
    problem, border, fill = _planar(in1, operand(in2), mode, boundary, fillvalue, "signal.correlate2d", correlates=True)
    return _direct.convolved(problem, (), border, fill)


def convolve_separable(
    in1: Any, column: Any, row: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """`convolve2d` with `outer(column, row)`, in two passes: `column` runs down the columns, `row` along the rows."""
    call, column, row = "signal.convolve_separable", operand(column), operand(row)
    if column.ndim != 1 or row.ndim != 1:
        raise ShapeError(f"{call}: column and row must be vectors, but their shapes are {column.shape}, {row.shape}")
    problem, border, fill = _planar(in1, column[:, None] * row, mode, boundary, fillvalue, call)
    leading = (None,) * (problem.signal.ndim - 2)
    factors = () if problem.is_exchanged else (column[(*leading, ..., None)], row[(*leading, None)])
    return _direct.convolved(problem, factors, border, fill)
