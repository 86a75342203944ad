"""Recurrent layers, and their cells."""

from __future__ import annotations

import math
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import to_node
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.mode import recording_all
from ndfuse._ir.recorder import Check
from ndfuse._runtime.checks import enforce
from ndfuse.nn import functional, init
from ndfuse.nn._arguments import check_choice, floating, shaped
from ndfuse.nn._module import Module
from ndfuse.nn._parameter import new_parameter
from ndfuse.nn._recurrence import KINDS, State, Weights, run_steps, take_step

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class _Recurrent(Module):
    """What layers and cells share. `mode` is a key of `KINDS`, and a suffix tells one cell's weights from another's."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> None:
        call = type(self).__name__
        if input_size <= 0 or hidden_size <= 0:
            raise ArgumentError(f"{call}: the sizes must be positive, not {input_size} and {hidden_size}")
        if not 0 <= proj_size < hidden_size:
            raise ArgumentError(f"{call}: proj_size must be 0 or less than hidden_size, not {proj_size}")
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.bias, self.proj_size = bias, proj_size

    def _add_cell(self, suffix: str, inputs: int, device: Any, dtype: Any) -> None:
        rows, narrow = KINDS[self.mode].gates * self.hidden_size, self.proj_size
        bias = (rows,) if self.bias else None
        shapes = (rows, inputs), (rows, narrow or self.hidden_size), bias, bias, narrow and (narrow, self.hidden_size)
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            self.register_parameter(name + suffix, new_parameter(shape, device, dtype) if shape else None)

    def _weights(self, suffix: str) -> Weights:
        return tuple([getattr(self, name + suffix) for name in _WEIGHTS])

    def reset_parameters(self) -> None:
        """Draw the parameters anew, uniformly within `1 / sqrt(hidden_size)` of zero."""
        bound = 1 / math.sqrt(self.hidden_size)
        for x in self.parameters(recurse=False):
            init.uniform_(x, -bound, bound)

    def _input(self, input: Any, rank: int) -> Array:
        """It has `rank` axes, or lacks the batch's."""
        x = floating(type(self).__name__, input)
        if x.ndim not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: the input must have {rank - 1} or {rank} axes, "
                f"the last of length {self.input_size}, but its shape is {x.shape}"
            )
        return x

    def _first_state(self, hx: Any, leading: tuple[int, ...], x: Array) -> State:
        call, widths = type(self).__name__, (self.proj_size or self.hidden_size, self.hidden_size)
        shapes = [(*leading, width) for width in widths[: KINDS[self.mode].states]]
        dtype: DType = ops.result_type(x, *self.parameters(recurse=False))
        if hx is None:
            return tuple(ops.zeros(shape, dtype) for shape in shapes)
        if len(shapes) > 1 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise DTypeError(f"{call}: hx must be a pair (h, c)")
        parts = zip(hx if len(shapes) > 1 else [hx], shapes, strict=True)
        return tuple(ops.astype(shaped(call, "state hx", part, shape), dtype, copy=False) for part, shape in parts)


def _unwrapped(state: State) -> Any:
    return state if len(state) > 1 else state[0]


