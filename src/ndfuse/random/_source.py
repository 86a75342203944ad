"""What `Generator` and `RandomState` draw from: our stream, or the NumPy generator that stands in for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import wraps
from math import prod
from typing import Any, Self, TypeVar, cast

import numpy as np

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, host_of, small_host
from ndfuse._array.eager import wrap
from ndfuse._array.placement import call_on, other_device, placed
from ndfuse._core import dtypes
from ndfuse._core.devices import ACCELERATORS
from ndfuse._core.dtypes import BFLOAT16, FLOAT64, DType
from ndfuse._core.errors import translated
from ndfuse._core.mode import current_mode, silently
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._graph.bind import report_unrepeatable
from ndfuse._graph.primitives.sampling import SEEDED
from ndfuse._ops import library
from ndfuse.random._draws import HostDraw, LazyDraw, NumberDraw
from ndfuse.random._formulas import Distribution
from ndfuse.random._parameters import as_parameter, result_shape
from ndfuse.random._stream import Stream

Method = TypeVar("Method", bound=Callable[..., Any])
_LOCK = fork_safe_lock()


def to_numpy(x: Any) -> Any:
    """An argument with our arrays in it replaced by NumPy's."""
    if type(x) in (list, tuple):
        return type(x)(map(to_numpy, x))
    return np.array(host_of(x))[()] if isinstance(x, Array) else x


def from_numpy(x: Any) -> Any:
    """NumPy's result as our array, unless it is of strings, objects or another dtype that we do not have."""
    return from_host(x) if isinstance(x, np.ndarray | np.generic) and x.dtype in dtypes.CANONICAL else x


def call_numpy(call: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*map(to_numpy, args), **{name: to_numpy(value) for name, value in kwargs.items()})
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise translated(error, call) from None


def mirrored(method: Method) -> Method:
    """Call NumPy's method of this name instead, whenever NumPy's stream is the one in use."""

    @wraps(method)
    def wrapper(self: Source, *args: Any, **kwargs: Any) -> Any:
        if ACCELERATORS and (device := other_device(args, kwargs)):
            return call_on(device, wrapper, self, *args, **kwargs)
        if self._follows_numpy():
            return self._from_twin(method.__name__, *args, **kwargs)
        return method(self, *args, **kwargs)

    return cast(Method, wrapper)


class Source(ABC):
    """The twin is the NumPy generator with the same seed. It draws under `config.random == "numpy"`.

    A source that was given one of NumPy's bit generators or states is `_pinned`: its twin always draws.
    """

    def _start(self, stream: Stream, twin: Any = None) -> None:
        report_unrepeatable("makes or seeds a random generator")
        self._stream, self._twin_made, self._pinned = stream, twin, twin is not None
        self._numbers = NumberDraw(stream)

    def __getstate__(self) -> dict[str, Any]:
        # The draw is made anew, since dtypes are compared by identity, which a copy would lose.
        return {name: value for name, value in vars(self).items() if name != "_numbers"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _numbers=NumberDraw(attributes["_stream"]))

    def __copy__(self) -> Self:
        return deepcopy(self)

    @abstractmethod
    def _new_twin(self) -> Any: ...

    def _follows_numpy(self) -> bool:
        return self._pinned or config.random == "numpy"

    def _stream_in_use(self) -> Stream | None:
        """What a replay of a compiled function draws from."""
        return None if self._follows_numpy() else self._stream

    def _twin(self) -> Any:
        report_unrepeatable("draws NumPy's random numbers")
        with _LOCK:
            if self._twin_made is None:
                self._twin_made = self._new_twin()
            return self._twin_made

    def _from_twin(self, name: str, *args: Any, **kwargs: Any) -> Any:
        for recorder in current_mode().recorders:
            recorder.drew(self._stream, 0, None)
        return from_numpy(call_numpy(name, getattr(self._twin(), name), *args, **kwargs))

    def _sample(self, distribution: Distribution, size: Any, given: Sequence[Any] = (), dtype: DType = FLOAT64) -> Any:
        """Variates in a real dtype. The default stands for the distribution's own, which may be int64."""
        if ACCELERATORS and (device := other_device(given, {})):
            return call_on(device, self._sample, distribution, size, given, dtype)
        call, formula, checks, kinds = distribution
        if self._follows_numpy():
            drawn = self._from_twin(call, *given, size)
            return drawn if dtype is FLOAT64 or type(drawn) is float else ops.astype(drawn, dtype)
        parameters, numbers = [], True
        for x, kind in zip(given, kinds, strict=False):
            if kind is FLOAT64 and (type(x) is float or (type(x) is int and -(2**63) < x < 2**63)):
                parameters.append(float(x))
            else:
                parameters.append(as_parameter(x, kind, call))
                numbers &= isinstance(parameters[-1], int | float)
        for check in checks:
            if not numbers:
                with np.errstate(all="ignore"):
                    check.enforce(call, *parameters)
            elif check.fails(*parameters):
                check.enforce(call, *parameters)
        if numbers and size is None and dtype is FLOAT64:
            return formula(self._numbers, *parameters)
        result = self._draw(formula, size, parameters, dtype, call)
        return result.item() if numbers and size is None else result

    def _draw(
        self, formula: Callable[..., Any], size: Any, parameters: Sequence[Any], dtype: DType, call: str
    ) -> Array:
        """A formula's array: at once if it is small, and otherwise pending. It is cast to any dtype but the default."""
        arrays = [x for x in parameters if not isinstance(x, int | float)]
        shape = result_shape(size, [x.shape for x in arrays], call)
        if prod(shape) < current_mode().eager_below and not (arrays and any(isinstance(x, Array) for x in arrays)):
            host = silently(self._on_host, formula, shape, parameters, dtype)
            return from_host(host) if dtype is BFLOAT16 or not host.flags.c_contiguous else wrap(host)
        for recorder in current_mode().recorders:
            recorder.sampled(self._stream_in_use)
        draw = LazyDraw(self._stream, shape, dtype)
        result = formula(draw, *(ops.asarray(x) if isinstance(x, np.ndarray) else x for x in parameters))
        result = result if dtype is FLOAT64 else draw.cast(result, dtype)
        return cast(Array, result if size is None else ops.asarray(result))

    def _on_host(self, formula: Callable[..., Any], shape: Shape, parameters: Sequence[Any], dtype: DType) -> Any:
        result = np.asarray(formula(HostDraw(self._stream, shape, dtype), *parameters))
        return result if dtype is FLOAT64 else result.astype(dtype, copy=False)

    def _words(self, shape: Shape) -> Array:
        return self._draw(lambda d: d.words().copy(), shape, (), FLOAT64, "random")

    @placed
    def _seeded(self, call: str, operands: Sequence[Any], shape: Shape, dtype: DType, **options: Any) -> Array:
        """NumPy's sampler, seeded with two of our words. It runs now, since it checks the parameters too."""
        limit, params = current_mode().eager_below, (call, tuple(options.items()), shape, dtype)
        hosts = [small_host(x, limit) if isinstance(x, Array) else x for x in operands]
        try:
            if prod(shape) < limit and not any(host is None for host in hosts):
                return from_host(SEEDED.reference(HostDraw(self._stream, (2,), dtype).words(), *hosts, *params))
            return library.call(SEEDED, [self._words((2,)), *map(ops.asarray, operands)], *params, now=True)
        except (TypeError, ValueError, OverflowError) as error:
            raise translated(error, call) from None
