"""The stream: its definition, its state, and what drawing from it costs."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from scipy import special, stats

import ndfuse as nf
from ndfuse._ir.bind import bind
from ndfuse._ir.primitives import random as primitives
from ndfuse._ir.primitives import sampling
from ndfuse._numpy.elementwise.broadcasting import elementwise

EXTREME_WORDS = [0, 1, 2**11, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 2**11, 2**64 - 1]


def apply(primitive, *operands, params=()):
    arrays = [nf.asarray(x) for x in operands]
    result = elementwise(lambda *inputs: bind(primitive, inputs, *params), arrays, [x.dtype for x in arrays], "test")
    return np.asarray(result)


def words(generator, count):
    return np.frombuffer(generator.bytes(8 * count), "<u8")


@pytest.fixture
def some_words(rng):
    spread = rng.integers(2**64, size=500, dtype=np.uint64)
    return np.concatenate(
        [np.array(EXTREME_WORDS, np.uint64), spread, spread >> rng.integers(64, size=500, dtype="u8")]
    )


def test_philox_gives_the_known_answers_of_random123(any_mode):
    counters = np.array([0, 2**64 - 1, 0x85A308D3_243F6A88], np.uint64)
    keys = np.array([0, 2**32 - 1, 0x13198A2E], np.uint64)
    want = [0x6CD10DF2_FF1DAE59, 0xAB4FD7AD_2C3F628B, 0xF62A4C12_DD7CE038]
    assert apply(primitives.PHILOX, counters, keys).tolist() == want


def test_the_stream_is_as_documented(any_mode):
    key, counter = map(int, np.random.SeedSequence(42).generate_state(2, np.uint64))
    want = []
    for position in range(counter, counter + 5):
        left, right = position % 2**32, position >> 32
        for number in range(10):
            high, low = divmod(left * 0xD256D193, 2**32)
            left, right = high ^ right ^ (key + number * 0x9E3779B9) % 2**32, low
        want.append(right << 32 | left)
    assert words(nf.random.default_rng(42), 5).tolist() == want
    assert nf.random.default_rng(42).random(5).tolist() == [(word >> 11) / 2**53 for word in want]
    assert nf.random.default_rng(42).integers(1000, size=5).tolist() == [word * 1000 >> 64 for word in want]


def test_the_stream_is_pinned(any_mode):
    generator = nf.random.default_rng(0)
    assert generator.random(2).tolist() == [0.05988040452549104, 0.11259329792056427]
    assert generator.normal(size=2).tolist() == pytest.approx([-0.42607415149600936, 0.21375052978887948], rel=1e-14)
    assert generator.integers(2**40, size=2).tolist() == [849951510429, 58753588725]
    assert generator.gamma([0.5, 7]).tolist() == pytest.approx([0.17783285398169313, 5.937985629508878], rel=1e-13)
    assert generator.poisson([3, 3000]).tolist() == [4, 2997]
    assert generator.binomial(1000, [0.004, 0.7]).tolist() == [5, 706]
    assert generator.permutation(6).tolist() == [3, 5, 4, 1, 2, 0]
    assert nf.random.RandomState(0).rand() == 0.8276474688697075


@pytest.mark.parametrize(("dtype", "bits"), [("float64", 53), ("float32", 24), ("float16", 11), ("bfloat16", 8)])
def test_uniform_keeps_all_the_bits_that_fit_and_stays_below_one(any_mode, some_words, dtype, bits):
    got = apply(primitives.UNIFORM, some_words, params=[np.dtype(dtype)]).astype(float)
    assert got.tolist() == [(int(word) >> (64 - bits)) / 2**bits for word in some_words]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-15), ("float32", 5e-7)])
def test_normal_is_the_quantile_out_to_the_last_word(any_mode, some_words, dtype, tolerance):
    centres = [float(Fraction(2 * (int(word) >> 11) + 1, 2**53) - 1) for word in some_words]
    got = apply(primitives.NORMAL, some_words, params=[np.dtype(dtype)])
    np.testing.assert_allclose(got, np.sqrt(2) * special.erfinv(centres), rtol=tolerance)
    assert got.max() == -got.min() > 8.29


def test_bounded_integers_are_exact_products(any_mode, some_words, rng):
    second, largest = rng.permutation(some_words), rng.permutation(some_words)
    triples = list(zip(some_words.tolist(), second.tolist(), largest.tolist(), strict=True))
    wide = apply(primitives.WIDELY_BOUNDED, some_words, second, largest)
    assert wide.tolist() == [(x << 64 | y) * (n + 1) >> 128 for x, y, n in triples]
    narrow = apply(primitives.BOUNDED, some_words, largest >> 32)
    assert narrow.tolist() == [x * ((n >> 32) + 1) >> 64 for x, _, n in triples]


def test_samplers_end_for_any_parameters(any_mode, some_words):
    """Unused lanes of a vector hold values that no check has seen."""
    odd = np.array([np.nan, np.inf, -np.inf, -1e300, -3, 0, 5e-324, 0.5, 1, 10, 1e19, 1e300])
    first, second = (np.resize(x, some_words.size) for x in np.meshgrid(odd, odd))
    assert (apply(sampling.POISSON, some_words, first) >= 0).all()
    assert (apply(sampling.BINOMIAL, some_words, first, second) >= 0).all()
    assert not (apply(sampling.STANDARD_GAMMA, some_words, first) < 0).any()


def test_order_sorts_words_that_differ_only_in_their_lowest_bits(rng, some_words):
    distinct = rng.permutation(np.unique([some_words, some_words ^ 5]))
    np.testing.assert_array_equal(sampling.ORDER.reference(distinct), distinct.argsort())


def test_one_trial_is_drawn_as_any_number_of_trials_is():
    chances = np.linspace(0, 1, 500)
    single, general = (nf.random.default_rng(1).binomial(n, chances).tolist() for n in (1, [1]))
    assert single == general


def test_pi_stores_no_array_and_compiles_once():
    def estimate(count):
        x, y = nf.random.uniform(size=(2, count), dtype=nf.float32)
        return float(4 * (nf.sqrt(x * x + y * y) < 1).mean())

    nf.random.seed(1)
    first = estimate(2_000_000)
    with nf.profile() as profile:
        second = estimate(2_000_000)
    assert (profile.compiles, profile.launches <= 3, profile.peak_bytes < 2**16) == (0, True, True)
    assert first != second
    assert [first, second] == pytest.approx([np.pi] * 2, abs=5e-3)


def test_numbers_depend_on_neither_threads_nor_eager_below():
    def draw(**settings):
        with nf.config.override(**settings):
            generator = nf.random.default_rng(5)
            draws = [generator.uniform(-3, 5, 100_003, dtype=dtype) for dtype in ("float32", "float64")]
            draws += [generator.integers(-7, high, 100_003) for high in (9, 2**62)]
            return [np.asarray(x) for x in draws]

    want = draw(eager_below=2**20)
    for threads in (1, 3):
        for got, wanted in zip(draw(eager_below=0, num_threads=threads), want, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_draws_of_any_size_continue_one_stream(any_mode):
    generator, got = nf.random.default_rng(8), []
    for size in [None] * 300 + [3, 0, 700, None, 20_000, 5, None, 9000, 9000]:
        got += [generator.random()] if size is None else generator.random(size).tolist()
    assert got == nf.random.default_rng(8).random(len(got)).tolist()


@pytest.mark.parametrize("size", [(), 1, 3, (2, 2)])
def test_repeated_short_draws_of_integers_are_those_of_one_long_draw(size):
    generator, bounds = nf.random.default_rng(8), [(-3, 9), (0, 12), (5, 2**31)] * 300
    with nf.config.override(eager_below=32768):
        got = np.array([np.asarray(generator.integers(low, high, size)) for low, high in bounds]).reshape(900, -1)
    low, high = np.array(bounds).T[..., None]
    np.testing.assert_array_equal(got, nf.random.default_rng(8).integers(low, high, got.shape))


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
def test_single_weighted_choices_are_those_of_one_long_draw(any_mode, stream):
    with nf.config.override(random=stream):
        generator, p = nf.random.default_rng(8), nf.asarray([0.5, 9, 0, 9, 0.2, 9, 0.3])[::-2]
        got = [generator.choice(4, p=p) for _ in range(50)]
        assert got == nf.random.default_rng(8).choice(4, 50, p=p).tolist()
        assert {type(x) for x in got} == {int}
        for bad in ([0.5, np.nan, 0.5], [0.6, -0.1, 0.5], [0.5, 0.5, 1e-7], [1e308, 1e308, 0]):
            with pytest.raises(ValueError, match="probabilities must"):
                generator.choice(3, p=bad)


def test_a_size_may_be_a_subclass_of_tuple(any_mode):
    class Size(tuple):
        pass

    for stream in ("ndfuse", "numpy"):
        with nf.config.override(random=stream):
            assert nf.random.normal(size=Size((2, 3))).shape == nf.random.zipf(2, Size((2, 3))).shape == (2, 3)


@pytest.mark.parametrize("size", [None, 3, 50])
def test_a_restored_state_repeats_a_sampler_exactly_whatever_is_cached(any_mode, size):
    generator, other = nf.random.default_rng(1), nf.random.default_rng(2)
    for _ in range(8):
        other.random()
        other.state = generator.state
        np.testing.assert_array_equal(generator.gamma(0.7, size=size), other.gamma(0.7, size=size))
        other.state = nf.random.default_rng(2).state


def test_a_pending_draw_keeps_its_numbers():
    nf.random.seed(3)
    first, second = nf.random.rand(50), nf.random.rand(50)
    nf.random.seed(3)
    assert second.tolist() + first.tolist() == nf.roll(nf.random.rand(100), 50).tolist()


def test_writing_to_a_draw_leaves_the_stream_alone(any_mode):
    generator = nf.random.default_rng(1)
    state, first = generator.state, generator.random(4)
    want = first.tolist()
    first[:] = 7
    generator.state = state
    assert generator.random(4).tolist() == want


def test_the_counter_wraps(any_mode):
    generator = nf.random.default_rng(0)
    generator.state = {"bit_generator": "Philox2x32", "state": {"key": 0, "counter": 2**64 - 2}}
    assert words(generator, 4)[2] == 0x6CD10DF2_FF1DAE59
    assert generator.state["state"]["counter"] == 2


def test_single_draws_cross_the_wrap_of_the_counter():
    generator, other = nf.random.default_rng(0), nf.random.default_rng(0)
    generator.state = other.state = {"bit_generator": "Philox2x32", "state": {"key": 7, "counter": 2**64 - 300}}
    assert [generator.random() for _ in range(1000)] == other.random(1000).tolist()
    assert generator.state["state"]["counter"] == 700


def test_threads_share_a_stream_without_repeats_or_gaps():
    generator = nf.random.default_rng(2)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: [generator.random() for _ in range(10_000)], range(4)))
    np.testing.assert_array_equal(
        np.sort(parts, axis=None), np.sort(np.asarray(nf.random.default_rng(2).random(40_000)))
    )


def test_streams_and_successive_draws_are_unrelated():
    parent = nf.random.default_rng(0)
    sources = [parent, parent, *parent.spawn(2), *parent.spawn(1)[0].spawn(1), nf.random.RandomState(0)]
    sources += [nf.random.default_rng(seed) for seed in (1, 2, 2**32, 2**64, 2**200, [0, 1, 1])]
    draws = np.array([np.asarray(source.random(50_000)) for source in sources])
    assert np.unique(draws).size == draws.size
    shifted = np.concatenate([draws[:, 1:], draws[:, :-1]])
    assert np.abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < 4.5 / np.sqrt(50_000)
    cells = np.histogramdd(draws.reshape(-1, 3), bins=12, range=[(0, 1)] * 3)[0]
    assert stats.chisquare(cells.ravel()).pvalue > 1e-3


def test_first_numbers_of_neighbouring_seeds_are_unrelated():
    firsts = np.array([nf.random.default_rng(seed).random() for seed in range(2000)])
    assert stats.kstest(firsts, "uniform").pvalue > 1e-3
    assert stats.pearsonr(firsts[1:], firsts[:-1]).pvalue > 1e-3
    assert nf.random.default_rng().random() != nf.random.default_rng().random()


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
@pytest.mark.parametrize("make", [nf.random.default_rng, nf.random.RandomState])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_continues_on_its_own(stream, make, duplicate):
    with nf.config.override(random=stream):
        original = make(9)
        original.normal()
        other = duplicate(original)
        assert [original.normal(), original.random()] == [other.normal(), other.random()]


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
def test_states_can_be_restored(stream):
    with nf.config.override(random=stream):
        generator, other = nf.random.default_rng(1), nf.random.default_rng(2)
        generator.random(), other.random()
        other.state = generator.bit_generator.state
        assert other.random() == generator.random()
        for legacy in (True, False):
            state, want = nf.random.get_state(legacy), nf.random.randn()
            nf.random.seed(77)
            nf.random.set_state(state)
            assert nf.random.randn() == want


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: nf.random.default_rng(-1), ValueError),
        (lambda: nf.random.default_rng(1.5), TypeError),
        (lambda: nf.random.seed("one"), TypeError),
        (lambda: nf.random.Generator(1), TypeError),
        (lambda: nf.random.set_state(("Philox2x32", [2**32, 0])), ValueError),
        (lambda: nf.random.set_state(None), TypeError),
        (lambda: setattr(nf.random.default_rng(), "state", {"bit_generator": "PCG64"}), ValueError),
        (lambda: setattr(nf.random.default_rng(), "state", 3), TypeError),
    ],
)
def test_bad_seeds_and_states_are_refused(mistake, error):
    with pytest.raises(error) as caught:
        mistake()
    assert isinstance(caught.value, nf.Error)
