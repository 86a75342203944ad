"""`np.asarray(x)`: its writes reach `x` and nothing computed before, and writes to `x` leave it alone."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf
from ndfuse._array import exports
from ndfuse._array.bridge import is_shared
from ndfuse._core import dtypes

VIEWS = [
    lambda x, k: x,
    lambda x, k: x.T,
    lambda x, k: x[k],
    lambda x, k: x[k, ::-1],
    lambda x, k: x[:, k],
    lambda x, k: x[::-2, k : k + 2],
    lambda x, k: x[k, k, ...],
    lambda x, k: x[k:],
]


class RandomProgram:
    """Each array has a NumPy twin. An export writes to the twin for as long as it is writable."""

    def __init__(self, seed, side):
        self.random, self.side = random.Random(seed), side
        start = np.arange(side * side).reshape(side, side)
        self.arrays = [(nf.asarray(start), start.copy())]
        self.exports = []  # each with its array, that array's twin, and the twin's view
        self.results = []  # each with the value that it must keep
        self.consumers, self.last_writer = [], None

    def pick(self):
        (x, twin), view, k = self.random.choice(self.arrays), self.random.choice(VIEWS), self.random.randrange(3)
        return x, twin, view(x, k), view(twin, k)

    def export(self):
        x, twin, part, want = self.pick()
        array = np.asarray(part)
        assert array.flags.writeable
        assert (array.flags.c_contiguous, array.flags.fnc) == (want.flags.c_contiguous, want.flags.fnc)
        np.testing.assert_array_equal(array, want)
        self.exports.append((array, x, twin, want))

    def drop_export(self):
        if self.exports:
            self.exports.pop(self.random.randrange(len(self.exports)))

    def write_export(self):
        if self.exports:
            array, x, _, want = self.random.choice(self.exports)
            if self.last_writer != id(array):  # overlapping exports hear of each other when the array is read
                x.tolist()
            self.last_writer = id(array)
            key = self.random.choice([..., (0,) * array.ndim])
            array[key] += 1000
            want[key] += 1000

    def write_array(self):
        x, twin, part, want = self.pick()
        self.write(x, twin, want, self.random.choice([_add, _fill, _scatter, _compiled_add]), part)

    def write(self, x, twin, want, change, part):
        mine = [entry for entry in self.exports if entry[1] is x]
        if len(mine) > 1:
            x.tolist()
        before = [seen.copy() for *_, seen in mine]
        change(part)
        if change is _compiled_add and is_shared(x):  # it writes as the other library would, unannounced
            x.tolist()
        getattr(change, "__wrapped__", change)(want)
        for entry, value in zip(mine, before, strict=True):
            array, *_, seen = entry
            np.testing.assert_array_equal(array, value)
            if np.shares_memory(seen, want):
                assert not array.flags.writeable
            if not array.flags.writeable:
                self.exports = [other for other in self.exports if other is not entry]
                self.results.append((array, value))

    def compute(self):
        _, _, part, want = self.pick()
        function = self.random.choice([lambda x: x + 1, lambda x: x.sum(), lambda x: x.copy(), _compiled_double])
        self.results.append((function(part), getattr(function, "__wrapped__", function)(want)))

    def derive(self):
        x, twin = self.random.choice(self.arrays)
        function = self.random.choice([lambda x: x.copy(), lambda x: x + 1])
        self.arrays = [*self.arrays[-2:], (function(x), function(twin))]

    def share(self):
        """DLPack shares an array's memory, or the last consumers go."""
        x, _, part, _ = self.pick()
        if x.device.backend == "cpu" and len(self.exports) <= exports.MAX_KEPT:
            self.consumers = [] if self.consumers else [np.from_dlpack(part)]

    def read(self):
        _, _, part, want = self.pick()
        assert part.tolist() == want.tolist()

    def check_result(self):
        if self.results:
            assert_same(nf.asarray((pair := self.results.pop(0))[0]), np.asarray(pair[1]))

    def run(self, steps):
        kinds = [self.export, self.write_export, self.compute] * 2
        kinds += [self.drop_export, self.write_array, self.derive, self.share, self.read, self.check_result]
        for _ in range(steps):
            self.random.choice(kinds)()
        for got, want in (*self.results, *self.arrays):
            assert got.tolist() == want.tolist()


def _add(x):
    x += 3


def _fill(x):
    x[...] = -5


def _scatter(x):
    x[[0] if x.ndim else ...] = 7


_compiled_add, _compiled_double = nf.compile(_add), nf.compile(lambda x: 2 * x)


@pytest.mark.parametrize("side", [4, 40])
@pytest.mark.parametrize("seed", range(10))
def test_random_programs_agree_with_numpy(any_mode, seed, side):
    RandomProgram(seed, side).run(100)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("key", [np.s_[:], np.s_[5:8]], ids=["whole", "part"])
