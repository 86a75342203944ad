"""A call that is remembered does what the function's own Python did the first time."""

import operator
import warnings
from functools import partial

import numpy as np
import pytest
from gpus import opened
from hot_loops import heated
from numpy_calls import Operands, calls_of, in_library, shared_names
from oracle import assert_same

import ndfuse as nf
from ndfuse._array.tape import SIGHTINGS
from ndfuse._core.mode import recording_all
from ndfuse._ir.bind import placeholder
from ndfuse._ir.generalizing import MEMBERS
from ndfuse._ir.recorder import Recorder
from ndfuse._ir.threads import joinable
from ndfuse._numpy.calls.gated import gated

CALLS = SIGHTINGS + 2
SIDE = 6
EVERYTHING = 2**40  # as `eager_below`, no work pays for a plan


def described(value, operands):
    """What a program can tell of a result besides its elements, and the arrays in it."""
    if isinstance(value, list | tuple):
        parts = [described(item, operands) for item in value]
        return (type(value), [facts for facts, _ in parts]), [x for _, arrays in parts for x in arrays]
    if not isinstance(value, nf.Array):
        return (type(value), value if isinstance(value, int | str | bytes) else None), []
    strides = [stride for stride, length in zip(value.strides, value.shape, strict=True) if length > 1]
    ties = [(value is x, value.base is x, nf.shares_memory(value, x)) for x in operands if isinstance(x, nf.Array)]
    return (type(value), value.shape, value.dtype, strides, value.flags.writeable, value.base is None, ties), [value]


