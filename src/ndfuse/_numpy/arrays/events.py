"""Marking and timing work on a device, where launches return before they have run."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any, Self

from ndfuse._array.placement import device_among
from ndfuse._core.devices import CPU, Device, find_device
from ndfuse._core.errors import ArgumentError, DeviceError, DTypeError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import as_integer
from ndfuse._numpy.arrays.evaluation import eval, sync
from ndfuse._runtime.backends import accelerator_for

__all__ = ["Event", "timeit"]

_ENOUGH_SECONDS = 0.2
_FEWEST_RUNS, _MOST_RUNS = 3, 1000


class Event:
    """A point in a device's queue of launches. Work that is still pending has not been launched, so is not before it.

    Without a `device`, it takes that of the arrays given to `record`, or the default.
    """

    __module__ = "ndfuse"

    def __init__(self, device: Device | str | None = None) -> None:
        self._chosen = None if device is None else find_device(device)
        self.device = self._chosen or current_mode().device
        self._mark: Any = None  # the driver's event, or on the CPU a time

    def record(self, *arrays: Any) -> Self:
        """Launch what these arrays need, then mark the end of the queue. Recording again moves the mark."""
        eval(*arrays)
        self.device = self._chosen or device_among(arrays) or self.device
        self._mark = perf_counter() if self.device is CPU else accelerator_for(self.device).mark()
        return self

    @property
    def _is_queued(self) -> bool:
        return self._mark is not None and self.device is not CPU

    @property
    def done(self) -> bool:
        """Whether all that was launched before the mark has finished. An event that was never recorded is done."""
        return not self._is_queued or accelerator_for(self.device).has_passed(self._mark)

    def wait(self, device: Device | str | None = None) -> None:
        """Make later launches on a device, the default one if none is given, wait for the mark.

        The host does not wait, unless the two devices have no way to signal each other.
        """
        waiter = current_mode().device if device is None else find_device(device)
        if self._is_queued and waiter.backend == self.device.backend:
            accelerator_for(waiter).queue_after(self._mark)
        else:
            self.synchronize()

    def synchronize(self) -> None:
        """Make the host wait for the mark."""
        if self._is_queued:
            accelerator_for(self.device).wait_for(self._mark)

    def elapsed_time(self, end: Event) -> float:
        """The seconds from this mark to a later one, by the device's clock. It waits for both."""
        if not isinstance(end, Event):
            raise DTypeError(f"elapsed_time: expected an Event, not {type(end).__name__}")
        if self._mark is None or end._mark is None:
            raise ArgumentError("elapsed_time: both events must have been recorded")
        if self.device is not end.device:
            raise DeviceError(f"elapsed_time: the events are on different devices, {self.device} and {end.device}")
        self.synchronize()
        end.synchronize()
        if self.device is CPU:
            return float(end._mark - self._mark)
        return accelerator_for(self.device).seconds_between(self._mark, end._mark)


def timeit(function: Callable[..., Any], /, *args: Any, repeat: int | None = None) -> float:
    """The median seconds that `function(*args)` takes, with its results and arguments evaluated and waited for.

    A first call, which compiles, is not counted. There are `repeat` more, or by default as many as take 0.2 s.
    """
    if not callable(function):
        raise DTypeError(f"timeit: the first argument must be a function, not {type(function).__name__}")
    if repeat is not None and as_integer(repeat, "timeit", "repeat") < 1:
        raise ArgumentError(f"timeit: repeat must be 1 or more, not {repeat}")

    def seconds() -> float:
        start = perf_counter()
        eval(function(*args), args)
        sync()
        return perf_counter() - start

    eval(args)
    seconds()
    times = [seconds() for _ in range(repeat or _FEWEST_RUNS)]
    while repeat is None and len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS:
        times.append(seconds())
    return median(times)
