# `make api` writes this file. It tells editors and type checkers the names that are loaded on first use.
# ruff: noqa
# fmt: off
from ndfuse._array.bridge import close as close
from ndfuse._array.bridge import from_host as from_host
from ndfuse._array.bridge import host_of as host_of
from ndfuse._array.bridge import number_of as number_of
from ndfuse._array.bridge import snapshot as snapshot
from ndfuse._array.protocols import only_element as only_element
from ndfuse._array.protocols import truth as truth
from ndfuse._array.writing import share as share
from ndfuse._numpy.arrays import attributes as attributes
from ndfuse._numpy.arrays import device_exchange as device_exchange
from ndfuse._numpy.arrays import exchange as exchange
from ndfuse._numpy.arrays import inspection as inspection
from ndfuse._numpy.arrays import ties as ties
from ndfuse._numpy.arrays.exchange import address_of as address_of
from ndfuse._numpy.arrays.exchange import lent_to_numpy as lent_to_numpy
from ndfuse._numpy.arrays.exchange import pickled_form as pickled_form
from ndfuse._numpy.arrays.exchange import to_dlpack as to_dlpack
from ndfuse._numpy.arrays.printing import array_description as array_description
from ndfuse._numpy.arrays.printing import array_formatted as array_formatted
from ndfuse._numpy.arrays.printing import array_text as array_text
from ndfuse._numpy.calls import floating_errors as floating_errors
from ndfuse._numpy.calls import host as host
from ndfuse._numpy.calls.dispatch import counterpart as counterpart
from ndfuse._numpy.calls.dispatch import dispatch_function as dispatch_function
from ndfuse._numpy.calls.dispatch import dispatch_ufunc as dispatch_ufunc
from ndfuse._numpy.creation import conversion as conversion
from ndfuse._numpy.indexing.indexing import get_item as get_item
from ndfuse._numpy.indexing.indexing import scatter_at as scatter_at
from ndfuse._numpy.indexing.indexing import set_item as set_item
from ndfuse._numpy.shapes.joining import stacked as stacked
from ndfuse._numpy.arrays.evaluation import *
from ndfuse._numpy.arrays.events import *
from ndfuse._numpy.arrays.exchange import *
from ndfuse._numpy.arrays.inspection import *
from ndfuse._numpy.creation.abstract_types import *
from ndfuse._numpy.creation.conversion import *
from ndfuse._numpy.creation.creation import *
from ndfuse._numpy.creation.data_types import *
from ndfuse._numpy.creation.grids import *
from ndfuse._numpy.creation.matrices import *
from ndfuse._numpy.creation.ranges import *
from ndfuse._numpy.creation.windows import *
from ndfuse._numpy.elementwise.choosing import *
from ndfuse._numpy.elementwise.closeness import *
from ndfuse._numpy.elementwise.composed import *
from ndfuse._numpy.elementwise.elementwise import *
from ndfuse._numpy.elementwise.float_parts import *
from ndfuse._numpy.elementwise.user_kernels import *
from ndfuse._numpy.indexing.editing import *
from ndfuse._numpy.indexing.index_strings import *
from ndfuse._numpy.indexing.positions import *
from ndfuse._numpy.indexing.selection import *
from ndfuse._numpy.ordering.sets import *
from ndfuse._numpy.ordering.sorting import *
from ndfuse._numpy.products.contractions import *
from ndfuse._numpy.products.products import *
from ndfuse._numpy.products.sliding_sums import *
from ndfuse._numpy.reductions.calculus import *
from ndfuse._numpy.reductions.cumulative import *
from ndfuse._numpy.reductions.histograms import *
from ndfuse._numpy.reductions.interpolation import *
from ndfuse._numpy.reductions.keyed import *
from ndfuse._numpy.reductions.nan_functions import *
from ndfuse._numpy.reductions.quantiles import *
from ndfuse._numpy.reductions.reduction import *
from ndfuse._numpy.reductions.statistics import *
from ndfuse._numpy.shapes.dtype_views import *
from ndfuse._numpy.shapes.joining import *
from ndfuse._numpy.shapes.overlap import *
from ndfuse._numpy.shapes.padding import *
from ndfuse._numpy.shapes.repetition import *
from ndfuse._numpy.shapes.splitting import *
from ndfuse._numpy.shapes.views import *
