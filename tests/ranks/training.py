"""Data-parallel training, on a batch that the ranks share out. Rank 0 prints the losses and the number of traces."""

import json

import numpy as np

import ndfuse as nf
from ndfuse import distributed

STEPS, BATCH = 8, 32

nf.random.seed(distributed.rank())  # so that only the broadcast makes the models equal
model = nf.nn.Sequential(nf.nn.Linear(6, 16), nf.nn.Tanh(), nf.nn.Linear(16, 3))
model.load_state_dict(distributed.broadcast(model.state_dict()))
optimizer = nf.optim.SGD(model, lr=0.3, momentum=0.9)  # unlike Adam, it would show a wrong scale


@nf.compile
def step(x, labels):
    loss, gradients = nf.value_and_grad(lambda model: nf.nn.functional.cross_entropy(model(x), labels))(model)
    optimizer.step(distributed.average_gradients(gradients))
    return distributed.all_reduce(loss, "mean")


batches = np.random.default_rng(0).standard_normal((STEPS, BATCH, 6), np.float32)
own = nf.asarray(batches[:, distributed.rank() :: distributed.size()])
losses = [float(step(x, x[:, :3].argmax(axis=1))) for x in own]
if distributed.rank() == 0:
    print(json.dumps({"size": distributed.size(), "losses": losses, "traces": step.traces}), flush=True)
