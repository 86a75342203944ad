"""PyTorch, SciPy, Matplotlib, pandas, Pillow and scikit-learn, given our arrays."""

import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from oracle import assert_same
from PIL import Image
from scipy import integrate, linalg, ndimage, optimize, stats
from scipy.sparse.linalg import LinearOperator, cg, gmres
from scipy.spatial.transform import Rotation
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize, scale

import ndfuse as nf
from ndfuse._core import dtypes

GRID = np.arange(12.0).reshape(3, 4)


def test_memory_is_shared_with_pytorch_in_both_directions(any_mode):
    x, tensor = nf.asarray(GRID) * 2, torch.tensor(GRID)
    exported, imported = torch.from_dlpack(x.T), nf.from_dlpack(tensor.T)
    earlier = x + imported.T
    exported += 1
    tensor += 1
    x *= 2
    imported *= 2
    assert exported.data_ptr() == x.data_ptr()
    np.testing.assert_array_equal(exported.numpy().T, (GRID * 2 + 1) * 2)
    np.testing.assert_array_equal(tensor.numpy(), (GRID + 1) * 2)
    assert_same(earlier, GRID * 3)


@pytest.mark.parametrize("dtype", [dtype for dtype in dtypes.ALL if dtype != nf.bfloat16], ids=str)
def test_dtypes_cross_to_pytorch_and_back(dtype):
    tensor = torch.from_dlpack(nf.asarray(GRID, dtype))
    assert tensor.dtype == getattr(torch, dtype.name)
    assert_same(nf.from_dlpack(tensor), GRID.astype(dtype))


def test_bfloat16_crosses_as_int16():
    tensor = torch.from_dlpack(nf.asarray(GRID, nf.bfloat16).view(nf.int16)).view(torch.bfloat16)
    assert tensor.tolist() == GRID.tolist()
    assert_same(nf.from_dlpack(tensor.view(torch.int16)).view(nf.bfloat16), GRID.astype(nf.bfloat16))


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(3,), (1,), (0,), (1, 1, 3), (2, 1), (0, 2), (2, 3, 4)])
@pytest.mark.parametrize("key", [np.s_[::-1], np.s_[..., ::-1], np.s_[None, ::-2], np.s_[0::-1]])
def test_a_reversed_view_reaches_pytorch(any_mode, shape, key):
    want = np.arange(np.prod(shape)).reshape(shape)
    x = nf.asarray(want)[key]
    assert min(np.from_dlpack(_Forwarding(x)).strides) >= 0  # PyTorch would abort the process
    for convert in (torch.tensor, torch.as_tensor, torch.asarray, torch.from_dlpack):
        assert convert(x).tolist() == want[key].tolist()


class _Forwarding:
    def __init__(self, x):
        self.x = x

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options)


@pytest.mark.cpu_only
def test_pytorch_writes_through_a_reversed_view(any_mode):
    x = nf.zeros(3)
    torch.from_dlpack(x[::-1])[0] = 1
    torch.tensor(x[::-1])[1] = 1
    assert torch.tensor(nf.broadcast_to(x[::-1], (2, 3))).tolist() == [[1, 0, 0]] * 2
    with pytest.raises(nf.Error, match="reversed view needs a copy"):
        torch.from_dlpack(x[::-1], copy=False)


def test_a_tensor_that_pytorch_will_not_export_is_refused():
    with pytest.raises(nf.Error, match=r"from_dlpack: .*gradient"):
        nf.from_dlpack(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize(
    "draw",
    [
        lambda axes, x: (axes.plot(x[0], x.T), axes.axhline(x.mean()), axes.set_ylim(x.min(), x.max())),
        lambda axes, x: axes.imshow(x.T, vmax=x.max()),
        lambda axes, x: axes.scatter(x[0], x[1], c=x[2], s=x[2] * 9),
        lambda axes, x: (axes.hist(x[0]), axes.hist(x)),
        lambda axes, x: (axes.contourf(x), axes.bar(x[0], x[1]), axes.errorbar(x[0], x[1], x[2])),
        lambda axes, x: axes.streamplot(np.arange(4), np.arange(3), x, x, color=x, linewidth=x / 4, density=0.2),
    ],
    ids=["plot", "imshow", "scatter", "hist", "others", "streamplot"],
)
def test_matplotlib_draws_the_same_picture(any_mode, draw):
    def picture(x):
        canvas = FigureCanvasAgg(Figure(figsize=(1.5, 1.5)))
        draw(canvas.figure.add_subplot(), x + 1)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())

    np.testing.assert_array_equal(picture(nf.asarray(GRID)), picture(GRID))


