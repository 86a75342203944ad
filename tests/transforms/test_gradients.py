"""What `grad` and its relatives promise, and derivatives at the points where finite differences cannot tell."""

import cmath
import gc
import logging
import math
import weakref

import mpmath
import numpy as np
import pytest
import scipy.special
from oracle import assert_same
from transform_cases import FOLDS, MOVEMENT, as_list, by_reference

import ndfuse as nf
from ndfuse._array.bridge import base_node


def slopes(function):
    """The derivative of an elementwise function."""
    return nf.grad(lambda x, *rest: function(x, *rest).sum())


def forward_slopes(function):
    return lambda x: nf.jvp(function, (x,), (nf.ones_like(x),))[1]


def assert_close(got, want, rtol=1e-13):
    np.testing.assert_allclose(np.asarray(got), want, rtol=rtol)


# The interface


def test_gradient_has_the_structure_of_the_arguments(any_mode):
    def loss(scale, tree, *, power):
        return scale * (tree["w"][0] ** power).sum() + tree["b"], {"note": "kept", "scale": scale}

    tree = {"w": [np.array([1.0, 2.0], "float32"), nf.ones(2)], "b": 3.0, "absent": None}
    (value, aux), (by_tree, by_scale) = nf.value_and_grad(loss, (-1, 0), has_aux=True)(2.0, tree, power=3)
    assert (value, by_scale, aux) == (21, 9, {"note": "kept", "scale": 2})
    assert list(by_tree) == list(tree) and (by_tree["b"], by_tree["absent"]) == (1, None)
    assert_same(by_tree["w"], [np.array([6, 24], "float32"), np.zeros(2)])
    assert nf.grad(loss, has_aux=True)(2.0, tree, power=1)[0] == 3
    assert nf.grad(lambda x, n: x * n, (0, 1), allow_int=True)(2.0, 3) == (3, 0)


def test_python_may_read_values(any_mode, capsys):
    def function(x):
        print(x)
        y = x
        while y < 100:
            y *= x
        return y * x.item() if x > 0 else x

    assert nf.grad(function)(3.0) == 5 * 3**4 * 3
    assert capsys.readouterr().out == "3.0\n"


def test_function_gets_its_own_copy(any_mode):
    def function(x, same):
        x[1:] *= x[:-1]
        return (x * same).sum()

    x = nf.asarray([1.0, 2.0, 3.0])
    assert_same([nf.grad(function)(x, x), x], [np.array([5.0, 11, 6]), np.array([1.0, 2, 3])])


def test_pullback_is_repeatable_and_outlasts_writes(any_mode):
    x, captured = nf.asarray([1.0, 2.0]), nf.asarray([3.0, 4.0])
    result, pullback, aux = nf.vjp(lambda x, s: ({"y": x * x * captured * s}, "aux"), x, 2.0, has_aux=True)
    for array in (x, captured, result["y"]):
        array += 1
        nf.eval(array)
    for _ in range(2):
        assert_same(pullback({"y": np.array([1.0, 10.0])}), (np.array([12.0, 320]), np.float64(163)))
    assert aux == "aux"


def test_jvp_over_trees():
    values, tangents, aux = nf.jvp(
        lambda p: ([p["a"] * p["b"], p["a"] > 0], 5), [{"a": 2.0, "b": 3.0}], [{"a": 1, "b": 10}], True
    )
    assert (values, tangents, aux) == ([6, True], [23, False], 5)


@pytest.mark.parametrize("jacobian", [nf.jacfwd, nf.jacrev])
def test_jacobian_blocks(rng, jacobian):
    def function(a, v):
        return {"product": a @ v if v[0] > -9 else None, "square": v @ v}, "aux"

    a, v = rng.normal(size=(2, 3)), rng.normal(size=3)
    got, aux = jacobian(function, (0, 1), has_aux=True)(a, v)
    assert_same(got["product"], (np.eye(2)[:, :, None] * v, a), exact=False)
    assert_same(got["square"], (np.zeros((2, 3)), 2 * v), exact=False)
    assert aux == "aux" and jacobian(nf.sin)(np.zeros(0)).shape == (0, 0)


