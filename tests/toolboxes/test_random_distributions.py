"""Distributions against SciPy's, and their parameters, shapes and errors against NumPy's."""

import numpy as np
import pytest
from scipy import stats

import ndfuse as nf

SIGNIFICANCE = 1e-4
COUNT = 100_000

# (method, parameters, SciPy's distribution)
CASES = [
    ("random", (), stats.uniform()),
    ("uniform", (-2, 3), stats.uniform(-2, 5)),
    ("standard_normal", (), stats.norm()),
    ("normal", (3, 2), stats.norm(3, 2)),
    ("truncated_normal", (3, 2), stats.truncnorm(-2, 2, 3, 2)),
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("standard_exponential", (), stats.expon()),
    ("exponential", (3,), stats.expon(scale=3)),
    ("laplace", (3, 2), stats.laplace(3, 2)),
    ("logistic", (3, 2), stats.logistic(3, 2)),
    ("gumbel", (3, 2), stats.gumbel_r(3, 2)),
    ("standard_cauchy", (), stats.cauchy()),
    ("rayleigh", (2,), stats.rayleigh(scale=2)),
    ("weibull", (1.7,), stats.weibull_min(1.7)),
    ("pareto", (2.5,), stats.lomax(2.5)),
    ("power", (2.5,), stats.powerlaw(2.5)),
    ("triangular", (1, 2, 5), stats.triang(0.25, 1, 4)),
    ("wald", (2, 5), stats.invgauss(2 / 5, scale=5)),
    ("standard_gamma", (2.5,), stats.gamma(2.5)),
    *(("gamma", (shape, 2), stats.gamma(shape, scale=2)) for shape in (0.05, 0.9, 1, 40)),
    ("gamma", (1e18, 2), stats.norm(2e18, 2e9)),
    *(("beta", pair, stats.beta(*pair)) for pair in ((2, 5), (0.02, 0.7))),
    ("chisquare", (3,), stats.chi2(3)),
    *(("noncentral_chisquare", pair, stats.ncx2(*pair)) for pair in ((0.5, 2), (3, 70))),
    ("f", (4, 9), stats.f(4, 9)),
    ("noncentral_f", (4, 9, 3), stats.ncf(4, 9, 3)),
    ("standard_t", (3,), stats.t(3)),
    ("vonmises", (0, 2), stats.vonmises(2)),
    ("geometric", (0.2,), stats.geom(0.2)),
    *(("poisson", (mean,), stats.poisson(mean)) for mean in (0.3, 9.99, 10, 37.5, 1e6)),
    ("poisson", (1e17,), stats.norm(1e17, 1e17**0.5)),
    *(
        ("binomial", pair, stats.binom(*pair))
        for pair in ((1, 0.3), (19, 0.5), (20, 0.5), (60, 0.9), (500, 0.7), (10**9, 0.4), (10**12, 2e-11))
    ),
    ("negative_binomial", (4.5, 0.3), stats.nbinom(4.5, 0.3)),
    ("hypergeometric", (30, 50, 20), stats.hypergeom(80, 30, 20)),
    ("logseries", (0.8,), stats.logser(0.8)),
    ("zipf", (2.5,), stats.zipf(2.5)),
]
ONE_OF_EACH = {name: parameters for name, parameters, _ in reversed(CASES)}
each_case = pytest.mark.parametrize(
    ("name", "parameters", "model"), CASES, ids=[f"{name}{parameters}" for name, parameters, _ in CASES]
)


def assert_follows(sample, model):
    sample = np.asarray(sample)
    if not hasattr(model, "pmf"):
        assert stats.kstest(sample.astype(float), model.cdf).pvalue > SIGNIFICANCE
        return
    edges = np.unique(model.ppf([1e-4, 1e-3, *np.linspace(0.01, 0.99, 50), 0.999]))
    edges = edges[model.sf(edges) > 1e-4]
    counts = np.bincount(np.searchsorted(edges, sample), minlength=edges.size + 1)
    assert stats.chisquare(counts, np.diff([0, *model.cdf(edges), 1]) * sample.size).pvalue > SIGNIFICANCE
    assert model.pmf([sample.min(), sample.max()]).all()


@each_case
def test_kernels_draw_the_distribution(name, parameters, model):
    assert_follows(getattr(nf.random.default_rng(1), name)(*parameters, size=COUNT), model)


@each_case
def test_every_path_draws_the_same_numbers(name, parameters, model):
    def draw(size, eager_below):
        with nf.config.override(eager_below=eager_below):
            return np.asarray(getattr(nf.random.default_rng(2), name)(*parameters, size=size))

    for size in (None, 7, 300):
        want = draw(size or 1, 16_384 if size is None else 0).reshape(size or ())
        got = draw(size, 16_384)
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=0)


