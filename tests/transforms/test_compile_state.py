"""A replay is never stale. Each scenario runs with and without `nf.compile`, and must give the same."""

import collections
import functools
import itertools
import operator
import random
import time
import types
import typing
from collections import OrderedDict, deque
from dataclasses import dataclass

import numpy as np
import optree
import pytest

import ndfuse as nf

pytestmark = pytest.mark.filterwarnings("error")

SCALE = 2.0
SCENARIOS = []


def helper(x):
    return x * SCALE


def scenario(traces=None, reason=None):
    """A scenario takes the decorator, and yields results. It either stays static, or runs as Python for this reason."""

    def register(function):
        SCENARIOS.append(pytest.param(function, traces, reason, id=function.__name__))

    return register


def ones():
    return nf.ones(3)


def thrice(f, *args):
    return [np.array(f(*args or (ones(),))) for _ in range(3)]


@scenario(traces=2)
def rebound_global_of_a_helper(decorate):
    global SCALE
    f = decorate(lambda x: helper(x) + 1)
    for SCALE in (3.0, 2.0, 3.0):  # noqa: B007
        yield thrice(f)


@scenario(traces=2)
def rebound_closure(decorate):
    f = decorate(lambda x: x * weight)
    for weight in (ones(), ones() * 2):  # noqa: B007
        yield thrice(f)


@scenario(traces=3)
def replaced_dict_entry(decorate):
    params = {"w": ones(), "inner": [{"b": 1}]}
    f = decorate(lambda x: x * params["w"] + params["inner"][0]["b"])
    yield thrice(f)
    params["w"] = ones() * 5
    yield thrice(f)
    params["w"] += 1
    yield thrice(f)
    params["inner"][0]["b"] = 1.5
    yield thrice(f)


@scenario(traces=5)
def attributes_of_every_kind(decorate):
    class Base:
        shift = 1

        @property
        def offset(self):
            return self.shift + self.slotted.value

    class Slotted:
        __slots__ = ("value",)

    class Model(Base):
        def __call__(self, x):
            return x * (2 if self.training else 3) + self.offset

        def unrelated(self):
            return time.time(), self.data

    model = Model()
    model.training, model.slotted, model.data, model.epoch = True, Slotted(), np.zeros(3), 0
    model.slotted.value = 0
    f = decorate(model)
    changes = [(model, "training", False), (model, "training", True), (model, "epoch", 1), (Base, "shift", 5)]
    for change in [(model, "epoch", 0), *changes, (model, "shift", 7), (model.slotted, "value", 9)]:
        setattr(*change)
        yield thrice(f)


@scenario(traces=5)
def partials_defaults_and_modules(decorate):
    module, options, extra = types.ModuleType("settings"), types.SimpleNamespace(gain=1), [0]
    module.bias = 0

    def scaled(options, x, extra=extra):
        return x * getattr(options, "".join(["ga", "in"])) + module.bias + sum(extra)

    f = decorate(functools.partial(scaled, options))
    changes = [lambda: None, lambda: setattr(options, "gain", 4), lambda: setattr(module, "bias", 2)]
    for change in [*changes, lambda: extra.append(3), lambda: extra.__setitem__(0, 8)]:
        change()
        yield thrice(f)


@scenario(traces=1)
def optimiser_state_is_live(decorate):
    @dataclass
    class Optimiser:
        weights: nf.Array
        velocity: nf.Array
        rate: nf.Array

    def step(optimiser, x):
        optimiser.velocity *= 0.5
        optimiser.velocity += x * optimiser.weights
        optimiser.weights -= optimiser.rate * optimiser.velocity
        return optimiser.weights

    optimiser, f = Optimiser(ones(), nf.zeros(3), nf.asarray(0.25)), decorate(step)
    view = optimiser.weights[1:]
    for _ in range(3):
        yield thrice(f, optimiser, ones()), view.tolist(), f(optimiser, ones()) is optimiser.weights
        optimiser.rate *= 0.5
        view[0] = 1


@scenario(traces=2)
def state_made_by_the_first_call(decorate):
    holder = types.SimpleNamespace(total=None)

    @decorate
    def f(x):
        if holder.total is None:
            holder.total = nf.zeros(3)
        holder.total += x
        return holder.total * 1

    yield thrice(f), thrice(f)


@scenario(traces=1)
def our_generators(decorate):
    generator = nf.random.default_rng(1)
    f = decorate(lambda x: x * generator.random(3) + nf.random.uniform(size=3) + generator.integers(0, 9, 3))
    for seed in (5, 6, 5):
        nf.random.seed(seed)
        yield thrice(f), generator.random(2), nf.random.random()


@scenario(traces=2)
def draws_before_a_decision(decorate):
    generator = nf.random.default_rng(2)
    f = decorate(lambda x: x + generator.random(3) if generator.random(2).sum() > 1 else x)
    yield [thrice(f) for _ in range(5)]


