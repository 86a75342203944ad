"""Darknet's models: .cfg and .weights files as modules that run, train and detect objects."""

from ndfuse._core.naming import claim_classes as _claim_classes
from ndfuse.darknet._detection import Detection
from ndfuse.darknet._loading import load
from ndfuse.darknet._network import Network

__all__ = ["Detection", "Network", "load"]

_claim_classes(globals())
