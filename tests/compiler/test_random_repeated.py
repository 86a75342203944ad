"""Draws in functions that are traced once and run many times. The oracle is the Python loop, or NumPy's own."""

import copy
import functools
import random
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndfuse as nf
from ndfuse import nn
from ndfuse._core.errors import TraceError

ROWS = np.array([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25], [0.3, 0.3, 0.4], [0.6, 0.1, 0.3]])


def shuffled(g, x):
    x = x.copy()
    g.shuffle(x)
    return x


# Each takes a generator and a row of ROWS, and works in NumPy too.
ON_ANY_STREAM = {
    "number": lambda g, x: g.random() + g.standard_normal() + g.gamma(2.0) + g.poisson(30) + g.integers(100),
    "sizes": lambda g, x: g.random((2, 3)) + g.normal(size=()) + g.random(3, np.float32) + g.random(0).sum(),
    "shifted": lambda g, x: g.normal(x, 2) + g.uniform(-1, x),
    "by_numpy": lambda g, x: g.zipf(2.0, 3) + g.multinomial(9, [0.2, 0.3, 0.5]) + g.vonmises(0, 1),
    "orders": lambda g, x: g.permutation(x) + 2 * shuffled(g, x) + 4 * g.permuted(x, axis=0) + g.permutation(3),
    "choices": lambda g, x: g.choice(x) + g.choice(5000, 3, False) + g.choice(9) + g.choice(3, p=[0.3, 0.3, 0.4]),
    "vectors": lambda g, x: g.dirichlet([1, 2, 3]) + g.multivariate_normal([0, 1, 2], np.diag([1.0, 2, 3])),
}
ON_OUR_STREAM = {
    "mapped_chances": lambda g, x: g.choice(3, p=x) + g.choice(3, 3, False, x) + g.multinomial(50, x),
    "mapped_bounds": lambda g, x: g.integers(0, (x * 1000).astype(int)) + g.integers((x[0] * 1000).astype(int)),
    "additions": lambda g, x: g.truncated_normal() + abs(g.normal(dtype=complex)) + g.binomial(20, x),
}


def looped(f, rows):
    return np.stack([np.asarray(f(x)) for x in rows])


def scanned(f, rows):
    return nf.scan(lambda carry, x: (carry, f(x)), 0.0, rows)[1]


REPEATS = {
    "vmap": lambda f, rows: nf.vmap(f)(rows),
    "scan": scanned,
    "trace": lambda f, rows: looped(nf.trace(f, rows[0]), rows),
}
NESTINGS = [(outer, inner) for outer in REPEATS for inner in ("vmap", "scan")]


def outcome(repeat, draw, generator, rows):
    """The results, and the number after them, which shows where the generator was left."""
    return np.append(np.asarray(repeat(lambda x: draw(generator, x), rows)), generator.random())


@pytest.mark.parametrize("repeat", REPEATS)
@pytest.mark.parametrize("name", ON_ANY_STREAM | ON_OUR_STREAM)
def test_each_run_draws_what_a_python_loop_would(repeat, name):
    draw, rows = (ON_ANY_STREAM | ON_OUR_STREAM)[name], nf.asarray(ROWS)
    with nf.config.override(eager_below=16_384):
        want = outcome(looped, draw, nf.random.default_rng(1), rows)
    assert_allclose(outcome(REPEATS[repeat], draw, nf.random.default_rng(1), rows), want, rtol=1e-12)


@pytest.mark.parametrize("repeat", REPEATS)
@pytest.mark.parametrize("name", ON_ANY_STREAM)
def test_each_run_draws_what_numpy_would_from_its_stream(repeat, name):
    want = outcome(looped, ON_ANY_STREAM[name], np.random.default_rng(1), ROWS)
    ours = nf.random.Generator(np.random.PCG64(1))
    assert_allclose(outcome(REPEATS[repeat], ON_ANY_STREAM[name], ours, nf.asarray(ROWS)), want, rtol=1e-14)


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
@pytest.mark.parametrize(("outer", "inner"), NESTINGS)
def test_nested_transforms_draw_what_nested_loops_would(any_mode, stream, outer, inner):
    def program(outer, inner):
        nf.random.seed(2)
        other = nf.random.RandomState(3)

        def row(x):
            return nf.random.rand(3) + nf.asarray(inner(lambda v: v * nf.random.randn() + other.rand(), x))

        return np.append(np.asarray(outer(row, nf.asarray(ROWS))), [nf.random.rand(), other.rand()])

    with nf.config.override(random=stream):
        assert_allclose(program(REPEATS[outer], REPEATS[inner]), program(looped, looped), rtol=1e-12)


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
def test_a_reversed_scan_draws_in_the_order_of_its_turns(stream):
    with nf.config.override(random=stream):
        generator = nf.random.default_rng(4)
        got = nf.scan(lambda carry, _: (carry, generator.random()), None, length=5, reverse=True)[1]
        assert_array_equal(got[::-1], nf.random.default_rng(4).random(5))


