"""Derivatives of functions of arrays. The function runs on real values, so its Python control flow may read them.

Complex derivatives follow JAX: a cotangent pairs with a tangent without conjugation, so the gradient of a real
function of `x + iy` is `df/dx - i df/dy`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._array.cell import Cell
from ndfuse._array.placement import placed
from ndfuse._array.state import SCALARS
from ndfuse._core import dtypes
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError, TraceError
from ndfuse._core.layout import memory_order
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import as_integer
from ndfuse._ir import nodes
from ndfuse._ir.bind import keeper
from ndfuse._ir.node import Node, next_serial
from ndfuse._ir.primitives.sources import ALIAS, SpentError
from ndfuse._ir.threads import JOINABLE, joinable
from ndfuse._ir.unreached import UNREACHED, unreached
from ndfuse._numpy.arrays.ties import PARAMETERS
from ndfuse._runtime.evaluate import evaluate
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.caller import CALLER
from ndfuse._transforms.autodiff.differentiate import or_zeros
from ndfuse._transforms.autodiff.parameters import standing_for
from ndfuse._transforms.autodiff.user_tape import UserTape
from ndfuse._transforms.trees import Structure
from ndfuse._transforms.vmap.batching import map_nodes

__all__ = ["grad", "hessian", "jacfwd", "jacrev", "jvp", "stop_gradient", "value_and_grad", "vjp"]

Positions = int | Sequence[int]


def _is_paced() -> bool:
    """A rehearsal throws its values away, so evaluating them would only take time and memory."""
    return not any(recorder.is_rehearsal for recorder in current_mode().recorders)


class _Run(NamedTuple):
    """One recorded call. `domain` and `codomain` are the structures of the differentiated arguments and the result."""

    tape: UserTape
    domain: Structure
    outputs: list[Node]
    codomain: Structure
    aux: Any
    orders: list[tuple[int, ...]]  # of each argument's axes in memory, which its gradient shares

    def forward(self, *tangents: Node | None) -> list[Node]:
        return list(map(or_zeros, self.tape.forward(tangents, self.outputs, paced=_is_paced()), self.outputs))

    def backward(self, *cotangents: Node) -> list[Node]:
        found = self.tape.backward(self.outputs, cotangents, paced=_is_paced())
        return [amount or unreached(x) for amount, x in zip(found, self.tape.arguments, strict=True)]


def _run(call: str, fun: Callable[[Any], Any], primals: Any, has_aux: bool, allow_int: bool = False) -> _Run:
    """Record `fun` on a tree. It gets the modules themselves, and copies of the other arrays."""
    leaves, domain = trees.flatten_leaves(primals)
    arrays = [trees.as_array(leaf, call) for leaf in leaves]
    for x in arrays:
        if not allow_int and not dtypes.is_inexact(x.dtype):
            raise DTypeError(
                f"{call}: cannot differentiate with respect to an argument of dtype {x.dtype}; "
                "give it a floating or complex dtype, such as 2.0 in place of 2"
            )
    members, frozen = _members(primals)
    in_place = {id(x): x for x in arrays if (id(x) in members or id(x) in PARAMETERS) and id(x) not in frozen}
    orders, tape = [memory_order([layout_of(x)]) for x in arrays], UserTape()
    tape.takes_calls = call in ("grad", "value_and_grad") and not current_mode().recorders
    with joinable(tape), tape.recording(), standing_for(list(in_place.values()), tape.add_argument) as found:
        tape.follow_in_place(in_place.values(), found)
        known = dict(zip(in_place, found, strict=True))
        arguments = [
            known.get(id(x)) or (to_node(x) if id(x) in frozen else tape.add_argument(to_node(x))) for x in arrays
        ]
        tape.arguments = arguments
        tape.keep(arguments)
        given = [
            leaf if id(leaf) in members else from_node(node, scalar=_is_number(leaf))
            for leaf, node in zip(leaves, arguments, strict=True)
        ]
        result, aux = _called(call, fun, domain.unflatten(given), has_aux)
        outputs, codomain = trees.flatten_nodes(result, call)
        tape.keep(outputs)
    tape.check_result(outputs)
    return _Run(tape, domain, outputs, codomain, aux, orders)


def _members(primals: Any) -> tuple[set[int], set[int]]:
    """The ids of the parameters of the modules in a tree, and of those among them that are frozen."""
    members, frozen, models = set[int](), set[int](), trees.models_in(primals)
    for model in models:
        trainable, fixed = model._split_parameters()
        members.update(id(x) for x in (*trainable, *fixed) if isinstance(x, Array))
        frozen.update(map(id, fixed))
    for model in models:
        model._check_complete(members)
    return members, frozen


def _is_number(leaf: Any) -> bool:
    return type(leaf) in SCALARS or not hasattr(leaf, "__setitem__")


def _called(call: str, fun: Callable[[Any], Any], argument: Any, has_aux: bool) -> tuple[Any, Any]:
    try:
        result = fun(argument)
    except ValueError as error:
        if isinstance(error.__cause__, TraceError):  # NumPy puts its own words over our refusal of `ndarray[i] = x`
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise DTypeError(f"{call}: with has_aux, the function must return a pair (result, aux)")
    return result[0], result[1]


def _results(
    found: Sequence[Node], orders: Sequence[tuple[int, ...]], aux: Any = None, written: Iterable[Cell] = ()
) -> list[Array]:
    """Arrays for gradients, in their arguments' memory orders, and for any values after them.

    Several results of one call are computed together, or each that was read later would repeat the forward pass.
    """
    kept = [None if _is_in_order(order) or x in UNREACHED else order for x, order in zip(found, orders, strict=False)]
    held = keeper([x if order is None else nodes.permute(x, order) for x, order in zip_longest(found, kept)])
    if not current_mode().recorders:
        leaves = () if aux is None else trees.flatten_leaves(aux)[0]
        cells = [*written, *(x._cell for x in leaves if isinstance(x, Array))]
        every = (*held.inputs, *(cell.node for cell in cells if cell.node is not None))
        pending = [
            x for x in every if x.data is None and not (x.is_abstract or (x.primitive is ALIAS and x in UNREACHED))
        ]
        if len(pending) > 1:
            with suppress(SpentError):  # another thread has written to one of those arrays
                evaluate(pending)
    return [from_node(node, order) for node, order in zip_longest(held.inputs, kept)]


def _is_in_order(order: tuple[int, ...]) -> bool:
    return order == tuple(range(len(order)))


def _gradient_tree(domain: Structure, arrays: Sequence[Array]) -> Any:
    tree, number = domain.unflatten(arrays), next_serial()
    for position, model in enumerate(trees.models_in(tree)):
        model._become_gradient(number, position)
    return tree


def _of_chosen(
    call: str, fun: Callable[..., Any], argnums: Positions, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """`fun` as a function of the chosen argument, or of a tuple of them; and that argument or tuple."""
    several = isinstance(argnums, Sequence)
    places = [as_integer(k, call, "argnums") for k in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if not all(-len(args) <= k < len(args) for k in places):
        raise DTypeError(f"{call}: argnums is {argnums}, but the call has {len(args)} positional arguments")
    if len({k % len(args) for k in places}) < len(places):
        raise ArgumentError(f"{call}: argnums {argnums} names an argument twice")

    def restricted(chosen: Any) -> Any:
        arguments = list(args)
        for k, value in zip(places, chosen if several else [chosen], strict=True):
            arguments[k] = value
        return CALLER.get()(fun, *arguments, **kwargs)

    return restricted, tuple(args[k] for k in places) if several else args[places[0]]


def _check_kinds(call: str, run: _Run, holomorphic: bool, seeded: Sequence[Node], role: str) -> None:
    """One seed for each element of `seeded` tells all only if they are real, or the function is holomorphic."""
    if holomorphic:
        if not all(dtypes.is_complex(x.dtype) for x in (*run.tape.arguments, *run.outputs)):
            raise DTypeError(f"{call}: with holomorphic=True, the arguments and results must be complex")
        return
    for x in seeded:
        if not dtypes.is_floating(x.dtype):
            hint = "; pass holomorphic=True if it is, or else use vjp or jvp" if dtypes.is_complex(x.dtype) else ""
            raise DTypeError(f"{call}: the function's {role} must be real floating point, not {x.dtype}{hint}")


def _matching(call: str, role: str, tree: Any, structure: Structure, likes: Sequence[Node]) -> list[Node]:
    """Tangents or cotangents, in the dtypes of the values that they belong to."""
    given, found = trees.flatten_nodes(tree, call)
    if found != structure:
        raise DTypeError(f"{call}: the {role}s have the structure {found}, but need {structure}")
    for x, like in zip(given, likes, strict=True):
        if x.shape != like.shape:
            raise ShapeError(f"{call}: a {role} has the shape {x.shape}, but its value has {like.shape}")
        if dtypes.is_complex(x.dtype) and not dtypes.is_complex(like.dtype):
            raise DTypeError(f"{call}: a {role} is {x.dtype}, but its value is {like.dtype}")
    return [nodes.cast(x, like.dtype) for x, like in zip(given, likes, strict=True)]


def _gradient(call: str, run: _Run, holomorphic: bool) -> list[Node]:
    if not run.codomain.is_leaf() or run.outputs[0].shape:
        found = f"an array of shape {run.outputs[0].shape}" if run.codomain.is_leaf() else run.codomain
        raise DTypeError(
            f"{call}: the function must return a scalar, but it returned {found}. "
            "Sum the result, pass has_aux=True for a pair, or use jacrev."
        )
    _check_kinds(call, run, holomorphic, run.outputs, "result")
    return run.backward(nodes.number(1, run.outputs[0].dtype))


def grad(
    fun: Callable[..., Any],
    argnums: Positions = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """The gradient of a scalar function, with the structure of the arguments that `argnums` names.

    With `has_aux`, `fun` returns `(result, aux)` and the new function `(gradient, aux)`. `holomorphic` promises
    that a complex function is. With `allow_int`, integer arguments get zeros. `fun` is given copies of the
    differentiated arrays, so it may write to them. A module is given as it is, and its parameters are
    differentiated however `fun` reaches them.
    """

    @wraps(fun, updated=())
    @placed
    @trees.placed
    def gradient(*args: Any, **kwargs: Any) -> Any:
        run = _run("grad", *_of_chosen("grad", fun, argnums, args, kwargs), has_aux, allow_int)
        found, domain, aux, orders = _gradient("grad", run, holomorphic), run.domain, run.aux, run.orders
        written = run.tape.written
        del run  # or its tape would keep alive what the backward pass can free
        result = _gradient_tree(domain, _results(found, orders, aux, written))
        return (result, aux) if has_aux else result

    return gradient


def value_and_grad(
    fun: Callable[..., Any],
    argnums: Positions = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Like `grad`, but the new function returns `(result, gradient)`, or `((result, aux), gradient)`."""
    call = "value_and_grad"

    @wraps(fun, updated=())
    @placed
    @trees.placed
    def both(*args: Any, **kwargs: Any) -> Any:
        run = _run(call, *_of_chosen(call, fun, argnums, args, kwargs), has_aux, allow_int)
        found, domain, aux, orders = _gradient(call, run, holomorphic) + run.outputs, run.domain, run.aux, run.orders
        written = run.tape.written
        del run
        *gradients, value = _results(found, orders, aux, written)
        return (value, aux) if has_aux else value, _gradient_tree(domain, gradients)

    return both


