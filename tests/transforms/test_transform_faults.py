"""Indirect ways for state to reach a compiled function, and for an operation to slip past a transform."""

import functools
import importlib
import operator
import pickle
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import ndfuse as nf

SOURCES = []


def source(function):
    """A source gives a function that reads a number, and one that changes that number."""
    SOURCES.append(function)
    return function


def setter(owner, name="scale"):
    return lambda: setattr(owner, name, 30)


def class_that_reads_in_its_constructor():
    settings = SimpleNamespace(rate=2)

    class Layer:
        def __init__(self):
            self.scale = settings.rate

        @classmethod
        def make(cls):
            return cls()

    return Layer, setter(settings, "rate")


@source
def class_in_a_registry():
    cls, change = class_that_reads_in_its_constructor()
    registry = {"layer": cls}
    return lambda: registry["layer"]().scale, change


@source
def subclass_with_an_inherited_constructor():
    cls, change = class_that_reads_in_its_constructor()
    child = type("Child", (cls,), {})
    return lambda: child().scale, change


@source
def class_in_a_partial():
    cls, change = class_that_reads_in_its_constructor()
    make = functools.partial(cls)
    return lambda: make().scale, change


@source
def class_of_an_instance():
    cls, change = class_that_reads_in_its_constructor()
    layer = cls()
    return lambda: type(layer)().scale, change


@source
def class_method_of_an_instance():
    cls, change = class_that_reads_in_its_constructor()
    layer = cls()
    return lambda: layer.make().scale, change


@source
def replaced_class():
    layer = type("Before", (), {"scale": 2})()
    return lambda: layer.scale, lambda: setattr(layer, "__class__", type("After", (), {"scale": 3}))


@source
def attribute_of_a_metaclass():
    metaclass = type("Meta", (type,), {"scale": 2})
    cls = metaclass("Layer", (), {})
    return lambda: cls.scale, setter(metaclass)


@source
def attribute_that_takes_anothers_place():
    layer = type("Layer", (), {"scale": 2})()
    layer.unused = 0
    return lambda: layer.scale, lambda: vars(layer).update(scale=vars(layer).pop("unused"))


@source
def first_attribute_of_a_function():
    def read():
        return getattr(read, "scale", 2)

    return read, setter(read)


@source
def attribute_getter():
    settings = SimpleNamespace(scale=2)
    return functools.partial(operator.attrgetter("scale"), settings), setter(settings)


@source
def attribute_in_a_format():
    settings, template = SimpleNamespace(scale=2), str.format
    return lambda: int(template("{0.scale}", settings)), setter(settings)


@source
def pickled_object():
    settings = SimpleNamespace(scale=2)
    return lambda: sum(pickle.dumps(settings)), setter(settings)


@source
def view_of_a_dict():
    weights = {"first": 2}
    values = weights.values()
    return lambda: sum(values), lambda: weights.update(first=3)


@source
def function_inside_a_ufunc():
    settings = SimpleNamespace(scale=2)
    scaled = np.frompyfunc(lambda x: x * settings.scale, 1, 1)
    return lambda: scaled(1), setter(settings)


@source
def state_behind_a_library_method():
    event = threading.Event()
    return lambda: event.is_set() + 1, event.set


UNPROVABLE = [attribute_getter, attribute_in_a_format, pickled_object, view_of_a_dict, function_inside_a_ufunc]


def assert_follows(read, change):
    f, seen = nf.compile(lambda x: x * read()), []
    for _ in range(2):
        seen.append(read())
        assert [f(nf.ones(2)).tolist() for _ in range(3)] == [[seen[-1]] * 2] * 3
        if len(seen) == 1:
            change()
    assert seen[0] != seen[1]
    return f


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", SOURCES)
def test_a_change_of_indirect_state_is_seen(make):
    f = assert_follows(*make())
    assert (f.traces, f.refusal is None) == (2, make not in UNPROVABLE), nf.explain(f)


def test_a_captured_sparse_matrix_is_followed():
    matrix = scipy.sparse.csr_array(np.eye(3))
    assert_follows(lambda: float(matrix.sum()), lambda: matrix.data.fill(2))


@pytest.fixture
def users_module(tmp_path, monkeypatch):
    """It has the name of one of Python's own."""
    (tmp_path / "wave.py").write_text("scale = 2\ndef read(): return scale\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    yield importlib.import_module("wave")
    del sys.modules["wave"]


def test_a_module_that_hides_a_standard_one_is_guarded(users_module):
    assert assert_follows(users_module.read, setter(users_module)).traces == 2


def test_a_module_imported_by_name_is_followed(users_module):
    assert_follows(lambda: importlib.import_module("wave").scale, setter(users_module))


def careful_logarithm(x):
    with nf.errstate(divide="raise"):
        return nf.log(x).sum()


def test_errstate_inside_a_function_hides_nothing_from_transforms(any_mode):
    x = np.array([[1.0, 2.0], [4.0, 8.0]])
    np.testing.assert_allclose(nf.grad(careful_logarithm)(x), 1 / x)
    np.testing.assert_allclose(nf.vmap(careful_logarithm)(x), np.log(x).sum(axis=1))
    with pytest.raises(FloatingPointError):
        nf.grad(careful_logarithm)(0 * x)


def test_errstate_inside_a_compiled_function_raises_on_a_later_call(any_mode):
    f = nf.compile(careful_logarithm)
    assert [float(f(nf.ones(2))) for _ in range(3)] == [0, 0, 0] and "floating-point errors" in f.refusal
    with pytest.raises(FloatingPointError):
        f(nf.zeros(2))
