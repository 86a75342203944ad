"""Where a call's variates come from: NumPy's generator, or our stream as a number, a small array or a pending one."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from copy import deepcopy
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, host_of
from ndfuse._array.placement import call_on, other_device
from ndfuse._array.state import NDARRAY, SCALARS, wrap
from ndfuse._core import intrinsics
from ndfuse._core.devices import ACCELERATORS, CPU
from ndfuse._core.dtypes import BFLOAT16, CANONICAL, FLOAT32, FLOAT64, DType
from ndfuse._core.errors import DTypeError, ShapeError, translated
from ndfuse._core.loading import LazyModule
from ndfuse._core.mode import current_mode, silently
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape, as_shape
from ndfuse._ir.changing import ChangingNumber
from ndfuse._transforms.draws import repeating_tracer
from ndfuse.random._draws import HostDraw, LazyDraw
from ndfuse.random._parameters import Distribution, as_inexact, as_parameter, result_shape

if TYPE_CHECKING:
    from ndfuse._numpy.elementwise import broadcasting
    from ndfuse.random._source import Source
else:
    broadcasting = LazyModule("ndfuse._numpy.elementwise.broadcasting")

_PLAIN = frozenset({int, float, bool, str, type, type(None)})
_NUMPYS = (np.ndarray, np.generic)
_FLOAT64 = np.float64
_NO_KEYWORDS: dict[str, Any] = {}
_SILENT = silently(copy_context)  # `silently` itself would add a quarter to the time of a short draw


def to_numpy(x: Any) -> Any:
    """An argument with our arrays in it replaced by NumPy's, and changing numbers by their values."""
    kind = type(x)
    if kind in _PLAIN:
        return x
    if kind is tuple:
        return _all_to_numpy(x)
    if kind is list:
        return [to_numpy(item) for item in x]
    if isinstance(x, Array):
        return host_of(x) if kind in SCALARS else np.array(host_of(x))[()]
    return deepcopy(x) if isinstance(x, ChangingNumber) else x  # a copy of one is the number itself


