"""custom_jvp, custom_vjp and checkpoint. The rules here are wrong on purpose, so that using them shows."""

import functools
import gc
import weakref

import numpy as np
import pytest
from differences import assert_derivatives
from oracle import assert_same

import ndfuse as nf
from ndfuse._core.errors import TraceError


@nf.custom_jvp
def forward_sine(x, w):
    return nf.sin(x) * w


@forward_sine.defjvp
def _(primals, tangents):
    (x, w), (dx, dw) = primals, tangents
    return forward_sine(x, w), 3 * x * x * dx + x * dw


@nf.custom_vjp
def reverse_sine(x, w):
    return nf.sin(x) * w


reverse_sine.defvjp(
    lambda x, w: (reverse_sine(x, w), {"x": x}), lambda saved, g: (3 * saved["x"] ** 2 * g, saved["x"] * g)
)

X = np.array([0.5, 1.0, 2.0])
both_kinds = pytest.mark.parametrize("sine", [forward_sine, reverse_sine])


def summed_by_scan(f, xs, w):
    return nf.scan(lambda total, x: (total + f(x, w), None), 0.0, xs)[0]


WAYS = {
    "loop": lambda f, xs, w: sum(f(x, w) for x in xs),
    "vmap": lambda f, xs, w: nf.vmap(f, (0, None))(xs, w).sum(),
    "vmap twice": lambda f, xs, w: nf.vmap(nf.vmap(f, (0, None)), (0, None))(xs[None], w).sum(),
    "scan": summed_by_scan,
    "checkpoint": lambda f, xs, w: nf.checkpoint(WAYS["loop"])(f, xs, w),
    "compile": lambda f, xs, w: nf.compile(lambda xs, w: f(xs, w + nf.zeros(3)).sum())(xs, w),
    "trace": lambda f, xs, w: nf.trace(lambda xs, w: summed_by_scan(f, xs, w), np.ones(3), np.float64(1))(xs, w),
    "batched cond": lambda f, xs, w: nf.vmap(lambda x: nf.cond(x > 0, f, nf.multiply, x, w))(xs).sum(),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@both_kinds
@every_way
def test_the_rule_is_used_to_second_order(sine, way):
    total = functools.partial(way, sine)
    value, gradients = nf.value_and_grad(total, (0, 1))(X, 2.0)
    assert_same((value, *gradients), (2 * np.sin(X).sum(), 3 * X**2, X.sum()), exact=False)
    assert_same(nf.grad(lambda xs: nf.grad(total)(xs, 2.0).sum())(X), 6 * X, exact=False)


@both_kinds
def test_plain_calls_and_batches_of_gradients(any_mode, sine):
    assert_same(sine(nf.asarray(X), w=2.0), 2 * np.sin(X), exact=False)
    assert_same(nf.vmap(nf.grad(sine), (0, None))(X, 2.0), 3 * X**2)
    assert_same(nf.grad(lambda x: sine(x, 2.0).sum() * 0.5)(X.astype("float32")), (1.5 * X**2).astype("float32"))


@both_kinds
@pytest.mark.parametrize("way", ["loop", "scan", "checkpoint"])
def test_a_compiled_gradient_uses_the_rule(sine, way):
    gradient = nf.compile(nf.grad(lambda xs, w: WAYS[way](sine, xs, w)), strict=True)
    for xs in (X, X + 1):
        assert_same(gradient(nf.asarray(xs), nf.asarray(2.0)), 3 * xs**2)
    assert gradient.traces == 1


@every_way
def test_forward_mode_needs_a_forward_rule(way):
    assert_same(nf.jvp(lambda xs: way(forward_sine, xs, 2.0), (X,), (X,))[1], (3 * X**3).sum())
    with pytest.raises(TraceError, match=r"custom_vjp.*forward"):
        nf.jvp(lambda xs: way(reverse_sine, xs, 2.0), (X,), (X,))


def test_a_rule_that_calls_its_function_is_used_at_every_order():
    @nf.custom_jvp
    def grow(x):
        return nf.exp(x)

    grow.defjvps(lambda t, result, x: 2 * result * t)
    assert float(nf.grad(nf.grad(nf.grad(grow)))(0.0)) == 8
    assert float(nf.jacfwd(nf.grad(nf.jacfwd(grow)))(0.0)) == 8


def test_a_linear_function_may_be_its_own_rule():
    running = nf.custom_jvp(lambda x: nf.cumsum(x))
    running.defjvp(lambda primals, tangents: (running(*primals), running(*tangents)))
    assert_same(nf.grad(lambda x: running(x).sum())(X), np.array([3.0, 2.0, 1.0]))


@every_way
def test_nondiff_arguments_trees_and_none(way):
    @functools.partial(nf.custom_vjp, nondiff_argnums=(0, 2))
    def limited(limit, pair, high, offset=1):
        return {"y": pair[0] * pair[1] + offset, "count": nf.asarray(1)}

    limited.defvjp(
        lambda *args: (limited(*args), None), lambda limit, high, _, g: ((limit(9 * g["y"], high), None), None)
    )
    got = nf.grad(functools.partial(way, lambda x, w: limited(nf.minimum, (x, w), x + w)["y"]), (0, 1))(X, 2.0)
    assert_same(got, (X + 2, np.float64(0)))


@pytest.mark.parametrize("forward", [True, False])
@every_way
def test_a_closure_keeps_its_gradient(forward, way):
    def scaled(x, w):
        if forward:
            f = nf.custom_jvp(lambda x: x * w)
            f.defjvps(lambda t, result, x: 5 * w * t)
        else:
            f = nf.custom_vjp(lambda x: x * w)
            f.defvjp(lambda x: (f(x), None), lambda _, g: (5 * w * g,))
        return f(x)

    assert_same(nf.grad(functools.partial(way, scaled), (0, 1))(X, 2.0), (np.full(3, 10.0), X.sum()))


def test_a_traced_value_that_only_the_rule_closes_over_is_refused():
    def scaled(x):
        f = nf.custom_vjp(lambda y: y)
        f.defvjp(lambda y: (y, None), lambda _, g: (x * g,))
        return f(x + 1)

    with pytest.raises(TraceError, match="closes over"):
        nf.grad(lambda xs: nf.vmap(scaled)(xs).sum())(X)


def test_the_forward_rule_runs_once_at_the_call_and_may_leave_ndfuse():
    calls = []

    def forward(x):
        calls.append("forward")
        return np.exp(np.asarray(x)) if x[0] > 0 else x, np.asarray(x)

    foreign = nf.custom_vjp(lambda x: calls.append("function"))
    foreign.defvjp(forward, lambda x, g: (np.exp(x) * np.asarray(g),))
    _, pull = nf.vjp(foreign, X)
    assert calls == ["forward"]
    assert_same(pull(np.ones(3))[0], np.exp(X))


def test_a_rule_gets_the_functions_own_random_numbers_or_is_refused():
    def forward(x):
        noise = nf.random.random(x.shape)
        return x * noise, noise

    noisy = nf.custom_vjp(lambda x: forward(x)[0])
    noisy.defvjp(forward, lambda noise, g: (g * noise,))
    value, gradient = nf.value_and_grad(noisy)(1.0)
    assert value == gradient
    with pytest.raises(TraceError, match="random"):
        nf.grad(lambda xs: summed_by_scan(lambda x, _: noisy(x), xs, None))(X)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (None, "no rule"),
        ((lambda x: x, None), "pair"),
        ((lambda x: (x, None), lambda _, g: g), "tuple of 1"),
        ((lambda x: (x, None), lambda _, g: (g[1:],)), r"shape \(2,\)"),
    ],
)
def test_bad_rules_are_refused(rules, words):
    f = nf.custom_vjp(lambda x: x)
    if rules:
        f.defvjp(*rules)
    with pytest.raises(nf.Error, match=words):
        nf.grad(lambda x: f(x).sum())(X)


