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
from ndfuse._ops import attributes as attributes
from ndfuse._ops import device_exchange as device_exchange
from ndfuse._ops import entry as entry
from ndfuse._ops import inspection as inspection
from ndfuse._ops import ties as ties
from ndfuse._ops.abstract_types import *  # noqa: F403
from ndfuse._ops.calculus import *  # noqa: F403
from ndfuse._ops.choosing import *  # noqa: F403
from ndfuse._ops.closeness import *  # noqa: F403
from ndfuse._ops.composed import *  # noqa: F403
from ndfuse._ops.contractions import *  # noqa: F403
from ndfuse._ops.conversion import *  # noqa: F403
from ndfuse._ops.creation import *  # noqa: F403
from ndfuse._ops.cumulative import *  # noqa: F403
from ndfuse._ops.data_types import *  # noqa: F403
from ndfuse._ops.dispatch import dispatch_function as dispatch_function
from ndfuse._ops.dispatch import dispatch_ufunc as dispatch_ufunc
from ndfuse._ops.dtype_views import *  # noqa: F403
from ndfuse._ops.editing import *  # noqa: F403
from ndfuse._ops.elementwise import *  # noqa: F403
from ndfuse._ops.evaluation import *  # noqa: F403
from ndfuse._ops.events import *  # noqa: F403
from ndfuse._ops.exchange import *  # noqa: F403
from ndfuse._ops.exchange import address_of as address_of
from ndfuse._ops.exchange import lent_to_numpy as lent_to_numpy
from ndfuse._ops.exchange import pickled_form as pickled_form
from ndfuse._ops.exchange import to_dlpack as to_dlpack
from ndfuse._ops.float_parts import *  # noqa: F403
from ndfuse._ops.grids import *  # noqa: F403
from ndfuse._ops.histograms import *  # noqa: F403
from ndfuse._ops.index_strings import *  # noqa: F403
from ndfuse._ops.indexing import get_item as get_item
from ndfuse._ops.indexing import scatter_at as scatter_at
from ndfuse._ops.indexing import set_item as set_item
from ndfuse._ops.inspection import *  # noqa: F403
from ndfuse._ops.interpolation import *  # noqa: F403
from ndfuse._ops.joining import *  # noqa: F403
from ndfuse._ops.keyed import *  # noqa: F403
from ndfuse._ops.matrices import *  # noqa: F403
from ndfuse._ops.nan_functions import *  # noqa: F403
from ndfuse._ops.overlap import *  # noqa: F403
from ndfuse._ops.padding import *  # noqa: F403
from ndfuse._ops.positions import *  # noqa: F403
from ndfuse._ops.printing import array_description as array_description
from ndfuse._ops.printing import array_formatted as array_formatted
from ndfuse._ops.printing import array_text as array_text
from ndfuse._ops.products import *  # noqa: F403
from ndfuse._ops.quantiles import *  # noqa: F403
from ndfuse._ops.ranges import *  # noqa: F403
from ndfuse._ops.reduction import *  # noqa: F403
from ndfuse._ops.repetition import *  # noqa: F403
from ndfuse._ops.selection import *  # noqa: F403
from ndfuse._ops.sets import *  # noqa: F403
from ndfuse._ops.sliding_sums import *  # noqa: F403
from ndfuse._ops.sorting import *  # noqa: F403
from ndfuse._ops.splitting import *  # noqa: F403
from ndfuse._ops.statistics import *  # noqa: F403
from ndfuse._ops.user_kernels import *  # noqa: F403
from ndfuse._ops.views import *  # noqa: F403
from ndfuse._ops.windows import *  # noqa: F403

if not TYPE_CHECKING:  # type checkers follow the imports above
    _families = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__name__}.")]
    __all__ = sorted(name for family in _families for name in getattr(family, "__all__", ()))
    entry.install(sys.modules[__name__], "ndfuse", np.lib.stride_tricks, np)
