"""Modules as containers of state, and under the transforms."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse import nn
from ndfuse.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def small(library=nn):
    return library.Sequential(library.Linear(3, 4), library.BatchNorm1d(4), library.ReLU(), library.Linear(4, 2))


class Tied(nn.Module):
    """Uses one matrix under two names, through a plain list, and through a bound method."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
        self.second.weight = self.first.weight
        self.scale = nn.Parameter(np.float32(2))
        self.steps = [self.first, self.second, self.scaled]
        self.register_buffer("calls", nf.zeros((), nf.int64))
        self.register_buffer("last", nf.zeros(3), persistent=False)

    def scaled(self, x):
        return x * self.scale

    def forward(self, x):
        self.calls += 1
        for step in self.steps:
            x = step(x)
        return x


@pytest.fixture
def x(rng):
    return nf.asarray(rng.standard_normal((6, 3), np.float32))


def values(module):
    return {name: np.array(array) for name, array in module.state_dict().items()}


def assert_states_close(got, want):
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-5, err_msg=name)


def loss(model, x):
    return nf.mean(nf.sin(model(x)))


def test_members_are_found_by_name_and_ties_count_once():
    model = nn.Sequential(OrderedDict(tied=Tied(), rest=nn.ModuleDict({"a": nn.ParameterList([nf.ones(2)])})))
    assert [name for name, _ in model.named_parameters()] == ["tied.scale", "tied.first.weight", "rest.a.0"]
    assert [name for name, _ in model.named_buffers()] == ["tied.calls", "tied.last"]
    assert [name for name, _ in model.named_modules()] == ["", "tied", "tied.first", "tied.second", "rest", "rest.a"]
    assert list(model.tied.state_dict()) == ["scale", "calls", "first.weight", "second.weight"]
    assert model.get_parameter("tied.second.weight") is model[0].first.weight
    assert isinstance(model.tied.scale, nn.Parameter)
    assert not isinstance(model.tied.calls, nn.Parameter)
    visited = []
    model.tied.apply(lambda module: visited.append(type(module)))
    assert visited == [nn.Linear, nn.Linear, Tied]
    del model.tied.scale
    with pytest.raises(AttributeError, match="'Tied' object has no attribute 'scale'"):
        _ = model.tied.scale
    with pytest.raises(TypeError, match="must be a Module"):
        model.tied.first = 3


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_lists_are_edited_as_in_pytorch(kind):
    def edited(library):
        layers = getattr(library, kind)().extend(library.Linear(n, 1) for n in range(1, 5))
        layers.insert(1, library.Linear(5, 1))
        layers[-1] = library.Linear(6, 1)
        del layers[2]
        layers += type(layers)().append(layers.pop(0))
        return [[(name, tuple(x.shape)) for name, x in part.state_dict().items()] for part in (layers, layers[1:3])]

    assert edited(nn) == edited(torch.nn)


def test_repr_shows_the_tree():
    assert repr(nn.Sequential(nn.Linear(2, 3, bias=False), nn.Sequential(nn.Tanh(), nn.Dropout(0.1)))) == (
        "Sequential(\n"
        "  (0): Linear(in_features=2, out_features=3, bias=False)\n"
        "  (1): Sequential(\n"
        "    (0): Tanh()\n"
        "    (1): Dropout(p=0.1, inplace=False)\n"
        "  )\n"
        ")"
    )


def test_a_state_that_does_not_fit_changes_nothing():
    model, state = small(), values(small())
    before = values(model)
    state["extra"], state["3.bias"] = state.pop("0.bias"), np.zeros(3)
    with pytest.raises(RuntimeError, match=r"(?s)3.bias.*\(3,\).*\(2,\).*missing keys: '0.bias'.*unexpected.*'extra'"):
        model.load_state_dict(state)
    with pytest.raises(ValueError, match="size mismatch"):
        model.load_state_dict(state, strict=False)
    with pytest.raises(TypeError, match=r"3\.bias is a str"):
        model.load_state_dict({**state, "3.bias": "zeros"}, strict=False)
    assert_states_close(values(model), before)
    del state["3.bias"]
    assert model.load_state_dict(state, strict=False) == (["0.bias", "3.bias"], ["extra"])
    np.testing.assert_array_equal(model[0].weight, state["0.weight"])


