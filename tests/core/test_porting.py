"""What ported programs do beside arithmetic: labels, records, dates, rare methods and other libraries' generators."""

import ctypes
import inspect
import pickle
from collections import namedtuple

import numpy as np
import pytest
import scipy.stats
from oracle import agree, assert_same

import ndfuse as nf
from ndfuse._numpy.calls.gated import gated

LABELS = np.array(["b", "a", "b"])
DATES = np.array(["2020-03-01", "2020-02-01"], "datetime64[D]")

FOREIGN_RESULTS = {
    "text": lambda xp, x: xp.array(["a", "bc"]),
    "records": lambda xp, x: xp.zeros(3, dtype=[("x", float)]),
    "record of scalars": lambda xp, x: xp.array([(x[1], 2)], dtype=[("a", "f8"), ("b", "i4")]),
    "huge integers": lambda xp, x: xp.array([2**70, 1]),
    "unique": lambda xp, x: xp.unique(LABELS),
    "astype": lambda xp, x: x.astype(str),
    "astype of a scalar": lambda xp, x: x.sum().astype(str),
    "where": lambda xp, x: xp.where(x > 0, "yes", "no"),
    "fromiter": lambda xp, x: xp.fromiter((letter for letter in "abc"), "U1"),
    "range of dates": lambda xp, x: xp.arange(DATES[1], DATES[0]),
    "operator": lambda xp, x: x.astype(int) * np.timedelta64(1, "D"),
    "ufunc with a dtype": lambda xp, x: xp.add(x, x, dtype=object),
    "ufunc method": lambda xp, x: xp.maximum.accumulate(DATES),
    "columns": lambda xp, x: xp.c_[LABELS, LABELS],
    "limits": lambda xp, x: xp.finfo(np.longdouble).eps,
    "by a mask": lambda xp, x: LABELS[x > 0],
    "by positions": lambda xp, x: LABELS[xp.argsort(-x)],
    "by a scalar": lambda xp, x: list(LABELS)[x.argmax()],
}


@pytest.mark.parametrize("program", FOREIGN_RESULTS.values(), ids=FOREIGN_RESULTS)
def test_a_dtype_that_we_lack_gives_numpys_own_result(any_mode, program):
    got, want = program(nf, nf.arange(3.0)), program(np, np.arange(3.0))
    assert type(got) is type(want)
    np.testing.assert_array_equal(got, want, strict=True)


def test_numbers_that_come_from_labels_are_our_arrays(any_mode):
    with nf.profile() as profile:
        got = nf.equal(LABELS, "b"), nf.unique(LABELS, return_inverse=True)[1], nf.argsort(DATES)
    assert_same(got, (LABELS == "b", np.array([1, 0, 1]), np.array([1, 0])))
    assert profile.host_calls["equal"] == 1


def test_a_function_that_numpy_lacks_refuses_text():
    with pytest.raises(nf.Error, match="not supported"):
        nf.sort_by_key(LABELS, LABELS)


@pytest.mark.parametrize("function", [nf.zeros, nf.concat, nf.linalg.matmul, nf.fft.rfft, nf.special.erf])
def test_public_functions_keep_their_signature_docstring_and_name(function):
    assert pickle.loads(pickle.dumps(function)) is function
    assert function.__doc__
    assert not {"args", "kwargs"} & set(inspect.signature(function).parameters)


def test_like_is_accepted_and_other_keywords_are_not():
    assert_same(nf.ones(2, like=nf.zeros(1)), np.ones(2))
    with pytest.raises(TypeError, match="unlike"):
        nf.ones(2, like=None, unlike=1)


def test_a_view_as_records_or_a_matrix_writes_through(any_mode):
    def program(xp, x):
        before = x + 0
        x.view([("a", "f8"), ("b", "f8")])["b"] = 7
        x.view(np.recarray)[0, 0] = 9
        return before, x

    agree(program, np.arange(6.0).reshape(3, 2))


