"""Loops that assign to attributes, against the undecorated function."""

import _thread
import signal
import threading
import tracemalloc
from dataclasses import FrozenInstanceError, dataclass
from textwrap import dedent, indent
from types import SimpleNamespace

import loop_programs
import numpy as np
import pytest
from loop_programs import function_from

import ndfuse as nf
from ndfuse._transforms.loops import attributes

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def only_the_tests_own_threads(monkeypatch):
    """A worker of pytest-xdist has another thread, which would keep these loops in Python."""
    earlier = _thread._count()
    monkeypatch.setattr(attributes, "count_other_threads", lambda: max(_thread._count() - earlier, 0))


class Rod:
    steps = 0

    def __init__(self, xp=np, n=30):
        self.u, self.v = xp.linspace(0, 1, n) ** 2, xp.zeros(n)
        self.t, self.dt, self.last = 0, 0.125, None

    def slope(self):
        return self.v - self.u

    def step(self):
        self.u = self.u + self.dt * self.slope()
        self.t += self.dt
        self.steps += 1

    def advanced(self, result):
        self.step()
        return result

    def mark(self):
        if self.last is not None:
            self.last[0] += 1
        return self.v + 1 // (17 - self.steps)


def state(x):
    """The types and the bits of what an object holds."""
    if isinstance(x, Rod | SimpleNamespace):
        return {name: state(value) for name, value in vars(x).items()}
    if isinstance(x, tuple):
        return list(map(state, x))
    return (type(x), x.dtype, x.tolist()) if hasattr(x, "dtype") else (type(x), x)


def outcome(f, *args):
    try:
        result = f(*args)
    except (IndexError, ZeroDivisionError) as error:
        result = isinstance(error, IndexError)
    return state((result, *args))


def written(body):
    return function_from("def f(s, x):\n" + indent(dedent(body).strip("\n"), "    "))


NATIVE = {
    "methods": """
        for _ in range(100):
            s.step()
        return s.t""",
    "a while": """
        while s.t < 9:
            s.step()
            x[s.steps] = s.t""",
    "a swap": """
        for _ in range(101):
            for i in range(1, len(s.u) - 1):
                s.v[i] = (s.u[i - 1] + s.u[i + 1]) / 2 + s.t
            s.u, s.v = s.v, s.u
            s.t = s.t + 1""",
    "a sum that is reset": """
        for k in range(100):
            s.t = 0
            for i in range(k % 7):
                s.t += s.u[i]
            x[k] = s.t""",
    "an old value that is kept": """
        for _ in range(100):
            old, twice = s.u, 2 * s.u
            s.u = s.u + 1
            s.v = s.v + 3
            s.v[:] = old - twice + s.u
        return old""",
    "None at first": """
        for _ in range(100):
            if s.last is not None:
                s.v += s.last
            s.last = s.u * 2
        s.last[0] = 5""",
    "one array under two names": """
        for _ in range(100):
            s.u = s.v = s.u + 1
            s.u[0] = 0
        s.v[1] = 7""",
    "a view of an argument": """
        for i in range(100):
            s.u = x[i:]
            s.u[1] = s.u[0] + i
        s.u[5] = -1""",
    "results of a helper that writes": """
        total, sums = 0, s.u * 0
        for i in range(100):
            k, twice, late = i + 1, 2 * s.u, s.u + 1
            x[k] = s.advanced(s.t)
            total += s.advanced(i)
            sums += s.advanced(s.u)
            late += s.advanced(twice)
            x[i], s.v = s.advanced((total, late / 9))
        return total, sums""",
    "turns on threads that read one": """
        for _ in range(13):
            s.t += 1
            for i in range(len(x)):
                x[i] = x[i] * 0.5 + s.t""",
    "turns that would be independent without one": """
        for i in range(len(x)):
            s.t += 1
            x[i] = s.t""",
}
HANDED_OVER = {
    "a bad index": """
        for i in range(100):
            s.step()
            s.u[i] = s.t""",
    "a large integer": """
        for _ in range(100):
            s.t = s.t * 3 + 1
            s.u = s.u + 1""",
    "a result that cannot be stored": """
        for i in range(300):
            k = 2 * i
            x[k] = s.advanced(s.t)""",
    "a result that makes a large integer": """
        total = 1
        for i in range(100):
            total *= s.advanced(i + 2)
            x[i] = s.steps
        return total""",
    "a result of a shape that Python must broadcast": """
        for i in range(100):
            part = x[i : i + 30]
            part += s.advanced(s.u[: 30 if i % 9 else 1] * 2)
            part[:] = s.advanced(part[: 30 if i % 7 else 1] + s.t)""",
    "a flag": """
        for i in range(100):
            s.step()
            if i == 50:
                s.last = True""",
    "an index that the statement assigns": """
        for i in range(100):
            s.step()
            if i % 40 == 0:
                s.steps, x[s.steps] = 3, i""",
    "a counter that is an attribute": """
        for i in range(100):
            s.step()
            if i == 70:
                for s.steps in range(20):
                    x[s.steps] += 1""",
    "a helper that fails after writing to what it made": """
        for _ in range(100):
            s.last = s.mark()
            s.steps += 1""",
}


@pytest.mark.parametrize("xp", [np, nf])
@pytest.mark.parametrize("name", NATIVE | HANDED_OVER)
def test_attributes_end_as_in_python(name, xp):
    f, n = written((NATIVE | HANDED_OVER)[name]), 40_000 if "turns" in name and xp is np else 200
    compiled, ours, theirs = nf.compile(f), (Rod(xp), xp.zeros(n)), (Rod(xp), xp.zeros(n))
    for _ in range(2):
        assert outcome(compiled, *ours) == outcome(f, *theirs)
    assert compiled.loops.runs and (name in HANDED_OVER or not compiled.loops.notes), nf.explain(compiled)


