"""Forward and reverse differentiation of recorded equations. Derivatives are ordinary nodes, so they fuse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from ndfuse._array.recipes import Watcher, rehearsed
from ndfuse._array.tape import may_recall
from ndfuse._core import dtypes, intrinsics
from ndfuse._core.errors import TraceError
from ndfuse._core.mode import current_mode, set_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, placeholder
from ndfuse._ir.generalizing import fitted
from ndfuse._ir.node import Node, apply_operation
from ndfuse._ir.operation import Operation
from ndfuse._ir.primitive import Elementwise, Primitive
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.primitives.indirect import GATHER
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import STOP_GRADIENT
from ndfuse._ir.recorder import Equation, Recorder
from ndfuse._ir.rules import chain
from ndfuse._ir.steps import apply_steps
from ndfuse._transforms.autodiff.derivatives import Derivatives, ThinProduct, is_small_read, is_thin
from ndfuse._transforms.autodiff.pullbacks import LEARNT, NEVER, CallDerivative, recall_pullback

Tangent = Node | None  # None is zero

_INEXACT = frozenset(dtypes.FLOATING + dtypes.COMPLEX)
_CONSTANT = object()  # in place of the derivative of a call that has none


class Tape(Recorder):
    """The equations by which inexact values depend on `arguments`, which are new nodes for the given ones.

    A `paced` pass evaluates as it goes, so that a long tape does not become one huge program. A tape that `takes_calls`
    has one equation for a remembered call, and is good only for a backward pass that no other transform follows.
    """

    is_dynamic, takes_calls = True, False

    def __init__(self, primals: Sequence[Node]) -> None:
        super().__init__()
        self.arguments: list[Node] = []
        self.active: set[Node] = set()
        self.equations: list[Any] = []
        for x in primals:
            self.add_argument(x)

    def add_argument(self, primal: Node) -> Node:
        argument = nodes.alias(primal)
        self.arguments.append(argument)
        if argument.dtype in _INEXACT:
            self.active.add(argument)
        self.keep((argument,))
        return argument

    def record(self, equation: Equation) -> None:
        primitive, inputs, outputs = equation[0], equation[1], equation[3]
        active: set[Node] = self.active
        if active.isdisjoint(inputs):
            return
        is_recorded = False
        for x in outputs:
            if x.dtype in _INEXACT and (is_recorded or not is_locally_constant(equation)):
                active.add(x)
                is_recorded = True
        if is_recorded:
            self.equations.append(equation)
            if not _is_linear(primitive):
                self.keep(inputs + outputs)
            elif len(inputs) > 1:  # its rules read no other value, so an update may still overwrite its base
                self.keep([x for k, x in enumerate(inputs) if not primitive.linear(k)])

    def follows(self, node: Node) -> bool:
        return node in self.active

    def called(self, operation: Operation, inputs: tuple[Node, ...], numbers: tuple[Any, ...]) -> Node | None:
        return _record_call(self, operation, inputs, numbers)

    def exported(self, node: Node, purpose: str) -> None:
        if node in self.active:
            message = (
                f"a value that is being differentiated cannot leave ndfuse ({purpose}), since its derivative would "
                "be lost. Use ndfuse's functions on it, or x.item() or nf.stop_gradient(x) if the value is meant to "
                "be a constant."
            )
            self.refuse(node, TraceError(message))

    def converted(self, node: Node) -> None:
        if node in self.active:
            message = (
                "a value that is being differentiated cannot become a Python number, as in float(x), math.log(x) or "
                "ndarray[i] = x, since its derivative would be lost. Use ndfuse's functions and arrays, or x.item() "
                "or nf.stop_gradient(x) if the value is meant to be a constant."
            )
            self.refuse(node, TraceError(message))

    def refuse(self, node: Node, error: TraceError) -> None:
        """An active value is about to lose its derivative."""
        raise error

    def forward(self, tangents: Sequence[Tangent], outputs: Sequence[Node], *, paced: bool = False) -> list[Tangent]:
        """The tangents of some outputs, from those of the arguments."""
        known = Derivatives(self.active)
        known.add(self.arguments, tangents)
        for equation, last_read in self._leading_to(outputs):
            given = [known.get(x) for x in equation.inputs]
            if any(given):
                known.add(equation.outputs, _push(equation, given))
                for x in last_read:
                    known.drop(x)
                if paced:
                    known.pace(equation.primitive, equation.outputs[0], 1)
        return [known.get(x) for x in outputs]

    def _leading_to(self, outputs: Sequence[Node]) -> list[tuple[Equation, list[Node]]]:
        """The equations that some outputs need, each with the operands that nothing later reads."""
        live, found = set(outputs), []
        for equation in reversed(self.equations):
            if not live.isdisjoint(equation.outputs):
                found.append((equation, [x for x in equation.inputs if x not in live]))
                live.update(equation.inputs)
        return found[::-1]

    def backward(self, outputs: Sequence[Node], cotangents: Sequence[Tangent], *, paced: bool = False) -> list[Tangent]:
        """The cotangents of the arguments, from those of some outputs."""
        known = self.pulled_back(outputs, cotangents, paced)
        return [known.get(x) for x in self.arguments]

    def pulled_back(self, outputs: Sequence[Node], cotangents: Sequence[Tangent], paced: bool) -> Derivatives:
        mode = current_mode()
        recalls, is_seen = may_recall(mode), bool(mode.recorders)
        known = Derivatives(self.active, recalls)
        known.add(outputs, cotangents)
        _step_back_through(self.equations, known, self.active, paced, recalls, is_seen)
        return known


class _CallEquation:
    """A remembered call on a tape. `saved` are the values that its derivative reads."""

    __slots__ = ("derivative", "inputs", "numbers", "result", "saved")

    def __init__(
        self, derivative: CallDerivative, inputs: tuple[Node, ...], numbers: tuple[Any, ...], variables: list[Node]
    ) -> None:
        self.derivative, self.inputs, self.numbers = derivative, inputs, numbers
        self.saved: list[Node] = intrinsics.untracked([variables[k] for k in self.derivative.forward.results])
        self.result: Node = self.saved.pop(0)

    def step_back(self, known: Derivatives, paced: bool, is_seen: bool) -> None:
        cotangent = known.get(self.result)
        if cotangent is not None:
            if paced:
                known.pace(self.derivative, self.result, self.derivative.length)
            self.derivative.pullback.apply(self.inputs, [*self.saved, cotangent], self.numbers, known, is_seen)
            known.drop(self.result)


def _record_call(tape: Tape, operation: Operation, inputs: tuple[Node, ...], numbers: tuple[Any, ...]) -> Node | None:
    active = tape.active
    wanted = tuple([x in active for x in inputs])
    if True not in wanted:
        return apply_operation(operation, inputs, numbers)
    if not tape.takes_calls or tape.thread != intrinsics.thread_id():
        return None
    key = operation.number, wanted, id(current_mode().device)
    known = LEARNT.get(key)
    if known is None:
        call = operation, tuple([(x.shape, x.dtype) for x in inputs]), wanted, current_mode().device
        known = fitted(call, partial(rehearsed, _learn_call)) or rehearsed(_learn_call, call) or NEVER
        LEARNT.put(key, known)
    if type(known) is not CallDerivative:
        return apply_operation(operation, inputs, numbers) if known is _CONSTANT else None
    derivative, variables = known, list(inputs)
    derivative.forward.run(variables, numbers, False)
    equation = _CallEquation(derivative, inputs, numbers, variables)
    if equation.saved:
        tape.keep(equation.saved)
    active.add(equation.result)
    tape.equations.append(intrinsics.untracked(equation))
    return equation.result


def _learn_call(watcher: Watcher, call: tuple[Any, ...]) -> Any:
    operation, specs, wanted, _ = call
    given = [placeholder(shape, dtype) for shape, dtype in specs]
    numbers = [placeholder((), dtype) for dtype in operation.numbers]
    tape, mode = Tape(()), current_mode()
    tape.active.update(compress(given, wanted))
    set_mode(mode.replace(recorders=(watcher, tape)))
    result = apply_steps(operation, given + numbers)
    set_mode(mode)
    if result not in tape.active:
        return _CONSTANT
    for primitive, operands, _, outputs, _ in tape.equations:
        if primitive in (VIEW, GATHER) and operands[0] in given and is_small_read(outputs[0], operands[0]):
            return None  # its cotangent is added in place, to all that came before
    watcher.equations.clear()
    cotangent = placeholder(result.shape, result.dtype)
    known = tape.pulled_back((result,), (cotangent,), False)
    thin = [(k, *product) for k, x in enumerate(given) for product in known.take_thin(x)]
    return CallDerivative(given, numbers, result, cotangent, [known.get(x) for x in given], thin, watcher.equations)


def _step_back_through(
    equations: list[Any], known: Derivatives, active: set[Node], paced: bool, recalls: bool, is_seen: bool
) -> None:
    for equation in reversed(equations):
        if type(equation) is _CallEquation:
            call = equation
            call.step_back(known, paced, is_seen)
        else:
            _step_back(equation, known, active, paced, recalls, is_seen)


def _step_back(
    equation: Equation, known: Derivatives, active: set[Node], paced: bool, recalls: bool, is_seen: bool
) -> None:
    """Pass the cotangents of an equation's results on to its operands."""
    primitive, inputs, params, outputs, _ = equation[:]
    if primitive is VIEW:
        known.pass_to_base(outputs[0], inputs[0], params[0])
    given = [known.get(x) for x in outputs]
    if not any(given):
        return
    if paced:
        known.pace(primitive, outputs[0], 1)
    cotangent: Any = given[0]
    is_read = primitive is VIEW or primitive is GATHER
    if not (is_read and known.add_small_read(primitive, inputs, params[0], cotangent)):
        wanted = [x in active for x in inputs]
        if primitive is MATMUL:
            _defer_thin(inputs, cotangent, wanted, known)
        if any(wanted):
            pullback = recall_pullback(equation, given, wanted, _pull) if recalls else None
            if pullback is None or (is_seen and not pullback.is_replayable):
                known.add(inputs, _pull(equation, given, wanted))
            else:
                pullback.apply(inputs, [*inputs, *outputs, *[x for x in given if x is not None]], (), known, is_seen)
    for x in outputs:
        known.drop(x)


