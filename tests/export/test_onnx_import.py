"""`Graph.from_onnx`: lengths, weights, transforms, files, and the operators' forms that ONNX's own cases leave out."""

import copy
import pickle
import warnings
from itertools import product

import numpy as np
import pytest
import torch
from graphs import assert_close, assert_equal
from onnx_models import imported, model_of, normal, onnx, runtime, written

import ndfuse as nf
from ndfuse.io import FileFormatError

DENSE = """(float[batch, time, 40] x, float[batch, time] mask) => (float[batch, 30] y, int64[batch, time] best) {
    product = MatMul(x, w)
    h = Add(product, b)
    t = Tanh(h)
    last = Constant<value_ints = [2]>()
    column = Unsqueeze(mask, last)
    masked = Mul(t, column)
    shape = Shape(masked)
    same = Reshape(masked, shape)
    axes = Constant<value_ints = [1]>()
    y = ReduceSum<keepdims = 0>(same, axes)
    best = ArgMax<axis = -1, keepdims = 0>(h)
}"""
WEIGHTS = {"w": normal(40, 30) / 8, "b": normal(30)}


def dense(x, mask, w=WEIGHTS["w"], b=WEIGHTS["b"]):
    return (np.tanh(x @ w + b) * mask[..., None]).sum(1), (x @ w + b).argmax(-1)


@pytest.fixture
def graph(tmp_path):
    return imported(DENSE, tmp_path, **WEIGHTS)


def inputs(batch=2, time=5):
    return normal(batch, time, 40), normal(batch, time)


EMBEDDING = """(int64[batch, time] ids) => (float[batch, time, 64] y, float[batch, time, 64] rows) {
    rows = Gather(table, ids)
    scale = Constant<value_floats = [2.0]>()
    root = Sqrt(scale)
    product = MatMul(rows, w)
    y = Mul(product, root)
}"""


def test_known_shapes_need_no_walk_and_still_see_writes_and_bad_indexes(tmp_path, monkeypatch):
    table, w = normal(600, 64), normal(64, 64)
    graph = imported(EMBEDDING, tmp_path, table=table, w=w)
    batches = [np.arange(length)[None] * 7 - 3 for length in (5, 9, 2)]

    def check(factor):
        for ids in batches:
            assert_close(graph(ids), (table[ids] @ (factor * w) * np.float32(2**0.5), table[ids]))

    check(1)
    with monkeypatch.context() as patch:
        if nf.config.device.backend == "cpu":
            patch.setattr("ndfuse._export.imported.graph.run", None)
        graph(batches[0])[1][...] = 0
        check(1)
        graph.weights["w"][...] *= 3
        check(3)
    with pytest.raises(IndexError, match="Gather"):
        graph(batches[0] + 600)
    check(3)


def test_filters_lie_as_products_read_them_and_keep_their_shape(tmp_path):
    text = """(float[1, 4, 6, 7] x) => (float[1, 5, 4, 6] y, float[4, 9] z) {
        turned = Transpose<perm = [1, 0, 3, 2]>(w)
        y = Conv(x, turned)
        shape = Constant<value_ints = [4, 42]>()
        rows = Reshape(x, shape)
        z = Gemm<transB = 1>(rows, v)
    }"""
    weights, x = {"w": normal(4, 5, 2, 3), "v": normal(9, 42)}, normal(1, 4, 6, 7)
    graph = imported(text, tmp_path, **weights)
    assert_equal(graph.weights, weights)
    assert graph.weights["w"].transpose(3, 2, 0, 1).flags.c_contiguous
    graph.weights["w"][1] = 0.5
    graph.to_onnx(tmp_path / "changed.onnx")
    assert_close(graph(x), tuple(runtime(tmp_path / "changed.onnx")(x)))


def test_it_takes_any_lengths_in_order_or_by_name(graph):
    assert isinstance(graph, nf.Graph)
    for x, mask in (inputs(), inputs(1, 1), inputs(3, 9), inputs(0, 2)):
        assert_close(graph(x, mask), dense(x, mask))
        assert_close(graph(nf.asarray(x), mask=mask), dense(x, mask))