def test_loading_copies_into_the_same_arrays_and_keeps_their_dtype(tmp_path):
    theirs, ours = torch.nn.Conv2d(2, 3, 2).bfloat16(), nn.Conv2d(2, 3, 2)
    weight = ours.weight
    ours.load_state_dict(dict(theirs.named_parameters()))
    assert ours.weight is weight
    assert weight.dtype == nf.float32
    nf.io.save(tmp_path / "state.safetensors", ours.state_dict())
    again = nn.Conv2d(2, 3, 2)
    again.load_state_dict(nf.io.load(tmp_path / "state.safetensors"))
    np.testing.assert_array_equal(again.weight, theirs.weight.detach().float().numpy())


def test_to_casts_what_is_floating_and_keeps_ties():
    model = Tied().to(nf.float16)
    assert [array.dtype for array in model.state_dict().values()] == [nf.float16, nf.int64, nf.float16, nf.float16]
    assert model.first.weight is model.second.weight
    with pytest.raises(TypeError, match="floating"):
        model.to(nf.int32)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_duplicate_is_independent_and_tied_alike(duplicate, x):
    model = Tied().eval()
    other = duplicate(model)
    np.testing.assert_array_equal(other(x), model(x))
    assert other.first.weight is other.second.weight
    assert isinstance(other.scale, nn.Parameter)
    assert not other.training
    other.first.weight[...] = 0
    assert not nf.any(other(x))
    assert nf.any(model.first.weight)
    assert (model.calls, other.calls) == (1, 2)


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_a_convolution_weight_is_in_c_order(any_mode, kind):
    made = kind(2, 3, 2)
    for layer in made, pickle.loads(pickle.dumps(made)), copy.deepcopy(made).double():
        want = np.array(layer.weight)
        for weight in want, layer.weight:
            weight.reshape(-1)[:5], weight[1].ravel()[-1] = 0, 7
        np.testing.assert_array_equal(layer.weight, want)
        assert layer.weight.flags.c_contiguous


def test_hooks_change_inputs_and_outputs_until_they_are_removed(x):
    layer = nn.Linear(3, 3)
    plain, compiled = np.array(layer(2 * x)), nf.compile(nn.Sequential(layer))
    compiled(x)
    with layer.register_forward_pre_hook(lambda module, args: 2 * args[0]):
        handle = layer.register_forward_hook(lambda module, args, output: output + module.bias)
        layer.register_forward_hook(lambda module, args, kwargs, output: -output, prepend=True, with_kwargs=True)
        np.testing.assert_allclose(compiled(x), layer.bias - plain, atol=1e-6)
        assert not nf.any(nf.grad(lambda layer: layer(x).sum())(layer).bias)
        handle.remove()
    np.testing.assert_allclose(compiled(2 * x), -plain, atol=1e-6)


def test_max_norm_shrinks_the_rows_that_a_training_step_reads():
    theirs, ours = torch.nn.Embedding(5, 3, None, 0.1), nn.Embedding(5, 3, None, 0.1)
    ours.load_state_dict(theirs.state_dict())
    gradient = nf.compile(nf.grad(lambda table, rows: loss(table, rows) + nf.sum(table.weight**2)))
    for rows in ([1, 3, 1], [0, 0, 3]):
        theirs.zero_grad()
        (theirs(torch.tensor(rows)).sin().mean() + theirs.weight.square().sum()).backward()
        np.testing.assert_allclose(gradient(ours, nf.asarray(rows)).weight, theirs.weight.grad, atol=1e-6)
        assert_states_close(values(ours), theirs.state_dict())


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
def test_losses_of_differences_take_weights(name, rng):
    x, y, weight = 3 * rng.random((3, 4))
    want = getattr(torch.nn.functional, name)(torch.tensor(x), torch.tensor(y), weight=torch.tensor(weight))
    np.testing.assert_allclose(getattr(F, name)(x, y, weight=weight), want)


def test_tied_parameters_get_the_summed_gradient(x):
    model = Tied()
    grads = nf.grad(loss)(model, x)
    want = nf.grad(lambda w, s: nf.mean(nf.sin(x @ w.T @ w.T * s)), (0, 1))(model.first.weight, model.scale)
    assert type(grads) is Tied
    assert grads.first.weight is grads.second.weight
    np.testing.assert_allclose(grads.state_dict()["second.weight"], want[0], atol=1e-5)
    np.testing.assert_allclose(grads.scale, want[1], atol=1e-5)
    assert model.calls == 1


