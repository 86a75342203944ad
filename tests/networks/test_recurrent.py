"""Recurrent layers against PyTorch's, and what their speed needs of `scan`."""

import numpy as np
import pytest
import torch
from sequence_layers import assert_agree, paired
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import ndfuse as nf
from ndfuse import nn
from ndfuse._runtime.executable import executable_for


@pytest.fixture(autouse=True)
def small_arrays_go_to_numpy():
    """The loops are compiled all the same, and the operations around them are tested elsewhere."""
    with nf.config.override(eager_below=4096):
        yield


def call(layer, convert, *inputs):
    return layer(*inputs)


def normal(rng, shapes):
    return tuple(normal(rng, x) for x in shapes) if isinstance(shapes, list) else rng.normal(size=shapes)


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (lambda nn: nn.RNN(3, 4, 2, bidirectional=True), [(5, 2, 3), (4, 2, 4)]),
        (lambda nn: nn.RNN(1, 4, nonlinearity="relu", bias=False, batch_first=True), [(5, 1)]),
        (lambda nn: nn.GRU(3, 4, 2, batch_first=True, dropout=0.5).eval(), [(2, 5, 3)]),
        (lambda nn: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2), [(5, 3), [(4, 2), (4, 4)]]),
        (lambda nn: nn.LSTM(3, 16, batch_first=True), [(32, 3, 3)]),  # its input joins a generated product
        (lambda nn: nn.RNNCell(3, 4), [(3,), (4,)]),
        (lambda nn: nn.GRUCell(3, 4), [(2, 3), (2, 4)]),
        (lambda nn: nn.LSTMCell(3, 4, bias=False), [(2, 3), [(2, 4), (2, 4)]]),
    ],
)
def test_layer_agrees_with_pytorch(rng, build, shapes):
    assert_agree(*paired(build), normal(rng, shapes), call)


@pytest.mark.parametrize(("name", "state"), [("GRU", (4, 3, 4)), ("LSTM", [(4, 3, 4), (4, 3, 4)])])
def test_lengths_agree_with_a_packed_sequence_whatever_the_padding_holds(rng, name, state):
    lengths, (x, hx) = [2, 5, 1], normal(rng, [(3, 5, 3), state])
    x[0, 2:] = np.nan

    def packed(layer, convert, x, hx):
        output, last = layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False), hx)
        return pad_packed_sequence(output, batch_first=True)[0], last

    layers = paired(lambda nn: getattr(nn, name)(3, 4, 2, batch_first=True, bidirectional=True))
    assert_agree(*layers, (x, hx), lambda layer, _, x, hx: layer(x, hx, lengths=lengths), packed)


def test_dropout_acts_between_layers_only(rng):
    ours, theirs = paired(lambda nn: nn.RNN(3, 4, 2, dropout=1.0))
    x = rng.normal(size=(5, 2, 3))
    for got, want in zip(ours(x), theirs(torch.tensor(x)), strict=True):
        np.testing.assert_allclose(np.asarray(got), want.detach().numpy(), rtol=1e-10)


def test_new_layer_is_float32_and_uniform():
    layer = nn.LSTM(20, 25, proj_size=20)
    for x in map(np.asarray, layer.parameters()):
        assert (x.dtype, 0.17 < abs(x).max() <= 0.2) == (np.float32, True)


def test_compiled_layer_takes_new_lengths_and_refuses_bad_ones(rng):
    layer, x = nn.RNN(3, 4).double(), nf.asarray(rng.normal(size=(5, 2, 3)))
    last = nf.compile(lambda lengths: layer(x, lengths=lengths)[1], strict=True)
    for length in (2, 4):
        np.testing.assert_allclose(np.asarray(last(nf.full(2, length))), np.asarray(layer(x[:length])[1]), rtol=1e-12)
    with pytest.raises(ValueError, match="RNN: the lengths must be from 0 to the input's 5 steps"):
        last(nf.full(2, 6))
    assert last.traces == 1


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.GRU(3, 4)(nf.ones((5, 2, 4))), ValueError, "GRU: the input must have 2 or 3 axes"),
        (lambda: nn.GRU(3, 4)(nf.ones((5, 2, 3)), nf.ones((2, 4))), ValueError, r"hx must have the shape \(1, 2, 4\)"),
        (lambda: nn.LSTM(3, 4)(nf.ones((5, 3)), nf.ones((1, 4))), TypeError, "a pair"),
        (lambda: nn.GRU(3, 4)(nf.ones((5, 2, 3)), lengths=[1.0, 2.0]), TypeError, "integers"),
        (lambda: nn.LSTM(3, 4, proj_size=4), ValueError, "proj_size"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "nonlinearity"),
    ],
)
def test_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def tied_recurrence(loop, w, xs):
    """The weight is a factor on both sides, is scaled inside the loop, and is also used outside any product."""

    def turn(h, x):
        mixed = nf.tanh(w @ h + x)
        return mixed @ (w.T * 0.5) + w, mixed

    last, stack = loop(turn, xs[0] * 0.5, xs)
    return (last**2).sum() + (stack * xs).sum()


def python_loop(turn, carry, xs):
    results = []
    for x in xs:
        carry, result = turn(carry, x)
        results.append(result)
    return carry, nf.stack(results)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: nf.grad(f, (0, 1)),
        lambda f: nf.grad(lambda w, xs: (nf.grad(f)(w, xs) ** 2).sum(), (0, 1)),
        lambda f: lambda w, xs: nf.jvp(nf.grad(f), (w, xs), (w, xs)),
        lambda f: lambda w, xs: nf.vmap(nf.grad(f), (0, None))(nf.stack([w, -w]), xs),
    ],
    ids=["gradient", "reverse twice", "forward over reverse", "mapped"],
)
def test_products_in_a_scan_differentiate_as_in_a_python_loop(rng, transform):
    w, xs = (nf.asarray(x / 6) for x in normal(rng, [(32, 32), (3, 32, 32)]))  # smaller products are fused
    got, want = (
        transform(lambda w, xs, loop=loop: tied_recurrence(loop, w, xs))(w, xs) for loop in (nf.scan, python_loop)
    )
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), rtol=1e-9, atol=1e-10)


@pytest.mark.cpu_only
def test_each_step_has_one_product_in_each_direction(rng, monkeypatch):
    monkeypatch.setattr("ndfuse._transforms.control.scan.run_natively", lambda *_: None)  # to profile the turns
    executable_for.cache_clear()  # a plan that was made for far smaller products has them as plain sums
    layer, counts = nn.RNN(32, 32).double(), []
    for steps in (5, 15):
        x = rng.normal(size=(steps, 32, 32))
        with nf.profile() as profile:
            nf.eval(list(nf.grad(lambda m, x=x: m(x)[0].sum())(layer).parameters()))
        counts.append(sum(int(line.split()[0]) for line in str(profile).splitlines() if "matmul" in line))
    assert counts[1] - counts[0] == 2 * 10
