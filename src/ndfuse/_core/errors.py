"""Our exceptions. Each is also the class that NumPy raises for the same mistake."""

import sys
import warnings

import numpy as np


class Error(Exception):
    """The base of every error that ndfuse raises."""


class ArgumentError(Error, ValueError):
    """An argument has a value that the function cannot take."""


class ShapeError(Error, ValueError):
    """Shapes do not fit each other or the operation."""


class DTypeError(Error, TypeError):
    """A dtype or Python type does not fit the operation."""


class ForeignDTypeError(DTypeError):
    """A dtype is one of NumPy's that our arrays cannot hold: strings, objects, dates, records or long doubles."""


class MaskError(DTypeError):
    """A masked array hides elements that the function would treat as data."""


class AxisError(Error, np.exceptions.AxisError):
    """An axis number is out of range."""


class IndexingError(Error, IndexError):
    """An index is out of range or malformed."""


class RangeError(Error, OverflowError):
    """A Python integer does not fit the dtype that it must take."""


class FloatingError(Error, FloatingPointError):
    """Arithmetic met an error that `seterr` or `errstate` has asked to raise."""


class MatrixError(Error, np.linalg.LinAlgError):
    """A matrix has the wrong shape for a routine, or values that the routine cannot handle."""


class FileFormatError(Error, ValueError):
    """A file is cut short, damaged or of another format, or holds something that we cannot represent."""


class ExportError(Error, ValueError):
    """A graph holds something that the format it is being written in cannot express."""


class ZeroWeightError(Error, ZeroDivisionError):
    """Weights add up to zero."""


class ZeroStepError(Error, ZeroDivisionError, ValueError):
    """A range has a step of zero."""


class MismatchError(Error, RuntimeError, ValueError):
    """An argument does not fit the others, in one of the few places where NumPy raises `RuntimeError` for that."""


class FixedShapeError(Error, AttributeError):
    """An array cannot take another shape in place."""


class FlagError(Error, KeyError):
    """A flag is unknown, or cannot be set."""


class ExchangeError(Error, BufferError):
    """An array cannot cross between libraries as asked."""


class MissingKeyError(Error, KeyError):
    """A file has no array of the name or position that was asked for."""


class DeviceError(Error, ValueError):
    """A device is unknown, or operands are on different devices."""


class OutOfMemoryError(Error, MemoryError):
    """An array does not fit in the device's memory."""


class TraceError(Error, TypeError):
    """A function did something that the transform around it cannot follow."""


class LoopTraceError(TraceError):
    """The same, in a compiled `function` with loops and no side effects, which `vmap` can call for each example."""

    function: object


class ClosedError(Error, ValueError):
    """An array was used after it was closed."""


class NonFiniteError(Error, RuntimeError):
    """Gradients are infinite or NaN."""


class CheckError(Error, AssertionError):
    """Under `config.check`, a kernel and the NumPy reference disagree."""


# What a call raises if it will not take its arguments. Anything else may be a signal handler's, and must get through.
REFUSALS = (ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError, Warning)

_COUNTERPARTS: tuple[tuple[type[Exception], type[Error]], ...] = (
    (np.exceptions.AxisError, AxisError),
    (IndexError, IndexingError),
    (OverflowError, RangeError),
    (MemoryError, OutOfMemoryError),
    (TypeError, DTypeError),
    (ValueError, ArgumentError),
)


def translated(error: Exception, context: str) -> Exception:
    """Our counterpart of an error that NumPy raised while it worked for `context`, or the error itself."""
    if not isinstance(error, Error):
        for theirs, ours in _COUNTERPARTS:
            if isinstance(error, theirs):
                return ours(f"{context}: {error}")
    return error


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the nearest line that is not ours."""
    from ndfuse._core.mode import current_mode

    for recorder in current_mode().recorders:
        recorder.warned()
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("ndfuse."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
