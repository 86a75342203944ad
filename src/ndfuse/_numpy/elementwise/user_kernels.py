"""`nf.kernel`: a user's own CUDA C, OpenCL C or Python as one operation of the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.placement import placed
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.errors import ArgumentError, DeviceError, DTypeError
from ndfuse._core.mode import current_mode
from ndfuse._ir import nodes
from ndfuse._ir.primitive import Library, Spec
from ndfuse._numpy.calls.library import call_several
from ndfuse._numpy.creation.conversion import asarray
from ndfuse._runtime.device_forms import computed, device_form

if TYPE_CHECKING:
    from ndfuse._runtime.accelerators.base import Accelerator

__all__ = ["kernel"]


class UserKernel:
    """What `nf.kernel` gives. `forms` has its code for each back end."""

    def __init__(self, name: str, forms: dict[str, Any]) -> None:
        self.name, self.forms = name, forms

    def __repr__(self) -> str:
        return f"<kernel {self.name} for {', '.join(self.forms)}>"

    def form(self, backend: str) -> Any:
        if backend not in self.forms:
            raise DeviceError(f"kernel: {self.name} has code for {' and '.join(self.forms)}, but not for {backend}")
        return self.forms[backend]

    @placed
    def __call__(self, *inputs: Any, outputs: Any, threads: Any = None, block: Any = None) -> Any:
        """The new array like `outputs`, which is an array or a (shape, dtype); or for a list of those, a tuple.

        `threads` counts the threads along up to three axes, and defaults to the size of the first output. It is
        rounded up to whole `block`s, so the code must check its index.
        """
        self.form(current_mode().device.backend)
        specs = tuple(map(_output_spec, outputs if isinstance(outputs, list) else [outputs]))
        is_number = [isinstance(x, int | float | complex | np.generic) for x in inputs]
        arrays = [asarray(x) for x, by_value in zip(inputs, is_number, strict=True) if not by_value]
        if not specs or not arrays:
            raise ArgumentError(f"kernel: {self.name} needs an array among its inputs, and an output")
        grid = (prod(specs[0].shape),) if threads is None else shapes.as_shape(threads, "kernel")
        sides = None if block is None else shapes.as_shape(block, "kernel")
        if not 1 <= len(grid) <= 3 or (sides is not None and (len(sides) != len(grid) or 0 in sides)):
            raise ArgumentError(f"kernel: threads and block must have the same 1 to 3 axes, not {grid} and {sides}")
        numbers = tuple(_packed(x) if by_value else None for x, by_value in zip(inputs, is_number, strict=True))
        results = call_several(USER_KERNEL, arrays, _Call(self, numbers, specs, grid, sides), now=True)
        return results if isinstance(outputs, list) else results[0]


class _Call(NamedTuple):
    kernel: UserKernel
    numbers: tuple[tuple[DType, bytes] | None, ...]  # for each input; as bytes, since 0.0 equals -0.0
    outputs: tuple[Spec, ...]
    threads: tuple[int, ...]
    block: tuple[int, ...] | None

    def inputs(self, arrays: Sequence[Any]) -> list[Any]:
        given = iter(arrays)
        return [next(given) if x is None else np.frombuffer(x[1], x[0])[0] for x in self.numbers]


def _packed(number: Any) -> tuple[DType, bytes]:
    value = np.asarray(number)
    return dtypes.as_dtype(value.dtype), value.tobytes()


def _output_spec(like: Any) -> Spec:
    if isinstance(like, Array | np.ndarray):
        return Spec(like.shape, dtypes.as_dtype(like.dtype))
    if not isinstance(like, tuple) or len(like) != 2 or isinstance(like[1], int):
        raise DTypeError(f"kernel: an output is described by an array or a (shape, dtype), not by {like!r}")
    return Spec(shapes.as_shape(like[0], "kernel"), dtypes.as_dtype(like[1]))


def _reference(*arguments: Any) -> tuple[HostArray, ...]:
    *operands, call = arguments
    arrays = [np.asarray(x, order="C").view() for x in operands]
    for x in arrays:
        x.flags.writeable = False
    results = [np.zeros(*spec) for spec in call.outputs]
    if call.kernel.form("cpu")(*call.inputs(arrays), *results) is not None:
        raise DTypeError(f"kernel: the function of {call.kernel.name} must write to its outputs, and return None")
    return tuple(results)


USER_KERNEL = Library("kernel", _reference, lambda *arguments: arguments[-1].outputs)


@device_form(USER_KERNEL)
def _launch(accelerator: Accelerator, buffers: Sequence[Any], call: _Call) -> list[Any]:
    def zeros(spec: Spec) -> Any:
        return computed(accelerator, lambda: nodes.full(spec.shape, 0, spec.dtype))

    function = accelerator.user_function(call.kernel.form(accelerator.place.backend), call.kernel.name)
    results = [zeros(spec) for spec in call.outputs]
    if 0 not in call.threads:
        accelerator.launch_user_function(function, [*call.inputs(buffers), *results], call.threads, call.block)
    return results


def kernel(
    name: str, *, cpu: Callable[..., None] | None = None, cuda: str | None = None, opencl: str | None = None
) -> UserKernel:
    """An operation that runs your own code: the kernel called `name` in a CUDA or OpenCL source, or a Python function.

    Call it as `k(*inputs, outputs=..., threads=None, block=None)`. The code gets the inputs and then the outputs.
    Arrays come in C order, as pointers or as NumPy's arrays, and the outputs start as zeros. Numbers come by value,
    with a NumPy scalar's dtype, or as int64 and float64. The code must not write to an input.
    """
    forms = {backend: x for backend, x in {"cpu": cpu, "cuda": cuda, "opencl": opencl}.items() if x is not None}
    if not isinstance(name, str) or not forms:
        raise ArgumentError("kernel: expected the kernel's name, and its code as cpu=, cuda= or opencl=")
    if not all(callable(x) if backend == "cpu" else isinstance(x, str) for backend, x in forms.items()):
        raise DTypeError("kernel: cpu must be a function, and cuda and opencl must be source text")
    return UserKernel(name, forms)
