"""What comparing layers with PyTorch's does not show: draws, higher derivatives, hard data, kernels and errors."""

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse import nn
from ndfuse.nn import functional as F


def zeros(*shape):
    return nf.zeros(shape, nf.float32)


def assert_same_distribution(got, want):
    levels = np.linspace(0.02, 0.98, 25)
    got, want = np.asarray(got), want.detach().numpy()
    np.testing.assert_allclose(np.quantile(got, levels), np.quantile(want, levels), atol=0.12 * want.std())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Linear", (7, 9000)),
        ("Bilinear", (2, 5, 9000)),
        ("Conv2d", (6, 9000, (2, 3), 1, 0, 1, 3)),
        ("ConvTranspose1d", (2, 9000, 3)),
        ("Embedding", (9000, 3)),
    ],
)
def test_layers_start_from_pytorchs_distributions(name, arguments):
    nf.random.seed(0)
    torch.manual_seed(0)
    ours, theirs = getattr(nn, name)(*arguments), getattr(torch.nn, name)(*arguments)
    for got, want in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert got.dtype == nf.float32
        assert_same_distribution(got, want)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("trunc_normal_", (1, 2, -1, 6)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (0.5,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
        ("orthogonal_", (3,)),
    ],
)
def test_initializers_draw_as_pytorchs(name, arguments):
    torch.manual_seed(0)
    got = getattr(nn.init, name)(zeros(60, 100, 4), *arguments, generator=nf.random.default_rng(0))
    assert_same_distribution(got, getattr(torch.nn.init, name)(torch.empty(60, 100, 4), *arguments))
    if name == "orthogonal_":
        rows = np.reshape(np.asarray(got), (60, -1))
        np.testing.assert_allclose(rows @ rows.T, 9 * np.eye(60), atol=1e-4)


def test_dropout_draws_anew_on_each_compiled_call_and_differentiates_its_own_mask():
    nf.random.seed(0)
    layer, x = nn.Dropout(0.25), nf.ones(4000, nf.float32)
    step = nf.compile(lambda x: nf.grad(lambda x: (nf.sum(y := layer(x)), y), has_aux=True)(x))
    (slopes, first), (_, second), (_, third) = ([*map(np.asarray, step(x))] for _ in range(3))
    np.testing.assert_array_equal(slopes, first)
    assert set(first) == {0, np.float32(4 / 3)}
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.03)
    assert np.mean(second != third) == pytest.approx(2 * 0.25 * 0.75, abs=0.03)
    assert step.traces == 1
    assert not nf.any(F.dropout(x, 1.0))
    assert layer.eval()(x) is x


@pytest.mark.parametrize(("name", "shape"), [("Dropout1d", (200, 4)), ("Dropout2d", (10, 20, 2, 2))])
def test_channels_are_dropped_whole(name, shape):
    nf.random.seed(0)
    channels = np.reshape(np.asarray(getattr(nn, name)()(nf.ones(shape))), (200, 4))
    assert {tuple(channel) for channel in channels} == {(0,) * 4, (2,) * 4}


def test_second_and_forward_derivatives_agree_with_pytorch(rng):
    def program(F, x, labels):
        x = F.max_pool1d(F.relu(F.batch_norm(x, None, None, training=True)), 2)
        return F.cross_entropy(F.layer_norm(x, (3,)), labels)

    x, direction, labels = rng.standard_normal((3, 2, 6)), rng.standard_normal((3, 2, 6)), rng.integers(0, 2, (3, 3))
    _, want = torch.autograd.functional.hvp(
        lambda x: program(torch.nn.functional, x, torch.tensor(labels)), torch.tensor(x), torch.tensor(direction)
    )
    _, got = nf.jvp(nf.grad(lambda x: program(F, x, labels)), (x,), (direction,))
    np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-8)


