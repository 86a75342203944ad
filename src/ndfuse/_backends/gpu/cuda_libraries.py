"""The library primitives that CuPy computes: with cuFFT, cuSOLVER and Thrust."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import cupyx
import numpy as np

from ndfuse._core.dtypes import BFLOAT16, BOOL
from ndfuse._core.shapes import Shape
from ndfuse._ir.primitive import Library, Spec
from ndfuse._ir.primitives import linalg, sampling, sorting
from ndfuse._ir.primitives.fourier import FFT


def _fft(x: Any, kind: str, axes: tuple[int, ...], lengths: Shape, norm: str | None) -> Any:
    if len(axes) == 1:
        return getattr(cupy.fft, kind)(x, lengths[0], axes[0], norm)
    return getattr(cupy.fft, f"{kind}n")(x, lengths, axes, norm)


def _fallible(routine: Callable[..., Any]) -> Callable[..., Any]:
    """A failure is left to the reference, which gives the NaNs and the flag that the primitive promises."""

    def form(*arguments: Any) -> Any:
        try:
            with cupyx.errstate(linalg="raise"):
                results = routine(*arguments)
        except np.linalg.LinAlgError:
            return None
        return *(results if isinstance(results, tuple) else (results,)), cupy.ones((), BOOL)

    return form


def _eigh(a: Any, triangle: str, vectors: bool) -> Any:
    return (cupy.linalg.eigh if vectors else cupy.linalg.eigvalsh)(a, triangle)


def _qr(a: Any, mode: str) -> Any:
    return (cupy.linalg.qr(a, mode),) if mode == "r" else cupy.linalg.qr(a, mode)


def _solve_triangular(a: Any, b: Any, lower: bool, unit_diagonal: bool) -> Any:
    from cupyx.scipy.linalg import solve_triangular

    return solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)


def _sorting(routine: Callable[..., Any]) -> Callable[..., Any]:
    """CuPy's sorts are all stable, so their one parameter is dropped. A sorted array is also partitioned."""
    return lambda x, option: routine(x)


def _lexsort(*keys: Any) -> Any:
    """A stable sort by each key in turn. CuPy's own takes only vectors of one dtype."""
    order = cupy.argsort(keys[0])
    for key in keys[1:]:
        order = cupy.take_along_axis(order, cupy.argsort(cupy.take_along_axis(key, order, -1)), -1)
    return order


def _isin(x: Any, members: Any) -> Any:
    """Other pairs of dtypes are left to NumPy, which compares large integers exactly."""
    return cupy.isin(x, members) if x.dtype == members.dtype and x.dtype.kind in "iuf" else None


# Each takes CuPy's arrays and the primitive's parameters. None leaves the call to a generated kernel or to the host.
_FORMS: dict[Library, Callable[..., Any]] = {
    FFT: _fft,
    linalg.SOLVE: _fallible(cupy.linalg.solve),
    linalg.CHOLESKY: _fallible(cupy.linalg.cholesky),
    linalg.SVD: _fallible(cupy.linalg.svd),
    linalg.EIGH: _fallible(_eigh),
    linalg.QR: _qr,
    linalg.DET: cupy.linalg.det,
    linalg.SLOGDET: cupy.linalg.slogdet,
    linalg.SOLVE_TRIANGULAR: _solve_triangular,
    sorting.SORT: _sorting(cupy.sort),
    sorting.ARGSORT: _sorting(cupy.argsort),
    sorting.PARTITION: _sorting(cupy.sort),
    sorting.ARGPARTITION: _sorting(cupy.argsort),
    sorting.LEXSORT: _lexsort,
    sorting.ISIN: _isin,
    sampling.ORDER: cupy.argsort,
    sorting.SEARCHSORTED: cupy.searchsorted,
    sorting.TRUE_POSITIONS: lambda mask, count: cupy.flatnonzero(mask),
}


def library_results(primitive: Library, arrays: Sequence[Any], params: tuple[Any, ...]) -> list[Any] | None:
    """C-contiguous results that each start a block of their own, or None if CuPy does not make this call."""
    form = _FORMS.get(primitive)
    if form is None or any(x.dtype == BFLOAT16 or not x.size for x in arrays):
        return None
    results = form(*arrays, *params)
    if results is None:
        return None
    specs: Any = primitive.infer(arrays, params)
    pairs = zip(results, specs, strict=True) if isinstance(results, tuple) else [(results, Spec(*specs))]
    taken, owned = {x.data.mem.ptr for x in arrays}, []
    for result, (shape, dtype) in pairs:
        is_own = result.data.ptr == result.data.mem.ptr and result.data.ptr not in taken
        owned.append(result.astype(dtype, order="C", copy=not is_own).reshape(shape))
        taken.add(owned[-1].data.ptr)
    return owned
