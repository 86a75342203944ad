"""Launching a small kernel straight from NumPy arrays, as a builtin function of CPython.

A call through ctypes, with the addresses that it needs, costs microseconds. This costs what `len` does. It keeps the
interpreter's lock and uses no shared state, so it needs no other lock.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ndfuse._backends.cpu.target import NativeSource, link

ARRAY_DATA = object.__basicsize__  # the data pointer is the first field of NumPy's array
_BYTES_DATA = bytes.__basicsize__ - 1
_BYTES_SIZE = object.__basicsize__
_METH_FASTCALL = 0x80

# `self` is a tuple whose first item is bytes: the addresses of None, of two functions and of the kernel, then the grid.
_TEXT = f"""
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define ptr @call(ptr %self, ptr %objects, i64 %count) nounwind {{
start:
  %first_item = getelementptr i8, ptr %self, i64 {tuple.__basicsize__}
  %header = load ptr, ptr %first_item
  %words = getelementptr i8, ptr %header, i64 {_BYTES_DATA}
  %buffers = sub i64 %count, 1
  %last = getelementptr ptr, ptr %objects, i64 %buffers
  %scalars = load ptr, ptr %last
  %size_at = getelementptr i8, ptr %scalars, i64 {_BYTES_SIZE}
  %size = load i64, ptr %size_at
  %room = add i64 %size, %count
  %arguments = alloca i64, i64 %room
  br label %test
test:
  %k = phi i64 [0, %start], [%next, %copy]
  %slot = getelementptr ptr, ptr %arguments, i64 %k
  %more = icmp slt i64 %k, %buffers
  br i1 %more, label %copy, label %run
copy:
  %array_at = getelementptr ptr, ptr %objects, i64 %k
  %array = load ptr, ptr %array_at
  %data_at = getelementptr i8, ptr %array, i64 {ARRAY_DATA}
  %data = load ptr, ptr %data_at
  store ptr %data, ptr %slot
  %next = add i64 %k, 1
  br label %test
run:
  %packed = getelementptr i8, ptr %scalars, i64 {_BYTES_DATA}
  call void @llvm.memcpy.p0.p0.i64(ptr %slot, ptr %packed, i64 %size, i1 false)
  %addresses = load [4 x ptr], ptr %words, align 1
  %none = extractvalue [4 x ptr] %addresses, 0
  %add_reference = extractvalue [4 x ptr] %addresses, 1
  %launch = extractvalue [4 x ptr] %addresses, 2
  %kernel = extractvalue [4 x ptr] %addresses, 3
  %grid = getelementptr ptr, ptr %words, i64 4
  call void %launch(ptr null, ptr %kernel, ptr %grid, ptr %arguments, ptr inttoptr (i64 1 to ptr))
  call void %add_reference(ptr %none)
  ret ptr %none
}}
"""


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("call", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@dataclass(frozen=True)
class CallerSource(NativeSource):
    def text(self) -> str:
        return _TEXT

    def load(self, binary: bytes) -> Caller:
        return Caller(link(binary, "call"))


class Caller:
    def __init__(self, library: Any) -> None:
        self._library = library
        self._definition = _MethodDefinition(b"launch", library["call"], _METH_FASTCALL, None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # a builtin reads its definition even as it is freed

    def builtin(self, launch: Any, code: Any, grid: bytes) -> Callable[..., None]:
        """A function of a kernel's arrays and then its packed scalars, which runs it on this thread, unchecked."""
        functions = (ctypes.cast(function, ctypes.c_void_p).value for function in (ctypes.pythonapi.Py_IncRef, launch))
        header = struct.pack("=4Q", id(None), *functions, code["kernel"]) + grid
        function: Callable[..., None] = _new_builtin(ctypes.addressof(self._definition), (header, code), None)
        return function