def test_examples_need_no_mapped_argument(any_mode):
    generator = nf.random.default_rng(5)
    assert nf.vmap(generator.random, axis_size=0)().shape == (0,)
    assert_array_equal(nf.vmap(generator.random, axis_size=6)(), nf.random.default_rng(5).random(6))
    with pytest.raises(ValueError, match="out_axes is None"):
        nf.vmap(generator.random, out_axes=None, axis_size=2)()


def test_an_ensemble_is_made_with_different_weights():
    assert len(np.unique(np.asarray(nf.vmap(lambda: nn.Linear(2, 3).weight, axis_size=4)()))) == 24


@pytest.mark.parametrize("wrap", [lambda f: f, nf.checkpoint], ids=["plain", "checkpoint"])
def test_derivatives_see_each_examples_own_mask(any_mode, wrap):
    total, ones = wrap(lambda x: nn.functional.dropout(x).sum()), nf.ones((5, 40))
    nf.random.seed(6)
    masks = looped(nn.functional.dropout, ones)
    assert len(np.unique(masks, axis=0)) == 5
    for gradient in (nf.vmap(nf.grad(total)), nf.grad(lambda x: wrap(nf.vmap(total))(x).sum())):
        nf.random.seed(6)
        assert_array_equal(gradient(ones), masks)


def test_a_backward_rule_draws_for_each_example():
    noisy = nf.custom_vjp(lambda x: x)
    noisy.defvjp(lambda x: (x, None), lambda _, g: (g * nf.random.random(),))
    assert len(set(nf.grad(lambda x: nf.vmap(noisy)(x).sum())(nf.ones(6)).tolist())) == 6


def test_examples_draw_apart_in_a_while_loop_and_a_branch():
    def walk(x):
        def turn(state):
            count, path = state
            path[count] = nf.cond(x > 0, nf.random.random, nf.random.standard_normal)
            return count + 1, path

        return nf.while_loop(lambda state: state[0] < 3 + (x > 0), turn, (0, nf.zeros(4)))[1]

    paths = np.asarray([nf.vmap(walk)(nf.array([1.0, -1, 1, -1])) for _ in range(2)])
    assert len(np.unique(paths[paths != 0])) == 28


def test_compile_replays_mapped_draws_and_graphs(any_mode):
    graph = nf.trace(lambda x: x * nf.random.normal(), 0.0)

    def step(x):
        return nf.vmap(lambda v: graph(v) + nf.random.choice(3, p=[0.5, 0.25, 0.25]) + nf.random.zipf(2.0))(x)

    def calls(f):
        nf.random.seed(7)
        return [np.asarray(f(nf.ones(5))) for _ in range(4)]

    compiled = nf.compile(step, strict=True)
    assert_allclose(calls(compiled), calls(step), rtol=1e-12)
    assert compiled.traces == 1


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
def test_a_graph_follows_seeding_and_tracing_draws_nothing(any_mode, stream):
    layer, x = nn.Dropout(0.5), nf.ones(50)
    with nf.config.override(random=stream):
        nf.random.seed(8)
        graph = nf.trace(layer, x)
        first = [graph(x), graph(x)]
        nf.random.seed(8)
        again = [graph(x), graph(x)]
        nf.random.seed(8)
        assert_array_equal([first, again], [[layer(x), layer(x)]] * 2)
    assert "= draw(" in str(graph)


def test_a_graph_refuses_a_generator_that_has_changed_to_numpys_stream():
    graph = nf.trace(lambda: nf.random.rand(2))
    with nf.config.override(random="numpy"), pytest.raises(TraceError, match="trace the function again"):
        graph()


@pytest.mark.parametrize("repeat", ["vmap", "trace"])
def test_a_seed_inside_the_function_gives_every_run_the_same_numbers(repeat):
    def seeded(x):
        nf.random.seed(9)
        return nf.random.rand(2) + nf.random.default_rng(9).random()

    assert_array_equal(REPEATS[repeat](seeded, ROWS), looped(seeded, ROWS))


@pytest.mark.parametrize("repeat", REPEATS)
def test_unseeded_and_spawned_generators_differ_between_runs(repeat):
    parent = nf.random.default_rng(10)
    drawn = REPEATS[repeat](lambda x: nf.stack([nf.random.default_rng().random(), parent.spawn(1)[0].random()]), ROWS)
    assert len(np.unique(np.asarray(drawn))) == 8


