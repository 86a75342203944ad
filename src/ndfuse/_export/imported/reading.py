"""ONNX's graphs and functions as programs. All that is wrong or missing is found here, before anything runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper

from ndfuse._array.array import Array
from ndfuse._core.dtypes import HostArray
from ndfuse._export.imported import operators as operators
from ndfuse._export.imported.operators.table import OPERATORS, Operator, Tensor, as_array
from ndfuse._export.imported.program import Port, Program, Step, function_operator
from ndfuse._export.imported.tensors import DTYPES, dense_elements, dtype_name, elements

NEWEST_OPSET = 29  # an operator that changed after this one may no longer mean what our function computes
MAX_DEPTH = 32  # of sub-graphs and functions inside each other
MAX_NODES = 2_000_000  # once each call of a function is written out

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision")
_CONSTANT_DTYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
_LARGEST_COPIED = 1024  # elements
_EXPANSIONS_KEPT = 16  # for each node


class _Context(NamedTuple):
    opsets: dict[str, int]
    attributes: Mapping[str, AttributeProto]  # of the function that is being called
    depth: int


def opsets_of(imports: Iterable[Any]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def port_of(info: Any) -> Port:
    """Some exporters write a negative number for a length that varies."""
    tensor = info.type.tensor_type
    lengths = (
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else n.dim_param or None for n in tensor.shape.dim
    )
    return Port(info.name, tuple(lengths) if tensor.HasField("shape") else None, DTYPES.get(tensor.elem_type))


def _type_of(x: Tensor) -> bytes:
    kind = (
        TypeProto() if x is None else helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    )
    return bytes(kind.SerializeToString())


class Reader:
    """`missing` counts the uses of each operator, attribute and dtype that we lack.

    With `arrays`, large constants become our arrays and are added to it. Each call copies the others from NumPy's.
    """

    def __init__(self, path: Path, functions: Iterable[FunctionProto] = (), arrays: list[Array] | None = None) -> None:
        self._arrays, self.has_sub_graphs = arrays, False
        self.path, self.missing, self._nodes = path, Counter[str](), 0
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}

    def model(self, model: Any) -> Program:
        for info in (*model.graph.input, *model.graph.output):
            if (kind := info.type.WhichOneof("value")) is None:
                raise ValueError(f"{info.name!r} has no type")
            if kind != "tensor_type":
                self.missing[f"inputs or outputs of {kind.replace('_', ' ')}"] += 1
            elif info.type.tensor_type.elem_type:
                self._dtype(info.type.tensor_type.elem_type)
        program = self._graph(model.graph, _Context(opsets_of(model.opset_import), {}, 0))
        return _closed(program)

    def check_nothing_is_missing(self) -> None:
        if self.missing:
            uses = ", ".join(name + (f" ({n} times)" if n > 1 else "") for name, n in sorted(self.missing.items()))
            raise ValueError(f"the model needs what ndfuse lacks: {uses}")

    def _dtype(self, code: int) -> Any:
        if code not in DTYPES:
            self.missing[f"the dtype {dtype_name(code)}"] += 1
        return DTYPES.get(code)

    def _tensor(self, tensor: Any) -> HostArray:
        is_sparse = isinstance(tensor, onnx.SparseTensorProto)
        if self._dtype((tensor.values if is_sparse else tensor).data_type) is None:
            return np.zeros(())
        return dense_elements(tensor, self.path) if is_sparse else elements(tensor, self.path)

    def _stored(self, value: HostArray) -> Tensor:
        if self._arrays is None or value.size <= _LARGEST_COPIED:
            return value
        self._arrays.append(as_array(value))
        return self._arrays[-1]

    def _graph(self, graph: Any, context: _Context) -> Program:
        constants = {x.name: self._stored(self._tensor(x)) for x in graph.initializer}
        constants |= {x.values.name: self._stored(self._tensor(x)) for x in graph.sparse_initializer}
        return self._program(map(port_of, graph.input), map(port_of, graph.output), constants, graph.node, context)

    def _function(
        self, function: FunctionProto, given: Iterable[AttributeProto], results: Sequence[str], context: _Context
    ) -> Program:
        """`results` are the caller's names for them. A function need not define those that have none."""
        attributes = {x.name: x for x in (*function.attribute_proto, *given)}
        inner = _Context(context.opsets | opsets_of(function.opset_import), attributes, context.depth + 1)
        wanted = [name if result else "" for name, result in zip(function.output, results, strict=False)]
        inputs, outputs = ([Port(name, None, None) for name in names] for names in (function.input, wanted))
        return _closed(self._program(inputs, outputs, {}, function.node, inner))

    def _program(
        self,
        inputs: Iterable[Port],
        outputs: Iterable[Port],
        constants: dict[str, Tensor],
        nodes: Sequence[NodeProto],
        context: _Context,
    ) -> Program:
        self._nodes += len(nodes)
        if context.depth > MAX_DEPTH or self._nodes > MAX_NODES:
            raise ValueError(f"its functions and sub-graphs exceed {MAX_DEPTH} levels or {MAX_NODES} nodes")
        inputs, outputs, steps = tuple(inputs), tuple(outputs), []
        defined = {*(port.name for port in inputs), *constants}
        for node in nodes:
            node = _with_attributes(node, context.attributes)
            for name in filter(None, node.output):
                if name in defined:
                    raise ValueError(f"the value {name!r} is defined twice")
                defined.add(name)
            if node.op_type == "Constant" and not _domain(node.domain):
                constants[node.output[0]] = self._stored(self._constant(*node.attribute))
            else:
                steps.append(self._step(node, context))
        return _scheduled(inputs, outputs, constants, _with_log_sum_exp(steps, outputs), defined)

    def _constant(self, attribute: AttributeProto) -> HostArray:
        value = helper.get_attribute_value(attribute)
        if attribute.name in _CONSTANT_DTYPES:
            return np.array(value, _CONSTANT_DTYPES[attribute.name])
        return self._tensor(
            onnx.TensorProto(data_type=onnx.TensorProto.STRING) if "string" in attribute.name else value
        )

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.INT if attribute.name in _DTYPE_ATTRIBUTES:
                return self._dtype(value) if value else None
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [item.decode() for item in value]
            case AttributeProto.TENSOR:
                return self._tensor(value)
        return value

    def _step(self, node: NodeProto, context: _Context) -> Step:
        domain, graphs = _domain(node.domain), [x for x in node.attribute if x.type == AttributeProto.GRAPH]
        label = f"node {node.name or next(iter(node.output), '')!r} ({node.op_type})"
        inputs, outputs = _without_absent_tail(node.input), _without_absent_tail(node.output)
        attributes: dict[str, Any] = {}
        if function := self._functions.get((domain, node.op_type, node.overload)):
            program = self._function(function, node.attribute, node.output, context)
            return Step(label, function_operator(lambda _: program), inputs, outputs, {}, {})
        bodies = {x.name: self._graph(x.g, context._replace(depth=context.depth + 1)) for x in graphs}
        self.has_sub_graphs |= bool(graphs)
        schema = self._schema(node, domain, context, is_checked=not graphs)
        operator = OPERATORS.get(node.op_type) if schema and not domain else None
        if operator:
            attributes = {x.name: self._attribute(x) for x in node.attribute if x.name not in bodies}
            if "options" not in operator.parameters:
                unknown = sorted(set(attributes) - operator.parameters)
                self.missing.update(f"{node.op_type} with the attribute {name}" for name in unknown)
            facts = {"version": schema.since_version, "outputs": len(outputs)}
            attributes |= {name: fact for name, fact in facts.items() if name in operator.parameters}
        elif schema and (operator := self._defined_by_onnx(node, schema, context)):
            bodies = {}
        else:
            is_other_version = not domain and node.op_type in OPERATORS
            version = f" of opset {context.opsets[domain]}" if is_other_version else ""
            self.missing[f"{domain}.{node.op_type}{version}".lstrip(".")] += 1
        return Step(label, operator or OPERATORS["Identity"], inputs, outputs, attributes, bodies)

    def _schema(self, node: NodeProto, domain: str, context: _Context, *, is_checked: bool) -> Any:
        """None for an operator whose meaning we cannot be sure of."""
        if domain not in context.opsets:
            raise ValueError(f"it uses {node.op_type}, and imports no version of its domain, {domain or 'ai.onnx'}")
        version = context.opsets[domain]
        if not onnx.defs.has(node.op_type, version, domain) or (
            not domain and version > onnx.defs.onnx_opset_version()
        ):
            return None
        schema = onnx.defs.get_schema(node.op_type, version, domain)
        is_external = any(x.t.data_location for x in node.attribute)  # the checker would look for that file by itself
        if is_checked and not (schema.deprecated or is_external):
            checker = onnx.checker.C.CheckerContext()
            checker.ir_version, checker.opset_imports = onnx.IR_VERSION, context.opsets
            node.domain = domain
            onnx.checker.check_node(node, checker)
        ours = None if domain else OPERATORS.get(node.op_type)
        return None if ours and not ours.since <= schema.since_version <= NEWEST_OPSET else schema

    def _defined_by_onnx(self, node: NodeProto, schema: Any, context: _Context) -> Operator | None:
        """ONNX defines many operators in terms of others, some of them anew for each type of input."""
        if not (schema.has_function or schema.has_context_dependent_function) or node.op_type == "Bernoulli":
            return None
        defaults = [x.default_value for x in schema.attributes.values() if x.default_value.name]
        attributes, serialized = [*defaults, *node.attribute], node.SerializeToString()
        versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
        version = max((n for n in versions if n <= context.opsets[schema.domain]), default=min(versions))
        if schema.has_function:
            function = FunctionProto.FromString(schema.get_function_with_opset_version(version))
            program = self._function(function, attributes, node.output, context)
            return function_operator(lambda _: program)

        @lru_cache(_EXPANSIONS_KEPT)
        def expanded(*types: bytes) -> Program:
            padded = [*types, *[b""] * (len(node.input) - len(types))]
            text = schema.get_context_dependent_function_with_opset_version(version, serialized, padded)
            if not text:
                raise ValueError("ONNX does not define it for these inputs and attributes")
            reader = Reader(self.path)
            program = reader._function(FunctionProto.FromString(text), attributes, node.output, context)
            reader.check_nothing_is_missing()
            return program

        return function_operator(lambda arguments: expanded(*map(_type_of, arguments)))


