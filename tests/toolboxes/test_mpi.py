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

SCRIPTS = Path(__file__).parents[1] / "ranks"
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


def output_of(scripts, folder, ranks=None):
    """The scripts run in turn in one job, since starting a rank takes longer than most of them."""
    lines = ["import runpy", *(f"runpy.run_path({str(script)!r}, run_name='__main__')" for script in scripts)]
    (folder / "job.py").write_text("\n".join(lines))
    job = run(folder / "job.py", ranks=ranks)
    assert job.returncode == 0, job.stderr
    return job.stdout.splitlines()


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return output_of([SCRIPTS / "training.py", SCRIPTS / "collectives.py"], tmp_path_factory.mktemp("job"), ranks=2)


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    page = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text(encoding="utf-8")
    with_dask, with_mpi = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    manual = tmp_path_factory.mktemp("job") / "manual.py"
    manual.write_text(f"{with_dask}{with_mpi}print('the manual has run')")
    return output_of([SCRIPTS / "training.py", manual], manual.parent)


def test_every_check_passes_on_two_ranks(two_ranks):
    reports = [line for line in two_ranks if not line.startswith("{")]
    assert sorted(reports) == sorted(f"{rank} {name}" for rank in range(2) for name in CHECKS)


def test_two_ranks_train_as_one_does_with_the_doubled_batch(one_rank, two_ranks):
    one, two = (json.loads(line) for line in (*one_rank, *two_ranks) if line.startswith("{"))
    assert (one["size"], two["size"], one["traces"], two["traces"]) == (1, 2, 1, 1)
    assert one["losses"][-1] < one["losses"][0] / 2
    np.testing.assert_allclose(two["losses"], one["losses"], rtol=1e-5)


def test_the_manuals_examples_run_as_one_rank(one_rank):
    assert one_rank[-1] == "the manual has run"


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


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise", "rank 1 of 2 failed"),
        ("exit beside a thread", "rank 1 of 2 failed"),
        pytest.param(
            "before the import",
            "a rank ended before it started MPI",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="the watchdog reads /proc"),
        ),
        ("return from the program's own MPI", "rank 1 has exited"),
        ("no rank needs MPI", ""),
    ],
)
def test_a_rank_that_ends_before_any_use_of_the_package_ends_the_job(ending, message):
    job = run("early.py", ending, ranks=2)
    assert bool(job.returncode) == bool(message) and message in job.stderr, job.stderr
