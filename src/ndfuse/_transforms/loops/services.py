"""What native code needs around it: blocks of memory, the thread pool, signals, and calls of Python.

A run's *context* is an array of words with these, and then the words that it exchanges with Python.
"""

from __future__ import annotations

from collections.abc import Callable

from ndfuse._backends.cpu.llvm import Module, Variable, typed
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.cpu.threads import RESTING
from ndfuse._core.dtypes import INT64
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.code import Code, Int, Truth
from ndfuse._transforms.loops.memory import HEADER_BYTES, HOLDERS, LIST, LISTS, NEXT, SIZE

INTERPRETER = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyObject_CallNoArgs", "Py_DecRef")
HANDLER, LAUNCH, POOL, THREADS, SCRATCH, THREAD_STATE, REQUEST, ANSWER, SITE, MAY_UNDO, ROUTINES = range(4, 15)
STREAMS, TAPE, SPENT, SPENT_BY_LAST_LOOK, FREE = range(15, 20)
EXCHANGE = FREE + LISTS
# Requests. The others are the numbers of calls. Any gives Python a chance to handle signals.
ALLOCATE, HEAR_SIGNALS, CHECK_INPUTS, REFILL = -1, -2, -3, -4

WORK_BETWEEN_SIGNALS = 1 << 26  # in simple instructions: some tens of milliseconds
WORK_PER_TILE = 1 << 33
SHARED_FROM = 1 << 17  # less work than this is done before a second thread has its operands in cache
TILES = 16  # however many threads there are, so that sums do not depend on that
ALIGNED = 64  # elements. Tiles that start at a multiple of this share no cache line, and split no vector store
KERNEL = "ptr %bounds, ptr %numbers, ptr %arguments, ptr %scratch"


def cell(code: Code, number: Int) -> str:
    return code.offset("%context", 8, number)


def _call(code: Code, name: str, result: str, *arguments: str) -> str:
    return f"call {result} {code.read_pointer(cell(code, INTERPRETER.index(name)))}({', '.join(arguments)})"


def release_lock(code: Code) -> None:
    code.line(f"store ptr {code.assign(_call(code, 'PyEval_SaveThread', 'ptr'))}, ptr {cell(code, THREAD_STATE)}")


def take_lock(code: Code) -> None:
    code.line(_call(code, "PyEval_RestoreThread", "void", f"ptr {code.read_pointer(cell(code, THREAD_STATE))}"))


def write_routines(module: Module, target: Target) -> None:
    """Each leaves its result in `ANSWER`, and 0 there means that Python must take over."""
    code = Code(module, "internal void @ask(ptr %context) noinline", target)
    code.write(cell(code, ANSWER), code.integer(0))
    take_lock(code)
    result = code.assign(_call(code, "PyObject_CallNoArgs", "ptr", f"ptr {code.read_pointer(cell(code, HANDLER))}"))
    code.line(_call(code, "Py_DecRef", "void", f"ptr {result}"))
    with code.when(code.address(result) == 0):
        code.write(cell(code, ANSWER), code.integer(0))
    release_lock(code)

    code = Code(module, "internal void @allocate(ptr %context, i64 %bytes) noinline", target)
    nbytes = Value(code, INT64, "%bytes")
    number = 64 - code.intrinsic("ctlz", code.max(nbytes, HEADER_BYTES) - 1)
    is_listed, first = number < LISTS, cell(code, code.min(number, LISTS - 1) + FREE)
    block = code.read_pointer(first)
    with code.when(is_listed & (code.address(block) != 0)):
        code.line(f"store ptr {code.read_pointer(code.offset(block, 8, NEXT))}, ptr {first}")
        code.write(code.offset(block, 8, HOLDERS), code.integer(1))
        code.line(f"store ptr {block}, ptr {cell(code, ANSWER)}\nret void\n{code.label()}:")
    code.write(cell(code, REQUEST), code.integer(ALLOCATE))
    code.write(cell(code, EXCHANGE), code.select(is_listed, code.integer(1) << code.min(number, LISTS), nbytes))
    code.write(cell(code, EXCHANGE + 1), code.select(is_listed, number, 0))
    code.line("call void @ask(ptr %context)")

    for name, change in (("hold", 1), ("release", -1)):
        code = Code(module, f"internal void @{name}(ptr %context, ptr %block) noinline", target)
        holders = code.read("%block", INT64) + change
        code.write("%block", holders)
        with code.when(holders == 0):
            first = cell(code, code.read(code.offset("%block", 8, LIST), INT64) + FREE)
            code.line(f"store ptr {code.read_pointer(first)}, ptr {code.offset('%block', 8, NEXT)}")
            code.line(f"store ptr %block, ptr {first}")


def _check_answer(code: Code) -> None:
    code.check(code.read(cell(code, ANSWER), INT64) != 0)


