"""The top-level functions, a module per family. `ndfuse` exports what each module lists in `__all__`.

`Array` finds its functions here when it is used, which is why this package must be imported before `_array`.
"""

import sys
from typing import TYPE_CHECKING

import numpy as np

from ndfuse._array.bridge import close as close
from ndfuse._array.bridge import host_of as host_of
from ndfuse._array.bridge import number_of as number_of
from ndfuse._array.bridge import snapshot as snapshot
from ndfuse._array.writing import share as share
from ndfuse._numpy.arrays import attributes as attributes
from ndfuse._numpy.arrays import device_exchange as device_exchange
from ndfuse._numpy.arrays import exchange as exchange
from ndfuse._numpy.arrays import inspection as inspection
from ndfuse._numpy.arrays import ties as ties
from ndfuse._numpy.arrays.evaluation import *  # noqa: F403
from ndfuse._numpy.arrays.events import *  # noqa: F403
from ndfuse._numpy.arrays.exchange import *  # noqa: F403
from ndfuse._numpy.arrays.exchange import address_of as address_of
from ndfuse._numpy.arrays.exchange import lent_to_numpy as lent_to_numpy
from ndfuse._numpy.arrays.exchange import pickled_form as pickled_form
from ndfuse._numpy.arrays.exchange import to_dlpack as to_dlpack
from ndfuse._numpy.arrays.inspection import *  # noqa: F403
from ndfuse._numpy.arrays.printing import array_description as array_description
from ndfuse._numpy.arrays.printing import array_formatted as array_formatted
from ndfuse._numpy.arrays.printing import array_text as array_text
from ndfuse._numpy.calls import entry as entry
from ndfuse._numpy.calls import floating_errors as floating_errors
from ndfuse._numpy.calls import host as host
from ndfuse._numpy.calls.dispatch import dispatch_function as dispatch_function
from ndfuse._numpy.calls.dispatch import dispatch_ufunc as dispatch_ufunc
from ndfuse._numpy.creation import conversion as conversion
from ndfuse._numpy.creation.abstract_types import *  # noqa: F403
from ndfuse._numpy.creation.conversion import *  # noqa: F403
from ndfuse._numpy.creation.creation import *  # noqa: F403
from ndfuse._numpy.creation.data_types import *  # noqa: F403
from ndfuse._numpy.creation.grids import *  # noqa: F403
from ndfuse._numpy.creation.matrices import *  # noqa: F403
from ndfuse._numpy.creation.ranges import *  # noqa: F403
from ndfuse._numpy.creation.windows import *  # noqa: F403
from ndfuse._numpy.elementwise.choosing import *  # noqa: F403
from ndfuse._numpy.elementwise.closeness import *  # noqa: F403
from ndfuse._numpy.elementwise.composed import *  # noqa: F403
from ndfuse._numpy.elementwise.elementwise import *  # noqa: F403
from ndfuse._numpy.elementwise.float_parts import *  # noqa: F403
from ndfuse._numpy.elementwise.user_kernels import *  # noqa: F403
from ndfuse._numpy.indexing.editing import *  # noqa: F403
from ndfuse._numpy.indexing.index_strings import *  # noqa: F403
from ndfuse._numpy.indexing.indexing import get_item as get_item
from ndfuse._numpy.indexing.indexing import scatter_at as scatter_at
from ndfuse._numpy.indexing.indexing import set_item as set_item
from ndfuse._numpy.indexing.positions import *  # noqa: F403
from ndfuse._numpy.indexing.selection import *  # noqa: F403
from ndfuse._numpy.ordering.sets import *  # noqa: F403
from ndfuse._numpy.ordering.sorting import *  # noqa: F403
from ndfuse._numpy.products.contractions import *  # noqa: F403
from ndfuse._numpy.products.products import *  # noqa: F403
from ndfuse._numpy.products.sliding_sums import *  # noqa: F403
from ndfuse._numpy.reductions.calculus import *  # noqa: F403
from ndfuse._numpy.reductions.cumulative import *  # noqa: F403
from ndfuse._numpy.reductions.histograms import *  # noqa: F403
from ndfuse._numpy.reductions.interpolation import *  # noqa: F403
from ndfuse._numpy.reductions.keyed import *  # noqa: F403
from ndfuse._numpy.reductions.nan_functions import *  # noqa: F403
from ndfuse._numpy.reductions.quantiles import *  # noqa: F403
from ndfuse._numpy.reductions.reduction import *  # noqa: F403
from ndfuse._numpy.reductions.statistics import *  # noqa: F403
from ndfuse._numpy.shapes.dtype_views import *  # noqa: F403
from ndfuse._numpy.shapes.joining import *  # noqa: F403
from ndfuse._numpy.shapes.overlap import *  # noqa: F403
from ndfuse._numpy.shapes.padding import *  # noqa: F403
from ndfuse._numpy.shapes.repetition import *  # noqa: F403
from ndfuse._numpy.shapes.splitting import *  # noqa: F403
from ndfuse._numpy.shapes.views import *  # noqa: F403

if not TYPE_CHECKING:  # type checkers follow the imports above
    _families = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__name__}.")]
    __all__ = sorted(name for family in _families for name in getattr(family, "__all__", ()))
    entry.install(sys.modules[__name__], "ndfuse", np.lib.stride_tricks, np)
