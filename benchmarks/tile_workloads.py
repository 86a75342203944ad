"""What `tiles.py` times. Each function takes a library, `ndfuse` or `torch`, and gives a call that returns arrays."""

from functools import partial

import numpy as np


def is_torch(xp):
    return xp.__name__ == "torch"


def drawn(xp, *shapes, dtype="float32", scale=1.0):
    rng = np.random.default_rng(0)
    return [xp.asarray(scale * rng.standard_normal(shape, np.float32), dtype=getattr(xp, dtype)) for shape in shapes]


def compiled(xp, function, *arguments):
    return partial(function if is_torch(xp) else xp.compile(function), *arguments)


def with_gradients(xp, loss, arrays):
    """A call that gives the gradients of `loss(arrays)`."""
    if not is_torch(xp):
        return compiled(xp, xp.grad(loss), arrays)
    arrays = [x.requires_grad_() for x in arrays]
    return lambda: xp.autograd.grad(loss(arrays), arrays)


def attention(xp, by_hand=False, gradient=False):
    """Causal, with 8 heads of 4096 by 64. PyTorch always has its own fused kernel."""

    def attend(q, k, v):
        if is_torch(xp) or not by_hand:
            return xp.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        scores = xp.where(xp.tri(4096, dtype=bool), q @ k.mT / 8, -np.inf)
        return xp.nn.functional.softmax(scores, -1) @ v

    arrays = drawn(xp, *[(1, 8, 4096, 64)] * 3)
    if gradient:
        return with_gradients(xp, lambda arrays: (attend(*arrays) ** 2).sum(), arrays)
    return compiled(xp, lambda *arrays: [attend(*arrays)], *arrays)


def heads(x, count):
    return x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def tokens(xp, vocabulary, shape):
    return xp.asarray(np.random.default_rng(1).integers(0, vocabulary, shape))


def gpt(xp, layers=6, width=384):
    """The gradients of a GPT on 8 sequences of 256 characters."""
    f, ids = xp.nn.functional, tokens(xp, 65, (8, 257))
    block = (3 * width, width), (width, width), (4 * width, width), (width, 4 * width)

    def loss(weights):
        x = f.embedding(ids[:, :-1], weights[0]) + weights[1]
        for layer in range(layers):
            mix, merge, up, down = weights[2 + 4 * layer :][:4]
            mixed = f.linear(f.layer_norm(x, (width,)), mix)
            q, k, v = (heads(mixed[..., n * width : (n + 1) * width], 6) for n in range(3))
            attended = f.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + f.linear(attended.swapaxes(1, 2).reshape(x.shape), merge)
            x = x + f.linear(f.gelu(f.linear(f.layer_norm(x, (width,)), up)), down)
        return f.cross_entropy(f.linear(f.layer_norm(x, (width,)), weights[0]).reshape(-1, 65), ids[:, 1:].reshape(-1))

    return with_gradients(xp, loss, drawn(xp, (65, width), (256, width), *block * layers, scale=0.02))


def lora(xp, layers=30, width=576):
    """The gradients of rank-8 adapters on 64 tokens, in a frozen network with the shapes of SmolLM2-135M."""
    f, ids = xp.nn.functional, tokens(xp, 49152, (1, 65))
    block = (width, width), (192, width), (192, width), (width, width), (1536, width), (1536, width), (width, 1536)
    table, *frozen = drawn(xp, (49152, width), *block * layers, scale=0.02)

    def loss(adapters):
        x = f.embedding(ids[:, :-1], table)
        for layer in range(layers):
            query, key, value, merge, gate, up, down = frozen[7 * layer :][:7]
            query_in, query_out, value_in, value_out = adapters[4 * layer :][:4]
            y = f.rms_norm(x, (width,), eps=1e-5)
            q = heads(f.linear(y, query) + f.linear(f.linear(y, query_in), query_out), 9)
            v = heads(f.linear(y, value) + f.linear(f.linear(y, value_in), value_out), 3)
            k = heads(f.linear(y, key), 3)
            attended = f.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            x = x + f.linear(attended.swapaxes(1, 2).reshape(x.shape), merge)
            y = f.rms_norm(x, (width,), eps=1e-5)
            x = x + f.linear(f.silu(f.linear(y, gate)) * f.linear(y, up), down)
        return f.cross_entropy(f.linear(f.rms_norm(x, (width,), eps=1e-5), table)[0], ids[0, 1:])

    shapes = (8, width), (width, 8), (8, width), (192, 8)
    return with_gradients(xp, loss, drawn(xp, *shapes * layers, scale=0.02))


def layers(xp, rows, dtype):
    """Eight feed-forward layers of 1024 by 4096, whose weights outgrow the caches."""
    f = xp.nn.functional
    x, *weights = drawn(xp, (rows, 1024), *[(4096, 1024), (1024, 4096)] * 4, dtype=dtype, scale=0.02)

    def forward(x):
        for weight in weights:
            x = f.relu(f.linear(x, weight))
        return [x]

    return compiled(xp, forward, x)


def lookup(xp):
    """A curve of 256 entries, interpolated at four million points."""
    table, points = drawn(xp, (256,), (1 << 22,))

    def curve(points):
        place = xp.clip(points * 40 + 128, 0, 254)
        index = xp.asarray(place, dtype=xp.int64)
        return [table[index] + (place - xp.floor(place)) * (table[index + 1] - table[index])]

    return compiled(xp, curve, points)


def jacobi(xp):
    """Twenty steps on 4096 by 4096."""

    def steps(start):
        u = start + 0
        for _ in range(20):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return [u]

    return compiled(xp, steps, *drawn(xp, (4096, 4096), dtype="float64"))


WORKLOADS = {
    "attention": attention,
    "attention_gradient": partial(attention, gradient=True),
    "by_hand": partial(attention, by_hand=True),
    "by_hand_gradient": partial(attention, by_hand=True, gradient=True),
    "gpt": gpt,
    "lora": lora,
    **{
        f"{name}_{dtype}": partial(layers, rows=rows, dtype=dtype)
        for name, rows in (("token", 1), ("prompt", 256))
        for dtype in ("float32", "bfloat16")
    },
    "lookup": lookup,
    "jacobi": jacobi,
}
