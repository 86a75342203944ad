"""A program as a user would write it. `make lint` checks it with `mypy --strict`, and the tests run it.

`assert_type` fails for `Any`, which would otherwise pass for everything.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import assert_type

import numpy as np

import ndfuse as nf
from ndfuse import nn
from ndfuse.nn import functional as F


def arrays() -> None:
    x = nf.arange(12, dtype=nf.float32).reshape(3, 4)
    y = nf.asarray(np.ones((3, 4), np.float32))
    assert_type(x.shape, tuple[int, ...])
    assert_type(2 * x + y / 3 - x**2 @ y.T @ y, nf.Array)
    assert_type((x > 1) & ~(y == 0), nf.Array)
    assert_type(x[1:, ::2, None], nf.Array)
    assert_type(x.sum(axis=0, keepdims=True), nf.Array)
    assert_type(nf.mean(nf.exp(-abs(x)), axis=1), nf.Array)
    assert_type(nf.maximum(nf.sqrt(x), 0.5), nf.Array)
    assert_type(nf.add.reduce(x), nf.Array)
    assert_type(nf.where(x > 2, x, 0), nf.Array)
    assert_type(nf.concatenate([x, nf.zeros_like(x)]).astype(nf.int32), nf.Array)
    assert_type(nf.einsum("ij,kj->ik", x, y), nf.Array)
    assert_type(nf.cumsum(nf.unique(nf.linspace(0, 1, 5))), nf.Array)
    x[x > 10] = 0
    x += 1
    whole, part = nf.divmod(x, 2)
    first, second = nf.split(whole + part, 2, axis=1)
    print(float(first.max()), int(nf.argmax(second)), [row.tolist() for row in x], np.asarray(x).mean(), np.sin(x))


def loss(weights: nf.Array, inputs: nf.Array) -> nf.Array:
    return nf.tanh(inputs @ weights).var()


@nf.compile
def descend(weights: nf.Array, inputs: nf.Array, rate: float = 0.1) -> nf.Array:
    slope: nf.Array = nf.grad(loss)(weights, inputs)
    return weights - rate * slope


def transforms() -> None:
    rng = nf.random.default_rng(0)
    weights, inputs = rng.normal(size=4), rng.random((8, 4))
    assert_type(descend(weights, inputs, rate=0.5), nf.Array)
    assert_type(nf.vmap(loss, in_axes=(None, 0))(weights, inputs[None]), nf.Array)
    total, history = nf.scan(lambda total, row: (total + row, total), nf.zeros(4), inputs)
    with nf.config.override(eager_below=0), nf.profile() as profile:
        nf.eval(total, history)
    print(profile.launches, descend.traces, nf.trace(loss, weights, inputs))


class Classifier(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten())
        self.head = nn.Linear(8, classes)

    def forward(self, images: nf.Array) -> nf.Array:
        return self.head(self.features(images))


def training(folder: Path) -> None:
    model = Classifier(3).train()
    optimizer = nf.optim.AdamW(model, lr=0.01)
    schedule = nf.optim.lr_scheduler.StepLR(optimizer, step_size=10)
    images, labels = nf.ones((2, 1, 4, 4), nf.float32), nf.array([0, 2])

    def error(model: Classifier) -> nf.Array:
        return F.cross_entropy(model(images), labels)

    value, grads = nf.value_and_grad(error)(model)
    optimizer.step(grads)
    schedule.step()
    assert_type(model, Classifier)
    assert_type(model(images), nf.Array)
    assert_type(model.head.weight * 2, nf.Array)
    print(float(value), sum(parameter.size for parameter in model.parameters()))
    nf.optim.save_checkpoint(folder / "run.safetensors", model=model, optimizer=optimizer)


def toolboxes(folder: Path) -> None:
    picture = nf.random.rand(8, 8)
    assert_type(nf.linalg.solve(picture + 8 * nf.eye(8), picture[0]), nf.Array)
    assert_type(nf.linalg.norm(picture), nf.Array)
    assert_type(nf.linalg.slogdet(picture).sign, nf.Array)
    assert_type(nf.fft.irfft(nf.fft.rfft(picture)), nf.Array)
    assert_type(nf.special.softmax(picture, axis=1), nf.Array)
    assert_type(nf.signal.convolve(picture[0], [1, 2, 1], mode="same"), nf.Array)
    assert_type(nf.image.gaussian_filter(picture, sigma=0.5), nf.Array)
    assert_type(nf.vision.match_template(picture, picture[:2, :2]), nf.Array)
    print(nf.sparse.csr_array(nf.eye(8)) @ picture)
    nf.io.save(folder / "arrays.npz", {"picture": picture})
    print(nf.io.load(folder / "arrays.npz", "picture"))


if __name__ == "__main__":
    arrays()
    transforms()
    with TemporaryDirectory() as name:
        training(Path(name))
        toolboxes(Path(name))
