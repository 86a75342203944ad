"""Functions that choose by their lengths in many ways. The export raises, or the model does, or it is right."""

import builtins
import functools
import math
import operator
import sys
from math import sqrt

import numpy as np
import pytest
from graphs import assert_close
from onnx_models import normal, runtime

import ndfuse as nf

SPECIAL = 777  # no search for a range traces this length
LENGTHS = (1, 2, 3, 12, 13, 14, 30, 64, 100, 388, 389, 775, 776, 777, 778, 779, 999, 1000, 1554, 2331)


def same(n):
    return n


@functools.cache
def cached_test(n):
    return n == SPECIAL


def raises(call):
    try:
        call()
    except ValueError:
        return True
    return False


def function_of(text):
    """It has no source that could be read."""
    return eval(
        f"lambda x: {text}", dict(globals(), builtins=builtins, math=math, operator=operator, sqrt=sqrt, sys=sys)
    )


def taken_lengths(text, folder, example=12):
    """The lengths that the model takes, at each of which it is right. None if there is no model."""
    f = function_of(text)
    try:
        nf.trace(f, normal(example, 2)).to_onnx(folder / "model.onnx", {"x": {0: "n"}})
    except nf.Error as error:
        assert "cannot vary" in str(error) or "computes one thing" in str(error), text
        return None
    run, taken = runtime(folder / "model.onnx"), []
    for x in (normal(n, 2) for n in LENGTHS):
        try:
            got = run(x)
        except Exception as error:
            assert "n must be from" in str(error) or "goes another way at <string>:1" in str(error), text
        else:
            assert_close(got, f(nf.asarray(x)))
            taken.append(len(x))
    assert example in taken
    return taken


@pytest.mark.parametrize(
    "test",
    [
        "len(x) == 777",
        "same(x.shape[0]) == same(777)",
        "x.shape in ((777, 2), (777, 3))",
        "len(x) in range(777, 778)",
        "not x.size - 1554",
        "operator.eq(nf.shape(x)[0], 777)",
        "np.size(x) / 4 == 388.5",
        "(len(x) - 777) ** 2 == 0",
        "float(int(len(x))) == 777",
        "[777].count(len(x))",
    ],
)
def test_a_model_refuses_only_the_length_that_is_singled_out(tmp_path, test):
    taken = taken_lengths(f"x * 5 if {test} else x + 1", tmp_path)
    assert set(LENGTHS) - set(taken) == {SPECIAL}


@pytest.mark.parametrize(
    "test",
    [
        "{777: True}.get(len(x))",
        "x.shape in {(777, 2)}",
        "cached_test(len(x))",
        "777 in range(len(x), len(x) + 1)",
        "([0] * 777 + [1] + [0] * 9999)[len(x)]",
        "str(len(x)) == '777'",
        "f'{x.shape}' == '(777, 2)'",
        "list(map(len, [x])) == [777]",
        "x.__len__() == 777",
        "sum(1 for _ in x) == 777",
        "len(nf.unstack(x)) == 777",
        "x.nbytes == 1554 * x.itemsize",
        "nf.broadcast_shapes(x.shape, (1, 1))[0] == 777",
        "np.max(x.shape) == 777",
        "np.int32(len(x)) == 777",
        "math.gcd(len(x), 777) == 777",
        "math.sqrt(len(x)) == math.sqrt(777)",
        "math.isclose(math.log(len(x)), math.log(777))",
        "len(x) / 10 == 77.7",
        "len(x) ^ 777 == 0",
        "int(nf.asarray(len(x))) == 777",
        "nf.arange(len(x)).max() == 776",
        "len(nf.nonzero(nf.arange(len(x))[::-1][:1] == 776)[0])",
        "nf.array_equal(x.shape, (777, 2))",
        "int(nf.real(len(x))) == 777",
        "len(x.flat) == 1554",
        "not raises(lambda: x.reshape(777, 2))",
    ],
)
def test_a_use_that_no_model_can_follow_is_refused_with_its_line(tmp_path, test):
    f = function_of(f"x * 5 if {test} else x + 1")
    assert_close(f(nf.ones((SPECIAL, 2))), np.full((SPECIAL, 2), 5.0))
    with pytest.raises(nf.Error, match=r"'n' cannot vary: at (<string>|test_onnx_choices.py):\d+ the function uses it"):
        nf.trace(f, normal(12, 2)).to_onnx(tmp_path / "model.onnx", {"x": {0: "n"}})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "x / math.sqrt(len(x)) + x / sqrt(x.shape[0]) + x / np.sqrt(x.size) + x * len(x) ** -0.5 + x / float(len(x))",
        "x.reshape(int(x.shape[0]), -1, 1).reshape(math.prod(x.shape)) + nf.zeros(np.shape(x)).ravel().astype(x.dtype)",
        "nf.where(nf.arange(len(x))[:, None] >= nf.arange(len(x)), x @ x.T, 0)[len(x) - 1]",
        "x * {2: 3}[x.shape[1]] * float(nf.sqrt(x.shape[1])) * sum(range(x.shape[1])) if len(x) else x",
        "x[: min(len(x), sys.maxsize)] if isinstance(len(x), int) and x.shape == (x + 1).shape else -x",
        "nf.full_like(x, len(x)).reshape(np.prod(x.shape)) / nf.float32(len(x))",
        "(x.astype(float), x.astype(int), len(x))",
    ],
)
def test_ordinary_uses_leave_every_length(tmp_path, text):
    assert taken_lengths(text, tmp_path) == list(LENGTHS)


