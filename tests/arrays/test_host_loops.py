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


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_over_any_axis(rng, dtype):
    choose = random.Random(dtype)
    theirs = (values(rng, (12, 12, 12), dtype) * (1.1 if dtype[0] in "fc" else 1)).astype(dtype)
    ours = nf.asarray(theirs)
    for turn in range(400):
        view = random_view(choose, [choose.choice([1, 2, 3, 9, 12]) for _ in range(choose.randint(1, 3))])
        name = choose.choice(["sum", "mean", "max", "min", "any", "all", "prod"])
        args = choose.choice([(), (None,), (0,), (1,), (-1,), (-3,)])
        options = choose.choice([{}, {}, {"keepdims": True}, {"axis": -1}, {"axis": 0, "keepdims": True}])
        if not view(theirs).ndim:
            continue
        is_method, is_dense = choose.random() < 0.5, choose.random() < 0.7

        def program(xp, x, view=view, name=name, args=args, options=options, is_method=is_method, is_dense=is_dense):
            x = xp.array(view(x), order="C") if is_dense else view(x)
            return getattr(x, name)(*args, **options) if is_method else getattr(xp, name)(x, *args, **options)

        assert outcome(program, nf, ours) == outcome(program, np, theirs), (turn, name, args, options)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("items", [[-0.0], [-0.0] * 9, [1, np.nan, 2], [np.inf, -np.inf], np.arange(16_000) ** 0.5])
def test_reductions_of_special_and_long_vectors(name, items):
    for dtype in ("f4", "f8"):
        theirs = np.array(items, dtype)
        assert outcome(getattr(nf, name), nf.asarray(theirs)) == outcome(getattr(np, name), theirs)


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_matrices(rng, dtype):
    choose = random.Random(dtype)
    theirs = rng.integers(1, 9, (12, 12, 12)).astype(dtype)  # so that no sum is rounded
    for turn in range(200):
        rows, terms, columns = (choose.choice([1, 2, 3, 5]) for _ in range(3))
        first, second = random_view(choose, [rows, terms]), random_view(choose, [terms, columns])
        name = choose.choice(["dot", "matmul"])

        def program(xp, x, name=name, first=first, second=second):
            return getattr(xp, name)(first(x), second(x))

        assert outcome(program, nf, nf.asarray(theirs)) == outcome(program, np, theirs), (turn, name)


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "f4", "f8", "c16"])
def test_joins_copies_and_lists(rng, dtype):
    choose = random.Random(dtype)
    theirs = values(rng, (12, 12, 12), dtype)
    ours = nf.asarray(theirs)
    for turn in range(1000):
        shape = [choose.choice([1, 2, 3]) for _ in range(choose.randint(0, 3))]
        usual = random_view(choose, shape)
        odd = [random_view(choose, shape), lambda x: 1, lambda x: 2.5, lambda x: True, lambda x: [x[0, 0, 0], 2]]
        views = [usual if choose.random() < 0.8 else choose.choice(odd) for _ in range(choose.randint(1, 4))]
        name = choose.choice(["concatenate", "stack", "vstack", "hstack", "array", "nested", "copy"])
        axis = choose.choice([(), (0,), (1,), (-1,), (2,), (-4,)]) if name in ("concatenate", "stack") else ()

        def program(xp, x, views=views, name=name, axis=axis, usual=usual):
            parts = [view(x) for view in views]
            if name == "copy":
                return xp.copy(usual(x))
            return xp.array([parts, tuple(parts[::-1])]) if name == "nested" else getattr(xp, name)(parts, *axis)

        assert outcome(program, nf, ours) == outcome(program, np, theirs), (turn, name, axis)


@pytest.mark.parametrize(
    "items",
    [
        [1, 2],
        [[1, 2], [3, 4.0]],
        [[1.0], [2.0, 3.0]],
        [1.0, [2.0]],
        [2**60 + 1, 0.5],
        [-1, 2**62],
        [1, 2**63],
        [[], []],
        [[[[[1.5]]]]],
    ],
)
def test_arrays_of_python_numbers(items):
    assert outcome(nf.array, items) == outcome(np.array, items)


@pytest.mark.parametrize("dtype", ["i8", "f4", "f8", "c16"])
def test_length_of_a_vector(rng, dtype):
    theirs = values(rng, (9, 9), dtype)
    for key in (np.s_[3], np.s_[:, 5], np.s_[7, ::-1], np.s_[:]):
        assert outcome(nf.linalg.norm, nf.asarray(theirs)[key]) == outcome(np.linalg.norm, theirs[key])


def test_compiled_base_stands_where_the_quick_type_check_looks():
    assert [kind.__mro__[-5].__name__ for kind in (nf.ndarray, type(nf.ones(1)[0]))] == ["ArrayState"] * 2


def test_column_times_row_has_no_negative_zero():
    column, row = np.array([[-1.0], [0.0]]), np.array([[0.0, -2.0]])
    assert outcome(operator.matmul, nf.asarray(column), nf.asarray(row)) == outcome(operator.matmul, column, row)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(1,), (31,), (64,), (1000,), (40, 33), (70, 2, 3), (30_000,), (150, 150, 3)])
def test_reads_and_writes_under_a_mask(rng, shape, dtype):
    choose = random.Random(str(shape))
    for turn in range(25):
        theirs, rank = values(rng, shape, dtype), choose.randint(1, len(shape))
        flags = rng.random(shape[:rank]) < choose.choice([0, 0.002, 0.05, 0.5, 0.998, 1])
        flags = (flags * np.uint8(choose.choice([1, 1, 2, 255]))).view(bool)  # a view can make any byte a truth
        rest = choose.choice([None, (), (np.s_[:],), (np.s_[::-1],), (np.s_[:],) * 3])
        kind = choose.choice(["read", "number", "array", "short"])

        def program(xp, x, flags=flags, rest=rest, kind=kind):
            key = xp.asarray(flags) if rest is None else (xp.asarray(flags), *rest)
            part = x[key]
            if kind == "read":
                return xp.array(part, order="C")
            x[key] = {"number": 1, "array": part[::-1].copy(), "short": part[2:]}[kind]
            return x

        assert outcome(program, nf, nf.asarray(theirs)) == outcome(program, np, theirs), (turn, rank, rest, kind)


def test_mask_that_is_its_own_target(rng):
    theirs = rng.random(200) < 0.5
    ours = nf.asarray(theirs)
    for x in (ours, theirs):
        x[1:][x[1:]] = False
    assert outcome(nf.array, ours) == outcome(np.array, theirs)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_stepped_chain_rule_lets_zero_win(dtype):
    slopes = np.array([[0, -0.0, 2, np.inf, np.nan]] * 2, dtype)
    amounts = np.array([[np.nan, np.inf, 3, 0, -0.0], [1, 1, -1, 1, 1]], dtype)
    _, pullback = nf.vjp(lambda x: x * nf.asarray(slopes), nf.ones((2, 5), dtype))
    (found,) = pullback(nf.asarray(amounts.T.copy()).T)
    assert np.asarray(found).tobytes() == np.array([[0, 0, 6, 0, 0], [0, 0, -2, np.inf, np.nan]], dtype).tobytes()
