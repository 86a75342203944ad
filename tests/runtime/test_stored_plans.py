"""Plans on disk: a second process gives the first one's bits without the compiler, and never takes a wrong plan."""

import numpy as np
import pytest
from children import output_of
from oracle import assert_same

import ndfuse as nf
from ndfuse._array.bridge import to_node
from ndfuse._ir.pending import program_of
from ndfuse._runtime import disk_cache, planning
from ndfuse._runtime.backends import HOST, kernel_code
from ndfuse._runtime.executable import executable_for
from ndfuse._transforms.compile.segment import segment_for

pytestmark = pytest.mark.cpu_only

PROGRAM = """
    import hashlib
    rng = np.random.default_rng(0)
    q, k, v = (nf.asarray(rng.standard_normal((2, 1024, 32), np.float32)) for _ in range(3))
    u = nf.asarray(rng.random((300, 300)))

    @nf.compile
    def relax(u):
        u[1:-1] = (u[:-2] + u[2:]) / 2
        return u.sum()

    results = [nf.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True), relax(u), u]
    results += [nf.tanh(q[0, :300] @ k[0].T), nf.fft.fft(u * 2).real + 1, nf.sort(u + 1, axis=0)]
    digest = hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in results))
    print(digest.hexdigest(), "ndfuse._compiler.schedule" in sys.modules)
"""


def test_second_process_needs_no_compiler(tmp_path):
    first, second = (output_of(PROGRAM, NDFUSE_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (first[1], second) == ("True", [first[0], "False"])


@pytest.fixture
def plans_made(tmp_path):
    """A function that runs a program with only the disk's caches, checks its result, and counts the planning."""
    calls, planned = [], planning.planned

    def run(program, data):
        for cache in (kernel_code, executable_for, segment_for):
            cache.cache_clear()
        calls.clear()
        assert_same(program(nf.asarray(data)), program(data))
        return len(calls)

    with nf.config.override(cache_dir=tmp_path, eager_below=0), pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "planned", lambda *args: calls.append(None) or planned(*args))
        yield run
    disk_cache._installation.cache_clear()


def test_each_difference_is_another_plan(plans_made):
    data = np.arange(60.0).reshape(6, 10)
    cases = [
        (lambda x: x[1:] * 2, data),
        (lambda x: x[:-1] * 2, data),
        (lambda x: x[1:] + 2, data),
        (lambda x: x[1:] * 2, data.astype(np.int64)),
        (lambda x: x[1:] * 2, data.astype(np.uint64)),
        (lambda x: x[1:] * 2, data.reshape(10, 6)),
    ]
    assert [plans_made(*case) for case in cases * 2] == [1] * 6 + [0] * 6
    assert plans_made(lambda x: x[1:] * 7, data + 1) == 0
    with nf.config.override(num_threads=nf.config.num_threads + 1):
        assert plans_made(*cases[0]) == 1


def test_plan_of_other_sources_is_not_used(plans_made, tmp_path):
    source, counts = tmp_path / "package" / "_compiler" / "plan.py", []
    source.parent.mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk_cache, "_PACKAGE", source.parents[1])
        for text in ("old", None, "newer"):
            if text:
                source.write_text(text)
            disk_cache._installation.cache_clear()
            counts.append(plans_made(lambda x: x - 1, np.ones(9)))
    assert counts == [1, 0, 1]


@pytest.mark.parametrize("pattern", ["*.plan", "?" * 64], ids=["plan", "code"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_lost_or_damaged_entry_is_made_again(plans_made, tmp_path, pattern, damage):
    case = lambda x: (x * x).sum(0), np.ones((9, 4))
    plans_made(*case)
    for path in (tmp_path / "kernels").glob(pattern):
        damage(path)
    assert [plans_made(*case) for _ in range(2)] == [1, 0]


def test_plan_that_was_stored_without_code_can_run(plans_made):
    data = np.arange(9.0)
    plans_made(lambda x: x, data)
    pending = nf.asarray(data) * 3 - 1
    executable_for(HOST, program_of([to_node(pending)])).reject()
    del pending
    assert [plans_made(lambda x: x * 3 - 1, data) for _ in range(2)] == [1, 0]


def test_stored_plan_can_be_explained_and_profiled(plans_made):
    plans_made(lambda x: x * 3 - 1, data := np.ones(9))
    executable_for.cache_clear()
    result = nf.asarray(data) * 3 - 1
    assert "multiply, subtract over [9]" in nf.explain(result, source=True)
    with nf.profile() as profile:
        assert_same(result, data * 2)
    assert (profile.launches, profile.compiles) == (1, 0)
