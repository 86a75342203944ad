"""Time each program in examples/ at its full size against NumPy, each run in a fresh process.

The times leave out the import. "Cold" starts with no kernels on disk, and "warm" with those of an earlier run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = ["lattice_boltzmann", "n_body", "mandelbrot", "k_means", "heat_equation", "cholesky", "sparse_product", "tour"]
TIMER = """
import time, numpy
start = time.perf_counter()
results = [numpy.asarray(result) for result in main()]
print(time.perf_counter() - start)
"""


def seconds(name, library, cache):
    source = (EXAMPLES / f"{name}.py").read_text().replace("import ndfuse as np", f"import {library} as np")
    # NumPy's random streams give both libraries the same data, and so the same work.
    environment = os.environ | {"NDFUSE_CACHE_DIR": cache, "NDFUSE_RANDOM": "numpy"}
    command = [sys.executable, "-c", f"__name__ = {name!r}\n{source}{TIMER}"]
    return float(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the examples to time (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each kind, of which the quickest counts")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(NAMES)):
        parser.error(f"cannot time {', '.join(unknown)}; the examples are {', '.join(NAMES)}")

    print("| example | NumPy (s) | cold (s) | warm (s) | NumPy / warm |\n|---|--:|--:|--:|--:|")
    for name in arguments.names or NAMES:
        runs = []
        for _ in range(arguments.repeats):
            with tempfile.TemporaryDirectory() as cache:
                runs.append([seconds(name, library, cache) for library in ("numpy", "ndfuse", "ndfuse")])
        numpy, cold, warm = map(min, zip(*runs, strict=True))
        print(f"| {name} | {numpy:.2f} | {cold:.2f} | {warm:.2f} | {numpy / warm:.2f} |", flush=True)


if __name__ == "__main__":
    main()
