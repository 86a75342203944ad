"""What all of Darknet's layers share."""

from __future__ import annotations

import math

from ndfuse import nn
from ndfuse._array.array import Array


class Layer(nn.Module):
    """A section of a cfg. It takes and gives images (N, C, H, W) or flat arrays (N, C)."""

    def stored(self) -> list[Array]:
        """The layer's arrays, or writable views of them, as a .weights file lists them."""
        return []


def as_flat(x: Array) -> Array:
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


def as_image(x: Array) -> Array:
    return x[:, :, None, None] if x.ndim == 2 else x


# Convolutions give their channels last in memory. An operation that lays out its result in C order keeps them
# there if it works between these two views.
def channels_last(x: Array) -> Array:
    return as_image(x).transpose(0, 2, 3, 1)


def channels_first(x: Array) -> Array:
    return x.transpose(0, 3, 1, 2)
