"""NumPy's names that run on the host."""

import importlib
import pickle

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf
from ndfuse._numpy.calls.host import call_on_host

POINTS = np.array([0.0, 1.0, 2.0, 4.0])


def test_every_public_numpy_name_is_there():
    names = {name for name in np.__all__ if not name.startswith("_")} - {"core", "f2py", "test"}
    assert [name for name in names if not hasattr(nf, name)] == []
    assert names <= set(nf.__all__) <= set(dir(nf))


def test_a_star_import_hides_no_more_of_python_than_numpy_does():
    scope = {}
    exec("from ndfuse import *", scope)
    assert scope.keys().isdisjoint({"signal", "sparse", "image", "nn", "distributed"})
    assert (scope["sum"], scope["polyfit"], scope["random"]) == (nf.sum, nf.polyfit, nf.random)
    assert not {"eval", "io"} & set(scope)


def test_unknown_and_private_names_are_missing():
    for module, name in ((nf, "polyfat"), (nf, "_NoValue"), (nf.ma, "nothing")):
        with pytest.raises(AttributeError, match=f"'{module.__name__}' has no attribute '{name}'"):
            getattr(module, name)
    for name in ("ndfuse.nothing", "ndfuse.polyfit", "ndfuse.ma.nothing", "ndfuse.lib._format_impl"):
        with pytest.raises(ModuleNotFoundError, match=name):
            importlib.import_module(name)


def test_submodules_can_be_imported():
    import ndfuse.lib.recfunctions
    import ndfuse.ma
    from ndfuse.polynomial.legendre import leggauss
    from ndfuse.testing import assert_array_equal
    from ndfuse.typing import NDArray

    from ndfuse.lib.stride_tricks import sliding_window_view

    assert ndfuse.ma.masked is np.ma.masked
    assert ndfuse.lib.recfunctions.unstructured_to_structured(nf.ones((2, 2))).dtype.names == ("f0", "f1")
    assert sliding_window_view is nf.sliding_window_view
    assert NDArray[nf.float64] == np.typing.NDArray[np.float64]
    assert_same(leggauss(3), np.polynomial.legendre.leggauss(3))
    assert_same(nf.emath.sqrt(-POINTS), np.emath.sqrt(-POINTS))
    with pytest.raises(AssertionError, match="Mismatched elements: 1 / 4"):
        assert_array_equal(nf.asarray(POINTS), nf.arange(4.0))


def test_classes_and_constants_are_numpys_own():
    assert (nf.poly1d, nf.datetime64, nf.exceptions.AxisError) == (np.poly1d, np.datetime64, np.exceptions.AxisError)
    assert nf.typecodes is np.typecodes


@pytest.mark.parametrize("xp", [nf, np])
def test_a_function_runs_on_the_host_and_is_counted(any_mode, xp):
    x = nf.asarray(POINTS)
    with nf.profile() as profile:
        got = xp.polyfit(x, y=x * x, deg=1, full=True)
    assert_same(got, np.polyfit(POINTS, POINTS**2, 1, full=True))
    assert (profile.host_calls, profile.transfers) == ({"polyfit": 1}, 1)


@pytest.mark.cpu_only
def test_other_dtypes_and_subclasses_stay_numpys():
    x = nf.asarray(POINTS)
    assert nf.char.mod("%d", x).tolist() == ["0", "1", "2", "4"]
    masked = nf.ma.masked_array(x, x > 2)
    assert isinstance(masked, nf.ma.masked_array)
    assert nf.ma.mean(masked) == 1
    masked[0], x[1] = 7, 8
    assert x.tolist()[:2] == masked.tolist()[:2] == [7, 8]


def test_text_and_npy_files_round_trip(tmp_path):
    nf.savetxt(tmp_path / "a.txt", nf.asarray(POINTS) + 1)
    nf.save(tmp_path / "a.npy", nf.asarray(POINTS) + 1)
    assert_same([nf.loadtxt(tmp_path / "a.txt"), nf.load(tmp_path / "a.npy")], [POINTS + 1] * 2)


def test_print_options_take_effect():
    with nf.printoptions():
        nf.set_printoptions(precision=2)
        assert str(nf.asarray([1 / 3])) == "[0.33]"
    assert str(nf.asarray([1 / 3])) == "[0.33333333]"


