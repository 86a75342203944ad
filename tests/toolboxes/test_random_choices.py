"""Integers, permutations and choices."""

import itertools

import numpy as np
import pytest
from scipy import stats

import ndfuse as nf

SIGNIFICANCE = 1e-4


@pytest.fixture
def generator():
    return nf.random.default_rng(11)


@pytest.fixture
def eager():
    with nf.config.override(eager_below=16_384):
        yield


def assert_even(values, kinds):
    counts = np.unique(np.asarray(values), return_counts=True, axis=0)[1]
    assert counts.size == kinds
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_cover_the_whole_dtype(any_mode, generator, dtype):
    limits = np.iinfo(dtype)
    sample = np.asarray(generator.integers(limits.min, limits.max, 10_000, dtype, endpoint=True))
    assert sample.dtype == dtype
    assert_even(sample >> (limits.bits - 4), 16)
    assert_even(sample & 15, 16)


@pytest.mark.parametrize("bits", [30, 62])
def test_a_range_of_three_quarters_has_no_bias(any_mode, generator, bits):
    """A remainder would favour the first third, and a product with too few bits the multiples of three."""
    sample = np.asarray(generator.integers(3 << bits, size=15_000, dtype=nf.uint64))
    assert_even(sample >> bits, 3)
    assert_even(sample % 3, 3)


def test_bounds_of_integers(any_mode, generator):
    assert_even(generator.integers(2, size=1000, dtype=bool), 2)
    assert set(generator.integers(-2, 2, 500, endpoint=True).tolist()) == {-2, -1, 0, 1, 2}
    assert set(nf.random.random_integers(3, size=500).tolist()) == {1, 2, 3}
    assert set(nf.random.randint(2.9, size=500).tolist()) == {0, 1}
    table = np.asarray(generator.integers([-5, 0, 2**40], nf.asarray([-3, 1, 2**40 + 3]), (500, 3)))
    assert [set(column) for column in table.T] == [{-5, -4}, {0}, {2**40, 2**40 + 1, 2**40 + 2}]
    assert generator.integers(np.array([2**64 - 1], "u8"), 2**64, dtype="u8").tolist() == [2**64 - 1]
    assert generator.integers(0, size=(0, 2)).shape == (0, 2)


@pytest.mark.parametrize("high", [10, 2**50])
def test_single_integers_are_those_of_arrays(high):
    assert nf.random.default_rng(1).integers(-3, high) == nf.random.default_rng(1).integers(-3, high, 1)[0]
    assert type(nf.random.randint(high)) is int
    assert type(nf.random.randint(2, dtype=bool)) is bool
    assert nf.random.integers(5, dtype=nf.int8).dtype == nf.int8


def test_all_orders_are_equally_likely(eager, generator):
    assert_even([generator.permutation(4).tolist() for _ in range(2400)], 24)
    assert_even(generator.permuted(nf.broadcast_to(nf.arange(4), (24_000, 4)), axis=1), 24)


def test_permutations_keep_the_elements(any_mode, generator):
    table = np.arange(60).reshape(6, 10)
    order = generator.permutation(1000).tolist()
    assert sorted(order) == list(range(1000)) != order
    columns = np.asarray(generator.permutation(table, axis=1))
    np.testing.assert_array_equal(columns, table[:, columns[0]])
    flat = np.asarray(generator.permuted(table))
    assert sorted(flat.ravel()) == list(range(60))
    assert (flat // 10 != table // 10).any()
    out = nf.asarray(table)
    assert generator.permuted(out, axis=0, out=out) is out
    np.testing.assert_array_equal(np.sort(np.asarray(out), axis=0), table)
    assert sorted(generator.permutation(["a", "b", "c"])) == ["a", "b", "c"]


@pytest.mark.parametrize("make", [nf.asarray, np.array, list])
def test_shuffle_works_in_place(any_mode, make):
    x = make(range(30))
    assert nf.random.default_rng(1).shuffle(x) is None
    assert list(map(int, x)) == nf.random.default_rng(1).permutation(30).tolist()


def test_shuffling_a_view_writes_through(any_mode, generator):
    x = nf.arange(40).reshape(2, 20)
    generator.shuffle(x[1])
    first, second = x.tolist()
    assert first == list(range(20))
    assert sorted(second) == list(range(20, 40)) != second


def test_choice_follows_the_chances(any_mode, generator):
    chances = np.array([0.1, 0, 0.6, 0.3, 0])
    counts = np.bincount(np.asarray(generator.choice(5, 10_000, p=chances)), minlength=5)
    assert not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], 10_000 * chances[chances > 0]).pvalue > SIGNIFICANCE
    assert_even(generator.choice([2.5, 7, 9], 3000), 3)


