"""Makes again the call that JITFUSE_VERIFY saved when it found a difference."""

import os
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from jitfuse._copies import tensors
from jitfuse._fx.program import Program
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


def _load(path: str) -> tuple[Any, list[Any], Callable[..., Any]]:
    """The facts of the call, its arguments, and the function that takes them."""
    if path.endswith(".fx"):
        facts = types.SimpleNamespace(**torch.load(path, weights_only=False))
        return facts, facts.arguments, lambda *arguments: Program(facts.block, {})(*arguments)
    case = load(path)  # type: ignore[no-untyped-call]

    def call(*arguments: Any) -> Any:
        for number, argument in enumerate(arguments[: case.arguments]):
            if isinstance(argument, torch.Tensor):
                setattr(case, f"argument_{number}", argument)
        return case()

    return (
        case,
        [*(getattr(case, f"argument_{number}") for number in range(case.arguments)), [*case.parameters()]],
        call,
    )


def run(path: str | os.PathLike[str]) -> int:
    """1 if verification fails again, and else 0. Settings in the environment win over those that were saved."""
    hide_deprecations()
    case, arguments, call = _load(os.path.expanduser(path))
    for name, value in case.settings.items():
        os.environ.setdefault(name, value)
    os.environ["JITFUSE_VERIFY"] = "1"
    torch.backends.cuda.matmul.allow_tf32 = case.tf32
    enable()
    leaves = [t for t in tensors(arguments) if t.requires_grad]
    if case.writes:  # a leaf cannot be written to
        arguments = [t.clone() if isinstance(t, torch.Tensor) and t.requires_grad else t for t in arguments]
    try:
        with torch.set_grad_enabled(case.grad_mode):
            _differentiate(tensors(call(*arguments)), leaves, case.gradients, case.order)
    except RuntimeError as error:
        if "verification has failed" not in str(error):
            raise
        print("The difference is still there.", file=sys.stderr)
        return 1
    print("There is no difference.", file=sys.stderr)
    return 0
