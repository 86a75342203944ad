"""Continues a text with DistilGPT2 from Hugging Face: `python gpt2.py "Once upon a time"`.

Each token's keys and values go into a cache at its position. The cache's length is new for each token, and one plan
serves all those lengths.
It needs huggingface_hub and tokenizers.
"""

import argparse

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ndfuse as nf
from ndfuse import nn
from ndfuse.nn.functional import gelu, linear, scaled_dot_product_attention

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, CONTEXT, VOCABULARY = 6, 12, 768, 1024, 50257
END_OF_TEXT = VOCABULARY - 1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attn = nn.ModuleDict({"c_attn": nn.Linear(WIDTH, 3 * WIDTH), "c_proj": nn.Linear(WIDTH, WIDTH)})
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(WIDTH, 4 * WIDTH), "c_proj": nn.Linear(4 * WIDTH, WIDTH)})

    def forward(self, x, start, cache):
        """`cache` is `(2, heads, room, width of a head)`. It gains the keys and values from position `start` on."""
        projected = self.attn.c_attn(self.ln_1(x)).reshape(len(x), 3, HEADS, -1).transpose(1, 2, 0, 3)
        stop = start + len(x)
        cache[:, :, start:stop] = projected[1:]
        keys, values = cache[:, :, :stop]
        heads = scaled_dot_product_attention(projected[0], keys, values, is_causal=start == 0)
        x = x + self.attn.c_proj(heads.swapaxes(0, 1).reshape(x.shape))
        return x + self.mlp.c_proj(gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.h, self.ln_f = nn.ModuleList([Block() for _ in range(LAYERS)]), nn.LayerNorm(WIDTH)

    def forward(self, tokens, start, caches):
        """The score of each token to come after these: a prompt, or the one token that follows those in the caches."""
        x = self.wte(tokens) + self.wpe.weight[start : start + len(tokens)]
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, start, cache)
        return linear(self.ln_f(x[-1]), self.wte.weight)


def pretrained():
    """The model and its tokenizer."""
    model, saved = GPT2(), nf.io.load(hf_hub_download(REPOSITORY, "model.safetensors"))
    weights = {name: saved[f"transformer.{name}"] for name in model.state_dict()}
    # The file has the blocks' matrices as (inputs, outputs).
    model.load_state_dict({name: x.T if name.startswith("h.") else x for name, x in weights.items()})
    return model.eval(), Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))


def generate(model, prompt, count, temperature=0.0):
    """Up to `count` tokens after those of a prompt, each with the scores that it was drawn by."""
    room = len(prompt) + count
    if room > CONTEXT:
        raise ValueError(f"the prompt and the new tokens make {room}, and the model takes {CONTEXT}")
    caches = [nf.zeros((2, HEADS, room, WIDTH // HEADS), nf.float32) for _ in range(LAYERS)]
    tokens = prompt
    for known in range(len(prompt), room):
        scores = model(nf.asarray(tokens), known - len(tokens), caches)
        # The largest score after adding Gumbel noise is a draw from the softmax.
        tokens = [int(nf.argmax(scores + temperature * nf.random.gumbel(size=VOCABULARY) if temperature else scores))]
        if tokens == [END_OF_TEXT]:
            return
        yield tokens[0], scores


def main(text, count=40, temperature=0.7):
    model, tokenizer = pretrained()
    prompt = tokenizer.encode(text).ids or [END_OF_TEXT]
    drawn = list(generate(model, prompt, count, temperature))
    print(tokenizer.decode(prompt + [token for token, _ in drawn]))
    return drawn


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--count", type=int, default=40, help="the most tokens to add")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always takes the likeliest token")
    main(**vars(parser.parse_args()))
