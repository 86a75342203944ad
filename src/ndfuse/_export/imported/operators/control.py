"""Branches, loops, and the sequences and optional values that they pass around. A sequence is a list."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.bridge import to_node
from ndfuse._core.dtypes import DType
from ndfuse._export.imported.operators.shapes import pieces
from ndfuse._export.imported.operators.table import Ints, Tensor, as_array, on_host, only, operator
from ndfuse._transforms.control.conditional import cond
from ndfuse._transforms.control.scan import scan
from ndfuse._transforms.control.while_loop import while_loop

Body = Callable[..., list[Tensor]]


def _is_unknown(x: Tensor) -> bool:
    """Whether it is a stand-in, as under `vmap` and `trace`. Any other is read, so shapes may depend on it."""
    return x is not None and not on_host(x) and to_node(x).is_abstract


def _arrays(values: Any) -> list[Tensor]:
    return list(map(as_array, values))


@operator("If", "mixed")
def branch(condition: Tensor, then_branch: Body, else_branch: Body) -> Tensor:
    if _is_unknown(condition):
        return tuple(cond(condition.reshape(()), lambda: _arrays(then_branch()), lambda: _arrays(else_branch())))
    return tuple(then_branch() if condition.item() else else_branch())


@operator("Loop", "mixed")
def loop(limit: Tensor = None, condition: Tensor = None, *carry: Tensor, body: Any) -> Tensor:
    stacked = len(body.outputs) - 1 - len(carry)
    flag, values, rows = np.array(True) if condition is None else condition, list(carry), []
    for turn in count():
        if _is_unknown(limit) or _is_unknown(flag):
            if stacked:
                raise ValueError("the length of its results depends on values that `vmap` or `trace` does not know")
            return _remaining_turns(turn, limit, flag, values, body, condition is not None)
        if not flag.item() or (limit is not None and turn >= limit.item()):
            break
        goes_on, *results = body(np.array(turn, np.int64), flag, *values)
        flag, values = flag if condition is None else goes_on, results[: len(carry)]
        rows.append(_arrays(results[len(carry) :]))
    if rows or not stacked:
        return *values, *map(ops.stack, zip(*rows, strict=True))
    return *values, *(ops.zeros((0, *port.known_shape), port.dtype) for port in body.outputs[-stacked:])


def _remaining_turns(turn: int, limit: Tensor, flag: Tensor, values: list[Tensor], body: Body, stops: bool) -> Tensor:
    def goes_on(state: list[Tensor]) -> Tensor:
        return state[1] if limit is None else state[1] & (state[0] < as_array(limit).reshape(()))

    def following(state: list[Tensor]) -> list[Tensor]:
        verdict, *results = _arrays(body(*state))
        return [state[0] + 1, verdict.reshape(()) if stops else state[1], *results]

    return tuple(while_loop(goes_on, following, _arrays([np.int64(turn), flag.reshape(()), *values]))[2:])


@operator("Scan", since=9)  # before that it had a batch axis
def scan_sequences(
    *operands: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Tensor:
    carried = len(operands) - num_scan_inputs

    def turn(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _arrays(body(*state, *items))
        return results[:carried], results[carried:]

    def directed(x: Tensor, k: int, directions: Ints) -> Tensor:
        return x[::-1] if directions and directions[k] else x

    sequences = [
        directed(ops.moveaxis(x, scan_input_axes[k] if scan_input_axes else 0, 0), k, scan_input_directions)
        for k, x in enumerate(operands[carried:])
    ]
    state, stacks = scan(turn, list(operands[:carried]), sequences)
    return *state, *(
        ops.moveaxis(directed(x, k, scan_output_directions), 0, scan_output_axes[k] if scan_output_axes else 0)
        for k, x in enumerate(stacks)
    )


@operator("SequenceEmpty")
def empty_sequence(dtype: DType | None = None) -> list[Tensor]:
    return []


@operator("SequenceConstruct")
def sequence_of(*items: Tensor) -> list[Tensor]:
    return list(items)


@operator("SequenceLength")
def sequence_length(items: list[Tensor]) -> Tensor:
    return np.int64(len(items))


@operator("SequenceAt", read="position")
def sequence_item(items: list[Tensor], position: Any) -> Tensor:
    return items[only(position)]


@operator("SequenceInsert", read="position")
def with_item(items: list[Tensor], item: Tensor, position: Any = None) -> list[Tensor]:
    position = len(items) if position is None else only(position)
    if abs(position) > len(items):
        raise IndexError(f"the position {position} is outside a sequence of {len(items)}")
    return [*items[:position], item, *items[position:]]


@operator("SequenceErase", read="position")
def without_item(items: list[Tensor], position: Any = None) -> list[Tensor]:
    items = list(items)
    del items[-1 if position is None else only(position)]
    return items


@operator("SplitToSequence", read="split")
def split_to_sequence(x: Tensor, split: Any = None, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is None:
        return pieces(x, axis, [1] * x.shape[axis]) if keepdims else list(ops.unstack(x, axis=axis))
    if isinstance(split, int):
        split = [min(split, x.shape[axis] - start) for start in range(0, x.shape[axis], split)]
    return pieces(x, axis, split)


@operator("ConcatFromSequence")
def join_sequence(items: list[Tensor], axis: int, new_axis: int = 0) -> Tensor:
    return (ops.stack if new_axis else ops.concatenate)(items, axis)


@operator("Optional OptionalGetElement", "mixed")
def optional(x: Tensor = None, type: Any = None) -> Tensor:
    return x


@operator("OptionalHasElement", "mixed")
def has_element(x: Tensor = None) -> Tensor:
    return np.bool(x is not None)
