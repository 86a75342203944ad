"""Native code that runs kernels one after another, in loops and branches.

The function is `drive(words, memory, scratch)`. The words are sizes, scalars and addresses of code, so that other
shapes and numbers need no other machine code. `memory` has the addresses of the operands and of the regions, and gets
those of the results after them. The work is in a function of a kernel's form, whose tiles are the loop's `parts`.
The integers that inlined kernels read are compiled in, each until a call comes with another value for it.

Kernels without loops are inlined, and 0-d values are stack slots, so scalar state ends up in registers. Other kernels
are called where they were compiled. The code runs without the interpreter's lock, which it takes back now and then
to run signal handlers.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.base import Source
from ndfuse._backends.cpu.launch import CpuLaunch
from ndfuse._backends.cpu.llvm import Function, Module, Variable, type_of, typed
from ndfuse._backends.cpu.memory import WORKSPACE
from ndfuse._backends.cpu.parts import InseparableError, check_gain, loop_to_cut
from ndfuse._backends.cpu.target import NativeSource, Target, binding, link, machine_code, machine_for
from ndfuse._backends.cpu.threads import ThreadPool
from ndfuse._backends.storage import stored_as
from ndfuse._compiler.ir import Kernel
from ndfuse._compiler.loops import turns
from ndfuse._core.dtypes import BOOL, INT32, INT64, UINT8, HostArray
from ndfuse._ir.builder import Value
from ndfuse._ir.primitive import Spec

WORK_BETWEEN_SIGNALS = 1 << 27  # simple instructions: some tens of milliseconds
MAX_DRIVERS = 256
_TURN_WORK = 16
_NEXT_MODULE = "\n; next module\n"
_SHARED = _WORDS, _MEMORY, _THREAD, _CALLERS_SCRATCH, _HAS_STOPPED = range(5)  # the words that the parts are given
_ENTRY = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)  # it raises what a signal handler raised


@dataclass(frozen=True)
class DriverSource(NativeSource):
    driver: str
    inlined: tuple[Source, ...]  # which the driver calls `kernel0`, `kernel1` and so on
    known: tuple[tuple[str, int], ...] = ()  # values of the driver that are constants, and so need not be loaded

    def text(self) -> str:
        driver = self.driver
        for name, number in self.known:
            driver = re.sub(rf"{name} = load (\w+), .*", rf"{name} = add \1 0, {number}", driver, count=1)
        return _NEXT_MODULE.join([driver, *(source.text() for source in self.inlined)])

    def binary(self, text: str) -> bytes:
        llvm = binding()
        module, *kernels = map(llvm.parse_assembly, text.split(_NEXT_MODULE))
        for number, kernel in enumerate(kernels):
            kernel.get_function("kernel").name = name = f"kernel{number}"
            module.link_in(kernel)
            module.get_function(name).linkage = "internal"
            module.get_function(name).add_function_attribute("alwaysinline")
        machine = machine_for(self.target)
        module.triple, module.data_layout = self.target.triple, str(machine.target_data)
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return machine_code(str(module), self.target)

    def load(self, binary: bytes) -> Any:
        return link(binary, "drive")


class _Code:
    """The machine code of a driver, for all the loops that share its text."""

    def __init__(self, source: DriverSource, load: Callable[[Source], Any]) -> None:
        self._source, self._load = source, load
        self._latest: tuple[dict[str, int], Any] | None = None

    def library(self, integers: dict[str, int]) -> Any:
        known, library = self._latest or (integers, None)
        if library is None or not known.items() <= integers.items():
            known = {name: number for name, number in known.items() if integers.get(name) == number}
            library = self._load(replace(self._source, known=tuple(known.items())))
            self._latest = known, library
        return library


_code_for = lru_cache(maxsize=MAX_DRIVERS)(_Code)


class Place(NamedTuple):
    """A stack slot with a 0-d value itself, or with the address of any other."""

    slot: str
    spec: Spec

    @property
    def slot_type(self) -> str:
        return "ptr" if self.spec.shape else type_of(stored_as(self.spec.dtype))

    @property
    def nbytes(self) -> int:
        return prod(self.spec.shape) * self.spec.dtype.itemsize


class Team(NamedTuple):
    """The threads that a driver is written for."""

    pool: ThreadPool
    threads: int


class _DriverFunction(Function):
    def at_entry(self, instruction: str) -> None:
        """Run an instruction once, before all others."""
        self._slots.append(instruction)

    def entry_word(self, table: str, number: int, type_name: str) -> str:
        name = f"{table}{number}"
        self.at_entry(f"{name}.at = getelementptr i64, ptr {table}, i64 {number}")
        self.at_entry(f"{name} = load {type_name}, ptr {name}.at")
        return name


@dataclass(frozen=True)
class Driver:
    """Call it with C-contiguous operands and an array for each of `regions`. It gives the regions with the results."""

    code: _Code
    kernels: Sequence[Any]  # which stay loaded while they are held
    words: bytes
    integers: dict[str, int]
    integer_operands: dict[str, int]  # their positions
    regions: Sequence[Spec]
    results: int
    threads: int  # that the pool must have

    def __call__(self, operands: Sequence[HostArray], regions: Sequence[HostArray]) -> list[HostArray]:
        library = self.code.library(
            self.integers | {name: int(operands[k]) for name, k in self.integer_operands.items()}
        )
        by_address = {region.ctypes.data: region for region in regions}
        addresses = [*(x.ctypes.data for x in operands), *by_address]
        memory = (ctypes.c_size_t * (len(addresses) + self.results))(*addresses)
        _ENTRY(library["drive"])(self.words, memory, WORKSPACE.scratch)
        return [by_address[address or 0] for address in memory[len(addresses) :]]


class DriverWriter:
    """Writes a driver from start to end. `load` gives the running code of a source.

    `steady` are the positions of the operands that are likely to be the same in every call.
    With several `parts`, it raises `InseparableError` for anything but one counted loop that falls into them.
    """

    def __init__(
        self,
        target: Target,
        load: Callable[[Source], Any],
        operands: Sequence[Spec],
        steady: Collection[int],
        team: Team,
        parts: int = 1,
    ) -> None:
        self._target, self._load, self._team, self._threads = target, load, team, 1
        self._parts, self._launches, self._length = parts, list[CpuLaunch](), 0
        header = "internal void @part(ptr %bounds, ptr %numbers, ptr %shared, ptr %scratch)"
        self._f = f = _DriverFunction(Module(), header)
        for name, k in (("%words", _WORDS), ("%memory", _MEMORY)):
            f.at_entry(f"{name} = inttoptr i64 {f.entry_word('%shared', k, 'i64')} to ptr")
        self._part = Value(f, INT64, f.entry_word("%bounds", 0, "i64")) if parts > 1 else f.integer(0)
        self._words: list[int] = []
        self._integers: dict[str, int] = {}
        self._regions: list[Spec] = []
        self._codes: list[Any] = []
        self._inlined: dict[Source, int] = {}
        self._work = 0  # of what has been written since the innermost loop began
        self._fuel = Variable(f, f.integer(WORK_BETWEEN_SIGNALS))
        self.operands = [self._at(f.entry_word("%memory", k, "ptr"), spec) for k, spec in enumerate(operands)]
        self._only_read = set(self.operands)
        self._integer_operands = {
            f"{self.operands[k].slot}.content": k
            for k in steady
            if not operands[k].shape and operands[k].dtype.kind in "bi"
        }

    def finish(self, results: Sequence[Place]) -> Driver:
        """The results must be distinct places from `place`."""
        f = self._f
        if self._parts > 1:
            check_gain(self._launches, self._length, self._parts, self._team.threads)
        addresses = [self._address(x) if x.spec.shape else self._region(x.spec) for x in results]
        first = len(self.operands) + len(self._regions)
        for k, (address, result) in enumerate(zip(addresses, results, strict=True), first):
            if not result.spec.shape:
                self._write(address, result)
            f.line(f"store ptr {address}, ptr {f.element('%memory', INT64, f.integer(k))}")
        self._write_entry()
        code = _code_for(DriverSource(self._target, str(f.module), tuple(self._inlined)), self._load)
        words = np.array(self._words, INT64).tobytes()
        integers = self._integers, self._integer_operands
        return Driver(code, self._codes, words, *integers, self._regions, len(results), self._threads)

    def _write_entry(self) -> None:
        self._f = f = _DriverFunction(self._f.module, "void @drive(ptr %words, ptr %memory, ptr %scratch)")
        thread = f.value(INT64, 1, f"call i64 {self._python('PyEval_SaveThread')}()")
        shared = self._stacked(["ptr %words", "ptr %memory", typed(thread), "ptr %scratch", "i64 0"])
        if self._parts > 1:
            self._share_out("@part", [self._parts, 1, self._parts, 1], shared)
        else:
            f.line(f"call void @part(ptr null, ptr null, ptr {shared}, ptr %scratch)")
        f.line(f"call void {self._python('PyEval_RestoreThread')}({typed(thread)})")

    # Words

    def _word(self, number: int) -> Value:
        self._words.append(number)
        return Value(self._f, INT64, self._f.entry_word("%words", len(self._words) - 1, "i64"))

    def _integer(self, number: int) -> Value:
        """A word that may be compiled in."""
        word = self._word(number)
        self._integers[word.code] = number
        return word

    def _table(self, numbers: Sequence[int]) -> str:
        start = len(self._words)
        self._words += numbers
        return self._f.element("%words", INT64, self._f.integer(start))

    def _stacked(self, words: Sequence[str]) -> str:
        """An array on the stack, of typed values that take eight bytes each."""
        f, array = self._f, self._f.stack(f"[{len(words)} x i64]")
        for k, word in enumerate(words):
            f.line(f"store {word}, ptr {f.element(array, INT64, f.integer(k))}")
        return array

    def _function(self, address: int) -> str:
        return self._f.assign(f"inttoptr {typed(self._word(address))} to ptr")

    # Places

    def place(self, spec: Spec) -> Place:
        """New memory."""
        place = self._slot(spec)
        if spec.shape:
            self._f.at_entry(f"store ptr {self._region(spec)}, ptr {place.slot}")
        return place

    def _slot(self, spec: Spec) -> Place:
        return Place(self._f.stack(Place("", spec).slot_type), spec)

    def _region(self, spec: Spec) -> str:
        self._regions.append(spec)
        return self._f.entry_word("%memory", len(self.operands) + len(self._regions) - 1, "ptr")

    def _at(self, address: str, spec: Spec) -> Place:
        """A place through which memory that is not its own may be read."""
        place = self._slot(spec)
        if not spec.shape:
            self._f.line(f"{place.slot}.content = load {place.slot_type}, ptr {address}, align 1")
        self._fill(place, address if spec.shape else f"{place.slot}.content")
        return place

    def _content(self, place: Place) -> str:
        return self._f.assign(f"load {place.slot_type}, ptr {place.slot}")

    def _fill(self, place: Place, content: str) -> None:
        self._f.line(f"store {place.slot_type} {content}, ptr {place.slot}")

    def _address(self, place: Place) -> str:
        return self._content(place) if place.spec.shape else place.slot

    def _item_address(self, stack: Place, index: Value) -> str:
        shape, dtype = stack.spec
        offset = index * self._word(prod(shape[1:])) if shape[1:] else index
        return self._f.element(self._address(stack), dtype, offset)

    def _write(self, address: str, source: Place) -> None:
        f = self._f
        if not source.spec.shape:
            f.line(f"store {source.slot_type} {self._content(source)}, ptr {address}, align 1")
            return
        self._work += source.nbytes // 8
        if prod(source.spec.shape) % self._parts:
            raise InseparableError
        share = self._word(source.nbytes // self._parts)
        target, origin = (f.element(x, UINT8, self._part * share) for x in (address, self._address(source)))
        f.copy(target, origin, share)

    def item(self, stack: Place, index: Value) -> Place:
        """`stack[index]`, to be read."""
        item = self._at(self._item_address(stack, index), Spec(stack.spec.shape[1:], stack.spec.dtype))
        if stack in self._only_read:
            self._only_read.add(item)
        return item

    def set_item(self, stack: Place, index: Value, source: Place) -> None:
        self._write(self._item_address(stack, index), source)

    def copy(self, target: Place, source: Place) -> None:
        self._write(self._address(target), source)

    def move(self, targets: Sequence[Place], sources: Sequence[Place]) -> None:
        """Give each target its source's value, all at once. Places trade their memory, so no array is copied."""
        sources = list(sources)
        for k, target in enumerate(targets):
            if (source := sources[k]) != target:
                old, new = self._content(target), self._content(source)
                self._fill(target, new)
                self._fill(source, old)
                sources = [source if place == target else place for place in sources]

    # Kernels

    def launch(self, kernel: Kernel, launch: CpuLaunch, buffers: Sequence[Place], scalars: Sequence[Any]) -> None:
        """Run a launch. One of several tiles goes to the thread pool."""
        f, self._work = self._f, self._work + _work(kernel)
        grid = launch.grid.tolist()
        for place, source in launch.parts:
            self._codes.append(code := self._load(source))
            grid[place] = code.address
        numbers = grid[len(grid) - launch.source.numbers :]
        words = launch.scalar_words(scalars)
        pointers = [f"ptr {self._address(place)}" for place in buffers]
        self._launches.append(launch)
        cut = self._loop_to_cut(kernel, launch, buffers) if self._parts > 1 else None
        if any(kernel.nests()) or launch.tiles > 1:
            self._codes.append(code := self._load(launch.source))
            entry = self._function(code["kernel"])
            arguments = self._stacked([*pointers, *(typed(self._word(x)) for x in words)])
            if cut is not None or launch.tiles == 1:
                with self._own_tiles(kernel, launch, cut) as bounds:
                    passed = bounds, self._table(numbers), arguments, "%scratch"
                    f.line(f"call void {entry}({', '.join(f'ptr {x}' for x in passed)})")
            else:
                self._share_out(entry, grid, arguments)
            return
        # Floats are never constants: LLVM and the processor disagree on which NaN an invalid operation gives.
        exact = [op.dtype.kind in "biu" for op in launch.source.kernel.ops if op.kind == "scalar"]
        values = [self._integer(x) if is_exact else self._word(x) for x, is_exact in zip(words, exact, strict=True)]
        table = self._stacked([typed(self._integer(number)) for number in numbers])
        arguments = self._stacked([*pointers, *map(typed, values)])
        name = f"kernel{self._inlined.setdefault(launch.source, len(self._inlined))}"
        f.line(f.call("void", name, ("ptr", "null"), ("ptr", table), ("ptr", arguments), ("ptr", "%scratch")))

    def _loop_to_cut(self, kernel: Kernel, launch: CpuLaunch, buffers: Sequence[Place]) -> int | None:
        """None for work on 0-d values, which every part does for itself."""
        places = dict(zip(launch.buffers, buffers, strict=True))
        stored = {store.buffer for store in kernel.stores}
        changing = {
            k: x.spec.shape for k, x in places.items() if k in stored or (x.spec.shape and x not in self._only_read)
        }
        if not any(changing.values()) and launch.tiles == 1:
            return None
        return loop_to_cut(kernel, launch, {k: prod(shape) for k, shape in changing.items()}, self._parts)

    @contextmanager
    def _own_tiles(self, kernel: Kernel, launch: CpuLaunch, cut: int | None) -> Iterator[str]:
        """Run the block for the bounds of each tile of this part. With no loop to `cut`, all of the kernel is one."""
        if cut is None:
            yield self._table([end for loop in kernel.loops for end in (0, loop.axis.extent)])
            return
        f, bounds = self._f, list[Value]()
        with ExitStack() as loops:
            for number, ((axis, _), most) in enumerate(zip(kernel.loops, launch.largest_tile, strict=True)):
                share, step = self._word(axis.extent // (self._parts if number == cut else 1)), self._word(most)
                start = self._part * share if number == cut else f.integer(0)
                first = loops.enter_context(f.count(start, start + share, step))
                bounds += first, f.min(first + step, start + share)
            yield self._stacked(list(map(typed, bounds)))

    def _share_out(self, entry: str, grid: Sequence[int], arguments: str) -> None:
        pool, threads = self._team.pool, min(grid[0], self._team.threads)
        self._threads = max(self._threads, threads)
        function, state, limit = map(self._function, (pool.launch, pool.state, threads))
        passed = state, entry, self._table(grid), arguments, limit, "%scratch"
        self._f.line(f"call void {function}({', '.join(f'ptr {x}' for x in passed)})")

    # Control flow

    def _check_is_whole(self) -> None:
        if self._parts > 1:
            raise InseparableError

    def _truth(self, flag: Place) -> Value:
        return self._f.cast(self._f.read(flag.slot, UINT8), BOOL)

    def branch(self, flag: Place, on_true: Callable[[], None], on_false: Callable[[], None]) -> None:
        """Write the code of both sides, the true one first."""
        self._check_is_whole()
        f, holds = self._f, self._truth(flag)
        with f.when(holds):
            on_true()
        with f.when(~holds):
            on_false()

    @contextmanager
    def count(self, length: int, reverse: bool) -> Iterator[Value]:
        """Run the block for each index below `length`."""
        if self._length:
            self._check_is_whole()
        stop, self._length = self._word(length), length or 1
        with self._f.count(self._f.integer(0), stop) as counter, self._turn():
            yield stop - 1 - counter if reverse else counter

    @contextmanager
    def repeat(self, flag: Place) -> Iterator[None]:
        """Run the block while a 0-d boolean is true."""
        self._check_is_whole()
        with self._f.repeat(lambda: self._truth(flag)), self._turn():
            yield

    @contextmanager
    def _turn(self) -> Iterator[None]:
        f, outer, self._work = self._f, self._work, _TURN_WORK
        yield
        self._fuel.set(self._fuel.get() - self._word(self._work))
        self._work = outer
        with f.when(self._fuel.get() < 0, rare=True):
            shared = [f.element("%shared", INT64, f.integer(k)) for k in _SHARED]
            with f.when(f.read(shared[_CALLERS_SCRATCH], INT64) == f.value(INT64, 1, "ptrtoint ptr %scratch to i64")):
                f.line(f"call void {self._python('PyEval_RestoreThread')}({typed(f.read(shared[_THREAD], INT64))})")
                with f.when(f.value(INT32, 1, f"call i32 {self._python('PyErr_CheckSignals')}()") != 0):
                    f.line(f"store atomic i64 1, ptr {shared[_HAS_STOPPED]} monotonic, align 8")
                f.assign(f"call i64 {self._python('PyEval_SaveThread')}()")
            with f.when(f.value(INT64, 1, f"load atomic i64, ptr {shared[_HAS_STOPPED]} monotonic, align 8") != 0):
                f.line("ret void")
            self._fuel.set(f.integer(WORK_BETWEEN_SIGNALS))

    def _python(self, name: str) -> str:
        """A function of the interpreter."""
        return self._function(_address_of(getattr(ctypes.pythonapi, name)))


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _work(kernel: Kernel) -> int:
    """Roughly, and rather too much: as if every operation were in the longest reduction."""
    cost = sum(op.primitive.cost if op.primitive else 1 for op in kernel.ops)
    return cost * turns(kernel.loops) * max(turns(op.loops) for op in kernel.ops)
