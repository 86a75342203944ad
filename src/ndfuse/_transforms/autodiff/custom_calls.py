"""Calling a function that has a rule, inside transforms.

Directly under differentiation the rule runs at once, in the function's place. Inside a function that is being
traced, nobody knows yet whether it will be needed, so the function runs, and the rule waits in a parameter.
"""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import meet, to_node
from ndfuse._core.errors import DTypeError, TraceError
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._core.shapes import as_integer
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind_several, keeper
from ndfuse._ir.function import Function, NodeFunction, Tracer
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Composite, Spec
from ndfuse._ir.recorder import Check, Equation
from ndfuse._ir.threads import JOINABLE
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.custom_primitives import CUSTOM_JVP, Rule
from ndfuse._transforms.autodiff.custom_variables import changed, variables_of
from ndfuse._transforms.autodiff.differentiate import Tape
from ndfuse._transforms.trees import Structure


class Outline:
    """A tree with its arrays taken out. Everything else stays as it is, so a Python number still has no dtype."""

    def __init__(self, leaves: Sequence[Any], structure: Structure) -> None:
        self.places = [k for k, x in enumerate(leaves) if isinstance(x, Array | np.ndarray | np.generic)]
        self.leaves = [None if k in self.places else x for k, x in enumerate(leaves)]
        self.structure = structure

    @classmethod
    def of(cls, tree: Any, call: str) -> tuple[Outline, Node]:
        """The outline, and a keeper of the arrays' present values."""
        leaves, structure = trees.flatten_leaves(tree)
        outline = cls(leaves, structure)
        return outline, keeper([to_node(trees.as_array(leaves[k], call)) for k in outline.places])

    def filled(self, values: Sequence[Node], other: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
        """The tree with new arrays, and with `other` of each leaf that was no array."""
        arrays = dict(zip(self.places, trees.arrays_from(values), strict=True))
        return self.structure.unflatten([arrays[k] if k in arrays else other(x) for k, x in enumerate(self.leaves)])


class LinearTracer(Tracer):
    """Records what a forward rule does with its tangents."""


class Watcher(Tracer):
    """Records a user's function. The recorders around it see the same operations, and take its checks."""

    def __init__(self, arguments: Sequence[Node] = ()) -> None:
        super().__init__(arguments, everything=True)
        self.has_drawn = False

    def check(self, check: Check) -> None:
        pass

    def drew(self, stream: Any, count: int, operands: tuple[Node, Node] | None) -> None:
        self.has_drawn |= stream.born < self.start


class CustomFunction(ABC):
    primitive: Composite
    _forward_rules: tuple[Callable[..., Any] | None, ...] = ()  # the user's functions that run in place of `fun`

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        update_wrapper(self, fun, updated=())
        self.fun, self.name = fun, f"{self.primitive} function {getattr(fun, '__name__', type(fun).__name__)}"
        self.nondiff_argnums = tuple(as_integer(k, self.primitive.name, "nondiff_argnums") for k in nondiff_argnums)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @abstractmethod
    def _linearize(self, outline: Outline, arguments: Sequence[Node]) -> tuple[list[Node], Structure, NodeFunction]:
        """The results by the rule, their structure, and what `Rule.apply` does to derivatives at these arguments."""

    def _split(self, args: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The arguments that are not differentiated, and those that are."""
        fixed = {k % len(args) for k in self.nondiff_argnums}
        return tuple(args[k] for k in sorted(fixed)), tuple(x for k, x in enumerate(args) if k not in fixed)

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Rules get every argument by position, defaults included."""
        if kwargs or getattr(self.fun, "__defaults__", None):
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            given = set(bound.arguments)
            bound.apply_defaults()
            if any(name in given or name in kwargs for name in bound.kwargs):
                raise DTypeError(f"{self.name}: a keyword-only argument cannot be passed on to its rule")
            args = bound.args
        if not all(-len(args) <= k < len(args) for k in self.nondiff_argnums):
            raise DTypeError(
                f"{self.name}: nondiff_argnums is {self.nondiff_argnums}, but it has {len(args)} arguments"
            )
        return args

    @trees.placed
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if JOINABLE:
            meet(*trees.flatten_leaves((args, kwargs))[0])
        args, recorders = self._positional(args, kwargs), current_mode().recorders
        if not recorders:
            return self.fun(*args)
        outline, kept = Outline.of(args, self.name)
        for recorder in reversed(recorders):
            if isinstance(recorder, Tape):
                if not recorder.active.isdisjoint(kept.inputs):
                    return self._call_on_tape(recorder, outline, kept.inputs)
            elif not isinstance(recorder, LinearTracer):
                break
            elif not recorder.known.isdisjoint(kept.inputs):
                if self.primitive is CUSTOM_JVP:  # it is linear here, and transposing it by its rule might never end
                    return self.fun(*args)
                break
        return self._call_traced(outline, kept.inputs)

    def _call_on_tape(self, tape: Tape, outline: Outline, arguments: Sequence[Node]) -> Any:
        """This tape sees one equation. The recorders around it see the rule's operations, for higher derivatives."""

        def unseen(values: Sequence[Node]) -> tuple[Node, ...]:
            with changed_mode(recorders=tuple(x for x in current_mode().recorders if x is not tape)):
                return tuple(map(nodes.alias, values))

        outputs, structure, linear = self._linearize(outline, unseen(arguments))
        # The outputs are operands too, since the tape has seen how they depend on what the function closes over.
        operands, results = (*arguments, *outputs), unseen(outputs)
        specs = tuple(Spec(x.shape, x.dtype) for x in operands)
        passes_on = Function(len(operands), specs, (), tuple(range(len(arguments), len(operands))))
        rule = Rule(len(arguments), lambda _, derivatives: linear(*derivatives))
        tape.record(Equation(self.primitive, operands, (passes_on, rule), results, several=True))
        return trees.unflatten_nodes(structure, results)

    def _call_traced(self, outline: Outline, arguments: Sequence[Node]) -> Any:
        watcher = Watcher([nodes.stop_gradient(x) for x in arguments])
        with watcher.recording():
            outputs, structure = trees.flatten_nodes(self.fun(*outline.filled(watcher.arguments)), self.name)
        function, captured = watcher.function(outputs)
        arity, has_drawn = len(arguments), watcher.has_drawn
        closure = WeakKeyDictionary({x: k for k, x in enumerate(captured, arity)})
        variables = variables_of(self._forward_rules)
        if any(value is self for value in variables.values()):
            variables |= variables_of([self.fun])

        def apply(operands: Sequence[Node], derivatives: Sequence[Node]) -> Sequence[Node]:
            if names := changed(variables):
                raise TraceError(
                    f"{self.name} was called inside a traced function, so its rule runs only now, and the variable "
                    f"{names[0]!r} that it reads has changed since; pass that value as an argument"
                )
            if has_drawn:
                raise TraceError(
                    f"{self.name} draws random numbers inside a traced function, so its rule would get others; "
                    "draw them outside it, and pass them as an argument"
                )
            later = Watcher()
            with later.recording():
                results, found, linear = self._linearize(outline, operands[:arity])
                if found != structure or tuple(Spec(x.shape, x.dtype) for x in results) != function.output_specs:
                    raise DTypeError(
                        f"{self.name}: its rule's results differ from its own in structure, shape or dtype"
                    )
                amounts = linear(*derivatives)
            return self._rebound(later, amounts, {x: operands[k] for x, k in closure.items()})

        results = bind_several(self.primitive, (*arguments, *captured), function, Rule(arity, apply))
        return trees.unflatten_nodes(structure, results)

    def _rebound(self, watcher: Watcher, outputs: Sequence[Node], now: dict[Node, Node]) -> Sequence[Node]:
        """A rule's outputs, with the values that it closes over replaced by what stands for them now."""
        function, captured = watcher.function(outputs)
        arguments = [now.get(x, x) for x in captured]
        tracers = [x for x in current_mode().recorders if isinstance(x, Tracer)]
        if any(x.is_abstract and all(x not in tracer.known for tracer in tracers) for x in arguments):
            raise TraceError(
                f"{self.name}: its rule closes over a traced value that the function itself does not use; "
                "pass that value as an argument"
            )
        return outputs if arguments == captured else function(*arguments)
