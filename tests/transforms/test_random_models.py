"""Random networks that reach their parameters in every way that Python allows, trained beside PyTorch's."""

import functools
import random
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint as torch_checkpoint

import ndfuse as nf

WIDTH, LAYERS = 3, 4


def in_thread(function, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, x).result()


def scanned(layer, x):
    return nf.scan(lambda carry, _: (nf.tanh(layer(carry)), None), x, None, length=2)[0]


OURS = SimpleNamespace(
    xp=nf,
    nn=nf.nn,
    linear=lambda: nf.nn.Linear(WIDTH, WIDTH, dtype=nf.float64),
    checkpoint=nf.checkpoint,
    compile=nf.compile,
    vmap=nf.vmap,
    twice=scanned,
)
THEIRS = SimpleNamespace(
    xp=torch,
    nn=torch.nn,
    linear=lambda: torch.nn.Linear(WIDTH, WIDTH, dtype=torch.float64),
    checkpoint=lambda layer: functools.partial(torch_checkpoint, layer, use_reentrant=False),
    compile=lambda layer: layer,
    vmap=lambda layer: layer,
    twice=lambda layer, x: torch.tanh(layer(torch.tanh(layer(x)))),
)


def hooked(lib, register):
    """The step's own layer has no parameters: its hook brings them in."""
    blank = lib.nn.Identity()
    register(blank)
    return blank


def stored_view(lib, net, layer):
    view = layer.weight.T if lib is OURS else None  # PyTorch cannot keep one across its steps
    return lambda x: x @ (layer.weight.T if view is None else view)


def stored_slice(lib, net, layer):
    view = layer.weight[1] if lib is OURS else None
    return lambda x: x * (layer.weight[1] if view is None else view)


# Each gives a function of a batch that uses a layer of the network.
ROUTES = {
    "layer": lambda lib, net, layer: layer,
    "closure": lambda lib, net, layer: lambda x: x + layer(x),
    "bound method": lambda lib, net, layer: layer.forward,
    "partial": lambda lib, net, layer: functools.partial(lib.nn.functional.linear, weight=layer.weight),
    "ordered dict": lambda lib, net, layer: lambda x, table=OrderedDict(a=layer): table["a"](x),
    "namespace": lambda lib, net, layer: lambda x, box=SimpleNamespace(b=layer.bias): x * box.b,  # noqa: B008
    "outer name": lambda lib, net, layer: lambda x: net.layers[0](x),
    "hook": lambda lib, net, layer: hooked(lib, lambda m: m.register_forward_hook(lambda *a: layer(a[2]))),
    "pre-hook": lambda lib, net, layer: hooked(
        lib, lambda m: m.register_forward_pre_hook(lambda _, args: args[0] + layer.bias)
    ),
    "shared": lambda lib, net, layer: lib.nn.Sequential(layer, lib.nn.Tanh(), layer),
    "stored view": stored_view,
    "stored slice": stored_slice,
    "checkpoint": lambda lib, net, layer: lib.checkpoint(layer),
    "checkpoint of a closure": lambda lib, net, layer: lib.checkpoint(lambda x: layer(x) * x),
    "compile": lambda lib, net, layer: lib.compile(layer),
    "vmap": lambda lib, net, layer: lib.vmap(layer),
    "scan": lambda lib, net, layer: functools.partial(lib.twice, layer),
    "thread": lambda lib, net, layer: functools.partial(in_thread, layer),
}


def random_networks(lib, seed, routes):
    """Two networks that share a layer and a weight, one with a frozen layer."""
    choose = random.Random(seed)

    class Net(lib.nn.Module):
        def forward(self, x):
            for step in self.steps:
                x = lib.xp.tanh(step(x))
            return x

    layers = [lib.linear() for _ in range(LAYERS + 1)]
    layers[-1].weight = layers[0].weight
    layers[1].requires_grad_(choose.random() < 0.7)
    nets = Net(), Net()
    for net, own in zip(nets, (layers[:3], layers[2:]), strict=True):
        net.layers = lib.nn.ModuleList(own)
        net.steps = [ROUTES[choose.choice(routes)](lib, net, choose.choice(own)) for _ in range(3)]
    return nets


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("compiled", [False, True], ids=["dynamic", "static"])
@pytest.mark.parametrize("seed", range(6))
def test_random_networks_train_as_in_pytorch(any_mode, seed, compiled):
    routes = [name for name in ROUTES if not (compiled and name == "thread")]
    ours, theirs = (random_networks(lib, seed, routes) for lib in (OURS, THEIRS))
    for mine, other in zip(ours, theirs, strict=True):
        mine.load_state_dict(other.state_dict())
    parameters = list(torch.nn.ModuleList(theirs).parameters())
    optimizer, reference = nf.optim.AdamW(ours, lr=0.05, eps=1e-4), torch.optim.AdamW(parameters, lr=0.05, eps=1e-4)

    def loss(nets, x):
        return (nets[0](x) * nets[1](x + 1)).sum()

    def step(x):
        grads = nf.grad(loss)(ours, x)
        norm = nf.optim.clip_grad_norm_(grads, 0.5)
        optimizer.step(grads)
        return grads, norm

    step = nf.compile(step) if compiled else step
    for x in np.random.default_rng(seed).normal(size=(3, 2, WIDTH)):
        grads, norm = step(nf.asarray(x))
        reference.zero_grad()
        loss(theirs, torch.tensor(x)).backward()
        assert float(norm) == pytest.approx(torch.nn.utils.clip_grad_norm_(parameters, 0.5).item())
        reference.step()
        for mine, gradient, other in zip(ours, grads, theirs, strict=True):
            for name, want in other.named_parameters():
                slope = 0 * want.detach() if want.grad is None else want.grad
                np.testing.assert_allclose(gradient.get_parameter(name), slope, atol=1e-10, err_msg=name)
                np.testing.assert_allclose(mine.get_parameter(name), want.detach(), atol=1e-9, err_msg=name)
    assert optimizer.state_dict()["state"].keys() == reference.state_dict()["state"].keys()


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_has_first_and_second_derivatives(any_mode, route, rng):
    (ours, _), (theirs, _) = (random_networks(lib, 0, [route]) for lib in (OURS, THEIRS))
    ours.requires_grad_().load_state_dict(theirs.requires_grad_().state_dict())
    x, parameters = rng.normal(size=(2, WIDTH)), list(theirs.parameters())
    slopes = torch.autograd.grad(theirs(torch.tensor(x)).sum(), parameters, create_graph=True, materialize_grads=True)
    size = sum((slope**2).sum() for slope in slopes)
    curves = torch.autograd.grad(size, parameters, materialize_grads=True)

    def loss(_):
        return ours(nf.asarray(x)).sum()

    gradient = nf.grad(loss)(ours)
    second = nf.grad(lambda net: sum((slope**2).sum() for slope in nf.grad(loss)(net).parameters()))(ours)
    for got, want in zip([*gradient.parameters(), *second.parameters()], [*slopes, *curves], strict=True):
        np.testing.assert_allclose(got, want.detach(), atol=1e-10)
    assert float(nf.jvp(loss, (ours,), (gradient,))[1]) == pytest.approx(size.item())
