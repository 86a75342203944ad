"""The optimisers. PyTorch's `foreach`, `fused` and `capturable` pick an implementation, and change nothing here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError
from ndfuse.optim._groups import ParameterGroup
from ndfuse.optim._optimizer import Arrays, Optimizer, Options


def _penalized(options: Options, x: Array, gradient: Array, factors: Arrays) -> Array:
    """The gradient with that of the weight decay."""
    return gradient + factors["weight_decay"] * x if options["weight_decay"] else gradient


class SGD(Optimizer):
    """Gradient descent, with momentum of the classical or of Nesterov's kind."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        inertia = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, {"lr": lr, **inertia, "weight_decay": weight_decay, "maximize": maximize})

    def _check(self, options: Mapping[str, Any]) -> None:
        super()._check(options)
        if options["nesterov"] and (not options["momentum"] or options["dampening"]):
            raise ArgumentError("SGD: nesterov needs a momentum, and no dampening")

    def _slots(self, group: ParameterGroup) -> dict[str, float]:
        return {"momentum_buffer": 0} if group.uses("momentum") else {}

    @staticmethod
    def _factors(options: Options, live: Arrays, steps: Array) -> Arrays:
        is_later = ops.minimum(steps - 1, 1)  # the first gradient is not dampened
        return live | {"share": 1 - is_later * options["dampening"]}

    @staticmethod
    def _update(options: Options, x: Array, gradient: Array, slots: Arrays, factors: Arrays) -> Any:
        gradient = _penalized(options, x, gradient, factors)
        if options["momentum"]:
            velocity, momentum = slots["momentum_buffer"], factors["momentum"]
            velocity[...] = momentum * velocity + (factors["share"] * gradient if options["dampening"] else gradient)
            gradient = gradient + momentum * velocity if options["nesterov"] else velocity
        return x - factors["lr"] * gradient


class Adam(Optimizer):
    """Steps along the running mean of the gradient, divided by the root of its running mean square."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, **decay, "amsgrad": amsgrad, "maximize": maximize}
        )

    def _check(self, options: Mapping[str, Any]) -> None:
        super()._check(options)
        betas = options["betas"]
        if ops.shape(betas) != (2,) or not all(0 <= beta < 1 for beta in betas):
            raise ArgumentError(f"{type(self).__name__}: betas must be two numbers in [0, 1), not {betas!r}")

    def _slots(self, group: ParameterGroup) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0} | ({"max_exp_avg_sq": 0} if group["amsgrad"] else {})

    @staticmethod
    def _factors(options: Options, live: Arrays, steps: Array) -> Arrays:
        (first, second), rate, decay = live["betas"], live["lr"], live["weight_decay"]
        return {
            "weight_decay": 1 - rate * decay if options["decoupled_weight_decay"] else decay,
            "first_share": 1 - first,
            "second": second,
            "second_share": 1 - second,
            "step_size": rate / (1 - first**steps),
            "correction": 1 / ops.sqrt(1 - second**steps),
        }

    @staticmethod
    def _update(options: Options, x: Array, gradient: Array, slots: Arrays, factors: Arrays) -> Any:
        if not options["decoupled_weight_decay"]:
            gradient = _penalized(options, x, gradient, factors)
        elif options["weight_decay"]:
            x = x * factors["weight_decay"]
        mean, square = slots["exp_avg"], slots["exp_avg_sq"]
        mean += factors["first_share"] * (gradient - mean)
        square[...] = factors["second"] * square + factors["second_share"] * gradient * gradient
        if options["amsgrad"]:
            square = ops.maximum(slots["max_exp_avg_sq"], square, out=slots["max_exp_avg_sq"])
        return x - factors["step_size"] * mean / (ops.sqrt(square) * factors["correction"] + options["eps"])


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the parameters and stays out of the running means."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True)


class RMSprop(Optimizer):
    """Divides the gradient by the root of its running mean square, or if `centered`, of its running variance."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        means = {"alpha": alpha, "eps": eps, "momentum": momentum, "centered": centered}
        super().__init__(params, {"lr": lr, **means, "weight_decay": weight_decay, "maximize": maximize})

    def _slots(self, group: ParameterGroup) -> dict[str, float]:
        wanted = {"square_avg": True, "momentum_buffer": group.uses("momentum"), "grad_avg": group["centered"]}
        return {name: 0 for name, is_wanted in wanted.items() if is_wanted}

    @staticmethod
    def _factors(options: Options, live: Arrays, steps: Array) -> Arrays:
        return live

    @staticmethod
    def _update(options: Options, x: Array, gradient: Array, slots: Arrays, factors: Arrays) -> Any:
        gradient, alpha, square = _penalized(options, x, gradient, factors), options["alpha"], slots["square_avg"]
        square[...] = alpha * square + (1 - alpha) * gradient * gradient
        if options["centered"]:
            mean = slots["grad_avg"]
            mean += (1 - alpha) * (gradient - mean)
            square = square - mean * mean
        direction = gradient / (ops.sqrt(square) + options["eps"])
        if options["momentum"]:
            direction = slots["momentum_buffer"][...] = factors["momentum"] * slots["momentum_buffer"] + direction
        return x - factors["lr"] * direction


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        sums = {"lr_decay": lr_decay, "initial_accumulator_value": initial_accumulator_value, "eps": eps}
        super().__init__(params, {"lr": lr, **sums, "weight_decay": weight_decay, "maximize": maximize})

    def _slots(self, group: ParameterGroup) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    @staticmethod
    def _factors(options: Options, live: Arrays, steps: Array) -> Arrays:
        return live | {"lr": live["lr"] / (1 + (steps - 1) * options["lr_decay"])}

    @staticmethod
    def _update(options: Options, x: Array, gradient: Array, slots: Arrays, factors: Arrays) -> Any:
        gradient, total = _penalized(options, x, gradient, factors), slots["sum"]
        total += gradient * gradient
        return x - factors["lr"] * gradient / (ops.sqrt(total) + options["eps"])
