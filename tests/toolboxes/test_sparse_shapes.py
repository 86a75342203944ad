"""Random chains of operations on sparse matrices and vectors give SciPy's shapes and values."""

import operator
import pickle

import numpy as np
import pytest
import scipy.sparse

import ndfuse as nf
from ndfuse import sparse


def dense(x):
    return np.asarray(x.toarray() if sparse.issparse(x) else x)


def elements(rng, shape):
    return rng.integers(-3, 4, shape) * (rng.random(shape) < 0.6) * 1.0


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def maker(rng, shape):
    """A function that makes one array in either library, by one of the constructors' forms."""
    name, values = pick(rng, "csr", "coo", *["csc"] * (len(shape) == 2)) + "_array", elements(rng, shape)
    packed = getattr(scipy.sparse, name.replace("coo", "csr"))(values)
    sources = [values, packed, shape, (values[values != 0], values.nonzero())]
    source = pick(rng, values, *sources, *[(packed.data, packed.indices, packed.indptr)] * (name != "coo_array"))
    return lambda module: getattr(module, name)(source, shape=shape)


def index(rng, n):
    some = rng.integers(-n, n, 2) if n else np.zeros(0, int)
    return pick(rng, *some.tolist(), slice(None), slice(1, None), slice(None, None, -2), some, rng.random(n) < 0.7)


def indexing(rng, shape):
    key = [index(rng, n) for n in shape[: rng.integers(1, 3)]]
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), pick(rng, None, ...))
    # SciPy 1.16 cannot index COO, and its CSR misreads an array of rows beside a slice with a step.
    return lambda module, a: (a if module is sparse else a.tocsc() if a.ndim == 2 else a.tocsr())[tuple(key)]


def with_another(rng, shape):
    function = pick(rng, operator.mul, operator.mul, operator.add, operator.sub, operator.gt, operator.matmul)
    swapped = rng.random() < 0.5
    if function is operator.matmul:
        other = pick(rng, shape[:1], (3, shape[0])) if swapped else pick(rng, shape[-1:], (shape[-1], 2))
    else:
        other = pick(rng, shape, shape, shape[-1:], (1, shape[-1]), (shape[0], 1), (3, shape[-1]), (1,))
    make, is_dense = maker(rng, other), rng.random() < 0.4

    def step(module, a):
        b = make(scipy.sparse).toarray() if is_dense else make(module)
        if module is scipy.sparse and function is operator.matmul:  # its COO drops the axis of a product with one row
            a, b = (x.tocsr() if sparse.issparse(x) else x for x in (a, b))
        return (function(b, a) if swapped else function(a, b)) * 1.0

    return step


def reduction(rng, shape):
    name = pick(rng, "sum", "mean", "max", "min", "argmax", "argmin", "count_nonzero")
    axis = pick(rng, None, *range(-len(shape), len(shape)))
    return lambda module, a: getattr(a, name)(axis=axis)


def rearrangement(rng, shape):
    extents, order = pick(rng, -1, (1, -1), (-1, 1), (2, -1), shape[::-1]), pick(rng, "C", "F")
    return pick(
        rng,
        *[lambda module, a: a.reshape(extents, order=order)] * 3,
        lambda module, a: a.T,
        lambda module, a: list(a if module is sparse else a.tocoo().tocsr())[-1],  # SciPy needs sorted indices
        lambda module, a: abs(-a / 2) ** 2,
        lambda module, a: pickle.loads(pickle.dumps(a)),
        lambda module, a: module.coo_array(a).tocsr(),
        lambda module, a: np.stack(a.tocoo().astype(bool).nonzero()).sum(axis=1),
    )


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_chains_of_operations_match_scipy(any_mode):
    rng, compared = np.random.default_rng(0), 0
    chains = 600 if nf.config.eager_below else 60
    for _ in range(chains):
        make = maker(rng, tuple(rng.integers(1, 5, rng.integers(1, 3)).tolist()))
        ours, theirs = make(sparse), make(scipy.sparse)
        while sparse.issparse(ours) and sparse.issparse(theirs) and 0 not in theirs.shape and rng.random() < 0.85:
            step = pick(rng, indexing, indexing, with_another, with_another, rearrangement, reduction)(rng, ours.shape)
            try:
                wanted = step(scipy.sparse, theirs)
            except (IndexError, ValueError):
                continue
            ours, theirs = step(sparse, ours), wanted
            assert np.shape(ours) == np.shape(theirs)
            np.testing.assert_allclose(dense(ours), dense(theirs), rtol=1e-14, atol=1e-15)
            compared += 1
    assert compared > chains


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_vector_has_scipys_parts(format):
    ours, theirs = (getattr(module, f"{format}_array")([0.0, 2, 0, 3]) for module in (sparse, scipy.sparse))
    for name in ("indices", "indptr") if format == "csr" else ("coords", "row", "col"):
        np.testing.assert_array_equal(np.asarray(getattr(ours, name)), getattr(theirs, name))
    assert (ours.ndim, ours.to_scipy().shape) == (1, (4,))
    for refused in (ours.tocsc, ours.diagonal, lambda: ours.reshape(1, 2, 2), lambda: ours.reshape(3)):
        with pytest.raises(ValueError, match="sparse"):
            refused()


@pytest.mark.parametrize("step", [2, -5])
def test_some_rows_and_a_slice_with_a_step(step):
    values = np.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(dense(sparse.csr_array(values)[[2, 0], ::step]), values[[2, 0], ::step])


def test_transforms_keep_a_vector_a_vector(any_mode):
    a, x = sparse.csr_array([[1.0, 0, 2], [0, 3, 4]]), nf.array([1.0, 10, 100])
    slope = nf.grad(lambda row: row @ x)(a[1])
    assert slope.toarray().tolist() == [0, 10, 100]
    assert nf.grad(lambda a: a[:, 2] @ a[:, 2])(a).toarray().tolist() == [[0, 0, 4], [0, 0, 8]]
    doubled = nf.compile(lambda part: (2 * part).toarray())
    assert [doubled(part).shape for part in (a[1], a[[1]].tocoo()) * 2] == [(3,), (1, 3)] * 2


def test_nan_spreads_in_an_elementwise_product_as_in_scipy(any_mode):
    left, right = np.array([[np.nan, 1, 0, 2]]), np.array([[0, 0, np.inf, 3]])
    a, b = sparse.csr_array(left), sparse.csr_array(right)
    wanted = scipy.sparse.csr_array(left) * scipy.sparse.csr_array(right)
    np.testing.assert_array_equal(dense(a * b), wanted.toarray())
    assert (a * b).nnz == wanted.nnz
    with pytest.raises(ValueError, match="NaN or infinity"):
        nf.grad(lambda a: (a * b).sum())(a)
