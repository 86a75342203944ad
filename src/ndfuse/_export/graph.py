"""`trace` and `Graph`. The modules that show and write a graph are imported when they are first needed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._array.placement import placed
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes
from ndfuse._core.devices import Device
from ndfuse._core.errors import ArgumentError, DTypeError, ExportError, ShapeError, TraceError
from ndfuse._core.files import PathLike, as_path
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._export import structure
from ndfuse._export.definition import Definition, type_text
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, keeper, placeholder
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.sampling import SEEDED
from ndfuse._ir.primitives.sorting import TRUE_POSITIONS
from ndfuse._ir.primitives.transfer import TRANSFER
from ndfuse._ir.recorder import Equation
from ndfuse._numpy.calls.floating_errors import report_steps
from ndfuse._numpy.elementwise.broadcasting import typed
from ndfuse._transforms import trees
from ndfuse._transforms.draws import DrawingTracer, call_once_for_all, reserve

if TYPE_CHECKING:
    from ndfuse._export.outline import Operation, Outline, Output, Value

_NUMBERS = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}  # the kinds of dtype that each can take


@overload
def trace(f: Callable[..., Any], /, *examples: Any) -> Graph: ...
@overload
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Array: ...
def trace(*arguments: Any, **options: Any) -> Graph | Array:
    """`trace(f, *examples)` gives the `Graph` of a function. `trace(a, offset=0, ...)` is NumPy's sum of a diagonal.

    `f` runs once, on stand-ins with the structure, shapes and dtypes of the examples, whose values it cannot read.
    Arrays that `f` captures keep the values that they have now, and writes to an argument do not reach the caller.
    Each call of the graph draws anew from the generators that `f` uses. A Python number as an example stands for a
    0-d array of NumPy's default dtype, so give `np.float32(0)` for a number that is to meet float32 arrays.
    """
    if not (arguments and callable(arguments[0])):
        return ops.trace(*arguments, **options)
    if options:
        raise DTypeError(f"trace: examples are given by position; bind {', '.join(options)} with functools.partial")
    return _record(*arguments)


@placed
def _record(f: Callable[..., Any], *examples: Any) -> Graph:
    leaves, arguments = trees.flatten_leaves(examples)
    arrays = [trees.as_array(leaf, "trace") for leaf in leaves]
    tracer = _GraphTracer([placeholder(x.shape, x.dtype) for x in arrays], everything=True, call="trace")
    with np.errstate(all="ignore"), tracer.recording():  # the error state of each call governs it, not this one
        stand_ins = [
            from_node(node, scalar=isinstance(leaf, (Scalar, np.generic, *_NUMBERS)))
            for node, leaf in zip(tracer.arguments, leaves, strict=True)
        ]
        returned = call_once_for_all(f, *arguments.unflatten(stand_ins))
        outputs, results = trees.flatten_nodes(returned, "trace: the function's result")
    tracer.set_arguments([*tracer.arguments, *tracer.draws.arguments])
    function, captured = tracer.function(outputs)
    names = structure.distinct(
        chain.from_iterable(map(structure.leaf_names, _parameter_names(f), arguments.children()))
    )
    name = structure.printable(str(getattr(f, "__name__", type(f).__name__))).strip("<>")
    return Graph(Definition(name, function, keeper(captured), arguments, results, names, tracer.draws))


def _parameter_names(f: Callable[..., Any]) -> Iterator[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:  # some built-in functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    return chain(names, map("arg{}".format, count(len(names))))


class _GraphTracer(DrawingTracer):
    """No file can hold these two primitives, so where their values are known, those become constants."""

    def record(self, equation: Equation) -> None:
        if equation.primitive not in (TRUE_POSITIONS, SEEDED) or equation.outputs[0].is_abstract:
            super().record(equation)


class Graph:
    """A static graph of inputs, operations and outputs, from `trace` or `Graph.load`.

    Calling it adds its operations to the caller's graph, so they fuse with the code around them, and `grad`, `vmap`
    and `compile` see through it.
    """

    __module__ = "ndfuse"

    def __init__(self, definition: Definition) -> None:
        if not isinstance(definition, Definition):
            raise DTypeError("Graph: make one with nf.trace(f, *examples) or nf.Graph.load(path)")
        self._definition = definition
        self._copies: dict[Device, Node] = {}  # keepers of the constants on other devices
        self.__name__ = definition.name

    @placed
    def __call__(self, *arguments: Any) -> Any:
        """The arguments have the examples' structure, shapes and dtypes. A Python number takes its input's dtype."""
        graph = self._definition
        leaves, given = trees.flatten_leaves(arguments)
        if not structure.alike(given, graph.arguments):
            raise ArgumentError(
                f"graph {graph.name}: it takes arguments of the form {_form(graph.arguments)}, not {_form(given)}"
            )
        arrays = list(map(self._argument, leaves, graph.input_names, graph.function.specs))
        values = graph.function.values([*map(to_node, arrays), *self._drawn(), *self._constants_here()])
        report_steps(graph.function.steps, values)
        return trees.unflatten_nodes(graph.results, graph.function.results(values))

    def _drawn(self) -> list[Node]:
        """This call's values for the arguments that stand for random draws."""
        draws, drawn = self._definition.draws, list[Node]()
        for share in draws.shares.values():
            if (stream := share.stream_in_use()) is None:
                raise TraceError(
                    f"graph {self.__name__}: it draws from ndfuse's own random stream, but its generator has been "
                    "set to NumPy's numbers; trace the function again"
                )
            drawn += reserve(stream, share.stream_in_use, share.words)
        return [*drawn, *(nodes.reshape(x, x.shape[1:]) for x in draws.host_stacks(1))]

    def _constants_here(self) -> tuple[Node, ...]:
        """The constants on the default device. Those that lie elsewhere are copied there once."""
        device, constants = current_mode().device, self._definition.constants
        if all(x.device is device or x.device is None for x in constants):
            return constants
        if device not in self._copies:
            with changed_mode(recorders=()):
                self._copies[device] = keeper(
                    [x if x.device in (None, device) else bind(TRANSFER, (x,), x.device, device) for x in constants]
                )
        return self._copies[device].inputs

    def _argument(self, leaf: Any, name: str, spec: Spec) -> Array:
        call = f"graph {self.__name__}"
        if dtypes.kind(spec.dtype) in _NUMBERS.get(leaf.__class__, ""):  # not `type`, which misses changing numbers
            x = typed(leaf, spec.dtype, f"{call}: {name}")
        else:
            x = trees.as_array(leaf, f"{call}: {name}")
        if (x.shape, x.dtype) != spec:
            error = DTypeError if x.shape == spec.shape else ShapeError
            raise error(f"{call}: {name} must be {type_text(spec)}, as it was when traced, not {type_text(x)}")
        return x

    @cached_property
    def _outline(self) -> Outline:
        from ndfuse._export.outline import outline

        return outline(self._definition)

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The `name`, `shape` and `dtype` of each array among the arguments."""
        return self._outline.inputs

    @property
    def constants(self) -> tuple[Value, ...]:
        """The arrays that the graph holds."""
        return self._outline.constants

    @property
    def operations(self) -> tuple[Operation, ...]:
        """The steps in order, each with its `name`, `inputs`, `outputs`, `parameters` and `bodies`."""
        return self._outline.operations

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The `name` and `value` of each array among the results."""
        return self._outline.outputs

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(map(str, self.inputs)), ", ".join(type_text(x.value) for x in self.outputs)
        return f"<Graph {self.__name__}({inputs}) -> ({outputs}), operations: {len(self.operations)}>"

    def __str__(self) -> str:
        from ndfuse._export.text import listing

        return listing(self._outline)

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        return self

    def to_dot(self) -> str:
        """The whole graph in Graphviz's language, with a cluster for each sub-graph."""
        from ndfuse._export.diagram import dot

        return dot(self._outline)

    def to_svg(self) -> str:
        """A picture, which notebooks also show. In a large graph, one box stands for the middle."""
        from ndfuse._export.svg import svg

        return svg(self._outline)

    _repr_svg_ = to_svg

    def save(self, path: PathLike) -> None:
        """Write the graph and its constants to a safetensors file, which appears whole or not at all."""
        from ndfuse._export import files

        with _exporting(path, "Graph.save") as file:
            files.save(self._definition, file)

    @classmethod
    def load(cls, path: PathLike) -> Graph:
        """The graph in a file that `save` wrote. No code in the file is run, and every operation is checked.

        Its constants go to the default device.
        """
        from ndfuse._export import files

        return cls(files.load(as_path(path, "Graph.load")))

    def to_onnx(self, path: PathLike) -> None:
        """Write an ONNX model, whose inputs and outputs have the names and the order of this graph's."""
        with _exporting(path, "Graph.to_onnx") as file:
            if not find_spec("onnx"):
                raise ExportError("this needs the package onnx: pip install 'ndfuse[onnx]'")
            from ndfuse._export.onnx import model

            model.write(self._definition, file)


@contextmanager
def _exporting(path: PathLike, call: str) -> Iterator[Path]:
    file = as_path(path, call)
    try:
        yield file
    except ExportError as error:
        raise ExportError(f"{call}: {file}: {error}") from None


def _form(tree: trees.Structure) -> str:
    """Such as "(*, {'w': *})"."""
    return repr(tree).removeprefix("PyTreeSpec(").removesuffix(")").removesuffix(f", namespace={trees.NAMESPACE!r}")