def test_hessian(rng, any_mode):
    a, x = rng.normal(size=(3, 3)), rng.normal(size=3)
    got = nf.hessian(lambda p: p["s"] * (p["x"] @ a @ p["x"]))({"x": x, "s": 2.0})
    assert_close(got["x"]["x"], 2 * (a + a.T))
    assert_close([got["x"]["s"], got["s"]["x"]], [(a + a.T) @ x] * 2)


def test_nested_derivatives_keep_their_variables_apart():
    assert nf.grad(lambda x: x * nf.grad(lambda y: x + y)(x))(5.0) == 1
    function = lambda x: nf.exp(2 * x)  # noqa: E731
    for _ in range(5):
        function = nf.grad(function)
    assert function(0.0) == 32


def test_complex_conventions():
    z = np.complex128(1 + 2j)
    assert_close(nf.grad(lambda z: abs(z) ** 2)(z), 2 * np.conj(z))
    for transform in (nf.grad, nf.jacfwd, nf.jacrev):
        assert_close(transform(nf.sin, holomorphic=True)(z), np.cos(z))
    assert_close(nf.hessian(nf.sin, holomorphic=True)(z), -np.sin(z))


def test_stop_gradient():
    def function(x):
        stopped = nf.stop_gradient({"x": x, "name": "kept"})
        assert stopped["name"] == "kept"
        return x * np.asarray(stopped["x"]) * stopped["x"]

    assert (nf.grad(function)(3.0), nf.grad(nf.grad(function))(3.0)) == (9, 0)


def written_to_shared_memory(x):
    target = nf.asarray(np.zeros(2), copy=False)
    target[...] = x
    return target