def test_every_dtype_is_written_through(dtype, key):
    x = nf.zeros(50_000, dtype)
    earlier, array = x.copy(), np.asarray(x[key])
    array[1] = 1
    want = np.zeros(50_000, dtype)
    assert_same(earlier, want)
    want[key][1] = 1
    assert_same(x, want)
    x[...] = 0
    assert not array.flags.writeable


def test_a_change_of_sign_alone_arrives(any_mode):
    x = nf.zeros(5000)
    np.asarray(x[:2])[0] = -0.0
    assert np.signbit(x.tolist()[:2]).tolist() == [True, False]


@pytest.mark.parametrize("length", [3, 3000])
def test_a_write_to_other_elements_keeps_an_export_linked(any_mode, length):
    x = nf.zeros((length, 3))
    first, column = np.asarray(x[0, 1:]), np.asarray(x[:, 0])
    x[1:, 1:] = 5
    first += 1
    column += 2
    assert x[:2].tolist() == [[2, 1, 1], [2, 5, 5]]
    x[0, 1] = 9
    column += 1
    assert (x[0].tolist(), first.tolist()) == ([3, 9, 1], [1, 1])
    with pytest.raises(ValueError, match="read-only"):
        first[1] = 7


@pytest.mark.cpu_only
def test_a_loop_over_other_elements_does_not_compare_an_export_at_each_step(monkeypatch):
    x = nf.zeros((4, 50))
    row, compared = np.asarray(x[0]), []
    x[1, 0] = row[0] = 1
    is_written = exports.Mirror.is_written
    monkeypatch.setattr(exports.Mirror, "is_written", lambda *args: compared.append(1) or is_written(*args))
    with nf.config.override(eager_below=100):
        for column in range(50):
            x[2, column] = row[column] = 2
    assert not compared and x.sum(1).tolist() == [100, 1, 100, 0]


@pytest.mark.cpu_only
def test_each_of_many_rows_is_written_through(any_mode):
    x = nf.zeros((3 * exports.MAX_MIRRORS, 50))
    for k, row in enumerate([np.asarray(row) for row in x]):
        row[:] = k
    assert x[:, 7].tolist() == list(range(len(x)))


@pytest.mark.parametrize("stop", [3, None])
def test_writes_of_unknown_order_to_one_element_are_refused(stop):
    x = nf.zeros(5000)
    part, longer = np.asarray(x[:2]), np.asarray(x[:stop])
    part[0], longer[0] = 1, 2
    with pytest.raises(nf.Error, match="order of the two is unknown"):
        x.tolist()
    assert x[1] == 0


def test_an_export_of_a_scalar_is_its_own(any_mode):
    total = nf.ones(3).sum()
    np.asarray(total)[...] = 0
    assert total == 3


@pytest.mark.parametrize("length", [3, 3000])
def test_an_export_of_a_read_only_array_is_read_only(any_mode, length):
    x = nf.ones(length)
    stretched, frozen = np.asarray(nf.broadcast_to(x, (2, length))), x[:]
    frozen.flags.writeable = False
    assert not stretched.flags.writeable and not np.asarray(frozen).flags.writeable
    np.asarray(x)[0] = 2
    assert (stretched[1, 0], frozen[0]) == (1, 2)


@pytest.mark.cpu_only
@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, lambda x: np.asarray(x[:5])])
def test_reads_take_no_copy_once_the_export_has_gone(export):
    x = nf.asarray(np.ones(100_000))
    array = export(x)[:3]
    array += 1
    assert x.sum() == 100_003
    del array
    assert x.sum() == 100_003
    with nf.profile() as profile:
        total = float((x * x).sum())
    assert total == 100_009
    assert profile.peak_bytes < x.nbytes // 4
    assert x._cell.exports is None and not x._cell.shared


@pytest.mark.cpu_only
@pytest.mark.parametrize("step", [lambda t: np.s_[t], lambda t: np.s_[:, t]], ids=["rows", "columns"])
def test_a_history_of_exports_copies_no_base_and_leaves_few_to_watch(any_mode, step):
    u, kept = nf.asarray(np.zeros((120, 120))), []
    with nf.profile() as profile:
        for t in range(1, 120):
            u[step(t)] = u[step(t - 1)] + 1
            kept.append(np.asarray(u[step(t)]))
    assert [array[3] for array in kept] == list(range(1, 120))
    assert profile.peak_bytes < 3 * u.nbytes
    assert len(u._cell.exports.mirrors) <= exports.MAX_KEPT + 1


@pytest.mark.cpu_only
def test_an_export_of_shared_memory_writes_to_its_owner_and_sees_no_later_write(any_mode):
    owner = np.zeros(4)
    np.asarray(nf.asarray(owner, copy=False))[0] = 1
    assert owner[0] == 1
    x = nf.asarray(owner, copy=False)
    array = np.asarray(x)
    array[1] = 2
    assert x[1] == 2
    x[2] = 3
    assert (owner.tolist(), array.tolist(), array.flags.writeable) == ([1, 2, 3, 0], [1, 2, 0, 0], False)


