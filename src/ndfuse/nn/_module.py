"""`Module`, the base of every layer and network."""

from __future__ import annotations

import inspect
import operator
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol, Self, TypeVar, cast, dataclass_transform

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import become, is_abstract, layout_of, with_layout
from ndfuse._array.placement import placed
from ndfuse._array.pytorch_habits import absent_zero_grad
from ndfuse._core import dtypes
from ndfuse._core.devices import Device
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._ir.bind import report_change
from ndfuse._numpy.arrays.ties import PARAMETERS, tied_base
from ndfuse._transforms.autodiff.parameters import Model
from ndfuse.nn import _tree
from ndfuse.nn._gradients import combined, scaled
from ndfuse.nn._homes import enrol
from ndfuse.nn._hooks import Hook, RemovableHandle, hooked_forward
from ndfuse.nn._loading import UnmatchedKeys, load
from ndfuse.nn._parameter import Parameter, marked, starts_frozen
from ndfuse.nn._references import items_within, referents
from ndfuse.nn._transformed import Transform, transformed

T = TypeVar("T")
Output = TypeVar("Output", covariant=True)

_call = placed(operator.call)
_PLAIN_CONTAINERS = (list, tuple, dict)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Each object once, under the first of its names."""
    first: dict[int, tuple[str, T]] = {}
    for name, value in named:
        first.setdefault(id(value), (name, value))
    return iter(first.values())


class _Giving(Protocol[Output]):
    """Tells a type checker that calling a module gives what its `forward` does."""

    def forward(self, *args: Any, **kwargs: Any) -> Output: ...


class Module(Model):
    """A layer or network. A subclass assigns its layers and `Parameter`s to attributes, and defines `forward`.

    To the transforms it is a tree whose leaves are its distinct parameters. So its gradient is a module of the same
    class, with each parameter's gradient in that parameter's place. Gradients can be added, and scaled by numbers.
    """

    training: bool
    _parameters: dict[str, Array | None]
    _buffers: dict[str, Array | None]
    _modules: dict[str, Module | None]
    _frozen: frozenset[str] = frozenset()  # parameters
    _transient: frozenset[str] = frozenset()  # buffers that the state dict leaves out
    _hooks: tuple[Hook, ...] = ()
    _left_out: tuple[str, ...] = ()  # attributes of the module that this one was rebuilt from
    # Of a gradient: the call that made it, and its place among that call's models.
    _origin: tuple[int, int] | None = None

    zero_grad = absent_zero_grad()
    __array_ufunc__ = None  # so that an array leaves `number * gradient` to us

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _tree.register(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        vars(module).update(training=True, _parameters={}, _buffers={}, _modules={})
        return module

    def __init__(self) -> None:
        pass

    def __call__(self: _Giving[T], *args: Any, **kwargs: Any) -> T:
        if self._hooks:  # type: ignore[attr-defined]
            return cast(T, _call(hooked_forward, cast(Module, self), *args, **kwargs))
        return _call(self.forward, *args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __getattr__(self, name: str) -> Any:
        attributes = vars(self)
        for table in _tree.TABLES:
            if name in attributes[table]:
                return attributes[table][name]
        if name in self._left_out:
            _tree.refuse_left_out(self, name)
        return object.__getattribute__(self, name)  # which raises, with the cause if that was inside a property

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._buffers and not isinstance(value, Parameter):
            self.register_buffer(name, value, name not in self._transient)
        elif name in self._parameters or isinstance(value, Parameter):
            self.register_parameter(name, value)
        elif name in self._modules or isinstance(value, Module):
            self.add_module(name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        holder = next((table for table in self._tables() if name in table), None)
        report_change(vars(self) if holder is None else holder)
        if holder is None:
            object.__delattr__(self, name)
        else:
            del holder[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for table in self._tables() for name in table if name.isidentifier())]

    def __getstate__(self) -> dict[str, Any]:
        """What `forward` assigned inside `vmap` or `trace` has no value outside it."""
        return {name: None if is_abstract(x) else x for name, x in vars(self).items()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, **{table: dict(attributes[table]) for table in _tree.TABLES})
        for value in self._parameters.values():
            if value is not None:
                marked(value)
                enrol(self)

    def __add__(self, other: Any) -> Self:
        return cast(Self, combined(operator.add, self, other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Self:
        return cast(Self, combined(operator.sub, self, other))

    def __mul__(self, number: Any) -> Self:
        return cast(Self, scaled(operator.mul, self, number))

    __rmul__ = __mul__

    def __truediv__(self, number: Any) -> Self:
        return cast(Self, scaled(operator.truediv, self, number))

    def _blank(self) -> Self:
        """A module of the same kind with nothing in it."""
        return Module.__new__(type(self))

    def _split_parameters(self) -> tuple[list[Any], list[Any]]:
        parts = list(self.modules())
        frozen = {id(x): x for part in parts for name in part._frozen if (x := part._parameters.get(name)) is not None}
        members = (x for part in parts for x in part._parameters.values())
        return [x for x in members if x is not None and id(x) not in frozen], list(frozen.values())

    def _check_complete(self, members: Collection[int]) -> None:
        for part in self.modules():
            for name, value in vars(part).items():
                # A list of one module is the usual way to keep that out of the network on purpose.
                if not isinstance(value, _PLAIN_CONTAINERS) or name in _tree.TABLES or _is_one_module(value):
                    continue
                if any(_has_other_parameters(item, part, members) for item in items_within(value)):
                    path = next(path for path, other in self.named_modules() if other is part)
                    raise ArgumentError(
                        f"{type(self).__name__}: {_joined(path, name)} is a plain {type(value).__name__}, so the "
                        "parameters in it would get no gradient. Use a ModuleList, ModuleDict, ParameterList or "
                        "ParameterDict, or freeze them."
                    )

    def _called_through(self, transform: Transform) -> Any:
        return transformed(self, transform)

    def _become_gradient(self, call: int, position: int) -> None:
        for part in self.modules():
            vars(part)["_origin"] = call, position

    def _tables(self) -> tuple[dict[str, Any], ...]:
        return self._parameters, self._buffers, self._modules

    def _enter(self, table: dict[str, Any], name: str, value: Any) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(f"{type(self).__name__}: a member needs a name without dots, not {name!r}")
        if hasattr(type(self), name):
            raise ArgumentError(
                f"{type(self).__name__}: the class has an attribute {name!r}, which would hide a member"
            )
        if name not in table or table[name] is not value:
            report_change(vars(self), *self._tables())
        for other in (vars(self), *self._tables()):
            if other is not table:
                other.pop(name, None)
        table[name] = value

    def register_parameter(self, name: str, param: Any) -> None:
        """Make an array, or None, a parameter."""
        is_new = param is not self._parameters.get(name)  # `self.weight -= step` assigns the same array again
        self._enter(self._parameters, name, None if param is None else marked(ops.asarray(param)))
        enrol(self)
        if is_new and starts_frozen(param) != (name in self._frozen):
            self._frozen ^= {name}

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep an array, or None, as state that is not trained. The state dict has it if it is `persistent`."""
        self._enter(self._buffers, name, None if tensor is None else ops.asarray(tensor))
        if persistent == (name in self._transient):
            self._transient ^= {name}

    def add_module(self, name: str, module: Module | None) -> None:
        """Make a module, or None, a child."""
        if module is not None and not isinstance(module, Module):
            raise DTypeError(f"{type(self).__name__}: the child {name!r} must be a Module, not {module!r}")
        self._enter(self._modules, name, module)

    register_module = add_module

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each `forward`. A result other than None replaces the arguments."""
        return RemovableHandle(self, Hook(hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after each `forward`. A result other than None replaces the output."""
        return RemovableHandle(self, Hook(hook, False, with_kwargs), prepend)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly inside this one, with their names."""
        return _distinct((name, child) for name, child in self._modules.items() if child is not None)

    def children(self) -> Iterator[Module]:
        """The modules directly inside this one."""
        return (child for _, child in self.named_children())

    def _descendants(self, prefix: str) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child._descendants(_joined(prefix, name))

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all inside it, with their dotted names."""
        return _distinct(self._descendants(prefix)) if remove_duplicate else self._descendants(prefix)

    def modules(self) -> Iterator[Module]:
        """This module and all inside it."""
        found: dict[int, Module] = {}
        waiting: list[Module | None] = [self]
        while waiting:
            module = waiting.pop()
            if module is not None and id(module) not in found:
                found[id(module)] = module
                waiting += reversed(module._modules.values())
        return iter(found.values())

    def _members(self, table: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Array]]:
        members = (
            (_joined(path, name), value)
            for path, module in (self._descendants(prefix) if recurse else [(prefix, self)])
            for name, value in vars(module)[table].items()
            if value is not None
        )
        return _distinct(members) if once else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Array]]:
        """The parameters, with their dotted names. One that is tied comes once, under its first name."""
        return self._members("_parameters", prefix, recurse, remove_duplicate)

    def named_trainable_parameters(self) -> Iterator[tuple[str, Array]]:
        """`named_parameters`, without those that `requires_grad_` has frozen."""
        frozen = set(map(id, self._split_parameters()[1]))
        return ((name, value) for name, value in self.named_parameters() if id(value) not in frozen)

    def parameters(self, recurse: bool = True) -> Iterator[Array]:
        """The distinct parameters."""
        return (value for _, value in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Array]]:
        """The buffers, with their dotted names."""
        return self._members("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Array]:
        """The distinct buffers."""
        return (value for _, value in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module of this dotted name."""
        return self._look_up("module", target, self._descendants(""))

    def get_parameter(self, target: str) -> Array:
        """The parameter of this dotted name."""
        return self._look_up("parameter", target, self.named_parameters(remove_duplicate=False))

    def get_buffer(self, target: str) -> Array:
        """The buffer of this dotted name."""
        return self._look_up("buffer", target, self.named_buffers(remove_duplicate=False))

    def _look_up(self, kind: str, target: str, members: Iterable[tuple[str, T]]) -> T:
        for name, member in members:
            if name == target:
                return member
        raise AttributeError(f"{type(self).__name__} has no {kind} {target!r}")

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call a function on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout, batch norm and the like to training, or with False to evaluation."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True, *, names: Iterable[str] | None = None) -> Self:
        """With False, freeze all parameters, or those of these dotted names. A frozen parameter's gradient is zero."""
        chosen = {id(value) for value in (self.parameters() if names is None else map(self.get_parameter, names))}
        for module in self.modules():
            own = {name for name, value in module._parameters.items() if id(value) in chosen}
            module._frozen = module._frozen - own if requires_grad else module._frozen | own
        return self

    def to(self, *targets: Any, device: Any = None, dtype: Any = None) -> Self:
        """Move the parameters and buffers to a device, or cast the floating ones, or both. Each keeps its identity."""
        for target in targets:
            if isinstance(target, Array):
                device, dtype = target.device, target.dtype
            elif isinstance(target, Device) or (isinstance(target, str) and "float" not in target):
                device = target
            else:
                dtype = target
        if dtype is not None and not dtypes.is_inexact(dtype := dtypes.as_dtype(dtype)):
            raise DTypeError(f"to: a module's dtype must be floating or complex, not {dtype}")

        def converted(x: Array) -> Array:
            kind = dtype if dtype is not None and dtypes.is_inexact(x.dtype) else x.dtype
            return ops.astype(x, kind, copy=False, device=device)

        owners = (x if (base := tied_base(x)) is None else base for x in chain(self.parameters(), self.buffers()))
        moves = {id(x): (x, new) for x in list(owners) if (new := converted(x)) is not x}
        held = (x for x in referents([vars(part) for part in self.modules()]) if isinstance(x, Array) and not x.closed)
        for x, base in [(x, tied_base(x)) for x in held]:
            if id(base) in moves:  # a view, such as `weight.T`, follows its base
                become(x, with_layout(moves[id(base)][1], layout_of(x), writeable=x.flags.writeable))
        for x, new in moves.values():
            become(x, new)
        return self

    def float(self) -> Self:
        """`to(float32)`."""
        return self.to(dtypes.FLOAT32)

    def double(self) -> Self:
        """`to(float64)`."""
        return self.to(dtypes.FLOAT64)

    def half(self) -> Self:
        """`to(float16)`."""
        return self.to(dtypes.FLOAT16)

    def bfloat16(self) -> Self:
        """`to(bfloat16)`."""
        return self.to(dtypes.BFLOAT16)

    def state_dict(self, *, prefix: str = "") -> OrderedDict[str, Array]:
        """The parameters and persistent buffers themselves, not copies, under all their dotted names."""
        return OrderedDict(
            (prefix + _joined(path, name), value)
            for path, module in self._descendants("")
            for name, value in (*module._parameters.items(), *module._buffers.items())
            if value is not None and name not in module._transient
        )

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Copy in our arrays, NumPy's or PyTorch's. After an error, nothing has changed.

        A wrong shape is an error. So is a missing or unexpected name, unless `strict` is false.
        """
        return load(type(self).__name__, self.state_dict(), state_dict, strict)

    def extra_repr(self) -> str:
        """What `repr` shows beside the children: the attributes that are named as the constructor's arguments."""
        attributes = vars(self) | {name: x is not None for name, x in self._parameters.items()}
        names = inspect.signature(type(self).__init__).parameters
        shown = (name for name in names if name in attributes and not isinstance(attributes[name], Array))
        return ", ".join(f"{name}={attributes[name]!r}" for name in shown)

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), [f"({name}): {child!r}" for name, child in self._modules.items()]
        inside = "\n" + textwrap.indent("\n".join(filter(None, [extra, *children])), "  ") + "\n" if children else extra
        return f"{type(self).__name__}({inside})"


_tree.register(Module)


def _is_one_module(items: Any) -> bool:
    return len(items) == 1 and not isinstance(items, dict) and isinstance(items[0], Module)


def _has_other_parameters(item: Any, holder: Module, members: Collection[int]) -> bool:
    if not isinstance(item, Module):
        return id(item) in PARAMETERS and id(item) not in members and not starts_frozen(item)
    is_outer = any(part is holder for part in item.modules())  # a list is how a layer refers to its network
    return not is_outer and any(id(x) not in members for x in item._split_parameters()[0])


@dataclass_transform(eq_default=False)
def settings(cls: type[T]) -> type[T]:
    """Give a layer a constructor that takes its annotated attributes."""
    return dataclass(eq=False, repr=False)(cls)
