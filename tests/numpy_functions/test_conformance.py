"""What the Array API and docs/numpy.md promise of the namespace as a whole."""

import ctypes
import gc
import inspect
import math
import operator
import pickle
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf
from ndfuse._core import errors

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("name", ["linalg", "fft", "random"])
def test_no_name_of_a_numpy_toolbox_falls_back_to_the_host(name):
    assert set(getattr(np, name).__all__) <= set(vars(getattr(nf, name)))


def test_every_numpy_ufunc_of_numbers_is_one_of_ours():
    names = {name for name in np.__all__ if isinstance(getattr(np, name), np.ufunc)}
    others = {name for name in names if not isinstance(getattr(nf, name), nf.ufunc)}
    assert others == {"isnat", "matmul", "matvec", "vecdot", "vecmat"}


def test_clip_and_where_have_the_standards_parameters():
    low, high = list(inspect.signature(nf.clip).parameters.values())[1:3]
    assert (low.name, high.name) == ("min", "max")
    assert low.kind == high.kind == inspect.Parameter.POSITIONAL_OR_KEYWORD
    assert [p.kind for p in inspect.signature(nf.where).parameters.values()] == [inspect.Parameter.POSITIONAL_ONLY] * 3


def test_the_bounds_of_clip_promote_under_every_spelling(any_mode):
    def program(xp, x, wide):
        named = xp.clip(x, min=wide), xp.clip(x, a_min=wide, a_max=2), xp.clip(x, 0, a_max=wide)
        return named, xp.clip(x, wide, None), x.clip(min=wide), x.clip(max=1)

    agree(program, np.arange(3, dtype="float32"), np.full(3, 0.1))


def test_flat_compares_by_element(any_mode):
    def program(xp, x):
        return x.T.flat == 2, x.flat != x.T.flat, x.flat < 2, x.flat <= 2, x.flat > x.ravel()[::-1], x.flat >= 2

    agree(program, np.arange(6).reshape(2, 3))


def test_where_refuses_a_lone_choice():
    with pytest.raises(ValueError, match="both x and y"):
        nf.where([True], 1)


@pytest.mark.parametrize("divide", [nf.floor_divide, operator.floordiv, operator.ifloordiv])
def test_floor_division_with_infinities_follows_the_standard(any_mode, divide):
    got = divide(nf.asarray([INF, INF, -INF, 3, -3]), nf.asarray([2, -2, 2, -INF, INF]))
    assert_same(got, np.array([INF, -INF, -INF, -0.0, -0.0]))


@pytest.mark.parametrize(
    ("name", "argument", "result"),
    [
        ("expm1", complex(-0.0, 0), 0j),
        ("expm1", complex(INF, 0), complex(INF, 0)),
        ("expm1", complex(NAN, 0), complex(NAN, 0)),
        ("tanh", complex(INF, 2), complex(1, 0)),
    ],
)
def test_complex_special_cases_follow_the_standard(any_mode, name, argument, result):
    assert_same(getattr(nf, name)(nf.asarray([argument])), np.array([result]))


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (lambda z: nf.median([]), NAN),
        (lambda z: nf.average(()), NAN),
        (lambda z: nf.median(range(0)), NAN),
        (lambda z: nf.row_stack([z.real]), [[1.0, 3.0]]),
    ],
)
def test_calls_that_numpy_warns_about_are_quiet(any_mode, call, result):
    # Recorded, not raised: the short path takes an exception as its cue to leave the call to the general one.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same(call(nf.asarray([1 + 2j, 3 + 4j])), np.array(result))
    assert not caught


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (lambda z: nf.sum(z, dtype=float), 4.0),
        (lambda z: nf.cumsum(z, 0, float), [1.0, 4.0]),
        (lambda z: nf.prod([2 + 1j, 3], dtype=float), 6.0),
        (lambda z: nf.concatenate([z, z], dtype=float, casting="unsafe"), [1.0, 3.0, 1.0, 3.0]),
        (lambda z: nf.insert(nf.zeros(1), 0, z), [1.0, 3.0, 0.0]),
    ],
)
def test_dropping_imaginary_parts_warns(any_mode, call, result):
    with pytest.warns(np.exceptions.ComplexWarning):
        assert_same(call(nf.asarray([1 + 2j, 3 + 4j])), np.array(result))


def test_a_histogram_of_complex_numbers_is_refused(any_mode):
    with warnings.catch_warnings(action="ignore"), pytest.raises(TypeError):
        nf.histogram(nf.asarray([1j, 2]))


def test_public_functions_pickle_by_name():
    for function in (nf.from_bytes, nf.vstack, nf.add, nf.linalg.solve, nf.lib.stride_tricks.as_strided):
        assert pickle.loads(pickle.dumps(function)) is function


def test_every_error_class_is_declared_in_one_module():
    assert {kind.__module__ for kind in nf.Error.__subclasses__()} == {errors.__name__}


def test_the_manual_lists_the_functions_that_run_on_the_host():
    manual = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text(encoding="utf-8")
    table = manual.split("| host functions |")[1].split("\n\n")[0]
    names = table.split("`")[1::2]
    assert len(names) > 40
    assert [name for name in names if name in nf._HOMES or not hasattr(nf, name)] == []


def test_from_pointer_shares_memory_in_both_directions(any_mode):
    memory = (ctypes.c_float * 6)(*range(6))
    x = nf.memory.from_pointer(ctypes.addressof(memory), (2, 3), "float32")
    before = x + 1
    memory[0] = 10
    x[1] *= 2
    assert list(memory) == x.ravel().tolist() == [10, 1, 2, 6, 8, 10]
    assert before.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("dtype", [nf.int16, nf.bfloat16, nf.complex128])
def test_from_pointer_follows_strides(dtype):
    view = np.arange(24).astype(dtype).reshape(4, 6)[::-2, 1::2].T
    assert_same(nf.memory.from_pointer(view.ctypes.data, view.shape, dtype, strides=view.strides), view)


def test_from_pointer_keeps_its_owner_as_long_as_a_view_lives():
    owner = np.arange(4.0)
    alive = weakref.ref(owner)
    view = nf.memory.from_pointer(owner.ctypes.data, 4, float, owner=owner)[2:]
    del owner
    gc.collect()
    assert alive() is not None and view.tolist() == [2, 3]
    del view
    gc.collect()
    assert alive() is None


def test_from_pointer_can_forbid_writes(any_mode):
    owner = np.zeros(2)
    x = nf.memory.from_pointer(owner.ctypes.data, 2, float, writeable=False)
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1


@pytest.mark.parametrize(
    ("error", "change"),
    [
        (ValueError, lambda address: {"pointer": 0}),
        (ValueError, lambda address: {"pointer": 2**64}),
        (ValueError, lambda address: {"pointer": address + 1}),
        (TypeError, lambda address: {"pointer": float(address)}),
        (ValueError, lambda address: {"shape": -1}),
        (ValueError, lambda address: {"shape": 2**59, "dtype": complex}),
        (ValueError, lambda address: {"strides": (4,)}),
        (ValueError, lambda address: {"strides": (8, 8)}),
        (TypeError, lambda address: {"dtype": object}),
        (ValueError, lambda address: {"device": "abacus"}),
    ],
)
def test_from_pointer_refuses_bad_input(error, change):
    owner = np.zeros(4)
    arguments = {"pointer": owner.ctypes.data, "shape": 2, "dtype": float} | change(owner.ctypes.data)
    with pytest.raises(error) as caught:
        nf.memory.from_pointer(**arguments)
    assert isinstance(caught.value, nf.Error)
