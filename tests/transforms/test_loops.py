"""Python loops under `compile`, against the undecorated function."""

import _thread
import gc
import math
import signal
import sys
import threading
import traceback
import tracemalloc
import weakref
from collections import namedtuple
from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import loop_programs
import numpy as np
import pytest
from loop_programs import function_from

import ndfuse as nf
from ndfuse._transforms.loops import services

pytestmark = pytest.mark.cpu_only

N = 20
SCALE = 2.0


def numbers(*shape, dtype="f8", seed=0):
    return (np.random.default_rng(seed).random(shape) * 8 + 1).astype(dtype)


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, tuple | list):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif hasattr(wanted, "dtype") or isinstance(wanted, float | complex):
        got, wanted = np.asarray(got), np.asarray(wanted)
        rtol = 64 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
        np.testing.assert_allclose(got, wanted, rtol, rtol * np.abs(np.nan_to_num(wanted)).max(initial=0), strict=True)
    else:
        assert got == wanted


def check(f, *args, notes=0):
    """Both calls agree with the function's, and native code ran. `notes` counts the reasons for which Python did."""
    compiled = nf.compile(f)
    for _ in range(2):
        theirs, ours = deepcopy(args), deepcopy(args)
        assert_same((compiled(*ours), ours), (f(*theirs), theirs))
    assert compiled.loops.runs and len(compiled.loops.notes) == notes, (compiled.loops.refusal, compiled.loops.notes)
    return compiled


@pytest.fixture(params=[np, nf])
def xp(request):
    return request.param


@pytest.mark.parametrize("seed", range(20))
def test_random_loops(seed, any_mode):
    loop_programs.check(seed + 20 * bool(any_mode))


def cholesky(a):
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return a


def positive_definite(n):
    return numbers(n, n) @ numbers(n, n).T / n + n * np.eye(n)


def test_one_compilation_serves_every_size(xp):
    compiled = nf.compile(cholesky)
    compiled(xp.asarray(positive_definite(30)))
    with nf.profile() as profile:
        for n in (2, 13, 57):
            a = xp.asarray(positive_definite(n))
            assert compiled(a) is a
            assert_same(np.tril(np.array(a)), np.linalg.cholesky(positive_definite(n)))
    assert profile.compiles == 0 and compiled.loops.runs == 4 and compiled.traces == 0


def relax(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * np.sin(u[1:-1])
    return u


@pytest.mark.parametrize("n", [2, 3, 50, 100_003])
def test_a_time_loop(n):
    check(relax, numbers(n), 30)


@pytest.mark.parametrize(("library", "turns", "is_native"), [(np, 16, False), (np, 80, True), (nf, 80, False)])
def test_turns_over_huge_arrays_fuse_in_the_graph_if_they_can(library, turns, is_native):
    def horner(x, coefficients):
        y = x * 0
        for c in coefficients:
            y = y * x + c
        return y

    compiled, given = nf.compile(horner), (library.asarray(numbers(1 << 20) / 9), library.asarray(numbers(turns)))
    assert_same(compiled(*given), horner(*given))
    assert bool(compiled.loops.runs) == is_native


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda a: nf.tril(nf.compile(cholesky)((a + a.T) / 2)).sum(), positive_definite(14)),
        (lambda u: (nf.compile(relax)(u / 9, 500) ** 2).sum(), numbers(16)),
    ],
)
def test_gradients_match_finite_differences(f, x):
    direction, step = numbers(*x.shape, seed=1), 1e-6
    slope = (f(nf.asarray(x + step * direction)) - f(nf.asarray(x - step * direction))) / (2 * step)
    assert float((nf.grad(f)(nf.asarray(x)) * direction).sum()) == pytest.approx(float(slope), rel=1e-6)


def test_under_vmap():
    batch = np.stack([positive_definite(13), 2 * positive_definite(13)])
    assert_same(np.tril(np.array(nf.vmap(nf.compile(cholesky))(nf.asarray(batch)))), np.linalg.cholesky(batch))


def test_vmap_does_not_unroll_a_long_loop(any_mode):
    batch, compiled = np.stack([positive_definite(40) * k for k in (1, 2, 3, 4)]), nf.compile(cholesky)
    assert_same(np.tril(np.array(nf.vmap(compiled)(nf.asarray(batch)))), np.linalg.cholesky(batch))
    assert compiled.loops.runs == 4
    nested = nf.vmap(nf.vmap(compiled))(nf.asarray(batch.reshape(2, 2, 40, 40)))
    assert_same(np.tril(np.array(nested)).reshape(batch.shape), np.linalg.cholesky(batch))
    assert compiled.loops.runs == 8


@pytest.mark.parametrize("step", ["np.sort(np.sin(x))", "np.tanh(w @ x)"])
def test_vmap_unrolls_a_long_loop_that_is_better_batched(step):
    f = function_from(f"def f(x, w):\n    for _ in range(1100):\n        x = {step}\n    return x", np=np)
    compiled, x, w = nf.compile(f), nf.asarray(numbers(300, 64)), nf.eye(64) * 2
    assert_same(*(np.array(nf.vmap(g, (0, None))(x, w)) for g in (compiled, f)))
    assert not compiled.loops.runs