def test_scikit_learn_searches_a_grid_of_our_values(rng):
    x, y = rng.standard_normal((20, 2)), rng.standard_normal(20)
    got, want = (GridSearchCV(Ridge(), {"alpha": xp.logspace(-1, 1, 3)}, cv=2).fit(x, y) for xp in (nf, np))
    np.testing.assert_allclose(got.cv_results_["mean_test_score"], want.cv_results_["mean_test_score"])


def test_scipy_bootstraps_one_of_our_functions(rng):
    x = rng.standard_normal(30)
    got, want = (stats.bootstrap((x,), xp.mean, n_resamples=50, rng=1).confidence_interval for xp in (nf, np))
    np.testing.assert_allclose(got, want)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: pd.Series(x[0], index=x[1], copy=True).to_frame(),
        lambda x: pd.DataFrame(x),
        lambda x: pd.DataFrame(x[0]),
        lambda x: pd.DataFrame({"a": x[0], "b": x[1] > 5}).assign(c=x[2]),
        lambda x: np.add(x[0], pd.Series(GRID[1], index=list("abcd"))).to_frame(),
    ],
)
def test_pandas_builds_the_same_table(any_mode, build):
    x = nf.asarray(GRID)
    table = build(x)
    pd.testing.assert_frame_equal(table, build(GRID))


IS_OLD_PANDAS = pd.__version__.startswith("2.")


@pytest.mark.parametrize("build", [pd.Series, lambda x: pd.DataFrame(x[:, None]), lambda x: pd.DataFrame({"a": x})])
def test_a_write_to_a_table_reaches_our_array_if_it_would_an_ndarray(any_mode, build):
    ours, theirs = nf.zeros(3), np.zeros(3)
    for x in (ours, theirs):
        table = build(x)
        table.iloc[0] = 1
    assert_same(ours, theirs)


@pytest.mark.skipif(IS_OLD_PANDAS, reason="it refuses our masks")
@pytest.mark.parametrize("key", [[True, False, True], [2, 0]], ids=["mask", "positions"])
@pytest.mark.parametrize(
    "select",
    [
        lambda table, key: table[key],
        lambda table, key: table.iloc[key],
        lambda table, key: table.iloc[:, key],
        lambda table, key: table.loc[key, 1],
        lambda table, key: table[0][key],
        lambda table, key: table.index[key],
        lambda table, key: table.loc.__setitem__((slice(None), key), -1) or table,
    ],
)
def test_pandas_selects_as_it_does_by_an_ndarray(any_mode, select, key):
    got, want = (select(pd.DataFrame(GRID[:, :3].copy()), xp.asarray(key)) for xp in (nf, np))
    assert got.equals(want)


def test_pandas_adds_no_second_row_or_column_for_a_scalar_label(any_mode):
    table, label = pd.DataFrame(GRID.copy()), nf.asarray([1, 5, 2]).argmax()
    for target in (table, table.loc):
        with pytest.raises(TypeError, match=None if IS_OLD_PANDAS else r"x\.item\(\)"):
            target[label] = 0
    table.iloc[label] = label.item()
    assert table.shape == GRID.shape and table.iloc[1].tolist() == [1] * 4


def _masked_by(table, other):
    return table.where(table > 4, other)


