"""Random functions that mix array work with Python's state and effects do the same with and without `nf.compile`."""

import contextlib
import io
import random
import textwrap

import numpy as np
import pytest

import ndfuse as nf

pytestmark = pytest.mark.filterwarnings("error")

WORLD = """
import collections, dataclasses, enum, functools, itertools, logging, math, pathlib, random, threading, time, types
import numpy as np
import ndfuse as nf

class Mode(enum.Enum):
    SLOW, FAST = 1, 2

class Layer:
    shift = 1
    def __init__(self, gain):
        self.gain, self.log, self.noise = gain, [], np.random.default_rng(0)
    def __call__(self, x):
        return x * self.gain
    def __len__(self):
        return self.gain
    @property
    def total(self):
        return self.gain + self.shift
    def sum(self, **options):
        return self.gain

class Child(Layer):
    def __call__(self, x):
        return super().__call__(x) + self.shift

@dataclasses.dataclass
class Pair:
    first: int
    second: int = 2

class Net(nf.nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.gain, self.calls, self.noise = nf.nn.Parameter(nf.ones(3)), 1, [], random.Random(0)
    def forward(self, x):
        return x * self.w * self.gain + self.training

def counter():
    count = 0
    def read():
        return count
    def bump():
        nonlocal count
        count += 1
    return read, bump

def helper(x, extra=[1], *, sign=1):
    return x + sign * extra[0] + GAIN

def gains():
    for each in layers:
        yield each.gain

def careful(x):
    try:
        return x + config["late"]
    except KeyError:
        return x

def tidy(x):
    try:
        return x + next(numbers)
    finally:
        log.append("tidied")

GAIN, calls, mode, log, lock = 1, 0, Mode.SLOW, [], threading.Lock()
layer, layers, net = Layer(1), [Layer(1), Child(2)], Net()
config = {"gain": 1, "path": PATH, "sizes": [1, 2], "lock": lock}
lists, options, queue, names = {"log": log}, types.SimpleNamespace(gain=1), collections.deque([1]), {1}
table, weights, state, params = np.arange(3.0), np.eye(3), nf.zeros(3), {"w": nf.ones(3)}
read, bump = counter()
numbers, python_generator = itertools.count(), random.Random(0)
generator, ours = np.random.default_rng(0), nf.random.default_rng(0)
optimiser = nf.optim.SGD(net, lr=1.0)
schedule = nf.optim.lr_scheduler.StepLR(optimiser, 2, 0.5)
logger, start = logging.Logger("world", logging.INFO), time.monotonic()
PATH.write_text("1")
"""

# Each reads and rebinds `y`. The argument `x` is an array, and `n` an integer.
PURE = [
    "y = y + GAIN * n",
    "y = y * 2 if n > 1 else y - 1",
    "y = helper(y) + helper(*[y], sign=-1)",
    "y = layer(y) + layer.total + len(layer)",
    "for each in layers:\n    y = each(y)",
    "y = y + sum(each.gain for each in layers) + max([each.shift for each in layers])",
    "y = y + sorted(layers, key=lambda each: -each.gain)[0].total + sum(gains())",
    "y = y + np.sum(layer) + getattr(layer, 'bias', 0) + hasattr(options, 'bias')",
    "y = y + getattr(options, f'{\"ga\"}in') + (options == types.SimpleNamespace(gain=1))",
    "y = y + config['gain'] + config['sizes'][-1] + len(config['sizes'])",
    "y = y + len(log) + sum(queue) + (2 in names) + len(lists.get('log'))",
    "y = careful(y)",
    "y = y + read() + math.floor(GAIN / 2)",
    "y = y + Pair(GAIN).first + Pair(1).second",
    "y = y * 2 if mode is Mode.FAST else y + mode.value",
    "y = y * table + y @ weights",
    "y = y + table[1:].sum() + table.shape[0]",
    "for k, entry in enumerate(table):\n    y = y + k * entry",
    "state[1:] += y[:2]\ny = y + state",
    "params['w'] += 1\ny = y + params['w']",
    "x += 1\ny = y + x",
    "scratch = np.zeros_like(y)\nscratch[1:] = y[:2]\ny = y + scratch",
    "parts = []\nfor k in range(2):\n    parts.append(y * k)\ny = np.stack(parts).sum(0) + y",
    "found = {k: y + k for k in config['sizes']}\nfound['a'] = y\ny = sum(found.values())",
    "with np.errstate(all='ignore'):\n    y = y + 1",
    "y = y + isinstance(n, int) + (type(n) is int) + isinstance(y, (list, tuple))",
    "y = y + ours.integers(0, 5, 3)",
    "y = y + net(nf.ones(3))",
    "optimiser.step(nf.grad(lambda m: m(nf.ones(3)).sum())(net))",
    "for group in optimiser.param_groups: group['lr'] *= 0.5",
    "import math as m\ny = y + m.gcd(4, GAIN)",
    "y = functools.reduce(lambda a, b: a + b * GAIN, [y, y])",
]
IMPURE = [
    "calls += 1",
    "bump()",
    "layer.gain = layer.gain % 3 + 1",
    "layers[n % 2].log.append(n)",
    "sorted(layers, key=len)[0].log.append(1)",
    "log.append(y.sum())",
    "log.append(type(n).__name__)",
    "add = log.append\nadd(n)",
    "list(map(log.append, [1, 2]))",
    "lists.get('log').append(1)",
    "lists['log'] += [1]",
    "config['late'] = config.get('late', 0) + 1",
    "queue.rotate()\nnames.add(n)",
    "table[0] += 1",
    "np.add(table, 1, out=table)",
    "table[1:].fill(n)",
    "print(n, y, f'{y.sum():.1f}')",
    "y = y + len(str(y.sum()))",
    "y = y + int(config['path'].read_text())",
    "with open(PATH, 'a') as file:\n    file.write('')\nlog.append(file.closed)",
    "with lock:\n    log.append(lock.locked())",
    "y = y + (time.monotonic() >= start) + logger.isEnabledFor(logging.DEBUG)",
    "y = y + next(numbers)",
    "y = tidy(y)",
    "y = y + generator.integers(5) + python_generator.randrange(5) + layer.noise.integers(5)",
    "y = y + net.noise.randrange(5)",
    "net.train(not net.training)\nprint(net.training)",
    "schedule.step()",
    "schedule.step()\nlog.append(schedule.last_epoch)",
    "y = y + isinstance(y, np.ndarray)",
    "nf.callback(lambda total: bump(), y.sum())\ny = y + read()",
    "try:\n    y = y + next(numbers)\nexcept:\n    log.append('caught')",
    "raise ValueError(n)",
    "y = y[n + 1 :][1] + y",
]
CONDITIONS = ["True", "n == 2", "GAIN > 1", "x[0] > 1", "config['gain'] == 1"]
CHANGES = [
    "GAIN = GAIN % 3 + 1",
    "layer.gain += 1",
    "layer.bias = options.bias = 2",
    "layers[1].gain += 1",
    "layers.reverse()",
    "Layer.shift += 1",
    "Child.shift = 5",
    "Layer.__len__ = lambda self: 7",
    "Layer.sum = lambda self, **options: 9",
    "Child.total = 3",
    "options.gain += 1",
    "config['gain'] += 1",
    "config['late'] = 4",
    "config['sizes'].append(3)",
    "log.append(0); queue.append(2); names.add(2)",
    "bump()",
    "helper.__defaults__[0][0] += 1",
    "Pair.__init__.__defaults__ = (5,)",
    "mode = Mode.FAST",
    "table += 1",
    "weights[0, 1] += 1",
    "state += 1",
    "params['w'] = nf.zeros(3)",
    "net.gain += 1",
    "net.eval()",
    "net.register_forward_hook(lambda module, args, y: y + GAIN)",
    "PATH.write_text('2'); logger.setLevel(logging.DEBUG)",
    "def len(x): return 11",
]
STATE = """(calls, read(), [(each.gain, each.log) for each in (layer, *layers)], log, config.get("late"), list(queue),
    names, table, state, params["w"], net.w, net.training, optimiser.lr, schedule.last_epoch, next(numbers),
    ours.integers(0, 99, 1), generator.random(), python_generator.random(), lock.locked())"""
