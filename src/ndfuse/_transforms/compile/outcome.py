"""What a trace gives to the world, as recipes over variables: results, writes, and the arguments of callbacks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_node, is_unreached, peek, with_layout
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import View
from ndfuse._core.dtypes import HostArray
from ndfuse._core.layout import contiguous
from ndfuse._ir.primitive import Spec
from ndfuse._ir.unreached import unreached
from ndfuse._transforms import trees
from ndfuse._transforms.compile.decisions import Values
from ndfuse._transforms.compile.memory import Memory, numpy_view


class Same(NamedTuple):
    """An immutable value, or an object that a guard holds in place."""

    value: Any


class Copied(NamedTuple):
    """A NumPy array that the function made from constants."""

    value: HostArray


class Given(NamedTuple):
    """A leaf or container among the arguments."""

    position: int


class Computed(NamedTuple):
    """A changing number."""

    variable: int


class Within(NamedTuple):
    """A new view of an input."""

    memory: int
    view: View


class Fresh(NamedTuple):
    """A new array over a variable's memory. The owner is the one that the others are views of."""

    variable: int
    view: View
    is_scalar: bool
    is_owner: bool
    is_plain: bool  # whether the view is the variable's own array


class Unreached(NamedTuple):
    """The gradient of an argument that a result did not depend on."""

    spec: Spec
    is_scalar: bool
    stays_ours: bool


class Repeated(NamedTuple):
    """The same object as an earlier leaf."""

    leaf: int


Recipe: TypeAlias = Same | Copied | Given | Computed | Within | Fresh | Unreached | Repeated


def to_numpy(value: Any) -> Any:
    """One of our arrays as a new NumPy array or scalar. Anything else stays as it is."""
    if not isinstance(value, Array):
        return value
    return peek(value) if isinstance(value, Scalar) else peek(value).copy("K")


def unreached_in_modules(tree: Any) -> dict[int, Array]:
    """These gradients, by identity, never become NumPy's, whose zeros an optimiser would apply."""
    return {id(x): x for x in trees.flatten_leaves(trees.models_in(tree))[0] if is_unreached(x)}


class Template(NamedTuple):
    structure: trees.Structure
    recipes: tuple[Recipe, ...]
    numpy_variables: frozenset[int] = frozenset()  # the new arrays that are NumPy's even if the others are ours

    def typed_as(self, result: Any) -> Template:
        """With NumPy's arrays where this result of the function itself has them."""
        pairs = zip(self.recipes, self.structure.flatten_up_to(result), strict=True)
        found = (recipe.variable for recipe, x in pairs if type(recipe) is Fresh and not isinstance(x, Array))
        return self._replace(numpy_variables=frozenset(found))

    @property
    def variables(self) -> list[int]:
        return [recipe.variable for recipe in self.recipes if isinstance(recipe, Fresh | Computed)]

    def build(self, values: Values, numpy: bool, given: Sequence[Any], memories: Mapping[int, Memory]) -> Any:
        """`given` are the leaves of the arguments, and then their containers."""
        leaves: list[Any] = []
        owners = {} if numpy else self._owners(values)
        for recipe in self.recipes:
            match recipe:
                case Fresh(variable, view, is_scalar) if numpy or variable in self.numpy_variables:
                    leaf = values[variable].reshape(())[()] if is_scalar else numpy_result(values[variable], view)
                case Fresh(variable, view, _, is_owner):
                    leaf = owners[variable]
                    if not is_owner:
                        leaf = with_layout(leaf, view.layout, dtype=view.dtype, writeable=view.writeable)
                case Within(memory, view):
                    leaf = memories[memory].view(view)
                case Same(leaf):
                    pass
                case Copied(value):
                    leaf = value.copy("K")
                case Given(position):
                    leaf = given[position]
                case Computed(variable):
                    leaf = values[variable]
                case Unreached(spec, is_scalar):
                    leaf = from_node(unreached(spec), scalar=is_scalar)
                case Repeated(earlier):
                    leaf = leaves[earlier]
            leaves.append(to_numpy(leaf) if numpy and not (type(recipe) is Unreached and recipe.stays_ours) else leaf)
        return self.structure.unflatten(leaves)

    def _owners(self, values: Values) -> dict[int, Array]:
        fresh = [x for x in self.recipes if isinstance(x, Fresh) and x.variable not in self.numpy_variables]
        owners = {}
        for variable, view, is_scalar, is_owner, _ in fresh:
            if is_owner:
                base = values[variable]
                owners[variable] = from_host(base.reshape(())[()] if is_scalar else numpy_result(base, view))
        return owners | {x.variable: from_host(values[x.variable]) for x in fresh if x.variable not in owners}


def is_plain(view: View, shape: tuple[int, ...], dtype: Any) -> bool:
    """Whether a view is just the array of this shape and dtype."""
    return view == (contiguous(shape), dtype, True)


def numpy_result(base: HostArray, view: View) -> HostArray:
    return base if is_plain(view, base.shape, base.dtype) else numpy_view(base, view)


class Effect(NamedTuple):
    """The inputs that got new values since the last effect, with their variables; then a callback, or the return."""

    writes: Sequence[tuple[int, int]]
    callback: Callable[..., Any] | None
    template: Template
    is_followed: bool = False  # whether the function may go on to read what the callback could change
    later_inputs: tuple[int, ...] = ()  # those that it then reads or writes
    later_operands: tuple[HostArray, ...] = ()  # the captured NumPy arrays that it then reads where they lie
