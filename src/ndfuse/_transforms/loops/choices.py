"""Expressions whose value, and perhaps whose type, depends on a condition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ndfuse._transforms.loops.code import Truth
from ndfuse._transforms.loops.slots import Forms, forms_of, widened
from ndfuse._transforms.loops.storing import stored
from ndfuse._transforms.loops.values import Either
from ndfuse._transforms.loops.writer import Writer


def first_of(w: Writer, cases: Sequence[tuple[Truth, Callable[[], Any]]]) -> Any:
    """The value of the first case whose condition holds. The last one's is taken to hold."""
    cases = [(x, value) for k, (x, value) in enumerate(cases, 1) if x is not False or k == len(cases)]
    if len(cases) == 1 or cases[0][0] is True:
        return cases[0][1]()
    code, key, forms = w.code, object(), Forms()
    end = code.label()
    for k, (condition, value) in enumerate(cases, 1):
        other, start = code.label(), len(w.held)
        code.unless(k == len(cases) or condition, other)
        with w.uncertain():
            result = stored(w, value())
            forms = widened(forms, forms_of(code, result))
            w.slots.store(code, key, result, is_visible=False)
            w.release(start)
        code.jump(end)
        code.begin(other)
    code.begin(end)
    result = w.slots.load(code, key, forms)
    w.held += w.slots.vacate(code, key)
    return result


def for_each_type(w: Writer, function: Callable[..., Any], *values: Any) -> Any:
    """Apply a function to values none of which is an `Either`."""
    for k, x in enumerate(values):
        if isinstance(x, Either):
            before, after = values[:k], values[k + 1 :]
            return first_of(w, [(c, partial(for_each_type, w, function, *before, case, *after)) for c, case in x.cases])
    return function(*values)
