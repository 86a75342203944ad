"""Loops over elements and short slices stay out of the compiler, and still follow NumPy's rules."""

import operator
import statistics
from fractions import Fraction

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf
from ndfuse._runtime.executable import executable_for


@pytest.fixture
def short_paths():
    with nf.config.override(eager_below=16_384):
        yield


def test_elements_of_an_array_that_was_pending_skip_the_general_path(short_paths, monkeypatch):
    x = nf.ones((200, 200)) * 2
    for _ in range(2):
        x[0, 0] = x[1, 1] + 1
    monkeypatch.delattr(nf._numpy, "get_item")
    monkeypatch.delattr(nf._numpy, "set_item")
    x[2, 2] = x[0, 0] + x[1][1]
    assert x[2, 2] == 5


@pytest.mark.parametrize("transposed", [False, True])
def test_first_view_of_a_result_writes_through(any_mode, rng, transposed):
    def program(xp, x):
        first, second, third = ((x.T if transposed else x) * 2 for _ in range(3))
        row, flipped, flat = first[1], second.T, third.reshape(-1)
        row += 1
        flipped[0] = 7
        flat[3] = 9
        return first, second, third, row.base is first, flipped.base is second

    agree(program, rng.random((3, 4)))


@pytest.mark.parametrize("key", [None, ..., (..., None)])
def test_indexing_a_scalar_gives_a_new_array(any_mode, key):
    total = nf.asarray([1.0, 2.0]).sum()
    part = total[key]
    assert_same(part + nf.zeros(40_000), np.full(40_000, 3.0))
    part += 1
    assert_same([part, total + nf.zeros(40_000)], [np.float64(4)[key], np.full(40_000, 3.0)])


def test_iteration_sees_writes_that_are_made_on_the_way(any_mode):
    def program(xp, x):
        seen = []
        for value in x:
            seen.append(value)
            x += value
        return seen

    agree(program, np.arange(1.0, 5.0))


def test_an_integer_scalar_repeats_a_sequence(any_mode):
    def program(xp, x):
        count = x.max()
        product = count
        product *= [2]
        return [0] * count, count * (1,), product, x * [1, 2, 3]

    agree(program, np.arange(3))


def test_operators_take_any_object_elementwise(any_mode):
    x = np.arange(3)
    assert_same([nf.asarray(x) == other for other in (None, "a")], [x == other for other in (None, "a")])
    assert (nf.asarray(x) * Fraction(1, 3)).tolist() == [0, Fraction(1, 3), Fraction(2, 3)]


def test_lists_and_numpys_arrays_as_operands_and_values(any_mode):
    def program(xp, x):
        x[0] = [x[1, 0], 7, True]
        x[1, :2] = np.array([5, 6], "int8")
        return x * [1, 2, 3], x - np.ones(3, "float32"), xp.maximum((1, 9, 1), x), xp.arange(-2, 3)

    agree(program, np.arange(6, dtype="float32").reshape(2, 3))


def test_a_list_must_fit_the_integers_that_it_is_assigned_to(any_mode):
    with pytest.raises(OverflowError):
        nf.zeros(2, "uint8")[:] = [1, 300]


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons_of_elements(short_paths, name):
    def program(xp, x, n):
        numbers = [*x, *n, 1, 0.5, 2**70]
        return [getattr(operator, name)(a, b) for a in (*x, *n) for b in numbers]

    agree(program, np.array([np.nan, -np.inf, 1.0]), np.array([1, 2**62 + 1]))


def test_closing_the_result_of_a_comparison_spoils_no_other(short_paths):
    element = nf.ones(1)[0]
    first, second = element > 0, element > 0
    first.close()
    assert_same((second & True, element > 0), (np.True_, np.True_))


def test_the_type_of_a_scalar_converts_numbers(any_mode):
    agree(lambda xp, x: (type(x[0])(3), statistics.mean(x)), np.arange(4.0))


def test_a_loop_over_shrinking_slices_stops_making_plans(short_paths, rng):
    def program(xp, x):
        for start in range(40):
            x[start + 1 :] -= 0.5 * x[start:-1]
            x[start] = x[start:].max()
        return x

    data = rng.random(20_000)
    executable_for.cache_clear()
    got = program(nf, nf.asarray(data))
    assert_same(got, program(np, data))
    assert executable_for.plans_made <= 10


