# `make api` writes this file. It tells editors and type checkers the names that `ndfuse` gets at run time.
# ruff: noqa
# fmt: off
from typing import Any as _Any

from ndfuse._ops.abstract_types import complexfloating as complexfloating
from ndfuse._ops.abstract_types import floating as floating
from ndfuse._ops.abstract_types import generic as generic
from ndfuse._ops.abstract_types import inexact as inexact
from ndfuse._ops.abstract_types import integer as integer
from ndfuse._ops.abstract_types import number as number
from ndfuse._ops.abstract_types import signedinteger as signedinteger
from ndfuse._ops.abstract_types import unsignedinteger as unsignedinteger
from ndfuse._ops.calculus import diff as diff
from ndfuse._ops.calculus import ediff1d as ediff1d
from ndfuse._ops.calculus import gradient as gradient
from ndfuse._ops.calculus import trapezoid as trapezoid
from ndfuse._ops.calculus import unwrap as unwrap
from ndfuse._ops.choosing import choose as choose
from ndfuse._ops.choosing import piecewise as piecewise
from ndfuse._ops.choosing import select as select
from ndfuse._ops.closeness import allclose as allclose
from ndfuse._ops.closeness import array_equal as array_equal
from ndfuse._ops.closeness import array_equiv as array_equiv
from ndfuse._ops.closeness import isclose as isclose
from ndfuse._ops.composed import angle as angle
from ndfuse._ops.composed import around as around
from ndfuse._ops.composed import clip as clip
from ndfuse._ops.composed import deg2rad as deg2rad
from ndfuse._ops.composed import degrees as degrees
from ndfuse._ops.composed import divmod as divmod
from ndfuse._ops.composed import fix as fix
from ndfuse._ops.composed import heaviside as heaviside
from ndfuse._ops.composed import iscomplex as iscomplex
from ndfuse._ops.composed import isneginf as isneginf
from ndfuse._ops.composed import isposinf as isposinf
from ndfuse._ops.composed import isreal as isreal
from ndfuse._ops.composed import lcm as lcm
from ndfuse._ops.composed import nan_to_num as nan_to_num
from ndfuse._ops.composed import rad2deg as rad2deg
from ndfuse._ops.composed import radians as radians
from ndfuse._ops.composed import real_if_close as real_if_close
from ndfuse._ops.composed import round as round
from ndfuse._ops.composed import rsqrt as rsqrt
from ndfuse._ops.composed import sinc as sinc
from ndfuse._ops.contractions import einsum as einsum
from ndfuse._ops.contractions import einsum_path as einsum_path
from ndfuse._ops.conversion import array as array
from ndfuse._ops.conversion import asanyarray as asanyarray
from ndfuse._ops.conversion import asarray as asarray
from ndfuse._ops.conversion import ascontiguousarray as ascontiguousarray
from ndfuse._ops.conversion import asfortranarray as asfortranarray
from ndfuse._ops.conversion import astype as astype
from ndfuse._ops.conversion import copy as copy
from ndfuse._ops.conversion import fromiter as fromiter
from ndfuse._ops.creation import empty as empty
from ndfuse._ops.creation import empty_like as empty_like
from ndfuse._ops.creation import full as full
from ndfuse._ops.creation import full_like as full_like
from ndfuse._ops.creation import ndarray as ndarray
from ndfuse._ops.creation import ones as ones
from ndfuse._ops.creation import ones_like as ones_like
from ndfuse._ops.creation import zeros as zeros
from ndfuse._ops.creation import zeros_like as zeros_like
from ndfuse._ops.cumulative import cumprod as cumprod
from ndfuse._ops.cumulative import cumsum as cumsum
from ndfuse._ops.cumulative import cumulative_max as cumulative_max
from ndfuse._ops.cumulative import cumulative_min as cumulative_min
from ndfuse._ops.cumulative import cumulative_prod as cumulative_prod
from ndfuse._ops.cumulative import cumulative_sum as cumulative_sum
from ndfuse._ops.data_types import False_ as False_
from ndfuse._ops.data_types import True_ as True_
from ndfuse._ops.data_types import bfloat16 as bfloat16
from ndfuse._ops.data_types import bool as bool
from ndfuse._ops.data_types import bool_ as bool_
from ndfuse._ops.data_types import byte as byte
from ndfuse._ops.data_types import can_cast as can_cast
from ndfuse._ops.data_types import cdouble as cdouble
from ndfuse._ops.data_types import complex128 as complex128
from ndfuse._ops.data_types import complex64 as complex64
from ndfuse._ops.data_types import csingle as csingle
from ndfuse._ops.data_types import double as double
from ndfuse._ops.data_types import dtype as dtype
from ndfuse._ops.data_types import e as e
from ndfuse._ops.data_types import euler_gamma as euler_gamma
from ndfuse._ops.data_types import finfo as finfo
from ndfuse._ops.data_types import float16 as float16
from ndfuse._ops.data_types import float32 as float32
from ndfuse._ops.data_types import float64 as float64
from ndfuse._ops.data_types import half as half
from ndfuse._ops.data_types import iinfo as iinfo
from ndfuse._ops.data_types import inf as inf
from ndfuse._ops.data_types import int16 as int16
from ndfuse._ops.data_types import int32 as int32
from ndfuse._ops.data_types import int64 as int64
from ndfuse._ops.data_types import int8 as int8
from ndfuse._ops.data_types import int_ as int_
from ndfuse._ops.data_types import intc as intc
from ndfuse._ops.data_types import intp as intp
from ndfuse._ops.data_types import isdtype as isdtype
from ndfuse._ops.data_types import issubdtype as issubdtype
from ndfuse._ops.data_types import long as long
from ndfuse._ops.data_types import longlong as longlong
from ndfuse._ops.data_types import nan as nan
from ndfuse._ops.data_types import newaxis as newaxis
from ndfuse._ops.data_types import pi as pi
from ndfuse._ops.data_types import promote_types as promote_types
from ndfuse._ops.data_types import result_type as result_type
from ndfuse._ops.data_types import short as short
from ndfuse._ops.data_types import single as single
from ndfuse._ops.data_types import ubyte as ubyte
from ndfuse._ops.data_types import uint as uint
from ndfuse._ops.data_types import uint16 as uint16
from ndfuse._ops.data_types import uint32 as uint32
from ndfuse._ops.data_types import uint64 as uint64
from ndfuse._ops.data_types import uint8 as uint8
from ndfuse._ops.data_types import uintc as uintc
from ndfuse._ops.data_types import uintp as uintp
from ndfuse._ops.data_types import ulong as ulong
from ndfuse._ops.data_types import ulonglong as ulonglong
from ndfuse._ops.data_types import ushort as ushort
from ndfuse._ops.dtype_views import imag as imag
from ndfuse._ops.dtype_views import real as real
from ndfuse._ops.editing import delete as delete
from ndfuse._ops.editing import insert as insert
from ndfuse._ops.editing import trim_zeros as trim_zeros
from ndfuse._ops.elementwise import abs as abs
from ndfuse._ops.elementwise import absolute as absolute
from ndfuse._ops.elementwise import acos as acos
from ndfuse._ops.elementwise import acosh as acosh
from ndfuse._ops.elementwise import add as add
from ndfuse._ops.elementwise import arccos as arccos
from ndfuse._ops.elementwise import arccosh as arccosh
from ndfuse._ops.elementwise import arcsin as arcsin
from ndfuse._ops.elementwise import arcsinh as arcsinh
from ndfuse._ops.elementwise import arctan as arctan
from ndfuse._ops.elementwise import arctan2 as arctan2
from ndfuse._ops.elementwise import arctanh as arctanh
from ndfuse._ops.elementwise import asin as asin
from ndfuse._ops.elementwise import asinh as asinh
from ndfuse._ops.elementwise import atan as atan
from ndfuse._ops.elementwise import atan2 as atan2
from ndfuse._ops.elementwise import atanh as atanh
from ndfuse._ops.elementwise import bitwise_and as bitwise_and
from ndfuse._ops.elementwise import bitwise_count as bitwise_count
from ndfuse._ops.elementwise import bitwise_invert as bitwise_invert
from ndfuse._ops.elementwise import bitwise_left_shift as bitwise_left_shift
from ndfuse._ops.elementwise import bitwise_not as bitwise_not
from ndfuse._ops.elementwise import bitwise_or as bitwise_or
from ndfuse._ops.elementwise import bitwise_right_shift as bitwise_right_shift
from ndfuse._ops.elementwise import bitwise_xor as bitwise_xor
from ndfuse._ops.elementwise import cbrt as cbrt
from ndfuse._ops.elementwise import ceil as ceil
from ndfuse._ops.elementwise import conj as conj
from ndfuse._ops.elementwise import conjugate as conjugate
from ndfuse._ops.elementwise import copysign as copysign
from ndfuse._ops.elementwise import cos as cos
from ndfuse._ops.elementwise import cosh as cosh
from ndfuse._ops.elementwise import divide as divide
from ndfuse._ops.elementwise import equal as equal
from ndfuse._ops.elementwise import exp as exp
from ndfuse._ops.elementwise import exp2 as exp2
from ndfuse._ops.elementwise import expm1 as expm1
from ndfuse._ops.elementwise import fabs as fabs
from ndfuse._ops.elementwise import float_power as float_power
from ndfuse._ops.elementwise import floor as floor
from ndfuse._ops.elementwise import floor_divide as floor_divide
from ndfuse._ops.elementwise import fmax as fmax
from ndfuse._ops.elementwise import fmin as fmin
from ndfuse._ops.elementwise import fmod as fmod
from ndfuse._ops.elementwise import gcd as gcd
from ndfuse._ops.elementwise import greater as greater
from ndfuse._ops.elementwise import greater_equal as greater_equal
from ndfuse._ops.elementwise import hypot as hypot
from ndfuse._ops.elementwise import invert as invert
from ndfuse._ops.elementwise import isfinite as isfinite
from ndfuse._ops.elementwise import isinf as isinf
from ndfuse._ops.elementwise import isnan as isnan
from ndfuse._ops.elementwise import ldexp as ldexp
from ndfuse._ops.elementwise import left_shift as left_shift
from ndfuse._ops.elementwise import less as less
from ndfuse._ops.elementwise import less_equal as less_equal
from ndfuse._ops.elementwise import log as log
from ndfuse._ops.elementwise import log10 as log10
from ndfuse._ops.elementwise import log1p as log1p
from ndfuse._ops.elementwise import log2 as log2
from ndfuse._ops.elementwise import logaddexp as logaddexp
from ndfuse._ops.elementwise import logaddexp2 as logaddexp2
from ndfuse._ops.elementwise import logical_and as logical_and
from ndfuse._ops.elementwise import logical_not as logical_not
from ndfuse._ops.elementwise import logical_or as logical_or
from ndfuse._ops.elementwise import logical_xor as logical_xor
from ndfuse._ops.elementwise import maximum as maximum
from ndfuse._ops.elementwise import minimum as minimum
from ndfuse._ops.elementwise import mod as mod
from ndfuse._ops.elementwise import multiply as multiply
from ndfuse._ops.elementwise import negative as negative
from ndfuse._ops.elementwise import not_equal as not_equal
from ndfuse._ops.elementwise import positive as positive
from ndfuse._ops.elementwise import pow as pow
from ndfuse._ops.elementwise import power as power
from ndfuse._ops.elementwise import reciprocal as reciprocal
from ndfuse._ops.elementwise import remainder as remainder
from ndfuse._ops.elementwise import right_shift as right_shift
from ndfuse._ops.elementwise import rint as rint
from ndfuse._ops.elementwise import sign as sign
from ndfuse._ops.elementwise import signbit as signbit
from ndfuse._ops.elementwise import sin as sin
from ndfuse._ops.elementwise import sinh as sinh
from ndfuse._ops.elementwise import sqrt as sqrt
from ndfuse._ops.elementwise import square as square
from ndfuse._ops.elementwise import subtract as subtract
from ndfuse._ops.elementwise import tan as tan
from ndfuse._ops.elementwise import tanh as tanh
from ndfuse._ops.elementwise import true_divide as true_divide
from ndfuse._ops.elementwise import trunc as trunc
from ndfuse._ops.elementwise import where as where
from ndfuse._ops.evaluation import default_device as default_device
from ndfuse._ops.evaluation import errstate as errstate
from ndfuse._ops.evaluation import eval as eval
from ndfuse._ops.evaluation import info as info
from ndfuse._ops.evaluation import sync as sync
from ndfuse._ops.evaluation import use_device as use_device
from ndfuse._ops.events import Event as Event
from ndfuse._ops.events import timeit as timeit
from ndfuse._ops.exchange import from_bytes as from_bytes
from ndfuse._ops.exchange import from_dlpack as from_dlpack
from ndfuse._ops.float_parts import frexp as frexp
from ndfuse._ops.float_parts import modf as modf
from ndfuse._ops.float_parts import nextafter as nextafter
from ndfuse._ops.float_parts import spacing as spacing
from ndfuse._ops.grids import c_ as c_
from ndfuse._ops.grids import fromfunction as fromfunction
from ndfuse._ops.grids import indices as indices
from ndfuse._ops.grids import meshgrid as meshgrid
from ndfuse._ops.grids import mgrid as mgrid
from ndfuse._ops.grids import ogrid as ogrid
from ndfuse._ops.grids import r_ as r_
from ndfuse._ops.histograms import bincount as bincount
from ndfuse._ops.histograms import digitize as digitize
from ndfuse._ops.histograms import histogram as histogram
from ndfuse._ops.histograms import histogram2d as histogram2d
from ndfuse._ops.histograms import histogram_bin_edges as histogram_bin_edges
from ndfuse._ops.histograms import histogramdd as histogramdd
from ndfuse._ops.index_strings import index as index
from ndfuse._ops.inspection import __array_api_version__ as __array_api_version__
from ndfuse._ops.inspection import __array_namespace_info__ as __array_namespace_info__
from ndfuse._ops.inspection import iscomplexobj as iscomplexobj
from ndfuse._ops.inspection import isfortran as isfortran
from ndfuse._ops.inspection import isrealobj as isrealobj
from ndfuse._ops.inspection import isscalar as isscalar
from ndfuse._ops.inspection import iterable as iterable
from ndfuse._ops.inspection import ndenumerate as ndenumerate
from ndfuse._ops.inspection import ndim as ndim
from ndfuse._ops.inspection import ndindex as ndindex
from ndfuse._ops.inspection import shape as shape
from ndfuse._ops.inspection import size as size
from ndfuse._ops.interpolation import interp as interp
from ndfuse._ops.interpolation import polyval as polyval
from ndfuse._ops.joining import append as append
from ndfuse._ops.joining import block as block
from ndfuse._ops.joining import column_stack as column_stack
from ndfuse._ops.joining import concat as concat
from ndfuse._ops.joining import concatenate as concatenate
from ndfuse._ops.joining import dstack as dstack
from ndfuse._ops.joining import hstack as hstack
from ndfuse._ops.joining import roll as roll
from ndfuse._ops.joining import row_stack as row_stack
from ndfuse._ops.joining import stack as stack
from ndfuse._ops.joining import vstack as vstack
from ndfuse._ops.keyed import reduce_by_key as reduce_by_key
from ndfuse._ops.keyed import scan_by_key as scan_by_key
from ndfuse._ops.matrices import diag as diag
from ndfuse._ops.matrices import diagflat as diagflat
from ndfuse._ops.matrices import eye as eye
from ndfuse._ops.matrices import identity as identity
from ndfuse._ops.matrices import tri as tri
from ndfuse._ops.matrices import tril as tril
from ndfuse._ops.matrices import triu as triu
from ndfuse._ops.matrices import vander as vander
from ndfuse._ops.nan_functions import nanargmax as nanargmax
from ndfuse._ops.nan_functions import nanargmin as nanargmin
from ndfuse._ops.nan_functions import nancumprod as nancumprod
from ndfuse._ops.nan_functions import nancumsum as nancumsum
from ndfuse._ops.nan_functions import nanmax as nanmax
from ndfuse._ops.nan_functions import nanmean as nanmean
from ndfuse._ops.nan_functions import nanmin as nanmin
from ndfuse._ops.nan_functions import nanprod as nanprod
from ndfuse._ops.nan_functions import nanstd as nanstd
from ndfuse._ops.nan_functions import nansum as nansum
from ndfuse._ops.nan_functions import nanvar as nanvar
from ndfuse._ops.overlap import may_share_memory as may_share_memory
from ndfuse._ops.overlap import shares_memory as shares_memory
from ndfuse._ops.padding import pad as pad
from ndfuse._ops.positions import argwhere as argwhere
from ndfuse._ops.positions import diag_indices as diag_indices
from ndfuse._ops.positions import diag_indices_from as diag_indices_from
from ndfuse._ops.positions import flatnonzero as flatnonzero
from ndfuse._ops.positions import index_exp as index_exp
from ndfuse._ops.positions import ix_ as ix_
from ndfuse._ops.positions import mask_indices as mask_indices
from ndfuse._ops.positions import nonzero as nonzero
from ndfuse._ops.positions import ravel_multi_index as ravel_multi_index
from ndfuse._ops.positions import s_ as s_
from ndfuse._ops.positions import tril_indices as tril_indices
from ndfuse._ops.positions import tril_indices_from as tril_indices_from
from ndfuse._ops.positions import triu_indices as triu_indices
from ndfuse._ops.positions import triu_indices_from as triu_indices_from
from ndfuse._ops.positions import unravel_index as unravel_index
from ndfuse._ops.products import cross as cross
from ndfuse._ops.products import dot as dot
from ndfuse._ops.products import inner as inner
from ndfuse._ops.products import kron as kron
from ndfuse._ops.products import matmul as matmul
from ndfuse._ops.products import matvec as matvec
from ndfuse._ops.products import outer as outer
from ndfuse._ops.products import tensordot as tensordot
from ndfuse._ops.products import vdot as vdot
from ndfuse._ops.products import vecdot as vecdot
from ndfuse._ops.products import vecmat as vecmat
from ndfuse._ops.quantiles import median as median
from ndfuse._ops.quantiles import nanmedian as nanmedian
from ndfuse._ops.quantiles import nanpercentile as nanpercentile
from ndfuse._ops.quantiles import nanquantile as nanquantile
from ndfuse._ops.quantiles import percentile as percentile
from ndfuse._ops.quantiles import quantile as quantile
from ndfuse._ops.ranges import arange as arange
from ndfuse._ops.ranges import geomspace as geomspace
from ndfuse._ops.ranges import linspace as linspace
from ndfuse._ops.ranges import logspace as logspace
from ndfuse._ops.reduction import all as all
from ndfuse._ops.reduction import amax as amax
from ndfuse._ops.reduction import amin as amin
from ndfuse._ops.reduction import any as any
from ndfuse._ops.reduction import argmax as argmax
from ndfuse._ops.reduction import argmin as argmin
from ndfuse._ops.reduction import count_nonzero as count_nonzero
from ndfuse._ops.reduction import max as max
from ndfuse._ops.reduction import mean as mean
from ndfuse._ops.reduction import min as min
from ndfuse._ops.reduction import prod as prod
from ndfuse._ops.reduction import ptp as ptp
from ndfuse._ops.reduction import std as std
from ndfuse._ops.reduction import sum as sum
from ndfuse._ops.reduction import var as var
from ndfuse._ops.repetition import repeat as repeat
from ndfuse._ops.repetition import resize as resize
from ndfuse._ops.repetition import tile as tile
from ndfuse._ops.selection import compress as compress
from ndfuse._ops.selection import copyto as copyto
from ndfuse._ops.selection import extract as extract
from ndfuse._ops.selection import fill_diagonal as fill_diagonal
from ndfuse._ops.selection import place as place
from ndfuse._ops.selection import put as put
from ndfuse._ops.selection import put_along_axis as put_along_axis
from ndfuse._ops.selection import putmask as putmask
from ndfuse._ops.selection import take as take
from ndfuse._ops.selection import take_along_axis as take_along_axis
from ndfuse._ops.sets import intersect1d as intersect1d
from ndfuse._ops.sets import isin as isin
from ndfuse._ops.sets import setdiff1d as setdiff1d
from ndfuse._ops.sets import setxor1d as setxor1d
from ndfuse._ops.sets import union1d as union1d
from ndfuse._ops.sets import unique as unique
from ndfuse._ops.sets import unique_all as unique_all
from ndfuse._ops.sets import unique_counts as unique_counts
from ndfuse._ops.sets import unique_inverse as unique_inverse
from ndfuse._ops.sets import unique_values as unique_values
from ndfuse._ops.sliding_sums import convolve as convolve
from ndfuse._ops.sliding_sums import correlate as correlate
from ndfuse._ops.sorting import argpartition as argpartition
from ndfuse._ops.sorting import argsort as argsort
from ndfuse._ops.sorting import lexsort as lexsort
from ndfuse._ops.sorting import partition as partition
from ndfuse._ops.sorting import searchsorted as searchsorted
from ndfuse._ops.sorting import sort as sort
from ndfuse._ops.sorting import sort_by_key as sort_by_key
from ndfuse._ops.sorting import sort_complex as sort_complex
from ndfuse._ops.sorting import top_k as top_k
from ndfuse._ops.splitting import apply_along_axis as apply_along_axis
from ndfuse._ops.splitting import array_split as array_split
from ndfuse._ops.splitting import dsplit as dsplit
from ndfuse._ops.splitting import hsplit as hsplit
from ndfuse._ops.splitting import split as split
from ndfuse._ops.splitting import unstack as unstack
from ndfuse._ops.splitting import vsplit as vsplit
from ndfuse._ops.statistics import average as average
from ndfuse._ops.statistics import corrcoef as corrcoef
from ndfuse._ops.statistics import cov as cov
from ndfuse._ops.user_kernels import kernel as kernel
from ndfuse._ops.views import atleast_1d as atleast_1d
from ndfuse._ops.views import atleast_2d as atleast_2d
from ndfuse._ops.views import atleast_3d as atleast_3d
from ndfuse._ops.views import broadcast_arrays as broadcast_arrays
from ndfuse._ops.views import broadcast_shapes as broadcast_shapes
from ndfuse._ops.views import broadcast_to as broadcast_to
from ndfuse._ops.views import diagonal as diagonal
from ndfuse._ops.views import expand_dims as expand_dims
from ndfuse._ops.views import flip as flip
from ndfuse._ops.views import fliplr as fliplr
from ndfuse._ops.views import flipud as flipud
from ndfuse._ops.views import matrix_transpose as matrix_transpose
from ndfuse._ops.views import moveaxis as moveaxis
from ndfuse._ops.views import permute_dims as permute_dims
from ndfuse._ops.views import ravel as ravel
from ndfuse._ops.views import reshape as reshape
from ndfuse._ops.views import rollaxis as rollaxis
from ndfuse._ops.views import rot90 as rot90
from ndfuse._ops.views import squeeze as squeeze
from ndfuse._ops.views import swapaxes as swapaxes
from ndfuse._ops.views import transpose as transpose
from ndfuse._ops.windows import as_strided as as_strided
from ndfuse._ops.windows import sliding_window_view as sliding_window_view
from ndfuse._transforms.checkpoint import checkpoint as checkpoint
from ndfuse._transforms.checkpoint import remat as remat
from ndfuse._transforms.control.conditional import cond as cond
from ndfuse._transforms.control.scan import scan as scan
from ndfuse._transforms.control.while_loop import while_loop as while_loop
from ndfuse._transforms.custom.rules import custom_jvp as custom_jvp
from ndfuse._transforms.custom.rules import custom_vjp as custom_vjp
from ndfuse._transforms.gradients import grad as grad
from ndfuse._transforms.gradients import hessian as hessian
from ndfuse._transforms.gradients import jacfwd as jacfwd
from ndfuse._transforms.gradients import jacrev as jacrev
from ndfuse._transforms.gradients import jvp as jvp
from ndfuse._transforms.gradients import stop_gradient as stop_gradient
from ndfuse._transforms.gradients import value_and_grad as value_and_grad
from ndfuse._transforms.gradients import vjp as vjp
from ndfuse._transforms.graph import Graph as Graph
from ndfuse._transforms.graph import trace as trace
from ndfuse._transforms.static.callback import callback as callback
from ndfuse._transforms.static.compiled import compile as compile
from ndfuse._transforms.static.explain import explain as explain
from ndfuse._transforms.vectorize import vmap as vmap

