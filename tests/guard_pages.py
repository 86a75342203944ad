"""Running programs with every buffer beside a page that faults, so that a stray access ends the process."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from processors import beside_unreadable_page

from ndfuse._array.bridge import from_host
from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._runtime.backends import HOST


@contextmanager
def guarded(at_end):
    """Results and intermediates start or end at such a page. Gives the function that places an input so."""

    def allocate(shape, dtype):
        return HostBuffer(beside_unreadable_page(np.zeros(shape, dtype), at_end))

    with patch.object(HOST, "allocate", allocate):
        yield lambda values: from_host(beside_unreadable_page(values, at_end))