def test_batch_norm_keeps_its_digits_far_from_zero(rng):
    x = (1e4 + rng.standard_normal((64, 3, 50))).astype(np.float32)
    x[0, 0, 0] = 0
    wide = x.astype(np.float64)
    want = (wide - wide.mean((0, 2), keepdims=True)) / np.sqrt(wide.var((0, 2), keepdims=True) + 1e-5)
    np.testing.assert_allclose(nn.BatchNorm1d(3)(x), want, rtol=1e-5, atol=1e-5)


def test_half_precision_is_kept_but_not_worked_in(any_mode):
    x = np.array([[300, -300, 100, 0]], np.float16)  # the squares overflow it
    got = F.gelu(F.layer_norm(x, 4))
    assert got.dtype == nf.float16
    np.testing.assert_allclose(got, F.gelu(F.layer_norm(x.astype(np.float32), 4)), atol=2e-3)


def test_nan_passes_through_relu_and_max_pool():
    peaks, places = F.max_pool1d(F.relu(np.array([[1, np.nan, 3, -2]])), 2, return_indices=True)
    np.testing.assert_array_equal(peaks, [[np.nan, 3]])
    assert places.tolist() == [[1, 2]]


def test_layers_keep_channels_last_in_memory():
    def layers(x):
        for layer in (
            nn.ReflectionPad2d(1),
            nn.BatchNorm2d(4),
            nn.GroupNorm(2, 4),
            nn.ReLU(),
            nn.MaxPool2d(3, 1, 1),
            nn.AvgPool2d(2),
            nn.Upsample(scale_factor=2),
            nn.Upsample(7, mode="bilinear"),
            nn.AdaptiveMaxPool2d(3),
            nn.LocalResponseNorm(3),
            nn.Dropout(),
        ):
            x = layer(x)
            assert x.strides[1] == x.itemsize, layer
        return x

    nf.trace(lambda x: layers(nf.moveaxis(x, -1, 1)), zeros(2, 6, 6, 4))


@pytest.mark.cpu_only
def test_max_pool_differentiates_in_elementwise_kernels(rng):
    x = nf.asarray(rng.standard_normal((8, 16, 16, 16), np.float32))
    gradient = nf.grad(lambda x: nf.sum(F.max_pool2d(nf.moveaxis(x, -1, 1), 2)))
    assert "scatter" not in str(nf.trace(gradient, x))
    slopes = gradient(x)
    with nf.profile() as profile:
        nf.eval(slopes)
    assert profile.launches <= 3
    assert nf.sum(slopes) == x.size // 4


def test_locally_connected_is_a_convolution_with_other_filters_at_each_place(rng):
    layer, x = nn.LocallyConnected2d(2, 3, (5, 4), (3, 2), stride=(2, 1), padding=1), rng.standard_normal((2, 2, 5, 4))
    weight, bias = (torch.tensor(np.array(parameter, float)) for parameter in layer.parameters())
    got = np.asarray(layer(x))
    assert got.shape == (2, 3, 3, 5)
    for i, j in np.ndindex(3, 5):
        want = torch.nn.functional.conv2d(torch.tensor(x), weight[i, j], bias[:, i, j], (2, 1), 1)
        np.testing.assert_allclose(got[..., i, j], want[..., i, j], atol=1e-12)
    assert nn.LocallyConnected1d(2, 3, 5, 2)(zeros(2, 5)).shape == (3, 4)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "program",
    [
        lambda F, x: F.interpolate(x, (3, 11), mode="bilinear", antialias=True),
        lambda F, x: F.interpolate(x, scale_factor=0.4, mode="bicubic", antialias=True),
        lambda F, x: F.normalize(x * (x > 1), dim=-1),
        lambda F, x: F.normalize(x, 1.5, (1, 2)),
        lambda F, x: F.normalize(x, np.inf),
        lambda F, x: F.pad(x, (1, -2, 0, 0, 2, 0), value=3),
        lambda F, x: F.pad(x, (-2, 3, 2, -2), "circular"),
        lambda F, x: F.interpolate(x, scale_factor=(1.1, 2), mode="bilinear"),
        lambda F, x: F.one_hot(x.argmax(1)),
    ],
)
def test_functions_with_no_layer_agree_with_pytorch(program, rng):
    x = rng.standard_normal((2, 3, 8, 7))
    with nf.config.override(eager_below=16_384):
        got, want = program(F, nf.asarray(x)), program(torch.nn.functional, torch.tensor(x)).numpy()
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, atol=1e-12)


