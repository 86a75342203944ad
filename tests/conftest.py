"""Tests run with `eager_below` at 0, so that the compiler is what they test, unless they ask for `any_mode`."""

import os

import numpy as np
import pytest

import ndfuse as nf

nf.config.eager_below = int(os.environ.get("NDFUSE_EAGER_BELOW", 0))


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


@pytest.fixture(params=[0, 16_384], ids=["compiled", "eager"])
def any_mode(request):
    """Run a test through the compiler, and again with small arrays going to NumPy."""
    with nf.config.override(eager_below=request.param):
        yield
