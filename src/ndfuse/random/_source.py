"""What `Generator` and `RandomState` draw from: our stream, or the NumPy generator that stands in for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import wraps
from math import prod
from typing import Any, Self, TypeVar, cast

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import export, from_host, from_node, host_of, small_host
from ndfuse._array.placement import call_on, other_device, placed
from ndfuse._array.state import SCALARS, wrap
from ndfuse._array.weak_scalar import weakened
from ndfuse._core import dtypes
from ndfuse._core.devices import ACCELERATORS
from ndfuse._core.dtypes import BFLOAT16, FLOAT64, UINT64, DType
from ndfuse._core.errors import TraceError, translated
from ndfuse._core.mode import changed_mode, current_mode, silently
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir.bind import report_unrepeatable
from ndfuse._ir.changing import ChangingNumber
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.sampling import SEEDED
from ndfuse._numpy.calls import library
from ndfuse._transforms.draws import HostCalls, draw_on_host, innermost_tracer, repeating_tracer, report_host_draw
from ndfuse._transforms.trees import flatten_leaves
from ndfuse.random._draws import HostDraw, LazyDraw, NumberDraw
from ndfuse.random._formulas import Distribution
from ndfuse.random._parameters import as_parameter, result_shape
from ndfuse.random._stream import Stream

Method = TypeVar("Method", bound=Callable[..., Any])
_LOCK = fork_safe_lock()
_PLAIN = frozenset({int, float, bool, str, type, type(None)})
_SHIFTED = {"normal": "standard_normal", "uniform": "random"}


def to_numpy(x: Any) -> Any:
    """An argument with our arrays in it replaced by NumPy's, and changing numbers by their values."""
    kind = type(x)
    if kind in _PLAIN:
        return x
    if kind is list or kind is tuple:
        return kind(map(to_numpy, x))
    if isinstance(x, Array):
        return host_of(x) if kind in SCALARS else np.array(host_of(x))[()]
    return deepcopy(x) if isinstance(x, ChangingNumber) else x  # a copy of one is the number itself


def from_numpy(x: Any) -> Any:
    """NumPy's result as our array, unless it is of strings, objects or another dtype that we do not have."""
    if type(x) in _PLAIN:
        return x
    return from_host(x) if isinstance(x, (np.ndarray, np.generic)) and x.dtype in dtypes.CANONICAL else x