def test_choice_without_replacement_is_like_successive_draws(eager, generator):
    chances = [0.1, 0.6, 0.3, 0]
    draws = [tuple(generator.choice(4, 2, replace=False, p=chances).tolist()) for _ in range(2000)]
    pairs = list(itertools.permutations(range(3), 2))
    wanted = [2000 * chances[a] * chances[b] / (1 - chances[a]) for a, b in pairs]
    assert stats.chisquare([draws.count(pair) for pair in pairs], wanted).pvalue > SIGNIFICANCE
    assert_even([generator.choice(4, 2, replace=False).tolist() for _ in range(1200)], 12)
    for count in (3000, 10**12):
        sample = np.asarray(generator.choice(count, 2000, replace=False))
        assert np.unique(sample).size == 2000
        assert stats.kstest(sample / count, "uniform").pvalue > SIGNIFICANCE


@pytest.mark.parametrize("options", [{}, {"replace": False}, {"p": [0.25] * 4}, {"replace": False, "p": [0.25] * 4}])
def test_choice_has_numpys_shapes(eager, generator, rng, options):
    for a, size in itertools.product([4, [1.0, 2, 3, 4], np.ones((4, 3)), list("abcd")], [None, (), 0, (2, 2)]):
        got, want = (source.choice(a, size, **options) for source in (generator, rng))
        assert (np.shape(got), np.asarray(got).dtype) == (np.shape(want), np.asarray(want).dtype)
    assert generator.choice(np.ones((3, 4, 5)), (1, 2), axis=1, **options).shape == (3, 1, 2, 5)
    assert type(generator.choice(4, **options)) is int


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda g: g.integers(0), ValueError),
        (lambda g: g.integers(3, 3, 2), ValueError),
        (lambda g: g.integers([0, 5], 5), ValueError),
        (lambda g: g.integers(257, dtype="uint8"), ValueError),
        (lambda g: g.integers(-1, 5, dtype="uint64"), ValueError),
        (lambda g: g.integers([1, 300], dtype="int8"), ValueError),
        (lambda g: g.integers(3, dtype=bool), ValueError),
        (lambda g: g.integers(3, dtype=float), TypeError),
        (lambda g: g.integers(None), TypeError),
        (lambda g: g.choice(0), ValueError),
        (lambda g: g.choice([]), ValueError),
        (lambda g: g.choice(2.5), ValueError),
        (lambda g: g.choice(3, 4, replace=False), ValueError),
        (lambda g: g.choice(3, 2, replace=False, p=[1, 0, 0]), ValueError),
        (lambda g: g.choice(3, p=[0.5, 0.5]), ValueError),
        (lambda g: g.choice(2, p=[0.5, 0.6]), ValueError),
        (lambda g: g.choice(2, p=[1.5, -0.5]), ValueError),
        (lambda g: g.choice(2, p=[np.nan, 1]), ValueError),
        (lambda g: g.shuffle(3), TypeError),
        (lambda g: g.shuffle((1, 2)), TypeError),
        (lambda g: g.shuffle(np.broadcast_to(1, 3)), ValueError),
        (lambda g: g.permutation(2.5), np.exceptions.AxisError),
        (lambda g: g.permutation([1, 2], axis=1), np.exceptions.AxisError),
    ],
)
def test_mistakes_raise_numpys_errors(eager, generator, rng, mistake, error):
    with pytest.raises(error):
        mistake(rng)
    with pytest.raises(error) as caught:
        mistake(generator)
    assert isinstance(caught.value, nf.Error)