@pytest.mark.parametrize("seed", range(100, 120))
def test_random_loops(seed):
    loop_programs.check(seed, loop_programs.in_attributes)


def test_one_attribute_that_is_reached_in_two_ways():
    def objects(a, b):
        for _ in range(100):
            a.t += 1 + b.t % 3

    def entries(a, b):
        for _ in range(100):
            a.t += 1 + b["t"] % 3

    def twin(a):
        b = Rod()
        b.__dict__ = vars(a)
        return b

    for f, others in (
        (objects, [lambda a: a, lambda a: Rod(), lambda a: a, twin]),
        (entries, [lambda a: {"t": 1}, vars]),
    ):
        compiled = nf.compile(f)
        for other in others:
            ours, theirs = Rod(), Rod()
            compiled(ours, other(ours))
            f(theirs, other(theirs))
            assert ours.t == theirs.t
        assert compiled.loops.runs, nf.explain(compiled)


def test_only_plain_attributes_are_native():
    @dataclass(slots=True)
    class Slotted:
        t: int = 0

    @dataclass(frozen=True)
    class Frozen:
        t: int = 0

    class Doubling:
        t = 0

        def __setattr__(self, name, value):
            vars(self)[name] = 2 * value % 1001

    class Clipped:
        kept = 0
        t = property(lambda self: self.kept, lambda self, value: setattr(self, "kept", value % 7))

    f = written("for _ in range(x):\n    s.t += 1\nreturn s.t")
    for make, is_native in ((Slotted, True), (lambda: SimpleNamespace(t=0), True), (Doubling, False), (Clipped, False)):
        compiled = nf.compile(f)
        assert compiled(make(), 100) == f(make(), 100) and bool(compiled.loops.runs) == is_native
    with pytest.raises(FrozenInstanceError):
        nf.compile(f)(Frozen(), 100)


def test_an_array_of_the_class_that_is_changed_in_place_becomes_the_instances():
    class Counter:
        counts = np.zeros(3)

    nf.compile(written("for _ in range(x):\n    s.counts += 1"))(counter := Counter(), 100)
    assert vars(counter)["counts"] is Counter.counts and Counter.counts.tolist() == [100] * 3


def test_vmap_does_not_call_a_function_again_that_assigns_to_an_attribute():
    def f(x):
        while x > -1:
            x = x - 1
            rod.steps += 1
        return x

    rod = Rod()
    with pytest.raises(TypeError, match="stands for many values"):
        nf.vmap(nf.compile(f))(nf.asarray([3.0, 20.0]))


def test_replaced_arrays_are_freed():
    compiled, rod = nf.compile(written("for _ in range(x):\n    s.step()")), Rod(n=10_000)
    compiled(rod, 100)
    tracemalloc.start()
    compiled(rod, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * rod.u.nbytes


def test_attributes_stay_current_for_another_thread(monkeypatch):
    def f(s, x):
        s.running = 1
        while s.running:
            x[0] += 1
            s.steps += 1

    def stop():
        while x[0] < 1000:
            pass
        seen.append(rod.steps)
        rod.running = 0

    rod, x, compiled, seen = Rod(), np.zeros(1), nf.compile(f), []
    rod.running = 0
    other = threading.Thread(target=stop, daemon=True)
    monkeypatch.undo()
    other.start()
    compiled(rod, x)
    other.join()
    assert seen[0] >= 999 and x[0] == rod.steps


def test_an_interrupt_leaves_attributes_as_far_as_the_loop_has_come(monkeypatch):
    def f(s, x):
        while True:
            x[0] = s.steps + 1
            s.steps += 1

    def press_ctrl_c():
        while x[0] < 10**6:
            pass
        _thread.interrupt_main()

    rod, x, compiled = Rod(), np.zeros(1), nf.compile(f)
    monkeypatch.setattr(attributes, "count_other_threads", int)  # the thread stands for the keyboard
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(rod, x)
    assert compiled.loops.runs and 0 <= x[0] - rod.steps <= 1


def test_attributes_stay_current_for_a_handler_of_signals():
    compiled, rod = nf.compile(written("for _ in range(x):\n    s.step()")), Rod()
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        compiled(rod, 100)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert rod.steps == 100 and not compiled.loops.runs and "handler" in nf.explain(compiled)


@pytest.mark.parametrize("patch", ["__setattr__", "property"])
def test_a_class_that_is_patched_later_is_followed(patch):
    class Clock:
        def __init__(self):
            self.t = 0.0

    def f(clock, out):
        for k in range(300):
            clock.t += 1
            out[k] = clock.t

    compiled, out = nf.compile(f), np.zeros(300)
    for _ in range(3):
        compiled(Clock(), out)
    assert compiled.loops.runs
    if patch == "property":
        Clock.t = property(lambda self: vars(self)["t"], lambda self, t: vars(self).update(t=min(t, 10.0)))
    else:
        Clock.__setattr__ = lambda self, name, t: object.__setattr__(self, name, min(t, 10.0))
    compiled(Clock(), out)
    assert out[-1] == 10


def test_an_attribute_that_is_also_a_global():
    f = function_from("def f(s, x):\n    for k in range(300):\n        s.T += 1\n        x[k] = T\n", T=0.0)
    view, x = Rod(), np.zeros(300)
    view.__dict__ = f.__globals__
    nf.compile(f)(view, x)
    assert x[-1] == 300