@placed
@trees.placed
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(result, pullback)`, and `aux` if there is one. The pullback maps a cotangent to one for each argument.

    It may be called any number of times, and keeps the function's intermediate values for as long as it lives.
    """
    run = _run("vjp", lambda arguments: CALLER.get()(fun, *arguments), primals, has_aux)

    @placed
    @trees.placed
    def pullback(cotangent: Any) -> Any:
        given = _matching("vjp", "cotangent", cotangent, run.codomain, run.outputs)
        return _gradient_tree(run.domain, _results(run.backward(*given), ()))

    result = trees.unflatten_nodes(run.codomain, run.outputs)
    return (result, pullback, run.aux) if has_aux else (result, pullback)


@placed
@trees.placed
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)` and its derivative in the direction of `tangents`, and `aux` if there is one."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise DTypeError("jvp: primals and tangents must be tuples or lists, with an item for each argument")
    values, structure = trees.flatten_nodes(tuple(primals), "jvp")
    given = keeper(_matching("jvp", "tangent", tuple(tangents), structure, values))
    run = _run("jvp", lambda arguments: CALLER.get()(fun, *arguments), tuple(primals), has_aux)
    first = {x: k for k, x in reversed(list(enumerate(run.tape.arguments)))}  # a shared parameter moves once
    directions = [
        t if first[x] == k else None for k, (x, t) in enumerate(zip(run.tape.arguments, given.inputs, strict=True))
    ]
    found, codomain, aux = run.outputs + run.forward(*directions), run.codomain, run.aux
    del run
    arrays, count = trees.arrays_from(found), codomain.num_leaves
    pair = codomain.unflatten(arrays[:count]), codomain.unflatten(arrays[count:])
    return (*pair, aux) if has_aux else pair