def test_it_shows_its_named_lengths_and_its_nodes(graph):
    assert [(x.name, x.shape) for x in graph.inputs] == [("x", ("batch", "time", 40)), ("mask", ("batch", "time"))]
    assert [x.name for x in graph.outputs] == ["y", "best"]
    assert "t: float32[batch, time, 30] = Tanh(h)" in str(graph) and "float32[batch, 30]" in repr(graph)
    assert "MatMul" in graph.to_svg() and "ArgMax" in graph.to_dot()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda g, x, m: g(x), ValueError, r"takes \(x, mask\), and got 1"),
        (lambda g, x, m: g(x, m, extra=m), ValueError, "extra by name"),
        (lambda g, x, m: g(x[..., :3], m), ValueError, r"x must be float32\[batch, time, 40\], not float32\[2, 5, 3\]"),
        (lambda g, x, m: g(x, m.astype(float)), TypeError, "mask must be float32"),
        (lambda g, x, m: g(x, m[:, :4]), ValueError, r"time is 5 in x and 4 in mask; node 'masked' \(Mul\)"),
        (lambda g, x, m: g.with_weights({"v": x}), ValueError, "no weight 'v'"),
        (lambda g, x, m: g.with_weights({"w": x}), ValueError, r"w must be float32\[40, 30\]"),
        (lambda g, x, m: nf.trace(nf.exp, x).with_weights({}), ValueError, "from_onnx"),
    ],
)
def test_wrong_arguments_are_named(graph, call, error, text):
    with pytest.raises(error, match=text) as caught:
        call(graph, *inputs())
    assert isinstance(caught.value, nf.Error)


@pytest.mark.cpu_only
def test_its_operators_fuse_with_each_other_and_with_the_callers(tmp_path):
    graph = imported("(float[n] x) => (float[n] y) { a = Exp(x)\n b = Mul(a, x)\n y = Tanh(b) }", tmp_path)
    x = nf.asarray(normal(100_000))
    with nf.profile() as profile:
        nf.eval(graph(x + 1) * 2)
    assert profile.launches == 1


def test_gradients_by_weights_and_inputs_are_pytorchs(graph):
    x, mask = inputs()
    got = nf.grad(lambda w, x: (graph.with_weights(w)(x, mask)[0] ** 2).sum(), (0, 1))(graph.weights, nf.asarray(x))
    b, w, tx = leaves = [torch.tensor(a, requires_grad=True) for a in (WEIGHTS["b"], WEIGHTS["w"], x)]
    ((torch.tanh(tx @ w + b) * torch.tensor(mask)[..., None]).sum(1) ** 2).sum().backward()
    assert_close(got, [leaf.grad.numpy() for leaf in leaves])


def test_a_compiled_step_trains_it_and_the_export_has_the_new_weights_and_the_old_lengths(graph, tmp_path):
    before, optimizer = copy.deepcopy(graph), nf.optim.SGD(graph.weights, lr=0.01)

    @nf.compile(strict=True)
    def step(x, mask):
        loss, grads = nf.value_and_grad(lambda w: (graph.with_weights(w)(x, mask)[0] ** 2).mean())(graph.weights)
        optimizer.step(grads)
        return loss

    losses = [float(step(*map(nf.asarray, inputs()))) for _ in range(20)]
    assert losses[-1] < losses[0] / 2 and step.traces == 1
    assert_close(before(*inputs()), dense(*inputs()))
    graph.to_onnx(tmp_path / "trained.onnx")
    want = dense(*inputs(3, 7), **{name: np.asarray(x) for name, x in graph.weights.items()})
    assert_close(runtime(tmp_path / "trained.onnx")(*inputs(3, 7)), want)
    assert nf.Graph.from_onnx(tmp_path / "trained.onnx").inputs == graph.inputs


def test_compile_replays_stored_constants_and_operators_that_onnx_defines(tmp_path):
    text = """(int64[n] i) => (float[n, 4] y) {
        j = Gather(table, i)
        x = Gather(w, j)
        y = RMSNormalization(x, scale)
    }"""
    graph = imported(text, tmp_path, 23, table=np.arange(2000) % 9, w=normal(9, 4), scale=normal(4))
    compiled, i = nf.compile(graph, strict=True), np.array([3, 1500, 77])
    for _ in range(3):
        assert_close(compiled(nf.asarray(i)), runtime(tmp_path / "model.onnx")(i))
    assert compiled.traces == 1
    with pytest.raises(IndexError):
        nf.eval(compiled(nf.asarray(i + 1000)))


