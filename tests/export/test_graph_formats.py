"""Each family of operations, and random programs, give the same results from a file and from onnxruntime."""

import os
import random

import numpy as np
import onnx
import programs
import pytest
import scipy.special
from graphs import assert_close, assert_equal, onnx_function, reloaded

import ndfuse as nf

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, 1, -1, 0.5, -0.5, 2.5, -3, 1e-9, -1e-30, 0.999, 7.25, -40.5, 100, 6e4, np.inf, -np.inf, np.nan]
UNARY = f"{programs.UNARY} {programs.INEXACT} signbit real imag conjugate".split()
BINARY = f"{programs.BINARY} {programs.INEXACT_BINARY} maximum minimum fmax fmin copysign".split()


@pytest.fixture(autouse=True)
def references_are_the_oracle():
    """Small results then come from NumPy, and these tests compile next to nothing."""
    with nf.config.override(eager_below=16_384):
        yield


def both(function, *arguments, folder, labels=None, want=None):
    graph = nf.trace(function, *arguments)
    ours = graph(*arguments)
    assert_close(ours, function(*map(nf.asarray, arguments)) if want is None else want, labels)
    assert_equal(reloaded(graph, folder)(*arguments), ours)
    assert_close(onnx_function(graph, folder)(*arguments), ours if want is None else want, labels)


def samples(dtype):
    if dtype.kind == "f":
        return np.array(SPECIAL).astype(dtype)
    limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.concatenate([np.array([0, 1, -1, 2, 7, -7, 12, 31, 64, 100]).astype(dtype), np.array(limits, dtype)])


def defined(names, *operands):
    """NumPy's result for each function that it has for these operands."""
    results = {}
    for name in names:
        try:
            results[name] = getattr(np, name)(*operands)
        except (TypeError, ValueError):
            continue
    return dict(sorted(results.items()))


@pytest.mark.parametrize("dtype", ["bool", *programs.INTEGERS, "float16", "float32", "float64"])
def test_elementwise_functions_on_awkward_values(dtype, tmp_path):
    x, y = np.meshgrid(*[samples(np.dtype(dtype))] * 2)
    unary, binary = defined(UNARY, x), defined(BINARY, x, y)
    if x.dtype.kind == "f":  # the standard's rule for infinities
        binary["floor_divide"] = np.where(np.isinf(x) | np.isinf(y), x / y, x // y)

    def everything(x, y):
        return [*(getattr(nf, name)(x) for name in unary), *(getattr(nf, name)(x, y) for name in binary)]

    both(everything, x, y, folder=tmp_path, labels=[*unary, *binary], want=[*unary.values(), *binary.values()])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["erf", "erfc", "erfinv", "expit", "gamma", "gammaln"])
def test_special_functions(name, dtype, tmp_path):
    x = np.concatenate([np.linspace(-9, 9, 146), np.linspace(-1, 1, 41), [1e-9, 1 - 1e-6, 30, np.inf, np.nan]]).astype(
        dtype
    )
    both(getattr(nf.special, name), x, folder=tmp_path, want=getattr(scipy.special, name)(x))


def writes(x, i):
    results = [x.copy() for _ in range(7)]
    results[0][1:, ::2] = x[:-1, :3]
    results[1][i[:2]] = x[:2] * 2
    for result, ufunc in zip(results[2:], (nf.add, nf.multiply, nf.maximum, nf.fmin, nf.subtract), strict=True):
        ufunc.at(result, i, x[1])
    return results


def recurrent(w, xs):
    def step(h, x):
        h = nf.tanh(h @ w + x)
        return h, nf.cond(h.sum() > 0, lambda h: h * 2, nf.sin, h)

    last, history = nf.scan(step, nf.zeros(5), xs, reverse=True)
    return last.sum() + (history * xs).sum()


def collatz(i):
    def step(state):
        n, count = state
        return nf.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1

    return nf.while_loop(lambda state: state[0] > 1, step, (abs(i) + 24, 0))


def network(x, i):
    def loss(w):
        logits = nf.maximum(x @ w, 0) @ w.T
        return (nf.log(nf.exp(logits - logits.max(1, keepdims=True)).sum(1)) - logits[nf.arange(4), i]).mean()

    return nf.value_and_grad(loss)(x.T @ x / 5)


