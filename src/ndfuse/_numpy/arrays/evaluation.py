"""Seeing and steering evaluation. No program needs these to be right."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from platform import python_version
from typing import Any

import llvmlite
import numpy as np
from numpy import errstate

from ndfuse import _compiled
from ndfuse._array.array import Array
from ndfuse._array.bridge import pending_node
from ndfuse._array.demands import evaluate_collected, evaluate_early
from ndfuse._core.containers import contents
from ndfuse._core.devices import ACCELERATORS, Device, find_device, survey
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._core.settings import config
from ndfuse._core.version import __version__
from ndfuse._runtime import disk_cache
from ndfuse._runtime.backends import backend_for
from ndfuse._runtime.explain import explain_nodes

__all__ = ["default_device", "errstate", "eval", "explain", "info", "sync", "use_device"]

# So many scalars are a loop's results. Planning them as one program would take far longer than computing them.
_COLLECTED_FROM = 1024


def arrays_in(items: Any) -> Iterator[Array]:
    for item in items.values() if isinstance(items, Mapping) else items:
        if isinstance(item, Array):
            yield item
        elif isinstance(item, list | tuple | Mapping):
            yield from arrays_in(item)
        else:
            yield from arrays_in(contents(item))


def eval(*arrays: Any) -> None:
    """Compute these arrays now, together, so that they can share kernels. Trees and modules are searched."""
    found = list(arrays_in(arrays))
    if len(found) >= _COLLECTED_FROM:
        evaluate_collected([x for x in found if not x.ndim])
    evaluate_early(found)


def sync(device: Device | str | None = None) -> None:
    """Wait until a device, or every device, has finished what was launched. It evaluates nothing."""
    for each in list(ACCELERATORS) if device is None else [find_device(device)]:
        backend_for(each).synchronize()


def explain(*arrays: Any, source: bool = False) -> str:
    """The kernels that `eval` would launch and the bytes that they move, with their code if `source`. Nothing runs."""
    return explain_nodes([node for x in arrays_in(arrays) if (node := pending_node(x)) is not None], source)


def info() -> str:
    """Versions, devices, settings and the size of the kernel cache."""
    cached, (present, absent) = disk_cache.entries(), survey()
    lines = [
        f"ndfuse {__version__}, NumPy {np.__version__}, llvmlite {llvmlite.__version__}, Python {python_version()}",
        f"core: {_compiled.STATUS}",
        "devices",
        *(f"  {device}: {backend_for(device).describe()}" for device in present),
        *(f"  no {backend}: {reason}" for backend, reason in absent.items()),
        "settings",
        *(f"  {name} = {value}" for name, value in config._values().items()),
        f"kernel cache: {len(cached)} kernels, {sum(size for _, size, _ in cached) / 2**20:.1f} MiB",
    ]
    return "\n".join(lines)


def default_device() -> Device:
    """Where new arrays live."""
    return current_mode().device


def use_device(device: Device | str) -> AbstractContextManager[None]:
    """Make a device the default inside a `with` block, for this thread or task."""
    return changed_mode(device=find_device(device))
