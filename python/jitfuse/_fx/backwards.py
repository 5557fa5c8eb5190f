"""Finds out whether Dynamo's record of an `autograd.Function`'s backward also holds under `create_graph`.

Dynamo records a backward under `no_grad`. Another `no_grad` leaves no node there, a question about the mode becomes a
constant, and of another Function only the forward remains. No graph shows these, so we watch Dynamo as it meets them.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

from torch._dynamo.variables import AutogradFunctionVariable, GradModeVariable, TensorVariable
from torch._functorch.autograd_function import autograd_function_apply
from torch._guards import GuardsSet
from torch.fx import Node

KEY = "jitfuse_backward"


@dataclasses.dataclass
class Backward:
    function: Any
    depends_on_mode: bool = False


def backward_of(node: Node) -> Backward | None:
    """Is none if the node was recorded before `watch_backwards`."""
    return node.meta.get(KEY)


def _is_mode(_: Any, guard: Any, *__: Any) -> bool:
    return guard is GradModeVariable._guards_singleton


def _always(*_: Any) -> bool:
    return True


#: The methods through which Dynamo's trace meets the grad mode, and with which arguments they do.
MEETINGS: list[tuple[type, str, Callable[..., bool]]] = [
    (GuardsSet, "add", _is_mode),
    (AutogradFunctionVariable, "call_apply", _always),
    (TensorVariable, "method_attr_requires_grad", _always),
    (TensorVariable, "method_attr_grad_fn", _always),
]


def watch_backwards() -> None:
    """From now on, Dynamo notes a `Backward` in each Function's node. What it records stays the same."""
    record = AutogradFunctionVariable.call_apply

    def call_apply(variable: Any, caller: Any, *arguments: Any) -> Any:
        backward = Backward(variable.fn_cls)

        def noting(method: Callable[..., Any], meets: Callable[..., bool]) -> Callable[..., Any]:
            @functools.wraps(method)
            def call(*given: Any, **named: Any) -> Any:
                frame = caller.output.current_tx
                is_in_backward = frame is not caller and frame.strict_checks_fn is not None
                backward.depends_on_mode |= is_in_backward and meets(*given)
                return method(*given, **named)

            return call

        # Dynamo traces under one lock, so no other thread's trace sees these.
        with contextlib.ExitStack() as stack:
            for owner, name, meets in MEETINGS:
                stack.enter_context(mock.patch.object(owner, name, noting(getattr(owner, name), meets)))
            result = record(variable, caller, *arguments)
        for node in caller.output.graph.find_nodes(op="call_function", target=autograd_function_apply):
            node.meta.setdefault(KEY, backward)
        return result

    AutogradFunctionVariable.call_apply = call_apply  # type: ignore[assignment,method-assign]
