"""The processor that code is generated for, and the way from LLVM IR to running machine code."""

from __future__ import annotations

import weakref
from collections import defaultdict
from ctypes import string_at
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count
from typing import Any

from ndfuse._core.dtypes import DType
from ndfuse._core.loading import imported
from ndfuse._core.system import fork_safe_lock

LIBRARIES_PER_LINKER = 32
# Every call of llvmlite takes a lock of its own, which a child must not inherit. So this one is taken first.
COMPILING = fork_safe_lock()


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @cache  # noqa: B019 (a process sees a handful of targets)
    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def instruction_set(self) -> str:
        return {64: "AVX-512", 32: "AVX2", 16: "SSE" if self.is_x86 else "NEON"}[self.vector_bytes]

    @property
    def keeps_up_with_memory(self) -> bool:
        """Whether asking early for a long read only slows it. That holds for AMD's processors from Zen 4 on."""
        return self.has("sse4a") and self.vector_bytes == 64

    def masks(self, dtype: DType) -> bool:
        """Whether one instruction loads or stores some lanes of this dtype."""
        return self.vector_bytes == 64 or (self.vector_bytes == 32 and dtype.itemsize >= 4)


@cache
def binding() -> Any:
    """LLVM takes some 50 ms to load, and a program whose work is all small never needs it."""
    return imported("llvmlite.binding")


@cache
def host_target() -> Target:
    with COMPILING:
        llvm = binding()
        triple = llvm.get_process_triple()
        if "windows" in triple:
            # LLVM's COFF loader reads a negative addend as unsigned, and aborts. ELF objects keep Windows' conventions.
            triple += "-elf"
        return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _new_machine(target: Target) -> Any:
    llvm = binding()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Windows has only LLVM's older linker, which maps code and constants apart. It would abort on a relative address
    # if a huge array had come to lie between them.
    reloc, model = ("static", "large") if target.is_windows else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc=reloc, codemodel=model, jit=True
    )


machine_for = cache(_new_machine)  # for calls that take llvmlite's lock
_idle_machines: defaultdict[Target, list[Any]] = defaultdict(list)


def _emitted(machine: Any, module: Any, is_object: bool) -> bytes:
    """llvmlite's `emit_object`, without the lock that would keep all other threads out of LLVM meanwhile."""
    ffi = binding().ffi
    emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    with ffi.OutputString() as error:
        if not (buffer := getattr(emit, "_cfn", emit)(machine, module, int(is_object), error)):
            raise RuntimeError(str(error))
    try:
        return string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _optimize(module: Any, machine: Any) -> None:
    llvm = binding()
    with llvm.create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_unrolling = options.slp_vectorization = False  # they take long, and gain little
        options.loop_vectorization = options.loop_interleaving = True
        with llvm.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
            passes.run(module, builder)


def _generated(source: str, target: Target, is_object: bool, optimized: bool = False) -> bytes:
    """LLVM works in several threads at once, provided that they share no context and no machine.

    Kernels are explicit enough to need no pass. That matters, since llvmlite leaks 1.5 KB with each run of some.
    """
    try:
        machine = _idle_machines[target].pop()
    except IndexError:
        machine = _new_machine(target)
    try:
        with binding().create_context() as context, binding().parse_assembly(source, context) as module:
            module.triple, module.data_layout = target.triple, str(machine.target_data)
            module.verify()
            if optimized:
                _optimize(module, machine)
            return _emitted(machine, module, is_object)
    finally:
        _idle_machines[target].append(machine)


def machine_code(source: str, target: Target, *, optimized: bool = False) -> bytes:
    """An object file for a module of LLVM IR."""
    return _generated(source, target, True, optimized)


def assembly(source: str, target: Target) -> str:
    return _generated(source, target, False).decode("latin1")


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """It keeps some kilobytes for each library that it has ever loaded, and is freed with the last of them."""
    target = host_target()
    return binding().create_lljit_compiler(
        machine_for(target), use_jit_link=not target.is_windows, suppress_errors=True
    )


class LinkedCode:
    """The address of each symbol of an object file, which stays loaded while this is held.

    `symbol` and `address` are those of the first.
    """

    def __init__(self, addresses: dict[str, int]) -> None:
        self._addresses = addresses
        self.symbol, self.address = next(iter(addresses.items()))

    def __getitem__(self, symbol: str) -> int:
        return self._addresses[symbol]


_library_numbers = count()
# The collector may run in any thread and under any lock, so it only notes what the next `link` is to unload.
_loaded: dict[weakref.ref[LinkedCode], Any] = {}
_dropped: list[weakref.ref[LinkedCode]] = []


def link(code: bytes, *symbols: str) -> LinkedCode:
    while _dropped:
        del _loaded[_dropped.pop()]
    builder = binding().JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    number = next(_library_numbers)
    library = builder.link(_linker(number // LIBRARIES_PER_LINKER), f"library{number}")
    linked = LinkedCode({symbol: library[symbol] for symbol in symbols})
    _loaded[weakref.ref(linked, _dropped.append)] = library
    return linked


@dataclass(frozen=True)
class NativeSource:
    """A source in LLVM IR."""

    target: Target

    def binary(self, text: str) -> bytes:
        return machine_code(text, self.target)