@scenario(traces=1)
def draws_in_a_scan(decorate):
    generator = nf.random.default_rng(3)
    f = decorate(lambda x: nf.scan(lambda carry, _: (carry + generator.random(3), None), x, length=4)[0])
    yield thrice(f), generator.random(2)


@scenario(traces=1)
def read_only_numpy_array(decorate):
    table = np.arange(3.0)
    table.flags.writeable = False
    yield thrice(decorate(lambda x: x + table + np.ones(3)))


@scenario(reason="`self.t`")
def counter_attribute(decorate):
    class Stepper:
        t = 0

        def __init__(self):
            self.t = 0

        def step(self, x):
            self.t += 1
            return x * self.t

    yield thrice(decorate(Stepper().step))


@scenario(reason="`total`")
def rebound_array(decorate):
    total = ones()

    @decorate
    def f(x):
        nonlocal total
        total = total + x
        return total

    yield thrice(f)


@scenario(traces=4)
def captured_float_that_keeps_changing(decorate):
    f = decorate(lambda x: x * rate)
    for rate in np.linspace(0, 1, 40).tolist():  # noqa: B007
        yield f(ones())


@scenario(reason="random.rand`")
def numpy_global_generator(decorate):
    np.random.seed(0)
    yield thrice(decorate(lambda x: x + np.random.rand(3)))


@scenario(reason="random.rand`")
def numpy_generator_through_a_namespace(decorate):
    np.random.seed(0)
    yield thrice(decorate(functools.partial(lambda xp, x: x + xp.random.rand(3), np)))


@scenario(reason="`generator`")
def numpy_generator_object(decorate):
    generator = np.random.default_rng(0)
    yield thrice(decorate(lambda x: x + generator.random(3)))


@scenario(reason="random")
def python_generator(decorate):
    random.seed(0)
    yield thrice(decorate(lambda x: x + random.random()))


@scenario(reason="on the host")
def our_generator_giving_a_float(decorate):
    nf.random.seed(0)
    yield thrice(decorate(lambda x: x + nf.random.random()))


@scenario(reason="seeds")
def seeding_inside(decorate):
    yield thrice(decorate(lambda x: nf.random.seed(3) or x + nf.random.rand(3))), nf.random.rand(2)


@scenario(reason="time")
def clock(decorate):
    def f(x):
        from time import perf_counter

        return x * perf_counter()

    first, *_, last = thrice(decorate(f))
    yield last > first


@scenario(reason="`numbers`")
def iterator(decorate):
    numbers = itertools.count()
    yield thrice(decorate(lambda x: x * next(numbers)))


@scenario(traces=1 if nf.config.device == "cpu" else 2)  # a GPU has a copy of it
def captured_numpy_array(decorate):
    table = np.zeros(3)
    f = decorate(lambda x: x + table)
    for _ in range(2):
        yield thrice(f)
        table += 1


@scenario(traces=2)
def read_only_view_of_a_writable_array(decorate):
    table = np.zeros(1)
    view = np.broadcast_to(table, 3)
    f = decorate(lambda x: x + view)
    for _ in range(2):
        yield thrice(f)
        table += 1


@scenario(reason="out of the graph")
def numpy_zeros_inside(decorate):
    @decorate
    def f(x):
        out = np.zeros(4)
        out[1:] = x * 2
        out[0] = x.sum()
        out[1:] += x
        return out

    yield [f(convert([k, 1.0, 2.0])) for k in range(3) for convert in (np.array, nf.asarray)]


@scenario(reason="`history.append`")
def list_that_is_read_as_well(decorate):
    history = []

    @decorate
    def f(x):
        history.append(1)
        return x * len(history)

    yield thrice(f), thrice(f)


@scenario(reason="assigns to")
def container_argument_that_is_changed(decorate):
    @decorate
    def f(state):
        state["x"] = state["x"] + 1

    state = {"x": nf.arange(5.0)[1:]}
    yield [f(state) or state["x"] for _ in range(3)]


@scenario(reason="`box`")
def state_inside_an_opaque_object(decorate):
    box = slice(nf.zeros(3))

    @decorate
    def f(x):
        box.stop[...] = x

    for k in range(3):
        f(ones() * k)
        yield box.stop.tolist()


@scenario(reason="`fetch`")
def state_in_a_cache(decorate):
    fetch = functools.lru_cache(lambda: nf.zeros(3))
    f = decorate(lambda x: x + fetch())
    for _ in range(3):
        yield thrice(f)
        fetch()[...] += 1


@scenario(reason="a new SimpleNamespace")
def result_that_is_no_tree(decorate):
    f = decorate(lambda x: types.SimpleNamespace(y=x * 2))
    yield [f(ones() * k).y for k in range(3)]


