"""A function's syntax tree, checked against its bytecode, and which of its variables each statement still needs."""

from __future__ import annotations
import __future__

import ast
import inspect
import linecache
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from ndfuse._core.memo import Memo
from ndfuse._transforms.loops.hoisting import TEMPORARY, with_writers_hoisted

Loop: TypeAlias = ast.For | ast.While
Root: TypeAlias = ast.For | ast.While | ast.FunctionDef
Names: TypeAlias = frozenset[str]

RESULT = "#result"  # the variable that `return` assigns to
SOURCE = "#source"  # the variable in which Python passes what the outermost `for` goes through

_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp)
# Python could not take these up in the middle of a turn, since they bind or keep variables in ways of their own.
_BINDING = (*_SCOPES, ast.Try, ast.TryStar, ast.Match, ast.Import, ast.ImportFrom, ast.Delete)
_INTROSPECTING = frozenset(
    ["breakpoint", "currentframe", "dir", "eval", "exec", "locals", "set_trace", "vars", "_getframe"]
)
_STRAIGHT = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)


class Unreadable(Exception):
    """`what` completes a sentence that starts with "it"."""

    def __init__(self, what: str) -> None:
        self.what, self.line = what, ""

    def __str__(self) -> str:
        return f"at {self.line} it {self.what}"


def _reads(node: ast.AST) -> list[str]:
    """The names that some code reads, each as often as it does."""
    nodes = list(ast.walk(node))
    changed = [x.target.id for x in nodes if isinstance(x, ast.AugAssign) and isinstance(x.target, ast.Name)]
    return [x.id for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)] + changed


def _bound_by(target: ast.expr) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*map(_bound_by, target.elts))
    return {target.id} if isinstance(target, ast.Name) else set()


def _replaced_by(statement: ast.stmt) -> set[str]:
    return set().union(*map(_bound_by, statement.targets)) if isinstance(statement, ast.Assign) else set()


@lru_cache(maxsize=4096)
def assigned_in(node: ast.AST) -> Names:
    return frozenset(x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))


def loops_in(node: ast.AST) -> Iterator[Loop]:
    """The loops of one function, outer ones first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.For | ast.While):
            yield child
        if not isinstance(child, _SCOPES):
            yield from loops_in(child)


def _only_in_comprehensions(tree: ast.FunctionDef) -> set[str]:
    """From Python 3.12 these count among a function's variables, though outside the comprehension they are not."""
    nodes = list(ast.walk(tree))
    own = {x for node in nodes if isinstance(node, ast.comprehension) for x in ast.walk(node.target)}
    stored = [x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
    others = {x.id for x in stored if x not in own}
    others.update(getattr(x, field, None) or "" for x in nodes for field in ("arg", "name", "asname"))
    return {x.id for x in stored if x in own} - others


def _quoted(tree: ast.FunctionDef) -> Iterator[str]:
    """The words in a function's strings. A library may look them up in its frame, as `table.query("a > @x")` does."""
    nodes = list(ast.walk(tree))
    prose: set[ast.AST] = {x.value for x in nodes if isinstance(x, ast.Expr)}
    prose.update(y for x in nodes if isinstance(x, ast.Call) and ast.unparse(x.func) == "print" for y in ast.walk(x))
    for x in nodes:
        if isinstance(x, ast.Constant) and isinstance(x.value, str) and x not in prose:
            yield from re.findall(r"\w+", x.value)


class Position(NamedTuple):
    parent: ast.stmt
    block: Sequence[ast.stmt]
    number: int


class Definition:
    """`before` and `after` give the variables that may yet be read from the start and the end of a statement."""

    def __init__(self, code: CodeType, tree: ast.FunctionDef) -> None:
        self.code, self.tree = code, tree
        self.hook: Any = None  # what its lifted code calls
        self.variables = frozenset(code.co_varnames + code.co_cellvars) - _only_in_comprehensions(tree)
        self.variables |= {name for name in assigned_in(tree) if name.startswith(TEMPORARY)}
        self.loops = list(loops_in(tree))
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self.between_turns: dict[ast.stmt, Names] = {}
        self.positions: dict[ast.stmt, Position] = {}
        inner = [x for statement in tree.body for x in ast.walk(statement) if isinstance(x, _SCOPES)]
        self.captured = self.variables.intersection(name for scope in inner for name in _reads(scope))
        self._has_inner_writers = any(isinstance(x, ast.Nonlocal) for scope in inner for x in ast.walk(scope))
        self._always = self.captured | self.variables.intersection(_quoted(tree))
        self._block(tree, tree.body, self._always, (self._always, self._always))

    def line(self, node: ast.stmt) -> str:
        return f"{Path(self.code.co_filename).name}:{node.lineno}"

    def check_can_resume(self, root: Root) -> None:
        """Raise unless Python could take over at any statement in here."""
        for node in (x for statement in root.body for x in ast.walk(statement)):
            if isinstance(node, _BINDING) or (isinstance(node, ast.Name) and node.id == "super"):
                raise Unreadable(f"has `{ast.unparse(node).splitlines()[0][:40]}`")
        if shared := assigned_in(root) & self.captured:
            raise Unreadable(f"assigns to `{min(shared)}`, which an inner function reads")
        if self._has_inner_writers:
            raise Unreadable("has an inner function with a `nonlocal`")

    def is_read_once(self, name: str, following: Sequence[ast.stmt], live: Names) -> bool:
        """Whether a new value is read at most once, before any branch. `live` is as at the start of `following`."""
        count = 0
        for statement in following:
            if not isinstance(statement, _STRAIGHT) or name not in live:
                break
            count += _reads(statement).count(name)
            live = self.after[statement] - _replaced_by(statement)
        return count <= 1 and name not in live and name not in self._always

    def after_call(self, statement: ast.stmt) -> Names:
        """The variables that may yet be read once a statement has the value of its right side."""
        if isinstance(statement, ast.AugAssign):
            return self.after[statement] | assigned_in(statement)
        return self.after[statement] | self._read_by(*getattr(statement, "targets", ()))

    def _read_by(self, *nodes: ast.AST) -> Names:
        return self.variables.intersection(name for node in nodes for name in _reads(node)) | self._always

    def _block(self, parent: ast.stmt, block: Sequence[ast.stmt], live: Names, jumps: tuple[Names, Names]) -> Names:
        """`jumps` has what is live after a `break` and after a `continue`."""
        for number, statement in reversed(list(enumerate(block))):
            self.positions[statement] = Position(parent, block, number)
            self.after[statement] = self._always if isinstance(statement, ast.Return) else live
            live = self.before[statement] = self._statement(statement, self.after[statement], jumps)
        return live

    def _statement(self, statement: ast.stmt, live: Names, jumps: tuple[Names, Names]) -> Names:
        match statement:
            case ast.Break():
                return jumps[0]
            case ast.Continue():
                return jumps[1]
            case ast.If(test, body, orelse):
                branches = (self._block(statement, block, live, jumps) for block in (body, orelse))
                return self._read_by(test).union(*branches)
            case ast.For() | ast.While():
                return self._loop(statement, live, jumps)
            case ast.Try() | ast.TryStar() | ast.With() | ast.Match():
                # An exception may leave these anywhere, so in them every variable counts as live.
                always, self._always = self._always, self.variables
                for block in _blocks_of(statement):
                    self._block(statement, block, self.variables, (self.variables, self.variables))
                self._always = always
                return self._read_by(statement).union(live, *jumps)
        return (live - _replaced_by(statement)) | self._read_by(statement)

    def _loop(self, loop: Loop, live: Names, jumps: tuple[Names, Names]) -> Names:
        header, bound = (loop.target, _bound_by(loop.target)) if isinstance(loop, ast.For) else (loop.test, set())
        between = self._block(loop, loop.orelse, live, jumps) | self._read_by(header)
        between |= self.between_turns.get(loop, frozenset())
        while not (needed := self._block(loop, loop.body, between, (live, between)) - bound) <= between:
            between |= needed
        self.between_turns[loop] = between
        return between | self._read_by(loop.iter) if isinstance(loop, ast.For) else between


def _blocks_of(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    for part in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield from (getattr(part, name, []) for name in ("body", "orelse", "finalbody"))


def compiled(statements: Iterable[ast.stmt], like: CodeType) -> Iterator[CodeType]:
    """The code of each function in some statements, compiled as another function's file was."""
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # Python has given these once already
        pending = [compile(ast.Module(list(statements), []), like.co_filename, "exec", flags, dont_inherit=True)]
    for code in pending:
        pending += (x for x in code.co_consts if type(x) is CodeType)
        yield code


@lru_cache(maxsize=8)
def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _first_line(node: ast.stmt) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))


