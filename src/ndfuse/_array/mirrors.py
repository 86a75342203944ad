"""A copy of part of an array that NumPy may write to. Comparing it with a second copy finds those writes."""

from __future__ import annotations

from functools import lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._array.leases import Lease
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ExchangeError
from ndfuse._core.layout import Layout

if TYPE_CHECKING:
    from ndfuse._array.state import View

_PHANTOM_ADDRESS = 4096
_COMPARED_AS_BYTES = 1 << 15  # bytes below which two `tobytes` cost less than a ufunc and a reduction


def differences(a: HostArray, b: HostArray) -> Any:
    """Unlike `!=`, this takes NaN to equal itself, and tells the two zeros apart."""
    if a.dtype.kind == "c":
        return differences(a.real, b.real) | differences(a.imag, b.imag)
    return a.view(f"u{a.itemsize}") != b.view(f"u{a.itemsize}")


def same_bits(a: HostArray, b: HostArray) -> bool:
    return a.tobytes() == b.tobytes() if a.nbytes < _COMPARED_AS_BYTES else not differences(a, b).any()


def phantom(view: View) -> HostArray:
    """A NumPy array with a view's layout over memory that does not exist. Only its addresses may be used."""
    (shape, strides, offset), width = view.layout, view.dtype.itemsize
    interface = {
        "version": 3,
        "shape": shape,
        "strides": tuple(stride * width for stride in strides),
        "typestr": f"|V{width}",
        "data": (_PHANTOM_ADDRESS + offset * width, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


@lru_cache(maxsize=256)
def byte_span(view: View) -> range:
    if not view.layout.size:
        return range(0)
    low, high = view.layout.span
    return range(low * view.dtype.itemsize, (high + 1) * view.dtype.itemsize)


def _meet(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def overlap(a: View, b: View) -> bool:
    """Whether two views of one base have a byte in common."""
    return _meet(byte_span(a), byte_span(b)) and np.shares_memory(phantom(a), phantom(b))


def packed_copy(host: HostArray) -> HostArray:
    """A copy that keeps each gap, as one element, so that `ascontiguousarray` copies it if it would copy `host`."""
    if host.flags.forc:
        return host.copy("K")
    strides, offset, extent, reach = [0] * host.ndim, 0, 1, host.itemsize
    for stride, axis in sorted((abs(s), axis) for axis, s in enumerate(host.strides) if host.shape[axis] > 1):
        step, length = extent + (stride != reach), host.shape[axis]
        strides[axis] = step if host.strides[axis] > 0 else -step
        offset += 0 if host.strides[axis] > 0 else step * (length - 1)
        extent, reach = step * length, stride * length
    copy = Layout(host.shape, tuple(strides), offset).over(np.empty(extent, host.dtype))
    copy[...] = host
    return copy


class Mirror:
    """`host` is what exports view, and `known` is what it held when it last agreed with the base."""

    def __init__(self, view: View, host: HostArray) -> None:
        self.view, self.host, self.known = view, host, host.copy("K")
        self.leases: set[Lease] = set()
        self.span = byte_span(view)
        self.idle_bytes = 0  # compared since the last write was found

    def forbid_writes(self) -> None:
        for lease in tuple(self.leases):
            lease.forbid_writes()

    def rows_in(self, span: range | None) -> Any:
        """The index of the rows that may lie in these bytes of the base."""
        if span is None or (span.start <= self.span.start and self.span.stop <= span.stop):
            return ...
        layout = self.view.layout
        stride, axis = max(((abs(s), a) for a, s in enumerate(layout.strides) if layout.shape[a] > 1), default=(0, 0))
        if not stride:
            return ...
        first = byte_span(self.view._replace(layout=layout.sliced(axis, slice(1))))
        low, high = span.start - first.stop + 1, span.stop - 1 - first.start  # how far a row may be from the first
        if layout.strides[axis] < 0:
            low, high = -high, -low
        step = stride * self.host.itemsize
        return (*[slice(None)] * axis, slice(max(-(-low // step), 0), max(high // step + 1, 0)))

    def within(self, base: HostArray) -> HostArray:
        return self.view.layout.over(base, self.view.dtype)

    def is_written(self, rows: Any = ...) -> bool:
        return not same_bits(self.host[rows], self.known[rows])

    def is_outdated(self, base: HostArray, rows: Any = ...) -> bool:
        return not same_bits(self.within(base)[rows], self.known[rows])

    def write_back(self, base: HostArray, rows: Any = ...) -> None:
        """Only the elements that changed, since other exports may have written the rest."""
        now, known, target = self.host[rows].copy("K"), self.known[rows], self.within(base)[rows]
        written = differences(now, known)
        is_contested = (written & differences(target, known) & differences(target, now)).any()
        np.copyto(target, now, where=written)
        known[...], self.idle_bytes = now, 0
        if is_contested:
            raise ExchangeError(
                "an element of this array was written through np.asarray of a part of it, and in another way too, "
                "and the order of the two is unknown; take one np.asarray of the whole, and slice that"
            )

    def refresh(self, base: HostArray, rows: Any = ...) -> None:
        """Take in what other exports wrote, except over a write of its own, which `write_back` must still find."""
        present, host, known = self.within(base)[rows], self.host[rows], self.known[rows]
        if not same_bits(present, known):
            outdated = differences(present, known) & ~differences(host, known)
            np.copyto(host, present, where=outdated)
            np.copyto(known, present, where=outdated)
