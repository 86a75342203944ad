"""The two ways for a function to use NumPy or SciPy where a library does it best."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node, from_host, from_node, peek, to_node
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.gate import is_small
from ndfuse._core.mode import current_mode, silently
from ndfuse._ir.bind import bind, bind_several
from ndfuse._ir.primitive import Library
from ndfuse._runtime import profile
from ndfuse._runtime.reference import owned


def call(primitive: Library, operands: Sequence[Array], *params: Any, now: bool = False) -> Array:
    """A library call in the graph. One that can fail on its data must run `now`, to fail at the user's line."""
    result = from_node(bind(primitive, tuple(map(to_node, operands)), *params))
    if now:
        evaluate_arrays([result])
    return result


def call_several(primitive: Library, operands: Sequence[Array], *params: Any, now: bool = False) -> tuple[Array, ...]:
    """`call`, for a primitive with a tuple of results."""
    results = tuple(map(from_node, bind_several(primitive, tuple(map(to_node, operands)), *params)))
    if now:
        evaluate_arrays(results)
    return results


def find_positions(name: str, search: Callable[..., Sequence[Any]], *operands: Array) -> tuple[Array, ...]:
    """The integer arrays that `search` finds in the operands' values, for results whose shape depends on data.

    This leaves the graph, so it is only for positions and counts. Take the values at them with a gather.
    """
    evaluate_arrays(operands)
    hosts, start = [peek(x) for x in operands], perf_counter()
    results = []
    for found in silently(search, *hosts):
        hosts.append(owned(found, np.asarray(found).dtype, hosts))
        results.append(from_host(hosts[-1]))
    for recorder in current_mode().recorders:
        recorder.searched(search, [to_node(x) for x in operands], [base_node(x) for x in results])
    if not is_small(max(x.size for x in operands)):
        profile.record_launch(name, perf_counter() - start, sum(host.nbytes for host in hosts))
    return tuple(results)
