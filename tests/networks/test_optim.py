"""Optimisers, schedules and clipping, against PyTorch's."""

import copy
import math

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse import nn, optim

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*lr_scheduler.step.*:UserWarning")

SHAPES = [(3, 5), (5,), ()]
METHODS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.2}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.7, 0.5), "eps": 0.01, "weight_decay": 0.2, "amsgrad": True}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 0.3, "weight_decay": 0.1}),
]


def close(ours, theirs, rtol=1e-11):
    for x, y in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.asarray(x), y.detach().numpy(), rtol=rtol, strict=True)


def twins(rng, dtype="float64"):
    values = [rng.normal(size=shape).astype(dtype) for shape in SHAPES]
    return [nf.array(x) for x in values], [torch.tensor(x, requires_grad=True) for x in values]


def step_both(rng, step, theirs, skipped=None):
    tensors = [x for group in theirs.param_groups for x in group["params"]]
    grads = [
        None if k == skipped else rng.normal(size=x.shape).astype(x.detach().numpy().dtype)
        for k, x in enumerate(tensors)
    ]
    for x, gradient in zip(tensors, grads, strict=True):
        x.grad = None if gradient is None else torch.tensor(gradient)
    theirs.step()
    step([None if x is None else nf.array(x) for x in grads])


@pytest.mark.parametrize(("name", "options"), METHODS)
def test_method_follows_pytorch_also_where_a_gradient_is_missing(rng, name, options):
    arrays, tensors = twins(rng)
    ours, theirs = getattr(optim, name)(arrays, **options), getattr(torch.optim, name)(tensors, **options)
    with nf.config.override(eager_below=100):
        for skipped in (1, None, None, 0, None):
            step_both(rng, ours.step, theirs, skipped)
    close(arrays, tensors)


@pytest.mark.parametrize(("name", "options"), METHODS[1::3])
def test_compiled_step_goes_on_from_pytorchs_state_and_sees_new_rates(rng, name, options):
    arrays, tensors = twins(rng, "float32")
    ours, theirs = getattr(optim, name)(arrays, **options), getattr(torch.optim, name)(tensors, **options)
    step = nf.compile(ours.step, strict=True)
    step_both(rng, step, theirs)
    step_both(rng, lambda grads: None, theirs)
    ours.load_state_dict(theirs.state_dict())
    for x, tensor in zip(arrays, tensors, strict=True):
        x[...] = tensor.detach().numpy()
    for rate in (0.05, 0.02, 0.03):
        ours.lr = theirs.param_groups[0]["lr"] = rate
        step_both(rng, step, theirs)
    close(arrays, tensors, rtol=1e-5)
    assert step.traces == 1


def test_groups_keep_their_own_options_which_may_change(any_mode, rng):
    def build(library, parameters):
        made = library.SGD([{"params": parameters[:1], "lr": 0.5}, {"params": parameters[1:2]}], lr=0.1, momentum=0.5)
        made.add_param_group({"params": parameters[2], "momentum": 0})
        return made

    arrays, tensors = twins(rng)
    ours, theirs = build(optim, arrays), build(torch.optim, tensors)
    for turn in range(4):
        step_both(rng, ours.step, theirs)
        for made in (ours, theirs):
            made.param_groups[1]["lr"] *= 0.5
            made.param_groups[2]["momentum"] = 0.25 * turn
    close(arrays, tensors)
    assert f"{ours.param_groups[1]['lr']:.5f}" == "0.00625"


def square_layers():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))


