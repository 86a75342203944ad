"""The plans of the sections whose layers have weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from ndfuse import nn
from ndfuse.darknet._layer import Layer
from ndfuse.darknet._plans import Context, Image, Plan
from ndfuse.darknet._recurrent import GRU, LSTM, Recurrent
from ndfuse.darknet._weighted import BatchNorm, Block, Connected, Convolutional, XnorConvolutional

_RECURRENT = ("crnn", "gru", "lstm", "rnn")


def _block(
    context: Context,
    kind: Callable[..., Block],
    linear: Callable[..., nn.Module],
    shape: Image,
    inputs: int,
    activation: str,
) -> Plan:
    """`inputs` counts the weights of one output channel."""
    normalize, channels = context.section.flag("batch_normalize"), shape[0]

    def build() -> Layer:
        # A recurrent layer sees one sequence, so a step has no batch to take statistics from.
        norm = BatchNorm(channels, context.dialect, frozen=context.section.kind in _RECURRENT) if normalize else None
        return kind(linear(bias=not normalize), norm, activation)

    return Plan(shape, build, channels * (inputs + (4 if normalize else 1)))


def _connected(context: Context, outputs: int, activation: str) -> Plan:
    inputs = math.prod(context.shape)
    return _block(context, Connected, partial(nn.Linear, inputs, outputs), (outputs, 1, 1), inputs, activation)


def _convolution(
    context: Context,
    filters: int,
    size: int,
    strides: tuple[int, int],
    padding: int,
    kind: Callable[..., Block] = Convolutional,
) -> Plan:
    channels, dilation = context.shape[0], context.window("dilation")
    dilation = 1 if size == 1 else dilation
    groups = context.groups((channels, filters), "channels")
    # Darknet counts the windows as if they were not dilated, which is right only for these.
    if dilation > 1 and 2 * padding != size - 1:
        raise context.section.error("is supported only with an odd size and pad=1", "dilation")
    shape = filters, *context.slide(size, strides, 2 * padding)
    linear = partial(nn.Conv2d, channels, filters, size, strides, padding * dilation, dilation, groups)
    plan = _block(context, kind, linear, shape, channels // groups * size**2, context.activation())
    return plan._replace(filters=((filters, channels // groups, size, size), context.section.flag("batch_normalize")))


def _padding(context: Context, size: int) -> int:
    padding = context.window("padding", 0, least=0)
    return size // 2 if context.section.flag("pad") else padding


def _kind_of_convolution(context: Context) -> Callable[..., Block]:
    section = context.section
    bin_output = section.flag("bin_output")
    if not section.flag("xnor"):
        return Convolutional
    # AlexeyAB's fork ignores these for packed bits, or fails.
    for key in ("dilation", "groups") if context.dialect == "alexeyab" else ("dilation",):
        if context.count(key) != 1:
            raise section.error("is not supported together with xnor", key)
    return partial(XnorConvolutional, dialect=context.dialect, bin_output=bin_output)


def convolutional(context: Context) -> Plan:
    size, kind = context.window("size"), _kind_of_convolution(context)
    plan = _convolution(context, context.count("filters"), size, context.strides(), _padding(context, size), kind)
    if "share_index" not in context.section.values:
        return plan
    owner = context.source("share_index")
    if context.earlier[owner].filters != plan.filters:
        raise context.section.error(
            "must name a convolution with the same channels, filters, size, groups and batch_normalize", "share_index"
        )
    return plan._replace(floats=0, shares=owner)


def connected(context: Context) -> Plan:
    return _connected(context, context.count("output"), context.activation())


def local(context: Context) -> Plan:
    filters, size, stride = context.count("filters"), context.window("size"), context.window("stride")
    padding, activation = context.section.integer("pad", 0, 0, 1), context.activation()
    if padding and size != 3:
        raise context.section.error("is supported only with size=3", "pad")
    channels, shape = context.shape[0], (filters, *context.slide(size, (stride, stride), 2 * padding))
    linear = partial(nn.LocallyConnected2d, channels, filters, context.shape[1:], size, stride, padding)
    return Plan(shape, lambda: Convolutional(linear(), None, activation), math.prod(shape) * (channels * size**2 + 1))


def batchnorm(context: Context) -> Plan:
    channels, has_bias = context.shape[0], context.dialect == "alexeyab"
    return Plan(context.shape, partial(BatchNorm, channels, context.dialect, bias=has_bias), channels * (3 + has_bias))


def _recurrent(context: Context, from_input: Plan, from_state: Plan, to_output: Plan) -> Plan:
    blocks, shortcut = (from_input, from_state, to_output), context.section.flag("shortcut")
    return Plan(
        to_output.shape,
        lambda: Recurrent(from_input.build(), from_state.build(), to_output.build(), shortcut),
        sum(block.floats for block in blocks),
    )


def rnn(context: Context) -> Plan:
    outputs, activation = context.count("output"), context.activation()
    hidden = context.count("hidden")
    state_activation = (activation, "logistic", "loggy")[context.section.integer("logistic", 0, 0, 2)]
    if context.dialect == "pjreddie":
        hidden, state_activation = outputs, activation
    inner = context._replace(shape=(hidden, 1, 1))
    return _recurrent(
        context,
        _connected(context, hidden, activation),
        _connected(inner, hidden, state_activation),
        _connected(inner, outputs, activation),
    )


def crnn(context: Context) -> Plan:
    if context.section.values.keys() & {"hidden_filters", "output_filters"}:
        hidden, outputs, size, padding = context.count("hidden_filters"), context.count("output_filters"), 3, 1
    else:
        hidden, outputs, size = context.count("hidden"), context.count("output"), context.window("size", 3)
        padding = _padding(context, size)
    if context.window("stride") != 1 or 2 * padding != size - 1:
        raise context.section.error("must keep the size of its state: give it an odd size, pad=1 and stride=1")
    block = partial(_convolution, size=size, strides=(1, 1), padding=padding)
    inner = context._replace(shape=(hidden, *context.shape[1:]))
    return _recurrent(context, block(context, hidden), block(inner, hidden), block(inner, outputs))


def _gated(context: Context, gates: int, layer: Callable[[Sequence[Layer], Sequence[Layer]], Layer]) -> Plan:
    outputs = context.count("output")
    from_input = _connected(context, outputs, "linear")
    from_state = _connected(context._replace(shape=from_input.shape), outputs, "linear")
    return Plan(
        from_state.shape,
        lambda: layer(*([block.build() for _ in range(gates)] for block in (from_input, from_state))),
        gates * (from_input.floats + from_state.floats),
    )


def gru(context: Context) -> Plan:
    return _gated(context, 3, partial(GRU, dialect=context.dialect, tanh=context.section.flag("tanh")))


def lstm(context: Context) -> Plan:
    return _gated(context, 4, partial(LSTM, dialect=context.dialect))
