"""Masked arrays, pandas' and xarray's objects and matrices get from our functions what NumPy's give them."""

import collections
import operator

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
import threadpoolctl
import torch
import xarray as xr
from numpy_calls import LARGE, SMALL, Operands, calls_of, in_library, shared_names
from oracle import assert_same

import ndfuse as nf

pytestmark = pytest.mark.filterwarnings("ignore")


def masked(a):
    return np.ma.array(a, mask=np.arange(a.size).reshape(a.shape) % 7 == 1)


def pandas(a):
    """A Series has a gap. The labels run backwards, so that pairing by position gives other values."""
    if a.ndim == 2:
        return pd.DataFrame(a, index=range(len(a))[::-1])
    if a.dtype.kind == "f":
        a[1] = np.nan
    return pd.Series(a, index=range(len(a))[::-1])


def labelled(a):
    return xr.DataArray(a, dims=("lat", "lon", "height")[: a.ndim])


KINDS = [masked, pandas, labelled, np.matrix]


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On matrices this small, LAPACK's threads mostly wait for each other."""
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def default_settings():
    with nf.config.override(eager_below=32768):
        yield


def assert_like(got, want):
    """Ours may stand for a plain array or scalar. Anything else has NumPy's class, mask and labels."""
    if isinstance(got, nf.Array):
        assert type(want) is np.ndarray or isinstance(want, np.generic)
        got = np.asarray(got)
    else:
        assert type(got) is type(want)
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_like(*pair)
    elif isinstance(want, pd.Series | pd.DataFrame | pd.Index):
        assert got.equals(want)
    elif isinstance(want, xr.DataArray):
        assert got.dims == want.dims
        assert_like(got.data, want.data)
    elif isinstance(want, np.ndarray | np.generic):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if isinstance(want, np.ma.MaskedArray):
            assert np.array_equal(np.ma.getmaskarray(got), np.ma.getmaskarray(want))
            if want.mask.shape == want.shape:  # NumPy leaves garbage under some masks, and gives `vecdot` a wrong one
                got, want = got.compressed(), want.compressed()
        got, want = np.asarray(got), np.asarray(want)
        if got.tobytes() != want.tobytes():
            np.testing.assert_array_equal(got, want)
    elif scipy.sparse.issparse(want):
        assert_like(got.toarray(), want.toarray())
    else:
        assert got == want or got != got


def agrees(call, ours, theirs, wrap, side):
    """Check one call, and what it did to its arguments. False if NumPy refuses it, as we then must."""
    given, reference = Operands(side, wrap, nf.asarray), Operands(side, wrap, np.asarray)
    try:
        want = call(theirs, reference)
    except MemoryError:
        raise
    except Exception as error:
        with pytest.raises(type(error)):
            call(ours, given)
        return False
    assert_like(call(ours, given), want)
    assert_like(given.made, reference.made)
    return True


@pytest.mark.parametrize("name", [name for name in shared_names() if name not in ("asarray", "from_dlpack")])
def test_every_function_gives_what_numpy_gives(name):
    ours, theirs = in_library(nf, name), in_library(np, name)
    kinds = KINDS[:-1] if name == "dstack" else KINDS  # on matrices, NumPy's writes outside its result
    for side in SMALL, LARGE:
        answered = {wrap for wrap in kinds for call in calls_of(name) if agrees(call, ours, theirs, wrap, side)}
        assert len(answered) >= 2  # NumPy refuses some kinds: a matrix cannot be a vector, nor a DataFrame a cube


OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905


