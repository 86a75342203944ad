"""Who is reading an array, where a protocol does not say and a wrong guess would be a silently wrong result.

Each function is for one of `Array`'s special methods to call, and looks at the Python frame that set that off.
"""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterator
from dis import Instruction, get_instructions
from functools import lru_cache
from inspect import getattr_static
from itertools import takewhile
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._core.dtypes import DType
from ndfuse._core.errors import DTypeError

_NEED_AN_NDARRAY = (
    "scipy.ndimage.",
    "scipy.sparse.linalg._interface",
    "matplotlib.streamplot",
    "sklearn.model_selection._search",
)
_CONVERTERS = ("array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray")
_CONSTANTS = ("KW_NAMES", "LOAD_CONST", "LOAD_SMALL_INT")
_PLUMBING = ("EXTENDED_ARG", "KW_NAMES", "NOP", "PRECALL", "PUSH_NULL")
_SPARING_FLAGS = re.compile(r"(overwrite_\w+) : input int, optional\s+Default: 0")  # in a docstring of f2py's


def _no_caller() -> Iterator[None]:
    yield


_NO_CALLER: FrameType = _no_caller().gi_frame  # type: ignore[attr-defined]  # for a thread that runs no other Python


def _caller() -> FrameType:
    return sys._getframe(2).f_back or _NO_CALLER


# NumPy looks for `__array_struct__`, then `__array_interface__`, then `__array__`. Pillow knows only the second.


class _Conversion(threading.local):
    place: tuple[int, int, int] | None = None


_CONVERSION = _Conversion()


def note_conversion(x: Any) -> None:
    frame = _caller()
    _CONVERSION.place = id(x), id(frame.f_code), frame.f_lasti


def is_in_conversion(x: Any) -> bool:
    """Whether the instruction that is running has just called `note_conversion`."""
    frame, place, _CONVERSION.place = _caller(), _CONVERSION.place, None
    return place == (id(x), id(frame.f_code), frame.f_lasti)


class _CallSite(NamedTuple):
    name: str
    path: tuple[str, ...]  # the function as a variable and its attributes, or empty if it is not written so
    is_local: bool
    literals: dict[str, Any]  # the last keywords, as far as their values are written out


@lru_cache(maxsize=1024)
def _call_site(code: CodeType, offset: int) -> _CallSite | None:
    """The call at an offset. The instructions that find its function start in the line and column where it does."""
    steps = [step for step in get_instructions(code) if step.offset <= offset]
    if not steps or "CALL" not in steps[-1].opname or None in (start := _start(steps[-1])):
        return None
    parts = [step for step in steps[:-1] if _start(step) == start and step.opname not in _PLUMBING]
    parts = parts[: 1 + max((k for k, step in enumerate(parts) if _loads_a_name(step)), default=-1)]
    if not parts:
        return None
    path = tuple(step.argval for step in parts) if all(map(_loads_a_name, parts)) else ()
    constants = takewhile(lambda step: step.opname in _CONSTANTS, (x for x in steps[-2::-1] if x.opname != "PRECALL"))
    values = [code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval for step in constants]
    keywords = values[0] if values and type(values[0]) is tuple else ()
    literals = dict(zip(keywords[::-1], values[1:], strict=False))
    return _CallSite(parts[-1].argval, path, parts[0].opname != "LOAD_GLOBAL", literals)


def _loads_a_name(step: Instruction) -> bool:
    return step.opname.startswith("LOAD_") and step.opname not in _CONSTANTS and type(step.argval) is str


def _start(step: Instruction) -> tuple[int | None, ...]:
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None,)


def _callee(frame: FrameType) -> Any:
    """The function in C that a frame is calling, if that is a variable or an attribute of one."""
    site = _call_site(frame.f_code, frame.f_lasti)
    if site is None or not site.path:
        return None
    scopes = [frame.f_locals] * site.is_local + [frame.f_globals, frame.f_builtins]
    found = next((scope[site.path[0]] for scope in scopes if site.path[0] in scope), None)
    for name in site.path[1:]:
        found = vars(found).get(name) if type(found) is ModuleType else getattr_static(found, name, None)
    return found


