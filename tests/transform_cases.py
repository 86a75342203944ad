"""Functions to differentiate and to batch, with inputs at which they are smooth."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import ndfuse as nf
from ndfuse import fft, linalg, special
from ndfuse._ir.primitive import PRIMITIVES, Primitive

windows = nf.lib.stride_tricks.sliding_window_view
strided = nf.lib.stride_tricks.as_strided


class Case(NamedTuple):
    """`makers` each take a NumPy generator and give an argument."""

    function: Callable
    makers: tuple

    def inputs(self, rng):
        return [make(rng) for make in self.makers]


def case(function, *makers):
    return Case(function, makers or (MATRIX,))


def real(*shape, low=-2.0, high=2.0):
    return lambda rng: rng.uniform(low, high, shape)


def complex_(*shape):
    return lambda rng: rng.uniform(-1, 1, shape) + 1j * rng.uniform(0.2, 1, shape)


def integers(*shape, low=0, high=3):
    return lambda rng: rng.integers(low, high, shape)


def regular(make):
    """Matrices whose singular values and eigenvalues are well apart, from each other and from zero."""
    return lambda rng: (x := make(rng)) / 4 + np.eye(*x.shape[-2:]) * np.arange(2, 2 + x.shape[-1])


def graph_primitives():
    """Those of the graph layer. Control flow and static graphs have their own, and their own tests."""
    modules = [module for name, module in sys.modules.items() if name.startswith("ndfuse._ir.")]
    declared = {value for module in modules for value in vars(module).values() if isinstance(value, Primitive)}
    return {name for name, primitive in PRIMITIVES.items() if primitive in declared}


def by_reference(compute):
    """The arrays that `compute` returns, from NumPy's references. It saves compiling the kernels of every case."""
    with nf.config.override(eager_below=0):
        arrays = [nf.asarray(x) for x in compute()]
    with nf.config.override(eager_below=1 << 20):
        return [np.asarray(nf.copy(x)) for x in arrays]


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def at(ufunc):
    def function(x, positions, values):
        x = x.copy()
        ufunc.at(x, positions, values)
        return x

    return function


def overlapping_write(x, value):
    x = x.copy()
    strided(x, (3, 2), (8, 8))[...] = value
    return x


def hermitian(a):
    return a + nf.conj(a.mT)


def projectors(vectors):
    """What the columns determine, whatever their phases."""
    return vectors[..., :, None, :] * nf.conj(vectors[..., None, :, :])


def eigh_parts(a):
    values, vectors = linalg.eigh(hermitian(a))
    return values, projectors(vectors)


def svd_parts(a):
    u, s, vh = linalg.svd(a)
    k = s.shape[-1]
    triples = u[..., :, None, :k] * vh.mT[..., None, :, :k]
    return s, triples, projectors(u[..., k:]).sum(-1), projectors(vh.mT[..., k:]).sum(-1)


def complete_qr_parts(a):
    q, r = linalg.qr(a, "complete")
    return q[..., :2], projectors(q[..., 2:]).sum(-1), r


def drawn(method):
    return lambda *parameters: getattr(nf.random.default_rng(3), method)(*parameters)


MATRIX, POSITIVE, UNIT = real(3, 4), real(3, 4, low=0.3), real(3, 4, low=-0.9, high=0.9)
VECTOR, COMPLEX, CUBE = real(6), complex_(3, 4), real(2, 3, 4)
SQUARE, COMPLEX_SQUARE = regular(real(2, 3, 3)), regular(complex_(3, 3))
POSITIONS = integers(7, low=-3)

_ANYWHERE = "exp exp2 expm1 sin cos sinh cosh tanh arctan arcsinh negative abs sign conj real imag rint"
_ON_POSITIVE, _ON_UNIT = "log log2 log10 log1p sqrt", "tan arcsin arccos arctanh"
_DOMAINS = {_ANYWHERE: MATRIX, _ON_POSITIVE: POSITIVE, _ON_UNIT: UNIT, "arccosh": real(3, 4, low=1.2, high=3)}
_BINARY = "add subtract multiply divide maximum minimum fmax fmin hypot arctan2 logaddexp logaddexp2 copysign"
_SHAPES = {"tall": (4, 2), "wide": (2, 4), "square": (2, 3, 3)}
_COMBINERS = "add subtract multiply divide maximum fmin logaddexp hypot power"

