"""Comparing a layer that takes and gives trees with PyTorch's, in value and in every gradient."""

import numpy as np
import optree
import torch

import ndfuse as nf


def paired(build):
    """Our layer and PyTorch's, in float64, with the same parameters. None of those is left at zero or one."""
    torch.manual_seed(0)
    ours, theirs = build(nf.nn).double(), build(torch.nn).double()
    for x in theirs.parameters():
        torch.nn.init.normal_(x, std=0.4)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_agree(ours, theirs, inputs, run, run_theirs=None):
    """`run(layer, convert, *inputs)` gives a tree of results. `convert` makes the library's array of a constant."""
    tensors = optree.tree_map(lambda x: torch.tensor(x, requires_grad=True), inputs)
    wanted = optree.tree_leaves((run_theirs or run)(theirs, torch.tensor, *tensors))
    weights = [np.random.default_rng(1).normal(size=x.shape) for x in wanted]
    sum((x * torch.tensor(weight)).sum() for x, weight in zip(wanted, weights, strict=True)).backward()

    def loss(layer, arrays):
        results = optree.tree_leaves(run(layer, nf.asarray, *arrays))
        return sum((x * weight).sum() for x, weight in zip(results, weights, strict=True)), results

    (of_layer, of_inputs), results = nf.grad(loss, (0, 1), has_aux=True)(ours, inputs)
    got = [*results, *of_layer.parameters(), *optree.tree_leaves(of_inputs)]
    nf.eval(got)
    gradients = [x.grad for x in (*theirs.parameters(), *optree.tree_leaves(tensors))]
    for x, tensor in zip(got, [*wanted, *gradients], strict=True):
        np.testing.assert_allclose(np.asarray(x), tensor.detach().numpy(), rtol=1e-9, atol=1e-11, strict=True)
