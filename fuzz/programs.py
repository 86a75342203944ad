"""Random programs with fresh seeds give NumPy's results, on every device and under every transform.

python fuzz/programs.py --seconds 600
python fuzz/programs.py --case cpu:Program:compiled:1234

A failure prints its case, its program and its error. After a crash, the status line names the case.
"""

import argparse
import faulthandler
import io
import random
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import ndfuse as nf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import hot_loops
import moving_programs
import program_checks
from heavy_programs import HeavyProgram
from programs import Program


def hot(seed: int, length: int, kind: type[Program]) -> None:
    with hot_loops.heated(0, eager_below=[300, 16_384, 2**40][seed % 3]):
        hot_loops.looped(seed, length, kind)


KINDS = {kind.__name__: kind for kind in (Program, HeavyProgram)}
CHECKS: dict[str, Callable[..., None]] = {
    "plain": program_checks.plain,
    "lengths": program_checks.resized,
    "moving": lambda seed, length, kind: moving_programs.check(seed, length // 5),
    "hot": hot,
    "compile": program_checks.compiled,
    "threads": partial(program_checks.compiled, threads=3),
    "grad": program_checks.differentiated,
    "vmap": program_checks.mapped,
    "scan": program_checks.scanned,
    "saved": program_checks.saved,
}
GPU_SHARE = 0.2  # of the time: its kernels take far longer to build


def passes(case: str) -> bool:
    device, kind, check, seed = case.split(":")
    choice = random.Random(seed)
    settings = {"eager_below": choice.choice([0, 0, 0, 40, 16_384]), "num_threads": choice.choice([1, 1, 2, 3])}
    length = choice.randint(8, 40 if device == "cpu" else 16) // (2 if check == "grad" else 1)  # it runs three programs
    try:
        with redirect_stdout(io.StringIO()) as program, nf.config.override(device=device, **settings):
            CHECKS[check](int(seed), length, KINDS[kind])
    except Exception:
        print(f"\nFAILED {case} {settings}", program.getvalue(), traceback.format_exc(), sep="\n", flush=True)
        return False
    return True


def search(seconds: float, devices: list[str], kinds: list[str], checks: list[str]) -> int:
    """The number of failures."""
    spent, counts, failures = dict.fromkeys(devices, 0.0), Counter[str](), 0
    while sum(spent.values()) < seconds:
        device = min(devices, key=lambda name: spent[name] / (1 - GPU_SHARE if name == "cpu" else GPU_SHARE))
        case = f"{device}:{random.choice(kinds)}:{random.choice(checks)}:{random.getrandbits(32)}"
        print(f"\r{counts.total()} programs, {sum(spent.values()):.0f} s, {case:48}", end="", file=sys.stderr)
        start = time.monotonic()
        failures += not passes(case)
        spent[device] += time.monotonic() - start
        counts[device] += 1
    print(f"\n{failures} failed of {dict(counts)} in {sum(spent.values()):.0f} s, {time.process_time():.0f} s of CPU")
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--devices", nargs="+", default=sorted({device.backend for device in nf.devices()}))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--case", nargs="+", help="run these again")
    options = parser.parse_args()
    faulthandler.enable()
    if options.case:
        return sum(not passes(case) for case in options.case)
    return search(options.seconds, options.devices, options.kinds, options.checks)


if __name__ == "__main__":
    sys.exit(main() > 0)
