"""NumPy's interface, and its exact numbers on request."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from oracle import assert_same

import ndfuse as nf


@pytest.fixture
def numpy_streams():
    with nf.config.override(random="numpy"):
        yield


def common_program(xp, source):
    table, items = xp.reshape(xp.arange(12.0), (4, 3)), list("abcde")
    source.shuffle(table[1:])
    source.shuffle(items)
    return [
        table,
        "".join(items),
        source.random(),
        source.uniform(-1, xp.arange(3.0), (2, 3)),
        source.normal(size=5),
        source.standard_normal(3),
        source.standard_exponential(3),
        source.standard_gamma(2, 3),
        source.poisson([1, 50]),
        source.binomial(30, 0.2),
        source.zipf(2, 3),
        source.permutation(table),
        source.choice(5, 3, False, xp.full(5, 0.2)),
        source.dirichlet([1, 2]),
        source.multinomial(9, [0.5, 0.5]),
        source.multivariate_normal([0, 1], [[2, 1], [1, 2]], 2),
        source.bytes(5),
    ]


def generator_program(xp, generator):
    out = xp.zeros(4, dtype=xp.float32)
    generator.standard_normal(dtype=xp.float32, out=out)
    return [
        *common_program(xp, generator),
        out,
        generator.standard_exponential(3, method="inv"),
        generator.integers(9, size=4, dtype=xp.uint8, endpoint=True),
        generator.integers(9),
        generator.permuted(xp.reshape(xp.arange(6), (2, 3)), axis=1),
        *(child.random(2) for child in generator.spawn(2)),
    ]


def legacy_program(xp, source):
    return [*common_program(xp, source), source.rand(2, 2), source.randn(), source.randn(3), source.randint(3, 9, 4)]


@pytest.mark.parametrize("name", ["Generator", "RandomState"])
def test_every_method_has_numpys_parameters(name):
    ours, theirs = getattr(nf.random, name), getattr(np.random, name)
    for method in (method for method in dir(theirs) if method[0] != "_" and callable(getattr(theirs, method))):
        got, want = (list(inspect.signature(getattr(cls, method)).parameters) for cls in (ours, theirs))
        assert got[: len(want)] == want or method in ("rand", "randn"), method


def test_the_module_has_numpys_names():
    assert set(np.random.__all__) <= set(nf.random.__all__) <= set(dir(nf.random))


def test_generators_draw_numpys_numbers(any_mode, numpy_streams):
    assert_same(*(generator_program(xp, xp.random.default_rng(7)) for xp in (nf, np)))


def test_legacy_functions_draw_numpys_numbers(any_mode, numpy_streams):
    nf.random.seed(7)
    assert_same(legacy_program(nf, nf.random), legacy_program(np, np.random.RandomState(7)))
    assert_same(*(legacy_program(xp, xp.random.RandomState([1, 2])) for xp in (nf, np)))


def test_our_additions_work_on_numpys_streams(numpy_streams):
    nf.random.seed(3)
    theirs = np.random.RandomState(3)
    assert_same(nf.random.uniform(size=3, dtype=nf.float32), theirs.uniform(size=3).astype(np.float32))
    assert_same(nf.random.integers(5, size=9, endpoint=True), theirs.randint(6, size=9))
    assert_same(nf.random.integers([5, 9], endpoint=True), theirs.randint([6, 10]))
    assert abs(nf.random.truncated_normal(size=50)).max() <= 2
    with pytest.raises(nf.Error, match="normal"):
        nf.random.normal(0, -1)


def test_numpys_bit_generators_keep_their_streams():
    assert_same(*(generator_program(xp, xp.random.Generator(xp.random.PCG64(1))) for xp in (nf, np)))
    assert_same(*(xp.random.default_rng(np.random.default_rng(2)).random(3) for xp in (nf, np)))
    assert_same(*(xp.random.RandomState(xp.random.MT19937(3)).rand(3) for xp in (nf, np)))


def test_numpys_legacy_state_is_continued_until_the_next_seed():
    ours, theirs = nf.random.RandomState(), np.random.RandomState(4)
    ours.set_state(theirs.get_state())
    assert ours.rand() == theirs.rand()
    ours.seed(4)
    assert ours.rand() == nf.random.RandomState(4).rand() != np.random.RandomState(4).rand()


def test_a_seed_may_be_a_sequence_an_array_or_a_generator():
    generator = nf.random.default_rng(nf.random.SeedSequence([5, 6]))
    assert nf.random.default_rng(generator) is generator
    assert generator.random() == nf.random.default_rng(nf.asarray([5, 6])).random()


def interleaved(xp, decorate=lambda f: f):
    """A program that draws from this library, from NumPy and from SciPy by turns."""
    step = decorate(lambda x, n: x * xp.random.randn() + xp.random.rand(n).sum())
    xp.random.seed(5)
    drawn = [xp.random.randn(), np.random.randn(), scipy.stats.norm.rvs(), xp.random.randint(99)]
    state = xp.random.get_state()
    for n in (1, 2, 3, 3):
        drawn += [step(xp.ones(()), n), np.random.rand()]
    np.random.set_state(state)
    drawn += [xp.random.rand(), xp.random.choice(7)]
    np.random.seed(6)
    state = np.random.get_state()
    drawn.append(xp.random.rand())
    xp.random.set_state(state)
    return [*map(float, drawn), scipy.stats.uniform.rvs()]


@pytest.mark.parametrize("decorate", [lambda f: f, nf.compile], ids=["plain", "compiled"])
def test_the_global_stream_is_numpys_own(any_mode, numpy_streams, decorate):
    assert interleaved(nf, decorate) == pytest.approx(interleaved(np), rel=1e-15)


def test_a_copy_of_a_global_function_leaves_numpys_stream_alone(numpy_streams):
    nf.random.seed(1)
    other = pickle.loads(pickle.dumps(nf.random.rand))
    assert other() == np.random.rand() == np.random.RandomState(1).rand()


@pytest.mark.parametrize("order", "CF")
def test_arrangements_of_tables_are_numpys(any_mode, order):
    def program(xp):
        generator, legacy = xp.random.Generator(np.random.PCG64(2)), xp.random.RandomState(np.random.MT19937(2))
        table, out = xp.arange(24.0).reshape(2, 3, 4).copy(order), xp.zeros((2, 3), order=order)
        generator.random(out=out)
        return [
            out,
            *(generator.permuted(table, axis=axis) for axis in (None, 0, 1, 2)),
            generator.permutation(table, 1),
            generator.choice(table, (2, 1), axis=2),
            generator.choice(table, 2, False, axis=2, shuffle=False),
            generator.choice(table[0, 0], p=xp.full(4, 0.25, xp.float32)),
            generator.multinomial(10**9, xp.asarray([0.3, 0.3, 0.4], xp.float32)),
            legacy.choice(table[0, 0], 2, False, [0.1, 0.2, 0.3, 0.4]),
            legacy.permutation(table),
        ]

    for got, want in zip(program(nf), program(np), strict=True):
        np.testing.assert_array_equal(np.asarray(got), want, strict=True)


def test_a_derivative_passes_through_numpys_draws_or_raises():
    def slope(draw):
        return nf.grad(lambda x: (draw(nf.random.Generator(np.random.PCG64(3)), x) * nf.arange(4)).sum())(nf.ones(4))

    assert_same(slope(lambda g, x: g.normal(0, x)), np.random.default_rng(3).normal(size=4) * np.arange(4))
    assert_same(slope(lambda g, x: g.permutation(x)), np.random.default_rng(3).permutation(4).argsort() * 1.0)
    assert_same(slope(lambda g, x: g.poisson(x) * 1.0), np.zeros(4))
    with pytest.raises(nf.Error, match="NumPy's own gamma"):
        slope(lambda g, x: g.gamma(x))


def test_a_state_includes_what_scipy_has_drawn():
    generator, other = nf.random.default_rng(4), nf.random.default_rng(5)

    def sample(source):
        return scipy.sparse.random_array((2, 2), density=1, rng=source).data.tolist()

    start, first = generator.state, sample(generator)
    other.state = generator.state
    assert first != sample(generator) == sample(other)
    generator.state = start
    assert sample(generator) == first


@pytest.mark.parametrize("make", [lambda xp: xp.random.seed(6) or xp.random, lambda xp: xp.random.default_rng(6)])
def test_a_compiled_call_that_starts_again_draws_once(numpy_streams, make):
    def program(xp, decorate):
        source = make(xp)
        # Only NumPy's own arrays have this attribute, so the traced call fails after it has drawn.
        return decorate(lambda x: source.random() + x.__array_finalize__.__self__.size)(np.ones(2)), source.random()

    assert program(nf, nf.compile) == program(np, lambda f: f)