def test_a_view_as_a_subclass_has_its_methods(any_mode):
    def program(xp, x):
        class Mirrored(xp.ndarray):
            def __array_finalize__(self, source):
                self.unit = "m"

            def __setitem__(self, key, value):
                super().__setitem__(key, value)
                super().__setitem__(key[::-1], value)

        mirrored = x.view(Mirrored)
        mirrored[0, 1] = 5
        return x, mirrored.unit

    agree(program, np.zeros((2, 2)))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 2), (2, 2), (3, 4), 0])
def test_resize_in_place(any_mode, order, shape):
    def program(xp, x):
        x = x.copy(order)
        x.resize(shape, refcheck=False)
        return x

    agree(program, np.arange(6.0).reshape(2, 3))


@pytest.mark.parametrize("key", [slice(None, None, 2), slice(1, None)])
def test_a_view_cannot_grow(key):
    with pytest.raises(ValueError, match="resize"):
        nf.arange(6)[key].resize(9)


def test_methods_on_bytes(any_mode):
    x, want = nf.arange(3, dtype="int32"), np.arange(3, dtype="int32")
    assert bytes(x.data) == want.tobytes()
    assert_same((x.byteswap(), x), (want.byteswap(), want))
    assert x.byteswap(inplace=True) is x
    assert_same(x, want.byteswap())
    np.testing.assert_array_equal(pickle.loads(x.dumps()), want.byteswap())


def test_c_code_can_write_through_ctypes(any_mode):
    x = nf.arange(3.0)
    before = x * 2
    x.ctypes.data_as(ctypes.POINTER(ctypes.c_double))[1] = 8
    assert (x.tolist(), before.tolist()) == ([0, 8, 2], [0, 2, 4])


def test_a_named_tuple_from_numpy_holds_our_arrays():
    Pair = namedtuple("Pair", "low high")
    extremes = gated(lambda x: Pair(x.min(), x.max()))(lambda x: None)
    with nf.config.override(eager_below=100):
        assert_same(extremes(nf.arange(3)).high, np.int64(2))


def test_scipy_draws_from_our_generator_as_from_numpys():
    def program(xp):
        rng = xp.random.default_rng(5)
        return scipy.stats.bootstrap((np.arange(9.0),), np.mean, n_resamples=20, rng=rng).standard_error, rng.random()

    with nf.config.override(random="numpy"):
        assert program(nf) == program(np)


@pytest.mark.parametrize("seed", [3, 2**70])
def test_the_global_seed_makes_scipy_repeat(seed):
    def draw():
        nf.random.seed(seed)
        return scipy.stats.norm.rvs()

    assert draw() == draw()


@pytest.mark.parametrize(
    "derive",
    [
        lambda xp, x: x[1:],
        lambda xp, x: x[[1, 0]],
        lambda xp, x: x[x > 2],
        lambda xp, x: next(iter(x)),
        lambda xp, x: x.T.reshape(-1).copy(),
        lambda xp, x: x.view("int64"),
        lambda xp, x: x.sum(0).astype("float32"),
        lambda xp, x: xp.ones(2) - x * 2,
        lambda xp, x: x.__iadd__(1),
        lambda xp, x: xp.divmod(x, 2)[1],
        lambda xp, x: xp.sqrt(x),
        lambda xp, x: xp.sqrt(x, out=xp.zeros(x.shape)),
        lambda xp, x: xp.sqrt(x, subok=False),
        lambda xp, x: xp.asanyarray(x, "float32"),
        lambda xp, x: xp.asarray(x),
        lambda xp, x: x.view(xp.ndarray),
    ],
)
def test_slices_and_results_of_a_subclass_keep_its_class_where_numpys_do(any_mode, derive):
    def program(xp, x):
        class Length(xp.ndarray):
            def __array_finalize__(self, source):
                self.unit = getattr(source, "unit", None)

            def __getitem__(self, key):
                return super().__getitem__(key)

        length = x.view(Length)
        length.unit = "m"
        result = derive(xp, length)
        result[0] = 7
        return x, xp.asarray(result), isinstance(result, Length), getattr(result, "unit", "none")

    agree(program, np.arange(6.0).reshape(3, 2))