def _defer_thin(inputs: tuple[Node, ...], cotangent: Node, wanted: list[bool], known: Derivatives) -> None:
    for side in range(2):
        if wanted[side] and is_thin(cotangent, inputs[side], side):
            factors = (inputs[0], cotangent) if side else map(nodes.matrix_transpose, (cotangent, inputs[1]))
            known.add_thin(inputs[side], ThinProduct(inputs[side].shape, cotangent.shape[-1 - side], None), *factors)
            wanted[side] = False


def record(body: Callable[..., Sequence[Node]], primals: Sequence[Node]) -> tuple[Tape, Sequence[Node]]:
    """Run a function of nodes on a new tape."""
    tape = Tape(primals)
    with tape.recording():
        return tape, body(*tape.arguments)


def or_zeros(tangent: Tangent, like: Node) -> Node:
    return nodes.full(like.shape, 0, like.dtype) if tangent is None else tangent


def _is_linear(primitive: Primitive) -> bool:
    return primitive.jvp is None and primitive.transpose is not None


def _partials(equation: Equation) -> chain.Partials | None:
    """The partial derivatives of an elementwise equation, if they are the rule to use."""
    primitive = equation.primitive
    if not isinstance(primitive, Elementwise) or (primitive.jvp and equation.inputs[0].dtype.kind == "c"):
        return None
    return primitive.derivatives