def test_checkpoint_changes_no_derivative(rng):
    def loss(w, x):
        @nf.remat
        def layer(h, *, power):
            return nf.tanh(w @ h) ** power if h[0] > 0 else h * w[0]

        return nf.checkpoint(lambda: layer(layer(x, power=2), power=1))().sum()

    assert_derivatives(loss, rng.normal(size=(2, 2)), np.array([0.5, -1.0]))


def test_checkpoint_keeps_writes_and_random_numbers():
    def loss(x):
        side = nf.zeros(3)

        @nf.checkpoint
        def block(x):
            side[1:] = x[1:] * nf.random.random(2)
            x *= 2

        block(x)
        return side.sum() + x.sum()

    value, gradient = nf.value_and_grad(loss)(np.ones(3))
    assert float(gradient[0]) == 2
    assert float(value) == pytest.approx(float(gradient.sum()), rel=1e-14)


def test_checkpoint_hides_no_lost_derivative():
    with pytest.raises(TraceError, match="cannot leave"):
        nf.grad(nf.checkpoint(lambda x: np.asarray(x * 2).sum()))(X)


def test_checkpoint_lowers_the_peak(rng):
    x, w = nf.asarray(rng.normal(size=(512, 16))), nf.asarray(rng.normal(size=(16, 16)) / 4)

    def block(h, w):
        for _ in range(6):
            h = nf.tanh(h @ w)
        return h

    def run(block):
        def loss(w):
            return functools.reduce(block, [w] * 6, x).sum()

        with nf.config.override(eager_below=0), nf.profile() as profile:
            gradient = np.asarray(nf.grad(loss)(w))
        return gradient, profile.peak_bytes / x.nbytes

    (plain, plain_peak), (recomputed, peak) = run(block), run(nf.checkpoint(block))
    np.testing.assert_allclose(recomputed, plain, rtol=1e-9)
    assert peak < plain_peak / 3  # 6 results of blocks and the 6 layers of one, against 36 layers