def outcome(call):
    """`call` gives a result and the operands that it used."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result, operands = call()
        except Exception as error:
            return (type(error), str(error)), []
    facts, arrays = described([result, operands], operands)
    return (facts, [str(warning.message) for warning in caught]), [np.array(x) for x in arrays]


def bits(arrays):
    return [x.tobytes() for x in arrays]


def with_operands(call, function, side, wrap):
    operands = Operands(side, wrap, nf.asarray)
    return call(function, operands), operands.made


def reversed_view(x):
    return nf.asarray(x[::-1].copy())[::-1]


def transposed_view(x):
    return nf.asarray(x.T.copy()).T


@pytest.mark.parametrize("name", shared_names())
def test_fifth_call_of_every_function_is_as_the_first(name):
    function = in_library(nf, name)
    for call in calls_of(name):
        with nf.config.override(eager_below=0):
            made = partial(with_operands, call, function, SIDE, transposed_view)
            with joinable(Recorder()):  # as beside another thread's transform, where no call is recalled
                first = outcome(made)
            *_, last = (outcome(made) for _ in range(CALLS))
        assert last[0] == first[0]
        assert bits(last[1]) == bits(first[1])


@pytest.mark.parametrize("name", shared_names())
@pytest.mark.cpu_only
def test_hot_call_of_every_function_is_as_the_cold_one(name):
    """NumPy makes the cold call. The hot one is remembered at once, and stepped through."""
    function = in_library(nf, name)
    for call in calls_of(name):
        outcomes = []
        for threshold in np.inf, 0:
            with heated(threshold, eager_below=EVERYTHING):
                outcomes.append(outcome(partial(with_operands, call, function, SIDE, reversed_view)))
        (cold, want), (hot, got) = outcomes
        assert hot == cold
        for pair in zip(got, want, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", shared_names())
@pytest.mark.cpu_only
def test_every_function_at_a_new_length_is_as_its_python(name):
    """The first sides make a pattern, and the last two are a shorter and a longer one."""
    function = in_library(nf, name)
    for call in calls_of(name):
        with heated(np.inf, eager_below=EVERYTHING), recording_all():
            for side in range(10, 12 + 2 * MEMBERS, 2):
                outcome(partial(with_operands, call, function, side, transposed_view))
            for side in 8, 36:
                made = partial(with_operands, call, function, side, transposed_view)
                with joinable(Recorder()):
                    want = outcome(made)
                got = outcome(made)
                assert got[0] == want[0]
                assert bits(got[1]) == bits(want[1])


def counted(function):
    """The function at the gate, and a list that grows whenever its Python runs."""
    runs = []
    return gated()(lambda x, n: runs.append(None) or function(x, n)), runs


def joined_and_cut(x, n):
    return nf.concatenate([x, x[3:]], 0)[:n].sum(1) * 2


def by_length(x, n):
    return x + 1 if len(x.shape) == 2 and x.shape[0] == 17 else x * 2 if x.shape[0] > 40 else -x


@pytest.mark.parametrize(
    ("function", "is_general"),
    [
        (joined_and_cut, True),
        (by_length, True),
        (lambda x, n: (x + 1, x * x), True),
        (lambda x, n: x + n, False),
        (lambda x, n: x.reshape(n, -1) + 1, True),
        (lambda x, n: x.mean(0) + x.var(0, ddof=1), True),
        (lambda x, n: x / x.shape[0], False),
        (lambda x, n: x * (1 / n), False),
        (lambda x, n: x * (0.5 * n), False),
        (lambda x, n: x + 1 if type(n) is int else x + 2, False),
    ],
)
def test_a_pattern_serves_only_the_lengths_that_take_its_way(rng, function, is_general):
    remembered, runs = counted(function)

    def runs_for(lengths):
        runs.clear()
        for n in lengths:
            x = nf.asarray(rng.random((n, 12)))
            np.testing.assert_array_equal(np.asarray(remembered(x, n)), np.asarray(function(x, n)), strict=True)
        return len(runs)

    with heated(np.inf, eager_below=EVERYTHING), recording_all():
        runs_for(range(20, 22 + MEMBERS))
        assert (runs_for([9, 13, 31, 39]) == 0) is is_general
        runs_for([1, 2, 3, 4, 5, 12, 17, 40, 41, 100])


def test_axes_past_four_are_not_taken_for_lengths(rng):
    theirs = rng.random((2,) * 16)
    ours = nf.asarray(theirs)
    for axis in [*range(16), *range(-16, 0)]:
        ours, theirs = nf.moveaxis(ours * 2, 0, axis), np.moveaxis(theirs * 2, 0, axis)
        assert_same(ours.max((5, axis % 10 + 6)), theirs.max((5, axis % 10 + 6)))
    assert_same(ours, theirs)


def test_a_function_that_looks_up_its_integer_needs_no_pattern(rng):
    remembered = gated()(lambda x, n: x * next(factor for k, factor in [(n, 2)] if k in set(range(99))))
    with recording_all():
        for n in range(20, 30 + MEMBERS):
            assert_same(remembered(nf.ones(3), n), np.full(3, 2.0))


def test_a_pattern_leaves_errors_to_the_function():
    for n in range(20, 22 + MEMBERS):
        nf.ones((n, 8)) @ nf.ones((8, n)), nf.ones(n) + nf.ones(n), nf.ones(2 * n).reshape(n, 2)
    with pytest.raises(MemoryError):
        nf.ones((1 << 24, 8)) @ nf.ones((8, 1 << 24))
    with pytest.raises(ValueError, match="broadcast"):
        nf.ones(50) + nf.ones(51)
    with pytest.raises(ValueError, match="reshape"):
        nf.ones(101).reshape(50, 2)


def assigned(x, value):
    x[1:] = value
    return x


INTEGERS = [3, 0, 1, 2, -1, 127, 128, 255, 256, -129, 2**24 + 1, 2**53 + 1, 2**63, 2**64, True]
FLOATS = [2.5, 0.5, 0.1, 1.0, 0.0, -0.0, 1e300, 1e-320, np.inf, np.nan]
SCALARS = [np.float64(0.1), np.float32(0.1), np.float16(3), np.int8(3), np.uint64(3)]


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
@pytest.mark.parametrize("apply", [operator.mul, operator.lt, operator.isub, lambda x, y: y / x, assigned])
@pytest.mark.parametrize("limit", [0, EVERYTHING], ids=["planned", "stepped"])
def test_a_remembered_call_takes_any_number(limit, apply, dtype):
    """An evaluated scalar of ours promotes as NumPy's does, also where it is kept as a Python float."""
    data = np.array([0, 1, 2, 100, 7], dtype)
    ours = [(nf.asarray(np.float64([0.1]))[0] * 1.0, np.float64(0.1))]
    with heated(0, eager_below=limit):
        for given, number in [*[(x, x) for x in INTEGERS + FLOATS + SCALARS * CALLS], *ours * CALLS, (0.1, 0.1)]:
            try:
                with np.errstate(all="ignore"):
                    want = apply(data.copy(), number)
            except (OverflowError, TypeError, ValueError) as error:
                with pytest.raises(next(x for x in (OverflowError, TypeError, ValueError) if isinstance(error, x))):
                    apply(nf.asarray(data), given)
            else:
                assert_same(apply(nf.asarray(data), given), want)