def is_locally_constant(equation: Equation) -> bool:
    if type(equation[0]) is not Elementwise:
        return equation[0] is STOP_GRADIENT
    partials = _partials(equation)
    return partials is not None and not any(partials)


def _packed(equation: Equation, values: Sequence[Any]) -> Any:
    return tuple(values) if equation.several else values[0]


def _push(equation: Equation, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    """The tangents of an equation's results."""
    primitive, inputs, params, outputs, several = equation
    partials = _partials(equation)
    results: Sequence[Tangent]
    if partials is not None:
        terms = (chain.times(t, rule, outputs[0], inputs) for t, rule in zip(tangents, partials, strict=True))
        results = (chain.total(*terms),)
    elif primitive.jvp is not None:
        found = primitive.jvp(_packed(equation, outputs), inputs, tangents, *params)
        results = found if several else (found,)
    elif _is_linear(primitive):
        operands = [or_zeros(tangents[k], x) if primitive.linear(k) else x for k, x in enumerate(inputs)]
        results = (bind(primitive, tuple(operands), *params),)
    else:
        how = "in forward mode" if primitive.vjp else "at all"
        raise TraceError(f"{primitive} cannot be differentiated {how}; use nf.stop_gradient or nf.custom_jvp around it")
    return [t and nodes.broadcast(t, x.shape) for t, x in zip(results, outputs, strict=True)]


def _pull(equation: Equation, cotangents: Sequence[Tangent], wanted: Sequence[bool]) -> Sequence[Tangent]:
    """The cotangents of an equation's wanted operands."""
    primitive, inputs, params, outputs, _ = equation
    cotangent, partials = _packed(equation, cotangents), _partials(equation)
    if primitive.vjp is not None:
        results: Sequence[Tangent] = primitive.vjp(_packed(equation, outputs), inputs, cotangent, wanted, *params)
        return results
    found: list[Tangent] = [None] * len(inputs)
    nonlinear = []
    for k, is_wanted in enumerate(wanted):
        if not is_wanted:
            continue
        if partials is not None:
            found[k] = chain.times(cotangent, partials[k], outputs[0], inputs)
        elif (
            primitive.transpose is not None
            and primitive.linear(k)
            and (amount := primitive.transpose(cotangent, inputs, k, *params)) is not NotImplemented
        ):
            found[k] = amount
        else:
            nonlinear.append(k)
    if nonlinear:
        for k, amount in zip(nonlinear, _transposed_push(equation, cotangents, nonlinear), strict=True):
            found[k] = amount
    # A 0-d operand of an elementwise primitive stands for every element.
    return [
        nodes.sum(c, range(len(c.shape))) if c and c.shape != x.shape else c for c, x in zip(found, inputs, strict=True)
    ]


def _transposed_push(equation: Equation, cotangents: Sequence[Tangent], operands: Sequence[int]) -> list[Tangent]:
    """The forward rule is linear in the tangents, so its derivative at any of them is the transpose that we need."""
    tape = Tape([or_zeros(None, equation.inputs[k]) for k in operands])
    tangents = dict(zip(operands, tape.arguments, strict=True))
    with tape.recording():
        pushed = _push(equation, [tangents.get(k) for k in range(len(equation.inputs))])
    pairs = [(t, c) for t, c in zip(pushed, cotangents, strict=True) if t is not None]
    return tape.backward([t for t, _ in pairs], [c for _, c in pairs])
