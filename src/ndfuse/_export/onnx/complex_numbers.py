"""Complex arithmetic and Fourier transforms, on pairs of real tensors."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from ndfuse._core.shapes import Shape
from ndfuse._export.onnx import floats
from ndfuse._export.onnx.tensors import Pair, Tensor, Value, where


def product(z: Pair, w: Pair, times: Callable[[Tensor, Tensor], Tensor] = lambda x, y: x * y) -> Pair:
    return Pair(times(z.real, w.real) - times(z.imag, w.imag), times(z.real, w.imag) + times(z.imag, w.real))


def _conjugate(z: Pair) -> Pair:
    return Pair(z.real, -z.imag)


def _over(z: Pair, x: Tensor) -> Pair:
    return Pair(z.real / x, z.imag / x)


def _divide(z: Pair, w: Pair) -> Pair:
    size = floats.hypot(*w)
    return _over(product(z, _over(_conjugate(w), size)), size)


def is_zero(z: Pair) -> Tensor:
    return z.real.equals(0) & z.imag.equals(0)


def _zero_where(condition: Tensor, z: Pair) -> Pair:
    return Pair(*(where(condition, 0, part) for part in z))


def _equal(z: Pair, w: Pair) -> Tensor:
    return z.real.equals(w.real) & z.imag.equals(w.imag)


def _exp(z: Pair) -> Pair:
    size = floats.exp(z.real)
    return Pair(size * floats.cos(z.imag), size * floats.sin(z.imag))


def _log(z: Pair) -> Pair:
    return Pair(floats.log(floats.hypot(*z)), floats.arctan2(z.imag, z.real))


def _sqrt(z: Pair) -> Pair:
    larger = floats.sqrt(floats.hypot(*z) / 2 + abs(z.real) / 2)
    smaller, left = where(is_zero(z), 0, abs(z.imag) / (2 * larger)), z.real < 0
    return Pair(where(left, smaller, larger), floats.copysign(where(left, larger, smaller), z.imag))


def _sin(z: Pair) -> Pair:
    return Pair(floats.sin(z.real) * floats.cosh(z.imag), floats.cos(z.real) * floats.sinh(z.imag))


def _cos(z: Pair) -> Pair:
    return Pair(floats.cos(z.real) * floats.cosh(z.imag), -floats.sin(z.real) * floats.sinh(z.imag))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conjugate": _conjugate,
    "negative": lambda z: Pair(-z.real, -z.imag),
    "add": lambda z, w: Pair(z.real + w.real, z.imag + w.imag),
    "subtract": lambda z, w: Pair(z.real - w.real, z.imag - w.imag),
    "multiply": product,
    "scale": lambda z, w: _zero_where(is_zero(z) | is_zero(w), product(z, w)),
    "divide": _divide,
    "absolute": lambda z: floats.hypot(*z),
    "sign": lambda z: _zero_where(is_zero(z), _over(z, floats.hypot(*z))),
    "equal": _equal,
    "not_equal": lambda z, w: ~_equal(z, w),
    "isnan": lambda z: z.real.isnan | z.imag.isnan,
    "isinf": lambda z: z.real.isinf | z.imag.isinf,
    "isfinite": lambda z: (abs(z.real) < np.inf) & (abs(z.imag) < np.inf),
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "sin": _sin,
    "cos": _cos,
}


def _transform(z: Pair, axis: int, inverse: bool) -> Pair:
    """Without scaling. The inverse is the forward transform with the parts swapped."""
    shape = z.real.shape
    lines = (
        Pair(*z[:: -1 if inverse else 1])
        .joined()
        .reshape((prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :]), 2))
    )
    result = lines.builder.tensor(lines.shape, lines.dtype)
    lines.builder.emit("DFT", [lines, None, lines.builder.constant(1)], [result])
    return Pair(*Pair.of(result.reshape((*shape, 2)))[:: -1 if inverse else 1])


def _whole_spectrum(half: Pair, axis: int, length: int) -> Pair:
    places = np.arange(length)
    real, imag = (part.take(part.builder.constant(np.minimum(places, length - places)), axis) for part in half)
    signs = np.where(2 * places > length, -1, 1).reshape(length, *[1] * (len(imag.shape) - axis - 1))
    return Pair(real, imag * signs)


def fft(x: Value, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None) -> Value:
    z = x if isinstance(x, Pair) else Pair(x, x.like(0).broadcast(x.shape))
    inverse = kind.startswith("i")
    for axis in axes:
        z = _transform(
            _whole_spectrum(z, axis, lengths[-1]) if kind == "irfft" and axis == axes[-1] else z, axis, inverse
        )
    exponent = 0.5 if norm == "ortho" else float(inverse != (norm == "forward"))
    if exponent:
        z = _over(z, z.real.like(prod(lengths) ** exponent))
    if kind == "rfft":
        return Pair(*(part.pick({axes[-1]: range(lengths[-1] // 2 + 1)}) for part in z))
    return z.real if kind == "irfft" else z
