"""`ndfuse.blas` against SciPy's BLAS, on small whole numbers."""

import numpy as np
import pytest
from oracle import assert_same
from scipy.linalg import blas

import ndfuse as nf

VIEWS = {"whole": lambda x: x, "reversed": lambda x: x[::-1, ::-1], "transposed": lambda x: x.T[1:]}


def whole(rng, shape):
    return rng.integers(1, 10, shape).astype(float)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(("incx", "incy"), [(1, 1), (2, 3), (-2, 1), (3, -2), (-1, -3)])
def test_vector_routines(any_mode, rng, view, incx, incy):
    x, base = whole(rng, (2, 4, 6))
    flat_x, flat_y, steps = view(x).ravel(), view(base).ravel(), {"n": 5, "incx": incx, "incy": incy}
    source = view(nf.asarray(x))
    for ours, theirs in [
        (lambda y: nf.blas.copy(5, source, incx, y, incy), blas.dcopy(flat_x, flat_y.copy(), **steps)),
        (lambda y: nf.blas.axpy(5, 2, source, incx, y, incy), blas.daxpy(flat_x, flat_y.copy(), a=2, **steps)),
        (lambda y: nf.blas.scal(5, 3, y, incy), blas.dscal(3, flat_y.copy(), n=5, incx=incy)),
    ]:
        got, want = nf.asarray(base), base.copy()
        ours(view(got))
        view(want).flat = theirs
        assert_same(got, want)
    assert nf.blas.dot(5, source, incx, view(base), incy) == blas.ddot(flat_x, flat_y, **steps)


def test_zero_increments(any_mode):
    x = nf.asarray([1.0, 2, 3])
    assert_same(nf.blas.copy(2, x, 0, nf.zeros(3), 1), np.array([1.0, 1, 0]))
    assert_same(nf.blas.copy(3, x, 1, nf.zeros(2), 0), np.array([3.0, 0]))
    assert_same(nf.blas.copy(3, x, -1, nf.zeros(2), 0), np.array([1.0, 0]))
    assert_same(nf.blas.axpy(3, 2, x, 1, nf.ones(2), 0), np.array([13.0, 1]))
    assert_same(nf.blas.scal(3, 2, nf.ones(2), 0), np.ones(2))
    assert nf.blas.dot(3, x, 1, x[1:], 0) == 12


def test_nothing_to_do(any_mode):
    y = nf.ones(2)
    nf.blas.copy(0, [], 1, y, 0)
    nf.blas.axpy(-1, 2, y, 1, y, 0)
    nf.blas.axpy(2, 0, [np.nan, np.inf], 1, y, 1)
    assert_same(y, np.ones(2))
    assert nf.blas.dot(0, y, 1, y, 1) == 0


def test_an_overlapping_source_is_read_first(any_mode):
    x = nf.arange(5.0)
    nf.blas.copy(4, x, 1, x[1:], 1)
    assert_same(x, np.array([0.0, 0, 1, 2, 3]))
    nf.blas.axpy(5, 1, x, -1, x, 1)
    assert_same(x, np.array([3.0, 2, 2, 2, 3]))


def test_a_numpy_destination_is_written(any_mode):
    y = np.zeros((2, 2))
    nf.blas.copy(3, [1, 2, 3], 1, y.T, 1)
    np.testing.assert_array_equal(y, [[1, 3], [2, 0]])


def test_a_copy_that_feeds_other_work_is_not_stored():
    x = nf.asarray(np.ones(200_000))
    total = nf.sum(nf.blas.copy(100_000, x, 2, nf.empty(100_000), 1))
    with nf.profile() as profile:
        assert total == 100_000
    assert profile.peak_bytes < 100_000


@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (1, 2), (2, 0)])
def test_gemm_in_both_forms(any_mode, rng, trans_a, trans_b):
    m, n, k = 20, 18, 22
    a, b, c = whole(rng, (3, 24, 24)) + 1j * whole(rng, (3, 24, 24))
    x, y = a[:k, :m] if trans_a else a[:m, :k], b[:n, :k] if trans_b else b[:k, :n]
    want = c.copy()
    want[:m, :n] = blas.zgemm(2, x, y, 3, c[:m, :n], trans_a, trans_b)
    assert_same(nf.blas.gemm(2, x, y, 3, c[:m, :n], trans_a, trans_b), want[:m, :n], exact=False)
    strided, overwritten = nf.asarray(c), nf.asarray(c)
    nf.blas.gemm(trans_a, trans_b, m, n, k, 2, a, 24, b.ravel(), 24, 3, strided, 24)
    nf.blas.gemm(2, x, y, beta=3, c=overwritten[:m, :n], trans_a=trans_a, trans_b=trans_b, overwrite_c=True)
    assert_same([strided, overwritten], [want, want], exact=False)


def test_gemm_does_not_read_what_it_scales_by_zero(any_mode):
    ones, bad = np.ones((2, 2)), np.full((2, 2), np.nan)
    assert_same(nf.blas.gemm(1, ones, ones, 0, bad), 2 * ones)
    assert_same(nf.blas.gemm(0, bad, ones, 3, ones), 3 * ones)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (IndexError, "position 4, but y has only 4", lambda y: nf.blas.copy(3, nf.zeros(9), 1, y, 2)),
        (IndexError, "position 4, but x has only 4", lambda y: nf.blas.axpy(3, 1, y, -2, y, 1)),
        (IndexError, "blas.scal", lambda y: nf.blas.scal(5, 2, y, 1)),
        (IndexError, "c has only 4", lambda y: nf.blas.gemm(0, 0, 2, 2, 2, 1, y, 2, y, 2, 0, y, 3)),
        (ValueError, "lda is 1", lambda y: nf.blas.gemm(0, 0, 2, 2, 2, 1, y, 1, y, 2, 0, y, 2)),
        (ValueError, "transposition", lambda y: nf.blas.gemm("X", 0, 2, 2, 2, 1, y, 2, y, 2, 0, y, 2)),
        (ValueError, "not matrices", lambda y: nf.blas.gemm(1, y, y)),
        (ValueError, "read-only", lambda y: nf.blas.scal(1, 2, nf.broadcast_to(y, (2, 4)), 1)),
        (TypeError, "incx must be an integer", lambda y: nf.blas.copy(1, y, 1.5, y, 1)),
        (TypeError, "cannot cast", lambda y: nf.blas.scal(2, 1j, y, 1)),
    ],
)
def test_bad_input_raises_before_anything_is_written(error, message, call):
    y = nf.ones(4)
    with pytest.raises(error, match=message) as caught:
        call(y)
    assert isinstance(caught.value, nf.Error)
    assert_same(y, np.ones(4))
