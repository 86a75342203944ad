"""ONNX's own node tests, for the cases whose inputs and outputs are tensors of our dtypes."""

import warnings
import zlib

import numpy as np
import pytest
from onnx_models import onnx, runtime, written

import ndfuse as nf
from ndfuse._export.imported.tensors import DTYPES

DEFAULT_EAGER_BELOW = 32768
COMPILED_SHARE = 16  # each case needs kernels of its own, so the compiler gets one in this many

# Their expected values are not the exact ones, so each is held to another oracle below.
POOL = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
HALVES = ("test_attention_4d_causal_fp16", "test_attention_4d_causal_fp16_expanded")


def array_of(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    return {
        case.name: case
        for case in found
        if all(
            port.type.tensor_type.elem_type in DTYPES for port in (*case.model.graph.input, *case.model.graph.output)
        )
    }


def results(case, folder):
    """Pairs of our output and the expected one."""
    graph = nf.Graph.from_onnx(written(case.model, folder))
    for inputs, outputs in case.data_sets:
        got = graph(*map(array_of, inputs))
        yield from zip(map(np.asarray, got if type(got) is tuple else [got]), map(array_of, outputs), strict=True)


def passes(case, folder):
    """False if we refuse the case. A wrong answer fails the test."""
    try:
        pairs = list(results(case, folder))
    except nf.Error as error:
        assert "ndfuse lacks" in str(error) or "draws no random numbers" in str(error), case.name
        return False
    for got, want in pairs:
        assert (got.shape, got.dtype) == (want.shape, want.dtype), case.name
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, case.name)
        else:
            wide, rtol = (np.float32, 2**-6) if want.dtype == nf.bfloat16 else (want.dtype, case.rtol)  # as ONNX does
            np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol, case.atol, err_msg=case.name)
    return True


@pytest.mark.cpu_only
def test_nearly_all_cases_pass_and_none_is_wrong(cases, tmp_path, monkeypatch):
    monkeypatch.setattr(nf.config, "eager_below", DEFAULT_EAGER_BELOW)
    passed = sum(passes(case, tmp_path) for name, case in cases.items() if name not in (POOL, *HALVES))
    print(f"{passed} of {len(cases)} cases of onnx {onnx.__version__} pass")
    assert passed >= 0.95 * len(cases) > 1000


def test_a_share_of_the_cases_pass_as_kernels(cases, tmp_path):
    chosen = [name for name in cases.keys() - {POOL, *HALVES} if zlib.crc32(name.encode()) % COMPILED_SHARE == 0]
    assert sum(passes(cases[name], tmp_path) for name in sorted(chosen)) >= 0.9 * len(chosen) > 50


def test_a_mean_does_not_count_what_lies_beyond_the_padding(cases, tmp_path):
    """The case counts it, unlike onnxruntime and PyTorch."""
    ((got, _),) = results(cases[POOL], tmp_path)
    (want,) = runtime(tmp_path / "model.onnx")(*cases[POOL].data_sets[0][0])
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", HALVES)
def test_attention_in_float16_is_as_near_to_the_exact_result_as_the_case_is(cases, name, tmp_path):
    ((got, want),) = results(cases[name], tmp_path)
    q, k, v = (array_of(x).astype(np.float64) for x in cases[name].data_sets[0][0])
    powers = np.tril(np.exp(q @ k.mT / np.sqrt(q.shape[-1])))
    exact = powers / powers.sum(-1, keepdims=True) @ v
    assert abs(got - exact).max() <= abs(want - exact).max()
