"""Errors that say what to write where a line from a PyTorch program fails on our arrays."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dis import get_instructions, opmap
from typing import Any, NoReturn

import numpy as np

from ndfuse._core.errors import DTypeError

_GRADIENTS = "gradients are values here: loss, grads = nf.value_and_grad(loss_of)(model), and then opt.step(grads)"
_SPELLINGS = {
    "bool": "x.astype(nf.bool)",
    "chunk": "nf.array_split(x, chunks, axis)",
    "clamp": "x.clip(min, max)",
    "clone": "x.copy()",
    "contiguous": "nothing, since reshape copies when it must",
    "copy_": "x[...] = source",
    "cpu": 'x.to_device("cpu")',
    "cuda": 'x.to_device("cuda")',
    "detach": "nf.stop_gradient(x)",
    "dim": "x.ndim",
    "double": "x.astype(nf.float64)",
    "expand": "nf.broadcast_to(x, shape)",
    "expand_as": "nf.broadcast_to(x, other.shape)",
    "fill_": "x.fill(value)",
    "float": "x.astype(nf.float32)",
    "gather": "nf.take_along_axis(x, index, axis)",
    "half": "x.astype(nf.float16)",
    "long": "x.astype(nf.int64)",
    "masked_fill": "nf.where(mask, value, x)",
    "masked_fill_": "x[mask] = value",
    "numel": "x.size",
    "permute": "x.transpose(*axes)",
    "pow": "x ** exponent",
    "softmax": "nn.functional.softmax(x, axis)",
    "split": "nf.split(x, count, axis), which takes the number of parts or the places to cut",
    "t": "x.T",
    "to": "x.astype(dtype) or x.to_device(device)",
    "type_as": "x.astype(other.dtype)",
    "unbind": "nf.unstack(x, axis=axis)",
    "unsqueeze": "nf.expand_dims(x, axis)",
    "view_as": "x.reshape(other.shape)",
    "zero_": "x.fill(0)",
    **{name: f"nf.{name}(x)" for name in ("abs", "exp", "log", "sqrt", "tanh")},
    **{name: f"nn.functional.{name}(x)" for name in ("relu", "sigmoid")},
}
_ADVICE = {name: f"write {spelling}" for name, spelling in _SPELLINGS.items()} | {
    "backward": _GRADIENTS,
    "grad": _GRADIENTS,
    "requires_grad": "nf.grad(f) differentiates by its argument, and model.requires_grad_(False) freezes a module",
    "requires_grad_": "nf.grad(f) differentiates by its argument, and model.requires_grad_(False) freezes a module",
}
_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}

# The instruction that fetches a method to call it. From Python 3.12 that is told by the low bit of its argument.
_METHOD_LOAD, _METHOD_BIT = (opmap["LOAD_ATTR"], 1) if sys.version_info >= (3, 12) else (opmap["LOAD_METHOD"], 0)


class Absent:
    """An attribute that is not there, and says why. `__getattr__` would make every other look-up slower."""

    def __init__(self, name: str, advice: str) -> None:
        self._name, self._advice = name, advice

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}; {self._advice}")


def absent_zero_grad() -> Any:
    return Absent("zero_grad", f"leave it out, since nothing accumulates; {_GRADIENTS}")


class TensorMethods:
    """The methods of PyTorch's tensors that arrays lack."""

    __slots__ = ()

    def __dir__(self) -> list[str]:
        own = getattr(self, "__dict__", ())
        return [name for name in super().__dir__() if name in own or name not in _ADVICE or hasattr(type(self), name)]


for _name, _advice in _ADVICE.items():
    setattr(TensorMethods, _name, Absent(_name, _advice))


def _are_integers(values: Any) -> bool:
    return isinstance(values, tuple | list) and bool(values) and all(isinstance(n, int | np.integer) for n in values)


def _listed(values: Any) -> str:
    return ", ".join(map(str, values))


def check_view(dtype: Any, type: Any, others: tuple[Any, ...]) -> None:
    given = [x for x in (dtype, type, *others) if x is not None]
    shape = given[0] if len(given) == 1 and _are_integers(given[0]) else given
    if others or _are_integers(shape):
        raise DTypeError(f"view: it takes a dtype, as in NumPy, and no shape; write x.reshape({_listed(shape)})")


def check_flatten(order: Any, others: tuple[Any, ...], named: Mapping[str, Any]) -> None:
    if unknown := named.keys() - {"start_dim", "end_dim"}:
        raise DTypeError(f"flatten: it has no argument {min(unknown)!r}")
    if others or named or _are_integers([order]):
        start = named.get("start_dim", order if _are_integers([order]) else 0)
        end = named.get("end_dim", others[0] if others else -1)
        parts = [f"*x.shape[:{start}]"] * (start != 0) + ["-1"] + [f"*x.shape[{end + 1}:]"] * (end != -1)
        raise DTypeError(f"flatten: it takes an order, as in NumPy, and no axes; write x.reshape({_listed(parts)})")


def explain_transpose(error: Exception, axes: tuple[Any, ...], ndim: int) -> None:
    if len(axes) == 2 < ndim and _are_integers(axes):
        raise type(error)(f"{error}; to exchange two axes, write x.swapaxes({_listed(axes)})") from None


def explain_keywords(method: str, named: Mapping[str, Any]) -> None:
    if spelled := [f"{ours}= for {theirs}=" for theirs, ours in _KEYWORDS.items() if theirs in named]:
        raise DTypeError(f"{method}: the keywords are NumPy's; write {' and '.join(spelled)}") from None


def check_size_is_not_called() -> None:
    """For the getter of `size`. Its value must stay a plain int, and calling one gives an error that we cannot word."""
    try:
        frame = sys._getframe(1)
        if frame.f_code.co_name == "size":  # the getter, where the core runs as Python
            frame = sys._getframe(2)
    except ValueError:  # the thread runs no other Python
        return
    code, at = frame.f_code.co_code, frame.f_lasti
    if code[at] != _METHOD_LOAD or code[at + 1] & _METHOD_BIT != _METHOD_BIT:
        return
    if any(step.offset == at and step.argval == "size" for step in get_instructions(frame.f_code)):
        raise DTypeError("size is the number of elements, as in NumPy, and no method; write x.shape[axis] or x.shape")
