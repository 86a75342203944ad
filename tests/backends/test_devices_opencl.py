"""Queues and buffers shared with a user's own OpenCL code."""

import numpy as np
import pytest
from gpus import opened
from oracle import assert_same

import ndfuse as nf

cl = pytest.importorskip("pyopencl")
DATA = np.arange(12.0)


@pytest.fixture(scope="module")
def gpu():
    with opened("opencl") as device:
        yield device


def buffer_in(queue, flags=cl.mem_flags.READ_WRITE):
    return cl.Buffer(queue.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=DATA)


def test_each_side_of_a_buffer_sees_the_others_writes(gpu):
    queue, seen = nf.opencl.queue(), np.empty(12)
    buffer = buffer_in(queue)
    x = nf.opencl.from_buffer(buffer, (3, 4), float)
    earlier = x + x
    cl.enqueue_copy(queue, buffer, -DATA)
    assert x.device is gpu
    assert_same((earlier, x), (2 * DATA.reshape(3, 4), -DATA.reshape(3, 4)))
    x += x
    cl.enqueue_copy(queue, seen, buffer)
    np.testing.assert_array_equal(seen, -2 * DATA)


def test_users_queue_becomes_a_device(gpu):
    queue = cl.CommandQueue(cl.Context([nf.opencl.queue().device]))
    with pytest.raises(ValueError, match="from_queue"):
        nf.opencl.from_buffer(buffer_in(queue), 12, float)
    device = nf.opencl.from_queue(queue)
    assert device is not gpu and device is nf.opencl.from_queue(queue) and device in nf.devices()
    assert nf.opencl.queue(device) == queue and nf.opencl.from_queue(nf.opencl.queue(gpu)) is gpu
    x = nf.opencl.from_buffer(buffer_in(queue), 12, float)
    assert x.device is device
    assert_same((x + x).to_device(gpu), 2 * DATA)
    with pytest.raises(ValueError, match="PROFILING_ENABLE"):
        nf.Event(device).record().elapsed_time(nf.Event(device).record())


def test_mistakes_are_named(gpu):
    queue, x = nf.opencl.queue(), nf.asarray(DATA, device=gpu)
    with pytest.raises(ValueError, match="takes 104 bytes, and the buffer has 96"):
        nf.opencl.from_buffer(buffer_in(queue), 13, float)
    with pytest.raises(ValueError, match="read-only"):
        nf.opencl.from_buffer(buffer_in(queue, cl.mem_flags.READ_ONLY), 12, float)[0] = 1
    with pytest.raises(TypeError, match=r"pyopencl\.Buffer"):
        nf.opencl.from_buffer(DATA, 12, float)
    with pytest.raises(TypeError, match=r"pyopencl\.CommandQueue"):
        nf.opencl.from_queue(queue.context)
    with pytest.raises(ValueError, match="cpu is not a device of the opencl back end"):
        nf.opencl.queue("cpu")
    with pytest.raises(BufferError, match='device="cpu"'):
        np.from_dlpack(x)
    with pytest.raises(ValueError, match="has no address"):
        x.data_ptr()
    assert x.__dlpack_device__() == (4, 0) and not hasattr(x, "__cuda_array_interface__")
