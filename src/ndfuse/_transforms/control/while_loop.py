"""`while_loop`: a loop whose number of turns depends on values in the graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from operator import and_
from typing import Any, NoReturn

from ndfuse._array.bridge import to_node
from ndfuse._array.placement import placed
from ndfuse._backends.cpu.driver import Place
from ndfuse._core import dtypes
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import TraceError
from ndfuse._ir.bind import bind, bind_several
from ndfuse._ir.function import Function, NodeFunction
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library
from ndfuse._ir.primitives.random import PHILOX
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.differentiate import Tangent, or_zeros
from ndfuse._transforms.control.bodies import LoopTracer, dense, own_copies, settled_carries, turn_for
from ndfuse._transforms.control.carries import Carry
from ndfuse._transforms.control.masks import any_member, safe_arguments, select
from ndfuse._transforms.control.native import NATIVE_FORMS, Writer, run_natively
from ndfuse._transforms.control.values import as_predicate
from ndfuse._transforms.draws import Position, Share, call_once_for_all, reserve
from ndfuse._transforms.nested import listed, positions, present, push_forward, with_batch_axis
from ndfuse._transforms.vmap.batching import apply_batched

__all__ = ["while_loop"]


@placed
@trees.placed
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """`while cond_fun(val): val = body_fun(val)`, as one operation that cuts no trace.

    The value is a tree whose structure, shapes and dtypes stay the same. A Python number in `init_val` takes the
    shape and dtype that the body gives it. Under `vmap` the loop runs until every member is done. It can be
    differentiated in forward mode only.
    """
    carry = Carry("while_loop", init_val, lambda value: (body_fun(value), None))

    def goes_on(values: Sequence[Node]) -> Node:
        verdict = call_once_for_all(cond_fun, carry.rebuilt(values))
        return to_node(as_predicate(verdict, "while_loop: the result of cond_fun"))

    def turn(_: Node, *values: Node) -> list[Node]:
        following = carry.turn(*values)
        return [goes_on(following), *following]

    return carry.rebuilt(while_nodes(turn, [goes_on(carry.initial), *carry.initial])[1:])


def while_nodes(turn: NodeFunction, carry: Sequence[Node]) -> list[Node]:
    """Apply `turn` to the carry for as long as its first node is true, and every check in it has held."""
    tracer = LoopTracer("while_loop", carry)
    with tracer.recording():
        flag, *others = turn(*tracer.arguments)
        flag = reduce(and_, (check.condition for check in tracer.checks), flag)
    if tracer.draws.on_host:
        raise TraceError(
            "while_loop: the body draws NumPy's random numbers, which cannot be drawn ahead for an unknown number "
            "of turns. Use one of ndfuse's own generators, nf.scan or a Python loop."
        )
    loop = tracer.loop([flag, *others], [_random_start(*pair) for pair in tracer.draws.shares.items()])
    return loop.finish(bind_several(WHILE, (*loop.initial, *loop.fixed), loop.body))


def _random_start(stream: Any, share: Share) -> Position:
    """A stream cannot skip an unknown number of words, so the loop takes its own from a random place in the stream."""
    key, first = reserve(stream, share.stream_in_use, share.words + 1)
    return Position(key, first + bind(PHILOX, (first + share.words, key)))


def _reference(*arguments: Any) -> tuple[HostArray, ...]:
    *operands, body = arguments
    count = len(body.outputs)
    if (native := run_natively(_native, operands, count, 0, body)) is not None:
        return native
    carry, fixed, turn = own_copies(operands[:count]), dense(operands[count:]), turn_for(body, count)
    while carry[0]:
        carry = turn(*carry, *fixed)
    return tuple(carry)


def _native(writer: Writer, operands: Sequence[Place], spare: Collection[int], body: Function) -> list[Place]:
    count = len(body.outputs)
    carry = writer.owned(operands[:count], spare)
    with writer.driver.repeat(carry[0]):
        writer.driver.move(carry, writer.apply(body, [*carry, *operands[count:]], range(count)))
    return carry


def _spec(*arguments: Any) -> Any:
    return arguments[-1].output_specs


def _jvp(out: Sequence[Node], inputs: Sequence[Node], tangents: Sequence[Tangent], body: Function) -> list[Tangent]:
    count, given = len(out), present(tangents)
    reached = settled_carries(body, count, set(given), passes=dtypes.is_inexact)
    varied = [k for k in range(count) if k in reached]

    def turn(*carry: Node) -> list[Node]:
        following, found = push_forward(body, [*carry[:count], *inputs[count:]], given | present(carry[count:], varied))
        return [*following, *(or_zeros(found[k], out[k]) for k in varied)]

    results = while_nodes(turn, [*inputs[:count], *(or_zeros(tangents[k], out[k]) for k in varied)])
    return listed(present(results[count:], varied), count)


def _vjp(*arguments: Any) -> NoReturn:
    raise TraceError(
        "while_loop cannot be differentiated in reverse mode, since the number of turns to store is not known. "
        "Use nf.scan, a Python loop, nf.jvp or nf.jacfwd, or give it a rule with nf.custom_vjp."
    )


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, body: Function) -> list[Node]:
    count = len(body.outputs)
    reached = settled_carries(body, count, set(positions(batched)))
    flags = [k in reached or (k < count and 0 in reached) for k in range(len(inputs))]

    def like_carry(values: Sequence[Node], varying: Sequence[bool]) -> list[Node]:
        return [with_batch_axis(values[k], varying[k], size) if flags[k] else values[k] for k in range(count)]

    def turn(*carry: Node) -> list[Node]:
        return like_carry(*apply_batched(body, [*carry, *inputs[count:]], flags, size))

    def masked_turn(_: Node, *carry: Node) -> list[Node]:
        arguments = safe_arguments(body, [*carry, *inputs[count:]], flags, carry[0])
        following = like_carry(*apply_batched(body, arguments, flags, size))
        kept = [select(carry[0], *pair) for pair in zip(following, carry, strict=True)]
        return [any_member(kept[0]), *kept]

    initial = like_carry(inputs, batched)
    if flags[0]:
        return while_nodes(masked_turn, [any_member(initial[0]), *initial])[1:]
    return [with_batch_axis(x, flag, size) for x, flag in zip(while_nodes(turn, initial), flags, strict=False)]


# The operands are the carry and the body's other arguments. The body, which is the parameter, gives the next carry.
# The first of the carry is a 0-d boolean, and the body runs while it is true.
WHILE = Library("while_loop", _reference, _spec, jvp=_jvp, vjp=_vjp, batch=_batch)
NATIVE_FORMS[WHILE] = _native