ARGUMENTS = {"ours": nf.asarray, "view": lambda values: nf.asarray([0.0, *values])[1:], "numpy": np.array}


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def source_of(statements):
    body = "\n".join(["global calls", "y = x * 1", *statements, "return y"])
    return f"def f(x, n):\n{textwrap.indent(body, '    ')}"


def history(source, script, convert, decorate, path):
    """All that can be seen of a run of the script, whose items are calls and changes."""
    world, seen, output = {"PATH": path, "__name__": __name__}, [], io.StringIO()
    exec(WORLD + source, world)
    f = decorate(world["f"])
    with contextlib.redirect_stdout(output):
        for item in script:
            if isinstance(item, str):
                exec(item, world)
                continue
            x = convert([item[0], 1.0, 2.0])
            try:
                seen.append(plain([f(x, item[1]), x]))
            except (ValueError, IndexError) as error:
                seen.append((isinstance(error, ValueError), plain(x)))
    return f, (seen, output.getvalue(), plain(eval(STATE, world)))


def assert_the_same(statements, script, kind, path):
    source = source_of(statements)
    _, want = history(source, script, ARGUMENTS[kind], lambda f: f, path / "number")
    f, got = history(source, script, ARGUMENTS[kind], nf.compile, path / "number")
    assert got == want, f"{source}\n{script}\n{nf.explain(f)}"
    return f


@pytest.mark.parametrize("seed", range(30))
def test_random_function(seed, tmp_path):
    rng = random.Random(seed)
    statements = rng.sample(PURE, 3)
    for statement in rng.sample(IMPURE, rng.randrange(3)):
        guarded = f"if {rng.choice(CONDITIONS)}:\n{textwrap.indent(statement, '    ')}"
        statements.insert(rng.randrange(4), guarded)
    script = []
    for _ in range(5):
        script += [(float(rng.randrange(3)), rng.randrange(3))] * 3 + rng.sample(CHANGES, 4)
    with nf.config.override(eager_below=rng.choice([0, 16_384])):
        assert_the_same(statements, script, rng.choice(list(ARGUMENTS)), tmp_path)


def test_each_pure_statement_is_proved_and_each_change_is_seen(tmp_path):
    script = [step for change in CHANGES for step in (change, (1.0, 1), (1.0, 1), (1.0, 1))]
    with nf.config.override(eager_below=16_384):
        for k, statement in enumerate(PURE):
            f = assert_the_same([statement], script, list(ARGUMENTS)[k % 2], tmp_path)
            assert not f.refusals and f.traces < 12, f"{statement}\n{nf.explain(f)}"


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_each_effect_happens_once_a_call_also_after_replays(kind, tmp_path):
    script = [(1.0, n) for n in (0, 1, 1, 1, 2, 2, 1, 2)]
    with nf.config.override(eager_below=16_384):
        for statement in IMPURE:
            guarded = f"if n == 2:\n{textwrap.indent(statement, '    ')}"
            assert_the_same(["x += 1", "state[...] += 1", guarded], script, kind, tmp_path)
