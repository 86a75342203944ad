"""The derivative of a taped run: one linear primitive, which carries a number for each entry along the tape."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ndfuse._backends.cpu.llvm import Function, Module
from ndfuse._core.dtypes import FLOAT64, INT64, HostArray
from ndfuse._ir.bind import bind
from ndfuse._ir.builder import Value
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.kernel_cache import loaded
from ndfuse._transforms.loops.memory import address_of
from ndfuse._transforms.loops.region import LoopSource
from ndfuse._transforms.loops.taping import FIRST_SLOPE, OPERANDS, SECOND_SLOPE

_SWEEP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def _source(is_backward: bool) -> LoopSource:
    module = Module()
    f = Function(module, "void @run(ptr noalias %numbers, ptr noalias %tape, i64 %count)")
    count = Value(f, INT64, "%count")
    with f.count(f.integer(1), count) as turn:
        entry = count - turn if is_backward else turn
        operands = f.read(f.element("%tape", INT64, 4 * entry + OPERANDS), INT64)
        for word, operand in (FIRST_SLOPE, operands & 0xFFFFFFFF), (SECOND_SLOPE, operands >> 32):
            source, target = (entry, operand) if is_backward else (operand, entry)
            slope = f.read(f.element("%tape", FLOAT64, 4 * entry + word), FLOAT64)
            number = f.read(f.element("%numbers", FLOAT64, source), FLOAT64)
            # A value that the result does not depend on may have an infinite slope, as `sqrt` has at 0.
            with f.when((operand != 0) & (number != 0) & (slope != 0)):
                place = f.element("%numbers", FLOAT64, target)
                f.write(place, f.read(place, FLOAT64) + slope * number)
    return LoopSource(HOST.target, str(module), False)


@cache
def _routine(is_backward: bool) -> tuple[Any, Callable[[int, int, int], None]]:
    (library,) = loaded(HOST.identity, [_source(is_backward)])
    return library, _SWEEP(library["run"])


def _swept(numbers: HostArray, tape: HostArray, is_backward: bool, out: HostArray | None = None) -> HostArray:
    result, tape = np.empty(numbers.shape) if out is None else out, np.ascontiguousarray(tape)
    result[...] = numbers
    for row in result.reshape(-1, len(tape)):
        _routine(is_backward)[1](address_of(row), address_of(tape), len(tape))
    return result


def _transpose(cotangent: Node, inputs: Sequence[Node], k: int, is_backward: bool) -> Node:
    return bind(SWEEP, (cotangent, inputs[1]), not is_backward)


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, is_backward: bool) -> Node:
    return bind(SWEEP, tuple(inputs), is_backward)


# Forward, each entry gains its operands' numbers times their slopes. The tape is an operand, so no cache keeps it.
SWEEP = Library(
    "sweep",
    _swept,
    lambda numbers, tape, is_backward: (numbers.shape, FLOAT64),
    transpose=_transpose,
    linear=lambda k: k == 0,
    batch=_batch,
    takes_out=True,
)
