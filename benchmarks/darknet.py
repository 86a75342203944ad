"""Time a Darknet model at batch 1, beside onnxruntime running our export of it, and time all of `detect`.

python benchmarks/darknet.py MODEL.cfg MODEL.weights
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime

import ndfuse as nf


def report(name, run):
    first, *later = timeit.repeat(run, number=1, repeat=31)
    print(f"{name:<24}{1e3 * np.median(later):8.2f} ms, after a first call of {first:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg")
    parser.add_argument("weights")
    options = parser.parse_args()
    network, rng = nf.darknet.load(options.cfg, options.weights), np.random.default_rng(0)
    x = rng.random((1, *network.input_shape), np.float32)

    compiled = nf.compile(network, strict=True)
    report("ndfuse.compile", lambda: compiled(x))
    if network.is_detector:
        photo = rng.integers(0, 256, (576, 768, 3), np.uint8)
        report("detect, on 768 x 576", lambda: network.detect(photo))

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = nf.config.num_threads
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        nf.trace(network, x).to_onnx(path)
        session = onnxruntime.InferenceSession(path, settings)
    feed = {session.get_inputs()[0].name: x}
    report("onnxruntime", lambda: session.run(None, feed))


if __name__ == "__main__":
    main()
