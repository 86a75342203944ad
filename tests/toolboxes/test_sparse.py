"""Sparse arrays beside SciPy's, and beside the same work on dense arrays."""

import operator
import pickle

import numpy as np
import pytest
import scipy.sparse
from oracle import assert_same

import ndfuse as nf
from ndfuse import sparse

FORMATS = ["csr", "csc", "coo"]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def pair(rng, format, shape=(7, 9), dtype="float64"):
    """Ours and SciPy's, from entries that are in no order and have duplicates."""
    values = rng.uniform(1, 9, 30).astype(dtype) * (1 + 2j if "complex" in dtype else 1)
    parts = values, tuple(rng.integers(n, size=30) for n in shape)
    return tuple(getattr(module, f"{format}_array")(parts, shape) for module in (sparse, scipy.sparse))


def assert_matrix(got, want):
    assert sparse.issparse(got) == scipy.sparse.issparse(want)
    assert_same(*((got.toarray(), want.toarray()) if sparse.issparse(got) else (got, want)), exact=False)


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("target", FORMATS)
def test_conversions_give_scipys_parts(rng, source, target):
    ours, theirs = (x.asformat(target) for x in pair(rng, source))
    kind, names = type(ours), ("data", "row", "col") if target == "coo" else ("data", "indices", "indptr")
    for got in (ours, kind(theirs), kind(ours.to_scipy()), pickle.loads(pickle.dumps(ours))):
        assert (got.format, got.shape, got.nnz) == (target, theirs.shape, theirs.nnz)
        for name in names:
            np.testing.assert_allclose(np.asarray(getattr(got, name)), getattr(theirs, name), rtol=1e-15)
    assert_matrix(ours.T, theirs.T)
    assert_matrix(kind(theirs.toarray()), theirs)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int32"])
def test_products_with_dense_arrays(rng, format, dtype):
    ours, theirs = pair(rng, format, dtype=dtype)
    for shape in [(9,), (9, 1), (9, 4), (2, 9, 3)]:
        x = rng.uniform(0, 5, shape).astype(dtype)
        y, want = x if x.ndim == 1 else x.mT, theirs.toarray()
        assert_same([ours @ x, nf.matmul(ours, nf.asarray(x))], [want @ x] * 2, exact=False)
        assert_same([y @ ours.T, nf.asarray(y) @ ours.T, nf.matmul(y, ours.T)], [y @ want.T] * 3, exact=False)


@pytest.mark.cpu_only
def test_threads_change_no_product(rng):
    theirs, x = scipy.sparse.random_array((3000, 500), density=0.1, format="csr", rng=rng), rng.normal(size=(500, 16))
    with nf.config.override(num_threads=3):
        assert_same(sparse.csr_array(theirs) @ x, theirs @ x)


@pytest.mark.parametrize("format", FORMATS)
def test_arithmetic(rng, format):
    dense, vector = rng.uniform(1, 2, (7, 9)), rng.uniform(1, 2, 9)
    programs = [
        *(lambda a, b, f=f: f(a, b) for f in (operator.add, operator.sub, operator.mul)),
        *(lambda a, b, f=f: f(a, dense) for f in (operator.add, operator.sub, operator.mul, operator.truediv)),
        lambda a, b: dense - a,
        lambda a, b: 2 * a + a / 4 - a.multiply(vector),
        lambda a, b: abs(-a) ** 2,
        lambda a, b: a @ b.T,
        lambda a, b: sum([a, b]),
        lambda a, b: a.sum(0),
        lambda a, b: a.mean(1),
        lambda a, b: a.sum() + a.trace(),
        lambda a, b: a.diagonal(-2),
    ]
    ours, theirs = zip(pair(rng, format), pair(rng, "csc"), strict=True)
    for program in programs:
        assert_matrix(program(*ours), program(*(x.copy() for x in theirs)))
    assert_matrix(ours[0] + theirs[1].asformat(format), theirs[0] + theirs[1])


@pytest.mark.parametrize("format", FORMATS)
def test_indexing(rng, format):
    ours, theirs = pair(rng, format)
    dense, rows = theirs.toarray(), np.array([5, 0, 5, -1])
    for key in [np.s_[1:4], np.s_[::-2, 3:], np.s_[:0], rows, np.s_[:, rows], rows[[0] * 6 + [1]] > 0]:
        assert ours[key].format == format
        assert_same(ours[key].toarray(), dense[key], exact=False)
    assert_same([ours[2].toarray(), ours[:, -1].toarray()], [dense[2], dense[:, -1]], exact=False)
    assert_same([ours[nf.asarray(rows), rows], ours[3, -2]], [dense[rows, rows], dense[3, -2]], exact=False)
    slopes = nf.grad(lambda a: a[2:].sum())(ours.tocsr())
    assert_same(slopes.toarray(), 1.0 * (dense != 0) * (np.arange(7) >= 2)[:, None])
    with pytest.raises(IndexError, match="out of range"):
        ours[7]


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_comparisons_and_extremes(rng, format):
    (a, left), (b, right) = pair(rng, format), pair(rng, format)
    left, right = left.toarray(), right.toarray()
    for test in (operator.ne, operator.lt, operator.ge):
        for other, dense in ((b, right), (4, 4)):
            assert_same(test(a, other).toarray(), test(left, dense))
            assert test(a, other).nnz == test(left, dense).sum()
    assert_same(a > right, left > right)
    assert (a != a.copy()).nnz == 0
    full = sparse.csr_array([[-1.0, -2.0], [0.0, -3.0]])
    assert (full.max(1).tolist(), full.min(0).tolist(), full.max(), full[:1].max()) == ([-1, 0], [-1, -3], 0, -1)
    assert [x.tolist() for x in full.nonzero()] == [[0, 0, 1], [0, 1, 1]]