def test_it_can_be_mapped_traced_and_saved(graph, tmp_path):
    x, mask = inputs(4, 5)
    assert_close(nf.vmap(graph)(x[:, None], mask[:, None]), [y[:, None] for y in dense(x, mask)])
    with pytest.raises(nf.Error, match=r"x: float32\[batch, time, 40\] vary.*nf\.trace"):
        graph.save(tmp_path / "g.safetensors")
    nf.trace(graph, x, mask).save(tmp_path / "g.safetensors")
    assert_close(nf.Graph.load(tmp_path / "g.safetensors")(x, mask), dense(x, mask))
    imported(DENSE.replace("batch", "4").replace("time", "5"), tmp_path, **WEIGHTS).save(tmp_path / "g.safetensors")
    fixed = nf.Graph.load(tmp_path / "g.safetensors")
    assert [port.name for port in fixed.inputs] == ["x", "mask"]
    assert_close(fixed(x, mask), dense(x, mask))


def test_it_runs_where_its_inputs_are(graph):
    for device in nf.devices():
        got = graph(*(nf.asarray(x, device=device) for x in inputs()))
        assert {y.device for y in got} == {device}
        assert_close([y.to_device("cpu") for y in got], dense(*inputs()))


def test_a_write_to_a_result_reaches_nothing_else(tmp_path):
    text = "(float[3] x) => (float[3] y, float[3] z) { y = Identity(x)\n z = Identity(w) }"
    graph, x = imported(text, tmp_path, w=normal(3)), nf.ones(3, nf.float32)
    for result in graph(x):
        result[...] = 0
    assert_equal(graph(x), [np.ones(3, np.float32), normal(3)])


def test_moments_scales_and_numbers_are_no_weights(tmp_path):
    text = """(float[1, 2, 3, 3] x, float[2] gain) => (float[1, 2, 6, 6] y) {
        a = BatchNormalization(x, gain, bias, mean, variance)
        b = Mul(a, half)
        y = Resize(b, "", scales)
    }"""
    stored = {name: abs(normal(2, seed=k)) for k, name in enumerate(["gain", "bias", "mean", "variance"])}
    graph = imported(text, tmp_path, **stored, half=np.float32(0.5), scales=np.float32([1, 1, 2, 2]))
    assert list(graph.weights) == ["gain", "bias"] and [x.name for x in graph.inputs] == ["x"]
    assert_close(graph(normal(1, 2, 3, 3)), runtime(tmp_path / "model.onnx")(normal(1, 2, 3, 3)))


CONTROL = """(float[3] x, int64 limit) => (float[3] y) {
    total = ReduceSum<keepdims = 0>(x)
    zero = Constant<value_float = 0.0>()
    positive = Greater(total, zero)
    start = If(positive) <
        then_branch = a () => (float[3] r) { r = Mul(x, w) },
        else_branch = b () => (float[3] r) { r = Abs(x) }>
    yes = Constant<value = bool {1}>()
    y = Loop(limit, yes, start) <body = turn (int64 k, bool go, float[3] v) => (bool more, float[3] next) {
        next = local.Grow<by = 1.5>(v)
        size = ReduceL1<keepdims = 0>(next)
        bound = Constant<value_float = 20.0>()
        more = Less(size, bound)
    }>
}
<domain: "local", opset_import: ["" : 20]>
Grow <by> (v) => (grown) { factor = Constant<value_float: float = @by>()\n grown = Mul(v, factor) }"""


def test_branches_loops_and_functions_also_run_on_stand_ins(tmp_path):
    graph, oracle = imported(CONTROL, tmp_path, w=normal(3)), runtime(tmp_path / "model.onnx")
    xs, limits = np.float32([[1, 2, 3], [-1, -2, 1], [1, 1, 1], [-9, 0, 1]]), np.array([50, 2, 0, 50])
    want = np.stack([oracle(x, limit)[0] for x, limit in zip(xs, limits, strict=True)])
    for function in (graph, nf.trace(graph, xs[0], limits[0]), nf.compile(graph)):
        assert_close(nf.stack([function(nf.asarray(x), limit) for x, limit in zip(xs, limits, strict=True)]), want)
    assert_close(nf.vmap(graph)(xs, limits), want)
    assert "Grow" in str(graph) and "then_branch" in graph.to_svg()


