"""A line from a PyTorch program that fails says what to write, and that gives PyTorch's result."""

import re

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse import nn

DATA = np.arange(120.0).reshape(2, 3, 4, 5)


@pytest.mark.parametrize(
    "line",
    [
        "x.view(30, 4)",
        "x.view(-1)",
        "x.view(2, 3, -1)",
        "x.view((6, 20))",
        "x.flatten(1)",
        "x.flatten(0)",
        "x.flatten(-2)",
        "x.flatten(1, 2)",
        "x.flatten(start_dim=2)",
        "x.flatten(end_dim=-2)",
        "x.transpose(1, -1)",
        "x.detach()",
        "x.clone()",
        "x.numel()",
        "x.dim()",
        "x.float()",
        "x.relu()",
    ],
)
def test_the_advice_gives_pytorchs_result(line):
    names = {"x": nf.asarray(DATA), "nf": nf, "nn": nn, "np": np}
    with pytest.raises((AttributeError, TypeError, ValueError), match="write ") as caught:
        eval(line, names)
    advice = str(caught.value).rpartition("write ")[2]
    want = np.asarray(eval(line, {"x": torch.tensor(DATA)}))
    np.testing.assert_array_equal(np.asarray(eval(advice, names)), want, strict=True)


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        (lambda x: x.size(0), "x.shape[axis]"),
        (lambda x: x.size(), "x.shape"),
        (lambda x: nf.compile(lambda y: y.size(-1))(x), "x.shape[axis]"),
        (lambda x: x.sum(dim=1, keepdim=True), "axis= for dim= and keepdims= for keepdim="),
        (lambda x: x.squeeze(dim=1), "axis= for dim="),
        (lambda x: x.sum().backward(), "nf.value_and_grad"),
        (lambda x: nn.Parameter(x).grad, "nf.value_and_grad"),
        (lambda x: nn.Linear(2, 2).zero_grad(), "leave it out"),
        (lambda x: nf.optim.SGD([x], lr=1).zero_grad(), "opt.step(grads)"),
    ],
)
def test_other_habits_are_explained(habit, advice):
    with pytest.raises((AttributeError, TypeError), match=re.escape(advice)):
        habit(nf.asarray(DATA))


def test_nothing_changes_for_numpy_programs_and_duck_typing():
    x = nf.asarray(DATA)
    assert type(x.size) is int and x.size.bit_length() == 7 and max(x.size, 0) == 120
    assert x.view("i8").dtype == np.int64 and x.view(("f8", ())).shape == x.shape and x.flatten("F")[1] == 60
    for name in ("detach", "backward", "grad", "to"):
        assert not hasattr(x, name) and not hasattr(nf.Array, name) and name not in dir(x)


def test_a_subclass_may_use_those_names():
    class Tracked(nf.Array):
        def detach(self):
            return "mine"

    x = nf.ones(2).view(Tracked)
    x.grad = 3
    assert (x.detach(), x.grad) == ("mine", 3) and {"detach", "grad"} <= set(dir(x))
