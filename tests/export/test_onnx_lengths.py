"""`to_onnx` with `dynamic_axes`: onnxruntime gives the function's values at other lengths, or refuses them."""

import numpy as np
import pytest
from graphs import assert_close, reloaded
from onnx_models import normal, onnx, runtime

import ndfuse as nf
from ndfuse import nn
from ndfuse.nn import functional


def exported(f, examples, axes, folder):
    """The model in onnxruntime, and the ranges that it declares."""
    nf.trace(f, *examples).to_onnx(folder / "model.onnx", axes)
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    return runtime(folder / "model.onnx"), {x.key.removeprefix("lengths."): x.value for x in model.metadata_props}


def test_a_batch_of_one_becomes_any_batch(tmp_path):
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
    run, _ = exported(lambda x: model(x), [normal(1, 8)], {"x": {0: "batch"}}, tmp_path)
    again = nf.Graph.from_onnx(tmp_path / "model.onnx")
    assert again.inputs[0].shape == ("batch", 8) and again.outputs[0].value.shape == ("batch", 3)
    for x in (normal(n, 8) for n in (1, 2, 8, 16, 1001)):
        assert_close(run(x), model(x))
    assert_close(again(x), model(x))


def test_attention_takes_any_batch_and_as_many_tokens_as_its_table_has(tmp_path):
    words, places = nn.Embedding(50, 16), nf.asarray(normal(40, 16))

    def f(tokens, mask):
        h = words(tokens) + places[: tokens.shape[1]]
        h = functional.scaled_dot_product_attention(h, h, h, is_causal=True)
        return (h * mask[..., None]).mean(1), mask.sum(1), h.argmax(1)

    def arguments(*shape):
        tokens = np.random.default_rng(0).integers(50, size=shape)
        return tokens, tokens > 9

    axes = {name: {0: "batch", 1: "time"} for name in ("tokens", "mask")}
    run, ranges = exported(f, arguments(1, 12), axes, tmp_path)
    assert ranges["time"] == "from 1 to 40"
    for shape in ((1, 1), (3, 40), (16, 16), (5, 2)):
        assert_close(run(*arguments(*shape)), f(*map(nf.asarray, arguments(*shape))))
    with pytest.raises(Exception, match="time must be from 1 to 40"):
        run(*arguments(2, 41))
    with pytest.raises(Exception, match="time differs between the inputs"):
        run(arguments(2, 7)[0], arguments(2, 1)[1])


def test_strided_layers_take_sizes_with_the_examples_remainder(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
    run, ranges = exported(lambda x: model(x), [normal(1, 3, 8, 32)], {"x": {-1: "width"}}, tmp_path)
    assert ranges["width"].startswith("from 4 to ") and ranges["width"].endswith("in steps of 4")
    for x in (normal(1, 3, 8, width) for width in (4, 8, 100)):
        assert_close(run(x), model(x))
    with pytest.raises(Exception, match="in steps of 4"):
        run(normal(1, 3, 8, 33))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x.std(0, ddof=1), nf.diff(x, axis=0), x[::-1] / len(x) ** 0.5, x[-1], x @ x.T),
        lambda x: (nf.sort(x, 0), nf.pad(x, 1), nf.cumsum(x, 0), nf.roll(x, 1, 0), nf.arange(len(x))),
        lambda x: nf.scan(lambda total, row: (total * 0.5 + row, total), nf.zeros(3, nf.float32), x, reverse=True),
    ],
)
def test_numbers_that_follow_from_a_length(tmp_path, f):
    run, _ = exported(f, [normal(7, 3)], {"x": {0: "n"}}, tmp_path)
    for x in (normal(n, 3) for n in (2, 3, 7, 150)):
        assert_close(run(x), f(nf.asarray(x)))


@pytest.mark.parametrize(
    ("f", "lengths"),
    [
        (lambda x: x * 2 if len(x) < 100 else x * 3, "from 1 to 99"),
        (lambda x: x * 2 if len(x) > 11 else x * 3, "from 12 to 16777216"),
        (lambda x: x.sum() / min(len(x), 700), "from 1 to 700"),
        (lambda x: x[:9].mean(0), "from 9 to 16777216"),
    ],
)
def test_the_model_refuses_lengths_at_which_the_function_does_something_else(tmp_path, f, lengths):
    assert exported(f, [normal(30, 3)], {"x": {0: "n"}}, tmp_path)[1] == {"n": lengths}


@pytest.mark.parametrize(
    ("f", "axes", "cause"),
    [
        (lambda x: sum(list(x)), {"x": {0: "n"}}, "'n' cannot vary"),
        (lambda x: x * np.hanning(len(x))[:, None], {"x": {0: "n"}}, "'n' cannot vary"),
        (lambda x: x @ nf.ones(3), {"x": {1: "n"}}, "'n' cannot vary.*it raises"),
        (lambda x: x + (len(x) == 7), {"x": {0: "n"}}, "one thing at n=7"),
        (lambda x: x, {"y": {0: "n"}}, "the inputs are x"),
        (lambda x: x, {"x": {2: "n"}}, "axis 2 is absent"),
        (lambda x: x, {"x": [0]}, "must look like"),
        (lambda x: x, {"x": {0: "n", 1: "n"}}, "different lengths"),
    ],
)
def test_what_cannot_vary_is_refused(tmp_path, f, axes, cause):
    with pytest.raises(nf.Error, match=cause):
        nf.trace(f, normal(7, 3)).to_onnx(tmp_path / "model.onnx", axes)
    assert not list(tmp_path.iterdir())


def test_it_needs_the_function_as_it_was_traced(tmp_path):
    weight = nf.ones(3)
    graph = nf.trace(lambda x: x * weight, nf.ones((7, 3)))
    weight += 1
    with pytest.raises(nf.Error, match="has changed since it was traced"):
        graph.to_onnx(tmp_path / "model.onnx", {"x": {0: "n"}})
    with pytest.raises(nf.Error, match="a loaded graph has fixed shapes"):
        reloaded(graph, tmp_path).to_onnx(tmp_path / "model.onnx", {"x": {0: "n"}})
