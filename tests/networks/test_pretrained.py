"""The examples that load models from Hugging Face give PyTorch's outputs."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import sklearn.datasets
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from torch.nn import functional

EXAMPLES = Path(__file__).parents[2] / "examples"


def example_and_weights(name):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    try:
        return example, hf_hub_download(example["REPOSITORY"], "model.safetensors")
    except LocalEntryNotFoundError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")


def torch_resnet18(weights, x):
    def stage(x, convolution, norm, stride):
        kernel = weights[f"{convolution}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = functional.max_pool2d(stage(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{k}" for layer in range(1, 5) for k in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        y = stage(stage(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu(), f"{block}.conv2", f"{block}.bn2", 1)
        x = (y + (stage(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x)).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_resnet18_sees_a_flower_as_pytorch_does(capsys):
    example, weights = example_and_weights("resnet18")
    photo = Path(sklearn.datasets.__file__).with_name("images") / "flower.jpg"
    got = example["main"](photo)
    want = torch_resnet18(safetensors.torch.load_file(weights), torch.tensor(np.asarray(example["prepared"](photo))))
    np.testing.assert_allclose(np.asarray(got), want[0].numpy(), atol=1e-4, strict=True)
    assert "daisy" in capsys.readouterr().out


def test_gpt2_with_its_cache_writes_what_transformers_does_without(capsys):
    from transformers import AutoTokenizer, GPT2LMHeadModel  # slow to import

    example, _ = example_and_weights("gpt2")
    text, name = "The quickest way to learn a language is", example["REPOSITORY"]
    tokens, scores = zip(*example["main"](text, count=8, temperature=0), strict=True)
    tokenizer = AutoTokenizer.from_pretrained(name)
    whole = torch.tensor([*tokenizer.encode(text), *tokens])
    with torch.no_grad():
        want = GPT2LMHeadModel.from_pretrained(name)(whole[None, :-1]).logits[0, -8:]
    assert list(tokens) == want.argmax(1).tolist()
    np.testing.assert_allclose(np.stack([np.asarray(x) for x in scores]), want.numpy(), rtol=1e-5, strict=True)
    assert capsys.readouterr().out == tokenizer.decode(whole) + "\n"
