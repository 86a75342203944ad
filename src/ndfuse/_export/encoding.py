"""Functions as JSON's plain data. Decoding trusts nothing, and raises ValueError with the cause."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from ndfuse._core import dtypes, errors
from ndfuse._core.dtypes import BOOL, DType
from ndfuse._core.errors import ExportError
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import MAX_DIMS, MAX_SIZE, Shape, checked_size
from ndfuse._export.definition import type_text
from ndfuse._export.operations import SIGNATURES, named_parameters, result_specs
from ndfuse._export.portable import portable
from ndfuse._ir.function import Condition, Function, Step
from ndfuse._ir.primitive import PRIMITIVES, Primitive, Spec, Typed
from ndfuse._ir.primitives import division, fourier, linalg, periodic, random, sampling, special, transcendental  # noqa: F401 (files name their primitives)
from ndfuse._ir.primitives.convolution import IMAGES, MAPS, Geometry
from ndfuse._transforms import checkpoint  # noqa: F401 (files name its primitives)
from ndfuse._transforms.control import conditional, scan, while_loop  # noqa: F401 (files name their primitives)

T = TypeVar("T")

MAX_NESTING = 16

_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}
_LOOPED = ("searchsorted", "isin", "bin_edges", "order", "looped")

# A check's error is stored as the first of these that it is a kind of.
_ERRORS: dict[str, tuple[type[Exception], type[Exception]]] = {
    "IndexError": (IndexError, errors.IndexingError),
    "LinAlgError": (np.linalg.LinAlgError, errors.MatrixError),
    "OverflowError": (OverflowError, errors.RangeError),
    "TypeError": (TypeError, errors.DTypeError),
    "ValueError": (ValueError, errors.ArgumentError),
    "Error": (Exception, errors.Error),
}


def encode(function: Function) -> dict[str, Any]:
    """The variables are numbered anew: the arguments, and then the results of each step."""
    made = (k for step in function.steps for k in step.outputs)
    number = {k: position for position, k in enumerate([*range(function.arity), *made])}.__getitem__
    steps = [
        {
            "operation": step.primitive.name,
            "operands": list(map(number, step.inputs)),
            "parameters": _encode_parameters(step),
            "results": [_encode_type(function.specs[k]) for k in step.outputs],
        }
        for step in map(portable, function.steps)
    ]
    checks = [
        {
            "variable": number(k),
            "error": next(name for name in _ERRORS if issubclass(error, _ERRORS[name][0])),
            "message": message,
        }
        for k, error, message in function.conditions
    ]
    arguments = list(map(_encode_type, function.specs[: function.arity]))
    return {"arguments": arguments, "steps": steps, "outputs": list(map(number, function.outputs)), "checks": checks}


def _encode_type(x: Typed) -> list[Any]:
    return [x.dtype.name, list(x.shape)]


def _encode_parameters(step: Step) -> dict[str, Any]:
    if step.primitive.name not in SIGNATURES:
        raise ExportError(f"a file cannot hold the operation {step.primitive}; do that outside the traced function")
    named = named_parameters(step)
    if "operation" in named:
        named["parameters"] = _encode_parameters(
            step._replace(primitive=named["operation"], params=named["parameters"])
        )
    return {key: _encode_value(value) for key, value in named.items()}


def _encode_value(value: Any) -> Any:
    if isinstance(value, Function):
        return encode(value)
    if isinstance(value, Layout | Geometry):
        return {key: _encode_value(field) for key, field in value._asdict().items()}
    if isinstance(value, tuple):
        return list(map(_encode_value, value))
    if isinstance(value, np.dtype | Primitive):
        return value.name
    return value.item() if isinstance(value, np.generic) else value


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"expected a value of type {kind.__name__}, but found {reprlib.repr(value)}")
    return value


def fields(value: Any, *keys: str) -> list[Any]:
    """The values of an object that has exactly these keys."""
    if typed(value, dict).keys() != set(keys):
        raise ValueError(f"expected the fields {list(keys)}, but found {reprlib.repr(list(value))}")
    return [value[key] for key in keys]


def _integer(value: Any, low: int = 0, high: int = MAX_SIZE) -> int:
    if not low <= typed(value, int) <= high:
        raise ValueError(f"the number {reprlib.repr(value)} is not from {low} to {high}")
    return int(value)


def _integers(value: Any) -> tuple[int, ...]:
    return tuple(map(_integer, typed(value, list)))


def _per_axis(value: Any, low: int = 0) -> tuple[int, ...]:
    if len(typed(value, list)) > MAX_DIMS:
        raise ValueError(f"an array has at most {MAX_DIMS} dimensions, not {len(value)}")
    return tuple(_integer(n, low) for n in value)


def _shape(value: Any) -> Shape:
    return checked_size(_per_axis(value), "a shape")


def _choice(value: Any, options: Collection[T], what: str) -> T:
    if isinstance(value, list | dict) or value not in options:
        raise ValueError(f"the {what} {reprlib.repr(value)} is unknown to this release of ndfuse")
    found: T = value
    return found


def _dtype(value: Any) -> DType:
    return _DTYPES[_choice(value, _DTYPES, "dtype")]


def _type(value: Any) -> Spec:
    dtype, shape = typed(value, list)
    return Spec(_shape(shape), _dtype(dtype))


def _layout(value: Any) -> Layout:
    shape, strides, offset = fields(value, "shape", "strides", "offset")
    layout = Layout(_shape(shape), _per_axis(strides, -MAX_SIZE), _integer(offset))
    if len(layout.shape) != len(layout.strides):
        raise ValueError(f"the shape {layout.shape} has the strides {layout.strides}")
    return layout


def _geometry(value: Any) -> Geometry:
    *sizes, before = fields(value, *Geometry._fields)
    return Geometry._make([*map(_shape, sizes), _per_axis(before, -MAX_SIZE)])


_PARAMETERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys("axis shift before after bins rows carries sequences length".split(), _integer),  # noqa: SIM905
    **dict.fromkeys(("stable", "lower", "unit_diagonal", "full", "vectors", "reverse"), lambda x: typed(x, bool)),
    **dict.fromkeys(("shape", "lengths"), _shape),
    "axes": _per_axis,
    "ranks": _integers,
    "dtype": _dtype,
    "layout": _layout,
    "geometry": _geometry,
    "result": lambda role: _integer(role, IMAGES, MAPS),
    "combiner": lambda name: None if name is None else PRIMITIVES[_choice(name, SIGNATURES, "combiner")],
    "side": lambda side: _choice(side, ("left", "right"), "side"),
    "triangle": lambda triangle: _choice(triangle, ("L", "U"), "triangle"),
    "mode": lambda mode: _choice(mode, ("reduced", "complete", "r", "raw"), "mode"),
    "kind": lambda kind: _choice(kind, ("fft", "ifft", "rfft", "irfft"), "kind"),
    "norm": lambda norm: _choice(norm, (None, "backward", "ortho", "forward"), "norm"),
}


def _decode_parameters(name: str, stored: Any, depth: int) -> tuple[Any, ...]:
    """Any that `_PARAMETERS` lacks is a function."""
    if depth > MAX_NESTING:
        raise ValueError(f"functions are nested more than {MAX_NESTING} deep")
    keys = SIGNATURES[name].parameters
    values = fields(stored, *keys)
    if name == "looped":
        inner = _choice(values[0], _LOOPED, "looped operation")
        return PRIMITIVES[inner], _decode_parameters(inner, values[1], depth + 1)
    return tuple(
        _PARAMETERS[key](value) if key in _PARAMETERS else decode(value, depth + 1)
        for key, value in zip(keys, values, strict=True)
    )


def _variables(stored: Any, specs: list[Spec]) -> tuple[int, ...]:
    numbers = _integers(stored)
    if max(numbers, default=-1) >= len(specs):
        raise ValueError(f"variable {max(numbers)} is used before it is defined")
    return numbers


def _decode_step(stored: Any, specs: list[Spec], depth: int) -> Step:
    """The step, whose results are added to `specs`."""
    name, operands, parameters, declared = fields(stored, "operation", "operands", "parameters", "results")
    signature = SIGNATURES[_choice(name, SIGNATURES, "operation")]
    inputs, params = _variables(operands, specs), _decode_parameters(name, parameters, depth)
    given = [specs[k] for k in inputs]
    if not signature.holds(given, params):
        listed = ", ".join(map(type_text, given[:8]))
        raise ValueError(f"{name} cannot take the operands ({listed}) with the parameters {reprlib.repr(parameters)}")
    results = result_specs(name, given, params)
    if results != list(map(_type, typed(declared, list))):
        raise ValueError(f"{name} gives {', '.join(map(type_text, results[:8]))}, not {reprlib.repr(declared)}")
    specs += results
    outputs = tuple(range(len(specs) - len(results), len(specs)))
    return Step(PRIMITIVES[name], inputs, params, outputs, signature.several)


def _decode_check(stored: Any, specs: list[Spec]) -> Condition:
    variable, error, message = fields(stored, "variable", "error", "message")
    (number,) = _variables([variable], specs)
    if specs[number] != ((), BOOL):
        raise ValueError(f"a check needs a 0-d bool, not {type_text(specs[number])}")
    return Condition(number, _ERRORS[_choice(error, _ERRORS, "error")][1], typed(message, str))


def decode(stored: Any, depth: int = 0) -> Function:
    arguments, stored_steps, outputs, checks = fields(stored, "arguments", "steps", "outputs", "checks")
    specs, steps = list(map(_type, typed(arguments, list))), []
    for position, step in enumerate(typed(stored_steps, list)):
        try:
            steps.append(_decode_step(step, specs, depth))
        except ValueError as error:
            raise ValueError(f"step {position}: {error}") from None
    conditions = tuple(_decode_check(check, specs) for check in typed(checks, list))
    return Function(len(arguments), tuple(specs), tuple(steps), _variables(outputs, specs), conditions)
