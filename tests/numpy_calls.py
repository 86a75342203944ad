"""A call with suitable arguments for every public function that NumPy has too, to run on any kind of array."""

import io
from functools import lru_cache
from operator import attrgetter

import numpy as np

import ndfuse as nf

SMALL, LARGE = 4, 182  # sides of a square; the second has over 32,768 elements
NAMESPACES = ("", "linalg.", "fft.", "emath.", "lib.stride_tricks.")

# No argument of these is an array's data: they take shapes, dtypes, files, text or settings.
TAKE_NO_ARRAY = """
    arange bartlett base_repr binary_repr blackman broadcast_shapes datetime_data diag_indices empty eye
    fft.fftfreq fft.rfftfreq format_float_positional format_float_scientific fromfile fromfunction fromregex fromstring
    genfromtxt get_include get_printoptions getbufsize geterr geterrcall hamming hanning identity iinfo indices info
    isdtype issubdtype kaiser load loadtxt mask_indices mintypecode ones printoptions promote_types set_printoptions
    setbufsize seterr seterrcall show_config show_runtime test tri tril_indices triu_indices typename zeros
"""


@lru_cache
def _values(side):
    rng = np.random.default_rng(side)
    square = rng.uniform(0.1, 0.9, (side, side))
    return (square + square.T) / 2 + side * np.eye(side), rng.permutation(side * side) % 3


class Operands:
    """New operands for one call. `wrap` makes the kind under test from NumPy's array, and `plain` an ordinary one."""

    def __init__(self, side, wrap, plain):
        self.side, self.size, self.wrap, self.plain = side, side * side, wrap, plain
        self._square, self._integers = _values(side)
        self.made = []

    def of(self, values):
        self.made.append(self.wrap(np.array(values)))
        return self.made[-1]

    def beside(self, values):
        self.made.append(self.plain(np.array(values)))
        return self.made[-1]

    m = property(lambda self: self.of(self._square), doc="A positive definite matrix.")
    v = property(lambda self: self.of(self._square.ravel()))
    cube = property(lambda self: self.of(self._square.reshape(self.side, -1, 2)))
    z = property(lambda self: self.of(self._square * (1 + 2j)))
    i = property(lambda self: self.of(self._integers), doc="A vector of 0, 1 and 2.")
    im = property(lambda self: self.of(self._integers.reshape(self.side, -1)))
    b = property(lambda self: self.of(self._integers > 0))
    days = property(lambda self: self.of(self._integers.astype("M8[D]")))
    few = property(lambda self: self.of([3.0, 1.0, 2.0, 5.0]))
    pm = property(lambda self: self.beside(self._square[::-1]))
    pv = property(lambda self: self.beside(self._square.ravel()[::-1]))
    pi = property(lambda self: self.beside(self._integers[::-1]))
    pair = property(lambda self: self.beside([2.0, 1.0]))


def _written(write):
    def call(f, o):
        file = io.BytesIO()
        write(f, file, o)
        return file.getvalue()

    return call


def _reloaded(f, o):
    file = io.BytesIO()
    f(file, a=o.im)
    file.seek(0)
    return np.load(file)["a"].tolist()