@pytest.mark.parametrize("repeat", REPEATS)
@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda g, x: g.bytes(4), "bytes"),
        (lambda g, x: g.shuffle([1, 2, 3]), "shuffles a list"),
        (lambda g, x: g.choice(["a", "b"]), "no value"),
        (lambda g, x: 1 if g.random() < 0.5 else 0, "no value"),
        (lambda g, x: g.state, "reads the state"),
        (lambda g, x: copy.copy(g), "copies"),
        (lambda g, x: np.random.default_rng(g).random(), "hands it to NumPy"),
        (lambda g, x: nf.random.default_rng(np.random.PCG64(1)), "over one of NumPy's"),
    ],
)
def test_what_cannot_differ_between_runs_is_refused(repeat, draw, cause):
    with pytest.raises(TraceError, match=cause):
        outcome(REPEATS[repeat], draw, nf.random.default_rng(11), ROWS)


@pytest.mark.parametrize("repeat", REPEATS)
@pytest.mark.parametrize("draw", [np.random.normal, random.random])
def test_other_libraries_global_generators_are_refused(monkeypatch, repeat, draw):
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # other tests leave threads behind
    with pytest.raises(TraceError, match="would be repeated"):
        REPEATS[repeat](lambda x: x + draw(), ROWS)


def test_loops_refuse_numbers_that_they_cannot_renew():
    theirs = nf.random.Generator(np.random.PCG64(12))
    with pytest.raises(TraceError, match="unknown number of turns"):
        nf.while_loop(lambda x: x < 3, lambda x: x + theirs.random(), 0.0)
    with pytest.raises(TraceError, match="need the values of their parameters"):
        scanned(theirs.poisson, ROWS)
    with pytest.raises(TraceError, match="seeds a random generator"):
        scanned(lambda x: nf.random.default_rng(0).random(), ROWS)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda x: nf.random.zipf(0.5), "zipf"),
        (lambda x: nf.random.choice(3, p=x * 2), "sum to 1"),
        (lambda x: nf.random.choice(3, 3, False, nf.eye(3)[x.argmax()]), "without replacement"),
        (lambda x: nf.random.randint(x.argmax()), "empty"),
        (lambda x: nf.random.randint(x.argmax() + 255, dtype=nf.uint8), "out of bounds"),
        (lambda x: nf.random.randint(x.argmax() + 2**40), r"2\*\*32"),
        (lambda x: nf.random.multivariate_normal(x, -nf.eye(3)), "semidefinite"),
    ],
)
def test_parameters_are_checked_by_the_call_of_vmap(draw, cause):
    with pytest.raises(nf.Error, match=cause):
        nf.vmap(draw)(ROWS)


def test_a_saved_graph_draws_from_the_global_stream(tmp_path):
    def noisy(x):
        return scanned(lambda v: v * nf.random.normal(), x) + nf.random.gamma(2.0, size=3)

    nf.trace(noisy, ROWS[0]).save(tmp_path / "graph")
    results = []
    for f in (nf.Graph.load(tmp_path / "graph"), noisy):
        nf.random.seed(13)
        results.append(looped(f, ROWS))
    assert_allclose(*results, rtol=1e-12)


def test_no_file_freezes_a_draw(tmp_path):
    generator = nf.random.default_rng(14)
    for draw, method, cause in [
        (generator.random, "save", "generator that a file cannot hold"),
        (lambda: nf.random.zipf(2.0), "save", "seeded"),
        (nf.random.random, "to_onnx", "draws random numbers"),
    ]:
        with pytest.raises(nf.Error, match=cause):
            getattr(nf.trace(draw), method)(tmp_path / "graph")
    assert not list(tmp_path.iterdir())


