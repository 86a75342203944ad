"""The native entry point: any number of launches as one builtin function of CPython.

A call through ctypes, with the addresses that it needs, costs microseconds, and so does Python between two launches.
The builtin looks up its own buffers and numbers, and notes its own end, so no interrupt can land inside it.
"""

from __future__ import annotations

import ctypes
import sys
from array import array
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from ndfuse._backends.cpu.llvm import Function, Module, Variable, typed
from ndfuse._backends.cpu.memory import TEMPORARY_BYTES
from ndfuse._backends.cpu.target import LinkedCode, NativeSource, link
from ndfuse._backends.cpu.threads import ThreadPool
from ndfuse._core.dtypes import INT32, INT64, UINT8
from ndfuse._ir.builder import Value

if TYPE_CHECKING:
    from ndfuse._backends.cpu.launch import CpuLaunch

# With less work the interpreter's lock is kept: that is some tens of microseconds, and a busy thread would not give
# the lock back for five milliseconds.
UNLOCKED_FROM = 1 << 20

_ARRAY_DATA = object.__basicsize__  # the data pointer is the first field of NumPy's array
_BYTES_DATA = bytes.__basicsize__ - 1
_METH_FASTCALL = 0x80

# A table is an array of int64. It has these words, then a pair for each value to look up, and then the launches.
_FUNCTIONS = (
    *("PyObject_GetItem", "PyObject_GetAttr", "Py_DecRef", "PyErr_Occurred", "PyList_SetSlice", "PyBool_FromLong"),
    *("PyFloat_AsDouble", "PyLong_AsLongLong", "PyLong_AsUnsignedLongLongMask", "PyObject_IsTrue"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals"),
)
_HEADER = (*_FUNCTIONS, "launch", "state", "host", "marks", "unlocks", "start", "values")
_UNLOCKS, _START = _HEADER.index("unlocks"), _HEADER.index("start")
_KINDS = "afiub"  # of a value: an array, or the kind of a number's dtype
_ARGUMENTS = "buffers", "numbers", "finished", "workspace", "block", "threads"
_HOST = sys.intern("host")


class SequenceSource(NativeSource):
    def text(self) -> str:
        return _Writer().text()

    def load(self, binary: bytes) -> Sequencer:
        return Sequencer(link(binary, "sequence"))


class _Writer:
    """Python's objects are integers here. `self` is a tuple whose first item is the table, as bytes."""

    def __init__(self) -> None:
        self.f = f = Function(Module(), "i64 @sequence(i64 %self, i64 %objects, i64 %count)")
        self.table = self._word(Value(f, INT64, "%self") + tuple.__basicsize__, 0) + _BYTES_DATA
        self.given = {name: self._word(Value(f, INT64, "%objects"), k) for k, name in enumerate(_ARGUMENTS)}

    def _at(self, address: Value, k: Value | int = 0) -> str:
        return self.f.assign(f"inttoptr {typed(address + k * 8)} to ptr")

    def _word(self, address: Value, k: Value | int) -> Value:
        return self.f.read(self._at(address, k), INT64)

    def _header(self, name: str) -> Value:
        return self._word(self.table, _HEADER.index(name))

    def _call(self, name: str, *arguments: Value, returns: str = "i64") -> str:
        return f"call {returns} {self._at(self._header(name))}({', '.join(map(typed, arguments))})"

    def _result(self, name: str, *arguments: Value) -> Value:
        return self.f.value(INT64, 1, self._call(name, *arguments))

    def _fail_if(self, condition: Value) -> None:
        with self.f.when(condition, rare=True):
            self.f.line("ret i64 0")

    def text(self) -> str:
        f, given = self.f, self.given
        # Python itself would miss a signal that came to a worker, for as long as this thread kept its lock.
        self._fail_if(f.value(INT32, 1, self._call("PyErr_CheckSignals", returns="i32")) != 0)
        block = self._word(given["block"] + _ARRAY_DATA, 0)
        values, count = block + self._header("start"), self._header("values")
        f.write(self._at(values), block)
        with f.count(f.integer(0), count) as k:
            kind, key = (self._word(self.table, 2 * k + len(_HEADER) + part) for part in (0, 1))
            f.write(self._at(values, k + 1), self._looked_up(kind, key))
        threads, thread = self._result("PyLong_AsLongLong", given["threads"]), Variable(f, f.integer(0))
        with f.when(self._header("unlocks") != 0):
            thread.set(self._result("PyEval_SaveThread"))
        self._launch_all(self.table + (2 * count + len(_HEADER)) * 8, values, values + (count + 1) * 8, threads)
        with f.when(thread.get() != 0):
            f.line(self._call("PyEval_RestoreThread", thread.get(), returns="void"))
        end = f.integer(sys.maxsize)
        noted = self._call("PyList_SetSlice", given["finished"], end, end, self._header("marks"), returns="i32")
        self._fail_if(f.value(INT32, 1, noted) != 0)
        f.line(f"ret {typed(self._result('PyBool_FromLong', f.integer(1)))}")
        return str(f.module).replace("\nret void", "")

    def _looked_up(self, kind: Value, key: Value) -> Value:
        """The address of a buffer's elements, or a number in the form that kernels take."""
        f, word = self.f, Variable(self.f, self.f.integer(0))
        item = self._result("PyObject_GetItem", f.select(kind == 0, self.given["buffers"], self.given["numbers"]), key)
        self._fail_if(item == 0)
        with f.when(kind == _KINDS.index("a")):
            host = self._result("PyObject_GetAttr", item, self._header("host"))
            with f.when(host != 0):
                word.set(self._word(host + _ARRAY_DATA, 0))
                f.line(self._call("Py_DecRef", host, returns="void"))
        with f.when(kind == _KINDS.index("f")):
            number = f.assign(self._call("PyFloat_AsDouble", item, returns="double"))
            word.set(f.value(INT64, 1, f"bitcast double {number} to i64"))
        for letter, function in (("i", "PyLong_AsLongLong"), ("u", "PyLong_AsUnsignedLongLongMask")):
            with f.when(kind == _KINDS.index(letter)):
                word.set(self._result(function, item))
        with f.when(kind == _KINDS.index("b")):
            word.set(
                f.cast(f.cast(f.value(INT32, 1, self._call("PyObject_IsTrue", item, returns="i32")), UINT8), INT64)
            )
        f.line(self._call("Py_DecRef", item, returns="void"))
        self._fail_if(self._result("PyErr_Occurred") != 0)
        return word.get()

    def _launch_all(self, first: Value, values: Value, arguments: Value, threads: Value) -> None:
        """A launch is its kernel, two lengths, a value and an offset for each argument, and its grid. Then a zero."""
        f, launch = self.f, Variable(self.f, first)
        scratch = self._word(self.given["workspace"] + _ARRAY_DATA, 0) + TEMPORARY_BYTES
        with f.repeat(lambda: self._word(launch.get(), 0) != 0):
            kernel, count, grid_bytes = (self._word(launch.get(), k) for k in range(3))
            with f.count(f.integer(0), count) as k:
                value, offset = (self._word(launch.get(), 2 * k + 3 + part) for part in (0, 1))
                f.write(self._at(arguments, k), self._word(values, value) + offset)
            grid = launch.get() + (2 * count + 3) * 8
            f.line(
                self._call("launch", self._header("state"), kernel, grid, arguments, threads, scratch, returns="void")
            )
            launch.set(grid + grid_bytes)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("call", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Sequencer:
    def __init__(self, library: Any) -> None:
        self._library = library
        self.definition = _MethodDefinition(b"sequence", library["sequence"], _METH_FASTCALL, None)
        self.functions = [ctypes.cast(getattr(ctypes.pythonapi, x), ctypes.c_void_p).value or 0 for x in _FUNCTIONS]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # a builtin reads its definition even as it is freed


class Table:
    """The words for some launches, with blanks for all that depends on sizes.

    A buffer that is not `in_block` is in `buffers`, under its home or its own name.
    """

    def __init__(
        self,
        sequencer: Sequencer,
        pool: ThreadPool,
        launches: Sequence[tuple[CpuLaunch, LinkedCode, Sequence[tuple[int, LinkedCode]]]],
        homes: Mapping[int, int],
        in_block: Container[int],
        tasks: int,
    ) -> None:
        values: dict[tuple[int, int], int] = {}  # by kind and key. Value 0 is the block's address

        def value(kind: str, key: int) -> tuple[int, int]:
            return values.setdefault((_KINDS.index(kind), key), len(values) + 1), 0

        words: list[int] = []
        offsets, grids, addresses, longest = [], [], [], 0
        for launch, code, parts in launches:
            count = len(launch.buffers) + len(launch.scalars)
            words += code["kernel"], count, 8 * len(launch.grid)
            for home in (homes.get(k, k) for k in launch.buffers):
                words += (0, 0) if home in in_block else value("a", home)
                offsets += [(len(words) - 1, home)] if home in in_block else []
            words += chain.from_iterable(map(value, launch.scalar_kinds, launch.scalars))
            grids.append(len(words))
            addresses += [(len(words) + place % len(launch.grid), part.address) for place, part in parts]
            words += launch.grid
            longest = max(longest, count)
        marks = (None,) * tasks
        header = [*sequencer.functions, pool.launch, pool.state, id(_HOST), id(marks), 0, 0, len(values)]
        header += [n for kind, key in values for n in (kind, id(key))]
        self._words = array("q", [*header, *words, 0])
        self._offsets = [(len(header) + position, home) for position, home in offsets]
        self._grids = [len(header) + position for position in grids]
        self._addresses = [(len(header) + position, address) for position, address in addresses]
        self._held = marks, tuple(values), tuple(x[1:] for x in launches)
        self._definition = ctypes.addressof(sequencer.definition)
        self.own_bytes = 8 * (1 + len(values) + longest)  # which the function needs in the block, after the buffers

    def builtin(
        self, grids: Sequence[array[int]], work: int, offsets: Mapping[int, int], start: int
    ) -> Callable[..., object]:
        """`function(buffers, numbers, finished, workspace, block, threads)`, for the same kernels at these sizes.

        The function has the block from `start` on to itself. It adds an item to `finished` for each task.
        """
        words = self._words[:]
        for position, home in self._offsets:
            words[position] = offsets[home]
        for position, grid in zip(self._grids, grids, strict=True):
            words[position : position + len(grid)] = grid
        for position, address in self._addresses:
            words[position] = address
        words[_UNLOCKS], words[_START] = work >= UNLOCKED_FROM, start
        return _new_builtin(self._definition, (words.tobytes(), self._held), None)  # type: ignore[no-any-return]