# Names, and the calls for them. Any other function takes one matrix, or one vector.
_CALLS = {
    """allclose append array_equal array_equiv atleast_1d atleast_2d atleast_3d broadcast_arrays dot inner intersect1d
    isclose isin linalg.matmul linalg.solve linalg.lstsq linalg.tensordot linalg.vecdot matmul may_share_memory
    result_type setdiff1d setxor1d shares_memory tensordot union1d vdot vecdot""": [
        lambda f, o: f(o.m, o.pm),
        lambda f, o: f(o.pv, o.v),
    ],
    "block column_stack concat concatenate dstack hstack lexsort linalg.multi_dot row_stack stack vstack": [
        lambda f, o: f([o.m, o.pm]),
        lambda f, o: f((o.v, o.v)),
    ],
    """convolve correlate digitize kron linalg.outer outer polyadd polymul polysub searchsorted""": [
        lambda f, o: f(o.v, o.pair)
    ],
    "cumulative_prod cumulative_sum": [lambda f, o: f(o.m, axis=1), lambda f, o: f(o.v)],
    "ix_": [lambda f, o: f(o.i, o.pi)],
    "meshgrid": [lambda f, o: f(o.v, o.pair), lambda f, o: f(o.v, o.pair, copy=False, sparse=True)],
    "polyval": [lambda f, o: f(o.pair, o.v)],
    "poly roots": [lambda f, o: f(o.few)],
    "polydiv": [lambda f, o: f(o.few, o.pair)],
    "polyfit": [lambda f, o: f(o.pv, o.v, 1)],
    "vander": [lambda f, o: f(o.v, 2)],
    "diagflat": [lambda f, o: f(o.few)],
    "bincount": [lambda f, o: f(o.i), lambda f, o: f(o.pi, weights=o.v)],
    "packbits": [lambda f, o: f(o.b)],
    "unpackbits": [lambda f, o: f(o.i.astype("uint8"))],
    "unravel_index": [lambda f, o: f(o.i, (2, 2))],
    "ravel_multi_index": [lambda f, o: f((o.i, o.pi), (3, 3))],
    "array_split hsplit split vsplit": [lambda f, o: f(o.m, 2), lambda f, o: f(o.v, [1])],
    "dsplit": [lambda f, o: f(o.cube, 2)],
    """argpartition delete emath.logn emath.power expand_dims full_like linalg.matrix_power nanpercentile nanquantile
    pad partition percentile quantile repeat roll rollaxis tile""": [
        lambda f, o: f(o.m, 1),
        lambda f, o: f(o.v, 1),
    ],
    "insert moveaxis swapaxes": [lambda f, o: f(o.m, 0, 1)],
    "clip": [lambda f, o: f(o.v, 0.3, 0.6), lambda f, o: f(o.pv, min=o.v)],
    "reshape": [lambda f, o: f(o.m, (2, -1)), lambda f, o: f(o.v, -1)],
    "resize": [lambda f, o: f(o.m, (2, 3))],
    "broadcast_to": [lambda f, o: f(o.m, (2, o.side, o.side))],
    "full": [lambda f, o: f((2, o.size), o.v)],
    "astype": [lambda f, o: f(o.m, "float32"), lambda f, o: f(m := o.m, m.dtype, copy=False)],
    "array": [lambda f, o: f(o.m, subok=True)],
    "require": [lambda f, o: f(o.m, requirements="C"), lambda f, o: f(o.m, requirements="E")],
    "nan_to_num": [lambda f, o: f(o.v), lambda f, o: f(o.m, copy=False)],
    "diff": [lambda f, o: f(o.v), lambda f, o: f(o.m, 0), lambda f, o: f(o.pv, prepend=o.few)],
    "imag real real_if_close angle": [lambda f, o: f(o.z), lambda f, o: f(o.v)],
    "can_cast": [lambda f, o: f(o.m, "float32")],
    "empty_like": [lambda f, o: (type(f(o.m)).__name__.replace("Array", "ndarray"), f(o.m).shape)],
    "geomspace linspace logspace": [lambda f, o: f(o.v, 2, 2)],
    "cross linalg.cross": [lambda f, o: f(o.of(np.arange(3.0 * o.size).reshape(-1, 3)), o.beside([1, 2, 4]))],
    "linalg.tensorsolve matvec": [lambda f, o: f(o.m, o.pm[0])],
    "vecmat": [lambda f, o: f(o.pm[0], o.m)],
    "linalg.tensorinv": [lambda f, o: f(o.m, 1)],
    "einsum einsum_path": [lambda f, o: f("ij,jk", o.m, o.pm)[0], lambda f, o: f("ii->i", o.m)[:1]],
    "average": [lambda f, o: f(o.v), lambda f, o: f(o.pv, weights=o.v)],
    "histogram2d": [lambda f, o: f(o.v, o.pv)],
    "histogramdd": [lambda f, o: f([o.v, o.pv])],
    "interp": [lambda f, o: f(o.v, [0, 1], o.pair)],
    "compress extract": [lambda f, o: f(o.pi > 0, o.v), lambda f, o: f(o.b, o.pv)],
    "where": [lambda f, o: f(o.b, o.pv, 0), lambda f, o: f(o.pi > 0, o.v, 0)],
    "select": [lambda f, o: f([o.pi > 0], [o.v])],
    "choose": [lambda f, o: f(o.i, [o.pv, 1, 2])],
    "piecewise": [lambda f, o: f(o.m, [o.pm > 0.5], [1, 2])],
    "take": [lambda f, o: f(o.v, [2, 1]), lambda f, o: f(o.pv, o.i)],
    "take_along_axis": [lambda f, o: f(o.m, o.pi.reshape(o.side, -1), 0), lambda f, o: f(o.pm, o.im, 0)],
    "put": [lambda f, o: f(o.v, [1, 2], o.pair), lambda f, o: f(o.pv, [0, 1, 2, 3], o.few)],
    "put_along_axis": [lambda f, o: f(o.m, o.pi.reshape(o.side, -1), 7, 0), lambda f, o: f(o.pm, o.im, 7, 0)],
    "place putmask": [lambda f, o: f(o.v, o.pi > 0, 7), lambda f, o: f(o.pv, o.b, 7)],
    "copyto": [lambda f, o: f(o.m, o.pm), lambda f, o: f(o.pm, o.m)],
    "fill_diagonal": [lambda f, o: f(o.m, 7), lambda f, o: f(o.pm, o.few)],
    "apply_along_axis": [lambda f, o: f(lambda row: row[..., :2] * 2, 1, o.m)],
    "apply_over_axes": [lambda f, o: f(np.sum, o.m, [0])],
    "lib.stride_tricks.sliding_window_view": [lambda f, o: f(o.m, 2, 0, writeable=True)],
    "fromiter": [lambda f, o: f(o.few, float)],
    "frombuffer": [lambda f, o: f(o.v)],
    "frompyfunc": [lambda f, o: f(abs, 1, 1)(o.few)],
    "vectorize": [lambda f, o: f(abs)(o.few)],
    "ndenumerate nditer": [lambda f, o: next(iter(f(o.m)))],
    "nested_iters": [lambda f, o: f(o.m, [[0], [1]])[0].shape],
    "bmat": [lambda f, o: f([[o.m, o.pm]])],
    "busday_count": [lambda f, o: f(o.days, "1971-01-01")],
    "busday_offset": [lambda f, o: f("1971-01-01", o.i)],
    "datetime_as_string is_busday isnat": [lambda f, o: f(o.days)],
    "save": [_written(lambda f, file, o: f(file, o.m))],
    "savetxt": [_written(lambda f, file, o: f(file, o.few))],
    "savez savez_compressed": [_reloaded],
    "corrcoef cov diag linalg.qr linalg.svd tril triu": [lambda f, o: f(o.m)],
}
CALLS = {name: calls for names, calls in _CALLS.items() for name in names.split()}


