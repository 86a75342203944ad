"""The methods of arrays that are top-level functions under another spelling."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ndfuse import _ops as ops

if TYPE_CHECKING:
    from ndfuse._array.array import Array


class Methods:
    __slots__ = ()

    @property
    def T(self) -> Array:
        return ops.transpose(self)

    def item(self: Any, *position: Any) -> Any:
        return ops.host_of(self).item(*position)

    def tolist(self: Any) -> Any:
        return ops.host_of(self).tolist()

    def copy(self, order: str = "C") -> Array:
        return ops.copy(self, order)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Array:
        return ops.astype(self, dtype, *args, **kwargs)

    def reshape(self, *shape: Any, **kwargs: Any) -> Array:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def sum(self, *args: Any, **kwargs: Any) -> Array:
        return ops.sum(self, *args, **kwargs)

    def prod(self, *args: Any, **kwargs: Any) -> Array:
        return ops.prod(self, *args, **kwargs)

    def max(self, *args: Any, **kwargs: Any) -> Array:
        return ops.max(self, *args, **kwargs)

    def min(self, *args: Any, **kwargs: Any) -> Array:
        return ops.min(self, *args, **kwargs)

    def mean(self, *args: Any, **kwargs: Any) -> Array:
        return ops.mean(self, *args, **kwargs)

    def var(self, *args: Any, **kwargs: Any) -> Array:
        return ops.var(self, *args, **kwargs)

    def std(self, *args: Any, **kwargs: Any) -> Array:
        return ops.std(self, *args, **kwargs)

    def any(self, *args: Any, **kwargs: Any) -> Array:
        return ops.any(self, *args, **kwargs)

    def all(self, *args: Any, **kwargs: Any) -> Array:
        return ops.all(self, *args, **kwargs)
