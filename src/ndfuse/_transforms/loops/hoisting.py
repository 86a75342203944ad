"""Giving each call of a helper that writes a statement of its own, since Python can only take over between those.

`if find(a, i) != find(a, j):` becomes two assignments and an `if` of their variables. The order of evaluation is kept.
"""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Container, Mapping, Sequence
from copy import deepcopy
from types import CodeType, FunctionType
from typing import Any

from ndfuse._transforms.bytecode import is_library

TEMPORARY = "_ndfuse_value"
# These only gather their parts, and native code could not keep a list in a variable.
_DISPLAYS = (ast.Constant, ast.Tuple, ast.List, ast.Slice, ast.keyword)
_STRICT = (*_DISPLAYS, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Attribute, ast.Call)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _stores(function: Any, seen: set[CodeType]) -> set[str | None]:
    """The attributes that a function of the user's, or one that it names, assigns to. None stands for items."""
    function = inspect.getattr_static(function, "__wrapped__", function)
    if type(function) is not FunctionType or function.__code__ in seen:
        return set()
    seen.add(code := function.__code__)
    if is_library(function.__globals__.get("__name__")):
        return set()
    steps = [x for x in dis.get_instructions(code) if x.opname in ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR")]
    return {x.argval for x in steps}.union(*(_stores(function.__globals__.get(name), seen) for name in code.co_names))


def _unpacks(node: ast.AST) -> bool:
    return any(isinstance(x, ast.Starred) or getattr(x, "arg", "") is None for x in ast.iter_child_nodes(node))


def _operands(node: ast.AST, stored: Container[str | None]) -> list[ast.AST]:
    """The parts that are evaluated whenever the whole is, and before anything else in it, in their order."""
    parts: list[ast.AST] = [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr | ast.keyword)]
    match node:
        case ast.Assign():
            return [node.value, *node.targets] if len(node.targets) == 1 else [node.value]
        case ast.Compare():
            return parts[:2]
        case ast.BoolOp() | ast.IfExp() | ast.If() | ast.Return() | ast.Expr():
            return parts[:1]
        case ast.Tuple(ctx=ast.Store()) | ast.List(ctx=ast.Store()):
            return []
        case ast.Call(func=ast.Attribute(attr=method)) if method in stored:
            return parts[:1]  # a method is looked up before its arguments, and a helper may replace it
    return parts if isinstance(node, _STRICT) and not _unpacks(node) else []


def _releases(assignments: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Statements that let go of the temporaries, whose values Python would have dropped."""
    return [
        ast.copy_location(ast.Assign(deepcopy(x.targets), ast.copy_location(ast.Constant(None), x)), x)
        for x in assignments
        if isinstance(x, ast.Assign)
    ]


class _Hoister:
    def __init__(self, writers: Mapping[str, set[str | None]], variables: Sequence[str]) -> None:
        self._writers, self._variables = writers, variables
        self._stored = set[str | None]().union(*writers.values())
        self._count = 0
        self._before: list[ast.stmt] = []

    def _is_writer(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in self._writers

    def _has_writer(self, node: ast.AST) -> bool:
        return self._is_writer(node) or any(map(self._has_writer, _operands(node, self._stored)))

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        result = []
        for statement in statements:
            self._before = []
            if isinstance(statement, ast.AugAssign):
                self._hoist_increment(statement)
            self._hoist_operands(statement, are_early=False)
            before = self._before
            result += [*before, statement]
            for name in ("body", "orelse"):
                if hasattr(statement, name) and not isinstance(statement, _SCOPES):
                    setattr(statement, name, self.block(getattr(statement, name)))
            if isinstance(statement, ast.If):
                statement.body[:0], statement.orelse[:0] = _releases(before), _releases(before)
            elif not isinstance(statement, ast.Return):
                result += _releases(before)
        return result

    def _hoist_increment(self, statement: ast.AugAssign) -> None:
        """Python reads the target first. No call can rebind a variable, but one with no value must still raise then."""
        may_rebind = any(isinstance(x, ast.NamedExpr) for x in ast.walk(statement.value))
        if isinstance(target := statement.target, ast.Name) and target.id in self._variables and not may_rebind:
            statement.value = self._hoisted(statement.value, statement, is_early=False)
            if self._before:
                reading = ast.copy_location(ast.Name(target.id, ast.Load()), target)
                self._before.insert(0, ast.copy_location(ast.Expr(reading), target))

    def _hoist_operands(self, node: ast.AST, *, are_early: bool) -> None:
        parts = _operands(node, self._stored)
        early = [are_early or any(map(self._has_writer, parts[k + 1 :])) for k in range(len(parts))]
        new = {x: self._hoisted(x, node, is_early=is_early) for x, is_early in zip(parts, early, strict=True)}
        for name, value in ast.iter_fields(node):
            setattr(node, name, [new.get(x, x) for x in value] if isinstance(value, list) else new.get(value, value))

    def _hoisted(self, node: Any, parent: ast.AST, *, is_early: bool) -> Any:
        """What stands for an expression. It `is_early` if a helper that writes is called after it."""
        is_method = isinstance(node, ast.Attribute) and node is getattr(parent, "func", None)
        stays = is_method or (isinstance(node, _DISPLAYS) and not _unpacks(node))
        is_last = isinstance(parent, ast.stmt) and not isinstance(parent, ast.If)
        must_move = is_early or (self._is_writer(node) and not is_last)
        self._hoist_operands(node, are_early=is_early and stays)
        if stays or not must_move:
            return node
        self._count += 1
        target, name = (ast.Name(f"{TEMPORARY}{self._count}", context) for context in (ast.Store(), ast.Load()))
        self._before.append(ast.copy_location(ast.Assign([ast.copy_location(target, node)], node), node))
        return ast.copy_location(name, node)


def with_writers_hoisted(tree: ast.FunctionDef, code: CodeType, namespace: Mapping[str, Any]) -> ast.FunctionDef:
    """A function that does the same. Its new variables have names that start with `TEMPORARY`."""
    if not (writers := {name: found for name in code.co_names if (found := _stores(namespace.get(name), set()))}):
        return tree
    try:
        result = deepcopy(tree)
        result.body = _Hoister(writers, [x for x in code.co_varnames if x not in code.co_cellvars]).block(result.body)
    except RecursionError:  # a generated formula may have thousands of terms
        return tree
    return result
