"""Saving and loading graphs, and what ONNX export refuses."""

import copy
import json
import random
import re
import zlib
from collections import OrderedDict, deque, namedtuple
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import assert_close, assert_equal, onnx_function, reloaded
from safetensors import safe_open
from safetensors.numpy import save_file

import ndfuse as nf
from ndfuse._core import dtypes
from ndfuse._export.operations import SIGNATURES
from ndfuse._ir.primitive import PRIMITIVES

SAMPLE = Path(__file__).parents[1] / "data" / "graph-v1.safetensors"
State = namedtuple("State", "hidden steps")


def sample(params, xs, order):
    """What the sample file was traced from. That file is never to be written again."""

    def step(h, x):
        h = nf.tanh(params["w"] @ h + x)
        return h, nf.cond(h.sum() > 0, nf.square, nf.negative, h)

    hidden, history = nf.scan(step, nf.zeros(3), xs[::-1])
    steps = nf.while_loop(lambda n: n * n < order.sum() + 50, lambda n: n + 1, 0)
    history[order] += nf.asarray([0.5, 1.5, -2], nf.bfloat16)
    spectrum = nf.fft.rfft(nf.sort(history).cumsum(0)) * nf.asarray([1 + 2j, 3j])
    return {"state": State(hidden, steps), "rest": [spectrum, nf.linalg.solve(params["w"], hidden), None]}


def sample_arguments():
    rng = np.random.default_rng(1)
    return {"w": rng.standard_normal((3, 3))}, rng.standard_normal((4, 3)), np.array([3, 0])


def test_the_first_format_still_loads(any_mode):
    graph, (params, xs, order) = nf.Graph.load(SAMPLE), sample_arguments()
    result = graph(params, xs, order)
    assert_close(result, sample({"w": nf.asarray(params["w"])}, nf.asarray(xs), nf.asarray(order)))
    assert result["state"].steps == 8
    with pytest.raises(IndexError):
        graph(params, xs, order + 1)
    with pytest.raises(np.linalg.LinAlgError):
        graph({"w": np.zeros((3, 3))}, xs, order)


def test_every_primitive_can_be_stored_or_is_known_not_to():
    """A new primitive needs a rule in graph/operations.py, and a row in docs/graph-files.md."""
    for module in (*nf._TOOLBOXES, "_export.encoding"):  # these declare primitives of their own
        import_module(f"ndfuse.{module}")
    never_steps = {"call", "input", "placeholder", "constant", "part", "keep"}
    not_stored = {
        "custom_jvp",
        "custom_vjp",
        "floating_point_errors",
        "transfer",
        "kernel",
        "schedule_factors",
        "seeded",
        "sweep",
        "true_positions",
        "sparse_product",
    }
    assert set(PRIMITIVES) - never_steps - not_stored == set(SIGNATURES)
    documented = set(re.findall(r"\w+", (Path(__file__).parents[2] / "docs" / "graph-files.md").read_text()))
    assert {word for name, rule in SIGNATURES.items() for word in (name, *rule.parameters)} <= documented


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_constants_of_every_dtype(dtype, rng, tmp_path):
    data = (rng.uniform(0, 9, (2, 3)) * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)
    want = [data, data.T, data[0, 0], data[:0]]
    captured = [nf.asarray(x) for x in want]
    assert_equal(reloaded(nf.trace(lambda: captured), tmp_path)(), want)


def test_trees_names_and_listing_survive(tmp_path):
    argument = {"b": State(1.0, [None, ()]), "a": OrderedDict([(2, 1.0), (1, 2.0)]), "é\n": 3}
    graph = nf.trace(lambda tree: [tree, tree["b"].hidden * 2], argument)
    loaded = reloaded(reloaded(graph, tmp_path), tmp_path)
    assert loaded(argument) == [argument, 2]
    assert loaded(argument)[0]["b"].hidden == 1
    assert str(loaded) == str(graph)


def test_a_loaded_graph_has_the_same_derivatives(tmp_path):
    def function(x):
        return nf.checkpoint(nf.sin)(x) * nf.stop_gradient(x)

    assert_close(nf.grad(reloaded(nf.trace(function, 1.0), tmp_path))(2.0), 2 * np.cos(2.0))


