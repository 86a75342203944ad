"""The recurrent layers. The first axis of their input is time, and their state starts at zero on each call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ndfuse import _numpy as ops
from ndfuse import nn
from ndfuse._array.array import Array
from ndfuse._transforms.control.scan import scan
from ndfuse.darknet._activations import ACTIVATIONS
from ndfuse.darknet._layer import Layer
from ndfuse.darknet._weights import Dialect
from ndfuse.nn.functional import sigmoid


def _stored(blocks: Iterable[nn.Module]) -> list[Array]:
    return [array for block in blocks for array in block.stored()]


def _first_state(steps: Array) -> Array:
    return ops.zeros_like(steps, shape=steps.shape[1:])


def _one_step(block: nn.Module, state: Array) -> Array:
    result: Array = block(state[None])[0]
    return result


class Recurrent(Layer):
    """`rnn` with connected blocks, and `crnn` with convolutional ones."""

    def __init__(self, from_input: Layer, from_state: Layer, to_output: Layer, shortcut: bool) -> None:
        super().__init__()
        self.from_input, self.from_state, self.to_output, self.shortcut = from_input, from_state, to_output, shortcut

    def forward(self, x: Array) -> Array:
        def step(state: Array, entering: Array) -> tuple[Array, Array]:
            new = entering + _one_step(self.from_state, state)
            new = new + state if self.shortcut else new
            return new, new

        entering = self.from_input(x)
        result: Array = self.to_output(scan(step, _first_state(entering), entering)[1])
        return result

    def stored(self) -> list[Array]:
        return _stored((self.from_input, self.from_state, self.to_output))


class Gated(Layer):
    """A layer with two blocks for each gate: one reads the input, and one the state."""

    def __init__(self, from_input: Sequence[Layer], from_state: Sequence[Layer], dialect: Dialect) -> None:
        super().__init__()
        self.from_input, self.from_state, self.dialect = nn.ModuleList(from_input), nn.ModuleList(from_state), dialect


class GRU(Gated):
    """Its gates are update, reset and candidate."""

    def __init__(self, from_input: Sequence[Layer], from_state: Sequence[Layer], dialect: Dialect, tanh: bool) -> None:
        super().__init__(from_input, from_state, dialect)
        self.activation = "tanh" if tanh else "logistic"

    def forward(self, x: Array) -> Array:
        def step(state: Array, entering: list[Array]) -> tuple[Array, Array]:
            update, reset = (sigmoid(entering[k] + _one_step(self.from_state[k], state)) for k in range(2))
            candidate = ACTIVATIONS[self.activation](entering[2] + _one_step(self.from_state[2], reset * state))
            new = update * state + (1 - update) * candidate
            return new, new

        entering = [block(x) for block in self.from_input]
        result: Array = scan(step, _first_state(entering[0]), entering)[1]
        return result

    def stored(self) -> list[Array]:
        if self.dialect == "pjreddie":
            return _stored((*self.from_state, *self.from_input))
        return _stored((*self.from_input, *self.from_state))


class LSTM(Gated):
    """Its gates are input, forget, output and candidate."""

    def forward(self, x: Array) -> Array:
        def step(state: tuple[Array, Array], entering: list[Array]) -> tuple[tuple[Array, Array], Array]:
            hidden, cell = state
            admit, forget, emit, candidate = (entering[k] + _one_step(self.from_state[k], hidden) for k in range(4))
            cell = sigmoid(forget) * cell + sigmoid(admit) * ops.tanh(candidate)
            hidden = sigmoid(emit) * ops.tanh(cell)
            return (hidden, cell), hidden

        entering = [block(x) for block in self.from_input]
        result: Array = scan(step, (_first_state(entering[0]),) * 2, entering)[1]
        return result

    def stored(self) -> list[Array]:
        gates = (0, 1, 2, 3) if self.dialect == "pjreddie" else (1, 0, 3, 2)
        return _stored(blocks[k] for blocks in (self.from_state, self.from_input) for k in gates)