def _find(code: CodeType, namespace: dict[str, Any]) -> Definition:
    if code.co_flags & _SUSPENDING:
        raise Unreadable("is a generator or a coroutine")
    if _INTROSPECTING.intersection(code.co_names):
        raise Unreadable("may look at its own variables")
    if "resize" in code.co_names:  # the arrays that native code makes do not own their memory
        raise Unreadable("may resize an array in place")
    linecache.checkcache(code.co_filename)
    try:
        module = _parsed("".join(linecache.getlines(code.co_filename, namespace)))
    except (SyntaxError, ValueError):
        module = ast.Module([], [])
    for statement in module.body:
        if not _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
            continue
        for tree in ast.walk(statement):
            if isinstance(tree, ast.FunctionDef) and _first_line(tree) == code.co_firstlineno:
                names = [getattr(x, "attr", getattr(x, "id", "")) for x in ast.walk(tree)]
                if any(name.startswith("__") and not name.endswith("__") for name in names):
                    raise Unreadable("has a name that starts with two underscores")
                # The file may have changed. A notebook compiles each statement alone, which gives other bytecode.
                if code in compiled([statement], code) or code in _compiled_together(module, code):
                    return Definition(code, with_writers_hoisted(tree, code, namespace))
    raise Unreadable("has no source text that matches its code")


def _compiled_together(module: ast.Module, like: CodeType) -> list[CodeType]:
    try:
        return list(compiled(module.body, like))
    except SyntaxError:  # a notebook's cell may `await`
        return []


MAX_DEFINITIONS = 512
_DEFINITIONS = Memo(MAX_DEFINITIONS)  # code with its definition or a reason, by identity, since hashing code is slow


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition:
    if (entry := _DEFINITIONS.get(id(code))) is None:
        try:
            entry = code, _find(code, namespace)
        except Unreadable as finding:
            entry = code, finding.what
        _DEFINITIONS.put(id(code), entry)
    if isinstance(entry[1], str):
        error = Unreadable(entry[1])
        error.line = f"{Path(code.co_filename).name}:{code.co_firstlineno}"
        raise error
    definition: Definition = entry[1]
    return definition
