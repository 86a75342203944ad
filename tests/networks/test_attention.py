"""Attention and transformers, against PyTorch's."""

import math

import numpy as np
import pytest
import torch
from sequence_layers import assert_agree, paired

import ndfuse as nf
from ndfuse import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*(nested_tensor|mismatched).*:UserWarning")

LATER = ~np.tri(5, dtype=bool)
PADDING = np.arange(5) >= np.array([[5], [3]])
OFFSETS = np.random.default_rng(0).normal(size=(4, 3, 5))
ONE_BLIND_ROW = np.tri(3, 5, -1, dtype=bool)


@pytest.fixture
def small_arrays_go_to_numpy():
    with nf.config.override(eager_below=4096):
        yield


def converted(convert, options):
    return {name: convert(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}


@pytest.mark.parametrize(
    ("key_heads", "options"),
    [
        (4, {"is_causal": True, "scale": 0.7}),
        (1, {"attn_mask": OFFSETS}),
        (2, {"attn_mask": ONE_BLIND_ROW, "enable_gqa": True}),
    ],
)
def test_scaled_dot_product_attention(rng, key_heads, options):
    def run(layer, convert, *inputs):
        functional = (nn if isinstance(layer, nn.Module) else torch.nn).functional
        return functional.scaled_dot_product_attention(*inputs, **converted(convert, options))

    shapes = (2, 4, 3, 6), (2, key_heads, 5, 6), (2, key_heads, 5, 2)
    assert_agree(*paired(lambda nn: nn.Identity()), [rng.normal(size=shape) for shape in shapes], run)


@pytest.mark.parametrize("mask", [None, (5,), (2, 1, 1, 5), (6, 1, 5)])
def test_one_token_with_shared_keys(rng, mask):
    options = {"enable_gqa": True, "attn_mask": mask and np.atleast_2d(rng.normal(size=mask))}

    def run(layer, convert, *inputs):
        functional = (nn if isinstance(layer, nn.Module) else torch.nn).functional
        return functional.scaled_dot_product_attention(*inputs, **converted(convert, options))

    shapes = (2, 6, 1, 4), (2, 2, 5, 4), (2, 2, 5, 3)
    assert_agree(*paired(lambda nn: nn.Identity()), [rng.normal(size=shape) for shape in shapes], run)


@pytest.mark.usefixtures("small_arrays_go_to_numpy")
@pytest.mark.parametrize(
    ("settings", "shapes", "options"),
    [
        ({}, [(5, 2, 6)], {"attn_mask": LATER, "key_padding_mask": PADDING}),
        ({"batch_first": True, "bias": False}, [(5, 6)], {"key_padding_mask": PADDING[1], "need_weights": False}),
        ({"batch_first": True}, [(2, 3, 6), (2, 5, 6), (2, 5, 6)], {"attn_mask": OFFSETS}),
        (
            {"kdim": 3, "vdim": 4, "add_bias_kv": True, "add_zero_attn": True},
            [(3, 2, 6), (5, 2, 3), (5, 2, 4)],
            {"key_padding_mask": PADDING, "average_attn_weights": False},
        ),
    ],
)
def test_multihead_attention(rng, settings, shapes, options):
    def run(layer, convert, *inputs):
        return layer(*inputs * (3 // len(inputs)), **converted(convert, options))

    layers = paired(lambda nn: nn.MultiheadAttention(6, 2, **settings))
    assert_agree(*layers, [rng.normal(size=shape) for shape in shapes], run)


def test_encoder_layer_whose_products_are_generated(rng):
    layers = paired(lambda nn: nn.TransformerEncoderLayer(16, 1, 16, 0.0, "gelu", batch_first=True))
    assert_agree(*layers, [rng.normal(size=(2, 32, 16))], lambda layer, convert, x: layer(x))


@pytest.mark.usefixtures("small_arrays_go_to_numpy")
def test_transformer_with_every_mask(rng):
    masks = {
        "src_mask": LATER,
        "tgt_mask": LATER[:3, :3],
        "memory_mask": OFFSETS,
        "src_key_padding_mask": PADDING,
        "tgt_key_padding_mask": PADDING[:, 1:4],
        "memory_key_padding_mask": PADDING,
    }
    layers = paired(lambda nn: nn.Transformer(6, 2, 2, 1, 7, activation=abs, norm_first=True).eval())
    inputs = [rng.normal(size=(length, 2, 6)) for length in (5, 3)]
    assert_agree(*layers, inputs, lambda layer, convert, *inputs: layer(*inputs, **converted(convert, masks)))


@pytest.mark.usefixtures("small_arrays_go_to_numpy")
def test_is_causal_stands_in_for_the_mask(rng):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 7), 2).eval()
    x, mask = rng.normal(size=(5, 6)), nn.Transformer.generate_square_subsequent_mask(5)
    np.testing.assert_array_equal(mask, torch.nn.Transformer.generate_square_subsequent_mask(5).numpy(), strict=True)
    np.testing.assert_array_equal(encoder(x, is_causal=True), encoder(x, mask))
    assert len(list(encoder.parameters())) == 24


@pytest.mark.usefixtures("small_arrays_go_to_numpy")
def test_new_layer_is_drawn_as_pytorchs_and_drops_weights_in_training():
    nf.random.seed(0)
    layer, x = nn.MultiheadAttention(32, 1, dropout=0.25), nf.ones((40, 32), nf.float32)
    assert float(abs(layer.in_proj_weight).max()) == pytest.approx(math.sqrt(6 / (32 + 96)), rel=0.01)
    assert not (layer.in_proj_bias.any() or layer.out_proj.bias.any())
    output, weights = layer(x, x, x)
    assert (output.dtype, float((weights == 0).mean())) == (nf.float32, pytest.approx(0.25, abs=0.04))
    assert layer.eval()(x, x, x)[1].all()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: nn.MultiheadAttention(6, 4), ValueError, "a multiple of num_heads"),
        (lambda x: nn.MultiheadAttention(4, 2)(x, x, x), ValueError, r"end in \[4, 4, 4\]"),
        (lambda x: nn.MultiheadAttention(6, 2)(x, x, x[:4]), ValueError, "equally long"),
        (lambda x: nn.MultiheadAttention(6, 2)(x, x, x, PADDING.T), ValueError, "key_padding_mask must have the shape"),
        (lambda x: nn.MultiheadAttention(6, 2)(x, x, x, attn_mask=LATER * 1), TypeError, "boolean or floating"),
        (lambda x: nn.functional.scaled_dot_product_attention(x, x[..., :3], x), ValueError, "do not fit"),
        (lambda x: nn.functional.scaled_dot_product_attention(x, x, x, LATER), ValueError, "does not broadcast"),
        (lambda x: nn.functional.scaled_dot_product_attention(x, x[:2], x[:2], enable_gqa=True), ValueError, "divide"),
        (lambda x: nn.TransformerEncoderLayer(6, 2, 4, activation="elu"), ValueError, "activation"),
    ],
)
@pytest.mark.usefixtures("small_arrays_go_to_numpy")
def test_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(nf.ones((5, 2, 6), nf.float32))
