"""Each Darknet layer beside PyTorch or plain loops, with weights laid out in a file by the oracle."""

import itertools
import struct

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ndfuse as nf

FORKS = {"pjreddie": (0, 2, 0), "alexeyab": (0, 2, 5)}

pytestmark = pytest.mark.filterwarnings("error")


class Oracle:
    """Draws weights in the order of the file, and gives the functions that use them."""

    def __init__(self, rng, folder, fork="alexeyab"):
        self.rng, self.folder, self.fork, self.arrays = rng, folder, fork, []

    def draw(self, *shape, low=-0.7):
        self.arrays.append(torch.tensor(self.rng.uniform(low, 0.7, shape).astype("float32")).double())
        return self.arrays[-1]

    def norm(self, channels):
        scale, mean, variance = self.draw(channels), self.draw(channels), self.draw(channels, low=0.1)
        variance[0], scale[0] = 2.0**-16, 2.0**-8  # where the forks' divisors differ
        divisor = variance.sqrt() + 1e-6 if self.fork == "pjreddie" else (variance + 1e-5).sqrt()
        return lambda y: (scale * (y.movedim(1, -1) - mean) / divisor).movedim(-1, 1)

    def convolution(self, inputs, filters, size, normalize=False, groups=1, **options):
        bias = self.draw(filters, 1, 1)
        norm = self.norm(filters) if normalize else lambda y: y
        weight = self.draw(filters, inputs // groups, size, size)
        return lambda x: norm(F.conv2d(x, weight, groups=groups, **options)) + bias

    def connected(self, inputs, outputs, normalize=False):
        bias, weight = self.draw(outputs), self.draw(outputs, inputs)
        norm = self.norm(outputs) if normalize else lambda y: y
        return lambda x: norm(x.flatten(1) @ weight.T) + bias

    def input(self, *shape):
        return torch.tensor(self.rng.standard_normal(shape).astype("float32")).double()

    def load(self, x, layers):
        keys = ("inputs",) if x.ndim == 2 else ("channels", "height", "width")
        net = " ".join(f"{key}={size}" for key, size in zip(keys, x.shape[1:], strict=True))
        cfg, weights = self.folder / "model.cfg", self.folder / "model.weights"
        cfg.write_text("\n".join(f"[net] {net} {layers}".split()))
        floats = b"".join(array.detach().numpy().astype("<f4").tobytes() for array in self.arrays)
        weights.write_bytes(struct.pack("<3iQ", *FORKS[self.fork], 640) + floats)
        return nf.darknet.load(cfg, weights)

    def check(self, x, layers, want):
        network = self.load(x, layers)
        got = network(x.numpy())
        assert (got.shape, got.dtype) == (want.shape, nf.float32)
        assert network.output_shapes[-1] == (*want.shape, 1, 1)[1:4]
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
        network.save_weights(self.folder / "again.weights")
        assert (self.folder / "again.weights").read_bytes() == (self.folder / "model.weights").read_bytes()


@pytest.fixture
def oracle(rng, tmp_path):
    return Oracle(rng, tmp_path)


@pytest.fixture(params=FORKS)
def forked(request, rng, tmp_path):
    return Oracle(rng, tmp_path, request.param)


def test_convolution_then_connected_then_softmax(forked):
    x = forked.input(2, 4, 7, 6)
    y = F.leaky_relu(forked.convolution(4, 6, 3, True, groups=2, stride=(2, 1), padding=2, dilation=2)(x), 0.1)
    y = forked.connected(6 * 4 * 6, 6, True)(y).sigmoid()
    layers = """[conv] filters=6 size=3 pad=1 groups=2 dilation=2 stride_y=2 batch_normalize=1 activation=leaky
        [dropout] [connected] output=6 batch_normalize=1 [softmax] groups=2 temperature=2 [cost]"""
    forked.check(x, layers, (y.reshape(2, 2, 3) / 2).softmax(-1).flatten(1))


def test_batchnorm_has_a_bias_in_one_fork(forked):
    x = forked.input(2, 3, 2, 2)
    bias = forked.draw(3, 1, 1) if forked.fork == "alexeyab" else 0
    forked.check(x, "[batchnorm]", forked.norm(3)(x) + bias)


def test_local(oracle):
    x = oracle.input(2, 2, 5, 4)
    bias, weight = oracle.draw(3, 3, 2), oracle.draw(6, 3, 18)
    want = torch.einsum("nkp,pfk->nfp", F.unfold(x, 3, padding=1, stride=2), weight).reshape(2, 3, 3, 2) + bias
    oracle.check(x, "[local] filters=3 size=3 stride=2 pad=1 activation=linear", want)


ACTIVATIONS = {
    "elu": F.elu,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "hard_mish": lambda x: torch.where(x > 0, x, torch.where(x > -2, 0.5 * x * x + x, 0)),
    "hardtan": F.hardtanh,
    "lhtan": lambda x: torch.where(x < 0, 0.001 * x, torch.where(x > 1, 1 + 0.001 * (x - 1), x)),
    "loggy": lambda x: 2 * x.sigmoid() - 1,
    "mish": F.mish,
    "plse": lambda x: torch.where(x < -4, 0.01 * (x + 4), torch.where(x > 4, 1 + 0.01 * (x - 4), 0.125 * x + 0.5)),
    "ramp": lambda x: x.relu() + 0.1 * x,
    "relie": F.leaky_relu,
    "relu6": F.relu6,
    "selu": lambda x: 1.0507 * F.elu(x, 1.6732),
    "stair": lambda x: (x / 2).floor() + (x.floor() % 2) * (x - x.floor()),
    "swish": F.silu,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(oracle, name):
    x = torch.arange(-8, 8, 0.25)[None]
    oracle.check(x, f"[activation] activation={name}", ACTIVATIONS[name](x))


@pytest.mark.parametrize(("size", "stride", "padding"), [(2, 2, 1), (2, 1, 1), (5, 1, 4), (3, 2, 0)])
def test_maxpool_pads_more_after_than_before(oracle, size, stride, padding):
    x = oracle.input(1, 2, 7, 6) - 3
    padded = F.pad(x, (padding // 2, padding - padding // 2) * 2, value=-torch.inf)
    oracle.check(x, f"[maxpool] size={size} stride={stride} padding={padding}", F.max_pool2d(padded, size, stride))


def test_normalizations_and_average(oracle):
    x = oracle.input(2, 6, 2, 3)
    sums = torch.stack([(x[:, max(c - 1, 0) : c + 3] ** 2).sum(1) - x[:, 2] ** 2 for c in range(6)], 1)
    want = F.normalize(x * (2 + 0.1 * sums) ** -0.75).mean((2, 3), keepdim=True)
    oracle.check(x, "[normalization] size=4 alpha=.1 kappa=2 [l2norm] [avgpool]", want)


def test_route_takes_a_group_of_each_source(oracle):
    x = oracle.input(2, 4, 4, 6)
    coarse = 3 * F.interpolate(F.max_pool2d(x, 2), scale_factor=2)
    layers = "[activation] [maxpool] stride=2 [upsample] scale=3 [route] layers=-1,0 groups=2 group_id=1"
    oracle.check(x, layers, torch.cat([coarse[:, 2:], x[:, 2:]], 1))


def test_shortcuts_between_unequal_shapes(oracle):
    x = oracle.input(1, 2, 4, 6)
    small = oracle.convolution(2, 3, 1, stride=2)(x)
    small[:, :2] = 0.5 * small[:, :2] + 2 * x[:, :, ::2, ::2]
    want = x + x
    want[:, :, ::2, ::2] += small[:, :2]
    layers = """[activation] [conv] filters=3 stride=2 activation=linear [shortcut] from=0 alpha=.5 beta=2
        [route] layers=0 [shortcut] from=0,2 activation=relu"""
    oracle.check(x, layers, want.relu())


@pytest.mark.parametrize("reverse", [0, 1])
def test_reorg(oracle, reverse):
    x = oracle.input(2, 8, 4, 6)
    want = torch.empty(2, 8 * 4 * 6, dtype=x.dtype)
    for near, (channel, row, column) in enumerate(itertools.product(range(8), range(4), range(6))):
        corner, depth = divmod(channel, 2)
        far = (depth * 8 + row * 2 + corner // 2) * 12 + column * 2 + corner % 2
        want[:, far if reverse else near] = x.flatten(1)[:, near if reverse else far]
    oracle.check(x, f"[reorg] stride=2 reverse={reverse}", want.reshape((2, 2, 8, 12) if reverse else (2, 32, 2, 3)))


def unrolled(step, x, state):
    outputs = []
    for moment in x:
        output, state = step(moment[None], state)
        outputs.append(output)
    return torch.cat(outputs)


def test_rnn(forked):
    x, is_original = forked.input(4, 3), forked.fork == "pjreddie"
    hidden, squash = (2, torch.tanh) if is_original else (5, torch.sigmoid)
    enter, keep, leave = (forked.connected(*sizes, True) for sizes in ((3, hidden), (hidden, hidden), (hidden, 2)))

    def step(moment, state):
        state = enter(moment).tanh() + squash(keep(state)) + state
        return leave(state).tanh(), state

    layers = "[rnn] output=2 hidden=5 logistic=1 shortcut=1 activation=tanh batch_normalize=1"
    forked.check(x, layers, unrolled(step, x, torch.zeros(1, hidden).double()))


@pytest.mark.parametrize("keys", ["hidden_filters=3 output_filters=2", "hidden=3 output=2 pad=1"])
def test_crnn(oracle, keys):
    x = oracle.input(3, 2, 4, 5)
    enter, keep, leave = (oracle.convolution(*sizes, 3, padding=1) for sizes in ((2, 3), (3, 3), (3, 2)))

    def step(moment, state):
        state = enter(moment).sigmoid() + keep(state).sigmoid()
        return leave(state).sigmoid(), state

    oracle.check(x, f"[crnn] {keys}", unrolled(step, x, torch.zeros(1, 3, 4, 5).double()))


def gates(oracle, **orders):
    """U blocks read 3 inputs, and W blocks a state of 2."""
    return {name: oracle.connected(3 if name[0] == "U" else 2, 2) for name in orders[oracle.fork].split()}


def test_gru(forked):
    x, blocks = forked.input(4, 3), gates(forked, pjreddie="Wz Wr Wh Uz Ur Uh", alexeyab="Uz Ur Uh Wz Wr Wh")

    def step(moment, state):
        update, reset = ((blocks[f"U{gate}"](moment) + blocks[f"W{gate}"](state)).sigmoid() for gate in "zr")
        state = torch.lerp((blocks["Uh"](moment) + blocks["Wh"](reset * state)).sigmoid(), state, update)
        return state, state

    forked.check(x, "[gru] output=2", unrolled(step, x, torch.zeros(1, 2).double()))


def test_lstm(forked):
    x = forked.input(4, 3)
    blocks = gates(forked, pjreddie="Wi Wf Wo Wg Ui Uf Uo Ug", alexeyab="Wf Wi Wg Wo Uf Ui Ug Uo")

    def step(moment, state):
        i, f, o, g = (blocks[f"U{gate}"](moment) + blocks[f"W{gate}"](state[0]) for gate in "ifog")
        cell = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        hidden = o.sigmoid() * cell.tanh()
        return hidden, (hidden, cell)

    forked.check(x, "[lstm] output=2", unrolled(step, x, torch.zeros(2, 1, 2).double()))


@pytest.mark.parametrize(
    "head", ["[yolo] scale_x_y=1.5", "[yolo] scale_x_y=1.5 new_coords=1", "[region]", "[region] softmax=1"]
)
def test_heads(oracle, head):
    x = oracle.input(2, 14, 2, 3)
    cells = x.reshape(2, 2, 7, 2, 3)
    want = cells.clone() if "new_coords" in head else cells.sigmoid()
    want[:, :, 2:4] = cells[:, :, 2:4]
    if "scale" in head:
        want[:, :, :2] = 1.5 * want[:, :, :2] - 0.25
    if "softmax" in head:
        want[:, :, 5:] = cells[:, :, 5:].softmax(2)
    oracle.check(x, f"{head} classes=2 num=2", want.reshape(x.shape))


def test_training_gives_pytorchs_gradients_and_statistics(oracle):
    x = oracle.input(3, 2, 4, 4)
    arrays = [oracle.draw(*shape, low=0.1) for shape in ((3,), (3,), (3,), (3,), (3, 2, 3, 3), (2,), (2, 12))]
    network = oracle.load(
        x, "[conv] filters=3 size=3 pad=1 batch_normalize=1 activation=leaky [max] stride=2 [conn] output=2"
    )
    bias, scale, mean, variance, filters, *head = arrays
    for parameter in (bias, scale, filters, *head):
        parameter.requires_grad_()
    y = F.batch_norm(F.conv2d(x, filters, padding=1), mean, variance, scale, bias, training=True)
    F.linear(F.max_pool2d(F.leaky_relu(y, 0.1), 2).flatten(1), *head[::-1]).sigmoid().sum().backward()

    gradients = nf.grad(lambda network: network(x.numpy()).sum())(network.train())
    for got, want in zip(gradients.stored(), arrays, strict=True):  # a gradient shares the running statistics
        np.testing.assert_allclose(got, want.grad if want.requires_grad else want, rtol=1e-4, atol=1e-5)


def test_gradients_reach_every_recurrent_block(oracle):
    x = oracle.input(3, 2)
    for sizes in [(2, 2)] * 3:
        oracle.connected(*sizes, True)
    network = oracle.load(x, "[rnn] output=2 hidden=2 batch_normalize=1").train()
    gradients = nf.grad(lambda network: network(x.numpy()).sum())(network)
    assert [bool(gradient.any()) for gradient in gradients.parameters()] == [True] * 9


TWO_HEADS = """[conv] filters=6 size=3 pad=1 batch_normalize=1 activation=mish [max] stride=2 [yolo] classes=1
    [route] layers=1 [upsample] [shortcut] from=0 [yolo] classes=1 scale_x_y=1.1"""


def test_several_heads_compile_and_export(oracle, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = oracle.input(1, 2, 4, 6).numpy().astype("float32")
    oracle.convolution(2, 6, 3, True)
    network = oracle.load(x, TWO_HEADS)
    want = network(x)
    assert [head.shape for head in want] == [(1, 6, 2, 3), (1, 6, 4, 6)]

    compiled = nf.compile(network, strict=True)
    compiled(x)
    nf.trace(network, x).to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for heads in compiled(x), session.run(None, {session.get_inputs()[0].name: x}):
        for got, head in zip(heads, want, strict=True):
            np.testing.assert_allclose(got, head, rtol=1e-5, atol=1e-5)
    assert compiled.traces == 1


@pytest.mark.parametrize("bin_output", [0, 1])
def test_xnor_convolves_signs(forked, bin_output):
    x, bias, norm, weight = forked.input(2, 3, 5, 6), forked.draw(4, 1, 1), forked.norm(4), forked.draw(4, 3, 3, 3)
    is_packed = forked.fork == "alexeyab"
    signs = F.pad(x.sign(), (1, 1, 1, 1), value=-1 if is_packed else 0)
    y = norm(F.conv2d(signs, weight.sign() * weight.abs().mean((1, 2, 3), keepdim=True), stride=2)) + bias
    layers = f"[conv] filters=4 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky xnor=1 bin_output={bin_output}"
    forked.check(x, layers, y if is_packed and bin_output else F.leaky_relu(y, 0.1))


def test_xnor_trains_straight_through_its_signs(oracle):
    x, _, weight = oracle.input(2, 3, 5, 6), oracle.draw(4), oracle.draw(4, 3, 3, 3)
    network = oracle.load(x, "[conv] filters=4 size=3 pad=1 activation=linear xnor=1").train()
    signs = x.sign().requires_grad_()
    filters = (weight.sign() * weight.abs().mean((1, 2, 3), keepdim=True)).requires_grad_()
    F.conv2d(signs, filters, padding=1).sum().backward()
    of_network, of_x = nf.grad(lambda net, x: net(x).sum(), (0, 1))(network, nf.asarray(x.numpy()))
    np.testing.assert_allclose(of_network.stored()[1], filters.grad, atol=1e-5)
    np.testing.assert_allclose(of_x, signs.grad * (x.abs() < 1), atol=1e-5)


def test_a_shared_convolution_stores_nothing_and_adds_to_its_owners_gradient(oracle):
    x, bias, weight = oracle.input(2, 3, 5, 6), oracle.draw(3), oracle.draw(3, 3, 3, 3).requires_grad_()
    want = F.conv2d(F.conv2d(x, weight, bias, padding=1), weight, bias, padding=2, dilation=2).tanh()
    section = "[conv] filters=3 size=3 pad=1"
    layers = f"{section} activation=linear {section} activation=tanh dilation=2 share_index=0"
    oracle.check(x, layers, want.detach())
    want.sum().backward()
    gradients = nf.grad(lambda net: net(x.numpy()).sum())(oracle.load(x, layers))
    np.testing.assert_allclose(gradients.stored()[1], weight.grad, rtol=1e-4, atol=1e-4)


def space_to_depth(x):
    return torch.cat([x[..., row::2, column::2] for row in range(2) for column in range(2)], 1)


def means_inside(x):
    """Windows of 4 at steps of 3, with one cell of padding before them and two after."""
    return F.pad(x, (1, 2, 1, 2), value=torch.nan).unfold(2, 4, 3).unfold(3, 4, 3).nanmean((-1, -2))


@pytest.mark.parametrize(
    ("layers", "function"),
    [
        ("[crop] crop_height=3 crop_width=5 flip=1", lambda x: 2 * x[..., 1:4, 2:7] - 1),
        ("[crop] crop_height=6 crop_width=1 noadjust=1", lambda x: x[..., 4:5]),
        ("[activation] [logistic] [sam] from=-2 activation=relu", lambda x: (x * x.sigmoid()).relu()),
        ("[activation] [avgpool] [scale_channels] from=0", lambda x: x * x.mean((2, 3), keepdim=True)),
        ("[activation] [route] layers=0 groups=3 [scale_channels] from=0 scale_wh=1", lambda x: x * x[:, :1]),
        ("[local_avgpool] size=4 stride=3", means_inside),
        ("[reorg3d] stride=2", space_to_depth),
        ("[reorg] extra=2 stride=1", lambda x: F.pad(x.flatten(1), (0, 2))),
        ("[contrastive] classes=1 temperature=1.0", lambda x: x),
    ],
)
def test_layers_that_move_or_scale(oracle, layers, function):
    x = oracle.input(2, 3, 6, 10)
    oracle.check(x, layers, function(x))


def test_a_tree_has_a_softmax_for_each_run_of_siblings(oracle):
    sizes, x = [2, 3, 1, 5, 4], oracle.input(3, 15)
    lines = [f"n {parent}\r\n" for parent in np.repeat([-1, 0, 1, 3, 2], sizes)]
    (oracle.folder / "a.tree").write_text("".join(lines))
    want = torch.cat([(part / 2).softmax(1) for part in x.split(sizes, 1)], 1)
    oracle.check(x, "[softmax] tree=data/a.tree temperature=2", want)