@scenario(reason="text of an array")
def formatted_value(decorate):
    f = decorate(lambda x: f"{x.sum():.1f}")
    yield [float(f(ones() * k)) for k in range(3)]


@scenario(reason="closes over")
def callback_with_a_closure(decorate):
    seen = []
    f = decorate(lambda x: nf.callback(lambda: seen.append(float(x.sum()))))
    for k in range(3):
        f(ones() * k)
    yield seen


@scenario(traces=2)
def list_argument_that_is_also_captured(decorate):
    captured = [1]
    f = decorate(lambda x, given: x * len(given) + len(captured))
    yield thrice(f, ones(), captured)
    captured.append(2)
    yield thrice(f, ones(), [1])


@scenario(reason="list argument is another object")
def identity_of_a_list_argument(decorate):
    default = [1]
    f = decorate(lambda x, given: x * 2 if given is default else x)
    yield thrice(f, ones(), default), thrice(f, ones(), [1])


@scenario(reason="changes a list or dict argument")
def list_argument_that_is_shuffled(decorate):
    generator, order = nf.random.default_rng(0), [1, 2, 3, 4, 5]
    f = decorate(lambda order: list(map(generator.shuffle, [order])))
    yield [f(order) and order.copy() for _ in range(3)]


@scenario(reason="changes `")
def shuffled_list(decorate):
    generator, order = nf.random.default_rng(0), [1, 2, 3, 4, 5]
    yield thrice(decorate(lambda x: generator.shuffle(order) or x * order[0])), order


@scenario(reason="hands on a new Holder")
def module_made_by_the_call(decorate):
    class Holder(nf.nn.Module):
        def __init__(self, x):
            self.doubled = x * 2

    f = decorate(Holder)
    yield [f(ones() * k).doubled for k in range(3)]


@scenario(reason="one list twice")
def list_that_is_returned_twice(decorate):
    f = decorate(lambda x: (items := [x * 2], items))
    yield [operator.is_(*f(ones())) for _ in range(3)]


@scenario(reason="overlaps another")
def numpy_results_that_overlap(decorate):
    f = decorate(lambda x: (table := np.arange(3.0), table[1:]))
    yield [np.shares_memory(*f(ones())) for _ in range(3)]


@scenario(reason="key or field")
def key_made_by_the_call(decorate):
    f = decorate(lambda x: {x.argmax(): 1})
    yield [[type(key) is np.int64 for key in f(np.arange(3.0))] for _ in range(3)]


@scenario(traces=2)
def keywords_of_a_partial(decorate):
    scaled = functools.partial(lambda x, gain: x * gain, gain=1)
    f = decorate(scaled)
    yield thrice(f)
    scaled.keywords["gain"] = 3
    yield thrice(f)


@scenario(traces=2)
def attribute_of_a_function_that_has_no_name(decorate):
    functions = [lambda: None]
    f = decorate(lambda x: x * next(iter(functions)).gain)
    for functions[0].gain in (1, 2):
        yield thrice(f)


@scenario(reason="protocol")
def protocol_that_an_object_comes_to_meet(decorate):
    @typing.runtime_checkable
    class Scaling(typing.Protocol):
        gain: float

    options = types.SimpleNamespace()
    f = decorate(lambda x: x * 2 if isinstance(options, Scaling) else x)
    yield thrice(f)
    options.gain = 2
    yield thrice(f)


@scenario(reason="`base`")
def whether_an_argument_is_a_view(decorate):
    f = decorate(lambda x: x.base is None)
    yield thrice(f, np.ones(3)), thrice(f, np.ones(5)[2:])


@scenario(traces=2)
def named_tuple_that_is_given_an_attribute(decorate):
    class Pair(collections.namedtuple("Pair", "x")):
        gain = 1

    pair, f = Pair(ones()), decorate(lambda pair: pair.x * pair.gain)
    yield thrice(f, pair)
    pair.gain = 5
    yield thrice(f, pair)


def as_lists(value):
    if isinstance(value, list | tuple):
        return [as_lists(item) for item in value]
    return np.asarray(value).tolist()


@pytest.mark.parametrize(("run", "traces", "reason"), SCENARIOS)
def test_nothing_goes_stale(any_mode, run, traces, reason):
    compiled = []

    def decorate(function):
        compiled.append(nf.compile(function))
        return compiled[0]

    want = [as_lists(result) for result in run(lambda function: function)]
    assert [as_lists(result) for result in run(decorate)] == want
    explanation = nf.explain(compiled[0])
    if reason is None:
        assert (compiled[0].refusal, compiled[0].traces) == (None, traces), explanation
    else:
        assert reason in explanation