def draws(x, i):
    generator = nf.random.default_rng(7)
    shape = x.shape
    return (
        x + generator.random(shape),
        generator.normal(x),
        generator.integers(0, 2**40, shape),
        generator.gamma(2, 1, shape),
    )


def spectra(x, i):
    z = nf.fft.rfft2(x, norm="ortho")
    return (
        z,
        nf.fft.irfft2(z * z, x.shape),
        nf.fft.ifft(z, axis=0),
        nf.fft.irfft(z),
        abs(nf.fft.fftn(x, norm="forward")),
    )


def complex_arithmetic(x, i):
    z = x + 1j * x[::-1]
    return (
        z / z[0],
        nf.exp(z),
        nf.log(z),
        nf.sqrt(z),
        nf.sin(z),
        nf.cos(z),
        nf.sign(z),
        z @ z.conj().T,
        z.prod(0),
        z.cumprod(1),
        z[i],
    )


CASES = {
    "views": lambda x, i: (x.T, x[1:, ::-2], x.reshape(2, 10).T, x.ravel()[3:17:3], x[2, 3], nf.diagonal(x), x[:0]),
    "windows": lambda x, i: (nf.lib.stride_tricks.sliding_window_view(x, 3, 1), nf.broadcast_to(x[:, :1], (2, 4, 3))),
    "joins": lambda x, i: (nf.roll(x, 2, 1), nf.pad(x, 2, "wrap"), nf.pad(x, 1), nf.stack([x] * 11), nf.tile(i, 2)),
    "reads": lambda x, i: (x[i], x[i, i], x[:, i[0]], nf.take_along_axis(x, i[:, None], 1)),
    "writes": writes,
    "reductions": lambda x, i: (x.sum(0), x.prod(), x.min(1), x.std(), x.argmax(1), i.prod(), nf.bitwise_xor.reduce(i)),
    "nan": lambda x, i: [f(nf.log(x), 0) for f in (nf.max, nf.min, nf.fmax.reduce, nf.nanmin, nf.sort, nf.argmax)],
    "scans": lambda x, i: (x.cumsum(1), x.cumprod(0), nf.maximum.accumulate(x, 1), nf.subtract.accumulate(i)),
    "sorting": lambda x, i: (nf.argsort(i, stable=True), nf.lexsort([x[:, 0], i]), nf.median(x, 1), nf.sort(x > 0)),
    "searching": lambda x, i: (nf.searchsorted(nf.sort(x[0]), x, "right"), nf.isin(i, nf.arange(1, 300))),
    "products": lambda x, i: (x @ x.T, i @ i, nf.einsum("ij,kj,i->k", x, x, i), (x > 0) @ (x < 0).T),
    "casts": lambda x, i: (
        x.astype("float16") * 3,
        x.astype("int8"),
        i.astype("uint8") + 250,
        x.astype(nf.bfloat16).astype("f4"),
    ),
    "exponents": lambda x, i: (nf.ldexp(x, i[:, None] * 300), i ** abs(i), i < i.astype("uint64"), i.view("uint64")),
    "constants": lambda x, i: (x[:2, :2] @ nf.linalg.inv(nf.eye(2) * 3 + 1), x[nf.arange(20).reshape(4, 5) % 3 == 0]),
    "random": draws,
    "fourier": spectra,
    "complex": complex_arithmetic,
    "gradients": network,
    "folds' gradients": lambda x, i: nf.grad(lambda x: (nf.sort(x)[i] * x.cumsum(0) * x.cumprod(1)).prod(0).sum())(x),
    "hessian": lambda x, i: nf.hessian(lambda v: (nf.sin(v) * nf.stop_gradient(v) * v[::-1]).sum())(x[0]),
    "logsumexp": lambda x, i: nf.value_and_grad(nf.special.logsumexp)(x),
    "checkpoint": lambda x, i: nf.value_and_grad(lambda x: nf.checkpoint(nf.tanh)(x * x).sum())(x),
    "vmap": lambda x, i: nf.vmap(lambda row, k: (row[k], nf.searchsorted(nf.sort(row), row[:2])))(x, i),
    "scan": lambda x, i: nf.value_and_grad(recurrent)(x.T @ x / 9, x),
    "empty scan": lambda x, i: nf.scan(lambda h, row: (h + row, h), x[0], x[:0]),
    "while_loop": lambda x, i: (collatz(i[0]), nf.vmap(collatz)(i)),
}


