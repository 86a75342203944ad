"""A module is differentiated as it is; `compile` and `checkpoint` give modules; and gradients add up."""

import copy
import pickle

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse import nn, optim

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.usefixtures("any_mode")]


def total(model, scale=1):
    return scale * model(nf.ones(2, nf.float32)).sum()


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(2, 3, bias=False)
        self.decoder = self.encoder.weight.T
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        self.code = self.encoder(x)
        return self.decoder @ self.code


def want_of(autoencoder):
    weight = torch.tensor(autoencoder.encoder.weight.tolist(), requires_grad=True)
    return torch.autograd.grad((weight.T @ weight.sum(1)).sum(), weight)[0]


def test_the_function_gets_the_module_and_what_it_assigns_stays():
    model, seen = Autoencoder(), []
    nf.grad(lambda net: seen.append(net) or total(net))(model)
    nf.vmap(nf.grad(total), (None, 0))(model, nf.ones(4))
    assert seen[0] is model and model.calls == 2
    np.testing.assert_allclose(model.code, model.encoder.weight.sum(1), rtol=1e-6)


@pytest.mark.parametrize(
    "changed", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), nn.Module.double], ids=["copy", "pickle", "to"]
)
def test_a_stored_view_stays_tied(changed):
    model = Autoencoder()
    model.rows, model.head = {"split": nf.split(model.encoder.weight, 3)}, nn.Linear(3, 2)
    model.register_buffer("flipped", model.encoder.weight[::-1, 1])
    model.head.weight = model.encoder.weight.T
    for _ in range(2):
        model = changed(model)
        model.encoder.weight *= 2
        np.testing.assert_allclose(nf.grad(total)(model).encoder.weight, want_of(model), rtol=1e-5)
        grads = nf.grad(lambda m: m.rows["split"][1].sum() + 10 * m.flipped[0] + 100 * m.head.weight[0, 0])(model)
        assert grads.encoder.weight.tolist() == [[100, 0], [1, 1], [0, 10]]
        model.float()


@pytest.mark.cpu_only
@pytest.mark.parametrize("export", [np.asarray, torch.from_dlpack])
def test_a_parameter_that_another_library_can_write(export):
    model = Autoencoder()
    theirs = export(model.encoder.weight)
    for _ in range(2):
        theirs[0, 0] += 1
        np.testing.assert_allclose(nf.grad(total)(model).encoder.weight, want_of(model), rtol=1e-5)
        assert model.encoder.weight[0, 0] == float(theirs[0, 0])


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=pytest.mark.cpu_only)])
def test_a_write_to_a_parameter_stays_and_is_differentiated(shared):
    def clipped(layer):
        layer.weight[0, 0] = 5
        return total(layer)

    layer = nn.Linear(2, 1)
    seen = torch.from_dlpack(layer.weight) if shared else layer.weight
    assert nf.grad(clipped)(layer).weight.tolist() == [[0, 1]]
    assert layer.weight[0, 0] == 5 == seen[0, 0]


def test_an_error_leaves_the_module_as_it_was():
    layer = nn.Linear(2, 1)
    before = layer.weight.tolist()
    with pytest.raises(ZeroDivisionError):
        nf.grad(lambda layer: total(layer) + 1 // 0)(layer)
    assert [[float(x) for x in layer.weight[0]]] == before


def test_copies_and_plain_arrays_are_other_values():
    student, plain = nn.Linear(2, 1), nf.ones(2)
    teacher, graph = copy.deepcopy(student), nf.trace(student, nf.ones(2, nf.float32))
    grads = nf.grad(lambda net: total(net) + total(teacher) + total(graph) + total(nf.stop_gradient(net)))(student)
    assert grads.weight.tolist() == [[1, 1]]
    assert nf.grad(lambda x: (x * plain).sum())(plain).tolist() == [1, 1]


def test_parameters_given_without_their_module():
    def loss(named):
        named["bias"] *= 3  # a copy, as any array argument is
        return total(layer) + named["bias"].sum()

    layer = nn.Linear(2, 1)
    before = layer.bias.item()
    grads = nf.grad(loss)(dict(layer.named_parameters()))
    assert (grads["weight"].tolist(), grads["bias"].tolist(), layer.bias.item()) == ([[1, 1]], [4], before)


def test_parameters_that_are_views_of_one_array_move_it_once():
    model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Linear(3, 2, bias=False))
    model[1].weight = model[0].weight.T
    weight = torch.tensor(model[0].weight.tolist(), requires_grad=True)
    (slope,) = torch.autograd.grad((weight.T @ weight.sum(1)).sum(), weight)
    optim.SGD(model, lr=1).step(nf.grad(total)(model))
    np.testing.assert_allclose(model[0].weight, (weight - slope).detach(), atol=1e-6)


