"""Corners where the installed NumPy is the judge, whether it gives a value or raises. Many come from its own tests."""

import warnings

import numpy as np
import pytest
from numpy_calls import SMALL, Operands, calls_of, in_library, shared_names
from oracle import assert_same

import ndfuse as nf
from ndfuse._numpy.calls.subclass_results import SOURCES

pytestmark = pytest.mark.usefixtures("any_mode")


def written(function, x, *args):
    function(x, *args)
    return x


def outcome(xp, line):
    """The value and the deprecation warnings, or the class of NumPy's that the error belongs to."""
    names = globals() | {"xp": xp, "u": xp.arange(1, 3, dtype="uint8"), "m": xp.arange(6.0).reshape(2, 3)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", DeprecationWarning)
        try:
            return eval(line, names), bool(caught)
        except (IndexError, OverflowError, RuntimeError, TypeError, ValueError) as error:
            return error, None


LINES = """
    xp.where([True, False], u, -1)
    xp.choose([0, 1], [u, -1])
    xp.select([u > 1], [u], -1)
    xp.concatenate([u, -1], axis=None)
    written(xp.add.at, u, [0], -1)
    written(xp.maximum.at, u, [0], 300)
    written(xp.floor_divide.at, u, [0], 256)
    written(xp.less.at, u, [0], 256)
    written(xp.add.at, xp.full(2, -1, "float32"), [0], 1 + 1e-10)
    written(xp.add.at, u, [0, 0], [1, 2])
    xp.add.outer(u, 1)
    xp.multiply.outer(2.0, m.astype("float32"))
    xp.vecdot(m[0], m[1], out=xp.zeros(4))
    xp.vecdot(m, m, out=xp.zeros((3, 2)))
    xp.vecdot(m, m, out=xp.zeros((3, 2, 1)), keepdims=True)
    xp.vecdot(m, m, out=xp.zeros((2, 2)), keepdims=True)
    xp.matmul(m, m.T, out=xp.zeros((3, 2, 2)))
    xp.matmul(m[:1], m.T, out=xp.zeros((2, 2)))
    xp.matvec(m, m[0], out=xp.zeros((3, 2)))
    xp.array(m, order=1)
    xp.asarray(m, order=1)
    xp.zeros((2, 2), order=1)
    xp.add(m, m, order=1)
    xp.ravel(m, order=1)
    xp.reshape(m, (True, -1))
    xp.stack(row for row in m)
    xp.hstack(row for row in m)
    xp.concatenate(row for row in m)
    xp.concatenate([m, m], casting="same_value")
    xp.einsum("a,a,a->a", u, u, u, optimize=["einsum_path", (0, 1)])
    xp.correlate(u, u, mode=None)
    xp.fft.fft(m, out=xp.zeros(5))
    xp.fft.fftn(m, s=(2, 2)).real.round()
    xp.fft.fftn(m, s=(2, None), axes=(0, 1)).shape
    xp.pad(m, 0, "minimum", stat_length=0)
    xp.astype([1, 2], float)
    xp.astype(m, int)
    m.device == "cpu", m.device != "cpu", m.device in {"cpu"}, m.device == "cuda"
    u.sum().bit_count(), float.fromhex((m[0, 1] / 3).hex())
    xp.isin(m, m, kind="table")
    xp.isin(u, xp.array([-1, 2**63 - 1]), kind="table")
    xp.isin(u, [-1, 2], kind="table")
    xp.insert(m, xp.array([]), [])
    xp.digitize(u, [1, 2 + 1j])
    xp.percentile(m, 50, out=xp.zeros(1))
    xp.quantile(u, 0.5, method="inverted_cdf", weights=[1.7e308, 1.7e308])
    xp.histogramdd(m, bins=[1, 0.99, 1])
    xp.cov(m, fweights=m)
    xp.nanmean(m, 1, out=xp.zeros(2, int))
    float(xp.nanmin(xp.array([1.0, xp.nan, 4.0, xp.nan], object)))
    xp.unravel_index([], (2, 3))
    xp.unravel_index([0], ())
    xp.ravel_multi_index(([], []), (2, 3))
    xp.ravel_multi_index(([1], [1]), (2**62 - 1, 2))
    xp.ravel_multi_index(([1], [1]), (2**62, 4))
    xp.ix_(xp.array([], "float32"))
    str(xp.mgrid[0 : xp.longdouble(1) : 3j].dtype)
    xp.can_cast("i4", None)
    xp.promote_types(*[xp.dtype("f4", metadata={1: 1})] * 2).metadata
    xp.iscomplexobj(type("Duck", (), {"dtype": xp.dtype(complex)})())
    type(xp.imag(1 + 2j))
    xp.ones(1)[(True,) * 64]
    xp.ndarray((2,), "uint8", b"abc", 1)
    written(lambda x: xp.ndarray((2,), float, x.data, 8, (16,)).fill(9), m)
    xp.apply_along_axis(lambda row: xp.ma.masked_less(row, 2), 1, m).mask.tolist()
"""
FLAT_LINES = """
    m.flat[None]
    m.flat[1, 2]
    m.flat[True]
    m.flat[False]
    m.flat[[True] * 6]
    m.flat[[1.0, 2.0]]
    written(lambda x: x.flat.__setitem__((), 1), m)
    written(lambda x: x.flat.__setitem__(True, 9), m)
"""
HAS_NEW_FLAT = np.lib.NumpyVersion(np.__version__) >= "2.4.0"


@pytest.mark.parametrize("line", list(filter(None, map(str.strip, (LINES + FLAT_LINES * HAS_NEW_FLAT).splitlines()))))
def test_a_line_ends_as_it_does_in_numpy(line):
    if "m.device" in line and nf.config.device != "cpu":
        pytest.skip("NumPy has only the CPU")
    (got, we_warn), (want, numpy_warns) = outcome(nf, line), outcome(np, line)
    if isinstance(want, Exception):
        assert isinstance(got, type(want)), (got, want)
    else:
        assert we_warn == numpy_warns, got
        assert_same(got, want)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
@pytest.mark.parametrize(
    "program",
    [
        lambda xp, x: xp.tile(x, 1),
        lambda xp, x: xp.tile(x, (1, 2)),
        lambda xp, x: xp.take(x, [1, 2], 2),
        lambda xp, x: xp.take(x, xp.zeros((3, 4), int).T),
        lambda xp, x: xp.compress([True, True], x, 1),
        lambda xp, x: xp.argwhere(x),
        lambda xp, x: xp.delete(x, 1, 1),
        lambda xp, x: xp.delete(x, slice(1, 9, 2), 2),
        lambda xp, x: xp.insert(x, [1, 3], 0, 1),
        lambda xp, x: xp.einsum("ijk,lk->ijl", x, x[:, 0], order="A"),
        lambda xp, x: xp.einsum("ijk,ijk->ijk", x, x, order="a"),
    ],
)
def test_order_in_memory(program, axes):
    got, want = (program(xp, xp.ones((30, 30, 30)).transpose(axes)) for xp in (nf, np))
    assert got.strides == want.strides


def classes(result):
    if isinstance(result, list | tuple):
        return list(map(classes, result))
    return type(result).__name__ == "Own", np.shape(result)


@pytest.mark.parametrize("name", sorted(SOURCES.keys() & shared_names()))
def test_a_subclass_is_kept_as_numpy_keeps_it(name):
    def result(xp):
        class Own(xp.ndarray):
            pass

        operands = Operands(SMALL, lambda values: xp.asarray(values).view(Own), xp.asarray)
        return classes(calls_of(name)[0](in_library(xp, name), operands))

    with warnings.catch_warnings(action="ignore"):
        assert result(nf) == result(np)


def test_functions_call_the_methods_that_a_subclass_replaces():
    def program(xp):
        class Doubling(xp.ndarray):
            def mean(self, *args, **kwargs):
                return 2 * super().mean(*args, **kwargs)

        x = Doubling((2, 4))
        x[...] = xp.arange(8.0).reshape(2, 4) ** 2
        x[1, 1] = xp.nan
        found = xp.mean(x, axis=1), xp.median(x[0]), xp.median(x, 0), xp.median(x[:, 1:], 1, keepdims=True)
        return [(type(y).__name__, repr(y.tolist())) for y in found]

    assert program(nf) == program(np)