def _all_to_numpy(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return items if _are_plain(items) else tuple([to_numpy(x) for x in items])


def _are_plain(items: tuple[Any, ...]) -> bool:
    for x in items:  # noqa: SIM110 (a function that Cython calls directly can have no generator in it)
        if not (_are_plain(x) if type(x) is tuple else type(x) in _PLAIN):
            return False
    return True


def from_numpy(x: Any) -> Any:
    """NumPy's result as our array, unless it is of strings, objects or another dtype that we do not have."""
    if type(x) in _PLAIN or not isinstance(x, _NUMPYS):
        return x
    dtype, mode = CANONICAL.get(x.dtype), current_mode()
    if dtype is None:
        return x
    is_dense = intrinsics.is_own_and_dense(x) if type(x) is NDARRAY else not isinstance(x, NDARRAY)
    return wrap(x) if is_dense and dtype is not BFLOAT16 and mode.device is CPU and not mode.recorders else from_host(x)


def _called(call: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        if not kwargs:
            return function(*_all_to_numpy(args))
        return function(*_all_to_numpy(args), **{name: to_numpy(value) for name, value in kwargs.items()})
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise translated(error, call) from None


def call_numpy(call: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return _called(call, function, args, kwargs)


def follows_numpy(source: Source) -> bool:
    return source._pinned or config.random == "numpy"


def is_repeated(source: Source) -> bool:
    """Whether a draw made now stands for many, one for each example, turn or call of a traced function."""
    mode = current_mode()
    return len(mode.recorders) > 0 and repeating_tracer(source._stream) is not None


def is_at_once(source: Source, shape: Shape) -> bool:
    """Whether a draw of this shape is made on the host, and is never pending."""
    mode = current_mode()
    return mode.is_small(shape[0] if len(shape) == 1 else prod(shape)) and not is_repeated(source)


def from_twin(source: Source, name: str, args: tuple[Any, ...], kwargs: dict[str, Any] = _NO_KEYWORDS) -> Any:
    """The result of the method of this name in the source's NumPy generator."""
    mode = current_mode()
    if mode.recorders:
        return source._from_twin_under_transform(name, args, kwargs)
    return from_numpy(_called(name, getattr(source._twin_made or source._any_twin(), name), args, kwargs))


def sample(
    source: Source, distribution: Distribution, size: Any, given: tuple[Any, ...] = (), dtype: DType = FLOAT64
) -> Any:
    """Variates in a real dtype. The default stands for the distribution's own, which may be int64."""
    if ACCELERATORS and (device := other_device(given, {})):
        return call_on(device, sample, source, distribution, size, given, dtype)
    if follows_numpy(source):
        return _sample_of_twin(source, distribution, size, given, dtype)
    call, parameters, are_numbers = distribution.name, _parameters(distribution, given), True
    for x in parameters:
        are_numbers = are_numbers and (type(x) is float or type(x) is int)
    for check in distribution.checks:
        if not are_numbers:
            with np.errstate(all="ignore"):
                check.enforce(call, *parameters)
        elif check.fails(*parameters):
            check.enforce(call, *parameters)
    if are_numbers and size is None and dtype is FLOAT64 and not is_repeated(source):
        return _applied(distribution.formula, source._numbers, parameters)
    result = draw(source, distribution.formula, size, parameters, dtype, call)
    return source._number(result) if are_numbers and size is None else result


def standard(
    source: Source,
    distribution: Distribution,
    size: Any,
    given: tuple[Any, ...],
    dtype: Any,
    out: Any,
    method: str = "zig",
) -> Any:
    """`sample`, for a distribution whose method in NumPy's `Generator` has `dtype` and `out`."""
    if dtype is _FLOAT64 and out is None and method == "zig":
        return sample(source, distribution, size, given)
    call = distribution.name
    dtype = as_inexact(dtype, call, True)
    if out is not None:
        target = broadcasting.destination(out, call)
        if target.dtype != dtype:
            raise DTypeError(f"{call}: out must have the dtype {dtype}, not {target.dtype}")
        if size is not None and as_shape(size, call) != target.shape:
            raise ShapeError(f"{call}: size is {size}, but out has shape {target.shape}")
        if follows_numpy(source) and not given and target.flags.f_contiguous:  # NumPy fills in memory order
            drawn = standard(source, distribution, target.shape[::-1], (), dtype, None, method).T
        else:
            drawn = standard(source, distribution, target.shape, given, dtype, None, method)
        return broadcasting.deliver(drawn, out, call)
    if follows_numpy(source) and isinstance(source._any_twin(), np.random.Generator) and dtype in (FLOAT32, FLOAT64):
        return from_twin(source, call, (*given, size, dtype), {} if method == "zig" else {"method": method})
    return sample(source, distribution, size, given, dtype)


def _parameters(distribution: Distribution, given: tuple[Any, ...]) -> tuple[Any, ...]:
    dtype = distribution.first_dtype
    for x in given:
        if type(x) is not float or dtype is not FLOAT64:
            break
    else:
        return given
    converted = []
    for x in given:
        converted.append(as_parameter(x, dtype, distribution.name))
        dtype = FLOAT64
    return tuple(converted)


def _sample_of_twin(source: Source, distribution: Distribution, size: Any, given: tuple[Any, ...], dtype: DType) -> Any:
    mode = current_mode()
    if mode.recorders:
        drawn = source._twin_variates(distribution, given, size)
    else:
        drawn = from_twin(source, distribution.name, given if size is None else given + (size,))  # noqa: RUF005
    if dtype is FLOAT64 or type(drawn) is float:
        return drawn
    drawn = ops.astype(drawn, dtype)
    is_below_one = distribution.name == "random"  # which rounding must not undo
    return ops.minimum(drawn, 1 - float(ops.finfo(dtype).eps) / 2) if is_below_one else drawn


def _applied(formula: Callable[..., Any], variates: Any, parameters: tuple[Any, ...]) -> Any:
    """Compiled, a call with a star builds two tuples, and takes as long as a short formula."""
    if len(parameters) > 2:
        return formula(variates, *parameters)
    if len(parameters) == 2:
        return formula(variates, parameters[0], parameters[1])
    return formula(variates, parameters[0]) if parameters else formula(variates)


def draw(
    source: Source, formula: Callable[..., Any], size: Any, parameters: tuple[Any, ...], dtype: DType, call: str
) -> Any:
    """A formula's array: at once if it is small, and otherwise pending. It is cast to any dtype but the default."""
    shapes, are_known = [], True
    for x in parameters:
        if type(x) is not float and type(x) is not int:
            shapes.append(x.shape)
            are_known = are_known and type(x) is NDARRAY
    shape = result_shape(size, shapes, call)
    if are_known and is_at_once(source, shape):
        host = _SILENT.copy().run(_on_host, formula, HostDraw(source._stream, shape, dtype), parameters)
        is_dense = intrinsics.is_own_and_dense(host) or host.flags.c_contiguous
        return wrap(host) if is_dense and dtype is not BFLOAT16 else from_host(host)
    lazy = LazyDraw(source._stream, shape, dtype, source._stream_in_use)
    with np.errstate(all="ignore"):  # as in NumPy, the arithmetic inside a sampler reports nothing
        result = formula(lazy, *[ops.asarray(x) if isinstance(x, NDARRAY) else x for x in parameters])
        result = result if dtype is FLOAT64 else lazy.cast(result, dtype)
    return result if size is None else ops.asarray(result)


def _on_host(formula: Callable[..., Any], variates: HostDraw, parameters: tuple[Any, ...]) -> Any:
    result = _applied(formula, variates, parameters)
    result = result if type(result) is NDARRAY else np.asarray(result)
    return result if variates.dtype is FLOAT64 else result.astype(variates.dtype, copy=False)
