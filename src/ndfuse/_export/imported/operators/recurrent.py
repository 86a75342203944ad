"""`RNN`, `GRU` and `LSTM`, each as one `scan` for each direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ndfuse import _numpy as ops
from ndfuse._export.imported.operators import elementwise
from ndfuse._export.imported.operators.table import Tensor, choice, operator
from ndfuse._transforms.control.scan import scan

Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each function, and the defaults of the `alpha` and `beta` that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "relu": (elementwise.relu, {}),
    "tanh": (lambda x: ops.tanh(x), {}),
    "sigmoid": (elementwise.sigmoid, {}),
    "softsign": (elementwise.softsign, {}),
    "softplus": (elementwise.softplus, {}),
    "leakyrelu": (elementwise.leaky_relu, {"alpha": 0.01}),
    "elu": (elementwise.elu, {"alpha": 1.0}),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), {"alpha": 1.0}),
    "hardsigmoid": (elementwise.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
}


class _Side(NamedTuple):
    """What one direction's cell uses."""

    number: int
    weight: Tensor  # of the hidden state, as the right factor
    bias: Tensor
    activations: Sequence[Activation]
    clipped: Activation


def _activations(names: Sequence[str], **numbers: Iterator[float]) -> Iterator[Activation]:
    for name in names:
        function, defaults = choice("an activation", name.lower(), _ACTIVATIONS)
        yield partial(function, **{key: next(numbers[key], default) for key, default in defaults.items()})


def _layer(
    cell: Callable[[_Side, Tensor, State], State],
    usual: Sequence[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor,
    lengths: Tensor,
    initial: State,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """The hidden state at each time, and each part of the last state."""
    if layout:
        x, *states = (part if part is None else ops.swapaxes(part, 0, 1) for part in (x, *initial))
        initial = tuple(states)
    reversals = choice("direction", direction, _DIRECTIONS)
    names = activations or [*usual, *usual]
    functions = list(_activations(names, alpha=iter(activation_alpha), beta=iter(activation_beta)))
    b = ops.zeros((len(w), 2 * w.shape[1]), x.dtype) if b is None else b
    zeros = ops.zeros((x.shape[1], r.shape[-1]), x.dtype)

    def turn(side: _Side, state: State, item: tuple[Tensor, Tensor]) -> tuple[State, Tensor]:
        following = cell(side, item[0], state)
        if lengths is None:
            return following, following[0]
        goes_on = item[1] < lengths[:, None]
        kept = tuple(ops.where(goes_on, new, old) for new, old in zip(following, state, strict=True))
        return kept, ops.where(goes_on, following[0], 0)

    results = []
    for k, reverse in enumerate(reversals):
        input_bias, hidden_bias = ops.split(b[k], 2)
        own = functions[k * len(usual) : (k + 1) * len(usual)]
        side = _Side(k, r[k].T, hidden_bias, own, lambda z: z if clip is None else ops.clip(z, -clip, clip))
        start = tuple(zeros if part is None else part[k] for part in initial)
        last, hidden = scan(partial(turn, side), start, (x @ w[k].T + input_bias, ops.arange(len(x))), reverse=reverse)
        results.append(
            (hidden, *(part if lengths is None else ops.where(lengths[:, None] > 0, part, 0) for part in last))
        )
    sequence, *finals = (ops.stack(parts, -3) for parts in zip(*results, strict=True))
    if layout:
        return ops.moveaxis(sequence, 2, 0), *(ops.swapaxes(part, 0, 1) for part in finals)
    return sequence, *finals


@operator("RNN")
def rnn(
    x: Tensor, w: Tensor, r: Tensor, b: Tensor = None, lengths: Tensor = None, h: Tensor = None, **options: Any
) -> Tensor:
    def cell(side: _Side, inputs: Tensor, state: State) -> State:
        return (side.activations[0](side.clipped(inputs + state[0] @ side.weight + side.bias)),)

    return _layer(cell, ["Tanh"], x, w, r, b, lengths, (h,), **options)


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: Tensor = None,
    h: Tensor = None,
    linear_before_reset: int = 0,
    **options: Any,
) -> Tensor:
    def cell(side: _Side, inputs: Tensor, state: State) -> State:
        (gate, candidate), (hidden,), n = side.activations, state, 2 * r.shape[-1]
        gates = gate(side.clipped(inputs[:, :n] + hidden @ side.weight[:, :n] + side.bias[:n]))
        update, reset = ops.split(gates, 2, axis=1)
        weight, bias = side.weight[:, n:], side.bias[n:]
        recalled = reset * (hidden @ weight + bias) if linear_before_reset else (reset * hidden) @ weight + bias
        return ((1 - update) * candidate(side.clipped(inputs[:, n:] + recalled)) + update * hidden,)

    return _layer(cell, ["Sigmoid", "Tanh"], x, w, r, b, lengths, (h,), **options)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: Tensor = None,
    h: Tensor = None,
    c: Tensor = None,
    peepholes: Tensor = None,
    input_forget: int = 0,
    **options: Any,
) -> Tensor:
    def cell(side: _Side, inputs: Tensor, state: State) -> State:
        (gate, candidate, output), (hidden, memory) = side.activations, state
        sums = ops.split(inputs + hidden @ side.weight + side.bias, 4, axis=1)

        def opened(k: int, seen: Tensor) -> Tensor:
            """Gate 0 is the input's, 1 the output's, and 2 forgets."""
            peeped = sums[k] if peepholes is None else sums[k] + ops.split(peepholes[side.number], 3)[k] * seen
            return gate(side.clipped(peeped))

        admitted = opened(0, memory)
        retained = 1 - admitted if input_forget else opened(2, memory)
        memory = retained * memory + admitted * candidate(side.clipped(sums[3]))
        return opened(1, memory) * output(memory), memory

    return _layer(cell, ["Sigmoid", "Tanh", "Tanh"], x, w, r, b, lengths, (h, c), **options)
