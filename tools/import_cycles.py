"""Fail if more than a few of our modules import each other in a cycle. `make lint` runs this.

Imports inside functions count. Those under `TYPE_CHECKING` do not.
"""

import sys
from collections import defaultdict

import grimp
import numpy as np
from scipy.sparse.csgraph import connected_components

MAX_MODULES = 5


def cycles(package: str) -> list[list[str]]:
    """The groups of modules in which each leads to every other."""
    graph = grimp.build_graph(package, exclude_type_checking_imports=True, cache_dir=None)
    modules = sorted(graph.modules)
    imports = [[name in found for name in modules] for found in map(graph.find_modules_directly_imported_by, modules)]
    groups = defaultdict(list)
    for module, label in zip(modules, connected_components(np.array(imports), connection="strong")[1], strict=True):
        groups[label].append(module)
    return list(groups.values())


if __name__ == "__main__":
    too_long = [cycle for cycle in cycles("ndfuse") if len(cycle) > MAX_MODULES]
    for cycle in too_long:
        print(f"{len(cycle)} modules import each other, and the limit is {MAX_MODULES}: {', '.join(cycle)}")
    sys.exit(bool(too_long))
