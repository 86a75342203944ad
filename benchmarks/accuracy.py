"""Print the table of docs/accuracy.md: the worst error of each real function, in units in the last place."""

import argparse
import sys
from pathlib import Path

import numpy as np

import ndfuse as nf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import ulp


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the functions to measure (default: all)")
    parser.add_argument("--float32", type=int, default=2_000_000, help="samples of each kind")
    parser.add_argument("--float64", type=int, default=20_000, help="samples of each kind, each a call of mpmath")
    arguments = parser.parse_args()
    functions = {function.name: function for function in ulp.FUNCTIONS}
    if unknown := sorted(set(arguments.names) - set(functions)):
        parser.error(f"cannot measure {', '.join(unknown)}; the functions are {', '.join(functions)}")
    nf.config.eager_below = 0

    print("| function | float32 | at | float64 | at |\n|---|--:|---|--:|---|")
    for name in arguments.names or functions:
        cells = [f"`{name}`"]
        for dtype in map(np.dtype, ["float32", "float64"]):
            operands = ulp.draw(functions[name], dtype, getattr(arguments, dtype.name))
            error, where = ulp.worst_error(functions[name], operands)
            cells += [f"{error:.2f}", ", ".join(str(dtype.type(x)) for x in where)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
