"""Taking complex numbers apart and putting them together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ndfuse._core.dtypes import HostArray, complex_dtype, real_dtype
from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise


def partwise(rule: Callable[..., Value]) -> Callable[..., Value]:
    """The complex rule that applies a real one to the real parts and to the imaginary parts."""

    def lower(b: Builder, *operands: Value) -> Value:
        reals, imags = zip(*map(b.parts, operands), strict=True)
        return b.complex(rule(b, *reals), rule(b, *imags))

    return lower


def _conjugate(b: Builder, z: Value) -> Value:
    real, imag = b.parts(z)
    return b.complex(real, -imag)


def _join(real: HostArray, imag: HostArray) -> HostArray:
    """Not `real + 1j * imag`, which spoils infinities and the signs of zeros."""
    z = np.empty(real.shape or imag.shape, complex_dtype(real.dtype))
    z.real, z.imag = real, imag
    return z


def _imag_transpose(cotangent: Node, inputs: Sequence[Node], k: int) -> Node | None:
    return nodes.apply(COMPLEX, 0, -cotangent) if inputs[0].dtype.kind == "c" else None


def _join_transpose(cotangent: Node, inputs: Sequence[Node], k: int) -> Node:
    return -nodes.apply(IMAG, cotangent) if k else nodes.apply(REAL, cotangent)


# NumPy's `real` and `imag` return views, and a result must own its memory.
REAL = Elementwise(
    "real",
    lambda z: np.array(z.real),
    lambda b, x: x,
    lower_complex=lambda b, z: b.parts(z)[0],
    result=real_dtype,
    cost=0,
    transpose=lambda cotangent, inputs, k: nodes.cast(cotangent, inputs[0].dtype),
)
IMAG = Elementwise(
    "imag",
    lambda z: np.array(z.imag),
    lambda b, x: b.constant(0, x.dtype),
    lower_complex=lambda b, z: b.parts(z)[1],
    result=real_dtype,
    cost=0,
    transpose=_imag_transpose,
)
CONJUGATE = Elementwise(
    "conjugate",
    np.conjugate,
    lambda b, x: x,
    lower_complex=_conjugate,
    transpose=lambda cotangent, inputs, k: nodes.conjugate(cotangent),
)
COMPLEX = Elementwise(
    "complex",
    _join,
    lambda b, x, y: b.complex(x, y),
    result=lambda x, y: complex_dtype(x),
    cost=0,
    transpose=_join_transpose,
)