def test_one_hot_and_sequence_mask_take_their_values():
    hot = F.one_hot([2, 0], 3, on_value=5, off_value=-1, dtype=nf.float32)
    assert (hot.tolist(), hot.dtype) == ([[-1, -1, 5], [5, -1, -1]], nf.float32)
    assert F.sequence_mask(nf.ones((2, 2, 1)), [1, 2], -1).tolist() == [[[1], [-1]], [[1], [1]]]


def test_a_transposed_convolution_takes_an_output_size():
    layer = nn.ConvTranspose2d(1, 1, 3, stride=2, padding=1)
    assert layer(zeros(1, 1, 4, 4), output_size=(1, 1, 8, 7)).shape == (1, 1, 8, 7)
    with pytest.raises(ValueError, match=r"output_size \(9, 7\) must be \(7, 7\)"):
        layer(zeros(1, 1, 4, 4), output_size=(9, 7))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Linear(3, 2)(zeros(5, 4)), ValueError, r"linear: the input \(5, 4\) and the weight \(2, 3\)"),
        (lambda: nn.Conv2d(3, 2, 3)(zeros(1, 8, 8, 3)), ValueError, "needs 3 channels, but the input has 8"),
        (lambda: nn.Conv2d(3, 2, 3)(zeros(3, 2, 8)), ValueError, r"conv2d: the window spans \(3, 3\)"),
        (lambda: nn.Conv2d(3, 2, 3)(zeros(8, 8)), ValueError, "2 spatial axes"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "does not divide"),
        (lambda: nn.Conv1d(3, 4, 3, 2, "same"), ValueError, "needs a stride of 1"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), ValueError, "Conv2d: kernel_size"),
        (lambda: F.max_pool1d(zeros(1, 8), 2, padding=2), ValueError, "at most half"),
        (lambda: nn.BatchNorm1d(3)(zeros(1, 3)), ValueError, "more than one value per channel"),
        (lambda: nn.BatchNorm2d(3)(zeros(3, 4, 4)), ValueError, "BatchNorm2d: the input needs 4 axes"),
        (lambda: nn.BatchNorm1d(3)(zeros(2, 1)), ValueError, r"weight must have the shape \(1,\), not \(3,\)"),
        (lambda: nn.LayerNorm(3)(zeros(3, 1)), ValueError, "does not end in"),
        (lambda: nn.Embedding(3, 2)([0, -1]), IndexError, "the value -1 of the input is out of range"),
        (lambda: F.cross_entropy(zeros(2, 3), [0, 3]), IndexError, "the value 3 of the target .* from 0 to 2"),
        (lambda: F.cross_entropy(zeros(2, 3), [0.0, 1.0]), TypeError, "must hold integers"),
        (lambda: F.cross_entropy(zeros(2, 3), [[0], [1]]), ValueError, r"must have the shape \(2,\)"),
        (lambda: F.one_hot([0, 3], 3), IndexError, "one_hot"),
        (lambda: F.mse_loss(zeros(4, 1), zeros(4)), ValueError, r"the target has \(4,\)"),
        (lambda: F.mse_loss(zeros(4), zeros(4), reduction="max"), ValueError, "reduction must be one of"),
        (lambda: F.binary_cross_entropy([1.5], [1]), ValueError, "with_logits"),
        (lambda: F.pad(zeros(1, 3), (3, 0), "reflect"), ValueError, "too wide"),
        (lambda: F.interpolate(zeros(1, 3, 4), 8, mode="bilinear"), ValueError, "2 spatial axes"),
        (lambda: F.interpolate(zeros(1, 3, 4)), ValueError, "either size"),
        (lambda: F.softmax([1, 2], 0), TypeError, "floating point"),
        (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1"),
        (lambda: nn.Parameter([1, 2]), TypeError, "use a buffer"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