def test_vectorize_and_nditer(any_mode):
    x = nf.asarray(POINTS)
    assert_same(nf.vectorize(lambda v: v if v > 1 else -1.0)(x), np.where(POINTS > 1, POINTS, -1))
    assert [float(v) for v in nf.nditer(x)] == POINTS.tolist()
    before = x + 0
    with nf.nditer(x, op_flags=["readwrite"]) as elements:
        for element in elements:
            element[...] *= 2
    assert_same([x, before], [POINTS * 2, POINTS])


def test_a_host_function_can_be_pickled():
    assert_same(pickle.loads(pickle.dumps(nf.polyder))(POINTS), np.polyder(POINTS))


def test_nested_arguments_are_converted():
    seen = []
    x = nf.asarray(POINTS)
    call_on_host(lambda a, b: seen.extend([a[0][0], b["k"][0], b["k"][1]]), "f", ([(x,)],), {"b": {"k": [x, x[1]]}})
    assert [type(value) for value in seen] == [np.ndarray, np.ndarray, np.float64]
    assert seen[0] is seen[1]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("pairs", [2, 5000])
def test_a_change_is_written_back_through_a_view_even_if_the_call_fails(any_mode, dtype, pairs):
    def negate_and_fail(a):
        np.negative(a, out=a)
        raise RuntimeError

    x = nf.zeros(2 * pairs, dtype)
    before = x.copy()
    with pytest.raises(RuntimeError):
        call_on_host(negate_and_fail, "f", (x[::2],), {})
    assert np.signbit(np.asarray(x).real).tolist() == [True, False] * pairs
    assert not np.signbit(np.asarray(before).real).any()


def test_an_unchanged_argument_is_not_written_back():
    x = nf.asarray([np.nan, 1.0])
    call_on_host(lambda whole, part: part.fill(5), "f", (x, x[1:]), {})
    call_on_host(lambda part, whole: part.fill(6), "f", (x[1:], x), {})
    assert_same(x, np.array([np.nan, 6.0]))


def test_a_view_of_a_numpy_argument_writes_through():
    x, foreign = nf.arange(5000.0), np.arange(5000.0)
    ours, theirs = call_on_host(lambda a, b: (a[1:], b[1:]), "f", (x, foreign), {})
    ours[0] = theirs[0] = -1
    assert (x[1], foreign[1]) == (1, -1)


def test_a_read_only_argument_stays_read_only():
    with pytest.raises(ValueError, match="read-only"):
        call_on_host(lambda a: a.fill(0), "f", (nf.broadcast_to(nf.ones(3), (2, 3)),), {})


@pytest.mark.filterwarnings("error")
def test_floating_point_errors_follow_errstate():
    zero = nf.zeros(1)
    assert nf.emath.log(zero)[0] == -np.inf
    with nf.errstate(divide="raise"), pytest.raises(FloatingPointError):
        nf.emath.log(zero)


def test_vectorize_is_a_class_whose_attributes_take_effect():
    class Halving(nf.vectorize):
        pass

    halve = Halving(lambda n, by=2: n / by[0] if n else 0)
    halve.otypes = "f"
    halve.excluded.add("by")
    assert isinstance(halve, nf.vectorize)
    assert_same(halve(nf.arange(3), by=[2, 9, 9, 9]), np.float32([0, 0.5, 1]))
    assert_same(nf.vectorize(otypes=[float])(abs)(nf.arange(2)), np.array([0.0, 1]))


def test_a_masked_array_can_be_subclassed_by_our_name():
    class Readings(nf.ma.masked_array):
        pass

    assert issubclass(Readings, nf.ma.masked_array)
    assert Readings([1, 2], mask=[0, 1]).sum() == 1


def test_what_does_not_bind_as_a_method_in_numpy_does_not_here():
    names = [name for name in np.__all__ if name not in ("core", "f2py", "test") and callable(getattr(np, name))]
    theirs, ours = (type("Backend", (), {name: getattr(xp, name) for name in names})() for xp in (np, nf))
    unbound = [name for name in names if getattr(theirs, name) is getattr(np, name)]
    assert {"array", "zeros", "arange", "matmul", "add"} <= set(unbound)
    assert [name for name in unbound if getattr(ours, name) is not getattr(nf, name)] == []
    assert pickle.loads(pickle.dumps([nf.asarray, nf.zeros])) == [nf.asarray, nf.zeros]


def test_flags_compare_by_value():
    x = nf.ones((2, 3))
    assert x.flags == nf.zeros((4, 5)).flags == np.ones((2, 2)).flags
    assert x.flags != x.T.flags