def test_a_shape_too_large_to_pack_an_order_beside_its_positions():
    last, count = 2**29 - 1, 40
    a = sparse.coo_array((np.arange(count), (last - np.arange(count) % 2, np.full(count, last))))
    a.sum_duplicates()
    assert (a.row.tolist(), a.data.tolist()) == ([last - 1, last], [400, 380])


def test_zeros_stay_until_they_are_eliminated(rng):
    a, theirs = pair(rng, "csr")
    difference = a - a
    assert (difference.nnz, difference.count_nonzero()) == (theirs.nnz, 0)
    difference.eliminate_zeros()
    assert difference.nnz == 0


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0)])
@pytest.mark.parametrize("format", FORMATS)
def test_arrays_without_entries(format, shape):
    a = sparse.csr_array(shape).asformat(format)
    assert_same((a + a.T.T).toarray(), np.zeros(shape))
    assert_same(a @ np.ones(shape[1]), np.zeros(shape[0]))
    assert_same((a @ a.T).diagonal(), np.zeros(shape[0]))


def test_creation():
    for make in (
        lambda module: module.eye_array(3, 5, k=1, dtype="int32"),
        lambda module: module.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(4, 5)),
        lambda module: module.diags([[1.0, 2, 3], [4, 5]], [0, -1]),
        lambda module: module.diags(np.arange(3.0), 1),
        lambda module: module.random(6, 5, 0.4, rng=3),
    ):
        assert_matrix(make(sparse), make(scipy.sparse))
    first, second = (sparse.random_array((6, 5), density=0.5, rng=nf.random.default_rng(1)) for _ in range(2))
    assert first.nnz == 15 and nf.array_equal(first.toarray(), second.toarray())


@pytest.mark.parametrize("format", FORMATS)
def test_gradients_of_a_product(rng, format):
    (ours, theirs), x = pair(rng, format), rng.normal(size=(9, 2))
    of_matrix, of_x = nf.grad(lambda a, x: ((a @ x) ** 2).sum() / 2, (0, 1))(ours, x)
    assert type(of_matrix) is type(ours)
    assert_same(of_x, theirs.T @ (theirs @ x), exact=False)
    assert_same(of_matrix.data, (theirs @ x @ x.T)[theirs.tocoo().coords], exact=False)
    assert_same(nf.jvp(operator.matmul, (ours, x), (ours, x))[1], 2 * (theirs @ x), exact=False)
    assert_same(nf.hessian(lambda v: ((ours @ v) ** 2).sum() / 2)(x[:, 0]), (theirs.T @ theirs).toarray(), exact=False)


def test_vmap_over_either_operand(rng):
    (ours, theirs), xs = pair(rng, "csr"), rng.normal(size=(3, 9, 2))
    scales = np.array([1.0, 2, 3])[:, None, None]
    want = np.array([theirs @ x for x in xs])
    assert_same(nf.vmap(lambda x: ours @ x)(xs), want, exact=False)
    assert_same(nf.vmap(lambda s, x: (ours * s) @ x)(scales.ravel(), xs), scales * want, exact=False)


def test_a_compiled_product_sees_new_values_and_new_indices(rng):
    (ours, theirs), x = pair(rng, "csr"), nf.asarray(rng.normal(size=9))
    want, product = theirs @ np.asarray(x), nf.compile(lambda a, x: (a + a.T.T.tocsc()) @ x, strict=True)
    for factor in (2, 4, 8):
        assert_same(product(ours, x), factor * want, exact=False)
        ours.data[...] *= 2
    assert product.traces == 1
    ours.data = nf.asarray(theirs.data)
    assert_same(product(ours, x), 2 * want, exact=False)

    built = nf.compile(lambda *parts: sparse.csr_array(parts, (7, 9)) @ x)
    for ours, theirs in (pair(rng, "csr"), pair(rng, "csr")) * 2:
        assert_same(built(ours.data, ours.indices, ours.indptr), theirs @ np.asarray(x), exact=False)
    assert built.traces == 2


def test_indices_cannot_be_changed_after_they_are_checked():
    indices = nf.asarray([1, 0])
    a = sparse.csr_array(([2.0, 3.0], indices, [0, 1, 2]))
    indices[0] = 99
    with pytest.raises(ValueError, match="read-only"):
        a.indices[0] = 99
    assert (a @ [1, 10]).tolist() == [20, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sparse.csr_array(([1], [5], [0, 1]), (1, 3)), "column index 5 is out of range"),
        (lambda: sparse.coo_array(([1], ([-1], [0])), (2, 2)), "row index -1"),
        (lambda: sparse.csr_array(([1, 2], [0, 1], [0, 3, 2])), "never decrease"),
        (lambda: sparse.csc_array(([1], [0], [0, 1]), (1, 3)), "needs 4"),
        (lambda: sparse.coo_array(([1, 2], ([0], [0]))), "does not match"),
        (lambda: sparse.coo_array(([1], ([0.5], [0]))), "must be integers"),
        (lambda: sparse.csr_array(np.ones((2, 2, 2))), "two dimensions"),
        (lambda: sparse.eye(2).asformat("lil"), "format must be"),
        (lambda: sparse.eye(2) @ np.ones(3), "2 columns but"),
        (lambda: sparse.eye(2) + sparse.eye(3), "shapes"),
        (lambda: sparse.eye(2) + 1, "would fill"),
        (lambda: sparse.eye(2) * np.ones(3), "could not be broadcast"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(nf.Error, match=message):
        call()