@pytest.mark.parametrize("name", [*OPERATORS, "eq", "ne", "lt", "le", "gt", "ge"])
def test_operators(name):
    apply, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__", None)
    calls = [
        lambda f, o: apply(o.pi.reshape(o.side, -1), o.im),
        lambda f, o: apply(o.i, o.pi),
        lambda f, o: apply(o.im, o.pi.reshape(o.side, -1)),
        lambda f, o: apply(o.pi[1], o.i),
        lambda f, o: in_place and in_place(o.pi.reshape(o.side, -1), o.im),
        lambda f, o: in_place and in_place(o.pm, o.m),
    ]
    answers = 0
    for side in SMALL, LARGE:
        for wrap in KINDS:
            answers += sum(agrees(call, nf, np, wrap, side) for call in calls)
    assert answers >= 10


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, o: xp.add.reduce(o.v),
        lambda xp, o: xp.maximum.accumulate(o.v),
        lambda xp, o: xp.add.reduceat(o.v, [0, 2], axis=-1),
        lambda xp, o: xp.multiply.outer(o.pair, o.few) if o.wrap is not labelled else None,
        lambda xp, o: xp.add.at(o.v, 0, 1),
        lambda xp, o: xp.add.at(o.pv, [0, 0, 1, 2], o.few),
        lambda xp, o: xp.add(o.v, o.v[::-1]),
        lambda xp, o: xp.add(o.pm, 1, out=o.m),
        lambda xp, o: xp.add(o.m, 1, out=o.pm),
        lambda xp, o: xp.add(o.pv, 1, out=o.pv, where=o.b),
        lambda xp, o: xp.divmod(o.pm, 2, out=(o.pm, o.m)),
        lambda xp, o: xp.cumsum(o.pm, 0, out=o.m),
        lambda xp, o: xp.sum(a=o.v),
        lambda xp, o: xp.block([[o.pm, o.m]]),
        lambda xp, o: xp.concatenate(collections.deque([o.pm, o.m])),
        lambda xp, o: xp.r_[o.v, o.v],
        lambda xp, o: xp.c_[o.pm, o.m],
        lambda xp, o: divmod(o.pv, o.v),
        lambda xp, o: operator.isub(o.v, o.pv),
        lambda xp, o: o.pm.dot(o.m),
        lambda xp, o: o.pv.clip(o.v),
        lambda xp, o: o.pv.take(o.i),
        lambda xp, o: o.pv[o.i],
        lambda xp, o: o.pv[o.b],
        lambda xp, o: o.pm.__setitem__(..., o.m),
        lambda xp, o: np.concatenate([o.pm, o.m]),
        lambda xp, o: np.hypot(o.pv, o.v),
    ],
)
@pytest.mark.parametrize("below", [0, 32768])
def test_methods_keywords_and_lists(call, below):
    with nf.config.override(eager_below=below):
        for side in SMALL, LARGE:
            assert sum(agrees(call, nf, np, wrap, side) for wrap in KINDS) >= 2


