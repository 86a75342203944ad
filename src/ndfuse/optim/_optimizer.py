"""`Optimizer`: the groups, the step and the state that every method shares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import evaluate_early
from ndfuse._array.placement import call_on
from ndfuse._array.pytorch_habits import absent_zero_grad
from ndfuse._core.devices import ACCELERATORS
from ndfuse._core.dtypes import FLOAT32, HALF, DType
from ndfuse._core.errors import ArgumentError, DeviceError, DTypeError
from ndfuse._core.mode import recording_all
from ndfuse._core.undoing import Change, all_or_nothing
from ndfuse._ir.bind import report_change
from ndfuse._numpy.calls.gated import gated
from ndfuse.nn._loading import StateError, load
from ndfuse.optim._groups import ParameterGroup
from ndfuse.optim._matching import Matcher, as_tree, parameters_in

Arrays = dict[str, Array]
Options = Mapping[str, Any]  # a group's `fixed_options`
Packed = tuple[Any, ...]  # a dict as a part of a call's key: its names in one string, and then its values

_NEVER_NEGATIVE = ("lr", "eps", "weight_decay", "momentum", "alpha", "lr_decay", "initial_accumulator_value")
_IMPLEMENTATIONS = ("foreach", "fused", "capturable", "differentiable")  # options that only PyTorch needs


class Optimizer:
    """The base of the optimisers. `params` is a module, any tree of arrays, or a list of groups.

    A group is a dict with `"params"` and the options in which it differs. A subclass gives `_slots`, `_factors`
    and `_update`. The calls of the last two are remembered, so they must depend on their arguments alone.
    """

    zero_grad = absent_zero_grad()

    def __init__(self, params: Any, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[ParameterGroup] = []
        self._matcher = Matcher()
        params = as_tree(params)
        is_grouped = isinstance(params, list | tuple) and params and all(map(_is_group, params))
        for group in params if is_grouped else [{"params": params}]:
            self.add_param_group(group)

    def _slots(self, group: ParameterGroup) -> dict[str, float]:
        """The names and first values of the arrays that each parameter of a group needs."""
        raise NotImplementedError

    @staticmethod
    def _factors(options: Options, live: Arrays, steps: Array) -> Arrays:
        """The numbers that `_update` needs: 0-d, or one for each parameter. This step is counted already."""
        raise NotImplementedError

    @staticmethod
    def _update(options: Options, x: Array, gradient: Array, slots: Arrays, factors: Arrays) -> Array:
        """A parameter's next value. It writes to the slots."""
        raise NotImplementedError

    def _check(self, options: Mapping[str, Any]) -> None:
        for name in _NEVER_NEGATIVE:
            if name in options and not options[name] >= 0:
                raise ArgumentError(f"{type(self).__name__}: {name} must be 0 or more, not {options[name]!r}")

    def _parameters(self) -> list[Array]:
        return [x for group in self.param_groups for x in group.parameters]

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, given as `"params"` in a dict with any options of their own."""
        call = type(self).__name__
        if not _is_group(param_group):
            raise DTypeError(f"{call}: a group must be a dict with the key 'params'")
        tree = as_tree(param_group["params"])
        parameters = parameters_in(tree, call)
        everything = [*self._parameters(), *parameters]
        if not parameters:
            raise ArgumentError(f"{call}: there are no parameters to train")
        if len(set(map(id, everything))) < len(everything):
            raise ArgumentError(f"{call}: a parameter is given twice")
        if len({x.device for x in everything}) > 1:
            raise DeviceError(f"{call}: the parameters are on different devices; make an optimiser for each")
        options = self.defaults | {name: value for name, value in param_group.items() if name != "params"}
        self._check(options)
        self._matcher.add(tree, parameters)
        frozen = self._matcher.frozen()
        group = ParameterGroup(
            parameters, options, self._slots, (k for k, x in enumerate(parameters) if id(x) in frozen)
        )
        with np.errstate(all="ignore"):  # a count of 0 divides by zero
            factors = call_on(group.device, self._factors, group.fixed_options(self.defaults), group.live, group.steps)
        group.factors = {name: ops.zeros_like(x) for name, x in factors.items() if x.ndim}
        report_change(self.param_groups)
        self.param_groups.append(group)

    @property
    def lr(self) -> Any:
        """The first group's learning rate. Assigning it sets that of every group."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, rate: Any) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    def step(self, grads: Any) -> None:
        """Update the parameters in place. Several gradients for one add up.

        One that is frozen, that the loss never reached, or whose gradient is None, is left alone.
        """
        call, parameters = f"{type(self).__name__}.step", self._parameters()
        for group in self.param_groups:
            is_moved = ACCELERATORS and any(x.device is not group.device for x in group.parameters)
            if is_moved or tuple([x.dtype for x in group.parameters]) != group.dtypes:
                raise ArgumentError(f"{call}: the parameters were moved or cast; make the optimiser after that")
        device = parameters[0].device
        gradients = iter(call_on(device, self._matcher.gradients, grads, parameters, call))
        # Squares of small gradients underflow, and a count may still be 0. A bias that was updated at once would cut
        # the pending backward pass short.
        with np.errstate(all="ignore"), recording_all():
            for group in self.param_groups:
                call_on(device, self._step_group, group, [next(gradients) for _ in group.parameters])
        state = [x for group in self.param_groups for slots in group.slots for x in slots.values()]
        evaluate_early([*parameters, *state, *[group.steps for group in self.param_groups]])

    def _step_group(self, group: ParameterGroup, gradients: list[Array | None]) -> None:
        taken = [gradient is not None for gradient in gradients]
        group.thaw(k for k, is_taken in enumerate(taken) if is_taken)
        group.steps += 1 if all(taken) else ops.asarray(taken)
        method, options = type(self), _packed(group.fixed_options(self.defaults))
        working = [FLOAT32 if dtype in HALF else dtype for dtype in group.dtypes]
        kinds = tuple(dict.fromkeys(working))
        found = _step_factors(method, options, _packed(group.live), _packed(group.factors), group.steps, kinds)
        factors = dict(zip(kinds, found, strict=True))
        for k, (x, gradient, dtype) in enumerate(zip(group.parameters, gradients, working, strict=True)):
            if gradient is not None:
                _step_parameter(method, options, x, gradient, _packed(group.slots[k]), factors[dtype], k, dtype)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, laid out as PyTorch's: arrays by parameter number, and each group's options.

        A parameter that has never been updated has no entry.
        """
        states = [group.state_of(k) for group in self.param_groups for k in range(len(group.slots))]
        counts = [count for group in self.param_groups for count in group.steps.tolist()]
        state = {k: {name: x.copy() for name, x in arrays.items()} for k, arrays in enumerate(states) if counts[k]}
        numbers = iter(range(len(states)))
        groups = [{**group.options(), "params": [next(numbers) for _ in group.slots]} for group in self.param_groups]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in our state or PyTorch's, options included. After an error or an interrupt, nothing has changed."""
        owner = type(self).__name__
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= state_dict.keys():
            raise StateError(f"load_state_dict: the state of {owner} must have the keys 'state' and 'param_groups'")
        saved = state_dict["param_groups"]
        theirs, ours = ([len(group["params"]) for group in groups] for groups in (saved, self.param_groups))
        if theirs != ours:
            raise StateError(f"load_state_dict: the groups have {theirs} parameters, but this {owner}'s have {ours}")
        changes, present = [], self.state_dict()
        for group, options, old in zip(self.param_groups, saved, present["param_groups"], strict=True):
            if missing := self.defaults.keys() - options.keys():
                raise StateError(f"load_state_dict: this is no state of {owner}, which needs {sorted(missing)}")
            new = self._loaded_group(group, options, state_dict["state"])
            changes.append(Change(group.take_over, new, self._loaded_group(group, old, present["state"])))
        return all_or_nothing(changes, lambda: None)

    def _loaded_group(self, like: ParameterGroup, saved: Mapping[str, Any], state: Mapping[int, Any]) -> ParameterGroup:
        options = {name: value for name, value in saved.items() if name not in ("params", *_IMPLEMENTATIONS)}
        self._check(options)
        frozen = like.frozen - {k for k, number in enumerate(saved["params"]) if state.get(number)}
        group = ParameterGroup(like.parameters, options, self._slots, frozen)
        targets, values = {}, {}
        for k, number in enumerate(saved["params"]):
            # PyTorch has no state for a parameter before its first step, and no count for SGD.
            if given := state.get(number):
                arrays = group.state_of(k)
                targets.update({f"{number}.{name}": x for name, x in arrays.items()})
                values.update({f"{number}.{name}": x for name, x in {"step": 1, **given}.items() if name in arrays})
        load(type(self).__name__, targets, values, strict=True)
        return group

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.param_groups))})"


