"""Loading into live objects: interrupts, tied weights, schedules and the global random stream."""

import itertools
import json
import linecache
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from networks.test_optim import SCHEDULES, course, scheduled
from resumable import Training

import ndfuse as nf
from ndfuse import nn, optim

SOURCE = Path(nf.__file__).parent
LOADERS = tuple(str(SOURCE / name) for name in ("optim", "nn/_loading", "_core/undoing", "random"))


def interrupted_at(line, action):
    """Whether the action got as far as that many lines of the loaders, where it meets a KeyboardInterrupt."""
    lines = itertools.count()

    def count(frame, event, argument):
        # Python reports the line of a `with` again before its exit, where no real interrupt can come.
        is_with = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")
        if event == "line" and not is_with and next(lines) == line:
            raise KeyboardInterrupt
        return count

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.startswith(LOADERS) else None)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def small_run(seed, steps):
    nf.random.seed(seed)
    model = nn.Linear(2, 1)
    opt = optim.SGD(model, lr=0.1, momentum=0.5)
    schedules = optim.lr_scheduler
    schedule = schedules.ChainedScheduler([schedules.CyclicLR(opt, 0.1, 0.5 + seed, 4)])
    for _ in range(steps):
        opt.step([nf.ones_like(x) for x in model.parameters()])
        schedule.step()
    return {"model": model, "optimizer": opt, "schedule": schedule}


def everything(parts):
    states = [part.state_dict() for part in parts.values()], nf.random.get_state(False), np.random.get_state()
    return json.dumps(states, default=lambda x: x.tolist(), sort_keys=True)


@pytest.mark.parametrize(
    ("loader", "stream", "stride"),
    [
        *[(name, "ndfuse", 1) for name in ("model", "schedule")],
        ("optimizer", "ndfuse", 3),
        *[("checkpoint", stream, 13) for stream in ("ndfuse", "numpy")],
    ],
)
def test_a_load_that_is_interrupted_at_any_line_changes_nothing(tmp_path, loader, stream, stride):
    path = tmp_path / "run.safetensors"
    with nf.config.override(eager_below=100, random=stream):
        saved = small_run(0, 2)
        optim.save_checkpoint(path, **saved)
        parts = small_run(1, 0)
        before, state = everything(parts), saved[loader].state_dict() if loader in saved else None

        def load():
            parts[loader].load_state_dict(state) if state else optim.load_checkpoint(path, **parts)

        for line in itertools.count(0, stride):
            if not interrupted_at(line, load):
                break
            assert everything(parts) == before, line
        assert line > 50 and everything(parts) != before


def test_undoing_outlasts_more_interrupts_and_a_part_that_always_fails(tmp_path, any_mode):
    class Stubborn(nn.Linear):
        outcomes = iter([None, KeyboardInterrupt, KeyboardInterrupt, None])

        def load_state_dict(self, state):
            if error := next(self.outcomes):
                raise error
            super().load_state_dict(state)

    class Broken(nn.Linear):
        def load_state_dict(self, state):
            raise MemoryError

    optim.save_checkpoint(tmp_path / "run.safetensors", **{name: nn.Linear(2, 2) for name in "abc"})
    parts = {"a": nn.Linear(2, 2), "b": Stubborn(2, 2), "c": Broken(2, 2)}
    before = everything(parts)
    with pytest.raises(MemoryError):
        optim.load_checkpoint(tmp_path / "run.safetensors", **parts)
    assert everything(parts) == before


class Trainer:
    def __init__(self, optimizer):
        self.optimizer = optimizer

    def state_dict(self):
        return {"optimizers": [self.optimizer.state_dict()]}

    def load_state_dict(self, state):
        self.optimizer.load_state_dict(state["optimizers"][0])


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
@pytest.mark.parametrize("name", ["model", "schedule", "optimizer", "trainer"])
def test_only_loading_an_optimiser_sets_the_global_stream(tmp_path, name, stream):
    with nf.config.override(eager_below=100, random=stream):
        parts = small_run(0, 1)
        parts["trainer"] = Trainer(parts["optimizer"])
        optim.save_checkpoint(tmp_path / "run.safetensors", **parts)
        resumed, _, unchanged, _ = nf.random.rand(), nf.random.seed(7), nf.random.rand(), nf.random.seed(7)
        optim.load_checkpoint(tmp_path / "run.safetensors", **{name: parts[name]})
        assert nf.random.rand() == (resumed if name in ("optimizer", "trainer") else unchanged)


@pytest.mark.parametrize("stream", ["ndfuse", "numpy"])
def test_each_rank_gets_its_own_streams_or_new_ones(tmp_path, monkeypatch, stream):
    path, x = tmp_path / "run.safetensors", nf.zeros(1)

    def on_ranks(ranks, size, action):
        drawn = []
        for rank in ranks:
            monkeypatch.setenv("PMI_RANK", str(rank)), monkeypatch.setenv("PMI_SIZE", str(size))
            nf.random.seed(rank if action is optim.save_checkpoint else 99)
            data = nf.random.default_rng(rank if action is optim.save_checkpoint else 99)
            action(path, optimizer=opt, data=data)
            drawn.append((nf.random.rand(), data.random()))
        return drawn

    with nf.config.override(eager_below=100, random=stream):
        opt = optim.Adam([x])
        own = on_ranks([2, 1, 0], 3, optim.save_checkpoint)[::-1]
        assert [on_ranks(range(size), size, optim.load_checkpoint) for size in (1, 2, 3)] == [own[:1], own[:2], own]
        more = on_ranks(range(5), 5, optim.load_checkpoint)
        assert more[:3] == own and len({drawn for drawn, _ in more}) == 5
        assert more == on_ranks(range(5), 5, optim.load_checkpoint)
        opt.step([x + 1])
        on_ranks([0], 3, optim.save_checkpoint)  # the others' streams are from an earlier step
        alone = on_ranks(range(3), 3, optim.load_checkpoint)
        assert alone[0] == own[0] and len({drawn for drawn, _ in (*alone, *own)}) == 5
    assert list(tmp_path.iterdir()) == [path]


