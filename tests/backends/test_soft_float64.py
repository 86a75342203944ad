"""An OpenCL device without float64, simulated on one that has it. The driver's own type is made unusable."""

import runpy

import numpy as np
import pytest
from gpus import opened, weaker_device
from oracle import assert_same
from pages import ROOT, python_blocks

import ndfuse as nf
from ndfuse._backends.gpu import soft_float64, target
from ndfuse._runtime.backends import backend_for

EDGES = [0.0, 5e-324, 2.0**-1022, 2.0**-149, 2.0**-150, 0.5, 1.0, 1.5, 2.5, 2.0**52, 2.0**128, 2.0**1023, np.inf]

slow = pytest.mark.skipif(nf.config.device.backend != "opencl", reason="`make test-opencl` runs it")


@pytest.fixture
def cuda_form_compiles():
    """This takes the place of the general fixture, since every CUDA device has float64."""


@pytest.fixture(scope="module", autouse=True)
def gpu():
    with opened("opencl"), weaker_device(has_float64=False) as device, pytest.MonkeyPatch.context() as patch:
        backend = backend_for(device)
        prelude = backend.dialect.prelude.replace("#ifdef cl_khr_fp64", "#if 0")
        patch.setattr(backend, "dialect", backend.dialect._replace(prelude=prelude))
        with nf.config.override(device=device):
            yield device


def hard_pairs(rng, count=30_000):
    """Edges and their neighbours; any bits; near magnitudes, which cancel; and few digits, which tie."""
    edges = np.array([*EDGES, *np.nextafter(EDGES, 0), *np.nextafter(EDGES, np.inf), np.nan])
    edges = np.concatenate([edges, -edges])
    wild = np.frombuffer(rng.bytes(16 * count)).reshape(2, count)
    near = rng.normal(size=count) * 2.0 ** rng.choice([0, 30, -1022, -530, 511], count)
    short = rng.integers(-(2**27), 2**27, (2, count)) * 2.0 ** rng.integers(-40, 40, (2, count))
    scale = rng.choice([-1, 1], count) * (1 + rng.normal(size=count) * 2.0 ** rng.integers(-54, 3, count))
    return np.concatenate([np.reshape(np.meshgrid(edges, edges), (2, -1)), wild, [near, near * scale], short], axis=1)


def assert_as_numpy(program, *inputs):
    with np.errstate(all="ignore"):
        want = program(np, *inputs)
    nf.eval(got := program(nf, *map(nf.asarray, inputs)))
    assert_same(got, want)
    for ours, theirs in zip(got, want, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(np.asarray(ours))[theirs == 0], np.signbit(theirs)[theirs == 0])


def test_arithmetic_is_correctly_rounded(rng):
    def program(xp, x, y):
        rounded = [xp.floor(x), xp.ceil(x), xp.trunc(x), xp.rint(x), x.astype("float32"), x.astype("float16")]
        return [x + y, x - y, x * y, x / y, xp.sqrt(x), -x, abs(x), x < y, x >= y, x == y, x != y, *rounded]

    assert_as_numpy(program, *hard_pairs(rng))


def test_conversions_are_exact(rng):
    def program(xp, whole, narrow, wide):
        widened = [whole, whole.astype("uint64"), whole.astype("int8"), whole > 0, narrow, narrow.astype("float16")]
        return [*(x.astype("float64") for x in widened), wide.astype("int64"), (2 * abs(wide)).astype("uint64")]

    whole = np.frombuffer(rng.bytes(80_000), "int64") >> rng.integers(0, 64, 10_000)
    assert_as_numpy(program, whole, np.frombuffer(rng.bytes(40_000), "float32"), whole * 0.7)


def test_fused_multiply_add_rounds_once(rng):
    """The driver's own `fma`, on the same device with its float64, is the oracle."""

    def fused(*arrays, prelude):
        source = """__kernel void fused(GLOBAL f64* x, GLOBAL f64* y, GLOBAL f64* z, GLOBAL f64* out) {
            size_t k = get_global_id(0);
            out[k] = MATH_f64(fma)(x[k], y[k], z[k]);
        }"""
        return np.asarray(nf.kernel("fused", opencl=prelude + source)(*arrays, outputs=arrays[0]))

    x, y = hard_pairs(rng)
    with np.errstate(all="ignore"):
        for z in (rng.permutation(x), -x * y, x * y * 2.0 ** rng.integers(-110, 110, x.size) * np.sign(x)):
            arrays = [nf.asarray(a) for a in (x, y, z)]
            want = fused(*arrays, prelude=target.OPENCL.prelude)
            got = fused(*arrays, prelude=target.OPENCL.prelude + soft_float64.SOURCE)
            np.testing.assert_array_equal(got, want)
            np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_what_works_in_float64_inside(rng):
    def program(xp, n, d):
        narrow = n.astype("int32")
        spaced = xp.linspace(-1, 7, 999, dtype="float32")
        return [(n > 0).mean(), spaced, n // d, n % d, narrow // d.astype("int32"), narrow / 7]

    assert_as_numpy(program, rng.integers(-(2**62), 2**62, 999) >> np.arange(999) % 63, rng.integers(-99, 99, 999))


def test_functions_draws_and_layers_give_the_bits_of_the_cpu(rng):
    def program(x):
        nf.random.seed(3)
        x, generator = nf.asarray(x), nf.random.default_rng(7)
        draws = [generator.standard_normal(999, "float32"), generator.random(999)]
        rows = nf.nn.Embedding(5, 3)(nf.asarray([4, 0]))
        nf.eval(results := [nf.sin(x), nf.exp(x), nf.log(x), (x + 2j) / (3 - 1j * x), *draws, rows])
        return results

    x = rng.normal(size=999) * 10.0 ** rng.integers(-3, 4, 999)
    with nf.use_device("cpu"):
        want = [np.asarray(result) for result in program(x)]
    assert_same(program(x), want)


@slow
def test_readme_runs(capsys):
    for block in python_blocks(ROOT / "README.md"):
        exec(block.replace("20_000_000", "200_000"), {})
    pi, loss = map(float, capsys.readouterr().out.split())
    assert pi == pytest.approx(np.pi, abs=0.02) and loss < 0.01


@slow
def test_digits_are_learnt():
    accuracy, _ = runpy.run_path(ROOT / "examples" / "digits.py")["main"](epochs=2)
    assert accuracy > 0.85