@pytest.mark.parametrize(
    ("choose", "trained"),
    [
        (lambda model: model, "012"),
        (lambda model: model.parameters(), "012"),
        (lambda model: [*model[2].parameters(), *model[0].parameters()], "02"),
        (lambda model: [{"params": model[1]}, {"params": model[0].parameters()}], "01"),
        (lambda model: dict(model.named_parameters()), "012"),
        (lambda model: model.requires_grad_(False, names=["1.weight", "1.bias"]), "02"),
    ],
)
def test_gradient_of_a_model_finds_the_parameters_however_they_were_given(choose, trained):
    with nf.config.override(eager_below=100):
        model = square_layers()
        opt, before = optim.SGD(choose(model), lr=1, weight_decay=1), model.state_dict()
        before = {name: np.array(x) for name, x in before.items()}
        grads = nf.grad(lambda m: m(nf.ones(2, nf.float32)).sum())(model)
        opt.step(grads)
    for name, x in model.named_parameters():
        want = -np.asarray(grads.get_parameter(name)) if name[0] in trained else before[name]
        np.testing.assert_allclose(np.asarray(x), want, atol=1e-6)


def test_tree_of_arrays_descends_and_half_precision_keeps_its_dtype():
    tree = {"w": nf.full(3, 2, nf.float16), "rest": (nf.array(-1.0),)}
    opt = optim.Adam(tree, lr=0.5)
    opt.step(nf.grad(lambda p: 1e-4 * p["w"].sum() + p["rest"][0] ** 2)(tree))
    assert (tree["w"].dtype, tree["w"].tolist()) == (nf.float16, [1.5] * 3)
    assert float(tree["rest"][0]) == pytest.approx(-0.5)


def test_copied_optimiser_trains_its_copy_of_the_model_with_clipped_scalar_gradients(any_mode):
    original = nn.Module()
    original.scale = nn.Parameter(3.0)
    model, opt = copy.deepcopy((original, optim.SGD(original.parameters(), lr=0.5)))

    @nf.compile
    def step():
        grads = nf.grad(lambda m: m.scale**2)(model)
        optim.clip_grad_value_(grads, 4)
        opt.step(grads)

    step()
    assert model.scale == 1
    step()
    assert (model.scale, original.scale, step.traces) == (0, 3, 1)


@pytest.mark.cpu_only
def test_compiled_step_is_one_kernel_for_each_parameter_and_one_for_all_the_counts():
    arrays = [nf.ones((200, 200 + k), nf.float32) for k in range(3)]
    grads, step = [x * 2 for x in arrays], nf.compile(optim.AdamW(arrays).step)
    step(grads)
    step(grads)
    with nf.profile() as profile:
        step(grads)
    large = [line for line in str(profile).splitlines() if "over [200, " in line or "over [40" in line]
    assert (len(large), profile.launches) == (3, 4)
    assert not any("power" in line for line in large)
    assert profile.peak_bytes < arrays[0].nbytes


@pytest.mark.parametrize("form", [lambda grads: grads, lambda grads: list(grads.parameters())])
def test_a_weight_that_one_of_its_owners_froze_does_not_decay(form):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    model[0].requires_grad_(False)
    before = [x.copy() for x in model.parameters()]
    opt = optim.SGD(model.parameters(), 0.1, weight_decay=0.5)
    opt.step(form(nf.grad(lambda model: model[1].bias.sum())(model)))
    assert [bool(nf.all(x == old)) for x, old in zip(model.parameters(), before, strict=True)] == [True, True, False]


