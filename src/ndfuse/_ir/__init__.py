"""Immutable nodes, the primitives that they apply, and rewrites.

The rules of primitives and the operators of nodes are written with `nodes`, which is made of primitives.
They use it only when they run, so the cycle is harmless provided that it is entered here.
"""

from ndfuse._ir import nodes as nodes
from ndfuse._ir import rewrites as rewrites
