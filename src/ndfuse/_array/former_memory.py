"""Memory that a cell has left, but that its views still keep alive.

A view remembers the NumPy view that it last read, and nothing tells it of a write, since a list of each cell's views
would slow down every slice. So we watch the large buffers that views may remember, and search for such views only
when many buffers have outlived their cell's move.
"""

from __future__ import annotations

from weakref import ref

from ndfuse._array.cell import Cell
from ndfuse._core.dtypes import HostArray

SMALLEST = 4096
BYTES_PER_SEARCH = 1 << 25  # a search visits every Python object, which costs about as much as these fresh pages


class FormerMemory:
    __slots__ = ("_fresh_bytes", "_watched")

    def __init__(self) -> None:
        self._watched: dict[int, tuple[ref[HostArray], ref[Cell]]] = {}
        self._fresh_bytes = 0  # entered since the last audit

    def enter(self, base: HostArray, cell: Cell) -> list[Cell]:
        """Watch a cell's present memory. Gives the cells whose views should now forget what they read earlier."""
        known = self._watched.get(id(base))
        if known is not None and known[0]() is base:
            return []
        self._watched[id(base)] = ref(base), ref(cell)
        self._fresh_bytes += base.nbytes
        return self._audit() if self._fresh_bytes > BYTES_PER_SEARCH else []

    def _audit(self) -> list[Cell]:
        watched, self._watched, self._fresh_bytes = self._watched, {}, 0
        left: dict[int, tuple[int, Cell]] = {}
        for key, (weak_base, weak_cell) in list(watched.items()):
            base, cell = weak_base(), weak_cell()
            if base is not None and cell is not None:
                self._watched[key] = weak_base, weak_cell
                if base is not cell.host:
                    left[key] = base.nbytes, cell
        if sum(nbytes for nbytes, _ in left.values()) <= BYTES_PER_SEARCH:
            return []
        for key in left:
            self._watched.pop(key, None)
        return list({cell for _, cell in left.values()})


FORMER_MEMORY = FormerMemory()
