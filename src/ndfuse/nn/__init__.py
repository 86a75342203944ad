"""Neural networks, with the names, arguments, initialisation and state dict keys of `torch.nn`."""

from ndfuse.nn import functional, init
from ndfuse.nn._containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from ndfuse.nn._linear import Bilinear, Identity, Linear
from ndfuse.nn._module import Module
from ndfuse.nn._parameter import Parameter

__all__ = [
    "Bilinear",
    "Identity",
    "Linear",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "Sequential",
    "functional",
    "init",
]
