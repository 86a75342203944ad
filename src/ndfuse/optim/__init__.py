"""Optimisers, schedules, gradient clipping and checkpoints, with the names and arguments of `torch.optim`."""

from ndfuse._core.naming import claim_classes as _claim_classes
from ndfuse.nn.utils import clip_grad_norm_, clip_grad_value_
from ndfuse.optim import lr_scheduler
from ndfuse.optim._checkpoints import load_checkpoint, save_checkpoint
from ndfuse.optim._groups import ParameterGroup as ParameterGroup  # pickles name it
from ndfuse.optim._matching import Matcher as Matcher  # likewise
from ndfuse.optim._methods import SGD, Adagrad, Adam, AdamW, RMSprop
from ndfuse.optim._optimizer import Optimizer

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "clip_grad_norm_",
    "clip_grad_value_",
    "load_checkpoint",
    "lr_scheduler",
    "save_checkpoint",
]

_claim_classes(globals())
