"""Python code in which each loop first offers its turns to native code, and code that takes up a turn half way."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from copy import copy, deepcopy
from types import CodeType
from typing import Any

from ndfuse._transforms.loops.definition import RESULT, Definition, Loop, Root, assigned_in, compiled

_HOOK = "<the loops of a compiled function>"  # a constant, which is replaced in the finished code
GIVEN = "_ndfuse_given"
_ITERATORS = ("enumerate", "zip", "reversed", "ndindex", "ndenumerate")
_LIBRARY_NAMES = frozenset(["abs", "float", "int", "len", "max", "min", "range", "round", "math", "nf", "np"])
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def _at(like: ast.AST, text: str, **parts: Any) -> list[ast.stmt]:
    """Statements on the line of another node. Each name after a `$` stands for an expression or a block in `parts`."""
    parts = {f"__{name}": part for name, part in parts.items()}  # as no variable here is named
    module = ast.parse(text.replace("$HOOK", repr(_HOOK)).replace("$", "__"))
    for node in ast.walk(module):
        if "lineno" in node._attributes:
            node.lineno = node.end_lineno = like.lineno  # type: ignore[attr-defined]
            node.col_offset = node.end_col_offset = like.col_offset  # type: ignore[attr-defined]

    class Filler(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> Any:
            block = parts.get(getattr(node.value, "id", ""))
            return block if isinstance(block, list) and block else self.generic_visit(node)

        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node) or ast.copy_location(ast.Constant(None), node)

    return Filler().visit(module).body  # type: ignore[no-any-return]


def _taken_from(source: str, names: Iterable[str]) -> str:
    return "pass" + "".join(f"\nif {name!r} in {source}: {name} = {source}[{name!r}]" for name in sorted(names))


def _indented(text: str) -> str:
    return text.replace("\n", "\n    ")


class _Lifter:
    """It copies what it changes, since the reader keys its findings by the nodes of the definition."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self.namespaces = f"lambda: ({''.join(f'{name}, ' for name in definition.code.co_freevars)})"

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        lifted = (self.loop(x) if isinstance(x, ast.For | ast.While) else [self.node(x)] for x in statements)
        return [x for statements in lifted for x in statements]

    def node(self, node: Any) -> Any:
        if not isinstance(node, ast.AST) or isinstance(node, (*_SCOPES, *_COMPREHENSIONS)):
            return node
        node = copy(node)
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                is_block = bool(value) and isinstance(value[0], ast.stmt)
                setattr(node, name, self.block(value) if is_block else [self.node(x) for x in value])
            else:
                setattr(node, name, self.node(value))
        if isinstance(node, ast.Call) and not self._is_library(node.func):
            node.func = self._expression(node, "$HOOK.lifted($FUNCTION)", FUNCTION=node.func)
        return node

    def _is_library(self, node: ast.expr) -> bool:
        """Whether a callee's name says that it is not the user's. A wrong answer leaves its loops to Python."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in _LIBRARY_NAMES and node.id not in self._definition.variables

    def _expression(self, like: ast.AST, text: str, **parts: Any) -> ast.expr:
        return _at(like, text, **parts)[0].value  # type: ignore[attr-defined, no-any-return]

    def _source(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Attribute) and node.attr == "flat":
            return self._expression(node, "$HOOK.turns_of($HOOK.getattr, $X, 'flat')", X=self.node(node.value))
        is_plain = (
            isinstance(node, ast.Call) and not node.keywords and not any(type(x) is ast.Starred for x in node.args)
        )
        function = getattr(node, "func", None)
        if not is_plain or getattr(function, "id", getattr(function, "attr", "")) not in _ITERATORS:
            return self.node(node)  # type: ignore[no-any-return]
        call: Any = self._expression(node, "$HOOK.turns_of()")
        call.args = [node.func, *map(self._source, node.args)]  # type: ignore[attr-defined]
        return call  # type: ignore[no-any-return]

    def loop(self, node: Loop, source: ast.expr | None = None) -> list[ast.stmt]:
        """`source` stands in for a `for`'s own. Python's loop follows, for whatever turns are left."""
        number = self._definition.loops.index(node)
        run, turns, python = f"_ndfuse_run{number}", f"_ndfuse_turns{number}", self.node(node)
        if isinstance(node, ast.For):
            source, python.iter = source or self._source(node.iter), self._expression(node.iter, turns)
        names = assigned_in(node) & self._definition.variables
        text = f"""
{turns} = $SOURCE
{run} = $HOOK.start({number}, {turns})
if {run} is not None:
    try:
        {run}.take({self.namespaces})
    finally:
        {_indented(_indented(_taken_from(f"{run}.variables", names)))}
        {run}.variables.clear()
    if {run}.has_returned:
        return {run}.result
    {turns} = {run}.source
