"""`trace` and `Graph`. The modules that show and write a graph are imported when they are first needed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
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
from ndfuse._core.errors import ArgumentError, DTypeError, ExportError, FileFormatError, ShapeError, TraceError
from ndfuse._core.files import PathLike, as_path
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._export import structure
from ndfuse._export.definition import Definition, on_default_device, type_text
from ndfuse._ir import nodes
from ndfuse._ir.bind import keeper, placeholder, report_unrepeatable
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.sampling import SEEDED
from ndfuse._ir.primitives.sorting import TRUE_POSITIONS
from ndfuse._ir.recorder import Equation
from ndfuse._ir.sealed import Sealed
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
    graph = _record(*arguments)
    graph._source = Sealed(arguments)
    return graph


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
    """A static graph of inputs, operations and outputs, from `trace`, `Graph.load` or `Graph.from_onnx`.

    Calling it adds its operations to the caller's graph, so they fuse with the code around them, and `grad`, `vmap`
    and `compile` see through it.
    """

    __module__ = "ndfuse"
    _source: Sealed[tuple[Any, ...]] | None = None  # the function and its examples, to trace it at other lengths

    def __init__(self, definition: Definition) -> None:
        if not isinstance(definition, Definition):
            raise DTypeError("Graph: make one with nf.trace(f, *examples), nf.Graph.load or nf.Graph.from_onnx")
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
                self._copies[device] = keeper(on_default_device(constants))
        return self._copies[device].inputs

    def _argument(self, leaf: Any, name: str, spec: Spec) -> Array:
        call = f"graph {self.__name__}"
        x = as_input(leaf, spec.dtype, f"{call}: {name}")
        if (x.shape, x.dtype) != spec:
            error = DTypeError if x.shape == spec.shape else ShapeError
            raise error(f"{call}: {name} must be {type_text(spec)}, as it was when traced, not {type_text(x)}")
        return x

    @property
    def weights(self) -> dict[str, Array]:
        """The trainable arrays of a graph from `from_onnx`, by name. A write to one changes the graph."""
        return {}

    def with_weights(self, weights: Mapping[str, Any]) -> Graph:
        """A graph that uses these arrays for some or all of its `weights`. Call it inside `grad` to train them."""
        raise ArgumentError(
            f"Graph.with_weights: graph {self.__name__} has constants and no weights, as only those from "
            "Graph.from_onnx do; trace a function that takes its weights as arguments"
        )

    @cached_property
    def _sealed_outline(self) -> Sealed[Outline]:
        from ndfuse._export.outline import outline

        return Sealed(outline(self._definition))

    @property
    def _outline(self) -> Outline:
        return self._sealed_outline.contents

    def _recorded(self) -> Definition:
        return self._definition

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
            files.save(self._recorded(), file)

    @classmethod
    def load(cls, path: PathLike) -> Graph:
        """The graph in a file that `save` wrote. No code in the file is run, and every operation is checked.

        Its constants go to the default device.
        """
        from ndfuse._export import files

        return Graph(files.load(as_path(path, "Graph.load")))

    @classmethod
    def from_onnx(cls, path: PathLike) -> Graph:
        """The model in an ONNX file, which takes inputs of any lengths that the file allows.

        Its weights go to the default device. Those in other files are read only from inside the model's folder.
        """
        file = as_path(path, "Graph.from_onnx")
        if not find_spec("onnx"):
            raise FileFormatError("Graph.from_onnx: this needs the package onnx: pip install 'ndfuse[onnx]'")
        from ndfuse._export.imported import graph, model

        report_unrepeatable("reads a file")
        return graph.ImportedGraph(*model.read(file))

    def to_onnx(self, path: PathLike, dynamic_axes: Mapping[str, Mapping[int, str]] | None = None) -> None:
        """Write an ONNX model, whose inputs and outputs have the names and the order of this graph's.

        `dynamic_axes`, such as `{"x": {0: "batch"}}`, names the lengths of inputs that may vary. The function is then
        traced again at many lengths, and the model refuses those outside the range in which the traces agree.
        """
        with _exporting(path, "Graph.to_onnx") as file:
            if not find_spec("onnx"):
                raise ExportError("this needs the package onnx: pip install 'ndfuse[onnx]'")
            self._write_onnx(file, dynamic_axes)

    def _write_onnx(self, path: Path, dynamic_axes: Any) -> None:
        from ndfuse._export.onnx.model import message_of, write_message

        if not dynamic_axes:
            return write_message(message_of(self._definition), path)
        if self._source is None:
            raise ExportError("a loaded graph has fixed shapes; dynamic_axes needs the graph that nf.trace returned")
        from ndfuse._export.lengths import with_variable_lengths

        return write_message(with_variable_lengths(self._definition, self._source.contents, dynamic_axes, path), path)


def as_input(leaf: Any, dtype: Any, call: str) -> Array:
    """A Python number takes the input's dtype."""
    if dtypes.kind(dtype) in _NUMBERS.get(leaf.__class__, ""):  # not `type`, which misses changing numbers
        return typed(leaf, dtype, call)
    return trees.as_array(leaf, call)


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
