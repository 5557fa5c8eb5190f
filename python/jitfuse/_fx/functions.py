"""Gives the graphs that Dynamo records of an `autograd.Function` the meaning that the class has in eager.

Dynamo's own operator keeps saved tensors where no version check or hook sees them, and runs the backward under
`no_grad`, which loses second derivatives.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo import exc
from torch._functorch.autograd_function import autograd_function_apply
from torch.autograd.function import once_differentiable
from torch.fx import GraphModule, Node

from jitfuse._fx.backwards import Backward, backward_of

ONCE = once_differentiable(print).__code__


@dataclasses.dataclass(frozen=True)
class Recording:
    """What a Function has told its context. The numbers are places among its results, or what it keeps."""

    saved_for_backward_idx: Sequence[int]
    non_differentiable_idx: Sequence[int]
    dirty_idx: Sequence[int] = ()
    output_grad_dtypes: Sequence[torch.dtype | None] | None = None
    is_once_differentiable: bool = False


@dataclasses.dataclass(frozen=True)
class _Kept:
    """`torch.func` wraps inputs and results before `setup_context` sees them, so those are known by their places."""

    values: Sequence[Any]
    places: Sequence[int | None]


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> tuple[Any, ...]:
        forward, _, _, *inputs = arguments
        results, kept = forward(*inputs)
        places = {id(each): at for at, each in enumerate((*arguments, *results))}
        return *results, _Kept(kept, [places.get(id(each)) for each in kept])

    @staticmethod
    def setup_context(context: Any, arguments: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        _, context.backward_graph, recording = arguments[:3]
        known, kept = (*arguments, *results), results[-1]
        values = [each if at is None else known[at] for each, at in zip(kept.values, kept.places, strict=True)]
        context.recording = recording
        context.attributes = [None if at in recording.saved_for_backward_idx else v for at, v in enumerate(values)]
        context.save_for_backward(*(values[at] for at in recording.saved_for_backward_idx))
        context.mark_non_differentiable(*(results[at] for at in recording.non_differentiable_idx))
        context.mark_dirty(*(results[at] for at in recording.dirty_idx))
        if recording.output_grad_dtypes is not None:
            context.set_output_grad_dtype(*recording.output_grad_dtypes, None)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        recording, kept = context.recording, list(context.attributes)
        for at, tensor in zip(recording.saved_for_backward_idx, context.saved_tensors, strict=True):
            kept[at] = tensor

        def run(_: Any, *given: Any) -> tuple[Any, ...]:
            return None, None, None, *context.backward_graph(*given, *kept)

        return (once_differentiable(run) if recording.is_once_differentiable else run)(context, *gradients[:-1])


class _TraceAgain(exc.UnspecializeRestartAnalysis, exc.TensorifyScalarRestartAnalysis):
    """Dynamo forgets its last trace for the first of these, and takes only the second from a backend."""


def apply(forward: Callable[..., Any], backward: Callable[..., Any], *inputs: Any, recording: Recording) -> Any:
    return _Replayed.apply(forward, backward, recording, *inputs)[:-1]  # type: ignore[no-untyped-call]


def restore_functions(root: GraphModule) -> None:
    """Puts `apply` in the place of Dynamo's operator, in this graph and in those that it calls."""
    modules = [each for each in root.modules() if isinstance(each, GraphModule)]
    calls = {
        node: (module, backward_of(node))
        for module in modules
        for node in module.graph.find_nodes(op="call_function", target=autograd_function_apply)
    }
    unfaithful = [seen for _, seen in calls.values() if not seen or (seen.depends_on_mode and not _is_once(seen))]
    if unfaithful:
        # Dynamo then records only the calls of these classes, and Python runs them.
        torch.compiler.allow_in_graph([seen.function for seen in unfaithful if seen])  # type: ignore[no-untyped-call]
        raise _TraceAgain
    for node, (module, seen) in calls.items():
        forward, backward = (getattr(module, each.target) for each in node.args[:2])
        recording = Recording(**node.kwargs, is_once_differentiable=_is_once(seen))
        node.target, node.kwargs = apply, {"recording": recording}
        _drop_inner_results(node, forward, backward)
        _leave_mode_to_caller(forward)
        _leave_mode_to_caller(backward)
        module.recompile()


def _is_once(seen: Backward | None) -> bool:
    return seen is not None and seen.function.backward.__code__ is ONCE


def _leave_mode_to_caller(module: GraphModule) -> None:
    """Takes away the `no_grad` block around all of it."""
    switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    for switch in (*switches[:1], *switches[-1:]):
        module.graph.erase_node(switch)
    module.recompile()


def _drop_inner_results(call: Node, forward: GraphModule, backward: GraphModule) -> None:
    """Dynamo may add all of forward's values to its results, which would store them and give them a history."""
    output: Any = forward.graph.output_node()
    results, kept = output.args[0]
    taken = {user.args[1] for user in call.users if user.target is operator.getitem}
    gradients = backward.graph.find_nodes(op="placeholder")
    is_inner = [at not in taken and "example_value" not in gradients[at].meta for at in range(len(results))]
    output.args = ((tuple(None if inner else each for each, inner in zip(results, is_inner, strict=True)), kept),)