if {run} is None or not {run}.has_ended:
    $PYTHON
{run} = {turns} = None
"""
        return _at(node, text, SOURCE=source, PYTHON=[python])


def _finished(definition: Definition, function: ast.stmt, hook: Any) -> CodeType:
    """The code of a function that has the definition's outer variables."""
    like = definition.code
    outer = _at(function, f"def outer({', '.join(like.co_freevars)}):\n    $FUNCTION", FUNCTION=[function])
    code = next(x for x in compiled(outer, like) if x.co_name == "_ndfuse")
    constants = tuple(hook if type(x) is str and x == _HOOK else x for x in code.co_consts)
    return _renamed(code.replace(co_consts=constants), code.co_qualname, like.co_qualname).replace(co_name=like.co_name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    constants = tuple(_renamed(x, old, new) if type(x) is CodeType else x for x in code.co_consts)
    return code.replace(co_consts=constants, co_qualname=code.co_qualname.replace(old, new, 1))


def _with_outer_variables(lifter: _Lifter, like: ast.AST) -> list[ast.stmt]:
    """A statement that never runs, but keeps every outer variable in the closure."""
    return _at(like, f"if 0: {lifter.namespaces}")


def _with_body(definition: Definition, body: list[ast.stmt]) -> ast.FunctionDef:
    """A function with the definition's parameters. Their defaults are left to the function object."""
    function = copy(definition.tree)
    function.name, function.decorator_list, function.returns, function.args = "_ndfuse", [], None, copy(function.args)
    function.args.defaults, function.args.kw_defaults = [], [None] * len(function.args.kwonlyargs)
    function.body = body
    return function


def lifted_code(definition: Definition, hook: Any) -> CodeType:
    lifter, tree = _Lifter(definition), definition.tree
    body = [*lifter.block(tree.body), *_with_outer_variables(lifter, tree)]
    return _finished(definition, _with_body(definition, body), hook)


def binding_code(definition: Definition) -> CodeType:
    """A function that gives its arguments by their names, so that Python itself matches those of a call."""
    tree = definition.tree
    names = [x.arg for x in ast.iter_child_nodes(tree.args) if isinstance(x, ast.arg)]
    body = _at(tree, f"return {{{', '.join(f'{name!r}: {name}' for name in names)}}}")
    return _finished(definition, _with_body(definition, body), None)


def remaining_key(definition: Definition, loop: ast.stmt) -> str:
    return f"#{definition.loops.index(loop)}"  # type: ignore[arg-type]


def continuation(definition: Definition, root: Root, statement: ast.stmt, hook: Any, *, is_calling: bool) -> CodeType:
    """A function that goes on from a statement to the end of a function, or of one turn of the root.

    It takes a dict of variables, and leaves them there. After a turn it gives `hook.GO_ON` or `hook.BREAK`.
    """
    lifter = _Lifter(definition)
    if statement is root:
        assert isinstance(root, ast.While)
        rest = _at(root, "if not $TEST: return $HOOK.BREAK\n$BODY", TEST=root.test, BODY=lifter.block(root.body))
    elif is_calling:
        finishing: Any = copy(statement)
        finishing.value = lifter._expression(statement, f"{GIVEN}[{RESULT!r}]")
        rest = [finishing]
    else:
        rest = lifter.block([statement])
    while statement is not root:
        parent, block, number = definition.positions[statement]
        rest += lifter.block(block[number + 1 :])
        if isinstance(parent, ast.For | ast.While) and block is parent.body and parent is not root:
            source = lifter._expression(parent, f"{GIVEN}[{remaining_key(definition, parent)!r}]")
            later = lifter.loop(parent, source if isinstance(parent, ast.For) else None)
            rest = _at(parent, "for _ndfuse in (0,):\n    $REST\nelse:\n    $LATER", REST=rest, LATER=later)
        statement = parent
    if not isinstance(root, ast.FunctionDef):
        rest = _at(
            root, "for _ndfuse in (0,):\n    $REST\nelse:\n    return $HOOK.GO_ON\nreturn $HOOK.BREAK", REST=rest
        )
    declarations = [
        x for x in ast.walk(definition.tree) if isinstance(x, ast.Global | ast.Nonlocal) and x in definition.positions
    ]
    text = f"""
def _ndfuse({GIVEN}):
    $DECLARATIONS
    {_indented(_taken_from(GIVEN, definition.variables))}
    try:
        $REST
    finally:
        $HOOK.keep_variables({GIVEN})
    $OUTER
"""
    rest = [_Undeclared().visit(x) for x in map(deepcopy, rest)] if declarations else rest
    (function,) = _at(
        definition.tree, text, DECLARATIONS=declarations, REST=rest, OUTER=_with_outer_variables(lifter, root)
    )
    return _finished(definition, function, hook)


class _Undeclared(ast.NodeTransformer):
    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global
