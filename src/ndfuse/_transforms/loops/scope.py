"""The variables of one function while it is read, and the points at which Python can take it up.

Statements that only compute form a *group*, whose assignments are pending until it ends. If anything in a group fails,
Python starts again from its first statement. A write ends a group, and so does a branch.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ndfuse._transforms.loops.attributes import Attributes
from ndfuse._transforms.loops.definition import Definition, Names, Root, Unreadable
from ndfuse._transforms.loops.services import SITE, cell, take_lock
from ndfuse._transforms.loops.slots import Forms, forms_of, widened
from ndfuse._transforms.loops.storing import stored
from ndfuse._transforms.loops.values import UNBOUND, has_list, is_lazy
from ndfuse._transforms.loops.writer import Writer


class Restart(Exception):
    """Something has been found that changes the code already written."""


@dataclass
class Findings:
    """What earlier passes over a loop have learnt. Each key has the calls that lead to a node, and the node."""

    heads: dict[Hashable, dict[str, Forms]] = field(default_factory=dict)  # the forms at the start of any turn
    skipped: dict[Any, str] = field(default_factory=dict)  # the statements that are left to Python, and why
    writing: set[Hashable] = field(default_factory=set)  # the calls of helpers that write their callers' arrays
    scalar: dict[Hashable, bool] = field(default_factory=dict)  # whether a loop works only on single elements
    parallel: dict[Hashable, bool] = field(default_factory=dict)
    drawing: set[tuple[Frame, ...]] = field(default_factory=set)  # the sites of the groups that draw random numbers
    attributes: Attributes = field(default_factory=Attributes)
    has_new_forms: bool = False
    has_new_plans: bool = False


class Frame(NamedTuple):
    """Where Python goes on in one function. With no statement the root has ended, and `live` says how."""

    definition: Definition
    root: Root
    path: tuple[ast.Call, ...]
    function: int  # its place
    statement: ast.stmt | None
    live: Names
    # Whether the statement has made its call, whose result is the next frame's, or else `RESULT`.
    is_calling: bool = False


class Exits:
    """Each site is a stack of frames, outermost first."""

    def __init__(self, w: Writer) -> None:
        self._w = w
        self.labels: dict[tuple[Frame, ...], str] = {}

    def label(self, site: tuple[Frame, ...]) -> str:
        if site not in self.labels:
            self.labels[site] = self._w.code.label()
        return self.labels[site]

    def write(self) -> None:
        code = self._w.code
        end = code.label()
        for number, label in enumerate(self.labels.values(), 1):
            code.begin(label)
            with code.branch():
                code.write(cell(code, SITE), code.integer(number))
            code.jump(end)
        code.begin(end)
        self._w.fuel.report(code)
        take_lock(code)


class Scope:
    """A helper `is_framed` if it writes its caller's arrays, or assigns to an attribute.

    `callers` is None if Python cannot take this function up, and must start some caller's statement again.
    """

    def __init__(
        self,
        w: Writer,
        exits: Exits,
        frame: Frame,
        callers: tuple[Frame, ...] | None,
        outer: Scope | None,
        *,
        is_framed: bool,
    ) -> None:
        self.w, self.exits, self.frame, self.callers, self.outer = w, exits, frame, callers, outer
        self.definition, self.path = frame.definition, frame.path
        self.is_framed, self.is_visible = is_framed, callers is not None and not w.code.is_outlined
        self.values: dict[str, Any] = {}
        self.pending: dict[str, None] = {}
        self.statement: ast.stmt = frame.root
        self.has_written = False
        self._start: ast.stmt | None = None
        self._held = len(w.held)

    def enter(self, statement: ast.stmt) -> None:
        self.statement, self.w.root = statement, (*self.path, statement)
        if self._start is None:
            self._start = statement
            self.leave_at(statement, self.definition.before[statement])

    def leave_at(self, statement: ast.stmt | None, live: Names, *, is_calling: bool = False) -> None:
        if self.callers is not None:
            site = (*self.callers, self.frame._replace(statement=statement, live=live, is_calling=is_calling))
            self.w.code.exit = lambda: self.exits.label(site)
            self.w.start_site(site)

    def forbid_exits(self) -> None:
        def refuse() -> str:
            raise Unreadable("may fail after it has written, in one statement")

        if self.callers is not None:
            self.w.code.exit = refuse

    def bind(self, name: str, value: Any, following: Sequence[ast.stmt], live: Names) -> None:
        """An array stays lazy if the statements that follow read it once."""
        if name not in self.definition.variables:
            raise Unreadable(f"assigns to `{name}`, which is not its own")
        if has_list(value):
            raise Unreadable(f"keeps a list in `{name}`")
        if is_lazy(value) and not self.definition.is_read_once(name, following, live):
            value = stored(self.w, value)
        self.values[name], self.pending[name] = value, None

    def settle(self, live: Names) -> None:
        """Compute the lazy arrays that are still needed, before their operands change."""
        for name in self.pending:
            if name in live:
                self.values[name] = stored(self.w, self.values[name])

    def commit(self, live: Names) -> None:
        """End the group."""
        w = self.w
        self.settle(live)
        for name in self.pending:
            if name in live:
                w.held += w.slots.store(w.code, (self.path, name), self.values[name], is_visible=self.is_visible)
            else:
                del self.values[name]
        w.release(self._held)
        self.pending.clear()
        self._start, self.has_written = None, False

    def end_statement(self, live: Names) -> None:
        """A group also ends when it can, if it has temporaries to give back."""
        has_lazy = any(is_lazy(self.values[name]) for name in self.pending if name in live)
        if self.has_written or (len(self.w.held) > self._held and not has_lazy):
            self.commit(live)

    def rebase(self) -> None:
        """The caller has ended its group, and so has no temporaries."""
        self._held = len(self.w.held)

    def abandon(self) -> None:
        """Forget a group that has left for Python."""
        del self.w.held[self._held :]
        self.pending.clear()
        self._start = None


class Join:
    """A point that several ways lead to. Of the variables that are live there, the ways may assign to `names`."""

    def __init__(self, scope: Scope, names: Names, live: Names, forms: dict[str, Forms] | None = None) -> None:
        self._scope, self._names, self._live = scope, sorted(names & live), live
        self._unchanged = {name: x for name, x in scope.values.items() if name not in names}
        self._label = scope.w.code.label()
        self.forms = {} if forms is None else forms
        self.arrivals = 0

    def arrive(self) -> None:
        scope, code = self._scope, self._scope.w.code
        for name in self._names:
            if name not in scope.values:
                scope.values[name], scope.pending[name] = UNBOUND, None
        scope.commit(self._live)
        for name in self._names:
            self.forms[name] = widened(self.forms.get(name, {}), forms_of(code, scope.values[name]))
        self.arrivals += 1
        code.jump(self._label)

    def enter(self) -> bool:
        """Go on from here, if any way leads here."""
        scope, w = self._scope, self._scope.w
        if self.arrivals:
            w.code.begin(self._label)
            loaded = {name: w.slots.load(w.code, (scope.path, name), self.forms[name]) for name in self._names}
            scope.values = self._unchanged | loaded
        return bool(self.arrivals)
