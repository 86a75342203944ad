"""`scan`: a loop over the first axis of some arrays, which carries a value and stacks its results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ndfuse._array.placement import placed
from ndfuse._backends.cpu.driver import Place
from ndfuse._core import dtypes
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import as_integer
from ndfuse._ir import nodes
from ndfuse._ir.bind import REWRITES, bind_several, keeper
from ndfuse._ir.function import Function, NodeFunction
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library, Spec
from ndfuse._runtime.executable import MAX_PLANS
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.differentiate import Tangent, Tape, or_zeros
from ndfuse._transforms.control.bodies import LoopTracer, dense, own_copies, settled_carries, turn_for
from ndfuse._transforms.control.carries import Carry
from ndfuse._transforms.control.native import NATIVE_FORMS, Writer, run_natively
from ndfuse._transforms.control.products import SteadyFactors, can_store, residuals
from ndfuse._transforms.draws import reserve
from ndfuse._transforms.nested import listed, positions, present, push_forward, with_batch_axis
from ndfuse._transforms.vmap.batching import apply_batched

__all__ = ["scan"]


@placed
@trees.placed
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """`for x in xs: carry, y = f(carry, x)`, as one operation. It returns the last carry and the stacked `y`s.

    `init`, `xs` and `y` are trees, and may be None. The carry's structure, shapes and dtypes stay the same, and a
    Python number in `init` takes the shape and dtype that `f` gives it. `length` is needed if `xs` has no arrays.
    With `reverse` the turns run from the last item to the first, and each `y` is still stored at its item's index.
    `unroll` is accepted for programs written for JAX, and changes nothing.
    """
    sequences, structure = trees.flatten_nodes(xs, "scan")
    kept = keeper(sequences)
    length = _length(kept.inputs, length)

    def step(value: Any, *items: Node) -> Any:
        result = f(value, trees.unflatten_nodes(structure, items))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise DTypeError(f"scan: f must return a pair (carry, y), not {type(result).__name__}; y may be None")
        return result

    carry = Carry("scan", init, step, _items(kept.inputs))
    return carry.rebuilt_with_stacks(scan_nodes(carry.turn, carry.initial, kept.inputs, length, bool(reverse)))


def _length(sequences: Sequence[Node], length: Any) -> int:
    if any(not x.shape for x in sequences):
        raise ShapeError("scan: xs has a 0-d value, which has no axis to loop over")
    lengths = [x.shape[0] for x in sequences]
    if length is not None:
        lengths.append(as_integer(length, "scan", "length"))
    if not lengths or lengths[-1] < 0:
        raise ArgumentError(f"scan: expected arrays in xs, or a length of 0 or more, but length is {length}")
    if len(set(lengths)) > 1:
        raise ShapeError(f"scan: the first axes of xs, and length if it is given, must agree, but they are {lengths}")
    return lengths[0]


def _items(sequences: Sequence[Node]) -> list[Spec]:
    return [Spec(x.shape[1:], x.dtype) for x in sequences]


def scan_nodes(
    turn: NodeFunction, carry: Sequence[Node], sequences: Sequence[Node], length: int, reverse: bool
) -> list[Node]:
    """The last carry and the stacks, where `turn` maps (*carry, *items) to the next carry and what to stack."""
    tracer = LoopTracer("scan", carry, _items(sequences))
    with tracer.recording():
        outputs = turn(*tracer.arguments)
    starts = [reserve(stream, x.stream_in_use, length * x.words) for stream, x in tracer.draws.shares.items()]
    sequences = [*sequences, *(nodes.flip(x, 0) if reverse else x for x in tracer.draws.host_stacks(length))]
    loop = tracer.loop(outputs, starts)
    body, count, operands = loop.body, len(loop.initial), (*loop.initial, *sequences, *loop.fixed)
    stacked = body.outputs[count:]
    body = replace(body, outputs=(*body.outputs[:count], *dict.fromkeys(stacked)))
    results = bind_several(SCAN_LOOP, operands, body, count, len(sequences), length, reverse)
    stacks = dict(zip(body.outputs[count:], results[count:], strict=True))
    return loop.finish([*results[:count], *(stacks[k] for k in loop.body.outputs[count:])])


def _with_residuals(*arguments: Any) -> tuple[Node, ...] | None:
    """Under a tape, a loop also stacks what its reverse pass reads."""
    operands, (body, *params) = arguments[:-5], arguments[-5:]
    tapes = [recorder for recorder in current_mode().recorders if isinstance(recorder, Tape)]
    if all(tape.active.isdisjoint(operands) for tape in tapes):
        return None
    missing = _missing_residuals(body, *params[:3])
    if not missing:
        return None
    storing = replace(body, outputs=(*body.outputs, *missing))
    return bind_several(SCAN_LOOP, operands, storing, *params)[: len(body.outputs)]


@lru_cache(maxsize=MAX_PLANS)
def _missing_residuals(body: Function, carries: int, sequences: int, length: int) -> list[int]:
    """Without room, reverse mode runs the loop again. Forward mode records in the same way, and needs none of this."""
    wanted = residuals(body, carries, sequences, length)
    has_room = can_store(body, wanted, carries, sequences, length)
    return [k for k in wanted if k not in body.outputs[carries:]] if has_room else []


def _split(values: Sequence[Any], carries: int, sequences: int) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
    return values[:carries], values[carries : carries + sequences], values[carries + sequences :]


def _reference(*arguments: Any) -> tuple[HostArray, ...]:
    *operands, body, carries, sequences, length, reverse = arguments
    if (native := run_natively(_native, operands, carries, sequences, *arguments[len(operands) :])) is not None:
        return native
    carry, xs, fixed = _split(operands, carries, sequences)
    carry, xs, fixed, turn = own_copies(carry), dense(xs), dense(fixed), turn_for(body, carries)
    stacks = [np.empty((length, *shape), dtype) for shape, dtype in body.output_specs[carries:]]
    numbered = list(enumerate(stacks, carries))
    for index in reversed(range(length)) if reverse else range(length):
        results = turn(*carry, *[x[index, ...] for x in xs], *fixed)
        for k, stack in numbered:
            stack[index] = results[k]
        carry = results[:carries]
    return (*carry, *stacks)


def _native(
    writer: Writer, operands: Sequence[Place], spare: Collection[int], body: Function, *params: Any
) -> list[Place]:
    carries, sequences, length, reverse = params
    initial, xs, fixed = _split(operands, carries, sequences)
    carry, driver = writer.owned(initial, spare), writer.driver
    stacks = [writer.place(spec) for spec in _spec(body, *params)[carries:]]
    with driver.count(length, reverse) as index:
        targets = {k: driver.item(stack, index) for k, stack in enumerate(stacks, carries) if stack.spec.shape[1:]}
        results = writer.apply(body, [*carry, *(driver.item(x, index) for x in xs), *fixed], range(carries), targets)
        for k, stack in enumerate(stacks, carries):
            if results[k] != targets.get(k):
                driver.set_item(stack, index, results[k])
        driver.move(carry, results[:carries])
    return [*carry, *stacks]


def _spec(*arguments: Any) -> Any:
    body, carries, _, length, _ = arguments[-5:]
    specs = body.output_specs
    return (*specs[:carries], *(Spec((length, *shape), dtype) for shape, dtype in specs[carries:]))


def _jvp(
    out: Sequence[Node], inputs: Sequence[Node], tangents: Sequence[Tangent], body: Function, *params: Any
) -> list[Tangent]:
    carries, sequences, length, reverse = params
    initial, xs, fixed = _split(inputs, carries, sequences)
    given = present(tangents)
    reached = settled_carries(body, carries, set(given), passes=dtypes.is_inexact)
    carried = [k for k in range(carries) if k in reached]
    scanned = [k for k in range(carries, carries + sequences) if k in given]
    stacked = [k for k in range(carries, len(out)) if body.outputs[k] in reached]

    def turn(*arguments: Node) -> list[Node]:
        carry, of_carry, rest = _split(arguments, carries, len(carried))
        current = given | present(of_carry, carried) | present(rest[sequences:], scanned)
        results, found = push_forward(body, [*carry, *rest[:sequences], *fixed], current)
        return [*results[:carries], *(or_zeros(found[k], results[k]) for k in carried + stacked)]

    start = [*initial, *(or_zeros(tangents[k], inputs[k]) for k in carried)]
    results = scan_nodes(turn, start, [*xs, *(given[k] for k in scanned)], length, reverse)
    return listed(present(results[carries:], carried + stacked), len(out))


def _history(out: Sequence[Node], inputs: Sequence[Node], body: Function, *params: Any) -> dict[int, Node]:
    """The residuals of every turn, by variable."""
    carries, sequences, length, reverse = params
    wanted, stacks = residuals(body, *params[:3]), dict(zip(body.outputs[carries:], out[carries:], strict=True))
    if all(k in stacks for k in wanted):
        return {k: stacks[k] for k in wanted}
    initial, xs, fixed = _split(inputs, carries, sequences)
    storing = replace(body, outputs=(*body.outputs[:carries], *wanted))
    results = scan_nodes(lambda *arguments: storing(*arguments, *fixed), initial, xs, length, reverse)
    return dict(zip(wanted, results[carries:], strict=True))


def _vjp(
    out: Sequence[Node],
    inputs: Sequence[Node],
    cotangents: Sequence[Tangent],
    wanted: Sequence[bool],
    body: Function,
    *params: Any,
) -> list[Tangent]:
    """A scan the other way. It carries the carry's cotangents, and the sums of those of the fixed operands."""
    carries, sequences, length, reverse = params
    _, xs, fixed = _split(list(enumerate(inputs)), carries, sequences)
    reached = settled_carries(body, carries, set(positions(wanted)), passes=dtypes.is_inexact)
    carried, scanned, summed = (
        [k for k in part if k in reached] for part in _split(range(len(inputs)), carries, sequences)
    )
    stacked = {k: c for k, c in present(cotangents).items() if k >= carries}
    stored = _history(out, inputs, body, *params) | dict(xs)
    factors = SteadyFactors(body, inputs, reached, carries, sequences, length)
    products, unstored = [step.outputs[0] for step in factors.deferred], sorted({*factors.partners} - {*stored})

    def turn(*arguments: Node) -> list[Node]:
        of_carry, sums, rest = _split(arguments, len(carried), len(summed))
        known = dict(zip(stored, rest, strict=False)) | dict(fixed)
        given = present([*of_carry, *rest[len(stored) :]], [*carried, *stacked])
        found, values = factors.pull_back_turn(known, listed(given, len(out)), carried + scanned + summed)
        return [
            *(or_zeros(found.get(k), values[k]) for k in carried),
            *(total + found[k] if k in found else total for k, total in zip(summed, sums, strict=True)),
            *(or_zeros(found.get(k), values[k]) for k in scanned + products),
            *(values[k] for k in unstored),
        ]

    start = [*(or_zeros(cotangents[k], inputs[k]) for k in carried), *(or_zeros(None, inputs[k]) for k in summed)]
    results = scan_nodes(turn, start, [*stored.values(), *stacked.values()], length, not reverse)
    of_inputs, of_products, stacks = _split(results, len(carried + summed + scanned), len(products))
    found, histories = present(of_inputs, carried + summed + scanned), stored | present(stacks, unstored)
    for k, amount in factors.pull_back_all([histories[k] for k in factors.partners], of_products, summed).items():
        found[k] += amount
    return listed(found, len(inputs))


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, body: Function, *params: Any) -> list[Node]:
    carries, sequences, length, reverse = params
    reached = settled_carries(body, carries, set(positions(batched)))
    flags = [k in reached for k in range(len(inputs))]
    varying = [*flags[:carries], *(k in reached for k in body.outputs[carries:])]

    def like_carry(values: Sequence[Node], has_axis: Sequence[bool]) -> list[Node]:
        return [with_batch_axis(values[k], has_axis[k], size) if flags[k] else values[k] for k in range(carries)]

    def turn(*arguments: Node) -> list[Node]:
        results, has_axis = apply_batched(body, [*arguments, *inputs[carries + sequences :]], flags, size)
        return [*like_carry(results, has_axis), *results[carries:]]

    xs = [nodes.move_axis(inputs[k], 0, 1) if batched[k] else inputs[k] for k in range(carries, carries + sequences)]
    results = scan_nodes(turn, like_carry(inputs, batched), xs, length, reverse)
    return [
        nodes.move_axis(x, 1, 0) if flag and k >= carries else with_batch_axis(x, flag, size)
        for k, (x, flag) in enumerate(zip(results, varying, strict=True))
    ]


# The operands are the carry, the sequences and the body's other arguments. The parameters are the body, the numbers
# of carries and of sequences, the length, and whether to run backwards. The body gives the next carry and the items.
SCAN_LOOP = Library("scan_loop", _reference, _spec, jvp=_jvp, vjp=_vjp, batch=_batch, needs_dense=True)
NATIVE_FORMS[SCAN_LOOP] = _native
REWRITES[SCAN_LOOP] = [_with_residuals]
