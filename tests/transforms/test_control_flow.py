"""cond, while_loop and scan, against the same programs written with Python's own control flow."""

import numpy as np
import pytest
from differences import assert_derivatives
from oracle import assert_same

import ndfuse as nf
from ndfuse._core.errors import TraceError


def python_scan(f, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for index in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, ys[index] = f(carry, xs[index])
    return carry, np.stack(ys)


def python_while(test, body, value):
    while test(value):
        value = body(value)
    return value


def assert_close(got, want):
    np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-11, atol=1e-13)


def traced_cond(pred, *rest):
    """`cond` as the primitive, which it is inside any traced function."""
    return nf.scan(lambda carry, p: (carry, nf.cond(p, *rest)), None, nf.asarray([pred]))[1][0]


both_styles = pytest.mark.parametrize("cond", [nf.cond, traced_cond])


@both_styles
@pytest.mark.parametrize("pred", [True, False, 2, 0.0])
def test_cond_takes_one_branch(any_mode, cond, pred):
    x = np.arange(3, dtype=np.float32)
    got = cond(pred, lambda a, k: a["x"] * k, lambda a, k: a["x"] - 1, {"x": x}, 2.0)
    assert_same(got, x * 2 if pred else x - 1)


@both_styles
@pytest.mark.parametrize("pred", [True, False])
def test_number_takes_the_other_branchs_dtype(cond, pred):
    assert_same(cond(pred, lambda: nf.asarray(3, "float32"), lambda: 0.5), np.float32(3 if pred else 0.5))
    assert_same(cond(pred, lambda: 1, lambda: 0.5), np.float64(1 if pred else 0.5))


@both_styles
def test_dead_branch_launches_nothing(cond):
    x = nf.asarray(-np.eye(3))

    def dead():
        y = x
        for _ in range(200):
            y = y @ x
        return nf.linalg.cholesky(y @ x)

    with nf.profile() as profile:
        assert_same(cond(False, dead, lambda: x + 1), 1 - np.eye(3))
    assert "matmul" not in str(profile)
    assert "cholesky" not in str(profile)


@both_styles
def test_only_the_taken_branch_raises(cond):
    x, index = nf.arange(3.0), nf.asarray([7])
    assert_same(cond(False, lambda: x[index], lambda: x[:1]), np.zeros(1))
    with pytest.raises(IndexError):
        cond(True, lambda: x[index], lambda: x[:1])


@pytest.mark.parametrize(
    ("other", "error", "words"),
    [
        (lambda x: (x,), TypeError, "structure"),
        (lambda x: {"a": x[1:]}, ValueError, r"at \['a'\], has the shape \(3,\)"),
        (lambda x: {"a": x.astype("float32")}, TypeError, "dtype float64"),
        (lambda x: {"a": "text"}, TypeError, "str"),
    ],
)
def test_results_that_differ_are_refused(other, error, words):
    x = nf.arange(3.0)
    with pytest.raises(error, match=f"cond.*{words}"):
        nf.cond(True, lambda x: {"a": x}, other, x)
    with pytest.raises(error, match="scan"):
        nf.scan(lambda carry, _: (other(carry["a"]), None), {"a": x}, length=2)
    with pytest.raises(error, match="while_loop"):
        nf.while_loop(lambda carry: False, lambda carry: other(carry["a"]), {"a": x})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nf.cond(nf.ones(2), int, int), "must be 0-d"),
        (lambda: nf.cond(None, int, int), "not NoneType"),
        (lambda: nf.while_loop(lambda x: x > 0, abs, nf.ones(2)), "must be 0-d"),
        (lambda: nf.scan(lambda c, x: (c, x), 0), "length"),
        (lambda: nf.scan(lambda c, x: (c, x), 0, length=-1), "length"),
        (lambda: nf.scan(lambda c, x: (c, x), 0, 1.0), "0-d"),
        (lambda: nf.scan(lambda c, x: (c, x), 0, (nf.ones(2), nf.ones(3))), r"\[2, 3\]"),
        (lambda: nf.scan(lambda c, x: (c, x), 0, nf.ones(2), length=3), r"\[2, 3\]"),
        (lambda: nf.scan(lambda c, x: c, 0, nf.ones(2)), "pair"),
        (lambda: nf.scan(lambda c, x: (c, x if x > 0 else -x), 0, nf.ones(2)), "nf.cond"),
    ],
)
def test_bad_calls_are_refused(call, words):
    with pytest.raises(nf.Error, match=words):
        call()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 5])
