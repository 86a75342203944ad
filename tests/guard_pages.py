"""Running programs with every buffer beside a page that faults, so that a stray access ends the process."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from processors import beside_unreadable_page

import ndfuse as nf
from ndfuse._array.bridge import from_host
from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._runtime import commands
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.executable import executable_for


@contextmanager
def guarded(at_end):
    """Results and intermediates start or end at such a page. Gives the function that places an input so."""

    def allocate(shape, dtype):
        return HostBuffer(beside_unreadable_page(np.zeros(shape, dtype), at_end))

    # Under a profile each kernel is a command of its own, so no temporary shares a block with others.
    executable_for.cache_clear()
    with patch.object(HOST, "allocate", allocate), patch.object(commands, "POOLED_FROM", 0), nf.profile():
        yield lambda values: from_host(beside_unreadable_page(values, at_end))
