"""Gives the graphs that Dynamo records of an `autograd.Function` the meaning that the class has in eager.

Dynamo's own operator keeps saved tensors where no version check or hook sees them, and runs the backward under
`no_grad`, which loses second derivatives.
"""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NoReturn

import torch
from torch._dynamo import exc, trace_rules
from torch.autograd.function import once_differentiable
from torch.fx import GraphModule, Node

from jitfuse._fx.lines import frames_of

#: With these, a backward does something else under `create_graph` than under `no_grad`, where Dynamo has recorded it.
#: `decorate_context` is a mode as a decorator, and of another Function's `apply` only the forward is recorded.
DEPENDS_ON_MODE = {"no_grad", "enable_grad", "set_grad_enabled", "is_grad_enabled", "inference_mode"}
DEPENDS_ON_MODE |= {"decorate_context", "apply"}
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
    for module in [each for each in root.modules() if isinstance(each, GraphModule)]:
        for node in module.graph.nodes:
            if getattr(node.target, "__name__", None) == "autograd_function_apply":
                forward, backward = (getattr(module, each.target) for each in node.args[:2])
                codes = _codes_behind(backward, len(frames_of(node)))
                if ONCE not in codes and _depends_on_mode(codes):
                    _leave_to_python(codes)
                recording = Recording(**node.kwargs, is_once_differentiable=ONCE in codes)
                node.target, node.kwargs = apply, {"recording": recording}
                _drop_inner_results(node, forward, backward)
                _leave_mode_to_caller(forward)
                _leave_mode_to_caller(backward)
                module.recompile()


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


def _traced() -> set[CodeType]:
    return set(torch._guards.TracingContext.get_traced_code() or ())


def _codes_behind(module: GraphModule, depth: int) -> set[CodeType]:
    """The functions whose lines its nodes come from, below `depth` frames."""
    lines = {(file, int(line)) for node in module.graph.nodes for file, line, *_ in frames_of(node)[depth:]}
    return {code for code in _traced() if any((code.co_filename, line) in lines for *_, line in code.co_lines())}


def _names_in(code: CodeType) -> set[str]:
    """With the own names of the globals that it uses, such as `apply` for `relu = Relu.apply`."""
    module = inspect.getmodule(code)
    used = [vars(module).get(name) for name in code.co_names] if module else []
    own = [getattr(each, "__name__", "") for each in used if inspect.isroutine(each) or inspect.isclass(each)]
    return {code.co_name, *code.co_names, *code.co_freevars, *own}


def _depends_on_mode(codes: set[CodeType]) -> bool:
    """Whether one of them does, or a function that they may have called."""
    names = {name for code in codes for name in _names_in(code)}
    called = {code for code in _traced() - codes if code.co_name in names - {"backward"}}
    return bool(names & DEPENDS_ON_MODE) or (bool(called) and _depends_on_mode(codes | called))


def _subclasses(base: Any) -> Iterator[Any]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)


def _leave_to_python(codes: set[CodeType]) -> NoReturn:
    """Has Dynamo begin again, and record only the calls of the classes whose backward is among `codes`."""
    classes = [
        each
        for each in _subclasses(torch.autograd.Function)
        if getattr(inspect.unwrap(each.backward), "__code__", None) in codes
        and not trace_rules.is_callable_allowed(each)
    ]
    torch.compiler.allow_in_graph(classes)  # type: ignore[no-untyped-call]
    raise _TraceAgain if classes else exc.SkipFrame("the backward of an autograd.Function depends on the grad mode")
