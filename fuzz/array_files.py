"""Any bytes in an .arr file give arrays that survive being saved again, or a `FileFormatError`. So do those in the
formats that libraries parse for us.

python fuzz/array_files.py -max_total_time=60 -timeout=10
"""

import struct
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

import ndfuse as nf

with atheris.instrument_imports(include=["ndfuse.io"]):
    from ndfuse import io

SUFFIXES = (".arr", ".npy", ".npz", ".safetensors")
EXTENTS = [1, 1, 1, 1, 2, 3, 0, -1, 2**31, 2**59, 2**63 - 1, -(2**63)]


def assembled(choices: atheris.FuzzedDataProvider) -> bytes:
    """Records whose lengths agree with their contents, as random bytes seldom would."""
    records = []
    for _ in range(choices.ConsumeIntInRange(0, 3)):
        key, code = choices.ConsumeBytes(choices.ConsumeIntInRange(0, 3)), choices.ConsumeIntInRange(0, 14)
        extents = [choices.PickValueInList(EXTENTS) for _ in range(4)]
        elements = choices.ConsumeBytes(choices.ConsumeIntInRange(0, 48))
        records.append(struct.pack(f"<i{len(key)}sqB4q", len(key), key, 33 + len(elements), code, *extents) + elements)
    return struct.pack("<bi", 1, len(records)) + b"".join(records)


def edited(sample: bytes, choices: atheris.FuzzedDataProvider) -> bytes:
    content = bytearray(sample)
    while choices.remaining_bytes():
        start = choices.ConsumeIntInRange(0, len(content))
        content[start : start + choices.ConsumeIntInRange(0, 2)] = choices.ConsumeBytes(choices.ConsumeIntInRange(0, 2))
    return bytes(content)


def check(samples: list[Path], data: bytes) -> None:
    choices = atheris.FuzzedDataProvider(data)
    kind = choices.ConsumeIntInRange(-2, len(samples) - 1)
    sample = samples[max(kind, 0)]
    path = sample.with_stem("input")
    path.write_bytes(data if kind == -2 else assembled(choices) if kind == -1 else edited(sample.read_bytes(), choices))
    try:
        loaded = io.load(path)
    except io.FileFormatError as error:
        assert str(path) in str(error)
        return
    if path.suffix == ".arr":
        io.save(path, loaded)
        again = io.load(path)
        assert all(np.asarray(x).tobytes() == np.asarray(again[key]).tobytes() for key, x in loaded.items())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"sample{suffix}") for suffix in SUFFIXES]
        for each in paths:
            io.save(each, nf.eye(2, 3, dtype=nf.int16))
        atheris.Setup(sys.argv, lambda data: check(paths, data))
        atheris.Fuzz()