def _images_of_basis(linear: Callable[..., list[Node]], space: Sequence[Node]) -> list[list[Node]]:
    """For each value of the space, what each result of a linear map is for its elements, whose axes come first."""
    *starts, size = accumulate((x.size for x in space), initial=0)
    basis = [
        nodes.reshape(nodes.cast(nodes.eye(size, x.size, -start), x.dtype), (size, *x.shape))
        for x, start in zip(space, starts, strict=True)
    ]
    images = nodes.stacked(*map_nodes(linear, basis, size), size)
    return [
        [nodes.reshape(nodes.section(image, 0, start, start + x.size), x.shape + image.shape[1:]) for image in images]
        for x, start in zip(space, starts, strict=True)
    ]


def _forward_blocks(call: str, run: _Run, holomorphic: bool) -> list[Node]:
    arguments = run.tape.arguments
    _check_kinds(call, run, holomorphic, arguments, "arguments")
    columns = _images_of_basis(run.forward, arguments)
    return [
        nodes.permute(column[k], [*range(len(x.shape), len(column[k].shape)), *range(len(x.shape))])
        for k in range(len(run.outputs))
        for x, column in zip(arguments, columns, strict=True)
    ]


def _reverse_blocks(call: str, run: _Run, holomorphic: bool) -> list[Node]:
    _check_kinds(call, run, holomorphic, run.outputs, "results")
    return [block for row in _images_of_basis(run.backward, run.outputs) for block in row]