ELEMENTWISE = {
    **{name: case(getattr(nf, name), make) for names, make in _DOMAINS.items() for name in names.split()},
    **{f"complex {name}": case(getattr(nf, name), COMPLEX) for names in _DOMAINS for name in names.split()},
    **{name: case(getattr(nf, name), MATRIX, real(4, low=0.3)) for name in _BINARY.split()},
    **{name: case(getattr(nf, name), MATRIX, POSITIVE) for name in ("remainder", "fmod", "floor_divide")},
    **{f"complex {name}": case(getattr(nf, name), COMPLEX, COMPLEX) for name in ("multiply", "divide", "power")},
    **{name: case(getattr(special, name), UNIT) for name in ("erf", "erfc", "erfinv", "expit")},
    "rounding": case(lambda x: x * nf.floor(x) + nf.ceil(x) * nf.trunc(x)),
    "cbrt": case(lambda x: nf.cbrt(-x), POSITIVE),
    "power": case(nf.power, POSITIVE, MATRIX),
    "whole powers": case(lambda x: x**2 + x**3 + x**7 + x**0),
    "gamma": case(special.gamma, POSITIVE),
    "gammaln": case(lambda x: special.gammaln(x) + special.gammaln(30 * x), POSITIVE),
    "reflected gammaln": case(special.gammaln, real(5, low=-2.8, high=-2.2)),
    "ldexp": case(nf.ldexp, MATRIX, integers(4)),
    "0-d operand": case(lambda x, s: nf.where(x > 0, x * s, s), MATRIX, real()),
    "where": case(lambda x, y: nf.where(x > y, nf.log(x - y), y), MATRIX, MATRIX),
    "real to complex": case(lambda x, z: x * z + nf.astype(z, float), MATRIX, COMPLEX),
    "view as complex": case(lambda x: x.view(complex)),
    "view as real": case(lambda z: z.view(float), COMPLEX),
    "gradient": case(nf.grad(lambda x: nf.sin(x * x[0]).sum())),
}

MOVEMENT = {
    "slice": case(lambda x: x[1:, ::-2]),
    "element": case(lambda x: x[1, 2] * x[0, 1] + x[1, 2]),
    "transpose": case(lambda x: x.transpose(2, 0, 1)[::3, None, ::-1], CUBE),
    "reshape": case(lambda x: (x.reshape(4, 6)[1:, 1:5:3], x.T.reshape(-1)[5:], x.reshape(2, 3, 2, 2)[..., 1]), CUBE),
    "broadcast": case(lambda x: nf.broadcast_to(x[:, None, 1:2], (2, 3, 5, 3))),
    "diagonals": case(lambda x: (nf.diagonal(x, 1, 1, 2), nf.diagonal(x[:, ::-1], 0, 2, 1)), CUBE),
    "windows": case(
        lambda x: (windows(x, (2, 3)), windows(x, 4, 1)[:, ::2], windows(x, 3, 1)[:, ::3, ::2]), real(4, 9)
    ),
    "any strides": case(lambda x: strided(x, (2, 3, 2), (24, 16, 24))),
    "roll": case(lambda x: nf.roll(x, (1, -1), (0, 1))),
    "wrap": case(lambda x: nf.pad(x, (1, 2), "wrap")),
    "concat": case(lambda x, y: nf.concat([x, nf.ones((3, 1)), y, x], axis=1), MATRIX, real(3, 2)),
    "concat many": case(lambda x: nf.stack([x * k for k in range(12)], 1), VECTOR),
    "update": case(lambda x, y: assigned(x, np.s_[::-2, 1], y), MATRIX, real(2)),
    "overlay": case(lambda x, y: assigned(x, np.s_[:, 1:], y), MATRIX, real(3)),
    "overlapping write": case(overlapping_write, VECTOR, real(3, 2)),
    "gather": case(lambda x, i: x[:, i], MATRIX, POSITIONS),
    "small gathers": case(lambda x, i: x[i] * x[i + 1] + x[5] * x[6], real(40), integers(3)),
    "scatter": case(assigned, MATRIX, POSITIONS, real(7, 4)),
    "masked write": case(lambda x: assigned(x, x > 0, 0.5) * x),
    **{
        f"{name}.at": case(at(getattr(nf, name)), real(4, low=0.5), POSITIONS, real(7, low=0.5, high=1.5))
        for name in _COMBINERS.split()
    },
    "gradient of multiply.at": case(
        nf.grad(lambda v: at(nf.multiply)(nf.ones(2), nf.asarray([0, 1, 0, 0, 1, 0]), v).sum()), VECTOR
    ),
}

