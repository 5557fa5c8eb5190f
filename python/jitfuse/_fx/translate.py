"""Turns an FX graph into a block of steps. A node that has no better form runs in Python, as it is."""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_structure

from jitfuse import _C
from jitfuse._fx import forms, special
from jitfuse._fx.expansion import Expansion
from jitfuse._fx.lines import line_of, name_of_input
from jitfuse._fx.program import Adapter, Block, Line, Program, Value
from jitfuse._fx.sizes import Sizes, symbolic_axes
from jitfuse._fx.writer import UntranslatableError, Writer, call_method, example_of, kind_of, name_of

#: They change their operand's layout, and with it the example that earlier nodes have.
RESHAPING = {"as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_", "swapdims_", "t_"}
RESHAPING |= {"transpose_", "unsqueeze_"}


def _is_state(node: Node) -> bool:
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def _is_wrapped_number(node: Node) -> bool:
    """Dynamo passes a float that changes as a CPU tensor, whose `item` the graph takes."""
    is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_wrapped and {user.target for user in node.users} == {"item"}


def _distinct_examples(node: Node) -> dict[Node, Any]:
    """Of its operands. Dynamo may give two values one example, such as a result and its gradient."""
    seen: set[int] = set()

    def distinct(example: Tensor) -> Tensor:
        own = example.detach() if id(example) in seen else example
        seen.add(id(own))
        return own

    return {each: tree_map_only(Tensor, distinct, example_of(each)) for each in node.all_input_nodes}


def _interpret(module: GraphModule, *inputs: Any) -> Any:
    return Interpreter(module).run(*inputs, enable_io_processing=False)


def _short_name(node: Node) -> str:
    target: Any = node.target
    return target if isinstance(target, str) else str(getattr(target, "__name__", "")).partition(".")[0]


def _is_of_numbers(function: Any) -> bool:
    return (
        getattr(function, "__module__", None) in ("_operator", "math")
        or function in (abs, min, max, round, pow, int, float, bool, math.trunc)
        or (getattr(function, "__module__", None) == "torch" and "sym_" in function.__name__)
    )


@dataclasses.dataclass
class Translation:
    """What the graphs of one program have in common."""

    settings: dict[str, str]
    decomposes: bool = True
    #: If so, the program is only for the dtypes and devices of the graph's examples.
    has_decomposed: bool = False
    #: The tensors that the graphs hold, by their owner and name. They are inputs after the graph's own.
    attributes: dict[tuple[torch.nn.Module, str], Value] = dataclasses.field(default_factory=dict)

    def compile(self, module: GraphModule) -> Callable[..., Any]:
        """A function that takes the graph's placeholders, and gives its output."""
        reporter = _C.Builder(self.settings)  # which refuses a bad one
        try:
            return self._translated(module)
        except Exception as failure:
            reporter.report(f"a graph cannot be translated: {failure!r}")
            return functools.partial(_interpret, module)

    def _translated(self, module: GraphModule) -> Callable[..., Any]:
        placeholders = module.graph.find_nodes(op="placeholder")
        wrapped = [at for at, node in enumerate(placeholders) if _is_wrapped_number(node)]
        inputs = [Value(kind_of(example_of(node)), name_of_input(node), _is_state(node)) for node in placeholders]
        for at in wrapped:
            inputs[at].kind = kind_of(example_of(next(iter(placeholders[at].users))))
        block = Block()
        writer = Writer(block, Line())
        with special.modes_kept():
            results = Translator(self, module, writer, Sizes(writer)).run(inputs)
        block.results, structure = tree_flatten(results)
        block.inputs = [*inputs, *self.attributes.values()]
        program = Program(block, self.settings)
        is_flat = structure == tree_structure(tuple(block.results))
        if is_flat and not wrapped and not self.attributes:
            return program
        return Adapter(program, wrapped, list(self.attributes), None if is_flat else structure)


