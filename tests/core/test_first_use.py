"""Modules are imported when they are first used. Most of these tests need a process in which none has been."""

import gc
import pickle
import pkgutil
from importlib import import_module

import numpy as np
import pytest
from children import needs_fork, output_of

import ndfuse as nf
from ndfuse import _numpy
from ndfuse._ir.primitive import PRIMITIVES, Primitive
from ndfuse._numpy import homes

pytestmark = pytest.mark.cpu_only
DEFAULTS = {"NDFUSE_EAGER_BELOW": "", "NDFUSE_CACHE_DIR": ""}


def loaded_by(script, packages):
    report = f"\nprint(*(p for p in {packages} if any(f'{{name}}.'.startswith(p + '.') for name in sys.modules)))"
    return output_of(script + report, **DEFAULTS)


def test_the_import_loads_only_settings_and_names():
    unused = ["ndfuse._ir", "ndfuse._runtime", "ndfuse._array", "pathlib", "platformdirs", "llvmlite", "numpy.fft"]
    assert loaded_by("dir(nf)", [*unused, "ndfuse._core"]) == ["ndfuse._core"]


def test_a_small_script_loads_no_compiler_and_no_other_library():
    script = "x = nf.random.rand(8, 8); x[1:] += nf.sin(x[:-1]) @ x; str(nf.fft.fft(x).sum())"
    unused = ["llvmlite.binding", "scipy", "optree", "platformdirs", "pathlib", "fractions", "ndfuse.linalg"]
    unused += ["ndfuse._numpy.ordering", "ndfuse._compiler.schedule", "ndfuse._transforms.compile.compiled"]
    assert loaded_by(script, [*unused, "ndfuse.fft"]) == ["ndfuse.fft"]


def test_seeding_and_single_draws_load_no_other_sampler():
    script = "nf.random.seed(1); nf.random.rand(); nf.random.normal(0, 2, 3); nf.random.randint(9)"
    unused = ["ndfuse.random._arrangements", "ndfuse.random._multivariate", "ndfuse._ir.primitives.sampling"]
    unused += ["ndfuse._numpy.elementwise", "ndfuse._numpy.indexing", "ndfuse._transforms.trees"]
    assert loaded_by(script, [*unused, "ndfuse.random"]) == ["ndfuse.random"]


def test_a_compiled_function_may_be_the_first_to_use_a_sampler():
    script = """
        def step(x):
            return x + nf.random.poisson(3, 3) + nf.random.permutation(3) + nf.random.dirichlet([1, 2, 3])

        for function in (nf.compile(step, strict=True), step):
            nf.random.seed(1)
            print(sum(function(nf.zeros(3))[0] for _ in range(3)).round(9))
    """
    compiled, plain = output_of(script, **DEFAULTS)
    assert compiled == plain


def test_the_table_of_homes_agrees_with_the_families():
    families = (import_module(x.name) for x in pkgutil.walk_packages(_numpy.__path__, "ndfuse._numpy."))
    assert {name: x.__name__ for x in families for name in getattr(x, "__all__", ())} == homes.PUBLIC
    assert all(hasattr(_numpy, name) for name in (*homes.HELPERS, *homes.MODULES))


def test_no_two_primitives_have_one_name():
    for name in nf._TOOLBOXES:
        getattr(nf, name)
    assert [x for x in gc.get_objects() if issubclass(type(x), Primitive) and PRIMITIVES[x.name] is not x] == []


def test_a_name_is_looked_for_once():
    for name in ("sin", "asarray", "grad", "linalg", "Array", "polyfit"):
        assert getattr(nf, name) is vars(nf)[name]


@needs_fork
def test_each_way_in_works_first():
    pickles = pickle.dumps((nf.median, nf.asarray, nf.sin, nf.linalg.det, nf.asarray([1.0, 2.0]), nf.float32(3)))
    script = f"""
        import pickle

        def unpickled():
            *functions, x, scalar = pickle.loads({pickles!r})
            return functions == [nf.median, nf.asarray, nf.sin, nf.linalg.det] and (x[1] * scalar).item() == 6

        def dispatched():
            x = nf.Array((4, 4))
            x[...] = 2
            with nf.profile() as profile:
                results = [np.cumsum(x), np.hypot(x, x), np.linalg.norm(x), np.fft.fftshift(x)]
            return not profile.host_calls and all(isinstance(y, nf.Array) for y in results)

        def strict():
            with np.errstate(all="raise"):
                return all(hasattr(nf, name) for name in nf.__all__)

        def traced():
            return nf.vmap(lambda x: nf.median(x) * nf.True_)(nf.ones((2, 3))).tolist() == [1, 1] and bool(nf.True_)

        def graph_files():
            from ndfuse._export.encoding import PRIMITIVES, SIGNATURES

            return set(SIGNATURES) <= set(PRIMITIVES)

        for first in (unpickled, dispatched, strict, traced, graph_files):
            if not os.fork():
                os._exit(not first())
            print(os.wait()[1])
    """
    assert output_of(script, **DEFAULTS) == ["0"] * 5


def test_threads_that_race_for_a_name_get_one_function():
    script = """
        from concurrent.futures import ThreadPoolExecutor

        def use(name):
            start.wait()
            return getattr(nf, name), nf.median, nf.abs, nf.absolute

        sys.setswitchinterval(1e-5)
        names = ["Array", "random", "einsum", "linalg", "profile", "unique", "grad", "pad"]
        start = threading.Barrier(len(names))
        for name, found in zip(names, ThreadPoolExecutor(len(names)).map(use, names)):
            print(found == (getattr(nf, name), nf.median, nf.abs, nf.abs))
    """
    assert output_of(script) == ["True"] * 8


@needs_fork
def test_a_fork_waits_for_another_threads_first_use():
    script = """
        class Slow:
            def find_spec(self, name, *_):
                if name == "ndfuse._array.cell":
                    halfway.set()
                    time.sleep(0.2)

        halfway = threading.Event()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=lambda: nf.arange).start()
        halfway.wait()
        if not os.fork():
            signal.alarm(20)
            os._exit(int(nf.arange(4).sum()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert output_of(script, **DEFAULTS) == [str(np.arange(4).sum())]


def test_a_first_use_that_is_interrupted_works_the_next_time():
    script = """
        from ndfuse._ir.primitive import Primitive

        def declare(primitive, usual=Primitive.__post_init__, stops={"add", "view", "power", "svd"}):
            usual(primitive)
            if primitive.name in stops:
                stops.remove(primitive.name)
                raise KeyboardInterrupt

        Primitive.__post_init__ = declare
        while True:
            try:
                print(*nf.grad(nf.linalg.det)(nf.diag(nf.arange(2.0, 4.0) ** 2)).round().ravel().tolist())
                break
            except KeyboardInterrupt:
                print("again")
    """
    *interrupts, a, b, c, d = output_of(script, **DEFAULTS)
    assert (interrupts, [float(x) for x in (a, b, c, d)]) == (["again"] * 4, [9, 0, 0, 4])
