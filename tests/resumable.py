"""A run of training with state in every place. As a program, it goes on from one checkpoint and writes another."""

import sys

import ndfuse as nf
from ndfuse import nn, optim


class Training:
    def __init__(self, seed):
        nf.random.seed(seed)
        self.model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 1, bias=False))
        self.opt, self.data = optim.AdamW(self.model), nf.random.default_rng(seed)
        self.schedule = optim.lr_scheduler.OneCycleLR(self.opt, 0.1, total_steps=20)
        self.step = nf.compile(self._step, strict=True)

    def _step(self):
        x = self.data.standard_normal((8, 3), dtype=nf.float32)
        grads = nf.grad(lambda model: nn.functional.mse_loss(model(x), x[:, :1]))(self.model)
        optim.clip_grad_norm_(grads, 0.5)
        self.opt.step(grads)
        self.schedule.step()

    def parts(self):
        return {"model": self.model, "optimizer": self.opt, "schedule": self.schedule, "data": self.data}

    def run(self, steps, path):
        for _ in range(steps):
            self.step()
        optim.save_checkpoint(path, **self.parts(), notes={"sizes": (3, [4, None]), 7: nf.arange(2), "name": "small"})


if __name__ == "__main__":
    training = Training(seed=99)
    optim.load_checkpoint(sys.argv[1], **training.parts())
    training.run(4, sys.argv[2])
