# `make api` writes this file. It tells editors and type checkers the names that are loaded on first use.
# ruff: noqa
# fmt: off
from typing import Any as _Any

from ndfuse._array.array import Array as Array
from ndfuse._export import Graph as Graph
from ndfuse._export import trace as trace
from ndfuse._numpy.arrays.evaluation import default_device as default_device
from ndfuse._numpy.arrays.evaluation import errstate as errstate
from ndfuse._numpy.arrays.evaluation import eval as eval
from ndfuse._numpy.arrays.evaluation import info as info
from ndfuse._numpy.arrays.evaluation import sync as sync
from ndfuse._numpy.arrays.evaluation import use_device as use_device
from ndfuse._numpy.arrays.events import Event as Event
from ndfuse._numpy.arrays.events import timeit as timeit
from ndfuse._numpy.arrays.exchange import from_bytes as from_bytes
from ndfuse._numpy.arrays.exchange import from_dlpack as from_dlpack
from ndfuse._numpy.arrays.inspection import __array_api_version__ as __array_api_version__
from ndfuse._numpy.arrays.inspection import __array_namespace_info__ as __array_namespace_info__
from ndfuse._numpy.arrays.inspection import iscomplexobj as iscomplexobj
from ndfuse._numpy.arrays.inspection import isfortran as isfortran
from ndfuse._numpy.arrays.inspection import isrealobj as isrealobj
from ndfuse._numpy.arrays.inspection import isscalar as isscalar
from ndfuse._numpy.arrays.inspection import iterable as iterable
from ndfuse._numpy.arrays.inspection import ndenumerate as ndenumerate
from ndfuse._numpy.arrays.inspection import ndim as ndim
from ndfuse._numpy.arrays.inspection import ndindex as ndindex
from ndfuse._numpy.arrays.inspection import shape as shape
from ndfuse._numpy.arrays.inspection import size as size
from ndfuse._numpy.creation.abstract_types import complexfloating as complexfloating
from ndfuse._numpy.creation.abstract_types import floating as floating
from ndfuse._numpy.creation.abstract_types import generic as generic
from ndfuse._numpy.creation.abstract_types import inexact as inexact
from ndfuse._numpy.creation.abstract_types import integer as integer
from ndfuse._numpy.creation.abstract_types import number as number
from ndfuse._numpy.creation.abstract_types import signedinteger as signedinteger
from ndfuse._numpy.creation.abstract_types import unsignedinteger as unsignedinteger
from ndfuse._numpy.creation.conversion import array as array
from ndfuse._numpy.creation.conversion import asanyarray as asanyarray
from ndfuse._numpy.creation.conversion import asarray as asarray
from ndfuse._numpy.creation.conversion import ascontiguousarray as ascontiguousarray
from ndfuse._numpy.creation.conversion import asfortranarray as asfortranarray
from ndfuse._numpy.creation.conversion import astype as astype
from ndfuse._numpy.creation.conversion import copy as copy
from ndfuse._numpy.creation.conversion import fromiter as fromiter
from ndfuse._numpy.creation.creation import empty as empty
from ndfuse._numpy.creation.creation import empty_like as empty_like
from ndfuse._numpy.creation.creation import full as full
from ndfuse._numpy.creation.creation import full_like as full_like
from ndfuse._numpy.creation.creation import ndarray as ndarray
from ndfuse._numpy.creation.creation import ones as ones
from ndfuse._numpy.creation.creation import ones_like as ones_like
from ndfuse._numpy.creation.creation import zeros as zeros
from ndfuse._numpy.creation.creation import zeros_like as zeros_like
from ndfuse._numpy.creation.data_types import False_ as False_
from ndfuse._numpy.creation.data_types import True_ as True_
from ndfuse._numpy.creation.data_types import bfloat16 as bfloat16
from ndfuse._numpy.creation.data_types import bool as bool
from ndfuse._numpy.creation.data_types import bool_ as bool_
from ndfuse._numpy.creation.data_types import byte as byte
from ndfuse._numpy.creation.data_types import can_cast as can_cast
from ndfuse._numpy.creation.data_types import cdouble as cdouble
from ndfuse._numpy.creation.data_types import complex128 as complex128
from ndfuse._numpy.creation.data_types import complex64 as complex64
from ndfuse._numpy.creation.data_types import csingle as csingle
from ndfuse._numpy.creation.data_types import double as double
from ndfuse._numpy.creation.data_types import dtype as dtype
from ndfuse._numpy.creation.data_types import e as e
from ndfuse._numpy.creation.data_types import euler_gamma as euler_gamma
from ndfuse._numpy.creation.data_types import finfo as finfo
from ndfuse._numpy.creation.data_types import float16 as float16
from ndfuse._numpy.creation.data_types import float32 as float32
from ndfuse._numpy.creation.data_types import float64 as float64
from ndfuse._numpy.creation.data_types import half as half
from ndfuse._numpy.creation.data_types import iinfo as iinfo
from ndfuse._numpy.creation.data_types import inf as inf
from ndfuse._numpy.creation.data_types import int16 as int16
from ndfuse._numpy.creation.data_types import int32 as int32
from ndfuse._numpy.creation.data_types import int64 as int64
from ndfuse._numpy.creation.data_types import int8 as int8
from ndfuse._numpy.creation.data_types import int_ as int_
from ndfuse._numpy.creation.data_types import intc as intc
from ndfuse._numpy.creation.data_types import intp as intp
from ndfuse._numpy.creation.data_types import isdtype as isdtype
from ndfuse._numpy.creation.data_types import issubdtype as issubdtype
from ndfuse._numpy.creation.data_types import long as long
from ndfuse._numpy.creation.data_types import longlong as longlong
from ndfuse._numpy.creation.data_types import nan as nan
from ndfuse._numpy.creation.data_types import newaxis as newaxis
from ndfuse._numpy.creation.data_types import pi as pi
from ndfuse._numpy.creation.data_types import promote_types as promote_types
from ndfuse._numpy.creation.data_types import result_type as result_type
from ndfuse._numpy.creation.data_types import short as short
from ndfuse._numpy.creation.data_types import single as single
from ndfuse._numpy.creation.data_types import ubyte as ubyte
from ndfuse._numpy.creation.data_types import uint as uint
from ndfuse._numpy.creation.data_types import uint16 as uint16
from ndfuse._numpy.creation.data_types import uint32 as uint32
from ndfuse._numpy.creation.data_types import uint64 as uint64
from ndfuse._numpy.creation.data_types import uint8 as uint8
from ndfuse._numpy.creation.data_types import uintc as uintc
from ndfuse._numpy.creation.data_types import uintp as uintp
from ndfuse._numpy.creation.data_types import ulong as ulong
from ndfuse._numpy.creation.data_types import ulonglong as ulonglong
from ndfuse._numpy.creation.data_types import ushort as ushort
from ndfuse._numpy.creation.grids import c_ as c_
from ndfuse._numpy.creation.grids import fromfunction as fromfunction
from ndfuse._numpy.creation.grids import indices as indices
from ndfuse._numpy.creation.grids import meshgrid as meshgrid
from ndfuse._numpy.creation.grids import mgrid as mgrid
from ndfuse._numpy.creation.grids import ogrid as ogrid
from ndfuse._numpy.creation.grids import r_ as r_
from ndfuse._numpy.creation.matrices import diag as diag
from ndfuse._numpy.creation.matrices import diagflat as diagflat
from ndfuse._numpy.creation.matrices import eye as eye
from ndfuse._numpy.creation.matrices import identity as identity
from ndfuse._numpy.creation.matrices import tri as tri
from ndfuse._numpy.creation.matrices import tril as tril
from ndfuse._numpy.creation.matrices import triu as triu
from ndfuse._numpy.creation.matrices import vander as vander
from ndfuse._numpy.creation.ranges import arange as arange
from ndfuse._numpy.creation.ranges import geomspace as geomspace
from ndfuse._numpy.creation.ranges import linspace as linspace
from ndfuse._numpy.creation.ranges import logspace as logspace
from ndfuse._numpy.creation.windows import as_strided as as_strided
from ndfuse._numpy.creation.windows import sliding_window_view as sliding_window_view
from ndfuse._numpy.elementwise.choosing import choose as choose
from ndfuse._numpy.elementwise.choosing import piecewise as piecewise
from ndfuse._numpy.elementwise.choosing import select as select
from ndfuse._numpy.elementwise.closeness import allclose as allclose
from ndfuse._numpy.elementwise.closeness import array_equal as array_equal
from ndfuse._numpy.elementwise.closeness import array_equiv as array_equiv
from ndfuse._numpy.elementwise.closeness import isclose as isclose
from ndfuse._numpy.elementwise.composed import angle as angle
from ndfuse._numpy.elementwise.composed import around as around
from ndfuse._numpy.elementwise.composed import clip as clip
from ndfuse._numpy.elementwise.composed import deg2rad as deg2rad
from ndfuse._numpy.elementwise.composed import degrees as degrees
from ndfuse._numpy.elementwise.composed import divmod as divmod
from ndfuse._numpy.elementwise.composed import fix as fix
from ndfuse._numpy.elementwise.composed import heaviside as heaviside
from ndfuse._numpy.elementwise.composed import iscomplex as iscomplex
from ndfuse._numpy.elementwise.composed import isneginf as isneginf
from ndfuse._numpy.elementwise.composed import isposinf as isposinf
from ndfuse._numpy.elementwise.composed import isreal as isreal
from ndfuse._numpy.elementwise.composed import lcm as lcm
from ndfuse._numpy.elementwise.composed import nan_to_num as nan_to_num
from ndfuse._numpy.elementwise.composed import rad2deg as rad2deg
from ndfuse._numpy.elementwise.composed import radians as radians
from ndfuse._numpy.elementwise.composed import real_if_close as real_if_close
from ndfuse._numpy.elementwise.composed import round as round
from ndfuse._numpy.elementwise.composed import rsqrt as rsqrt
from ndfuse._numpy.elementwise.composed import sinc as sinc
from ndfuse._numpy.elementwise.elementwise import abs as abs
from ndfuse._numpy.elementwise.elementwise import absolute as absolute
from ndfuse._numpy.elementwise.elementwise import acos as acos
from ndfuse._numpy.elementwise.elementwise import acosh as acosh
from ndfuse._numpy.elementwise.elementwise import add as add
from ndfuse._numpy.elementwise.elementwise import arccos as arccos
from ndfuse._numpy.elementwise.elementwise import arccosh as arccosh
from ndfuse._numpy.elementwise.elementwise import arcsin as arcsin
from ndfuse._numpy.elementwise.elementwise import arcsinh as arcsinh
from ndfuse._numpy.elementwise.elementwise import arctan as arctan
from ndfuse._numpy.elementwise.elementwise import arctan2 as arctan2
from ndfuse._numpy.elementwise.elementwise import arctanh as arctanh
from ndfuse._numpy.elementwise.elementwise import asin as asin
from ndfuse._numpy.elementwise.elementwise import asinh as asinh
from ndfuse._numpy.elementwise.elementwise import atan as atan
from ndfuse._numpy.elementwise.elementwise import atan2 as atan2
from ndfuse._numpy.elementwise.elementwise import atanh as atanh
from ndfuse._numpy.elementwise.elementwise import bitwise_and as bitwise_and
from ndfuse._numpy.elementwise.elementwise import bitwise_count as bitwise_count
from ndfuse._numpy.elementwise.elementwise import bitwise_invert as bitwise_invert
from ndfuse._numpy.elementwise.elementwise import bitwise_left_shift as bitwise_left_shift
from ndfuse._numpy.elementwise.elementwise import bitwise_not as bitwise_not
from ndfuse._numpy.elementwise.elementwise import bitwise_or as bitwise_or
from ndfuse._numpy.elementwise.elementwise import bitwise_right_shift as bitwise_right_shift
from ndfuse._numpy.elementwise.elementwise import bitwise_xor as bitwise_xor
from ndfuse._numpy.elementwise.elementwise import cbrt as cbrt
from ndfuse._numpy.elementwise.elementwise import ceil as ceil
from ndfuse._numpy.elementwise.elementwise import conj as conj
from ndfuse._numpy.elementwise.elementwise import conjugate as conjugate
from ndfuse._numpy.elementwise.elementwise import copysign as copysign
from ndfuse._numpy.elementwise.elementwise import cos as cos
from ndfuse._numpy.elementwise.elementwise import cosh as cosh
from ndfuse._numpy.elementwise.elementwise import divide as divide
from ndfuse._numpy.elementwise.elementwise import equal as equal
from ndfuse._numpy.elementwise.elementwise import exp as exp
from ndfuse._numpy.elementwise.elementwise import exp2 as exp2
from ndfuse._numpy.elementwise.elementwise import expm1 as expm1
from ndfuse._numpy.elementwise.elementwise import fabs as fabs
from ndfuse._numpy.elementwise.elementwise import float_power as float_power
from ndfuse._numpy.elementwise.elementwise import floor as floor
from ndfuse._numpy.elementwise.elementwise import floor_divide as floor_divide
from ndfuse._numpy.elementwise.elementwise import fmax as fmax
from ndfuse._numpy.elementwise.elementwise import fmin as fmin
from ndfuse._numpy.elementwise.elementwise import fmod as fmod
from ndfuse._numpy.elementwise.elementwise import gcd as gcd
from ndfuse._numpy.elementwise.elementwise import greater as greater
from ndfuse._numpy.elementwise.elementwise import greater_equal as greater_equal
from ndfuse._numpy.elementwise.elementwise import hypot as hypot
from ndfuse._numpy.elementwise.elementwise import invert as invert
from ndfuse._numpy.elementwise.elementwise import isfinite as isfinite
from ndfuse._numpy.elementwise.elementwise import isinf as isinf
from ndfuse._numpy.elementwise.elementwise import isnan as isnan
from ndfuse._numpy.elementwise.elementwise import ldexp as ldexp
from ndfuse._numpy.elementwise.elementwise import left_shift as left_shift
from ndfuse._numpy.elementwise.elementwise import less as less
from ndfuse._numpy.elementwise.elementwise import less_equal as less_equal
from ndfuse._numpy.elementwise.elementwise import log as log
from ndfuse._numpy.elementwise.elementwise import log10 as log10
from ndfuse._numpy.elementwise.elementwise import log1p as log1p
from ndfuse._numpy.elementwise.elementwise import log2 as log2
from ndfuse._numpy.elementwise.elementwise import logaddexp as logaddexp
from ndfuse._numpy.elementwise.elementwise import logaddexp2 as logaddexp2
from ndfuse._numpy.elementwise.elementwise import logical_and as logical_and
from ndfuse._numpy.elementwise.elementwise import logical_not as logical_not
from ndfuse._numpy.elementwise.elementwise import logical_or as logical_or
from ndfuse._numpy.elementwise.elementwise import logical_xor as logical_xor
from ndfuse._numpy.elementwise.elementwise import maximum as maximum
from ndfuse._numpy.elementwise.elementwise import minimum as minimum
from ndfuse._numpy.elementwise.elementwise import mod as mod
from ndfuse._numpy.elementwise.elementwise import multiply as multiply
from ndfuse._numpy.elementwise.elementwise import negative as negative
from ndfuse._numpy.elementwise.elementwise import not_equal as not_equal
from ndfuse._numpy.elementwise.elementwise import positive as positive
from ndfuse._numpy.elementwise.elementwise import pow as pow
from ndfuse._numpy.elementwise.elementwise import power as power
from ndfuse._numpy.elementwise.elementwise import reciprocal as reciprocal
from ndfuse._numpy.elementwise.elementwise import remainder as remainder
from ndfuse._numpy.elementwise.elementwise import right_shift as right_shift
from ndfuse._numpy.elementwise.elementwise import rint as rint
from ndfuse._numpy.elementwise.elementwise import sign as sign
from ndfuse._numpy.elementwise.elementwise import signbit as signbit
from ndfuse._numpy.elementwise.elementwise import sin as sin
from ndfuse._numpy.elementwise.elementwise import sinh as sinh
from ndfuse._numpy.elementwise.elementwise import sqrt as sqrt
from ndfuse._numpy.elementwise.elementwise import square as square
from ndfuse._numpy.elementwise.elementwise import subtract as subtract
from ndfuse._numpy.elementwise.elementwise import tan as tan
from ndfuse._numpy.elementwise.elementwise import tanh as tanh
from ndfuse._numpy.elementwise.elementwise import true_divide as true_divide
from ndfuse._numpy.elementwise.elementwise import trunc as trunc
from ndfuse._numpy.elementwise.elementwise import where as where
from ndfuse._numpy.elementwise.float_parts import frexp as frexp
from ndfuse._numpy.elementwise.float_parts import modf as modf
from ndfuse._numpy.elementwise.float_parts import nextafter as nextafter
from ndfuse._numpy.elementwise.float_parts import spacing as spacing
from ndfuse._numpy.elementwise.ufunc import ufunc as ufunc
from ndfuse._numpy.elementwise.user_kernels import kernel as kernel
from ndfuse._numpy.indexing.editing import delete as delete
from ndfuse._numpy.indexing.editing import insert as insert
from ndfuse._numpy.indexing.editing import trim_zeros as trim_zeros
from ndfuse._numpy.indexing.index_strings import index as index
from ndfuse._numpy.indexing.positions import argwhere as argwhere
from ndfuse._numpy.indexing.positions import diag_indices as diag_indices
from ndfuse._numpy.indexing.positions import diag_indices_from as diag_indices_from
from ndfuse._numpy.indexing.positions import flatnonzero as flatnonzero
from ndfuse._numpy.indexing.positions import index_exp as index_exp
from ndfuse._numpy.indexing.positions import ix_ as ix_
from ndfuse._numpy.indexing.positions import mask_indices as mask_indices
from ndfuse._numpy.indexing.positions import nonzero as nonzero
from ndfuse._numpy.indexing.positions import ravel_multi_index as ravel_multi_index
from ndfuse._numpy.indexing.positions import s_ as s_
from ndfuse._numpy.indexing.positions import tril_indices as tril_indices
from ndfuse._numpy.indexing.positions import tril_indices_from as tril_indices_from
from ndfuse._numpy.indexing.positions import triu_indices as triu_indices
from ndfuse._numpy.indexing.positions import triu_indices_from as triu_indices_from
from ndfuse._numpy.indexing.positions import unravel_index as unravel_index
from ndfuse._numpy.indexing.selection import compress as compress
from ndfuse._numpy.indexing.selection import copyto as copyto
from ndfuse._numpy.indexing.selection import extract as extract
from ndfuse._numpy.indexing.selection import fill_diagonal as fill_diagonal
from ndfuse._numpy.indexing.selection import place as place
from ndfuse._numpy.indexing.selection import put as put
from ndfuse._numpy.indexing.selection import put_along_axis as put_along_axis
from ndfuse._numpy.indexing.selection import putmask as putmask
from ndfuse._numpy.indexing.selection import take as take
from ndfuse._numpy.indexing.selection import take_along_axis as take_along_axis
from ndfuse._numpy.ordering.sets import intersect1d as intersect1d
from ndfuse._numpy.ordering.sets import isin as isin
from ndfuse._numpy.ordering.sets import setdiff1d as setdiff1d
from ndfuse._numpy.ordering.sets import setxor1d as setxor1d
from ndfuse._numpy.ordering.sets import union1d as union1d
from ndfuse._numpy.ordering.sets import unique as unique
from ndfuse._numpy.ordering.sets import unique_all as unique_all
from ndfuse._numpy.ordering.sets import unique_counts as unique_counts
from ndfuse._numpy.ordering.sets import unique_inverse as unique_inverse
from ndfuse._numpy.ordering.sets import unique_values as unique_values
from ndfuse._numpy.ordering.sorting import argpartition as argpartition
from ndfuse._numpy.ordering.sorting import argsort as argsort
from ndfuse._numpy.ordering.sorting import lexsort as lexsort
from ndfuse._numpy.ordering.sorting import partition as partition
from ndfuse._numpy.ordering.sorting import searchsorted as searchsorted
from ndfuse._numpy.ordering.sorting import sort as sort
from ndfuse._numpy.ordering.sorting import sort_by_key as sort_by_key
from ndfuse._numpy.ordering.sorting import sort_complex as sort_complex
from ndfuse._numpy.ordering.sorting import top_k as top_k
from ndfuse._numpy.products.contractions import einsum as einsum
from ndfuse._numpy.products.contractions import einsum_path as einsum_path
from ndfuse._numpy.products.products import cross as cross
from ndfuse._numpy.products.products import dot as dot
from ndfuse._numpy.products.products import inner as inner
from ndfuse._numpy.products.products import kron as kron
from ndfuse._numpy.products.products import matmul as matmul
from ndfuse._numpy.products.products import matvec as matvec
from ndfuse._numpy.products.products import outer as outer
from ndfuse._numpy.products.products import tensordot as tensordot
from ndfuse._numpy.products.products import vdot as vdot
from ndfuse._numpy.products.products import vecdot as vecdot
from ndfuse._numpy.products.products import vecmat as vecmat
from ndfuse._numpy.products.sliding_sums import convolve as convolve
from ndfuse._numpy.products.sliding_sums import correlate as correlate
from ndfuse._numpy.reductions.calculus import diff as diff
from ndfuse._numpy.reductions.calculus import ediff1d as ediff1d
from ndfuse._numpy.reductions.calculus import gradient as gradient
from ndfuse._numpy.reductions.calculus import trapezoid as trapezoid
from ndfuse._numpy.reductions.calculus import unwrap as unwrap
from ndfuse._numpy.reductions.cumulative import cumprod as cumprod
from ndfuse._numpy.reductions.cumulative import cumsum as cumsum
from ndfuse._numpy.reductions.cumulative import cumulative_max as cumulative_max
from ndfuse._numpy.reductions.cumulative import cumulative_min as cumulative_min
from ndfuse._numpy.reductions.cumulative import cumulative_prod as cumulative_prod
from ndfuse._numpy.reductions.cumulative import cumulative_sum as cumulative_sum
from ndfuse._numpy.reductions.histograms import bincount as bincount
from ndfuse._numpy.reductions.histograms import digitize as digitize
from ndfuse._numpy.reductions.histograms import histogram as histogram
from ndfuse._numpy.reductions.histograms import histogram2d as histogram2d
from ndfuse._numpy.reductions.histograms import histogram_bin_edges as histogram_bin_edges
from ndfuse._numpy.reductions.histograms import histogramdd as histogramdd
from ndfuse._numpy.reductions.interpolation import interp as interp
from ndfuse._numpy.reductions.interpolation import polyval as polyval
from ndfuse._numpy.reductions.keyed import reduce_by_key as reduce_by_key
from ndfuse._numpy.reductions.keyed import scan_by_key as scan_by_key
from ndfuse._numpy.reductions.nan_functions import nanargmax as nanargmax
from ndfuse._numpy.reductions.nan_functions import nanargmin as nanargmin
from ndfuse._numpy.reductions.nan_functions import nancumprod as nancumprod
from ndfuse._numpy.reductions.nan_functions import nancumsum as nancumsum
from ndfuse._numpy.reductions.nan_functions import nanmax as nanmax
from ndfuse._numpy.reductions.nan_functions import nanmean as nanmean
from ndfuse._numpy.reductions.nan_functions import nanmin as nanmin
from ndfuse._numpy.reductions.nan_functions import nanprod as nanprod
from ndfuse._numpy.reductions.nan_functions import nanstd as nanstd
from ndfuse._numpy.reductions.nan_functions import nansum as nansum
from ndfuse._numpy.reductions.nan_functions import nanvar as nanvar
from ndfuse._numpy.reductions.quantiles import median as median
from ndfuse._numpy.reductions.quantiles import nanmedian as nanmedian
from ndfuse._numpy.reductions.quantiles import nanpercentile as nanpercentile
from ndfuse._numpy.reductions.quantiles import nanquantile as nanquantile
from ndfuse._numpy.reductions.quantiles import percentile as percentile
from ndfuse._numpy.reductions.quantiles import quantile as quantile
from ndfuse._numpy.reductions.reduction import all as all
from ndfuse._numpy.reductions.reduction import amax as amax
from ndfuse._numpy.reductions.reduction import amin as amin
from ndfuse._numpy.reductions.reduction import any as any
from ndfuse._numpy.reductions.reduction import argmax as argmax
from ndfuse._numpy.reductions.reduction import argmin as argmin
from ndfuse._numpy.reductions.reduction import count_nonzero as count_nonzero
from ndfuse._numpy.reductions.reduction import max as max
from ndfuse._numpy.reductions.reduction import mean as mean
from ndfuse._numpy.reductions.reduction import min as min
from ndfuse._numpy.reductions.reduction import prod as prod
from ndfuse._numpy.reductions.reduction import ptp as ptp
from ndfuse._numpy.reductions.reduction import std as std
from ndfuse._numpy.reductions.reduction import sum as sum
from ndfuse._numpy.reductions.reduction import var as var
from ndfuse._numpy.reductions.statistics import average as average
from ndfuse._numpy.reductions.statistics import corrcoef as corrcoef
from ndfuse._numpy.reductions.statistics import cov as cov
from ndfuse._numpy.shapes.dtype_views import imag as imag
from ndfuse._numpy.shapes.dtype_views import real as real
from ndfuse._numpy.shapes.joining import append as append
from ndfuse._numpy.shapes.joining import block as block
from ndfuse._numpy.shapes.joining import column_stack as column_stack
from ndfuse._numpy.shapes.joining import concat as concat
from ndfuse._numpy.shapes.joining import concatenate as concatenate
from ndfuse._numpy.shapes.joining import dstack as dstack
from ndfuse._numpy.shapes.joining import hstack as hstack
from ndfuse._numpy.shapes.joining import roll as roll
from ndfuse._numpy.shapes.joining import row_stack as row_stack
from ndfuse._numpy.shapes.joining import stack as stack
from ndfuse._numpy.shapes.joining import vstack as vstack
from ndfuse._numpy.shapes.overlap import may_share_memory as may_share_memory
from ndfuse._numpy.shapes.overlap import shares_memory as shares_memory
from ndfuse._numpy.shapes.padding import pad as pad
from ndfuse._numpy.shapes.repetition import repeat as repeat
from ndfuse._numpy.shapes.repetition import resize as resize
from ndfuse._numpy.shapes.repetition import tile as tile
from ndfuse._numpy.shapes.splitting import apply_along_axis as apply_along_axis
from ndfuse._numpy.shapes.splitting import array_split as array_split
from ndfuse._numpy.shapes.splitting import dsplit as dsplit
from ndfuse._numpy.shapes.splitting import hsplit as hsplit
from ndfuse._numpy.shapes.splitting import split as split
from ndfuse._numpy.shapes.splitting import unstack as unstack
from ndfuse._numpy.shapes.splitting import vsplit as vsplit
from ndfuse._numpy.shapes.views import atleast_1d as atleast_1d
from ndfuse._numpy.shapes.views import atleast_2d as atleast_2d
from ndfuse._numpy.shapes.views import atleast_3d as atleast_3d
from ndfuse._numpy.shapes.views import broadcast_arrays as broadcast_arrays
from ndfuse._numpy.shapes.views import broadcast_shapes as broadcast_shapes
from ndfuse._numpy.shapes.views import broadcast_to as broadcast_to
from ndfuse._numpy.shapes.views import diagonal as diagonal
from ndfuse._numpy.shapes.views import expand_dims as expand_dims
from ndfuse._numpy.shapes.views import flip as flip
from ndfuse._numpy.shapes.views import fliplr as fliplr
from ndfuse._numpy.shapes.views import flipud as flipud
from ndfuse._numpy.shapes.views import matrix_transpose as matrix_transpose
from ndfuse._numpy.shapes.views import moveaxis as moveaxis
from ndfuse._numpy.shapes.views import permute_dims as permute_dims
from ndfuse._numpy.shapes.views import ravel as ravel
from ndfuse._numpy.shapes.views import reshape as reshape
from ndfuse._numpy.shapes.views import rollaxis as rollaxis
from ndfuse._numpy.shapes.views import rot90 as rot90
from ndfuse._numpy.shapes.views import squeeze as squeeze
from ndfuse._numpy.shapes.views import swapaxes as swapaxes
from ndfuse._numpy.shapes.views import transpose as transpose
from ndfuse._runtime.profile import Profile as Profile
from ndfuse._runtime.profile import profile as profile
from ndfuse._transforms.autodiff.custom_rules import custom_jvp as custom_jvp
from ndfuse._transforms.autodiff.custom_rules import custom_vjp as custom_vjp
from ndfuse._transforms.autodiff.gradients import grad as grad
from ndfuse._transforms.autodiff.gradients import hessian as hessian
from ndfuse._transforms.autodiff.gradients import jacfwd as jacfwd
from ndfuse._transforms.autodiff.gradients import jacrev as jacrev
from ndfuse._transforms.autodiff.gradients import jvp as jvp
from ndfuse._transforms.autodiff.gradients import stop_gradient as stop_gradient
from ndfuse._transforms.autodiff.gradients import value_and_grad as value_and_grad
from ndfuse._transforms.autodiff.gradients import vjp as vjp
from ndfuse._transforms.checkpoint import checkpoint as checkpoint
from ndfuse._transforms.checkpoint import remat as remat
from ndfuse._transforms.compile.callback import callback as callback
from ndfuse._transforms.compile.compiled import compile as compile
from ndfuse._transforms.compile.explain import explain as explain
from ndfuse._transforms.control.conditional import cond as cond
from ndfuse._transforms.control.scan import scan as scan
from ndfuse._transforms.control.while_loop import while_loop as while_loop
from ndfuse._transforms.vmap.vectorize import vmap as vmap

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