FOLDS = {
    **{name: case(lambda x, name=name: getattr(nf, name)(x, (0, 2)), CUBE) for name in ("sum", "prod", "max", "min")},
    "fmax.reduce": case(nf.fmax.reduce),
    "complex prod": case(nf.prod, COMPLEX),
    "cumsum": case(lambda x: nf.cumsum(x, 1), CUBE),
    "cumprod": case(nf.cumprod, VECTOR),
    "complex cumprod": case(lambda z: nf.cumprod(z, 1), COMPLEX),
    **{f"{name}.accumulate": case(getattr(nf, name).accumulate) for name in ("maximum", "logaddexp", "subtract")},
    "sort": case(lambda x: nf.sort(x, axis=0)),
    "partition": case(lambda x: nf.partition(x, 4)[..., 4], real(2, 9)),
    "bin edges": case(lambda x: nf.histogram_bin_edges(x, 3)),
}

LINEAR_ALGEBRA = {
    "small matmul": case(nf.matmul, CUBE, real(2, 4, 2)),
    "matmul": case(nf.matmul, real(2, 9, 7), real(2, 7, 10)),
    "convolution": case(lambda x, w: nf.nn.functional.conv1d(x, w, stride=2, padding=1), real(2, 2, 7), real(3, 2, 3)),
    "matmul, shared": case(nf.matmul, real(2, 9, 7), complex_(7, 10)),
    "matrix and vector": case(nf.matmul, real(30, 20), real(20)),
    **{
        f"{name}, {kind}": case(function, make)
        for kind, make in {"real": SQUARE, "complex": COMPLEX_SQUARE}.items()
        for name, function in {
            "inv": linalg.inv,
            "det": linalg.det,
            "slogdet": linalg.slogdet,
            "cholesky": lambda a: linalg.cholesky(hermitian(a)),
            "eigh": eigh_parts,
            "eigvalsh": lambda a: linalg.eigvalsh(hermitian(a), "U"),
            "eig": linalg.eig,
            "eigvals": linalg.eigvals,
        }.items()
    },
    **{
        f"{name}, {shape}, {make.__name__}": case(function, regular(make(*extents)))
        for shape, extents in _SHAPES.items()
        for make in (real, complex_)
        for name, function in {"svd": svd_parts, "qr": linalg.qr, "lu": lambda a: linalg.lu(a[..., ::-1, :])}.items()
    },
    **{f"pinv, {shape}": case(linalg.pinv, regular(complex_(*extents))) for shape, extents in _SHAPES.items()},
    "pinv, deficient": case(lambda u, v: linalg.pinv(nf.outer(u, v), 1e-9), real(3), real(4)),
    "lstsq": case(lambda a, b: linalg.lstsq(a, b)[:2], regular(real(4, 2)), real(4)),
    "lstsq, wide": case(lambda a, b: linalg.lstsq(a, b)[0], regular(complex_(2, 4)), real(2)),
    "gradient of det": case(nf.grad(lambda a: linalg.det(a).sum()), SQUARE),
    "svdvals": case(linalg.svdvals, regular(complex_(2, 4, 3))),
    "qr, r": case(lambda a: linalg.qr(a, "r"), regular(MATRIX)),
    "qr, complete": case(complete_qr_parts, regular(complex_(4, 2))),
    "solve": case(linalg.solve, SQUARE, complex_(2, 3, 2)),
    "upper triangle": case(linalg.solve_triangular, COMPLEX_SQUARE, real(3, 2)),
    "unit triangle": case(lambda a, b: linalg.solve_triangular(a, b, 1, True, True), SQUARE, real(3)),
    "fft": case(lambda z: (fft.fft(z, 5), fft.ifft2(z, norm="ortho")), COMPLEX),
    "rfft": case(lambda x: (fft.rfft(x), fft.rfft(x, axis=0, norm="forward"), fft.rfft2(x, norm="ortho"))),
    "irfft": case(lambda z: (fft.irfft(z), fft.irfft(z, 5, 0, "forward"), fft.irfft2(z, (3, 7))), COMPLEX),
}

# Public functions that are composed of primitives. One that left the graph would have a wrong derivative, or none.
_OF_A_MATRIX = """
    mean std var median ptp average nansum nanprod nanmean nanstd nanvar nanmax nanmin nanmedian nancumsum nancumprod
    cov corrcoef diff ediff1d gradient trapezoid trace tril triu diag diagflat flip fliplr rot90 ravel unwrap sinc
    square deg2rad nan_to_num modf frexp fabs positive angle round unstack atleast_3d copy sort_complex
"""
_OF_TWO_VECTORS = "dot vdot inner outer kron vecdot convolve correlate append union1d polyval heaviside"
_PADDINGS = "constant edge reflect symmetric linear_ramp maximum mean median"