@pytest.mark.parametrize(
    "twins",
    [
        (0.0, -0.0),
        (1, 1.0, True),
        (complex(1, 0.0), complex(1, -0.0)),
        (np.complex64(complex(1, 0.0)), np.complex64(complex(1, -0.0))),
        (np.nan, -np.nan),
    ],
)
def test_arguments_that_compare_equal_are_other_calls(twins):
    mask = np.array([True, False, True])
    for number in twins:
        for _ in range(CALLS):
            got = np.asarray(nf.where(nf.asarray(mask), number, nf.asarray(mask)))
            want = np.where(mask, number, mask)
            assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_errors_and_warnings_come_with_every_call():
    x, counts, fixed = nf.ones(9), nf.arange(9), nf.ones(9)
    for _ in range(CALLS):
        fixed += 1
        nf.take(x, counts), counts**counts, x / 0
    fixed.flags.writeable = False
    for _ in range(CALLS):
        with pytest.raises(ValueError, match="read-only"):
            fixed += 1
        with pytest.raises(IndexError):
            nf.take(x, counts + 1)
        with pytest.raises(ValueError, match="negative"):
            counts ** (counts - 1)
        with pytest.raises(FloatingPointError), nf.errstate(divide="raise"):
            fixed / 0
        with pytest.warns(np.exceptions.ComplexWarning):
            x[:] = x * 1j
    x.close()
    with pytest.raises(ValueError, match="closed"):
        x / 0


def test_learning_a_call_draws_no_numbers():
    """Flat and shaped operands take the same numbers, but each shape comes only once."""
    results = []
    for shapes in [[(24,)] * 6, [(2, 12), (3, 8), (4, 6), (6, 4), (8, 3), (12, 2)]]:
        nf.random.seed(1)
        results.append([nf.nn.functional.dropout(nf.ones(shape), 0.5).ravel().tolist() for shape in shapes])
    assert results[0] == results[1]


@pytest.mark.cpu_only
def test_a_remembered_call_leaves_exports_alone_and_sees_shared_memory():
    memory = np.zeros(9)
    x, shared, exports = nf.zeros(9), nf.asarray(memory, copy=False), []
    for turn in range(2 * CALLS):
        memory += 1
        x[1:] += shared[1:] * 2
        shared[:1] = x[1:2]
        if turn >= CALLS:
            exports.append(np.asarray(x))
    totals = [n * (n + 1) for n in range(CALLS + 1, 2 * CALLS + 1)]
    assert ([part[1] for part in exports], memory[0]) == (totals, totals[-1])


def test_an_operand_that_is_not_read_still_decides_the_device():
    with opened("opencl") as device:
        for x in [nf.ones(9, "float32")] * CALLS + [nf.ones(9, "float32", device=device)]:
            assert nf.zeros_like(x).device is nf.full_like(x, 2).device is x.device


