"""Tracing, calling and showing graphs."""

import copy
import functools
import re
from collections import namedtuple
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from graphs import assert_close, assert_equal

import ndfuse as nf

Point = namedtuple("Point", "x y")
SVG = "{http://www.w3.org/2000/svg}"


def layer(params, x):
    return {"y": nf.tanh(x @ params["w"] + params["b"]), "norm": Point(x.sum(), None)}


@pytest.fixture
def arguments(rng):
    return {"w": rng.standard_normal((3, 2)), "b": rng.standard_normal(2)}, rng.standard_normal((4, 3))


def test_static_sum_joins_a_dynamic_one(any_mode):
    static = nf.trace(lambda a, b: a + b, 0, 0)
    dynamic = nf.asarray(2) + 4 + (nf.asarray(1) + 3)
    assert static(3, 5) + dynamic == 18
    assert static(static(3, 5), dynamic) == 18
    assert nf.trace(lambda: nf.asarray(3) + 5)() + dynamic == 18


def test_trace_of_an_array_is_still_numpys():
    x = np.arange(12).reshape(3, 4)
    assert nf.trace(x) == np.trace(x)
    assert nf.trace(a=nf.asarray(x), offset=1) == np.trace(nf.asarray(x), 1) == np.trace(x, 1)


def test_trees_come_back_and_python_runs_once(arguments, any_mode):
    calls = []
    graph = nf.trace(lambda *given: calls.append(None) or layer(*given), *arguments)
    params, x = arguments
    for scale in (1, 2):
        result = graph(params, x * scale)
        assert_close(result["y"], np.tanh(scale * x @ params["w"] + params["b"]))
        assert type(result["norm"]) is Point
        assert result["norm"].y is None
    assert len(calls) == 1


@pytest.mark.parametrize("size", [3, 50_000])
def test_graphs_are_pure(size, any_mode):
    captured, pending, x = nf.asarray(np.ones(size)), nf.asarray(np.ones(size)) * 3, nf.asarray(np.ones(size))

    def function(x):
        x += captured
        return x * pending, captured

    graph = nf.trace(function, x)
    for _ in range(3):
        captured[0] += 1
        pending *= 2
        nf.eval(captured, pending)
        product, same = graph(x)
        assert_equal([product, same, x], [np.full(size, 6.0), np.ones(size), np.ones(size)])
        same += 1
        nf.eval(same)


def test_transforms_see_through_a_graph(arguments, rng):
    graph, (params, x) = nf.trace(layer, *arguments), arguments
    batch = rng.standard_normal((5, *x.shape))
    for transform in (
        lambda f: nf.grad(lambda p: f(p, nf.asarray(x))["y"].sum())(params),
        lambda f: nf.vmap(f, (None, 0))(params, batch),
        lambda f: [nf.compile(f)(params, nf.asarray(item)) for item in batch[:2]],
        lambda f: nf.trace(f, params, x)(params, batch[0]),
        lambda f: nf.scan(lambda total, item: (total + f(params, item)["y"], None), nf.zeros((4, 2)), batch),
    ):
        assert_close(transform(graph), transform(layer))


def test_a_graph_may_capture_what_a_transform_varies():
    def scaled(k):
        return nf.trace(lambda x: x * k * k, 1.0)(3.0)

    assert nf.grad(scaled)(2.0) == 12
    assert_equal(nf.vmap(scaled)(nf.arange(3.0)), np.array([0.0, 3, 12]))


def test_a_graph_fuses_with_its_caller():
    x = nf.asarray(np.ones(100_000))
    graph = nf.trace(lambda x: x * 2 + 1, x)
    with nf.profile() as profile:
        result = np.asarray(graph(x + 1) * 2)
    assert (profile.launches, result.sum()) == (1, 1_000_000)


def test_checks_run_on_every_call():
    graph = nf.trace(lambda x, i: x[i], np.arange(3.0), np.array([0, 1]))
    with pytest.raises(IndexError):
        graph(np.arange(3.0), np.array([0, 3]))
    assert "require" in str(graph)
    assert_equal(graph(np.arange(3.0), np.array([-1, 0])), np.array([2.0, 0]))


def test_numbers_take_their_inputs_dtype():
    graph = nf.trace(lambda a, n: a * n, np.float32(0), np.uint8(0))
    assert_equal(graph(2, 3), np.float32(6))
    with pytest.raises(TypeError, match="n must be uint8"):
        graph(2, 0.5)
    with pytest.raises(OverflowError):
        graph(2, 300)


def test_a_changing_number_stays_a_launch_argument():
    graph, x = nf.trace(lambda k, x: k * x, 1.0, np.ones(3)), nf.ones(3)
    compiled = nf.compile(lambda k, x: graph(k, x).sum())
    assert [compiled(k, x) for k in (1.0, 2.0, 3.0, 4.0)] == [3, 6, 9, 12]
    assert compiled.traces == 2


def test_an_object_that_holds_a_graph_can_be_copied():
    assert copy.deepcopy({"graph": nf.trace(nf.negative, 1)})["graph"](2) == -2


