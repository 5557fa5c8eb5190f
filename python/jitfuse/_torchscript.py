"""TorchScript's entry points, from the modules that define them. torch 2.16 no longer exports them from `torch.jit`."""

import warnings

import torch
from torch.jit._async import fork, wait
from torch.jit._freeze import freeze, optimize_for_inference
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["hide_deprecations", "load", "restore_names", "script"]


def hide_deprecations() -> None:
    warnings.filterwarnings("ignore", "`torch.jit.")


def restore_names() -> None:
    """Lets code that is written for torch 2.11, as the tests are, run with any release."""
    for function in (fork, freeze, load, optimize_for_inference, save, script, trace, wait):
        setattr(torch.jit, function.__name__, function)
