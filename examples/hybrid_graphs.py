"""Static and dynamic graphs in one program: a sum, and then a recurrent model trained on sequences of varying length.

python examples/hybrid_graphs.py [folder]    # with a folder, it also draws its static graphs there
"""

import sys
from pathlib import Path

import ndfuse as nf

BATCH, UNITS, DELAY = 32, 16, 2
RATE, MAX_NORM = 0.2, 0.25


def joined_sum():
    """The static graph of a sum, and its result joined to a dynamic one."""
    static = nf.trace(lambda a, b: a + b, 0, 0)
    dynamic = nf.asarray(2) + 4 + (nf.asarray(1) + 3)
    return static, static(3, 5) + dynamic


def cell(state, x, recurrent, entry):
    return nf.tanh(state @ recurrent + x[:, None] * entry)


def sequences(rng, length):
    """A batch of sequences, time first, and what to recall: the value `DELAY` steps before each one's last."""
    xs = rng.uniform(-1, 1, (length, BATCH))
    return xs, xs[-1 - DELAY]


def main(steps=300, folder=None):
    static_sum, total = joined_sum()
    print(f"static 3 + 5, plus dynamic 2 + 4 + (1 + 3): {total}")

    rng = nf.random.default_rng(0)
    weights = [rng.normal(0, 0.2, shape) for shape in ((UNITS, UNITS), UNITS, UNITS)]
    # Static: one step of the model, whose shapes do not depend on the sequence.
    static_cell = nf.trace(cell, nf.zeros((BATCH, UNITS)), nf.zeros(BATCH), *weights[:2])

    def loss(weights, xs, targets):
        recurrent, entry, readout = weights
        state = nf.zeros((BATCH, UNITS))
        for x in xs:  # dynamic: as many steps as this batch has
            state = static_cell(state, x, recurrent, entry)
        return nf.mean((state @ readout - targets) ** 2)

    @nf.compile
    def train(xs, targets):
        value, gradients = nf.value_and_grad(loss)(weights, xs, targets)
        norm = nf.sqrt(sum(nf.sum(gradient**2) for gradient in gradients))
        if norm > MAX_NORM:  # a dynamic decision between two static segments
            gradients = [gradient * (MAX_NORM / norm) for gradient in gradients]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight -= RATE * gradient
        return value

    # Longer than any sequence in training, and run with no decorator.
    unseen = sequences(rng, 20)
    before = float(loss(weights, *unseen))
    for length in rng.integers(4, 8, steps).tolist():
        train(*sequences(rng, length))
    after = float(loss(weights, *unseen))
    print(f"loss on longer sequences: {before:.4f} before {steps} steps, {after:.4f} after; {train.traces} traces")

    if folder is not None:
        for name, graph in (("sum", static_sum), ("cell", static_cell)):
            Path(folder, f"graph-{name}.svg").write_text(graph.to_svg())
    return total, before, after, train.traces


if __name__ == "__main__":
    main(folder=sys.argv[1] if len(sys.argv) > 1 else None)
