"""Any .weights file gives a `FileFormatError`, or a network that writes the same bytes back.

python fuzz/darknet_weights.py -max_total_time=60 -timeout=10
"""

import sys
import tempfile
from pathlib import Path

import atheris

import ndfuse.nn  # noqa: F401 (imported first, so that it is not instrumented)
from ndfuse._core.errors import FileFormatError

with atheris.instrument_imports(include=["ndfuse"]):
    from ndfuse import darknet

# The number of floats depends on the fork, and so on the header.
CFG = """
[net]
inputs=1
[convolutional]
batch_normalize=1
[batchnorm]
[rnn]
hidden=2
"""


def check(folder: Path, data: bytes) -> None:
    given, written = folder / "given.weights", folder / "written.weights"
    given.write_bytes(data)
    try:
        network = darknet.load(folder / "model.cfg", given)
    except FileFormatError as error:
        assert str(given) in str(error)
        return
    network.save_weights(written)
    assert written.read_bytes() == data


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, corpus = Path(name), Path(name, "corpus")
        (folder / "model.cfg").write_text(CFG)
        corpus.mkdir()
        for dialect in ("alexeyab", "pjreddie"):
            darknet.load(folder / "model.cfg", dialect=dialect).save_weights(corpus / dialect)
        atheris.Setup([*sys.argv, str(corpus)], lambda data: check(folder, data))
        atheris.Fuzz()
