"""Any text gives an `nf.Error`, or the key that Python itself makes of it.

python fuzz/index_strings.py -max_total_time=60 -timeout=10
"""

import ast
import re
import sys

import atheris
import numpy as np

with atheris.instrument_imports(include=["ndfuse._numpy.indexing.index_strings"]):
    import ndfuse as nf

WORDS = (",", ":", " ", "-", "+", "0", "1", "7", "9" * 30, "...", "None", "null", "{}", "{", "}", ".", "\n", "\u0661")
ARGUMENT = 2


def value_of(node: ast.expr | None) -> object:
    if isinstance(node, ast.Slice):
        return slice(*map(value_of, (node.lower, node.upper, node.step)))
    return None if node is None else ast.literal_eval(node)


def pythons_key(text: str) -> tuple[object, ...]:
    plain = re.sub(r"\d+", lambda digits: str(int(digits[0])), "".join(text.split())).removesuffix(",")
    plain = plain.replace("null", "None").replace("{}", str(ARGUMENT))
    return tuple(map(value_of, ast.parse(f"x[{plain},]", mode="eval").body.slice.elts)) if plain else ()


def check(data: bytes) -> None:
    is_spelled = data[:1] < b"\x80"
    text = (
        "".join(WORDS[byte % len(WORDS)] for byte in data) if is_spelled else data[1:].decode(errors="surrogateescape")
    )
    try:
        key = nf.index(text, *[ARGUMENT] * text.count("{}"))
    except nf.Error:
        return
    assert key == pythons_key(text)
    grid = np.arange(24).reshape(2, 3, 4)
    try:
        got = nf.asarray(grid)[key]
    except nf.Error:
        return
    np.testing.assert_array_equal(np.asarray(got), grid[key])


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
