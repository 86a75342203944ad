"""Real jobs, of the scripts in ranks/, on loopback."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPTS = Path(__file__).with_name("ranks")
LAUNCHER = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
TIMEOUT = 300
CHECKS = [
    node.name.removeprefix("check_")
    for node in ast.parse((SCRIPTS / "collectives.py").read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")
]

pytestmark = pytest.mark.cpu_only


def run(script, *arguments, ranks=None):
    command = [sys.executable, "-W", "error::RuntimeWarning", SCRIPTS / script, *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment |= {"MPIEXEC_TIMEOUT": str(TIMEOUT), "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    launcher = [*LAUNCHER, "-n", str(ranks)] if ranks else []
    return subprocess.run([*launcher, *command], env=environment, capture_output=True, text=True, timeout=TIMEOUT + 30)


def passed(job):
    assert job.returncode == 0, job.stderr
    return job.stdout


def test_every_check_passes_on_two_ranks():
    lines = passed(run("collectives.py", ranks=2)).splitlines()
    assert sorted(lines) == sorted(f"{rank} {name}" for rank in range(2) for name in CHECKS)


def test_two_ranks_train_as_one_does_with_the_doubled_batch():
    one, two = (json.loads(passed(run("training.py", ranks=ranks))) for ranks in (None, 2))
    assert (one["size"], two["size"], one["traces"], two["traces"]) == (1, 2, 1, 1)
    assert one["losses"][-1] < one["losses"][0] / 2
    np.testing.assert_allclose(two["losses"], one["losses"], rtol=1e-5)


@pytest.mark.parametrize(
    ("ending", "waiting", "messages"),
    [
        ("raise before any call", "all_reduce", ["RuntimeError: the data is missing", "rank 1 of 2 failed"]),
        ("exit", "sleep", ["the data is missing", "rank 1 of 2 failed"]),
        ("system-exit before any call", "all_reduce", ["the data is missing", "0 called all_reduce", "1 has exited"]),
    ],
)
def test_the_end_of_one_rank_ends_the_job_with_its_message(ending, waiting, messages):
    job = run("failing.py", ending, waiting, ranks=2)
    assert job.returncode == 1
    assert all(message in job.stderr for message in messages), job.stderr


def test_the_manuals_examples_run_as_one_rank(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "scaling.md").read_text(encoding="utf-8")
    with_dask, with_mpi = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (script := tmp_path / "manual.py").write_text(with_dask + with_mpi)
    passed(run(script))