@pytest.mark.parametrize("limit", [-1, 0.5], ids=["nothing", "some"])
def test_the_tuple_from_where_as_one_item_of_a_key(any_mode, rng, limit):
    def program(xp, x):
        found = xp.where(x[:, 0] < limit)
        x[found, 1] *= -1
        x[(0, 1), (2, 0)] = 9
        return x, x[found, 2], x[found[0]], x[:, (2, 0)], x[xp.where(x < limit), 1:]

    agree(program, rng.random((7, 3)))


def test_a_key_that_picks_nothing_skips_the_general_path(short_paths, monkeypatch):
    x, nothing = nf.ones((5, 2)), nf.where(nf.zeros(5))
    monkeypatch.delattr(nf._numpy, "get_item")
    monkeypatch.delattr(nf._numpy, "set_item")
    x[nothing, 1] *= 2
    assert x[nothing, 1].shape == (1, 0) and x[nothing[0]].shape == (0, 2)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99, 1])
@pytest.mark.parametrize("is_stored", [False, True])
def test_masks_of_some_tens_of_thousands_of_elements(short_paths, rng, share, is_stored):
    def program(xp, x, keys):
        mask, before = keys < share, x * 2
        if is_stored:
            np.asarray(mask), np.asarray(x[0, 0])
        picked = x[mask]
        x[mask] = picked * 3 + keys[mask]
        x.T[mask] -= 1
        keys[mask] = 0.5
        return x, keys, picked, before

    agree(program, *rng.random((2, 200, 200)))


@pytest.mark.parametrize("length", [1, 63, 64, 65, 640, 1500])
@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_masks_with_runs_gaps_and_odd_bytes(short_paths, rng, length, shape, dtype):
    def program(xp, x, flags):
        mask = flags.view(bool)
        picked = x[mask]
        x[mask] = picked[::-1].copy()
        x[~(flags != 0)] = 7
        return x, picked

    for run in 1, 5, 100:
        flags = rng.choice(np.array([0, 0, 1, 2, 128, 255], "uint8"), length).repeat(run)[:length]
        agree(program, rng.integers(100, size=(length, *shape)).astype(dtype), flags)


@pytest.mark.parametrize(
    "layout", [lambda h: h, lambda h: h.T, lambda h: h[::-1], lambda h: np.broadcast_to(h[0], h.shape)]
)
def test_a_loop_with_numpys_array_as_an_operand_sees_each_of_its_values(any_mode, rng, layout):
    def program(xp, x):
        host, results = np.arange(40_000.0).reshape(200, 200), []
        for _ in range(7):
            results += [x * layout(host), layout(host) - x.T]
            x += layout(host)
            host += 1
        return *results, x, [y.strides for y in results]

    agree(program, rng.random((200, 200)))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_numpys_small_array_is_updated_in_place(any_mode, dtype):
    def program(xp, x):
        host = kept = np.arange(6).reshape(2, 3).astype(dtype)
        host += x
        host *= x[1]
        host[1] -= x[::-1]
        np.add(x, x, out=host[0])
        assert host is kept
        with pytest.raises(ValueError, match="read-only"):
            np.broadcast_to(host, host.shape).__iadd__(x)
        with pytest.raises(ValueError, match="broadcast"):
            host[0, :1] += x
        return host.tolist()

    for data in np.arange(3), np.arange(3).astype(dtype):
        assert program(nf, nf.asarray(data)) == program(np, data)


def test_middling_calls_that_read_their_operands(any_mode, rng):
    def program(xp, x, bins):
        picks, totals = (bins + 1) % 50, xp.bincount(bins * 2, weights=x * 2)
        with pytest.raises(IndexError):
            xp.take(totals, bins + 60)
        return totals, xp.take(x, picks), xp.insert(x + 1, 5, 1.0), xp.where(x > 0.5), xp.delete(x, picks[:3])

    agree(program, rng.random(40_000), rng.integers(50, size=40_000))


@pytest.mark.parametrize("terms", [2, 0.1, np.float32(0.1), np.array([0.1, 2, 3], "f"), np.array([0.1, 2, 3])], ids=str)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_add_at_on_a_column(short_paths, terms, dtype):
    def program(xp, x):
        xp.add.at(x[:, 1], [2, 0, 2], xp.asarray(terms) if type(terms) is np.ndarray else terms)
        return x

    agree(program, np.ones((3, 2), dtype))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "eq", "lt"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "float64", "complex128"])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_scalar_on_either_side_of_every_kind_of_number(any_mode, name, dtype):
    """NumPy's float64 is a float, so a Python complex on its left gives a Python complex."""
    function, data = getattr(operator, name), np.array([3], dtype)
    for number in True, 3, 0.5, 1j, np.int8(3), np.float32(0.5), np.float64(4), np.complex64(1j):
        for order in slice(None), slice(None, None, -1):
            try:
                want = function(*(data[0], number)[order])
            except TypeError:
                with pytest.raises(TypeError):
                    function(*(nf.asarray(data)[0], number)[order])
            else:
                assert_same(function(*(nf.asarray(data)[0], number)[order]), np.asarray(want)[()], exact=False)


