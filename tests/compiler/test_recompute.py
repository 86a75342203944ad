"""Cheap values that a plan computes again, so that they take no memory at its peak."""

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse._compiler import recompute
from ndfuse._runtime.executable import executable_for
from ndfuse._transforms.compile.segment import segment_for


def loss(xp, weights, x):
    f = xp.nn.functional
    for up, gate, down in zip(*[iter(weights)] * 3, strict=True):
        y = f.layer_norm(x, x.shape[-1:])
        x = x + (f.gelu(y @ up) * (y @ gate)) @ down
    return xp.sin(x).mean()


@pytest.mark.cpu_only
def test_a_training_step_needs_less_memory_and_keeps_its_bits(rng, monkeypatch):
    weights = [rng.standard_normal(shape) / 8 for shape in [(24, 64), (24, 64), (64, 24)] * 4]
    x, tensors = rng.standard_normal((5, 60, 24)), [torch.tensor(w, requires_grad=True) for w in weights]
    want = torch.autograd.grad(loss(torch, tensors, torch.tensor(x)), tensors)
    peaks, results = [], []
    for least in (1 << 60, 0):
        monkeypatch.setattr(recompute, "MIN_PEAK", least)
        monkeypatch.setattr(recompute, "MIN_BYTES", 1 << 12)
        executable_for.cache_clear(), segment_for.cache_clear()
        gradient = nf.compile(nf.grad(lambda weights, x: loss(nf, weights, x)))
        arguments = list(map(nf.asarray, weights)), nf.asarray(x)
        with nf.profile() as profile:
            results.append(list(map(np.asarray, gradient(*arguments))))
        peaks.append(profile.peak_bytes)
    assert peaks[1] < 0.85 * peaks[0]
    for plain, got, wanted in zip(*results, want, strict=True):
        np.testing.assert_array_equal(got, plain)
        np.testing.assert_allclose(got, wanted, 1e-10, 1e-15)
