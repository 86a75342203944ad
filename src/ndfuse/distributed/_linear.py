"""The three collectives that the others are made of. All are linear, so each one's gradient is again a collective.

The gradient is that of the sum of all the ranks' outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node
from ndfuse._core.dtypes import FLOAT32, is_inexact
from ndfuse._core.errors import TraceError
from ndfuse._core.mode import current_mode
from ndfuse._transforms.autodiff.custom_calls import Watcher
from ndfuse._transforms.autodiff.custom_rules import custom_vjp
from ndfuse._transforms.autodiff.differentiate import Tape
from ndfuse._transforms.compile.recording import Recording
from ndfuse.distributed import _exchanges as exchanges
from ndfuse.distributed._exchanges import BUCKET_BYTES, Exchange
from ndfuse.distributed._job import job
from ndfuse.distributed._replays import exchanged


def summed(
    call: str, arrays: Sequence[Array], bucket_bytes: int = BUCKET_BYTES, unreached: tuple[bool, ...] = ()
) -> list[Array]:
    """MPI has no 16-bit floats, so their sums are float32. Those of booleans are int64."""
    exchange = Exchange(call, exchanges.add, bucket_bytes, unreached)
    return _apply(exchange, list(map(_widened, arrays)), lambda total: total)


def copied(call: str, arrays: Sequence[Array], root: int) -> list[Array]:
    exchange = Exchange(call, partial(exchanges.copy_from, root))
    # A product would let a NaN through, and a constant would drop this rank from a higher derivative's collective.
    return _apply(exchange, arrays, lambda total: ops.where(job().rank == root, total, 0))


def gathered(call: str, arrays: Sequence[Array]) -> list[Array]:
    return _apply(Exchange(call, exchanges.gather), arrays, lambda total: total[job().rank])


def _widened(x: Array) -> Array:
    if x.dtype.kind == "b":
        return ops.astype(x, int)
    return ops.astype(x, FLOAT32) if is_inexact(x.dtype) and x.itemsize == 2 else x


def _apply(exchange: Exchange, arrays: Sequence[Array], own_part: Callable[[Array], Array]) -> list[Array]:
    """An operand's cotangent is `own_part` of the sum over the ranks of its result's."""
    recorders = current_mode().recorders
    if not all(isinstance(x, Tape | Recording | Watcher) for x in recorders):  # the last is a custom rule's
        raise TraceError(
            f"{exchange.call.partition('(')[0]}: a collective cannot be inside vmap, trace, checkpoint, cond, "
            "while_loop or scan, since they may run it never or many times; call it outside"
        )
    if not any(isinstance(x, Tape) and not x.active.isdisjoint(map(base_node, arrays)) for x in recorders):
        return exchanged(exchange, arrays)

    def collective(*arrays: Array) -> list[Array]:
        return _apply(exchange._replace(unreached=()), arrays, own_part)  # the rule needs every result's shape

    def backward(_: None, cotangents: Sequence[Array]) -> list[Array]:
        return list(map(own_part, summed(f"the gradient of {exchange.call}", cotangents)))

    with_rule = custom_vjp(collective)
    with_rule.defvjp(lambda *arrays: (collective(*arrays), None), backward)
    results: list[Array] = with_rule(*arrays)
    return results
