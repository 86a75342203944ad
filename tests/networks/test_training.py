"""Whole runs of training: one static graph, checkpoints, and the example."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import resumable
from resumable import Training

import ndfuse as nf
from ndfuse import nn, optim

SAMPLE = Path(__file__).parents[1] / "samples" / "checkpoint-1.safetensors"  # of Training(0), after three steps

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def default_settings():
    """As in a new process."""
    with nf.config.override(eager_below=32768):
        yield


def test_training_resumes_bit_for_bit_here_and_in_a_new_process(tmp_path):
    halfway, unbroken, here, there = (tmp_path / f"{name}.safetensors" for name in ("a", "b", "c", "d"))
    training = Training(seed=0)
    training.run(3, halfway)
    training.run(4, unbroken)
    optim.load_checkpoint(halfway, **training.parts())
    training.run(4, here)
    subprocess.run([sys.executable, resumable.__file__, halfway, there], check=True)
    assert halfway.read_bytes() != unbroken.read_bytes() == here.read_bytes() == there.read_bytes()
    assert training.step.traces == 1


def test_first_version_of_the_format_still_loads():
    training = Training(seed=5)
    rest = optim.load_checkpoint(SAMPLE, **training.parts())
    assert (list(rest), rest["notes"]["sizes"], rest["notes"][7].tolist()) == (["notes"], (3, [4, None]), [0, 1])
    assert training.schedule.last_epoch == training.model[1].num_batches_tracked == 3
    state, saved = training.opt.state_dict()["state"][0], nf.io.load(SAMPLE)
    assert state["step"] == 3
    assert state["exp_avg"].tolist() == saved["optimizer.state.0.exp_avg"].tolist()
    assert training.model[0].weight.tolist() == saved["model.0.weight"].tolist()
    assert training.data.state["state"]["counter"] == nf.random.default_rng(0).state["state"]["counter"] + 3 * 24


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
def test_generators_go_on_from_a_checkpoint(tmp_path, stream):
    with nf.config.override(random=stream):
        generators = {"new": nf.random.default_rng(1), "legacy": nf.random.RandomState(2)}
        optimizer = optim.SGD([nf.zeros(1)])
        optim.save_checkpoint(tmp_path / "state.safetensors", optimizer=optimizer, **generators)
        want = [x.random() for x in (nf.random, *generators.values())]
        optim.load_checkpoint(tmp_path / "state.safetensors", optimizer=optimizer, **generators)
        assert [x.random() for x in (nf.random, *generators.values())] == want


def test_failed_load_changes_nothing_and_failed_save_keeps_the_old_file(tmp_path):
    path, model = tmp_path / "state.safetensors", nn.Linear(2, 2)
    optim.save_checkpoint(path, model=nn.Linear(2, 2), optimizer=optim.SGD(model))
    content, weight = path.read_bytes(), model.weight.tolist()
    with pytest.raises(ValueError, match="no state of Adam"):
        optim.load_checkpoint(path, model=model, optimizer=optim.Adam(model))
    with pytest.raises(KeyError, match="no part 'net'; it has model, optimizer"):
        optim.load_checkpoint(path, net=model)
    with pytest.raises(TypeError, match=r"notes\.0 is a set"):
        optim.save_checkpoint(path, model=model, notes=[set()])
    assert (model.weight.tolist(), path.read_bytes(), list(tmp_path.iterdir())) == (weight, content, [path])


@pytest.mark.parametrize(
    ("manifest", "message"),
    [(None, "no checkpoint"), ({"version": 2}, "format version 2"), ({"version": 1, "parts": 3}, "damaged")],
)
def test_other_files_are_refused(tmp_path, manifest, message):
    name = "ndfuse.checkpoint" if manifest else "weight"
    nf.io.save(tmp_path / "other.safetensors", {name: np.frombuffer(json.dumps(manifest).encode(), np.uint8)})
    with pytest.raises(nf.io.FileFormatError, match=message):
        optim.load_checkpoint(tmp_path / "other.safetensors")


def test_compiled_step_sees_a_schedule_that_steps_outside_it():
    x = nf.zeros(2)
    opt = optim.SGD([x], lr=1)
    schedule, step = optim.lr_scheduler.ExponentialLR(opt, 0.5), nf.compile(lambda: opt.step([nf.ones(2)]))
    for _ in range(3):
        step()
        schedule.step()
    assert (x.tolist(), step.traces) == ([-1.75, -1.75], 1)


def test_digits_example_learns_with_one_trace():
    accuracy, traces = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "digits.py"))["main"]()
    assert accuracy >= 0.97
    assert traces == 1
