"""`seterr` and `errstate`, ours and NumPy's, report what NumPy would report."""

import io
import operator
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import ndfuse as nf

pytestmark = pytest.mark.filterwarnings("error")

EDGES = [0.0, -1.0, 2.0, 1e308, 1e-308, np.inf, np.nan]
UFUNCS = sorted({f.__name__ for name in np.__all__ if isinstance(f := getattr(nf, name), nf.ufunc)})


def reports(program, xp, *operands):
    """The lines that a program logs, with its NumPy operands made into arrays of `xp`."""
    arrays, log = [xp.array(x) if isinstance(x, np.ndarray) else x for x in operands], io.StringIO()
    with xp.errstate(all="log", call=log):
        program(xp, *arrays)
    return log.getvalue().splitlines()


def assert_reports_alike(program, *operands):
    wanted = reports(program, np, *operands)
    assert reports(program, nf, *operands) == wanted, operands
    return wanted


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "int32"])
def test_every_ufunc_reports_as_numpy_does(any_mode, dtype):
    with np.errstate(all="ignore"):
        edges = np.array([0, 1, 7, 2**31 - 1] if dtype == "int32" else EDGES).astype(dtype)
    found = []
    for name in UFUNCS:
        theirs = getattr(np, name)
        operands = [edges, edges[:, None]][: theirs.nin]
        try:
            theirs.resolve_dtypes((edges.dtype,) * theirs.nin + (None,) * theirs.nout)
        except TypeError:
            continue
        found += assert_reports_alike(lambda xp, *x, name=name: getattr(xp, name)(*x), *operands)
    assert len(found) > 10


def assigned(key):
    return lambda xp, x: operator.setitem(xp.zeros(x.shape, "float32"), key, x[key])


PROGRAMS = {
    "operators": lambda xp, x: (1 / x, x * x, x - x, x % 0, x**3, divmod(x, 0)),
    "in place": lambda xp, x: operator.imul(x, x),
    "narrow out": lambda xp, x: xp.add(x, 0, out=xp.zeros(x.shape, "float32")),
    "sum": lambda xp, x: (x.sum(), xp.sum(x, axis=0), x.prod(), x.cumsum(), xp.cumprod(x)),
    "moments": lambda xp, x: (x.mean(), x.var(), xp.std(x), xp.nansum(x), xp.ptp(x * 1.5 - x[::-1])),
    "methods": lambda xp, x: (xp.add.reduce(x), xp.multiply.accumulate(x), xp.multiply.outer(x[:3], x[:3])),
    "at": lambda xp, x: xp.add.at(x, [0, 0], 1e308),
    "casts": lambda xp, x: (x.astype("float32"), x.astype("int32"), xp.asarray(x, "float16"), xp.full(2, 1e300, "f")),
    "copyto": lambda xp, x: xp.copyto(xp.zeros(x.shape, "float32"), x),
    "slice": assigned(slice(None)),
    "element": assigned(0),
    "indexes": assigned([0, 1]),
    "fill": lambda xp, x: xp.zeros(x.shape, "float32").fill(1e300),
    "flat": lambda xp, x: operator.setitem(xp.zeros(x.shape, "float32").flat, slice(None), x),
    "number": lambda xp, x: xp.ones(x.shape, "float32") * 1e300,
    "products": lambda xp, x: (x[:4] @ x[:4], xp.dot(x[:4], x[:4]), x[:4].dot(x[:4]), xp.outer(x[:4], x[:4])),
    "norm": lambda xp, x: xp.linalg.norm(x[:4]),
    "composed": lambda xp, x: (xp.polyval(x[:3], x), xp.diff(x * -1.5), xp.round(x, 5)),
    "scalars": lambda xp, x: (x[0] * x[1], x.size * xp.max(x), -xp.array([-128], "int8")[0]),
    "integer scalars": lambda xp, x: xp.full(x.shape, 2**62).max() * 4,
    "callback": lambda xp, x: xp.apply_along_axis(lambda row: row * row, 0, x),
}


