"""The arithmetic of recurrent layers: one step of each kind, and a run of steps along a sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.dtypes import DType
from ndfuse._core.loading import LazyModule
from ndfuse._numpy.calls.gated import gated
from ndfuse.nn.functional._linear import linear
from ndfuse.special import expit

if TYPE_CHECKING:
    from ndfuse._transforms.control import scan as control
else:
    control = LazyModule("ndfuse._transforms.control.scan")  # it imports the compiler, which stored plans do not need

State: TypeAlias = tuple[Array, ...]  # the hidden values, and for an LSTM also the cell's
Weights: TypeAlias = tuple[Any, ...]  # for the input and the hidden values, their biases, and the projection

# An input this many times narrower than the hidden values is projected in each step. That costs less than to store
# its projection for all steps.
NARROW_INPUT = 4


def _lstm(from_input: Array, from_hidden: Array, state: State, scales: Array) -> State:
    # sigmoid(x) is (1 + tanh(x / 2)) / 2. So one tanh serves all gates, ends the product's kernel, and is all that
    # the reverse pass needs of it.
    admit, keep, candidate, show = ops.split(ops.tanh((from_hidden + from_input) * scales), 4, axis=-1)
    cell = 0.5 * ((1 + keep) * state[1] + (1 + admit) * candidate)
    return 0.5 * (1 + show) * ops.tanh(cell), cell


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
    """`step` gives the next state from the projections of the input and of the hidden values.

    If there are `scales`, one for each gate, it also takes those, repeated along the projections.
    """

    step: Callable[..., State]
    gates: int
    states: int = 1
    adds_projections: bool = True  # before it does anything else with them, so that one bias serves
    scales: tuple[float, ...] = ()


KINDS = {
    "LSTM": Kind(_lstm, 4, states=2, scales=(0.5, 0.5, 1, 0.5)),
    "GRU": Kind(_gru, 3, adds_projections=False),
    "tanh": Kind(_tanh, 1),
    "relu": Kind(_relu, 1),
}


class Cell:
    """One layer's weights in one direction. `mode` is a key of `KINDS`."""

    def __init__(self, mode: str, weights: Weights, dtype: DType) -> None:
        self.kind = kind = KINDS[mode]
        self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh, self.weight_hr = weights
        parts = [ops.full(len(self.weight_hh) // kind.gates, scale, dtype) for scale in kind.scales]
        self.scales = [ops.concat(parts)] if parts else []

    def next_state(self, from_input: Array, from_hidden: Array, state: State) -> State:
        hidden, *rest = self.kind.step(from_input, from_hidden, state, *self.scales)
        return hidden if self.weight_hr is None else linear(hidden, self.weight_hr), *rest

    def loop(self, x: Array) -> tuple[Array, Callable[[Array, State], State]]:
        """The sequence to loop over, and the step for an item of it. All that can be is done before the loop."""
        outer, inner = self.bias_ih, self.bias_hh
        if self.kind.adds_projections and inner is not None:
            outer, inner = outer + inner, None
        recurrent = _by_columns(self.weight_hh)
        incoming = _by_columns(self.weight_ih) if NARROW_INPUT * x.shape[-1] <= recurrent.shape[1] else None

        def step(item: Array, state: State) -> State:
            from_input = item if incoming is None else linear(item, incoming, outer)
            return self.next_state(from_input, linear(state[0], recurrent, inner), state)

        return linear(x, self.weight_ih, outer) if incoming is None else x, step


def _by_columns(weight: Array) -> Array:
    """In the order in which a product reads it, so that no step has to transpose it."""
    return ops.ascontiguousarray(weight.T).T


@gated()
def take_step(mode: str, weights: Weights, x: Array, state: State) -> State:
    """The next state."""
    cell = Cell(mode, weights, state[0].dtype)
    from_hidden = linear(state[0], cell.weight_hh, cell.bias_hh)
    return cell.next_state(linear(x, cell.weight_ih, cell.bias_ih), from_hidden, state)


@gated()
def run_steps(
    mode: str, weights: Weights, x: Array, state: State, present: Array | None, reverse: bool
) -> tuple[State, Array]:
    """The last state, and every step's hidden values. Where `present` is false the state stays, and those are 0."""
    sequence, step = Cell(mode, weights, state[0].dtype).loop(x)

    def turn(old: State, items: tuple[Array, Array | None]) -> tuple[State, Array]:
        item, is_present = items
        new = step(item, old)
        if is_present is None:
            return new, new[0]
        kept = tuple(ops.where(is_present, *pair) for pair in zip(new, old, strict=True))
        return kept, ops.where(is_present, new[0], 0)

    return control.scan(turn, state, (sequence, present), reverse=reverse)