def step_after_replacing_a_weight(model):
    opt = optim.SGD(model)
    model[0].weight = nn.Parameter(model[0].weight)
    opt.step(nf.grad(lambda model: model[0].weight.sum())(model))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda m: optim.Adam(m).step({"weight": 1.0}), TypeError, "Adam.step: the gradients must have the param"),
        (lambda m: optim.Adam(m).step(nn.Linear(2, 2)), TypeError, "structure"),
        (lambda m: optim.Adam(m).step(m), TypeError, "the parameters themselves"),
        (lambda m: optim.SGD([m[0].bias]).step([nf.ones(3)]), ValueError, r"shape \(2,\), but its gradient has \(3,\)"),
        (step_after_replacing_a_weight, ValueError, "a Linear's weight was replaced"),
        (lambda m: optim.SGD([np.ones(2)]), TypeError, "must be ndfuse's arrays"),
        (lambda m: optim.SGD([nf.arange(2)]), TypeError, "real floating point"),
        (lambda m: optim.SGD([]), ValueError, "no parameters"),
        (lambda m: optim.SGD([m, m[0].bias]), ValueError, "twice"),
        (lambda m: optim.SGD(m, nesterov=True), ValueError, "needs a momentum"),
        (lambda m: optim.Adam(m, lr=-1), ValueError, "lr must be 0 or more"),
        (lambda m: optim.Adam(m, betas=(0.9, 1)), ValueError, "betas"),
        (lambda m: optim.Adam(m).step(m.double()), ValueError, "moved or cast"),
        (lambda m: optim.Adam(m).load_state_dict(optim.SGD(m).state_dict()), ValueError, "no state of Adam"),
        (lambda m: optim.Adam(m).load_state_dict(optim.Adam(m[0]).state_dict()), ValueError, r"\[2\] parameters"),
        (lambda m: optim.clip_grad_norm_(m.parameters(), 1), TypeError, "pass their gradients"),
        (
            lambda m: optim.clip_grad_norm_([nf.array(math.inf)], 1, error_if_nonfinite=True),
            RuntimeError,
            "norm is inf",
        ),
        (lambda m: optim.lr_scheduler.StepLR(m, 2), TypeError, "expected an optimiser"),
        (lambda m: optim.lr_scheduler.OneCycleLR(optim.Adam(m), 1), ValueError, "total_steps"),
        (lambda m: optim.lr_scheduler.OneCycleLR(optim.Adagrad(m), 1, 9), ValueError, "cycle_momentum"),
        (lambda m: optim.lr_scheduler.LambdaLR(optim.Adam(m), [abs, abs]), ValueError, "each of the 1 groups"),
    ],
)
def test_mistake_is_named(mistake, error, message):
    with nf.config.override(eager_below=100), pytest.raises(error, match=message) as caught:
        mistake(square_layers())
    assert isinstance(caught.value, nf.Error)


SCHEDULES = {
    "step": lambda s, opt, **k: s.StepLR(opt, 3, 0.5, **k),
    "milestones": lambda s, opt, **k: s.MultiStepLR(opt, [7, 2, 2, 0], 0.5, **k),
    "exponential": lambda s, opt, **k: s.ExponentialLR(opt, 0.9, **k),
    "constant": lambda s, opt, **k: s.ConstantLR(opt, 0.25, 4, **k),
    "linear": lambda s, opt, **k: s.LinearLR(opt, 1.0, 0.0, 9, **k),
    "polynomial": lambda s, opt, **k: s.PolynomialLR(opt, 9, 1.5, **k),
    "cosine": lambda s, opt, **k: s.CosineAnnealingLR(opt, 5, 0.01, **k),
    "restarts": lambda s, opt: s.CosineAnnealingWarmRestarts(opt, 4, eta_min=0.01),
    "longer restarts": lambda s, opt: s.CosineAnnealingWarmRestarts(opt, 1, 3),
    "cyclic": lambda s, opt, **k: s.CyclicLR(opt, 0.1, [0.5, 1.0], 2, 3, "triangular2", **k),
    "shrinking cycles": lambda s, opt: s.CyclicLR(opt, 0.1, 0.5, 3, mode="exp_range", gamma=0.9),
    "one cycle": lambda s, opt, **k: s.OneCycleLR(opt, [0.5, 1.0], 17, **k),
    "three phases": lambda s, opt: s.OneCycleLR(opt, 1, None, 6, 3, anneal_strategy="linear", three_phase=True),
    "lambda": lambda s, opt, **k: s.LambdaLR(opt, [lambda n: n / 4 if n < 4 else math.sqrt(4 / n), math.cos], **k),
    "multiplied": lambda s, opt, **k: s.MultiplicativeLR(opt, lambda n: 1 - 0.5 / n, **k),
    "chained": lambda s, opt: s.ChainedScheduler([s.ConstantLR(opt, 0.1, 2), s.ExponentialLR(opt, 0.9)]),
    "sequential": lambda s, opt: s.SequentialLR(
        opt,
        [s.LinearLR(opt, 0.1, 1, 3), s.LambdaLR(opt, [1, 0.9, 0.8, 0.5].__getitem__), s.CosineAnnealingLR(opt, 9)],
        [3, 7],
    ),
}