def test_scan_matches_a_python_loop(any_mode, rng, reverse, length):
    w, h, xs = rng.normal(size=(3, 3)), rng.normal(size=3), rng.normal(size=(3, length)).T

    def program(xp, scan):
        weights = xp.asarray(w)
        return scan(lambda h, x: (xp.tanh(weights.T @ h + x), h * x), xp.asarray(h), xp.asarray(xs), reverse=reverse)

    assert_same(program(nf, nf.scan), program(np, python_scan), exact=False)


def test_scan_over_trees_and_nothing(any_mode):
    x = np.arange(4.0)
    carry, ys = nf.scan(lambda c, x: ({"n": c["n"] + 1, "w": c["w"]}, (x[0] * x[1], None)), {"n": 0, "w": x}, [x, x])
    assert_same((carry["n"], carry["w"], ys[0], ys[1]), (np.int64(4), x, x * x, None))
    assert_same(nf.scan(lambda c, _: ((c[1], c[0] + c[1]), c[0]), (0, 1), length=6)[1], np.array([0, 1, 1, 2, 3, 5]))
    assert_same(nf.scan(lambda c, y: (c + y, c * y), x, np.ones((0, 4))), (x, np.ones((0, 4))))
    assert nf.scan(lambda c, _: (None, None), None, length=3) == (None, None)


def test_numbers_in_a_carry_get_a_python_loops_types(any_mode):
    xs = np.arange(1, 9, dtype=np.float32).reshape(4, 2)

    def step(carry, x):
        count, mean, _, time = carry
        return (count + 1, mean + (x - mean) / (count + 1), mean, time + 0.5), x * time

    (count, mean, older, time), ys = nf.scan(step, (0, 0.0, 0.0, 0), xs)
    want, want_ys = python_scan(step, (0, 0.0, 0.0, 0), xs)
    assert_same((count, mean, older, time, ys), (np.int64(4), want[1], want[2], np.float64(2), want_ys))
    assert_same(nf.scan(lambda c, x: (c.sum() + x, None), 0.0, np.ones(3))[0], np.float64(3))
    assert_same(nf.scan(lambda done, x: (~done & x, None), False, np.ones(3, bool))[0], np.True_)


def test_a_body_may_write_to_its_carry(any_mode):
    start = nf.zeros(5)

    def fill(state):
        index, values = state
        values[index] = values[index - 1] + index
        return index + 1, values

    assert_same(nf.while_loop(lambda state: state[0] < 5, fill, (1, start))[1], np.cumsum(np.arange(5.0)))
    assert_same(start, np.zeros(5))


def collatz(n, while_loop=nf.while_loop, where=nf.where):
    return while_loop(lambda s: s[0] != 1, lambda s: (where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1), (n, 0))[1]


def test_while_loop_matches_a_python_loop(any_mode):
    want = [collatz(n, python_while, np.where) for n in (1, 6, 27)]
    assert [int(collatz(n)) for n in (1, 6, 27)] == want
    assert_same(nf.vmap(collatz)(np.array([1, 6, 27])), np.array(want))
    assert_same(nf.vmap(nf.vmap(collatz))(np.array([[1, 6, 27], [27, 1, 1]]))[1], np.array([want[2], 0, 0]))


def test_a_failed_check_ends_a_loop():
    table = nf.ones(3)
    with pytest.raises(IndexError):
        nf.while_loop(lambda i: table[i] > 0, lambda i: i + 1, 0)
    with pytest.raises(IndexError):
        nf.scan(lambda c, i: (c + table[i], None), 0.0, np.array([0, 5, 1]))
    with pytest.raises(IndexError):
        nf.scan(lambda c, i: (c, nf.vmap(lambda k: table[k])(i)), None, np.array([[0, 1], [1, 5]]))


def test_finished_members_of_a_batch_raise_nothing():
    table = nf.arange(4.0)

    def tail_sum(start):
        return nf.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] + table[s[0]]), (start, 0.0))[1]

    assert_same(nf.vmap(tail_sum)(np.array([0, 3, 9])), np.array([6.0, 3.0, 0.0]))
    with pytest.raises(IndexError):
        nf.vmap(tail_sum)(np.array([0, -9]))