def call_numpy(call: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        if not kwargs:
            return function(*args) if _PLAIN.issuperset(map(type, args)) else function(*map(to_numpy, args))
        return function(*map(to_numpy, args), **{name: to_numpy(value) for name, value in kwargs.items()})
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise translated(error, call) from None


def _refuse_lost_derivative(call: str, drawn: Any, arguments: Sequence[Any]) -> None:
    """Real variates depend smoothly on their parameters, and no derivative can follow them through NumPy."""
    if np.asarray(drawn).dtype.kind in "fc":
        for x in flatten_leaves(arguments)[0]:
            if isinstance(x, Array):
                export(x, f"NumPy's own {call}")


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
        tracer = innermost_tracer()
        if tracer and stream.born > tracer.start and not hasattr(self, "_stream"):
            tracer.seeded_generators.append(self)
        if tracer and twin is not None:
            raise TraceError(
                f"{tracer.call}: the function makes a generator over one of NumPy's, which may or may not "
                "start at the same place in each example, turn or call; make it outside the function"
            )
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

    def _is_repeated(self) -> bool:
        """Whether a draw made now stands for many, one for each example, turn or call of a traced function."""
        return bool(current_mode().recorders) and repeating_tracer(self._stream) is not None

    def _number(self, drawn: Array) -> Any:
        """A single variate as NumPy gives it: a Python number, unless it stands for many."""
        return weakened(drawn) if self._is_repeated() else drawn.item()

    def _any_twin(self) -> Any:
        """The twin, for a caller that tells the transforms what it does with it."""
        if self._twin_made is None:
            with _LOCK:
                if self._twin_made is None:
                    self._twin_made = self._new_twin()
        return self._twin_made

    def _twin(self) -> Any:
        report_unrepeatable("draws NumPy's random numbers")
        self._stream.check_not_repeated("uses the state of a random generator from outside it, or hands it to NumPy")
        return self._any_twin()

    def _from_twin(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if not current_mode().recorders:
            return from_numpy(call_numpy(name, getattr(self._any_twin(), name), *args, **kwargs))
        if self._is_repeated():
            return self._from_twin_in_each_run(name, args, kwargs)
        report_host_draw(self._stream)
        drawn = call_numpy(name, getattr(self._twin(), name), *args, **kwargs)
        _refuse_lost_derivative(name, drawn, [*args, *kwargs.values()])
        return from_numpy(drawn)

    def _from_twin_in_each_run(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Array:
        """A throwaway generator checks the arguments now, and shows the result's type."""
        try:
            fixed, named = deepcopy((to_numpy(tuple(args)), {key: to_numpy(x) for key, x in kwargs.items()}))
        except TraceError:
            raise TraceError(
                f"{name}: NumPy's generators need the values of their parameters, and inside vmap, trace or scan "
                "these have none. Use one of ndfuse's own generators, or draw standard variates and transform them."
            ) from None
        stand_in = type(self._any_twin())(np.random.PCG64(0))
        sample = call_numpy(name, getattr(stand_in, name), *fixed, **named)
        example = np.asarray(sample)
        if example.dtype not in dtypes.CANONICAL:
            raise TraceError(f"{name}: inside vmap, trace or scan a draw must be of numbers, not of {example.dtype}")
        _refuse_lost_derivative(name, example, [*args, *kwargs.values()])

        def run() -> list[Any]:
            return [getattr(self._twin(), name)(*fixed, **named)]

        spec = Spec(example.shape, dtypes.CANONICAL[example.dtype])
        drawn = from_node(draw_on_host(HostCalls(run, (spec,), (self._stream,)))[0])
        return weakened(drawn) if type(sample) is float else drawn

    def _twin_variates(self, distribution: Distribution, given: Sequence[Any], size: Any) -> Any:
        """Under a transform we shift and scale, as NumPy does, so that parameters can be mapped or differentiated."""
        call = distribution.name
        if not current_mode().recorders or call not in _SHIFTED or not any(isinstance(x, Array) for x in given):
            return self._from_twin(call, *given, size)
        first, second = (ops.asarray(as_parameter(x, FLOAT64, call)) for x in given)
        for check in distribution.checks:
            check.enforce(call, first, second)
        shape = result_shape(size, (first.shape, second.shape), call)
        standard = self._from_twin(_SHIFTED[call], shape)
        return first + (second - first if call == "uniform" else second) * standard

    def _sample(self, distribution: Distribution, size: Any, given: Sequence[Any] = (), dtype: DType = FLOAT64) -> Any:
        """Variates in a real dtype. The default stands for the distribution's own, which may be int64."""
        if ACCELERATORS and (device := other_device(given, {})):
            return call_on(device, self._sample, distribution, size, given, dtype)
        call, formula, checks, kinds = distribution
        if self._follows_numpy():
            drawn = self._twin_variates(distribution, given, size)
            if dtype is FLOAT64 or type(drawn) is float:
                return drawn
            drawn = ops.astype(drawn, dtype)
            return ops.minimum(drawn, 1 - float(ops.finfo(dtype).eps) / 2) if call == "random" else drawn  # not up to 1
        parameters, numbers = [], True
        for x, kind in zip(given, kinds, strict=False):
            if kind is FLOAT64 and (type(x) is float or (type(x) is int and -(2**63) < x < 2**63)):
                parameters.append(float(x))
            else:
                parameters.append(as_parameter(x, kind, call))
                numbers &= isinstance(parameters[-1], (int, float))
        for check in checks:
            if not numbers:
                with np.errstate(all="ignore"):
                    check.enforce(call, *parameters)
            elif check.fails(*parameters):
                check.enforce(call, *parameters)
        if numbers and size is None and dtype is FLOAT64 and not self._is_repeated():
            return formula(self._numbers, *parameters)
        result = self._draw(formula, size, parameters, dtype, call)
        return self._number(result) if numbers and size is None else result

    def _draw(
        self, formula: Callable[..., Any], size: Any, parameters: Sequence[Any], dtype: DType, call: str
    ) -> Array:
        """A formula's array: at once if it is small, and otherwise pending. It is cast to any dtype but the default."""
        shapes, are_known = [], True
        for x in parameters:
            if not isinstance(x, (int, float)):
                shapes.append(x.shape)
                are_known = are_known and not isinstance(x, Array)
        shape = result_shape(size, shapes, call)
        if are_known and self._is_small(shape):
            host = silently(self._on_host, formula, shape, parameters, dtype)
            return from_host(host) if dtype is BFLOAT16 or not host.flags.c_contiguous else wrap(host)
        draw = LazyDraw(self._stream, shape, dtype, self._stream_in_use)
        with np.errstate(all="ignore"):  # as in NumPy, the arithmetic inside a sampler reports nothing
            result = formula(draw, *(ops.asarray(x) if isinstance(x, np.ndarray) else x for x in parameters))
            result = result if dtype is FLOAT64 else draw.cast(result, dtype)
        return cast(Array, result if size is None else ops.asarray(result))

    def _is_small(self, shape: Shape) -> bool:
        mode = current_mode()
        return mode.is_small(prod(shape)) and not (mode.recorders and self._is_repeated())

    def _on_host(self, formula: Callable[..., Any], shape: Shape, parameters: Sequence[Any], dtype: DType) -> Any:
        result = np.asarray(formula(HostDraw(self._stream, shape, dtype), *parameters))
        return result if dtype is FLOAT64 else result.astype(dtype, copy=False)

    def _words(self, shape: Shape) -> Array:
        return self._draw(lambda d: d.words().copy(), shape, (), FLOAT64, "random")

    @placed
    def _seeded(self, call: str, operands: Sequence[Any], shape: Shape, dtype: DType, **options: Any) -> Array:
        """NumPy's sampler, seeded with two of our words. It runs now, since it checks the parameters too."""
        params = (call, tuple(options.items()), shape, dtype)
        hosts = [small_host(x) if isinstance(x, Array) else x for x in operands]
        try:
            if self._is_small(shape) and not any(host is None for host in hosts):
                return from_host(SEEDED.reference(HostDraw(self._stream, (2,), dtype).words(), *hosts, *params))
            arrays = list(map(ops.asarray, operands))
            if self._is_repeated():  # the seed has no value yet, so any other serves to check the parameters
                with changed_mode(recorders=tuple(x for x in current_mode().recorders if x.conditional)):
                    library.call(SEEDED, [ops.zeros(2, UINT64), *arrays], *params, now=True)
            return library.call(SEEDED, [self._words((2,)), *arrays], *params, now=True)
        except (TypeError, ValueError, OverflowError) as error:
            raise translated(error, call) from None