@pytest.mark.parametrize("size", [4, 40_000])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_report_as_numpy_does(any_mode, name, size):
    assert assert_reports_alike(PROGRAMS[name], np.full(size, 1.5e308))
    assert_reports_alike(PROGRAMS[name], np.full(size, 1e-200))


@pytest.mark.parametrize("size", [3, 40_000])
def test_what_is_masked_or_internal_is_not_reported(any_mode, size):
    x = nf.resize(nf.array([0.0, 1.0, -2000.0]), size)
    rng = nf.random.default_rng(0)
    with np.errstate(all="raise"):
        quotient = nf.divide(1, x, out=nf.ones(size), where=x != 0)
        nf.eval(nf.sinc(x), nf.special.softmax(x), nf.isclose(x, np.inf), rng.gamma(0.001, size=size))
        slope = nf.grad(lambda x: nf.abs(x).sum() + nf.linalg.norm(0 * x))(x)
    assert quotient[:3].tolist() == [1, 1, -1 / 2000]
    assert slope[:3].tolist() == [0, 1, -1]


@pytest.mark.parametrize("xp", [nf, np])
@pytest.mark.parametrize("size", [3, 40_000])
def test_seterr_holds_until_it_is_put_back(any_mode, xp, size):
    x = nf.zeros(size)
    earlier = 1 / x
    with nf.use_device(nf.default_device()):
        old = xp.seterr(all="raise")
    try:
        assert nf.geterr() == np.geterr() == dict.fromkeys(old, "raise")
        assert (earlier + 1)[0] == np.inf
        with pytest.raises(FloatingPointError, match="divide by zero encountered in log") as caught:
            nf.log(x)
        assert isinstance(caught.value, nf.Error)
        with nf.config.override(lazy=False), xp.errstate(divide="ignore"):
            assert nf.log(x)[0] == -np.inf
    finally:
        xp.seterr(**old)
    assert (x / x)[0] != 0


@pytest.mark.parametrize("size", [3, 40_000])
@pytest.mark.parametrize("action", ["raise", "warn"])
def test_a_write_that_fails_is_made_once_as_in_numpy(any_mode, size, action):
    x = nf.resize(nf.array([1.0, 1e308, 3.0]), size)
    before, view = x + 0, x[:3]
    with nf.errstate(over=action), pytest.raises((FloatingPointError, RuntimeWarning)):
        x *= 10
    assert view.tolist() == [10, np.inf, 30]
    assert before[:3].tolist() == [1, 1e308, 3]


@pytest.mark.parametrize("xp", [nf, np])
def test_each_action(any_mode, xp, capfd):
    x, calls = nf.array([0.0, 1.0]), []
    with xp.errstate(divide="call", invalid="call", call=lambda *report: calls.append(report)):
        x[::-1] * x / (0 * x), 1 / x, np.array([0.0, 0.0]) / 0, 1 / np.array([0.0, 1.0])
    assert calls[:2] == calls[2:] == [("invalid value", 8), ("divide by zero", 1)]
    with xp.errstate(divide="print"):
        1 / x
    assert capfd.readouterr().err == "Warning: divide by zero encountered in divide\n"
    with xp.errstate(divide="warn"), pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        1 / x
    assert [warning.filename for warning in caught] == [__file__]
    with xp.errstate(divide="call"), pytest.raises(NameError):
        1 / x


@pytest.mark.parametrize("settings", [{}, {"all": "ignore"}, {"divide": "ignore"}, np.geterr()])
def test_states_that_ask_for_nothing_stay_silent_and_fused(settings):
    x = nf.zeros(40_000)
    nf.eval(x)
    with np.errstate(**settings), nf.profile() as profile:
        nf.eval(nf.exp(x / x) + 1 / x)
    assert profile.launches == 1


