"""What `Generator` and `RandomState` draw from: our stream, or the NumPy generator that stands in for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import export, from_host, from_node, small_host
from ndfuse._array.placement import call_on, other_device, placed
from ndfuse._array.weak_scalar import weakened
from ndfuse._core import dtypes
from ndfuse._core.devices import ACCELERATORS
from ndfuse._core.dtypes import FLOAT64, UINT64, DType
from ndfuse._core.errors import TraceError, translated
from ndfuse._core.loading import LazyModule
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir.bind import report_unrepeatable
from ndfuse._ir.primitive import Spec
from ndfuse._transforms.draws import HostCalls, draw_on_host, innermost_tracer, report_host_draw
from ndfuse.random._dispatch import (
    call_numpy,
    draw,
    follows_numpy,
    from_numpy,
    from_twin,
    is_at_once,
    is_repeated,
    to_numpy,
)
from ndfuse.random._draws import HostDraw, NumberDraw
from ndfuse.random._parameters import Distribution, as_parameter, result_shape
from ndfuse.random._stream import Stream

if TYPE_CHECKING:
    from ndfuse._ir.primitives import sampling
    from ndfuse._numpy.calls import library
    from ndfuse._transforms import trees
else:
    sampling = LazyModule("ndfuse._ir.primitives.sampling")
    library = LazyModule("ndfuse._numpy.calls.library")
    trees = LazyModule("ndfuse._transforms.trees")

Method = TypeVar("Method", bound=Callable[..., Any])
_LOCK = fork_safe_lock()
_SHIFTED = {"normal": "standard_normal", "uniform": "random"}


def _refuse_lost_derivative(call: str, drawn: Any, arguments: Sequence[Any]) -> None:
    """Real variates depend smoothly on their parameters, and no derivative can follow them through NumPy."""
    if np.asarray(drawn).dtype.kind in "fc":
        for x in trees.flatten_leaves(arguments)[0]:
            if isinstance(x, Array):
                export(x, f"NumPy's own {call}")


def mirrored(method: Method) -> Method:
    """Call NumPy's method of this name instead, whenever NumPy's stream is the one in use."""
    name = method.__name__

    @wraps(method)
    def wrapper(self: Source, *args: Any, **kwargs: Any) -> Any:
        if ACCELERATORS and (device := other_device(args, kwargs)):
            return call_on(device, wrapper, self, *args, **kwargs)
        if follows_numpy(self):
            return from_twin(self, name, args, kwargs)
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
        # The draw is made anew, since it points into the stream and a compiled one cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "_numbers"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _numbers=NumberDraw(attributes["_stream"]))

    def __copy__(self) -> Self:
        return deepcopy(self)

    @abstractmethod
    def _new_twin(self) -> Any: ...

    def _stream_in_use(self) -> Stream | None:
        """What a replay of a compiled function draws from."""
        return None if follows_numpy(self) else self._stream

    def _number(self, drawn: Array) -> Any:
        """A single variate as NumPy gives it: a Python number, unless it stands for many."""
        return weakened(drawn) if is_repeated(self) else drawn.item()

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

    def _from_twin_under_transform(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_repeated(self):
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
        if call not in _SHIFTED or not any(isinstance(x, Array) for x in given):
            return from_twin(self, call, (*given, size))
        first, second = (ops.asarray(as_parameter(x, FLOAT64, call)) for x in given)
        for check in distribution.checks:
            check.enforce(call, first, second)
        shape = result_shape(size, (first.shape, second.shape), call)
        standard = from_twin(self, _SHIFTED[call], (shape,))
        return first + (second - first if call == "uniform" else second) * standard

    def _words(self, shape: Shape) -> Any:
        return draw(self, lambda d: d.words().copy(), shape, (), FLOAT64, "random")

    @placed
    def _seeded(self, call: str, operands: Sequence[Any], shape: Shape, dtype: DType, **options: Any) -> Array:
        """NumPy's sampler, seeded with two of our words. It runs now, since it checks the parameters too."""
        params = (call, tuple(options.items()), shape, dtype)
        hosts = [small_host(x) if isinstance(x, Array) else x for x in operands]
        try:
            if is_at_once(self, shape) and not any(host is None for host in hosts):
                seed = HostDraw(self._stream, (2,), dtype).words()
                return from_host(sampling.SEEDED.reference(seed, *hosts, *params))
            arrays = list(map(ops.asarray, operands))
            if is_repeated(self):  # the seed has no value yet, so any other serves to check the parameters
                with changed_mode(recorders=tuple(x for x in current_mode().recorders if x.conditional)):
                    library.call(sampling.SEEDED, [ops.zeros(2, UINT64), *arrays], *params, now=True)
            return library.call(sampling.SEEDED, [self._words((2,)), *arrays], *params, now=True)
        except (TypeError, ValueError, OverflowError) as error:
            raise translated(error, call) from None