class Translator:
    """Of one graph."""

    def __init__(self, translation: Translation, module: GraphModule, writer: Writer, sizes: Sizes) -> None:
        self.translation, self.module, self.writer, self.sizes = translation, module, writer, sizes
        self.values: dict[Node, Any] = {}
        self.managers: dict[Value, Any] = {}  # the autocast blocks that the next node is in
        self.transforms = 0  # those of torch.func, and levels of forward-mode gradients, that the next node is in
        nodes = [node for node in module.graph.nodes if node.args and _short_name(node) in RESHAPING]
        self._unsteady = {id(example_of(node.args[0])) for node in nodes}

    def run(self, inputs: Sequence[Any]) -> Any:
        """Writes all nodes, and gives the graph's results."""
        placeholders = self.module.graph.find_nodes(op="placeholder")
        self.values.update(zip(placeholders, inputs, strict=True))
        self._bind_sizes(placeholders)
        for node in self.module.graph.nodes:
            if node.op == "output":
                return self.resolved(node.args[0])
            if node.op == "get_attr":
                self.values[node] = self._attribute(node)
            elif node.op != "placeholder" and node.target != "_guards_fn":
                self.writer.line = line_of(node) or self.writer.line
                self.values[node] = self._call(node)
                self.sizes.learn(example_of(node), self.values[node])
        return None

    def resolved(self, arguments: Any) -> Any:
        return map_arg(arguments, self.values.__getitem__)

    def inline(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """Writes another graph here."""
        return Translator(self.translation, module, self.writer, Sizes(self.writer, self.sizes)).run(inputs)

    def within(self, block: Block) -> "Translator":
        writer = Writer(block, self.writer.line)
        return Translator(self.translation, self.module, writer, Sizes(writer, self.sizes))

    def apart(self, module: GraphModule) -> Callable[..., Any]:
        """Another graph, as a program of its own."""
        return Translation(self.translation.settings, self.translation.decomposes).compile(module)

    def _first_of(self, *attempts: Callable[[], Any]) -> Any:
        for attempt in attempts:
            with contextlib.suppress(UntranslatableError), self.sizes.undone_on_error():
                return attempt()
        raise UntranslatableError

    def _bind_sizes(self, placeholders: list[Node]) -> None:
        """A size is taken from its tensor, so that plans need not compare it with an int beside that."""
        axes = {
            size: (self.values[node], axis)
            for node in reversed(placeholders)
            if type(example := example_of(node)) is FakeTensor and self._is_plain(example)
            for size, axis in symbolic_axes(example)
        }
        for node in placeholders:
            example = example_of(node)
            if isinstance(example, torch.SymInt) and example.node.expr in axes:
                self.values[node] = self.sizes.size_of(*axes[example.node.expr])
            self.sizes.learn(example, self.values[node])

    def _attribute(self, node: Node) -> Any:
        path, _, name = str(node.target).rpartition(".")
        owner = self.module.get_submodule(path)
        found = getattr(owner, name)
        if not isinstance(found, Tensor):
            return found
        return self.translation.attributes.setdefault((owner, name), Value(Tensor, f"self.{node.target}", True))

    def _call(self, node: Node) -> Any:
        arguments, keywords = self.resolved((node.args, node.kwargs))
        if (
            node.target is operator.getitem
            and isinstance(arguments[0], list | tuple)
            and len(node.all_input_nodes) == 1
        ):
            return arguments[0][arguments[1]]
        if node.target is operator.add and all(isinstance(each, tuple) for each in arguments):
            return arguments[0] + arguments[1]
        if (
            node.target == "item"
            and kind_of(arguments[0]) is not Tensor
            and _is_wrapped_number(node.all_input_nodes[0])
        ):
            return arguments[0]
        self.transforms += _short_name(node).endswith(("_increment_nesting", "_enter_dual_level"))
        ways = () if self.transforms else (special.translate, Translator._as_numbers, Translator._as_operators)
        with contextlib.suppress(UntranslatableError):
            return self._first_of(*(functools.partial(way, self, node, arguments, keywords) for way in ways))
        self.transforms -= _short_name(node).endswith(("_decrement_nesting", "_exit_dual_level"))
        if node.op == "call_function":
            name, function = name_of(node.target), node.target
        elif node.op == "call_method":
            name, function = f"Tensor.{node.target}", functools.partial(call_method, str(node.target))
        else:
            name, function = str(node.target), self.module.get_submodule(str(node.target))
        return self.writer.opaque(name, function, (arguments, keywords), example_of(node))

    def _as_numbers(self, node: Node, arguments: Any, keywords: dict[str, Any]) -> Any:
        if node.target is torch.sym_sum:
            terms = tree_leaves(arguments)
            return functools.reduce(lambda *two: self.writer.number(operator.add, two), terms)
        if keywords or not _is_of_numbers(node.target) or any(kind_of(a) in (Tensor, object) for a in arguments):
            raise UntranslatableError
        return self.writer.number(node.target, arguments, kind_of(example_of(node)))  # type: ignore[arg-type]

    def _is_plain(self, example: Any) -> bool:
        if isinstance(example, Tensor):
            is_dense = type(example) is FakeTensor and example.layout == torch.strided
            return is_dense and id(example) not in self._unsteady
        return kind_of(example) is not object

    def _as_operators(self, node: Node, arguments: Any, keywords: dict[str, Any]) -> Any:
        function: Any = getattr(Tensor, str(node.target), None) if node.op == "call_method" else node.target
        is_plain = all(self._is_plain(each) for n in node.all_input_nodes for each in tree_leaves(example_of(n)))
        if isinstance(function, OpOverload):
            if any(kind_of(each) is object for n in node.all_input_nodes for each in tree_leaves(self.values[n])):
                raise UntranslatableError
            whole = functools.partial(self.writer.operator, function, arguments, keywords, example_of(node))
            if is_plain and self.translation.decomposes and forms.decomposition_of(function):
                return self._first_of(lambda: self._expand(node, function), whole)
            return whole()
        is_view = function is getattr and arguments[1] in forms.VIEWS
        if not is_plain or node.op == "call_module" or not (is_view or forms.only_calls_operators(function)):
            raise UntranslatableError
        if (name := _short_name(node)).startswith("_foreach_"):
            return self._expand(node, functools.partial(forms.one_by_one, name.removeprefix("_foreach_")))
        if forms.is_binding(function) and function is not operator.getitem and isinstance(example_of(node), Tensor):
            return self._first_of(
                lambda: self._expand(node, function, example_of(node)), lambda: self._expand(node, function)
            )
        return self._expand(node, function)

    def _expand(self, node: Node, function: Any, answer: Any = None) -> Any:
        operands = _distinct_examples(node)
        examples = map_arg((node.args, node.kwargs), operands.__getitem__)
        fakes = [each for each in tree_leaves((examples, example_of(node))) if isinstance(each, FakeTensor)]
        if not fakes:
            raise UntranslatableError
        fake_mode: FakeTensorMode = fakes[0].fake_mode
        expansion = Expansion(self.writer, self.sizes, fake_mode, self.translation.decomposes)
        for each, example in operands.items():
            expansion.know(example, self.values[each])
        guards = fake_mode.shape_env.guards if fake_mode.shape_env else []
        before = len(guards)
        try:
            results = expansion.run(function, *examples, answer)
        except Exception as error:  # whatever a fake tensor cannot do, a real one may
            raise UntranslatableError from error
        finally:
            # Only Dynamo will test a new guard. It may have fixed a symbol for all later nodes too.
            if len(guards) > before and "example_value" not in node.meta:
                self.translation.decomposes = False
        if isinstance(function, OpOverload) and not self.translation.decomposes:
            raise UntranslatableError
        # Without an operator, it has done something else, unless it gives back a tensor as it was.
        if not expansion.operators and (kind_of(results) is not Tensor or _short_name(node).endswith("_")):
            raise UntranslatableError
        self.translation.has_decomposed |= expansion.has_decomposed
        return results