def test_another_thread_has_its_own_state():
    results = []
    with nf.errstate(all="raise"):
        thread = threading.Thread(target=lambda: results.append(float(nf.log(nf.zeros(())))))
        thread.start()
        thread.join()
    assert results == [-np.inf]


def test_a_state_from_before_the_import_counts():
    program = """
import numpy as np, pytest
with np.errstate(divide="raise"):
    import ndfuse as nf
    pytest.raises(FloatingPointError, nf.log, nf.zeros(2))
nf.log(nf.zeros(2))
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


def logarithms(x):
    return nf.log(x).sum()


TRANSFORMS = {
    "compile": lambda f: nf.compile(f),
    "grad": lambda f: nf.grad(f),
    "compiled grad": lambda f: nf.compile(nf.grad(f)),
    "jvp": lambda f: lambda x: nf.jvp(f, (x,), (x,))[1],
    "vmap": lambda f: nf.vmap(f),
    "vmap twice": lambda f: nf.vmap(nf.vmap(f)),
    "vmap of grad": lambda f: nf.vmap(nf.grad(f)),
    "checkpoint": lambda f: nf.grad(nf.checkpoint(f)),
    "scan": lambda f: lambda x: nf.scan(lambda total, row: (total + f(row), None), 0.0, x)[0],
    "grad of scan": lambda f: nf.grad(lambda x: nf.scan(lambda total, row: (total + f(row), None), 0.0, x)[0]),
    "cond": lambda f: lambda x: nf.cond(x.sum() > 0, lambda: f(x), lambda: f(-x)),
    "graph": lambda f: nf.trace(f, nf.ones((2, 2))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("inside", [False, True])
def test_transforms_report(any_mode, name, inside):
    good, bad = nf.array([[1.0, 2.0], [3.0, 4.0]]), nf.array([[1.0, 2.0], [0.0, 4.0]])
    f = TRANSFORMS[name](np.errstate(all="raise")(logarithms) if inside else logarithms)
    wanted = TRANSFORMS[name](logarithms)(good)
    for _ in range(3):
        f(good)
    with np.errstate(**({} if inside else {"all": "raise"})):
        np.testing.assert_allclose(f(good), wanted, rtol=1e-14)
        with pytest.raises(FloatingPointError, match="divide by zero encountered in log"):
            f(bad)


def test_a_graph_that_was_traced_under_an_error_state_keeps_none(tmp_path):
    with nf.errstate(all="raise"):
        nf.trace(logarithms, nf.ones(2)).save(tmp_path / "graph.safetensors")
    assert nf.Graph.load(tmp_path / "graph.safetensors")(nf.zeros(2)) == -np.inf


@pytest.mark.parametrize("length", [4, 40_000])
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, z, x: z.astype(float),
        lambda xp, z, x: z.astype(bool),
        lambda xp, z, x: xp.asarray(np.asarray(z), int),
        lambda xp, z, x: xp.array([z, z], float),
        lambda xp, z, x: x.__setitem__(..., z),
        lambda xp, z, x: x.__setitem__([0, 1], z[:2]),
        lambda xp, z, x: xp.add(z, z, dtype=float, casting="unsafe"),
        lambda xp, z, x: xp.add(z, z, out=x, where=x > 1, casting="unsafe"),
        lambda xp, z, x: z.sum(dtype=float),
        lambda xp, z, x: z.cumsum(dtype=float),
        lambda xp, z, x: xp.concatenate([x, z], dtype=float, casting="unsafe"),
        lambda xp, z, x: xp.full_like(x, z[0]),
        lambda xp, z, x: xp.insert(x, 0, z[0]),
        lambda xp, z, x: (z.var(), xp.linalg.norm(z), xp.count_nonzero(z)),
    ],
)
def test_a_cast_that_drops_imaginary_parts_warns_as_in_numpy(any_mode, call, length):
    def categories(xp):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call(xp, xp.arange(length) + 1j, xp.zeros(length))
        return {warning.category for warning in caught}

    assert categories(nf) == categories(np)