def is_bytearray() -> bool:
    """Whether the running instruction is `bytearray(...)`, which takes the items of whatever is no buffer."""
    frame = _caller()
    return "bytearray" in frame.f_code.co_names and _callee(frame) is bytearray


def fortran_may_overwrite_unasked() -> bool:
    """A routine that f2py wraps, such as LAPACK's, spares an ndarray unless told to overwrite it, and nothing else.

    Any reader but NumPy's converters may be such a routine, since a call need not name its function.
    """
    frame = _caller()
    site = _call_site(frame.f_code, frame.f_lasti)
    if site is not None and site.name in _CONVERTERS:
        return False
    routine = _callee(frame)
    if site is None or type(routine).__name__ != "fortran":
        return True
    return not all(site.literals.get(flag) for flag in _SPARING_FLAGS.findall(routine.__doc__))


def class_for_isinstance(x: Any) -> type:
    """What `isinstance` takes an array for, once its real class has failed the test.

    SciPy's image functions ignore an `output` that is no ndarray, and its sparse solvers refuse such a matrix.
    Matplotlib's `streamplot` takes it for one colour, and scikit-learn's searches refuse it as a list of values.
    NumPy's `shuffle` asks whether it is a sequence, and then swaps views of rows, which loses some.
    """
    frame = sys._getframe().f_back or _NO_CALLER  # this is the property itself, since each failing test calls it
    module = frame.f_globals.get("__name__", "")
    if module.startswith(_NEED_AN_NDARRAY):
        return np.ndarray
    if module == "abc" and (above := frame.f_back) is not None and "shuffle" in above.f_code.co_names and x.ndim > 1:
        site = _call_site(above.f_code, above.f_lasti)
        if site is not None and site.name == "shuffle":
            raise DTypeError("NumPy's shuffle would lose rows of an ndfuse array; use nf.random, or pass np.asarray(x)")
    return type(x)


def may_abort_on_negative_strides() -> bool:
    """Whether a DLPack capsule may be for PyTorch. It calls `__dlpack__` from Python, and NumPy and CuPy from C."""
    return "__dlpack__" in _caller().f_code.co_names


def _pandas_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None and frame.f_globals.get("__name__", "").startswith("pandas."):
        yield frame
        frame = frame.f_back


def pandas_expects_a_copy() -> bool:
    """From version 3, pandas copies an ndarray that it keeps, but takes what `__array__` gives to be its own."""
    if "pandas" not in sys.modules or not _caller().f_globals.get("__name__", "").startswith("pandas."):
        return False
    return not sys.modules["pandas"].__version__.startswith(("1.", "2."))


def is_pandas_operating_in_place(x: Any) -> bool:
    """Whether this is `table += x` or its kin. A frame gives booleans for `&=` with an integer of unknown class."""
    asker = _caller().f_back
    if asker is None or asker.f_code.co_name != "_inplace_method":
        return False
    if not x.shape and x.dtype.kind in "iu":
        table, operator = asker.f_locals["self"], asker.f_locals["op"]
        if table.ndim == 2 and operator.__name__ in ("__and__", "__or__", "__xor__"):
            raise DTypeError("pandas would take one of ndfuse's integers for a boolean; pass x.item()")
    return True


def refuse_mask_as_positions(dtype: DType) -> None:
    """Before version 3, pandas knows no mask but its own and NumPy's, and `iloc` casts any other to positions."""
    if dtype.kind == "i" and any(frame.f_code.co_name == "_get_list_axis" for frame in _pandas_frames(_caller())):
        raise DTypeError("this version of pandas would take the mask for positions; index with np.asarray(mask)")


def refuse_scalar_as_label(x: Any) -> None:
    """A frame does not find our scalar among its labels, and an assignment would add a second row or column of it."""
    caller = _caller()
    if caller.f_code.co_name not in ("is_list_like_indexer", "__setitem__"):
        return
    for frame in _pandas_frames(caller):
        if frame.f_code.co_name == "__setitem__" and frame.f_locals.get("key") is x:
            target = frame.f_locals["self"]
            if type(target).__name__ != "_iLocIndexer" and target.ndim == 2:
                raise DTypeError("pandas cannot find one of ndfuse's scalars among its labels; index with x.item()")
