"""Ufuncs as callables: their loops, keywords and methods."""

import itertools
import pickle

import numpy as np
import pytest
from oracle import agree
from refusal import assert_refused

import ndfuse as nf

NOT_ELEMENTWISE = {"isnat", "matmul", "matvec", "vecdot", "vecmat"}
NAMES = sorted(name for name in np.__all__ if isinstance(vars(np).get(name), np.ufunc) and name not in NOT_ELEMENTWISE)
DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64", "complex64"]
SPECIAL = np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3.75, 1e-7, 1e-42, -1e-310, 65504, np.inf, -np.inf, np.nan])


def outcome(function, operands):
    try:
        with np.errstate(all="ignore"):
            results = function(*operands)
    except TypeError:
        return TypeError
    return [(part.shape, part.dtype) for part in (results if isinstance(results, tuple) else [results])]


@pytest.mark.usefixtures("any_mode")
@pytest.mark.parametrize("name", NAMES)
def test_every_ufunc_has_numpys_loops(name):
    arrays = [np.ones(2, dtype) for dtype in DTYPES]
    samples = [(x, nf.asarray(x)) for x in arrays] + [(x, x) for x in (True, 1, 1.0, 1j, np.float32(1))]
    for pairs in itertools.product(samples, repeat=getattr(np, name).nin):
        theirs, ours = zip(*pairs, strict=True)
        assert outcome(getattr(nf, name), ours) == outcome(getattr(np, name), theirs), theirs


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_composed_ufuncs_at_special_values(dtype):
    def program(xp, x):
        y = x[:, None]
        unary = [f(x) for f in (xp.spacing, xp.frexp, xp.modf, xp.fabs, xp.deg2rad, xp.degrees)]
        # Between two zeros NumPy's float16 alone gives the first, where the standard wants the second.
        stepped = xp.where(x == y, 1, xp.nextafter(x, y))
        return unary, stepped, xp.heaviside(x, y), xp.divmod(x, y)

    with np.errstate(all="ignore"):
        agree(program, SPECIAL.astype(dtype))


def test_nextafter_between_zeros_gives_the_second():
    agree(lambda xp, x: xp.nextafter(x, x[::-1]), np.array([0.0, -0.0]))


def test_lcm_and_float_power():
    agree(lambda xp, x: xp.lcm(x, x[:, None]), np.array([0, 4, -6, 127, -128], "int8"))
    agree(lambda xp, x: xp.float_power(x, -x), np.arange(5), exact=False)


@pytest.mark.usefixtures("any_mode")
def test_out_where_dtype_and_casting(rng):
    def program(xp, x):
        whole, kept, first, second = xp.zeros(6, "int64"), x * 2, xp.zeros(6), xp.zeros(6)
        assert xp.add(x, 10, out=whole, casting="unsafe") is whole
        assert xp.negative(x, kept, where=x > 0) is kept
        xp.multiply(x, 9, out=whole, where=[1, 0, 0, 1, 0, 0], casting="unsafe")
        assert xp.modf(x, first, second)[1] is second
        fraction, _ = xp.modf(x * 3, out=(None, first))
        return whole, kept, first, second, fraction, xp.add(x, x, dtype="float32"), xp.add(1, 2, dtype="uint8")

    agree(program, rng.normal(size=6))


@pytest.mark.usefixtures("any_mode")
def test_results_without_axes_are_scalars_unless_asked():
    for result in (nf.add(1, 2), nf.sign(1j), nf.heaviside(nf.asarray(1.0), 0), *nf.frexp(3.0)):
        assert hash(result) == hash(result.item())
    assert type(nf.add(1, 2, out=...)) is type(nf.where(True, 1, 2)) is nf.Array


@pytest.mark.usefixtures("any_mode")
@pytest.mark.parametrize("name", ["add", "subtract", "fmax", "logical_and", "gcd", "lcm"])
def test_reduce_and_accumulate(rng, name):
    def program(xp, x):
        f = getattr(xp, name)
        masked = f.reduce(x, 1, initial=1, where=x > 2)
        return f.reduce(x), f.reduce(x, -1, keepdims=True, initial=3), masked, f.accumulate(x, 1), f.reduce(x[0])

    agree(program, rng.integers(-9, 9, (3, 4), dtype="int32"))


@pytest.mark.usefixtures("any_mode")
def test_reduce_starts_from_the_identity_and_spans_axes(rng):
    def program(xp, x):
        return xp.hypot.reduce(x[:1]), xp.logaddexp.reduce(x, None), xp.hypot.reduce(x[:0]), xp.divide.reduce(x, 1)

    agree(program, rng.normal(size=(3, 4)), exact=False)