@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH if name != "truncated_normal"])
def test_types_and_shapes_are_numpys(name):
    ours, theirs = (getattr(xp.random.default_rng(0), name) for xp in (nf, np))
    parameters = ONE_OF_EACH[name]
    calls = [(parameters, size) for size in ((), 0, [2, 3], np.int32(2))]
    if parameters:
        calls += [(([parameters[0]] * 3, *parameters[1:]), size) for size in (None, (2, 3))]
        calls += [((*parameters[:-1], np.full((2, 1), parameters[-1])), size) for size in (None, (2, 40))]
    with nf.config.override(eager_below=16_384):
        assert type(ours(*parameters)) is type(theirs(*parameters))
        for arguments, size in calls:
            got, want = ours(*arguments, size=size), theirs(*arguments, size=size)
            assert (type(got), got.shape, got.dtype) == (nf.Array, want.shape, want.dtype)


@pytest.mark.parametrize("name", sorted(set(ONE_OF_EACH) - {"truncated_normal"}))
def test_odd_parameters_are_treated_as_in_numpy(name):
    """The same error, or a result that is NaN just when NumPy's is."""

    def outcome(xp, arguments):
        try:
            return bool(np.isnan(np.asarray(getattr(xp.random.default_rng(0), name)(*arguments))).any())
        except (ValueError, TypeError, OverflowError) as error:
            assert xp is np or isinstance(error, nf.Error)
            return next(kind for kind in (ValueError, TypeError, OverflowError) if isinstance(error, kind))

    usual = ONE_OF_EACH[name]
    with nf.config.override(eager_below=16_384), np.errstate(all="ignore"):
        for position in range(len(usual)):
            for odd in (-1, 0, 1, 7, np.nan, 1j, np.array([-1, 1]), np.array([0, 1])):
                arguments = (*usual[:position], odd, *usual[position + 1 :])
                assert outcome(nf, arguments) == outcome(np, arguments), arguments


def test_array_parameters_apply_to_their_own_elements(any_mode):
    generator, size = nf.random.default_rng(3), (5000, 3)
    values = np.array([0.4, 6.0, 90.0])
    draws = [
        (generator.normal(nf.asarray(values), values[::-1], size), lambda k: stats.norm(values[k], values[2 - k])),
        (generator.gamma(nf.asarray(values) * 1, size=size), lambda k: stats.gamma(values[k])),
        (generator.poisson(values, size), lambda k: stats.poisson(values[k])),
        (generator.binomial([9, 50, 700], values / 100, size), lambda k: stats.binom([9, 50, 700][k], values[k] / 100)),
    ]
    for sample, model in draws:
        for k in range(3):
            assert_follows(np.asarray(sample)[:, k], model(k))


def test_degenerate_parameters(any_mode):
    generator = nf.random.default_rng(0)
    for size in (None, 40):
        for name, parameters, want in [
            ("gamma", (0,), 0),
            ("gamma", (np.inf,), np.inf),
            ("weibull", (0,), 0),
            ("normal", (4, 0), 4),
            ("uniform", (2, 2), 2),
            ("poisson", (0,), 0),
            ("geometric", (1,), 1),
            ("geometric", (1e-300,), 2**63 - 1),
            ("binomial", (0, 0.5), 0),
            ("binomial", (2**62 + 1, 1), 2**62 + 1),
            ("negative_binomial", (3, 1), 0),
        ]:
            assert np.all(np.asarray(getattr(generator, name)(*parameters, size=size)) == want), name
    assert abs(np.asarray(generator.beta(1e-6, 3e-6, 4000)).mean() - 0.25) < 0.03


def test_errors_name_the_call_and_the_cause(any_mode):
    generator = nf.random.default_rng(0)
    with pytest.raises(ValueError, match=r"normal: scale must not be negative.*-2"):
        generator.normal(0, -2)
    with pytest.raises(ValueError, match="poisson: lam"):
        generator.poisson(nf.arange(50.0) - 1)
    with pytest.raises(ValueError, match=r"gamma: .*\(3,\).*\(2,\)"):
        generator.gamma([1, 2, 3], size=2)
    with pytest.raises(ValueError, match="negative dimensions"):
        generator.random(-1)
    with pytest.raises(OverflowError, match="uniform"):
        generator.uniform(0, np.inf)
    with pytest.raises(TypeError, match="random: the dtype"):
        generator.random(3, dtype=nf.int32)
    with pytest.raises(TypeError, match="must be an integer"):
        generator.random(2.5)
    assert generator.state == nf.random.default_rng(0).state
    assert 1 < nf.random.uniform(2, 1) <= 2