def test_a_signal_handler_can_read_arrays_while_a_call_is_learnt(monkeypatch):
    def interrupted(*args):
        seen.append((float(x.sum()), np.asarray(x[0, :2] + nf.asarray([1, 2])).tolist()))
        return placeholder(*args)

    x, seen = nf.ones((3, 13)), []
    monkeypatch.setattr("ndfuse._array.recipes.placeholder", interrupted)
    for _ in range(CALLS):
        assert_same(nf.floor(x), np.ones((3, 13)))
    assert seen[0] == (39, [2, 3])


def test_an_error_from_a_signal_handler_is_not_taken_for_a_refusal(monkeypatch):
    def interrupted(*args):
        raise TimeoutError

    x = nf.ones((3, 11))
    monkeypatch.setattr("ndfuse._array.recipes.placeholder", interrupted)
    with pytest.raises(TimeoutError):
        [nf.tanh(x) for _ in range(CALLS)]
    monkeypatch.undo()
    assert_same(x + 1, np.full((3, 11), 2.0))


@pytest.mark.parametrize("product", [operator.matmul, nf.dot])
def test_a_product_is_remembered_for_stored_and_for_pending_matrices(rng, monkeypatch, product):
    data = rng.standard_normal((300, 200)), rng.standard_normal(200)
    matrix, vector = map(nf.asarray, data)
    for turn in range(CALLS + 2):
        if turn == CALLS:
            monkeypatch.delattr("ndfuse._numpy.products.products.contract")
        with nf.profile() as profile:
            fused = np.asarray(product(matrix * turn, vector))
        assert profile.peak_bytes < matrix.nbytes / 2
        np.testing.assert_allclose(fused, data[0] * turn @ data[1], atol=1e-10)
        np.testing.assert_allclose(np.asarray(product(matrix, vector)), data[0] @ data[1], atol=1e-10)


@pytest.mark.cpu_only
def test_a_function_that_reads_takes_small_results_of_large_work_at_once(rng, monkeypatch):
    data = rng.standard_normal((20_000, 3))
    x = nf.asarray(data)
    with nf.config.override(eager_below=16_384):
        for turn in range(CALLS + 2):
            if turn == CALLS:
                monkeypatch.delattr("ndfuse.linalg._solvers._solution")
            got = nf.linalg.inv((x + turn).T @ (x + turn))
            np.testing.assert_allclose(np.asarray(got), np.linalg.inv((data + turn).T @ (data + turn)), rtol=1e-8)
        monkeypatch.undo()
        with pytest.raises(np.linalg.LinAlgError):
            nf.linalg.inv((x * 0).T @ (x * 0))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32", "complex128"])
@pytest.mark.parametrize("limit", [0, EVERYTHING], ids=["large", "hot"])
def test_a_remembered_fill_under_a_mask_takes_any_number(rng, limit, dtype):
    def program(xp, base, number):
        x = base[1:, ::2].T
        earlier, mask = x * 1, x if dtype == "bool" else x.real > 0
        try:
            x[mask] = number
        except (OverflowError, TypeError, ValueError) as error:
            return base, isinstance(error, OverflowError)
        return base, earlier

    data = rng.integers(0, 2, (5, 8)).astype(dtype)
    with heated(0, eager_below=limit):
        for number in [0, 300, -0.0, 0.0, 2.5, np.nan, True, np.int8(3), np.float32(0.1)]:
            for _ in range(CALLS):
                assert_same(program(nf, nf.array(data), number), program(np, data.copy(), number))


def test_a_fill_under_a_mask_is_remembered(monkeypatch):
    x = nf.arange(50_000.0)
    for turn in range(CALLS + 2):
        if turn == CALLS:
            monkeypatch.delattr(nf._numpy, "set_item")
        x[x > 40_000 - turn] = 0
    assert_same(x, np.where(np.arange(50_000) > 40_000 - CALLS - 1, 0, np.arange(50_000.0)))