def test_vmap_unrolls_a_long_loop_that_has_effects():
    calls = np.zeros(1)

    def f(x):
        calls[0] += 1
        for _ in range(700):
            x = x * 0.5 + 1
        return x

    assert nf.vmap(nf.compile(f))(nf.arange(3.0)).tolist() == [2, 2, 2] and calls[0] == 1


def escape(c, limit):
    z, turns = 0 * c, 0
    while turns < limit and z * z < 4:
        z = z * z + c
        turns += 1
    return z, turns


def insertion_sort(a):
    for i in range(1, len(a)):
        while i and a[i - 1] > a[i]:
            a[i - 1], a[i] = a[i], a[i - 1]
            i -= 1
    return a


def test_vmap_of_loops_that_depend_on_values(any_mode, rng):
    c, compiled = rng.uniform(-2.2, 0.5, (3, 4)), nf.compile(escape)
    got = nf.vmap(nf.vmap(compiled, (0, None)), (1, None), (1, 0))(nf.asarray(c), 40)
    assert_same(np.array(got[0]), np.vectorize(lambda x: escape(x, 40)[0])(c))
    assert got[1].tolist() == np.vectorize(lambda x: escape(x, 40)[1])(c.T).tolist()
    rows = nf.asarray(data := rng.random((5, 30)))
    assert_same(np.array(nf.vmap(nf.compile(insertion_sort))(rows)), np.sort(data))
    assert_same(np.array(rows), data)
    weights = np.arange(30.0)
    gradient = nf.grad(lambda x: (nf.vmap(nf.compile(insertion_sort))(x) * weights).sum())(rows[:2])
    assert_same(np.array(gradient), weights[data[:2].argsort().argsort()])


def test_vmap_of_such_loops_refuses_what_it_cannot_give(rng):
    compiled, c, calls = nf.compile(escape), nf.asarray([-1.0, 0.3]), np.zeros(1)

    def counting(x):
        calls[0] += 1
        return compiled(x, 40)

    def sharing(x, scratch):
        while x > -1:
            scratch[0], x = x, x - 1

    def drawing(x):
        return compiled(x + rng.random() / 9, 40)

    def ragged(x):
        n = 1
        while x > -1:
            x, n = x - 1, n + 1
        return nf.zeros(n)

    for f in (counting, nf.compile(counting), nf.compile(drawing), partial(nf.compile(sharing), scratch=np.zeros(1))):
        with pytest.raises(TypeError, match="stands for many values"):
            nf.vmap(f)(c)
    with pytest.raises(ValueError, match="out_axes is None"):
        nf.vmap(partial(compiled, limit=40), out_axes=None)(c)
    with pytest.raises(ValueError, match="examples 0 and 1 differ"):
        nf.vmap(nf.compile(ragged))(c)


def test_a_helper_that_is_chosen_in_each_turn():
    def positive(a):
        return a[0] > 0

    def finite(a):
        return a[0] < math.inf

    def f(a):
        for i in range(N):
            checker = positive if i % 2 else finite
            checker(a)
            a[0] += 1

    check(f, numbers(3))