def _with_attributes(node: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """A copy in which the attributes that name those of the function around it have their values."""
    result = NodeProto()
    result.CopyFrom(node)
    for k, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in given:
            result.attribute[k].CopyFrom(given[attribute.ref_attr_name])
            result.attribute[k].name = attribute.name
        elif attribute.ref_attr_name:
            del result.attribute[k]
    return result


def _without_absent_tail(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(names[: max((k + 1 for k, name in enumerate(names) if name), default=0)])


def _with_log_sum_exp(steps: list[Step], outputs: Sequence[Port]) -> list[Step]:
    """`Log(ReduceSum(Exp(x)))` as one step, which keeps the small terms that a rounded sum would lose."""
    uses = Counter([*(name for step in steps for name in step.reads), *(port.name for port in outputs)])
    makers = {name: k for k, step in enumerate(steps) for name in step.outputs if uses[name] == 1}
    kept = dict(enumerate(steps))

    def maker(step: Step, name: str) -> int | None:
        k = makers.get(step.inputs[0])
        return k if k is not None and steps[k].operator is OPERATORS[name] else None

    for k, step in enumerate(steps):
        total = maker(step, "ReduceSum") if step.operator is OPERATORS["Log"] else None
        if total is not None and (powers := maker(steps[total], "Exp")) is not None:
            inputs = (*kept.pop(powers).inputs, *steps[total].inputs[1:])
            kept[k] = kept.pop(total)._replace(
                operator=OPERATORS["ReduceLogSumExp"], inputs=inputs, outputs=step.outputs
            )
    return list(kept.values())


def _scheduled(
    inputs: tuple[Port, ...],
    outputs: tuple[Port, ...],
    constants: dict[str, Tensor],
    steps: Sequence[Step],
    defined: Collection[str],
) -> Program:
    """The program, with the last use of each value marked."""
    needed, scheduled = {port.name for port in outputs if port.name}, []
    later = set[str]()  # the results of this step and those after it
    for step in reversed(steps):
        later.update(step.outputs)
        if early := later.intersection(step.reads):
            raise ValueError(f"{step.label} reads {min(early)!r} before that is computed")
        scheduled.append(step._replace(last_reads=tuple({*step.reads, *step.outputs} - needed)))
        needed.update(step.reads)
    constants = {name: x for name, x in constants.items() if name in needed}
    return Program(inputs, outputs, constants, tuple(scheduled[::-1]), tuple(sorted(needed.difference(defined))))


def _closed(program: Program) -> Program:
    if program.captured:
        raise ValueError(f"it reads the value {program.captured[0]!r}, which nothing defines")
    return program