@pytest.mark.skipif(IS_OLD_PANDAS, reason="it opens fewer kinds of array")
@pytest.mark.parametrize(
    "change",
    [
        lambda table, x: table[0].__iand__(x[1]),
        lambda table, x: table[0].__ixor__(x.max()),
        lambda table, x: table.__ior__(x[1]),
        lambda table, x: table.assign(total=x.sum()),
        lambda table, x: _masked_by(table, x.T),
        lambda table, x: _masked_by(table[:2], x[1:] * 2),
        lambda table, x: _masked_by(table, x.sum()),
    ],
)
def test_pandas_computes_as_it_does_with_numpys_arrays_and_scalars(any_mode, change):
    got, want = (change(pd.DataFrame(np.arange(9).reshape(3, 3)), xp.arange(3, 12).reshape(3, 3)) for xp in (nf, np))
    assert got.equals(want)


def test_a_frame_takes_no_integer_for_a_boolean(any_mode):
    table = pd.DataFrame({"flags": [1, 2, 3]})
    with pytest.raises(nf.Error, match=r"x\.item\(\)"):
        table &= nf.arange(3).max()


def _solved(solve, matrix, vector):
    return solve(LinearOperator(matrix.shape, lambda v: matrix @ v, dtype=float), vector, rtol=1e-12)[0]


def _lapack(name, a):
    routine = linalg.get_lapack_funcs(name)
    return routine(a)


CALLS = {
    "overwrite_a": lambda a, out: linalg.cholesky(a.T, overwrite_a=True),
    "lu_factor": lambda a, out: linalg.lu_factor(a.T)[0],
    "getrf": lambda a, out: linalg.lapack.dgetrf(a.T)[0],
    "getrf, spared": lambda a, out: linalg.lapack.dgetrf(a.T, overwrite_a=False)[0],
    "getrf in a variable": lambda a, out: _lapack("getrf", a.T)[0],
    "getrf in an attribute": lambda a, out: (held := SimpleNamespace(f=linalg.lapack.dgetrf)) and held.f(a.T)[0],
    "getrf looked up": lambda a, out: linalg.get_lapack_funcs("getrf")(a.T)[0],
    "getrf mapped": lambda a, out: max(lu.max() for lu, *_ in map(linalg.lapack.dgetrf, [a.T])),
    "potrf with a keyword bound": lambda a, out: partial(linalg.lapack.dpotrf, lower=1)(a.T)[0],
    "asarray with a keyword bound": lambda a, out: partial(np.asarray, dtype=float)(out).fill(1) or 0,
    "gemm in place": lambda a, out: linalg.blas.dgemm(1.0, a, a, c=out.T, overwrite_c=True),
    "axpy": lambda a, out: linalg.blas.daxpy(a[0], out[1]),
    "gmres": lambda a, out: _solved(gmres, a, a[0]),
    "cg of a matrix": lambda a, out: cg(a, a[0], rtol=1e-12)[0],
    "rotation": lambda a, out: Rotation.from_rotvec(a[:, :3]).apply(a[:, 1:4]),
    "output": lambda a, out: ndimage.gaussian_filter(a, 1, output=out),
    "output in place": lambda a, out: ndimage.median_filter(a, 3, output=a),
    "output in a column": lambda a, out: ndimage.laplace(a[0], output=out[:, 1]),
    "output of morphology": lambda a, out: ndimage.binary_erosion(a < 2, output=out),
    "distances": lambda a, out: ndimage.distance_transform_edt(a < 2, distances=out) or 0,
    "scale": lambda a, out: scale(a[:2], axis=1),
    "normalize in place": lambda a, out: normalize(a, copy=False),
    "ascontiguousarray": lambda a, out: np.ascontiguousarray(a[:, 0]).__iadd__(1),
}


@pytest.mark.parametrize("side", [5, 130])
@pytest.mark.parametrize("name", CALLS)
def test_a_library_changes_what_it_would_change_of_ndarrays_and_no_earlier_result(rng, name, side):
    noise = rng.random((side, side))
    start = noise @ noise.T / side + 3 * np.eye(side)
    theirs, ours = (start.copy(), np.zeros_like(start)), (nf.asarray(start), nf.zeros(start.shape))
    with nf.config.override(eager_below=16_384):
        earlier = [ours[0] + 0, ours[1].copy()]
        got, want = CALLS[name](*ours), CALLS[name](*theirs)
    for a, b in zip([got, *ours, *earlier], [want, *theirs, start, 0 * start], strict=True):
        np.testing.assert_allclose(np.asarray(a), b, rtol=1e-9, atol=1e-10)