@pytest.mark.usefixtures("any_mode")
def test_reduceat_and_outer(rng):
    def program(xp, x):
        starts = [0, 4, 1, 1, 5]
        folds = [f.reduceat(x, starts, 1) for f in (xp.add, xp.maximum, xp.logical_or, xp.lcm)]
        return folds, xp.add.reduceat(x.T, starts), xp.subtract.outer(x, x[0]), xp.divmod.outer(x[0], [2, 3])

    agree(program, rng.integers(-9, 9, (2, 8)))


@pytest.mark.parametrize("starts", [[0, 50_000], [0, 1, 2, 3, 4, 5]], ids=["even", "uneven"])
def test_reduceat_keeps_the_digits_of_long_float32_sums(starts):
    agree(lambda xp, x: xp.add.reduceat(x, starts), np.full(100_000, 0.1, "float32"), exact=False)


@pytest.mark.usefixtures("any_mode")
def test_at_applies_once_for_each_mention(rng):
    def program(xp, x):
        rows = [0, 2, 0, 0, -1]
        xp.add.at(x, (rows, [1, 1, 1, 2, 3]), 5)
        xp.maximum.at(x[:, ::-1], rows, xp.arange(4))
        xp.negative.at(x, rows)
        xp.add.at(x, (rows, 0), -0.5)
        xp.lcm.at(x[1], [3, 3], [4, 6])
        return x

    agree(program, rng.integers(1, 9, (3, 4)))


@pytest.mark.parametrize("name", ["add", "subtract"])
@pytest.mark.parametrize("length", [3, 40_000])
def test_at_rounds_no_term_before_adding_it(any_mode, name, length):
    def program(xp, terms):
        x = xp.full((2, length), -1 if name == "add" else 1, "float32")
        getattr(xp, name).at(x[0], xp.arange(length), terms)
        getattr(xp, name).at(x, (1, [0, 2]), 1 + 1e-10)
        return x

    agree(program, 1 + np.linspace(1e-10, 1e-9, length))


def test_ufuncs_pickle_by_name():
    assert pickle.loads(pickle.dumps(nf.hypot)) is nf.hypot


@pytest.mark.usefixtures("any_mode")
@pytest.mark.parametrize(
    ("error", "program"),
    [
        (TypeError, lambda xp, x: xp.add(x)),
        (TypeError, lambda xp, x: xp.add(x, 0.5, out=x)),
        (TypeError, lambda xp, x: xp.add(x, 0.5, casting="no")),
        (TypeError, lambda xp, x: xp.add(x, x, out=x, where=x)),
        (TypeError, lambda xp, x: xp.modf(x, out=x * 1.0)),
        (ValueError, lambda xp, x: xp.add(x, x, out=x[0])),
        (ValueError, lambda xp, x: xp.heaviside(x, x.T)),
        (ValueError, lambda xp, x: xp.power(x, -1)),
        (OverflowError, lambda xp, x: xp.add(x.astype("uint8"), -1)),
        (ValueError, lambda xp, x: xp.sqrt.reduce(x)),
        (ValueError, lambda xp, x: xp.subtract.reduce(x, None)),
        (ValueError, lambda xp, x: xp.subtract.reduce(x[:0])),
        (ValueError, lambda xp, x: xp.maximum.reduce(x, where=x > 0)),
        (TypeError, lambda xp, x: xp.bitwise_or.reduce(x * 0.5)),
        (TypeError, lambda xp, x: xp.add.accumulate(x[0, 0])),
        (ValueError, lambda xp, x: xp.add.accumulate(x, None)),
        (IndexError, lambda xp, x: xp.add.reduceat(x, [0, 2])),
        (ValueError, lambda xp, x: xp.sqrt.outer(x, x)),
        (ValueError, lambda xp, x: xp.add.at(x, [0])),
        (IndexError, lambda xp, x: xp.add.at(x, [2], 1)),
        (IndexError, lambda xp, x: xp.negative.at(x, [2])),
    ],
)
def test_bad_input(error, program):
    assert_refused(error, program, np.arange(6).reshape(2, 3))


def test_equivalent_casting_takes_a_python_number_only_in_its_own_dtype():
    assert nf.add(nf.asarray([3.0]), 4.0, casting="equiv").tolist() == [7.0]
    assert nf.add(nf.asarray([3]), 4, casting="equiv").tolist() == [7]
    assert nf.equal(nf.ones(1, "int8"), 1, casting="equiv").tolist() == [True]
    assert nf.logical_and(nf.ones(1), 3, casting="equiv").tolist() == [True]
    with pytest.raises(TypeError, match="equiv"):
        nf.add(nf.ones(2, "float32"), 4.0, casting="equiv")
    with pytest.raises(TypeError):
        nf.add(3.0, 4.0, dtype="float32", casting="equiv")
