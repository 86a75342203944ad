"""Running a script in a process of its own, for faults that would hang or end the tests' process."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

PRELUDE = "import os, signal, sys, threading, time\nimport numpy as np\n"
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def output_of(script, before_import="", **variables):
    """The words that a script prints. It must end well, and print no warning or ignored exception."""
    source = "\n".join([PRELUDE, dedent(before_import), "import ndfuse as nf", dedent(script)])
    search = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    usual = {"NDFUSE_DEVICE": "cpu", "NDFUSE_EAGER_BELOW": "0", "NDFUSE_NUM_THREADS": "3", "PYTHONPATH": search}
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source],
        env=os.environ | usual | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.split()