def test_training_resumes_on_numpys_stream_from_a_checkpoint_of_ours(tmp_path):
    path, opt, drawn = tmp_path / "run.safetensors", optim.SGD([nf.zeros(1)]), []
    with nf.config.override(random="ndfuse"):
        optim.save_checkpoint(path, optimizer=opt)
    with nf.config.override(random="numpy"):
        for source in (nf.random, np.random):
            optim.load_checkpoint(path, optimizer=opt)
            drawn.append(source.rand())
    assert drawn[0] == drawn[1]


ORDERS = {
    "make, optimiser, schedule": "mos",
    "make, schedule, optimiser": "mso",
    "optimiser, make, schedule": "oms",
    "no optimiser": "ms",
}
MORE_SCHEDULES = SCHEDULES | {
    "cycle inside": lambda s, opt: s.SequentialLR(opt, [s.ConstantLR(opt, 0.5, 2), s.OneCycleLR(opt, 1, 14)], [2]),
    "plateau": lambda s, opt: s.ReduceLROnPlateau(opt, factor=0.5, patience=1),
}


@pytest.mark.parametrize("method", ["SGD", "Adam"])
@pytest.mark.parametrize("name", MORE_SCHEDULES)
def test_a_schedule_resumes_as_if_unbroken_in_any_order(name, method):
    def stepper(schedule):
        return (lambda: schedule.step(1.0)) if name == "plateau" else schedule.step

    with nf.config.override(eager_below=100):
        opt, schedule = scheduled(optim, MORE_SCHEDULES[name], method)
        course(opt, stepper(schedule), 5)
        states = opt.state_dict(), json.loads(json.dumps(schedule.state_dict()))
        unbroken = course(opt, stepper(schedule), 6)
        for order in ORDERS.values():
            opt, _ = scheduled(optim, lambda *_: None, method)
            for action in order:
                if action == "m":
                    schedule = MORE_SCHEDULES[name](optim.lr_scheduler, opt)
                else:
                    (opt, schedule)[action == "s"].load_state_dict(states[action == "s"])
            assert course(opt, stepper(schedule), 6) == unbroken, order


@pytest.mark.filterwarnings("ignore:Detected call")
def test_schedules_inside_another_take_the_saved_arguments_as_in_pytorch():
    def resumed(library):
        def build(gamma):
            return lambda s, opt: s.SequentialLR(opt, [s.ConstantLR(opt, gamma, 2), s.ExponentialLR(opt, gamma)], [2])

        (opt, schedule), (new_opt, new) = (scheduled(library, build(gamma)) for gamma in (0.5, 0.9))
        course(opt, schedule.step, 3)
        new_opt.load_state_dict(opt.state_dict()), new.load_state_dict(schedule.state_dict())
        return course(new_opt, new.step, 3)

    with nf.config.override(eager_below=100):
        np.testing.assert_allclose(resumed(optim), resumed(torch.optim), rtol=1e-12)


def test_a_schedule_from_the_first_checkpoints_sets_the_rate():
    path, whole, part = Path(__file__).parents[1] / "samples" / "checkpoint-1.safetensors", Training(1), Training(1)
    first = float(part.opt.lr)
    optim.load_checkpoint(path, optimizer=whole.opt), optim.load_checkpoint(path, schedule=part.schedule)
    assert part.opt.param_groups[0].options() == whole.opt.param_groups[0].options() and part.opt.lr != first


def test_a_schedule_refuses_the_rates_of_other_groups():
    _, schedule = scheduled(optim, SCHEDULES["step"])
    other = optim.lr_scheduler.StepLR(optim.SGD([nf.zeros(1)]), 7)
    with pytest.raises(ValueError, match="of 2 parameter groups, but this StepLR has 1"):
        other.load_state_dict(schedule.state_dict())
    assert other.step_size == 7


def tied_layers():
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(3)))
    model[2].weight = model[0].weight
    model.register_buffer("turned", model[1].weight.T)
    return model


@pytest.mark.parametrize("names", [["0"], ["2"], ["0", "2"]])
def test_tied_weights_load_from_any_of_their_names(any_mode, names):
    model, values = tied_layers(), np.array([[1, np.nan], [3, 4]], np.float32)
    state = {f"{name}.weight": values.copy() for name in names} | {"1.weight": 2 * values}
    assert model.load_state_dict(state) == ([], [])
    np.testing.assert_array_equal([model[0].weight, model[2].weight, model.turned], [values, values, 2 * values.T])
    assert model.load_state_dict({"turned": values}, strict=False).missing_keys == ["0.weight", "2.weight"]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("name", ["2.weight", "turned"])
def test_different_values_for_tied_weights_are_refused(any_mode, name, strict):
    model = tied_layers()
    before, state = everything({"": model}), dict.fromkeys(model.state_dict(), np.ones((2, 2)))
    with pytest.raises(ValueError, match=r"is tied to .*their values differ"):
        model.load_state_dict(state | {name: np.eye(2)}, strict)
    assert everything({"": model}) == before


@pytest.mark.parametrize("name", ["linear", "polynomial", "cosine"])
def test_a_schedules_unused_branches_raise_no_floating_point_error(name):
    with nf.config.override(eager_below=100), nf.errstate(all="raise"):
        opt, schedule = scheduled(optim, SCHEDULES[name], "SGD")
        assert np.isfinite(course(opt, schedule.step, 13)).all()
