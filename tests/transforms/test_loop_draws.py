"""Random draws in native loops: the undecorated function's numbers, and its generator's position afterwards."""

import _thread
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from loop_programs import function_from

import ndfuse as nf
from ndfuse._transforms.loops import running, streams

pytestmark = pytest.mark.cpu_only


def seeded(module):
    module.seed(5)
    return module


MODERN = {
    "PCG64": lambda: np.random.default_rng(5),
    "MT19937": lambda: np.random.Generator(np.random.MT19937(5)),
    "Philox": lambda: np.random.Generator(np.random.Philox(5)),
    "ours": lambda: nf.random.default_rng(5),
    "ours on SFC64": lambda: nf.random.Generator(np.random.SFC64(5)),
}
LEGACY = {
    "RandomState": lambda: np.random.RandomState(5),
    "RandomState on PCG64": lambda: np.random.RandomState(np.random.PCG64(5)),
    "numpy.random": lambda: seeded(np.random),
    "ndfuse.random": lambda: seeded(nf.random),
}
PYTHON = {"Random": lambda: random.Random(5), "random": lambda: seeded(random)}
GENERATORS = MODERN | LEGACY | PYTHON

SHARED = """g.random(); g.normal(); g.uniform(-i, 2.5); g.normal(a[i], scale=0.5); g.exponential(i + 1)
g.standard_normal(); g.standard_exponential(); g.random(3).sum(); g.normal(1, 2, size=(2, i % 3)).sum()"""
DRAWS = {
    "modern": f"{SHARED}; g.integers(i + 1); g.integers(-3, 2**31); g.integers(9, size=3)[1]; g.integers(2, 3)",
    "legacy": f"{SHARED}; g.randint(i + 1); g.rand(); g.randn(); g.randn(2, 2)[1, 0]; g.randint(-9, 9, 5).max()",
    "python": "g.random(); g.uniform(i, -1); g.uniform(a[i], 9); g.randint(0, i); g.randint(-5, 2**31)",
}


def draws_of(name):
    listed = DRAWS["modern" if name in MODERN else "legacy" if name in LEGACY else "python"]
    return [x.strip() for x in listed.replace("\n", ";").split(";")]


def following(g):
    """Later draws, which also use what a generator keeps in hand."""
    if hasattr(g, "gauss"):
        return [g.random(), g.gauss(0, 1)]
    return [int(g.randint(9) if hasattr(g, "randint") else g.integers(9)), g.normal(), g.random()]


def assert_agree(f, make, *args, notes=0):
    compiled, outcomes = nf.compile(f), []
    for function in (f, compiled):
        g, given, found = make(), [np.copy(x) if type(x) is np.ndarray else x for x in args], []
        for _ in range(2):
            try:
                result = function(g, *given)
            except (IndexError, ValueError) as error:
                result = (type(error).__name__,)
            kinds = [x.dtype.name if hasattr(x, "dtype") else type(x) for x in result]
            found.append((kinds, following(g), [x for x in result if type(x) is not str], given))
        outcomes.append(found)
    for want, got in zip(*outcomes, strict=True):
        assert got[:2] == want[:2]
        for x, y in zip([*got[2], *got[3]], [*want[2], *want[3]], strict=True):
            np.testing.assert_allclose(np.asarray(x), np.asarray(y), 1e-13, 1e-13)
    assert compiled.loops.runs and len(compiled.loops.notes) == notes, (compiled.loops.refusal, compiled.loops.notes)


@pytest.mark.parametrize("name", GENERATORS)
def test_each_kind_of_draw_in_one_loop(name):
    draws = draws_of(name)
    lines = "".join(f"        x{k} = {draw}\n        out[i, {k}] = x{k}\n" for k, draw in enumerate(draws))
    names = ", ".join(f"x{k}" for k in range(len(draws)))
    f = function_from(f"def f(g, a, out):\n    for i in range(len(a)):\n{lines}    return {names}\n")
    with nf.config.override(eager_below=32_768):
        assert_agree(f, GENERATORS[name], np.linspace(0, 1, 201), np.zeros((201, len(draws))))


def step(g):
    return 1 if g.random() < 0.7 else -1


