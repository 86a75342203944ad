"""`load`: a network from its files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ndfuse._core.errors import ArgumentError, FileFormatError
from ndfuse._core.files import PathLike
from ndfuse.darknet import _weights
from ndfuse.darknet._blueprint import read_blueprint
from ndfuse.darknet._network import Network
from ndfuse.darknet._text import read_names
from ndfuse.darknet._weights import VERSIONS, Dialect, Header


def _untrained(cfg: Path, dialect: Dialect | None) -> Network:
    blueprint = read_blueprint(cfg, dialect)
    return Network(blueprint, Header(VERSIONS[blueprint.dialect], 0))


def _trained(cfg: Path, weights: Path, dialect: Dialect | None) -> Network:
    with weights.open("rb") as file:
        header = _weights.read_header(file)
        blueprint = read_blueprint(cfg, dialect or header.dialect)
        _weights.check_length(file, blueprint.floats, cfg)
        network = Network(blueprint, header)
        _weights.read_arrays(file, network.stored())
    return network


def _labels(names: PathLike | Iterable[str], classes: int, cfg: Path) -> tuple[str, ...]:
    """A network without a detection head has no classes, and takes any number of names."""
    error: type[Exception]
    if isinstance(names, str | bytes | os.PathLike):
        source, error = os.fsdecode(names), FileFormatError
        labels = tuple(read_names(Path(source)))
    else:
        source, error, labels = "darknet.load: the list", ArgumentError, tuple(map(str, names))
    if classes and len(labels) != classes:
        raise error(f"{source} has {len(labels)} names, but {cfg} has {classes} classes")
    return labels


def load(
    cfg: PathLike,
    weights: PathLike | None = None,
    names: PathLike | Iterable[str] | None = None,
    *,
    dialect: Dialect | None = None,
) -> Network:
    """The network of a .cfg file, in evaluation mode. Without a .weights file, its parameters are drawn at random.

    `names` labels the classes: a list, a file with a name on each line, or a .data file that names one. `dialect` is
    the fork of Darknet whose rules apply, "pjreddie" or "alexeyab"; by default, the weights' header tells.
    """
    if dialect not in (None, *VERSIONS):
        raise ArgumentError(f"darknet.load: dialect must be {' or '.join(map(repr, VERSIONS))}, not {dialect!r}")
    path = Path(os.fsdecode(cfg))
    network = _untrained(path, dialect) if weights is None else _trained(path, Path(os.fsdecode(weights)), dialect)
    if names is not None:
        network.names = _labels(names, len(network.names), path)
    return network.eval()