@pytest.mark.parametrize(
    "leave",
    [
        np.asarray,
        np.from_dlpack,
        np.i0,
        scipy.special.j0,
        lambda x: np.array([*x]),
        lambda x: nf.arange(x[0], 9),
        written_to_shared_memory,
    ],
)
def test_a_gradient_is_not_lost_silently(any_mode, leave):
    with pytest.raises(nf.Error, match="cannot leave ndfuse"):
        nf.grad(lambda x: leave(x * 2).sum())(nf.ones(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nf.grad(nf.sin)(2), TypeError, "dtype int64"),
        (lambda: nf.grad(nf.sin)("2"), TypeError, "found a str"),
        (lambda: nf.grad(nf.sin)(np.ones(1)), TypeError, r"scalar, but it returned an array of shape \(1,\)"),
        (lambda: nf.grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
        (lambda: nf.grad(lambda x: None)(1.0), TypeError, "must return a scalar"),
        (lambda: nf.grad(nf.sin, has_aux=True)(1.0), TypeError, "must return a pair"),
        (lambda: nf.grad(lambda x: x > 0)(1.0), TypeError, "not bool"),
        (lambda: nf.grad(nf.sin)(1j), TypeError, "holomorphic=True"),
        (lambda: nf.jacfwd(nf.abs)(1j), TypeError, "arguments must be real"),
        (lambda: nf.grad(nf.sin, holomorphic=True)(1.0), TypeError, "must be complex"),
        (lambda: nf.grad(nf.sin, 1)(1.0), TypeError, "1 positional"),
        (lambda: nf.grad(nf.sin, (0, -1))(1.0), ValueError, "twice"),
        (lambda: nf.jvp(nf.sin, 1.0, 1.0), TypeError, "tuples or lists"),
        (lambda: nf.jvp(nf.sin, (1.0,), (np.ones(2),)), ValueError, "shape"),
        (lambda: nf.jvp(nf.sin, (1.0,), (1j,)), TypeError, "complex128"),
        (lambda: nf.vjp(nf.sin, 1.0)[1]([1.0]), TypeError, "structure"),
        (lambda: slopes(lambda x: x.view("float32"))(np.ones(2)), TypeError, "reinterpret cannot be differentiated"),
        (lambda: slopes(lambda mu: nf.random.vonmises(mu, 1.0))(np.ones(2)), TypeError, "cannot be differentiated"),
        (lambda: slopes(lambda a: nf.linalg.qr(a, "raw")[0])(np.eye(2)), TypeError, "raw"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, nf.Error)


# Values


@pytest.mark.parametrize("function", [nf.sqrt, nf.log, lambda x: x**1.5, lambda x: 1 / x, lambda x: nf.arccosh(x + 1)])
def test_branch_not_taken_adds_nothing_at_any_order(function):
    x, derivatives = nf.asarray([-1.0, 0.0, 2.0]), [lambda x: nf.where(x > 0, function(x), 0)]
    for _ in range(3):
        derivatives = [mode(each) for each in derivatives for mode in (slopes, forward_slopes)]
        got = np.array(by_reference(lambda derivatives=derivatives: [each(x) for each in derivatives]))
        assert (got[:, :2] == 0).all() and got[0, 2] != 0
        assert_close(got[:, 2], got[0, 2])


@pytest.mark.parametrize(
    ("ours", "exact", "points"),
    [
        (nf.tanh, mpmath.tanh, [-30, 1e-9, 300]),
        (nf.expm1, mpmath.expm1, [-50, 1e-20]),
        (nf.arcsin, mpmath.asin, [1 - 1e-13, 1e-15 - 1]),
        (nf.arctanh, mpmath.atanh, [1 - 1e-13]),
        (nf.arccosh, mpmath.acosh, [1 + 1e-13, 1e200]),
        (nf.arcsinh, mpmath.asinh, [-1e200]),
        (nf.special.expit, mpmath.sigmoid, [-60, 60]),
        (lambda x: nf.hypot(x, 1e200), lambda x: mpmath.hypot(x, 1e200), [3e200, 1]),
        (lambda x: nf.arctan2(x, 1e-200), lambda x: mpmath.atan2(x, 1e-200), [2e-200]),
        (
            lambda x: nf.logaddexp(x, 1e10),
            lambda x: mpmath.log(mpmath.exp(x) + mpmath.exp(1e10)),
            [1e10 - 40, 1e10 + 1],
        ),
    ],
)
def test_accurate_where_the_textbook_formula_is_not(ours, exact, points):
    with mpmath.workdps(600):
        want = [float(mpmath.diff(exact, x, h=abs(x) * mpmath.mpf(10) ** -40)) for x in points]
    assert_close(slopes(ours)(np.array(points, float)), want, rtol=1e-14)


def test_derivatives_of_gammaln():
    x, function = np.array([-40.25, -2.3, -1e-8, 1e-8, 0.5, 1.5, 9.5, 1e12]), nf.special.gammaln
    for order in range(3):
        function = slopes(function)
        (got,) = by_reference(lambda function=function: [function(x)])
        assert_close(got, [float(mpmath.psi(order, each)) for each in x], rtol=1e-12)


def test_kinks_and_zeros():
    assert_same(slopes(nf.power)(np.zeros(4), np.array([0, 1, 2, 0.5])), np.array([0, 1, 0, np.inf]))
    assert_same(slopes(lambda y: 0.0**y)(np.array([0.0, 2])), np.zeros(2))
    assert_same(nf.grad(nf.linalg.norm)(np.zeros(2)), np.zeros(2))
    assert nf.grad(nf.hypot, (0, 1))(0.0, 0.0) == (0, 0) and nf.grad(abs)(0.0) == 0
    assert nf.grad(nf.logaddexp, (0, 1))(-np.inf, -np.inf) == nf.grad(nf.maximum, (0, 1))(1.0, 1.0) == (0.5, 0.5)
    assert nf.grad(nf.grad(nf.logaddexp))(1.0, 1.0) == 0.25
    assert_same(nf.grad(nf.max)(np.array([2.0, 1, 2])), np.array([0.5, 0, 0.5]))


@pytest.mark.parametrize("function", [nf.special.logsumexp, lambda x: x[0] - nf.special.log_softmax(x)[0]])
def test_ties_do_not_bend_smooth_functions(function):
    assert_close(nf.hessian(function)(np.zeros(3)), np.eye(3) / 3 - 1 / 9)


def test_special_points_of_composed_functions():
    assert_close(slopes(lambda x: nf.interp(x, [0, 1, 2], [0, 2, 5]))(np.arange(3.0)), [2, 3, 3])
    assert_close([nf.grad(nf.sinc)(1e-9), nf.grad(nf.grad(nf.sinc))(0.0)], np.array([1e-9, 1]) * -(np.pi**2) / 3)
    assert_close(slopes(nf.special.xlogy)(np.zeros(2), np.array([2.0, 0])), [np.log(2), 0])
    assert_close(nf.grad(nf.special.factorial)(3.0), 6 * scipy.special.digamma(4))


def scattered_product(x):
    product = nf.ones(1)
    nf.multiply.at(product, [0, 0, 0], x)
    return product[0]


@pytest.mark.parametrize(
    "product", [nf.prod, lambda x: nf.cumprod(x)[-1], scattered_product, lambda x: nf.linalg.det(nf.diag(x))]
)
def test_products_are_exact_with_zeros(product):
    got = by_reference(lambda: [nf.grad(product)(np.array(x)) for x in ([2.0, 0, 3], [0.0, 0, 3])])
    assert_close(got, [[0, 6, 0], [0, 0, 0]])


def test_second_derivative_of_a_product_of_zeros():
    assert_close(nf.hessian(nf.prod)(np.array([0.0, 0, 3])), [[0, 3, 0], [3, 0, 0], [0, 0, 0]])


def test_repeated_singular_values():
    assert_close(nf.grad(lambda a: nf.linalg.norm(a, "nuc"))(np.eye(3)), np.eye(3))
    assert_close(nf.grad(lambda a: (nf.linalg.eigh(a).eigenvalues ** 2).sum())(np.eye(3)), 2 * np.eye(3))
    assert_close(slopes(nf.linalg.pinv)(np.eye(3, 2)), [[-1, -1], [-1, -1], [1, 1]])
    assert_close(slopes(lambda a: nf.linalg.lstsq(a, nf.ones(3))[0])(np.eye(3, 2)), [[-1, -1], [-1, -1], [1, 1]])


def test_symmetric_operands_get_symmetric_gradients():
    a = np.array([[2.0, 1], [1, 3]])
    assert_close(nf.grad(lambda a: 2 * nf.log(nf.diag(nf.linalg.cholesky(a))).sum())(a), np.linalg.inv(a))
    assert_close(nf.grad(lambda a: nf.log(nf.linalg.eigvalsh(a)).sum())(a), np.linalg.inv(a))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_floats_round_once(dtype):
    x = nf.asarray([2.0**-10, 2.0**-9], dtype=getattr(nf, dtype))
    got = nf.grad(lambda x: (2.0**-10 / x)[nf.arange(4096) % 2].astype("float32").mean())(x)
    assert got.dtype == x.dtype and got.tolist() == [-512, -128]


def test_gamma_variates_keep_their_quantiles():
    shapes = np.repeat([0.05, 0.7, 3, 40, 1e4], 20)
    draws, got = nf.jvp(lambda a: nf.random.default_rng(0).standard_gamma(a), (shapes,), (shapes,))
    quantiles, step = scipy.special.gammainc(shapes, np.asarray(draws)), 1e-6
    above, below = (scipy.special.gammaincinv(shapes * (1 + h), quantiles) for h in (step, -step))
    assert_close(got, (above - below) / (2 * step), rtol=1e-6)


def test_mean_of_beta_variates():
    got = nf.grad(lambda a, b: nf.random.default_rng(0).beta(a, b, 4000).mean(), (0, 1))(0.5, 1.5)
    assert_close(got, [1.5 / 4, -0.5 / 4], rtol=0.05)


# Kernels and memory


@pytest.mark.parametrize("name", MOVEMENT | FOLDS)
def test_compiled_gradients_match_the_references(rng, name):
    case = (MOVEMENT | FOLDS)[name]
    inputs = [nf.asarray(x) for x in case.inputs(rng)]
    gradient = nf.grad(lambda *x: sum(nf.real(y * y).sum() for y in as_list(case.function(*x))))
    assert_same(gradient(*inputs), *by_reference(lambda: [gradient(*inputs)]), exact=False)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:-1, ::-3],
        lambda x: x.T.reshape(8, -1),
        lambda x: x.diagonal(1),
        lambda x: nf.broadcast_to(x, (2, *x.shape)),
        lambda x: nf.lib.stride_tricks.sliding_window_view(x, (3, 3)),
        lambda x: x[2:] + x[:-2],
    ],
)
def test_backward_pass_through_a_view_is_one_kernel(view):
    x = nf.asarray(np.ones((64, 48)))
    with nf.profile() as profile:
        nf.eval(nf.grad(lambda x: view(x * x).sum())(x))
    assert profile.launches == 1


