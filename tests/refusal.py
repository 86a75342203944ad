"""Checking that bad input is refused as NumPy refuses it."""

import numpy as np
import pytest

import ndfuse as nf


def assert_refused(error, program, data):
    """`program(xp, array)` raises `error` in both libraries, and ours is an `nf.Error` too."""
    with pytest.raises(error):
        program(np, np.array(data))
    with pytest.raises(error) as caught:
        program(nf, nf.asarray(data))
    assert isinstance(caught.value, nf.Error)
