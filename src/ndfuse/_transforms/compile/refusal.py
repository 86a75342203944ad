"""The one signal that a call has no proof, and so must run as Python."""

from __future__ import annotations

import sys
from pathlib import Path

from ndfuse._transforms.bytecode import is_library


def user_line() -> str:
    """The innermost line of the user's own code that is running."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


class Refusal(BaseException):
    """It ends a trace, and is no `Exception`, so that the function's handlers let it pass.

    `what` completes a sentence that starts with "it". Without one, only this call's data or timing was at fault.
    """

    def __init__(self, what: str | None = None, remedy: str = "do that outside the function") -> None:
        self.reason = what and f"at {user_line()} it {what}; {remedy}"


class FirstAssignment(Refusal):
    """The function fills an empty place, as a first call does when it sets things up."""


class Raised(Refusal):
    """The function raised an exception, which it must now raise for real."""


class LongLoop(Refusal):
    """A loop has had more turns than this trace may unroll."""


class NeedsPlainNumbers(Refusal):
    """The function could tell a changing number from its stand-in."""


class Relocation(Refusal):
    """A captured array turned out to share an argument's memory, or to be on another device than the call."""
