"""The thread pool, in native code. It cuts a kernel's parallel loops into tiles and shares them out.

Each thread starts on its own run of tiles, so that it meets the same rows in every step of a loop, and then
helps the others. The caller works too, and never waits for a thread that is still waking up. Workers spin
briefly and then sleep. They are started and put to sleep with CPython's portable thread functions, and
never take the interpreter's lock. They serve one caller at a time, and any other runs its tiles alone.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ndfuse._backends.cpu.llvm import Function, Module, Variable, typed
from ndfuse._backends.cpu.memory import SCRATCH_BYTES, aligned_bytes
from ndfuse._backends.cpu.target import NativeSource, link
from ndfuse._core.dtypes import INT64, HostArray
from ndfuse._core.settings import MAX_THREADS
from ndfuse._core.shapes import MAX_DIMS
from ndfuse._core.system import at_fork, fork_safe_lock, large_stacks
from ndfuse._ir.builder import Value

# A few milliseconds, which bridges the Python between two training steps. An eighth of it made those a tenth slower.
SPINS = 1 << 17
SPINS_PER_YIELD = 1 << 10  # some tens of microseconds, beside which the system call costs little

# The pool's state is an array of int64. Words that different threads write are on different cache lines.
_LINE = 16
_OPEN, _JOB_COUNT, _KERNEL, _GRID, _ARGUMENTS, _THREADS, _ACQUIRE, _RELEASE, RESTING, _TAKEN = range(10)
_ACTIVE = _LINE
_SEATS = 2 * _LINE  # a line for each thread
_NEXT, _END, _ASLEEP, _LOCK, _STATE, _NUMBER, _SCRATCH = range(7)

# A grid is an array of int64: this header, an extent and a tile size for each parallel loop, and the kernel's numbers.
_TILES, _RANK, _SIZES = range(3)


class _Words:
    """An array of int64 that several threads may use."""

    def __init__(self, f: Function, pointer: str) -> None:
        self.f, self.pointer = f, pointer

    def at(self, k: Value | int) -> str:
        return self.f.element(self.pointer, INT64, k if isinstance(k, Value) else self.f.integer(k))

    def __getitem__(self, k: Value | int) -> Value:
        return self.f.value(INT64, 1, f"load atomic i64, ptr {self.at(k)} acquire, align 8")

    def __setitem__(self, k: Value | int, x: Value) -> None:
        self.f.line(f"store atomic {typed(x)}, ptr {self.at(k)} release, align 8")

    def change(self, operation: str, k: int, x: Value | int) -> Value:
        """Apply an atomic operation, ordered with all others, and give the old value."""
        operand = typed(x if isinstance(x, Value) else self.f.integer(x))
        old = self.f.value(INT64, 1, f"atomicrmw {operation} ptr {self.at(k)}, {operand} seq_cst")
        self.f.line("fence seq_cst")
        return old

    def pointer_at(self, k: int) -> str:
        return self.f.assign(f"inttoptr {typed(self[k])} to ptr")

    def seat(self, number: Value) -> _Words:
        return _Words(self.f, self.at(number * _LINE + _SEATS))


def _address(f: Function, pointer: str) -> Value:
    return f.value(INT64, 1, f"ptrtoint ptr {pointer} to i64")


class PoolSource(NativeSource):
    def text(self) -> str:
        module = Module()
        for write in (self._tile, self._work, self._worker, self._launch):
            write(module)
        return str(module)

    def load(self, binary: bytes) -> ThreadPool:
        return ThreadPool(link(binary, "launch", "worker"))

    @contextmanager
    def _spinning(self, f: Function, condition: Any) -> Iterator[None]:
        turns = Variable(f, f.integer(0))
        with f.repeat(condition):
            turns.set(turns.get() + 1)
            if "linux" in self.target.triple:  # the thread that this one waits for may be waiting for its core
                with f.when((turns.get() & (SPINS_PER_YIELD - 1)) == 0):
                    f.assign(f.call("i32", "sched_yield"))
            if self.target.is_x86:
                f.line(f.call("void", "llvm.x86.sse2.pause"))
            elif self.target.triple.startswith(("aarch64", "arm64")):
                f.line(f.call("void", "llvm.aarch64.isb", ("i32", "15")))
            yield

    def _tile(self, module: Module) -> None:
        f = Function(module, "internal void @tile(ptr %kernel, ptr %grid, ptr %arguments, ptr %scratch, i64 %number)")
        grid, bounds = _Words(f, "%grid"), _Words(f, f.stack(f"[{4 * MAX_DIMS} x i64]"))
        rank, rest = grid[_RANK], Variable(f, Value(f, INT64, "%number"))
        with f.count(f.integer(0), rank) as from_inside:
            pair = (rank - from_inside - 1) * 2
            extent, size = grid[pair + _SIZES], grid[pair + _SIZES + 1]
            tiles = (extent + size - 1) / size
            start = rest.get() % tiles * size
            rest.set(rest.get() / tiles)
            bounds[pair], bounds[pair + 1] = start, f.min(start + size, extent)
        numbers = grid.at(rank * 2 + _SIZES)
        f.line(f"call void %kernel(ptr {bounds.pointer}, ptr {numbers}, ptr %arguments, ptr %scratch)")

    def _work(self, module: Module) -> None:
        f = Function(module, "internal void @work(ptr %state, i64 %me, ptr %scratch)")
        state = _Words(f, "%state")
        job = ", ".join(f"ptr {state.pointer_at(k)}" for k in (_KERNEL, _GRID, _ARGUMENTS))
        threads = state[_THREADS]
        with f.count(f.integer(0), threads) as distance:
            seat = state.seat((distance + Value(f, INT64, "%me")) % threads)
            tile = Variable(f, seat.change("add", _NEXT, 1))
            with f.repeat(lambda: tile.get() < seat[_END]):
                f.line(f"call void @tile({job}, ptr %scratch, {typed(tile.get())})")
                tile.set(seat.change("add", _NEXT, 1))

    def _worker(self, module: Module) -> None:
        f = Function(module, "void @worker(ptr %seat)")
        seat = _Words(f, "%seat")
        state, me, done = _Words(f, seat.pointer_at(_STATE)), seat[_NUMBER], Variable(f, f.integer(0))

        def is_new(job: Value) -> Value:
            return (job != 0) & (job != done.get()) & (me < state[_THREADS])

        with f.repeat(lambda: me > 0):
            spins = Variable(f, f.integer(SPINS))
            with self._spinning(f, lambda: ~is_new(state[_OPEN]) & (spins.get() > 0)):
                spins.set(f.select(state[RESTING] == 0, spins.get() - 1, 0))
            with f.when(spins.get() == 0):
                # Whoever clears the flag owes the lock one release. If the caller got there first, collect it.
                seat.change("xchg", _ASLEEP, 1)
                sleeps = Variable(f, ~is_new(state[_OPEN]))
                with f.when(~sleeps.get()):
                    sleeps.set(seat.change("xchg", _ASLEEP, 0) == 0)
                with f.when(sleeps.get()):
                    f.assign(f"call i32 {state.pointer_at(_ACQUIRE)}(ptr {seat.pointer_at(_LOCK)}, i32 1)")
            # The caller does not return while a worker is active, so a job that is open now stays readable.
            state.change("add", _ACTIVE, 1)
            job = state[_OPEN]
            with f.when(is_new(job)):
                f.line(f"call void @work(ptr {state.pointer}, {typed(me)}, ptr {seat.pointer_at(_SCRATCH)})")
                done.set(job)
            state.change("sub", _ACTIVE, 1)

    def _launch(self, module: Module) -> None:
        parameters = "ptr %state, ptr %kernel, ptr %grid, ptr %arguments, ptr %limit, ptr %scratch"
        f = Function(module, f"void @launch({parameters})")
        state, tiles = _Words(f, "%state"), _Words(f, "%grid")[_TILES]
        threads = f.min(tiles, _address(f, "%limit"))
        is_shared = Variable(f, threads > 1)
        with f.when(is_shared.get()):
            is_shared.set(state.change("xchg", _TAKEN, 1) == 0)
        with f.when(~is_shared.get()), f.count(f.integer(0), tiles) as tile:
            f.line(f"call void @tile(ptr %kernel, ptr %grid, ptr %arguments, ptr %scratch, {typed(tile)})")
        with f.when(is_shared.get()):
            for word, pointer in ((_KERNEL, "%kernel"), (_GRID, "%grid"), (_ARGUMENTS, "%arguments")):
                state[word] = _address(f, pointer)
            state[_THREADS], state[RESTING] = threads, f.integer(0)
            with f.count(f.integer(0), threads) as number:
                seat = state.seat(number)
                seat[_NEXT], seat[_END] = tiles * number / threads, tiles * (number + 1) / threads
            state.change("xchg", _OPEN, state.change("add", _JOB_COUNT, 1) + 1)
            with f.count(f.integer(1), threads) as number:
                seat = state.seat(number)
                with f.when(seat[_ASLEEP] != 0), f.when(seat.change("xchg", _ASLEEP, 0) != 0):
                    f.line(f"call void {state.pointer_at(_RELEASE)}(ptr {seat.pointer_at(_LOCK)})")
            f.line("call void @work(ptr %state, i64 0, ptr %scratch)")
            state.change("xchg", _OPEN, 0)
            with self._spinning(f, lambda: state[_ACTIVE] != 0):
                pass
            state[_TAKEN] = f.integer(0)


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_POINTER = ctypes.c_void_p
_allocate_lock = _python_function("PyThread_allocate_lock", _POINTER)
_acquire_lock = _python_function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)
_release_lock = _python_function("PyThread_release_lock", None, _POINTER)
_start_thread = _python_function("PyThread_start_new_thread", ctypes.c_long, _POINTER, _POINTER)
_keep_forever = _python_function("Py_IncRef", None, ctypes.py_object)


class ThreadPool:
    """`launch` is the address of `launch(state, kernel, grid, arguments, threads, scratch)`, which runs a kernel."""

    def __init__(self, library: Any) -> None:
        self._worker, self.launch = library["worker"], library["launch"]
        self._words = (ctypes.c_int64 * (_SEATS + _LINE * MAX_THREADS))()
        self._scratch: list[HostArray] = []  # of each worker
        self._starting = fork_safe_lock()
        self.state = ctypes.addressof(self._words)
        _keep_forever((library, self._words, self._scratch))  # workers still use these when the interpreter exits
        self._start_afresh()
        at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        ctypes.memset(self._words, 0, ctypes.sizeof(self._words))
        self._scratch.clear()
        self._threads = 1
        for word, function in ((_ACQUIRE, _acquire_lock), (_RELEASE, _release_lock)):
            self._words[word] = ctypes.cast(function, _POINTER).value or 0

    def rest(self) -> None:
        """Have idle workers sleep at once, until the next launch."""
        self._words[RESTING] = 1

    def reserve(self, threads: int) -> int:
        """Have at least this many threads, the caller's included, and give the number."""
        while self._threads < threads:
            with self._starting:
                if self._threads < threads:
                    self._start_worker()
        return threads

    def _start_worker(self) -> None:
        """The tiles of one that fails to start go to the rest."""
        seat, lock, scratch = _SEATS + _LINE * self._threads, _allocate_lock(), aligned_bytes(SCRATCH_BYTES)
        _acquire_lock(lock, 1)
        self._scratch.append(scratch)
        self._words[seat + _LOCK : seat + _SCRATCH + 1] = [lock, self.state, self._threads, scratch.ctypes.data]
        self._threads += 1
        with large_stacks():
            _start_thread(self._worker, self.state + 8 * seat)
