"""The arithmetic of recurrent layers: one step of each kind, and a run of steps along a sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._transforms.control.scan import scan
from ndfuse.nn.functional._linear import linear
from ndfuse.special import expit

State: TypeAlias = tuple[Array, ...]  # the hidden values, and for an LSTM also the cell's


def _lstm(from_input: Array, from_hidden: Array, state: State) -> State:
    admit, keep, candidate, show = ops.split(from_hidden + from_input, 4, axis=-1)
    cell = expit(keep) * state[1] + expit(admit) * ops.tanh(candidate)
    return expit(show) * ops.tanh(cell), cell


def _gru(from_input: Array, from_hidden: Array, state: State) -> State:
    inputs, hiddens = ops.split(from_input, 3, axis=-1), ops.split(from_hidden, 3, axis=-1)
    reset, keep = expit(inputs[0] + hiddens[0]), expit(inputs[1] + hiddens[1])
    candidate = ops.tanh(inputs[2] + reset * hiddens[2])
    return (candidate + keep * (state[0] - candidate),)


def _tanh(from_input: Array, from_hidden: Array, state: State) -> State:
    return (ops.tanh(from_hidden + from_input),)


def _relu(from_input: Array, from_hidden: Array, state: State) -> State:
    total = from_hidden + from_input
    return (ops.where(total <= 0, 0, total),)


class Kind(NamedTuple):
    """`step` gives the next state from the projections of the input and of the hidden values."""

    step: Callable[[Array, Array, State], State]
    gates: int
    states: int = 1
    adds_projections: bool = True  # before it does anything else with them, so that one bias serves


KINDS = {
    "LSTM": Kind(_lstm, 4, states=2),
    "GRU": Kind(_gru, 3, adds_projections=False),
    "tanh": Kind(_tanh, 1),
    "relu": Kind(_relu, 1),
}


class Cell:
    """One layer's arithmetic in one direction. A loop repeats only `step`, so all else is prepared outside it."""

    def __init__(
        self, kind: Kind, weight_ih: Array, weight_hh: Array, bias_ih: Any, bias_hh: Any, weight_hr: Any = None
    ) -> None:
        if kind.adds_projections and bias_hh is not None:
            bias_ih, bias_hh = bias_ih + bias_hh, None
        self._kind, self._weight_ih, self._bias_ih, self._bias_hh = kind, weight_ih, bias_ih, bias_hh
        self._recurrent = ops.ascontiguousarray(weight_hh.T)
        self._narrowing = None if weight_hr is None else ops.ascontiguousarray(weight_hr.T)

    def project(self, x: Array) -> Array:
        return linear(x, self._weight_ih, self._bias_ih)

    def step(self, from_input: Array, state: State) -> State:
        from_hidden = state[0] @ self._recurrent
        hidden, *rest = self._kind.step(
            from_input, from_hidden if self._bias_hh is None else from_hidden + self._bias_hh, state
        )
        return hidden if self._narrowing is None else hidden @ self._narrowing, *rest

    def run(self, x: Array, state: State, present: Array | None, reverse: bool) -> tuple[State, Array]:
        """The last state, and every step's hidden values. Where `present` is false the state stays, and those are 0."""

        def turn(old: State, item: tuple[Array, Array | None]) -> tuple[State, Array]:
            from_input, is_present = item
            new = self.step(from_input, old)
            if is_present is None:
                return new, new[0]
            kept = tuple(ops.where(is_present, *pair) for pair in zip(new, old, strict=True))
            return kept, ops.where(is_present, new[0], 0)

        return scan(turn, state, (self.project(x), present), reverse=reverse)
