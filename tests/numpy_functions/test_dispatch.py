"""NumPy's own functions, called on our arrays."""

import collections

import numpy as np
import pytest
import scipy.special
from oracle import assert_same

import ndfuse as nf

MATRIX = np.array([[4.0, 1.0, 2.0], [1.0, 5.0, 3.0], [2.0, 3.0, 9.0]])


def test_a_chain_of_numpy_calls_is_one_lazy_kernel():
    x = nf.asarray(MATRIX)
    with nf.profile() as profile:
        total = np.sum(np.exp(-x) * np.float64(2) + np.sqrt(x))
        assert profile.launches == 0
        nf.eval(total)
    assert (profile.launches, profile.transfers) == (1, 0)
    assert_same(total, np.sum(np.exp(-MATRIX) * 2 + np.sqrt(MATRIX)), exact=False)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: np.linalg.solve(x, x[0]),
        lambda x: np.fft.fft(x),
        lambda x: np.concatenate([x, MATRIX]),
        lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 2),
        lambda x: np.add.reduce(x, axis=1),
        lambda x: np.add.accumulate(x),
        lambda x: np.multiply.outer(x[0], x[1]),
        lambda x: np.zeros(3, like=x),
        lambda x: MATRIX @ x,
        lambda x: MATRIX - x,
    ],
)
def test_numpy_finds_our_function(any_mode, program):
    with nf.profile() as profile:
        assert_same(program(nf.asarray(MATRIX)), program(MATRIX), exact=False)
    assert not profile.host_calls


def test_shape_questions_evaluate_nothing():
    x = nf.asarray(MATRIX) + 1
    with nf.profile() as profile:
        answers = np.shape(x), np.ndim(x), np.size(x), np.iscomplexobj(x), np.result_type(x, 1j)
    assert answers == ((3, 3), 2, 9, False, np.complex128)
    assert profile.launches == profile.transfers == 0


@pytest.mark.parametrize(
    "change",
    [
        lambda target, x: target.__iadd__(x),
        lambda target, x: np.multiply(x, 2, out=target, where=x > 2),
        lambda target, x: np.divmod(x, 2, out=(None, target)),
        lambda target, x: np.sum(x, axis=0, out=target[1]),
        lambda target, x: np.add.reduce(x, out=target[1]),
        lambda target, x: np.add.at(target, [0, 0, 2], x),
        lambda target, x: np.copyto(target, x),
        lambda target, x: np.putmask(target, x > 2, x),
    ],
)
@pytest.mark.parametrize("make", [np.array, nf.array])
def test_writes_reach_the_target(any_mode, change, make):
    got, want = make(MATRIX), MATRIX.copy()
    returned, expected = change(got, nf.asarray(MATRIX)), change(want, MATRIX)
    np.testing.assert_array_equal(np.asarray(got), want)
    assert (returned is got) == (expected is want)


def test_a_keyword_or_dtype_that_only_numpy_takes_runs_on_the_host():
    x = nf.asarray(MATRIX)
    with nf.profile() as profile:
        objects = np.zeros_like(x, dtype=object)
        wide = np.add(x, 1, dtype=np.longdouble)
        days = np.multiply(x.astype(int), np.timedelta64(1, "D"))
        product = np.matmul(x, x, axes=[(1, 0), (0, 1), (0, 1)])
    assert (objects.dtype, wide.dtype, days.dtype) == (object, np.longdouble, "timedelta64[D]")
    assert_same(product, MATRIX.T @ MATRIX)
    assert profile.host_calls["zeros_like"] == 1


def test_a_mistake_raises_our_error():
    with pytest.raises(TypeError, match="bitwise_and") as caught:
        np.bitwise_and(nf.asarray(MATRIX), 1)
    assert isinstance(caught.value, nf.Error)


def test_a_foreign_ufunc_runs_on_the_host_and_is_counted():
    x, out = nf.asarray(MATRIX), nf.zeros((3, 3))
    with nf.profile() as profile:
        assert_same(scipy.special.jv(0, x), scipy.special.jv(0, MATRIX))
        assert scipy.special.jv(1, x, out=out) is out
    assert profile.host_calls == {"jv": 2}
    assert_same(out, scipy.special.jv(1, MATRIX))
    assert_same(scipy.special.airy(x), scipy.special.airy(MATRIX))


def test_a_masked_operand_keeps_its_mask():
    masked = np.ma.masked_greater(MATRIX, 4)
    np.testing.assert_array_equal(np.add(nf.asarray(MATRIX), masked).mask, MATRIX > 4)


def test_an_array_in_an_unusual_container_does_not_dispatch_forever():
    rows = collections.deque(nf.asarray(MATRIX))
    assert np.concatenate(rows, dtype=object).tolist() == MATRIX.ravel().tolist()


@pytest.mark.parametrize("coerce", [np.atleast_1d, np.atleast_2d, np.atleast_3d])
def test_coercions_give_numpy_arrays_that_write_through(coerce):
    x = nf.asarray(MATRIX[0])
    got = coerce(x)
    assert (type(got), got.shape) == (np.ndarray, coerce(MATRIX[0]).shape)
    got[...] = 0
    assert_same(x, np.zeros(3))
    assert type(coerce(x[0])) is np.ndarray


def test_a_library_that_asks_before_it_writes_makes_its_own_copy():
    x = nf.asarray(MATRIX[0])
    shuffled = [np.random.default_rng(1).permutation(values) for values in (x, MATRIX[0])]
    np.testing.assert_array_equal(*shuffled)
    assert_same(x, MATRIX[0])
    assert not np.may_share_memory(x, MATRIX)