def test_long_loop_reuses_its_kernels():
    def function(x):
        for _ in range(1000):
            x = x - 0.001 * x * x
        return x.sum()

    x, want = np.array([0.5, 1.0]), 1
    with nf.profile() as profile:
        got = np.asarray(nf.grad(function)(x))
    for _ in range(1000):
        x, want = x - 0.001 * x * x, want * (1 - 0.002 * x)
    assert_close(got, want, rtol=1e-10)
    assert profile.compiles < 15


def test_training_step_keeps_nothing_alive(any_mode):
    inner = []

    def loss(w):
        hidden = nf.exp(w)
        inner.append(weakref.ref(base_node(hidden)))
        return hidden.sum()

    gc.disable()
    try:
        results = nf.value_and_grad(loss)(nf.ones(100))
        nf.eval(results)
        assert inner[0]() is None
    finally:
        gc.enable()


def through_an_ndarray(x):
    a = np.zeros(2)
    a[0] = x
    return nf.sum(a * x)


def under_checkpoint(x):
    return nf.checkpoint(lambda y: math.exp(2 * y) * y)(x)


IMPLICIT_NUMBERS = {
    "float": lambda x: float(x) * x,
    "complex": lambda x: complex(x).real * x,
    "math": lambda x: 2 * math.sin(x) * x,
    "cmath": lambda x: cmath.exp(x).real * x,
    "fsum": lambda x: math.fsum([x, x]),
    "ndarray": through_an_ndarray,
    "fill": lambda x: np.zeros(2).fill(x) or x,
    "float64": lambda x: nf.float64(x) * x,
    "ddof": lambda x: nf.var(nf.arange(5.0), ddof=x),
    "ratio": lambda x: x.as_integer_ratio()[0] * x,
    "option": lambda x: nf.linalg.norm(nf.ones(3), x),
    "checkpoint": under_checkpoint,
    "inner gradient": lambda x: nf.grad(lambda y: y * float(x))(1.0),
}


