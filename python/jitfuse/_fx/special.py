"""Nodes that the dispatcher does not see as they are: questions, modes, gradients, and calls of other graphs."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils.checkpoint import checkpoint

from jitfuse._fx import functions
from jitfuse._fx.program import Block, Value
from jitfuse._fx.writer import UntranslatableError, call_for_one, example_of, kind_of

if TYPE_CHECKING:
    from jitfuse._fx.translate import Translator

aten = torch.ops.aten
Rule = Callable[..., Any]

#: By a method's name, a function, or "higher_order." and such an operator's name.
RULES: dict[Any, Rule] = {}


def rule(*targets: Any) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(targets, function))
        return function

    return add


def translate(t: "Translator", node: Node, arguments: Any, keywords: dict[str, Any]) -> Any:
    target: Any = node.target
    if isinstance(target, torch._ops.HigherOrderOperator):
        target = f"higher_order.{target.name()}"
    if node.op == "call_module" or target not in RULES:
        raise UntranslatableError
    if node.op == "call_method" and type(example_of(node.args[0])) is not FakeTensor:
        raise UntranslatableError
    try:
        inspect.signature(RULES[target]).bind(t, node, *arguments, **keywords)
    except TypeError:
        raise UntranslatableError from None
    return RULES[target](t, node, *arguments, **keywords)


# Questions and conversions that the bindings answer by themselves.


def _for_axes(op: Any, t: "Translator", node: Node, tensor: Value, dim: int | None = None) -> Any:
    if dim is not None:
        return t.writer.operator(op, (tensor, dim), {}, 0)
    if example_of(node) is None:
        raise UntranslatableError
    return tuple(t.writer.operator(op, (tensor, axis), {}, 0) for axis in range(len(example_of(node))))


rule("size")(functools.partial(_for_axes, aten.size.int))
rule("stride")(functools.partial(_for_axes, aten.stride.int))


@rule(torch.Size)
def _shape(t: "Translator", node: Node, sizes: Any) -> tuple[Any, ...]:
    if not isinstance(sizes, list | tuple):
        raise UntranslatableError
    return tuple(sizes)


@rule(torch.broadcast_shapes)
def _broadcast_shapes(t: "Translator", node: Node, *shapes: Any) -> tuple[Any, ...]:
    """Dynamo has guarded that they fit."""
    if example_of(node) is None:
        raise UntranslatableError
    return tuple(t.sizes.compute(size, ()) if isinstance(size, torch.SymInt) else size for size in example_of(node))


@rule("numel", "nelement", torch.numel)
def _numel(t: "Translator", node: Node, tensor: Value) -> Any:
    return t.writer.operator(aten.sym_numel.default, (tensor,), {}, 0)


@rule("contiguous")
def _contiguous(t: "Translator", node: Node, tensor: Value, **keywords: Any) -> Any:
    return t.writer.operator(aten.contiguous.default, (tensor,), keywords, example_of(node))


@rule("item", aten._local_scalar_dense.default)
def _item(t: "Translator", node: Node, tensor: Value) -> Any:
    return t.writer.operator(aten.item.default, (tensor,), {}, example_of(node))


@rule(aten.lift_fresh_copy.default)
def _lift(t: "Translator", node: Node, tensor: Value) -> Any:
    return t.writer.operator(aten.clone.default, (tensor,), {}, example_of(node))


@rule(aten.detach_.default)
def _detach_literal(t: "Translator", node: Node, tensor: Value) -> Value:
    """As export writes it after each `torch.tensor`."""
    if node.all_input_nodes[0].target is not aten.lift_fresh_copy.default:
        raise UntranslatableError
    return tensor


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


@rule(torch._check, aten._assert_scalar.default)
def _check(t: "Translator", node: Node, condition: Any, message: Any = None) -> None:
    text = message if isinstance(message, str) else f"a check has failed: {t.writer.line.text}"
    t.writer.number(_require, (condition, text))


@rule(aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default, torch._check_is_size)
def _note_for_compilers(t: "Translator", node: Node, *arguments: Any, **keywords: Any) -> None:
    """Plans have guards of their own for what these promise."""


# Modes. They are set during translation too, so that fake tensors get the dtypes that real ones will.


@contextlib.contextmanager
def modes_kept() -> Iterator[None]:
    with torch.set_grad_enabled(torch.is_grad_enabled()), torch._C._PreserveDispatchKeyGuard():
        yield


def _switch_gradients(on: bool) -> tuple[()]:
    torch._C._set_grad_enabled(on)
    return ()


@rule(torch._C._set_grad_enabled)
def _set_grad_mode(t: "Translator", node: Node, on: Any) -> None:
    if isinstance(on, bool):
        _switch_gradients(on)
    t.writer.add("compute", "aten::set_grad_enabled", _switch_gradients, [on], 0)


@rule("higher_order.wrap_with_set_grad_enabled")
def _with_grad_mode(t: "Translator", node: Node, on: bool, module: GraphModule, *inputs: Any) -> Any:
    ask = functools.partial(call_for_one, torch.is_grad_enabled)
    (before,) = t.writer.add("compute", "aten::is_grad_enabled", ask, [], 1, kinds=[bool])
    with modes_kept():
        _set_grad_mode(t, node, on)
        results = t.inline(module, inputs)
    _set_grad_mode(t, node, before)
    return results


@rule(_enter_autocast)
def _begin_autocast(t: "Translator", node: Node, *options: Any) -> Value:
    if not any(user.target is _exit_autocast for user in node.users) and node.target is _enter_autocast:
        raise UntranslatableError
    manager: Value = t.writer.opaque("torch.autocast", _enter_autocast, (options, {}), None, cuts=False)
    t.writer.add("protect", manager, functools.partial(call_for_one, _exit_autocast))
    t.managers[manager] = _enter_autocast(*options)  # type: ignore[no-untyped-call]
    return manager


@rule(_exit_autocast)
def _end_autocast(t: "Translator", node: Node, manager: Value) -> None:
    if manager not in t.managers:
        raise UntranslatableError
    _exit_autocast(t.managers.pop(manager))  # type: ignore[no-untyped-call]
    t.writer.add("end_protection")
    t.writer.opaque("torch.autocast", _exit_autocast, ((manager,), {}), None, cuts=False)


@rule("higher_order.wrap_with_autocast")
def _with_autocast(t: "Translator", node: Node, *arguments: Any) -> Any:
    manager = _begin_autocast(t, node, *arguments[:4])
    results = t.inline(arguments[4], arguments[5:])
    _end_autocast(t, node, manager)
    return results


@rule(torch._C._log_api_usage_once)
def _log(t: "Translator", node: Node, text: str) -> None:
    torch._C._log_api_usage_once(text)


# Gradients.


@rule("requires_grad_")
def _require_gradient(t: "Translator", node: Node, tensor: Value, requires_grad: bool = True) -> Value:
    t.writer.operator(aten.requires_grad_.default, (tensor, requires_grad), {}, example_of(node))
    return tensor


def _differentiate(outputs: Any, inputs: Any, incoming: Any, retains: Any, creates: bool, allows: bool) -> Any:
    return torch.autograd.grad(outputs, inputs, incoming, retains, creates, allow_unused=allows)


@rule(torch.autograd.grad)
def _gradients(
    t: "Translator",
    node: Node,
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
) -> tuple[Value, ...]:
    lists = [tree_leaves(outputs), tree_leaves(inputs), None if grad_outputs is None else tree_leaves(grad_outputs)]
    if any(kind_of(each) is not Tensor for each in tree_leaves(lists) if each is not None):
        raise UntranslatableError
    arguments = [*lists, retain_graph, create_graph, bool(allow_unused)]
    return tuple(t.writer.add("differentiate", _differentiate, arguments, kinds=[Tensor] * len(tree_leaves(inputs))))


# Other graphs.


def _truth(t: "Translator", condition: Any) -> Any:
    if kind_of(condition) is Tensor:
        return t.writer.operator(aten.is_nonzero.default, (condition,), {}, True)
    return condition if kind_of(condition) is bool else t.writer.number(bool, (condition,), bool)


@rule("higher_order.cond")
def _cond(t: "Translator", node: Node, condition: Any, taken: GraphModule, otherwise: GraphModule, inputs: Any) -> Any:
    truth, blocks = _truth(t, condition), (Block(), Block())
    for block, module in zip(blocks, (taken, otherwise), strict=True):
        block.results, structure = tree_flatten(t.within(block).inline(module, inputs))
    kinds = [kind_of(each) for each in blocks[0].results]
    return tree_unflatten(t.writer.add("branch", truth, *blocks, len(kinds), kinds=kinds), structure)


@rule("higher_order.while_loop")
def _while_loop(t: "Translator", node: Node, test: GraphModule, body: GraphModule, carried: Any, others: Any) -> Any:
    kinds = [kind_of(each) for each in carried]
    block = Block([Value(kind) for kind in (int, *kinds)])
    inner = t.within(block)
    following = tree_leaves(inner.inline(body, [*block.inputs[1:], *others]))
    goes_on, begins = (
        _truth(own, tree_leaves(own.inline(test, [*values, *others]))[0])
        for own, values in ((inner, following), (t, carried))
    )
    block.results = [goes_on, *following]
    return tuple(t.writer.add("loop", [2**63 - 1, begins, *carried], block, kinds=kinds))


@rule("higher_order.wrap")
def _wrap(t: "Translator", node: Node, module: GraphModule, *inputs: Any) -> Any:
    return t.inline(module, inputs)


@rule("higher_order.invoke_subgraph")
def _invoke(t: "Translator", node: Node, module: GraphModule, name: str, *inputs: Any) -> Any:
    return t.inline(module, inputs)


@rule("higher_order.tag_activation_checkpoint")
def _checkpoint(t: "Translator", node: Node, module: GraphModule, *inputs: Any, **keywords: Any) -> Any:
    """Dynamo's eager backend would keep all that the user has asked to be computed again."""
    if not torch.is_grad_enabled():
        return t.inline(module, inputs)
    keywords["use_reentrant"] = False
    if "_checkpoint_context_fn" in module.meta:
        keywords["context_fn"] = module.meta["_checkpoint_context_fn"]
    call = ((t.apart(module), *inputs), keywords)
    return t.writer.opaque("torch.utils.checkpoint.checkpoint", checkpoint, call, example_of(node))


@rule(functions.apply)
def _apply_function(t: "Translator", node: Node, forward: Any, backward: Any, *inputs: Any, **keywords: Any) -> Any:
    call = ((t.apart(forward), t.apart(backward), *inputs), keywords)
    return t.writer.opaque("torch.autograd.Function.apply", functions.apply, call, example_of(node))
