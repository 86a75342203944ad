"""What steps become in a file, which holds neither devices nor the Python code of a custom derivative.

The plain expansion of a function with such a rule would have another derivative, and nothing would tell the user.
So its stand-in has the same values, and refuses to be differentiated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from ndfuse._core.errors import TraceError
from ndfuse._ir.bind import bind_several
from ndfuse._ir.function import Function, Step
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Composite, Transfer
from ndfuse._ir.primitives.sources import ALIAS
from ndfuse._transforms.autodiff.custom_primitives import CUSTOM_JVP, CUSTOM_VJP
from ndfuse._transforms.nested import batched_function


def portable(step: Step) -> Step:
    if step.primitive in (CUSTOM_JVP, CUSTOM_VJP):
        return step._replace(primitive=WITHOUT_DERIVATIVE, params=step.params[:1])
    return step._replace(primitive=ALIAS, params=()) if isinstance(step.primitive, Transfer) else step


def _refuse(*arguments: Any) -> NoReturn:
    raise TraceError(
        "this graph was saved from a function with a custom_jvp or custom_vjp rule, and a file cannot hold the rule. "
        "Differentiate before saving: nf.trace(nf.grad(f), ...) can be saved."
    )


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, body: Function) -> tuple[Node, ...]:
    function, captured = batched_function(body, inputs, batched, size)
    return bind_several(WITHOUT_DERIVATIVE, (*inputs, *captured), function)


WITHOUT_DERIVATIVE = Composite(
    "without_derivative", lambda *arguments: tuple(arguments[-1](*arguments[:-1])), jvp=_refuse, batch=_batch
)
