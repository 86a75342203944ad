"""A real cluster of two worker processes on loopback."""

import os
import shutil
import signal
import time
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import zarr
from distributed import Client, Event, futures_of, wait

import ndfuse as nf
from ndfuse._core.system import usable_cores

MEMORY_LIMIT = 384 << 20
TIMEOUT = 300

pytestmark = pytest.mark.cpu_only


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"distributed.comm.timeouts.connect": "120s", "distributed.worker.profile.enabled": False}
    # A nanny writes the workers' variables into this process's environment, where they would outlive it.
    # Without huge pages, most of the time to read a Zarr chunk goes to page faults.
    with (
        patch.dict(os.environ, NDFUSE_NUM_THREADS="", GLIBC_TUNABLES="glibc.malloc.hugetlb=1"),
        dask.config.set(settings),
        Client(
            n_workers=2,
            threads_per_worker=2,
            memory_limit=MEMORY_LIMIT,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("workers"),
            timeout=TIMEOUT,
        ) as client,
    ):
        yield client


def computed(client, collection):
    result = client.compute(collection).result(TIMEOUT)
    assert isinstance(result, nf.Array)
    return np.asarray(result)


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def data(rng):
    return rng.standard_normal((400, 400))


def test_elementwise_work_reductions_and_a_product_agree_with_numpy(client, data):
    x = da.from_array(nf.asarray(data), 200)
    for program in (lambda x: np.exp(x) * x.T - 1, lambda x: x.sum(), lambda x: x.std(axis=0), lambda x: x @ x.T):
        np.testing.assert_allclose(computed(client, program(x)), program(data), rtol=1e-12, atol=1e-11, strict=True)


def test_a_compiled_stencil_with_overlap_agrees_with_scipy(client, data):
    @nf.compile
    def laplacian(x):
        result = nf.zeros_like(x)
        result[1:-1, 1:-1] = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]
        return result

    x = da.from_array(data, 200).map_blocks(nf.asarray)
    got = computed(client, x.map_overlap(laplacian, depth=1, boundary="periodic"))
    np.testing.assert_allclose(got, scipy.ndimage.laplace(data, mode="wrap"), atol=1e-13)


def test_workers_rechunk_among_themselves(client, data):
    x = da.from_array(nf.asarray(data), (200, 400)).rechunk((400, (10, 390)), method="p2p")
    np.testing.assert_array_equal(computed(client, x), data)


def test_each_task_is_one_kernel_and_leaves_nothing_pending(client):
    def start(dask_worker):
        dask_worker.profiling = nf.profile()
        dask_worker.counts = dask_worker.profiling.__enter__()

    def stop(dask_worker):
        during = dask_worker.counts.launches
        nf.eval(list(dask_worker.data.values()))
        dask_worker.profiling.__exit__(None, None, None)
        return during, dask_worker.counts.launches - during

    with dask.config.set({"array.backend": "ndfuse"}):
        x = da.arange(400_000.0, chunks=100_000)
    y = np.sin(x) * x + 1
    client.run(start)
    y = client.persist(y)
    wait(y, TIMEOUT)
    assert np.sum(list(client.run(stop).values()), axis=0).tolist() == [4, 0]
    sizes = client.nbytes(summary=False)
    assert [sizes[future.key] for future in futures_of(y)] == [800_000] * 4


def test_a_bad_index_in_a_task_reaches_the_client(client):
    x = da.from_array(nf.arange(200_000), 100_000)
    with pytest.raises(IndexError):
        computed(client, x.map_blocks(lambda chunk: chunk[chunk + 5], meta=x._meta))


def test_workers_divide_the_cores_unless_the_user_has(client, data):
    def threads():
        return sorted(client.run(lambda: nf.config.num_threads).values())

    held = client.scatter(nf.asarray(data), broadcast=True, timeout=TIMEOUT)
    share, worker = max(usable_cores() // 2, 1), next(iter(client.nthreads()))
    eventually(lambda: threads() == [share, share])

    async def recount(count, dask_worker):
        nf.config.num_threads = count
        extension = dask_worker.extensions["ndfuse"]
        extension._recount_at = 0
        await extension._turn()

    for count in (share + 2, share):
        client.run(recount, count, workers=[worker])
        assert threads() == [share, count]
    del held


def test_a_zarr_data_set_of_four_times_the_clusters_memory(client, rng, tmp_path):
    length, kinds = 1 << 20, 4
    rows = 4 * 2 * MEMORY_LIMIT // (8 * length)
    stored = zarr.create_array(tmp_path, shape=(rows, length), chunks=(1, length), dtype="float64", compressors=None)
    stored[:kinds] = distinct = np.tile(rng.standard_normal((kinds, 1024)), length // 1024)
    for row in range(kinds, rows):  # links take no time and no room on the disk
        shutil.copytree(tmp_path / "c" / str(row % kinds), tmp_path / "c" / str(row), copy_function=os.link)
    pids = client.run(os.getpid)
    x = da.from_zarr(stored).map_blocks(nf.asarray)
    got = computed(client, (x * x + 1).mean(axis=1))
    np.testing.assert_allclose(got, np.tile((distinct**2 + 1).mean(axis=1), rows // kinds), rtol=1e-13)
    assert client.run(os.getpid) == pids  # no worker was restarted for its memory


def test_ending_a_worker_halfway_changes_nothing(client):
    def held_back(chunk, block_id=None):
        if block_id[0] >= 4:
            assert Event("go on").wait(TIMEOUT)
        return chunk

    with dask.config.set({"array.backend": "ndfuse"}):
        x = np.exp(da.random.default_rng(0).normal(size=800_000, chunks=100_000))
    want = x.compute(scheduler="synchronous")
    first_half = client.persist(x[:400_000])
    wait(first_half, TIMEOUT)
    halfway = da.concatenate([first_half, x[400_000:]]).map_blocks(held_back, meta=x._meta)
    future = client.compute(halfway)
    victim = client.who_has(first_half)[futures_of(first_half)[0].key][0]
    os.kill(client.run(os.getpid)[victim], signal.SIGKILL)
    eventually(lambda: victim not in client.nthreads())
    assert not future.done()
    Event("go on", client).set()
    np.testing.assert_array_equal(np.asarray(future.result(TIMEOUT)), np.asarray(want), strict=True)
    client.wait_for_workers(2, TIMEOUT)