def test_a_batched_branch_runs_only_on_what_it_was_meant_for():
    table = nf.arange(4.0)
    look_up = nf.vmap(lambda i: nf.cond(i < 4, lambda: table[i], lambda: -1.0))
    assert_same(look_up(np.array([9, 2])), np.array([-1.0, 2.0]))
    assert_same(look_up(np.array([9, 8])), np.array([-1.0, -1.0]))
    with pytest.raises(IndexError):
        look_up(np.array([9, -9]))
    never_ends_at_zero = nf.vmap(lambda n: nf.cond(n > 0, collatz, lambda n: -1, n))
    assert_same(never_ends_at_zero(np.array([0, 6])), np.array([-1, 8]))


@pytest.mark.parametrize("root", [lambda x, w: (nf.sqrt(x) @ w).sum(), lambda x, w: (nf.sqrt(x)[:, None] * w).sum()])
def test_the_untaken_branch_adds_no_nan_to_gradients(root):
    def loss(xs, w):
        return nf.vmap(lambda x: nf.cond(x[0] > 0, lambda: root(x, w), lambda: x.sum()))(xs).sum()

    got = nf.grad(loss, (0, 1))(np.array([[-1.0, -4.0], [1.0, 4.0]]), np.ones((2, 2)))
    assert_same(got, (np.array([[1, 1], [1, 0.5]]), np.array([[1.0, 1.0], [2.0, 2.0]])))


def recurrent(w, xs):
    def step(carry, x):
        count, h = carry
        h = nf.cond(x[0] > 0, lambda: nf.tanh(w @ h + x), lambda: h * x)
        return (count + 1, h), h.sum() * count

    (_, h), ys = nf.scan(step, (0, w[0]), xs, reverse=True)
    return h.sum() + (ys * ys).sum()


def nested_scans(w, xs):
    def outer(total, row):
        return total * nf.scan(lambda c, x: (nf.sin(c * x + w[0, 0]), None), w[1, 1], row)[0], total

    return nf.scan(outer, 1.0, xs)[1].sum()


@pytest.mark.parametrize("function", [recurrent, nested_scans])
def test_derivatives_match_finite_differences(rng, function):
    assert_derivatives(function, rng.normal(size=(2, 2)), np.array([[0.5, 1.0], [-0.7, 0.4], [0.3, -0.9]]))


def test_reverse_mode_recomputes_a_history_that_was_not_stored(rng, monkeypatch):
    w, xs = rng.normal(size=(2, 2)), rng.normal(size=(3, 2))
    stored = nf.grad(recurrent)(w, xs)
    for limit in ("MAX_STORED_BYTES", "MAX_STORED_SHARE"):
        monkeypatch.setattr(f"ndfuse._transforms.control.products.{limit}", 0)
    assert_close(nf.grad(recurrent)(w, xs), stored)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0)])
def test_batches_and_gradients_compose_in_either_order(rng, in_axes):
    shapes = [(2, 2), (3, 2)]
    args = [
        rng.normal(size=shape if axis is None else (3, *shape)) for shape, axis in zip(shapes, in_axes, strict=True)
    ]
    members = [[x if axis is None else x[k] for x, axis in zip(args, in_axes, strict=True)] for k in range(3)]
    values, gradients = zip(*(nf.value_and_grad(recurrent)(*member) for member in members), strict=True)
    assert_close(nf.vmap(recurrent, in_axes)(*args), nf.stack(values))
    assert_close(nf.vmap(nf.grad(recurrent), in_axes)(*args), nf.stack(gradients))
    of_batch = nf.grad(lambda *args: nf.vmap(recurrent, in_axes)(*args).sum())(*args)
    assert_close(of_batch, nf.stack(gradients) if in_axes[0] == 0 else sum(gradients))


def newton_root(a):
    return nf.while_loop(lambda x: abs(x * x - a) > 1e-14 * a, lambda x: (x + a / x) / 2, 1.0)


def test_while_loop_has_forward_derivatives_only():
    a = np.array([2.0, 900.0])
    assert_close(nf.vmap(nf.jacfwd(newton_root))(a), 0.5 * a**-0.5)
    assert_close(nf.jvp(nf.vmap(newton_root), (a,), (np.ones(2),))[1], 0.5 * a**-0.5)
    assert_close(nf.jacfwd(nf.jacfwd(newton_root))(2.0), -0.25 * 2**-1.5)
    with pytest.raises(TraceError, match=r"while_loop.*reverse"):
        nf.grad(newton_root)(2.0)
    assert_close(nf.grad(lambda a: a * newton_root(nf.stop_gradient(a)))(4.0), 2.0)


