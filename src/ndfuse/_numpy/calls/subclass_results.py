"""Which functions give their results the class of an operand that is a user's subclass of `Array`, as NumPy's do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndfuse._array.subclasses import REDUCING_METHODS, Subclassed, call_keeping_class, call_keeping_class_of_scalars

# What would be a scalar is a 0-d instance of the subclass for these.
_OF_SCALARS_TOO = """
    amax amin average fix matmul nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar ptp trapezoid vecdot
    linalg.matmul linalg.vecdot
"""
_WRAPPING_SCALARS = {*REDUCING_METHODS, *_OF_SCALARS_TOO.split()}
_OF_FIRST = """
    angle argmax argmin argpartition argsort around array_split astype choose clip cumprod cumsum cumulative_prod
    cumulative_sum delete diag diagflat diagonal diff dot dsplit ediff1d empty_like expand_dims flip fliplr flipud
    full_like gradient hsplit imag inner insert isneginf isposinf isreal matrix_transpose moveaxis nan_to_num nanargmax
    nanargmin nancumprod nancumsum ones_like partition permute_dims piecewise ravel real real_if_close repeat reshape
    roll rollaxis rot90 round sort split squeeze swapaxes take take_along_axis tile transpose trim_zeros unstack
    unique unique_values vsplit zeros_like
    linalg.cholesky linalg.diagonal linalg.inv linalg.matrix_power linalg.matrix_transpose linalg.pinv
"""
_OF_SECOND = "compress extract linalg.solve"
_OF_EITHER = "geomspace isclose kron linspace logspace matmul matvec vecdot vecmat linalg.matmul linalg.vecdot"
_ONLY_WITH_SUBOK = ["array", "as_strided", "broadcast_to", "copy", "sliding_window_view"]

# For each function, the positions of the operands whose class it may keep.
SOURCES = {
    **dict.fromkeys([*_WRAPPING_SCALARS, *_OF_FIRST.split(), *_ONLY_WITH_SUBOK], slice(1)),
    **dict.fromkeys(_OF_SECOND.split(), slice(1, 2)),
    **dict.fromkeys(_OF_EITHER.split(), slice(2)),
}


def class_source(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Subclassed | None:
    """The operand whose class a call's result takes."""
    if name not in SOURCES or not kwargs.get("subok", name not in _ONLY_WITH_SUBOK):
        return None
    return next((x for x in args[SOURCES[name]] if isinstance(x, Subclassed)), None)


def call_for_subclass(
    source: Subclassed, function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A reduction is left to the method of its name, which the subclass may have replaced."""
    if name in REDUCING_METHODS and getattr(type(source), name) is not getattr(Subclassed, name):
        return getattr(source, name)(*args[1:], **kwargs)
    call = call_keeping_class_of_scalars if name in _WRAPPING_SCALARS else call_keeping_class
    return call(source, function, *args, **kwargs)