NARROW = [nf.float32, nf.float16, nf.bfloat16]


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
@pytest.mark.parametrize("dtype", NARROW)
def test_rounded_probabilities_are_sampled_in_proportion(any_mode, stream, dtype):
    for count in (3, 7, 11):  # the sums are rounded up for some and down for others
        p = nf.concat([nf.full(count, 1 / count), nf.zeros(1)]).astype(dtype)
        with nf.config.override(random=stream):
            generator = nf.random.default_rng(count)
            counts = np.asarray(generator.multinomial(10**6 if dtype is nf.float32 else 10**12, p))
            chosen = np.bincount(np.asarray(generator.choice(count + 1, 20_000, p=p)))
            distinct = nf.random.choice(count + 1, count, False, p)
        assert (counts[-1], len(chosen), sorted(distinct.tolist())) == (0, count, list(range(count)))
        assert min(stats.chisquare(counts[:-1]).pvalue, stats.chisquare(chosen).pvalue) > SIGNIFICANCE


@pytest.mark.parametrize("dtype", NARROW)
def test_a_softmax_of_many_outcomes_is_accepted(rng, dtype):
    scores = nf.asarray(rng.normal(size=(2, 30_000)) * 3).astype(dtype)
    for p in (nf.nn.functional.softmax(scores, -1), nf.exp(nf.nn.functional.log_softmax(scores, -1))):
        assert p[0, nf.random.choice(30_000, p=p[0])] > 0
        assert nf.random.multinomial(100, p).sum(-1).tolist() == [100, 100]


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
@pytest.mark.parametrize("dtype", NARROW)
def test_wrong_narrow_probabilities_are_refused(stream, dtype):
    with nf.config.override(random=stream):
        for wrong in ([0.5, 0.45, 0], [0.5, 0.56, 0], [1.25, -0.25, 0], [np.nan, 0.5, 0.5]):
            with pytest.raises(ValueError, match="probabilities"):
                nf.random.choice(3, p=nf.asarray(wrong).astype(dtype))
        for wrong in ([0.5, 0.56, 0], [1.25, -0.25, 0], [np.nan, 0.5, 0.5]):
            with pytest.raises(ValueError, match="pvals"):
                nf.random.multinomial(5, nf.asarray(wrong).astype(dtype))


def test_an_impossible_covariance_gets_numpys_warning(any_mode):
    def draw(cov):
        return nf.random.multivariate_normal(nf.zeros(2), cov)

    compiled = nf.compile(draw, strict=True)
    for f in (draw, compiled, compiled):
        f(nf.ones((2, 2)))
        with pytest.warns(RuntimeWarning, match="semidefinite") as caught:
            f(nf.array([[1.0, 2], [2, 1]]))
        assert f is compiled or caught[0].filename == __file__


def test_shuffling_keeps_a_mask_with_its_data_and_an_index_in_place(any_mode):
    pandas = pytest.importorskip("pandas")
    masked, series = np.ma.masked_equal(np.arange(20), 3), pandas.Series(np.arange(20))
    for items in (masked, series):
        nf.random.default_rng(1).shuffle(items)
    order = nf.random.default_rng(1).permutation(20).tolist()
    assert (masked.filled(3).tolist(), masked.mask.argmax()) == (order, order.index(3))
    assert (series.tolist(), series.index.tolist()) == (order, list(range(20)))


def test_samplers_report_no_floating_point_errors_of_their_own(any_mode, generator):
    with nf.errstate(all="raise"):
        assert sorted(generator.choice(3, 2, False, [0, 0.5, 0.5]).tolist()) == [1, 2]
        assert generator.beta(nf.full(50, 1e-5), 1e-5).max() == 1