def test_bad_calls_say_what_is_wrong(arguments):
    graph, (params, x) = nf.trace(layer, *arguments), arguments
    for call, error, text in [
        (
            lambda: graph(params, x.T),
            ValueError,
            "layer: x must be float64[4, 3], as it was when traced, not float64[3, 4]",
        ),
        (lambda: graph({**params, "b": np.ones(2, "f4")}, x), TypeError, "params.b must be float64[2]"),
        (lambda: graph({"w": params["w"]}, x), ValueError, "({'b': *, 'w': *}, *), not ({'w': *}, *)"),
        (lambda: graph(params), ValueError, "takes arguments of the form"),
        (lambda: graph(params, "x"), TypeError, "found a str"),
        (lambda: nf.trace(layer, params, x=x), TypeError, "by position"),
        (lambda: nf.trace(lambda x: "done", x), TypeError, "the function's result"),
        (lambda: nf.trace(lambda x: x if x.sum() > 0 else -x, x), TypeError, "nf.cond"),
        (lambda: nf.Graph(layer), TypeError, "nf.trace"),
    ]:
        with pytest.raises(error, match=re.escape(text)) as caught:
            call()
        assert isinstance(caught.value, nf.Error)


def test_nodes_and_listing():
    weights = nf.asarray([1.0, 2.0])

    def pick(point, flag):
        nf.exp(point.x)
        return nf.cond(flag, nf.sin, nf.negative, point.x[1:, ::-2].T * 2), point.y + weights

    graph = nf.trace(pick, Point(np.ones((3, 4), "f4"), np.ones(2)), True)
    assert [(x.name, x.shape, x.dtype) for x in graph.inputs] == [
        ("point.x", (3, 4), "f4"),
        ("point.y", (2,), "f8"),
        ("flag", (), bool),
    ]
    assert [x.name for x in graph.outputs] == ["output.0", "output.1"]
    last = graph.operations[-1]
    assert (last.name, last.inputs, last.outputs) == (
        "add",
        (graph.inputs[1], *graph.constants),
        (graph.outputs[1].value,),
    )
    text = str(graph)
    assert text.startswith("graph pick(point.x: float32[3, 4], point.y: float64[2], flag: bool):\n")
    for part in ("$0: float64[2] = constant", "view(point.x; [1:, ::-2]", ", 2.0)", "\n        on_false(%", "= sin(%"):
        assert part in text
    assert "exp" not in text


def test_inputs_of_any_callable_get_distinct_names():
    assert [x.name for x in nf.trace(nf.add, 1, 2).inputs] == ["arg0", "arg1"]
    graph = nf.trace(functools.partial(lambda k, output, d: output * k, 2), 1, {"a.b": 1, "a": {"b": 2}})
    assert [x.name for x in graph.inputs + graph.outputs] == ["output", "d.a.b", "d.a.b_", "output_"]


def boxes_and_texts(graph):
    """The rectangles of the first panel, apart from its card, and all the text."""
    root = ElementTree.fromstring(graph._repr_svg_())
    frames = [[float(x.get(key)) for key in ("x", "y", "width", "height")] for x in root[0].iter(f"{SVG}rect")]
    return frames[1:], [x.text for x in root.iter(f"{SVG}text")]


def test_pictures_show_every_node_without_overlap(arguments):
    graph = nf.trace(nf.value_and_grad(lambda params, x: layer(params, x)["y"].std()), *arguments)
    frames, _ = boxes_and_texts(graph)
    count = len(graph.inputs + graph.constants + graph.operations + graph.outputs)
    assert len(frames) == count == graph.to_dot().count("fillcolor")
    for (x, y, width, height), (u, v, across, down) in combinations(frames, 2):
        assert x + width <= u or u + across <= x or y + height <= v or v + down <= y
    arrows = sum(len({x for x in operation.inputs if not x.literal}) for operation in graph.operations)
    assert graph.to_dot().count(" -> ") == arrows + len(graph.outputs)


def test_sub_graphs_are_drawn():
    graph = nf.trace(lambda x: nf.scan(lambda h, item: (nf.cond(item > 0, nf.sin, nf.cos, h), h), 0.0, x), np.ones(3))
    assert graph.to_dot().count("subgraph cluster") == 3
    assert {"scan_loop #1: body", "cond #2: on_true", "sin", "cos"} <= set(boxes_and_texts(graph)[1])


def test_large_graphs_are_summarised():
    graph = nf.trace(lambda xs: functools.reduce(lambda a, b: nf.sin(a) * b, xs), [1.0] * 1001)
    frames, texts = boxes_and_texts(graph)
    assert len(frames) < 100
    assert {"1960 more operations", "995 more inputs"} <= set(texts)
    assert "output" in boxes_and_texts(nf.trace(lambda x: x, 1))[1]
    assert boxes_and_texts(nf.trace(lambda: None))[0] == []


def test_names_stay_text():
    graph = nf.trace(lambda d: d, {'<b>&amp;"];\\N\n\0é': 1})
    assert 'd.<b>&amp;"];\\N\\n\\x00é' in boxes_and_texts(graph)[1]
    assert r'[label="d.<b>&amp;amp;\"];\\N\\n\\x00é\nint64"' in graph.to_dot()