class Logged(np.lib.mixins.NDArrayOperatorsMixin):
    """It has no elements at all, and answers each call with its name."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc.__name__, method, sorted(options)

    def __array_function__(self, function, types, args, options):
        return function.__name__


def test_an_override_gets_the_call_with_only_the_keywords_given(any_mode):
    x = nf.ones(3)
    assert nf.exp(Logged()) == ("exp", "__call__", [])
    assert nf.add(x, Logged(), dtype="f4") == ("add", "__call__", ["dtype"])
    assert x * Logged() == ("multiply", "__call__", [])
    assert nf.add.reduce(Logged())[:2] == ("add", "reduce")
    assert (nf.stack([x, Logged()]), nf.linalg.inv(Logged()), nf.fft.fft(Logged())) == ("stack", "inv", "fft")


def test_other_classes_keep_their_rules(any_mode):
    class Metres(np.ndarray):
        pass

    assert type(nf.sqrt(np.ones(3).view(Metres))) is Metres
    assert nf.abs(pd.Index([-1, 2])).equals(pd.Index([1, 2]))
    assert_like(nf.arange(2) * pd.Timedelta(1, "D"), np.arange(2) * pd.Timedelta(1, "D"))
    assert nf.sum(pd.array([1, None, 2])) == 3
    assert nf.sqrt(np.ma.masked) is np.ma.masked
    assert nf.polyval([2, 1], np.poly1d([1, 0, 0])) == np.poly1d([2, 0, 1])


def test_tensors_and_mapped_files_are_plain_data(any_mode, tmp_path):
    mapped = np.memmap(tmp_path / "a", float, "w+", shape=3)
    mapped[:] = 2
    assert nf.sum(torch.ones(3)) == 3
    assert nf.grad(lambda w: nf.dot(w * mapped, mapped))(nf.ones(3)).tolist() == [4, 4, 4]


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.mul, operator.matmul, operator.iadd])
def test_dense_with_scipy_sparse(any_mode, kind, apply):
    dense, sparse = np.arange(4.0).reshape(2, 2), kind([[2.0, 0], [1, 3]])
    assert_like(apply(nf.array(dense), sparse), apply(dense.copy(), sparse))
    assert_like(apply(sparse.copy(), nf.array(dense)), apply(sparse.copy(), dense))


@pytest.mark.parametrize("wrap", KINDS)
@pytest.mark.parametrize("door", [nf.asarray, nf.array])
def test_the_door_copies_the_bare_data(any_mode, wrap, door):
    given = wrap(np.ones((2, 2)))
    x = door(given)
    x += 1
    assert (type(x), x.tolist(), np.asarray(given).tolist()) == (nf.Array, [[2, 2]] * 2, [[1, 1]] * 2)


@pytest.mark.parametrize("wrap", KINDS)
@pytest.mark.parametrize("combine", [operator.mul, operator.iadd, nf.multiply, nf.dot, lambda *a: nf.concatenate(a)])
def test_a_derivative_raises_rather_than_pass_through_numpy(any_mode, wrap, combine):
    other = wrap(np.ones((2, 2)))
    with pytest.raises(TypeError, match=f"rules of the {type(other).__name__}"):
        nf.grad(lambda w: nf.sum(combine(w + 0, other)))(nf.ones((2, 2)))


def test_a_derivative_passes_what_came_through_the_door_and_raises_for_what_hides_in_a_wrapper(any_mode):
    column = pd.Series([1.0, np.nan, 3.0])
    slope = nf.grad(lambda w: nf.sum(w * nf.asarray(column.fillna(0))) * nf.mean(column))(nf.ones(3))
    assert slope.tolist() == [2, 0, 6]
    with pytest.raises(TypeError, match="derivative"):
        nf.grad(lambda w: nf.asarray(xr.DataArray(w)).sum())(nf.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        nf.rsqrt,
        nf.special.softmax,
        nf.linalg.lu,
        nf.stats.mean_var,
        nf.nn.functional.relu,
        lambda a: nf.top_k(a, 1),
        lambda a: nf.signal.convolve(a, nf.ones((2, 2))),
        lambda a: nf.image.gaussian_filter(a, 1),
        lambda a: nf.nn.Linear(2, 2, dtype=nf.float64)(a),
        lambda a: nf.nn.LSTM(2, 2, dtype=nf.float64)(a),
        nf.nn.Parameter,
        nf.sparse.csr_array,
        nf.grad(nf.sum),
        nf.vmap(nf.sum),
        lambda a: nf.trace(nf.sum, nf.eye(2))(a),
        lambda a: nf.scan(lambda total, row: (total + row, None), nf.zeros(2), a),
    ],
)
def test_a_function_that_numpy_lacks_refuses_a_mask_that_hides_something(any_mode, function):
    with pytest.raises(TypeError, match="cannot honour a mask"):
        function(masked(np.eye(2)))
    function(np.ma.array(np.eye(2)))


@pytest.mark.parametrize("wrap", KINDS)
def test_special_functions_follow_scipy(any_mode, wrap):
    a, b = (wrap(np.array(values)) for values in ([0.2, 0.4, 0.6], [3.0, 2.0, 1.0]))
    assert_like(nf.special.expit(a), scipy.special.expit(a))
    assert_like(nf.special.xlogy(a, b[::-1]), scipy.special.xlogy(a, b[::-1]))


class Holder:
    """A container in a program whose `np` is ndfuse."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return nf.asarray(self.values, dtype, copy=copy)


def test_an_array_method_may_give_one_of_our_arrays(any_mode):
    holder = Holder(nf.array([1.0, 2.0]))
    assert nf.array([holder, holder], nf.int8).tolist() == [[1, 2]] * 2
    assert (nf.shape(holder), nf.sum(holder), (nf.ones(2) + holder).tolist()) == ((2,), 3, [2, 3])
    assert nf.polyder(holder).tolist() == [1]
    nf.array(holder)[0] = 7
    nf.ravel(holder)[1] = 5
    assert holder.values.tolist() == [1, 5]
    assert nf.grad(lambda w: nf.sum(nf.square(Holder(w))))(nf.ones(2)).tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore:.*converting a masked element")
def test_a_masked_element_becomes_nan_where_it_does_in_numpy(any_mode):
    def program(xp):
        x = xp.ones(3)
        x[0] = x[2:] = np.ma.masked
        return x, xp.array([x[1] + 1, np.ma.masked]), xp.asarray(np.ma.masked)

    assert_same(program(nf), program(np))