def test_a_custom_rule_is_lost_loudly(tmp_path):
    rounded = nf.custom_jvp(lambda x: nf.floor(x))
    rounded.defjvp(lambda primals, tangents: (rounded(*primals), tangents[0]))
    graph = nf.trace(rounded, 1.0)
    loaded = reloaded(graph, tmp_path)
    assert (nf.grad(graph)(2.5), loaded(2.5), onnx_function(graph, tmp_path)(2.5)) == (1, 2, [2])
    assert_equal(nf.vmap(loaded)(np.array([0.5, 1.5])), np.array([0.0, 1]))
    for differentiate in (nf.grad, nf.jacfwd, lambda f: nf.grad(lambda x: nf.vmap(f)(x[None])[0])):
        with pytest.raises(nf.Error, match="cannot hold the rule"):
            differentiate(loaded)(2.5)
    assert reloaded(nf.trace(nf.grad(rounded), 1.0), tmp_path)(2.5) == 1


@pytest.mark.parametrize(
    ("method", "function", "cause"),
    [
        ("save", lambda x: deque([x]), "deque"),
        ("save", lambda x: {(1, 2): x}, "keys of a dict"),
        ("save", lambda x: nf.random.default_rng(0).zipf(x + 2), "seeded"),
        ("to_onnx", nf.linalg.inv, "ONNX cannot express solve of float64"),
        ("to_onnx", lambda x: nf.cond(x[0, 0] > 0, nf.tan, nf.exp, x * 1j), "tan of complex128"),
        ("to_onnx", lambda x: None, "no arrays"),
    ],
)
def test_a_refusal_leaves_the_old_file(method, function, cause, tmp_path):
    path = tmp_path / "model"
    path.write_text("old")
    graph = nf.trace(function, np.eye(2))
    with pytest.raises(nf.Error, match=f"Graph.{method}: .*model: .*{cause}"):
        getattr(graph, method)(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_onnx_has_names_plain_operators_and_checks(tmp_path):
    x, weights = np.ones((40, 30), "f4"), nf.asarray(np.ones((20, 50), "f4"))
    onnx_function(nf.trace(lambda batch: {"y": nf.tanh(batch["x"][::2].T @ weights)}, {"x": x}), tmp_path)
    model = onnx.load(tmp_path / "graph.onnx").graph
    assert [port.name for port in (*model.input, *model.output)] == ["batch.x", "output.y"]
    assert {node.op_type for node in model.node} - {"Constant", "Identity"} == {"Slice", "Transpose", "MatMul", "Tanh"}
    run = onnx_function(nf.trace(lambda x, i: x[i], x, np.array([0])), tmp_path)
    with pytest.raises(Exception, match="check 0 failed"):
        run(x, np.array([40]))


def contents(path):
    with safe_open(path, framework="np") as file:
        return file.metadata(), {f"constant.{k}": file.get_tensor(f"constant.{k}") for k in range(len(file.keys()))}


def write(path, description, tensors, **metadata):
    """A file with a right checksum, so that only validation stands between it and the compiler."""
    text = description if isinstance(description, str) else json.dumps(description)
    checksum = zlib.crc32(text.encode() + b"".join(x.tobytes() for x in tensors.values()))
    save_file(
        tensors, path, {"format": "ndfuse.graph", "version": "1", "graph": text, "crc32": f"{checksum:08x}", **metadata}
    )


def assert_refused(path, cause):
    with pytest.raises(nf.io.FileFormatError, match=f"Graph.load: .*{path.name}: .*{cause}"):
        nf.Graph.load(path)


def test_foreign_damaged_and_newer_files(tmp_path):
    path, whole = tmp_path / "bad.safetensors", SAMPLE.read_bytes()
    flipped = whole[:-1] + bytes([whole[-1] ^ 1])
    for data, cause in [
        (b"", "cut short"),
        (b"\x80\x04pickle" * 9, "not a safetensors"),
        (whole[:-3], "damaged"),
        (flipped, "checksum"),
    ]:
        path.write_bytes(data)
        assert_refused(path, cause)
    nf.io.save(path, {"w": np.ones(3)})
    assert_refused(path, "no graph")
    write(path, "{}", {}, version="2")
    assert_refused(path, "version '2'.*newer release")
    write(path, "[" * 100_000, {})
    assert_refused(path, "damaged")
    write(path, " " * 2**24, {})
    assert_refused(path, "limit")
    with pytest.raises(FileNotFoundError):
        nf.Graph.load(tmp_path / "absent")


def function_of(operation, types, parameters, results, operands=None):
    step = {
        "operation": operation,
        "operands": operands or list(range(len(types))),
        "parameters": parameters,
        "results": results,
    }
    return {"arguments": types, "steps": [step], "outputs": [len(types)], "checks": []}


def described(function):
    count = len(function["arguments"])
    arguments = {"type": "tuple", "items": ["array"] * count}
    return {
        "name": "f",
        "input_names": list("abc"[:count]),
        "arguments": arguments,
        "results": "array",
        "function": function,
    }


def layout(shape, strides, offset=0):
    return {"layout": {"shape": shape, "strides": strides, "offset": offset}}


F4, F5, I4, FLAG = ["float64", [4]], ["float64", [5]], ["int64", [4]], ["bool", []]
SINE = function_of("sin", [F4], {}, [F4])


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (("sine", [F4], {}, [F4]), "operation 'sine' is unknown"),
        (("input", [], {}, [F4]), "operation 'input' is unknown"),
        (("sin", [F4], {}, [F4], [1]), "variable 1 is used before"),
        (("sin", [F4], {}, [F4], [-1]), "-1 is not from 0"),
        (("sin", [F4], {}, [F5]), r"gives float64\[4\]"),
        (("sin", [I4], {}, [I4]), "cannot take"),
        (("sin", [F4, F4], {}, [F4]), "cannot take"),
        (("sin", [["object", [4]]], {}, [F4]), "dtype 'object'"),
        (("add", [F4, F5], {}, [F5]), "cannot take"),
        (("add", [F4, I4], {}, [F4]), "cannot take"),
        (("view", [F4], layout([4], [1], 1), [F4]), "cannot take"),
        (("view", [F4], layout([4], [-1], 2), [F4]), "cannot take"),
        (("view", [F4], layout([4], []), [F4]), "strides"),
        (("view", [F4], layout([2**40] * 2, [0, 0]), [F4]), "too big"),
        (("update", [F4, F5], layout([5], [1]), [F4]), "cannot take"),
        (("overlay", [F5, ["float64", [3]]], layout([3], [2]), [F5]), "cannot take"),
        (("gather", [["float64", [0]], I4], layout([4], [0]), [F4]), "cannot take"),
        (("gather", [F5, F4], layout([4], [0]), [F4]), "cannot take"),
        (("roll", [F4], {"axis": 0, "shift": 5}, [F4]), "cannot take"),
        (("roll", [F4], {"axis": 0}, [F4]), "expected the fields"),
        (("wrap", [F4], {"axis": 0, "before": 5, "after": 0}, [["float64", [9]]]), "cannot take"),
        (("reduce", [F4], {"combiner": "add", "axes": [1]}, [F4]), "cannot take"),
        (("scan", [F4], {"combiner": "less", "axis": 0}, [F4]), "cannot take"),
        (("bitcast", [F4], {"dtype": "int32"}, [["int32", [4]]]), "cannot take"),
        (("cond", [FLAG, F5], {"on_true": SINE, "on_false": SINE}, [F4]), "cannot take"),
        (("while_loop", [F4], {"body": SINE}, [F4]), "cannot take"),
    ],
)
def test_illegal_steps_are_refused(step, cause, tmp_path):
    write(tmp_path / "bad", described(function_of(*step)), {})
    assert_refused(tmp_path / "bad", cause)