class RNNCellBase(_Recurrent):
    """One step of a recurrent layer."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool, device: Any, dtype: Any) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_cell("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Any, hx: Any = None) -> Any:
        """The next state, from an input of `(batch, input_size)` or `(input_size,)`. The first defaults to zeros."""
        x = self._input(input, 2)
        return _unwrapped(take_step(self.mode, self._weights(""), x, self._first_state(hx, x.shape[:-1], x)))


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        check_choice("RNNCell", "nonlinearity", nonlinearity, ("tanh", "relu"))
        self.nonlinearity = nonlinearity
        super().__init__(nonlinearity, input_size, hidden_size, bias, device, dtype)


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`. Its state is a pair `(h, c)`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)


class RNNBase(_Recurrent):
    """Layers of cells, each run along the sequence in one or both directions, with dropout between the layers."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias, proj_size)
        if num_layers <= 0:
            raise ArgumentError(f"{type(self).__name__}: num_layers must be positive, not {num_layers}")
        if not 0 <= dropout <= 1:
            raise ArgumentError(f"{type(self).__name__}: dropout must be in [0, 1], not {dropout}")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, dropout
        self.bidirectional = bidirectional
        for layer in range(num_layers):
            inputs = (proj_size or hidden_size) * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_cell(suffix, inputs, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def flatten_parameters(self) -> None:
        """Nothing: it is there for programs written for PyTorch."""

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None) -> tuple[Array, Any]:
        """The last layer's output at every step, and the last state of every layer and direction.

        The input is `(steps, batch, input_size)`, or with `batch_first` `(batch, steps, input_size)`, or has no batch.
        `lengths` counts each sequence's own steps. The padding after them is ignored, and its output is zero.
        """
        x = self._input(input, 3)
        is_batched = x.ndim == 3
        x = x[:, None] if not is_batched else ops.swapaxes(x, 0, 1) if self.batch_first else x
        batch = x.shape[1:2] if is_batched else ()
        first = self._first_state(hx, (self.num_layers * (1 + self.bidirectional), *batch), x)
        present = None if lengths is None else self._present(lengths, len(x), batch)
        output, last = self._run(x, first if is_batched else tuple(part[:, None] for part in first), present)
        if not is_batched:
            return output[:, 0], _unwrapped(tuple(part[:, 0] for part in last))
        return ops.swapaxes(output, 0, 1) if self.batch_first else output, _unwrapped(last)

    def _present(self, lengths: Any, steps: int, batch: tuple[int, ...]) -> Array:
        """Whether each step of each sequence is its own, as `(steps, batch, 1)`."""
        call = type(self).__name__
        counts = shaped(call, "lengths", lengths, batch)
        if counts.dtype.kind not in "iu":
            raise DTypeError(f"{call}: the lengths must be integers, not {counts.dtype}")
        fit = ops.all((counts >= 0) & (counts <= steps))
        enforce(Check(to_node(fit), ArgumentError, f"{call}: the lengths must be from 0 to the input's {steps} steps"))
        return ops.arange(steps)[:, None, None] < ops.reshape(counts, (-1, 1))

    def _run(self, x: Array, first: State, present: Array | None) -> tuple[Array, State]:
        if present is not None:
            x = ops.where(present, x, 0)  # or a NaN in the padding would reach the weights' gradient
        last: list[State] = []
        for layer in range(self.num_layers):
            x, outputs = functional.dropout(x, self.dropout, self.training) if layer else x, []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                start = tuple(part[len(last)] for part in first)
                with recording_all():  # so that the loop is remembered, however small its arrays
                    state, output = run_steps(self.mode, self._weights(suffix), x, start, present, bool(reverse))
                last.append(state)
                outputs.append(output)
            x = ops.concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        return x, tuple(ops.stack(parts) for parts in zip(*last, strict=True))


class RNN(RNNBase):
    """Elman's network: `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`, or the same with "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        check_choice("RNN", "nonlinearity", nonlinearity, ("tanh", "relu"))
        self.nonlinearity, sizes = nonlinearity, (input_size, hidden_size, num_layers)
        super().__init__(nonlinearity, *sizes, bias, batch_first, dropout, bidirectional, 0, device, dtype)


class GRU(RNNBase):
    """Gated recurrent units. The weights' rows are those of the reset gate, the update gate and the candidate."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        sizes = input_size, hidden_size, num_layers
        super().__init__("GRU", *sizes, bias, batch_first, dropout, bidirectional, 0, device, dtype)


class LSTM(RNNBase):
    """Long short-term memory. Its state is a pair `(h, c)`, and with `proj_size`, `h` is projected to that width.

    The weights' rows are those of the input gate, the forget gate, the candidate and the output gate.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        sizes = input_size, hidden_size, num_layers
        super().__init__("LSTM", *sizes, bias, batch_first, dropout, bidirectional, proj_size, device, dtype)