def node_agrees(folder, operator, opset, operands, outputs=1, **attributes):
    """One node, with floats as inputs and the rest as constants, against onnxruntime."""
    helper, names = onnx.helper, ["" if x is None else f"x{k}" for k, x in enumerate(operands)]
    results = [f"y{k}" for k in range(outputs)]
    port = helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(operands[0].dtype), operands[0].shape)
    stored = [onnx.numpy_helper.from_array(x, name) for name, x in zip(names[1:], operands[1:], strict=True) if name]
    node = helper.make_node(operator, names, results, **attributes)
    body = helper.make_graph([node], "net", [port], [onnx.ValueInfoProto(name=name) for name in results], stored)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    want = runtime(written(model, folder))(operands[0])
    for info, y in zip(model.graph.output, want, strict=True):
        info.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(y.dtype), y.shape))
    assert_close(nf.Graph.from_onnx(written(model, folder))(operands[0]), want, [f"{operator} {attributes}"] * outputs)


def ints(*values):
    return np.array(values, np.int64)


X = normal(2, 4, 7, 6)
NODES = [
    ("Softmax", 11, [X], {}),
    ("LogSoftmax", 11, [X], {"axis": 2}),
    ("Hardmax", 11, [X], {"axis": -2}),
    ("Squeeze", 11, [X[:1, :, :1]], {"axes": [-2]}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 0]}),
    ("Split", 11, [X], {"axis": 2, "split": [3, 4], "outputs": 2}),
    ("Slice", 9, [X], {"starts": [1, -4], "ends": [99, -1], "axes": [1, 3]}),
    ("Slice", 13, [X, ints(-99, 99), ints(-(2**62), 1), ints(2, 3), ints(-1, -2)], {}),
    ("Pad", 10, [X], {"pads": [0, 0, 1, -2, 0, 0, 2, 1], "value": 1.5}),
    ("Pad", 13, [X, ints(0, 0, 2, 1, 0, 0, 0, 3)], {"mode": "reflect"}),
    ("Clip", 10, [X], {"min": -0.5, "max": 0.25}),
    ("TopK", 9, [np.round(X)], {"k": 3, "axis": 2, "outputs": 2}),
    ("ReduceMean", 11, [X], {"axes": [1, -1], "keepdims": 0}),
    ("ReduceMean", 13, [(X * 9).astype(np.int32)], {"axes": [1]}),
    ("ReduceLogSumExp", 18, [X * 60, ints(1, 2)], {}),
    ("Dropout", 10, [X], {"ratio": 0.3}),
    ("Div", 14, [ints(7, -7, 7, -7, -(2**63)), ints(2, 2, -2, -2, 3)], {}),
    ("Pow", 15, [ints(2, -1, 1, 3), ints(-1, -3, -2, 4)], {}),
    ("Upsample", 9, [X, np.float32([1, 1, 2, 1.5])], {"mode": "linear"}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 1.7])], {}),
    ("LRN", 13, [X], {"size": 3, "alpha": 0.5}),
    ("Conv", 11, [X, normal(6, 2, 3, 2), normal(6)], {"group": 2, "strides": [2, 1], "pads": [0, 2, 1, 0]}),
    ("Conv", 11, [X, normal(4, 1, 2, 2)], {"group": 4, "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", 11, [X, normal(4, 3, 3, 2)], {"group": 2, "strides": [2, 3], "pads": [1, 0, 0, 1]}),
    ("ConvTranspose", 11, [X, normal(4, 3, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", 11, [X, normal(4, 3, 3, 3)], {"strides": [2, 2], "output_shape": [14, 11]}),
    ("MaxPool", 12, [X], {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 0, 1], "outputs": 2}),
    ("MaxPool", 12, [X], {"kernel_shape": [2, 2], "strides": [2, 3], "storage_order": 1, "outputs": 2}),
    ("AveragePool", 19, [X], {"kernel_shape": [3, 3], "strides": [3, 2], "pads": [1, 1, 0, 1], "ceil_mode": 1}),
]


@pytest.mark.parametrize(("operator", "opset", "operands", "attributes"), NODES, ids=[f"{x[0]}-{x[1]}" for x in NODES])
def test_older_and_rarer_forms_of_operators(tmp_path, operator, opset, operands, attributes):
    node_agrees(tmp_path, operator, opset, operands, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_by_scales_and_to_sizes(tmp_path, mode):
    forms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for form, target in product(forms, ([np.float32([1, 1, 1.7, 0.6])], [None, ints(2, 4, 4, 11)])):
        node_agrees(tmp_path, "Resize", 19, [X, None, *target], mode=mode, coordinate_transformation_mode=form)


@pytest.mark.parametrize(
    ("operator", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu", "Tanh"], "activation_alpha": [0.2]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_in_both_directions_with_lengths(tmp_path, operator, gates, options):
    operands = [normal(5, 3, 4), normal(2, 3 * gates, 4), normal(2, 3 * gates, 3), normal(2, 6 * gates)]
    operands += [np.int32([5, 2, 0]), normal(2, 3, 3, seed=1), *[normal(2, 3, 3, seed=2), normal(2, 9)] * (gates == 4)]
    node_agrees(tmp_path, operator, 14, operands, 2 + (gates == 4), direction="bidirectional", hidden_size=3, **options)


def test_sequences(tmp_path):
    text = """(float[n, 3] x) => (float[m, 3] y, int64 count) {
        rows = SplitToSequence<keepdims = 0>(x)
        one = Constant<value_int = 1>()
        row = SequenceAt(rows, one)
        fewer = SequenceErase(rows)
        more = SequenceInsert(fewer, row, one)
        count = SequenceLength(fewer)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(more)
    }"""
    assert_equal(imported(text, tmp_path)(normal(4, 3)), runtime(tmp_path / "model.onnx")(normal(4, 3)))


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn
        self.stem = layers.Sequential(
            layers.Conv2d(3, 8, 3, 2, 1), layers.ReLU(), layers.MaxPool2d(3, 2, 1), layers.GroupNorm(2, 8)
        )
        self.gru, self.norm = layers.GRU(8, 8, batch_first=True), layers.LayerNorm(8)

    def forward(self, x):
        h = torch.nn.functional.interpolate(self.stem(x), scale_factor=2.0, mode="bilinear").flatten(2).transpose(1, 2)
        h = self.norm(self.gru(h)[0])
        return torch.nn.functional.gelu(torch.nn.functional.scaled_dot_product_attention(h, h, h, is_causal=True))


def test_a_model_from_pytorch_has_its_values_and_gradients_at_other_sizes(tmp_path):
    model, axes = Mixed().eval(), {"x": {0: "batch", 2: "height", 3: "width"}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, 8, 8),)
        torch.onnx.export(model, example, tmp_path / "m.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False)
    graph, x = nf.Graph.from_onnx(tmp_path / "m.onnx"), normal(2, 3, 11, 6)
    loss, grads = nf.value_and_grad(lambda w: (graph.with_weights(w)(x) ** 2).mean())(graph.weights)
    want = (model(torch.tensor(x)) ** 2).mean()
    want.backward()
    names = ["stem.0.weight", "stem.0.bias", "norm.weight"]
    assert_close(
        [loss, *(grads[name] for name in names)],
        [want.detach().numpy(), *(model.get_parameter(name).grad.numpy() for name in names)],
    )


def test_all_that_is_missing_is_named_at_once(tmp_path):
    text = """(float[2] x) => (float[2] y) {
        a = local.Mystery(x)
        b = local.Mystery(a)
        c = Cast<to = 17>(b)
        yes = Constant<value = bool {1}>()
        y = If(yes) <
            then_branch = one () => (float[2] r) { r = RandomNormalLike(x) },
            else_branch = two () => (float[2] r) { r = Unheard(c) }>
    }"""
    names = r"RandomNormalLike, Unheard, local\.Mystery \(2 times\), the dtype float8e4m3fn$"
    with pytest.raises(FileFormatError, match=rf"model\.onnx: the model needs what ndfuse lacks: {names}"):
        imported(text, tmp_path)
    with pytest.raises(FileFormatError, match="lacks: Add with the attribute broadcast"):
        imported("(float[2] x) => (float[2] y) { y = Add<broadcast = 1>(x, x) }", tmp_path, 6)
    with pytest.raises(FileFormatError, match="lacks: Abs of opset 999"):
        imported("(float[2] x) => (float[2] y) { y = Abs(x) }", tmp_path, 999)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Abs(z)", "reads the value 'z', which nothing defines"),
        ("z = Abs(x)", "reads the value 'y', which nothing defines"),
        ("y = Abs(z)\n z = Abs(y)", "reads 'z' before that is computed"),
        ("y = Abs(x)\n y = Abs(x)", "'y' is defined twice"),
        ("y = Add(x)", "input size 1"),
        ("y = Concat(x, x)", "axis"),
        (
            'y = local.Again(x) }\n<domain: "local", opset_import: ["local" : 1]> \n'
            "Again (a) => (b) { b = local.Again(a)",
            "32",
        ),
    ],
)
def test_a_malformed_graph_is_refused(tmp_path, body, cause):
    with pytest.raises(FileFormatError, match=cause):
        imported(f"(float[2] x) => (float[2] y) {{ {body} }}", tmp_path)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    whole, path = model_of(DENSE, **WEIGHTS).SerializeToString(), tmp_path / "cut.onnx"
    for length in (*range(0, len(whole) - 40, 23), len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(FileFormatError, match=r"Graph\.from_onnx: .*cut\.onnx: it is (damaged|cut short) or not"):
            nf.Graph.from_onnx(path)


def test_changed_bytes_give_a_graph_or_an_error_of_ours(tmp_path):
    whole, rng, refused = model_of(CONTROL, w=normal(3)).SerializeToString(), np.random.default_rng(0), 0
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        (tmp_path / "bad.onnx").write_bytes(damaged)
        try:
            graph = nf.Graph.from_onnx(tmp_path / "bad.onnx")
            assert str(graph).startswith("graph ")
            nf.eval(graph(np.float32([1, 2, 3]), 3))
        except nf.Error:
            refused += 1
    assert 250 < refused < 500


def test_each_loader_names_the_other(graph, tmp_path):
    for path in (tmp_path / "model.onnx", written(onnx.load(tmp_path / "model.onnx"), tmp_path, "model.bin")):
        with pytest.raises(FileFormatError, match=r"nf\.Graph\.from_onnx\(path\)"):
            nf.Graph.load(path)
    nf.trace(nf.exp, 1.0).save(tmp_path / "g.safetensors")
    with pytest.raises(FileFormatError, match=r"Graph\.load reads"):
        nf.Graph.from_onnx(tmp_path / "g.safetensors")
    (tmp_path / "p.onnx").write_bytes(pickle.dumps([1, 2]))
    with pytest.raises(FileFormatError, match="not an ONNX model"):
        nf.Graph.from_onnx(tmp_path / "p.onnx")


@pytest.fixture
def split(tmp_path):
    """A model in a folder of its own, with all its tensors in a second file."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "model.onnx"
    onnx.save(model_of(DENSE, **WEIGHTS), path, save_as_external_data=True, location="data.bin", size_threshold=0)
    return path


def with_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    return written(model, path.parent)


def test_external_weights_are_read_and_an_export_holds_them(split, tmp_path):
    graph = nf.Graph.from_onnx(split)
    (split.parent / "data.bin").unlink()
    assert_close(graph(*inputs()), dense(*inputs()))
    graph.to_onnx(tmp_path / "whole.onnx")
    assert_close(runtime(tmp_path / "whole.onnx")(*inputs()), dense(*inputs()))
    with pytest.raises(FileFormatError, match=r"tensor 'w': its data is in 'data\.bin'.*no such file"):
        nf.Graph.from_onnx(split)


def test_a_download_cache_of_links_is_followed(split, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data.bin"):
        (tmp_path / "snapshot" / name).symlink_to(split.parent / name)
    assert_close(nf.Graph.from_onnx(tmp_path / "snapshot" / "model.onnx")(*inputs()), dense(*inputs()))


@pytest.mark.parametrize("location", ["../outside.bin", "{folder}/outside.bin", "link.bin", "up/outside.bin"])
def test_external_data_outside_the_folder_is_refused(split, tmp_path, location):
    (tmp_path / "outside.bin").write_bytes((split.parent / "data.bin").read_bytes())
    (split.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    (split.parent / "up").symlink_to(tmp_path)
    with pytest.raises(FileFormatError, match="outside the model's folder"):
        nf.Graph.from_onnx(with_entry(split, "location", location.format(folder=tmp_path)))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("offset", "4000", "cut short"), ("offset", "-4", "cut short"), ("length", "8", "needs 4800 bytes")],
)
def test_external_data_that_does_not_fit_is_refused(split, key, value, cause):
    with pytest.raises(FileFormatError, match=cause):
        nf.Graph.from_onnx(with_entry(split, key, value))


def test_minilm_agrees_with_onnxruntime_at_changing_lengths():
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    graph, oracle, rng = nf.Graph.from_onnx(path), runtime(path), np.random.default_rng(0)
    for shape in ((1, 9), (2, 21)):
        tokens = rng.integers(30_000, size=shape)
        arguments = tokens, (tokens % 5 > 0).astype(np.int64), 0 * tokens
        assert_close(graph(*arguments), oracle(*arguments))
