"""Makes again the call that JITFUSE_VERIFY saved when it found a difference."""

import os
import sys
from typing import Any

import torch

from jitfuse._copies import tensors
from jitfuse._switch import enable
from jitfuse._torchscript import hide_deprecations, load


def _differentiate(results: list[torch.Tensor], leaves: list[torch.Tensor], gradients: list[Any], order: int) -> None:
    given = [(t, gradient) for t, gradient in zip(results, gradients, strict=False) if gradient is not None]
    for step in range(order):
        given = [(t, gradient) for t, gradient in given if t.requires_grad]
        if given:
            outputs, incoming = zip(*given, strict=True)
            found = torch.autograd.grad(outputs, leaves, incoming, create_graph=step + 1 < order, allow_unused=True)
            given = [(t, torch.randn_like(t)) for t in found if t is not None]


def run(path: str | os.PathLike[str]) -> int:
    """1 if verification fails again, and else 0. Settings in the environment win over those that were saved."""
    hide_deprecations()
    case = load(os.path.expanduser(path))  # type: ignore[no-untyped-call]
    for name, value in case.settings.items():
        os.environ.setdefault(name, value)
    os.environ["JITFUSE_VERIFY"] = "1"
    torch.backends.cuda.matmul.allow_tf32 = case.tf32
    enable()
    leaves = [t for t in case.parameters() if t.requires_grad]
    for number in range(case.arguments):
        argument = getattr(case, f"argument_{number}")
        leaves += [t for t in tensors(argument) if t.requires_grad]
        if isinstance(argument, torch.Tensor) and argument.requires_grad and case.writes:
            setattr(case, f"argument_{number}", argument.clone())  # a leaf cannot be written to
    try:
        with torch.set_grad_enabled(case.grad_mode):
            _differentiate(tensors(case()), leaves, case.gradients, case.order)
    except RuntimeError as error:
        if "verification has failed" not in str(error):
            raise
        print("The difference is still there.", file=sys.stderr)
        return 1
    print("There is no difference.", file=sys.stderr)
    return 0