def test_nesting_is_limited(tmp_path):
    function = SINE
    for depth in range(1, 18):
        function = function_of("checkpoint", [F4], {"body": function}, [F4])
        write(tmp_path / f"{depth}", described(function), {})
    assert_close(nf.Graph.load(tmp_path / "16")(np.ones(4)), np.sin(np.ones(4)))
    assert_refused(tmp_path / "17", "nested more than 16")


def test_any_edited_description_loads_or_is_refused(tmp_path):
    metadata, tensors = contents(SAMPLE)
    original, choice, refused = json.loads(metadata["graph"]), random.Random(0), 0

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    for _ in range(200):
        description = copy.deepcopy(original)
        container, key = choice.choice(list(places(description)))
        container[key] = choice.choice([None, -1, 0, 1, 2, 2**70, 1.5, True, "add", "int8", [], [0], {}])
        write(tmp_path / "edited", description, tensors)
        try:
            assert nf.Graph.load(tmp_path / "edited").to_dot()
        except nf.io.FileFormatError:
            refused += 1
    assert refused > 150


def test_a_dict_of_results_keeps_its_order(tmp_path):
    graph = reloaded(nf.trace(lambda x: {"loss": x, "extra": {"z": -x, 3: 2 * x}}, 1.0), tmp_path)
    loss, extra = graph(1.0).values()
    assert (loss, *extra.items()) == (1, ("z", -1), (3, 2))


@pytest.mark.parametrize(("words", "cause"), [(4, "needs a key and a counter"), (-1, "number of random words")])
def test_a_draw_that_does_not_fit_is_refused(words, cause, tmp_path):
    write(tmp_path / "bad", {**described(SINE), "random_words": words}, {})
    assert_refused(tmp_path / "bad", cause)