def test_a_rebuilt_module_cannot_use_the_original_parameters():
    model, hooked = Autoencoder(), nn.Linear(2, 2)
    hooked.register_forward_hook(lambda module, args, output: output + hooked.bias)
    with pytest.raises(nf.Error, match="'decoder' leads to the original"):
        total(nf.stop_gradient(model))
    with pytest.raises(nf.Error, match="hooks leads to the original"):
        total(nf.stop_gradient(hooked))


def test_layers_in_a_plain_list_are_refused():
    model = nn.Linear(2, 2)
    model.teacher, model.extra = [nn.Linear(2, 2)], [(nn.Linear(2, 2), nn.ReLU())]
    with pytest.raises(nf.Error, match=r"extra is a plain list.*ModuleList"):
        nf.grad(total)(model)
    model.extra[0][0].requires_grad_(False)
    assert nf.grad(total)(model).bias.tolist() == [1, 1]


@pytest.mark.parametrize("transform", [nf.compile, nf.checkpoint, lambda m: nf.compile(nf.checkpoint(m))])
def test_a_transformed_module_is_the_module(transform):
    inner = nn.Sequential(nn.Linear(2, 64), nn.Dropout(0.5))
    model, x = nn.ModuleDict({"body": transform(inner)}), nf.ones(2, nf.float32)
    body = model["body"]
    assert list(model.state_dict()) == ["body.0.weight", "body.0.bias"]
    assert isinstance(body, nn.Sequential) and len(body) == 2 and body[0] is inner[0] and len(body + inner) == 4
    assert not body(x).all()
    model.eval()
    for other in body, copy.deepcopy(body), pickle.loads(pickle.dumps(body)):
        np.testing.assert_allclose(other(x), inner[0](x), atol=1e-6)
    before = np.array(inner[0].bias)
    optim.SGD(inner, lr=1).step(nf.grad(total)(body))
    np.testing.assert_allclose(body[0].bias, before - 1, atol=1e-6)


def test_a_compiled_module_is_traced_once():
    model = nf.compile(nn.Linear(2, 2))
    for _ in range(3):
        model(nf.ones(2))
    assert (model.traces, model.refusal) == (1, None)
    assert "1 trace" in nf.explain(model)


def added_in_place(first, second):
    first += second
    return first


WAYS_TO_ADD = {
    "list": lambda a, b: [a, b],
    "plus": lambda a, b: a + b,
    "plus equals": added_in_place,
    "sum": lambda a, b: sum([a, b]),
    "scaled": lambda a, b: (nf.asarray(2.0) * a + b * np.float32(4)) / 2 - b,
    "flat lists": lambda a, b: [list(a.parameters()), b.parameters()],
}


