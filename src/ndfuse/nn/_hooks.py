"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from ndfuse.nn._module import Module


@dataclass(frozen=True, eq=False)
class Hook:
    function: Callable[..., Any]
    is_before: bool
    with_kwargs: bool


class RemovableHandle:
    """Adds a hook to a module, until `remove` is called or a `with` block over it ends."""

    def __init__(self, module: Module, hook: Hook, prepend: bool) -> None:
        self._module, self._hook = module, hook
        module._hooks = (hook, *module._hooks) if prepend else (*module._hooks, hook)

    def remove(self) -> None:
        """Take the hook off its module."""
        self._module._hooks = tuple(hook for hook in self._module._hooks if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def hooked_forward(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    for hook in module._hooks:
        if hook.is_before and (new := hook.function(module, args, *[kwargs] * hook.with_kwargs)) is not None:
            args, kwargs = new if hook.with_kwargs else (new if isinstance(new, tuple) else (new,), kwargs)
    output = module.forward(*args, **kwargs)
    for hook in module._hooks:
        if not hook.is_before:
            new = hook.function(module, args, *[kwargs] * hook.with_kwargs, output)
            output = output if new is None else new
    return output