def _jacobian(
    call: str,
    blocks: Callable[[str, _Run, bool], list[Node]],
    fun: Callable[..., Any],
    argnums: Positions,
    has_aux: bool,
    holomorphic: bool,
) -> Callable[..., Any]:
    @wraps(fun, updated=())
    @placed
    @trees.placed
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        run = _run(call, *_of_chosen(call, fun, argnums, args, kwargs), has_aux)
        result = trees.unflatten_nodes(run.codomain.compose(run.domain), blocks(call, run, holomorphic))
        return (result, run.aux) if has_aux else result

    return jacobian


def jacfwd(
    fun: Callable[..., Any], argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The Jacobian, by one forward pass batched over the arguments' elements.

    In place of each result is a tree like the arguments, whose blocks have the result's axes and then the argument's.
    """
    return _jacobian("jacfwd", _forward_blocks, fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Callable[..., Any], argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """`jacfwd`'s Jacobian, by one backward pass batched over the results' elements. Quicker if those are fewer."""
    return _jacobian("jacrev", _reverse_blocks, fun, argnums, has_aux, holomorphic)


def hessian(
    fun: Callable[..., Any], argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The Jacobian of the Jacobian, forward over reverse."""
    first = _jacobian("hessian", _reverse_blocks, fun, argnums, has_aux, holomorphic)
    return _jacobian("hessian", _forward_blocks, first, argnums, has_aux, holomorphic)


def stop_gradient(x: Any) -> Any:
    """A copy of a tree of arrays that every derivative takes to be constant. Its other leaves are left as they are."""
    leaves, structure = trees.flatten_leaves(x)
    return structure.unflatten(_stopped(leaf) if isinstance(leaf, Array) else leaf for leaf in leaves)


def as_constant(x: Array) -> Array:
    """`stop_gradient` of an array that nobody writes to, which then needs no copy outside transforms."""
    return _stopped(x) if current_mode().recorders or JOINABLE else x


def _stopped(x: Array) -> Array:
    return from_node(nodes.stop_gradient(to_node(x)), scalar=type(x) in SCALARS)