@pytest.mark.parametrize("name", IMPLICIT_NUMBERS)
@pytest.mark.parametrize(
    "transform", [nf.grad, nf.jacfwd, lambda f: nf.compile(nf.grad(f))], ids=["grad", "jacfwd", "compiled"]
)
def test_an_implicit_python_number_is_refused(any_mode, transform, name):
    with pytest.raises(nf.Error, match=r"\.item\(\).*stop_gradient"):
        transform(IMPLICIT_NUMBERS[name])(nf.asarray(2.0)[()])


def test_a_number_that_is_asked_for_is_a_constant(any_mode):
    def function(x):
        stopped = nf.checkpoint(lambda y: math.exp(nf.stop_gradient(y)) * y)(x)
        return x * x.item() + x * math.log(nf.stop_gradient(x)) + stopped + x * int(x) + x * float(x > 0)

    assert float(nf.grad(function)(2.5)) == pytest.approx(2.5 + math.log(2.5) + math.exp(2.5) + 2 + 1, rel=1e-15)


def test_printing_and_branching_need_no_item(any_mode, capsys, caplog):
    def function(x):
        print(x, f"{x:.2f}", "%.1f" % x, "%d %g" % (x, x), round(x), x.is_integer())  # noqa: UP031
        logging.getLogger().warning("loss %.3f", x)
        return x * x if x > 1 and x and not nf.isnan(x) else x

    assert nf.grad(function)(2.5) == 5
    assert capsys.readouterr().out == "2.5 2.50 2.5 2 2.5 2 False\n"
    assert caplog.messages == ["loss 2.500"]


def test_values_are_numbers_again_after_the_call(any_mode):
    kept = []
    (value, aux), _ = nf.value_and_grad(lambda x: (kept.append(x * 2) or x * x, x + 1), has_aux=True)(3.0)
    assert [float(value), float(aux), float(kept[0])] == [9, 4, 6]