def test_a_compiled_checkpoint_updates_captured_state():
    running = nf.zeros(3)

    @nf.checkpoint
    def block(x):
        running[...] += x
        return nf.sum(x * x)

    gradient = nf.compile(nf.grad(block), strict=True)
    for scale in (1, 2, 3):
        assert_same(gradient(nf.asarray(X * scale)), 2 * scale * X)
    assert_same(running, 6 * X)
    assert gradient.traces == 1


@pytest.mark.parametrize(
    "around", [nf.checkpoint, lambda f: lambda x: nf.scan(lambda c, _: (f(c), None), x, None, 1)[0]]
)
def test_a_rule_that_runs_later_refuses_a_variable_that_has_changed(around):
    def loss(x, factors):
        @nf.custom_jvp
        def scaled(x):
            return factor * x

        scaled.defjvps(lambda tangent, result, x: factor * tangent)
        for value in factors:
            factor = value
            x = around(scaled)(x)
        return x

    assert nf.grad(loss)(1.0, [3.0, 3.0]) == 9
    with pytest.raises(nf.Error, match="'factor' that it reads has changed"):
        nf.grad(loss)(1.0, [2.0, 3.0])


def test_an_object_whose_rule_made_its_pending_array_is_collected():
    class Holder:
        def slope(self, primals, tangents):
            return primals[0] * 2, tangents[0] * 2

    holder, double = Holder(), nf.custom_jvp(lambda x: x * 2)
    double.defjvp(holder.slope)
    holder.result = nf.scan(lambda carry, x, f=double: (f(carry) + x, x), nf.zeros(()), nf.ones(3))[0]
    alive = weakref.ref(holder)
    del holder, double
    gc.collect()
    assert alive() is None
