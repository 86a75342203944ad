"""Small operations that reach NumPy's inner loops directly give the same bits, dtypes and layouts as its calls."""

import operator
import random

import numpy as np
import pytest

import ndfuse as nf

pytestmark = pytest.mark.cpu_only

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
NUMBERS = [0, 1, -1, 3, 127, 128, 255, 256, -129, 2**24 + 1, 2**31, 2**63, -(2**63), 2**70, 0.1, -0.0, 1e300, True]
OPERATORS = [
    *("add", "sub", "mul", "truediv", "mod", "and_", "or_", "xor", "lshift", "rshift"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
]
UFUNCS = ["sqrt", "exp", "sin", "abs", "negative", "sign", "floor", "isnan", "logical_not", "maximum", "logical_and"]


@pytest.fixture(autouse=True)
def small():
    with nf.config.override(eager_below=16_384), np.errstate(all="ignore"):
        yield


def values(rng, shape, dtype):
    parts = rng.integers(-9, 10, (2, *shape)) + rng.integers(0, 4, (2, *shape)) / 4 * (dtype[0] in "fc")
    return np.asarray(parts[0] + 1j * parts[1] if dtype[0] == "c" else parts[0]).astype(dtype)


def outcome(function, *args):
    try:
        result = function(*args)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        return next(kind for kind in (IndexError, OverflowError, TypeError, ValueError) if isinstance(error, kind))
    steps = [step for step, n in zip(result.strides, result.shape, strict=True) if n > 1 and result.size]
    is_scalar = isinstance(result, np.generic) or type(result).__name__.endswith("Scalar")
    return np.asarray(result).tobytes(), result.dtype, result.shape, steps, is_scalar


def random_key(choose, shape):
    def bound(n):
        return choose.choice([None, None, choose.randint(-n - 2, n + 2), np.int16(1), 2**70])

    items = [
        choose.randint(-n - 1, n)
        if choose.random() < 0.3
        else slice(bound(n), bound(n), choose.choice([None, None, None, 1, -1, 2, -3, 2**62]))
        for n in shape[: choose.randint(0, len(shape))]
    ]
    for extra in choose.sample([None, None, ..., 0], choose.choice([0, 0, 1, 2])):
        items.insert(choose.randint(0, len(items)), extra)
    return items[0] if len(items) == 1 and choose.random() < 0.5 else tuple(items)


def random_view(choose, shape):
    """A function that takes a view of this shape, or of one that broadcasts to it, from an array of twelves."""
    shape = [1 if choose.random() < 0.2 else n for n in shape][choose.choice([0, 0, 0, 1, 3]) :]
    steps = [choose.choice([1, 1, 1, -1]) for _ in shape]
    key = tuple(slice(start := choose.randint(0, 12 - n), start + n) for n in shape)
    is_turned = choose.random() < 0.15

    def view(base):
        part = (base.T if is_turned else base)[(0,) * (3 - len(shape)) + key]
        return part[tuple(slice(None, None, step) for step in steps)]

    return view


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_and_ufuncs_on_views_scalars_and_numbers(rng, dtype):
    choose = random.Random(dtype)
    theirs = values(rng, (12, 12, 12), dtype)
    ours = nf.asarray(theirs)
    for turn in range(600):
        shape = [choose.choice([1, 2, 3, 9, 12]) for _ in range(choose.randint(0, 3))]
        first, second, number = random_view(choose, shape), random_view(choose, shape), choose.choice(NUMBERS)
        name, mixture = choose.choice(OPERATORS + UFUNCS), choose.randrange(6)
        if name == "logical_and":  # NumPy refuses a huge integer there, although only its truth matters
            number = number % 2**62 if type(number) is int else number

        def program(xp, base, name=name, first=first, second=second, number=number, mixture=mixture):
            strong = xp.asarray([0.1])[0]
            a, b = [(first(base), number), (number, first(base)), (first(base), strong)][mixture % 3]
            operands = (a, b) if mixture < 3 else (first(base), second(base))
            if name in OPERATORS:
                return getattr(operator, name)(*operands)
            return getattr(xp, name)(*operands) if getattr(xp, name).nin == 2 else getattr(xp, name)(first(base))

        assert outcome(program, nf, ours) == outcome(program, np, theirs), (turn, name, number, mixture)


@pytest.mark.parametrize("dtype", DTYPES)
def test_writes_whose_source_may_overlap_their_target(rng, dtype):
    choose = random.Random(dtype)
    for turn in range(300):
        theirs = values(rng, (12, 12, 12), dtype)
        shape = [choose.choice([1, 2, 9, 11]) for _ in range(choose.randint(1, 3))]
        target, source, number = random_view(choose, shape), random_view(choose, shape), choose.choice(NUMBERS)
        name, is_number = choose.choice(["set", "set", "iadd", "imul", "isub", "ixor"]), choose.random() < 0.3

        def program(base, name=name, target=target, source=source, number=number, is_number=is_number):
            part, value = target(base), number if is_number else source(base)
            if part.ndim:
                operator.setitem(part, ..., value) if name == "set" else getattr(operator, name)(part, value)
            return base

        assert outcome(program, nf.asarray(theirs)) == outcome(program, theirs), (turn, name, number)


@pytest.mark.parametrize("shape", [(), (0,), (7,), (4, 5), (3, 0, 2), (3, 4, 5), (2, 1, 2, 1, 2, 1, 2, 2)])
def test_random_basic_keys_read_and_write(rng, shape):
    choose = random.Random(len(shape))
    for _ in range(400):
        theirs, key = values(rng, shape, choose.choice(DTYPES)), random_key(choose, shape)
        ours = nf.asarray(theirs)
        assert outcome(operator.getitem, ours, key) == outcome(operator.getitem, theirs, key), key

        def write(x, key=key):
            x[key] = 1
            return x

        assert outcome(write, ours) == outcome(write, theirs), key


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "c16"])
def test_products_of_vectors(rng, dtype):
    theirs = values(rng, (40, 40), dtype)
    keys = [np.s_[3], np.s_[:, 5], np.s_[7, ::-1], np.s_[2, :0], np.s_[:0, 1], np.s_[4, :1], np.s_[:3]]
    for first in keys:
        for second in keys:
            for name in ("dot", "inner", "matmul"):

                def program(xp, x, name=name, first=first, second=second):
                    return getattr(xp, name)(x[first], x[second])

                assert outcome(program, nf, nf.asarray(theirs)) == outcome(program, np, theirs), (name, first, second)


def test_a_write_does_not_reach_a_read_only_view():
    x = nf.asarray(np.arange(4.0))
    x.flags.writeable = False
    for write in (lambda: x.__setitem__(0, 1.0), lambda: x[1:].__setitem__(..., x[:3]), lambda: x.__iadd__(1.0)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert x.tolist() == [0, 1, 2, 3]
