"""Tests run with `eager_below` at 0, so that the compiler is what they test, unless they ask for `any_mode`.

They run on the default device. On a GPU, those marked `cpu_only`, or named in cpu_only.txt, are skipped.
"""

import gc
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import ndfuse as nf
from ndfuse._array.heat import HEAT
from ndfuse._array.lengths import LENGTHS
from ndfuse._backends.cpu import launch
from ndfuse._runtime import stored_plans
from ndfuse._runtime.budget import BUDGET
from ndfuse._runtime.executable import executable_for

# Some tests walk the table of primitives, so load the modules that are otherwise imported on first use.
for name in (*nf._HOMES, "fft", "linalg", "special"):
    getattr(nf, name)

# A shell's background jobs ignore Ctrl-C, and so would the processes that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

nf.config.eager_below = int(os.environ.get("NDFUSE_EAGER_BELOW", 0))


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: it is about the CPU's kernels, its short paths, or host memory")


def pytest_collection_modifyitems(items):
    if nf.config.device.backend == "cpu":
        return
    lines = Path(__file__).with_name("cpu_only.txt").read_text().splitlines()
    listed = {line for line in lines if line and not line.startswith("#")}
    for item in items:
        is_listed = not listed.isdisjoint({item.path.name, f"{item.path.name}::{item.originalname}"})
        # A GPU has no short paths, so that mode would only repeat the other.
        is_repeat = hasattr(item, "callspec") and item.callspec.params.get("any_mode")
        if is_listed or is_repeat or item.get_closest_marker("cpu_only"):
            item.add_marker(pytest.mark.skip(reason="only for the CPU"))


@pytest.fixture(autouse=nf.config.device.backend == "opencl")
def cuda_form_compiles():
    """What runs on OpenCL is the nearest that a machine without a GPU has to CUDA, so it must compile as that too."""
    from cuda_source import also_compiled_as_cuda

    with also_compiled_as_cuda():
        yield


@pytest.fixture(autouse=True)
def global_seeds():
    """Layers draw their first weights from the global generators, so no test may depend on what ran before it."""
    random.seed(0)
    nf.random.seed(0)  # and NumPy's
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(0)


@pytest.fixture(autouse=True)
def no_earlier_counts():
    """What is hot, what has paid for a plan and whether lengths keep changing must not depend on other tests."""
    HEAT.__init__(), BUDGET.__init__(), LENGTHS.__init__()


@pytest.fixture
def monkeypatch(monkeypatch):
    """A test that patches the compiler must neither find the plans that it made unpatched, nor leave others behind."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored_plans, "entry_name", lambda program: None)
        yield monkeypatch


@pytest.fixture
def no_garbage():
    """For tests of a pool's totals, which would change if other tests' arrays were collected halfway."""
    gc.collect()


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


@pytest.fixture(params=[0, 16_384], ids=["compiled", "eager"])
def any_mode(request):
    """Run a test through the compiler, and again with small arrays going to NumPy."""
    with nf.config.override(eager_below=request.param):
        yield


@pytest.fixture
def choices(monkeypatch):
    """The CPU's tuning of each kernel that is prepared."""
    found, tuned = [], launch.tuned
    monkeypatch.setattr(launch, "tuned", lambda *args: found.append(tuned(*args)) or found[-1])
    executable_for.cache_clear()
    return found
