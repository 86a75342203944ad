"""Exchange with PyTorch on a real GPU. A long kernel holds a stream back, so a missing wait shows."""

import numpy as np
import pytest
from gpus import has_backend
from oracle import assert_same

import ndfuse as nf

pytestmark = pytest.mark.skipif(not has_backend("cuda"), reason="there is no CUDA device")

DATA = np.arange(1000, dtype="float32")
DELAY = 200_000_000  # cycles, or about a tenth of a second


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.fixture(params=["default stream", "side stream"])
def their_stream(request, torch):
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side stream" else None):
        yield


@pytest.mark.parametrize("protocol", ["from_dlpack", "as_tensor"])
def test_pytorch_reads_finished_results(torch, their_stream, protocol):
    x = nf.asarray(DATA, device="cuda")
    with torch.cuda.stream(torch.cuda.ExternalStream(nf.cuda.stream().ptr)):
        torch.cuda._sleep(DELAY)
    tensor = torch.from_dlpack(x * 2) if protocol == "from_dlpack" else torch.as_tensor(x * 2, device="cuda")
    np.testing.assert_array_equal(tensor.cpu().numpy(), DATA * 2)


@pytest.mark.parametrize("fate", ["overwritten", "reused"])
def test_pytorchs_queued_read_sees_the_exported_value(torch, their_stream, fate):
    nf.memory.empty_cache()
    x = nf.asarray(DATA, device="cuda") * 2
    tensor = torch.from_dlpack(x)
    torch.cuda._sleep(DELAY)
    copy = tensor.clone()
    if fate == "overwritten":
        x[:] = -1
    else:
        del x, tensor
        nf.eval([nf.asarray(-DATA, device="cuda") for _ in range(4)])
    np.testing.assert_array_equal(copy.cpu().numpy(), DATA * 2)


def test_we_read_pytorchs_queued_writes(torch, their_stream):
    tensor = torch.tensor(DATA, device="cuda")
    shared = nf.from_dlpack(tensor)
    torch.cuda._sleep(DELAY)
    tensor += 1
    assert_same((shared * 2, nf.asarray(tensor)), (2 * DATA + 2, DATA + 1))
