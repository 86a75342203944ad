"""What a short script costs beyond the same script under NumPy: whole processes, with bytecode cached.

python benchmarks/startup.py
"""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import perf_counter

ROUNDS = 9
_SMALL = "x = xp.linspace(0, 1, 100); float((xp.sin(x) * x[::-1]).sum())"
_LARGE = "x = xp.linspace(0, 1, 200_000); float((xp.sin(x) * x[::-1]).sum())"
# name: (script, whether the kernel cache is empty)
SCRIPTS = {
    "the import": ("", False),
    "small arrays": (_SMALL, False),
    "with random and fft": (f"{_SMALL}; xp.fft.fft(xp.random.default_rng(0).random(100))", False),
    "a first kernel, cached": (_LARGE, False),
    "a first kernel, compiled": (_LARGE, True),
}


def seconds(module: str, script: str, cache: str) -> float:
    variables = {**os.environ, "NDFUSE_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    start = perf_counter()
    subprocess.run([sys.executable, "-c", f"import {module} as xp; {script}"], env=variables, check=True)
    return perf_counter() - start


def main() -> None:
    print(f"{f'ms, least of {ROUNDS}':26}{'NumPy':>8}{'ndfuse':>8}{'more':>8}")
    for name, (script, is_cold) in SCRIPTS.items():
        with TemporaryDirectory() as folder:
            caches = [os.path.join(folder, str(turn * is_cold)) for turn in range(ROUNDS)]
            times = [(seconds("numpy", script, cache), seconds("ndfuse", script, cache)) for cache in caches]
        theirs, ours = (1000 * min(column) for column in zip(*times, strict=True))
        print(f"{name:26}{theirs:8.0f}{ours:8.0f}{ours - theirs:8.0f}", flush=True)


if __name__ == "__main__":
    main()