@pytest.mark.parametrize("half", ["len(x) // 2", "len(x) >> 1", "math.ceil(len(x) / 2)", "int(len(x) * 0.5)"])
def test_half_a_length_leaves_the_even_ones(tmp_path, half):
    assert taken_lengths(f"x[: {half}]", tmp_path) == [n for n in LENGTHS if n % 2 == 0]


@pytest.mark.parametrize(
    "text",
    [
        "nf.cond(nf.equal(len(x), 777), lambda y: y * 5, lambda y: y, x)",
        "nf.cond(len(x) == 777, lambda y: y * 5, lambda y: y, x)",
        "nf.vmap(lambda y: y * (len(y) == 777))(x.T)",
        "nf.grad(lambda y: (y * y * (1 + (y.size == 1554))).sum())(x)",
        "nf.checkpoint(lambda y: y * (len(y) == 777))(x)",
        "nf.compile(lambda y, n: y * (n == 777))(x, len(x))",
        "x[nf.arange(len(x)) != 776].sum(0)",
        "x * nf.gcd(len(x), 777) * nf.isin(len(x), [777])",
    ],
)
def test_a_choice_inside_one_of_our_functions_gives_no_wrong_model(tmp_path, text):
    taken_lengths(text, tmp_path)


def test_a_branch_is_not_crossed_because_its_sides_agree_on_small_values(tmp_path):
    assert max(taken_lengths("nf.maximum(x, 0) if len(x) < 100 else nf.clip(x, 0, 1.5)", tmp_path)) == 64


def random_number(rng, depth):
    """The text of a number that follows from the length."""
    if not depth:
        return rng.choice(["len(x)", "x.shape[0]", "x.T.shape[-1]", "(x.size // 2)", "(x[1:].shape[0] + 1)"])
    forms = "same({}) int({}) abs({}-{c}) ({}+{c}) ({c}-{}) ({}*3) ({}%{c}) ({}//{c}) max({},{c}) min({},{c}) (-{}//2)"
    forms += " divmod({},{c})[1] math.floor({}/{c}) int(({}-{c})/4) ({}&{c}) ({}-len(x)) ({}*len(x)) round({}/{c})"
    return rng.choice(forms.split()).format(random_number(rng, depth - 1), c=rng.choice([13, 100, 389, 777, 1000]))


@pytest.mark.parametrize("seed", range(3))
def test_random_choices_give_no_wrong_model(tmp_path, seed):
    rng, models = np.random.default_rng(seed), 0
    tests = ["{}=={c}", "{}!={c}", "{}<{c}", "{}<={c}", "{}>{c}", "{c}>={}", "{}-{c}", "{}in{{{c}}}", "{}/2>={c}/2"]
    for _ in range(8):
        number = random_number(rng, rng.integers(3))
        met = function_of(number)(np.ones((rng.choice(LENGTHS), 2)))  # so that some length tells the sides apart
        test = rng.choice(tests).format(number, c=f"({met})")
        text = f"x * 5 if {test} else x + {random_number(rng, rng.integers(2))}"
        models += taken_lengths(text, tmp_path) is not None
    assert models >= 2


@pytest.mark.parametrize(
    "text",
    [
        "x * 2 if x.shape[0] * x.shape[1] > 5000 else x + 1",
        "x * 2 if x.shape[0] == x.shape[1] else x + 1",
        "x.reshape(-1)[:5000].sum()",
    ],
)
def test_a_limit_on_two_lengths_together_is_kept(tmp_path, text):
    f = function_of(text)
    nf.trace(f, normal(6, 19)).to_onnx(tmp_path / "model.onnx", {"x": {0: "batch", 1: "n"}})
    run = runtime(tmp_path / "model.onnx")
    assert_close(run(normal(7, 20)), f(nf.asarray(normal(7, 20))))
    with pytest.raises(Exception, match=r"must be from|goes another way"):
        run(normal(100, 100))


def test_nothing_stays_changed_after_an_export_that_fails(tmp_path):
    f = function_of("x * {12: math.sqrt(len(x))}[int(len(x))]")
    names, tracer = dict(f.__globals__), sys.gettrace()
    with pytest.raises(nf.Error, match="cannot vary"):
        nf.trace(f, normal(12, 2)).to_onnx(tmp_path / "model.onnx", {"x": {0: "n"}})
    assert f.__globals__.keys() == names.keys() and math.sqrt is sqrt and sys.gettrace() is tracer
    assert type(nf.ones(3).shape[0]) is type(nf.ones(3).size) is int and "__len__" not in vars(nf.Array)


def test_a_function_that_asks_for_the_exact_type_of_a_length_is_refused(tmp_path):
    with pytest.raises(nf.Error, match="use isinstance"):
        nf.trace(function_of("x if type(len(x)) is int else -x"), normal(12, 2)).to_onnx(
            tmp_path / "m", {"x": {0: "n"}}
        )
