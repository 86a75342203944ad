"""Our arrays as Dask's chunks, with the schedulers that run in this process."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize
from dask.sizeof import sizeof
from distributed.protocol import deserialize, serialize

import ndfuse as nf

pytestmark = pytest.mark.cpu_only

PROGRAMS = {
    "elementwise": lambda x, xp: da.where(x > 0, np.exp(x), x) - x.mean(),
    "with a whole array": lambda x, xp: x + xp.arange(10.0),
    "std": lambda x, xp: x.std(axis=0),
    "cumsum": lambda x, xp: x.cumsum(axis=0),
    "percentile": lambda x, xp: da.percentile(x[0], [30, 50]),
    "take": lambda x, xp: x[[7, 1, 3]],
    "mask": lambda x, xp: x[0][x[0] > 0],
    "rechunk": lambda x, xp: da.concatenate([x, x]).rechunk((7, 10)),
    "tensordot": lambda x, xp: da.tensordot(x, x, axes=(0, 0)),
    "einsum": lambda x, xp: da.einsum("ij,kj->ik", x, x),
    "svd": lambda x, xp: da.linalg.svd(x.rechunk((6, 10)))[1],
    "fft": lambda x, xp: da.fft.rfft(x.rechunk({1: -1})),
    "histogram": lambda x, xp: da.histogram(x, 5, (-2, 2))[0],
    "pad": lambda x, xp: da.pad(x, 2, "reflect"),
}


@pytest.fixture(autouse=True)
def small_chunks_skip_the_compiler():
    """Dask is the subject here, and each odd chunk would cost a kernel."""
    with nf.config.override(eager_below=1000):
        yield


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_our_array_with_the_values_of_numpys_chunks(rng, name):
    data = rng.standard_normal((12, 10))
    want, got = (PROGRAMS[name](da.from_array(xp.asarray(data), (5, 4)), xp).compute() for xp in (np, nf))
    assert isinstance(got, nf.Array)
    np.testing.assert_allclose(np.asarray(got), want, atol=1e-12, strict=True)


@pytest.mark.parametrize("index", [[7, -1, 0], [k % 3 == 0 for k in range(12)]])
def test_assignment_takes_an_index_of_our_chunks(index):
    want, x = np.arange(12.0), da.from_array(nf.arange(12.0), 5)
    want[index] = x[da.from_array(nf.array(index), 2)] = -1
    assert x.compute().tolist() == want.tolist()


@pytest.mark.parametrize("axis", [None, 1])
def test_argmax_keeps_its_candidates_in_numpys_records(rng, axis):
    data = rng.standard_normal((12, 10))
    found = da.from_array(nf.asarray(data), (5, 4)).argmax(axis=axis)
    np.testing.assert_array_equal(found.compute(), data.argmax(axis=axis), strict=True)
    assert isinstance(found.map_blocks(nf.asarray).compute(), nf.Array)


def test_unique_can_still_keep_its_counts_in_records():
    values, counts = da.compute(*da.unique(da.from_array(nf.array([3, 1, 3, 3]), 2), return_counts=True))
    assert (values.tolist(), counts.tolist()) == ([1, 3], [1, 3])


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_each_task_is_one_kernel_and_leaves_nothing_pending(rng, scheduler):
    data = rng.standard_normal(40_000)
    x = da.from_array(data, 10_000).map_blocks(nf.asarray)
    with nf.profile() as during:
        y = (np.exp(x) * x + 1).persist(scheduler=scheduler)
    with nf.profile() as after:
        nf.eval(list(y.dask.values()))
    assert (during.launches, after.launches) == (4, 0)
    np.testing.assert_allclose(y.compute(), np.exp(data) * data + 1, atol=1e-14)


def test_the_back_end_creates_our_chunks():
    with dask.config.set({"array.backend": "ndfuse"}):
        made = [da.ones(5, chunks=2), da.zeros(5, dtype=int), da.full(5, 2.5), da.arange(5, chunks=2)]
        made += [da.from_array(np.arange(5)).to_backend()]
        draws = [da.random.default_rng(1).normal(size=1000, chunks=500) for _ in range(2)]
        draws += [da.random.normal(size=1000, chunks=500)]
        empty = da.empty(5)
    assert all(isinstance(x._meta, nf.Array) and isinstance(x.compute(), nf.Array) for x in (*made, *draws, empty))
    assert [x.compute().tolist() for x in made] == [[1] * 5, [0] * 5, [2.5] * 5, [*range(5)], [*range(5)]]
    assert type(made[0].to_backend("numpy").compute()) is np.ndarray
    first, again, _ = (np.asarray(x.compute()) for x in draws)
    assert np.array_equal(first, again) and len(set(first)) == 1000


def test_tokens_follow_values_and_not_identity():
    x = nf.arange(2500).reshape(50, 50)
    before = tokenize(x)
    assert before == tokenize(nf.asarray(np.arange(2500).reshape(50, 50)))
    others = [x.T, x[::-1], x.ravel(), x.view(nf.uint64), np.asarray(x), x.astype(nf.bfloat16), x[0, 1], x[0, 2]]
    tokens = {before, *map(tokenize, others)}
    x[3, 3] = 0
    assert len({*tokens, tokenize(x)}) == len(others) + 2


def test_a_write_after_from_array_does_not_reach_the_chunks():
    x = nf.zeros(2000)
    chunked = da.from_array(x, 1000)
    x += 1
    assert chunked.sum().compute() == 0


def test_size_counts_each_stored_element_once():
    assert sizeof(nf.ones((100, 30), nf.float32) * 2) == 12_000
    assert sizeof(nf.broadcast_to(nf.arange(30), (100, 30))) == 240


def test_frames_are_not_copied_at_either_end():
    x = nf.arange(100_000.0)
    header, (frame,) = serialize(x)
    assert np.shares_memory(np.asarray(frame), np.frombuffer(x.__array_interface__["data"]))
    received = bytearray(frame)
    assert np.shares_memory(np.asarray(deserialize(header, [received])), np.frombuffer(received))
    x += 1
    assert deserialize(header, [frame])[:2].tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [nf.bool, nf.bfloat16, nf.complex64])
def test_frames_keep_dtype_shape_and_class(dtype):
    x = nf.arange(12).reshape(3, 4).astype(dtype)
    for sent in (x, x.T, x[::-1, ::2], x[:0], x[1, 1], x[1, 1, ...], nf.broadcast_to(x[:, :1], (2, 3, 1000))):
        header, frames = serialize(sent, serializers=["dask"], on_error="raise")
        received = deserialize(header, frames)
        assert type(received) is type(sent) and frames[0].nbytes <= x.nbytes
        np.testing.assert_array_equal(np.asarray(received), np.asarray(sent), strict=True)


@pytest.mark.parametrize(
    "imports",
    [
        "import distributed, dask.array as da, ndfuse as nf",
        "import sys, ndfuse as nf, ndfuse.distributed; nf.compile; assert not {'dask', 'mpi4py'} & {*sys.modules}; "
        "import dask.array as da, distributed",
    ],
)
def test_a_script_is_plugged_in_whatever_the_order_of_its_imports(imports):
    program = f"""{imports}
assert isinstance((da.ones(3) + nf.ones(3)).compute(), nf.Array)
assert distributed.protocol.serialize(nf.ones(3))[0]["serializer"] == "dask"

@nf.compile
def double(x):
    return 2 * x

sent = distributed.protocol.pickle.dumps(double)
del double  # as on a worker, which has no such script
assert distributed.protocol.pickle.loads(sent)(nf.ones(1)).tolist() == [2]
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True, timeout=120)


@pytest.mark.parametrize(
    ("change", "is_plugged_in"),
    [
        ("pass", True),
        ("import importlib.metadata; importlib.metadata.version = lambda name: '2024.7.1'", False),
        ("sys.modules['ndfuse._dask.arrays'] = None", False),  # as if it needed a name that Dask has dropped
    ],
)
def test_a_dask_that_does_not_fit_is_not_disturbed(change, is_plugged_in):
    program = f"""import sys
{change}
import dask.array as da, ndfuse as nf
print(da.ones(3).sum().compute(), da.chunk_types.is_valid_chunk_type(nf.Array))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == (f"3.0 {is_plugged_in}\n", "")
