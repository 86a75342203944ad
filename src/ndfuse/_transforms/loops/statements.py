"""Reading Python's statements, and the user's functions that they call."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ndfuse._transforms.bytecode import is_library
from ndfuse._transforms.compile.reads import Wrapper
from ndfuse._transforms.loops import subscripts
from ndfuse._transforms.loops.calls import write_in_place
from ndfuse._transforms.loops.choices import for_each_type
from ndfuse._transforms.loops.definition import (
    RESULT,
    SOURCE,
    Definition,
    Names,
    Root,
    Unreadable,
    assigned_in,
    definition_of,
)
from ndfuse._transforms.loops.expressions import Expressions
from ndfuse._transforms.loops.iteration import ForLoop, Nesting, read_while
from ndfuse._transforms.loops.numbers import describe, is_number_of
from ndfuse._transforms.loops.outside import FUNCTION
from ndfuse._transforms.loops.scope import Exits, Findings, Frame, Join, Restart, Scope
from ndfuse._transforms.loops.sequences import is_listed, item_at
from ndfuse._transforms.loops.slots import cases_of
from ndfuse._transforms.loops.storing import cast, same_extent, stored
from ndfuse._transforms.loops.values import NONE, UNBOUND, Either, Elements, Items, Outside, Selected, View
from ndfuse._transforms.loops.writer import Writer

MAX_CALL_DEPTH = 16


class Reader:
    """One function. A method in capitals reads the statement of that name, and says whether the next one follows."""

    def __init__(self, scope: Scope, nesting: Nesting) -> None:
        self.scope, self.w, self._nesting, self._findings = scope, scope.w, nesting, nesting.findings
        self.expressions = Expressions(scope, self._inline)
        self.jumps: list[tuple[Join, Join]] = []
        self._end: Join | None = None  # where `return` leads in a helper
        self._writes: list[Callable[[], None]] = []
        self._written: list[View] = []
        self._is_alone = True  # whether the statement has one target
        self._has_set_attribute = False  # whether one of its earlier targets is an attribute

    # Blocks

    def block(self, statements: Sequence[ast.stmt], *, is_optional: bool = False) -> bool:
        """A statement that cannot be read is left to Python if it `is_optional`, and so may never be reached."""
        scope = self.scope
        for statement in statements:
            scope.enter(statement)
            self.w.before_write = self._before_write
            if (key := (*scope.path, statement)) in self._findings.skipped:
                return self.Raise(statement)
            try:
                if (read := getattr(self, type(statement).__name__, None)) is None:
                    raise Unreadable(f"has `{ast.unparse(statement).splitlines()[0][:40]}`")
                if not read(statement):
                    return False
                scope.end_statement(scope.definition.after[statement])
            except Unreadable as finding:
                finding.line = finding.line or scope.definition.line(statement)
                if not is_optional:
                    raise
                self._findings.skipped[key] = str(finding)
                raise Restart from None
        return True

    def Pass(self, node: ast.stmt) -> bool:
        return True

    Global = Nonlocal = Pass

    def Raise(self, node: ast.stmt) -> bool:
        self._nesting.skips += not isinstance(node, ast.Raise)
        self.w.code.jump(self.w.code.way_out())
        self.scope.abandon()
        return False

    def Assert(self, node: ast.Assert) -> bool:
        self.w.code.check(not __debug__ or self.expressions.condition(node.test))
        return True

    def If(self, node: ast.If) -> bool:
        scope, code, definition = self.scope, self.w.code, self.scope.definition
        holds = self.expressions.condition(node.test)
        if isinstance(holds, bool):
            return self.block(node.body if holds else node.orelse, is_optional=True)
        starts = [
            definition.before[block[0]] if block else definition.after[node] for block in (node.body, node.orelse)
        ]
        scope.commit(starts[0] | starts[1])
        end, values, otherwise = Join(scope, assigned_in(node), definition.after[node]), scope.values, code.label()
        # Or LLVM turns a cheap choice back into a jump, which data mispredict: a checksum then takes 3 times as long.
        code.unless(holds, otherwise, ", !unpredictable !{}")
        for block in (node.body, node.orelse):
            scope.values = dict(values)
            with self.w.uncertain():
                if self.block(block, is_optional=True):
                    end.arrive()
            if block is node.body:
                code.begin(otherwise)
        return end.enter()

    def For(self, node: ast.For) -> bool:
        self.w.lines[self.scope.definition.line(node)] = None
        is_root = node is self.scope.frame.root
        return ForLoop(self, node, self._nesting, self.w.inputs.variable(SOURCE) if is_root else None).read()

    def While(self, node: ast.While) -> bool:
        self.w.lines[self.scope.definition.line(node)] = None
        return read_while(self, node, self._nesting)

    def Break(self, node: ast.Break) -> bool:
        self.jumps[-1][0].arrive()
        return False

    def Continue(self, node: ast.Continue) -> bool:
        self.jumps[-1][1].arrive()
        return False

    def Return(self, node: ast.Return) -> bool:
        self._return(NONE if node.value is None else self._last_value(node.value))
        return False

    def _return(self, value: Any) -> None:
        scope = self.scope
        scope.values[RESULT], scope.pending[RESULT] = value, None
        if self._end is not None:
            self._end.arrive()
        else:
            self._leave(
                (scope.definition.after[scope.statement] if isinstance(scope.statement, ast.Return) else frozenset())
                | {RESULT}
            )

    def _leave(self, live: Names) -> None:
        self.scope.commit(live)
        self.scope.leave_at(None, live)
        self.w.code.jump(self.w.code.exit())

    # Assignment

    def _before_write(self, view: View) -> None:
        self._before_change(view.roots)
        self.w.inputs.written.update(root for root in view.roots if type(root) is int)
        self._written.append(view)

    def _before_change(self, roots: frozenset[Any]) -> None:
        scope: Scope | None = self.scope
        unframed = []
        while scope is not None:
            if not scope.is_framed and not all(_is_made_in(root, scope.path) for root in roots):
                unframed.append(scope.path)
            scope = scope.outer
        if unframed:
            self._findings.writing.update(unframed)
            raise Restart
        self.scope.settle(self.scope.definition.after[self.scope.statement])
        self.scope.has_written = True

    def _last_value(self, node: ast.expr) -> Any:
        """The value of a statement that can no longer fail once it has that, so that a call may write."""
        self.expressions.last_call = node
        value = self.expressions.value(node)
        self.expressions.last_call = None
        if self.scope.has_written:
            self.scope.forbid_exits()
        return value

    def _value_to_store(self, node: ast.expr) -> Any:
        """If a helper writes as it gives this, Python must not call it again, and so takes over with its result."""
        scope, self._written = self.scope, []
        value = self._last_value(node)
        if self._written:
            raise Unreadable("stores the result of a function that writes to an argument")
        if scope.has_written:
            live = scope.definition.after_call(scope.statement) | {RESULT}
            scope.values[RESULT], scope.pending[RESULT] = value, None
            scope.commit(live)
            scope.leave_at(scope.statement, live, is_calling=True)
            value, scope.has_written = scope.values.pop(RESULT), True
        return value

    def Expr(self, node: ast.Expr) -> bool:
        self._last_value(node.value)
        return True

    def Assign(self, node: ast.Assign) -> bool:
        self._assign(node, node.targets, node.value)
        return True

    def AnnAssign(self, node: ast.AnnAssign) -> bool:
        if node.value is not None:
            self._assign(node, [node.target], node.value)
        return True

    def _following(self, node: ast.stmt) -> tuple[Sequence[ast.stmt], Names]:
        position = self.scope.definition.positions[node]
        return position.block[position.number + 1 :], self.scope.definition.after[node]

    def _assign(self, node: ast.stmt, targets: Sequence[ast.expr], source: ast.expr) -> None:
        parts = [x for target in targets for x in ast.walk(target)]
        are_names = all(isinstance(x, ast.Name | ast.Tuple | ast.Store) for x in parts)
        if are_names:
            value = self._last_value(source)
        else:
            value = self._value_to_store(source) if isinstance(node, ast.Assign) else self.expressions.value(source)
        self._is_alone = len(targets) == 1 and not isinstance(targets[0], ast.Tuple | ast.List)
        if len(targets) > 1 or not (self._is_alone or are_names):
            value = stored(self.w, value)
        self._written = []
        for target in targets:
            self.unpack(target, value, *self._following(node))
        self._finish_writes()

    def _finish_writes(self) -> None:
        writes, self._writes, self._has_set_attribute = self._writes, [], False
        for write in writes:
            write()
        if writes:
            self.scope.forbid_exits()

    def unpack(self, target: ast.expr, value: Any, following: Sequence[ast.stmt], live: Names) -> None:
        """Names are bound now. Writes wait until nothing in the statement can fail."""
        if isinstance(target, ast.Name):
            self.scope.bind(target.id, value, following, live)
        elif isinstance(target, ast.Tuple | ast.List) and not any(isinstance(x, ast.Starred) for x in target.elts):
            for part, x in zip(target.elts, self._items(value, len(target.elts)), strict=True):
                self.unpack(part, x, following, live)
        elif isinstance(self.scope.statement, ast.For):
            raise Unreadable(f"counts with `{ast.unparse(target)}`")
        elif isinstance(target, ast.Attribute):
            self._writes.append(self._attribute_assignment(target, value))
            self._has_set_attribute = True
        elif isinstance(target, ast.Subscript) and not self._has_set_attribute:
            w, passes = self.w, self.w.passes
            w.read_roots.clear()
            view, key = self._target(target), self.expressions.value(target.slice)
            if self._writes and (w.passes > passes or any(x.roots & w.read_roots for x in self._written)):
                raise Unreadable("writes through an index that the same statement may have changed")
            self._writes.append(subscripts.item_assignment(self.w, view, key, value, is_alone=self._is_alone))
        else:
            raise Unreadable(f"assigns to `{ast.unparse(target)}`")

    def _attribute_assignment(self, target: ast.Attribute, value: Any) -> Callable[[], None]:
        """Flags, and whatever is set outside the loops, are left to Python, since another thread may answer them."""
        w, owner, value = self.w, self.expressions.operand(target.value), stored(self.w, value)
        are_data = all(isinstance(x, View) or is_number_of(x, "iufc") for _, x in cases_of(w.code, value))
        if not (w.code.depth and are_data and w.inputs.can_set_plainly(owner, target.attr)):
            raise Unreadable(f"assigns to `{ast.unparse(target)}`")
        place = w.inputs.place_of(owner, target.attr)
        self._before_change(frozenset({()}))  # an attribute belongs to no helper, and nor does an array in one
        return lambda: w.held.extend(w.attributes.assign(w.code, place, _from_caller(value, ())))

    def _items(self, value: Any, count: int) -> Sequence[Any]:
        w = self.w

        def opened(x: Any) -> Items:
            x = w.inputs.opened(x)
            if isinstance(x, Elements | Selected):
                x = stored(w, x)
                same_extent(w.code, x.shape[0], count)
                return Items(tuple, tuple(item_at(w, x, k, []) for k in range(count)))
            if not is_listed(x) or len(x.parts) != count:
                raise Unreadable(f"unpacks {describe(w, x)} into {count} names")
            return Items(tuple, x.parts)

        if isinstance(value, Either):
            return [for_each_type(w, lambda x, k=k: opened(x).parts[k], value) for k in range(count)]
        return opened(value).parts

    def _target(self, node: ast.Subscript) -> View:
        view = stored(self.w, self.expressions.operand(node.value))
        if not isinstance(view, View):
            raise Unreadable(f"assigns to an item of {describe(self.w, view)}")
        return view

    def AugAssign(self, node: ast.AugAssign) -> bool:
        w, target, read, right = self.w, node.target, self.expressions, None
        if isinstance(target, ast.Subscript):
            view, key = self._target(target), read.value(target.slice)
            old = subscripts.item(w, view, key)
        elif isinstance(target, ast.Name):
            read.operand(target)  # which Python finds unbound before it makes a call
            if isinstance(node.value, ast.Call):
                right = read.present(self._value_to_store(node.value))
            old = stored(w, read.operand(target))
        else:
            # An array stays where it is, so `+=` need not assign to the attribute.
            old, owner = read.operand(target), read.operand(target.value)
            is_array = isinstance(old, View)
            is_plain = w.inputs.can_set_plainly(owner, target.attr, must_be_own=is_array)
            if not is_plain or not (is_array or is_number_of(old)):
                raise Unreadable(f"assigns to `{ast.unparse(target)}`")
        if isinstance(node.op, ast.MatMult) or not (is_number_of(old) or isinstance(old, Elements | Selected)):
            raise Unreadable(f"changes {describe(w, old)} in place")
        new = read.operate(node.op, old, read.operand(node.value) if right is None else right)
        if isinstance(old, View) and (not isinstance(target, ast.Subscript) or subscripts.is_basic(w, key)):
            write_in_place(w, old, new)
        elif isinstance(target, ast.Name):
            self.scope.bind(target.id, new, *self._following(node))
        elif isinstance(target, ast.Attribute):
            self._attribute_assignment(target, new)()
        else:
            if not is_number_of(old):
                if not np.can_cast(new.dtype, old.dtype, "same_kind"):
                    raise Unreadable(f"stores a result in place that does not fit {old.dtype}")
                new = cast(new, old.dtype)
            subscripts.item_assignment(w, view, key, new, is_alone=True)()
        return True

    # The user's functions

    def _inline(
        self,
        scope: Scope,
        node: ast.Call,
        callee: Outside,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        is_last: bool,
    ) -> Any:
        """A helper that changes nothing of its caller's is part of the caller's group. Any other is a frame."""
        w, inputs = self.w, self.w.inputs
        function = inputs.objects[callee.place]
        if type(function) is MethodType:
            arguments = [inputs.attribute(callee, "__self__"), *arguments]
        if type(function) is MethodType or isinstance(function, Wrapper):
            inner = inputs.attribute(callee, "__func__" if type(function) is MethodType else "__wrapped__")
            if isinstance(inner, Outside):
                return self._inline(scope, node, inner, arguments, keywords, is_last)
        if type(function) is not FunctionType or is_library(function.__globals__.get("__name__")):
            raise Unreadable(f"calls {describe(w, callee)}")
        definition, path = definition_of(function.__code__, function.__globals__), (*scope.path, node)
        definition.check_can_resume(definition.tree)
        if node in scope.path or len(path) > MAX_CALL_DEPTH:
            raise Unreadable(f"calls `{function.__name__}` recursively")
        given = _parameters(w, callee, definition.tree.args, arguments, keywords)
        callers, exit, statement = None, w.code.exit, scope.statement
        if is_last and scope.is_framed and isinstance(statement, ast.Expr):
            self._findings.writing.add(path)  # it is called for its writes, and finding each would cost a pass
        if path in self._findings.writing:
            if not is_last:
                raise Unreadable(f"calls `{function.__name__}`, which writes to an array, inside an expression")
            given = {name: stored(w, x) for name, x in given.items()}
            live = scope.definition.after_call(statement)
            scope.settle(live)
            if scope.callers is not None:
                callers = (*scope.callers, scope.frame._replace(statement=statement, live=live, is_calling=True))
        frame = Frame(definition, definition.tree, path, callee.place, None, frozenset())
        helper = Scope(w, scope.exits, frame, callers, scope, is_framed=path in self._findings.writing)
        body = definition.tree.body
        # A variable with no value yet must not seem to have that of the last call.
        for name, value in (dict.fromkeys(sorted(definition.before[body[0]]), UNBOUND) | given).items():
            helper.bind(name, _from_caller(value, path), body, definition.before[body[0]])
        if helper.is_framed:
            helper.commit(definition.before[body[0]])
            scope.commit(live)
            helper.rebase()
        result = Reader(helper, self._nesting)._result(body)
        w.code.exit, w.root, w.before_write = exit, (*scope.path, statement), self._before_write
        scope.has_written |= helper.is_framed
        return result

    def _result(self, body: Sequence[ast.stmt]) -> Any:
        """Read a helper. If its only `return` is at its end, the result may stay lazy."""
        w, scope, last = self.w, self.scope, body[-1]
        returns = [x for statement in body for x in ast.walk(statement) if isinstance(x, ast.Return)]
        if returns == [last] and not scope.is_framed and (*scope.path, last) not in self._findings.skipped:
            if not self.block(body[:-1]):
                raise Unreadable("calls a function that never returns")
            scope.enter(last)
            w.before_write = self._before_write
            result = NONE if returns[0].value is None else self.expressions.value(returns[0].value)
        else:
            scope.commit(scope.definition.before[body[0]])
            self._end = Join(scope, scope.definition.variables | {RESULT}, frozenset({RESULT}))
            with w.code.branch():
                if self.block(body):
                    self._return(NONE)
            if not self._end.enter():
                raise Unreadable("calls a function that never returns")
            result = scope.values[RESULT]
        loops = [(*scope.path, loop) for loop in scope.definition.loops]
        for key in (*((scope.path, name) for name in sorted({*scope.definition.variables, RESULT})), *loops):
            w.held += w.slots.vacate(w.code, key)
        return result


def _from_caller(value: Any, path: tuple[ast.Call, ...]) -> Any:
    """An argument that an earlier call has made must not pass for an array of this call's own."""
    match value:
        case View() if any(_is_made_in(root, path) for root in value.roots):
            return replace(value, roots=value.roots | {()})
        case Items():
            return Items(value.kind, tuple(_from_caller(part, path) for part in value.parts))
        case Either():
            return Either(tuple((condition, _from_caller(case, path)) for condition, case in value.cases))
    return value