EXPRESSIONS = """
a.sum(axis=0) | a.mean(1, keepdims=True) | a.std(axis=0, ddof=1) | a.var() | np.prod(a[:3] / 4, axis=0) | a.argmax()
a.argmin(axis=1) | np.linalg.norm(a, axis=1) | (a > 8).any(0) | np.all(a > 1) | a[a > 5].mean() | a[a > i / 4].max()
a[a > 5] | (a[a > 5] * a[a > 5]).sum() | a[k] | a[k, k] | a[i, k] | a[2:, k[:, None] - 9] | a[:, None, ::-2][..., 1:]
a[-i:][::3] | a[i : 2 * i + 9] | a @ a.T | a[:, :1].T @ a | np.dot(v, a) | a[None] @ a | np.outer(v, v)
np.add.outer(v, k) | np.eye(i + 1) | np.tril(a, -i) | np.hstack((a, a[:, :1])) | np.concatenate([v, k])
np.stack([v, v * i], axis=1) | np.roll(a, -i, axis=1) | a.T.flatten() | a.T.reshape(4, -1) | a[:, 2].reshape(2, -1)
np.array([i, 2.5, v[i]]) | np.full((2, i), v[i]) | np.zeros_like(a.T, np.int8) | a.astype(np.int16) // 2 | np.round(a)
np.exp(a) ** 2 | a**0.5 | 2.0**v | k**2 | k**k | v[i] ** -1.5 | a.clip(2, i + 2) | ~k | z * z / (z + 1)
z.real @ z.imag | abs(z) | z.conj().sum() | np.exp(z[i]) | z[::-1] * 1j | z[z.real > 4] | 1j * v[i]
np.linalg.solve(a + 999 * np.eye(len(a)), v) | np.fft.rfft(v) | np.sort(a, axis=0) | np.nonzero(v > 5) | np.diff(v)
np.linspace(0, 1, i + 2) | np.einsum("ij,j->i", a, v) | k.astype(int) + (2**62 + i) | np.ravel(a) | np.repeat(v, 2)
v.cumsum() | math.log(v[i]) | math.atan2(i, 2) | math.erf(i) | math.ceil(v[i]) | divmod(-i, 3) | i**i // 2**i % 7
complex(i, 1) ** 2 | max(k[i], 3) | min((v[i], i, 4.5)) | (1, 2.5, True)[i % 3] | v[i].item() | np.uint8(i) - 1 < -1
a.shape[::-1] + (a.size,)
"""


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
@pytest.mark.parametrize(("library", "dtype"), [(np, "f8"), (np, "f4"), (nf, "f8")])
def test_functions_in_a_loop(line, library, dtype, monkeypatch):
    monkeypatch.setattr("ndfuse._transforms.loops.region.MAX_LOSS", math.inf)  # or Python would take some loops over
    text = f"def f(a, v, k, z):\n    for i in range(1, 14):\n        r = {line.replace(' | ', ', ')}\n    return r"
    arrays = numbers(N, N, dtype=dtype), numbers(N, dtype=dtype), numbers(N, dtype="i4")
    with np.errstate(all="ignore"):
        check(
            function_from(text, np=library, math=math), *map(library.asarray, (*arrays, arrays[1] + 1j * arrays[0][0]))
        )


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
def test_products_solvers_and_transforms_do_not_return_to_python(dtype, xp, monkeypatch):
    def f(a, v):
        for i in range(2, 16):
            b, u, odd = a[:i, :i], v[:i], a.real[:, : 2 * i - 1 : 2]
            linear = xp.linalg.solve(b, u), xp.linalg.solve(b.T, a[:i]), xp.linalg.inv(b), xp.linalg.det(b / N)
            rows = xp.fft.fft(u), xp.fft.ifft(b.T), xp.fft.rfft(u.real), xp.fft.rfft(odd[:, 1:]), xp.fft.irfft(b)
            planes = xp.fft.fft2(odd), xp.fft.ifft2(b), xp.fft.rfft2(odd), xp.linalg.cholesky(b), a @ a[::-1], a.T @ odd
        return linear, rows, planes

    monkeypatch.setattr("ndfuse._transforms.loops.python_calls.PythonCall", None)
    check(f, xp.asarray((positive_definite(N) + N * np.eye(N)).astype(dtype)), xp.asarray(numbers(N, dtype=dtype)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("length", [1, 2, 9])
def test_look_ups_and_running_sums_do_not_return_to_python(dtype, length, monkeypatch):
    def f(table, values, keys, out):
        for i, key in enumerate(keys):
            out[i, 0], out[i, 1] = np.searchsorted(table, key), table.searchsorted(float(key), side="right")
            out[i, 2] = np.searchsorted(np.cumsum(values[::-1] * 2), i)
            if key == key:
                out[i, 3] = np.interp(key, table, values)
        return np.searchsorted(table, 0.1), np.interp(3, table, values), (values > 4).cumsum(), values.cumsum()

    monkeypatch.setattr("ndfuse._transforms.loops.python_calls.PythonCall", None)
    table = np.array([0.1, 2, 2, 3, 4.5, 6, 6, 7, 9][:length]).astype(dtype)
    keys = np.concatenate([table, numbers(N), [-1, 0.1, 99, np.inf, -np.inf, np.nan]])
    check(f, table, numbers(length, dtype=dtype), keys, np.zeros((len(keys), 4)))


def test_look_ups_among_infinities_and_nans(xp):
    def f(table, values, keys, out):
        for i, key in enumerate(keys):
            out[i, 0], out[i, 1] = xp.searchsorted(table, key), xp.searchsorted(table, key, "right")
            out[i, 2] = xp.interp(key, table[:5], values)
        return xp.searchsorted(table, keys[0]), xp.interp(keys[0], table[:5], values), (keys > 1).cumsum()

    table, values = [0, 1, 2, 3, np.inf, np.nan, np.nan], [1, np.inf, np.inf, 2, 5]
    keys = [*np.arange(-1, 5, 0.25), np.inf, np.nan]
    ours, theirs = ([xp.array(x) for x in (table, values, keys, np.zeros((len(keys), 3)))] for _ in range(2))
    compiled = nf.compile(f)
    with np.errstate(all="ignore"):
        assert_same((compiled(*ours), ours), (f(*theirs), theirs))
    assert compiled.loops.runs


@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
def test_cross_products_do_not_return_to_python(dtypes, xp, monkeypatch):
    def f(a, b):
        for i in range(N):
            a[i] = turned = xp.cross(a[i] / 9 + xp.cross(a[i], b[:, i]), b[::-1, i])
        return turned

    monkeypatch.setattr("ndfuse._transforms.loops.python_calls.PythonCall", None)
    check(f, xp.asarray(numbers(N, 3, dtype=dtypes[0])), xp.asarray(numbers(3, N, dtype=dtypes[1])))


@pytest.mark.parametrize("shape", ["a.shape", "*a.shape", "len(a), 1, 3", "a.shape[0], 0, 2"])
@pytest.mark.parametrize("first", ["pass", "log.append(0)"])
def test_a_loop_over_ndindex(shape, first):
    text = f"""def f(a, log):
    {first}
    for _ in range(N):
        a[0] += 1
    for n, (i, j, k) in enumerate(np.ndindex({shape})):
        a[i, j, k] += a[i - 1, j, k] + n
        if n % 40 == 7:
            log.append((i, j, k))
    for (i,) in np.ndindex(len(a)):
        a[i, 0, 0] = i
    for at in np.ndindex(a.shape):
        a[at] *= 2
    return at"""
    f = function_from(text, np=np, N=N)
    compiled, ours, theirs = nf.compile(f), (numbers(N, 4, 5), []), (numbers(N, 4, 5), [])
    assert_same((compiled(*ours), ours), (f(*theirs), theirs))
    assert len(compiled.loops.native) == 4 or (first != "pass" and ("*" in shape or ", 0," in shape))


@pytest.mark.parametrize("header", ["at, x in np.ndenumerate(a)", "at, x in zip(np.ndindex(a.shape), a.flat)"])
@pytest.mark.parametrize("first", ["pass", "log.append(0)"])
@pytest.mark.parametrize("is_dense", [True, False])
def test_a_loop_over_all_elements(header, first, is_dense):
    text = f"""def f(a, log):
    {first}
    for {header}:
        a[at[::-1]] += x
        if at[0] + at[1] == 36:
            log.append((at, x))
    return at"""
    f = function_from(text, np=np)
    ours, theirs = ((numbers(N, N) if is_dense else numbers(N, N).T, []) for _ in range(2))
    assert_same(((compiled := nf.compile(f))(*ours), ours), (f(*theirs), theirs))
    assert compiled.loops.runs or not is_dense


@pytest.mark.parametrize("dtype", ["f8", "i8", "?"])
def test_folds_of_pythons_and_differences_do_not_return_to_python(dtype, xp, monkeypatch):
    def f(a):
        for i in range(1, N):
            v = a[i, :i]
            a.ravel()[i] = a[i, 1]
            a.T.ravel()[i + 1] = a[i, 2]
            builtins = sum(v), max(v), min(v), any(v), all(v), math.gcd(6 * i, -57)
            arrays = xp.diff(v), xp.diff(v[:1]), xp.count_nonzero(v), xp.ravel(a[:, :2] * 2)
        return builtins, arrays

    monkeypatch.setattr("ndfuse._transforms.loops.python_calls.PythonCall", None)
    check(f, xp.asarray((numbers(N, N) // 2).astype(dtype)))


@pytest.mark.parametrize("value", ["sum(x[:i])", "sum(x[i:].astype(np.uint8) * 29)", "max(x[i:])", "min(x[: i + 1])"])
def test_pythons_folds_are_not_numpys(value):
    f = function_from(f"def f(x, out):\n    for i in range(len(x)):\n        out[i] = r = {value}\n    return r", np=np)
    x = numbers(N)
    x[5] = 1 if "sum" in value else np.nan
    with np.errstate(all="ignore"):
        ours, theirs = np.zeros(N), np.zeros(N)
        assert_same((nf.compile(f)(x, ours), ours), (f(x, theirs), theirs))


def test_a_singular_matrix_raises_in_its_turn():
    def f(a, out):
        for i in range(N):
            out[i] = np.linalg.inv(a * (15 - i))[0, 0]

    with pytest.raises(np.linalg.LinAlgError):
        nf.compile(f)(np.eye(3), out := np.zeros(N))
    assert out[14] == 1 and not out[15:].any()


def test_large_passes_do_not_depend_on_the_threads(monkeypatch):
    def f(a, v):
        for _ in range(12):
            v = (a @ v + v @ a) / (a * v).sum() + a.sum(0) / a[a > 5].mean()
        return v

    results = []
    for threads in (1, 2, 3):
        monkeypatch.setattr(nf.config, "num_threads", threads)
        results.append(check(f, numbers(601, 601), numbers(601))(numbers(601, 601), numbers(601)).tobytes())
    assert len(set(results)) == 1


def test_sums_are_as_accurate_as_numpys():
    def f(x):
        for _ in range(12):
            total = x.sum()
        return total

    x = np.full(3_000_001, 0.1, np.float32)
    exact = math.fsum(x.tolist())
    assert abs(float(nf.compile(f)(x)) - exact) <= max(abs(float(x.sum()) - exact), np.spacing(np.float32(exact)))


@pytest.mark.parametrize(
    ("body", "is_parallel"),
    [
        ("b[i, j] = a[i - 1, j] + a[i, j + 1]", True),
        ("a[i, j] += a[i, j - 1]", True),
        ("t = 0.0\n            for k in range(9): t += a[i, k] * a[k, j]\n            b[j, i] = t", True),
        ("k = 0\n            while k < a[i, j] * 9: k += 1\n            b[i, j] = math.sqrt(k)", True),
        ("b[i, j] = 1\n            if a[i, j] > 8.99: return", False),
        ("a[i, j] += a[i - 1, j]", False),
        ("a[i, j] = a[j, i] + 1", False),
        ("b[0, j] += a[i, j]", False),
        ("b[i // 2, j] = a[i, j]", False),
        ("s += a[i, j]; b[i, j] = s", False),
        ("b[i, j] = s; s = a[i, j]", False),
    ],
)
def test_only_independent_turns_go_to_threads(body, is_parallel, monkeypatch):
    text = "def f(a, b):\n    s = 0.0\n    for i in range(1, len(a)):\n        for j in range(1, len(a) - 1):\n"
    f, written, spread = function_from(f"{text}            {body}\n", math=math), [], services.spread
    monkeypatch.setattr("ndfuse._transforms.loops.sharing.spread", lambda *x: written.append(1) or spread(*x))
    compiled = check(f, numbers(300, 300), numbers(300, 300))
    assert bool(written) == is_parallel
    ours, theirs = numbers(300, 300), numbers(300, 300)
    compiled(ours, ours[::-1]), f(theirs, theirs[::-1])
    assert_same(ours, theirs)


def test_an_error_in_a_shared_turn_keeps_only_the_earlier_writes():
    def f(a, b):
        for i in range(len(a)):
            for k in range(500):
                b[i] += math.sqrt(a[i] + k)

    given = np.where(np.arange(4000) == 1234, -3.0, 1.0), np.zeros(4000)
    wanted = loop_programs.outcome(f, deepcopy(given))
    assert loop_programs.outcome(check(f, np.ones(4000), np.zeros(4000)), given)[1] == wanted[1]
    assert given[1][1233] > 0 and not given[1][1234:].any()


def test_a_product_of_arguments_does_not_wrap():
    def f(x, n):
        for i in range(len(x)):
            x[i] = n * n + i

    check(f, np.zeros(N), 1 << 32, notes=2)


def copy(n, x, incx, y, incy):
    for i in range(n):
        y[i * incy] = x[i * incx]


@pytest.mark.parametrize(("incx", "incy"), [(1, 1), (2, 3), (1, 0), (-1, 1), (1, -2)])
def test_a_strided_copy(incx, incy):
    check(copy, 100_000, numbers(200_000), incx, np.zeros(300_000), incy, notes=0)


def fill(x, y, stop):
    for i in range(stop):
        x[i] = i
        y[i] = 1 / (30 - i)


@pytest.mark.parametrize(("length", "error"), [(N, IndexError), (40, ZeroDivisionError)])
def test_an_error_is_raised_at_its_line_with_the_earlier_writes_kept(length, error, xp):
    x, y = xp.zeros(40), xp.zeros(length)
    with pytest.raises(error) as raised:
        nf.compile(fill)(x, y, 40)
    last = min(length, 30)
    assert x.tolist() == [*range(last + 1), *[0] * (39 - last)] and y[last - 1] == 1 / (31 - last)
    lines = [frame.line for frame in traceback.extract_tb(raised.tb) if frame.name == "fill"]
    assert lines[-1] == "y[i] = 1 / (30 - i)"


def test_a_handler_sees_the_variables_as_they_were():
    def f(x):
        total = 0
        try:
            for i in range(500):
                total += i
                x[i] = total
        except IndexError:
            return i, total

    check(f, np.zeros(300), notes=1)


@pytest.mark.parametrize(
    "step", ["n * 3", "n + n", "n << 1", "-n - n", "n**2 % 10**30 + 2", "int(n * 2.5)", "abs(n) * -2"]
)
def test_a_python_integer_never_wraps(step):
    f = function_from(f"def f(n, x):\n    for i in range(90):\n        n = {step}\n        x[i] = n % 7\n    return n")
    assert nf.compile(f)(1, x := np.zeros(90)) == f(1, y := np.zeros(90)) and x.tolist() == y.tolist()


@pytest.mark.parametrize(
    "value", ["math.sqrt(20 - i)", "math.log(20 - i)", "math.exp(40 * i)", "10.0 ** (20 * i)", "i * 7", "i * 1e308 * 9"]
)
def test_errors_of_numbers_are_pythons(value):
    dtype = "i1" if value.startswith("i") else "f8"
    f = function_from(f"def f(x):\n    for i in range(30):\n        x[i] = {value}", math=math)
    wanted = loop_programs.outcome(f, [np.zeros(30, dtype)])
    assert issubclass(wanted[0][0], Exception) and loop_programs.outcome(nf.compile(f), [np.zeros(30, dtype)]) == wanted


@pytest.mark.parametrize("first", ["a[i]", "int(a[i])"])
@pytest.mark.parametrize("second", ["b[j]", "int(b[j]) or 1", "7", "-7", "8"])
def test_integers_divide_as_pythons_and_numpys_do(first, second, xp):
    text = f"""def f(a, b, out):
    for i in range(1, len(a)):
        for j in range(len(b)):
            x, y = {first}, {second}
            out[i, j] = x // y, x % y
    for j in range(len(b)):
        out[0, j] = divmod(a[0], b[j])"""
    edges = xp.asarray([-(2**63), 1 - 2**63, -(2**62), *range(-15, 16), 2**53 + 1, 2**62, 2**63 - 1])
    with np.errstate(all="ignore"):
        check(function_from(text), edges, edges, xp.zeros((len(edges), len(edges), 2), int))


def test_a_variable_that_no_turn_has_assigned_has_no_value():
    def f(x):
        for i in range(len(x)):
            if x[i] > 100:
                found = i
        return found

    with pytest.raises(UnboundLocalError):
        nf.compile(f)(numbers(N))


def test_a_read_only_array_is_not_written():
    x = np.zeros(N)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        nf.compile(fill)(x, np.zeros(N), N)


def test_pending_readers_and_exports_keep_the_old_values():
    x = nf.ones(100_000) * 2
    doubled, exported, view = x * 2, np.asarray(x), x[5:]
    nf.compile(fill)(x, nf.zeros(N), N)
    assert doubled[3] == 4 and exported[3] == 2 and view[1] == 6 and (x + 1)[7] == 8


@pytest.mark.parametrize("loop", ["while x[0] < 1: x[1] += 1", "for i in range(10**15): x[1] = x[1] / 2 + 1"])
def test_ctrl_c_stops_a_loop(loop):
    compiled, x = nf.compile(function_from(f"def f(x):\n    {loop}")), np.zeros(2)

    def interrupt():
        while x[1] == 0:
            pass
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(x)
    assert compiled.loops.runs == 1


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer's signal")
def test_a_signals_handler_may_use_an_array_in_the_middle_of_a_run():
    def f(x):
        while x[1] == 0:
            x[0] += 1
        x[0] = -1

    def handler(*_):
        if x[0] > 1000 and not seen:
            seen.append((float(x[0]), x * 2))
            x[1:] = 1

    x, seen, compiled = nf.zeros(100_000), [], nf.compile(f)
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        compiled(x)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    ((count, doubled),) = seen
    assert compiled.loops.runs and x[0] == -1 and doubled[:2].tolist() == [2 * count, 0]


def test_arguments_are_matched_as_python_matches_them():
    def f(x, /, a=2.0, *rest, b=1, **named):
        for i in range(len(x)):
            x[i] = a * i + b + len(rest)
        return x

    compiled = nf.compile(f)
    for defaults in ((2.0,), (5,)):
        f.__defaults__, f.__kwdefaults__ = defaults, {"b": defaults[0] * 3}
        for args, kwargs in (((), {}), ((3.0, 1, 1), {}), ((), {"b": 4, "a": 0.5}), ((), {"x": 1})):
            assert_same(compiled(np.zeros(N), *args, **kwargs), f(np.zeros(N), *args, **kwargs))
    assert compiled.loops.runs == 8
    with pytest.raises(TypeError, match=r"f\(\) got multiple values for argument 'a'"):
        compiled(np.zeros(N), 1, a=2)


def test_a_loop_sees_a_flag_that_another_thread_sets():
    def f(x):
        while not state["stop"]:
            x[0] = 1

    def stop():
        while x[0] == 0:
            pass
        state["stop"] = True

    state, x, compiled = {"stop": False}, np.zeros(1), nf.compile(f)
    threading.Thread(target=stop, daemon=True).start()
    compiled(x)
    assert compiled.loops.runs


def test_a_helper_that_fails_after_writing_to_its_last_result_writes_once():
    def step(last, n):
        if last is not None:
            last[0] += 1
        return np.ones(2) * (n * n % 7) + (0 if last is None else last)

    def f(n):
        last = None
        for _ in range(40):
            last = step(last, n)
            n *= 2
        return last

    check(f, 1, notes=2)  # the helper fails in every late turn, so Python then keeps the loop


TICK = """
def tick(state, by=1):
    state[0] += by
    state[state[0] // 150 + 1] += 1
    return state[0]

def twice(state):
    return tick(state) * tick(state)
"""


@pytest.mark.parametrize(
    "statement",
    [
        "x[i] = s[0] + tick(s) * 2 - s[0] * tick(s, by=tick(s) % 2)",
        "x[tick(s) % N] = s[0] + tick(s)",
        "x[tick(s) % N] = tick(s)",
        "x[:2] = (s * 2 + tick(s))[: tick(s) * 0 + 2]",
        "x[:3] = np.array([s[0], tick(s), s[0]]) + s[:2].dot(s[:2] * tick(s))",
        "t += s[0] + twice(s)",
        "if tick(s) % 3 < tick(s) % 4 or i > 9: x[i] = 1\n        elif -tick(s) % 2: t = i",
        "t = 1 / (tick(s) - 15) + tick(s)",
        "t = int(tick(s) + 9) ** 13 % 5 + tick(s)",
        "if i == 15: return s[0], tick(s), s[0]",
    ],
)
@pytest.mark.parametrize("start", [0, 280])  # from the second, the helper soon fails after its first write
def test_a_helper_may_write_in_the_middle_of_an_expression(statement, start):
    text = f"{TICK}\ndef f(x, s):\n    t = 0\n    for i in range(N):\n        {statement}\n    return t"
    f = function_from(text, np=np, N=N)
    compiled, arguments = nf.compile(f), lambda: [np.zeros(N), np.array([start, 0, 0])]
    with np.errstate(all="ignore"):
        assert loop_programs.outcome(compiled, arguments()) == loop_programs.outcome(f, arguments())
    assert compiled.loops.runs and "inside an expression" not in nf.explain(compiled)


def test_what_python_reads_before_a_helper_that_writes_is_read_before_it():
    text = f"""{TICK}
def swap(o):
    o.f = abs
    return -7
def f(x, s):
    t, o = 0.0, Box()
    for i in range(N):
        x[i] = i
        t += (t := 1.0) + tick(s)
    o.f = float
    return t, o.f(swap(o))"""
    f = function_from(text, N=N, Box=type("Box", (), {}))
    assert nf.compile(f)(np.zeros(N), np.zeros(9, int)) == f(np.zeros(N), np.zeros(9, int))


def test_an_operand_beside_a_helper_that_writes_is_not_kept():
    text = f"""{TICK}
def f(x, s):
    for i in range(N):
        x[i] = i
    operand = np.ones(3)
    watched = ref(operand)
    total = (operand * tick(s)).sum()
    del operand
    return watched() is None"""
    assert nf.compile(function_from(text, N=N, np=np, ref=weakref.ref))(np.zeros(N), np.zeros(9, int))


def test_a_helper_that_writes_is_only_called_where_python_would_call_it():
    text = f"""{TICK}
def f(x, s):
    for i in range(N):
        x[i] += i % 2 and tick(s)
        x[i] += tick(s) if i % 3 else 0 < i - 5 < tick(s)
        s[0] += tick(s) % 2
        x[i], x[tick(s) % N] = max(*s, tick(s)), s[0]
        while tick(s) % 3:
            pass
    return i"""
    f, arguments = function_from(text, N=N), lambda: [np.zeros(N), np.zeros(9, int)]
    assert loop_programs.outcome(nf.compile(f), arguments()) == loop_programs.outcome(f, arguments())


def test_a_loop_that_does_little_but_call_python_is_left_to_it():
    def light(x):
        for i in range(len(x)):
            x[i] = math.comb(i, 2)

    def heavy(x):
        for i in range(len(x)):
            x[i] = math.comb(i, 2) + np.exp(-x).sum()

    assert "does little but call functions" in nf.explain(check(light, np.zeros(1000), notes=2))
    check(heavy, np.zeros(1000))


def test_a_rare_statement_runs_as_python(capsys):
    def f(x):
        for i in range(1, 300):
            x[i] += x[i - 1]
            if i % 100 == 0:
                print(i, x[i])
        return i

    compiled = check(f, np.ones(300), notes=1)
    assert capsys.readouterr().out == "100 101.0\n200 201.0\n" * 4
    assert "it calls `print`" in nf.explain(compiled) and f":{f.__code__.co_firstlineno + 4} " in nf.explain(compiled)


def test_the_inner_loops_of_one_that_cannot_be_read_are_native():
    def f(x, history):
        for _ in range(3):
            history.append(float(x[-1]))
            for i in range(1, len(x)):
                x[i] = (x[i] + x[i - 1]) / 2

    assert "`append` of a list" in nf.explain(check(f, numbers(200), [], notes=1))


def test_outside_values_are_never_stale(monkeypatch):
    Point = namedtuple("Point", "x y")

    class Model:
        rate = 0.5

        def step(self, x, i, extra=1.0):
            x[i] = self.rate * SCALE + offset + extra + options["point"].y + self.table[i]

    def f(x):
        for i in range(len(x)):
            model.step(x, i)
        return x

    model, offset, options, compiled = Model(), 1, {"point": Point(1, 2)}, nf.compile(f)
    model.table = numbers(N)
    changes = [
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: setattr(model, "rate", np.float32(0.1)),
        lambda: setattr(model, "table", numbers(2 * N, dtype="i2")[::2]),
        lambda: model.table.fill(3),
        lambda: options.update(point=Point(5, 6.5)),
        lambda: setattr(Model.step, "__defaults__", (7,)),
        lambda: setattr(Model, "step", lambda self, x, i: x.fill(i)),
    ]
    for offset, change in enumerate([dict, *changes]):  # noqa: B007 (`step` reads it)
        change()
        assert_same(compiled(np.zeros(N)), f(np.zeros(N)))
    assert compiled.loops.runs >= len(changes)


def test_a_function_whose_file_has_changed_or_is_missing_runs_as_python(tmp_path):
    text = "def f(x):\n    for i in range(1, 100):\n        x[i] = x[i - 1] + 1\n    return x[-1]\n"
    (tmp_path / "changed.py").write_text(text.replace("+ 1", "+ 2"))
    for name in (str(tmp_path / "changed.py"), "<string>"):
        exec(compile(text, name, "exec"), namespace := {})
        compiled = nf.compile(namespace["f"])
        assert compiled(np.zeros(100)) == 99 and not compiled.loops.runs and not compiled.traces
        assert "no source text that matches" in nf.explain(compiled)


CORNERS = {
    "a nest that later has a pass": """
        last = None
        for t in range(13):
            for i in range(len(a)):
                s = 0.0
                for j in range(len(a)):
                    s += a[i, j]
                x[i] = s if last is None else s + last.mean()
            last = x""",
    "a variable that a library looks up": """
        limit = 0.0
        for i in range(100):
            limit += x[i]
        return look_up("limit")""",
    "a view beyond the first argument that holds its start": """
        for i in range(100):
            a[i, i] += row[i]
        return a[:, 0]""",
    "names like those of the generated code": """
        HOOKE = REST = SOURCE = 2.0
        for i in range(100):
            x[i] *= HOOKE + REST + SOURCE
            if i == 20:
                log.append(i)""",
    "a write whose argument changes its type": """
        s = 0
        for i in range(100):
            t = a * 0.5
            np.fill_diagonal(a, s)
            s = t.sum() / 1e5""",
    "a comprehension's variable with a global's name": """
        w = np.array([N for N in range(100)])
        for i in range(100):
            x[i] *= w[i]
            if i == 20:
                log.append(N)""",
    "equal numbers of two dtypes": """
        for i in range(100):
            x += np.ones(len(x), np.float32) + np.ones(len(x))""",
    "views of the same elements": """
        for i in range(100):
            y, c, d = x[:], x[1:], x[1:]
            e = d
        log.append([y is x, c is d, e is d])""",
    "the order of results in memory": """
        for i in range(100):
            r = np.concatenate((a.T, a.T), axis=1), a[:, np.arange(3)], a.T * a[0], a.T * a, a.T.sum(0)
        log.append([y.flags.f_contiguous for y in r])""",
    "an index that the statement changes": """
        for i in range(100):
            for j in range(12):
                a[0, j] += 1
            x[0], x[int(x[0])] = i + 1, -1""",
    "a helper's variable with no value": """
        for i in range(100):
            step(x, i, log)
            x[3] = (x * i)[::-1].copy()[1] % 3""",
    "a list that grows now and then": """
        for i in range(2000):
            x[0] += 1
            if i % 50 == 0:
                log.append(x[0])""",
    "rows, lists and attributes": """
        for k, (u, v) in enumerate(a[:, :2]):
            for c in weights:
                state.x += c * u * v * (k % 7 in (1, 2))""",
}
STEP = """
def step(x, i, log):
    x[0] += 1
    if i == 50:
        log.append(i)
    if i < 50:
        t = np.sort(x)
    if i < 50:
        x[1] = t[3]
"""


@pytest.mark.parametrize("name", CORNERS)
def test_corners(name):
    text = f"{STEP}\ndef f(row, a, x, log, state, weights):{CORNERS[name]}\n"
    f = function_from(text, np=np, N=N, look_up=lambda name: sys._getframe(1).f_locals[name])
    outcomes, compiled = [], nf.compile(f)
    for g in (compiled, f):
        a, x, log = numbers(300, 300), numbers(300), []
        outcomes.append((g(a[0], a, x, log, SimpleNamespace(x=x), [0.5, 2.0]), a, x, log))
    assert_same(*outcomes)
    assert compiled.loops.runs and "sets of types" not in nf.explain(compiled)


def test_a_library_function_that_writes_is_left_to_python():
    def f(a, b):
        for _ in range(100):
            t = b + 1
            nf.image.uniform_filter(a, 3, output=b)
            a[:] = (t + b) / 2.1
        return a

    assert_same(*(g(nf.asarray(numbers(8, 8)), nf.zeros((8, 8))) for g in (nf.compile(f), f)))


def test_strict_takes_a_native_function():
    assert_same(nf.compile(cholesky, strict=True)(positive_definite(N)), cholesky(positive_definite(N)))


def test_memory_stays_flat_and_nothing_is_kept():
    def f(x, turns):
        for i in range(turns):
            y = np.sort(x[: i % 900 + 1]) * 2
            x = np.concatenate((x[1:], y[:1] / 2))
        return x

    compiled, x = check(f, numbers(1000), N), numbers(1000)
    tracemalloc.start()
    try:
        result = compiled(x, 5000)
        assert tracemalloc.get_traced_memory()[1] < 300_000
    finally:
        tracemalloc.stop()
    gc.disable()
    try:
        gone = weakref.ref(x), weakref.ref(result)
        del x, result
        assert [x() for x in gone] == [None, None]
    finally:
        gc.enable()


def test_threads_write_separate_parts_of_one_array():
    def count(row):
        for _ in range(50):
            for i in range(len(row)):
                row[i] += 1

    compiled, table, interval = nf.compile(count), nf.zeros((3, 40_000)), sys.getswitchinterval()
    compiled(nf.zeros(N))

    def work(k):
        for _ in range(20):
            compiled(table[k]) if k else table[k].__iadd__(50)

    threads = [threading.Thread(target=work, args=(k,)) for k in range(3)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert (table == 1000).all()


def test_interp_between_falling_points_is_numpys():
    def f(out, xp, fp):
        for k in range(len(out)):
            out[k] = np.interp(k / 100, xp, fp)
        return out

    xp, fp = np.array([2.0, 1, 0]), np.array([1.0, 2, 3])
    np.testing.assert_array_equal(nf.compile(f)(np.zeros(300), xp, fp), f(np.zeros(300), xp, fp))