@pytest.mark.cpu_only
def test_an_export_stays_linked_while_the_array_is_shared(any_mode):
    x = nf.zeros(4)
    array, shared = np.asarray(x), np.from_dlpack(x)
    array[0] = 1
    assert x[0] == shared[0] == 1
    del shared
    array[1] = 2
    assert x.tolist() == [1, 2, 0, 0]
    x += 1
    assert not is_shared(x)


@pytest.mark.cpu_only
def test_libraries_learn_that_an_export_shares_memory(any_mode):
    x = nf.zeros((100, 100))
    for key in (0, ...):
        array = np.asarray(x[key])
        assert np.may_share_memory(array, x) and np.shares_memory(x[0], array)
    assert not np.shares_memory(array[1], x[0]) and not np.may_share_memory(np.array(x), x)


def test_a_write_reaches_no_tape_and_no_graph(any_mode):
    scale = nf.full(3, 2.0)
    array = np.asarray(scale)
    _, pull_back = nf.vjp(lambda x: x * scale, nf.ones(3))
    graph = nf.trace(lambda x: x * scale, nf.ones(3))
    array[:] = 5
    assert pull_back(nf.ones(3))[0].tolist() == graph(nf.ones(3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("key", [np.s_[:], np.s_[:2]], ids=["whole", "part"])
def test_an_exported_parameter_gets_its_gradient(any_mode, key):
    layer = nf.nn.Linear(1, 2000, bias=False)
    array = np.asarray(layer.weight[key])
    for value in (3, 4):
        array[0] = value
        gradient = nf.grad(lambda model: (model.weight**2).sum())(layer)
        array[0] = 0
        assert gradient.weight[0, 0] == 2 * value


def test_an_unreached_gradient_counts_once_it_is_written_and_not_once_it_is_read(any_mode):
    layer = nf.nn.Linear(1, 1)
    gradient, before = nf.grad(lambda model: model.weight.sum())(layer), layer.bias.item()
    array = np.asarray(gradient.bias)
    nf.optim.SGD(layer, lr=0.5, weight_decay=1).step(gradient)
    assert layer.bias.item() == before
    array[0] = 1
    nf.optim.SGD(layer, lr=0.5).step(gradient)
    assert layer.bias.item() == pytest.approx(before - 0.5)


def test_a_written_constant_is_not_folded(any_mode):
    turns = nf.full((), 2)
    np.asarray(turns)[...] = 3
    assert (
        nf.trace(lambda x: x * turns, nf.ones(()))(nf.ones(()))
        == nf.vmap(lambda x: x**turns)(nf.full(1, 2))[0] - 5
        == 3
    )


@pytest.mark.parametrize("key", [np.s_[:], np.s_[:2]], ids=["whole", "part"])
def test_a_compiled_function_follows_an_export_of_what_it_captures(any_mode, key):
    table = nf.zeros(5000)
    array = np.asarray(table[key])
    first = nf.compile(lambda x: x + table[0], strict=True)
    results = []
    for value in range(4):
        array[0] = value
        results.append(first(nf.zeros(2)))
    assert ([y[0] for y in results], first.traces) == ([0, 1, 2, 3], 1)

    @nf.compile
    def reset():
        table[...] = 7

    for _ in range(4):
        array = np.asarray(table[key])
        array[0] = 1
        reset()
        assert (array.flags.writeable, array[0], table[0]) == (False, 1, 7)


@pytest.mark.parametrize("given", [lambda x: x, lambda x: x[1:], np.asarray], ids=["whole", "view", "numpy"])
def test_a_write_inside_a_compiled_function_is_made_once_a_call(any_mode, given):
    @nf.compile
    def bump(x):
        np.asarray(x)[-1] += 1
        return x * 2

    x = nf.zeros(3)
    doubled = [bump(given(x))[-1] for _ in range(3)]
    assert (doubled, x[-1]) == ([2, 4, 6], 3)


def test_a_traced_body_cannot_write_to_an_array_outside_it():
    outside = nf.zeros(3)

    def body(x):
        np.asarray(outside)[0] += 1
        return x

    with pytest.raises(ValueError, match="read-only"):
        nf.vmap(body)(nf.ones(2))


@pytest.mark.cpu_only
def test_threads_write_their_own_rows_while_others_read(any_mode):
    x, start = nf.zeros((40, 2000)), threading.Barrier(4)

    def work(row):
        start.wait()
        for _ in range(30):
            np.asarray(x[row])[:] += 1
            assert np.asarray(x)[39, 0] == (x[38] * 2).sum() == 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert x[:5, -1].tolist() == [30, 30, 30, 30, 0]