@pytest.mark.parametrize("name", ["negative", "absolute", "floor", "invert"])
def test_an_integer_beyond_64_bits_is_out_of_bounds(any_mode, name):
    with pytest.raises(OverflowError, match="out of bounds for int64"):
        getattr(nf, name)(2**70)


def test_fields_over_a_number_make_numpys_array(any_mode):
    dtype = np.dtype((np.int32, [("low", "i2"), ("high", "i2")]))
    for x in nf.zeros(4, dtype), nf.zeros(4, "int32").astype(dtype):
        assert type(x) is np.ndarray and x["low"].tolist() == [0] * 4


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes_take_no_dtype_at_any_size(any_mode, name):
    x = nf.asarray([1.5, 2.5])
    for function in getattr(x, name), lambda **options: getattr(nf, name)(x, **options):
        with pytest.raises(TypeError, match="dtype"):
            function(dtype="int64")


def test_deleting_the_shape_is_an_attribute_error():
    with pytest.raises(AttributeError):
        del nf.ones(2).shape


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "eq", "lt", "ge", "neg", "abs"])
def test_integer_scalars_are_exact_around_the_limits_of_floats(short_paths, name):
    edges = [0, 1, 3, 7, 94_906_265, 94_906_267, 2**52, 2**53 - 1, 2**53, 2**53 + 1, 2**62 + 1, 2**63 - 1]
    data = np.array([*edges, *(-n for n in edges), -(2**63)])
    function = getattr(operator, name)

    def program(xp, x):
        if name in ("neg", "abs"):
            return [function(a) for a in x]
        pairs = [(a, b) for a in x for b in (*x, *data.tolist(), 2.0**53, 0.5)]
        return [function(*pair[order]) for pair in pairs for order in (slice(None), slice(None, None, -1))]

    agree(program, data)


def test_long_lists_as_operands(any_mode):
    def program(xp, x):
        whole, small = xp.zeros(40), xp.zeros(40, "int8")
        whole[:], small[:] = list(x), list(range(40))
        return xp.hypot(list(x), list(range(40))), x + [[1], [2]] * 20, whole, small

    agree(program, np.arange(40.0), exact=False)


OUT_CALLS = {
    "ufunc": lambda xp, x, out: xp.add(x[0], x[1], out=out),
    "by position": lambda xp, x, out: xp.multiply(x[0], 2, out),
    "one operand": lambda xp, x, out: xp.negative(out[::-1], out),
    "broadcast": lambda xp, x, out: xp.subtract(x[0, :1], 1, out=out),
    "sum": lambda xp, x, out: xp.sum(x, axis=0, out=out),
    "cumsum": lambda xp, x, out: xp.cumsum(out, out=out),
    "take": lambda xp, x, out: xp.take(x, [4, 0, 2], out=out),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", OUT_CALLS)
def test_out_is_written_in_place_and_given_back(any_mode, name, dtype):
    def program(xp, x):
        base = xp.arange(6, dtype=dtype)
        out = base[::2]
        earlier = out * 2
        return OUT_CALLS[name](xp, x, out) is out, base, earlier

    agree(program, np.arange(9.0).reshape(3, 3))


@pytest.mark.parametrize("name", OUT_CALLS)
def test_read_only_out_is_refused(any_mode, name):
    out = nf.zeros(3)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        OUT_CALLS[name](nf, nf.ones((3, 3)), out)
    assert_same(out, np.zeros(3))


@pytest.mark.parametrize("bounds", [(0, 1, 0.1), (1, 0, -0.3), (1, 0, 0.5), (2, 11, 3), (0.5, 3, 1), (-3, 4), (5,)])
def test_arange_of_plain_numbers(any_mode, bounds):
    assert_same(nf.arange(*bounds), np.arange(*bounds))


@pytest.mark.parametrize("name", ["sort", "array", "zeros_like"])
def test_a_function_without_out_refuses_it(any_mode, name):
    with pytest.raises(TypeError, match="out"):
        getattr(nf, name)(nf.ones(4), out=nf.zeros(4))