COMPOSED = {
    **{name: case(getattr(nf, name)) for name in _OF_A_MATRIX.split()},
    **{name: case(getattr(nf, name), VECTOR, VECTOR) for name in _OF_TWO_VECTORS.split()},
    **{f"pad, {mode}": case(lambda x, mode=mode: nf.pad(x, (1, 2), mode)) for mode in _PADDINGS.split()},
    **{f"norm {p}": case(lambda x, p=p: linalg.norm(x, p), regular(MATRIX)) for p in (None, 1, 2, np.inf, "nuc")},
    **{name: case(getattr(special, name)) for name in ("softmax", "log_softmax", "logsumexp")},
    "cond": case(linalg.cond, SQUARE),
    "pad with a value": case(lambda x, v: nf.pad(x, 1, constant_values=v), MATRIX, real()),
    "logit and xlogy": case(lambda x, y: special.xlogy(special.logit(x / 3), y), POSITIVE, POSITIVE),
    "vector norm": case(lambda z: linalg.vector_norm(z, axis=0, ord=3), COMPLEX),
    "matrix power": case(lambda a: linalg.matrix_power(a, -3), SQUARE),
    "einsum": case(lambda x, y: nf.einsum("bij,ikk,j->bk", x, y, x[0, 0]), CUBE, real(3, 2, 2)),
    "tensordot": case(nf.tensordot, CUBE, MATRIX),
    "cross": case(nf.cross, real(2, 3), real(3)),
    "interp": case(lambda x, xp, fp: nf.interp(x, nf.sort(xp), fp), MATRIX, VECTOR, VECTOR),
    "quantile": case(lambda x, q: nf.quantile(x, q, axis=1), MATRIX, real(2, low=0.1, high=0.9)),
    "nanquantile": case(lambda x: nf.nanquantile(x, 0.3, axis=0)),
    "weighted average": case(lambda x, w: nf.average(x, 0, w), MATRIX, POSITIVE),
    "clip": case(nf.clip, MATRIX, real(high=0), real(4, low=0)),
    "linspace": case(lambda a, b: (nf.linspace(a, b, 4), nf.geomspace(a, b, 4)), real(low=1), real(low=1)),
    "full": case(lambda s: (nf.full((2, 2), s), nf.array([[s, 1.0], [s * s, 2 * s]])), real()),
    "repeat and tile": case(lambda x: (nf.repeat(x, 2, 0), nf.tile(x, (2, 1)), nf.resize(x, 15))),
    "insert and delete": case(lambda x, y: nf.delete(nf.insert(x, 1, y, 1), 3, 1), MATRIX, real(3)),
    "take": case(lambda x, i: (nf.take(x, i, 1), nf.take_along_axis(x, nf.argsort(x), 1)), MATRIX, POSITIONS),
    "select": case(lambda x, i: (nf.select([x > 1, x < 0], [x, x * x]), nf.choose(i, x)), MATRIX, integers(4)),
    "mask": case(lambda x: x[x > 0]),
    "unique": case(nf.unique),
    "bincount": case(lambda i, w: nf.bincount(i, w, 3), integers(6), VECTOR),
    "histogram": case(lambda x, w: nf.histogram(x, 3, weights=w)[0], MATRIX, MATRIX),
    "reduceat": case(lambda x: nf.add.reduceat(x, [0, 2, 3]), VECTOR),
    "vander and meshgrid": case(lambda x: (nf.vander(x, 3), *nf.meshgrid(x, x)), VECTOR),
    "NumPy's own functions": case(lambda x: np.sum(np.sin(x) @ np.ones((4, 2)), axis=0) * np.linalg.norm(x)),
    "normal draws": case(drawn("normal"), MATRIX, POSITIVE),
    "uniform draws": case(drawn("uniform"), real(3, high=0), real(low=0)),
    "exponential draws": case(drawn("exponential"), POSITIVE),
    "poisson draws": case(lambda mean: drawn("poisson")(mean) * mean, POSITIVE),
    "binomial draws": case(lambda p: drawn("binomial")(5, p / 3) * p, POSITIVE),
}

DIFFERENTIABLE = ELEMENTWISE | MOVEMENT | FOLDS | LINEAR_ALGEBRA | COMPOSED