def _is_made_in(root: Any, path: tuple[ast.Call, ...]) -> bool:
    return type(root) is tuple and root[: len(path)] == path


def _parameters(
    w: Writer, callee: Outside, names: ast.arguments, arguments: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    inputs, positional = w.inputs, [x.arg for x in (*names.posonlyargs, *names.args)]
    given = dict(zip(positional, arguments, strict=False))
    allowed = {x.arg for x in (*names.args, *names.kwonlyargs)} - set(given)
    if names.kwarg or set(keywords) - allowed or (len(arguments) > len(positional) and not names.vararg):
        raise Unreadable(f"calls {describe(w, callee)} with arguments that it cannot match")
    given |= keywords
    if names.vararg:
        given[names.vararg.arg] = Items(tuple, tuple(arguments[len(positional) :]))
    if not given.keys() >= set(positional):
        defaults = getattr(inputs.opened(inputs.attribute(callee, "__defaults__")), "parts", ())
        given = dict(zip(positional[::-1], defaults[::-1], strict=False)) | given
    for name in (x.arg for x in names.kwonlyargs if x.arg not in given):
        if isinstance(named := inputs.attribute(callee, "__kwdefaults__"), Outside):
            given[name] = inputs.entry(named, name)
    if not given.keys() >= {*positional, *(x.arg for x in names.kwonlyargs)}:
        raise Unreadable(f"calls {describe(w, callee)} with too few arguments")
    return given


def read_region(w: Writer, definition: Definition, root: Root, findings: Findings) -> list[tuple[Frame, ...]]:
    """Write the code of a loop or of a whole function, and give the sites at which it may end."""
    exits = Exits(w)
    scope = Scope(w, exits, Frame(definition, root, (), FUNCTION, None, frozenset()), (), None, is_framed=True)
    reader = Reader(scope, Nesting(findings))
    body = root.body if isinstance(root, ast.FunctionDef) else [root]
    live = definition.before[body[0]]
    for name in sorted(assigned_in(root) & live):
        scope.values[name], scope.pending[name] = w.inputs.variable(name), None
    scope.commit(live)
    if reader.block(body):
        if isinstance(root, ast.FunctionDef):
            reader._return(NONE)
        else:
            reader._leave(definition.after[root])
    exits.write()
    return list(exits.labels)
