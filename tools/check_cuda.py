"""Checks a CUDA machine within eight minutes: a sample of the tests, and then the race. It installs nothing.

Run it in a clone, with a Python that has ndfuse's dependencies, CuPy and pytest. The tests of exchange need PyTorch,
and the race's other peers need JAX, and PyTorch with array-api-compat. Whatever is missing is named in the report.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS, TEST_SECONDS = 470, 200
TESTS = [f"tests/backends/test_{name}.py" for name in ("schedules", "devices_cuda", "devices_torch")]


def passes(title: str, arguments: list[str], seconds: float, variables: dict[str, str], report: Path) -> bool:
    """Run Python, and add its output and its outcome to the report."""
    start, environment = time.monotonic(), os.environ | variables
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            command = [sys.executable, "-u", *arguments]
            done = subprocess.run(command, cwd=ROOT, env=environment, stdout=log, stderr=log, timeout=seconds)
            outcome = "failed" if done.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        log.seek(0)
        section = f"== {title}: {outcome}, after {time.monotonic() - start:.0f} s\n{log.read()}\n"
    print(section, end="", flush=True)
    with report.open("a", encoding="utf-8") as file:
        file.write(section)
    return outcome == "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default="cuda-report.txt")
    parser.add_argument("--device", default="cuda", help="ndfuse's device; the race's peers always use CUDA")
    options, for_race = parser.parse_known_args()
    end = time.monotonic() + TOTAL_SECONDS
    options.report.write_text("")
    search = os.pathsep.join([str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])])
    # With this as the default device, a machine without one fails at once, and no test falls back on the fake.
    on_device = {"PYTHONPATH": search, "NDFUSE_DEVICE": options.device}
    if not passes("the machine", ["-m", "ndfuse", "info"], 60, on_device, options.report):
        return 1
    tested = passes("the tests", ["-m", "pytest", "-q", "-rs", *TESTS], TEST_SECONDS, on_device, options.report)
    left = end - time.monotonic()
    race = ["benchmarks/gpu_race.py", f"--device={options.device}", "--scale=4", f"--seconds={left - 20}", *for_race]
    raced = passes("the race", race, left, {"PYTHONPATH": search}, options.report)
    print(f"This report is in {options.report}")
    return int(not (tested and raced))


if __name__ == "__main__":
    sys.exit(main())
