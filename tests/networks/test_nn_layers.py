"""Each layer and loss has PyTorch's state, values and gradients."""

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's advice on its own arguments

TOLERANCE = {"float32": 2e-5, "float64": 1e-11}
LINE, IMAGE, VOLUME, ROWS = (2, 4, 9), (2, 4, 7, 6), (2, 2, 5, 4, 6), (6, 5)
KINKS = np.array([-800, -30, -6, -3, -1, -0.5, -0.2, -0.0, 0, 0.3, 0.5, 1, 3, 6, 19, 21, 800])
TIES = np.random.default_rng(0).integers(0, 2, IMAGE).astype(float)
LABELS, SIGNS = np.array([0, 4, 2, 2, 1, 3]), np.array([1.0, -1, -1, 1, 1, -1])
SHARES = np.random.default_rng(1).dirichlet(np.ones(5), 6)
WEIGHTS = np.array([0.5, 2, 1, 0.25, 3])


class Case:
    """A layer with its arguments, called `on` arrays, or on normal draws of some shapes."""

    def __init__(self, name, *args, on, **kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs
        self.inputs = on if isinstance(on, list) else [on]

    def build(self, library, convert):
        kwargs = {key: convert(x) if isinstance(x, np.ndarray) else x for key, x in self.kwargs.items()}
        return getattr(library, self.name)(*self.args, **kwargs)

    def __str__(self):
        return "-".join([self.name, *map(str, self.args), *self.kwargs]).replace(" ", "")


ACTIVATIONS = (
    "ReLU ReLU6 LeakyReLU PReLU Hardtanh ELU CELU SELU Sigmoid Tanh GELU SiLU Softplus LogSigmoid Mish "
    "Hardswish Softsign Tanhshrink Hardshrink Softshrink Identity"
)

# These run in float32, on an input with its channels last in memory.
FLOAT32_CASES = [
    Case("Linear", 9, 3, on=LINE),
    Case("Embedding", 5, 3, padding_idx=-3, on=LABELS.reshape(2, 3)),
    Case("Conv2d", 4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2, on=IMAGE),
    Case("ConvTranspose2d", 4, 6, 3, stride=2, padding=1, output_padding=(1, 0), groups=2, on=IMAGE),
    Case("MaxPool2d", 2, on=TIES),
    Case("MaxPool2d", 3, 2, 1, ceil_mode=True, return_indices=True, on=TIES),
    Case("AvgPool2d", 3, 2, 1, ceil_mode=True, count_include_pad=False, on=IMAGE),
    Case("AdaptiveAvgPool2d", (3, 4), on=IMAGE),
    Case("Upsample", scale_factor=2, on=IMAGE),
    Case("Upsample", (9, 4), mode="bilinear", on=IMAGE),
    Case("ReflectionPad2d", (2, 1, 0, 3), on=IMAGE),
    Case("BatchNorm2d", 4, on=IMAGE),
    Case("GroupNorm", 2, 4, on=IMAGE),
    Case("LayerNorm", 9, on=LINE),
    Case("Softmax", 1, on=IMAGE),
    Case("ReLU", inplace=True, on=KINKS),
    Case("GELU", "tanh", on=KINKS),
    Case("CrossEntropyLoss", on=[ROWS, LABELS]),
    Case("CrossEntropyLoss", weight=WEIGHTS, ignore_index=2, label_smoothing=0.2, on=[ROWS, LABELS]),
    Case("BCEWithLogitsLoss", weight=WEIGHTS, pos_weight=WEIGHTS[::-1], on=[ROWS, SHARES]),
]
FLOAT64_CASES = [
    *(Case(name, on=KINKS) for name in ACTIVATIONS.split()),
    Case("Threshold", 0.5, -2, on=KINKS),
    Case("ELU", 0.3, on=KINKS),
    Case("CELU", 2.0, on=KINKS),
    Case("Softplus", 2.0, 5.0, on=KINKS),
    Case("PReLU", 4, on=IMAGE),
    Case("GLU", 1, on=LINE),
    Case("Softmax", on=LINE),
    Case("Softmin", -1, on=LINE),
    Case("LogSoftmax", 0, on=KINKS),
    Case("Linear", 5, 2, bias=False, on=(5,)),
    Case("Linear", 5, 2, on=(0, 5)),
    Case("Bilinear", 9, 3, 2, on=[LINE, (2, 4, 3)]),
    Case("Conv1d", 4, 3, 4, padding="same", dilation=3, on=LINE),
    Case("Conv1d", 4, 3, 4, padding="same", padding_mode="circular", on=LINE[1:]),
    Case("Conv2d", 4, 4, 3, padding=(1, 2), padding_mode="reflect", groups=4, bias=False, on=IMAGE),
    Case("Conv2d", 4, 2, 2, padding="valid", on=IMAGE[1:]),
    Case("Conv3d", 2, 3, (2, 3, 1), stride=2, padding=1, padding_mode="replicate", on=VOLUME),
    Case("ConvTranspose1d", 4, 3, 3, padding=4, output_padding=1, dilation=2, on=LINE[1:]),
    Case("ConvTranspose3d", 2, 3, 2, stride=(1, 2, 3), on=VOLUME),
    Case("MaxPool1d", 3, 1, 1, 2, return_indices=True, on=LINE[1:]),
    Case("MaxPool1d", 2, 3, 1, ceil_mode=True, on=LINE),
    Case("MaxPool2d", (7, 6), return_indices=True, on=TIES),
    Case("MaxPool2d", 3, 1, 1, return_indices=True, on=np.full((1, 3, 3), -np.inf)),
    Case("MaxPool3d", (2, 3, 2), (2, 1, 3), return_indices=True, on=VOLUME),
    Case("AvgPool1d", 4, 3, 2, ceil_mode=True, on=LINE),
    Case("AvgPool2d", 2, divisor_override=3, on=IMAGE[1:]),
    Case("AvgPool3d", 3, 2, 1, ceil_mode=True, on=VOLUME),
    Case("AdaptiveAvgPool1d", 13, on=LINE),
    Case("AdaptiveAvgPool2d", 1, on=IMAGE),
    Case("AdaptiveAvgPool3d", (None, 3, 2), on=VOLUME[1:]),
    Case("AdaptiveMaxPool1d", 3, on=LINE),
    Case("AdaptiveMaxPool2d", (3, 4), return_indices=True, on=TIES),
    Case("AdaptiveMaxPool3d", 3, return_indices=True, on=VOLUME),
    Case("Upsample", scale_factor=(1.7, 0.6), on=IMAGE),
    Case("Upsample", 14, mode="nearest-exact", on=LINE),
    Case("Upsample", (3, 4), mode="area", on=IMAGE),
    Case("Upsample", scale_factor=1.5, mode="linear", on=LINE),
    Case("Upsample", scale_factor=1.5, mode="linear", recompute_scale_factor=True, on=LINE),
    Case("Upsample", (1, 11), mode="bilinear", align_corners=True, on=IMAGE),
    Case("Upsample", scale_factor=(2.3, 0.7), mode="bicubic", on=IMAGE),
    Case("Upsample", 9, mode="bicubic", align_corners=True, on=IMAGE),
    Case("Upsample", (3, 7, 6), mode="trilinear", on=VOLUME),
    Case("Flatten", 1, 2, on=IMAGE),
    Case("Unflatten", -1, (3, -1), on=LINE),
    Case("PixelShuffle", 2, on=(2, 8, 3, 2)),
    Case("PixelUnshuffle", 2, on=(3, 4, 6)),
    Case("ZeroPad2d", (1, -2, -1, 3), on=IMAGE),
    Case("ConstantPad1d", 2, 1.5, on=LINE),
    Case("ReplicationPad3d", (1, 0, 2, 7, 0, 1), on=VOLUME),
    Case("CircularPad2d", (6, 1, 0, 2), on=IMAGE),
    Case("BatchNorm1d", 5, momentum=None, on=ROWS),
    Case("BatchNorm1d", 4, affine=False, track_running_stats=False, on=LINE),
    Case("BatchNorm3d", 2, 1e-2, 0.5, on=VOLUME),
    Case("InstanceNorm1d", 4, on=LINE[1:]),
    Case("InstanceNorm2d", 4, affine=True, track_running_stats=True, on=IMAGE),
    Case("GroupNorm", 1, 5, affine=False, on=ROWS),
    Case("LayerNorm", (7, 6), bias=False, on=IMAGE),
    Case("RMSNorm", 9, on=LINE),
    Case("LocalResponseNorm", 2, 0.5, on=IMAGE),
    Case("LocalResponseNorm", 5, 0.5, 0.6, 2.0, on=LINE),
    Case("CrossEntropyLoss", reduction="none", on=[(2, 5, 3), LABELS.reshape(2, 3)]),
    Case("CrossEntropyLoss", on=[(5,), np.array(3)]),
    Case("CrossEntropyLoss", on=[np.array([[0, -np.inf, 900], [1, 2, 3]]), np.array([0, -100])]),
    Case("CrossEntropyLoss", weight=WEIGHTS, label_smoothing=0.1, on=[ROWS, SHARES]),
    Case("NLLLoss", weight=WEIGHTS, ignore_index=4, on=[(3, 5, 2), LABELS.reshape(3, 2)]),
    Case("BCELoss", weight=WEIGHTS, reduction="sum", on=[SHARES, SHARES[::-1]]),
    Case("KLDivLoss", reduction="batchmean", on=[ROWS, SHARES]),
    Case("KLDivLoss", log_target=True, on=[ROWS, ROWS]),
    Case("MSELoss", on=[ROWS, ROWS]),
    Case("L1Loss", reduction="sum", on=[KINKS, 0 * KINKS]),
    Case("SmoothL1Loss", beta=0.5, reduction="none", on=[KINKS, 0 * KINKS]),
    Case("HuberLoss", delta=3.0, on=[KINKS, 0 * KINKS]),
    Case("SoftMarginLoss", on=[(6,), SIGNS.astype(int)]),
    Case("HingeEmbeddingLoss", 0.5, on=[(6,), SIGNS]),
    Case("MarginRankingLoss", 0.5, on=[(6,), (6,), SIGNS]),
    Case("CosineEmbeddingLoss", -0.2, on=[ROWS, ROWS, SIGNS]),
    Case("MultiMarginLoss", 2, 0.5, weight=WEIGHTS, on=[ROWS, LABELS]),
    Case("TripletMarginLoss", p=3.0, swap=True, on=[ROWS, ROWS, ROWS]),
    Case("CosineSimilarity", on=[LINE, (2, 4, 1)]),
    Case("PairwiseDistance", 1.0, keepdim=True, on=[ROWS, ROWS]),
]


def assert_close(got, want, what):
    want = want.detach().numpy()
    assert (got.shape, got.dtype) == (want.shape, want.dtype), what
    tolerance = TOLERANCE.get(want.dtype.name, 0)
    np.testing.assert_allclose(np.asarray(got), want, rtol=tolerance, atol=tolerance, err_msg=what)


def listed(result):
    return result if isinstance(result, tuple) else (result,)


def compare(case, rng, dtype, channels_last=False):
    """A step in training and a call in evaluation. Gradients are of the parameters and the floating inputs."""

    def typed(x):
        return x.astype(dtype if x.dtype.kind == "f" else x.dtype, order="C")

    def array(x):
        last = channels_last and x.ndim > 2
        return nf.moveaxis(nf.asarray(np.moveaxis(x, 1, -1).copy()), -1, 1) if last else nf.asarray(x)

    theirs = case.build(torch.nn, lambda x: torch.tensor(typed(x))).to(getattr(torch, dtype))
    ours = case.build(nn, typed).to(dtype)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for parameter in theirs.parameters():
        parameter.data = torch.tensor(typed(rng.standard_normal(parameter.shape)))
    ours.load_state_dict(theirs.state_dict())
    inputs = [typed(x if isinstance(x, np.ndarray) else rng.standard_normal(x)) for x in case.inputs]
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]

    wanted = listed(theirs(*(x.clone() for x in tensors)))
    cotangent = typed(rng.standard_normal(wanted[0].shape))
    wanted[0].backward(torch.tensor(cotangent))

    def weighted(layer, arrays):
        results = listed(layer(*arrays))
        return nf.sum(results[0] * cotangent), results

    (of_layer, of_inputs), results = nf.grad(weighted, (0, 1), True, allow_int=True)(ours, list(map(array, inputs)))
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want, "the result")
    for got, tensor in zip(of_inputs, tensors, strict=True):
        if tensor.grad is not None:
            assert_close(got, tensor.grad, "an input's gradient")
    for name, parameter in theirs.named_parameters():
        assert_close(of_layer.get_parameter(name), parameter.grad, f"the gradient of {name}")
    for name, buffer in theirs.named_buffers():
        assert_close(ours.get_buffer(name), buffer, name)
    got, want = ours.eval()(*map(array, inputs)), theirs.eval()(*map(torch.tensor, inputs))
    assert_close(listed(got)[0], listed(want)[0], "the result in evaluation")


@pytest.mark.parametrize("case", FLOAT64_CASES, ids=str)
def test_float64_agrees_with_pytorch(case, rng):
    with nf.config.override(eager_below=16_384):  # which takes the short paths, outside `grad`
        compare(case, rng, "float64")


@pytest.mark.parametrize("case", FLOAT32_CASES, ids=str)
def test_float32_with_channels_last_agrees_with_pytorch(case, rng):
    compare(case, rng, "float32", channels_last=True)


def test_hardsigmoid_agrees_with_pytorch(rng):
    compare(Case("Hardsigmoid", on=KINKS), rng, "float32")  # PyTorch's slope is a float32 in any dtype
