"""Time training steps and inference beside PyTorch, and beside onnxruntime running our own export.

Each cell has a new process and empty caches. The engines start from the same weights, and their answers must agree.
On a GPU, neither library rounds products to TF32.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from network_models import CLASSES, INFERENCE, TRAINING
from race_engines import timed

ENGINES = "ndfuse", "ndfuse.compile", "torch", "torch.compile", "onnxruntime"
CALLS = 40
CHECKED_CALLS = 3


def twin(row):
    """The network in PyTorch, with seeded weights."""
    import torch

    torch.manual_seed(0)
    return (TRAINING | INFERENCE)[row][0](torch.nn)


def torch_call(row, x, labels, compiles, device):
    import torch

    torch.backends.cudnn.allow_tf32 = False
    model, x, labels = (y.to(device) for y in (twin(row).train(row in TRAINING), torch.tensor(x), torch.tensor(labels)))
    forward = torch.compile(model) if compiles else model
    if row not in TRAINING:
        return torch.inference_mode()(lambda: forward(x).cpu().numpy())
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step():
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(x), labels)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def onnx_call(model, x, folder):
    import onnxruntime

    import ndfuse as nf

    settings, path = onnxruntime.SessionOptions(), Path(folder, "model.onnx")
    settings.intra_op_num_threads = nf.config.num_threads
    nf.trace(model, x).to_onnx(path)
    session = onnxruntime.InferenceSession(path, settings)
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)


def training_call(model, x, labels, compiles):
    import ndfuse as nf

    optimiser = nf.optim.Adam(model, 1e-4)

    def step(x, labels):
        loss, gradients = nf.value_and_grad(lambda net: nf.nn.functional.cross_entropy(net(x), labels))(model)
        optimiser.step(gradients)
        return loss

    step, x, labels = nf.compile(step) if compiles else step, nf.asarray(x), nf.asarray(labels)
    return lambda: float(step(x, labels))


def inference_call(model, x, compiles):
    import ndfuse as nf

    forward, x = nf.compile(model) if compiles else model, nf.asarray(x)

    def call():
        result = forward(x)
        nf.eval(result)
        return result if x.device == "cpu" else np.array(result)

    return call


def prepare(engine, row, options, folder):
    import ndfuse as nf

    nf.config.device = "cpu" if engine.startswith("torch") else options.device
    model = nf.darknet.load(*options.darknet) if row not in TRAINING | INFERENCE else None
    shape = (1, *model.input_shape) if model else (TRAINING | INFERENCE)[row][1]
    rng, compiles = np.random.default_rng(0), engine.endswith("compile")
    x, labels = rng.random(shape, np.float32), rng.integers(0, CLASSES, shape[0])
    if engine.startswith("torch"):
        return torch_call(row, x, labels, compiles, options.device)
    if model is None:
        model = (TRAINING | INFERENCE)[row][0](nf.nn).train(row in TRAINING)
        model.load_state_dict(twin(row).state_dict())
    if engine == "onnxruntime":
        return onnx_call(model, x, folder)
    return training_call(model, x, labels, compiles) if row in TRAINING else inference_call(model, x, compiles)


def flattened(result):
    return np.concatenate([np.ravel(np.asarray(x)) for x in (result if isinstance(result, list) else [result])])


def measure(engine, row, options):
    """The seconds of the first call and of a warm one, and the first answers."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(NDFUSE_CACHE_DIR=folder, TORCHINDUCTOR_CACHE_DIR=folder)
        call = prepare(engine, row, options, folder)
        seconds, results = zip(*(timed(call) for _ in range(CHECKED_CALLS + CALLS)), strict=True)
    answers = np.concatenate([flattened(result) for result in results[:CHECKED_CALLS]])
    return seconds[0], statistics.median(seconds[CHECKED_CALLS:]), answers


def race(row, options):
    """The cells of one row of the table."""
    engines = [e for e in ENGINES if (e != "onnxruntime" if row in TRAINING else row in INFERENCE or "torch" not in e)]
    engines = [e for e in engines if e != "onnxruntime" or options.device == "cpu"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        cells = {engine: pool.submit(measure, engine, row, options).result() for engine in engines}
    wanted = cells[engines[-1]][2]
    for engine, (_, _, answers) in cells.items():
        np.testing.assert_allclose(answers, wanted, 2e-3, 1e-4 * np.abs(wanted).max(), err_msg=f"{row}, {engine}")
    peer = min(warm for engine, (_, warm, _) in cells.items() if "ndfuse" not in engine)
    times = (f"{cells[e][1] * 1e3:.3g} ({cells[e][0]:.1f})" if e in cells else "" for e in ENGINES)
    return [f"`{row}`", *times, f"{peer / cells['ndfuse.compile'][1]:.2f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[*TRAINING, *INFERENCE])
    parser.add_argument("--darknet", nargs=2, metavar=("CFG", "WEIGHTS"), help="also time this model's inference")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    options = parser.parse_args()
    print("| ms (first call, s) |", " | ".join(ENGINES), "| speedup, compiled |")
    print("| --- |" + " --: |" * (len(ENGINES) + 1))
    for row in [*options.rows, *([Path(options.darknet[0]).stem] if options.darknet else [])]:
        print("|", " | ".join(race(row, options)), "|", flush=True)


if __name__ == "__main__":
    main()