def _packed(named: Mapping[str, Any]) -> Packed:
    return " ".join(named), *named.values()


def _unpacked(packed: Packed) -> dict[str, Any]:
    return dict(zip(packed[0].split(), packed[1:], strict=True))


@gated()
def _step_factors(
    method: type[Optimizer], options: Packed, live: Packed, stored: Packed, steps: Array, kinds: tuple[DType, ...]
) -> list[Packed]:
    """The factors in each of some dtypes."""
    wide = method._factors(_unpacked(options), _unpacked(live), steps)
    for name, x in _unpacked(stored).items():  # one kernel stores them, so the parameters' own only read them
        x[...] = wide[name]
    return [_packed({name: ops.astype(x, dtype) for name, x in wide.items()}) for dtype in kinds]


@gated()
def _step_parameter(
    method: type[Optimizer],
    fixed: Packed,
    x: Array,
    gradient: Array,
    slots: Packed,
    factors: Packed,
    k: int,
    dtype: DType,
) -> Array:
    options = _unpacked(fixed)
    own = {name: factor[k, ...] if factor.ndim else factor for name, factor in _unpacked(factors).items()}
    value, slope = (ops.astype(y, dtype, copy=False) for y in (x, gradient))
    x[...] = method._update(options, value, -slope if options["maximize"] else slope, _unpacked(slots), own)
    return x


def _is_group(item: Any) -> bool:
    return isinstance(item, Mapping) and "params" in item
