"""A hierarchy of classes, as in YOLO9000, where a network gives each class's probability given its parent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse.nn import functional

_SURE = 0.5  # the probability above which Darknet names a class and not its parent


class ClassTree:
    """Class k is a kind of `parents[k]`, an earlier class, or of none if that is -1. A run of siblings is a group."""

    def __init__(self, parents: Sequence[int]) -> None:
        self._parents = np.array(parents)
        self._starts = np.flatnonzero(np.diff(self._parents, prepend=-2))
        self._sizes = np.diff(self._starts, append=len(parents))

    def softmax(self, scores: Array) -> Array:
        """Within each group, along the last axis."""
        # There are thousands of groups, so those of a like size are padded to a power of two and taken together.
        widths = 1 << np.ceil(np.log2(self._sizes)).astype(int)
        parts, classes = [], []
        for width in np.unique(widths).tolist():
            starts, sizes = (values[widths == width, None] for values in (self._starts, self._sizes))
            is_member = np.arange(width) < sizes
            members = ops.take(scores, np.where(is_member, starts + np.arange(width), starts), axis=-1)
            shares = functional.softmax(ops.where(is_member, members, -np.inf), dim=-1)
            parts.append(shares.reshape(*scores.shape[:-1], is_member.size))
            classes.append(np.where(is_member, starts + np.arange(width), len(self._parents)).ravel())
        places = np.argsort(np.concatenate(classes), kind="stable")[: len(self._parents)]
        return ops.take(ops.concat(parts, axis=-1), places, axis=-1)

    def absolute(self, given_parent: NDArray[Any]) -> NDArray[Any]:
        """For each row, the product of each class's probability and those of all its ancestors."""
        product, ancestors = given_parent.copy(), self._parents
        while (has_more := ancestors >= 0).any():
            product[:, has_more] *= given_parent[:, ancestors[has_more]]
            ancestors = np.where(has_more, self._parents[ancestors], -1)
        return product

    def last_sure(self, absolute: NDArray[Any]) -> int | None:
        """AlexeyAB's choice of a class: the last that is more likely than not."""
        sure = np.flatnonzero(absolute > _SURE)
        return int(sure[-1]) if sure.size else None

    def descend(self, absolute: NDArray[Any]) -> int:
        """pjreddie's choice: the likeliest child of each class in turn, while the product of the steps stays sure."""
        chosen, product = -1, 1.0
        while (groups := np.flatnonzero(self._parents[self._starts] == chosen)).size:
            start, size = self._starts[groups[-1]], self._sizes[groups[-1]]
            best = int(start + np.argmax(absolute[start : start + size]))
            product *= absolute[best]
            if not product > _SURE:
                return best if chosen < 0 else chosen
            chosen = best
        return chosen