@pytest.mark.parametrize(
    "construct",
    [
        lambda body: nf.cond(False, body, lambda: 0),
        lambda body: nf.scan(lambda c, _: (c, body()), 0, length=3),
        lambda body: nf.while_loop(lambda c: c < 3, lambda c: c + 1 + body(), 0),
    ],
)
def test_a_write_to_an_outside_array_is_refused(any_mode, construct):
    counter = nf.zeros(2)

    def count():
        counter[0] += 1
        return 0

    with pytest.raises(TraceError, match="outside"):
        construct(count)
    assert_same(counter, np.zeros(2))


def test_scan_draws_what_a_python_loop_draws(any_mode):
    def program(scan):
        generator = nf.random.default_rng(5)

        def inner(total, x):
            return total + x * generator.random(()), total

        def outer(total, x):
            return scan(inner, total, x + generator.random(2))[0], generator.random(3)

        return *scan(outer, 0.0, nf.ones((4, 2))), generator.random(2)

    for got, want in zip(program(nf.scan), program(python_scan), strict=True):
        assert_close(got, want)


def test_a_gradient_sees_the_draws_of_the_forward_pass(monkeypatch):
    def product(x):
        return nf.scan(lambda c, _: (c * nf.random.random(()), None), x, length=4)[0]

    for limit in ("MAX_STORED_BYTES", "MAX_STORED_SHARE"):
        monkeypatch.setattr(f"ndfuse._transforms.control.products.{limit}", 0)
    assert_close(*nf.value_and_grad(product)(1.0))


def test_while_loop_draws_anew_in_each_turn_and_call():
    def fill(state):
        index, values = state
        values[index] = generator.random(2)
        return index + 1, values

    generator = nf.random.default_rng(5)
    runs = [nf.while_loop(lambda state: state[0] < 4, fill, (0, nf.zeros((4, 2))))[1] for _ in range(2)]
    assert len(np.unique(np.asarray(nf.concat([*runs, generator.random((20, 2))])))) == 56


def test_other_lengths_and_numbers_compile_nothing():
    def decay(rate, length):
        return float(nf.scan(lambda c, x: (c * rate + x, None), 0.0, np.ones(length))[0])

    decay(0.25, 3)
    with nf.profile() as profile:
        assert decay(0.5, 40) == 2 - 0.5**39
    assert profile.compiles == 0


def test_compile_makes_one_trace_of_all_three():
    def program(x, start):
        total, sums = nf.scan(lambda c, v: (c + v, c), start, x)
        return nf.cond(total > 4, lambda: sums, lambda: -sums), nf.while_loop(lambda c: c < total, lambda c: 2 * c, 1)

    compiled = nf.compile(program, strict=True)
    for turn, start in enumerate([0.0, 1.0, -9.0, 40.0, 2.5]):
        x = nf.arange(3, dtype="float32") + turn
        assert_same(compiled(x, start), [np.asarray(y) for y in program(x, start)])
    assert compiled.traces == 2  # the second finds that `start` changes


def test_gradients_pass_through_compile(rng):
    inside, outside = nf.compile(nf.grad(recurrent), strict=True), nf.grad(nf.compile(recurrent))
    for _ in range(3):
        w, xs = nf.asarray(rng.normal(size=(2, 2))), nf.asarray(rng.normal(size=(3, 2)))
        assert_close(inside(w, xs), nf.grad(recurrent)(w, xs))
        assert_close(outside(w, xs), nf.grad(recurrent)(w, xs))
    assert inside.traces == 1


def test_a_compiled_branch_checks_only_when_it_is_taken():
    look_up = nf.compile(lambda x, i: nf.cond(i < 3, lambda: x[i], lambda: -1.0), strict=True)
    assert [float(look_up(nf.arange(3.0), nf.asarray(i)[()])) for i in (7, 1, 2, 9)] == [-1, 1, 2, -1]
    with pytest.raises(IndexError):
        look_up(nf.arange(3.0), nf.asarray(-7)[()])


def test_compiled_loops_draw_what_the_function_draws():
    def walker():
        generator = nf.random.default_rng(5)

        def walk(x):
            x, path = nf.scan(lambda c, _: (c + generator.random(2), c), x + 0.0, length=3)
            return path.sum() + nf.while_loop(lambda c: c < 9, lambda c: c + generator.random(()), 0.0)

        return walk

    compiled, plain = nf.compile(walker(), strict=True), walker()
    for _ in range(3):
        assert_close(compiled(nf.zeros(2)), plain(nf.zeros(2)))
    assert compiled.traces == 1
