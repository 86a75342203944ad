"""Questions about dtypes, arrays and the namespace."""

from itertools import product

import numpy as np
import pytest

import ndfuse as nf

STANDARD = list(nf.__array_namespace_info__().dtypes())
ABSTRACT = [
    "generic",
    "number",
    "integer",
    "signedinteger",
    "unsignedinteger",
    "inexact",
    "floating",
    "complexfloating",
]
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating", "numeric"]


def test_promotion_and_casting_match_numpy():
    assert len(STANDARD) == 13
    for first, second in product([*STANDARD, "float16"], repeat=2):
        assert nf.promote_types(first, second) == np.promote_types(first, second)
        for casting in ("no", "safe", "same_kind"):
            assert nf.can_cast(nf.ones(1, first), second, casting) == np.can_cast(first, second, casting)
    for name, value in product(STANDARD, (True, 1, 1.0, 1j, np.float64(1), float)):
        assert nf.result_type(nf.ones(1, name), value) == np.result_type(np.ones(1, name), value)


@pytest.mark.parametrize("name", STANDARD)
def test_kinds_match_numpy(any_mode, name):
    dtype, element = np.dtype(name), nf.ones(2, name)[0]
    for kind in (*KINDS, ("bool", np.float32), np.int8):
        assert nf.isdtype(dtype, kind) == np.isdtype(dtype, kind)
    for abstract in ABSTRACT:
        ours, wanted = getattr(nf, abstract), np.issubdtype(dtype, getattr(np, abstract))
        assert nf.issubdtype(dtype, ours) == np.issubdtype(dtype, ours) == wanted
        assert isinstance(element, ours) == isinstance(dtype.type(1), ours) == wanted
        assert not isinstance(nf.ones((), name), ours)


def test_bfloat16_is_a_float():
    assert nf.isdtype(nf.bfloat16, "real floating")
    assert nf.issubdtype(nf.bfloat16, nf.floating)
    assert nf.issubdtype(nf.bfloat16, np.inexact)
    assert not nf.issubdtype(nf.bfloat16, nf.float16)
    assert nf.result_type(nf.bfloat16, 1.0) == nf.bfloat16
    assert nf.promote_types(nf.bfloat16, nf.float16) == nf.float32
    assert nf.finfo(nf.ones(1, nf.bfloat16)).eps == 2**-7


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "complex64"])
def test_finfo_gives_python_floats(name):
    ours, theirs = nf.finfo(nf.ones(1, name)), np.finfo(name)
    assert (ours.bits, ours.dtype, ours.nmant) == (theirs.bits, theirs.dtype, theirs.nmant)
    for limit in ("eps", "max", "min", "smallest_normal", "tiny"):
        assert isinstance(getattr(ours, limit), float)
        assert getattr(ours, limit) == float(getattr(theirs, limit))


def test_iinfo():
    assert (nf.iinfo(nf.ones(1, "int8")).min, nf.iinfo(nf.uint64).max) == (-128, 2**64 - 1)


def test_questions_about_arrays(any_mode):
    def answers(xp):
        x = xp.ones((2, 3))
        things = x, x[0, 0], xp.asarray(1j), [x, x], [[1j], [2]], 3, "text", ["a", "b"]
        questions = xp.shape, xp.ndim, xp.size, xp.isscalar, xp.iscomplexobj, xp.isrealobj, xp.iterable
        positions = [(position, float(value)) for position, value in xp.ndenumerate(x)]
        return [ask(thing) for ask in questions for thing in things], xp.size(x, -1), xp.isfortran(x.T), positions

    assert answers(nf) == answers(np)


def test_namespace_info():
    ours, theirs = nf.__array_namespace_info__(), np.__array_namespace_info__()
    assert ours.capabilities() == {"max dimensions": 64} | theirs.capabilities()  # NumPy 2.3.0 lacks that key
    assert ours.default_dtypes() == theirs.default_dtypes()
    assert ours.default_device() in ours.devices()
    for kind in (None, *KINDS, ("bool", "integral")):
        assert ours.dtypes(kind=kind) == theirs.dtypes(kind=kind)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: nf.finfo(int), ValueError),
        (lambda: nf.iinfo(float), ValueError),
        (lambda: nf.isdtype(nf.int8, "whole"), ValueError),
        (lambda: nf.result_type(), ValueError),
        (lambda: nf.result_type("nothing"), TypeError),
        (lambda: nf.can_cast("int8", "int16", "perhaps"), ValueError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error) as caught:
        call()
    assert isinstance(caught.value, nf.Error)
