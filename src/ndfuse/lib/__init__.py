"""`numpy.lib`. Its names other than `stride_tricks` run in NumPy on the host."""

import numpy as _np

from ndfuse._numpy.calls import fallback as _fallback
from ndfuse.lib import stride_tricks as stride_tricks

__getattr__ = _fallback.module_fallback(_np.lib)