@pytest.mark.parametrize("name", CASES)
def test_operations(name, rng, tmp_path):
    both(CASES[name], rng.standard_normal((4, 5)), np.array([3, 0, -1, 0]), folder=tmp_path)


def pooled(x):
    F, windows = nf.nn.functional, nf.sliding_window_view
    return (
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(F.relu(x), 2), F.max_pool2d(x, (2, 1), 1, 0, 2), F.leaky_relu(x)),
        *(F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool3d(x, 2, 1), windows(x[0, 0, 0], 3)[1::2].sum(1)),
        windows(nf.pad(x, 2, constant_values=-np.inf), 2, axis=1)[..., 1::2, :].max(-1).T,
    )


def test_pooling_is_exact_on_awkward_values_and_gathers_nothing(rng, tmp_path):
    x = rng.standard_normal((2, 3, 6, 7), np.float32)
    x[0, 0, 2, 3], x[0, 1, 1, 1], x[1, 0, :3] = np.nan, np.inf, -np.inf
    both(pooled, x, folder=tmp_path)
    assert "Gather" not in {node.op_type for node in onnx.load(tmp_path / "graph.onnx").graph.node}


def test_onnxruntime_fuses_batch_norm_and_activations_into_convolutions(rng, tmp_path):
    nn = nf.nn
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.LeakyReLU(0.1), nn.Conv2d(4, 4, 3, groups=4), nn.ReLU()]
    both(nn.Sequential(*layers).eval(), rng.standard_normal((1, 3, 7, 7), np.float32), folder=tmp_path)
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(tmp_path / "graph.onnx", options)
    operators = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert [name for name in operators if name not in ("Reshape", "Transpose")] == ["FusedConv"] * 2


def test_operations_that_only_a_file_holds(rng, tmp_path):
    def function(x):
        la, square = nf.linalg, x @ x.T + nf.eye(4)
        scaled = nf.grad(lambda x: (nf.multiply.at(y := x + 0, nf.asarray([0, 0]), x[1]), y.sum())[1])(x)
        return (
            *(la.solve(square, x), la.cholesky(square), la.svd(x), la.qr(x), la.eigh(square), la.eigvals(square)),
            *(la.slogdet(square), nf.grad(la.det)(square), la.lu(x), la.solve_triangular(square, x), scaled),
            *(x.view("int64"), x.view("uint8"), nf.histogram_bin_edges(x, 3), nf.tan(x + 1j), la.pinv(x)),
        )

    x = rng.standard_normal((4, 5))
    graph = nf.trace(function, x)
    assert_equal(reloaded(graph, tmp_path)(x), graph(x))


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPH_PROGRAMS", 25))))
def test_random_programs(seed, tmp_path):
    """The programs' data become the graph's inputs. Masks stay constant, since they decide shapes."""
    program = programs.Program(random.Random(seed))
    program.grow(25)
    names, inputs = program.names + program.inexact, []

    def run(xp, data):
        scope = {"xp": xp, "tame": programs.tame, "data": data}
        exec("\n".join(line.replace(".view(", ".astype(bool).astype(") for line in program.lines), scope)
        return [xp.asarray(scope[name]) for name in names]

    def collect(seed, shape, dtype):
        inputs.extend([programs.data(seed, shape, dtype)] * (dtype != "bool"))
        return programs.data(seed, shape, dtype)

    def function(*arrays):
        given = iter(arrays)
        return run(nf, lambda seed, shape, dtype: programs.data(seed, shape, dtype) if dtype == "bool" else next(given))

    want = run(np, collect)
    graph = reloaded(nf.trace(function, *inputs), tmp_path)
    assert_close(onnx_function(graph, tmp_path)(*inputs), want, [f"{name} of {program.lines}" for name in names])
