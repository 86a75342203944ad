"""Which module defines each name of `_numpy`. Run `make api` after a change, for type checkers and editors."""

# Each family's `__all__`.
_FAMILIES = {
    "arrays.evaluation": "default_device errstate eval explain info sync use_device",
    "arrays.events": "Event timeit",
    "arrays.exchange": "from_bytes from_dlpack",
    "arrays.inspection": """
        __array_api_version__ __array_namespace_info__ iscomplexobj isfortran isrealobj isscalar iterable ndenumerate
        ndim ndindex shape size
    """,
    "creation.abstract_types": "complexfloating floating generic inexact integer number signedinteger unsignedinteger",
    "creation.conversion": "array asanyarray asarray ascontiguousarray asfortranarray astype copy fromiter",
    "creation.creation": "empty empty_like full full_like ndarray ones ones_like zeros zeros_like",
    "creation.data_types": """
        False_ True_ bfloat16 bool bool_ byte can_cast cdouble complex64 complex128 csingle double dtype e euler_gamma
        finfo float16 float32 float64 half iinfo inf int8 int16 int32 int64 int_ intc intp isdtype issubdtype long
        longlong nan newaxis pi promote_types result_type short single ubyte uint uint8 uint16 uint32 uint64 uintc uintp
        ulong ulonglong ushort
    """,
    "creation.grids": "c_ fromfunction indices meshgrid mgrid ogrid r_",
    "creation.matrices": "diag diagflat eye identity tri tril triu vander",
    "creation.ranges": "arange geomspace linspace logspace",
    "creation.windows": "as_strided sliding_window_view",
    "elementwise.choosing": "choose piecewise select",
    "elementwise.closeness": "allclose array_equal array_equiv isclose",
    "elementwise.composed": """
        angle around clip deg2rad degrees divmod fix heaviside iscomplex isneginf isposinf isreal lcm nan_to_num rad2deg
        radians real_if_close round rsqrt sinc
    """,
    "elementwise.elementwise": """
        abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2 atanh
        bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
        bitwise_xor cbrt ceil conj conjugate copysign cos cosh divide equal exp exp2 expm1 fabs float_power floor
        floor_divide fmax fmin fmod gcd greater greater_equal hypot invert isfinite isinf isnan ldexp left_shift less
        less_equal log log1p log2 log10 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum
        minimum mod multiply negative not_equal positive pow power reciprocal remainder right_shift rint sign signbit
        sin sinh sqrt square subtract tan tanh true_divide trunc where
    """,
    "elementwise.float_parts": "frexp modf nextafter spacing",
    "elementwise.user_kernels": "kernel",
    "indexing.editing": "delete insert trim_zeros",
    "indexing.index_strings": "index",
    "indexing.positions": """
        argwhere diag_indices diag_indices_from flatnonzero index_exp ix_ mask_indices nonzero ravel_multi_index s_
        tril_indices tril_indices_from triu_indices triu_indices_from unravel_index
    """,
    "indexing.selection": "compress copyto extract fill_diagonal place put put_along_axis putmask take take_along_axis",
    "ordering.sets": """
        intersect1d isin setdiff1d setxor1d union1d unique unique_all unique_counts unique_inverse unique_values
    """,
    "ordering.sorting": "argpartition argsort lexsort partition searchsorted sort sort_by_key sort_complex top_k",
    "products.contractions": "einsum einsum_path",
    "products.products": "cross dot inner kron matmul matvec outer tensordot trace vdot vecdot vecmat",
    "products.sliding_sums": "convolve correlate",
    "reductions.calculus": "diff ediff1d gradient trapezoid unwrap",
    "reductions.cumulative": "cumprod cumsum cumulative_max cumulative_min cumulative_prod cumulative_sum",
    "reductions.histograms": "bincount digitize histogram histogram2d histogram_bin_edges histogramdd",
    "reductions.interpolation": "interp polyval",
    "reductions.keyed": "reduce_by_key scan_by_key",
    "reductions.nan_functions": """
        nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar
    """,
    "reductions.quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "reductions.reduction": "all amax amin any argmax argmin count_nonzero max mean min prod ptp std sum var",
    "reductions.statistics": "average corrcoef cov",
    "shapes.dtype_views": "imag real",
    "shapes.joining": "append block column_stack concat concatenate dstack hstack roll row_stack stack vstack",
    "shapes.overlap": "may_share_memory shares_memory",
    "shapes.padding": "pad",
    "shapes.repetition": "repeat resize tile",
    "shapes.splitting": "apply_along_axis array_split dsplit hsplit split unstack vsplit",
    "shapes.views": """
        atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_shapes broadcast_to diagonal expand_dims flip fliplr
        flipud matrix_transpose moveaxis permute_dims ravel reshape rollaxis rot90 squeeze swapaxes transpose
    """,
}

# What `Array` needs besides. None of it is public.
_HELPERS = {
    "_array.bridge": "close from_host host_of number_of snapshot",
    "_array.protocols": "only_element truth",
    "_array.writing": "share",
    "_numpy.arrays.exchange": "address_of lent_to_numpy pickled_form to_dlpack",
    "_numpy.arrays.printing": "array_description array_formatted array_text",
    "_numpy.calls.dispatch": "counterpart dispatch_function dispatch_ufunc",
    "_numpy.indexing.indexing": "get_item scatter_at set_item",
    "_numpy.shapes.joining": "stacked",
}
_MODULES = """
    arrays.attributes arrays.device_exchange arrays.exchange arrays.inspection arrays.ties calls.floating_errors
    calls.host creation.conversion
"""

PUBLIC = {name: f"ndfuse._numpy.{family}" for family, names in _FAMILIES.items() for name in names.split()}
HELPERS = {name: f"ndfuse.{module}" for module, names in _HELPERS.items() for name in names.split()}
MODULES = {path.rpartition(".")[2]: f"ndfuse._numpy.{path}" for path in _MODULES.split()}