def test_a_buffer_that_is_assigned_anew_reaches_the_original(x):
    def remember(model, x):
        model.last = nf.stop_gradient(x[0] * model.scale)
        return model.scale * 1

    model = Tied()
    nf.grad(remember)(model, x)
    np.testing.assert_array_equal(model.last, 2 * x[0])
    assert "last" not in model.state_dict()


def test_frozen_parameters_get_zeros(x):
    model = Tied()
    free = nf.grad(loss)(model, x)
    model.second.requires_grad_(False)
    grads = nf.grad(loss)(model, x)
    assert not nf.any(grads.first.weight)
    np.testing.assert_allclose(grads.scale, free.scale, rtol=1e-5)
    assert [name for name, _ in model.named_trainable_parameters()] == ["scale"]
    model.requires_grad_().requires_grad_(False, names=["scale"])
    assert [name for name, _ in model.named_trainable_parameters()] == ["first.weight"]
    assert not dict(nn.Embedding.from_pretrained(x).named_trainable_parameters())


def test_a_gradient_has_the_memory_order_of_its_parameter():
    layer = nn.Conv1d(2, 3, 4)
    layer.weight = nf.asfortranarray(layer.weight)
    grads = nf.grad(lambda layer: nf.sum(layer.weight * nf.arange(4.0, dtype=nf.float32)))(layer)
    assert grads.weight.strides == layer.weight.strides
    np.testing.assert_array_equal(grads.weight, np.broadcast_to(np.arange(4), (3, 2, 4)))


@pytest.mark.parametrize("captured", [False, True], ids=["passed", "captured"])
def test_a_compiled_step_trains_like_pytorch_and_notices_eval(x, captured):
    model, theirs, labels = small(), small(torch.nn), np.array([0, 1, 1, 0, 1, 0])
    model.load_state_dict(theirs.state_dict())

    def train(model, x, labels):
        value, grads = nf.value_and_grad(lambda model: F.cross_entropy(model(x), labels))(model)
        for parameter, gradient in zip(model.parameters(), grads.parameters(), strict=True):
            parameter -= 0.5 * gradient
        return value

    step = nf.compile((lambda x, labels: train(model, x, labels)) if captured else train)
    arguments = (x,) if captured else (model, x)
    for training in (True, True, True, False, False):
        model.train(training)
        want = torch.nn.functional.cross_entropy(theirs.train(training)(torch.tensor(x.tolist())), torch.tensor(labels))
        for tensor, slope in zip(theirs.parameters(), torch.autograd.grad(want, [*theirs.parameters()]), strict=True):
            tensor.data -= 0.5 * slope
        assert float(step(*arguments, nf.asarray(labels))) == pytest.approx(want.item(), rel=1e-4)
    assert (step.traces, step.refusal) == (2, None)
    assert "guard at" not in nf.explain(step)
    assert_states_close(values(model), theirs.state_dict())
    for wrong in (2, -1, 2**32):
        with pytest.raises(IndexError, match=r"cross_entropy: .* out of range"):
            step(*arguments, nf.asarray([0, 1, 1, wrong, 1, 0]))
    assert_states_close(values(model), theirs.state_dict())


def test_a_compiled_function_sees_new_weights_and_returns_gradients(x):
    model = Tied()
    gradient = nf.compile(nf.grad(loss))
    for _ in range(3):
        model.load_state_dict(Tied().state_dict())
        got, want = gradient(model, x), nf.grad(loss)(model, x)
        np.testing.assert_allclose(got.second.weight, want.second.weight, atol=1e-5)
        assert model.calls == 2
    assert gradient.traces == 1


def test_vmap_gives_a_gradient_for_each_example(x):
    model = small().eval()
    each = nf.vmap(nf.grad(loss), (None, 0))(model, x[:, None])
    assert each[0].weight.shape == (6, 4, 3)
    np.testing.assert_allclose(each[0].weight[2], nf.grad(loss)(model, x[2:3])[0].weight, atol=1e-6)


def test_a_traced_module_is_saved_and_exported(rng, tmp_path):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)
    ).eval()
    images = rng.standard_normal((2, 2, 4, 4), np.float32)
    graph, want = nf.trace(model, images), model(images)
    graph.save(tmp_path / "model.safetensors")
    np.testing.assert_allclose(nf.Graph.load(tmp_path / "model.safetensors")(images), want, atol=1e-5)
    graph.to_onnx(tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: images})[0], want, atol=1e-5)