def test_narrow_dtypes(any_mode):
    generator = nf.random.default_rng(4)
    for name, parameters, model in [
        ("uniform", (-2, 3), stats.uniform(-2, 5)),
        ("normal", (3, 2), stats.norm(3, 2)),
        ("standard_exponential", (), stats.expon()),
        ("standard_gamma", (3,), stats.gamma(3)),
    ]:
        sample = getattr(generator, name)(*parameters, size=10_000, dtype=nf.float32)
        assert sample.dtype == nf.float32
        assert_follows(sample, model)
    for dtype in (nf.float16, nf.bfloat16):
        sample = generator.uniform(2, 3, 10_000, dtype=dtype)
        assert (sample.dtype, float(sample.min())) == (dtype, 2)
        assert 2.98 < float(sample.max()) < 3
        assert generator.normal(size=3, dtype=dtype).dtype == dtype
    assert (generator.uniform(2**20, [2**20 + 1], 1000, dtype=nf.float32) < 2**20 + 1).all()
    assert type(generator.random(dtype=nf.float32)) is float


@pytest.mark.parametrize("dtype", [nf.complex64, nf.complex128])
def test_complex_numbers_have_independent_parts(dtype):
    generator = nf.random.default_rng(5)
    for sample, models in [
        (generator.uniform(1, 3, 20_000, dtype=dtype), [stats.uniform(1, 2)] * 2),
        (generator.normal(1 - 2j, 2, 20_000, dtype=dtype), [stats.norm(mean, 2**0.5) for mean in (1, -2)]),
    ]:
        z = np.asarray(sample)
        assert z.dtype == dtype
        assert_follows(z.real, models[0])
        assert_follows(z.imag, models[1])
        assert stats.pearsonr(z.real, z.imag).pvalue > SIGNIFICANCE
    assert type(generator.normal(dtype=dtype)) is type(generator.uniform(dtype=dtype)) is complex


def test_out_is_filled_in_place(any_mode):
    ours, theirs = nf.zeros((2, 3)), np.zeros(6)
    row = ours[1]
    assert nf.random.default_rng(1).random(out=ours) is ours
    assert nf.random.default_rng(1).random(out=theirs) is theirs
    assert row.tolist() == theirs[3:].tolist() == nf.random.default_rng(1).random(6).tolist()[3:]
    with pytest.raises(TypeError, match="dtype"):
        nf.random.default_rng(1).standard_normal(out=ours, dtype=nf.float32)
    with pytest.raises(ValueError, match="shape"):
        nf.random.default_rng(1).standard_normal(5, out=ours)


def test_dirichlet_has_beta_marginals(any_mode):
    generator = nf.random.default_rng(6)
    sample = np.asarray(generator.dirichlet([0.3, 2, 0, 5], 4000))
    np.testing.assert_allclose(sample.sum(1), 1, rtol=1e-14)
    assert_follows(sample[:, 0], stats.beta(0.3, 7))
    assert_follows(sample[:, 3], stats.beta(5, 2.3))
    assert not sample[:, 2].any()
    np.testing.assert_allclose(np.asarray(generator.dirichlet([1e-5] * 4, 4000)).sum(1), 1, rtol=1e-14)
    with pytest.raises(ValueError, match="alpha"):
        generator.dirichlet([1, -1])


def test_counts_of_several_kinds(any_mode):
    generator = nf.random.default_rng(7)
    counts = np.asarray(generator.multinomial(20, nf.asarray([0.2, 0.5, 0.3]), 20_000))
    assert (counts.sum(1) == 20).all()
    assert_follows(counts[:, 2], stats.binom(20, 0.3))
    assert np.asarray(generator.multinomial([[3], [9]], [[0.5, 0.5], [1, 0]])).sum(-1).tolist() == [[3, 3], [9, 9]]
    colours = np.asarray(generator.multivariate_hypergeometric([10, 20, 30], 12, 20_000))
    assert_follows(colours[:, 1], stats.hypergeom(60, 20, 12))
    with pytest.raises(ValueError, match="multinomial"):
        generator.multinomial(3, [0.9, 0.9, 0.1])
    assert generator.multinomial(3, [0, 1]).tolist() == [0, 3]


@pytest.mark.parametrize("method", ["svd", "cholesky"])
def test_multivariate_normal_has_the_covariance(method):
    generator, mean, cov = nf.random.default_rng(8), [1, -2], np.array([[2, 1.2], [1.2, 1]])
    sample = np.asarray(generator.multivariate_normal(mean, cov, 20_000, method=method))
    for direction in np.array([[1, 0], [0, 1], [1, -1]]):
        assert_follows(sample @ direction, stats.norm(direction @ mean, np.sqrt(direction @ cov @ direction)))
    assert generator.multivariate_normal(mean, cov, method=method).shape == (2,)
    with pytest.raises(ValueError):
        generator.multivariate_normal(mean, [[1, 2], [2, 1]], check_valid="raise", method=method)
    with pytest.raises(ValueError, match="shape"):
        generator.multivariate_normal(mean, np.eye(3))