def _ufunc_calls(model):
    first, second = ("v", "pv") if any(loop.startswith("d" * model.nin) for loop in model.types) else ("i", "pi")
    if model.nin == 1:
        return [lambda f, o: f(getattr(o, first))]
    return [lambda f, o: f(getattr(o, second), getattr(o, first))]


def shared_names():
    """The dotted names of the functions that both libraries have, and that take an array."""
    found = []
    for prefix in NAMESPACES:
        module = attrgetter(prefix[:-1])(np) if prefix else np
        for name in sorted(getattr(module, "__all__", None) or dir(module)):
            function = getattr(module, name)
            if not name.startswith("_") and callable(function) and function is not in_library(nf, prefix + name):
                found.append(prefix + name)
    return [
        x for x in found if x not in TAKE_NO_ARRAY.split() and (x in CALLS or not isinstance(in_library(np, x), type))
    ]


def in_library(library, name):
    return attrgetter(name)(library)


def calls_of(name):
    """Functions `call(f, operands)`. NumPy may refuse some of them for some kinds of array."""
    model = in_library(np, name)
    if name not in CALLS and isinstance(model, np.ufunc):
        return _ufunc_calls(model)
    return CALLS.get(name, [lambda f, o: f(o.m), lambda f, o: f(o.v)])