class Jitter(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.source = source

    def forward(self, x):
        return x + self.source.random()


class Walker:
    def __init__(self, source):
        self.settings = {"noise": source}

    def noise(self):
        return self.settings["noise"].random()

    def step(self, x):
        return x + self.noise()


USES = {
    "closure": lambda source: lambda x: x + source.random(),
    "default": lambda source: lambda x, draw=source.random: x + draw(),
    "partial": lambda source: functools.partial(lambda g, x: x + g.random(), source),
    "layer": lambda source: nn.Sequential(nn.Identity(), Jitter(source)),
    "method": lambda source: Walker(source).step,
    "gradient": lambda source: nf.grad(lambda x: (x * source.random()).sum()),
}


@pytest.mark.parametrize("repeat", REPEATS)
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_other_libraries_generator_objects_are_refused_also_beside_other_threads(monkeypatch, repeat, use, make):
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    with pytest.raises(TraceError, match="would be repeated"):
        REPEATS[repeat](USES[use](make(0)), ROWS)


def test_a_foreign_generator_is_refused_as_an_argument_in_a_condition_and_by_its_module(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    theirs = np.random.default_rng(0)
    np.random.seed(0), np.random.normal()  # which keeps its second variate, so the next moves no bits
    for program in (
        lambda: nf.vmap(lambda x, g: x + g.random(), (0, None))(ROWS, theirs),
        lambda: nf.while_loop(lambda x: x < theirs.random() + 3, lambda x: x + 1, nf.zeros(())),
        lambda: nf.vmap(lambda x: x + np.random.normal())(ROWS),
        lambda: nf.vmap(lambda x: x + random.random() + nf.random.default_rng(0).random())(ROWS),
    ):
        with pytest.raises(TraceError, match="would be repeated"):
            program()


def test_pytorchs_generators_are_refused(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    for theirs in (None, torch.Generator()):
        with pytest.raises(TraceError, match="`torch`"):
            nf.vmap(lambda x, theirs=theirs: x + torch.rand(1, generator=theirs).item())(ROWS)


def test_a_foreign_generator_that_is_idle_or_another_threads_is_no_obstacle(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    idle, loader = np.random.default_rng(0), threading.Thread(target=np.random.random)

    def double(x):
        loader.start(), loader.join()
        return x * 2 if idle else x

    assert_array_equal(nf.vmap(double)(ROWS), ROWS * 2)


@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16])
def test_narrowed_fractions_of_numpys_stream_stay_below_one(any_mode, dtype):
    ours, theirs = (
        nf.random.Generator(np.random.PCG64(0)).random(20_000, dtype),
        np.random.default_rng(0).random(20_000),
    )
    assert ours.dtype == dtype and ours.max() < 1 == theirs.astype(dtype).max()
    assert_allclose(ours.astype(float), theirs, atol=float(nf.finfo(dtype).eps) / 2)


@pytest.mark.parametrize("repeat", ["vmap", "trace"])
def test_a_seeded_generator_that_is_made_on_first_use_is_refused_but_seeding_one_again_is_not(repeat):
    layer = Jitter(None)

    def lazily(x):
        layer.source = layer.source or nf.random.RandomState(0)
        return layer(x)

    def again(x):
        layer.source.seed(1)
        return layer(x)

    with pytest.raises(TraceError, match="keeps it"):
        REPEATS[repeat](lazily, ROWS)
    assert_allclose(REPEATS[repeat](again, ROWS), looped(again, ROWS))


WITH_FLOATS = {
    "operators": lambda xp, g, x: x * g.random() + (1 - 0.5 * abs(g.normal()) ** 2) - -g.gamma(2.0) / g.uniform(1, 2),
    "functions": lambda xp, g, x: xp.where(x > 0.3, xp.maximum(x, g.random()), g.normal()) + x.clip(0, g.random()),
    "with_numpys_float": lambda xp, g, x: x + np.sqrt(2.0) * g.normal(),
    "through_a_function": lambda xp, g, x: x + xp.exp(g.normal()),
    "with_integers": lambda xp, g, x: (x * 10).astype(np.int8) * g.random(),
    "alone": lambda xp, g, x: g.random(),
}


@pytest.mark.parametrize("repeat", REPEATS)
@pytest.mark.parametrize("name", WITH_FLOATS)
def test_a_single_draw_promotes_as_pythons_float_does(any_mode, repeat, name):
    rows, program = ROWS.astype(np.float32), WITH_FLOATS[name]
    want = looped(functools.partial(program, np, np.random.default_rng(0)), rows)
    got = REPEATS[repeat](functools.partial(program, nf, nf.random.Generator(np.random.PCG64(0))), rows)
    ours = REPEATS[repeat](functools.partial(program, nf, nf.random.default_rng(0)), rows)
    assert got.dtype == ours.dtype == want.dtype
    assert_allclose(got, want, rtol=1e-6)


def test_a_float32_carry_stays_so_under_noise():
    def step(generator, x, _):
        x += 0.1 * generator.normal()
        return x, None

    walked, _ = nf.scan(functools.partial(step, nf.random.default_rng(0)), nf.float32(1), length=5)
    assert walked.dtype == nf.float32
    assert_allclose(walked, 1 + 0.1 * np.sum(nf.random.default_rng(0).normal(size=5).tolist()), rtol=1e-6)