def walk(g, visits):
    """Its last turn draws, and then finds its index out of range."""
    place = 0
    while True:
        visits[place + step(g) + int(3 * g.random())] += g.random()
        place += 1


def overflowing(g, out):
    """Every few turns, Python must run a statement again that has already drawn."""
    for i in range(len(out)):
        big = int(g.random() * 4) * 2**62 + int(g.random() * 9)
        out[i] = big % 1000 + g.random()
        big = 0
    return (out,)


@pytest.mark.parametrize("name", ["PCG64", "RandomState", "ours", "Random"])
def test_a_statement_that_python_repeats_draws_the_same_numbers(name, monkeypatch):
    monkeypatch.setattr(running.Hook, "rests", lambda self, loop: False)
    assert_agree(walk, GENERATORS[name], np.zeros(700), notes=1)
    compiled, results = nf.compile(overflowing), []
    for f in (overflowing, compiled):
        results.append((f(g := GENERATORS[name](), np.zeros(400))[0].tolist(), following(g)))
    assert results[0] == results[1] and compiled.loops.runs > 9


@pytest.mark.parametrize("name", ["PCG64", "numpy.random", "ours"])
def test_a_refused_parameter_raises_at_its_turn(name):
    def f(g, a):
        for i in range(len(a)):
            a[i] = g.random() + g.normal(0, 30 - i)
        return (a,)

    assert_agree(f, GENERATORS[name], np.zeros(50), notes=1)


def fill(g, out):
    for i in range(len(out)):
        out[i] = g.random()
    return (out,)


def test_independent_turns_that_draw_stay_in_order():
    assert_agree(fill, MODERN["PCG64"], np.zeros(200_000))


def test_the_setting_and_the_generator_may_change_between_calls():
    compiled = nf.compile(fill)
    for setting in ("ndfuse", "numpy", "ndfuse"):
        with nf.config.override(random=setting):
            for name in ("ours", "ndfuse.random", "MT19937"):
                want, got = (f(GENERATORS[name](), np.zeros(30))[0] for f in (fill, compiled))
                assert got.tolist() == want.tolist()


def test_generators_that_share_their_bits():
    def f(first, second, out):
        for i in range(len(out)):
            out[i] = first.random() - second.random()
        return out

    def run(f, is_same):
        g = np.random.Generator(bits := np.random.PCG64(1))
        return f(g, g if is_same else np.random.RandomState(bits), np.zeros(40)).tolist()

    assert [run(nf.compile(f), x) for x in (True, False)] == [run(f, x) for x in (True, False)]


@pytest.mark.parametrize("name", ["PCG64", "RandomState", "ours", "Random"])
def test_threads_never_get_the_same_numbers(name):
    g, compiled = GENERATORS[name](), nf.compile(fill)
    compiled(g, np.zeros(20))
    with ThreadPoolExecutor(3) as pool:
        drawn = np.concatenate([x for (x,) in pool.map(lambda n: compiled(g, np.zeros(n)), [20, 300, 9000] * 30)])
    assert len(np.unique(drawn)) == len(drawn)


@pytest.mark.parametrize("name", ["PCG64", "RandomState"])
def test_ctrl_c_stops_a_loop_that_draws(name):
    @nf.compile
    def forever(g, turns):
        total = 0.0
        for _ in range(turns):
            total += g.normal()
        return total

    forever(g := GENERATORS[name](), 20)
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        forever(g, 10**15)
    assert abs(forever(g, 10_000)) < 600


def test_the_bytes_of_a_mersenne_twister_are_its_whole_state():
    bits = np.random.MT19937(3)
    bits.random_raw(7)
    state = bits.state["state"]
    assert np.frombuffer(streams._state_of(bits), np.uint32).tolist() == [*state["key"], state["pos"]]


def test_runs_that_do_little_are_left_to_python():
    def rejecting(g, n):
        kept = []
        for _ in range(n):
            x = g.random()
            while x < 0.5:
                x = g.random()
            kept.append(x)
        return kept

    compiled = nf.compile(rejecting)
    assert compiled(random.Random(1), 3000) == rejecting(random.Random(1), 3000)
    assert compiled.loops.runs < 30