ScalarType: _Any
apply_over_axes: _Any
array2string: _Any
array_repr: _Any
array_str: _Any
asarray_chkfinite: _Any
asmatrix: _Any
bartlett: _Any
base_repr: _Any
binary_repr: _Any
blackman: _Any
bmat: _Any
broadcast: _Any
busday_count: _Any
busday_offset: _Any
busdaycalendar: _Any
bytes_: _Any
char: _Any
character: _Any
clongdouble: _Any
common_type: _Any
complex256: _Any
ctypeslib: _Any
datetime64: _Any
datetime_as_string: _Any
datetime_data: _Any
dtypes: _Any
emath: _Any
exceptions: _Any
flatiter: _Any
flexible: _Any
float128: _Any
format_float_positional: _Any
format_float_scientific: _Any
frombuffer: _Any
fromfile: _Any
frompyfunc: _Any
fromregex: _Any
fromstring: _Any
genfromtxt: _Any
get_include: _Any
get_printoptions: _Any
getbufsize: _Any
geterr: _Any
geterrcall: _Any
hamming: _Any
hanning: _Any
i0: _Any
is_busday: _Any
isnat: _Any
kaiser: _Any
little_endian: _Any
load: _Any
loadtxt: _Any
longdouble: _Any
ma: _Any
matrix: _Any
memmap: _Any
min_scalar_type: _Any
mintypecode: _Any
nditer: _Any
nested_iters: _Any
object_: _Any
packbits: _Any
poly: _Any
poly1d: _Any
polyadd: _Any
polyder: _Any
polydiv: _Any
polyfit: _Any
polyint: _Any
polymul: _Any
polynomial: _Any
polysub: _Any
printoptions: _Any
rec: _Any
recarray: _Any
record: _Any
require: _Any
roots: _Any
save: _Any
savetxt: _Any
savez: _Any
savez_compressed: _Any
sctypeDict: _Any
set_printoptions: _Any
setbufsize: _Any
seterr: _Any
seterrcall: _Any
show_config: _Any
show_runtime: _Any
str_: _Any
strings: _Any
testing: _Any
timedelta64: _Any
typecodes: _Any
typename: _Any
typing: _Any
unpackbits: _Any
vectorize: _Any
void: _Any