def test_numpy_may_shuffle_a_vector_but_not_rows(rng):
    x = nf.asarray(GRID)
    with pytest.raises(nf.Error, match="would lose rows"):
        rng.shuffle(x)
    with pytest.warns(UserWarning, match="shuffling"):
        rng.shuffle(x[0])
    assert_same(nf.sort(x), GRID)


@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 3), (40, 50, 4)])
def test_pillow_takes_a_picture_that_later_writes_leave_alone(rng, shape):
    want = rng.integers(0, 256, shape, np.uint8)
    x = nf.asarray(want)
    whole, flipped = Image.fromarray(x), Image.fromarray(x[::-1])
    x[...] = 0
    nf.eval(x)
    assert_same([nf.asarray(whole), nf.asarray(flipped)], [want, want[::-1]])


def _bowl(p):
    return nf.sum((nf.asarray(p) - nf.asarray([1.0, -2.0])) ** 2)


def _slope(p):
    return 2 * (nf.asarray(p) - nf.asarray([1.0, -2.0]))


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "CG", "Newton-CG", "TNC", "SLSQP", "trust-constr"])
@pytest.mark.filterwarnings("ignore:delta_grad")
def test_minimize_with_a_gradient(any_mode, method):
    apart = optimize.minimize(_bowl, nf.zeros(2), jac=_slope, method=method)
    together = optimize.minimize(lambda p: (_bowl(p), _slope(p)), np.zeros(2), jac=True, method=method)
    np.testing.assert_allclose([apart.x, together.x], [[1, -2]] * 2, atol=1e-5)


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead", "Powell"])
def test_minimize_without_a_gradient(any_mode, method):
    np.testing.assert_allclose(optimize.minimize(_bowl, [0.5, -1], method=method).x, [1, -2], atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"sigma": np.ones(9)}, {"bounds": (0, 5), "loss": "soft_l1"}])
def test_curve_fit(any_mode, options):
    def decay(t, height, rate):
        return height * nf.exp(-rate * nf.asarray(t))

    times = nf.arange(9.0)
    found, _ = optimize.curve_fit(decay, times, decay(times, 3, 0.5), **options)
    np.testing.assert_allclose(found, [3, 0.5], rtol=1e-6)


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_solve_ivp(any_mode, method):
    solution = integrate.solve_ivp(lambda t, y: -nf.asarray(y), (0, 1), nf.ones(2), method, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(solution.y[:, -1], np.exp(-1), rtol=1e-4)


ARRAY_API_PROGRAM = """
import numpy as np, scipy.special, scipy.stats, sklearn
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
import ndfuse as nf

labels = np.arange(60) % 3
points = np.random.default_rng(0).normal(size=(60, 4)) + labels[:, None]

def check(got, want):
    assert isinstance(got, nf.Array), type(got)
    np.testing.assert_allclose(np.asarray(got), want, rtol=1e-9, atol=1e-12)

with nf.profile() as profile:
    check(scipy.special.softmax(nf.asarray(points), axis=1), scipy.special.softmax(points, axis=1))
    check(scipy.stats.skew(nf.asarray(points)), scipy.stats.skew(points))
    want = LinearDiscriminantAnalysis().fit(points, labels).predict_proba(points)
    with sklearn.config_context(array_api_dispatch=True):
        model = LinearDiscriminantAnalysis().fit(nf.asarray(points), nf.asarray(labels))
        check(model.predict_proba(nf.asarray(points)), want)
assert not profile.host_calls, profile.host_calls
"""


def test_scipy_and_scikit_learn_in_their_array_api_modes():
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    run = subprocess.run([sys.executable, "-c", ARRAY_API_PROGRAM], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
