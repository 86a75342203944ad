"""The choice between direct, separable and Fourier convolution, and the cases that a transform would get wrong."""

from __future__ import annotations

from math import log, prod

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, FLOAT64, INT64, HostArray
from ndfuse._transforms.control.conditional import cond
from ndfuse.signal import _direct, _fourier
from ndfuse.signal._problem import Problem

# Costs are in multiplications of the direct method.
FOURIER_STEP = 5  # for each unit of `n log n`
FOURIER_START = 6e6
PASS = 6  # storing one element between the passes of a separable kernel, and reading it back
MIN_SEPARABLE_WORK = 1e6  # below this, finding the factors takes longer than they save

# Beyond this much work for each unit of `n log n`, and this much more, SciPy's default is a transform too.
SCIPY_STEP, SCIPY_START = 64, 1e7

# A float64 transform's error stays far below 1/2 while the product of the operands' squared norms is under this.
MAX_EXACT_ENERGY = 2.0**88


def _results(problem: Problem) -> int:
    return prod(span.length for span in problem.spans)


def _products(problem: Problem) -> int:
    return _results(problem) * prod(span.taps for span in problem.spans)


def _fourier_cost(problem: Problem) -> float:
    return FOURIER_START / problem.batch_size + FOURIER_STEP * _fourier.work(problem)


def prefers_fourier(problem: Problem) -> bool:
    return problem.dtype != BOOL and _fourier_cost(problem) < _products(problem)


def direct(problem: Problem) -> Array:
    is_plain = problem.signal.ndim == 1 and dtypes.is_inexact(problem.dtype)
    return _direct.convolved_vectors(problem) if is_plain else _direct.convolved(problem)


def fourier(problem: Problem) -> Array:
    """The result in the operands' common dtype. Integers are rounded, and wrap as they do in a direct sum."""
    dtype = problem.dtype
    if dtypes.is_inexact(dtype):
        found = _fourier.convolved(problem, dtypes.compute_dtype(dtype))
    else:
        found = ops.astype(ops.rint(_fourier.convolved(problem, FLOAT64)), INT64)
    result: Array = ops.astype(found, dtype, copy=False)
    return result


def exact_fourier(problem: Problem) -> Array:
    """`fourier`, or the direct sum for integers so large that rounding might not find them."""
    if dtypes.is_inexact(problem.dtype):
        return fourier(problem)
    a, b = (ops.max(ops.sum(ops.astype(x, FLOAT64) ** 2, problem.axes)) for x in (problem.signal, problem.kernel))
    return _fourier_if(a * b < MAX_EXACT_ENERGY, problem)


def _fourier_if(is_safe: Array, problem: Problem) -> Array:
    result: Array = cond(is_safe, lambda: fourier(problem), lambda: direct(problem))
    return result


def _factors(problem: Problem, kernel: HostArray | None) -> list[Array]:
    """The factors of a kernel that came from the host, if it has them and they are the cheapest way."""
    cost = _results(problem) * sum(span.taps + PASS for span in problem.spans if span.taps > 1)
    pays = cost < min(_products(problem) - MIN_SEPARABLE_WORK / problem.batch_size, _fourier_cost(problem))
    if kernel is None or not pays or kernel.dtype != problem.dtype:
        return []
    leading = (None,) * (problem.kernel.ndim - kernel.ndim)
    return [ops.asarray(line[leading]) for line in _direct.factors_of(kernel)]


def cheapest(problem: Problem, host_kernel: HostArray | None) -> Array:
    """`host_kernel` is the problem's kernel as NumPy's array, or None if reading it would mean leaving the graph."""
    if factors := _factors(problem, host_kernel):
        return _direct.convolved(problem, factors)
    if not prefers_fourier(problem):
        return direct(problem)
    size = prod(span.samples + span.taps for span in problem.spans)
    if dtypes.is_inexact(problem.dtype) and _products(problem) < SCIPY_STEP * size * log(size) + SCIPY_START:
        # A transform would spread one NaN over the whole result, where SciPy's direct sum would not.
        return _fourier_if(ops.all(ops.isfinite(problem.signal)) & ops.all(ops.isfinite(problem.kernel)), problem)
    return exact_fourier(problem)