@pytest.mark.parametrize("way", WAYS_TO_ADD)
def test_gradients_add_up_and_an_unreached_parameter_stays(way):
    def loss(layers, k, x):
        return (layers[0](x) * layers[k](x)).sum()

    ours, theirs = (lib.ModuleList([lib.Linear(2, 2) for _ in range(4)]) for lib in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    optimizer, reference = (
        lib.SGD(m.parameters(), 0.1, 0.9, 0, 0.5) for lib, m in [(optim, ours), (torch.optim, theirs)]
    )
    for _ in range(2):
        optimizer.step(WAYS_TO_ADD[way](*(nf.grad(loss)(ours, k, nf.ones(2, nf.float32)) for k in (1, 2))))
        reference.zero_grad()
        for k in 1, 2:
            loss(theirs, k, torch.ones(2)).backward()
        reference.step()
    for got, want in zip(ours.parameters(), theirs.parameters(), strict=True):
        np.testing.assert_allclose(got, want.detach(), atol=1e-5)


def test_a_shared_layer_counts_once_for_each_call():
    trunk = nn.Linear(2, 1)
    trunk.bias[...] = 0
    pair, optimizer = (nn.Sequential(trunk), nn.Sequential(trunk)), optim.SGD(trunk, lr=1)
    a, b = (nf.grad(lambda nets: total(nets[0]) + total(nets[1], 10))(pair) for _ in range(2))
    assert a[0][0].bias == 11 == a[1][0].bias
    for grads, want in [(a, -11), (a[1], -22), (a + b, -44), ([a[0] + b[0], a[1] + b[1]], -66)]:
        optimizer.step(grads)
        assert trunk.bias == want
    optimizer.step([nf.grad(total)(net) for net in pair])
    assert trunk.bias == -68


def test_only_gradients_of_one_module_add():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    for other in first, nf.grad(total)(second):
        with pytest.raises(TypeError, match="same module"):
            nf.grad(total)(first) + other
    with pytest.raises(TypeError):
        first + second


@pytest.mark.parametrize("compile_grad", [nf.compile, lambda f: f], ids=["compiled grad", "grad"])
@pytest.mark.parametrize("compile_step", [nf.compile, lambda f: f], ids=["compiled step", "step"])
def test_an_unreached_array_stays_wherever_its_gradient_goes(compile_grad, compile_step):
    params = {"a": nf.ones(2), "b": nf.ones(2), "c": nf.ones(())}
    optimizer = optim.SGD(params, lr=0.5, weight_decay=1)
    gradient = compile_grad(nf.grad(lambda params, name: 0 * params[name].sum()))
    step = compile_step(lambda grads: optimizer.step(grads))
    for turn, name in enumerate("aaabbcab"):
        grads = gradient(params, name)
        looks = [np.asarray(x) for x in grads.values()] if turn % 2 else [x.tolist() for x in grads.values()]
        assert not any(np.any(x) for x in looks)
        step(grads)
    assert [x.tolist() for x in params.values()] == [[2**-4] * 2, [2**-3] * 2, 2**-1]


def test_a_written_gradient_counts():
    params = [nf.ones(2), nf.ones(2)]
    grads = nf.grad(lambda params: 1.0)(params)
    grads[0][1] += 1
    optim.SGD(params, lr=0.5, weight_decay=1).step(grads)
    assert [x.tolist() for x in params] == [[0.5, 0], [1, 1]]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_frozen_parameter_gets_state_when_it_thaws(compiled):
    ours, theirs = (lib.Sequential(lib.Linear(2, 2), lib.Linear(2, 1)) for lib in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    for model in ours, theirs:
        model[0].requires_grad_(False)
    optimizer, reference = optim.AdamW(ours, 0.1), torch.optim.AdamW(theirs.parameters(), 0.1)
    assert not optimizer.param_groups[0].slots[0]

    def step():
        optimizer.step(nf.grad(total)(ours))

    step = nf.compile(step) if compiled else step
    for trains in False, False, True, True, True:
        for model in ours, theirs:
            model[0].requires_grad_(trains)
        step()
        reference.zero_grad()
        theirs(torch.ones(2)).sum().backward()
        reference.step()
        assert optimizer.state_dict()["state"].keys() == reference.state_dict()["state"].keys()
    for got, want in zip(ours.parameters(), theirs.parameters(), strict=True):
        np.testing.assert_allclose(got, want.detach(), atol=1e-5)


def test_a_parameter_that_is_set_to_constants_is_differentiated_at_those():
    def initialised(layer):
        layer.weight[...] = 3
        layer.load_state_dict({"bias": [1.0]}, strict=False)
        return total(layer) ** 2

    layer = nn.Linear(2, 1)
    gradient = nf.compile(nf.grad(initialised))
    for grads in nf.grad(initialised)(layer), gradient(layer), gradient(layer):
        assert (grads.weight.tolist(), grads.bias.tolist()) == ([[14, 14]], [14])


def test_a_rebuilt_module_uses_its_own_layers_through_lists_and_methods():
    layer = nn.Linear(2, 2)
    model = nn.Sequential(layer)
    model.steps = [layer, {"again": layer.forward}]

    def loss(model):
        stopped = nf.stop_gradient(model)
        return total(model) + total(stopped.steps[0]) + total(stopped.steps[1]["again"])

    grads = nf.grad(loss)(model)
    assert grads.steps[0].bias.tolist() == [1, 1]


def test_a_module_can_be_copied_after_its_forward_was_mapped():
    model = Autoencoder()
    nf.vmap(nf.grad(total), (None, 0))(model, nf.ones(4))
    nf.vmap(model)(nf.ones((4, 2)))
    assert copy.deepcopy(model).code is None


def test_compiling_a_module_leaves_its_class_alone():
    class Registered(nn.Linear):
        def __init_subclass__(cls, name):
            super().__init_subclass__()

    class Head(Registered, name="head"):
        traces = "its own"

    compiled = nf.compile(Head(2, 2))
    assert type(type(compiled)(2, 2)) is Head and compiled.traces == "its own"
    assert (nf.grad(total)(compiled) + nf.grad(total)(compiled.__wrapped__)).bias.tolist() == [2, 2]


@pytest.mark.parametrize("batch", [np.ones(2, "float32"), [1.0, 1.0]], ids=["ndarray", "list"])
def test_an_unreached_layer_stays_across_compiled_functions(batch):
    heads = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
    optimizer, before = optim.AdamW(heads, lr=0.1), [x.weight.tolist() for x in heads]
    gradient = nf.compile(lambda x: nf.grad(lambda heads: heads[0](nf.asarray(x)).sum())(heads))
    for _ in range(3):
        optimizer.step(gradient(batch))
    nf.compile(optimizer.step)(nf.compile(lambda a, b: a + b)(*(gradient([1.0, 1.0]) for _ in range(2))))
    assert [x.weight.tolist() == old for x, old in zip(heads, before, strict=True)] == [False, True]


def test_parts_of_one_gradient_count_a_shared_layer_once():
    trunk = nn.Linear(2, 1)
    trunk.bias[...] = 0
    model = nn.ModuleList([nn.Sequential(trunk), nn.Sequential(trunk)])
    parts = list(nf.grad(lambda nets: total(nets[0]) + total(nets[1]))(model))
    assert float(optim.clip_grad_norm_(parts, 3**0.5)) == pytest.approx(12**0.5)
    optimizer = optim.SGD(model, lr=1)
    optimizer.step(parts)
    assert trunk.bias.item() == pytest.approx(-1)
    with pytest.raises(nf.Error, match="unknown whether"):
        optimizer.step([nf.stop_gradient(part) for part in model])


def test_gradients_of_one_layer_never_move_another():
    first, second = nn.Linear(2, 2).half(), nn.Linear(2, 2).half()
    first.bias[...] = second.bias[...] = 0
    optim.SGD([first, second], lr=2**-8).step([nf.grad(total)(first, 2**15) for _ in range(2)])
    assert (first.bias.tolist(), second.bias.tolist()) == ([-256, -256], [0, 0])


def test_state_that_is_made_inside_a_scope_outlives_it():
    layer = nn.Linear(2, 1).requires_grad_(False)
    optimizer, before = optim.Adam(layer, lr=1), layer.requires_grad_().bias.item()
    for _ in range(2):
        with nf.memory.Scope():
            optimizer.step(nf.grad(total)(layer))
    assert layer.bias.item() == pytest.approx(before - 2, abs=1e-5)


def test_the_order_of_a_norm_can_be_learnt(rng):
    x, p = rng.normal(size=(2, 3)), torch.tensor(2.5, dtype=torch.float64, requires_grad=True)
    (want,) = torch.autograd.grad((torch.tensor(x) / (torch.tensor(x).abs() ** p).sum(1, True) ** (1 / p)).sum(), p)
    assert float(nf.grad(lambda p: nn.functional.normalize(x, p).sum())(2.5)) == pytest.approx(want.item())