def scheduled(library, build, method="Adam"):
    first, second = (nf.ones(1) if library is optim else torch.ones(1) for _ in range(2))
    opt = getattr(library, method)([{"params": [first]}, {"params": [second], "lr": 0.3}], lr=0.1)
    return opt, build(library.lr_scheduler, opt)


def course(opt, step, turns):
    """The rates and momenta before each of some steps."""
    rows = []
    for _ in range(turns):
        rows.append([float(x) for g in opt.param_groups for x in (g["lr"], *g.get("betas", ()), g.get("momentum", 0))])
        step()
    return rows


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule_follows_pytorch_and_goes_on_from_its_state(name):
    with nf.config.override(eager_below=100):
        (opt, ours), (their_opt, theirs) = (scheduled(x, SCHEDULES[name], "SGD") for x in (optim, torch.optim))
        got = course(opt, ours.step, 5)
        new_opt, resumed = scheduled(optim, SCHEDULES[name], "SGD")
        new_opt.load_state_dict(opt.state_dict())
        resumed.load_state_dict(ours.state_dict())
        got += course(new_opt, resumed.step, 11)
    np.testing.assert_allclose(got, course(their_opt, theirs.step, 16), rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("name", [name for name, build in SCHEDULES.items() if "k" in build.__code__.co_varnames])
def test_last_epoch_resumes_as_in_pytorch(name):
    def resumed(library):
        opt, schedule = scheduled(library, SCHEDULES[name])
        course(opt, schedule.step, 5)
        return course(opt, SCHEDULES[name](library.lr_scheduler, opt, last_epoch=5).step, 4)

    with nf.config.override(eager_below=100):
        np.testing.assert_allclose(resumed(optim), resumed(torch.optim), rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("name", ["step", "one cycle", "lambda", "sequential"])
def test_compiled_schedule_is_traced_once(name):
    (opt, ours), (their_opt, theirs) = (scheduled(x, SCHEDULES[name]) for x in (optim, torch.optim))
    step = nf.compile(ours.step, strict=True)
    np.testing.assert_allclose(course(opt, step, 12), course(their_opt, theirs.step, 12), rtol=1e-11, atol=1e-15)
    assert (step.traces, ours.last_epoch) == (1, 12)


@pytest.mark.parametrize(
    "options",
    [{"patience": 1, "cooldown": 2, "min_lr": [0.002, 0]}, {"mode": "max", "patience": 0, "threshold_mode": "abs"}],
)
def test_plateau_follows_pytorch(rng, options):
    (opt, ours), (their_opt, theirs) = (
        scheduled(x, lambda s, opt: s.ReduceLROnPlateau(opt, threshold=0.1, **options)) for x in (optim, torch.optim)
    )
    step = nf.compile(ours.step, strict=True)
    for metric in [5, 4, 3.9, math.nan, *rng.uniform(2, 6, 16)]:
        step(nf.array(metric, nf.float64))
        theirs.step(metric)
        assert ours.get_last_lr() == [group["lr"] for group in their_opt.param_groups]
    assert (step.traces, opt.lr < 0.1) == (1, True)


@pytest.mark.parametrize(("limit", "order"), [(1.0, 2), (100.0, 2), (0.5, "inf"), (2.0, 1)])
def test_clipping_follows_pytorch(rng, limit, order):
    arrays, tensors = twins(rng)
    for x in tensors:
        x.grad = x.detach().clone()
    close([optim.clip_grad_norm_(arrays, limit, order)], [torch.nn.utils.clip_grad_norm_(tensors, limit, order)])
    close(arrays, [x.grad for x in tensors])
    nn.utils.clip_grad_value_(arrays, 0.2)
    torch.nn.utils.clip_grad_value_(tensors, 0.2)
    close(arrays, [x.grad for x in tensors])