def test_a_series_may_be_an_argument():
    series = pytest.importorskip("pandas").Series([1.0, None, 3.0])
    mean = nf.compile(nf.mean)
    assert mean(series) == 2
    series[0] = 5
    assert mean(series) == 4


@pytest.mark.parametrize("decorate", [lambda f: f, nf.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize("way", ["captured", "nested", "argument"])
def test_what_a_callback_appends_to_a_list_of_arrays_is_kept(any_mode, decorate, way):
    history = []
    logs = {"loss": history}

    def add(where, value):
        (where["loss"] if way == "nested" else where).append(value)

    @decorate
    def step(x, given):
        nf.callback(add, given if way == "argument" else logs if way == "nested" else history, x.sum())

    for k in range(8):
        step(nf.full(2, k), history if way == "argument" else None)
    assert history == list(range(0, 16, 2))


@optree.register_pytree_node_class(namespace="ndfuse")
class Slotted:
    __slots__ = ("count", "value")

    def __init__(self, value, count=0):
        self.value, self.count = value, count

    def __tree_flatten__(self):
        return (self.value,), self.count

    @classmethod
    def __tree_unflatten__(cls, count, children):
        return cls(*children, count)


def described(tree):
    if isinstance(tree, nf.nn.Module):
        return tree.training, getattr(tree, "note", None), described(dict(tree.named_parameters()))
    if isinstance(tree, Slotted):
        return tree.count, described(tree.value)
    if isinstance(tree, dict):
        return [(key, described(x)) for key, x in tree.items()]
    return list(map(described, tree)) if isinstance(tree, list | tuple | deque) else np.asarray(tree).tolist()


@pytest.mark.parametrize("decorate", [lambda f: f, nf.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize(
    ("make", "change"),
    [
        (list, lambda c, x: c.reverse()),
        (list, lambda c, x: (c.pop(0), c.append(x))),
        (list, lambda c, x: c.__setitem__(1, c[1] + x)),
        (lambda a: deque(a, 3), lambda c, x: c.append(x)),
        (lambda a: {"b": a[0], "a": a[1]}, lambda c, x: c.update(a=c["a"] + x)),
        (lambda a: {"b": a[0], "a": a[1]}, lambda c, x: c.pop("c") if "c" in c else c.update(c=x)),
        (lambda a: OrderedDict(enumerate(a)), lambda c, x: c.move_to_end(next(iter(c)))),
        (lambda a: {"log": ([a[0]], a[1])}, lambda c, x: c["log"][0].__setitem__(0, x)),
        (lambda a: [nf.nn.ParameterList(a)], lambda c, x: c[0].train(not c[0].training)),
        (lambda a: nf.nn.ParameterList(a), lambda c, x: (setattr(c, "note", float(x)), c.insert(0, c.pop(2)))),
        (lambda a: Slotted(a[0]), lambda c, x: setattr(c, "value", c.value + x)),
    ],
)
def test_what_a_callback_changes_in_a_container_reaches_the_original(any_mode, decorate, is_argument, make, change):
    got, want = (make([nf.full(2, float(k)) for k in range(3)]) for _ in range(2))
    step = decorate(lambda x, given: nf.callback(change, given if is_argument else got, x.sum()))
    for k in range(7):
        step(nf.full(2, float(k)), got if is_argument else None)
        change(want, nf.full(2, float(k)).sum())
        assert described(got) == described(want)


def test_a_replays_callback_changes_the_dict_of_that_call(any_mode):
    step = nf.compile(lambda d: nf.callback(lambda d, x: d.update(total=x), d, d["x"].sum()), strict=True)
    dicts = [{"x": nf.full(2, k)} for k in range(4)]
    for d in dicts:
        step(d)
    assert [d["total"] for d in dicts] == [0, 2, 4, 6] and step.traces == 1


def test_an_item_that_a_callback_only_moves_is_still_the_same_array(any_mode):
    first, second = items = [nf.zeros(2), nf.ones(2)]
    nf.callback(list.reverse, items)
    assert items[0] is second and items[1] is first
    with pytest.raises(ValueError, match="both a list and the copy"):
        nf.callback(lambda given: (given.pop(), items.append(1)), items)


def test_a_replay_raises_if_a_callback_changes_a_container_that_is_returned(any_mode):
    def step(x, look):
        metrics = {"loss": x.sum(), "peak": x.max()}
        nf.callback(look, metrics)
        return metrics

    def drop(metrics):
        del metrics["peak"]

    assert list(step(nf.ones(2), drop)) == ["loss"]
    assert list(nf.compile(step, strict=True)(nf.ones(2), lambda metrics: None)) == ["loss", "peak"]
    nf.compile(lambda x: nf.callback(drop, {"peak": x.max()}), strict=True)(nf.ones(2))
    with pytest.raises(nf.Error, match="a callback changed a dict"):
        nf.compile(step)(nf.ones(2), drop)