def ask_python(code: Code, request: int, attributes: str = "") -> None:
    code.write(cell(code, REQUEST), code.integer(request))
    code.line(f"call void @ask(ptr %context) {attributes}")
    _check_answer(code)


def allocate(code: Code, nbytes: Int) -> tuple[str, str]:
    """The header and the data of a block, which the caller holds."""
    code.line(f"call void @allocate(ptr %context, {typed(code.word(nbytes))})")
    _check_answer(code)
    block = code.read_pointer(cell(code, ANSWER))
    code.write(code.offset(block, 8, SIZE), code.word(nbytes))
    return block, code.offset(block, 1, HEADER_BYTES)


def change_holders(code: Code, change: str, block: str) -> None:
    """Outlined code allocates nothing, and what it borrows is held by the code around it."""
    if block != "null" and not code.is_outlined:
        with code.when(code.address(block) != 0):
            code.line(f"call void @{change}(ptr %context, ptr {block})")


class Fuel:
    """The work that is left until the next look for Ctrl-C, and for variables that another thread has changed."""

    def __init__(self) -> None:
        self._slots: dict[Code, str] = {}

    def _slot(self, code: Code) -> str:
        if code not in self._slots:
            self._slots[code] = code.variable("i64", str(WORK_PER_TILE if code.is_outlined else WORK_BETWEEN_SIGNALS))
        return self._slots[code]

    def spend(self, code: Code, work: Int) -> None:
        code.write(self._slot(code), code.read(self._slot(code), INT64) - code.word(work))

    def report(self, code: Code) -> None:
        """Tell Python the work of the run so far."""
        spent = WORK_BETWEEN_SIGNALS - code.read(self._slot(code), INT64)
        code.write(cell(code, SPENT), code.read(cell(code, SPENT_BY_LAST_LOOK), INT64) + spent)

    def poll(
        self, code: Code, request: int = CHECK_INPUTS, *, is_bounded: bool = False, is_innermost: bool = False
    ) -> None:
        """Only the calling thread can ask Python, so a tile with a loop that may never end gives up instead."""
        if not code.is_outlined:
            with code.when(code.read(self._slot(code), INT64) < 0, rare=True):
                self.report(code)
                code.write(cell(code, SPENT_BY_LAST_LOOK), code.read(cell(code, SPENT), INT64))
                code.write(self._slot(code), code.integer(WORK_BETWEEN_SIGNALS))
                checks = code.checks
                # Told that the call returns, LLVM keeps the loop's variables in registers until it ends. That halves
                # the time of a tight loop, but in an outer one it takes registers from the loops inside.
                ask_python(code, request, "willreturn" * is_innermost)
                code.checks = checks  # it stops no turn half way
        elif not is_bounded:
            code.check(code.read(self._slot(code), INT64) >= 0)


def rest_threads(code: Code) -> None:
    """A library may have threads of its own, which ours must not spin against."""
    pool = code.read_pointer(cell(code, POOL))
    with code.when(code.address(pool) != 0):
        code.line(f"store atomic i64 1, ptr {code.offset(pool, 8, RESTING)} release, align 8")


def spread(
    code: Code, extent: Int, grain: Int, is_shared: Truth, body: Callable[[Code, Value, Value, Value], None]
) -> Int:
    """Run `body(code, start, stop, number)` for tiles of `range(extent)`, on the pool if they are to be shared.

    Each tile starts at a multiple of `grain`. This gives the number of tiles.
    """
    whole = code.greater(extent, 1)
    size = code.pick(is_shared, code.multiply(code.turns(whole, code.multiply(TILES, grain)), grain), whole)

    def kernel(inner: Code) -> None:
        start, stop = (inner.read(inner.offset("%bounds", 8, k), INT64) for k in range(2))
        body(inner, start, stop, start / inner.word(size))

    name, arguments = code.outlined(KERNEL, kernel)
    grid, tiles = code.stack("[5 x i64]"), Variable(code, code.integer(1))
    with code.when(is_shared):
        tiles.set(code.word(code.turns(whole, size)))
        for k, word in enumerate((tiles.get(), 1, extent, size)):
            code.write(code.offset(grid, 8, k), code.word(word))
        launch, pool, threads, scratch = (code.read_pointer(cell(code, k)) for k in (LAUNCH, POOL, THREADS, SCRATCH))
        code.line(
            f"call void {launch}(ptr {pool}, ptr {name}, ptr {grid}, ptr {arguments}, ptr {threads}, ptr {scratch})"
        )
    with code.when(code.negation(is_shared)):
        for k, word in enumerate((0, extent)):
            code.write(code.offset(grid, 8, k), code.word(word))
        code.line(f"call void {name}(ptr {grid}, ptr null, ptr {arguments}, ptr null)")
    count = tiles.get()
    del code.variables[tiles]
    return count
