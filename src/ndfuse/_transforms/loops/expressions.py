"""Reading Python's expressions."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ndfuse._numpy.elementwise.ufunc import ufunc
from ndfuse._transforms.loops import arithmetic, calls, subscripts
from ndfuse._transforms.loops.choices import first_of, for_each_type
from ndfuse._transforms.loops.code import Truth
from ndfuse._transforms.loops.definition import Unreadable, assigned_in
from ndfuse._transforms.loops.draws import draw
from ndfuse._transforms.loops.numbers import boolean, constant, describe, index, is_number_of, truth
from ndfuse._transforms.loops.python_calls import call_python
from ndfuse._transforms.loops.scope import Scope
from ndfuse._transforms.loops.sequences import flat, indexes, is_listed, item_at
from ndfuse._transforms.loops.values import (
    NONE,
    UNBOUND,
    Either,
    Elements,
    Fixed,
    Items,
    Number,
    Origin,
    Outside,
    Selected,
    is_object,
)
from ndfuse._transforms.loops.writer import NotNative

_OURS = (Elements, Selected, Number)
Inline = Callable[[Scope, ast.Call, Outside, Sequence[Any], dict[str, Any], bool], Any]


class Expressions:
    """A method in capitals reads the node of that name. `inline` reads a call of one of the user's functions."""

    def __init__(self, scope: Scope, inline: Inline) -> None:
        self.scope, self.w, self._inline = scope, scope.w, inline
        self.last_call: ast.expr | None = None  # of the statement, which may write

    def value(self, node: ast.expr) -> Any:
        if (read := getattr(self, type(node).__name__, None)) is None:
            raise Unreadable(f"has `{ast.unparse(node)[:40]}`")
        return read(node)

    def operand(self, node: ast.expr) -> Any:
        return self.present(self.value(node))

    def present(self, value: Any) -> Any:
        """A value of which None would be an error, as of a variable that is None until the first turn has ended."""
        return self._without(value, None)

    def _without(self, value: Any, excluded: Any) -> Any:
        cases = value.cases if isinstance(value, Either) else ()
        kept = tuple(case for case in cases if not is_object(case[1], excluded))
        if len(kept) == len(cases):
            return value
        self.w.code.check(self.w.code.either(*(condition for condition, _ in kept)))
        return Either(kept) if len(kept) > 1 else kept[0][1]

    def condition(self, node: ast.expr) -> Truth:
        """Only the truth of each operand of `and` and `or` counts here, so their types need not agree."""
        w = self.w
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return w.code.negation(self.condition(node.operand))
        if not isinstance(node, ast.BoolOp):
            return truth(w, self.value(node))
        first, *rest = node.values
        following = ast.BoolOp(node.op, rest) if rest[1:] else rest[0]
        is_or, holds = isinstance(node.op, ast.Or), self.condition(first)
        is_settled = holds if is_or else w.code.negation(holds)
        cases = (is_settled, lambda: boolean(w.code, is_or)), (True, lambda: boolean(w.code, self.condition(following)))
        return truth(w, first_of(w, cases))

    def Constant(self, node: ast.Constant) -> Any:
        return constant(self.w.code, node.value) if isinstance(node.value, int | float | complex) else Fixed(node.value)

    def Name(self, node: ast.Name) -> Any:
        scope, name = self.scope, node.id
        if name not in scope.definition.variables:
            value = self.w.inputs.name_in(scope.frame.function, name)
        elif name in scope.values or scope.outer is not None or name in assigned_in(scope.frame.root):
            value = self._without(scope.values.get(name, UNBOUND), UNBOUND.object)
        else:
            value = self.w.inputs.variable(name)
        if is_object(value, UNBOUND.object):
            raise Unreadable(f"reads `{name}`, which has no value")
        return value

    def _all(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        values: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.value(node))
            elif is_listed(items := self.w.inputs.opened(self.value(node.value))):
                values += items.parts
            else:
                raise Unreadable(f"unpacks {describe(self.w, items)}")
        return tuple(values)

    def Tuple(self, node: ast.Tuple) -> Items:
        return Items(tuple, self._all(node.elts))

    def List(self, node: ast.List) -> Items:
        return Items(list, self._all(node.elts))

    def Slice(self, node: ast.Slice) -> Items:
        return Items(slice, tuple(NONE if x is None else self.value(x) for x in (node.lower, node.upper, node.step)))

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        w = self.w
        if isinstance(op, ast.MatMult):
            return calls.call_function(w, operator.matmul, operands, {})
        name, function = arithmetic.OPERATORS[type(op)]

        def on_plain_types(*values: Any) -> Any:
            if all(isinstance(x, Fixed) for x in values) and name in ("equal", "not_equal"):
                return constant(w.code, bool(function(*(x.object for x in values))))
            opened = [w.inputs.opened(x) for x in values]
            if name == "add" and all(isinstance(x, Items) and x.kind is tuple for x in opened):
                return Items(tuple, opened[0].parts + opened[1].parts)
            with suppress(NotNative):
                return arithmetic.operate(w, name, *values)
            return call_python(w, function, values)

        with suppress(NotNative):
            return arithmetic.operate(w, name, *operands)
        return for_each_type(w, on_plain_types, *operands)

    def BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self.operand(node.left), self.operand(node.right))

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return boolean(self.w.code, self.condition(node))
        return self.operate(node.op, self.operand(node.operand))

    def _is_same(self, x: Any, y: Any) -> Number:
        if not isinstance(x, Fixed) and not isinstance(y, Fixed):
            raise Unreadable("asks whether two values are one object")
        return constant(self.w.code, isinstance(x, Fixed) and isinstance(y, Fixed) and x.object is y.object)

    def _is_in(self, x: Any, items: Any) -> Truth:
        """Floats are left out, since `in` finds a NaN by its identity."""
        if not is_listed(items) or not all(is_number_of(y, "biu") for y in (x, *items.parts)):
            raise Unreadable("has an `in` that is not of an integer among integers")
        return self.w.code.either(*(truth(self.w, self.operate(ast.Eq(), x, y)) for y in items.parts))

    def _compared(self, left: Any, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Any:
        w, op = self.w, ops[0]
        if isinstance(op, ast.In | ast.NotIn):
            is_in = self._is_in(left, right := w.inputs.opened(self.value(nodes[0])))
            result = boolean(w.code, is_in if isinstance(op, ast.In) else w.code.negation(is_in))
        elif isinstance(op, ast.Is | ast.IsNot):
            is_same = truth(w, for_each_type(w, self._is_same, left, right := self.value(nodes[0])))
            result = boolean(w.code, is_same if isinstance(op, ast.Is) else w.code.negation(is_same))
        else:
            right = self.value(nodes[0])
            operands = (x if isinstance(op, ast.Eq | ast.NotEq) else self._without(x, None) for x in (left, right))
            result = self.operate(op, *operands)
        if len(ops) == 1:
            return result
        return first_of(
            w, [(truth(w, result), partial(self._compared, right, ops[1:], nodes[1:])), (True, lambda: result)]
        )

    def Compare(self, node: ast.Compare) -> Any:
        return self._compared(self.value(node.left), node.ops, node.comparators)

    def BoolOp(self, node: ast.BoolOp) -> Any:
        first, rest = self.value(node.values[0]), node.values[1:]
        holds = truth(self.w, first)
        is_settled = holds if isinstance(node.op, ast.Or) else self.w.code.negation(holds)
        following = ast.BoolOp(node.op, rest) if rest[1:] else rest[0]
        return first_of(self.w, [(is_settled, lambda: first), (True, partial(self.value, following))])

    def IfExp(self, node: ast.IfExp) -> Any:
        holds = self.condition(node.test)
        return first_of(self.w, [(holds, partial(self.value, node.body)), (True, partial(self.value, node.orelse))])

    def _attribute(self, name: str, owner: Any) -> Any:
        if isinstance(owner, Outside | Fixed):
            return self.w.attributes.read(self.w.code, self.w.inputs.place_of(owner, name))
        if isinstance(owner, Items):
            if name not in (fields := getattr(owner.kind, "_fields", ())):
                raise Unreadable(f"reads `{name}` of {describe(self.w, owner)}")
            return owner.parts[fields.index(name)]
        return calls.attribute(self.w, owner, name)

    def attribute(self, owner: Any, name: str) -> Any:
        return for_each_type(self.w, partial(self._attribute, name), owner)

    def Attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.operand(node.value), node.attr)

    def item(self, key: Any, owner: Any) -> Any:
        w = self.w
        owner = w.inputs.opened(owner)
        if isinstance(owner, Elements | Selected):
            return subscripts.item(w, owner, key)
        if is_listed(owner):
            return self._listed_item(owner, w.inputs.opened(key))
        if isinstance(owner, Fixed):
            return call_python(w, operator.getitem, [owner, key])
        name = key.object if isinstance(key, Fixed) else w.inputs.pinned(key) if isinstance(key, Number) else None
        if not isinstance(owner, Outside) or name is None:
            raise Unreadable(f"takes an item of {describe(w, owner)}")
        return w.inputs.entry(owner, name)

    def _listed_item(self, items: Items, key: Any) -> Any:
        w, count = self.w, len(items.parts)
        if isinstance(key, Items) and key.kind is slice and items.kind is tuple:
            if all(x is NONE or type(getattr(x, "constant", None)) is int for x in key.parts):
                return Items(tuple, items.parts[slice(*(getattr(x, "constant", None) for x in key.parts))])
        elif is_number_of(key, "iu"):
            position = subscripts.wrapped(w.code, index(w, key), count)
            if not isinstance(position, int):
                return item_at(w, items, position, [])
            if 0 <= position < count:
                return items.parts[position]
        raise Unreadable(f"takes an item of {describe(w, items)} that is not there, or not known")

    def Subscript(self, node: ast.Subscript) -> Any:
        owner = self.operand(node.value)
        return for_each_type(self.w, partial(self.item, self.value(node.slice)), owner)

    def Call(self, node: ast.Call) -> Any:
        w, may_write = self.w, node is self.last_call
        is_method = isinstance(node.func, ast.Attribute)
        callee = self.operand(node.func.value if isinstance(node.func, ast.Attribute) else node.func)
        arguments = self._all(node.args)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Unreadable("passes `**` keywords")
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}

        if may_write and any(isinstance(x, Either) for x in (callee, *arguments, *keywords.values())):
            self.scope.settle(self.scope.definition.after[self.scope.statement])  # a write would do so in one case only

        def call(x: Any, is_method: bool = is_method) -> Any:
            if is_method:
                name: str = node.func.attr  # type: ignore[attr-defined]
                if isinstance(x, _OURS) or (isinstance(x, Fixed) and isinstance(x.object, np.ufunc | ufunc)):
                    return calls.call_method(w, x, name, arguments, keywords, may_write=may_write)
                return call(self._attribute(name, x), False)
            if isinstance(x, Outside) and x.place in w.inputs.methods:
                return draw(w, x.place, arguments, keywords)
            if isinstance(x, Outside):
                return self._inline(
                    self.scope, node, x, arguments, keywords, may_write and not isinstance(callee, Either)
                )
            if not isinstance(x, Fixed):
                raise Unreadable(f"calls {describe(w, x)}")
            return calls.call_function(w, x.object, arguments, keywords, may_write=may_write)

        return for_each_type(w, call, callee)

    def source(self, node: ast.expr) -> Any:
        """The header of a `for`, where iterators may be made, since nothing else can then hold them."""
        if isinstance(node, ast.List):
            return Items(tuple, self._all(node.elts))
        if isinstance(node, ast.Attribute) and node.attr == "flat":
            owner = self.operand(node.value)
            return flat(self.w, owner) if isinstance(owner, Elements) else self.attribute(owner, node.attr)
        if isinstance(node, ast.Call) and not node.keywords and node.args:
            is_named = isinstance(node.func, ast.Name) or getattr(node.func, "attr", "") in ("ndindex", "ndenumerate")
            kind = getattr(self.value(node.func), "object", None) if is_named else None
            if kind is np.ndindex:
                return indexes(self.w, self._all(node.args))
            if kind is np.ndenumerate and len(node.args) == 1:
                elements = flat(self.w, x := self.operand(node.args[0]))
                if elements.origin is not Origin.NUMPY:
                    raise Unreadable("gives NumPy's `ndenumerate` an array of ours")
                return Items(zip, (indexes(self.w, [calls.attribute(self.w, x, "shape")]), elements))
            if kind is enumerate and len(node.args) <= 2:
                start = self.value(node.args[1]) if node.args[1:] else constant(self.w.code, 0)
                return Items(kind, (self.source(node.args[0]), start))
            if kind is zip:
                return Items(kind, tuple(map(self.source, node.args)))
            if kind is reversed and len(node.args) == 1:
                return Items(kind, (self.operand(node.args[0]),))
        return self.operand(node)
