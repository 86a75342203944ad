"""Python numbers whose values a static graph must not take for granted."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ndfuse._core.dtypes import DType
    from ndfuse._ir.node import Node


class ChangingNumber:
    """It acts as the int or float that its `__class__` names. Code that must keep it weakly typed asks for that."""

    __slots__ = ()

    def node(self, dtype: DType) -> Node:
        """The number as a launch argument, which is the one use that reads nothing."""
        raise NotImplementedError
